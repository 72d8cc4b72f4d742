/* In a directory that ignores case, a call can reach an entry by a name that is not the entry's.
 * The model compares names byte for byte, and filesystems differ in which spelling they keep. */
#include "supervisor.h"

#include <dirent.h>

static bool other_case_exists(const struct place *place)
{
    char flipped[NAME_MAX + 1] = "";
    struct stat status;
    for (size_t i = 0; i < NAME_MAX && place->name[i]; i++) {
        char letter = place->name[i], lower = (char)(letter | 0x20);
        flipped[i] = lower >= 'a' && lower <= 'z' ? (char)(letter ^ 0x20) : letter;
    }
    return strcmp(flipped, place->name)
           && fstatat(place->directory_fd, flipped, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool is_unlisted(const struct place *place)
{
    DIR *directory = fdopendir(openat(place->directory_fd, ".", O_RDONLY | O_DIRECTORY));
    struct dirent *entry;
    if (!directory)
        return false;
    while ((entry = readdir(directory)) && strcmp(entry->d_name, place->name)) {}
    closedir(directory);
    return !entry;
}

/* A call on the file itself is recorded by inode, whatever it was called, unless the filesystem
 * gives each spelling a number of its own, as some under FUSE do. */
static bool is_respelled(const struct call *call, const struct place *place)
{
    return place->exists && place->directory != NO_ID
           && (place->inode == NO_ID || is_about_names(call->row->action))
           && other_case_exists(place) && is_unlisted(place);
}

/* For a call that may change something. Making a name that exists only fails. */
bool refuses_other_spelling(struct task *task)
{
    const struct call *call = &task->call;
    enum action action = call->row->action;
    if (is_about_names(action) && action != RENAME && action != UNLINK && action != RMDIR)
        return false;
    const struct place *place = is_respelled(call, &call->first)    ? &call->first
                                : is_respelled(call, &call->second) ? &call->second
                                                                    : NULL;
    if (place)
        refuse_call(task, place, OBJECT_SPELLING, call->row->name);
    return place;
}
