"""The HIP runtime's side of buffered printf: an empty buffer before a launch, and its lines afterwards."""

from __future__ import annotations

import re
import struct
import sys
from collections.abc import Iterator, Sequence

_BUFFER_BYTES = 4 << 20
_CONVERSION = re.compile(r"%(\d*)(l*)([%dfux])")
_CODES = {"f": "dd", "d": "iq", "u": "IQ", "x": "IQ"}  # for `struct`, without and with an `l`


def new_buffer(is_needed: bool) -> bytearray:
    """It starts with the bytes used and the bytes available."""
    available = _BUFFER_BYTES * is_needed
    return bytearray(struct.pack("<II", 0, available) + bytes(available))


def lines(buffer: bytearray, formats: Sequence[str]) -> Iterator[tuple[bool, str]]:
    """`formats` are the metadata's, each "0:0:KEY,FORMAT". Each line comes after whether it is for standard error."""
    by_key = {int(key, 16): text for key, text in (entry[4:].split(",", 1) for entry in formats)}
    position, end = 8, 8 + struct.unpack_from("<I", buffer)[0]
    while position < end:
        control, key = struct.unpack_from("<IQ", buffer, position)
        if key not in by_key:  # a trap stopped the thread that was writing it
            return
        yield bool(control & 1), _formatted(by_key[key], buffer[position + 12:position + (control >> 2)])
        position += control >> 2


def _formatted(format: str, data: bytearray) -> str:
    offsets = iter(range(0, len(data), 8))

    def convert(match: re.Match[str]) -> str:
        width, is_long, letter = match.groups()
        if letter == "%":
            return "%"
        code = _CODES[letter][bool(is_long)]
        return f"%{width}{letter}" % struct.unpack_from("<" + code, data, next(offsets))

    return _CONVERSION.sub(convert, format)


def to_streams(is_error: bool, line: str) -> None:
    print(line, end="", file=sys.stderr if is_error else sys.stdout, flush=True)
