/* What a call that has returned did to the state. Values are read back from the kernel, which alone
 * knows what umask, ACLs, setgid directories and the clock made of the arguments. */
#include "supervisor.h"

#include <sys/mman.h>
#include <sys/xattr.h>

static int64_t mtime_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? nanoseconds(status.st_mtim) : 0;
}

static void journal_link(const struct place *place, int64_t id)
{
    RECORD(R_LINKED, NUMBER(place->directory), NAME(place->name), NUMBER(id));
}

static void journal_unlink(const struct place *place)
{
    RECORD(R_UNLINKED, NUMBER(place->directory), NAME(place->name), NUMBER(place->inode));
}

static void journal_creation(const struct place *place, int fd)
{
    struct stat status;
    int64_t id = capture_new(fd);
    if (id != NO_ID && fstat(fd, &status) == 0) {
        inode_count_name(&status, +1);
        journal_link(place, id);
    }
}

static void journal_entry_made(const struct place *place)
{
    scoped_fd fd = place_open(place);
    journal_creation(place, fd);
}

static void journal_arrival(const struct place *place)
{
    scoped_fd fd = place_open(place);
    journal_link(place, capture_arrival(fd));
}

static void journal_departure(const struct place *now_at)
{
    scoped_fd fd = place_open(now_at);
    capture_departure(fd);
}

static bool is_same_file(const struct place *one, const struct place *other)
{
    return one->exists && other->exists && one->status.st_dev == other->status.st_dev
           && one->status.st_ino == other->status.st_ino;
}

static void journal_exchange(const struct place *from, const struct place *to)
{
    if (from->directory != NO_ID && to->directory != NO_ID) {
        RECORD(R_EXCHANGED, NUMBER(from->directory), NAME(from->name), NUMBER(from->inode),
               NUMBER(to->directory), NAME(to->name), NUMBER(to->inode));
        return;
    }
    const struct place *inside = from->directory != NO_ID ? from : to;
    journal_arrival(inside);
    journal_departure(inside == from ? to : from);
}

static void journal_rename(const struct place *from, const struct place *to)
{
    if (to->directory == NO_ID) {
        journal_unlink(from);
        journal_departure(to);
        return;
    }
    if (to->exists)
        inode_count_name(&to->status, -1);
    if (from->directory == NO_ID) {
        journal_arrival(to);
        return;
    }
    RECORD(R_RENAMED, NUMBER(from->directory), NAME(from->name), NUMBER(to->directory),
           NAME(to->name), NUMBER(from->inode), NUMBER(to->inode));
}

static void journal_name_change(struct task *task)
{
    const struct call *call = &task->call;
    const struct place *first = &call->first, *second = &call->second;
    enum action action = call->row->action;
    if (action == UNLINK || action == RMDIR) {
        inode_count_name(&first->status, -1);
        journal_unlink(first);
    } else if (action == LINK && second->directory != NO_ID && first->inode != NO_ID) {
        inode_count_name(&first->status, +1);
        journal_link(second, first->inode);
    } else if (action == LINK && second->directory != NO_ID) {
        journal_arrival(second);
    } else if (action == RENAME && !is_same_file(first, second)) {
        (call->flags & RENAME_EXCHANGE ? journal_exchange : journal_rename)(first, second);
        if ((call->flags & RENAME_WHITEOUT) && first->directory != NO_ID)
            journal_entry_made(first);
    } else if (action != LINK && action != RENAME) {
        journal_entry_made(first);
    }
    if (call->row->second.path && (first->directory == NO_ID || second->directory == NO_ID))
        outside_end(task, 0);
}

/* The new file is known by the descriptor that came back. */
static int64_t journal_open(struct task *task, int fd)
{
    struct call *call = &task->call;
    bool duplicate;
    scoped_fd opened = borrow_fd(task, fd, &duplicate);
    if (call->first.exists) {
        capture_new(opened);
        return mtime_of(opened);
    }
    /* Another thread may have closed it already. */
    if (opened < 0)
        opened = place_open(&call->first);
    journal_creation(&call->first, opened);
    return mtime_of(call->first.directory_fd);
}

static bool has_capabilities(const struct place *file)
{
    const char *name = "security.capability";
    return (file->duplicate ? fgetxattr(file->fd, name, NULL, 0)
                            : getxattr(fd_path(file->fd), name, NULL, 0)) > 0;
}

