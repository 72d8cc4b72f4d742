"""The recording that a program of spike.kernel.steps would give, made without running it.

It knows more steps: `print` writes one byte to stdout, `osync F AT N` is an O_SYNC write,
`failsync F` is an fsync that returns EIO; and `punch F AT N`, `touch F SECONDS`, `exchange A B`
and `close F`. `arrive F N` renames in a file that was written outside and not synced.
"""

import errno

from sideeye.faults.power_loss.exploration import PowerLoss
from sideeye.model import effects
from sideeye.model.command import Outcome
from sideeye.model.content import BytesSource, Content
from sideeye.model.effects import SyncScope
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.tree import ROOT, Inode, Kind, Tree
from spike.kernel.steps import parse


def simulate(setup, steps):
    before = _Simulator(Tree.from_files({}), parse(setup, "A")).tree
    initial = Tree.of({inode: node for _, inode, node in before.walk()})
    run = _Simulator(initial, parse(steps), clock=1000)
    outcome = Outcome(exit_code=0, stdout=b"." * run.printed)
    return Recording(
        state="/state", initial=initial, ops=tuple(run.ops), final=run.tree, outcome=outcome
    )


def explore(setup, steps, filesystem="posix", strict=False):
    return PowerLoss(simulate(setup, steps), filesystem, strict, None)


def read(world, path):
    node = world.tree.at(path.encode())
    return None if node is None else node.content.read()


def at_the_end(setup, steps, path, filesystem="posix", strict=False):
    """Everything that one path can hold once the program has ended."""
    worlds = explore(setup, steps, filesystem, strict).worlds()
    return {read(world, path) for world in worlds if world.ended}


class _Simulator:
    def __init__(self, tree, steps, clock=0):
        self.tree, self.ops, self.printed = tree, [], 0
        self._clock, self._closed, self._next_id = clock, (), tree.unused_id()
        for step in steps:
            self._step = step
            self._path = step.paths[0].encode() if step.paths and step.paths != (".",) else b""
            self._inode = self.tree.find(self._path)
            getattr(self, f"_{step.verb}")(*step.numbers)

    def _op(self, kind, *made, error=0):
        new_path = self._step.paths[1].encode() if len(self._step.paths) > 1 else None
        op = Op(
            kind,
            self._path,
            (*self._closed, *made),
            new_path,
            errno=error,
            syscall=self._step.verb,
            output_size=self.printed,
            time_ns=self._clock + len(self.ops) + 1,
        )
        self._closed, self.tree = (), op.apply(self.tree)
        self.ops.append(op)

    def _entry(self, index=0):
        directory, _, name = self._step.paths[index].encode().rpartition(b"/")
        return self.tree.find(directory), name

    def _make(self, kind, node):
        self._inode, self._next_id = self._next_id, self._next_id + 1
        self._op(kind, effects.Create(self._inode, node), effects.Link(*self._entry(), self._inode))

    def _data(self, offset, length):
        return effects.Write(
            self._inode, offset, length, BytesSource(self._step.letter * length), 0
        )

    def _create(self):
        if self._inode is None:
            self._make(OpKind.OPEN, Inode(Kind.FILE, stamped=True))
        else:
            self._op(OpKind.OPEN, effects.Resize(self._inode, 0))

    def _put(self, length):
        self._create()
        self._write(0, length)
        self._close()

    def _arrive(self, length):
        self._inode, self._next_id = self._next_id, self._next_id + 1
        made = effects.Create(self._inode, Inode(Kind.FILE, stamped=True))
        link = effects.Link(*self._entry(), self._inode)
        self._op(OpKind.RENAME, made, self._data(0, length), link)

    def _close(self):
        self._closed = (effects.Close(self._inode),)

    def _append(self, length):
        self._write(self.tree[self._inode].content.size, length)

    def _write(self, offset, length):
        self._op(OpKind.WRITE, self._data(offset, length))

    def _dsync(self, offset, length, scope=SyncScope.DATA):
        sync = effects.Sync(self._inode, scope, offset, offset + length)
        self._op(OpKind.WRITE, self._data(offset, length), sync)

    def _osync(self, offset, length):
        self._dsync(offset, length, SyncScope.FULL)

    def _store(self, offset, length):
        self._op(OpKind.STORE, self._data(offset, length))

    def _msync(self, offset, length):
        self._store(offset, length)
        self._op(OpKind.SYNC, effects.Sync(self._inode, SyncScope.DATA, offset, offset + length))

    def _punch(self, offset, length):
        self._op(OpKind.FALLOCATE, effects.Punch(self._inode, offset, length))

    def _truncate(self, size):
        self._op(OpKind.TRUNCATE, effects.Resize(self._inode, size))

    def _fallocate(self, size):
        self._op(OpKind.FALLOCATE, effects.Resize(self._inode, size))

    def _chmod(self, mode):
        self._op(OpKind.CHMOD, effects.SetAttributes(self._inode, mode=mode))

    def _touch(self, seconds):
        self._op(OpKind.UTIME, effects.SetTimes(self._inode, seconds * 10**9, seconds * 10**9))

    def _mkdir(self):
        self._make(OpKind.MKDIR, Inode(Kind.DIRECTORY, 0o755))

    def _symlink(self):
        self._make(OpKind.SYMLINK, Inode(Kind.SYMLINK, 0o777, content=Content.of(b"target")))

    def _rename(self):
        replaced = self.tree.find(self._step.paths[1].encode())
        self._op(
            OpKind.RENAME, effects.Rename(*self._entry(), *self._entry(1), self._inode, replaced)
        )

    def _exchange(self):
        other = self.tree.find(self._step.paths[1].encode())
        self._op(
            OpKind.EXCHANGE, effects.Exchange(*self._entry(), self._inode, *self._entry(1), other)
        )

    def _link(self):
        self._op(OpKind.LINK, effects.Link(*self._entry(1), self._inode))

    def _unlink(self):
        self._op(OpKind.UNLINK, effects.Unlink(*self._entry(), self._inode))

    def _rmdir(self):
        self._op(OpKind.RMDIR, effects.Unlink(*self._entry(), self._inode))

    def _fsync(self):
        self._op(OpKind.FSYNC, effects.Sync(self._inode, SyncScope.FULL))

    def _fdatasync(self):
        self._op(OpKind.FSYNC, effects.Sync(self._inode, SyncScope.DATA))

    def _failsync(self):
        self._op(OpKind.FSYNC, effects.FailedSync(self._inode), error=errno.EIO)

    def _syncfs(self):
        self._op(OpKind.SYNC, effects.Sync(ROOT, SyncScope.EVERYTHING))

    def _flush(self, offset, length):
        self._op(OpKind.SYNC)

    def _print(self):
        self.printed += 1
