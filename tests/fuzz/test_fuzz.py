"""A quick share of the fuzzer, the cases that once failed, and proof that it finds and reduces planted faults."""

import dataclasses
import itertools
import pathlib
import random

import pytest

from kathpy.diff.replay import generations
from kathpy.target import TARGETS, host_archs
from tests.fuzz.__main__ import random_setting, saved_setting
from tests.fuzz.case import Case, Storage
from tests.fuzz.compare import Setting
from tests.fuzz.shrink import shrink
from tests.fuzz.statements import THEMES, generate
from tests.fuzz.worker import UNDEFINED, Worker, kind_of
from tests.support.faults import FAULTS
from tests.support.tools import need_target

REGRESSIONS = sorted((pathlib.Path(__file__).parent / "regressions").glob("*.py"))


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


def _check(worker, label, archs, count, themes=()):
    """`count` seeded kernels, for which the targets take turns."""
    for seed, arch in zip(range(4 * count), itertools.cycle(archs)):
        rng = random.Random(f"{label} {seed}")
        case, setting = generate(rng, themes), random_setting(rng, arch)
        failure = worker.run(case, setting)
        if kind_of(failure) == UNDEFINED:
            continue
        if failure:
            case, failure = shrink(case, setting, worker.run, attempts=100)
            pytest.fail(case.text(f"setting: {setting}\n{failure}"), pytrace=False)
        count -= 1
        if not count:
            return
    pytest.fail("the reference rejects most of these kernels")


@pytest.mark.parametrize("generation", generations())
def test_random_kernels_agree_with_the_interpreter(generation, worker):
    archs = generations()[generation]
    for arch in archs:
        need_target(arch)
    _check(worker, generation, archs, {"amdgpu": 3, "ptx": 6}.get(TARGETS[archs[0]].family, 16))


@pytest.mark.parametrize("theme", THEMES)
def test_each_theme_agrees_with_the_interpreter(theme, worker):
    _check(worker, theme, ["native"], 3, [theme])


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_cases_that_once_failed(path, worker):
    setting = saved_setting(path.read_text())
    need_target(setting.arch)
    assert worker.run(Case.parse(path.read_text()), setting) == ""


@pytest.mark.parametrize("plant", FAULTS)
def test_a_planted_fault_is_found_and_reduced(plant, monkeypatch, worker):
    if not host_archs():
        pytest.skip("no target runs natively here")
    setting = Setting(host_archs()[0])
    worker.run(generate(random.Random(0)), setting)  # forked now, it keeps the sound compiler
    plant(monkeypatch, setting.arch)
    with Worker() as faulty:
        cases = (generate(random.Random(seed)) for seed in range(300))
        found = next(case for case in cases if case.source.count("\n") < 30
                     and kind_of(faulty.run(case, setting)) in ("wrong result", "crash"))
        small, failure = shrink(found, setting, faulty.run, attempts=60)
    assert failure and len(small.source) < 0.8 * len(found.source)
    assert worker.run(Case.parse(small.text()), setting) == ""


@pytest.mark.parametrize("body, programs, reason", [
    ("tl.store(p + i // 2, i)", 1, "two lanes store to one address"),
    ("tl.store(p + i, tl.program_id(0))", 2, "two programs race"),
    ("tl.store(p + 8 + i, tl.atomic_add(p + i % 2, 1))", 1, "two lanes race for an old value"),
    ("tl.store(p, tl.sum(tl.load(p + i)))", 1, "a sum of fractions"),
    ("tl.store(p + i * 100000000, 0)", 1, "a wild address"),
])
def test_undefined_kernels_are_rejected(body, programs, reason, worker):
    case = Case(f"def kernel(p):\n    i = tl.arange(0, 8)\n    {body}", (1, 1, 1), {"p": ("float32", 0, 0)},
                (Storage("float32", None, 4, True),), seed=0, fuse=True, specialise=False)
    assert worker.run(dataclasses.replace(case, grid=(programs, 1, 1)), Setting("x86-64")) == f"{UNDEFINED}: {reason}"
