"""gdb's interface for JIT compilers, on Linux.

gdb keeps a breakpoint in the function `__jit_debug_register_code`, and when that is called it reads an ELF file from
memory, through the list at `__jit_debug_descriptor`. It looks for those two symbols in the process's libraries, so
`_interface` loads a library that has nothing else. Each image then gets a file with its symbols, frames and lines.
"""

import ctypes
import functools
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kathpy.backends.machine.image import Image
from kathpy.target.memory import anonymous_file

_MACHINES = {"x86_64": (62, b"\xc3"), "aarch64": (183, b"\xc0\x03\x5f\xd6")}  # ELF's number, and a `ret`
_EXECUTABLE, _SHARED = 2, 3
_PROGBITS, _SYMTAB, _STRTAB, _NOBITS = 1, 2, 3, 8
_WRITE, _ALLOC, _EXECUTE = 1, 2, 4
_OBJECT, _FUNCTION = 0x11, 0x12  # both global
_LOAD, _DYNAMIC, _GNU_STACK = 1, 2, 0x6474E551
_PAGE = 1 << 16  # the largest there is
_REGISTER, _UNREGISTER = 1, 2
_lock = threading.RLock()


class _Section(NamedTuple):
    name: str
    data: bytes
    type: int = _PROGBITS
    flags: int = 0
    address: int = 0


class _Symbol(NamedTuple):
    name: str
    kind: int
    section: int  # counted from 1
    address: int
    size: int


_START = 0x200  # where the first section lies in a file; each of the others follows at a multiple of 8


def _elf(type: int, sections: list[_Section], symbols: Sequence[_Symbol], segments: Sequence[bytes] = ()) -> bytes:
    """One table holds the names of sections and symbols."""
    names = [*(section.name for section in sections), *(symbol.name for symbol in symbols), ".symtab", ".strtab"]
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in names)

    def place(name: str) -> int:
        return strings.index(b"\0" + name.encode() + b"\0") + 1

    table = bytes(24) + b"".join(struct.pack("<IBxHQQ", place(name), *rest) for name, *rest in symbols)
    sections = [*sections, _Section(".symtab", table, _SYMTAB), _Section(".strtab", strings, _STRTAB)]
    body, headers = b"", bytes(64)
    for section in sections:
        link = (len(sections), 1, 8, 24) if section.type == _SYMTAB else (0, 0, 1, 0)
        headers += struct.pack("<IIQQQQIIQQ", place(section.name), section.type, section.flags, section.address,
                               _START + len(body), len(section.data), *link)
        body += b"" if section.type == _NOBITS else section.data + bytes(-len(section.data) % 8)
    header = struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", type, _MACHINES[os.uname().machine][0], 1, 0,
                         64 if segments else 0, _START + len(body), 0, 64, 56, len(segments), 64, len(sections) + 1,
                         len(sections))
    return (header + b"".join(segments)).ljust(_START, b"\0") + body + headers


def _signed(number: int) -> bytes:
    """LEB128. For a number that is not negative it also reads as the unsigned form."""
    if -64 <= number < 64:
        return bytes([number & 0x7F])
    return bytes([number & 0x7F | 0x80]) + _signed(number >> 7)


def _with_length(data: bytes) -> bytes:
    return struct.pack("<I", len(data)) + data


def _dwarf(image: Image, base: int) -> list[_Section]:
    """Version 2: one unit with a line table, and an entry for each function."""
    files = list(dict.fromkeys(file for _, file, _ in image.lines))
    end = base + max(offset + size for _, offset, size in image.functions)
    # Instructions of one byte, statements by default, no special opcodes, 9 standard ones, and no folders.
    header = bytes([1, 1, 0, 1, 10, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0])
    header += b"".join(os.fsencode(file) + bytes(4) for file in files) + b"\0"
    program, previous = b"", 1
    for offset, file, line in image.lines:  # set the address and file, advance the line, and copy
        program += struct.pack("<3sQ", b"\0\x09\2", base + offset) + b"\4" + _signed(files.index(file) + 1)
        program, previous = program + b"\3" + _signed(line - previous) + b"\1", line
    program += struct.pack("<3sQ3s", b"\0\x09\2", end, b"\0\1\1")
    name_and_range = bytes([0x03, 0x08, 0x11, 0x01, 0x12, 0x01])
    abbreviations = b"\1\x11\1" + name_and_range + b"\x10\x06\0\0" + b"\2\x2e\0" + name_and_range + b"\0\0\0"
    unit = struct.pack("<HIB", 2, 0, 8) + b"\1" + os.fsencode(files[0]) + struct.pack("<xQQI", base, end, 0)
    for name, offset, size in image.functions:
        unit += b"\2" + name.encode() + struct.pack("<xQQ", base + offset, base + offset + size)
    return [_Section(".debug_line", _with_length(struct.pack("<H", 2) + _with_length(header) + program)),
            _Section(".debug_abbrev", abbreviations), _Section(".debug_info", _with_length(unit + b"\0"))]


