"""A static program as it lies in a guest's memory, from our own encoder or from a linker."""

import struct
from typing import NamedTuple

from kathpy import driver, toolchain
from kathpy.backends.machine.image import Image
from kathpy.bir.ir import Module
from kathpy.options import Options
from kathpy.target import Target

PAGE = 4096
_START = 0x400000
_LOADABLE, _SYMBOL_TABLE = 1, 2


class Program(NamedTuple):
    """Every field is a literal, which `marshal` can save."""

    start: int
    data: bytes
    symbols: dict[str, int]


def whole_pages(size: int) -> int:
    return size + PAGE - 1 & -PAGE


def link(module: Module, target: Target, options: Options) -> tuple[Program, str]:
    """Expanded functions as a guest's program and as text. Where there is an encoder, the bytes are the JIT's own."""
    if driver.can_encode(target):
        image, text = driver.encode_with_text(module, target, options)
        return from_image(image), text
    text = driver.assemble(module, target, options)
    return from_elf(toolchain.executable(text, target, entry="0")), text


def from_image(image: Image) -> Program:
    """Variables get pages of their own, since QEMU is slow to write beside code. An external symbol is null."""
    data = bytearray(image.code.ljust(whole_pages(len(image.code)), b"\0"))
    symbols = {name: _START + offset for name, offset in image.symbols.items()}
    for name, size, initial, alignment in image.variables:
        data += bytes(-len(data) % alignment)
        symbols[name] = _START + len(data)
        data += initial.ljust(size, b"\0")
    for name, offset in image.slots.items():
        struct.pack_into("<Q", data, offset, symbols.get(name, 0))
    return Program(_START, bytes(data), symbols)


def from_elf(elf: bytes) -> Program:
    segments_at, sections_at = struct.unpack_from("<2Q", elf, 32)
    segment_count, _, section_count = struct.unpack_from("<3H", elf, 56)
    headers = [struct.unpack_from("<I4x2Q8x2Q", elf, segments_at + 56 * index) for index in range(segment_count)]
    segments = [header[1:] for header in headers if header[0] == _LOADABLE]
    start = min(address for _, address, _, _ in segments) & -PAGE
    data = bytearray(max(address + size for _, address, _, size in segments) - start)
    for offset, address, stored, _ in segments:
        data[address - start:address - start + stored] = elf[offset:offset + stored]

    sections = [struct.unpack_from("<4xI16x2QI", elf, sections_at + 64 * index) for index in range(section_count)]
    _, table, size, link = next(section for section in sections if section[0] == _SYMBOL_TABLE)
    names = sections[link][1]
    return Program(start, bytes(data), {
        elf[names + name:elf.index(0, names + name)].decode(errors="surrogateescape"): value
        for name, value in struct.iter_unpack("<I4xQ8x", elf[table:table + size])})
