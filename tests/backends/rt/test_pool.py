"""The thread pool, from C. A case that needs another worker hangs without one, so none of them is timed."""

import os
import pathlib
from array import array
from itertools import product

import pytest

import kathpy
import kathpy.language as tl
from kathpy.backends.rt import launch
from kathpy.driver import programs
from tests.support.commands import link, run, succeed, write
from tests.support.tools import need

HERE = pathlib.Path(__file__).parent
PASSED = 0, "passed\n", ""
CORES = len(os.sched_getaffinity(0))


def build(folder, target, compiler, *flags):
    need(compiler)
    succeed(*target.split(), HERE / "pool_kernels.py", "-o", folder / "k.o", "--header", folder / "kernels.h",
            "--signature", "counts=*i32, out=*i32", "--asserts")
    return link(folder / "driver", "-O1", HERE / "pool_driver.c", folder / "k.o", "-I", folder, *flags,
                "-lm", "-Wl,--wrap=pthread_create,--wrap=mmap,--wrap=fopen", compiler=compiler)


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build(tmp_path_factory.mktemp("pool"), "--cpu", "gcc")


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_each_program_runs_once(driver, threads):
    assert run(driver, "each_program_once", KATHPY_NUM_THREADS=threads) == PASSED


@pytest.mark.parametrize("case", ["programs_that_wait", "two_long_programs", "idle_workers_sleep", "many_callers",
                                  "forks", "no_threads", "no_leaks", "signals_reach_the_program", "check_rounding",
                                  "a_grid_too_large_to_meet", "failures_reach_the_handler", "shut_down_and_go_on",
                                  "choose_the_number_of_threads", "the_application_lends_threads"])
def test_pool(driver, case):
    assert run(driver, case, KATHPY_NUM_THREADS=4) == PASSED


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("case", ["a_grid_that_a_gpu_holds", "a_contended_lock_starts_no_threads"])
def test_programs_that_wait(driver, case, threads):
    assert run(driver, case, KATHPY_NUM_THREADS=threads) == PASSED


@pytest.mark.parametrize("case, complaint", [("small_stack", "would cut a program short"), ("no_memory", "cannot map")])
def test_failures_are_one_line(driver, case, complaint):
    status, out, err = run(driver, case, KATHPY_NUM_THREADS=4)
    assert (status, out) == (0, "passed\n") and complaint in err and err.count("\n") == 1


@pytest.mark.parametrize("variables, threads", [
    ({"KATHPY_NUM_THREADS": 1}, 1),
    ({"KATHPY_NUM_THREADS": 5, "OMP_NUM_THREADS": 2}, 5),
    ({"OMP_NUM_THREADS": "3,2"}, 3),
    ({"KATHPY_NUM_THREADS": "many", "OMP_NUM_THREADS": 3}, 3),
    ({"KATHPY_NUM_THREADS": -2}, None),
    ({}, None),
])
def test_number_of_threads(driver, variables, threads):
    threads = threads or CORES
    assert run(driver, "count_workers", **variables).out == f"{threads - 1}\npassed\n"


def test_the_default_follows_affinity(driver):
    assert run(driver, "count_workers_on_one_core").out == "0\npassed\n"


@pytest.mark.parametrize("groups, files, cores", [
    ("0::/", {"cpu.max": "100000 100000"}, 1),
    ("0::/", {"cpu.max": "110000 100000"}, 2),
    ("0::/", {"cpu.max": "max 100000"}, CORES),
    ("0::/pods/a b/c", {"pods/a b/cpu.max": "5000 100000", "pods/a b/c/cpu.max": "max 100000"}, 1),
    ("3:pids:/\n2:cpu,cpuacct:/docker/1f", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "50000"}, 1),
    ("2:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, CORES),
])
def test_the_default_follows_a_containers_quota(driver, tmp_path, groups, files, cores):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{name}": files[name] for name in files}}.items():
        write(tmp_path / name, text + "\n", prelude="")
    assert run(driver, "print_number_of_threads", ROOT=tmp_path).out == f"{min(cores, CORES)}\npassed\n"


def test_openmp_pins_the_main_thread_but_not_the_workers(tmp_path):
    succeed("--cpu", HERE / "pool_kernels.py", "-o", tmp_path / "k.o", "--signature", "counts=*i32, out=*i32")
    program = link(tmp_path / "driver", "-fopenmp", HERE / "pinned_driver.c", tmp_path / "k.o")
    assert run(program, OMP_PROC_BIND="true") == (0, f"main 1, threads {CORES}, widest {CORES}\n", "")


