"""The PTX of each elementwise op, by (op, result type, first operand's type). `{0}` is the result.

Whatever is not here, `expand` builds from what is. Floats are rounded as written (`.rn`), which
also keeps the driver from fusing them.
"""

import functools

from kathpy.bir.types import F32, F64, I1, I32, I64, PTR, VOID, Type
from kathpy.target import Target, nvidia

Forms = dict[tuple[str, Type, Type], str]

FORMS: Forms = {}  # of every architecture; `forms_for` adds the rest


def register_type(bits: int) -> str:
    return "pred" if bits == 1 else f"b{bits}"


def _with_temporaries(declaration: str, *instructions: str) -> str:
    return "{{ .reg " + "; ".join((declaration, *instructions)) + "; }}"


def _add(result: Type, source: Type, operands: int, **mnemonics: str) -> None:
    places = ", ".join(f"{{{number}}}" for number in range(operands + 1))
    FORMS.update({(kind, result, source): f"{mnemonic} {places};" for kind, mnemonic in mnemonics.items()})


def _add_integer(t: Type) -> None:
    s, u, b = (f"{letter}{t.bits}" for letter in "sub")
    _add(t, t, 1, neg=f"neg.{s}", abs=f"abs.{s}")
    _add(t, t, 2, add=f"add.{s}", sub=f"sub.{s}", mul=f"mul.lo.{s}", umulhi=f"mul.hi.{u}",
         smin=f"min.{s}", smax=f"max.{s}", umin=f"min.{u}", umax=f"max.{u}",
         raw_sdiv=f"div.{s}", raw_udiv=f"div.{u}", raw_srem=f"rem.{s}", raw_urem=f"rem.{u}",
         **{kind: f"{kind}.{b}" for kind in ("and", "or", "xor")})
    for kind, mnemonic in {"shl": f"shl.{b}", "lshr": f"shr.{u}", "ashr": f"shr.{s}"}.items():
        FORMS[f"{kind}_by", t, t] = mnemonic + " {0}, {1}, {attr};"
        if t is I32:
            _add(t, t, 2, **{kind: mnemonic})
        else:
            FORMS[f"raw_{kind}", t, t] = _with_temporaries(".b32 n", "cvt.u32.u64 n, {2}", mnemonic + " {0}, {1}, n")
    for kind, mnemonic in {"clz": f"clz.{b}", "popcount": f"popc.{b}"}.items():
        FORMS[kind, t, t] = _with_temporaries(".b32 n", mnemonic + " n, {1}", f"cvt.{u}.u32 {{0}}, n")
    FORMS["zext", t, I1] = f"selp.{b} {{0}}, 1, 0, {{1}};"
    FORMS["sext", t, I1] = f"selp.{b} {{0}}, -1, 0, {{1}};"


def _add_float(t: Type) -> None:
    _add(t, t, 1, neg=f"neg.{t}", abs=f"abs.{t}", sqrt=f"sqrt.rn.{t}", floor=f"cvt.rmi.{t}.{t}",
         ceil=f"cvt.rpi.{t}.{t}", ftrunc=f"cvt.rzi.{t}.{t}", rint=f"cvt.rni.{t}.{t}")
    _add(t, t, 2, fmin=f"min.{t}", fmax=f"max.{t}", **{kind: f"{kind}.rn.{t}" for kind in ("add", "sub", "mul", "div")})
    _add(t, t, 3, fma=f"fma.rn.{t}", muladd=f"fma.rn.{t}")
    _add(I1, t, 2, eq=f"setp.eq.{t}", ne=f"setp.neu.{t}", lt=f"setp.lt.{t}", le=f"setp.le.{t}")
    for whole in I32, I64:
        _add(t, whole, 1, sitofp=f"cvt.rn.{t}.s{whole.bits}", uitofp=f"cvt.rn.{t}.u{whole.bits}")
        raw = "" if t is F32 and whole is I32 else "raw_"  # the others saturate too, but do not take NaN to 0
        _add(whole, t, 1, **{f"{raw}fpto{sign}i": f"cvt.rzi.{sign}{whole.bits}.{t}" for sign in "su"})


