"""Measure the error of each math function in ulps, and its speed, in compiled kernels.

    python benchmarks/ulp.py [NAME ...]    # needs NumPy, SciPy and mpmath

f32 results are compared with SciPy's f64 ones, and f64 results with mpmath's. Half of the arguments
are random bit patterns, and half are spread over the range in which the function is mostly used.
KATHPY_TARGET picks another instruction set.
"""

import argparse
import os
import sys
import time

import mpmath as mp
import numpy as np
from scipy import special

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
os.environ.setdefault("KATHPY_NUM_THREADS", "1")

import kathpy
import kathpy.language as tl
from kathpy.language.extra import libdevice

BLOCK = 1024


def sinpi(x):
    rest = x - 2 * np.rint(x / 2)
    return np.sin(np.pi * np.copysign(np.minimum(abs(rest), 1 - abs(rest)), rest))


def exact_erfcinv(q):
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / q), special.erfcinv(max(float(q), 1e-307)))


# name: (usual range, reference in f64, exact reference)
FUNCTIONS = {
    "exp": ((-104, 89), np.exp, mp.exp),
    "exp2": ((-150, 128), np.exp2, lambda x: 2**x),
    "exp10": ((-45, 39), special.exp10, lambda x: 10**x),
    "expm1": ((-3, 3), np.expm1, mp.expm1),
    "log": ((0, 4), np.log, mp.log),
    "log2": ((0, 4), np.log2, lambda x: mp.log(x, 2)),
    "log10": ((0, 4), np.log10, mp.log10),
    "log1p": ((-1, 3), np.log1p, mp.log1p),
    "pow": ((0, 30), np.power, mp.power),
    "rsqrt": ((0, 4), lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x)),
    "cbrt": ((-8, 8), np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": ((-4, 4), np.hypot, mp.hypot),
    "sin": ((-100, 100), np.sin, mp.sin),
    "cos": ((-100, 100), np.cos, mp.cos),
    "tan": ((-100, 100), np.tan, mp.tan),
    "sinpi": ((-4, 4), sinpi, mp.sinpi),
    "cospi": ((-4, 4), lambda x: sinpi(0.5 - abs(x - 2 * np.rint(x / 2))), mp.cospi),
    "asin": ((-1, 1), np.arcsin, mp.asin),
    "acos": ((-1, 1), np.arccos, mp.acos),
    "atan": ((-4, 4), np.arctan, mp.atan),
    "atan2": ((-4, 4), np.arctan2, mp.atan2),
    "sinh": ((-5, 5), np.sinh, mp.sinh),
    "cosh": ((-5, 5), np.cosh, mp.cosh),
    "tanh": ((-3, 3), np.tanh, mp.tanh),
    "asinh": ((-4, 4), np.arcsinh, mp.asinh),
    "acosh": ((1, 4), np.arccosh, mp.acosh),
    "atanh": ((-1, 1), np.arctanh, mp.atanh),
    "erf": ((-4, 4), special.erf, mp.erf),
    "erfc": ((-3, 11), special.erfc, mp.erfc),
    "erfcx": ((-5, 11), special.erfcx, lambda x: mp.hyperu(0.5, 0.5, x * x) / mp.sqrt(mp.pi) if x > 30
              else mp.erfc(x) * mp.exp(x * x)),
    "erfinv": ((-1, 1), special.erfinv, mp.erfinv),
    "erfcinv": ((0, 2), special.erfcinv, exact_erfcinv),
    "lgamma": ((0, 12), special.gammaln, lambda x: mp.loggamma(x).real),
    "tgamma": ((-20, 36), special.gamma, mp.gamma),
    "j0": ((-20, 20), special.j0, mp.j0),
    "j1": ((-20, 20), special.j1, mp.j1),
    "y0": ((0, 20), special.y0, lambda x: mp.bessely(0, x)),
    "y1": ((0, 20), special.y1, lambda x: mp.bessely(1, x)),
    "cyl_bessel_i0": ((-30, 30), special.i0, lambda x: mp.besseli(0, x)),
    "cyl_bessel_i1": ((-30, 30), special.i1, lambda x: mp.besseli(1, x)),
}
BINARY = ("pow", "hypot", "atan2")
WAVES = ("j0", "j1", "y0", "y1")  # measured in ulps of 1 where they are smaller, since they cross zero


