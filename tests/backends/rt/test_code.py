"""What running the pool here cannot show: its order on weakly ordered CPUs, and what it asks of other systems."""

import pytest

from kathpy import driver
from kathpy.backends.rt import from_c, from_python, process, submit, workers
from kathpy.backends.rt.routine import Field
from kathpy.options import Options
from kathpy.target import LINUX, MACOS, WINDOWS, find_target
from tests.support.commands import check
from tests.support.tools import need

LOCKS = {name: getattr(workers, name) for name in ("OWNED", "STOPPING", "STARTING", "STARTED", "LOCK", "FUTEX",
                                                   "SLEEPERS", "ALL_WOKEN")}


def field_at(pointer):
    offset = 0
    while pointer.kind == "ptradd" and pointer.offset.kind == "const":
        pointer, offset = pointer.args[0], offset + pointer.offset.integer
    return (pointer.attr, offset) if pointer.kind == "symbol" else None


def accesses(module, field: Field):
    return [op for function in module.functions for op in function.body.walk()
            if op.has("access") and field_at(op.pointer) == field[:2]]


@pytest.mark.parametrize("arch", ["armv8-a", "rv64gc"])
def test_words_that_threads_meet_at_change_only_with_a_full_barrier(arch):
    module = from_c.module(find_target(arch))
    atomics = [op for function in module.functions for op in function.body.walk() if op.has("atomic")]
    assert {(op.sem, op.scope) for op in atomics} == {("acq_rel", "sys")}
    for name, field in {**LOCKS, "WAITERS": process._WAITERS, "ID": process._ID}.items():
        found = accesses(module, field)
        assert any(op.has("atomic") for op in found), name
        assert all(op.has("atomic") or (op.kind == "load" and op.policy == "volatile") for op in found), name


def function_text(arch, name):
    target = find_target(arch).on(LINUX)
    text = driver.assemble(driver.expand_host_code(from_c.module(target), target, Options()), target, Options())
    return text.partition(f"\n{name}:")[2].partition(".cfi_endproc")[0]


def test_a_caller_acquires_what_its_helpers_wrote():
    """It learns that they have finished by reading a count, and its later loads must not pass that read."""
    assert function_text("armv8-a", "kathpy.wait_for_zero").count("dmb ishld") >= 4
    assert function_text("rv64gc", "kathpy.wait_for_zero").count("amoadd.w.aqrl") >= 4


def test_the_pool_is_baseline_code_whatever_the_level(tmp_path):
    """Objects for different levels share whichever copy the linker keeps."""
    target = find_target("x86-64-v4").on(LINUX)
    module = driver.expand_host_code(from_c.module(target), target, Options())
    (tmp_path / "pool.s").write_text(driver.assemble(module, target, Options()))
    check(need("as"), "-march=generic64+ibt", tmp_path / "pool.s", "-o", tmp_path / "pool.o")


@pytest.mark.parametrize("system", [LINUX, MACOS, WINDOWS])
def test_variadic_calls_say_where_their_fixed_arguments_end(system):
    """Apple's convention passes the others on the stack."""
    fixed = {"syscall": 1, "printf": 1, "dprintf": 2, "fscanf": 2, "snprintf": 3}
    calls = [op for library in (from_c, from_python, submit)
             for function in library.module(find_target("x86-64").on(system)).functions
             for op in function.body.walk() if op.kind == "call" and op.args[0].kind == "symbol"]
    assert all(op.attr == fixed.get(op.args[0].attr) for op in calls) and any(op.attr for op in calls)
