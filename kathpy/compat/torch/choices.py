"""Inductor's tiles and reductions, chosen for a CPU by rule, without timing anything.

A program should be long enough that starting it costs nothing, short enough that its tiles stay in the cache, and
one of several for each thread. A row that fits is read once, as one tile. A reduction down columns takes wide rows
a few at a time, so that memory is read in order.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.triton import FixedTritonConfig, TritonKernel
from torch._inductor.runtime.hints import ReductionHint
from torch._inductor.virtualized import V
from torch.fx.experimental.symbolic_shapes import free_symbols

from kathpy.compat.torch.tiling import LONG_ROW, MINOR
from kathpy.runtime import settings
from kathpy.runtime.cache import compiler_hash
from kathpy.runtime.sizes import cdiv, next_power_of_2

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
        if V.graph.get_current_device_or_throw().type != "cpu" or kernel_cls is not TritonKernel:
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
