/* Stores through shared mappings make no call, so they are found by comparing each mapped file with
 * its shadow: a private file that holds what the journal has said of it so far.
 *
 * Files are read, not mapped, and their holes are skipped: reading a hole through a mapping
 * allocates it on tmpfs, and LMDB maps gigabytes of them. */
#include "supervisor.h"

enum { PAGE = 4096, CHUNK_SIZE = 1 << 16 };
/* Once comparing has read this much, a large file is no longer compared at writes to others. */
static const int64_t LARGE_BYTES = 4 << 20, COMPARED_BYTES_MAX = 4LL << 30;

struct shadow {
    struct shadow *next;
    int64_t id;
    /* Read-only: a writable one would cause ETXTBSY and hold back IN_CLOSE_WRITE. */
    int file, copy;
    /* The part of the file that has been mapped writable. */
    int64_t start, end;
    int64_t data_bytes, mtime_ns;
    int users;
};

static struct shadow *shadows;
static int64_t compared_bytes;
static char actual[CHUNK_SIZE], known[CHUNK_SIZE];

bool shadows_exist(void)
{
    return shadows;
}

static struct shadow *find(int64_t id)
{
    struct shadow *shadow = shadows;
    while (shadow && shadow->id != id)
        shadow = shadow->next;
    return shadow;
}

static int open_copy(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/shadow-XXXXXX", options->scratch);
    int copy = mkstemp(path);
    if (copy < 0 || unlink(path) < 0)
        fail("make a copy of a mapped file");
    return copy;
}

/* Each use is ended by shadow_drop(). */
struct shadow *shadow_of(int fd, const struct stat *status, int64_t id)
{
    struct shadow *shadow = find(id), **end = &shadows;
    if (!shadow) {
        while (*end)
            end = &(*end)->next;
        *end = shadow = resized(NULL, sizeof *shadow);
        *shadow = (struct shadow){.id = id, .file = reopen(fd, O_RDONLY), .copy = open_copy()};
        shadow->mtime_ns = nanoseconds(status->st_mtim);
    }
    shadow->users++;
    return shadow;
}

void shadow_drop(struct shadow *shadow)
{
    shadow->users--;
}

static void free_unused(void)
{
    for (struct shadow **link = &shadows, *shadow; (shadow = *link);) {
        if (shadow->users) {
            link = &shadow->next;
            continue;
        }
        *link = shadow->next;
        close_fd(&shadow->file);
        close_fd(&shadow->copy);
        free(shadow);
    }
}

static void write_at(int fd, const void *data, size_t length, int64_t offset)
{
    errno = ENOSPC;
    if (pwrite(fd, data, length, offset) != (ssize_t)length)
        fail("write the copy of a mapped file");
}

static void copy_range(const struct shadow *shadow, int64_t start, int64_t end)
{
    for (int64_t stop; next_data(shadow->file, &start, &stop, end); start = stop) {
        for (ssize_t count; start < stop; start += count) {
            count = pread(shadow->file, actual, (size_t)LESSER(stop - start, CHUNK_SIZE), start);
            if (count <= 0)
                return;
            write_at(shadow->copy, actual, (size_t)count, start);
        }
    }
}

/* Call before the range can be stored to. */
void shadow_cover(struct shadow *shadow, int64_t start, int64_t end)
{
    if (shadow->start == shadow->end)
        shadow->start = shadow->end = start;
    copy_range(shadow, start, shadow->start);
    copy_range(shadow, shadow->end, end);
    shadow->start = LESSER(shadow->start, start);
    shadow->end = GREATER(shadow->end, end);
}

void shadow_write(int64_t id, int64_t offset, const void *data, size_t length)
{
    const struct shadow *shadow = find(id);
    if (shadow && offset < shadow->end && offset + (int64_t)length > shadow->start)
        write_at(shadow->copy, data, length, offset);
}

void shadow_resize(int64_t id, int64_t size)
{
    const struct shadow *shadow = find(id);
    if (shadow && ftruncate(shadow->copy, size) < 0)
        fail("write the copy of a mapped file");
}

