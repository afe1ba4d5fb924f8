"""Making tiles, and moving their elements about."""

from kathpy.bir.types import I32, Shape
from kathpy.frontend import semantics
from kathpy.frontend.constants import as_tuple, unwrap
from kathpy.frontend.context import builder, builtin, error
from kathpy.frontend.dtypes import int32
from kathpy.frontend.semantics import (
    broadcast_pair,
    cast,
    constant,
    static_axis,
    static_dtype,
    static_int,
    static_ints,
    static_shape,
    to_tensor,
    unify_pair,
    within_limit,
)
from kathpy.frontend.tensor import describe, method, tensor


def _spread(args: tuple[object, ...]) -> tuple[object, ...]:
    """Lengths or axes, given one by one or as a tuple."""
    return args[0] if len(args) == 1 and isinstance(args[0], tuple) else args


def _grid_query(kind: str, axis: object) -> tensor:
    axis = static_int(axis, f"the axis of tl.{kind}")
    if axis not in (0, 1, 2):
        raise error(f"tl.{kind} has no axis {describe(axis)}", "a grid's axes are 0, 1 and 2")
    return tensor(builder().emit(kind, I32, (), axis), int32)


@builtin
def program_id(axis: int) -> tensor:
    return _grid_query("program_id", axis)


@builtin
def num_programs(axis: int) -> tensor:
    return _grid_query("num_programs", axis)


@builtin
def arange(start: int, end: int) -> tensor:
    """The integers from `start` up to `end`, as int32."""
    start, end = static_int(start, "the start of tl.arange"), static_int(end, "the end of tl.arange")
    if end <= start:
        raise error(f"tl.arange needs its end ({describe(end)}) to be greater than its start ({describe(start)})")
    shape = static_shape(end - start, "tl.arange")
    if start < -2**31 or end > 2**31:
        raise error("tl.arange must fit in int32", "add the start afterwards: start + tl.arange(0, length)")
    b = builder()
    return tensor(b.add(b.emit("iota", I32.shaped(shape)), start), int32)


def indices(shape: Shape, axis: int) -> tensor:
    """Each position along one axis, ready to broadcast against `shape`."""
    return semantics.reshape(arange(0, shape[axis]), tuple([n if i == axis else 1 for i, n in enumerate(shape)]))


def _filled(shape: object, value: object, dtype: object, user: str) -> tensor:
    shape, element = static_shape(shape, user), static_dtype(dtype, user)
    if isinstance(value, (int, float)):
        if element.integer and isinstance(value, float) and not value.is_integer():
            raise error(f"{user} cannot fill a tile of {element} with {value}")
        return constant(value, element, shape)
    value = to_tensor(value)
    if value.numel != 1:
        raise error(f"{user} needs a scalar, not {describe(value)}", "use tl.broadcast_to to repeat a tile")
    return semantics.broadcast_to(cast(semantics.reshape(value, ()), element), shape)


@builtin
def full(shape: object, value: object, dtype: object) -> tensor:
    return _filled(shape, value, dtype, "tl.full")


@builtin
def zeros(shape: object, dtype: object) -> tensor:
    return _filled(shape, 0, dtype, "tl.zeros")


@builtin
def zeros_like(input: object) -> tensor:
    x = to_tensor(input)
    return constant(0, x.dtype, x.shape)


@builtin
def broadcast(input: object, other: object) -> tuple[tensor, tensor]:
    return broadcast_pair(to_tensor(input), to_tensor(other))


@method
def broadcast_to(input: object, *shape: object) -> tensor:
    return semantics.broadcast_to(to_tensor(input), static_shape(_spread(shape), "tl.broadcast_to"))


@method
def reshape(input: object, *shape: object, can_reorder: bool = False) -> tensor:
    """The same elements in row-major order."""
    x, new = to_tensor(input), static_shape(_spread(shape), "tl.reshape")
    if x.handle.type.shaped(new).count != x.numel:
        raise error(f"cannot reshape {list(x.shape)} to {list(new)}: the number of elements differs")
    return semantics.reshape(x, new)


@method
def view(input: object, *shape: object) -> tensor:
    return reshape(input, *shape)


@method
def item(input: object) -> tensor:
    """The one element of a tile, as a scalar."""
    return reshape(input, ())


@method
def ravel(x: object, can_reorder: bool = False) -> tensor:
    return reshape(x, to_tensor(x).numel)


@method
def expand_dims(input: object, axis: object) -> tensor:
    """Insert an axis of length 1 at each given position of the result."""
    x, given = to_tensor(input), static_ints(axis, "the axis of tl.expand_dims")
    rank = len(x.shape) + len(given)
    axes = [static_axis(axis, rank, "tl.expand_dims") for axis in given]
    if len(set(axes)) != len(axes):
        raise error(f"tl.expand_dims is asked for the same axis twice, in {axes}")
    old = iter(x.shape)
    return semantics.reshape(x, within_limit(tuple([1 if axis in axes else next(old) for axis in range(rank)])))


