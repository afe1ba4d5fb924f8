"""The rules of Triton's arithmetic that are easy to get wrong: one table for each."""

import math

import pytest

import kathpy.language as tl
from tests.frontend.snippets import as_kernel, build, failure, run

NAN, INF = math.nan, math.inf
OPERANDS = {
    "flag": (tl.int1, 1), "i8": (tl.int8, 100), "u8": (tl.uint8, 200), "i16": (tl.int16, -300), "i32": (tl.int32, -7),
    "u32": (tl.uint32, -2), "i64": (tl.int64, 1 << 40), "f16": (tl.float16, 1.5), "bf16": (tl.bfloat16, 2.5),
    "f32": (tl.float32, -7.5), "f64": (tl.float64, 0.25), "e4": (tl.float8e4nv, 2.0), "e5": (tl.float8e5, 3.0),
    "nan": (tl.float32, NAN), "zero": (tl.float32, 0.0), "bytes": (tl.int8, [100, 100, -3, 100]),
    "halves": (tl.float16, [1.0, 4.0, 4.0, -2.0]), "brains": (tl.bfloat16, [1.0, 2.0, 3.0, 4.0]),
    "gaps": (tl.float32, [NAN, 3.0, -1.0, NAN]), "flags": (tl.int1, [1, 0, 1, 1]),
}
HELPERS = """
def two():
    return 2.0
"""


def outcome(code):
    *statements, expression = code.split("; ")
    used = {name: operand for name, operand in OPERANDS.items() if name in code}
    ((type, numbers),) = run("\n".join([*statements, f"keep({expression})"]), HELPERS, **used)
    return type, numbers


def table(*rows):
    """Rows of code, the type of its value, and the value. Compared as text, which tells -0.0 and NaN apart."""
    @pytest.mark.parametrize("code, type, value", rows, ids=[row[0] for row in rows])
    def test(code, type, value):
        assert repr(outcome(code)) == repr((type, value))
    return test


