"""KATHPY_TARGET: launches on targets that this machine may not be."""

import shutil
import threading
import time
from array import array

import pytest

import kathpy
import kathpy.language as tl
from kathpy.emulators import executors as emulated
from kathpy.emulators.cpu import machines
from kathpy.emulators.executors.storage import Region, copied
from kathpy.target import TARGETS, host_archs
from tests.support.native import CPU_ARCHS, load
from tests.support.stand_in import ROOT, python
from tests.support.tools import need, need_target

EMULATED = ["interpreter", *(arch for arch in CPU_ARCHS if arch not in host_archs())]


@pytest.fixture
def target(request, monkeypatch):
    need_target(request.param)
    monkeypatch.setenv("KATHPY_TARGET", request.param)
    return request.param


@kathpy.jit
def shift_up(source, destination, low_bits, N: tl.constexpr):
    i = tl.program_id(0) * N + tl.arange(0, N)
    tl.store(destination + i, tl.load(source + i) + 100)
    tl.store(low_bits, source.to(tl.int64) % 4096)


@pytest.mark.parametrize("target", ["interpreter", *TARGETS], indirect=True)
def test_views_aliases_and_alignment_are_kept(target):
    data, low_bits = array("i", range(24)), array("q", [0])
    view = memoryview(data)
    kernel = shift_up[(1,)](view[3:], view[11:], low_bits, 8)
    assert list(data) == [*range(11), *range(103, 111), *range(19, 24)]
    assert low_bits[0] == (data.buffer_info()[0] + 12) % 4096
    assert target in ("interpreter", kernel.metadata.target.arch)


@pytest.mark.parametrize("target", EMULATED, indirect=True)
def test_a_wild_access_is_an_error_and_the_next_launch_works(target):
    @kathpy.jit
    def poke(p, offset):
        tl.store(p + offset + tl.program_id(0) + 2 * tl.program_id(1) + 6 * tl.program_id(2), 7)

    data = array("i", [0] * 13)
    with pytest.raises(kathpy.LaunchError, match="poke"):
        poke[(1,)](data, 2**50)  # AArch64 ignores the top byte of an address
    poke[(2, 3, 2)](data, 0)
    assert list(data) == [7] * 12 + [0]


@pytest.mark.parametrize("target", EMULATED, indirect=True)
def test_prints_and_asserts_need_no_c_library(target, capsys):
    @kathpy.jit(debug=True)
    def report(x, limit):
        v = tl.load(x + tl.arange(0, 2))
        tl.device_print("100% of v", v, (v * 4).to(tl.int8))
        tl.device_assert(v < limit, "too large")

    report[(1,)](array("f", [-1.5, 2]), 3.0)
    assert capsys.readouterr().out.splitlines() == [
        f"pid (0, 0, 0) idx ({index}) 100% of v: (operand {operand}) {text}"
        for operand, texts in enumerate([["-1.500000", "2.000000"], ["-6", "8"]]) for index, text in enumerate(texts)]
    with pytest.raises(kathpy.LaunchError, match=r"test_emulated.py:\d+: Assertion `too large` failed"):
        report[(1,)](array("f", [-1.5, 2]), 0.0)


@pytest.mark.parametrize("target", CPU_ARCHS, indirect=True)
def test_conversions_that_bochs_alone_would_round_wrongly(target):
    @kathpy.jit
    def convert(integers, floats):
        i = tl.arange(0, 2)
        tl.store(floats + i, tl.load(floats + i).to(tl.float16))
        tl.store(floats + 2 + i, tl.load(integers + i))

    floats = array("f", [2**-25, 1.5 * 2**-25, 0, 0])
    convert[(1,)](array("I", [2**31 + 129, 2**31 + 128]), floats)
    assert list(floats) == [0, 2**-24, 2**31 + 256, 2**31]


@pytest.mark.parametrize("target", ["armv8-a"], indirect=True)
def test_no_pass_is_left_out(target):
    """Bytes side by side need the pass that follows lowering."""
    data = array("b", range(-64, 64)) * 2
    shift_up[(1,)](data, data, array("q", [0]), 256)
    assert list(data) == [(number + 228) % 256 - 128 for number in range(-64, 64)] * 2


@pytest.mark.parametrize("target", ["armv8.2-a", "rv64gc", "x86-64-v4"], indirect=True)
def test_programs_meet_at_barriers_again_and_again(target):
    @kathpy.jit
    def rotate(arrived, shares, rounds):
        me, n, weight = tl.program_id(0), tl.num_programs(0), tl.program_id(0) * 0.5
        for round in range(rounds):
            neighbours = tl.load(shares + (me + 1) % n, volatile=True)
            for half in tl.static_range(2):
                tl.atomic_add(arrived, 1)
                while tl.atomic_add(arrived, 0) < n * (2 * round + half + 1):
                    pass
                tl.store(shares + me, neighbours + weight)

    shares = array("f", expected := range(5))
    rotate[(5,)](array("i", [0]), shares, 3)
    for _ in range(3):
        expected = [expected[(me + 1) % 5] + me * 0.5 for me in range(5)]
    assert list(shares) == expected


