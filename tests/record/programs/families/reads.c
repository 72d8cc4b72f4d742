#include "../common.h"
#include <linux/aio_abi.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/file.h>
#include <termios.h>

int main(void)
{
    char buffer[512];
    int number, fd = open("state/old", O_RDWR);   //= open old
    struct iocb request = {.aio_fildes = fd, .aio_buf = (long)buffer, .aio_nbytes = 5};
    struct fiemap extents = {.fm_length = 10};
    aio_context_t context = 0;
    read(fd, buffer, 5);
    flock(fd, LOCK_EX);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    ioctl(fd, TCGETS, buffer);
    ioctl(fd, FIONREAD, &number);
    ioctl(fd, FIGETBSZ, &number);
    ioctl(fd, FS_IOC_FIEMAP, &extents);
    if (ioctl(fd, FS_IOC_GETFLAGS, &number) == 0)
        ioctl(fd, FS_IOC_SETFLAGS, &number);
    ioctl(fd, _IOW('z', 99, int), &number);
    syscall(1000, fd);
    syscall(SYS_io_setup, 1, &context);
    syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request});
    CHECK(map(fd, 10, PROT_READ)[0] == '0');
}