test_promotion = table(
    ("f64 + f32", "fp64", -7.25), ("f32 + f16", "fp32", -6.0), ("f16 + bf16", "fp16", 4.0),
    ("bf16 + bf16", "bf16", 5.0), ("bf16 + i32", "fp32", -4.5), ("f16 + i32", "fp16", -5.5), ("e4 + e5", "fp16", 5.0),
    ("e4 + e4", "fp8e4nv", 4.0), ("i8 + i8", "int8", -56), ("i8 + u8", "uint8", 44), ("u8 + i16", "int16", -100),
    ("i32 + u32", "uint32", 2**32 - 9), ("u32 + i64", "int64", 2**40 + 2**32 - 2), ("flag + i8", "int8", 101),
)
test_weak_scalars = table(
    ("f16 * 2.0", "fp16", 3.0), ("i8 + 100", "int8", -56), ("i8 * 1.0", "fp32", 100.0), ("2 * bf16", "bf16", 5.0),
    ("flag + 1", "int32", 2), ("flag & True", "int1", 1), ("f64 + 0.1", "fp64", 0.35), ("1 - u8", "uint8", 57),
)
test_where_weakness_ends = table(
    ("c = 2.0; f16 * c", "fp32", 3.0), ("c: tl.constexpr = 2.0; f16 * c", "fp16", 3.0), ("f16 * two()", "fp32", 3.0),
    ("tl.maximum(f16, 0.0)", "fp32", 1.5), ("tl.clamp(f16, 0.0, 1.0)", "fp32", 1.0), ("i8 < 300", "int1", 1),
    ("tl.where(flag, f16, 0.0)", "fp16", 1.5), ("a, b = 1, 2.0; f16 * b", "fp32", 3.0),
)
test_literal_types = table(
    ("2**31 - 1", "int32", 2**31 - 1), ("2**31", "uint32", 2**31), ("2**32", "int64", 2**32),
    ("-2**31 - 1", "int64", -2**31 - 1), ("2**63", "uint64", 2**63), ("0.5", "fp32", 0.5), ("1e39", "fp64", 1e39),
    ("1e-39", "fp64", 1e-39), ("float('inf')", "fp32", INF), ("True", "int1", 1),
)
test_division = table(
    ("i32 // 2", "int32", -3), ("i32 % 2", "int32", -1), ("-7 // 2", "int32", -4), ("-7 % 2", "int32", 1),
    ("f32 % 2", "fp32", -1.5), ("i32 / 2", "fp32", -3.5), ("f16 / f16", "fp32", 1.0), ("bf16 % 2", "fp32", 0.5),
    ("u32 // 2", "uint32", 2**31 - 1), ("tl.cdiv(i32, 4)", "int32", -1), ("tl.cdiv(9, 4)", "int32", 3),
    ("e5 / e4", "fp32", 1.5), ("tl.fdiv(f16, f16)", "fp16", 1.0), ("tl.div_rn(f32, 3)", "fp32", -2.5),
)
test_small_operators = table(
    ("-zero", "fp32", -0.0), ("i32 >> 1", "int32", -4), ("u32 >> 1", "uint32", 2**31 - 1), ("~u8", "uint8", 55),
    ("-8 >> (i8 - 99)", "int8", -4), ("not i32", "int1", 0), ("flag and i32 > 0", "int1", 0),
    ("False and undefined", "int1", 0), ("0 or flag", "int1", 1), ("-8 < i32 < 0", "int1", 1),
    ("min(i32, 3, i8)", "int32", -7), ("abs(i32)", "int32", 7), ("tl.umulhi(u32, u32)", "uint32", 2**32 - 4),
)
test_casts = table(
    ("f32.to(tl.int32)", "int32", -7), ("f32.to(tl.int1)", "int1", 1), ("i64.to(tl.int1)", "int1", 1),
    ("i8.to(tl.uint32)", "uint32", 100), ("u8.to(tl.int32)", "int32", 200), ("flag.to(tl.float32)", "fp32", 1.0),
    ("(zero + 2049 + 2).to(tl.float16)", "fp16", 2052.0), ("(zero + 2049).to(tl.float16)", "fp16", 2048.0),
    ("(zero + 2051).to(tl.float16, 'rtz')", "fp16", 2050.0), ("f16.to(tl.int16, bitcast=True)", "int16", 0x3E00),
    ("(zero + 1000).to(tl.float8e4nv)", "fp8e4nv", 448.0), ("e5.to(tl.int32)", "int32", 3),
    ("(p + 3).to(tl.int64) - p.to(tl.int64)", "int64", 12), ("(p + u8).to(tl.int64) - p.to(tl.int64)", "int64", 800),
    ("(p - u8).to(tl.int64) - p.to(tl.int64)", "int64", -800),
)
test_reductions = table(
    ("tl.sum(bytes)", "int32", 297), ("tl.sum(flags)", "uint32", 3), ("tl.sum(halves)", "fp16", 7.0),
    ("tl.sum(bytes, dtype=tl.int8)", "int8", 41), ("tl.max(halves)", "fp32", 4.0), ("tl.min(bytes)", "int32", -3),
    ("tl.cumsum(bytes)", "int32[4]", [100, 200, 197, 297]), ("tl.cumprod(brains)", "fp32[4]", [1.0, 2.0, 6.0, 24.0]),
    ("tl.cumsum(brains, reverse=True)", "fp32[4]", [10.0, 9.0, 7.0, 4.0]), ("tl.argmax(halves, 0)", "int32", 1),
    ("tl.max(halves, 0, return_indices=True)[0]", "fp16", 4.0), ("tl.maximum(bf16, bf16)", "fp32", 2.5),
    ("tl.sum(bytes.reshape(2, 2), keep_dims=True)", "int32[1, 1]", [297]), ("tl.xor_sum(bytes)", "int8", 100 ^ -3),
    ("tl.cumsum(bytes.reshape(2, 2))", "int32[2, 2]", [100, 100, 97, 200]),
    ("tl.topk(halves, 2)", "fp32[2]", [4.0, 4.0]), ("tl.topk(bytes, 4)", "int8[4]", [100, 100, 100, -3]),
    ("tl.argmin(bytes.reshape(2, 2), 1, keep_dims=True)", "int32[2, 1]", [0, 0]),
)
test_nan = table(
    ("tl.maximum(nan, f32)", "fp32", -7.5), ("tl.minimum(f32, nan, tl.PropagateNan.ALL)", "fp32", NAN),
    ("tl.clamp(nan, 1.0, 2.0)", "fp32", 1.0), ("tl.clamp(nan, 1.0, 2.0, tl.PropagateNan.ALL)", "fp32", NAN),
    ("tl.max(gaps)", "fp32", 3.0), ("tl.argmin(gaps, 0)", "int32", 2), ("tl.argmax(gaps * nan, 0)", "int32", 0),
    ("nan != nan", "int1", 1), ("nan == nan", "int1", 0), ("nan >= nan", "int1", 0),
)
test_loop_counters = table(
    ("for k in range(i64, i64 + 2): pass; k", "int64", 2**40 + 1), ("for k in range(i8): pass; k", "int32", 99),
    ("for k in range(2**31 - 1, u32, 2**30): pass; k", "uint32", 3 * 2**30 - 1),
    ("for k in range(0, i8, 8, num_stages=2, warp_specialize=True): pass; k", "int32", 96),
    ("for k in tl.static_range(3): pass; i8 + k", "int8", 102),
)
test_memory = table(
    ("tl.load(p + tl.arange(0, 2), tl.arange(0, 2) > 0, 2.9)", "int32[2]", [2, 0]),
    ("tl.store(p, f32); tl.load(p)", "int32", -7), ("tl.store(p, 5); tl.load(p, mask=i32 > 0)", "int32", 0),
    ("tl.store(p.to(tl.pointer_type(tl.int1)) + 1, i64); tl.load(p)", "int32", 256),
    ("tl.store(p, 5, boundary_check=False); tl.load(p, eviction_policy=False)", "int32", 5),
    ("tl.store(p, 5); tl.atomic_add(p, 2) + 10 * tl.load(p)", "int32", 75),
    ("q = p.to(tl.pointer_type(tl.float32)); tl.store(q, -9.0); tl.atomic_max(q, f32); tl.load(q)", "fp32", -7.5),
    ("q = p.to(tl.pointer_type(tl.float32)); tl.atomic_min(q, -zero); tl.load(q)", "fp32", -0.0),
)


