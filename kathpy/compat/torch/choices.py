"""Inductor's axes, tiles and reductions, chosen for a CPU by rule, without timing anything.

A program should be long enough that starting it costs nothing, short enough that its tiles stay in the cache, and
one of several for each thread. A row that fits is read once, as one tile. A reduction down columns takes wide rows
a few at a time, so that memory is read in order.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import sympy
import torch
from torch._inductor import config, ir
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.codegen.triton import FixedTritonConfig, TritonKernel
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.utils import sympy_product
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_symbols

from kathpy.compat.torch.hooks import Function, instead_of
from kathpy.runtime import settings
from kathpy.runtime.cache import compiler_hash
from kathpy.runtime.sizes import cdiv, next_power_of_2

# Which dimensions of Inductor's loops become the axes of a kernel.
#
# Inductor runs one flat index over all dimensions, and takes it apart with `//` and `%`. Here the dimension along which
# memory is contiguous gets an axis of its own, so what a row shares is computed once a row, and what a column shares
# once a program:
#
#     x0 = xindex % 64;  load(p + x0 + 2304 * (xindex // 64))     ->     load(p + xindex + 2304 * yindex)

NARROW_ROW, SHORT_ROW = 4, 16  # the longest that is taken apart into columns, and the shortest that fills a vector
FEW_LINES = 256  # elements in a row that the hardware does not prefetch by itself
LONG_ROW = 4096  # from which a flat index is cut so seldom that it costs nothing
MINOR = 8  # what has this many times fewer bytes than something else does not count


class Access(NamedTuple):
    steps: list[int]  # along each dimension, in elements
    size: int  # in bytes

    def contiguous_dimension(self) -> int | None:
        """That with the shortest step, if its elements are neighbours or nearly."""
        near = [(abs(step), -place) for place, step in enumerate(self.steps) if 0 < abs(step) <= NARROW_ROW]
        return -min(near)[1] if near else None


def _is_on_a_cpu() -> bool:
    return bool(V.graph.get_current_device_or_throw().type == "cpu")


def _accesses(found: Any, lengths: dict[sympy.Symbol, int]) -> Iterator[Access]:
    hint = V.graph.sizevars.optimization_hint
    for index, names in (*found.reads.items(), *found.writes.items()):
        # At a third of the way, an index is past any padding. What a table picks is taken to be 0.
        middle = {var: sympy.Integer(0 if "indirect" in var.name else hint(var))
                  for var in index.free_symbols - lengths.keys()}
        moving = {var: sympy.Integer(lengths[var] // 3) for var in index.free_symbols & lengths.keys()}
        here = index.xreplace(middle | moving)
        steps = [int(index.xreplace(middle | moving | {var: moving[var] + 1}) - here) if var in moving else 0
                 for var in lengths]
        # Rows that a table picks, to be summed: each step of the reduction reads another.
        picks_rows = 1 in steps and any("indirect" in var.name for var in middle)
        count = math.prod(lengths[var] for var in {*moving, *(found.reduce_vars if picks_rows else ())})
        yield Access(steps, count * sum(V.graph.get_dtype(name).itemsize for name in names))


def _major(accesses: list[Access]) -> list[Access]:
    return [each for each in accesses if each.size * MINOR > max(other.size for other in accesses)]


def _next_dimensions(lengths: Sequence[int], accesses: list[Access]) -> list[int]:
    """Those along which short rows are nearest to each other, as in a tensor whose heads and tokens trade places."""
    last, found = len(lengths) - 1, []
    for each in accesses if lengths and lengths[last] <= FEW_LINES else ():
        others = [(abs(step), place) for place, step in enumerate(each.steps) if step and place != last]
        if others and each.steps[last] == 1 and min(others)[1] < last:
            found.append(min(others)[1])
    return found


def _cuts(lengths: Sequence[int], accesses: list[Access], weights: Counter[int | None], runs: list[int],
          is_reduction: bool) -> list[int]:
    """The places between dimensions where a new axis should start, the most useful first."""
    major = _major(accesses)
    contiguous = [place for place, weight in weights.most_common()
                  if place is not None and place < len(lengths) and weight * MINOR > max(weights.values())]
    ends = [place + 1 for place in contiguous]
    starts: list[int] = []
    for place in dict.fromkeys(contiguous if is_reduction or not lengths else [len(lengths) - 1, *contiguous]):
        if lengths[place] <= NARROW_ROW and place == len(lengths) - 1 and not is_reduction:
            if all(0 <= each.steps[place - 1] <= NARROW_ROW for each in accesses):
                starts += place, place - 1
            continue
        # A short row runs on into the next where the large tensors allow it. The small ones are then gathered.
        length = lengths[place]
        while length < SHORT_ROW and place and all(each.steps[place - 1] == each.steps[place] * lengths[place]
                                                   for each in major):
            place -= 1
            length *= lengths[place]
        if NARROW_ROW < length < LONG_ROW:
            starts.append(place)
    ends_of_runs = [place + 1 for place in runs]
    return [place for place in dict.fromkeys([*ends, *starts, *ends_of_runs]) if 0 < place < len(lengths)]


@instead_of(SIMDScheduling, "compute_tiling_strategy")
def _choose_tiling(usual: Function, nodes: Sequence[Any], outputs: sympy.Expr, reduced: sympy.Expr,
                   analysis: Any) -> object:
    """An axis's score is its contiguous bytes, or 1 if short rows are near each other along it."""
    loops = [getattr(node.node, "data", None) for node in nodes if hasattr(node, "node")]
    if not _is_on_a_cpu() or any(isinstance(each, (ir.Scan, ir.Sort)) for each in loops):
        return usual(nodes, outputs, reduced, analysis)
    found, hint = analysis.norm_read_writes, V.graph.sizevars.optimization_hint
    hints = {var: hint(found.var_ranges[var]) for var in (*found.index_vars, *found.reduce_vars)}
    lengths, accesses = [found.var_ranges[var] for var in found.index_vars], list(_accesses(found, hints))
    weights: Counter[int | None] = Counter()
    for access in accesses:
        weights[access.contiguous_dimension()] += access.size
    del weights[None]
    hinted = [hints[var] for var in found.index_vars]
    runs = _next_dimensions(hinted, _major(accesses))
    cuts = _cuts(hinted, accesses, weights, runs, reduced != 1)
    for count in range(min(len(cuts), 2 if reduced == 1 else 1), -1, -1):
        groups = list(pairwise([0, *sorted(cuts[:count]), len(lengths)]))
        sizes = [sympy_product(lengths[start:stop]) for start, stop in groups] if count else [outputs]
        tiling = SIMDScheduling.create_tiling(sizes, [reduced])
        if not count or SIMDScheduling.tiling_is_compatible(nodes, outputs, reduced, tiling):
            break
    scores = [weights[stop - 1] or int(any(start <= place < stop for place in runs)) for start, stop in groups]
    along_rows = sum(weights[place] for place in range(len(lengths), len(hints)))
    return tiling, SIMDScheduling.create_tiling(scores, [along_rows])


