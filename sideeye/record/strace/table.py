"""Which calls strace leaves out, and what reads each of the rest.

This table is kept apart from the supervisor's on purpose, and works the other way round: all is
traced that is not known to be harmless. So one mistake cannot blind both recorders.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from sideeye.model.effects import SyncScope
from sideeye.record.strace import (
    attribute_calls,
    data_calls,
    descriptor_calls,
    name_calls,
    other_calls,
    process_calls,
)
from sideeye.record.strace.attribute_calls import by_descriptor, by_directory, by_link, by_path
from sideeye.record.strace.step import Step

Handler = Callable[[Step], None]

READS = ("read", "readv", "preadv2")

UNTRACED = (
    *("%%stat", "%%statfs", "%signal", "%clock", "%pure", "%ipc"),
    "/^(f?access|faccessat2?|readlink(at)?|getdents(64)?|getcwd|[lf]?(get|list)xattr(at)?)$",
    "/^(pread64|preadv|readahead|fadvise64(_64)?|cachestat|flock|name_to_handle_at)$",
    "/^(p?poll|p?select6?|epoll_.*|(inotify|fanotify|landlock|timer|timerfd|sched|futex)_.*)$",
    "/^(futex|brk|madvise|mincore|m(un)?lock.*|membarrier|rseq|getrandom|(clock_)?nanosleep)$",
    "/^(wait4|waitid|prctl|arch_prctl|uname|prlimit64|getrusage|sysinfo|memfd_create)$",
    "/^(socket.*|connect|accept4?|listen|shutdown|[gs]etsockopt|get(sock|peer)name|recv.*)$",
    "/^(sendto|sendm?msg)$",
    "/^(pipe2?|eventfd2?|pidfd_getfd|io_uring_(enter|register)|io_p?getevents|restart_syscall)$",
)


def _plain_and_at(handler: Callable[..., None], plain: str, *at: str) -> dict[str, Handler]:
    return {plain: partial(handler, at=False), **dict.fromkeys(at, partial(handler, at=True))}


def _by_subject(handler: Callable[..., None], **subjects: object) -> dict[str, Handler]:
    return {name: partial(handler, subject=subject) for name, subject in subjects.items()}


def _set_ids(which: str, **indices: int) -> dict[str, Handler]:
    set_id = partial(process_calls.set_id, which=which)
    return {name: partial(set_id, index=index) for name, index in indices.items()}


HANDLERS: dict[str, Handler] = {
    **_plain_and_at(descriptor_calls.open_, "open", "openat", "openat2"),
    "creat": partial(descriptor_calls.open_, at=False),
    "close": descriptor_calls.close,
    "close_range": descriptor_calls.close_range,
    **dict.fromkeys(("dup", "dup2", "dup3"), descriptor_calls.dup),
    **dict.fromkeys(("fcntl", "fcntl64"), descriptor_calls.fcntl_),
    "lseek": descriptor_calls.lseek,
    **dict.fromkeys(READS, descriptor_calls.read),
    **dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2"), data_calls.write),
    "vmsplice": partial(data_calls.feed_pipe, index=0),
    "tee": partial(data_calls.feed_pipe, index=1),
    "sendfile": partial(data_calls.copy, source=1, source_position=2, target=0),
    "splice": partial(data_calls.copy, source=0, source_position=1, target=2),
    "copy_file_range": partial(data_calls.copy, source=0, source_position=1, target=2),
    **_by_subject(data_calls.truncate, truncate=by_path, ftruncate=by_descriptor),
    "fallocate": data_calls.fallocate,
    "fsync": partial(data_calls.fsync, scope=SyncScope.FULL),
    "fdatasync": partial(data_calls.fsync, scope=SyncScope.DATA),
    **dict.fromkeys(("sync", "syncfs"), data_calls.sync),
    "sync_file_range": data_calls.sync_file_range,
    **_plain_and_at(name_calls.mkdir, "mkdir", "mkdirat"),
    **_plain_and_at(name_calls.mknod, "mknod", "mknodat"),
    **_plain_and_at(name_calls.symlink, "symlink", "symlinkat"),
    **_plain_and_at(name_calls.link, "link", "linkat"),
    **_plain_and_at(name_calls.rename, "rename", "renameat", "renameat2"),
    **_plain_and_at(name_calls.unlink, "unlink", "unlinkat"),
    "rmdir": partial(name_calls.unlink, at=False),
    "bind": name_calls.bind,
    **_by_subject(
        attribute_calls.chmod,
        chmod=by_path,
        fchmod=by_descriptor,
        fchmodat=by_directory(),
        fchmodat2=by_directory(3),
    ),
    **_by_subject(
        attribute_calls.chown,
        chown=by_path,
        lchown=by_link,
        fchown=by_descriptor,
        fchownat=by_directory(4),
    ),
    **_by_subject(
        attribute_calls.set_times,
        utime=by_path,
        utimes=by_path,
        futimesat=by_directory(),
        utimensat=by_directory(3),
    ),
    **_by_subject(
        attribute_calls.set_xattr, setxattr=by_path, lsetxattr=by_link, fsetxattr=by_descriptor
    ),
    **_by_subject(
        attribute_calls.remove_xattr,
        removexattr=by_path,
        lremovexattr=by_link,
        fremovexattr=by_descriptor,
    ),
    **dict.fromkeys(("chdir", "fchdir"), process_calls.chdir),
    "umask": process_calls.umask,
    "unshare": process_calls.unshare,
    **_set_ids("uid", setuid=0, setreuid=1, setresuid=1, setfsuid=0),
    **_set_ids("gid", setgid=0, setregid=1, setresgid=1, setfsgid=0),
    **dict.fromkeys(
        ("chroot", "pivot_root", "setns", "mount", "move_mount"), process_calls.change_view
    ),
    **dict.fromkeys(("mmap", "mmap2"), process_calls.map_),
    **dict.fromkeys(("mprotect", "pkey_mprotect"), process_calls.protect),
    "mremap": process_calls.remap,
    "munmap": process_calls.unmap,
    "msync": process_calls.msync,
    "ioctl": other_calls.ioctl,
    "io_submit": other_calls.io_submit,
    "io_uring_setup": other_calls.io_uring_setup,
}
