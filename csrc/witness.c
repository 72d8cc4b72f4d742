/* The kernel's own account of the changes in the state, from inotify. The host compares it with the
 * ops. Events are queued before the call that causes them returns. */
#include "supervisor.h"

#include <sys/inotify.h>

static const uint32_t EVENTS = IN_MODIFY | IN_CREATE | IN_DELETE | IN_MOVE | IN_CLOSE_WRITE;

static int inotify = -1;
/* The directory's id for each watch. The kernel numbers watches upwards from 1. */
static int64_t *directories;
static int capacity;

static void note_absence(void)
{
    static bool noted;
    int error = errno;
    if (!noted)
        RECORD(R_NOTE, NUMBER(NOTE_NO_WITNESS), NUMBER(0), NUMBER(error));
    noted = true;
}

void witness_watch(const char *path, int64_t id)
{
    if (inotify < 0)
        return;
    int watch = inotify_add_watch(inotify, path, EVENTS | IN_EXCL_UNLINK | IN_ONLYDIR);
    if (watch < 0) {
        note_absence();
        return;
    }
    if (watch >= capacity) {
        directories = resized(directories, 2 * (size_t)watch * sizeof *directories);
        while (capacity < 2 * watch)
            directories[capacity++] = NO_ID;
    }
    directories[watch] = id;
}

void witness_unwatch(int64_t id)
{
    for (int watch = 0; watch < capacity; watch++) {
        if (directories[watch] == id)
            inotify_rm_watch(inotify, watch);
    }
}

void witness_start(void)
{
    const char *path = options->directories;
    if (options->directory_count && (inotify = inotify_init1(IN_NONBLOCK)) < 0)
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
        RECORD(R_EVENT, NUMBER(directories[event->wd]), NAME(event->name),
               NUMBER(event->mask & EVENTS), FLAG(in_flight));
}

void witness_drain(bool in_flight)
{
    static char buffer[1 << 16] __attribute__((aligned(__alignof__(struct inotify_event))));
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
