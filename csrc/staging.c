/* What of a file is not on disk yet, for the day that it is moved or linked into the state. It then
 * arrives as the disk has it, followed by the changes that a power cut can lose.
 *
 * All beyond a file's size at its last sync is unsynced, however it got there. Below that size the
 * old bytes are saved before a call or a writable mapping can change them. Files of the state are
 * followed too, since they may leave and come back, but their old bytes are not saved. */
#include "supervisor.h"

enum { PIECE_SIZE = 1 << 16 };
/* How much is saved of one file in the whole run, and held of all files at one time. */
static const int64_t SAVED_BYTES_MAX = 64 << 20, HELD_BYTES_MAX = 256 << 20;

struct staged {
    struct file_key key;
    /* The rest holds only until the next sync of the whole filesystem. */
    int64_t generation;
    int64_t disk_size;
    /* Since the last sync: the least size, and the last one that a call asked for. */
    int64_t least_size, set_size;
    /* What the disk holds where the file may differ. A range without bytes is a hole. */
    struct ranges old;
    int64_t saved_bytes;
    /* Encloses whatever could not be saved, with the file's mtime when that began. */
    int64_t unsaved_start, unsaved_end, unsaved_mtime_ns;
};

static void *table;
static int64_t generation = 1;
static char buffer[PIECE_SIZE];

static struct staged *settle(struct staged *file, int64_t size)
{
    ranges_remove(&file->old, 0, INT64_MAX);
    file->generation = generation;
    file->disk_size = file->least_size = file->set_size = size;
    file->unsaved_start = file->unsaved_end = 0;
    return file;
}

/* NULL for a file that is all on disk, as far as this run knows. */
struct staged *staged_find(const struct stat *status)
{
    struct staged *file = S_ISREG(status->st_mode) ? file_record(&table, status, 0) : NULL;
    return file && file->generation == generation ? file : NULL;
}

static struct staged *follow(const struct stat *status)
{
    struct staged *file = file_record(&table, status, sizeof *file);
    return file->generation == generation ? file : settle(file, status->st_size);
}

static bool can_be_staged(const struct stat *status)
{
    return S_ISREG(status->st_mode) && may_move_in(status);
}

/* Whatever had the new file's number is gone. */
void staging_created(const struct stat *status)
{
    if (!can_be_staged(status))
        return;
    settle(follow(status), 0)->saved_bytes = 0;
    reserved_release(status, 0, INT64_MAX);
}

static bool save_piece(struct staged *file, int readable, int64_t *start, int64_t end)
{
    int64_t data = *start, stop;
    if (readable < 0 || file->saved_bytes >= SAVED_BYTES_MAX
        || ranges_bytes_held() >= HELD_BYTES_MAX)
        return false;
    if (!next_data(readable, &data, &stop, end))
        data = end;
    ssize_t count = 0;
    if (data < end
        && (count = pread(readable, buffer, (size_t)LESSER(stop - data, PIECE_SIZE), data)) <= 0)
        return false;
    ranges_insert(&file->old, *start, data, NULL);
    ranges_insert(&file->old, data, data + count, buffer);
    file->saved_bytes += GREATER(count, BLOCK_BYTES);
    *start = data + count;
    return true;
}

/* `fd` may be O_PATH. The file is not the state's, so no access is lent to read it. */
static void save(const struct stat *status, int fd, int64_t start, int64_t end)
{
    struct staged *file = follow(status);
    int64_t stop;
    start = block_below(GREATER(start, 0));
    end = LESSER(block_above(end), file->least_size);
    if (inode_id(status) != NO_ID || !ranges_next_gap(&file->old, &start, &stop, end))
        return;
    scoped_fd readable = open(fd_path(fd), O_RDONLY | O_NONBLOCK | O_NOATIME);
    if (readable < 0)
        readable = open(fd_path(fd), O_RDONLY | O_NONBLOCK);
    while (ranges_next_gap(&file->old, &start, &stop, end)) {
        if (save_piece(file, readable, &start, stop))
            continue;
        if (!file->unsaved_end) {
            file->unsaved_start = start;
            file->unsaved_mtime_ns = nanoseconds(status->st_mtim);
        }
        file->unsaved_start = LESSER(file->unsaved_start, start);
        file->unsaved_end = GREATER(file->unsaved_end, end);
        return;
    }
}

/* This range of the file can be stored to from now on. */
void staging_mapped(int fd, int64_t start, int64_t end)
{
    struct stat status;
    if (fstat(fd, &status) == 0 && can_be_staged(&status))
        save(&status, fd, start, end);
}

/* The kernel writes whole pages back, and with them the size that they need. */
void staging_synced(const struct stat *status, int64_t start, int64_t end)
{
    struct staged *file = staged_find(status);
    if (!file || start >= end)
        return;
    start = block_below(start);
    end = block_above(end);
    int64_t size = GREATER(GREATER(file->least_size, file->set_size), LESSER(end, status->st_size));
    ranges_remove(&file->old, file->least_size, INT64_MAX);
    ranges_insert(&file->old, file->least_size, size, NULL);
    ranges_remove(&file->old, start, end);
    file->disk_size = file->least_size = file->set_size = size;
    if (start <= file->unsaved_start)
        file->unsaved_start = GREATER(file->unsaved_start, end);
    if (file->unsaved_start >= LESSER(file->unsaved_end, size))
        file->unsaved_start = file->unsaved_end = 0;
    mappings_restage(status);
}