@method
def unsqueeze(x: object, dim: int) -> tensor:
    return expand_dims(x, static_int(dim, "the axis of tl.unsqueeze"))


@method
def squeeze(x: object, dim: int) -> tensor:
    x = to_tensor(x)
    axis = static_axis(dim, len(x.shape), "tl.squeeze")
    if x.shape[axis] != 1:
        raise error(f"tl.squeeze needs an axis of length 1, but axis {axis} of {list(x.shape)} is longer")
    return semantics.reshape(x, x.shape[:axis] + x.shape[axis + 1:])


def _index(x: tensor, index: object) -> tensor:
    index = unwrap(index)
    shape, rest = [], list(x.shape)
    parts = as_tuple(index)
    for position, part in enumerate(parts):
        if part is None:
            shape.append(1)
        elif part is Ellipsis or (isinstance(part, slice) and part.start is part.stop is part.step is None):
            kept = 1 if part is not Ellipsis else len(rest) - sum(later is not None for later in parts[position + 1:])
            shape += rest[:kept]
            del rest[:kept]
        else:
            raise error("unsupported tensor index: only `None`, `:` and `...` may index a tensor",
                        "load through a pointer with tl.load(p + i)" if x.dtype.pointer else
                        "pick elements with tl.gather, tl.split, or tl.sum over a tl.where")
    return semantics.reshape(x, within_limit((*shape, *rest)))


@method
def permute(input: object, *dims: object) -> tensor:
    x, given = to_tensor(input), static_ints(_spread(dims), "each axis of tl.permute")
    rank = len(x.shape)
    order = tuple([axis + rank if axis < 0 else axis for axis in given])
    if sorted(order) != list(range(rank)):
        raise error(f"{list(given)} is not a permutation of the {rank} axes of {list(x.shape)}")
    return tensor(builder().trans(x.handle, order), x.dtype) if rank > 1 else x


@method
def trans(input: object, *dims: object) -> tensor:
    """`permute`, by default of the last two axes."""
    rank = len(to_tensor(input).shape)
    if not dims and rank < 2:
        raise error(f"tl.trans needs at least two axes, not {describe(input)}", "x[:, None] makes a column")
    return permute(input, *(dims or (*range(rank - 2), rank - 1, rank - 2)))


setattr(tensor, "__getitem__", _index)  # noqa: B010
setattr(tensor, "T", property(trans))  # noqa: B010


@builtin
def join(a: object, b: object) -> tensor:
    """Pair the elements of two tensors along a new last axis."""
    a, b = unify_pair(a, b)
    return tensor(builder().emit("join", a.handle.type.shaped(within_limit((*a.shape, 2))), (a.handle, b.handle)),
                  a.dtype)


@method
def split(a: object) -> tuple[tensor, ...]:
    """The inverse of `join`."""
    a = to_tensor(a)
    if a.shape[-1:] != (2,):
        raise error(f"tl.split needs a last axis of length 2, not shape {list(a.shape)}", "reshape the tile first")
    half = a.handle.type.shaped(a.shape[:-1])
    return tuple([tensor(builder().emit("split", half, (a.handle,), index), a.dtype) for index in (0, 1)])


@builtin
def interleave(a: object, b: object) -> tensor:
    pairs = join(a, b)
    return reshape(pairs, (*pairs.shape[:-2], 2 * pairs.shape[-2])) if len(pairs.shape) > 1 else pairs


@builtin
def cat(input: object, other: object, can_reorder: bool = False, dim: int = 0) -> tensor:
    shape = to_tensor(input).shape
    axis = static_axis(dim, len(shape), "tl.cat")
    if to_tensor(other).shape != shape:
        raise error(f"tl.cat needs equal shapes, not {list(shape)} and {list(to_tensor(other).shape)}")
    stacked = permute(join(input, other), *range(axis), len(shape), *range(axis, len(shape)))
    return reshape(stacked, (*shape[:axis], 2 * shape[axis], *shape[axis + 1:]))


@method
def gather(src: object, index: object, axis: int) -> tensor:
    """The elements of `src` at the positions `index` along one axis."""
    src, index = to_tensor(src), to_tensor(index)
    axis = static_axis(axis, len(src.shape), "tl.gather")
    if not index.dtype.integer:
        raise error(f"the index of tl.gather must be an integer tile, not {index.dtype}")
    if len(index.shape) != len(src.shape) or any(
            m != n for other, (m, n) in enumerate(zip(src.shape, index.shape)) if other != axis):
        raise error(f"tl.gather cannot index shape {list(src.shape)} with shape {list(index.shape)}",
                    f"they must agree on every axis but {axis}")
    result = src.handle.type.shaped(index.shape)
    return tensor(builder().emit("gather", result, (src.handle, cast(index, int32).handle), axis), src.dtype)
