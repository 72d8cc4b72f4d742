#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

/* A library for ctypes: from now on this call fails, as under Docker's default profile. */
void forbid(const char *name)
{
    long number = !strcmp(name, "ptrace")             ? SYS_ptrace
                  : !strcmp(name, "seccomp")          ? SYS_seccomp
                  : !strcmp(name, "pidfd_getfd")      ? SYS_pidfd_getfd
                  : !strcmp(name, "process_vm_readv") ? SYS_process_vm_readv
                  : !strcmp(name, "inotify_init1")    ? SYS_inotify_init1
                                                      : __NR_openat2;
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
}
