"""The rules that every builtin shares: literal types, promotion, casts, broadcasting, argument checks."""

from collections.abc import Collection

from kathpy import limits
from kathpy.bir.types import I64, Shape
from kathpy.frontend.constants import as_tuple, constexpr
from kathpy.frontend.context import builder, error
from kathpy.frontend.dtypes import bfloat16, dtype, float16, float32, float64, int1, int32, int64, uint32, uint64
from kathpy.frontend.tensor import describe, static, tensor

_INTEGER_LITERALS = [(t, t.get_int_min_value(), t.get_int_max_value()) for t in (int32, uint32, int64, uint64)]
_SMALLEST_SINGLE, _LARGEST_SINGLE = 2.0**-126, (2 - 2.0**-23) * 2.0**127
CONSTEXPR_HINT = "annotate the parameter or variable as `name: tl.constexpr`; a plain assignment makes a run-time value"


# Literals

def as_number(value: object) -> float:
    if not isinstance(value, (int, float)):
        hint = "test for it first, with `if x is not None:`" if value is None else ""
        raise error(f"expected a tensor or a number, not {describe(value)}", hint)
    return value


def literal_type(value: object) -> dtype:
    number = as_number(value)
    if isinstance(number, bool):
        return int1
    if isinstance(number, int):
        for element, low, high in _INTEGER_LITERALS:
            if low <= number <= high:
                return element
        raise error(f"the integer {describe(number)} does not fit in 64 bits", "write it as a float")
    is_beyond_single = 0 < abs(number) < _SMALLEST_SINGLE or _LARGEST_SINGLE < abs(number) < float("inf")
    return float64 if is_beyond_single else float32


def constant(number: float, element: dtype, shape: Shape = ()) -> tensor:
    return tensor(builder().const(element.bir.shaped(shape), bool(number) if element is int1 else number), element)


def to_tensor(x: object) -> tensor:
    if isinstance(x, tensor):
        return x
    return to_tensor(x.value) if isinstance(x, constexpr) else constant(as_number(x), literal_type(x))


def to_literal(x: object) -> object:
    """A number as a tensor that remembers it. Anything else is returned as it is, tuples item by item."""
    if isinstance(x, (int, float)):
        return tensor(to_tensor(x).handle, literal_type(x), is_literal=True)
    if isinstance(x, tuple):
        return tuple.__new__(type(x), [to_literal(item) for item in x])
    return x


def adopts(number: object, element: dtype) -> bool:
    """Whether a Python number is weak beside `element`: of the same kind or a lower one."""
    if isinstance(number, float):
        return element.floating
    return isinstance(number, int) and not element.pointer and (element is not int1 or isinstance(number, bool))


def is_in_range(number: float, element: dtype) -> bool:
    return not element.integer or element.get_int_min_value() <= number <= element.get_int_max_value()


# Promotion

def promote(a: dtype, b: dtype, divides: bool = False) -> dtype:
    """The type in which two tensors meet. Division is never done in a narrow float."""
    if a.pointer or b.pointer:
        if a is not b:
            raise error(f"cannot combine {a} with {b}", "cast a pointer with .to(tl.int64) to compute on its address")
        return a
    if a.integer and b.integer:
        if a.signed == b.signed:
            return a if a.primitive_bitwidth > b.primitive_bitwidth else b
        if divides:
            raise error(f"dividing {a} by {b} mixes signed and unsigned integers",
                        "cast one of them with .to()")
        signed, unsigned = (a, b) if a.signed else (b, a)
        return unsigned if unsigned.primitive_bitwidth >= signed.primitive_bitwidth else signed
    if a is float64 or b is float64:
        return float64
    if a is float32 or b is float32 or divides:
        return float32
    if a is b:
        return a
    if a is float16 or b is float16 or (a.is_fp8() and b.is_fp8()):
        return float16
    if a is bfloat16 or b is bfloat16:
        return float32
    raise error(f"cannot combine {a} with {b}", "cast the 8-bit float with .to(tl.float32) first")


def _fitted(number: float, element: dtype) -> tensor:
    if not is_in_range(number, element):
        raise error(f"the scalar {describe(number)} is out of range for type {element}",
                    "a literal takes the type of the tensor beside it; cast that to a wider or signed type")
    return constant(number, element)


