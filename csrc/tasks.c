/* The traced threads. */
#include "supervisor.h"

#include <dirent.h>

enum { ARGV_BYTES_MAX = 1 << 16, STATUS_BYTES_MAX = 1 << 13 };

struct task *tasks;

struct task *task_find(pid_t tid)
{
    struct task *task = tasks;
    while (task && task->tid != tid)
        task = task->next;
    return task;
}

static pid_t status_field(const char *status, const char *label)
{
    const char *found = strstr(status, label);
    return found ? atoi(found + strlen(label)) : 0;
}

/* NULL if it is no tracee: a child may die and be reaped before its parent reports the fork. */
struct task *task_add(pid_t tid)
{
    char status[1024];
    if (read_proc(tid, "status", status, sizeof status) < 0
        || status_field(status, "\nTracerPid:") != getpid())
        return NULL;
    struct task *task = resized(NULL, sizeof *task);
    *task = (struct task){.next = tasks, .tid = tid, .pidfd = -1, .phase = RUNNING};
    task->pid = status_field(status, "\nTgid:");
    place_clear(&task->call.first);
    place_clear(&task->call.second);
    RECORD(R_STARTED, NUMBER(task->pid), NUMBER(tid), NUMBER(status_field(status, "\nPPid:")));
    return tasks = task;
}

void task_remove(struct task *task)
{
    struct task **link = &tasks;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    close_fd(&task->pidfd);
    free(task);
}

void task_executed(struct task *task)
{
    static char argv[ARGV_BYTES_MAX];
    ssize_t length = read_proc(task->tid, "cmdline", argv, sizeof argv);
    close_fd(&task->pidfd);
    task->credentials = UNCHECKED;
    RECORD(R_EXECUTED, NUMBER(task->pid), BYTES(argv, GREATER(length, 0)));
    /* A program that its user may run but not read is never dumpable. */
    scoped_fd root = open_proc(task->tid, "root", O_PATH);
    if (root < 0 && errno == EACCES) {
        RECORD(R_NOTE, NUMBER(NOTE_HIDDEN), NUMBER(task->pid), NUMBER(errno));
        guard_hidden();
    }
}

/* In a sleep that a signal would end. */
bool task_sleeps(const struct task *task)
{
    char status[1024];
    return read_proc(task->tid, "status", status, sizeof status) > 0
           && strstr(status, "\nState:\tS");
}

static bool same_line(const char *one, const char *other, const char *label)
{
    one = strstr(one, label);
    other = strstr(other, label);
    return one && other && !strncmp(one, other, strcspn(one + 1, "\n") + 2);
}

/* Looked up once, and again after exec and after each call that may change them. */
bool task_has_our_credentials(struct task *task)
{
    static char ours[STATUS_BYTES_MAX], theirs[STATUS_BYTES_MAX];
    if (task->credentials == UNCHECKED) {
        if (!ours[0])
            read_proc(getpid(), "status", ours, sizeof ours);
        read_proc(task->tid, "status", theirs, sizeof theirs);
        bool same = same_line(ours, theirs, "\nUid:") && same_line(ours, theirs, "\nGid:")
                    && same_line(ours, theirs, "\nGroups:") && same_line(ours, theirs, "\nCapEff:");
        task->credentials = same ? AS_SUPERVISOR : OTHER;
    }
    return task->credentials == AS_SUPERVISOR;
}

/* The id of a state file that the task has open for writing, or NO_ID. */
static int64_t file_open_for_writing(const struct task *task)
{
    DIR *fds = fdopendir(open_proc(task->tid, "fd", O_RDONLY | O_DIRECTORY));
    int64_t id = NO_ID;
    struct dirent *entry;
    while (fds && id == NO_ID && (entry = readdir(fds))) {
        /* The link's own mode tells how the descriptor was opened. */
        struct stat link, file;
        if (fstatat(dirfd(fds), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0
            && (link.st_mode & S_IWUSR) && fstatat(dirfd(fds), entry->d_name, &file, 0) == 0
            && S_ISREG(file.st_mode) && inode_has_name(&file))
            id = inode_id(&file);
    }
    if (fds)
        closedir(fds);
    return id;
}

void report_leftovers(void)
{
    for (const struct task *task = tasks; task; task = task->next) {
        char name[32];
        ssize_t length = read_proc(task->pid, "comm", name, sizeof name);
        int64_t id = file_open_for_writing(task);
        RECORD(R_LEFTOVER, NUMBER(task->pid), BYTES(name, GREATER(length - 1, 0)),
               NUMBER(id == NO_ID ? mappings_writable_by(task) : id));
    }
}
