/* confined [--no-ptrace] PROGRAM ARG...: run a program as a default Docker container would. */
#include <errno.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define NOBODY 65534
#define DENY(number, error)                            \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), \
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)

int main(int argc, char **argv) {
    int no_ptrace = argc > 2 && strcmp(argv[1], "--no-ptrace") == 0;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        DENY(SYS_unshare, EPERM),
        DENY(SYS_setns, EPERM),
        DENY(SYS_mount, EPERM),
        DENY(SYS_clone3, ENOSYS),
        DENY(SYS_pidfd_getfd, EPERM),
        DENY(SYS_kcmp, EPERM),
        DENY(SYS_open_by_handle_at, EPERM),
        DENY(SYS_userfaultfd, EPERM),
        DENY(SYS_io_uring_setup, EPERM),
        DENY(no_ptrace ? SYS_ptrace : SYS_mount, EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof filter / sizeof *filter, filter};

    if (geteuid() == 0 && (setgroups(0, NULL) || setgid(NOBODY) || setuid(NOBODY)))
        return perror("setuid"), 125;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        return perror("seccomp"), 125;
    execv(argv[1 + no_ptrace], argv + 1 + no_ptrace);
    return perror("exec"), 126;
}
