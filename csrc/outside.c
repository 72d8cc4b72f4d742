/* What a command names and changes outside the state. These calls need no turn. */
#include "supervisor.h"

/* A place that is known to be in the state is left out. */
void outside_note(enum record record, const struct place *place)
{
    char buffer[2 * PATH_MAX];
    if (place->directory == NO_ID && (place->directory_fd >= 0 || place->fd >= 0)) {
        const char *path = place_path(place, buffer);
        RECORD(record, NAME(path));
    }
}

/* Whoever opens a directory may learn all the names in it, which "*" stands for. */
static void note_listing(const struct call *call)
{
    char buffer[2 * PATH_MAX], all[2 * PATH_MAX + 2];
    const struct place *place = &call->first;
    if (!is_open(call->row->action) || (call->flags & O_PATH) || opens_temporary(call)
        || !place->exists || !S_ISDIR(place->status.st_mode))
        return;
    snprintf(all, sizeof all, "%s/*", place_path(place, buffer));
    const char *path = all;
    RECORD(R_NAMED, NAME(path));
}

/* A file that is written outside may be renamed in later. True if that needs the call's result. */
static bool follow_content(struct task *task)
{
    const struct place *file = &task->call.first;
    bool writes = is_write(task->call.row->action);
    if (writes && inode_first_written_outside(&file->status) && file->status.st_nlink)
        outside_note(R_CHANGED, file);
    if (writes && may_move_in(&file->status))
        write_locate(task);
    return staging_begin(task);
}

enum need outside_begin(struct task *task)
{
    const struct call *call = &task->call;
    const struct place *first = &call->first;
    enum action action = call->row->action;
    /* Such an open learns nothing of the file. If a write follows, that is noted as a change. */
    bool only_writes =
        is_open(action) && (call->flags & (O_ACCMODE | O_CREAT | O_EXCL)) == (O_WRONLY | O_CREAT);
    if (options->excursion && first->directory_fd >= 0 && !only_writes)
        outside_note(R_NAMED, first);
    if (options->excursion) {
        outside_note(R_NAMED, &call->second);
        note_listing(call);
    }
    if (is_about_names(action))
        return RESULT;
    if (is_open(action) && (first->exists ? opens_temporary(call) : call->flags & O_CREAT))
        return RESULT;
    if (first->exists && S_ISREG(first->status.st_mode) && follow_content(task))
        return RESULT;
    /* Pipes, sockets, devices and files without a name are nobody's state. */
    if (!first->exists || !first->status.st_nlink
        || !(S_ISREG(first->status.st_mode) || S_ISDIR(first->status.st_mode)))
        return NOTHING;
    bool changes = (is_open(action) && (call->flags & O_TRUNC)) || action == TRUNCATE
                   || action == FALLOCATE || action == CHMOD || action == CHOWN || action == XATTR
                   || action == UTIME;
    return changes ? RESULT : NOTHING;
}

static void note_open(struct task *task, int fd)
{
    const struct call *call = &task->call;
    struct stat status;
    bool duplicate;
    scoped_fd opened = borrow_fd(task, fd, &duplicate);
    if (fstat(opened, &status) == 0) {
        inode_forget(&status);
        if (!call->first.exists || opens_temporary(call))
            staging_created(&status);
    }
    if (!opens_temporary(call))
        outside_note(call->first.exists ? R_CHANGED : R_CREATED, &call->first);
}

/* The call has succeeded. A rename or a link may have one end in the state. */
void outside_end(struct task *task, int64_t result)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    if (!call->kind)
        staging_end(call, result);
    if (action == RENAME) {
        char first[2 * PATH_MAX], second[2 * PATH_MAX];
        const char *from = place_path(&call->first, first), *to = place_path(&call->second, second);
        RECORD(R_MOVED, NAME(from), NAME(to), FLAG(call->flags & RENAME_EXCHANGE));
    } else if (action == LINK) {
        outside_note(R_CREATED, &call->second);
    } else if (action == UNLINK || action == RMDIR) {
        outside_note(R_REMOVED, &call->first);
    } else if (is_open(action)) {
        note_open(task, (int)result);
    } else if (is_about_names(action)) {
        outside_note(R_CREATED, &call->first);
    } else if (!is_write(action) && !is_sync(action) && call->first.status.st_nlink) {
        outside_note(R_CHANGED, &call->first);
    }
}