@kathpy.jit
def apply(x_ptr, y_ptr, out_ptr, FUNCTION: tl.constexpr, IS_BINARY: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if IS_BINARY:
        tl.store(out_ptr + index, FUNCTION(tl.load(x_ptr + index), tl.load(y_ptr + index)))
    else:
        tl.store(out_ptr + index, FUNCTION(tl.load(x_ptr + index)))


def compute(name, operands, out=None):
    out = np.empty_like(operands[0]) if out is None else out
    apply[(len(out) // BLOCK,)](operands[0], operands[-1], out, getattr(libdevice, name), name in BINARY, BLOCK)
    return out


def arguments(name, dtype, count, rng):
    patterns = np.frombuffer(rng.bytes(count // 2 * np.dtype(dtype).itemsize), dtype)
    return np.concatenate([patterns, rng.uniform(*FUNCTIONS[name][0], count // 2).astype(dtype)])


def worst_error(name, operands):
    """Infinite if an infinity or a NaN is missing, or out of place."""
    _, approximate, exact = FUNCTIONS[name]
    got, dtype = compute(name, operands), operands[0].dtype
    wanted = approximate(*[x.astype(np.float64) for x in operands])
    miss = abs(got - wanted)
    if dtype == np.float64:
        for index in np.flatnonzero(np.isfinite(got) & ((got != 0) | (wanted != 0))):
            truth = exact(*[mp.mpf(x[index]) for x in operands]).real
            wanted[index], miss[index] = truth, abs(got[index] - truth)
    size = np.minimum(abs(wanted), np.finfo(dtype).max * 0.75).astype(dtype)
    if name in WAVES or name == "lgamma":
        size = np.where((operands[0] < 0) | (name in WAVES), np.maximum(size, 1), size)
    errors = np.nan_to_num(miss / np.spacing(size), nan=np.inf)
    errors[np.isnan(got) & np.isnan(wanted) | np.isinf(got) & (got == wanted.astype(dtype))] = 0
    return errors.max(), [x[errors.argmax()] for x in operands]


def nanoseconds(name, rng):
    """For one f32 element that is in the cache."""
    operands = [rng.uniform(*FUNCTIONS[name][0], 1 << 16).astype(np.float32) * np.float32(0.5) for _ in range(2)]
    out, times = compute(name, operands), []
    for _ in range(30):
        start = time.perf_counter()
        compute(name, operands, out)
        times.append(time.perf_counter() - start)
    return min(times) / len(out) * 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(FUNCTIONS), metavar="NAME")
    parser.add_argument("--singles", type=int, default=1 << 20, help="how many f32 arguments")
    parser.add_argument("--doubles", type=int, default=1 << 12, help="how many f64 arguments")
    options, rng = parser.parse_args(), np.random.default_rng(0)
    mp.mp.dps = 30
    np.seterr(all="ignore")
    print(f"{'function':14} {'f32 ulps':>8} {'f64 ulps':>8} {'f32 ns':>7}  worst arguments")
    for name in options.names:
        single, double = (worst_error(name, [arguments(name, dtype, count, rng) for _ in range(1 + (name in BINARY))])
                          for dtype, count in ((np.float32, options.singles), (np.float64, options.doubles)))
        where = " ".join(f"{x:.9g}" for x in single[1] + double[1])
        print(f"{name:14} {single[0]:8.3g} {double[0]:8.3g} {nanoseconds(name, rng):7.2f}  {where}", flush=True)


if __name__ == "__main__":
    main()
