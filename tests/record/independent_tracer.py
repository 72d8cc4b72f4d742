"""A second opinion on the supervisor: a tracer built on python-ptrace that shares no code with it.

It stops at every call, with no filter, and knows files by path rather than by inode. Run it as
`python independent_tracer.py STATE PROGRAM ARG...`. Its last line of output is a JSON list with one
[kind, paths, errno, hex of the data written] for each call that tried to change the state.
"""

import json
import os
import sys

from ptrace.debugger import (
    NewProcessEvent,
    ProcessExecution,
    ProcessExit,
    ProcessSignal,
    PtraceDebugger,
)
from ptrace.debugger.child import createChild
from ptrace.func_call import FunctionCallOptions

CWD = "cwd"
# Each operand is (argument with the descriptor, argument with the path).
CALLS = {
    "open": ("open", [(CWD, 0)]),
    "openat": ("open", [(0, 1)]),
    "write": ("write", [(0, None)]),
    "pwrite64": ("write", [(0, None)]),
    "writev": ("write", [(0, None)]),
    "pwritev": ("write", [(0, None)]),
    "sendfile": ("write", [(0, None)]),
    "copy_file_range": ("write", [(2, None)]),
    "truncate": ("truncate", [(CWD, 0)]),
    "ftruncate": ("truncate", [(0, None)]),
    "fallocate": ("fallocate", [(0, None)]),
    "fsync": ("fsync", [(0, None)]),
    "fdatasync": ("fsync", [(0, None)]),
    "mkdir": ("mkdir", [(CWD, 0)]),
    "mkdirat": ("mkdir", [(0, 1)]),
    "rmdir": ("rmdir", [(CWD, 0)]),
    "unlink": ("unlink", [(CWD, 0)]),
    "unlinkat": ("unlink", [(0, 1)]),
    "rename": ("rename", [(CWD, 0), (CWD, 1)]),
    "renameat": ("rename", [(0, 1), (2, 3)]),
    "renameat2": ("rename", [(0, 1), (2, 3)]),
    "link": ("link", [(CWD, 0), (CWD, 1)]),
    "linkat": ("link", [(0, 1), (2, 3)]),
    "symlink": ("symlink", [(CWD, 1)]),
    "symlinkat": ("symlink", [(1, 2)]),
    "chmod": ("chmod", [(CWD, 0)]),
    "fchmod": ("chmod", [(0, None)]),
    "fchmodat": ("chmod", [(0, 1)]),
    "fchown": ("chown", [(0, None)]),
    "utimensat": ("utime", [(0, 1)]),
    "setxattr": ("xattr", [(CWD, 0)]),
    "removexattr": ("xattr", [(CWD, 0)]),
}
AT_FDCWD, AT_REMOVEDIR, RENAME_EXCHANGE = -100, 0x200, 2


def read_memory(process, address, size):
    """python-ptrace keeps this file open across an exec, after which reading it gives EIO."""
    with open(f"/proc/{process.pid}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def path_of(process, values, fd_index, path_index):
    fd = AT_FDCWD if fd_index == CWD else (values[fd_index] + 2**31) % 2**32 - 2**31
    try:
        base = os.readlink(f"/proc/{process.pid}/" + ("cwd" if fd == AT_FDCWD else f"fd/{fd}"))
    except FileNotFoundError:
        return ""
    if path_index is None or not values[path_index]:
        return base.removesuffix(" (deleted)")
    name = read_memory(process, values[path_index], 4096).partition(b"\0")[0]
    return os.path.normpath(os.path.join(base, os.fsdecode(name)))


def describe(process, call, state):
    kind, operands = CALLS[call.name]
    values = [argument.value for argument in call.arguments]
    if kind == "open" and not values[operands[0][1] + 1] & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
        return None
    if call.name == "unlinkat" and values[2] & AT_REMOVEDIR:
        kind = "rmdir"
    if call.name == "renameat2" and values[4] & RENAME_EXCHANGE:
        kind = "exchange"
    paths = [path_of(process, values, *operand) for operand in operands]
    inside = [f"{path}/".startswith(f"{state}/") for path in paths]
    if not any(inside):
        return None
    paths = [p[len(state) + 1 :] if within else p for p, within in zip(paths, inside, strict=True)]
    return kind, paths, values


def trace(state, argv):
    debugger, options, begun, ops = PtraceDebugger(), FunctionCallOptions(), {}, []
    debugger.traceFork()
    debugger.traceExec()
    debugger.addProcess(createChild(argv, no_stdout=False), is_attached=True).syscall()
    while debugger.list:
        try:
            process = debugger.waitSyscall().process
        except ProcessExit:
            continue
        except ProcessSignal as event:
            event.process.syscall(event.signum)
            continue
        except (NewProcessEvent, ProcessExecution) as event:
            event.process.syscall()
            if isinstance(event, NewProcessEvent):
                event.process.parent.syscall()
            continue
        call = process.syscall_state.event(options)
        if call and call.name in CALLS and call.result is None:
            begun[process.pid] = describe(process, call, state)
        elif entry := begun.pop(process.pid, None):
            kind, paths, values = entry
            has_data = call.name in ("write", "pwrite64") and call.result > 0
            data = read_memory(process, values[1], call.result) if has_data else b""
            ops.append([kind, paths, max(-call.result, 0), data.hex()])
        process.syscall()
    return ops


if __name__ == "__main__":
    print("\n" + json.dumps(trace(sys.argv[1], sys.argv[2:])))