static void journal_fallocate(const struct call *call, const struct stat *after)
{
    const struct place *file = &call->first;
    int64_t offset = (int64_t)argument(call, call->row->offset);
    int64_t length = (int64_t)argument(call, call->row->length);
    bool zeroes = call->flags & FALLOCATE_ZEROES;
    if (zeroes)
        capture_punch(file->inode, offset, length);
    bool touched = nanoseconds(after->st_mtim) != nanoseconds(file->status.st_mtim);
    if (after->st_size != file->status.st_size || (touched && !zeroes))
        capture_size(file->inode, after->st_size);
    if (call->flags & FALLOCATE_SHIFTS)
        capture_range(file->fd, file->inode, offset, after->st_size);
    if (fallocate_reserves(call->flags))
        RECORD(R_RESERVED, NUMBER(file->inode), NUMBER(offset), NUMBER(length));
}

/* Before the call runs. Only programs are asked for their capabilities, which spares other writes
 * the cost. */
void effects_prepare(struct call *call)
{
    const struct place *file = &call->first;
    call->had_capabilities = file->fd >= 0 && S_ISREG(file->status.st_mode)
                             && (file->status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH))
                             && has_capabilities(file);
}

static int64_t journal_file_change(struct task *task, int64_t result)
{
    const struct call *call = &task->call;
    const struct place *file = &call->first;
    enum action action = call->row->action;
    struct stat after;
    if (fstat(file->fd, &after) < 0) {
        fail("look at a file of the state");
        return 0;
    }
    if (is_write(action) && result > 0)
        write_capture(task, result, &after);
    else if (action == TRUNCATE || (is_open(action) && (call->flags & O_TRUNC)))
        capture_size(file->inode, after.st_size);
    else if (action == FALLOCATE)
        journal_fallocate(call, &after);
    else if (action == UTIME)
        RECORD(R_TIMES, NUMBER(file->inode), NUMBER(nanoseconds(after.st_atim)),
               NUMBER(nanoseconds(after.st_mtim)));
    else if (action == FSYNC || action == FDATASYNC)
        RECORD(R_SYNCED, NUMBER(file->inode), TEXT(action == FSYNC ? "full" : "data"), NUMBER(0),
               NUMBER(-1));
    /* A write or a truncation may clear the setuid and setgid bits, and the capabilities. */
    bool disarmed = after.st_mode != file->status.st_mode
                    || (call->had_capabilities && !has_capabilities(file));
    if (action == CHMOD || action == CHOWN || action == XATTR || disarmed)
        capture_attributes(file->fd, file->inode);
    return nanoseconds(after.st_mtim);
}

static int64_t journal_failure(struct task *task, int error)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    struct stat after;
    bool lost = call->injected || error == EIO || error == ENOSPC || error == EDQUOT;
    if (lost && (action == FSYNC || action == FDATASYNC))
        RECORD(R_SYNC_FAILED, NUMBER(call->first.inode));
    if (lost && action == MSYNC && (call->flags & MS_SYNC))
        mappings_synced(task, true);
    /* A fallocate that runs out of space keeps what it had got. */
    if (action == FALLOCATE && fstat(call->first.fd, &after) == 0
        && after.st_size != call->first.status.st_size) {
        capture_size(call->first.inode, after.st_size);
        return nanoseconds(after.st_mtim);
    }
    return 0;
}

/* Returns the time that the call stamped on its file, or else on its directory. */
int64_t journal_effects(struct task *task, int64_t result)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    if (action == LOOK)
        return 0;
    /* ENOMEM only says that part of the range was not mapped. The rest was dealt with. */
    if (action == MADVISE && call->args[2] == MADV_REMOVE && !call->injected
        && (result == 0 || result == -ENOMEM))
        return mappings_journal_removal(task);
    if (result < 0)
        return journal_failure(task, (int)-result);
    if (is_about_names(action)) {
        journal_name_change(task);
        bool to_second = call->second.directory != NO_ID;
        return mtime_of(to_second ? call->second.directory_fd : call->first.directory_fd);
    }
    if ((is_open(action) && !call->first.exists) || opens_temporary(call))
        return journal_open(task, (int)result);
    if (action == SYNC_FS || action == SYNC_ALL)
        RECORD(R_SYNCED, NUMBER(ROOT_ID), TEXT("everything"), NUMBER(0), NUMBER(-1));
    else if (action == MSYNC && (call->flags & MS_SYNC))
        mappings_synced(task, false);
    else if (action != MSYNC && action != MADVISE)
        return journal_file_change(task, result);
    return 0;
}
