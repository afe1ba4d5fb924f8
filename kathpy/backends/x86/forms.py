"""The registers, the instructions that stand for one op each, and the makers of forms that irregular cases share.

In a template, `#` is the size suffix and `.r` is the register of that size. A mnemonic is written as SSE has it;
later levels put a `v` in front and take a separate destination.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from kathpy.backends.machine.code import Bank, Form
from kathpy.backends.machine.records import Register
from kathpy.backends.machine.select import Handlers, InstructionSet, remembered
from kathpy.bir.ops import OPS
from kathpy.bir.types import F32, F64, I1, I32, I64, Type
from kathpy.target import Target

# The registers, numbered in the order that they are taken: those that a callee may destroy come first.
#
# `rsp` and `rbp` belong to the frame, and `k0` cannot mask. A template's view is a register's kind: `b`, `w`, `l` and
# `q` are the widths of a general register, `x`, `y` and `z` those of a vector register, `k` is a mask and `t` a tile.

RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11, RBX, R12, R13, R14, R15 = range(14)
XMM0, K1 = 16, 48

GENERAL = Bank("general", range(14), 8)
MASKS = Bank("mask", range(K1, K1 + 7), 2)

_ENCODINGS = 0, 1, 2, 6, 7, 8, 9, 10, 11, 3, 12, 13, 14, 15
_OLD_NAMES = "ax", "cx", "dx", "bx", "sp", "bp", "si", "di"


@cache
def register(kind: str, number: int) -> Register:
    """By its number in an instruction."""
    if kind not in "bwlq":
        name = f"k{number}" if kind == "k" else f"{kind}mm{number}"
    elif number >= 8:
        name = f"r{number}" + {"l": "d", "q": ""}.get(kind, kind)
    else:
        old = _OLD_NAMES[number]
        name = {"b": old.rstrip("x") + "l", "w": old, "l": "e" + old, "q": "r" + old}[kind]
    return Register("%" + name, kind, number)


@cache
def register_at(place: int, view: str) -> Register:
    """By the allocator's number."""
    if place >= K1:
        return register("k", place - K1 + 1)
    return register(view, place - XMM0 if place >= XMM0 else _ENCODINGS[place])


@cache
def register_named(name: str) -> Register:
    if name[1] == "k" or name[2:4] == "mm":
        return register(name[1], int(name[1:].lstrip("kxyztm")))
    return next(each for number in range(16) for kind in "qlbw" if (each := register(kind, number)).name == name)


RSP, RBP = register("q", 4), register("q", 5)


SSE2, AVX2, AVX512, NEVER = 16, 32, 64, 128  # a level is known by its widest vector
VIEWS = {4: "l", 8: "q", 16: "x", 32: "y", 64: "z"}

handles = Handlers()


def register_size(type: Type) -> int:
    """Bytes of the register that holds a value. A mask that is not in a mask register has 32-bit lanes."""
    size = 8 * type.count if type.bits == 64 else 4 * type.count
    return 16 if size < 16 and (type.shape or type.is_float) else size


def sized(template: str, size: int, **constraints: Any) -> Form:
    view = VIEWS[size]
    return Form(template.replace("#", view).replace(".r}", f".{view}}}"), **constraints)


def _two_address(name: str, size: int, commutes: bool) -> Form:
    swapped = [sized(name + " {a.r}, {out.r}", size, overwrites="b", memory="a")] if commutes else []
    return sized(name + " {b.r}, {out.r}", size, overwrites="a", memory="b", variants=swapped)


def _add(size: int) -> Form:
    return sized("add# {b.r}, {out.r}", size, overwrites="a", memory="b", variants=[
        sized("add# {a.r}, {out.r}", size, overwrites="b", memory="a"), sized("lea# ({a.q},{b.q}), {out.r}", size)])


def _choice(condition: str, size: int) -> Form:
    template = "cmp# {b.r}, {out.r}; cmov" + condition + " {b.r}, {out.r}"
    return sized(template, size, overwrites="a", variants=[sized(template.replace("{b.", "{a."), size, overwrites="b")])


