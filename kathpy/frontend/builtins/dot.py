"""Matrix products."""

import os

from kathpy.frontend.builtins.arithmetic import where
from kathpy.frontend.builtins.shapes import interleave, trans
from kathpy.frontend.context import builtin, current, error
from kathpy.frontend.dtypes import (
    bfloat16,
    dtype,
    float8e4nv,
    float8e5,
    float16,
    float32,
    float64,
    int8,
    int32,
    uint16,
)
from kathpy.frontend.semantics import (
    bitcast,
    broadcast_to,
    cast,
    constant,
    one_of,
    reshape,
    static_dtype,
    static_flag,
    static_ints,
    to_tensor,
    within_limit,
)
from kathpy.frontend.tensor import describe, tensor

# What a kernel may ask for, and the BIR precision that is at least as good.
_PRECISIONS = {"ieee": "ieee", "tf32": "tf32", "tf32x3": "tf32x3", "bf16x3": "tf32x3", "bf16x6": "ieee"}
_FORMATS = {"e4m3": float8e4nv, "e5m2": float8e5, "bf16": bfloat16, "fp16": float16, "e2m1": None}


def _precision(input_precision: object, allow_tf32: object) -> str:
    if input_precision is not None and allow_tf32 is not None:
        raise error("give tl.dot only one of input_precision and allow_tf32")
    options, allowed = current().options, current().options.allowed_dot_input_precisions or tuple(_PRECISIONS)
    if input_precision is None:
        usual = options.default_dot_input_precision or ("tf32" if current().target.family == "ptx" else "ieee")
        may_round = usual in allowed and (allow_tf32 is None or static_flag(allow_tf32, "allow_tf32"))
        input_precision = os.environ.get("TRITON_F32_DEFAULT") or (usual if may_round else "ieee")
    name = input_precision.lower() if isinstance(input_precision, str) else input_precision
    return _PRECISIONS[one_of(one_of(name, _PRECISIONS, "input_precision"), allowed, "allowed input_precision")]


def _imprecise_depth(limit: object, a: tensor) -> int | None:
    """How many products a dot may sum in fewer than 32 bits, or None if it need not care."""
    if limit is None or not a.dtype.is_fp8():
        return None
    (depth,) = static_ints(limit, "max_num_imprecise_acc")
    if depth > a.shape[-1]:
        raise error(f"max_num_imprecise_acc={depth} is more than the dot's depth of {a.shape[-1]}",
                    "lower it, or leave it out")
    return depth if current().target.family == "ptx" else None


def _result_type(a: dtype, b: dtype, asked: dtype) -> dtype:
    if a is not b and not (a.is_fp8() and b.is_fp8()):
        raise error(f"both operands of tl.dot must have the same type, not {a} and {b}", "cast one with .to()")
    if a is int8:
        return int32
    if not a.floating:
        raise error(f"tl.dot does not support {a}", "it takes floats and int8")
    fixed = {float64: float64, float32: float32, bfloat16: float32}.get(a)  # the others follow out_dtype
    if asked is bfloat16 or not (fixed or asked.is_standard_floating()):
        raise error(f"out_dtype={asked.codegen_name()} is unsupported", "use float32, and cast the result with .to()")
    return fixed or asked


