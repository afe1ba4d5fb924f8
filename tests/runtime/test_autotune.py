"""`autotune` and `heuristics`."""

import io
import sys

import pytest

import kathpy
import kathpy.language as tl
from kathpy import Config
from kathpy.runtime.errors import AutotunerError
from kathpy.runtime.launching import launch
from kathpy.runtime.tuning import autotune
from tests.runtime.kernels import add, doubled, floats, twice_each
from tests.support.tools import need

SIZES = [Config({"BLOCK": 16}), Config({"BLOCK": 32})]


class Clock:
    """A `do_bench` that reports the given times in turn."""

    def __init__(self, *times):
        self.times = list(times)

    def __call__(self, launch, quantiles):
        launch()
        return [self.times.pop(0)] * len(quantiles)


@kathpy.jit
def increment(p, total, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK <= 32)
    tl.store(p, tl.load(p) + 1)
    tl.atomic_add(total, 1.0)


def test_the_fastest_config_wins_for_each_key():
    kernel = kathpy.autotune(SIZES, key=["n"], do_bench=Clock(2, 1, 1, 2))(add)
    for n, best in ((40, 1), (50, 0), (40, 1)):
        assert doubled(kernel, n) == twice_each(n)
        assert kernel.best_config is SIZES[best]


def test_real_timing_passes_over_a_config_that_does_far_more_work():
    @kathpy.autotune([Config({"STEPS": 3_000_000}), Config({"STEPS": 2})], key=[])
    @kathpy.jit
    def kernel(p, STEPS: tl.constexpr):
        for _ in range(STEPS):
            tl.atomic_add(p, 0.0)

    kernel[(1,)](floats([0]))
    assert kernel.best_config.kwargs == {"STEPS": 2}


def test_configs_that_differ_only_in_gpu_options_are_tried_once():
    configs = [Config({"BLOCK": size, "waves_per_eu": warps}, num_warps=warps, num_stages=stages)
               for size in (16, 32) for warps in (2, 4, 8) for stages in (1, 2)]
    kernel = kathpy.autotune(configs, key=[], do_bench=Clock(2, 1))(add)
    assert doubled(kernel, 40) == twice_each(40)
    assert list(kernel.configs_timings) == [configs[0], configs[6]]


def test_buffers_are_restored_and_reset_and_failing_configs_skipped():
    configs = [Config({"BLOCK": 64}), *SIZES, Config({"BLOCK": 128})]
    kernel = kathpy.autotune(configs, key=[], restore_value=["p"], reset_to_zero=["total"])(increment)
    p, total = floats([10]), floats([0])
    kernel[(1,)](p, total)
    assert (p[0], total[0]) == (11, 1) and kernel.best_config in SIZES
    with pytest.raises(kathpy.CompileError, match="static_assert"):
        kathpy.autotune([configs[0], configs[-1]], key=[])(increment)[(1,)](p, total)


def test_reinterpreted_numpy_arrays_are_restored_and_reset():
    np = need("numpy")
    kernel = kathpy.autotune(SIZES, key=[], restore_value=["p"], reset_to_zero=["total"])(increment)
    p, total = np.array([10], np.int32), np.zeros(1, np.int32)
    kernel[(1,)](kathpy.reinterpret(p, tl.uint32), kathpy.reinterpret(total, tl.float32))
    assert (p[0], total.view(np.float32)[0]) == (11, 1)


def test_an_interrupted_tuning_restores_and_can_be_repeated(monkeypatch):
    def run_then_interrupt(*args, warmup, **kwargs):
        compiled = run(*args, warmup=warmup, **kwargs)
        if not warmup:
            raise KeyboardInterrupt
        return compiled

    kernel, p, run = kathpy.autotune(SIZES, key=[], restore_value=["p"])(increment), floats([10]), increment.run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(increment, "run", run_then_interrupt)
        kernel[(1,)](p, floats([0]))
    assert p[0] == 10 and not kernel.cache
    kernel[(1,)](p, floats([0]))
    assert p[0] == 11


def test_results_can_be_kept_on_disk(cache_dir):
    for clock in (Clock(2, 1), Clock()):
        kernel = kathpy.autotune(SIZES, key=["n"], do_bench=clock, cache_results=True)(add)
        assert doubled(kernel, 40) == twice_each(40) and kernel.best_config is SIZES[1]
    with pytest.raises(IndexError):  # another key is timed
        doubled(kernel, 41)


def test_pruning():
    def pruned(**rules):
        kernel = kathpy.autotune(SIZES, key=[], prune_configs_by=rules, do_bench=Clock())(add)
        assert doubled(kernel, 40) == twice_each(40)
        return kernel.best_config

    assert pruned(early_config_prune=lambda configs, named, **rest: configs[named["n"] - 39:]) is SIZES[1]
    assert pruned(perf_model=lambda BLOCK, **rest: -BLOCK, top_k=1) is SIZES[1]
    with pytest.raises(AutotunerError):
        pruned(early_config_prune=lambda configs, named, **rest: [])


