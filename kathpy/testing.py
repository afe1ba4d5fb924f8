"""Timing and checking kernels, with the names and arguments of `triton.testing`."""

import functools
import statistics
import subprocess
import sys
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NoReturn

from kathpy.errors import UnsupportedError
from kathpy.frontend.dtypes import str_to_ty
from kathpy.runtime.args.memory import element_spelling
from kathpy.runtime.launching import devices
from kathpy.runtime.tuning.reports import Benchmark, Mark, perf_report
from kathpy.target import find_target

__all__ = ["Benchmark", "Mark", "assert_close", "do_bench", "do_bench_cudagraph", "perf_report"]

_SUMMARIES: dict[str, Callable[[list[float]], float | list[float]]] = {
    "min": min, "max": max, "mean": statistics.fmean, "median": statistics.median, "all": list}
_L2_FLUSH_BYTES = 256 << 20
_COPIED_BYTES = 128 << 20


def _quantile(ordered: list[float], share: float) -> float:
    if not 0 <= share <= 1:
        raise ValueError(f"a quantile must be from 0 to 1, not {share}")
    below, weight = divmod(share * (len(ordered) - 1), 1)
    return ordered[int(below)] * (1 - weight) + ordered[int(below) + (weight > 0)] * weight


def _summarise(times: list[float], quantiles: Sequence[float] | None, return_mode: str) -> float | list[float]:
    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    found = [_quantile(sorted(times), share) for share in quantiles]
    return found[0] if len(found) == 1 else found


def _times_on_cpu(fn: Callable[[], object], milliseconds: float, before: Callable[[], None]) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + milliseconds / 1e3
    while not times or perf_counter() < deadline:
        before()
        start = perf_counter()
        fn()
        times.append((perf_counter() - start) * 1e3)
    return times


def _times_on_gpu(fn: Callable[[], object], milliseconds: float, before: Callable[[], None]) -> list[float]:
    """Between events on torch's stream, with the L2 cache flushed before each call."""
    torch = sys.modules["torch"]
    flush = torch.empty(_L2_FLUSH_BYTES, dtype=torch.int8, device="cuda")

    def batch(count: int) -> list[float]:
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
        for start, end in pairs:
            before()
            flush.zero_()
            start.record()
            fn()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in pairs]

    torch.cuda.synchronize()
    began = perf_counter()
    batch(5)
    return batch(max(1, int(milliseconds / 1e3 / (perf_counter() - began) * 5)))


def do_bench(fn: Callable[[], object], warmup: float = 25, rep: float = 100, grad_to_none: Sequence[Any] | None = None,
             quantiles: Sequence[float] | None = None, return_mode: str = "mean",
             measure_time_with_hooks: bool = False) -> Any:
    """The milliseconds that `fn` takes, over about `rep` ms of calls that follow `warmup` ms of them.

    The result is the given `quantiles`, or else the "min", "max", "mean", "median" or "all" of the times.
    """
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")

    def drop_gradients() -> None:
        for tensor in grad_to_none or ():
            tensor.grad = None

    fn()  # compiles
    measure = _times_on_cpu if devices.default_device() == "cpu" else _times_on_gpu
    if warmup > 0:
        measure(fn, warmup, drop_gradients)
    return _summarise(measure(fn, rep, drop_gradients), quantiles, return_mode)


def do_bench_cudagraph(fn: Callable[[], object], rep: float = 20, grad_to_none: Sequence[Any] | None = None,
                       quantiles: Sequence[float] | None = None, return_mode: str = "mean") -> Any:
    """`do_bench`, whose times on a GPU leave out the host's share already. No graph is captured."""
    return do_bench(fn, rep / 4, rep, grad_to_none, quantiles, return_mode)


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """What `nvidia-smi` says of the first GPU."""
    command = ["nvidia-smi", "--id=0", f"--query-gpu={','.join(attrs)}", "--format=csv,noheader,nounits"]
    return [int(field) for field in subprocess.check_output(command, text=True).split(",")]


def _device(ordinal: int | None) -> str:
    device = devices.default_device()
    return device if ordinal is None or device == "cpu" else f"{device.partition(':')[0]}:{ordinal}"


