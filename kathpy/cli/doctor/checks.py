"""The checks of the self-test. Each runs a kernel, and says whether its result is right."""

import ctypes
import math
import os
import tempfile
from array import array
from collections.abc import Callable
from functools import partial

from kathpy.cli.api import compile
from kathpy.cli.doctor import kernels
from kathpy.frontend.dtypes import bfloat16, float16, float32, int8
from kathpy.runtime.executors import cuda
from kathpy.target import HOST_SYSTEM

_LENGTH, _BLOCK, _UNTOUCHED = 300, 128, -1.0
_SIDE = 32


def adds(gpu: int | None = None) -> bool:
    """On this process's memory, or on that of an NVIDIA GPU."""
    x, y = array("f", range(_LENGTH)), array("f", [i * 0.5 for i in range(_LENGTH)])
    out = array("f", [_UNTOUCHED] * (_LENGTH + _BLOCK))
    on_device = [] if gpu is None else [cuda.DeviceArray(gpu, each.tobytes()) for each in (x, y, out)]
    try:
        kernels.vector_add[(math.ceil(_LENGTH / _BLOCK),)](*on_device or (x, y, out), _LENGTH, BLOCK=_BLOCK)
        out = array("f", on_device[-1].read()) if on_device else out
    finally:
        for each in on_device:
            each.free()
    return list(out) == [i * 1.5 for i in range(_LENGTH)] + [_UNTOUCHED] * _BLOCK


def _softmax() -> bool:
    x = array("f", [i / 16 for i in range(100)])
    powers = [math.exp(value) for value in x]
    kernels.softmax[(1,)](x, len(x), BLOCK=128)
    return all(math.isclose(got, power / sum(powers), rel_tol=1e-5) for got, power in zip(x, powers))


def _dot(type: object) -> bool:
    """Small integers, which every type holds exactly."""
    rows = [[(3 * row + column) % 7 - 3 for column in range(_SIDE)] for row in range(_SIDE)]
    out = array("f", [0] * _SIDE**2)
    kernels.square[(1,)](array("f", sum(rows, [])), out, TYPE=type, SIZE=_SIDE)
    return list(out) == [sum(a * b for a, b in zip(row, column)) for row in rows for column in zip(*rows)]


def _threads() -> bool:
    total = array("f", [0] * 8)
    kernels.count[(256,)](total, 500)
    return list(total) == [256 * 500] * 8


def _barrier() -> bool:
    out = array("i", [0] * 24)
    kernels.meet[(len(out),)](array("i", [0]), out)
    return list(out) == [len(out)] * len(out)


def _library() -> bool:
    """Builds one with the system's tools, and calls it as C would."""
    out = array("f", [0])
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:  # Windows keeps a loaded one
        path = os.path.join(folder, f"kernels.{HOST_SYSTEM.library_suffix}")
        compile(kernels.__file__, kernel="weigh", signature=", ".join(f"{name}=i32" for name in "abcdefg"), output=path)
        weigh = ctypes.CDLL(path).weigh
    narrow = ctypes.c_int8(-2), ctypes.c_bool(True), ctypes.c_int16(3), ctypes.c_float(0.5)
    status = weigh(ctypes.c_void_p(out.buffer_info()[0]), *range(1, 8), *narrow, 64)
    return bool(status == 0 and out[0] == 64 * (28 - 20 + 100 + 3000 + 0.5))


NATIVE: dict[str, Callable[[], bool]] = {
    "softmax": _softmax,
    **{f"dot of {type.spelling}": partial(_dot, type) for type in (float32, float16, bfloat16, int8)},
    "atomics on all threads": _threads,
    "a barrier of programs": _barrier,
}
WITH_TOOLS = {"a library for C": _library}
