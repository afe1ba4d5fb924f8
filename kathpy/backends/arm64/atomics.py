"""Atomics and fences, for a machine on which other cores may see plain accesses in any order.

With LSE an atomic is one instruction, and one that both acquires and releases is a full barrier. Without it, it is a
loop of exclusive accesses. That lets a later access pass its store, so `acq_rel` ends in a fence: locks that look at
each other rely on it. A volatile load acquires; see `memory`.
"""

import functools

from kathpy.backends.arm64.forms import LOGIC, form, handles, view
from kathpy.backends.arm64.memory import SIZE_SUFFIXES
from kathpy.backends.arm64.operands import X0
from kathpy.backends.arm64.selector import Arm64Selector
from kathpy.backends.machine.code import Form, Temp
from kathpy.bir.ir import Value
from kathpy.bir.types import I1, I64

_ORDERS = {"relaxed": "", "acquire": "a", "release": "l", "acq_rel": "al"}
_LSE = {"add": "ldadd", "and": "ldclr", "or": "ldset", "xor": "ldeor", "smin": "ldsmin", "smax": "ldsmax",
        "umin": "ldumin", "umax": "ldumax", "xchg": "swp"}
_KEEPS_OLD = {"smin": "lt", "smax": "gt", "umin": "lo", "umax": "hi"}
_FENCE = "dmb ish"


def _exclusive_loop(sem: str, size: str, between: list[str], new: str, old: str = "{out.v}") -> str:
    """`between` sees the `old` value, and may leave for `2` without storing the `new`."""
    load, store = f"ld{'a' * ('a' in _ORDERS[sem])}x{size}", f"st{'l' * ('l' in _ORDERS[sem])}x{size}"
    return "; ".join(["1:", f"{load} {old}, [{{a.x}}]", *between, f"{store} w17, {new}, [{{a.x}}]", "cbnz w17, 1b",
                      "2:", *[_FENCE] * (sem == "acq_rel")])


@handles("atomic", *[f"atomic_{name}" for name in _LSE],
         where=lambda level, result, operand: not result.is_float and not result.shape)
def _atomic(s: Arm64Selector, op: Value) -> Temp:
    operation, scratch = op.operation, view(op.type) + "16"
    if "lse" in s.isa.features:
        start, data = (f"mvn {scratch}, {{b.v}}; ", scratch) if operation == "and" else ("", "{b.v}")
        return s.apply(form(f"{start}{_LSE[operation]}{_ORDERS[op.sem]} {data}, {{out.v}}, [{{a.x}}]", op.type), op)
    if operation in _KEEPS_OLD:
        between = ["cmp {out.v}, {b.v}", f"csel {scratch}, {{out.v}}, {{b.v}}, {_KEEPS_OLD[operation]}"]
    else:
        between = [] if operation == "xchg" else [f"{LOGIC.get(operation, operation)} {scratch}, {{out.v}}, {{b.v}}"]
    loop = _exclusive_loop(op.sem, "r", between, scratch if between else "{b.v}")
    return s.apply(form(loop, op.type, early=True), op)


@handles("cas", "cas_narrow")
def _compare_and_swap(s: Arm64Selector, op: Value) -> Temp:
    size = SIZE_SUFFIXES[op.attribute("bits")] if op.kind == "cas_narrow" else ""
    if "lse" in s.isa.features:
        return s.apply(form(f"cas{_ORDERS[op.sem]}{size} {{out.v}}, {{c.v}}, [{{a.x}}]", op.type, "b"), op)
    loop = _exclusive_loop(op.sem, "r" + size, ["cmp {out.v}, {b.v}", "b.ne 2f"], "{c.v}")
    return s.apply(form(loop, op.type, early=True), op)


@functools.cache
def _swapping_pair(sem: str, has_lse: bool) -> Form:
    """From an address and two words each of the expected and the new value, to the two words that it saw."""
    if has_lse:  # each pair must start at an even register
        return Form(f"casp{_ORDERS[sem]} {{b.x}}, {{c.x}}, {{d.x}}, {{base.x}}, [{{a.x}}]",
                    fixed_ins=[None, *range(X0 + 12, X0 + 16)], fixed_outs=[X0 + 12, X0 + 13])
    between = ["cmp {out.x}, {b.x}", "b.ne 2f", "cmp {out2.x}, {c.x}", "b.ne 2f"]
    return Form(_exclusive_loop(sem, "p", between, "{d.x}, {base.x}", "{out.x}, {out2.x}"), early=True)


@handles("cas_lanes", where=lambda level, result, operand: operand.is_pointer or operand.bits * operand.count == 128)
def _compare_and_swap_lanes(s: Arm64Selector, op: Value) -> Temp:
    expected, new = ([s.compute("umov {out.x}, {a.d}[{imm}]", I64, s.get(vector), imm=lane) for lane in (0, 1)]
                     for vector in (op.operand("expected"), op.value))
    seen = s.new(I64), s.new(I64)
    s.emit_many(_swapping_pair(op.sem, "lse" in s.isa.features), seen, (s.get(op.pointer), *expected, *new))
    return s.compute("eor x16, {a.x}, {c.x}; eor x17, {b.x}, {d.x}; orr x16, x16, x17; cmp x16, #0; cset {out.w}, eq",
                     I1, *seen, *expected)


@handles("barrier")
def _barrier(s: Arm64Selector, op: Value) -> None:
    s.emit_many(form(_FENCE), (), ())