for _type in I32, I64:
    _add_integer(_type)
for _type in F32, F64:
    _add_float(_type)
for _type in I32, I64, PTR:
    _add(I1, _type, 2, **{kind: f"setp.{test}{_type.bits}" for kind, test in {
        "eq": "eq.b", "ne": "ne.b", "slt": "lt.s", "sle": "le.s", "ult": "lt.u", "ule": "le.u"}.items()})
for _type in I32, I64, PTR, F32, F64:
    FORMS["select", _type, I1] = f"selp.{'f' if _type.is_float else 'b'}{_type.bits} {{0}}, {{2}}, {{3}}, {{1}};"
_add(I1, I1, 2, **{kind: f"{kind}.pred" for kind in ("and", "or", "xor")})
_add(PTR, PTR, 2, ptradd="add.s64")
_add(I64, I32, 1, sext="cvt.s64.s32", zext="cvt.u64.u32")
_add(I32, I64, 1, trunc="cvt.u32.u64")
_add(F64, F32, 1, fcast="cvt.f64.f32")
_add(F32, F64, 1, fcast="cvt.rn.f32.f64")
_add(F32, F32, 1, exp2="ex2.approx.f32", rsqrt="rsqrt.approx.f32")
FORMS["exp", F32, F32] = "mul.rn.f32 {0}, {1}, 0f3FB8AA3B; ex2.approx.f32 {0}, {0};"
FORMS["half_to_single", F32, I32] = _with_temporaries(".b16 lo, hi", "mov.b32 {{lo, hi}}, {1}", "cvt.f32.f16 {0}, lo")

# The driver's own `div.rn` and `sqrt.rn` branch around their rare cases, which keeps it from overlapping elements.
# These take the same steps, but scale instead. The quotient can be one ulp off where the remainder underflows.
_BIG, _SMALL, _ONE = "0f5F800000", "0f1F800000", "0f3F800000"  # 2**64, 2**-64, 1
# y = {2} * s, where s is the power of two that halves its exponent
_SCALED_DIVISOR = ("mov.b32 y, {2}", "not.b32 s, y", "and.b32 s, s, 0x7F000000", "shr.u32 s, s, 1",
                   "add.u32 s, s, 0x1F800000", "mul.rn.f32 y, y, s")
RECIPROCAL = _with_temporaries(
    ".b32 s, y, r, e", *_SCALED_DIVISOR, "rcp.approx.ftz.f32 r, y", "neg.f32 y, y", f"fma.rn.f32 e, y, r, {_ONE}",
    f"min.f32 e, e, {_ONE}", "fma.rn.f32 r, e, r, r", "mul.rn.f32 {0}, r, s")  # `min` drops the NaN of 0 and infinity
FORMS["sqrt", F32, F32] = _with_temporaries(
    ".f32 x, r, s, e; .reg .pred p",
    f"setp.lt.f32 p, {{1}}, {_SMALL}", "mov.f32 x, {1}", f"@p mul.rn.f32 x, x, {_BIG}", "rsqrt.approx.ftz.f32 r, x",
    "mul.rn.f32 s, x, r", "mul.rn.f32 r, r, 0f3F000000", "neg.f32 e, s", "fma.rn.f32 e, e, s, x",
    "fma.rn.f32 s, e, r, s", "@p mul.rn.f32 s, s, 0f2F800000",
    "abs.f32 e, x", "add.rn.f32 e, e, e", "setp.eq.f32 p, e, x", "selp.f32 {0}, x, s, p")  # 0 and infinity stay