def test_an_emulator_is_not_timed(monkeypatch):
    monkeypatch.setenv("KATHPY_TARGET", "interpreter")
    assert doubled(kathpy.autotune(SIZES, key=[], do_bench=Clock())(add), 20) == twice_each(20)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_long_tuning_shows_progress_on_a_terminal_only(monkeypatch, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr("kathpy.runtime.progress._QUIET_SECONDS", 0)
    doubled(kathpy.autotune(SIZES, key=[], do_bench=Clock(1, 2))(add), 20)
    assert ("tuning add, config 2 of 2" in screen.getvalue()) == bool(screen.getvalue()) == is_terminal


def test_heuristics_see_arguments_defaults_and_each_other():
    @kathpy.heuristics({"A": lambda named: named["n"] + named["extra"], "B": lambda named: 2 * named["A"]})
    @kathpy.jit
    def kernel(out, n, A: tl.constexpr, B: tl.constexpr, extra=4):
        tl.store(out, A * 100 + B)

    out = floats([0])
    kernel[(1,)](out, n=3)
    assert out[0] == 714


def test_warmup_compiles_every_config_and_runs_none():
    x = floats([1])
    assert len({kernel.hash for kernel in kathpy.autotune(SIZES, key=[])(add).warmup(x, x, x, 1, grid=(1,))}) == 2
    assert x[0] == 1


def test_mistakes_are_named():
    x = floats([1])
    with pytest.raises(ValueError, match="gives 'BLOCK', which autotune chooses"):
        kathpy.autotune(SIZES, key=[])(add)[(1,)](x, x, x, 1, BLOCK=8)
    with pytest.raises(TypeError, match="missing the argument 'p'"):
        kathpy.autotune(SIZES, key=[], reset_to_zero=["total"])(increment)[(1,)](total=x)
    with pytest.raises(kathpy.ArgumentError, match="grid"):
        kathpy.autotune(SIZES, key=[], reset_to_zero=["total"])(increment)[(-1,)](x, x)
    with pytest.raises(kathpy.ArgumentError, match="no parameter 'ouput'"):
        kathpy.autotune(SIZES, key=[], restore_value=["ouput"])(add)
    with pytest.raises(kathpy.ArgumentError, match="is a dict"):
        kathpy.autotune([{"BLOCK": 16}], key=[])(add)
    with pytest.raises(kathpy.ArgumentError, match="put @jit between"):
        kathpy.autotune(SIZES, key=[])(add.fn)
    assert x[0] == 1


def counting(**options):
    @kathpy.autotune([kathpy.Config({"BLOCK": 8}), kathpy.Config({"BLOCK": 16})], **options)
    @kathpy.jit
    def kernel(counts, stride, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(counts + i * stride, tl.load(counts + i * stride, mask=i < 8) + BLOCK, mask=i < 8)

    return kernel


def test_a_buffer_with_gaps_is_cleared_only_where_it_has_elements():
    values, kernel = floats([5] * 16), counting(key=[], reset_to_zero=["counts"])
    kernel[(1,)](memoryview(values)[::2], 2, 0)
    assert values.tolist() == [kernel.best_config.kwargs["BLOCK"], 5] * 8


def test_repeated_launches_follow_the_key_the_cache_and_the_configs():
    kernel = counting(key=["n"], restore_value=["counts"])
    small, large = kernel.configs

    def added(n):
        counts = floats([0] * 8)
        for _ in range(4):
            kernel[(1,)](counts, 1, n)
        return counts[0] / 4

    kernel.cache.update({(2,): small, (3,): large})
    assert [added(2), added(3), added(2)] == [8, 16, 8] and kernel._fast_path and kernel.best_config is small
    kernel.cache[(2,)] = large
    assert added(2) == 16
    large.kwargs["BLOCK"] = 32
    assert added(2) == 32
    seen = []
    kernel.fn.add_pre_run_hook(lambda *args, **kwargs: seen.append(kwargs["BLOCK"]))
    assert added(2) == 32 and seen == [32] * 4


def test_a_subclass_that_times_configs_its_own_way_is_obeyed():
    class Tuner(autotune.Autotuner):
        def _bench(self, *args, config, **kwargs):
            return [1 / config.kwargs["BLOCK"]] * 3

    tuner = Tuner(add, add.arg_names, [kathpy.Config({"BLOCK": block}) for block in (4, 64, 8)], [], None, None)
    assert doubled(tuner, 20) == twice_each(20) and tuner.best_config.kwargs == {"BLOCK": 64}


def test_observers_learn_how_a_launch_was_written():
    calls, grid = [], lambda meta: (1,)
    tuned = counting(key=[], restore_value=["counts"])
    kernel = kathpy.heuristics({"n": lambda named: 7})(tuned)
    stop = launch.add_launch_hook(lambda one: (calls.append(one.call), one.run()), is_passive=True)
    try:
        kernel[grid](floats([0] * 8), 1)
    finally:
        stop()
    *trials, real = calls
    assert trials and all(call.is_trial for call in trials) and not real.is_trial
    assert (real.function, real.grid, real.decorators, real.named["n"]) == (tuned.fn, grid, (kernel, tuned), 7)
