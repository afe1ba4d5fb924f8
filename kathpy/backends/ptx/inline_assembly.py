"""Inline PTX. Each `$n` becomes a register of the width that its constraint names."""

import re
from collections.abc import Sequence

from kathpy.backends.gpu.ops.inline_assembly import constraints_of
from kathpy.backends.ptx.forms import register_type
from kathpy.backends.ptx.text import KernelText
from kathpy.bir.ir import Value
from kathpy.errors import CompileError
from kathpy.target import nvidia

_CONSTRAINT_BITS = {"b": 1, "c": 16, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64}


def print_inline_assembly(p: KernelText, op: Value) -> None:
    names: list[str] = []
    after: list[str] = []  # what moves the results into place
    p.module.require_version(nvidia.newest_ptx(p.module.target))  # there is no telling what the text needs
    p.emit("{")
    for number, (letter, value) in enumerate(zip(constraints_of(op), (*op.results, *op.args))):
        is_result = number < len(op.results)
        name = p.define(value)[0] if is_result else p.registers(value)[0]
        if letter.isdigit() and int(letter) < len(op.results):  # it shares that result's register
            p.copy([names[int(letter)]], [name], value.type)
            name = names[int(letter)]
        elif letter in ("n", "i") and value.kind == "const":
            name = p.literal(value)
        elif letter not in _CONSTRAINT_BITS:
            raise CompileError(op.loc, f"unknown constraint {letter!r} in inline PTX",
                               hint=f"choose from {', '.join(_CONSTRAINT_BITS)}")
        elif (bits := _CONSTRAINT_BITS[letter]) != value.type.bits:
            inner = f"operand{number}"
            p.emit(f".reg .{register_type(bits)} {inner};")
            if is_result:
                after.append(_resized(name, value.type.bits, inner, bits))
            else:
                p.emit(_resized(inner, bits, name, value.type.bits))
            name = inner
        names.append(name)
    for line in (*_substituted(op, op.attribute("text"), names).strip().splitlines(), *after, "}"):
        p.emit(line.strip())


def _resized(target: str, target_bits: int, source: str, source_bits: int) -> str:
    if source_bits == 1:
        return f"selp.b{target_bits} {target}, 1, 0, {source};"
    if target_bits == 1:
        return f"setp.ne.b{source_bits} {target}, {source}, 0;"
    return f"cvt.u{target_bits}.u{source_bits} {target}, {source};"


def _substituted(op: Value, text: str, names: Sequence[str]) -> str:
    def name(match: re.Match[str]) -> str:
        if match[0] == "$$":
            return "$"
        number = int(match[1] or match[2])
        if number >= len(names):
            raise CompileError(op.loc, f"the assembly uses {match[0]}, but has only {len(names)} operands")
        return names[number]

    return re.sub(r"\$\$|\$(\d+)|\$\{(\d+)\}", name, text)