@functools.cache
def _copying_gbps() -> float:
    source, destination = bytearray(_COPIED_BYTES), bytearray(_COPIED_BYTES)
    times = _times_on_cpu(lambda: destination.__setitem__(slice(None), source), 100, lambda: None)
    return 2 * _COPIED_BYTES / min(times) / 1e6


def get_dram_gbps(device: int | None = None) -> float:
    """A GPU's rated bandwidth. For a CPU, what one thread is measured to copy."""
    if _device(device) == "cpu":
        return _copying_gbps()
    facts = devices.properties(_device(device))
    transfers = 2e3 * facts["mem_clock_rate"]  # in a second; the clock is in kHz, and both its edges count
    return float(transfers * facts["mem_bus_width"] / 8 / 1e9)


def _tflops(dtype: object, clock_rate: float, device: int | None, per_clock_on_a_gpu: int) -> float:
    """`per_clock_on_a_gpu` is for one multiprocessor and 32-bit elements, and grows as those narrow."""
    per_clock = per_clock_on_a_gpu * 32 / str_to_ty(element_spelling(dtype)).primitive_bitwidth
    if _device(device) == "cpu":
        per_clock = 4 * find_target("native").lanes(32)  # two multiply-adds
    return float(devices.properties(_device(device))["multiprocessor_count"] * per_clock * clock_rate / 1e9)


def get_max_tensorcore_tflops(dtype: object, clock_rate: float, device: int | None = None) -> float:
    """For a performance model. The clock is in kHz, and the rates are an A100's."""
    return _tflops(dtype, clock_rate, device, 1024)


def get_max_simd_tflops(dtype: object, clock_rate: float, device: int | None = None) -> float:
    return _tflops(dtype, clock_rate, device, 128)


def cuda_memcheck(**keywords: object) -> NoReturn:
    raise UnsupportedError("kathpy does not have triton.testing.cuda_memcheck", hint="set KATHPY_CHECK=1")


def set_gpu_clock(ref_sm_clock: int = 0, ref_mem_clock: int = 0) -> NoReturn:
    raise UnsupportedError("kathpy does not have triton.testing.set_gpu_clock", hint="lock the clocks with nvidia-smi")


def _flatten(values: Any) -> tuple[tuple[int, ...], list[float]]:
    """The shape and the numbers of a tensor, an array, nested lists or a number."""
    values = values.tolist() if hasattr(values, "tolist") else values
    if not isinstance(values, (list, tuple)):
        return (), [values]
    if not values or not isinstance(values[0], (list, tuple)):
        return (len(values),), list(values)
    rows = [_flatten(row) for row in values]
    return (len(rows), *rows[0][0]), [number for _, numbers in rows for number in numbers]


def assert_close(x: Any, y: Any, atol: Any = None, rtol: Any = None, err_msg: str = "") -> None:
    """Raise AssertionError unless `|x - y| <= atol + rtol * |y|` everywhere. NaN matches NaN.

    `atol` is 0.01 and `rtol` 0 unless given; either may be a function of `x`'s dtype.
    """
    atol, rtol = (bound(x.dtype) if callable(bound) else bound
                  for bound in (1e-2 if atol is None else atol, rtol or 0.0))
    (shape, got), (other_shape, wanted) = _flatten(x), _flatten(y)
    if len(wanted) == 1 or len(got) == 1:
        got, wanted = got * len(wanted), wanted * len(got)
    elif shape != other_shape:
        raise AssertionError(f"{err_msg} the shapes differ: {shape} and {other_shape}".strip())
    wrong = [index for index, (a, b) in enumerate(zip(got, wanted))
             if not (a == b or abs(a - b) <= atol + rtol * abs(b) < float("inf") or (a != a and b != b))]
    if wrong:
        raise AssertionError(f"{err_msg} {len(wrong)} of {len(got)} elements differ (atol={atol}, rtol={rtol}); the "
                             f"first, number {wrong[0]}, is {got[wrong[0]]} and not {wanted[wrong[0]]}".strip())
