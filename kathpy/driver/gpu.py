"""The passes from tile BIR to the per-thread BIR that a GPU back end takes."""

from kathpy.backends.gpu.hardware import Hardware
from kathpy.backends.gpu.lower import lower, thread_count
from kathpy.backends.gpu.passes.barriers import place_barriers
from kathpy.backends.gpu.passes.dots import fit_dots
from kathpy.backends.gpu.passes.indices import simplify_indices, unroll_shuffles
from kathpy.backends.gpu.roles.overlap import take_turns
from kathpy.backends.gpu.roles.specialise import specialise
from kathpy.bir.expand import expand
from kathpy.bir.ir import Function
from kathpy.bir.passes.carry import carry
from kathpy.bir.passes.fuse import fuse_sums
from kathpy.bir.passes.prune import prune
from kathpy.driver.back_ends import gpu_back_end
from kathpy.driver.passes import Pass
from kathpy.options import Options
from kathpy.target import Target


def _hardware(target: Target) -> Hardware:
    return gpu_back_end(target).hardware(target)


def _fuse(function: Function, target: Target, options: Options) -> Function:
    return fuse_sums(function, options.fuse_multiply_add, fp8_dots=not _hardware(target).has_imprecise_fp8)


def _unroll(function: Function, target: Target, options: Options) -> Function:
    return unroll_shuffles(function, thread_count(function, _hardware(target), options))


def _legalise(function: Function, target: Target, options: Options) -> Function:
    return prune(expand(function, gpu_back_end(target).native(target)))


PASSES = [
    Pass("tile", "the kernel as the frontend made it", is_stage=True),
    Pass("prune", "drop what nothing reads", lambda function, *_: prune(function)),
    Pass("carry", "carry a scalar through a loop instead of a tile",
         lambda function, *_: prune(carry(function)), is_optional=True, is_stage=True),
    Pass("fuse-sums", "fold a sum into the product that feeds it", _fuse),
    Pass("unroll-shuffles", "write out the steps of a small sort", _unroll, is_optional=True,
         needs=lambda op: op.kind == "gather"),
    Pass("simplify-indices", "divide and compare more cheaply, by the ranges of the operands",
         lambda function, *_: simplify_indices(function), is_optional=True),
    Pass("fit-dots", "give dots the types that matrix instructions take",
         lambda function, target, _: fit_dots(function, _hardware(target)), needs=lambda op: op.kind == "dot"),
    Pass("specialise", "give the loads that feed dots to a warp group of their own",
         lambda function, target, options: specialise(function, _hardware(target), options), is_optional=True),
    Pass("threads", "spread tiles over the threads of a program",
         lambda function, target, options: prune(lower(function, _hardware(target), options))),
    Pass("barriers", "make threads wait where they share memory", lambda function, *_: place_barriers(function)),
    Pass("take-turns", "let two warp groups alternate at the matrix units", lambda function, *_: take_turns(function),
         is_optional=True),
    Pass("lower", "the code of one thread", is_stage=True),  # the last three rows together are a CPU's "lower"
    Pass("legalise", "rewrite what the target lacks as what it has", _legalise),
    Pass("expand", "what instruction selection takes", is_stage=True),
]

# Choices inside those passes that can be switched off too.
SWITCHES = {
    "pipeline": "start the loads of a GPU's loop some trips early",
    "boxes": "move a tile that is a box of memory by TMA",
    "defer-dots": "run the last dot of one trip during the softmax of the next",
}
