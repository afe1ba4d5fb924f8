"""Join the values that reach one point along two paths.

A value may be a tensor, a constant, or a tuple or composite of those. Its tensors flow through the
BIR op; its constants must agree, or else be numbers, which then become tensors.
"""

from collections.abc import Callable, Iterator, Sequence

from kathpy.bir.ir import Block, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.frontend.constants import same_kind
from kathpy.frontend.context import builder, current
from kathpy.frontend.semantics import adopts, constant, is_in_range, unify_pair
from kathpy.frontend.tensor import Composite, tensor

UNUSED: object = object()  # the value along a path that never reads it
_CHEAP_ARM = 4  # scalar ops that cost less than a branch


class Mismatch(Exception):
    """Two values that cannot share a variable."""


def tensors_in(value: object) -> list[tensor]:
    if isinstance(value, tensor):
        return [value]
    if isinstance(value, Composite):
        value = value._parts()
    return [leaf for part in value for leaf in tensors_in(part)] if isinstance(value, tuple) else []


def with_tensors(values: tuple[object, ...], replace: Callable[[tensor], tensor]) -> tuple[object, ...]:
    """`values` with each of their tensors replaced, in order."""
    def replaced(value: object) -> object:
        if isinstance(value, Composite):
            return value._with_parts(with_tensors(value._parts(), replace))
        if isinstance(value, tuple):
            return with_tensors(value, replace)
        return replace(value) if isinstance(value, tensor) else value

    return same_kind(values, map(replaced, values))


def with_handles(values: tuple[object, ...], handles: Iterator[Value]) -> tuple[object, ...]:
    """`values` with the next of `handles` in each of their tensors."""
    return with_tensors(values, lambda x: x if (handle := next(handles)) is x.handle else tensor(handle, x.dtype))


def align(x: object, y: object) -> tuple[object, object]:
    """`x` and `y` with the same structure, types and constants. Raises Mismatch if that cannot be."""
    if x is y or x is UNUSED or y is UNUSED:
        return x, y
    if isinstance(x, tensor) or isinstance(y, tensor):
        first, second = _beside(x, y), _beside(y, x)
        if first.dtype is second.dtype and first.shape == second.shape:
            return first, second
    elif isinstance(x, (int, float)) and isinstance(y, (int, float)):
        return (x, y) if repr(x) == repr(y) else unify_pair(x, y)
    elif isinstance(x, tuple) and isinstance(y, tuple):
        if len(x) == len(y):
            return _align_parts(x, y)
    elif isinstance(x, Composite):
        if isinstance(y, Composite) and type(x) is type(y):
            parts = _align_parts(x._parts(), y._parts())
            return x._with_parts(parts[0]), y._with_parts(parts[1])
    elif x == y:
        return x, y
    raise Mismatch


def _align_parts(x: tuple[object, ...], y: tuple[object, ...]) -> tuple[tuple[object, ...], tuple[object, ...]]:
    pairs = [align(*pair) for pair in zip(x, y)]
    return same_kind(x, [pair[0] for pair in pairs]), same_kind(x, [pair[1] for pair in pairs])


def _beside(value: object, other: object) -> tensor:
    """A number takes the type and shape of the tensor on the other path, if it fits."""
    if isinstance(value, tensor):
        return value
    assert isinstance(other, tensor)
    if not isinstance(value, (int, float)) or not adopts(value, other.dtype) or not is_in_range(value, other.dtype):
        raise Mismatch
    return constant(value, other.dtype, other.shape)


def join(condition: Value, arms: Sequence[Block], pairs: Sequence[tuple[object, object]]) -> list[object]:
    """End an `if` whose arms are built, and give the value of each aligned pair after it."""
    b = builder()
    structure = tuple([y if x is UNUSED else x for x, y in pairs])
    handles = [pair for x, y in pairs for pair in _handle_pairs(x, y)]
    differing = [pair for pair in handles if pair[0] is not pair[1]]
    if _worth_selects(arms, differing):
        for arm in arms:
            for op in arm.ops:
                op.block = b.block
            b.block.ops += arm.ops
        results = iter([b.select(condition, *pair) for pair in differing])
    else:
        for index, arm in enumerate(arms):
            with b.inside(arm):
                b.finish([pair[index] for pair in differing])
        results = iter(b.emit_many("if", [pair[0].type for pair in differing], (condition,), None, arms))
    return list(with_handles(structure, (x if x is y else next(results) for x, y in handles)))


def _handle_pairs(x: object, y: object) -> list[tuple[Value, Value]]:
    if x is UNUSED:
        return [(_filler(leaf.handle), leaf.handle) for leaf in tensors_in(y)]
    if y is UNUSED:
        return [(leaf.handle, _filler(leaf.handle)) for leaf in tensors_in(x)]
    return [(first.handle, second.handle) for first, second in zip(tensors_in(x), tensors_in(y))]


def _filler(kept: Value) -> Value:
    """What an arm yields where nothing will read it: the other arm's value if that is in scope, and else zero."""
    return kept if kept.block is None or kept.block.is_open else builder().const(kept.type, 0)


def _worth_selects(arms: Sequence[Block], results: list[tuple[Value, Value]]) -> bool:
    """Whether to run both arms: always inside a combiner, which is vectorised, and elsewhere for a few scalars."""
    ops = arms[0].ops + arms[1].ops
    if any(OPS[op.kind].effect != PURE for op in ops):
        return False
    if current().prefers_selects:
        return True
    return len(ops) <= _CHEAP_ARM and not any(value.type.shape for value in ops + [pair[0] for pair in results])
