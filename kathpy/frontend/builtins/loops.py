"""What a `for` or `while` in a kernel iterates over."""

import builtins

from kathpy.frontend.constants import unwrap
from kathpy.frontend.context import builtin, error, pure
from kathpy.frontend.dtypes import int32, int64
from kathpy.frontend.semantics import cast, promote, reshape, static_int, to_tensor
from kathpy.frontend.tensor import describe, is_dynamic, static, tensor


def _bounds(first: object, second: object = None, step: object = None) -> tuple[object, object, object]:
    first, second, step = unwrap((first, second, step))
    if isinstance(static(step), int) and not static(step):
        raise error("the step of a range must not be zero")
    start, stop = (0, first) if second is None else (first, second)
    return start, stop, 1 if step is None else step


@pure
class static_range:
    """A range that is unrolled, so that its counter is a constexpr."""

    def __init__(self, arg1: object, arg2: object = None, step: object = None) -> None:
        self.values = builtins.range(*[static_int(bound, "each bound of tl.static_range")
                                       for bound in _bounds(arg1, arg2, step)])


@pure
class range:
    """A run-time loop. Only `num_stages` of its hints has an effect, and only on a GPU."""

    __kathpy_builtin__ = True

    def __init__(self, arg1: object, arg2: object = None, step: object = None, num_stages: object = None,
                 loop_unroll_factor: object = None, disallow_acc_multi_buffer: bool = False, flatten: bool = False,
                 warp_specialize: bool = False, disable_licm: bool = False) -> None:
        self.bounds = [to_tensor(bound) for bound in _bounds(arg1, arg2, step)]
        for bound in self.bounds:
            if bound.numel != 1 or not bound.dtype.integer:
                hint = "`/` gives a float; use `//` or tl.cdiv" if bound.dtype.floating else ""
                raise error(f"the bounds of a range must be scalar integers, not {describe(bound)}", hint)
        start, stop, by = self.bounds
        self.element = promote(promote(start.dtype, stop.dtype), by.dtype)
        self.num_stages = None if num_stages is None else static_int(unwrap(num_stages), "num_stages")

    def counted(self) -> list[tensor]:
        """The bounds in a signed type of at least 32 bits that holds them all."""
        bits = self.element.primitive_bitwidth
        counter = int32 if bits < 32 or self.element is int32 else int64
        return [cast(reshape(bound, ()), counter) for bound in self.bounds]


@builtin
def python_range(*bounds: object, **hints: object) -> range | builtins.range:
    """Python's `range`, which comprehensions can also walk if its bounds are constant.

    As in Triton, it takes the keywords of `tl.range` and ignores them.
    """
    if "step" in hints:
        raise error("range() would ignore a step given by name", "pass it third, or use tl.range")
    if not 1 <= len(bounds) <= 3:
        raise error(f"range() takes one to three arguments, not {len(bounds)}")
    loop = range(*_bounds(*bounds))
    return loop if is_dynamic(bounds) else static_range(*bounds).values


@builtin
def condition(arg1: object, disable_licm: bool = False) -> object:
    """The test of a `while`, with a hint that has no effect here."""
    return arg1
