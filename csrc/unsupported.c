/* Calls whose effect on the state cannot be recorded. */
#include "supervisor.h"

#include <dirent.h>
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>

enum { AIO_BATCH_MAX = 1 << 16 };

#define REQUEST(type, number) ((type) << 8 | (number))

/* Requests that take an argument, or are too old to say so, and yet only read. Type and number
 * alone are compared, since the size differs between kernels. */
static const uint16_t reading_requests[] = {
    REQUEST(0, 1),      /* FIBMAP */
    REQUEST(0, 2),      /* FIGETBSZ */
    REQUEST('f', 11),   /* FS_IOC_FIEMAP */
    REQUEST('f', 18),   /* EXT4_IOC_PRECACHE_EXTENTS */
    REQUEST('f', 21),   /* FS_IOC_GET_ENCRYPTION_POLICY */
    REQUEST('f', 22),   /* FS_IOC_GET_ENCRYPTION_POLICY_EX */
    REQUEST('f', 26),   /* FS_IOC_GET_ENCRYPTION_KEY_STATUS */
    REQUEST('f', 41),   /* EXT4_IOC_GETSTATE */
    REQUEST('f', 42),   /* EXT4_IOC_GET_ES_CACHE */
    REQUEST('f', 134),  /* FS_IOC_MEASURE_VERITY */
    REQUEST('f', 135),  /* FS_IOC_READ_VERITY_METADATA */
    REQUEST('X', 38),   /* XFS_IOC_GETBMAP */
    REQUEST('X', 44),   /* XFS_IOC_GETBMAPA */
    REQUEST('X', 56),   /* XFS_IOC_GETBMAPX */
    REQUEST('X', 59),   /* FS_IOC_GETFSMAP */
    REQUEST(0x94, 17),  /* BTRFS_IOC_TREE_SEARCH */
    REQUEST(0x94, 18),  /* BTRFS_IOC_INO_LOOKUP */
    REQUEST(0x94, 20),  /* BTRFS_IOC_SPACE_INFO */
    REQUEST(0x94, 30),  /* BTRFS_IOC_DEV_INFO */
    REQUEST(0x94, 35),  /* BTRFS_IOC_INO_PATHS */
    REQUEST(0x94, 36),  /* BTRFS_IOC_LOGICAL_INO */
    REQUEST(0x94, 54),  /* FIDEDUPERANGE, which shares equal bytes and changes none */
};

void refuse_call(const struct task *task, const struct place *place, enum objection why,
                 const char *name)
{
    const char *entry = place->directory == NO_ID ? "" : place->name;
    RECORD(R_OBJECTION, NUMBER(why), NUMBER(task->pid), TEXT(name), NUMBER(place->directory),
           NAME(entry), NUMBER(place->inode));
    end_run(END_REFUSED);
}

static bool only_reads(uint32_t request)
{
    for (size_t i = 0; i < COUNT(reading_requests); i++) {
        if (reading_requests[i] == (uint16_t)request)
            return true;
    }
    return _IOC_DIR(request) == _IOC_READ || _IOC_TYPE(request) == 'T';
}

/* Programs turn copy-on-write off without asking what the filesystem is. Only btrfs has it. */
static bool is_bound_to_fail(int file, int changed_flags)
{
    struct statfs filesystem;
    return changed_flags == FS_NOCOW_FL && fstatfs(file, &filesystem) == 0
           && (uint32_t)filesystem.f_type != BTRFS_SUPER_MAGIC;
}

/* An immutable or append-only file could not be put back, so a change of flags never runs. */
static enum need check_new_flags(struct task *task)
{
    const struct call *call = &task->call;
    int wanted, present;
    if (!read_memory(task, call->args[2], &wanted, sizeof wanted))
        return NOTHING;
    scoped_fd file = reopen(call->first.fd, O_RDONLY);
    if (ioctl(file, FS_IOC_GETFLAGS, &present) < 0 || wanted == present)
        return NOTHING;
    if (is_bound_to_fail(file, wanted ^ present))
        return TURN;
    refuse_call(task, &call->first, OBJECT_UNKNOWN, "ioctl(FS_IOC_SETFLAGS)");
    return NOTHING;
}

enum need ioctl_decode(struct task *task)
{
    struct call *call = &task->call;
    uint32_t request = (uint32_t)call->args[1];
    if (only_reads(request) || !place_of_fd(task, (int)call->args[0], &call->first)
        || !(S_ISREG(call->first.status.st_mode) || S_ISDIR(call->first.status.st_mode)))
        return NOTHING;
    if (call->first.inode == NO_ID) {
        guard_attributes(&call->first);
        return NOTHING;
    }
    if (request == FS_IOC_SETFLAGS || request == FS_IOC32_SETFLAGS)
        return check_new_flags(task);
    if (request != FS_IOC_FSSETXATTR)
        return TURN;
    refuse_call(task, &call->first, OBJECT_UNKNOWN, "ioctl(FS_IOC_FSSETXATTR)");
    return NOTHING;
}