HIGH_HALF_TO_SINGLE = _with_temporaries(".b16 lo, hi", "mov.b32 {{lo, hi}}, {1}", "cvt.f32.f16 {0}, hi")
SIGN_EXTENSION = "cvt.s32.s{attr} {0}, {1};"
WIDE_PTRADD = "mad.wide.s32 {0}, {2}, {attr}, {1};"
EXACT_DIVISION = "div.rn.f32 {0}, {1}, {2};"

# The ops on two narrow floats in one word, by op and attr.
PAIRS: dict[tuple[str, object], str] = {}
for _name in "f16", "bf16":
    PAIRS["round_pair", _name] = f"cvt.rn.{_name}x2.f32 {{0}}, {{2}}, {{1}};"
    for _kind in "add", "sub", "mul":
        PAIRS["pairwise", (_kind, _name)] = f"{_kind}.rn.{_name}x2 {{0}}, {{1}}, {{2}};"
for _name, _form in {"f8e4nv": "e4m3", "f8e5": "e5m2"}.items():
    PAIRS["round_pair", _name] = _with_temporaries(
        ".b16 two", f"cvt.rn.satfinite.{_form}x2.f32 two, {{2}}, {{1}}", "cvt.u32.u16 {0}, two")
    PAIRS["widen_pair", _name] = _with_temporaries(
        ".b16 two", "cvt.u16.u32 two, {1}", f"cvt.rn.f16x2.{_form}x2 {{0}}, two")
TURING_ROUND_PAIR = _with_temporaries(".b16 lo, hi", "cvt.rn.f16.f32 lo, {1}", "cvt.rn.f16.f32 hi, {2}",
                                      "mov.b32 {0}, {{lo, hi}}")


def _finite(capability: int, result: str, x: str) -> str:
    if capability >= 86:
        return f"min.xorsign.abs.f32 {result}, {x}, 0f7F7FFFFF"
    return f"min.f32 {result}, {x}, 0f7F7FFFFF; max.f32 {result}, {result}, 0fFF7FFFFF"


def _division(capability: int) -> str:
    """The first estimate stays finite, since only its correction can tell whether the quotient overflows."""
    return _with_temporaries(
        ".b32 s, x, y, r, e, q; .reg .pred p",
        *_SCALED_DIVISOR, "mul.rn.f32 x, {1}, s",
        "rcp.approx.ftz.f32 r, y", "neg.f32 y, y", "mul.rn.f32 {0}, x, r",  # right for zeros and infinities
        f"fma.rn.f32 e, y, r, {_ONE}", "fma.rn.f32 r, e, r, r",
        "mul.rn.f32 q, x, r", _finite(capability, "q", "q"), "fma.rn.f32 e, y, q, x", "fma.rn.f32 q, e, r, q",
        "setp.ne.f32 p, q, 0f00000000", "selp.f32 {0}, q, {0}, p")


@functools.cache
def forms_for(capability: int, flushes: bool = False) -> Forms:
    """`flushes` lets `exp2` give zero for a denormal, which saves three instructions."""
    forms = {**FORMS, ("div", F32, F32): _division(capability),
             ("finite", F32, F32): _finite(capability, "{0}", "{1}") + ";"}
    if flushes:
        forms["exp2", F32, F32] = "ex2.approx.ftz.f32 {0}, {1};"
    if capability >= 80:
        forms["single_to_half", I32, F32] = "cvt.rn.f16x2.f32 {0}, 0f00000000, {1};"
        forms["single_to_bfloat", I32, F32] = "cvt.rn.bf16x2.f32 {0}, 0f00000000, {1};"
    else:
        forms["single_to_half", I32, F32] = _with_temporaries(".b16 h", "cvt.rn.f16.f32 h, {1}", "cvt.u32.u16 {0}, h")
    return forms


class Native:
    def __init__(self, target: Target) -> None:
        self.forms = forms_for(nvidia.capability(target.arch))

    def has(self, kind: str, result: Type, source: Type) -> bool:
        return (kind, result, source) in self.forms or (kind, result, source) == ("if", VOID, I1)


def native(target: Target) -> Native:
    return Native(target)
