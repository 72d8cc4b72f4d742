"""Builds a recording on the model, call by call, for tests that need an exact sequence of ops."""

from sideeye.model.command import Outcome
from sideeye.model.content import BytesSource
from sideeye.model.effects import Create, Link, Rename, Resize, Sync, SyncScope, Unlink, Write
from sideeye.model.op import Op, OpKind
from sideeye.model.recording import Recording
from sideeye.model.tree import Inode, Kind, Tree
from sideeye.model.world import Loss, World, WorldId


class Script:
    def __init__(self, **files):
        self.initial = self.tree = Tree.from_files(
            {name.replace("__", "/").encode(): data for name, data in files.items()}
        )
        self.ops = []
        self.output = b""
        self._next_inode = self.initial.unused_id()

    def create(self, path, kind=Kind.FILE):
        inode, self._next_inode = self._next_inode, self._next_inode + 1
        effects = Create(inode, Inode(kind)), Link(*self._slot(path), inode)
        return self._add(OpKind.OPEN if kind is Kind.FILE else OpKind.MKDIR, path, *effects)

    def truncate(self, path, size=0):
        kind = OpKind.TRUNCATE if size else OpKind.OPEN
        return self._add(kind, path, Resize(self._inode(path), size))

    def write(self, path, data, at=None, injected=False):
        inode = self._inode(path)
        offset = self.tree[inode].content.size if at is None else at
        effect = Write(inode, offset, len(data), BytesSource(data), 0)
        return self._add(OpKind.WRITE, path, effect, injected=injected)

    def fsync(self, path):
        return self._add(OpKind.FSYNC, path, Sync(self._inode(path), SyncScope.FULL))

    def unlink(self, path):
        return self._add(OpKind.UNLINK, path, Unlink(*self._slot(path), self._inode(path)))

    def rename(self, path, to):
        effect = Rename(*self._slot(path), *self._slot(to), self._inode(path), self._inode(to))
        return self._add(OpKind.RENAME, path, effect, new_path=to.encode())

    def replace(self, path, data):
        return self.create("tmp").write("tmp", data).rename("tmp", path)

    def fail(self, kind, path, errno):
        return self._add(kind, path, errno=errno, injected=True)

    def say(self, text):
        self.output += text
        return self

    def recording(self):
        return Recording(
            state="/srv/state",
            initial=self.initial,
            ops=tuple(self.ops),
            final=self.tree,
            outcome=Outcome(exit_code=0, stdout=self.output),
        )

    def world(self, point=None, lost=(), ended=False):
        """Before op `point`, or at the end, without the ops numbered in `lost`."""
        point = point or len(self.ops) + 1
        tree = self.initial
        for number, op in enumerate(self.ops[: point - 1], 1):
            tree = tree if number in lost else op.apply(tree)
        loss = Loss(tuple((number, number + 1) for number in lost)) if lost else None
        return World(WorldId(point, loss), tree, self.recording().output_size_at(point), ended)

    def _inode(self, path):
        return self.tree.find(path.encode())

    def _slot(self, path):
        directory, _, name = path.encode().rpartition(b"/")
        return self.tree.find(directory), name

    def _add(self, kind, path, *effects, **fields):
        op = Op(kind, path.encode(), effects, output_size=len(self.output), **fields)
        self.ops.append(op)
        self.tree = op.apply(self.tree)
        return self