@builtin
def dot(input: object, other: object, acc: object = None, input_precision: str | None = None,
        allow_tf32: bool | None = None, max_num_imprecise_acc: int | None = None, out_dtype: object = None) -> tensor:
    """`acc + input @ other`. Axes before the last two are batches."""
    a, b, precision = to_tensor(input), to_tensor(other), _precision(input_precision, allow_tf32)
    if len(a.shape) < 2 or len(a.shape) != len(b.shape) or a.shape[:-2] != b.shape[:-2]:
        raise error(f"tl.dot needs two matrices, or equal batches of them, not shapes {list(a.shape)} and "
                    f"{list(b.shape)}", "multiply vectors with tl.sum(a * b)")
    if a.shape[-1] != b.shape[-2]:
        raise error(f"tl.dot cannot multiply {list(a.shape)} by {list(b.shape)}: the inner lengths "
                    f"{a.shape[-1]} and {b.shape[-2]} differ", "is a transpose missing?")
    acc = None if acc is None else to_tensor(acc)
    if out_dtype is None:
        out_dtype = float32 if acc is None else acc.dtype
    element = _result_type(a.dtype, b.dtype, static_dtype(out_dtype, "out_dtype"))
    shape = within_limit((*a.shape[:-1], b.shape[-1]))
    if acc is None:
        acc = constant(0, element, shape)
    elif acc.dtype is not element or acc.shape != shape:
        raise error(f"the accumulator of this tl.dot must be {element}{list(shape)}, not {describe(acc)}")
    if len(shape) > 3:
        a, b, acc = (reshape(x, (x.numel // (x.shape[-2] * x.shape[-1]), *x.shape[-2:])) for x in (a, b, acc))
    precision, depth = precision if a.dtype is float32 else "ieee", _imprecise_depth(max_num_imprecise_acc, a)
    if depth == a.shape[-1]:
        return reshape(acc + _product(a, b, constant(0, element, acc.shape), precision), shape)
    if depth is not None:  # the f16 instructions sum in 32 bits, and cost no more than stopping to add
        a, b = cast(a, float16), cast(b, float16)
    return reshape(_product(a, b, acc, precision), shape)


def _product(a: tensor, b: tensor, acc: tensor, precision: str) -> tensor:
    operands = a.handle, b.handle, acc.handle
    return tensor(current().builder.emit("dot", acc.handle.type, operands, precision), acc.dtype)


def _from_nibbles(nibbles: tensor) -> tensor:
    """An e2m1 number's bits, placed in an fp16, stand for that number times 2**-14."""
    return cast(bitcast((nibbles & 7) << 9 | (nibbles & 8) << 12, float16), float32) * 2.0**14


def _decoded(x: tensor, format: str, packed_along_k: bool) -> tensor:
    """An operand whose last axis is K, as ordinary floats."""
    element = _FORMATS[format]
    if element is not None:
        if not packed_along_k or not (x.dtype is element or x.dtype.integer):
            raise error(f"an operand in format {format} must be {element} or its bits, packed along K, not {x.dtype}")
        return bitcast(x, element)
    if not x.dtype.integer or x.dtype.primitive_bitwidth != 8:
        raise error(f"e2m1 numbers must be packed in pairs into uint8, not {x.dtype}")
    pairs = cast(x if packed_along_k else trans(x), uint16)
    numbers = _from_nibbles(interleave(pairs, pairs >> 4))
    return numbers if packed_along_k else trans(numbers)


def _scaled(x: tensor, scale: object, fast_math: bool) -> tensor:
    """Multiply each group of elements along the last axis by its scale."""
    if scale is None:
        return x
    scale = to_tensor(scale)
    group = 16 if scale.dtype is float8e4nv else 32
    if scale.shape != (*x.shape[:-1], x.shape[-1] // group) or scale.dtype.primitive_bitwidth != 8:
        raise error(f"the scale of this operand must be a tile of bytes with shape "
                    f"{[*x.shape[:-1], x.shape[-1] // group]}, not {describe(scale)}")
    if scale.dtype.integer:  # a bare exponent, with all ones for NaN
        exponent = cast(scale, int32) & 255
        scale = bitcast(where(exponent == 0, 1 << 22, exponent << 23), float32)
        scale = scale if fast_math else where(exponent == 255, float("nan"), scale)
    repeated = broadcast_to(reshape(cast(scale, float32), (*scale.shape, 1)), (*scale.shape, group))
    return cast(x, float32) * reshape(repeated, x.shape)


@builtin
def dot_scaled(lhs: object, lhs_scale: object, lhs_format: str, rhs: object, rhs_scale: object, rhs_format: str,
               acc: object = None, fast_math: bool = False, lhs_k_pack: bool = True, rhs_k_pack: bool = True,
               out_dtype: object = float32) -> tensor:
    """A product of microscaled matrices. They are expanded to 16-bit floats, which an ordinary dot multiplies."""
    lhs, rhs = to_tensor(lhs), to_tensor(rhs)
    formats = [one_of(format or "?", _FORMATS, "format for tl.dot_scaled") for format in (lhs_format, rhs_format)]
    if len(lhs.shape) < 2 or len(rhs.shape) < 2 or out_dtype is not float32:
        raise error("tl.dot_scaled multiplies two matrices into float32")
    element, fast_math = float16 if "fp16" in formats else bfloat16, static_flag(fast_math, "fast_math")
    a = _scaled(_decoded(lhs, formats[0], static_flag(lhs_k_pack, "lhs_k_pack")), lhs_scale, fast_math)
    b = _scaled(_decoded(trans(rhs), formats[1], static_flag(rhs_k_pack, "rhs_k_pack")), rhs_scale, fast_math)
    return dot(cast(a, element), trans(cast(b, element)), acc, out_dtype=float32)