def unify_pair(x: object, y: object, *, divides: bool = False) -> tuple[tensor, tensor]:
    """Two operands in one type and shape. A Python number takes the type of a tensor beside it if it can."""
    if isinstance(x, tensor) and isinstance(y, tensor):
        if x.dtype is not y.dtype or divides:
            element = promote(x.dtype, y.dtype, divides)
            x, y = cast(x, element), cast(y, element)
        return broadcast_pair(x, y)
    x, y = (z.value if isinstance(z, constexpr) else z for z in (x, y))
    a, b = (z.dtype if isinstance(z, tensor) else literal_type(z) for z in (x, y))
    if isinstance(x, tensor) and adopts(y, a):
        b = a
    elif isinstance(y, tensor) and adopts(x, b):
        a = b
    element = promote(a, b, divides)
    return broadcast_pair(*[cast(z, element) if isinstance(z, tensor) else _fitted(as_number(z), element)
                            for z in (x, y)])


def unify(*operands: object) -> list[tensor]:
    """Any number of operands in one type and shape."""
    widest = next((x for x in operands if isinstance(x, tensor)), operands[0])
    for x in operands:
        widest = unify_pair(widest, x)[0]
    return [unify_pair(x, widest)[0] for x in operands]


def widen_bfloat16(x: object) -> tensor:
    x = to_tensor(x)
    return cast(x, float32) if x.dtype is bfloat16 else x


def widen_to_32_bits(x: tensor) -> tensor:
    return cast(x, float32 if x.dtype.floating else int32) if x.dtype.primitive_bitwidth < 32 else x


# Casts

def cast(x: object, element: dtype, rounding: str | None = None) -> tensor:
    x = to_tensor(x)
    source, value, b = x.dtype, x.handle, builder()
    if source is element:
        return x
    if element is int1:
        wide = cast(x, int64 if source.pointer else float32 if source.is_fp8() else source).handle
        return tensor(b.ne(wide, 0), int1)
    if source.pointer or element.pointer:
        if source.floating or element.floating or (element.integer and element.primitive_bitwidth != 64):
            raise error(f"cannot cast {source} to {element}", "a pointer converts to and from 64-bit integers only")
        value = b.resize(value, I64, source.signed) if source.integer else value
        return tensor(b.cast("bitcast", value, element.bir), element)
    if source.integer and element.integer:
        return tensor(b.resize(value, element.bir, source.signed), element)
    is_narrow_float = source.floating and source.primitive_bitwidth < 32
    if (is_narrow_float and element is not float32) or (source.integer and element.is_fp8()):
        return cast(cast(x, float32), element, rounding)
    if source.integer:
        return tensor(b.cast("sitofp" if source.signed else "uitofp", value, element.bir), element)
    if element.integer:
        return tensor(b.cast("fptosi" if element.signed else "fptoui", value, element.bir), element)
    return tensor(b.cast("fcast", value, element.bir, "rtz" if rounding == "rtz" else None), element)


def bitcast(x: tensor, element: dtype) -> tensor:
    if x.dtype.pointer or element.pointer:
        return cast(x, element)
    if x.dtype.primitive_bitwidth != element.primitive_bitwidth:
        raise error(f"cannot bitcast {x.dtype} ({x.dtype.primitive_bitwidth} bits) "
                    f"to {element} ({element.primitive_bitwidth} bits)", "pick a type of the same width")
    return tensor(builder().cast("bitcast", x.handle, element.bir), element)


# Shapes

def reshape(x: tensor, shape: Shape) -> tensor:
    if x.shape == shape:
        return x
    return tensor(builder().reshape(x.handle, shape) if x.shape else builder().splat(x.handle, shape), x.dtype)


def broadcast_to(x: tensor, shape: Shape) -> tensor:
    if x.shape == shape:
        return x
    if not x.shape:
        return tensor(builder().splat(x.handle, shape), x.dtype)
    padded = (1,) * (len(shape) - len(x.shape)) + x.shape
    if len(padded) != len(shape) or any(old not in (1, new) for old, new in zip(padded, shape)):
        raise error(f"cannot broadcast shape {list(x.shape)} to {list(shape)}",
                    "each axis must have that length already, or length 1")
    return tensor(builder().broadcast(reshape(x, padded).handle, shape), x.dtype)


