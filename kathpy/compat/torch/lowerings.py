"""Operators that become other loops on a CPU than on a GPU, or stay torch's own. Importing this installs them."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from unittest import mock

import sympy
import torch
import torch._inductor.compile_fx
import torch._inductor.kernel.flex.flex_attention
from torch._inductor import decomposition, ir, lowering
from torch._inductor.dependencies import MemoryDep, extract_read_writes
from torch._inductor.fx_passes import post_grad
from torch._inductor.virtualized import V, ops
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._sympy.functions import Max, PythonMod

from kathpy.compat.torch.hooks import Function, instead_of

Index = Sequence[sympy.Expr]

aten = torch.ops.aten
_CAST = torch.ops.prims.convert_element_type.default
_MATMULS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_LEAST_ROWS = 4  # with fewer, casting the weights takes longer than torch's dot products with them
_POOL_BACKWARD = aten.max_pool2d_with_indices_backward.default
_NO_ATOMICS = (torch.int8, torch.uint8, torch.int16)
_SHORT = 32  # elements, of an axis that does not fill a few vectors


@instead_of(lowering, "use_two_step_variance")
def _variance_in_two_passes(original: Function, x: ir.IRNode, *args: object, **kwargs: object) -> object:
    """A second pass costs less than Welford's division for each element."""
    return ir.is_cpu(x) or original(x, *args, **kwargs)


def _short_inner_axis(x: ir.IRNode, axes: Sequence[int]) -> int | None:
    """Of the reduced axes: a short one that is contiguous, and runs on in memory into one that is kept."""
    sizes = V.graph.sizevars
    lengths = [sizes.optimization_hint(length) for length in x.get_size()]
    with mock.patch.object(ir.FlexibleLayout, "allow_indexing", True):
        accesses = extract_read_writes(x.make_loader(), x.get_size())
    for read in accesses.reads:
        if isinstance(read, MemoryDep) and not read.is_indirect():
            strides = sizes.stride_hints(read.index, accesses.range_vars)
            kept = [stride for axis, stride in enumerate(strides) if axis not in axes]
            for axis in axes:
                rows = math.prod(lengths[other] for other in axes if other != axis and strides[other])
                if strides[axis] == 1 and lengths[axis] in kept and lengths[axis] < _SHORT <= rows:
                    return axis
    return None


@instead_of(lowering, "make_reduction")
def _sum_columns_first(original: Callable[..., Function], kind: str, *args: object, **kwargs: object) -> Function:
    """Group norm with channels last sums a few channels of each pixel. Summing over pixels first takes whole rows."""
    usual = original(kind, *args, **kwargs)

    def reduce(x: ir.IRNode, axis: object = None, keepdims: bool = False, **others: object) -> object:
        axes = lowering._validate_reduction_axis(x, axis)
        may_split = ir.is_cpu(x) and len(axes) > 1 and x.get_dtype() in (torch.float32, torch.float64)
        short = _short_inner_axis(x, axes) if may_split else None
        if short is None:
            return usual(x, axis, keepdims, **others)
        columns = original(kind)(x, [each for each in axes if each != short], True)
        result: ir.IRNode = usual(columns, axis, keepdims, **others)
        result.realize()  # or each reader would add the columns again
        return result

    return reduce if kind == "sum" else usual


@instead_of(post_grad, "is_gpu")
def _add_biases_in_the_next_kernel(original: Function, kind: str) -> object:
    """These passes ask only to move a bias out of its matmul, which saves a copy."""
    return kind == "cpu" or original(kind)


@instead_of(ir.Sort, "create")
def _leave_sorts_to_torch(original: Function, device: torch.device, dtypes: Sequence[torch.dtype], *args: object,
                          **kwargs: object) -> object:
    """Inductor's sorting network takes seconds to compile, and then two to nine times as long as torch's sort."""
    return [None] * len(dtypes) if device.type == "cpu" else original(device, dtypes, *args, **kwargs)


@instead_of(lowering, "needs_fallback_due_to_atomic_add_limitations")
def _lacks_atomic_add(original: Function, dtype: torch.dtype) -> object:
    return dtype in _NO_ATOMICS or original(dtype)


@instead_of(lowering, "use_scatter_fallback")
def _scatter_lacks_atomic_add(original: Function, operator: object, reduction: str | None, dtype: torch.dtype,
                              *args: object) -> object:
    return (reduction is not None and dtype in _NO_ATOMICS) or original(operator, reduction, dtype, *args)


@instead_of(ir.Reduction, "_unroll_reduction_fn")
def _short_argmax_in_order(original: Callable[..., Function], element: Function, lengths: Index, kind: str,
                           dtype: torch.dtype) -> Function:
    """As in max pooling. Taken in order, ties need no comparing of positions, which is most of Inductor's code."""
    usual = original(element, lengths, kind, dtype)
    if kind not in ("argmax", "argmin") or not dtype.is_floating_point:
        return usual
    is_no_better = ops.le if kind == "argmax" else ops.ge
    places = list(itertools.product(*(map(sympy.Integer, range(length)) for length in lengths)))

    def position_of_best(index: Index) -> object:
        best, *others = (element(index, place) for place in places)
        if isinstance(best, tuple):  # positions come with the values, in any order
            return usual(index)
        position = ops.constant(0, torch.int32)
        for number, value in enumerate(others, 1):
            wins = ops.logical_and(ops.logical_not(is_no_better(value, best)), ops.eq(best, best))  # or the first NaN
            best, position = ops.where(wins, value, best), ops.where(wins, ops.constant(number, torch.int32), position)
        return ops.to_dtype(position, torch.int64)

    return position_of_best


