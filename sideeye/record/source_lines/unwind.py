"""Turn a stack snapshot into source lines with libdw.

libdw parses whatever the program mapped, so this runs only in a process that may crash.
"""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint64, c_void_p, cast
from typing import Any

from sideeye.model.finding import Frame
from sideeye.model.text import decoded
from sideeye.record.source_lines import libdw
from sideeye.record.source_lines.libdw import Die
from sideeye.record.source_lines.snapshot import EXTENSION_MODULE, Snapshot

_FRAMES_MAX = 128
_ANY_TID = 1
_CONTINUE, _STOP = 0, 1
_TAG_NAMESPACES = (0x39, 0x02, 0x13, 0x04, 0x1E)
"""Namespace, class, structure, enumeration and module: they hold code but have no addresses."""
_RUNTIME_MODULE = re.compile(
    rb"/(?:(?:ld|libc|libpthread|libstdc\+\+)[-.][^/]*"
    # An interpreter's own lines say nothing of the script that it runs.
    rb"|(?:lib)?(?:node|nodejs|perl|php|ruby|jvm|java|nio)(?:[-.0-9][^/]*)?)$"
)
_RUNTIME_FILE = re.compile(r"/rustc/|/usr/include/|.*/sysdeps/")
_GO_RUNTIME_FUNCTION = re.compile(r"(?:runtime|syscall|os|internal)[./]")
_INTERPRETER_LOOP = b"PyEval_EvalFrame"


