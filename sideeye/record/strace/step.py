"""One call being read: its task, its arguments as places, and how it enters the ledger."""

from __future__ import annotations

import stat
from collections.abc import Sequence

from msgspec import Struct

from sideeye.model.effects import Effect
from sideeye.model.op import Op, OpKind
from sideeye.model.order import SYNC_KINDS
from sideeye.model.refusal import Reason, Refusal
from sideeye.model.text import shown
from sideeye.model.tree import Inode, InodeId, Kind
from sideeye.native.journal import Ground
from sideeye.record.refusals import objection
from sideeye.record.strace.call import AT_FDCWD, Call
from sideeye.record.strace.data_file import DataFile
from sideeye.record.strace.ledger import Change, Claim, Gap, Ledger
from sideeye.record.strace.places import Place, Places
from sideeye.record.strace.tasks import Description, Task

AT_SYMLINK_NOFOLLOW = 0x100
USE_THE_SUPERVISOR = "use the default recorder, --recorder ptrace, which sees what strace cannot"
_NAME_KINDS = frozenset(
    {OpKind.RENAME, OpKind.EXCHANGE, OpKind.UNLINK, OpKind.RMDIR}
    | {OpKind.MKDIR, OpKind.SYMLINK, OpKind.MKNOD, OpKind.BIND}
)


class Step(Struct):
    call: Call
    task: Task
    ledger: Ledger
    places: Places
    data: DataFile
    reflinks_denied: bool

    @property
    def succeeded(self) -> bool:
        return self.call.errno == 0

    def description(self, index: int) -> Description:
        fd = self.call.fd(index)
        if fd.number != AT_FDCWD:
            return self.places.description(self.task, fd)
        cwd = self.task.surroundings.cwd
        if cwd.inode is None and fd.path and not self.places.is_inside(fd.path):
            cwd.path = fd.path
        return cwd

    def opened(self, index: int) -> Place:
        return self.places.of(self.description(index))

    def place(self, index: int, at: bool, follow: bool = False) -> Place:
        """With `at`, argument `index` is a directory and the path is the next one."""
        start = self.description(index) if at else self.task.surroundings.cwd
        path = self.call.string(index + at)
        if path is None and not at:
            if self.succeeded:
                self.gap(Gap.OPS, b"a path", "the process's memory is closed to strace")
            return Place(b"")
        return self.places.resolve(self.task, start, path or b"", follow)

    def is_special(self, place: Place) -> bool:
        """What goes through a FIFO, a socket or a device is not kept in the state."""
        kinds = (Kind.FILE, Kind.DIRECTORY, Kind.SYMLINK)
        return (
            place.inode is not None and self.ledger.namespace.names[place.inode].kind not in kinds
        )

    def record(
        self,
        kind: OpKind,
        place: Place,
        effects: Sequence[Effect] = (),
        new_place: Place | None = None,
    ) -> None:
        call, task, ledger = self.call, self.task, self.ledger
        if not call.returned and kind not in SYNC_KINDS:
            self.gap(Gap.OPS, place.path, "the task ended inside the call, which has no result")
        path = self.places.op_path(place)
        new_path = None if new_place is None else self.places.op_path(new_place)
        is_op = self._is_in_state(kind, place) or (new_place and self._is_in_state(kind, new_place))
        ledger.apply(effects, call.time_ns)
        if not is_op:
            return self._note_outside(kind, place)
        op = Op(
            kind,
            path,
            ledger.take_effects(),
            new_path,
            errno=call.errno,
            syscall=call.name,
            pid=task.pid,
            tid=call.tid,
            argv=task.argv,
            output_size=min(ledger.output_size, ledger.output_bytes_max),
            time_ns=call.time_ns,
        )
        ledger.ops.append(op)

    def concerns_state(self, kind: OpKind, place: Place) -> bool:
        """True when a call on `place` succeeded in the state. Any other case is dealt with."""
        if not self.places.is_of_state(place):
            self._note_outside(kind, place)
            return False
        if not self.succeeded:
            self.record(kind, place)
        return self.succeeded

    def changed_inode(self, kind: OpKind, place: Place) -> InodeId | None:
        """The state file that a successful call acted on. Any other case is dealt with."""
        if not self.concerns_state(kind, place):
            return None
        if place.inode is None:
            self.lost(kind, place)
        return place.inode

    def lost(self, kind: OpKind, place: Place, new_place: Place | None = None) -> None:
        self.gap(Gap.OPS, place.path, "the calls before it do not explain what it found there")
        self.record(kind, place, (), new_place)

    def new_inode(self, kind: Kind, mode: int, parent: InodeId, place: Place) -> Inode:
        """As the kernel makes it. The umask is applied here."""
        directory, task = self.ledger.tree[parent], self.task
        if kind is not Kind.SYMLINK:
            mode &= ~task.surroundings.umask
            if any(name == b"system.posix_acl_default" for name, _ in directory.xattrs):
                self.gap(Gap.DATA, place.path, "strace does not show the ACL that it inherits")
        inherits_group = directory.mode & stat.S_ISGID
        if kind is Kind.DIRECTORY:
            mode = mode & 0o1777 | inherits_group
        return Inode(
            kind,
            mode & 0o7777,
            task.uid,
            directory.gid if inherits_group else task.gid,
            self.call.time_ns,
            self.call.time_ns,
            xattrs=tuple(pair for pair in directory.xattrs if pair[0] == b"security.selinux"),
            stamped=True,
        )

    def expect(self, change: Change, path: bytes, count: int = 1) -> None:
        if self.places.is_inside(path) or self.places.at(path).parent is not None:
            self.ledger.expected[change, path.rpartition(b"/")[2]] += count

    def contested(self, claim: Claim) -> bool:
        return self.ledger.contested(claim, self.call.entered, self.call.left)

    def claim(self, claim: Claim, place: Place, gap: Gap = Gap.DATA) -> None:
        if self.contested(claim):
            why = "another task's call on it overlapped, and strace does not show which came first"
            self.gap(gap, place.path, why)

    def claim_name(self, place: Place, shared: bool = False) -> None:
        if place.parent is not None:
            self.claim(Claim((place.parent, place.name), shared=shared), place, Gap.OPS)

    def gap(self, gap: Gap, path: bytes, why: str) -> None:
        subject = shown(self.places.relative(path)) or "."
        message = f"{self.task.who} called {self.call.name} on {subject}: {why}"
        refusal = Refusal(Reason.UNSUPPORTED_SYSCALL_OBSERVED, message, USE_THE_SUPERVISOR)
        self.ledger.gaps.setdefault(gap, refusal)

    def unsupported(self, ground: Ground, name: str, place: Place) -> None:
        refused = objection(ground, self.task.who, name, self.places.op_path(place))
        self.ledger.gaps.setdefault(Gap.UNSUPPORTED, refused.refusal)

    def _is_in_state(self, kind: OpKind, place: Place) -> bool:
        places = self.places
        return places.is_inside(place.path) if kind in _NAME_KINDS else places.is_state_file(place)

    def _note_outside(self, kind: OpKind, place: Place) -> None:
        if self.succeeded and kind not in SYNC_KINDS:
            self.places.outside.changed(place.path)
