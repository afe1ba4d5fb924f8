"""`tl.map_elementwise`: a function of scalars, applied to whole tiles if its ops allow, and else in a loop."""

from collections.abc import Callable, Sequence

from kathpy.bir.ir import Block, Value
from kathpy.bir.ops import OPS
from kathpy.bir.types import I32
from kathpy.frontend.builtins.arithmetic import where
from kathpy.frontend.builtins.reduce import jit_function, scalar_block
from kathpy.frontend.builtins.shapes import arange, gather, indices
from kathpy.frontend.constants import as_tuple
from kathpy.frontend.context import builder, builtin, error
from kathpy.frontend.dtypes import int32
from kathpy.frontend.semantics import broadcast_all, constant, reshape, static_int
from kathpy.frontend.tensor import tensor


@builtin
def map_elementwise(scalar_fn: object, *args: object, pack: int = 1) -> object:
    """Call a function of scalars, which may branch, on each element or on each `pack` of them."""
    function, pack = jit_function(scalar_fn, "tl.map_elementwise"), static_int(pack, "pack")
    inputs = broadcast_all(*args)
    if not inputs or pack < 1 or inputs[0].numel % pack:
        raise error("tl.map_elementwise needs at least one tensor, whose size is a multiple of `pack`")
    shape = inputs[0].shape
    if pack > 1:
        starts = arange(0, inputs[0].numel // pack) * pack
        inputs = [gather(reshape(x, (x.numel,)), starts + lane, 0) for x in inputs for lane in range(pack)]
    block, results, is_tuple = scalar_block(function, inputs)
    if len(results) % pack or any(x.shape for x in results):
        raise error(f"the function of tl.map_elementwise must return scalars, {pack} for each output")
    if all(OPS[op.kind].meaning for op in block.ops):
        outputs = _widened(block, inputs, results)
    else:
        outputs = _one_at_a_time(function, inputs, results)
    if pack > 1:
        outputs = [_interleaved(outputs[start:start + pack]) for start in range(0, len(outputs), pack)]
    outputs = [reshape(x, shape) for x in outputs]
    return tuple(outputs) if is_tuple else outputs[0]


def _widened(block: Block, inputs: Sequence[tensor], results: Sequence[tensor]) -> list[tensor]:
    """Repeat a block of elementwise ops on whole tiles."""
    b, shape = builder(), inputs[0].shape
    tiles = {param: x.handle for param, x in zip(block.params, inputs)}
    for op in block.ops:
        args = tuple([tiles.get(arg) or b.splat(arg, shape) for arg in op.args])
        tiles[op] = args[0] if op.kind == "hint" else b.emit(op.kind, op.type.shaped(shape), args, op.attr)
    return [tensor(tiles.get(x.handle) or b.splat(x.handle, shape), x.dtype) for x in results]


def _one_at_a_time(function: Callable[..., object], inputs: Sequence[tensor],
                   results: Sequence[tensor]) -> list[tensor]:
    """Loop over the elements, for a function with loops or memory accesses of its own."""
    b, count = builder(), inputs[0].numel
    vectors = [reshape(x, (count,)) for x in inputs]

    def step(counter: Value, *filled: Value) -> list[Value]:
        index = tensor(counter, int32)
        result = function(*[reshape(gather(x, reshape(index, (1,)), 0), ()) for x in vectors])
        here = arange(0, count) == index
        return [where(here, new, tensor(old, like.dtype)).handle
                for new, old, like in zip(as_tuple(result), filled, results)]

    empty = [constant(0, x.dtype, (count,)).handle for x in results]
    return [tensor(handle, x.dtype) for handle, x in zip(b.loop(b.const(I32, 0), count, 1, empty, step), results)]


def _interleaved(lanes: Sequence[tensor]) -> tensor:
    result, position = lanes[0][:, None], indices((1, len(lanes)), 1)
    for index, lane in enumerate(lanes[1:], 1):
        result = where(position == index, lane[:, None], result)
    return result
