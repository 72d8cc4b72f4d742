/* Put bytes, attributes and whole new inodes into the journal. */
#include "supervisor.h"

#include <dirent.h>
#include <sys/xattr.h>

enum { CHUNK_SIZE = 1 << 20 };

static char chunk[CHUNK_SIZE];
static bool unknown_past;

/* Whether a file has arrived with unsynced changes to bytes that could not be saved. */
bool capture_lacks_old_bytes(void)
{
    return unknown_past;
}

/* A file of mode 0200 can be written through its descriptor, yet only root can open it to read.
 * Its owner may change the mode for a moment. */
bool lend_access(int fd, mode_t access, mode_t *mode)
{
    struct stat status;
    if (errno != EACCES || fstat(fd, &status) < 0)
        return false;
    *mode = status.st_mode & ALLPERMS;
    if (chmod(fd_path(fd), *mode | access) == 0)
        return true;
    errno = EACCES;
    return false;
}

/* A description of the supervisor's own, so that no offset or lock of the tracee is touched. */
int reopen(int fd, int flags)
{
    mode_t mode;
    int opened = open(fd_path(fd), flags | O_NOATIME);
    if (opened < 0 && errno == EPERM)
        opened = open(fd_path(fd), flags);
    if (opened < 0 && lend_access(fd, S_IRUSR | S_IWUSR, &mode)) {
        opened = open(fd_path(fd), flags);
        chmod(fd_path(fd), mode);
    }
    if (opened < 0)
        fail("open a file of the state");
    return opened;
}

void capture_bytes(enum record record, int64_t id, int64_t offset, const void *data, size_t length)
{
    journal_data(data, length);
    shadow_write(id, offset, data, length);
    RECORD(record, NUMBER(id), NUMBER(offset), NUMBER(length));
}

void capture_write(int64_t id, int64_t offset, const void *data, size_t length)
{
    capture_bytes(R_WROTE, id, offset, data, length);
}

void capture_size(int64_t id, int64_t size)
{
    shadow_resize(id, size);
    RECORD(R_RESIZED, NUMBER(id), NUMBER(size));
}

void capture_punch(int64_t id, int64_t offset, int64_t length)
{
    shadow_punch(id, offset, length);
    RECORD(R_PUNCHED, NUMBER(id), NUMBER(offset), NUMBER(length));
}

bool capture_memory(const struct task *task, uint64_t address, int64_t id, int64_t offset,
                    int64_t length)
{
    for (int64_t done = 0; done < length; done += CHUNK_SIZE) {
        size_t count = (size_t)LESSER(length - done, CHUNK_SIZE);
        if (!read_memory(task, address + (uint64_t)done, chunk, count))
            return false;
        capture_write(id, offset + done, chunk, count);
    }
    return true;
}

/* Set `start` and `stop` to the next run of data from `start` on. False if none is before `end`. */
bool next_data(int fd, int64_t *start, int64_t *stop, int64_t end)
{
    if (*start >= end || (*start = lseek(fd, *start, SEEK_DATA)) < 0 || *start >= end)
        return false;
    int64_t hole = lseek(fd, *start, SEEK_HOLE);
    *stop = LESSER(hole, end);
    return *stop > *start;
}

static void keep_range(enum record record, int readable, int64_t id, int64_t start, int64_t end)
{
    while (start < end) {
        ssize_t count = pread(readable, chunk, (size_t)LESSER(end - start, CHUNK_SIZE), start);
        if (count < 0)
            fail("read a file of the state");
        if (count <= 0)
            return;
        capture_bytes(record, id, start, chunk, (size_t)count);
        start += count;
    }
}

/* The data in that range, without its holes. False if there is none. */
bool capture_data(enum record record, int readable, int64_t id, int64_t start, int64_t end)
{
    bool any = false;
    for (int64_t stop; next_data(readable, &start, &stop, end); start = stop, any = true)
        keep_range(record, readable, id, start, stop);
    return any;
}

/* What the file holds in that range now, holes included. */
void capture_range(int fd, int64_t id, int64_t start, int64_t end)
{
    scoped_fd readable = reopen(fd, O_RDONLY);
    for (int64_t stop; readable >= 0 && start < end; start = stop) {
        int64_t data = start;
        /* The last byte is always written, so that the file reaches that far. */
        if (!next_data(readable, &data, &stop, end)) {
            data = end - 1;
            stop = end;
        }
        if (data > start)
            capture_punch(id, start, data - start);
        keep_range(R_WROTE, readable, id, data, stop);
    }
}