def _wide(template: str, size: int, result: int) -> Form:
    """An instruction that works in rdx:rax."""
    return sized(template, size, fixed_ins=[RAX], fixed_outs=[result], clobbers=1 << RAX | 1 << RDX, memory="b")


def _shift(name: str, size: int, level: int) -> Form:
    if level >= AVX2:
        return sized(name + "x {b.r}, {a.r}, {out.r}", size, memory="a")
    return sized(name + "# %cl, {out.r}", size, overwrites="a", fixed_ins=[None, RCX])


_SIGN_FILL = {4: "cltd", 8: "cqto"}
_INTEGER: dict[str, Callable[[int, int], Form | None]] = {  # of the size, and the level
    "add": lambda size, level: _add(size),
    "sub": lambda size, level: _two_address("sub#", size, False),
    "mul": lambda size, level: _two_address("imul#", size, True),
    "and": lambda size, level: _two_address("and#", size, True),
    "or": lambda size, level: _two_address("or#", size, True),
    "xor": lambda size, level: _two_address("xor#", size, True),
    "neg": lambda size, level: sized("neg# {out.r}", size, overwrites="a"),
    "abs": lambda size, level: sized("mov# {a.r}, {out.r}; neg# {out.r}; cmovs {a.r}, {out.r}", size, early=True),
    "smin": lambda size, level: _choice("g", size),
    "smax": lambda size, level: _choice("l", size),
    "umin": lambda size, level: _choice("a", size),
    "umax": lambda size, level: _choice("b", size),
    "umulhi": lambda size, level: _wide("mul# {b.r}", size, RDX),
    "raw_udiv": lambda size, level: _wide("xorl %edx, %edx; div# {b.r}", size, RAX),
    "raw_urem": lambda size, level: _wide("xorl %edx, %edx; div# {b.r}", size, RDX),
    "raw_sdiv": lambda size, level: _wide(_SIGN_FILL[size] + "; idiv# {b.r}", size, RAX),
    "raw_srem": lambda size, level: _wide(_SIGN_FILL[size] + "; idiv# {b.r}", size, RDX),
    "raw_shl": lambda size, level: _shift("shl", size, level),
    "raw_lshr": lambda size, level: _shift("shr", size, level),
    "raw_ashr": lambda size, level: _shift("sar", size, level),
    "shl_by": lambda size, level: sized("shl# ${imm}, {out.r}", size, overwrites="a"),
    "lshr_by": lambda size, level: sized("shr# ${imm}, {out.r}", size, overwrites="a"),
    "ashr_by": lambda size, level: sized("sar# ${imm}, {out.r}", size, overwrites="a"),
    "clz": lambda size, level: sized("lzcnt# {a.r}, {out.r}", size, memory="a") if level >= AVX2 else None,
    "popcount": lambda size, level: sized("popcnt# {a.r}, {out.r}", size, memory="a") if level >= AVX2 else None,
}

# Each is followed by ss, sd, ps or pd. `min` and `max` give their second operand unless the first wins.
_FLOAT = {"add": (SSE2, "add"), "sub": (SSE2, "sub"), "mul": (SSE2, "mul"), "div": (SSE2, "div"),
          "lesser": (SSE2, "min"), "greater": (SSE2, "max"), "scale": (AVX512, "scalef")}
_ROUNDING = {"rint": 8, "floor": 9, "ceil": 10, "ftrunc": 11}

# The first level that has the op for 32-bit lanes, the first for 64-bit lanes, and the mnemonic without its d or q.
_VECTOR_INTEGER = {
    "add": (SSE2, SSE2, "padd"), "sub": (SSE2, SSE2, "psub"), "mul": (AVX2, AVX512, "pmull"),
    "and": (SSE2, SSE2, "pand"), "or": (SSE2, SSE2, "por"), "xor": (SSE2, SSE2, "pxor"),
    "smin": (AVX2, AVX512, "pmins"), "smax": (AVX2, AVX512, "pmaxs"),
    "umin": (AVX2, AVX512, "pminu"), "umax": (AVX2, AVX512, "pmaxu"),
    "shl": (AVX2, AVX2, "psllv"), "lshr": (AVX2, AVX2, "psrlv"), "ashr": (AVX2, NEVER, "psrav"),
    "raw_ashr": (AVX2, AVX512, "psrav"),  # Bochs gets long 64-bit counts wrong, so those could not be tested
    "shl_by": (SSE2, SSE2, "psll"), "lshr_by": (SSE2, SSE2, "psrl"), "ashr_by": (SSE2, AVX512, "psra"),
    "abs": (AVX2, AVX512, "pabs"), "clz": (AVX512, AVX512, "plzcnt"),
}

