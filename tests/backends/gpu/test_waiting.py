"""A program that waits for a later one finishes on a simulator as it does on a GPU, or is told why it cannot."""

import pytest

import kathpy
import kathpy.language as tl
from kathpy.runtime.errors import LaunchError
from tests.backends.gpu.support import HAS_GPU, np
from tests.support.tools import need_target


@kathpy.jit
def meet(arrived, out, ROUNDS: tl.constexpr, VOLATILE: tl.constexpr):
    """Each round is a barrier of the whole grid, and then a sum that needs shared memory."""
    own, everyone, total = tl.program_id(0), tl.num_programs(0), 0
    for round in tl.static_range(1, ROUNDS + 1):
        tl.atomic_add(arrived, 1)
        while (tl.load(arrived, volatile=True) if VOLATILE else tl.atomic_add(arrived, 0)) < round * everyone:
            pass
        total += tl.sum(tl.arange(0, 64) * own)
    tl.store(out + own, total)


def run(arch, monkeypatch, programs, rounds, is_volatile):
    need_target(arch)
    monkeypatch.setenv("KATHPY_TARGET", arch)
    monkeypatch.setattr("kathpy.bir.interpret.interpreter._PATIENCE", 0)
    arrived, out = np.zeros(1, "i4"), np.zeros(programs, "i4")
    meet[(programs,)](arrived, out, rounds, is_volatile, num_warps=2)
    np.testing.assert_array_equal(out, np.arange(programs) * 2016 * rounds)


@pytest.mark.parametrize("is_volatile", [False, True])
def test_a_barrier_of_the_grid_on_nvidia(monkeypatch, is_volatile):
    run("sm_80", monkeypatch, 5, 1, is_volatile)


@pytest.mark.skipif(HAS_GPU, reason="a GPU can run it")
def test_a_wait_that_the_nvidia_simulator_cannot_end_is_reported(monkeypatch):
    with pytest.raises(LaunchError, match=r"test_waiting.py:\d+.*waits for a program"):
        run("sm_80", monkeypatch, 3, 2, False)


@pytest.mark.parametrize("is_volatile", [False, True])
def test_barriers_across_the_batches_of_the_amd_emulator(monkeypatch, is_volatile):
    monkeypatch.setattr("kathpy.emulators.amdgpu.dispatch._THREADS_IN_A_BATCH", 128)
    monkeypatch.setattr("kathpy.emulators.amdgpu.dispatch._TURNS_IN_A_ROUND", 16)
    run("gfx1100", monkeypatch, 5, 2, is_volatile)
