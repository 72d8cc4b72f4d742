/* Which files are mapped shared, and where.
 *
 * A mapping is listed by address, whichever process made it: children inherit it there, and a false
 * match only costs a comparison. /proc/PID/maps settles what needs to be exact. */
#include "supervisor.h"

#include <inttypes.h>

/* A shared mapping as the kernel lists it. On overlayfs its inode number may not be stat's. */
struct area {
    uint64_t start, end, offset, number;
    bool writable;
};

struct mapping {
    struct mapping *next;
    struct area area;
    bool seen;
    /* O_PATH. It also keeps the inode's number from being used again. */
    int fd;
    struct stat status;
    /* While the mapping is writable and its file is in the state. */
    struct shadow *shadow;
};

static struct mapping *mappings;
static bool sweep_due;

static bool overlaps(const struct mapping *mapping, uint64_t address, uint64_t length)
{
    return address < mapping->area.end && mapping->area.start < address + length;
}

bool mappings_overlap(uint64_t address, uint64_t length)
{
    const struct mapping *mapping = mappings;
    while (mapping && !overlaps(mapping, address, length))
        mapping = mapping->next;
    return mapping;
}

static int64_t current_id(struct mapping *mapping)
{
    return fstat(mapping->fd, &mapping->status) == 0 ? inode_id(&mapping->status) : NO_ID;
}

static int64_t end_in_file(const struct area *area)
{
    return (int64_t)(area->offset + area->end - area->start);
}

static void watch(struct mapping *mapping, int64_t id)
{
    struct shadow *former = mapping->shadow;
    const struct area *area = &mapping->area;
    if (area->writable && id == NO_ID)
        staging_mapped(mapping->fd, (int64_t)area->offset, end_in_file(area));
    if (!area->writable || id == NO_ID)
        return;
    mapping->shadow = shadow_of(mapping->fd, &mapping->status, id);
    shadow_cover(mapping->shadow, (int64_t)area->offset, end_in_file(area));
    if (former)
        shadow_drop(former);
}

static void add(int fd, const struct area *area)
{
    struct mapping *mapping = resized(NULL, sizeof *mapping);
    *mapping = (struct mapping){.next = mappings, .area = *area, .fd = open(fd_path(fd), O_PATH)};
    if (mapping->fd < 0)
        fail("keep a mapped file open");
    mappings = mapping;
    watch(mapping, current_id(mapping));
}

void mappings_allow_writes(uint64_t address, uint64_t length)
{
    for (struct mapping *mapping = mappings; mapping; mapping = mapping->next) {
        if (!mapping->area.writable && overlaps(mapping, address, length)) {
            mapping->area.writable = true;
            watch(mapping, current_id(mapping));
        }
    }
}

static bool is_of_file(const struct mapping *mapping, const struct stat *status)
{
    return mapping->status.st_ino == status->st_ino && mapping->status.st_dev == status->st_dev;
}

void mappings_arrived(const struct stat *status, int64_t id)
{
    for (struct mapping *mapping = mappings; mapping; mapping = mapping->next) {
        if (is_of_file(mapping, status))
            watch(mapping, id);
    }
}

/* The file, or every file if NULL, was synced. What is still mapped can change again unseen. */
void mappings_restage(const struct stat *status)
{
    for (struct mapping *mapping = mappings; mapping; mapping = mapping->next) {
        if ((!status || is_of_file(mapping, status)) && current_id(mapping) == NO_ID)
            watch(mapping, NO_ID);
    }
}

static FILE *open_maps(const struct task *task)
{
    int fd = open_proc(task->tid, "maps", O_RDONLY);
    return fd < 0 ? NULL : fdopen(fd, "r");
}

/* Closes `maps` after the last one. */
static bool next_area(FILE *maps, struct area *area)
{
    char access[5];
    while (maps
           && fscanf(maps, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 "%*[^\n]",
                     &area->start, &area->end, access, &area->offset, &area->number) == 5) {
        area->writable = access[1] == 'w';
        if (access[3] == 's')
            return true;
    }
    if (maps)
        fclose(maps);
    return false;
}

static bool is_part_of(const struct area *area, const struct mapping *mapping)
{
    return area->number == mapping->area.number
           && overlaps(mapping, area->start, area->end - area->start);
}

static struct mapping *mapping_of(const struct area *area)
{
    struct mapping *mapping = mappings;
    while (mapping && !is_part_of(area, mapping))
        mapping = mapping->next;
    return mapping;
}

static bool find_area(const struct task *task, uint64_t address, struct area *found)
{
    struct area area;
    *found = (struct area){0};
    for (FILE *maps = open_maps(task); next_area(maps, &area);) {
        if (area.start <= address && address < area.end)
            *found = area;
    }
    return found->end;
}

/* After mmap. Outside files are listed too, since a file may be moved in while it is mapped. */
void mappings_add(const struct task *task, uint64_t address)
{
    struct area area;
    if (find_area(task, address, &area))
        add(task->call.first.fd, &area);
}

/* After mremap. */
void mappings_move(const struct task *task, uint64_t address)
{
    struct area area;
    const struct mapping *old = find_area(task, address, &area) ? mappings : NULL;
    while (old && !(old->area.number == area.number && overlaps(old, task->call.args[0], 1)))
        old = old->next;
    if (old)
        add(old->fd, &area);
    sweep_due = true;
}