def common_shape(a: Shape, b: Shape) -> Shape:
    if a == b or not a or not b:
        return a or b
    pairs = list(zip((1,) * (len(b) - len(a)) + a, (1,) * (len(a) - len(b)) + b))
    if any(m != n and m != 1 and n != 1 for m, n in pairs):
        raise error(f"shapes {list(a)} and {list(b)} do not broadcast",
                    "each axis must match or have length 1; x[:, None] adds such an axis")
    return within_limit(tuple([max(pair) for pair in pairs]))


def broadcast_pair(x: tensor, y: tensor) -> tuple[tensor, tensor]:
    if x.shape == y.shape:
        return x, y
    shape = common_shape(x.shape, y.shape)
    return broadcast_to(x, shape), broadcast_to(y, shape)


def broadcast_all(*operands: object) -> list[tensor]:
    tensors = [to_tensor(x) for x in operands]
    shape: Shape = ()
    for x in tensors:
        shape = common_shape(shape, x.shape)
    return [broadcast_to(x, shape) for x in tensors]


def within_limit(shape: Shape) -> Shape:
    if len(shape) > limits.TILE_RANK:
        raise error(f"a tile of {len(shape)} axes passes the limit of {limits.TILE_RANK} axes")
    count = 1
    for length in shape:
        count *= length
    if count > limits.TILE_ELEMENTS:
        raise error(f"a tile of shape {list(shape)} passes the limit of {limits.TILE_ELEMENTS} elements",
                    "use a smaller block, and loop over it")
    return shape


# Compile-time arguments

def static_int(value: object, what: str) -> int:
    value = static(value)
    if not isinstance(value, int):
        hint = CONSTEXPR_HINT if isinstance(value, tensor) else "use // to divide" if isinstance(value, float) else ""
        raise error(f"{what} must be a constexpr integer, not {describe(value)}", hint)
    return int(value)


def static_flag(value: object, what: str) -> bool:
    if isinstance(value, tensor) and value.handle.kind != "const":
        raise error(f"{what} must be a constexpr, not {describe(value)}", CONSTEXPR_HINT)
    return bool(value)


def static_ints(values: object, what: str) -> tuple[int, ...]:
    return tuple([static_int(value, what) for value in as_tuple(values)])


def static_shape(lengths: object, user: str) -> Shape:
    shape = static_ints(lengths, f"each length in the shape of {user}")
    for length in shape:
        if length < 1 or length & length - 1:
            hint = f"use {describe(1 << (length - 1).bit_length())} and mask the extra elements" if length > 0 else ""
            raise error(f"{user} needs each length to be a power of 2, not {describe(length)}", hint)
    return within_limit(shape)


def static_axis(axis: object, rank: int, user: str) -> int:
    axis = static_int(axis, f"the axis of {user}")
    if not -rank <= axis < rank:
        raise error(f"invalid axis {describe(axis)} in {user}, for a tensor of rank {rank}",
                    f"use an axis from {-rank} to {rank - 1}" if rank else "a scalar has no axes")
    return int(axis % rank)


def static_dtype(value: object, user: str) -> dtype:
    if not isinstance(value, dtype) or value.name == "void":
        raise error(f"{user} needs a type such as tl.float32, not {describe(value)}")
    return value.scalar


def one_of(value: object, choices: Collection[str], what: str) -> str:
    """An option given as a string. None, False and "" stand for the first choice."""
    if value is None or (isinstance(value, (str, int)) and not value):
        return next(iter(choices))
    if not isinstance(value, str) or value not in choices:
        raise error(f"{describe(value)} is not a valid {what}",
                    f"choose from {', '.join(repr(choice) for choice in choices if choice)}")
    return value


def as_mask(mask: object) -> tensor:
    mask = to_tensor(mask)
    if mask.dtype is not int1:
        raise error(f"a mask must be boolean, not {mask.dtype}", "compare it with zero: `mask != 0`")
    return mask


def as_condition(x: tensor) -> tensor:
    """A tensor as the scalar boolean that `if` and `while` need."""
    if x.numel > 1:
        raise error(f"the truth of {describe(x)} is ambiguous",
                    "use tl.where to choose per element, or reduce the tile with tl.max or tl.min")
    return cast(reshape(x, ()), int1)