@pytest.mark.parametrize("operand, out_dtype, result", [
    ("int8", None, "int32"), ("bfloat16", None, "fp32"), ("float32", "tl.float16", "fp32"), ("float64", None, "fp64"),
    ("float16", None, "fp32"), ("float16", "tl.float16", "fp16"), ("float8e5", None, "fp32"),
])
def test_result_type_of_dot(operand, out_dtype, result):
    code = f"a = tl.arange(0, 4).reshape(2, 2).to(tl.{operand}); tl.dot(a, a, out_dtype={out_dtype})"
    assert outcome(code) == (f"{result}[2, 2]", [2, 3, 6, 11])


@pytest.mark.parametrize("arch, keywords, precision", [
    ("sm_80", "", "tf32"), ("sm_80", "allow_tf32=False", "ieee"), ("sm_80", "input_precision='tf32x3'", "tf32x3"),
    ("gfx1100", "", "ieee"), ("x86-64", "allow_tf32=True", "ieee"),
])
def test_only_nvidia_defaults_to_tf32(arch, keywords, precision):
    body = f"a = tl.load(p + tl.zeros((16, 16), tl.int32))\ntl.store(p, tl.sum(tl.dot(a, a, {keywords})))"
    assert [op.attr for op in build(as_kernel(body), arch).body.walk() if op.kind == "dot"] == [precision]


@pytest.mark.parametrize("code, words", [
    ("n.to(tl.int8) + 128", "out of range for type int8"), ("n.to(tl.uint32) + -1", "out of range for type uint32"),
    ("n + 2**64", "does not fit in 64 bits"), ("n // n.to(tl.uint32)", "mixes signed and unsigned"),
    ("tl.load(p) // 2", "fp32 for `//`"), ("n ** 2", "constexprs only"), ("tl.load(p) & 1", "fp32 for `&`"),
    ("tl.exp(n.to(tl.float16))", "fp32 or fp64, not fp16"), ("tl.load(p, other=1)", "without `mask`"),
    ("p.to(tl.int32)", "cannot cast pointer"), ("n.to(tl.int64, bitcast=True)", "32 bits"),
    ("n.to(tl.float32, 'rtz')", "only when a float is narrowed"),
    ("tl.atomic_max(p.to(tl.pointer_type(tl.float16)), 1)", "atomic_max does not support fp16"),
    ("tl.atomic_add(p.to(tl.pointer_type(tl.int16)), 1)", "atomic_add does not support int16"),
    ("tl.dot(tl.zeros((2, 2), tl.float16), tl.zeros((2, 2), tl.float32))", "same type"),
    ("tl.dot(*[tl.zeros((2, 2), tl.float16)] * 2, out_dtype=tl.bfloat16)", "out_dtype=bfloat16"),
    ("tl.zeros((3,), tl.int32)", "power of 2"),
])
def test_what_triton_refuses_is_refused(code, words):
    assert words in failure(code).message


def test_an_assigned_number_is_found_in_a_set_or_a_dict():
    assert outcome("k = 5; (k in {5, 6}) + {5: 10}.get(k, 0)")[1] == 11
