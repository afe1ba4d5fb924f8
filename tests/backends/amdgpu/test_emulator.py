"""The emulator must earn its place as a judge: by running real Triton's code right, and by noticing broken code."""

import functools
import pathlib
import random
import re

import pytest

from kathpy.bir.numbers import from_bits, to_bits
from kathpy.bir.ops import OPS
from kathpy.bir.types import F16, F32, F64
from tests.support.amdgpu import ARCHS, assemble, real_triton
from tests.support.tools import need

np = need("numpy")

from benchmarks import launches  # noqa: E402
from benchmarks.amdgpu.emulated import build, emulate, triton_job  # noqa: E402
from benchmarks.amdgpu.real_triton import compile_all  # noqa: E402
from kathpy.emulators.amdgpu import Fault  # noqa: E402
from kathpy.emulators.amdgpu.pseudocode import numerics  # noqa: E402

DIVIDE = """
import triton
import triton.language as tl

@triton.jit
def divide(x, y, out):
    i = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + i, tl.load(x + i) / tl.load(y + i))
"""
PROOFS = {"add": launches.add, "softmax": launches.softmax, "matmul": lambda: launches.matmul(48, 32, 48, (32, 32, 16))}


def division(file, dtype):
    """Random patterns, so that quotients overflow, underflow and need scaling."""
    x, y = np.frombuffer(np.random.default_rng(0).bytes(8192 * int(dtype[1])), dtype).reshape(2, -1)
    with np.errstate(all="ignore"):
        return launches.Launch("divide", (32,), [x, y, out := np.zeros_like(x)], {}, out, x / y, str(file))


@pytest.fixture(scope="module")
def compiled_by_triton(tmp_path_factory):
    file = pathlib.Path(tmp_path_factory.mktemp("triton"), "divide.py")
    file.write_text(DIVIDE)
    cases = {(arch, name): make() for arch in ARCHS for name, make in PROOFS.items()}
    cases.update({("gfx1100", dtype): division(file, dtype) for dtype in ("f4", "f8")})
    results = compile_all(real_triton(), [triton_job(launch, arch) for (arch, _), launch in cases.items()])
    return {key: (launch, *result) for (key, launch), result in zip(cases.items(), results)}


@pytest.mark.parametrize("name", PROOFS)
def test_it_runs_real_tritons_code(compiled_by_triton, arch, name):
    launch, image, _, dynamic_lds = compiled_by_triton[arch, name]
    _, executed = emulate(launch, image, dynamic_lds=dynamic_lds, is_strict=False)
    launch.check()
    assert name != "matmul" or any(re.match("v_(wmma|mfma|dot2)", mnemonic) for mnemonic in executed)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_real_tritons_division_is_exact_in_it(compiled_by_triton, dtype):
    launch, image, _, _ = compiled_by_triton["gfx1100", dtype]
    emulate(launch, image, is_strict=False)
    np.testing.assert_array_equal(launch.output, launch.expected)


@functools.cache
def softmax_text(arch):
    return build(launches.softmax(2, 200, 256), arch, "--amdgpu").decode()


@pytest.mark.parametrize("pattern, replacement, complaint", [
    (r"s_wait\w* (lgkmcnt\(0\)|0)\n", "", "missing wait"),
    (r"s_wait(cnt vmcnt\(\d+\)|_loadcnt \d+)\n", "", "missing wait"),
    (r"s_wait\w* (lgkmcnt\(0\)|0)\n\ts_barrier", "s_barrier", "missing wait: an LDS access"),
    (r"s_barrier(\n|_wait -1)", "", "missing barrier"),
    (r"(s_mov_b\d+ exec\w*), s.*", r"\1, -1", "out of bounds"),
    (r"\bv0\b", "v99", "v99 is beyond the"),
    (r"group_segment_fixed_size \d+", "group_segment_fixed_size 4", "out of bounds of 4 in LDS"),
])
@pytest.mark.parametrize("arch", ["gfx1100", "gfx1200"])
def test_it_notices_broken_code(arch, pattern, replacement, complaint):
    text = softmax_text(arch)
    broken = re.sub(pattern, replacement, text, count=0 if "exec" in pattern else 1)
    assert broken != text
    with pytest.raises(Fault, match=complaint):
        emulate(launches.softmax(2, 200, 256), assemble(broken, arch))


