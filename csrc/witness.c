/* The kernel's own account of the changes in the state, from inotify. The host compares it with the
 * ops. Events are queued before the call that causes them returns. */
#include "supervisor.h"

#include <sys/inotify.h>

static const uint32_t EVENTS = IN_MODIFY | IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE;

static int inotify = -1;
/* The directory's id for each watch from this run's first. The kernel counts upwards. */
static int64_t *directories;
static int first_watch, watch_count, capacity;
static char buffer[1 << 16] __attribute__((aligned(__alignof__(struct inotify_event))));

int sideeye_open_witness(void)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

static void note_absence(void)
{
    static bool noted;
    int error = errno;
    if (!noted)
        RECORD(R_NOTE, NUMBER(NOTE_NO_WITNESS), NUMBER(0), NUMBER(error));
    noted = true;
}

/* Only a directory that can be read can be watched. */
static int add_watch(const char *path)
{
    const uint32_t mask = EVENTS | IN_EXCL_UNLINK | IN_ONLYDIR;
    int watch = inotify_add_watch(inotify, path, mask);
    if (watch >= 0 || errno != EACCES)
        return watch;
    mode_t mode;
    scoped_fd directory = open(path, O_PATH | O_DIRECTORY);
    errno = EACCES;
    if (lend_access(directory, S_IRUSR, &mode)) {
        watch = inotify_add_watch(inotify, fd_path(directory), mask);
        chmod(fd_path(directory), mode);
    }
    return watch;
}

void witness_watch(const char *path, int64_t id)
{
    if (inotify < 0)
        return;
    int watch = add_watch(path);
    if (!watch_count)
        first_watch = watch;
    int index = watch - first_watch;
    if (watch < 0 || index < 0) {
        note_absence();
        return;
    }
    if (index >= capacity) {
        capacity = 2 * index + 64;
        directories = resized(directories, (size_t)capacity * sizeof *directories);
    }
    while (watch_count <= index)
        directories[watch_count++] = NO_ID;
    directories[index] = id;
}

void witness_unwatch(int64_t id)
{
    for (int index = 0; index < watch_count; index++) {
        if (directories[index] == id)
            inotify_rm_watch(inotify, first_watch + index);
    }
}

/* What is queued by then must not reach the next run, least of all an overflow. */
void witness_stop(void)
{
    for (int index = 0; index < watch_count; index++)
        inotify_rm_watch(inotify, first_watch + index);
    while (inotify >= 0 && read(inotify, buffer, sizeof buffer) > 0) {}
}

void witness_start(void)
{
    const char *path = options->directories;
    inotify = options->witness_fd;
    errno = -inotify;
    if (options->directory_count && inotify < 0)
        note_absence();
    for (int64_t i = 0; i < options->directory_count; i++, path += strlen(path) + 1) {
        struct stat status;
        if (stat(path, &status) == 0)
            witness_watch(path, inode_id(&status));
        else
            note_absence();
    }
}

static void journal_event(const struct inotify_event *event, bool in_flight)
{
    if (event->mask & IN_Q_OVERFLOW)
        RECORD(R_NOTE, NUMBER(NOTE_WITNESS_OVERFLOW), NUMBER(0), NUMBER(0));
    else if ((event->mask & EVENTS) && event->len)
        RECORD(R_EVENT, NUMBER(directories[event->wd - first_watch]), NAME(event->name),
               NUMBER(event->mask & EVENTS), FLAG(in_flight));
}

void witness_drain(bool in_flight)
{
    const ssize_t nearly_full = sizeof buffer - sizeof(struct inotify_event) - NAME_MAX - 1;
    for (ssize_t size = nearly_full; inotify >= 0 && size >= nearly_full;) {
        size = read(inotify, buffer, sizeof buffer);
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(buffer + at);
            journal_event(event, in_flight);
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
}