@instead_of(TritonKernel, "iteration_ranges_get_pid")
def _program_along(usual: Function, kernel: Any, axis: Any) -> object:
    """The text of a program's number. Where one block covers an axis it is 0, which makes the mask a constant."""
    is_fixed = kernel.fixed_config and kernel.index_dtype == "tl.int32"
    if is_fixed and V.graph.sizevars.statically_known_leq(axis.numel, kernel.max_block(axis.prefix)):
        return "tl.zeros([], tl.int32)"
    return usual(kernel, axis)


@instead_of(TritonKernel, "needs_yz_grid_overflow")
def _overflows_y(usual: Function, kernel: object, axis: object) -> object:
    """A CPU's grid is as long along y as along x."""
    return not _is_on_a_cpu() and usual(kernel, axis)


PROGRAM_ELEMENTS = 4096
LEAST_PROGRAM_ELEMENTS = 1024
WHOLE_ROW = 8192  # the longest that is one tile
TRANSPOSED_SIDE = 64
FEWEST_ROWS = 8  # that share what is computed for each column
COLUMNS, ROWS_AT_A_TIME = 1024, 16
LEAST_COLUMNS = 64
VECTOR = 16
PROGRAMS_PER_THREAD = 4
LONGEST_SUM = 1 << 17  # a longer one is split, or its rounding errors would pile up
SPLIT_ELEMENTS = 1 << 14  # the least work that deserves its own part of a split reduction


