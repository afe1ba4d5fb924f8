"""The instructions that stand for one op each, and the makers of forms that the irregular cases share.

In a template, the view `.v` is the register as it holds the type in hand: `w3`, `s3` or `v3.4s`.
"""

import functools

from kathpy.backends.arm64.operands import GENERAL, VECTORS
from kathpy.backends.machine.code import Form
from kathpy.backends.machine.select import Handlers, InstructionSet
from kathpy.bir.ops import OPS
from kathpy.bir.types import F16, F32, F64, I32, I64, INTS, Type

LETTERS = {8: "b", 16: "h", 32: "s", 64: "d", 128: "q"}

handles = Handlers()


def arrangement(bits: int, count: int) -> str:
    """The view of `count` lanes. Lanes that fill less than half a register are computed with junk beside them."""
    return f"{(128 if bits * count > 64 else 64) // bits}{LETTERS[bits]}"


def mask_bits(type: Type) -> int:
    """A mask's lanes are all ones or all zeros, and so wide that they fill the register."""
    return 128 // type.count


def view(type: Type) -> str:
    if type.shape:
        return arrangement(mask_bits(type) if type.bits == 1 else type.bits, type.count)
    return LETTERS[type.bits] if type.is_float else "x" if type.bits == 64 else "w"


@functools.cache
def form(template: str, type: Type | None = None, overwrites: str | None = None, early: bool = False) -> Form:
    return Form(template.replace(".v}", f".{view(type)}}}") if type else template, overwrites=overwrites, early=early)


def _operands(count: int, view: str = "v") -> str:
    return ", ".join(f"{{{name}.{view}}}" for name in ("out", "a", "b")[:1 + count])


_ONE, _TWO = _operands(1), _operands(2)
_SHIFTS = "shl_by", "lshr_by", "ashr_by"
LOGIC = {"and": "and", "or": "orr", "xor": "eor"}

_GENERAL = {
    **{kind: f"{name} {_TWO}" for kind, name in {**LOGIC, "add": "add", "sub": "sub", "mul": "mul", "raw_shl": "lsl",
                                                 "raw_lshr": "lsr", "raw_ashr": "asr"}.items()},
    **{kind: f"{name} {_ONE}, {{imm}}" for kind, name in zip(_SHIFTS, ("lsl", "lsr", "asr"))},
    **{kind: f"cmp {{a.v}}, {{b.v}}; csel {_TWO}, {condition}"
       for kind, condition in {"smin": "lt", "smax": "gt", "umin": "lo", "umax": "hi"}.items()},
    "neg": "neg " + _ONE, "clz": "clz " + _ONE, "abs": "cmp {a.v}, #0; csneg {out.v}, {a.v}, {a.v}, ge",
}
_VECTOR = {
    **{kind: f"{name} {_operands(2, '16b')}" for kind, name in LOGIC.items()},
    **{kind: f"{kind} {_TWO}" for kind in ("add", "sub")}, **{kind: f"{kind} {_ONE}" for kind in ("neg", "abs")},
    **{kind: f"{name} {_ONE}, {{imm}}" for kind, name in zip(_SHIFTS, ("shl", "ushr", "sshr"))},
    "raw_shl": "ushl " + _TWO,
}
_SHORT_LANES = {"clz": "clz " + _ONE, **{kind: f"{kind} {_TWO}" for kind in ("mul", "smin", "smax", "umin", "umax")}}
_FIELD_TESTS = {"eq": "cmeq " + _TWO, "slt": "cmgt {out.v}, {b.v}, {a.v}"}
_FLOAT = {
    **{kind: f"f{kind} {_TWO}" for kind in ("add", "sub", "mul", "div")},
    **{kind: f"f{kind} {_ONE}" for kind in ("neg", "abs", "sqrt")},
    **{kind: f"frint{mode} {_ONE}" for kind, mode in {"rint": "n", "floor": "m", "ceil": "p", "ftrunc": "z"}.items()},
}
_HALF_ARITHMETIC = frozenset((*_FLOAT, "fma", "muladd"))
_RESIZES = frozenset(("sext", "zext", "trunc", "bitcast"))

