"""Small findings and trees to save, and what counts as the same tree."""

import random
import zipfile

import jsonschema
import pytest

from sideeye.formats.saved import save_finding
from sideeye.formats.schema import schema
from sideeye.model.case import Case, Landmark, SavedStates
from sideeye.model.content import BLOCK_SIZE, EMPTY, BytesSource, Content
from sideeye.model.define import Define
from sideeye.model.finding import Boundary, Call, Finding
from sideeye.model.options import Limits
from sideeye.model.refusal import Refused
from sideeye.model.tree import ROOT, Inode, Kind, Tree

LIMITS = Limits()
ODD_NAME = b"new\nline \xff\\x41 \xc3\xa9"
CASE = Case(
    define=Define(state="/srv/notes/state", operation="notes add", check=("notes", "verify")),
    point=2,
    ops_total=2,
    prefix_hash="749c1517e977c656",
    after_class="open",
    after_path="/srv/notes/state/db",
    before_class="write",
    before_path="/srv/notes/state/db",
    violation="hybrid",
    landmark=Landmark(steady_ops=1, ops_since=0, shape="00ff"),
)
FINDING = Finding(
    crash_point=2,
    after=Boundary(op="open", path="/srv/notes/state/db"),
    before=Boundary(op="write", path="/srv/notes/state/db"),
    invariant="built-in atomicity, and the checker",
    subject="db",
    observed="db is empty",
    fault="crash",
    violation="hybrid",
    window=(2, 2),
    worlds=1,
    order=1,
    confirmation="real_kill",
    confirmation_detail="a real SIGKILL left the same state",
    calls=(Call(point=1, op="open", path="db"), Call(point=2, op="write", path="db")),
    consequence=(),
    check_output="opening db\nno header",
)


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def with_bytes(tree, path, data):
    return tree.edit(tree.find(path), content=Content.of(data))


def with_node(tree, name, node):
    inode = tree.unused_id()
    return tree.with_inode(inode, node).link(ROOT, name, inode)


def states_of(initial, old=b"old\n", new=b"old\nnew\n"):
    """`initial` with a file `db` that the operation truncates and writes."""
    initial = with_node(initial, b"db", Inode(Kind.FILE, content=Content.of(old)))
    crashed = with_bytes(initial, b"db", b"")
    return SavedStates(
        initial=initial,
        crashed=crashed,
        final=with_bytes(crashed, b"db", new),
        output=b"sav",
        final_output=b"saved\0\n\0",
        success_claimed=False,
    )


def states_with(files, **contents):
    return states_of(Tree.from_files(files), **contents)


def varied_tree():
    """All that a tree can hold and an ordinary user can rebuild."""
    tree = Tree.from_files(
        {b"a/b/deep": noise(3 * BLOCK_SIZE + 5), ODD_NAME: b"x\0\0", b"a.e": b""}
    )
    sparse = EMPTY.write(5 << 20, 4, BytesSource(b"tail"), 0).resize(9 << 20)
    tree = with_node(tree, b"sparse", Inode(Kind.FILE, 0o600, content=sparse, mtime_ns=10**18))
    tree = with_node(tree, b"zeros", Inode(Kind.FILE, content=Content.of(bytes(5000))))
    tree = with_node(tree, b"link", Inode(Kind.SYMLINK, 0o777, content=Content.of(b"../\xffout")))
    tree = with_node(tree, b"pipe", Inode(Kind.FIFO, 0o640))
    return tree.link(ROOT, b"hard", tree.find(b"a/b/deep")).edit(tree.find(b"a"), mode=0o750)


def described(tree):
    return {
        path: (
            (node.kind, node.mode, node.uid, node.gid, node.mtime_ns, node.atime_ns),
            (node.xattrs, node.device, node.stamped, sorted(tree.paths(inode))),
            node.content.read(),
            sum(extent.end - extent.start for extent in node.content.extents()),
        )
        for path, inode, node in tree.walk()
    }


def assert_same_states(found, expected):
    for name in ("initial", "final", "crashed"):
        assert described(getattr(found, name)) == described(getattr(expected, name))
    for name in ("output", "final_output", "success_claimed", "omissions"):
        assert getattr(found, name) == getattr(expected, name)


def save(work, states, case=CASE, finding=FINDING):
    return save_finding(
        work,
        case,
        finding,
        states,
        crash_points=2,
        checker_configured=True,
        caveats=["power loss"],
        replay=lambda path: f"sideeye replay {path}",
    )


def refusal_of(function, *arguments):
    with pytest.raises(Refused) as caught:
        function(*arguments)
    return caught.value.refusal


def validate(document, name):
    jsonschema.Draft202012Validator(schema(name)).validate(document)


def rewrite_archive(path, changes):
    """`changes` gives a member's new bytes, or a function of its old ones."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for name, change in changes.items():
        members[name] = change(members[name]) if callable(change) else change
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data, zipfile.ZIP_STORED if name == "data" else None)
