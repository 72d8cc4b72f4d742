"""A tiny language of file operations, and its interpreter.

A program is steps separated by `;`. Each step that writes fills with a letter of its own, from
`a` on; the files that a program starts with hold capitals.

    put F N           open with O_CREAT|O_TRUNC, write N bytes, close
    append F N        write F AT N        dsync F AT N (an O_DSYNC write)
    store F AT N      through a shared mapping; `msync F AT N` also syncs that range
    truncate F N      fallocate F N       chmod F MODE
    create F          mkdir D             symlink F
    rename A B        link A B            unlink F        rmdir D
    fsync F           fdatasync F         syncfs
    flush F AT N      sync_file_range: starts no commit, but picks the blocks written early
"""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

_WAIT_WRITE_WAIT = 7


class Step(NamedTuple):
    verb: str
    paths: tuple[str, ...]
    numbers: tuple[int, ...]
    letter: bytes


class Program(NamedTuple):
    setup: str
    steps: str


def parse(text: str, first_letter: str = "a") -> list[Step]:
    steps, writes = [], 0
    for verb, *words in filter(None, map(str.split, text.split(";"))):
        paths = tuple(word for word in words if not word.isdigit())
        numbers = tuple(int(word, 8 if verb == "chmod" else 10) for word in words if word.isdigit())
        steps.append(Step(verb, paths, numbers, bytes([ord(first_letter) + writes % 26])))
        writes += verb in ("put", "append", "write", "dsync", "store", "msync")
    return steps


def run(text: str, top: Path, first_letter: str = "a") -> None:
    for step in parse(text, first_letter):
        _run_step(step, [top / path for path in step.paths] or [top])


def _run_step(step: Step, paths: list[Path]) -> None:
    path, numbers = paths[0], step.numbers
    match step.verb:
        case "put" | "append" | "create":
            flags = os.O_APPEND if step.verb == "append" else os.O_CREAT | os.O_TRUNC
            with _opened(path, os.O_WRONLY | flags) as fd:
                for length in numbers:
                    os.write(fd, step.letter * length)
        case "write" | "dsync":
            with _opened(path, os.O_WRONLY | (os.O_DSYNC if step.verb == "dsync" else 0)) as fd:
                os.pwrite(fd, step.letter * numbers[1], numbers[0])
        case "store" | "msync":
            _store(path, step)
        case "truncate":
            os.truncate(path, numbers[0])
        case "fallocate":
            with _opened(path, os.O_WRONLY) as fd:
                os.posix_fallocate(fd, 0, numbers[0])
        case "chmod":
            os.chmod(path, numbers[0])
        case "symlink":
            os.symlink("target", path)
        case "mkdir" | "rmdir" | "unlink" | "rename" | "link":
            getattr(os, step.verb)(*paths)
        case "fsync" | "fdatasync":
            with _opened(path, os.O_RDONLY) as fd:
                getattr(os, step.verb)(fd)
        case "syncfs":
            _call_on(path, "syncfs")
        case "flush":
            _call_on(path, "sync_file_range", *map(ctypes.c_int64, numbers), _WAIT_WRITE_WAIT)
        case _:
            raise ValueError(f"unknown step {step.verb}")


def _store(path: Path, step: Step) -> None:
    offset, length = step.numbers
    with _opened(path, os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping:
        mapping[offset : offset + length] = step.letter * length
        if step.verb == "msync":
            before = offset % mmap.PAGESIZE
            mapping.flush(offset - before, length + before)


def _call_on(path: Path, function: str, *arguments: object) -> None:
    with _opened(path, os.O_RDONLY) as fd:
        if getattr(ctypes.CDLL(None, use_errno=True), function)(fd, *arguments):
            raise OSError(ctypes.get_errno(), f"{function} failed", str(path))


@contextmanager
def _opened(path: Path, flags: int) -> Iterator[int]:
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)