@instead_of(lowering, "_pool_offsets_to_indices")
def _keep_pooled_indices_inside(original: Function, offsets: ir.IRNode, window: Index, size: Index,
                                place_of: Callable[[Index, Index], Index]) -> object:
    """In a window that is all -inf the padding wins. Torch names the first real element, and its backward needs one."""

    def real_place(index: Index, offset: Index) -> Index:
        firsts, seconds = place_of(index, [0] * len(window)), place_of(index, [1] * len(window))
        return [Max(place, PythonMod(first, second - first))
                for place, first, second in zip(place_of(index, offset), firsts, seconds)]

    return original(offsets, window, size, real_place)


def _keep_pool_backward_whole(original: Function, gradient: torch.Tensor, *args: object) -> object:
    return NotImplemented if gradient.is_cpu else original(gradient, *args)


@instead_of(lowering.lowerings, _POOL_BACKWARD)
def _leave_pool_backward_to_torch(original: Function, gradient: ir.IRNode, x: ir.IRNode, *args: object) -> object:
    """Inductor searches every window for each element, or adds atomically in another layout."""
    if not ir.is_cpu(x):
        return original(gradient, x, *args)
    *sizes, indices = args
    example = V.graph.current_node.args[1].meta["val"]  # which has the strides that the forward pass chose
    is_channels_last = example.ndim == 4 and (V.graph.layout_opt or statically_known_true(example.stride(1) == 1))
    arranged = ir.ExternKernel.require_channels_last if is_channels_last else ir.ExternKernel.require_contiguous
    in_torch = lowering.fallback_max_pool2d_with_indices_backward
    return in_torch(arranged(gradient), arranged(x), *sizes, arranged(indices))


def _lower_flex_attention_as_triton() -> None:
    """Inductor sends a CPU's attention to a C++ template before it looks at the back end."""
    flex = sys.modules["torch._inductor.kernel.flex.flex_attention"]
    code = getattr(flex.flex_attention, "__wrapped__", flex.flex_attention).__code__
    constants = tuple("" if constant == "cpu" else constant for constant in code.co_consts)
    on_any_device = FunctionType(code.replace(co_consts=constants), vars(flex))

    @instead_of(flex, "lower_cpu")
    def lower(original: Function, *args: ir.IRNode) -> object:
        *first, options, score_buffers, mask_buffers = args
        # The template for short queries asks for a GPU's properties.
        return on_any_device(*first, {**options, "FORCE_USE_FLEX_ATTENTION": True}, score_buffers, mask_buffers)


@functools.cache
def _slow_types() -> set[torch.dtype]:
    if not torch.backends.mkldnn.is_available():
        return {torch.bfloat16, torch.float16}
    is_fast = {torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported,
               torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported}
    return {dtype for dtype in is_fast if not is_fast[dtype]()}


def _is_slow(node: Node) -> bool:
    first = node.all_input_nodes[0].meta["val"]
    if first.device.type != "cpu" or first.dtype not in _slow_types():
        return False
    if node.target in _CONVOLUTIONS:
        return True
    left, right = (operand.meta["val"] for operand in node.args[-2:])
    return not (statically_known_true(left.shape[-2] < _LEAST_ROWS) and statically_known_true(right.stride(-2) == 1))


def _infer(node: Node) -> Node:
    args, kwargs = map_arg((node.args, node.kwargs), lambda operand: operand.meta["val"])
    node.meta["val"] = node.target(*args, **kwargs)
    return node


def _widen(graph: Graph, node: Node) -> None:
    narrow = node.all_input_nodes[0].meta["val"].dtype

    def wide(operand: Node) -> Node:
        is_tensor = isinstance(operand.meta["val"], torch.Tensor)
        return _infer(graph.call_function(_CAST, (operand, torch.float32))) if is_tensor else operand

    with graph.inserting_before(node):
        node.args = map_arg(node.args, wide)
    is_one = isinstance(_infer(node).meta["val"], torch.Tensor)
    for result in [node] if is_one else [_infer(item) for item in node.users]:
        if result.meta["val"] is not None:
            with graph.inserting_after(result):
                cast = _infer(graph.call_function(_CAST, (result, narrow)))
            result.replace_all_uses_with(cast, lambda user, cast=cast: user is not cast)


@instead_of(sys.modules["torch._inductor.compile_fx"], "post_grad_passes")
def _widen_slow_products(original: Function, module: torch.fx.GraphModule, *args: object, **kwargs: object) -> object:
    """`mm(a, b)` becomes `mm(a.float(), b.float()).bfloat16()` where the CPU has no instructions for the narrow type.

    Torch's own loops also sum in float32 and round once, but take ten times as long or more. The backward pass has been
    split off by now, so what is saved for it stays narrow.
    """
    for node in list(module.graph.nodes):
        if node.target in (*_MATMULS, *_CONVOLUTIONS) and _is_slow(node):
            _widen(module.graph, node)
    return original(module, *args, **kwargs)


_lower_flex_attention_as_triton()
if _POOL_BACKWARD in decomposition.decompositions:  # in torch 2.11 it is not
    instead_of(decomposition.decompositions, _POOL_BACKWARD)(_keep_pool_backward_whole)
    decomposition.fast_random_decomps.cache_clear()  # a copy of that table
