"""Fuzz the reader of strace's logs: any text gives ops or a gap, never a crash or a hang.

    pip install atheris
    python spike/fuzz/strace_reader.py -max_total_time=60

Each input picks well-formed lines, fills them with hostile values, splits some over two lines, and
may then damage the text. Paths are made up and only ever read.
"""

import re
import sys
import tempfile
from contextlib import suppress

import atheris

with atheris.instrument_imports(include=["sideeye"]):
    from sideeye.model.refusal import Refused
    from sideeye.model.tree import Tree
    from sideeye.record.strace.data_file import DataFile
    from sideeye.record.strace.finish import finished_ops
    from sideeye.record.strace.hindsight import Hindsight
    from sideeye.record.strace.reader import Reader, Start

STATE = b"/no-such-state"
INITIAL = Tree.from_files({b"a": b"old", b"d/b": b"old"})
PATHS = [b"a", b"b", b"d", b"d/b", b"d/d", b".", b"..", b"", b"a/", b"\xff\n", b"\0"]
PATHS += [b"../no-such-place", b"../no-such-place/b", b"/proc/self/fd/3"]
NUMBERS = [0, 1, 2, 3, 0x4, 0x8, 0x20, 0x42, 0x242, 0x400, 0x410002, 4096, -1, 2**63 - 1]
LINES = """
    openat(F, P, N, N) = F;close(F) = 0;close_range(N, N, N) = 0;dup2(F, F) = F;fcntl(F, N, N) = F
    lseek(F, N, N) = N;read(0x3, N, N) = N;write(F, P, N) = N;pwrite64(F, P, N, N) = N
    pwritev2(F, [{iov_base=P, iov_len=N}], 1, N, N) = N;sendfile(F, F, NULL, N) = N
    copy_file_range(F, [N], F, [N], N, 0) = N;ftruncate(F, N) = 0;truncate(P, N) = 0
    fallocate(F, N, N, N) = 0;fsync(F) = 0;syncfs(F) = 0;mkdir(P, N) = 0;mknod(P, N, N) = 0
    symlink(P, P) = 0;linkat(F, P, F, P, N) = 0;renameat2(F, P, F, P, N) = 0;unlinkat(F, P, N) = 0
    rename(P, P) = 0;bind(F, {sa_family=0x1, sun_path=P}, N) = 0;chmod(P, N) = 0;umask(N) = N
    fchown(F, N, N) = 0;utimensat(F, P, [{tv_sec=N, tv_nsec=N}, {tv_sec=N, tv_nsec=N}], N) = 0
    setxattr(P, P, P, N, 0) = 0;chdir(P) = 0;fchdir(F) = 0;mmap(NULL, N, N, N, F, N) = N
    mprotect(N, N, N) = 0;mremap(N, N, N, N) = N;munmap(N, N) = 0;msync(N, N, N) = 0
    ioctl(F, N, N) = 0;clone(child_stack=NULL, flags=N) = N;execve(P, [P], N) = 0;other(F, P) = 0
    write(F, P, N) = -1 EIO (error);+++ exited with 0 +++;+++ superseded by execve in pid 2 +++
"""
TEMPLATES = re.split(r";|\n +", LINES.strip())
DATA = tempfile.TemporaryFile()  # noqa: SIM115


def hexed(data):
    return "".join(f"\\x{byte:02x}" for byte in data)


def log(provider):
    pick = provider.PickValueInList
    values = {
        "N": lambda: str(pick(NUMBERS)),
        "P": lambda: f'"{hexed(pick(PATHS))}"',
        "F": lambda: pick(["-100", "3", "4"]) + f"<{hexed(STATE + b'/' + pick(PATHS))}>",
    }
    text, later = "", []
    while provider.remaining_bytes() > 3:
        prefix = f"{pick([1, 1, 2])} 1700000000.000000000 "
        line = re.sub(r"\b[NPF]\b", lambda match: values[match[0]](), pick(TEMPLATES))
        head, split, result = line.rpartition(") = ")
        if split and provider.ConsumeIntInRange(0, 7) == 0:
            text += f"{prefix}{head} <unfinished ...>\n"
            later.append(f"{prefix}<... {head.partition('(')[0]} resumed>) = {result}\n")
        else:
            text += f"{prefix}{line}\n" + (later.pop() if later else "")
    at = provider.ConsumeIntInRange(0, 2 * len(text))
    return text[:at] + provider.ConsumeBytes(2).decode("latin-1") + text[at + 1 :]


def one_input(data):
    store = DataFile(DATA.fileno(), 1 << 20)
    reader = Reader(Start(state=STATE, cwd=STATE, argv=(b"fuzz",)), INITIAL, store)
    reader.read(line + "\n" for line in log(atheris.FuzzedDataProvider(data)).split("\n")[:-1])
    reader.leftover_writers()
    if not reader.ledger.gaps and store.keeps_bytes:
        hindsight = Hindsight(reader.ledger, lambda: reader.ledger.tree)
        with suppress(Refused):
            hindsight.fill_unseen(store)
            finished_ops(hindsight.completed_ops(), INITIAL, store, store, STATE.decode())


if __name__ == "__main__":
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
