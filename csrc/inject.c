/* Make ops fail as on a full or a broken disk. */
#include "supervisor.h"

#include <linux/falloc.h>

static bool write_must_fail, space_was_freed, struck;

static bool fills_hole(const struct call *call, int64_t end)
{
    scoped_fd file = reopen(call->first.fd, O_RDONLY);
    return lseek(file, call->offset, SEEK_HOLE) < end;
}

static bool needs_space(const struct task *task)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    if (is_write(action)) {
        int64_t end = call->offset + write_length(task);
        return end > call->offset
               && (options->overwrites_need_space || end > call->first.status.st_size
                   || fills_hole(call, end));
    }
    if (is_open(action))
        return call->first.exists ? opens_temporary(call) : call->flags & O_CREAT;
    if (action == FALLOCATE)
        return !(call->flags & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_COLLAPSE_RANGE));
    return (action == MKDIR || action == SYMLINK || action == MKNOD) && !call->first.exists;
}

static bool is_last_link_to_data(const struct place *place)
{
    return place->exists && place->status.st_blocks && place->status.st_nlink == 1;
}

/* Told of each op that succeeded. */
void inject_observe(const struct call *call)
{
    enum action action = call->row->action;
    struct stat after;
    if (!struck || is_write(action))
        return;
    if (action == UNLINK || action == RMDIR)
        space_was_freed |= is_last_link_to_data(&call->first);
    else if (action == RENAME)
        space_was_freed |= !(call->flags & RENAME_EXCHANGE) && is_last_link_to_data(&call->second);
    else if (call->first.exists && fstat(call->first.fd, &after) == 0)
        space_was_freed |= after.st_blocks < call->first.status.st_blocks;
}

static bool must_fail(struct task *task, int64_t point)
{
    bool writes = is_write(task->call.row->action);
    int64_t short_bytes = options->inject_short_bytes;
    struck = true;
    if (point == options->inject_at) {
        if (!writes || !short_bytes)
            return true;
        write_must_fail = true;
        if (short_bytes < write_length(task)) {
            write_shorten(task, short_bytes);
            task->call.injected = true;
        }
        return false;
    }
    if (writes && write_must_fail && !space_was_freed) {
        write_must_fail = false;
        return true;
    }
    bool full = options->inject_errno == ENOSPC || options->inject_errno == EDQUOT;
    return options->inject_lasting && (!full || (!space_was_freed && needs_space(task)));
}

/* The errno that the op is to fail with, or 0 if it is to run. */
int injected_error(struct task *task, int64_t point)
{
    /* sync() has no way to fail. */
    if (!options->inject_at || point < options->inject_at || task->call.row->action == SYNC_ALL
        || !must_fail(task, point))
        return 0;
    task->call.injected = true;
    return options->inject_errno;
}
