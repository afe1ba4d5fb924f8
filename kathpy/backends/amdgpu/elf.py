"""A unit as a code object: a shared ELF file of version 5, with no relocations, as `hipModuleLoad` takes it."""

import struct
from collections import namedtuple

from kathpy.backends.amdgpu.encode import encode
from kathpy.backends.amdgpu.kernel import Unit

_PAGE = 0x1000
_NO_OPERATION = struct.pack("<I", 0xBF800000)
_SYMBOL, _SEGMENT = struct.Struct("<IBBHQQ"), struct.Struct("<II6Q")
_LOAD, _DYNAMIC, _NOTE, _HEADERS = 1, 2, 4, 6  # kinds of segment
_READ, _READ_WRITE, _READ_RUN = 4, 6, 5
_HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _SYMBOL_SIZE = 4, 5, 6, 10, 11  # tags in `.dynamic`
_GLOBAL_FUNCTION, _GLOBAL_OBJECT, _PROTECTED = 0x12, 0x11, 3
_SHARED_OBJECT, _AMDGPU, _METADATA_NOTE = 3, 224, 32
_FILE_HEADER_BYTES, _SECTION_HEADER_BYTES, _DESCRIPTOR_BYTES = 64, 64, 64
_SEGMENTS = 6

# `link` is another section's name, and `segment` the number of the one that loads it.
_Section = namedtuple("_Section", "kind flags alignment segment link entry_size", defaults=("", 0))
_SECTIONS = {
    ".note": _Section(7, 2, 4, 0),
    ".dynsym": _Section(11, 2, 8, 0, ".dynstr", _SYMBOL.size),
    ".hash": _Section(5, 2, 4, 0, ".dynsym", 4),
    ".dynstr": _Section(3, 2, 1, 0),
    ".rodata": _Section(1, 2, 64, 0),
    ".text": _Section(1, 6, 256, 1),
    ".dynamic": _Section(6, 3, 8, 2, ".dynstr", 16),
    ".symtab": _Section(2, 0, 8, None, ".strtab", _SYMBOL.size),
    ".strtab": _Section(3, 0, 1, None),
    ".shstrtab": _Section(3, 0, 1, None),
}
_INDEX = {name: index for index, name in enumerate(["", *_SECTIONS])}


def _pack(value: object) -> bytes:
    """MessagePack, with keys sorted as LLVM sorts them."""
    def header(number: int, small: int, limit: int, tags: dict[int, int]) -> bytes:
        if number < limit:
            return bytes([small + number])
        size = next(size for size in tags if number < 256**size)
        return bytes([tags[size]]) + number.to_bytes(size, "big")

    if isinstance(value, dict):
        items = [_pack(key) + _pack(value[key]) for key in sorted(value)]
        return header(len(value), 0x80, 16, {2: 0xDE}) + b"".join(items)
    if isinstance(value, list):
        return header(len(value), 0x90, 16, {2: 0xDC, 4: 0xDD}) + b"".join(map(_pack, value))
    if isinstance(value, str):
        return header(len(value.encode()), 0xA0, 32, {1: 0xD9, 2: 0xDA, 4: 0xDB}) + value.encode()
    assert isinstance(value, int)
    return header(value, 0, 128, {1: 0xCC, 2: 0xCD, 4: 0xCE})


def _strings(names: list[str]) -> tuple[bytes, dict[str, int]]:
    data, offsets = b"\0", {}
    for name in names:
        offsets[name] = len(data)
        data += name.encode() + b"\0"
    return data, offsets