@pytest.mark.parametrize("arch, launch, padding", [
    *[(arch, launch, r"s_nop \d+") for arch in ("gfx942", "gfx950") for launch in ("softmax", "matmul")],
    ("gfx90a", "softmax", r"s_nop \d+"), ("gfx1200", "softmax", r"s_wait_alu \w+")])
def test_it_notices_missing_padding(arch, launch, padding):
    text = build(PROOFS[launch](), arch, "--amdgpu").decode()
    with pytest.raises(Fault, match="missing padding"):
        emulate(PROOFS[launch](), assemble(re.sub(padding, "", text), arch))


def run_instead_of_a_kernel(arch, code):
    """`code` finds the kernel's first argument, an address, in s[8:9]."""
    head, _, rest = softmax_text(arch).partition("softmax:\n")
    start = f"s_load_dwordx2 s[8:9], s[{4 * (arch == 'gfx1030')}:{4 * (arch == 'gfx1030') + 1}], 0\nv_mov_b32 v1, 0\n"
    wait = "s_wait_kmcnt 0" if arch == "gfx1200" else "s_waitcnt lgkmcnt(0)"
    text = f"{head}softmax:\n{start}{wait}\n{code}\ns_endpgm\n{rest}"
    emulate(launches.softmax(2, 200, 256), assemble(re.sub(r"free_vgpr \d+", "free_vgpr 32", text), arch))


@pytest.mark.parametrize("arch", ["gfx1030", "gfx1100", "gfx1200"])
@pytest.mark.parametrize("code, complaint", [
    ("global_load_dword v2, v1, s[8:9]\n{barrier}", "a global access may be unfinished"),
    ("global_store_dword v1, v1, s[8:9]\n{barrier}", "a global access may be unfinished"),
    ("global_load_dword v2, v1, s[8:9]\nglobal_load_dword v2, v1, s[8:9]", "an unfinished load also writes")])
def test_it_notices_rdna_accesses_that_may_pass_each_other(arch, code, complaint):
    barrier = "s_barrier_signal -1\ns_barrier_wait -1" if arch == "gfx1200" else "s_barrier"
    with pytest.raises(Fault, match=complaint):
        run_instead_of_a_kernel(arch, code.format(barrier=barrier))


def test_it_notices_a_wmma_that_multiplies_the_one_before():
    zeros = "".join(f"v_mov_b32 v{number}, 0\n" for number in range(8, 16))
    first = f"{zeros}v_wmma_f32_16x16x16_f16 v[16:23], v[8:15], v[8:15], 0\n"
    second = "v_wmma_f32_16x16x16_f16 v[24:31], v[16:23], v[8:15], 0"
    run_instead_of_a_kernel("gfx1100", f"{first}v_nop\n{second}")
    with pytest.raises(Fault, match="missing padding"):
        run_instead_of_a_kernel("gfx1100", f"{first}s_nop 0\n{second}")


@pytest.mark.parametrize("type", [F16, F32, F64], ids=str)
def test_fma_rounds_once(type):
    """Sparse fractions make exact ties, and ties but for a far lower bit, common."""
    rng, dtype, digits = random.Random(0), f"f{type.size}", {F16: 10, F32: 23, F64: 52}[type]

    def sparse():
        fraction = sum({1 << rng.randrange(digits) for _ in range(rng.randrange(3))})
        return from_bits(to_bits(rng.choice((-1, 1)) * 2.0**rng.randint(-digits - 2, 2), type) | fraction, type)

    columns = [[sparse() for _ in range(3000)] for _ in range(3)]
    with np.errstate(all="ignore"):
        actual = numerics.fma(*[np.array(column, dtype) for column in columns])
    np.testing.assert_array_equal(actual, list(map(OPS["fma"].meaning(type, type, None), *columns)))
