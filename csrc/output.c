/* The command's stdout passes through the supervisor, which so knows its size at each op. It is a
 * pipe, because `> /dev/stdout` would empty a file. */
#include "supervisor.h"

static struct stat pipe_status;
static int64_t total;

void output_start(void)
{
    int fd = options->output_fd;
    if (fstat(fd, &pipe_status) < 0 || fcntl(fd, F_SETOWN, getpid()) < 0
        || fcntl(fd, F_SETFL, O_NONBLOCK | O_ASYNC) < 0)
        fail("capture the output");
}

bool is_output(const struct stat *status)
{
    return status->st_ino == pipe_status.st_ino && status->st_dev == pipe_status.st_dev;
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

/* Returns the size so far. One read takes all that a pipe holds, if it fits. */
int64_t output_drain(void)
{
    static char buffer[1 << 20];
    ssize_t count;
    do {
        count = read(options->output_fd, buffer, sizeof buffer);
        total += GREATER(count, 0);
        forward(buffer, count);
    } while (count == sizeof buffer);
    return total;
}
