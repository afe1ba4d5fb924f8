"""The passes from tile BIR to the lane BIR that a CPU back end takes."""

from collections.abc import Callable

from kathpy.backends.cpu.lower import lower
from kathpy.backends.cpu.passes.prepare import prepare
from kathpy.backends.cpu.passes.simplify import simplify, sink_stores
from kathpy.bir.expand import expand
from kathpy.bir.expand.interleave import interleave
from kathpy.bir.ir import CONTROL, Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.driver.back_ends import cpu_back_end
from kathpy.driver.passes import Pass
from kathpy.lazy import lazy
from kathpy.options import Options
from kathpy.target import Target

# Only some kernels have what their rows need.
reduce_early = lazy("backends.cpu.passes.accumulators:reduce_early")
batch = lazy("backends.cpu.passes.batch:batch")
unroll_stencils = lazy("backends.cpu.passes.stencils:unroll_stencils")
split_columns = lazy("backends.cpu.passes.columns:split_columns")
order_grid = lazy("backends.cpu.passes.grid_order:order_grid")
orient = lazy("backends.cpu.passes.orient:orient")
privatise = lazy("backends.cpu.passes.privatise:privatise")
regroup = lazy("backends.cpu.passes.simplify:regroup")
widen = lazy("backends.cpu.passes.batch:widen")
pack_lanes: Callable[..., Function] = lazy("bir.expand.packed:pack_lanes")
carry = lazy("bir.passes.carry:carry")
fuse_sums: Callable[..., Function] = lazy("bir.passes.fuse:fuse_sums")


def _is_on_a_plane(op: Value) -> bool:
    return op.has("access") and len(op.pointer.type.shape) > 1


def _may_be_column(op: Value) -> bool:
    """Whether it is an access of few elements, or multiplies places by a stride."""
    if op.has("access"):
        return op.pointer.type.count <= 16
    return op.kind == "mul" and op.type.is_int and bool(op.type.shape)


def _carry(function: Function, target: Target, options: Options) -> Function:
    carried = carry(function)
    return function if carried is function else prune(carried)


def _fuse_sums(function: Function, target: Target, options: Options) -> Function:
    return fuse_sums(function, options.fuse_multiply_add and target.has("fma"))


def _lower(function: Function, target: Target, options: Options) -> Function:
    return prune(lower(function, target, options, cpu_back_end(target).native(target)))


def _pack_lanes(function: Function, target: Target, options: Options) -> Function:
    lanes = target.lanes(32)
    if all(value.type.count <= lanes for op in function.body.walk() for value in (op, *op.args)):
        return function
    return pack_lanes(function, cpu_back_end(target).native(target), lanes)


def _legalise(function: Function, target: Target, options: Options) -> Function:
    return prune(expand(function, cpu_back_end(target).native(target)))


def _interleave(function: Function, target: Target, options: Options) -> Function:
    return interleave(function, target.vector_registers, operands_in_memory=target.traits.has_memory_operands)