void shadow_punch(int64_t id, int64_t offset, int64_t length)
{
    static const char zeros[CHUNK_SIZE];
    const struct shadow *shadow = find(id);
    int64_t at = offset, stop;
    while (shadow && next_data(shadow->copy, &at, &stop, offset + length)) {
        size_t count = (size_t)LESSER(stop - at, CHUNK_SIZE);
        write_at(shadow->copy, zeros, count, at);
        at += (int64_t)count;
    }
}

/* Told of each page's changed bytes, as a range of `actual` and of `known`. */
typedef void on_change(const struct shadow *shadow, int64_t base, size_t start, size_t end);

static bool compare_chunk(const struct shadow *shadow, int64_t base, size_t size, on_change *act)
{
    ssize_t count = pread(shadow->copy, known, size, base);
    size_t have = (size_t)GREATER(count, 0);
    memset(known + have, 0, size - have);
    if (!memcmp(actual, known, size))
        return false;
    for (size_t page = 0; act && page < size; page += PAGE) {
        size_t start = page, end = LESSER(page + PAGE, size);
        if (!memcmp(actual + start, known + start, end - start))
            continue;
        while (actual[start] == known[start])
            start++;
        while (actual[end - 1] == known[end - 1])
            end--;
        act(shadow, base, start, end);
    }
    return true;
}

static bool compare(struct shadow *shadow, on_change *act)
{
    bool changed = false;
    shadow->data_bytes = 0;
    for (int64_t at = shadow->start, stop; next_data(shadow->file, &at, &stop, shadow->end);
         at = stop) {
        for (ssize_t count; at < stop; at += count) {
            count = pread(shadow->file, actual, (size_t)LESSER(stop - at, CHUNK_SIZE), at);
            if (count <= 0)
                break;
            changed |= compare_chunk(shadow, at, (size_t)count, act);
            shadow->data_bytes += count;
        }
    }
    compared_bytes += shadow->data_bytes;
    return changed;
}

static void journal_store(const struct shadow *shadow, int64_t base, size_t start, size_t end)
{
    capture_write(shadow->id, base + (int64_t)start, actual + start, end - start);
}

static bool is_deferred(const struct shadow *shadow, int64_t written)
{
    static bool noted;
    if (written == NO_ID || written == shadow->id || !shadow->users
        || shadow->data_bytes < LARGE_BYTES || compared_bytes < COMPARED_BYTES_MAX)
        return false;
    if (!noted)
        RECORD(R_NOTE, NUMBER(NOTE_STORES_DEFERRED), NUMBER(0), NUMBER(0));
    return noted = true;
}

/* The id of the first file with new stores, or NO_ID. `written` is the file that is about to be
 * written, or NO_ID when the occasion is anything else. */
int64_t stores_find(int64_t written, bool journal, int64_t *time_ns)
{
    int64_t first = NO_ID;
    for (struct shadow *shadow = shadows; shadow; shadow = shadow->next) {
        struct stat status;
        if (is_deferred(shadow, written) || fstat(shadow->file, &status) < 0
            || inode_id(&status) != shadow->id)
            continue;
        bool changed = compare(shadow, journal ? journal_store : NULL);
        if (changed && first == NO_ID) {
            first = shadow->id;
            *time_ns = nanoseconds(status.st_mtim);
        }
        if (journal)
            shadow->mtime_ns = nanoseconds(status.st_mtim);
    }
    if (journal)
        free_unused();
    return first;
}

static void undo_store(const struct shadow *shadow, int64_t base, size_t start, size_t end)
{
    const struct timespec times[] = {
        {.tv_nsec = UTIME_OMIT}, {shadow->mtime_ns / 1000000000, shadow->mtime_ns % 1000000000}};
    scoped_fd file = reopen(shadow->file, O_WRONLY);
    write_at(file, known + start, end - start, base + (int64_t)start);
    futimens(file, times);
}

/* A store shows only once it is made, so a kill in front of one comes late. Taking back what the
 * journal does not hold leaves the files as a timely kill would have. */
void stores_undo(void)
{
    for (struct shadow *shadow = shadows; shadow; shadow = shadow->next) {
        struct stat status;
        if (fstat(shadow->file, &status) == 0 && inode_id(&status) == shadow->id)
            compare(shadow, undo_store);
    }
}