_VECTOR_CONVERSIONS = {
    ("sext", I32, I64): (AVX2, "pmovsxdq"), ("zext", I32, I64): (AVX2, "pmovzxdq"),
    ("fcast", F32, F64): (SSE2, "cvtps2pd"), ("fcast", F64, F32): (SSE2, "cvtpd2ps"),
    ("sitofp", I32, F32): (SSE2, "cvtdq2ps"), ("sitofp", I32, F64): (SSE2, "cvtdq2pd"),
    ("sitofp", I64, F32): (AVX512, "cvtqq2ps"), ("sitofp", I64, F64): (AVX512, "cvtqq2pd"),
    ("uitofp", I32, F32): (AVX512, "cvtudq2ps"), ("uitofp", I32, F64): (AVX512, "cvtudq2pd"),
    ("uitofp", I64, F32): (AVX512, "cvtuqq2ps"), ("uitofp", I64, F64): (AVX512, "cvtuqq2pd"),
    ("raw_fptosi", F32, I32): (SSE2, "cvttps2dq"), ("raw_fptosi", F64, I32): (SSE2, "cvttpd2dq"),
    ("raw_fptosi", F32, I64): (AVX512, "cvttps2qq"), ("raw_fptosi", F64, I64): (AVX512, "cvttpd2qq"),
    ("raw_fptoui", F32, I32): (AVX512, "cvttps2udq"), ("raw_fptoui", F64, I32): (AVX512, "cvttpd2udq"),
    ("raw_fptoui", F32, I64): (AVX512, "cvttps2uqq"),
}
_LOGIC = ("pand", "pandn", "por", "pxor")  # only AVX-512 gives these a lane width


def float_suffix(type: Type) -> str:
    return ("p" if type.shape else "s") + ("s" if type.bits == 32 else "d")


@cache
def fused(name: str, suffix: str, size: int) -> Form:
    """`a * b + c`, overwriting any one operand and reading any other from memory."""
    def form(order: int, memory: str, register: str, overwrites: str, variants: Sequence[Form] = ()) -> Form:
        return sized(f"v{name}{order}{suffix} {{{memory}.r}}, {{{register}.r}}, {{out.r}}", size,
                     overwrites=overwrites, memory=memory, variants=variants)

    return form(231, "b", "a", "c", [form(231, "a", "b", "c"), form(213, "c", "b", "a"), form(213, "c", "a", "b"),
                                     form(132, "b", "c", "a"), form(132, "a", "c", "b")])