def _code(unit: Unit) -> tuple[bytes, list[tuple[int, int]]]:
    """The text section, and each kernel's start and size in it."""
    text, spans = b"", []
    for kernel in unit.kernels:
        text += _NO_OPERATION * (-len(text) % _SECTIONS[".text"].alignment // 4)
        code = encode(kernel.code, unit.generation)
        spans.append((len(text), len(code)))
        text += code
    word, count = unit.filler()
    return text + struct.pack("<I", word) * count, spans


class _File:
    """Sections with their places. Their contents may still change, but not their sizes."""

    def __init__(self, contents: dict[str, bytes]) -> None:
        section_names, self.name_offsets = _strings(list(_SECTIONS))
        self.contents = {**contents, ".shstrtab": section_names}
        self.offsets: dict[str, int] = {}
        self.addresses: dict[str, int] = {}
        end = _FILE_HEADER_BYTES + _SEGMENT.size * _SEGMENTS
        for name, section in _SECTIONS.items():
            offset = self.offsets[name] = end + -end % section.alignment
            self.addresses[name] = 0 if section.segment is None else offset + _PAGE * section.segment  # no shared page
            end = offset + len(self.contents[name])
        self.section_headers = end + -end % 8

    def _segment(self, kind: int, rights: int, alignment: int, name: str) -> bytes:
        address, size = self.addresses[name], len(self.contents[name])
        return _SEGMENT.pack(kind, rights, self.offsets[name], address, address, size, size, alignment)

    def _segments(self) -> bytes:
        start, size = _FILE_HEADER_BYTES, _SEGMENT.size * _SEGMENTS
        read_only = self.offsets[".rodata"] + len(self.contents[".rodata"])
        return b"".join([
            _SEGMENT.pack(_HEADERS, _READ, start, start, start, size, size, 8),
            _SEGMENT.pack(_LOAD, _READ, 0, 0, 0, read_only, read_only, _PAGE),
            self._segment(_LOAD, _READ_RUN, _PAGE, ".text"),
            self._segment(_LOAD, _READ_WRITE, _PAGE, ".dynamic"),
            self._segment(_DYNAMIC, _READ_WRITE, 8, ".dynamic"),
            self._segment(_NOTE, _READ, 4, ".note")])

    def to_bytes(self, machine: int) -> bytes:
        data = struct.pack("<16sHHIQQQI6H", b"\x7fELF\x02\x01\x01\x40\x03", _SHARED_OBJECT, _AMDGPU, 1, 0,
                           _FILE_HEADER_BYTES, self.section_headers, machine, _FILE_HEADER_BYTES, _SEGMENT.size,
                           _SEGMENTS, _SECTION_HEADER_BYTES, len(_INDEX), _INDEX[".shstrtab"]) + self._segments()
        headers = bytes(_SECTION_HEADER_BYTES)
        for name, section in _SECTIONS.items():
            data = data.ljust(self.offsets[name], b"\0") + self.contents[name]
            first_global = int(section.entry_size == _SYMBOL.size)
            headers += struct.pack("<II4QII2Q", self.name_offsets[name], section.kind, section.flags,
                                   self.addresses[name], self.offsets[name], len(self.contents[name]),
                                   _INDEX[section.link], first_global, section.alignment, section.entry_size)
        return data.ljust(self.section_headers, b"\0") + headers


def code_object(unit: Unit) -> bytes:
    text, spans = _code(unit)
    names, name_offsets = _strings([kernel.name + suffix for kernel in unit.kernels for suffix in ("", ".kd")])
    metadata, symbols = _pack(unit.metadata()), len(name_offsets) + 1
    note = struct.pack("<III8s", 7, len(metadata), _METADATA_NOTE, b"AMDGPU") + metadata + bytes(-len(metadata) % 4)
    file = _File({
        ".note": note, ".text": text, ".dynstr": names, ".strtab": names,
        # One bucket, whose chain runs from the last symbol to the first.
        ".hash": struct.pack(f"<{symbols + 3}I", 1, symbols, symbols - 1, 0, *range(symbols - 1)),
        # These hold addresses, so for now only their sizes are right.
        ".dynsym": bytes(_SYMBOL.size * symbols), ".symtab": bytes(_SYMBOL.size * symbols),
        ".rodata": bytes(_DESCRIPTOR_BYTES * len(spans)), ".dynamic": bytes(16 * 6),
    })
    addresses, descriptors, table = file.addresses, b"", bytes(_SYMBOL.size)
    for kernel, (start, size) in zip(unit.kernels, spans):
        entry, descriptor = addresses[".text"] + start, addresses[".rodata"] + len(descriptors)
        descriptors += kernel.descriptor(entry - descriptor)
        table += _SYMBOL.pack(name_offsets[kernel.name], _GLOBAL_FUNCTION, _PROTECTED, _INDEX[".text"], entry, size)
        table += _SYMBOL.pack(name_offsets[kernel.name + ".kd"], _GLOBAL_OBJECT, _PROTECTED, _INDEX[".rodata"],
                              descriptor, _DESCRIPTOR_BYTES)
    dynamic = struct.pack("<12Q", _SYMBOLS, addresses[".dynsym"], _SYMBOL_SIZE, _SYMBOL.size,
                          _STRINGS, addresses[".dynstr"], _STRINGS_SIZE, len(names), _HASH, addresses[".hash"], 0, 0)
    file.contents.update({".rodata": descriptors, ".dynsym": table, ".symtab": table, ".dynamic": dynamic})
    return file.to_bytes(unit.generation.machine)
