#include "common.h"
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <linux/io_uring.h>

/* Changes that ptrace cannot record. argv[1] picks the way, and argv[2] names the file. */

static int write_through_ring(int fd, const char *text)
{
    struct io_uring_params params = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &params);
    if (ring < 0)
        return pwrite(fd, text, strlen(text), 0);
    char *queue = map(ring, params.sq_off.array + sizeof(unsigned), PROT_READ | PROT_WRITE);
    struct io_uring_sqe *entry =
        mmap(NULL, sizeof *entry, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){
        .opcode = IORING_OP_WRITE, .fd = fd, .addr = (long)text, .len = strlen(text)};
    *(unsigned *)(queue + params.sq_off.tail) = 1;
    return syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
}

static void write_through_aio(int fd)
{
    struct iocb request = {
        .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_fildes = fd, .aio_buf = (long)"aio", .aio_nbytes = 3};
    aio_context_t context = 0;
    CHECK(syscall(SYS_io_setup, 1, &context) == 0);
    CHECK(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1);
}

#ifdef __x86_64__
static long call_i386(long number, int fd)
{
    char *low = mmap(NULL, 9, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    asm volatile("int $0x80" : "+a"(number) : "b"(fd), "c"(low), "d"(4) : "memory");
    return number;
}
#endif

#define WAY(name) (!strcmp(argv[1], name))

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    int flags, source = open("source", O_RDONLY);
    int fd = open(argv[2], CREATE | (WAY("refill") ? O_TRUNC : 0), 0600);
    if (WAY("ring?"))
        return syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}) < 0;
    if (WAY("refill") || WAY("cover"))
        CHECK(write_through_ring(fd, "0123456789") > 0);
    if (WAY("cover"))
        CHECK(pwrite(fd, "covered up", 10, 0) == 10);
    if (WAY("aio"))
        write_through_aio(fd);
    if (WAY("clone") && ioctl(fd, FICLONE, source) < 0)
        CHECK(write(fd, "copied", 6) == 6);
    if (WAY("clone-range") && ioctl(fd, FICLONERANGE, &(struct file_clone_range){source, 0, 4096, 0}) < 0)
        CHECK(write(fd, "copied", 6) == 6);
    if (WAY("flags")) {
        CHECK(ioctl(fd, FS_IOC_GETFLAGS, &flags) == 0);
        CHECK(ioctl(fd, FS_IOC_SETFLAGS, &(int){flags | FS_NODUMP_FL}) == 0);
    }
    /* XFS_IOC_RESVSP64, which every filesystem takes as a fallocate. */
    if (WAY("reserve"))
        CHECK(ioctl(fd, _IOW('X', 42, char[48]), &(long[6]){0, 0, 4096}) == 0);
#ifdef __x86_64__
    if (WAY("i386-write"))
        CHECK(call_i386(4, fd) == 4);
    if (WAY("i386-read"))
        CHECK(call_i386(3, fd) >= 0);
    if (WAY("x32-write"))
        syscall(0x40000000 | SYS_write, fd, NULL, 0);
#endif
}
