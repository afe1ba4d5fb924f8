"""Arrays of any element type, sweeps that grow on a real GPU, and ptxas."""

import os
import subprocess

import kathpy
import kathpy.language as tl
from kathpy import driver
from kathpy.bir.interpret import decode, encode
from kathpy.bir.ir import Module
from kathpy.bir.types import named
from kathpy.runtime.executors import cuda
from tests.support.tools import need

np = need("numpy")

HAS_GPU = any(arch for _, arch in cuda.devices())
_NOT_IN_NUMPY = {"bf16": tl.bfloat16, "f8e4nv": tl.float8e4nv, "f8e5": tl.float8e5}
_IN_NUMPY = {"f16": "f2", "f32": "f4", "f64": "f8", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}


def seeds(simulated, on_hardware):
    """GPU_SEEDS=first:last overrides both counts."""
    return range(*map(int, os.environ.get("GPU_SEEDS", f"0:{on_hardware if HAS_GPU else simulated}").split(":")))


def array(values, element):
    """A contiguous copy of values that `element` holds exactly."""
    if element in _IN_NUMPY:
        return np.ascontiguousarray(values, _IN_NUMPY[element])
    members, positions = np.unique(values, return_inverse=True)
    patterns = np.frombuffer(encode(named(element), list(map(float, members))), f"i{named(element).size}")
    return kathpy.reinterpret(patterns[positions].reshape(np.shape(values)), _NOT_IN_NUMPY[element])


def values_of(held, element):
    if element in _IN_NUMPY:
        return held
    return np.array(decode(named(element), held.base.tobytes())).reshape(held.base.shape)


def lowered(kernel):
    return driver.lower(kernel.function, kernel.target, kernel.options)


def ptx_of(kernel):
    return driver.assemble(Module([lowered(kernel)]), kernel.target, kernel.options)


def assemble(text, arch, folder):
    """What ptxas says of the registers. It must accept the text, and must not have to serialise any `wgmma`."""
    (folder / "kernel.ptx").write_text(text)
    done = subprocess.run([need("ptxas"), f"-arch={arch}", "-v", "kernel.ptx", "-o", "kernel.cubin"], cwd=folder,
                          capture_output=True, text=True)
    assert done.returncode == 0 and "Performance Loss" not in done.stderr, done.stderr
    return done.stderr