@pytest.mark.parametrize("target", ["armv8.2-a"], indirect=True)
def test_waiting_in_vain_is_an_error_and_no_hang(target):
    @kathpy.jit
    def wait_for(flags):
        while tl.load(flags + tl.program_id(0), volatile=True) == 0:
            pass

    wait_for[(3,)](array("i", [1, 1, 1]))
    if target in EMULATED:
        with pytest.raises(kathpy.LaunchError, match="wait for something that does not happen"):
            wait_for[(3,)](array("i", [0, 1, 0]))


def test_a_launch_on_copies_keeps_what_others_wrote_meanwhile():
    data = array("B", bytes(5000))
    region = Region(start := data.buffer_info()[0], start + len(data), True)
    with copied([region]) as copies:
        data[1] = data[4999] = 7
        copies[region] = b"\5" + copies[region][1:]
    assert (data[0], data[1], data[4999], sum(data)) == (5, 7, 7, 19)


@pytest.mark.parametrize("target", ["armv8.2-a"], indirect=True)
def test_two_processes_lose_no_atomic(target, tmp_path):
    (tmp_path / "script.py").write_text("""
import mmap, os
import kathpy, kathpy.language as tl

@kathpy.jit
def count(total):
    for _ in range(100_000):
        tl.atomic_add(total, 1)

total = memoryview(mmap.mmap(-1, 4)).cast("i")
count[(1,)](total)
child = os.fork()
for _ in range(100):
    count[(1,)](total)
if not child:
    os._exit(0)
os.wait()
print(total[0])
""")
    assert python(tmp_path / "script.py", KATHPY_TARGET=target).stdout == "20100000\n"


# The suite itself runs every topic on this machine's best target. Those left out here are about threads and the host.
TOPICS = "addresses control_flow errors launch memory_order numbers reports tiles"
SHARES = {**dict.fromkeys(CPU_ARCHS, TOPICS), "armv8-a": "memory_order numbers", "armv8.6-a": "numbers tiles",
          "sm_80": "addresses", "sm_90a": "control_flow", "gfx1030": "numbers", "gfx1100": "addresses",
          "gfx1200": "control_flow", "gfx942": "numbers"}


@pytest.mark.parametrize("arch", [arch for arch in SHARES if arch not in host_archs()[-1:]])
def test_the_stress_cases(arch):
    need("torch")
    need_target(arch)
    files = [f"tests/cases/test_{topic}.py" for topic in SHARES[arch].split()]
    done = python("-m", "pytest", "-q", "-p", "no:cacheprovider", *files, cwd=ROOT, timeout=600, KATHPY_TARGET=arch)
    assert " passed" in done.stdout and "skipped" not in done.stdout


@pytest.mark.parametrize("target", ["rv64gc"], indirect=True)
def test_a_launch_outlives_the_thread_that_started_the_emulator(target, monkeypatch):
    @kathpy.jit
    def count(p, n):
        for _ in range(n):
            tl.atomic_add(p, 1)

    monkeypatch.setattr(machines, "_machines", {})
    total, has_launched = array("i", [0]), threading.Event()

    def launch_and_linger():
        count[(1,)](total, 2)
        has_launched.set()
        time.sleep(0.05)

    threading.Thread(target=launch_and_linger).start()
    assert has_launched.wait(60)
    count[(1,)](total, 20_000_000)
    assert total[0] == 20_000_002


@pytest.mark.skipif("rv64gcv" in host_archs(), reason="the hardware decides")
def test_an_emulator_leaves_nothing_open_at_exit():
    need_target("rv64gc")
    assert python("-X", "dev", ROOT / "examples" / "python" / "add.py", KATHPY_TARGET="rv64gc").stderr == ""


def test_vlen_is_chosen_by_the_variable(monkeypatch):
    for bits in machines.VECTOR_BITS:
        monkeypatch.setenv("KATHPY_VLEN", str(bits))
        assert load(".globl f\nf: csrr a0, vlenb\nret\n", "rv64gcv", vlen=0).call("f") == bits // 8
    monkeypatch.setenv("KATHPY_VLEN", "100")
    with pytest.raises(kathpy.UsageError, match="128, 256, 512, 1024"):
        emulated.executor(TARGETS["rv64gcv"])


def test_a_missing_emulator_comes_with_its_install_command(monkeypatch):
    need_target("rv64gc")
    which = shutil.which
    monkeypatch.setattr(machines, "_machines", {})
    monkeypatch.setattr(shutil, "which", lambda name, **options: None if "qemu" in name else which(name, **options))
    with pytest.raises(kathpy.ToolchainError, match="apt-get install qemu-user"):
        emulated.executor(TARGETS["rv64gc"])