def _symbol_file(image: Image, base: int) -> bytes:
    (frames, frames_size), end = image.eh_frame, max(offset + size for _, offset, size in image.functions)
    sections = [_Section(".text", bytes(end), _NOBITS, _ALLOC | _EXECUTE, base),
                _Section(".eh_frame", image.code[frames:frames + frames_size], _PROGBITS, _ALLOC, base + frames)]
    symbols = [_Symbol(name, _FUNCTION, 1, base + offset, size) for name, offset, size in image.functions]
    return _elf(_EXECUTABLE, sections + (_dwarf(image, base) if image.lines else []), symbols)


class _Entry(ctypes.Structure):
    _fields_ = [("next", ctypes.c_void_p), ("previous", ctypes.c_void_p), ("file", ctypes.c_char_p),
                ("size", ctypes.c_uint64)]


class _Descriptor(ctypes.Structure):
    _fields_ = [("version", ctypes.c_uint32), ("action", ctypes.c_uint32), ("relevant", ctypes.c_void_p),
                ("first", ctypes.c_void_p)]


@functools.cache
def _interface() -> tuple[_Descriptor, Callable[[], object]] | None:
    """The file's first page is mapped twice: to run its function, and a page higher to write its data."""
    def segment(type: int, rights: int, offset: int, address: int, size: int) -> bytes:
        alignment = _PAGE if type == _LOAD else 8
        return struct.pack("<IIQQQQQQ", type, rights, offset, address, address, size, size, alignment)

    ret = _MACHINES[os.uname().machine][1]
    data = _START + 8  # the descriptor, then a hash table and a symbol table with nothing in them, and a list of those
    descriptor, hashes, nothing, dynamic = (_PAGE + data + offset for offset in (0, 24, 40, 64))
    contents = struct.pack("<I20x2I32x8Q", 1, 1, 1, 4, hashes, 5, nothing, 6, nothing, 0, 0)
    library = _elf(
        _SHARED,
        [_Section(".text", ret, _PROGBITS, _ALLOC | _EXECUTE, _START),
         _Section(".data", contents, _PROGBITS, _ALLOC | _WRITE, descriptor)],
        [_Symbol("__jit_debug_register_code", _FUNCTION, 1, _START, len(ret)),
         _Symbol("__jit_debug_descriptor", _OBJECT, 2, descriptor, 24)],
        [segment(_LOAD, 5, 0, 0, data), segment(_LOAD, 6, data, descriptor, len(contents)),
         segment(_DYNAMIC, 6, dynamic - _PAGE, dynamic, 64), segment(_GNU_STACK, 6, 0, 0, 0)])
    try:
        file = anonymous_file(library)  # left open for gdb to read
        handle = ctypes.CDLL(f"/proc/{os.getpid()}/fd/{file}")._handle
    except OSError:
        return None  # gdb then shows addresses
    base = ctypes.c_uint64.from_address(handle).value  # a `link_map` starts with it
    return _Descriptor.from_address(base + descriptor), ctypes.PYFUNCTYPE(None)(base + _START)


def _change(entry: _Entry, action: int, descriptor: _Descriptor, tell_gdb: Callable[[], object]) -> None:
    with _lock:
        address = ctypes.addressof(entry)
        if action == _REGISTER:
            entry.next = descriptor.first
        following, preceding = (address, address) if action == _REGISTER else (entry.next, entry.previous)
        if entry.previous:
            _Entry.from_address(entry.previous).next = following
        else:
            descriptor.first = following
        if entry.next:
            _Entry.from_address(entry.next).previous = preceding
        descriptor.action, descriptor.relevant = action, address
        tell_gdb()


def register(image: Image, base: int, owner: object) -> None:
    if interface := _interface():
        file = _symbol_file(image, base)
        entry = _Entry(file=file, size=len(file))
        _change(entry, _REGISTER, *interface)
        weakref.finalize(owner, _change, entry, _UNREGISTER, *interface).atexit = False