class Level(InstructionSet):
    handlers = handles

    def __init__(self, vector_bytes: int, features: frozenset[str]) -> None:
        super().__init__(vector_bytes)
        self.features = features
        self.v = "v" if vector_bytes >= AVX2 else ""
        self.has_masks = vector_bytes >= AVX512
        self.vectors = Bank("vector", range(XMM0, XMM0 + (32 if self.has_masks else 16)), vector_bytes)
        self.banks = (GENERAL, MASKS, self.vectors) if self.has_masks else (GENERAL, self.vectors)

    def has(self, kind: str, result: Type, operand: Type) -> bool:
        if kind in ("load_masked", "store_masked") and result.bits in (8, 16):
            return self.has(kind + "_narrow", result.of(I32), result.of(I32))
        return super().has(kind, result, operand)

    @remembered
    def plain(self, template: str, size: int = 16) -> Form:
        """A vector instruction with no constraints."""
        return sized(self.v + template, size)

    @remembered
    def unary(self, name: str, size: int, source_size: int) -> Form:
        """`name` may end in an immediate operand and its comma, here and below."""
        return sized(f"{self.v}{name} {{a.{VIEWS[source_size]}}}, {{out.r}}", size, memory="a")

    @remembered
    def binary(self, name: str, size: int, commutes: bool = False) -> Form:
        if not self.v:
            return _two_address(name, size, commutes)
        name = f"v{name}d" if self.has_masks and name in _LOGIC else f"v{name}"
        swapped = [sized(name + " {a.r}, {b.r}, {out.r}", size, memory="a")] if commutes else []
        return sized(name + " {b.r}, {a.r}, {out.r}", size, memory="b", variants=swapped)

    @remembered
    def shift(self, name: str, size: int) -> Form:
        if self.v:
            return sized(f"v{name} ${{imm}}, {{a.r}}, {{out.r}}", size)
        return sized(name + " ${imm}, {out.r}", size, overwrites="a")

    def _merging(self, name: str) -> Form:
        """A scalar instruction that keeps its destination's other lanes, made not to wait for them."""
        if self.v:
            return Form(f"v{name} {{a.x}}, {{a.x}}, {{out.x}}")
        return Form(name + " {out.x}, {out.x}", overwrites="a")

    def table(self, kind: str, result: Type, operand: Type) -> Form | None:
        if result.element is not operand.element:
            return self._conversion(kind, result, operand) if operand.bits > 1 < result.bits else None
        size, commutes = register_size(result), kind in OPS and OPS[kind].commutes
        if result.element is I1 and kind not in ("and", "or", "xor"):
            return None
        if result.is_float:
            return self._float(kind, result, size, commutes)
        if not result.shape:
            return _INTEGER[kind](size, self.vector_bytes) if kind in _INTEGER else None
        narrow, wide, name = _VECTOR_INTEGER.get(kind, (NEVER, NEVER, ""))
        if self.vector_bytes < (wide if result.bits == 64 else narrow):
            return None
        name += "" if name in _LOGIC else "q" if result.bits == 64 else "d"
        if kind.endswith("_by"):
            return self.shift(name, size)
        return self.unary(name, size, size) if kind in ("abs", "clz") else self.binary(name, size, commutes)

    def _float(self, kind: str, type: Type, size: int, commutes: bool) -> Form | None:
        suffix = float_suffix(type)
        if kind in _FLOAT and self.vector_bytes >= _FLOAT[kind][0]:
            return self.binary(_FLOAT[kind][1] + suffix, size, commutes)
        if kind == "sqrt":
            name = "sqrt" + suffix
        elif kind in _ROUNDING and self.v:
            name = f"{'rndscale' if self.has_masks else 'round'}{suffix} ${_ROUNDING[kind]},"
        else:
            return None
        return self.unary(name, size, size) if type.shape else self._merging(name)

    def _conversion(self, kind: str, result: Type, operand: Type) -> Form | None:
        size, source_size = register_size(result), register_size(operand)
        if result.shape:
            level, name = _VECTOR_CONVERSIONS.get((kind, operand.element, result.element), (NEVER, ""))
            if self.v and result.bits < operand.bits and source_size < 64:
                name += VIEWS[source_size]  # memory would not tell the two sizes apart
            return self.unary(name, size, source_size) if self.vector_bytes >= level else None
        if kind == "fcast":
            return self._merging(f"cvt{float_suffix(operand)}2{float_suffix(result)}")
        if kind == "raw_fptosi" or (kind == "raw_fptoui" and self.has_masks and (operand, result) != (F64, I64)):
            name = f"cvtt{float_suffix(operand)}2{'si' if kind == 'raw_fptosi' else 'usi'}"
            return self.unary(name, size, 16)
        if kind == "sitofp" or (kind == "uitofp" and self.has_masks):
            name = f"cvt{'si' if kind == 'sitofp' else 'usi'}2{float_suffix(result)}#"
            twice = "{out.x}, {out.x}" if self.v else "{out.x}"
            return sized(f"{self.v}xorps {{out.x}}, {twice}; {self.v}{name} {{a.r}}, {twice}", source_size, memory="a")
        return {"sext": Form("movslq {a.l}, {out.q}", memory="a"),
                "zext": Form("movl {a.l}, {out.l}", memory="a")}.get(kind)


_level = cache(Level)


def native(target: Target) -> Level:
    return _level(target.vector_bytes, target.features)