/* Told of a range of a mapped file, which has NO_ID if it is outside the state. */
typedef void on_range(struct mapping *mapping, int64_t id, int64_t start, int64_t end);

/* The files in the address range of the task's msync or madvise. Returns the first of the state. */
static struct mapping *visit_addressed(const struct task *task, on_range *visit)
{
    uint64_t start = task->call.args[0], length = task->call.args[1];
    uint64_t page = (uint64_t)getpagesize();
    uint64_t end = start + (length + page - 1) / page * page;
    struct mapping *first = NULL;
    struct area area;
    for (FILE *maps = mappings_overlap(start, length) ? open_maps(task) : NULL;
         next_area(maps, &area);) {
        struct mapping *mapping = area.start < end && start < area.end ? mapping_of(&area) : NULL;
        int64_t id = mapping ? current_id(mapping) : NO_ID;
        if (!first && id != NO_ID)
            first = mapping;
        if (mapping && visit)
            visit(mapping, id, (int64_t)(area.offset + GREATER(start, area.start) - area.start),
                  (int64_t)(area.offset + LESSER(end, area.end) - area.start));
    }
    return first;
}

/* The first state file in the range of the task's call, or NO_ID. */
int64_t mappings_first_addressed(const struct task *task)
{
    struct mapping *first = visit_addressed(task, NULL);
    return first ? current_id(first) : NO_ID;
}

static void note_sync(struct mapping *mapping, int64_t id, int64_t start, int64_t end)
{
    struct stat status = mapping->status;
    staging_synced(&status, start, end);
    if (id != NO_ID)
        RECORD(R_SYNCED, NUMBER(id), TEXT("data"), NUMBER(start), NUMBER(end));
}

static void note_failed_sync(struct mapping *mapping, int64_t id, int64_t start, int64_t end)
{
    (void)mapping, (void)start, (void)end;
    if (id != NO_ID)
        RECORD(R_SYNC_FAILED, NUMBER(id));
}

/* After an msync that waited. */
void mappings_synced(const struct task *task, bool failed)
{
    visit_addressed(task, failed ? note_failed_sync : note_sync);
}

static void note_removal(struct mapping *mapping, int64_t id, int64_t start, int64_t end)
{
    reserved_release(&mapping->status, start, end);
    if (id != NO_ID)
        capture_punch(id, start, end - start);
}

/* After MADV_REMOVE, which punches a hole. Returns the first file's new mtime. */
int64_t mappings_journal_removal(const struct task *task)
{
    const struct mapping *first = visit_addressed(task, note_removal);
    return first ? nanoseconds(first->status.st_mtim) : 0;
}

/* A state file that the task can store to, or NO_ID. */
int64_t mappings_writable_by(const struct task *task)
{
    int64_t found = NO_ID;
    struct area area;
    for (FILE *maps = mappings ? open_maps(task) : NULL; next_area(maps, &area);) {
        struct mapping *mapping = area.writable ? mapping_of(&area) : NULL;
        if (mapping && inode_has_name(&mapping->status))
            found = current_id(mapping);
    }
    return found;
}

void mappings_may_have_gone(void)
{
    sweep_due = mappings;
}

/* Any live thread shows its process's mappings. A leader that has exited shows none. */
static void mark_mappings_in_use(void)
{
    pid_t done = 0;
    for (const struct task *task = tasks; task; task = task->next) {
        struct area area;
        for (FILE *maps = task->pid == done ? NULL : open_maps(task); next_area(maps, &area);) {
            for (struct mapping *mapping = mappings; mapping; mapping = mapping->next)
                mapping->seen |= is_part_of(&area, mapping);
            done = task->pid;
        }
    }
}

/* Forget what nobody maps any more. A shadow stays until it has been compared once more. */
void mappings_sweep(void)
{
    if (!sweep_due)
        return;
    sweep_due = false;
    mark_mappings_in_use();
    for (struct mapping **link = &mappings, *mapping; (mapping = *link);) {
        if (mapping->seen) {
            mapping->seen = false;
            link = &mapping->next;
            continue;
        }
        *link = mapping->next;
        if (mapping->shadow)
            shadow_drop(mapping->shadow);
        close_fd(&mapping->fd);
        free(mapping);
    }
}

static bool is_watched_by(const struct area *area, const struct shadow *shadow)
{
    const struct mapping *mapping = mappings;
    while (mapping && !(mapping->shadow == shadow && is_part_of(area, mapping)))
        mapping = mapping->next;
    return mapping;
}

void mappings_visit(struct shadow *shadow, on_window *visit)
{
    pid_t done = 0;
    for (const struct task *task = tasks; task; task = task->next) {
        struct area area;
        for (FILE *maps = task->pid == done ? NULL : open_maps(task); next_area(maps, &area);) {
            done = task->pid;
            if (!is_watched_by(&area, shadow))
                continue;
            scoped_fd pagemap = open_proc(task->tid, "pagemap", O_RDONLY);
            visit(shadow, pagemap, area.start, (int64_t)area.offset, end_in_file(&area));
        }
    }
}
