"""The controls: a view or check must accept the healthy states and be seen to reject junk."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sideeye.judge.answers import (
    Answer,
    ending,
    ending_with_words,
)
from sideeye.judge.files.reach import written_paths
from sideeye.judge.files.rules import changed_values, is_history
from sideeye.judge.protocol import Control
from sideeye.model.command import Launch
from sideeye.model.content import Content
from sideeye.model.recording import Recording
from sideeye.model.refusal import Reason, Refusal, Refused, refuse
from sideeye.model.text import listed
from sideeye.model.tree import Inode, Kind, Tree

_JUNK = {
    Kind.FILE: Content.of(b"\xfe\x01 junk written by a sideeye control \x00\xff\n"),
    Kind.SYMLINK: Content.of(b"sideeye-control-leads-nowhere"),
}
_NOT_RUN_STATUSES = (126, 127)
_INTERPRETER = re.compile(
    r"((ba|da|a|k|z|fi|tcl)?sh|python|pypy|perl|ruby|node(js)?|bun|deno|php|lua(jit)?|java|Rscript)"
    r"[\d.]*"
)
_JOURNAL_NAME = re.compile(rb"(^|[/._-])(journal|wal|aof|log)s?([/._\d-]|$)", re.IGNORECASE)
_REBUILT = (
    "It sees a rebuilt state, in which inode numbers and ctimes are new: it must not rely on them"
)


class Corruption(Struct, frozen=True):
    """One of the corrupted worlds that a control may use."""

    of_final: bool
    everything: bool
    """Otherwise only what the operation changes, which is far cheaper in a large state."""
    spared: frozenset[bytes] = frozenset()
    blind_to: tuple[bytes, ...] = ()
    """All the files that the operation changes, if the command showed no sign of reading any."""

    def world(self, recording: Recording) -> tuple[Tree, bytes] | None:
        """The tree and the output so far; None if there is nothing to corrupt."""
        tree = recording.final if self.of_final else recording.initial
        paths = _changed_files(recording)
        if self.everything:
            paths += (path for path, _, _ in tree.walk() if path not in self.spared)
        junk = corrupted(tree, paths)
        return None if junk is tree else (junk, recording.outcome.stdout if self.of_final else b"")


def corrupted(tree: Tree, paths: Iterable[bytes] | None = None) -> Tree:
    """Junk in every file, and every symlink left dangling; or only those among `paths`."""
    inodes = [i for _, i, _ in tree.walk()] if paths is None else [tree.find(p) for p in paths]
    for inode in inodes:
        if inode is not None and (junk := _JUNK.get(tree[inode].kind)):
            tree = tree.edit(inode, content=junk)
    return tree


def reject_junk(
    launch: Launch,
    recording: Recording,
    ask: Callable[[Tree, bytes], Answer],
    healthy: Iterable[Answer | None],
) -> Corruption:
    """The corruption that the command rejects: it fails, or answers as on no healthy state."""
    known = {answer.digest for answer in healthy if answer}
    last, accepts_changed = None, True
    for corruption, (tree, output) in _corrupted_worlds(recording, _own_files(launch)):
        last = ask(tree, output)
        # With junk in everything, "command not found" may only mean that its own script is junk.
        ran = last.exit_code not in (_NOT_RUN_STATUSES if corruption.everything else (126,))
        if ran and _rejects(last, known):
            # A view that tells the old state from the new one has seen the change.
            is_suspect = corruption.everything and accepts_changed and len(known) == 1
            if is_suspect and not _reads_a_journal(recording, ask, known):
                return replace(corruption, blind_to=tuple(_changed_files(recording)))
            return corruption
        accepts_changed &= corruption.everything or last.succeeded
    raise _not_falsified(launch.role, last)


def blindness(judges: str, rejected: Sequence[Control]) -> Refusal | None:
    """Why the view and the check cannot vouch for a PASS by themselves, if they cannot."""
    unseen = [each.blind_to for each in rejected if isinstance(each, Corruption)]
    if not unseen or not all(unseen):
        return None
    return Refusal(
        Reason.CHECKER_NOT_FALSIFIED,
        f"{judges} accepted junk in every file that the operation changes ({listed(unseen[0])}), "
        "and the built-in rules are off for them, so nothing judged the change",
        "make it read those files, or set builtin = true and list none of them in scratch",
    )


def _changed_files(recording: Recording) -> list[bytes]:
    """Also those that are written again with the bytes that they had."""
    ends = recording.initial, recording.final
    paths = written_paths(recording).union(changed_values(*ends))
    return sorted(p for p in paths if any((n := t.at(p)) and n.kind in _JUNK for t in ends))


def _reads_a_journal(
    recording: Recording, ask: Callable[[Tree, bytes], Answer], known: set[bytes]
) -> bool:
    """A reader may rightly discard a journal full of junk, but trips over a directory there."""
    tree = final = recording.final
    inode = final.unused_id()
    for path in _changed_files(recording):
        node, (directory, _, name) = final.at(path), path.rpartition(b"/")
        is_journal = _JOURNAL_NAME.search(path) or is_history(recording.initial.at(path), node)
        if node and is_journal and (parent := final.find(directory)) is not None:
            stand_in = Inode(Kind.DIRECTORY, 0o755, node.uid, node.gid)
            tree, inode = tree.with_inode(inode, stand_in).link(parent, name, inode), inode + 1
    return tree is not final and _rejects(ask(tree, recording.outcome.stdout), known)


def _own_files(launch: Launch) -> frozenset[bytes]:
    """A script that lives in the state fails once it is junk itself, whatever it checks."""
    argv = () if callable(launch.program) else launch.program
    words = list(argv[:1])
    for place, word in enumerate(argv):
        if _INTERPRETER.fullmatch(os.path.basename(word)):
            words += [later for later in argv[place + 1 :] if not later.startswith("-")][:1]
            break
    paths = (os.path.realpath(os.path.join(launch.cwd, word)) for word in words)
    return frozenset(os.fsencode(os.path.relpath(path, launch.state)) for path in paths)


def _corrupted_worlds(
    recording: Recording, spared: frozenset[bytes]
) -> Iterator[tuple[Corruption, tuple[Tree, bytes]]]:
    for everything in (False, True):
        for of_final in (False, True):
            corruption = Corruption(of_final, everything, spared)
            if world := corruption.world(recording):
                yield corruption, world


def _rejects(answer: Answer, known: set[bytes]) -> bool:
    if answer.timed_out or answer.exit_code is None:
        return False
    return not answer.succeeded or answer.digest not in known


def _not_falsified(role: str, last: Answer | None) -> Refused:
    reason = Reason.CHECKER_NOT_FALSIFIED
    if last is None:
        return refuse(
            reason,
            f"the state holds no file or symlink to corrupt, so the {role} was never seen to fail",
            "let setup create the files that the operation works on",
        )
    if not last.succeeded:
        return refuse(
            reason,
            f"with junk in every file the {role} {ending(last)}, which is not a rejection",
            f"make the {role} exit with a status from 1 to 125 when the state is damaged",
        )
    did = "printed the same" if role == "view" else "exited with status 0"
    return refuse(
        reason,
        f"the {role} {did} with junk in every file of the state, so it would accept any world",
        f"make the {role} read the state in $SIDEEYE_STATE_DIR and fail on what is wrong there; "
        "in a script, `set -e` keeps an early failure from being ignored",
    )


def require_success(role: str, answer: Answer, *, final: bool) -> Answer:
    if answer.succeeded:
        return answer
    reason = Reason.BASELINE_VIOLATES_INVARIANT if final else Reason.CHECKER_REJECTS_INITIAL_STATE
    message = f"on the healthy state {'after' if final else 'before'} the operation, the {role} "
    message += ending_with_words(answer)
    if answer.timed_out:
        step = f"make the {role} end by itself, or raise --check-timeout"
        raise refuse(Reason.CHILD_TIMED_OUT, message, step)
    if answer.exit_code in _NOT_RUN_STATUSES:
        raise refuse(reason, message, f"correct the command that the {role} could not run")
    step = f"make the {role} accept both the old and the new state. {_REBUILT}"
    raise refuse(reason, message, step)
