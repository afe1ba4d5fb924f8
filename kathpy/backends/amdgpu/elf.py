"""A unit as a code object: a shared ELF file of version 5, with no relocations, as `hipModuleLoad` takes it."""

from __future__ import annotations

import struct

from kathpy.backends.amdgpu.encode import encode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kathpy.backends.amdgpu.kernel import Unit

_PAGE = 0x1000
_NO_OPERATION = struct.pack("<I", 0xBF800000)
_SYMBOL = struct.Struct("<IBBHQQ")
_LOAD, _DYNAMIC, _NOTE, _HEADERS = 1, 2, 4, 6  # kinds of segment
_SEGMENTS = 6

# name: (type, flags, alignment, the section that it links to, size of an entry, the segment that loads it)
_SECTIONS = {
    ".note": (7, 2, 4, "", 0, 0), ".dynsym": (11, 2, 8, ".dynstr", 24, 0), ".hash": (5, 2, 4, ".dynsym", 4, 0),
    ".dynstr": (3, 2, 1, "", 0, 0), ".rodata": (1, 2, 64, "", 0, 0), ".text": (1, 6, 256, "", 0, 1),
    ".dynamic": (6, 3, 8, ".dynstr", 16, 2), ".symtab": (2, 0, 8, ".strtab", 24, None),
    ".strtab": (3, 0, 1, "", 0, None), ".shstrtab": (3, 0, 1, "", 0, None),
}
_INDEX = {name: index for index, name in enumerate(["", *_SECTIONS])}


def _pack(value: Any) -> bytes:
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
    return header(value, 0, 128, {1: 0xCC, 2: 0xCD, 4: 0xCE})


def _strings(names: list[str]) -> tuple[bytes, dict[str, int]]:
    data, offsets = b"\0", {}
    for name in names:
        offsets[name] = len(data)
        data += name.encode() + b"\0"
    return data, offsets


def code_object(unit: Unit) -> bytes:
    text, spans = b"", []
    for kernel in unit.kernels:
        text += _NO_OPERATION * (-len(text) % 256 // 4)
        code = encode(kernel.code, unit.generation)
        spans.append((len(text), len(code)))
        text += code
    word, count = unit.filler()
    names, name_offsets = _strings([kernel.name + suffix for kernel in unit.kernels for suffix in ("", ".kd")])
    section_names, section_name_offsets = _strings(list(_SECTIONS))
    metadata, symbols = _pack(unit.metadata()), len(name_offsets) + 1
    contents = {
        ".note": struct.pack("<III8s", 7, len(metadata), 32, b"AMDGPU") + metadata + bytes(-len(metadata) % 4),
        # One bucket, whose chain runs from the last symbol to the first.
        ".hash": struct.pack(f"<{symbols + 3}I", 1, symbols, symbols - 1, 0, *range(symbols - 1)),
        ".text": text + struct.pack("<I", word) * count, ".dynstr": names, ".strtab": names, ".shstrtab": section_names,
        # These hold addresses, so for now only their sizes are right.
        ".dynsym": bytes(24 * symbols), ".symtab": bytes(24 * symbols), ".rodata": bytes(64 * len(spans)),
        ".dynamic": bytes(16 * 6),
    }
    offsets, addresses, end = {}, {}, 64 + 56 * _SEGMENTS
    for name, (_, _, alignment, _, _, segment) in _SECTIONS.items():
        offsets[name] = end + -end % alignment
        addresses[name] = 0 if segment is None else offsets[name] + _PAGE * segment  # no two segments share a page
        end = offsets[name] + len(contents[name])

    contents[".rodata"], table = b"", bytes(24)
    for kernel, (start, size) in zip(unit.kernels, spans):
        entry, descriptor = addresses[".text"] + start, addresses[".rodata"] + len(contents[".rodata"])
        contents[".rodata"] += kernel.descriptor(entry - descriptor)
        table += _SYMBOL.pack(name_offsets[kernel.name], 0x12, 3, _INDEX[".text"], entry, size)  # global, protected
        table += _SYMBOL.pack(name_offsets[kernel.name + ".kd"], 0x11, 3, _INDEX[".rodata"], descriptor, 64)
    contents[".dynsym"] = contents[".symtab"] = table
    contents[".dynamic"] = struct.pack("<12Q", 6, addresses[".dynsym"], 11, 24, 5, addresses[".dynstr"], 10, len(names),
                                       4, addresses[".hash"], 0, 0)

    def segment_header(kind: int, rights: int, alignment: int, name: str) -> bytes:
        address, size = addresses[name], len(contents[name])
        return struct.pack("<II6Q", kind, rights, offsets[name], address, address, size, size, alignment)

    end, first_size = end + -end % 8, offsets[".rodata"] + len(contents[".rodata"])
    data = struct.pack("<16sHHIQQQI6H", b"\x7fELF\x02\x01\x01\x40\x03", 3, 224, 1, 0, 64, end, unit.generation.machine,
                       64, 56, _SEGMENTS, 64, len(_INDEX), _INDEX[".shstrtab"])
    data += struct.pack("<II6Q", _HEADERS, 4, 64, 64, 64, 56 * _SEGMENTS, 56 * _SEGMENTS, 8)
    data += struct.pack("<II6Q", _LOAD, 4, 0, 0, 0, first_size, first_size, _PAGE)
    data += segment_header(_LOAD, 5, _PAGE, ".text") + segment_header(_LOAD, 6, _PAGE, ".dynamic")
    data += segment_header(_DYNAMIC, 6, 8, ".dynamic") + segment_header(_NOTE, 4, 4, ".note")
    headers = bytes(64)
    for name, (kind, flags, alignment, link, entry_size, _) in _SECTIONS.items():
        data = data.ljust(offsets[name], b"\0") + contents[name]
        headers += struct.pack("<II4QII2Q", section_name_offsets[name], kind, flags, addresses[name], offsets[name],
                               len(contents[name]), _INDEX[link], int(entry_size == 24), alignment, entry_size)
    return data.ljust(end, b"\0") + headers
