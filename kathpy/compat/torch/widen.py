"""Does half-precision matmuls and convolutions in float32, where the CPU has no instructions for them.

    mm(a, b)   ->   mm(a.float(), b.float()).bfloat16()

Torch's own loops for such a CPU also sum in float32 and round once, but take ten times as long or more. The casts of
activations fuse into the kernels on either side. This runs after the backward pass is split off, so what is saved
for it stays narrow.
"""

from __future__ import annotations

import functools

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten
_CAST = torch.ops.prims.convert_element_type.default
_MATMULS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)
_CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)
_LEAST_ROWS = 4  # with fewer, casting the weights takes longer than torch's dot products with them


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


def widen_slow_products(graph: Graph) -> None:
    """Call it in the graph's fake mode."""
    for node in list(graph.nodes):
        if node.target in (*_MATMULS, *_CONVOLUTIONS) and _is_slow(node):
            _widen(graph, node)
