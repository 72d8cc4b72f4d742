/* Space that fallocate has set aside in this run. SEEK_HOLE cannot tell it from a hole. */
#include "supervisor.h"

struct reserved {
    struct file_key key;
    struct ranges ranges;
};

static void *table;

const struct ranges *reserved_in(const struct stat *status)
{
    static const struct ranges none;
    const struct reserved *file = file_record(&table, status, 0);
    return file ? &file->ranges : &none;
}

void reserved_release(const struct stat *status, int64_t start, int64_t end)
{
    struct reserved *file = file_record(&table, status, 0);
    if (file)
        ranges_remove(&file->ranges, block_above(start), block_below(end));
}

bool fallocate_reserves(uint64_t mode)
{
    return !(mode & (FALLOC_FL_PUNCH_HOLE | FALLOCATE_SHIFTS));
}

/* Told of each call on a regular file that succeeded, in the state or not. */
void reserved_observe(const struct call *call)
{
    const struct stat *status = &call->first.status;
    int64_t start = (int64_t)call->args[2], end = (int64_t)(call->args[2] + call->args[3]);
    int64_t size = size_asked(call);
    /* A truncation gives back all that lies beyond it, unless it makes the file longer. */
    if (size >= 0 && size <= status->st_size)
        reserved_release(status, size, INT64_MAX);
    if (call->row->action != FALLOCATE)
        return;
    if (!fallocate_reserves(call->flags)) {
        reserved_release(status, start, call->flags & FALLOCATE_SHIFTS ? INT64_MAX : end);
        return;
    }
    struct reserved *file = file_record(&table, status, sizeof *file);
    ranges_remove(&file->ranges, block_below(start), block_above(end));
    ranges_insert(&file->ranges, block_below(start), block_above(end), NULL);
}

/* A file brings its reserved space along into the state. */
void reserved_journal(const struct stat *status, int64_t id)
{
    const struct ranges *set = reserved_in(status);
    for (size_t i = 0; i < set->count; i++)
        RECORD(R_RESERVED, NUMBER(id), NUMBER(set->items[i].start),
               NUMBER(set->items[i].end - set->items[i].start));
}
