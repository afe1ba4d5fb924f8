"""Typed values of pseudo-code, and the straight-line NumPy program that computes them.

Each operation adds one line to the program, unless its operands are constants or an equal line is
there already. An integer of up to 32 bits is held in 32, extended by its sign; a wider one in 64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kathpy.emulators.amdgpu.pseudocode import numerics


class Term(NamedTuple):
    name: str  # its variable in the program
    kind: str  # "u", "i", "f", or "?" for a truth value
    bits: int
    narrow: Term | None = None  # the float that it was widened from, which may be a signalling NaN


def dtype_of(kind: str, bits: int) -> str:
    if kind == "?":
        return "np.bool_"
    return f"np.float{bits}" if kind == "f" else f"np.{'u' * (kind == 'u')}int{32 if bits <= 32 else 64}"


class Program:
    def __init__(self) -> None:
        self.constants: dict[str, Any] = {"np": np, "numerics": numerics}
        self.lines: dict[str, tuple[str, Sequence[Term]]] = {}
        self.names: dict[str, str] = {}

    def emit(self, template: str, kind: str, bits: int, *operands: Term) -> Term:
        code = template.format(*[operand.name for operand in operands])
        name = self.names.get(code)
        if name is None:
            name = self.names[code] = f"t{len(self.names)}"
            if all(operand.name in self.constants for operand in operands):
                self.constants[name] = eval(code, self.constants)
            else:
                self.lines[name] = code, operands
        return Term(name, kind, bits)

    def number(self, value: float, kind: str = "i", bits: int = 32) -> Term:
        if kind == "f":
            return self.emit(f"np.float{bits}('{value!r}')", kind, bits)
        return self.emit(f"np.uint64({int(value) % 2**64}).astype({dtype_of(kind, bits)})", kind, bits)

    def known(self, x: Term) -> Any:
        """The value of a constant, or None."""
        value = self.constants.get(x.name)
        return None if value is None else value.item()

    def function(self, inputs: Sequence[str], outputs: Sequence[Term]) -> tuple[list[str], Callable[..., Any]]:
        """The inputs that `outputs` depend on, and the function from those to these."""
        needed, body = {output.name for output in outputs}, []
        for name, (code, operands) in reversed(self.lines.items()):
            if name in needed:
                needed.update(operand.name for operand in operands)
                body.append(f"    {name} = {code}\n")
        used = [name for name in inputs if name in needed]
        results = "".join(f"{output.name}, " for output in outputs)
        exec(f"def run({', '.join(used)}):\n{''.join(reversed(body))}    return ({results})", self.constants)
        return used, self.constants["run"]

    # Types

    def convert(self, x: Term, kind: str, bits: int) -> Term:
        """The same number in another type, wrapped or rounded."""
        if (x.kind, x.bits) == (kind, bits):
            return x
        if kind == "?":
            return self.emit("{} != 0", "?", 1, x)
        dtype = dtype_of(kind, bits)
        if x.kind == "f" != kind:
            return self.emit(f"numerics.to_integer({{}}, {dtype})", kind, bits, x)
        result = x if dtype == dtype_of(x.kind, x.bits) else self.emit(f"{{}}.astype({dtype})", kind, bits, x)
        if kind == "f":
            return result._replace(narrow=x) if x.kind == "f" and x.bits < bits else result
        spare = (32 if bits <= 32 else 64) - bits
        if spare <= 0 or x.kind == "?" or (x.kind == kind and x.bits < bits):
            return Term(result.name, kind, bits)
        return self.emit(f"{{}} << {spare} >> {spare}" if kind == "i" else f"{{}} & {2**bits - 1}", kind, bits, result)

    def view(self, x: Term, kind: str, bits: int) -> Term:
        """The low bits of `x`, read as another type."""
        if (x.kind, x.bits) == (kind, bits):
            return x
        if x.kind == "f":
            widen = ".astype(np.uint32)" * (x.bits == 16)
            x = self.emit(f"{{}}.view(np.uint{x.bits}){widen}", "u", x.bits, x)
        if kind != "f":
            return self.convert(x, kind, bits)
        if bits == 16:
            return self.emit("{}.astype(np.uint16).view(np.float16)", "f", 16, x)
        return self.emit(f"{{}}.view(np.float{bits})", "f", bits, self.convert(x, "u", bits))

    def unify(self, a: Term, b: Term) -> tuple[Term, Term]:
        floats = [x.bits for x in (a, b) if x.kind == "f"]
        if floats:
            kind, bits = "f", max(floats)
        elif a.kind == b.kind == "?":
            return a, b
        else:
            kind, bits = "u" if "u" in (a.kind, b.kind) else "i", 64 if max(a.bits, b.bits) > 32 else 32
        return self.convert(a, kind, bits), self.convert(b, kind, bits)

    # Operations

    def field(self, x: Term, low: Term, bits: int) -> Term:
        return self.convert(self.binary(">>", self.view(x, "u", x.bits), low), "u", bits)

    def with_field(self, x: Term, low: int, value: Term) -> Term:
        """`x` with the bits from `low` replaced by those of `value`."""
        if low == 0 and value.bits >= x.bits:
            return value
        bits = 64 if max(x.bits, low + value.bits) > 32 else 32
        kept = self.binary("&", self.view(x, "u", bits), self.number(~(2**value.bits - 1 << low), "u", bits))
        placed = self.binary("<<", self.convert(self.view(value, "u", value.bits), "u", bits), self.number(low))
        return self.binary("|", kept, placed)

    def binary(self, operator: str, a: Term, b: Term) -> Term:
        if operator in ("&&", "||"):
            a, b = self.convert(a, "?", 1), self.convert(b, "?", 1)
            for x, other in (a, b), (b, a):
                if self.known(x) is not None:
                    return x if self.known(x) == (operator == "||") else other
            return self.emit(f"{{}} {operator[0]} {{}}", "?", 1, a, b)
        if operator in ("<<", ">>"):
            a = self.convert(a, "i" if a.kind == "i" else "u", 64 if a.bits > 32 else 32)
            b = self.convert(b, a.kind, a.bits)
            return a if self.known(b) == 0 else self.emit(f"{{}} {operator} {{}}", a.kind, a.bits, a, b)
        a, b = self.unify(a, b)
        if operator == "<>":
            return self.emit("({0} < {1}) | ({0} > {1})", "?", 1, a, b)
        if operator in ("==", "!=", "<", "<=", ">", ">="):
            return self.emit(f"{{}} {operator} {{}}", "?", 1, a, b)
        return self.emit(f"{{}} {'//' if operator == '/' and a.kind != 'f' else operator} {{}}", a.kind, a.bits, a, b)

    def unary(self, operator: str, x: Term) -> Term:
        if operator == "!":
            return self.emit("~{}", "?", 1, self.convert(x, "?", 1))
        result = self.emit(operator + "{}", x.kind, x.bits if x.kind in "f?" else max(x.bits, 32), x)
        return self.convert(result, x.kind, x.bits)

    def choose(self, condition: Term, a: Term, b: Term) -> Term:
        condition = self.convert(condition, "?", 1)
        if self.known(condition) is not None:
            return a if self.known(condition) else b
        if a.kind == "f" != b.kind:  # a register, of which some lanes get a float
            b = self.view(b, "f", a.bits)
        elif b.kind == "f" != a.kind:
            a = self.view(a, "f", b.bits)
        if (a.kind, a.bits) != (b.kind, b.bits):
            a, b = self.unify(a, b)
        return self.emit("numerics.pick({}, {}, {})", a.kind, a.bits, condition, a, b)