static void capture_xattrs(int fd)
{
    static char names[XATTR_LIST_MAX];
    /* The kernel allocates and clears a buffer of the size offered, so ask for the size first. */
    ssize_t size = listxattr(fd_path(fd), NULL, 0);
    if (size > 0)
        size = listxattr(fd_path(fd), names, sizeof names);
    for (char *name = names; name - names < size; name += strlen(name) + 1) {
        mode_t mode;
        ssize_t length = getxattr(fd_path(fd), name, chunk, XATTR_SIZE_MAX);
        if (length < 0 && lend_access(fd, S_IRUSR, &mode)) {
            length = getxattr(fd_path(fd), name, chunk, XATTR_SIZE_MAX);
            chmod(fd_path(fd), mode);
        }
        if (length >= 0)
            RECORD(R_XATTR, NAME(name), BYTES(chunk, length));
    }
}

void capture_attributes(int fd, int64_t id)
{
    struct stat status;
    if (fstat(fd, &status) < 0)
        return;
    capture_xattrs(fd);
    RECORD(R_ATTRIBUTES, NUMBER(id), NUMBER(status.st_mode), NUMBER(status.st_uid),
           NUMBER(status.st_gid));
}

static void capture_times(const struct stat *status, int64_t id)
{
    RECORD(R_TIMES, NUMBER(id), NUMBER(nanoseconds(status->st_atim)),
           NUMBER(nanoseconds(status->st_mtim)));
}

/* Give an inode an id and describe it, without entries. It has no name yet. */
static int64_t describe(int fd, const struct stat *status)
{
    char target[PATH_MAX];
    const struct staged *staged = staged_find(status);
    bool regular = S_ISREG(status->st_mode);
    int64_t id = inode_add(status), held = staged ? staged_disk_size(staged) : status->st_size;
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(fd, "", target, sizeof target) : 0;
    scoped_fd readable = regular && (held || status->st_size) ? reopen(fd, O_RDONLY) : -1;
    if (S_ISDIR(status->st_mode))
        witness_watch(fd_path(fd), id);
    if (regular)
        mappings_arrived(status, id);
    if (readable >= 0 && staged)
        staged_capture_disk(staged, readable, id);
    else if (readable >= 0)
        capture_data(R_HELD, readable, id, 0, held);
    capture_xattrs(fd);
    RECORD(R_BORN, NUMBER(id), NUMBER(status->st_mode), NUMBER(status->st_uid),
           NUMBER(status->st_gid), NUMBER(nanoseconds(status->st_atim)),
           NUMBER(nanoseconds(status->st_mtim)), NUMBER(held), NUMBER(status->st_rdev),
           BYTES(target, GREATER(length, 0)));
    if (readable >= 0 && staged && staged_capture_changes(staged, readable, id, status->st_size))
        capture_times(status, id);
    if (regular)
        reserved_journal(status, id);
    unknown_past |= staged && !staged_is_known(staged, status);
    return id;
}

/* For an inode that a call has just made. */
int64_t capture_new(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0) {
        fail("look at a new file of the state");
        return NO_ID;
    }
    staging_created(&status);
    return describe(fd, &status);
}

static void for_each_entry(int fd, int64_t id, void visit(int64_t parent, const char *name, int fd))
{
    DIR *directory = fdopendir(reopen(fd, O_RDONLY | O_DIRECTORY));
    if (!directory)
        return;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        scoped_fd child = openat(dirfd(directory), entry->d_name, O_PATH | O_NOFOLLOW);
        if (child < 0)
            fail("look into a moved directory");
        else
            visit(id, entry->d_name, child);
    }
    closedir(directory);
}

static void visit_arrival(int64_t parent, const char *name, int fd)
{
    int64_t id = capture_arrival(fd);
    RECORD(R_LINKED, NUMBER(parent), NAME(name), NUMBER(id));
}

/* An inode has got a name in the state. If it is new there, describe it and all below it. */
int64_t capture_arrival(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0) {
        fail("look at a new file of the state");
        return NO_ID;
    }
    bool known = inode_has_name(&status);
    int64_t id = known ? inode_id(&status) : describe(fd, &status);
    inode_count_name(&status, +1);
    if (!known && S_ISDIR(status.st_mode)) {
        for_each_entry(fd, id, visit_arrival);
        capture_times(&status, id);
    }
    return id;
}

static void visit_departure(int64_t parent, const char *name, int fd)
{
    (void)parent;
    (void)name;
    capture_departure(fd);
}

/* An inode was moved out of the state, with all below it. */
void capture_departure(int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0) {
        fail("look at a file that left the state");
        return;
    }
    if (S_ISDIR(status.st_mode)) {
        witness_unwatch(inode_id(&status));
        for_each_entry(fd, inode_id(&status), visit_departure);
    }
    inode_count_name(&status, -1);
}
