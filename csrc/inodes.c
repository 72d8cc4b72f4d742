/* Which inodes are in the state, by device and number.
 *
 * An inode is in the state while it has a name there. It stays in after losing the last one as long
 * as it has none elsewhere either, since it may be open still. A link count above zero on such an
 * inode means that it has moved out, or that another file has been given its number. */
#include "supervisor.h"

#include <linux/magic.h>
#include <search.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

/* In place of an id. */
enum { WRITTEN_OUTSIDE = -2 };

/* Open addressing. No file has number 0, which marks a free slot. */
static struct sideeye_inode *slots;
static size_t capacity, used;
static int64_t next_id;
static uint64_t state_device;
static bool state_on_overlay;

static struct sideeye_inode *slot_of(uint64_t device, uint64_t number)
{
    size_t index = (size_t)((number + device) * 0x9e3779b97f4a7c15 >> 32);
    for (;; index++) {
        struct sideeye_inode *slot = &slots[index & (capacity - 1)];
        if (!slot->number || (slot->number == number && slot->device == device))
            return slot;
    }
}

static void reserve(size_t count)
{
    struct sideeye_inode *old = slots;
    size_t old_capacity = capacity;
    if (2 * count < capacity)
        return;
    for (capacity = 1024; capacity <= 2 * count; capacity *= 2) {}
    slots = memset(resized(NULL, capacity * sizeof *slots), 0, capacity * sizeof *slots);
    for (size_t i = 0; i < old_capacity; i++) {
        if (old[i].number)
            *slot_of(old[i].device, old[i].number) = old[i];
    }
    free(old);
}

static void put(struct sideeye_inode inode)
{
    reserve(used + 1);
    struct sideeye_inode *slot = slot_of(inode.device, inode.number);
    used += !slot->number;
    *slot = inode;
}

void inodes_load(void)
{
    struct statfs filesystem;
    state_on_overlay = options->directory_count && statfs(options->directories, &filesystem) == 0
                       && filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
    next_id = options->next_id;
    reserve((size_t)options->inode_count);
    for (int64_t i = 0; i < options->inode_count; i++) {
        put(options->inodes[i]);
        if (options->inodes[i].id == ROOT_ID)
            state_device = options->inodes[i].device;
    }
}

int64_t inode_id(const struct stat *status)
{
    struct sideeye_inode *slot = slot_of(status->st_dev, status->st_ino);
    if (!slot->number || slot->id < 0)
        return NO_ID;
    if (!slot->names && status->st_nlink)
        slot->id = NO_ID;
    return slot->id;
}

/* It has no name yet. */
int64_t inode_add(const struct stat *status)
{
    put((struct sideeye_inode){status->st_dev, status->st_ino, next_id, 0});
    return next_id++;
}

void inode_count_name(const struct stat *status, int change)
{
    struct sideeye_inode *slot = slot_of(status->st_dev, status->st_ino);
    if (slot->number && slot->id >= 0)
        slot->names += change;
}

bool inode_has_name(const struct stat *status)
{
    return slot_of(status->st_dev, status->st_ino)->names > 0;
}

/* A file was just made outside, so whatever had its number is gone. */
void inode_forget(const struct stat *status)
{
    struct sideeye_inode *slot = slot_of(status->st_dev, status->st_ino);
    if (slot->number && !slot->names)
        slot->id = NO_ID;
}

/* True once for each outside file, which spares looking up its path at every write. */
bool inode_first_written_outside(const struct stat *status)
{
    if (slot_of(status->st_dev, status->st_ino)->id == WRITTEN_OUTSIDE)
        return false;
    put((struct sideeye_inode){status->st_dev, status->st_ino, WRITTEN_OUTSIDE, 0});
    return true;
}

bool on_state_device(const struct stat *status)
{
    return !options->excursion && status->st_dev == state_device;
}

/* Whether a rename could bring the file in. An overlay may give its files a device for each layer,
 * and those have no major number. */
bool may_move_in(const struct stat *status)
{
    return on_state_device(status) || (state_on_overlay && !major(status->st_dev));
}

static int compare_keys(const void *one, const void *other)
{
    return memcmp(one, other, sizeof(struct file_key));
}

/* A file's entry in a table of records that each begin with their key. A missing one is made, of
 * `size` bytes and zeroed, or is NULL if `size` is 0. */
void *file_record(void **table, const struct stat *status, size_t size)
{
    struct file_key key = {status->st_dev, status->st_ino};
    void **found = tfind(&key, table, compare_keys);
    if (found || !size)
        return found ? *found : NULL;
    struct file_key *record = memset(resized(NULL, size), 0, size);
    *record = key;
    if (!tsearch(record, table, compare_keys))
        _exit(ENOMEM);
    return record;
}