class Unwinder:
    """For the snapshots that have one memory map."""

    def __init__(self, library: ctypes.CDLL, snapshot: Snapshot) -> None:
        self._dw, self._snapshot = library, snapshot
        # libdw keeps pointers to both structures.
        self._callbacks = libdw.Callbacks(
            cast(library.dwfl_linux_proc_find_elf, c_void_p),
            cast(library.dwfl_standard_find_debuginfo, c_void_p),
        )
        self._thread_callbacks = libdw.ThreadCallbacks(
            libdw.NextThread(lambda *_: 0),
            libdw.GetThread(lambda *_: True),
            libdw.MemoryRead(self._read_word),
            libdw.SetInitialRegisters(self._set_registers),
        )
        self._session = library.dwfl_begin(byref(self._callbacks))
        maps = library.fmemopen(snapshot.maps, len(snapshot.maps), b"r")
        library.dwfl_linux_proc_maps_report(self._session, maps)
        library.dwfl_report_end(self._session, None, None)
        library.dwfl_attach_state(
            self._session, None, _ANY_TID, byref(self._thread_callbacks), None
        )

    def frames(self, snapshot: Snapshot) -> list[Frame]:
        """Outermost first, without the language's runtime or a Python interpreter's insides."""
        self._snapshot = snapshot
        frames: list[Frame] = []
        for address in self._addresses():
            module = self._dw.dwfl_addrmodule(self._session, address)
            path = module and self._dw.dwfl_module_info(module, *[None] * 7)
            if not path or _RUNTIME_MODULE.search(path):
                continue
            symbol = self._dw.dwfl_module_addrname(module, address) or b""
            if _INTERPRETER_LOOP in symbol:
                return []
            frames += self._lines(module, address, decoded(symbol))
        return [frame for frame in reversed(frames) if not _is_runtime(frame)]

    def extension_frame(self, snapshot: Snapshot) -> list[Frame]:
        """The innermost function of an extension module below the innermost Python line, if any."""
        self._snapshot = snapshot
        for address in self._addresses():
            module = self._dw.dwfl_addrmodule(self._session, address)
            path = module and self._dw.dwfl_module_info(module, *[None] * 7)
            symbol = path and self._dw.dwfl_module_addrname(module, address)
            if symbol and _INTERPRETER_LOOP in symbol:
                break
            if symbol and EXTENSION_MODULE.match(path):
                return [Frame(file=decoded(path), line=0, function=decoded(symbol))]
        return []

    def _addresses(self) -> list[int]:
        addresses: list[int] = []

        def on_frame(frame: int, _: object) -> int:
            pc = c_uint64()
            if not self._dw.dwfl_frame_pc(frame, byref(pc), None):
                return _STOP
            # Each is the address after a call or after the system call, perhaps of the next line.
            addresses.append(pc.value - 1)
            return _CONTINUE if len(addresses) < _FRAMES_MAX else _STOP

        self._dw.dwfl_getthread_frames(self._session, _ANY_TID, libdw.OnFrame(on_frame), None)
        return addresses

    def _read_word(self, _session: object, address: int, result: Any, _: object) -> bool:
        offset = address - self._snapshot.stack_start
        word = self._snapshot.stack[offset : offset + 8] if offset >= 0 else b""
        result[0] = int.from_bytes(word, sys.byteorder)
        return len(word) == 8

    def _set_registers(self, thread: int, _: object) -> bool:
        values = self._snapshot.registers
        self._dw.dwfl_thread_state_register_pc(thread, self._snapshot.pc)
        array = (c_uint64 * len(values))(*values)
        return bool(self._dw.dwfl_thread_state_registers(thread, 0, len(values), array))

    def _lines(self, module: int, address: int, symbol: str) -> Iterator[Frame]:
        """Innermost first: a function that was inlined is a frame too."""
        unit, address = self._unit(module, address)
        line = unit is not None and self._dw.dwarf_getsrc_die(unit, address)
        if unit is None or not line:
            return
        number = c_int()
        self._dw.dwarf_lineno(line, byref(number))
        file, line_number = self._dw.dwarf_linesrc(line, None, None), number.value
        directory = self._string(unit, libdw.AT_COMP_DIR)
        for function in reversed(self._functions(unit, address) or [unit]):
            name = "" if function is unit else decoded(self._string(function, libdw.AT_NAME))
            if file and line_number:
                path = decoded(os.path.normpath(os.path.join(directory, file)))
                yield Frame(file=path, line=line_number, function=name or symbol)
            file = self._file(unit, self._number(function, libdw.AT_CALL_FILE))
            line_number = self._number(function, libdw.AT_CALL_LINE)

    def _unit(self, module: int, address: int) -> tuple[Die | None, int]:
        """The compilation unit, and the address as it counts them."""
        bias = c_uint64()
        unit = self._dw.dwfl_module_addrdie(module, address, byref(bias))
        if not unit or self._dw.dwarf_haspc(unit, address - bias.value) != 1:
            # That lookup needs .debug_aranges, which Go and Clang do not write.
            unit = self._dw.dwfl_module_nextcu(module, None, byref(bias))
            while unit and self._dw.dwarf_haspc(unit, address - bias.value) != 1:
                unit = self._dw.dwfl_module_nextcu(module, unit, byref(bias))
        return (unit.contents if unit else None), address - bias.value

    def _functions(self, scope: Die, address: int) -> list[Die]:
        """Those below `scope` that hold the address, outermost first."""
        for child in self._children(scope):
            tag = self._dw.dwarf_tag(child)
            if self._dw.dwarf_haspc(child, address) == 1:
                is_function = tag in (libdw.TAG_SUBPROGRAM, libdw.TAG_INLINED_SUBROUTINE)
                return [child] * is_function + self._functions(child, address)
            if tag in _TAG_NAMESPACES and (found := self._functions(child, address)):
                return found
        return []

    def _children(self, parent: Die) -> Iterator[Die]:
        child = Die()
        status = self._dw.dwarf_child(parent, child)
        while status == 0:
            yield child
            previous, child = child, Die()
            status = self._dw.dwarf_siblingof(previous, child)

    def _string(self, die: Die, name: int) -> bytes:
        attribute = libdw.Attribute()
        found = self._dw.dwarf_attr_integrate(die, name, byref(attribute))
        return self._dw.dwarf_formstring(found) or b""

    def _number(self, die: Die, name: int) -> int:
        attribute, value = libdw.Attribute(), c_uint64()
        found = self._dw.dwarf_attr_integrate(die, name, byref(attribute))
        self._dw.dwarf_formudata(found, byref(value))
        return value.value

    def _file(self, unit: Die, index: int) -> bytes | None:
        files = c_void_p()
        self._dw.dwarf_getsrcfiles(unit, byref(files), None)
        name: bytes | None = self._dw.dwarf_filesrc(files, index, None, None)
        return name


def _is_runtime(frame: Frame) -> bool:
    is_go = frame.file.endswith((".go", ".s"))
    return bool(
        _RUNTIME_FILE.match(frame.file) or (is_go and _GO_RUNTIME_FUNCTION.match(frame.function))
    )