# The hardware saturates and turns NaN into 0, as BIR does.
_CONVERSIONS = {"sitofp": "scvtf", "uitofp": "ucvtf", "fptosi": "fcvtzs", "fptoui": "fcvtzu"}
_BY_TYPES = {
    ("umulhi", I64, I64): "umulh {out.x}, {a.x}, {b.x}",
    ("umulhi", I32, I32): "umull {out.x}, {a.w}, {b.w}; lsr {out.x}, {out.x}, #32",
    ("fcast", F32, F64): "fcvt {out.d}, {a.s}",
    ("fcast", F64, F32): "fcvt {out.s}, {a.d}",
}
# Between two words and two doublewords. From i64 to f32 would round twice.
_BY_ELEMENTS = {
    ("fcast", F32, F64): "fcvtl {out.2d}, {a.2s}",
    ("fcast", F64, F32): "fcvtn {out.2s}, {a.2d}",
    ("sitofp", I32, F64): "sxtl {out.2d}, {a.2s}; scvtf {out.2d}, {out.2d}",
    ("uitofp", I32, F64): "uxtl {out.2d}, {a.2s}; ucvtf {out.2d}, {out.2d}",
    ("fptosi", F32, I64): "fcvtl {out.2d}, {a.2s}; fcvtzs {out.2d}, {out.2d}",
    ("fptoui", F32, I64): "fcvtl {out.2d}, {a.2s}; fcvtzu {out.2d}, {out.2d}",
    ("fptosi", F64, I32): "fcvtzs {out.2d}, {a.2d}; sqxtn {out.2s}, {out.2d}",
    ("fptoui", F64, I32): "fcvtzu {out.2d}, {a.2d}; uqxtn {out.2s}, {out.2d}",
}


def _conversion(kind: str, result: Type, operand: Type) -> str | None:
    if result.shape and result.bits != operand.bits:
        return _BY_ELEMENTS.get((kind, operand.element, result.element))
    if kind in _CONVERSIONS and operand.bits > 1 and result.bits > 1:
        return f"{_CONVERSIONS[kind]} {{out.v}}, {{a.{view(operand)}}}"
    return None


def _arithmetic(kind: str, type: Type) -> str | None:
    if type.bits == 1 and kind not in LOGIC:
        return None
    if type.is_float:
        return _FLOAT.get(kind)
    if not type.shape:
        return _GENERAL.get(kind)
    return _VECTOR.get(kind) or (_SHORT_LANES.get(kind) if type.bits < 64 else None)


class Level(InstructionSet):
    banks = GENERAL, VECTORS
    handlers = handles

    def __init__(self, features: frozenset[str]) -> None:
        super().__init__(16)
        self.features = features

    def holds(self, type: Type) -> bool:
        return not type.shape or (type.count >= 2 and type.count * max(type.bits, 8) <= 128)

    def has(self, kind: str, result: Type, operand: Type) -> bool:
        """Of narrow types it claims only the arithmetic of f16, and the ways into and out of them."""
        is_narrow = result.bits in (8, 16) or operand.bits in (8, 16)
        is_half_arithmetic = kind in _HALF_ARITHMETIC and result.element is F16 and "fp16" in self.features
        return (not is_narrow or is_half_arithmetic or kind in _RESIZES) and super().has(kind, result, operand)

    def table(self, kind: str, result: Type, operand: Type) -> Form | None:
        if kind.startswith("packed") and kind in OPS and result.shape:
            bits, _, name = kind.removeprefix("packed").partition("_")
            fields = INTS[int(bits)].shaped((result.count * 32 // int(bits),))
            template = _FIELD_TESTS.get(name) or _arithmetic(name, fields)
            return form(template, fields) if template else None
        template = _BY_TYPES.get((kind, operand, result))
        if template is None:
            template = _arithmetic(kind, result) if result is operand else _conversion(kind, result, operand)
        return form(template, result) if template else None