@pytest.mark.parametrize("output", ["k.o", "libk.so"])
def test_a_library_can_be_unloaded_while_its_workers_spin(tmp_path, output):
    succeed("--cpu", HERE / "pool_kernels.py", "-o", tmp_path / output, "--signature", "counts=*i32, out=*i32")
    if output == "k.o":
        link(tmp_path / "libk.so", "-shared", tmp_path / output)
    program = link(tmp_path / "driver", HERE / "unload_driver.c")
    assert run(program, tmp_path / "libk.so", KATHPY_NUM_THREADS=4) == PASSED


@pytest.mark.parametrize("action, schedule", [
    ("store", launch.ANY_ORDER), ("count", launch.ANY_ORDER), ("ticket", launch.IN_ORDER), ("peek", launch.IN_ORDER),
    ("spin", launch.ONE_BY_ONE), ("spin on a plain load", launch.ONE_BY_ONE), ("search", launch.ANY_ORDER),
    ("count in a loop", launch.ANY_ORDER)])
def test_programs_start_in_order_if_they_could_tell(action, schedule):
    @kathpy.jit
    def kernel(cell, ACTION: tl.constexpr):
        if ACTION == "store":
            tl.store(cell, 1)
        elif ACTION == "count":
            tl.atomic_add(cell, 1)
        elif ACTION == "ticket":
            tl.store(cell + 1, tl.atomic_add(cell, 1))
        elif ACTION == "peek":
            tl.store(cell + 1, tl.load(cell, volatile=True))
        elif ACTION == "spin":
            while tl.atomic_add(cell, 1) < 0:
                pass
        elif ACTION == "spin on a plain load":
            while tl.load(cell + tl.program_id(0)) < 0:
                tl.debug_barrier()
        else:
            at = 0
            while tl.load(cell + at) > tl.load(cell):
                at += 1
                if ACTION == "count in a loop":
                    tl.atomic_add(cell, 1)
            tl.store(cell, at)

    assert launch.schedule(kernel[(1,)](array("i", [0, 0]), action).function) == schedule


@pytest.mark.parametrize("target, machine", [("--rv64", "riscv64"), ("--cpu --march armv8-a", "aarch64")])
def test_the_same_pool_elsewhere(tmp_path, target, machine):
    program = build(tmp_path, target, f"{machine}-linux-gnu-gcc", "-static")
    for case in ("each_program_once", "programs_that_wait", "two_long_programs", "no_threads", "check_rounding"):
        assert run(need(f"qemu-{machine}"), program, case, KATHPY_NUM_THREADS=4) == PASSED


def with_attrs(monkeypatch, **attrs):
    def build(*arguments, usual=programs.build_program):
        program = usual(*arguments)
        program.attrs.update(attrs)
        return program

    monkeypatch.setattr(programs, "build_program", build)


@pytest.mark.parametrize("axis, grid", [(0, (2, 3, 4)), (1, (3, 2, 4)), (2, (4, 3, 2))])
def test_programs_are_numbered_along_the_inner_axis(cache_dir, monkeypatch, axis, grid):
    """This program does not swap its coordinates back, so it shows the grid that the pool walked."""
    @kathpy.jit
    def note(seen, count):
        where = tl.program_id(0) + 10 * tl.program_id(1) + 100 * tl.program_id(2)
        tl.store(seen + tl.atomic_add(count, 1), where)

    with_attrs(monkeypatch, inner_axis=axis)
    seen = array("i", [0] * 24)
    note[(2, 3, 4)](seen, array("i", [0]))
    assert sorted(seen) == sorted(x + 10 * y + 100 * z for x, y, z in product(*map(range, grid)))


@pytest.mark.parametrize("count", [2, 31, 32, 33, 70, 1000])
def test_each_program_runs_once_whatever_the_grain(cache_dir, monkeypatch, count):
    @kathpy.jit
    def visit(counts, trips):
        for _ in range(trips):
            tl.atomic_add(counts + tl.program_id(0), 1)

    with_attrs(monkeypatch, programs=32)
    counts = array("i", [0] * (count + 32))
    for _ in range(3):
        visit[(count,)](counts, 100)
    assert counts.tolist() == [300] * count + [0] * 32
