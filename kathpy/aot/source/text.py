"""From a file's bytes to its text, however an editor saved it."""

from __future__ import annotations

import json
import tokenize

from kathpy.errors import CompileError, KathpyError, Location

_ENCODING_HINT = "save the file as UTF-8, or name its encoding on the first line, as in `# coding: gbk`"


def read_text(path: str, limit: int) -> str:
    """The text of a file of at most `limit` bytes, with "\\n" ending each line."""
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise KathpyError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > limit:
        raise KathpyError(f"{path} passes the file size limit of {limit >> 20} MiB", hint="split it into several files")
    text = _decode(data, path).lstrip("\ufeff").removesuffix("\x1a")  # a doubled mark, and DOS's end of file
    if "\0" in text:
        raise CompileError(_end_of(text[:text.index("\0")], path), "the file has a zero byte, so it is not text",
                           "pass the Triton source, saved as UTF-8")
    return text


def _decode(data: bytes, path: str) -> str:
    """As Python would, by its `coding` line. Editors also save UTF-16 and UTF-32, which `json` knows how to tell."""
    encoding: str = json.detect_encoding(data)
    head = [line.decode("utf-8", "ignore").encode() for line in data[:4096].splitlines(keepends=True)[:2]]
    try:
        if encoding == "utf-8":
            encoding, _ = tokenize.detect_encoding(iter(head).__next__)
        return _with_newlines(data.decode(encoding))
    except UnicodeDecodeError as error:
        before = _with_newlines(error.object[:error.start].decode(encoding, "replace"))
        raise CompileError(_end_of(before, path), f"the byte 0x{error.object[error.start]:02x} is not valid in "
                           f"{encoding.removesuffix('-sig')}", _ENCODING_HINT) from None
    except (SyntaxError, LookupError, ValueError) as error:
        raise CompileError(Location(path, 1), f"cannot decode the file: {error}", _ENCODING_HINT) from None


def _with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _end_of(text: str, path: str) -> Location:
    line = text.rpartition("\n")[2]
    return Location(path, text.count("\n") + 1, len(line) + 1, line if line.isprintable() else "")
