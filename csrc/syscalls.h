/* The table of the calls that the supervisor stops at. */
#ifndef SIDEEYE_SYSCALLS_H
#define SIDEEYE_SYSCALLS_H

#include <linux/audit.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

#if defined(__x86_64__)
#define NATIVE_ARCH AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define NATIVE_ARCH AUDIT_ARCH_AARCH64
#else
#error "sideeye supports x86-64 and aarch64"
#endif

/* Numbers from 424 on are the same on every architecture. */
enum { LAST_KNOWN_SYSCALL = 471 };

enum action {
    OPEN, OPEN_HOW, CREAT, WRITE, WRITE_VECTOR, COPY, TRUNCATE, FALLOCATE, CHMOD, CHOWN, XATTR,
    UTIME, MADVISE,
    /* These are syncs, and stay together. */
    FSYNC, FDATASYNC, SYNC_RANGE, SYNC_FS, SYNC_ALL, MSYNC,
    /* These are about names, and stay together. */
    RENAME, LINK, UNLINK, RMDIR, MKDIR, SYMLINK, MKNOD, BIND,
    /* These are no ops. */
    MMAP, MPROTECT, MREMAP, MUNMAP, IOCTL, AIO_SETUP, AIO_SUBMIT, RING_SETUP, SET_FLAGS,
    CREDENTIALS, UNKNOWN,
    /* These change nothing, and stay last. A run that fails reads stops at all of them, and an
     * excursion at LOOK. */
    READ, LIST, LOOK,
};

static inline bool is_open(enum action action)
{
    return action == OPEN || action == OPEN_HOW || action == CREAT;
}

static inline bool is_write(enum action action)
{
    return action == WRITE || action == WRITE_VECTOR || action == COPY;
}

static inline bool is_sync(enum action action)
{
    return action >= FSYNC && action <= MSYNC;
}

static inline bool is_about_names(enum action action)
{
    return action >= RENAME && action <= BIND;
}

/* Arguments are counted from 1, and 0 is none. With both, `path` is relative to `fd`. */
struct operand {
    uint8_t fd, path;
};

struct syscall {
    long number;
    const char *name;
    enum action action;
    struct operand first, second;
    /* A symlink at the end of the first path is followed, unless the flags say otherwise. */
    bool follows;
    /* AT_ flags. */
    uint8_t at_flags;
    /* Flags of the call's own. */
    uint8_t flags;
    /* For COPY, `offset` is a pointer to it. */
    uint8_t offset, length;
};

extern const struct syscall syscall_table[];
extern const size_t syscall_count;

/* NULL for a call that cannot change a file. */
const struct syscall *find_syscall(uint32_t arch, long number, bool *foreign);

#pragma GCC visibility pop
#endif