void staging_all_synced(void)
{
    generation++;
    mappings_restage(NULL);
}

/* Before a call runs; a write has been located. True if staging_end() needs its result. */
bool staging_begin(struct task *task)
{
    const struct call *call = &task->call;
    const struct place *file = &call->first;
    enum action action = call->row->action;
    int64_t start = size_asked(call), end = INT64_MAX;
    if (!file->exists || !can_be_staged(&file->status))
        return false;
    if (action == FSYNC || action == FDATASYNC)
        return staged_find(&file->status);
    if (!is_write(action) && action != FALLOCATE && start < 0)
        return false;
    const struct staged *staged = follow(&file->status);
    if (is_write(action)) {
        if (call->flags & O_DSYNC)
            return true;
        if (file->inode != NO_ID || call->offset >= staged->least_size)
            return false;
        start = call->offset;
        end = start + write_length(task);
    } else if (action == FALLOCATE) {
        if (!(call->flags & ~(uint64_t)FALLOC_FL_KEEP_SIZE))
            return true;
        start = (int64_t)call->args[2];
        end = call->flags & FALLOCATE_SHIFTS ? end : (int64_t)(call->args[2] + call->args[3]);
    } else if (!start) {
        return true;
    }
    scoped_fd named = file->fd < 0 ? place_open(file) : -1;
    save(&file->status, file->fd < 0 ? named : file->fd, start, end);
    return !is_write(action);
}

/* The call has succeeded. */
void staging_end(const struct call *call, int64_t result)
{
    enum action action = call->row->action;
    const struct place *place = &call->first;
    struct staged *file = place->exists ? staged_find(&place->status) : NULL;
    int64_t size = size_asked(call);
    struct stat after;
    if (!file)
        return;
    reserved_observe(call);
    if (action == FSYNC || action == FDATASYNC) {
        settle(file, place->status.st_size);
        mappings_restage(&place->status);
    } else if (is_write(action) && (call->flags & O_DSYNC) && fstat(place->fd, &after) == 0) {
        staging_synced(&after, call->offset, call->offset + result);
    } else if (size == 0) {
        /* Taken to be on disk at once: every byte can be lost from here on in any case. */
        settle(file, 0);
    } else if (size > 0) {
        file->least_size = LESSER(file->least_size, size);
        file->set_size = size;
    } else if (action == FALLOCATE && fstat(place->fd, &after) == 0
               && after.st_size != place->status.st_size) {
        file->least_size = LESSER(file->least_size, after.st_size);
        file->set_size = after.st_size;
    } else if (action == UNLINK && place->status.st_nlink == 1) {
        settle(file, 0);
    }
    /* What is cut off a file of the state was not saved, so the cut has to count as on disk. */
    if (place->inode != NO_ID) {
        ranges_remove(&file->old, file->least_size, INT64_MAX);
        file->disk_size = file->least_size;
    }
}

/* False if the file has changed where its old bytes are not known. */
bool staged_is_known(const struct staged *file, const struct stat *status)
{
    return !file->unsaved_end || file->unsaved_mtime_ns == nanoseconds(status->st_mtim);
}

int64_t staged_disk_size(const struct staged *file)
{
    return file->disk_size;
}

/* Journal what the disk holds. */
void staged_capture_disk(const struct staged *file, int readable, int64_t id)
{
    int64_t start = 0;
    for (size_t i = 0; i < file->old.count; i++) {
        const struct range *old = &file->old.items[i];
        capture_data(R_HELD, readable, id, start, old->start);
        if (old->bytes)
            capture_bytes(R_HELD, id, old->start, old->bytes, (size_t)(old->end - old->start));
        start = old->end;
    }
    capture_data(R_HELD, readable, id, start, file->disk_size);
}

static bool capture_differences(const struct range *old, int readable, int64_t id, int64_t end)
{
    bool any = false;
    if (!old->bytes)
        return capture_data(R_WROTE, readable, id, old->start, end);
    ssize_t count = pread(readable, buffer, (size_t)(end - old->start), old->start);
    for (ssize_t at = 0; at < count; at += BLOCK_BYTES) {
        size_t length = (size_t)LESSER(count - at, BLOCK_BYTES);
        if (memcmp(buffer + at, old->bytes + at, length)) {
            capture_bytes(R_WROTE, id, old->start + at, buffer + at, length);
            any = true;
        }
    }
    return any;
}

/* Journal the way from what the disk holds to the file of `size` bytes. False if they are alike. */
bool staged_capture_changes(const struct staged *file, int readable, int64_t id, int64_t size)
{
    int64_t least = LESSER(file->least_size, size), set = LESSER(file->set_size, size);
    bool any = least < file->disk_size || least < size;
    if (least < file->disk_size)
        capture_size(id, least);
    if (set > least)
        capture_size(id, set);
    for (size_t i = 0; i < file->old.count && file->old.items[i].start < least; i++) {
        const struct range *old = &file->old.items[i];
        any |= capture_differences(old, readable, id, LESSER(old->end, least));
    }
    capture_data(R_WROTE, readable, id, least, set);
    capture_range(readable, id, GREATER(least, set), size);
    return any;
}