PASSES = [
    Pass("tile", "the kernel as the frontend made it", is_stage=True),
    Pass("prune", "drop what nothing reads", lambda function, *_: prune(function)),
    Pass("carry", "carry a scalar through a loop instead of a tile", _carry, is_optional=True, is_stage=True,
         needs=lambda op: op.kind in CONTROL),
    Pass("simplify", "use cheaper ops for maxima, narrow indices and short choices between tiles",
         lambda function, *_: simplify(function), is_optional=True),
    Pass("grid-order", "let programs follow each other along the axis of the grid that is nearest in memory",
         lambda function, *_: order_grid(function), is_optional=True,
         needs=lambda op: op.kind == "program_id" and op.axis > 0),
    Pass("batch", "make neighbouring programs an axis, where their tiles are tiny or are columns",
         lambda function, *_: batch(function), is_optional=True, needs=_may_be_column),
    Pass("columns", "take rows of two or four elements apart into columns",
         lambda function, *_: split_columns(function), is_optional=True,
         needs=lambda op: _is_on_a_plane(op) and op.pointer.type.shape[-1] in (2, 4)),
    Pass("orient", "put the axis last along which vectors cost least",
         lambda function, target, _: orient(function, target), is_optional=True,
         needs=_is_on_a_plane),
    Pass("accumulators", "reduce inside a loop instead of carrying a tile to a reduction after it",
         lambda function, *_: reduce_early(function), is_optional=True, needs=lambda op: op.kind == "for"),
    Pass("stencils", "write out the loops over a small window", lambda function, *_: unroll_stencils(function),
         is_optional=True, needs=lambda op: op.kind == "for" and op.stop.kind == "const"),
    Pass("privatise", "sum in private what all programs add atomically to one place, and add that once a thread",
         lambda function, *_: privatise(function), is_optional=True, needs=lambda op: op.kind == "atomic"),
    Pass("widen", "run neighbouring programs as one, with longer tiles", lambda function, *_: widen(function),
         is_optional=True, needs=lambda op: op.kind == "iota" and op.type.count <= 512),
    Pass("regroup", "add up the terms of an address that a row shares first",
         lambda function, *_: regroup(function), is_optional=True, needs=_is_on_a_plane),
    Pass("fuse-sums", "fold a sum into the product that feeds it", _fuse_sums,
         needs=lambda op: op.kind == "dot" or (op.kind == "mul" and op.type.is_float)),
    Pass("stream-dots", "read the weights of a dot of few rows once, in place",
         lazy("backends.cpu.dot.streaming:stream_dots"), is_optional=True,
         needs=lambda op: op.has("product") or op.kind == "reduce"),
    Pass("prepare", "choose the fastest form of each access and reduction",
         lambda function, _, options: prepare(function, options)),
    Pass("pack-dots", "give each dot operands that its register blocks can read",
         lazy("backends.cpu.dot.packing:pack_operands"), needs=lambda op: op.has("product")),
    Pass("sink-stores", "move stores down past arithmetic, and next to each other",
         lambda function, *_: sink_stores(function), is_optional=True),
    Pass("plan", "what the next pass will store, read in place, trim and prefetch",
         show=lazy("backends.cpu.plan.report:print_plan")),
    Pass("lower", "turn tiles into vector loops", _lower, is_stage=True),
    Pass("pack-lanes", "keep integers of 8 and 16 bits side by side in words", _pack_lanes, is_optional=True),
    Pass("legalise", "rewrite what the target lacks as what it has", _legalise),
    Pass("interleave", "alternate the instructions of independent vectors", _interleave, is_optional=True),
    Pass("expand", "the legal code that instruction selection takes", is_stage=True),
]

# Choices inside those passes that can be switched off too.
SWITCHES = {
    "vectors": "compute several elements at once",
    "runs": "move a run of evenly spaced elements together, instead of computing each one's address",
    "direct": "read the user's memory from the loop that needs it, instead of viewing or copying a whole tile",
    "segments": "cut a flat index into rows where it is divided by a width",
    "tables": "find where short rows start, and whether they are masked, in vectors beforehand",
    "edges": "keep masks out of a row's main loop",
    "unroll": "write out a short row of constant length without a loop",
    "pairs": "make stores of alternate elements as one",
    "patterns": "read a constant pattern of places by loads and permutes",
    "in-place": "use the user's memory where it is, instead of a copy in scratch",
    "trim": "skip the part of a tile that a mask throws away",
    "fuse": "write several tiles from one loop",
    "reuse": "update a carried tile in its own buffer",
    "prefetch": "fetch the next tile while computing on this one",
    "quotients": "divide a row by one float through its reciprocal and an exact correction",
    "wide-atomics": "add several consecutive floats in one compare-and-swap",
    "look-first": "skip an atomic minimum or maximum that a load shows to change nothing",
    "narrow-dots": "multiply bf16 and int8 by instructions that sum several products in each lane",
    "matrix-unit": "multiply bf16 and int8 tiles on the CPU's matrix unit",
    "queue": "keep sums in the matrix unit across several trips of a loop",
    "dot-ends": "let a dot start its sums from a constant, and write them straight to where they are stored",
    "panel-cache": "keep a dot's packed operand for the next programs on the same core",
    "panels": "copy a dot's right operand into strips one register block wide",
}
