/* Each program runs beside `state`, which holds the file `old` with ten bytes. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(9)))
#define CREATE (O_RDWR | O_CREAT)
#define SAY(text) CHECK(write(1, text, sizeof text - 1) > 0)

static inline char *map(int fd, size_t size, int protection)
{
    char *bytes = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}
