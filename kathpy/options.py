"""The settings that change the code generated for a kernel."""

from __future__ import annotations


class Options:
    """Everything but the source, its arguments and the target that a compilation depends on."""

    def __init__(self, *, num_warps: int = 4, num_stages: int = 3, fuse_multiply_add: bool = True,
                 asserts: bool = False, prints: bool = True, line_info: bool = False, freestanding: bool = False,
                 verify: bool = False, disabled: frozenset[str] = frozenset()) -> None:
        self.num_warps = num_warps
        self.num_stages = num_stages
        self.fuse_multiply_add = fuse_multiply_add
        self.asserts = asserts  # keep tl.device_assert
        self.prints = prints  # keep tl.device_print
        self.line_info = line_info
        self.freestanding = freestanding
        self.verify = verify  # check the BIR after each stage, and the register allocation
        self.disabled = disabled  # names from OPTIMISATIONS

    def enabled(self, optimisation: str) -> bool:
        return optimisation not in self.disabled

    def key(self) -> tuple[object, ...]:
        """Equal for equal settings, in any process."""
        return tuple(tuple(sorted(value)) if isinstance(value, frozenset) else value for value in vars(self).values())


# Each can be switched off, and the results must stay the same.
OPTIMISATIONS = {
    "carry": "carry a scalar through a loop instead of a tile",
    "vectors": "compute several elements at once",
    "runs": "copy consecutive elements together instead of computing each address",
    "fold": "treat a flat index that is divided by a width as rows of that width",
    "in-place": "read and write the user's memory directly instead of through scratch",
    "trim": "skip the part of a tile that a mask throws away",
    "fuse": "write a shared tile from the reduction that first reads it",
    "reuse": "update a carried tile in its own buffer",
    "accumulators": "reduce inside a loop instead of carrying a tile to a reduction after it",
    "prefetch": "fetch the next tile while computing on this one",
    "quotients": "divide a row by one float through its reciprocal and an exact correction",
    "interleave": "alternate the instructions of independent vectors",
    "locks": "add floats atomically by vectors under a lock, instead of one compare-and-swap each",
    "defer": "sum in private what all programs add atomically to one place, and add that once for each thread",
    "look-first": "skip an atomic minimum or maximum that a load shows to change nothing",
    "matrix-unit": "multiply bf16 and int8 tiles on the CPU's matrix unit",
    "panel-cache": "keep a dot's packed operand for the next programs on the same core",
    "panels": "copy a dot's right operand into strips one register block wide",
}