def _floor_power_of_2(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def _block(length: int, most: int, least: int) -> int:
    """A block for one axis: `most`, or less to give each thread its programs, or to cover a short axis."""
    threads = torch.get_num_threads()
    wanted = threads * PROGRAMS_PER_THREAD if threads > 1 else 1
    return int(min(max(_floor_power_of_2(length // wanted), least), max(most, 1), next_power_of_2(max(length, 1))))


def _contiguous_axes(scores: dict[str, int]) -> list[str]:
    """Those along which a good part of the kernel's bytes are neighbours."""
    return [axis for axis, score in scores.items() if score * MINOR > max(scores.values())]


def _fill(blocks: dict[str, int], lengths: dict[str, int], elements: int) -> dict[str, int]:
    """Lengthen the blocks from the innermost axis out, until a program has so many elements or there are too few."""
    blocks = {axis: min(blocks.get(axis, 1), next_power_of_2(max(length, 1))) for axis, length in lengths.items()}
    threads = torch.get_num_threads()
    if threads > 1:
        share = _floor_power_of_2(math.prod(lengths.values()) // (threads * PROGRAMS_PER_THREAD))
        elements = min(elements, max(share, LEAST_PROGRAM_ELEMENTS))
    for axis in sorted(lengths.keys() - {"r0_"}):
        room = elements * blocks[axis] // math.prod(blocks.values())
        blocks[axis] = min(max(room, blocks[axis]), next_power_of_2(max(lengths[axis], 1)))
    return blocks


def pointwise_blocks(lengths: dict[str, int], scores: dict[str, int]) -> dict[str, int]:
    contiguous = {"x", *_contiguous_axes(scores)} & lengths.keys()
    if len(contiguous) > 1:
        side = TRANSPOSED_SIDE if len(contiguous) == 2 else VECTOR
        # One block that covers an axis has a constant mask.
        sides = {axis: 2 * side if lengths[axis] <= 2 * side else side for axis in contiguous}
        return _fill(sides, lengths, PROGRAM_ELEMENTS)
    if len(lengths) == 1:
        return _fill({}, lengths, PROGRAM_ELEMENTS)
    # Whole rows, so that memory is read in order.
    rows = FEWEST_ROWS if lengths["x"] <= COLUMNS else FEWEST_ROWS // 2
    blocks = {"x": PROGRAM_ELEMENTS if lengths["x"] < LONG_ROW else COLUMNS, "y": rows,
              "z": rows if scores.get("z") else 1}
    return _fill(blocks, lengths, 2 * PROGRAM_ELEMENTS)


def reduction_blocks(lengths: dict[str, int], scores: dict[str, int], is_whole: bool) -> dict[str, int]:
    """`is_whole` says that the reduced axis must be one tile."""
    whole, contiguous = next_power_of_2(max(lengths["r0_"], 1)), _contiguous_axes(scores)
    columns = next((axis for axis in sorted(contiguous) if axis != "r0_"), None)
    if columns is None:
        return _fill({"r0_": whole if is_whole else PROGRAM_ELEMENTS // 4}, lengths, PROGRAM_ELEMENTS * is_whole)
    if is_whole:
        width = max(PROGRAM_ELEMENTS // whole, 1)
        return _fill({"r0_": whole, columns: width}, lengths, PROGRAM_ELEMENTS)
    others = math.prod(length for axis, length in lengths.items() if axis not in (columns, "r0_"))
    most = TRANSPOSED_SIDE if "r0_" in contiguous else COLUMNS
    width = _block(lengths[columns] * others, min(most, next_power_of_2(max(lengths[columns], 1))), LEAST_COLUMNS)
    if columns == "x" and scores.get("y"):
        return _fill({"x": width, "r0_": ROWS_AT_A_TIME}, lengths, COLUMNS * ROWS_AT_A_TIME)
    return _fill({columns: width, "r0_": max(ROWS_AT_A_TIME, PROGRAM_ELEMENTS // width)}, lengths, PROGRAM_ELEMENTS)


class Choices(InductorChoices):  # type: ignore[misc]
    def uuid(self) -> str:
        """Part of the key of Inductor's cache."""
        return f"kathpy {compiler_hash()} {torch.get_num_threads()} {settings.flag('KATHPY_CUDA_AS_CPU')}"

    def triton_kernel_kwargs(self, kernel_cls: Any, features: Any, groups: list[dict[str, Any]],
                             kernel_kwargs: dict[str, Any]) -> dict[str, Any]:
        if not _is_on_a_cpu() or kernel_cls is not TritonKernel:
            return kernel_kwargs
        sizes = V.graph.sizevars
        # A dynamic length that is short in this call may be long in the next.
        lengths = {axis: max(sizes.optimization_hint(length), LEAST_PROGRAM_ELEMENTS if free_symbols(length) else 0)
                   for axis, length in groups[0].items()}
        scores = kernel_kwargs.get("tiling_scores") or {}
        if not features.is_reduction():
            blocks = pointwise_blocks({axis: length for axis, length in lengths.items() if not axis.startswith("r")},
                                      scores or dict.fromkeys(lengths, 1))
        elif "r1_" not in lengths:
            scores = scores if any(scores.values()) else {_guess_contiguous(features, lengths["x"]): 1}
            is_whole = kernel_kwargs.get("override_persistent_reduction")
            if is_whole is None:
                longest = WHOLE_ROW if _contiguous_axes(scores) == ["r0_"] else 2 * VECTOR
                longest = max(longest, reduction_blocks(lengths, scores, False)["r0_"])  # a loop of one trip
                is_short = sizes.statically_known_leq(features.reduction_numel, longest)
                is_whole = bool(config.triton.persistent_reductions and is_short)
            if is_whole:
                lengths["r0_"] = kernel_cls._get_persistent_RBLOCK(features.reduction_numel)
            blocks = reduction_blocks(lengths, scores, is_whole)
            if is_whole:
                del blocks["r0_"]  # a constant in the kernel's text
            kernel_kwargs = {**kernel_kwargs, "override_persistent_reduction": is_whole}
        else:
            return kernel_kwargs
        fixed = FixedTritonConfig({f"{axis.upper()}BLOCK": block for axis, block in blocks.items()})
        return {**kernel_kwargs, "fixed_config": fixed}

    @staticmethod
    def reduction_split_factor(device: torch.device, reduction_numel_hint: int, numel_hint: int,
                               inner_reduction: bool) -> int:
        """A reduction with too few results to occupy the threads is done in parts, which a second kernel joins."""
        if device.type != "cpu":
            usual = InductorChoices.reduction_split_factor
            return int(usual(device, reduction_numel_hint, numel_hint, inner_reduction))
        threads = torch.get_num_threads()
        programs = numel_hint if inner_reduction else cdiv(numel_hint, LEAST_COLUMNS)
        wanted = reduction_numel_hint // (LONGEST_SUM if inner_reduction else LONGEST_SUM // VECTOR)
        if 0 < programs < threads:
            most = min(reduction_numel_hint * numel_hint // programs // SPLIT_ELEMENTS, reduction_numel_hint // VECTOR)
            wanted = max(wanted, min(cdiv(threads * 2, programs), most))
        if wanted < 2:
            return 1
        # Parts of equal length need no mask.
        return int(next((parts for parts in range(wanted, 2 * wanted) if reduction_numel_hint % parts == 0), wanted))

    def get_flex_attention_fwd_configs(self, *args: object, **kwargs: object) -> list[object]:
        """A CPU gets the default, which comes last."""
        configs = list(super().get_flex_attention_fwd_configs(*args, **kwargs))
        return configs[-1:] if "cpu" in (*args, *kwargs.values()) else configs


def _guess_contiguous(features: Any, outputs: int) -> str:
    """For a kernel whose accesses have not been scored."""
    is_outer = features.get_reduction_hint() in (ReductionHint.OUTER, ReductionHint.OUTER_TINY)
    return "x" if is_outer and outputs > 1 else "r0_"
