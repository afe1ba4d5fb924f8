"""Whether rounding alone explains a difference: would the interpreter's own result move as far?

`(0 - g) * 0.999 + g` keeps a thousandth of `g`. If the product is off by half an ulp, the result is off by 500, so a
target that fuses the two differs from one that does not, and both are right. No fixed tolerance covers that.

So the kernel is interpreted again, with each op that targets may round differently moved by a few ulps, up or down
at random. A difference no larger than the movement that this causes is the kernel's own, and no fault of the target.
"""

import contextlib
import math
import random

from kathpy import driver
from kathpy.bir.interpret import Buffers, Fault, run_kernel
from kathpy.bir.ir import Function, Value
from kathpy.bir.numbers import FORMATS
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import F32, I32, INTS
from kathpy.diff.report import Output
from kathpy.diff.tolerance import is_product, kind_of
from kathpy.emulators.executors.storage import Region
from kathpy.runtime.launching.launch import Launch

_MOST_TRIALS = 8  # movements may cancel in one
_MARGIN = 2
_TF32_ULP = 2.0**-10


class Conditioning:
    """Trials of one launch, which run on copies of its memory, and only when a difference asks for them."""

    def __init__(self, launch: Launch, before: dict[Region, bytes], on_gpu: bool, slack: float) -> None:
        self.launch, self.before, self.on_gpu, self.slack = launch, before, on_gpu, slack
        self._trials: list[dict[Region, bytes]] = []

    def explains(self, region: Region, output: Output, index: int, result: float) -> bool:
        expected = output.at(output.expected, index)
        for number in range(_MOST_TRIALS):
            if number == len(self._trials):
                self._trials.append(self._run(number))
            if region in self._trials[number]:
                moved = output.at(self._trials[number][region], index)
                if _distance(result, expected) <= _MARGIN * self.slack * _distance(moved, expected):
                    return True
        return False

    def _run(self, seed: int) -> dict[Region, bytes]:
        """Empty if the movement took an address out of bounds."""
        kernel, memory = self.launch.kernel, Buffers()
        copies = {region: bytearray(data) for region, data in self.before.items()}
        for region, data in copies.items():
            memory.add(data, address=region.start)
        with driver.compiling(), contextlib.suppress(Fault):
            noisy = _AddNoise(kernel.function, kernel.options.fuse_multiply_add, self.on_gpu, seed).run()
            run_kernel(noisy, self.launch.values, self.launch.grid, memory)
            return {region: bytes(data) for region, data in copies.items()}
        return {}


def _distance(x: float, y: float) -> float:
    if x == y or (x != x and y != y):
        return 0
    return abs(x - y) if math.isfinite(x) and math.isfinite(y) else math.inf


class _AddNoise(Rewriter):
    def __init__(self, function: Function, fuses: bool, on_gpu: bool, seed: int) -> None:
        super().__init__(function)
        self.fuses, self.on_gpu, self.rng = fuses, on_gpu, random.Random(seed)
        # A `while` that waits for a result to settle might never end.
        self.left_alone = {inner for op in function.body.walk() if op.kind == "while"
                           for block in op.blocks for inner in block.walk()}

    def visit(self, op: Value) -> None:
        if op.kind in ("print", "assert"):
            return
        b, kind = self.b, op not in self.left_alone and kind_of(op, self.fuses, self.on_gpu)
        if not kind:
            return super().visit(op)
        args = tuple(self.moved(self.get(arg)) if _is_rounded_away(op, arg) else self.get(arg) for arg in op.args)
        if op.results:
            self.values.update(zip(op.results, self.copy_with_blocks(op, args)))
            return
        self.values[op] = result = b.emit(op.kind, op.type, args, op.attr)
        if op.kind == "dot":
            terms = b.emit("dot", op.type, tuple(b.unary("abs", arg) for arg in args), op.attr)
            self.values[op] = self.moved(result, terms, _TF32_ULP if kind == "tf32" else 0)
        elif kind == "function" or op.kind in ("div", "muladd"):
            self.values[op] = self.moved(result)

    def moved(self, x: Value, size: Value | None = None, ulp: float = 0) -> Value:
        """`x`, moved by -3, -1, 1 or 3 ulps of `size`. A hash of its bits chooses."""
        b, element, size = self.b, x.type.element, size or self.b.unary("abs", x)
        hashed = b.resize(b.cast("bitcast", x, INTS[element.bits]), I32)
        for _ in range(2):
            hashed = b.mul(b.add(b.xor(hashed, b.lshr(hashed, 15)), self.rng.getrandbits(31)),
                           self.rng.getrandbits(31) | 1)
        steps = b.mul(b.cast("sitofp", b.or_(b.ashr(hashed, 29), 1), F32), ulp or 2.0**-FORMATS[element].fraction_bits)
        moved = b.add(x, b.mul(size, b.cast("fcast", steps, element)))
        return b.select(b.compare("lt", size, math.inf), moved, x)


def _is_rounded_away(op: Value, arg: Value) -> bool:
    """Whether it depends on the target which digits of this operand count: a term of a sum, or a fusable product."""
    if op.kind in ("add", "sub"):
        return is_product(arg)
    return op.kind in ("reduce", "scan", "atomic") and arg.type.is_float
