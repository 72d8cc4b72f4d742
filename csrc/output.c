/* The command's stdout passes through the supervisor, which so knows its size at each op. It is a
 * pipe or a terminal, because `> /dev/stdout` would empty a file. */
#include "supervisor.h"

#include <sys/ioctl.h>

/* As record/spawn.py sets it. A value that the user or the operation set is never touched. */
static const char UNBUFFERED[] = "PYTHONUNBUFFERED=sideeye";
enum { ENVIRONMENT_START_FIELD = 50 };

static struct stat stdout_status;
static bool is_terminal;
static int64_t total;
static char buffer[1 << 20];

void output_start(void)
{
    int fd = options->output_fd;
    scoped_fd terminal = ioctl(fd, TIOCGPTPEER, O_RDONLY | O_NOCTTY);
    is_terminal = terminal >= 0;
    if (fstat(is_terminal ? terminal : fd, &stdout_status) < 0
        || fcntl(fd, F_SETOWN, getpid()) < 0 || fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) < 0)
        fail("capture the output");
}

bool is_output(const struct stat *status)
{
    return status->st_ino == stdout_status.st_ino && status->st_dev == stdout_status.st_dev;
}

static bool stat_fd(const struct task *task, const char *name, struct stat *status)
{
    scoped_fd fd = open_proc(task->tid, name, O_PATH);
    return fstat(fd, status) == 0;
}

static off_t environment_address(const struct task *task)
{
    char line[2048];
    read_proc(task->tid, "stat", line, sizeof line);
    /* The second field is the program's name in brackets, and may hold anything. */
    const char *space = strrchr(line, ')');
    for (int field = 2; space && field < ENVIRONMENT_START_FIELD; field++)
        space = strchr(space + 1, ' ');
    return space ? (off_t)strtoull(space, NULL, 10) : 0;
}

/* Unbuffered, a Python whose output goes anywhere else would write the state in other pieces than
 * it does for the user. So the variable is emptied before the new program can read it. */
void output_after_exec(const struct task *task)
{
    static const char nothing[sizeof UNBUFFERED];
    struct stat out, error;
    if (stat_fd(task, "fd/1", &out) && is_output(&out) && stat_fd(task, "fd/2", &error)
        && !S_ISREG(error.st_mode))
        return;
    scoped_fd memory = open_proc(task->tid, "mem", O_RDWR);
    off_t start = environment_address(task);
    ssize_t length = start ? pread(memory, buffer, sizeof buffer, start) : -1;
    const char *found = memmem(buffer, (size_t)GREATER(length, 0), UNBUFFERED, sizeof UNBUFFERED);
    size_t name = strcspn(UNBUFFERED, "=") + 1;
    off_t value = found ? start + (found - buffer) + (off_t)name : 0;
    /* A task that was killed meanwhile takes no bytes, and gives no error. */
    if (found && pwrite(memory, nothing, sizeof UNBUFFERED - name, value) < 0)
        fail("change a tracee's environment");
}

/* An error means that the host has stopped listening. */
static void forward(const char *bytes, ssize_t length)
{
    while (length > 0) {
        ssize_t count = write(options->forward_fd, bytes, (size_t)length);
        if (count < 0 && errno != EINTR)
            return;
        bytes += GREATER(count, 0);
        length -= GREATER(count, 0);
    }
}

/* Returns the size so far. One read takes all that a pipe holds, if it fits. A terminal gives 4 KiB
 * at a time and holds far less than the buffer, and waits for what is on its way before it says
 * that there is no more. */
int64_t output_drain(void)
{
    int64_t before = total;
    ssize_t count;
    do {
        count = read(options->output_fd, buffer, sizeof buffer);
        total += GREATER(count, 0);
        forward(buffer, count);
    } while (is_terminal ? count > 0 && total - before < (int64_t)sizeof buffer
                         : count == sizeof buffer);
    return total;
}
