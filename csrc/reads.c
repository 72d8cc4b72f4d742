/* Reads of the state as ops, in the runs that are to fail one.
 *
 * Only a call that may have to wait for the disk counts. So none does that looks up a name which
 * is not there, reads at the end of a file, or is an fstat: an open file's inode is in memory. */
#include "supervisor.h"

static const char OPEN_KIND[] = "open-read";

static bool is_file_or_directory(const struct place *place)
{
    return place->exists && place->inode != NO_ID
           && (S_ISREG(place->status.st_mode) || S_ISDIR(place->status.st_mode));
}

static bool opens_to_read(const struct call *call)
{
    uint64_t flags = call->flags;
    bool must_be_new = (flags & O_CREAT) && (flags & O_EXCL);
    bool wrong_type = (flags & O_DIRECTORY) && !S_ISDIR(call->first.status.st_mode);
    return is_file_or_directory(&call->first) && (flags & O_ACCMODE) != O_WRONLY
           && !(flags & (O_PATH | O_TRUNC)) && !must_be_new && !wrong_type
           && !opens_temporary(call);
}

/* The stat and access families, on a name below the state. */
static bool looks_up(const struct call *call)
{
    const struct place *place = &call->first;
    const char *name = call->row->name;
    return (strstr(name, "access") || (strstr(name, "stat") && call->number != SYS_statfs))
           && place->exists && place->inode != NO_ID && place->inode != ROOT_ID
           && strcmp(place->name, ".");
}

/* An `offset` of -1 stands for the file's position. */
static bool has_bytes_at(const struct task *task, int64_t offset)
{
    const struct place *file = &task->call.first;
    int64_t position;
    uint64_t flags;
    return is_file_or_directory(file) && S_ISREG(file->status.st_mode)
           && describe_fd(task, file, &position, &flags) && (flags & O_ACCMODE) != O_WRONLY
           && !(flags & O_PATH) && (offset < 0 ? position : offset) < file->status.st_size;
}

static bool copies_from_state(struct task *task)
{
    struct call *call = &task->call;
    int source = call->number == SYS_sendfile ? 1 : 0;
    uint64_t pointer = call->args[source + 1];
    int64_t offset = -1;
    return call->number != SYS_tee && place_of_fd(task, (int)call->args[source], &call->first)
           && (!pointer || read_memory(task, pointer, &offset, sizeof offset))
           && has_bytes_at(task, offset);
}

static const char *kind_of(struct task *task)
{
    struct call *call = &task->call;
    const struct syscall *row = call->row;
    if (row->action == COPY)
        return copies_from_state(task) ? "read" : NULL;
    bool may_read = is_open(row->action) || row->action >= READ;
    if (!may_read || !call_locate(task))
        return NULL;
    if (is_open(row->action))
        return opens_to_read(call) ? OPEN_KIND : NULL;
    if (row->action == LOOK)
        return looks_up(call) ? "stat" : NULL;
    if (row->action == LIST)
        return call->first.inode != NO_ID && S_ISDIR(call->first.status.st_mode) ? "list" : NULL;
    int64_t offset = row->offset ? (int64_t)argument(call, row->offset) : -1;
    return call->args[2] && has_bytes_at(task, offset) ? "read" : NULL;
}

/* True if the call reads the state. Its first place and its kind are then those of the read. */
bool read_decode(struct task *task)
{
    struct call *call = &task->call;
    call->resolve = 0;
    call->kind = kind_of(task);
    if (!call->kind)
        call_release(call);
    return call->kind;
}

/* The task has the turn. A read has no effects, so its result is not waited for. True if the call
 * is to run. */
bool read_as_op(struct task *task)
{
    struct call *call = &task->call;
    const struct syscall *row = call->row;
    const struct syscall look = {.number = row->number, .name = row->name, .action = LOOK};
    call->row = &look;
    call->injected = false;
    bool runs = call_begin(task);
    if (runs)
        op_end(task, 0);
    call->row = row;
    return runs;
}

/* Asked of each read from the injection's point on. */
bool read_must_fail(const struct call *call)
{
    static const char *struck_kind;
    static int64_t struck_inode;
    int error = options->inject_errno;
    if (struck_kind)
        return options->inject_lasting && !strcmp(call->kind, struck_kind)
               && (error != EACCES || call->first.inode == struck_inode);
    /* A run that took another way may have another call at this point. */
    if (error != EIO && call->kind != OPEN_KIND)
        return false;
    struck_kind = call->kind;
    struck_inode = call->first.inode;
    return true;
}
