"""Random changes: to a real directory, as a hostile command makes them, and to a tree."""

import mmap
import os
import shutil
from contextlib import suppress

from sideeye.model.content import BytesSource, Content
from sideeye.model.tree import ROOT, Inode, Kind

NAMES = [b"a", b"b", b"c", b"notes", b"sub", b"\xff\n"]
SIZES = [0, 1, 100, 4096, 5000, 65536, 70000, 200000]
MODES = [0o000, 0o200, 0o444, 0o555, 0o644, 0o755, 0o2775]


class Vandal:
    """Each public method is one act; one that the kernel refuses is skipped."""

    def __init__(self, rng, root, outside):
        self._rng, self._root, self._outside = rng, os.fsencode(root), os.fsencode(outside)

    def __call__(self, count):
        acts = [name for name in sorted(vars(Vandal)) if not name.startswith("_")]
        for _ in range(count):
            with suppress(OSError, ValueError, IndexError):
                getattr(self, self._rng.choice(acts))()

    def _all(self, test):
        found = [self._root]
        for top, directories, files in os.walk(self._root):
            found += [os.path.join(top, name) for name in directories + files]
        return sorted(path for path in found if not os.path.islink(path) and test(path))

    def _file(self):
        return self._rng.choice(self._all(os.path.isfile))

    def _any(self):
        return self._rng.choice(self._all(os.path.exists))

    def _name(self):
        return os.path.join(self._rng.choice(self._all(os.path.isdir)), self._rng.choice(NAMES))

    def _scribble(self, path):
        """Leaves size and times as they were, where it can."""
        before = os.stat(path)
        with open(path, "r+b") as file:
            file.seek(self._rng.randrange(before.st_size or 1))
            file.write(b"\x07")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def write(self):
        with open(self._file(), "r+b") as file:
            file.seek(self._rng.choice(SIZES))
            file.write(self._rng.choice([b"x", b"\0"]) * self._rng.choice(SIZES))

    def write_quietly(self):
        self._scribble(self._file())

    def store_through_mapping(self):
        with open(self._file(), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
            mapping[self._rng.randrange(len(mapping))] ^= 0xFF

    def write_through_passing_link(self):
        link = self._rng.choice([self._name(), os.path.join(self._outside, b"passing")])
        os.link(self._file(), link)
        try:
            self._scribble(link)
        finally:
            os.unlink(link)

    def link_out(self):
        os.link(self._file(), os.path.join(self._outside, b"%d" % self._rng.getrandbits(40)))

    def move_out(self):
        os.rename(self._any(), os.path.join(self._outside, b"%d" % self._rng.getrandbits(40)))

    def truncate(self):
        os.truncate(self._file(), self._rng.choice(SIZES))

    def create(self):
        with open(self._name(), "xb") as file:
            file.write(b"new")

    def make_directory(self):
        os.mkdir(self._name())

    def link(self):
        os.link(self._file(), self._name())

    def replace_by_copy(self):
        path = self._file()
        shutil.copy2(path, path + b".new")
        os.rename(path + b".new", path)

    def replace_by_symlink(self):
        path = self._rng.choice(self._all(os.path.exists)[1:])
        os.rename(path, path + b".old")
        os.symlink(self._outside, path)

    def rename(self):
        os.rename(self._any(), self._name())

    def remove(self):
        path = self._any()
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)

    def chmod(self):
        os.chmod(self._any(), self._rng.choice(MODES))

    def chown(self):
        os.chown(self._any(), 4321, 4321)

    def touch(self):
        os.utime(self._any(), (1, 2))

    def set_xattr(self):
        os.setxattr(self._any(), self._rng.choice(["user.colour", "user.new"]), b"blue")

    def remove_xattr(self):
        os.removexattr(self._rng.choice(self._all(os.listxattr)), "user.colour")


def edited(rng, tree):
    """One random edit. New ids are reused on purpose, as two recordings of one state do."""
    nodes = list(tree.walk())
    path, inode, node = rng.choice(nodes)
    directory = rng.choice([each for _, each, other in nodes if other.kind is Kind.DIRECTORY])
    name, act = rng.choice(NAMES), rng.randrange(8)
    if act == 0:
        new, kind = tree.unused_id(), rng.choice([Kind.FILE, Kind.DIRECTORY, Kind.SYMLINK])
        content = Content.of(b"" if kind is Kind.DIRECTORY else rng.choice(NAMES))
        made = Inode(kind, 0o755, os.geteuid(), os.getegid(), content=content)
        return tree.with_inode(new, made).link(directory, name, new)
    if act == 1 and node.kind in (Kind.FILE, Kind.DIRECTORY):
        xattrs = rng.choice([(), ((b"user.other", b"1"),)])
        return tree.edit(inode, mode=rng.choice(MODES), xattrs=xattrs, mtime_ns=rng.getrandbits(50))
    if inode != ROOT and act in (2, 3, 4):
        parent, _, last = path.rpartition(b"/")
        without = tree.unlink(tree.find(parent), last)
        if act == 2:
            return without
        if act == 4 and node.kind is not Kind.DIRECTORY:
            return tree.link(directory, name, inode)
        return without.link(directory, name, inode) if without.paths(directory) else tree
    files = [(each, other) for _, each, other in nodes if other.kind is Kind.FILE]
    if not files:
        return tree
    inode, node = rng.choice(files)
    offset, length = rng.choice([*SIZES, node.content.size]), rng.choice(SIZES)
    written = node.content.write(offset, length, BytesSource(rng.randbytes(length)), 0)
    choices = [written, written, node.content.punch(offset, length), node.content.resize(length)]
    return tree.edit(inode, content=rng.choice(choices))
