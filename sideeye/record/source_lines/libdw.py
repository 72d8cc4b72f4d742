"""The part of elfutils' libdw that unwinds a stack and names source lines."""

from __future__ import annotations

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_bool,
    c_char_p,
    c_int,
    c_uint,
    c_uint64,
    c_void_p,
)

_LIBRARY = "libdw.so.1"

TAG_INLINED_SUBROUTINE = 0x1D
TAG_SUBPROGRAM = 0x2E
AT_NAME = 0x03
AT_COMP_DIR = 0x1B
AT_CALL_FILE = 0x58
AT_CALL_LINE = 0x59


class Die(Structure):
    _fields_ = (("opaque", c_void_p * 4),)


class Attribute(Structure):
    _fields_ = (("opaque", c_void_p * 3),)


class Callbacks(Structure):
    _fields_ = tuple(
        (name, c_void_p)
        for name in ("find_elf", "find_debuginfo", "section_address", "debuginfo_path")
    )


NextThread = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)
GetThread = CFUNCTYPE(c_bool, c_void_p, c_int, c_void_p, c_void_p)
MemoryRead = CFUNCTYPE(c_bool, c_void_p, c_uint64, POINTER(c_uint64), c_void_p)
SetInitialRegisters = CFUNCTYPE(c_bool, c_void_p, c_void_p)
OnFrame = CFUNCTYPE(c_int, c_void_p, c_void_p)


class ThreadCallbacks(Structure):
    _fields_ = (
        ("next_thread", NextThread),
        ("get_thread", GetThread),
        ("memory_read", MemoryRead),
        ("set_initial_registers", SetInitialRegisters),
        ("detach", c_void_p),
        ("thread_detach", c_void_p),
    )


_P, _ADDRESS, _DIE = c_void_p, c_uint64, POINTER(Die)
_SIGNATURES = {
    "dwfl_begin": (_P, _P),
    "dwfl_linux_proc_maps_report": (c_int, _P, _P),
    "dwfl_report_end": (c_int, _P, _P, _P),
    "dwfl_attach_state": (c_bool, _P, _P, c_int, _P, _P),
    "dwfl_thread_state_registers": (c_bool, _P, c_int, c_uint, _P),
    "dwfl_thread_state_register_pc": (None, _P, _ADDRESS),
    "dwfl_getthread_frames": (c_int, _P, c_int, OnFrame, _P),
    "dwfl_frame_pc": (c_bool, _P, _P, _P),
    "dwfl_addrmodule": (_P, _P, _ADDRESS),
    "dwfl_module_info": (c_char_p, _P, _P, _P, _P, _P, _P, _P, _P),
    "dwfl_module_addrname": (c_char_p, _P, _ADDRESS),
    "dwfl_module_addrdie": (_DIE, _P, _ADDRESS, _P),
    "dwfl_module_nextcu": (_DIE, _P, _DIE, _P),
    "dwarf_haspc": (c_int, _DIE, _ADDRESS),
    "dwarf_tag": (c_int, _DIE),
    "dwarf_child": (c_int, _DIE, _DIE),
    "dwarf_siblingof": (c_int, _DIE, _DIE),
    "dwarf_attr_integrate": (_P, _DIE, c_uint, _P),
    "dwarf_formstring": (c_char_p, _P),
    "dwarf_formudata": (c_int, _P, _P),
    "dwarf_getsrc_die": (_P, _DIE, _ADDRESS),
    "dwarf_linesrc": (c_char_p, _P, _P, _P),
    "dwarf_lineno": (c_int, _P, _P),
    "dwarf_getsrcfiles": (c_int, _DIE, _P, _P),
    "dwarf_filesrc": (c_char_p, _P, ctypes.c_size_t, _P, _P),
    # From libc, which libdw links.
    "fmemopen": (_P, c_char_p, ctypes.c_size_t, c_char_p),
}


def load() -> ctypes.CDLL:
    """Raises OSError where libdw is not installed."""
    library = ctypes.CDLL(_LIBRARY)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