/* The kernel gives these errors before it touches the file. Any other may come part-way. */
static bool clone_never_began(const struct place *file, int error)
{
    struct stat after;
    return (error == EOPNOTSUPP || error == ENOTTY || error == EXDEV || error == EINVAL
            || error == EBADF || error == EISDIR || error == EPERM || error == ETXTBSY
            || error == ENOSYS)
           && fstat(file->fd, &after) == 0 && after.st_size == file->status.st_size
           && nanoseconds(after.st_mtim) == nanoseconds(file->status.st_mtim);
}

void ioctl_end(struct task *task, int64_t result)
{
    const struct call *call = &task->call;
    uint32_t request = (uint32_t)call->args[1];
    enum objection why = result < 0 ? OBJECT_FAILED_CLONE : OBJECT_CLONE;
    char name[32];
    if (request == FICLONERANGE) {
        refuse_call(task, &call->first, why, "ioctl(FICLONERANGE)");
    } else if (request == FICLONE && !clone_never_began(&call->first, (int)-result)) {
        refuse_call(task, &call->first, why, "ioctl(FICLONE)");
    } else if (result >= 0) {
        snprintf(name, sizeof name, "ioctl(%#x)", request);
        refuse_call(task, &call->first, OBJECT_UNKNOWN, name);
    }
}

/* AIO completes at a time of its own, and inotify does not report it. */
void aio_decode(struct task *task)
{
    struct call *call = &task->call;
    size_t pointer_size = call->foreign ? 4 : 8;
    for (uint64_t i = 0; i < LESSER(call->args[1], AIO_BATCH_MAX); i++) {
        uint64_t address = 0;
        struct iocb request;
        if (!read_memory(task, call->args[2] + i * pointer_size, &address, pointer_size)
            || !read_memory(task, address, &request, sizeof request))
            return;
        int code = request.aio_lio_opcode;
        if (code == IOCB_CMD_PREAD || code == IOCB_CMD_PREADV || code == IOCB_CMD_POLL)
            continue;
        if (place_of_fd(task, (int)request.aio_fildes, &call->first)
            && call->first.inode != NO_ID) {
            refuse_call(task, &call->first, OBJECT_AIO, call->row->name);
            return;
        }
        guard_content(&call->first);
        place_release(&call->first);
    }
}

static bool path_is_in_state(struct task *task, int at, uint64_t address)
{
    struct place *place = &task->call.first;
    char path[PATH_MAX];
    place_release(place);
    return read_string(task, address, path) && place_of_path(task, at, path, LINK_TARGET, place)
           && (place->inode != NO_ID || place->directory != NO_ID);
}

/* Calls on files take a descriptor first, or a path, or a directory and a path. */
enum need unknown_decode(struct task *task)
{
    struct call *call = &task->call;
    int fd = (int)call->args[0];
    bool in_state = (fd >= 0 && place_of_fd(task, fd, &call->first) && call->first.inode != NO_ID)
                    || path_is_in_state(task, fd, call->args[1])
                    || path_is_in_state(task, AT_FDCWD, call->args[0]);
    return in_state ? TURN : NOTHING;
}

/* The call has succeeded. */
void unknown_end(struct task *task)
{
    const struct call *call = &task->call;
    char name[32];
    snprintf(name, sizeof name, "syscall %ld", call->number);
    refuse_call(task, &call->first, call->foreign ? OBJECT_FOREIGN : OBJECT_UNKNOWN, name);
}

bool place_is_empty(const struct place *place)
{
    DIR *directory = fdopendir(openat(place->directory_fd, place->name, O_RDONLY | O_DIRECTORY));
    int entries = 0;
    while (directory && entries < 3 && readdir(directory))
        entries++;
    if (directory)
        closedir(directory);
    return entries < 3;
}

static bool is_root(const struct place *place)
{
    return place->inode == ROOT_ID && place->directory == NO_ID;
}

/* mv first tries to rename onto a directory, and rmdir -p tries each parent. Both only fail. */
static bool would_take_root(const struct call *call)
{
    const struct place *first = &call->first, *second = &call->second;
    enum action action = call->row->action;
    if (action == RMDIR || (action == UNLINK && (call->flags & AT_REMOVEDIR)))
        return is_root(first) && place_is_empty(first);
    if (action != RENAME || !is_root(second))
        return action == RENAME && is_root(first);
    return (call->flags & RENAME_EXCHANGE)
           || (!(call->flags & RENAME_NOREPLACE) && first->exists && S_ISDIR(first->status.st_mode)
               && place_is_empty(second));
}

/* A tree cannot lose its root, so such a call is stopped before it runs. */
bool refuses_root_change(struct task *task)
{
    const struct call *call = &task->call;
    if (!would_take_root(call))
        return false;
    refuse_call(task, &call->first, OBJECT_ROOT, call->row->name);
    return true;
}

static bool is_above_state(const struct place *place)
{
    char path[PATH_MAX];
    return is_recording(options) && place->exists && place->inode == NO_ID
           && S_ISDIR(place->status.st_mode) && find_above_state(&place->status, path);
}

/* This rename would carry the state off, and might put somebody else's files at its path. */
bool refuses_ancestor_move(struct task *task)
{
    const struct call *call = &task->call;
    if (!is_above_state(&call->first)
        && !((call->flags & RENAME_EXCHANGE) && is_above_state(&call->second)))
        return false;
    refuse_call(task, &call->first, OBJECT_ANCESTOR, call->row->name);
    return true;
}
