"""The built-in and marker rules, computed on trees. A world costs what changed since the last."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeGuard

from sideeye.model.content import Content
from sideeye.model.text import shown
from sideeye.model.tree import Inode, Kind, Tree, same_value
from sideeye.model.violation import Rule, Violation

_VIOLATIONS_MAX = 32


def changed_values(initial: Tree, final: Tree) -> list[bytes]:
    """The paths whose kind or content differ, sorted."""
    return sorted(
        path
        for path in final.changed_paths(initial)
        if not same_value(initial.at(path), final.at(path))
    )


class FileRules:
    def __init__(self, initial: Tree, final: Tree, is_scratch: Callable[[bytes], bool]) -> None:
        self._initial, self._final, self._is_scratch = initial, final, is_scratch
        self.changed = [path for path in changed_values(initial, final) if not is_scratch(path)]
        moved = list(self._moved_contents())
        self.moved = {content.digest: path for content, path in moved}
        """Bytes that start under one name and end under a new one: their digest and first name."""
        self._moved_sizes = {content.size for content, _ in moved}
        self._holders: dict[bytes, set[bytes]] = {digest: set() for digest in self.moved}
        self._histories = {
            path for path in self.changed if _is_history(initial.at(path), final.at(path))
        }
        self._lost: dict[bytes, None] = {}
        self._broken: dict[bytes, Rule] = {}
        self._unfinished: dict[bytes, None] = {}
        self._tree = final
        if self.moved:
            for path, _, node in final.walk():
                self._track_holder(path, None, node)

    def violations(
        self, tree: Tree, *, claimed: bool, at_claim: Tree | None, every: bool = False
    ) -> list[Violation]:
        """`at_claim` is the tree when success was claimed, given for faults that can lose data.

        A crash leaves the bytes of a new or growing file to the check. Where those bytes were
        complete at the claim, a power cut or an error must not take them back.
        Unless `every` violation is asked for, a few of each kind stand for the rest.
        """
        most = None if every else _VIOLATIONS_MAX
        self._move_to(tree)
        broken = sorted(islice(self._broken.items(), most))
        found = [self._describe(path, rule) for path, rule in broken]
        for digest in islice(self._lost, most):
            path = self.moved[digest]
            found.append(Violation(Rule.LOST, path, f"the bytes of {shown(path)} exist nowhere"))
        if claimed:
            late = (path for path in self._unfinished if self._is_late(path, at_claim))
            found += [self._describe_late(path) for path in sorted(islice(late, most))]
        return found

    def shows_old_state(self, tree: Tree) -> bool:
        """Whether nothing of what the operation should have changed has changed."""
        changed = set(changed_values(self._initial, tree))
        return bool(self.changed) and changed.isdisjoint(self.changed)

    def _moved_contents(self) -> Iterator[tuple[Content, bytes]]:
        new = (self._final.at(path) for path in self.changed if self._initial.at(path) is None)
        arrived = {node.content.digest for node in new if _has_bytes(node)}
        for path in self.changed if arrived else ():
            node = self._initial.at(path)
            if _has_bytes(node) and node.content.digest in arrived:
                yield node.content, path

    def _move_to(self, tree: Tree) -> None:
        for path in sorted(tree.changed_paths(self._tree)):
            node = tree.at(path)
            if self.moved:
                self._track_holder(path, self._tree.at(path), node)
            if not path or self._is_scratch(path):
                continue
            old, new = self._initial.at(path), self._final.at(path)
            self._broken.pop(path, None)
            self._unfinished.pop(path, None)
            if same_value(node, new):
                continue
            if old and new and (rule := _broken_rule(old, node, path in self._histories)):
                self._broken[path] = rule
            elif old or new:
                self._unfinished[path] = None
        self._tree = tree

    def _track_holder(self, path: bytes, was: Inode | None, now: Inode | None) -> None:
        for node, holds in ((was, False), (now, True)):
            if node and node.kind is Kind.FILE and node.content.size in self._moved_sizes:
                digest = node.content.digest
                if (holders := self._holders.get(digest)) is None:
                    continue
                (holders.add if holds else holders.discard)(path)
                if holders:
                    self._lost.pop(digest, None)
                else:
                    self._lost[digest] = None

    def _is_late(self, path: bytes, at_claim: Tree | None) -> bool:
        """Whether a path that differs from its final value breaks a claim of success."""
        old, new, node = self._initial.at(path), self._final.at(path), self._tree.at(path)
        if new is None or node is None or node.kind is not new.kind or new.kind is not Kind.FILE:
            return True
        if at_claim is not None and same_value(at_claim.at(path), new):
            return True
        if old is None:
            return False
        return path not in self._histories or node.content.size == old.content.size

    def _describe(self, path: bytes, rule: Rule) -> Violation:
        name, node = shown(path), self._tree.at(path)
        old, new = self._initial.at(path), self._final.at(path)
        assert old and new
        if node is None:
            return Violation(rule, path, f"{name} is missing")
        if node.kind is Kind.FILE and not node.content.size:
            return Violation(rule, path, f"{name} is empty")
        if rule is Rule.REWRITTEN:
            return Violation(rule, path, f"{name} no longer starts with its old bytes")
        if same_value(old, new):
            text = f"{name} differs from what it holds before and after the operation"
        else:
            text = f"{name} is neither the old version nor the new one"
        return Violation(rule, path, text, unknown_value=True)

    def _describe_late(self, path: bytes) -> Violation:
        old, new, node = self._initial.at(path), self._final.at(path), self._tree.at(path)
        unknown = False
        if node is None:
            state = "is missing"
        elif new is None:
            state = "is still there"
        elif same_value(node, old):
            state = "still has its old content"
        elif node.kind is Kind.FILE and not node.content.size:
            state = "is empty"
        else:
            state, unknown = "does not have its new content", True
        text = f"success was claimed, but {shown(path)} {state}"
        return Violation(Rule.NOT_DURABLE, path, text, unknown_value=unknown)


def _has_bytes(node: Inode | None) -> TypeGuard[Inode]:
    return node is not None and node.kind is Kind.FILE and node.content.size > 0


def _is_history(old: Inode | None, new: Inode | None) -> bool:
    """A file that the operation only added to."""
    return (
        _has_bytes(old)
        and _has_bytes(new)
        and new.content.size > old.content.size
        and new.content.starts_with(old.content)
    )


def _broken_rule(old: Inode, node: Inode | None, is_history: bool) -> Rule | None:
    """For a path that exists before and after, and does not have its new value."""
    if node is None:
        return Rule.MISSING
    if node.same_value(old):
        return None
    if not is_history:
        return Rule.HYBRID
    grown = node.kind is Kind.FILE and node.content.starts_with(old.content)
    return None if grown else Rule.REWRITTEN
