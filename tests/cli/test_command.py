"""The flags, the outputs that they ask for, and the same as a function."""

import gc
import pathlib

import pytest

import kathpy as package
from tests.support.commands import ADD, ROOT, check, kathpy, kathpy_process, succeed, write
from tests.support.tools import need

MATMUL = ROOT / "examples" / "matmul.py"
STORE = "@triton.jit\ndef put(x, value):\n    tl.store(x, value)\n"


@pytest.fixture(autouse=True)
def add(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "k.py", ADD)


def files():
    return sorted(path.name for path in pathlib.Path().iterdir())


def test_version_and_help():
    assert kathpy("--version") == (0, f"kathpy {package.__version__}\n", "")
    assert succeed("-h").out.startswith("usage: kathpy")


def test_the_prototype_is_printed_unless_quiet():
    assert kathpy("--cpu", "k.py") == (0, "", "int add(float *x, float *y, float *out, int n, int nthreads);\n"
                                              "    nthreads counts elements (64 threads per program); "
                                              "the last program may be partial\n")
    assert files() == ["k.o", "k.py"] and pathlib.Path("k.o").read_bytes().startswith(b"\x7fELF")
    assert kathpy("-q", "--ir", "k.py").err == ""


@pytest.mark.parametrize("flags, instruction", [
    (["--cpu", "--march", "x86-64"], "\taddps "), (["--march=x86-64-v3"], "%ymm"), (["--x86-64-v4"], "%zmm"),
    (["--rv64"], "fadd.s"), (["--rv64", "--march", "rv64gcv"], "vfadd.vv"),
])
def test_march_picks_the_instructions(flags, instruction):
    assert instruction in succeed("k.py", "-S", "--freestanding", *flags).out


def test_names_apply_to_every_kernel_that_has_them():
    write(pathlib.Path("two.py"), ADD + STORE)
    err = succeed("--ir", "two.py", "--signature", "x=*fp64, value=i8", "-DBLOCK=8").err
    assert "add(double *x, float *y," in err and "put(double *x, int8_t value," in err and "(8 threads" in err
    assert "add" not in succeed("--ir", "two.py", "--kernel", "put", "--signature", "*i32,i32").out
    status, _, err = kathpy("--ir", "two.py", "--signature", "*i32,i32")
    assert status == 2 and "needs a single kernel" in err


def test_saved_bir_opens_however_deep_its_kernel_is():
    arms = "".join(f"    elif n == {k}:\n        tl.store(x, {k})\n" for k in range(1, 190))
    write(pathlib.Path("deep.py"), f"@triton.jit\ndef deep(x, n):\n    if n == 0:\n        tl.store(x, 0)\n{arms}")
    succeed("--ir", "deep.py", "-o", "deep.bir")
    assert succeed("--ir", "deep.bir").out == pathlib.Path("deep.bir").read_text()
    succeed("--cpu", "deep.bir", "-o", "deep.o")


def test_saved_bir_gives_the_same_object_and_header():
    succeed("--ir", MATMUL, "-o", "m.bir")
    succeed("--cpu", MATMUL, "-o", "direct.o", "--header", "direct.h")
    succeed("--bir-in", "--cpu", "m.bir", "-o", "saved.o", "--header", "saved.h")
    for extension in ("o", "h"):
        assert pathlib.Path(f"saved.{extension}").read_bytes() == pathlib.Path(f"direct.{extension}").read_bytes()
    assert succeed("--ir", "m.bir").out == pathlib.Path("m.bir").read_text()


def test_bir_written_by_hand_gets_c_types():
    write(pathlib.Path("k.bir"), """bir 1
        func @put(%p: ptr<i16> as "*u16", %q: ptr<f64> as "*/", %v: i16) {
          store %p, %v
        }
        """, prelude="")
    assert "int put(uint16_t *p, double *q, int16_t v, int nthreads);" in succeed("k.bir", "--cpu", "-S").err


def test_stages():
    everything = succeed("--ir", "--cpu", "--stage", "all", "k.py").out
    stages = [line.split()[-2] for line in everything.splitlines() if line.startswith("# =====")]
    assert stages == ["tile", "carry", "lower", "expand", "select", "allocate"]
    assert everything.count("# k.py:8: tl.store(out + offsets") >= len(stages)
    assert "f32[64]" in succeed("--ir", "k.py").out
    assert "f32[4]" in succeed("--ir", "--march", "x86-64", "k.py").out
    assert "addps" in succeed("--stage", "allocate", "--march", "x86-64", "k.py").out


@pytest.mark.parametrize("target", ["--nvidia-ptx", "--amdgpu"])
def test_gpu_listings_show_the_source_and_the_chosen_size(target):
    assert " k.py:8: tl.store(out + offsets" in succeed(target, "--stage", "assembly", "k.py").out
    assert succeed(target, "k.py", "--sizes", "BLOCK=128,256").out.startswith("// add is shown for BLOCK=256;")


def test_dump_and_debug_variables(monkeypatch, tmp_path):
    monkeypatch.setenv("KATHPY_DUMP", "carry,lower")
    err = succeed("--ir", "--cpu", "k.py").err
    assert "# add after carry\nfunc" in err and "# add after lower\nfunc" in err and "after tile" not in err
    monkeypatch.setenv("KATHPY_DUMP", "parse")
    assert kathpy("--cpu", "k.py").status == 2
    monkeypatch.delenv("KATHPY_DUMP")
    monkeypatch.setenv("KATHPY_DEBUG", "1")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder = pathlib.Path(succeed("--ir", "k.py").err.split("the stages of add are in ")[1].strip())
    assert "tl.store" in (folder / "5-allocate.txt").read_text()


def test_asserts_are_kept_only_on_request(monkeypatch):
    kernel = "@triton.jit{}\ndef k(n):\n    tl.device_assert(n > 0)\n"
    write(pathlib.Path("plain.py"), kernel.format(""))
    write(pathlib.Path("debug.py"), kernel.format("(debug=True)"))
    assert "assert" not in succeed("--ir", "plain.py").out
    assert "assert" in succeed("--ir", "plain.py", "--asserts").out and "assert" in succeed("--ir", "debug.py").out


def test_explain_notes_each_access_and_dot_and_writes_nothing():
    notes = [line.split(": ")[:3] for line in succeed("--explain", MATMUL).out.splitlines() if ": note: " in line]
    lines = MATMUL.read_text().splitlines()
    assert {kind for _, _, kind in notes} == {"load", "dot", "store"} and files() == ["k.py"]
    assert all(f"tl.{kind}(" in lines[int(place.split(":")[-2]) - 1] for place, _, kind in notes)


def test_line_information_names_the_source():
    succeed("--cpu", "-g", "k.py")
    rows = [row.split()[:2] for row in check(need("objdump"), "--dwarf=decodedline", "k.o").out.splitlines()]
    assert ["k.py", "8"] in rows


def test_the_dependency_file_lists_the_helpers():
    write(pathlib.Path("my $rc/sizes.py"), "BLOCK = 32")
    write(pathlib.Path("my $rc/k.py"), "import sizes, torch" + ADD.replace("64", "sizes.BLOCK"))
    succeed("--ir", "my $rc/k.py", "-o", "out#1.bir", "-MD")
    assert pathlib.Path("out#1.d").read_text() == ("out\\#1.bir: my\\ $$rc/k.py my\\ $$rc/sizes.py\n"
                                                   "my\\ $$rc/sizes.py:\n")


def test_outputs_go_through_links_and_into_devices():
    pathlib.Path("link.bir").symlink_to("real.bir")
    succeed("--ir", "k.py", "-o", "link.bir", "--header", "/dev/null")
    assert pathlib.Path("link.bir").is_symlink() and pathlib.Path("real.bir").read_text().startswith("bir 1")
    assert pathlib.Path("/dev/null").is_char_device()


def test_the_same_input_gives_the_same_bytes():
    write(pathlib.Path("k.py"), MATMUL.read_text() + ADD.replace("tl.load(y", "tl.exp(tl.sum(tl.load(y", 1)
          .replace("mask=mask), mask=mask)", "mask=mask))), mask=mask)"), prelude="")
    for seed in (1, 2):
        outcome = kathpy_process("--cpu", "k.py", "-o", f"{seed}.so", "--header", f"{seed}.h", PYTHONHASHSEED=seed)
        assert outcome.status == 0, outcome.err
    assert [pathlib.Path(f"1.{kind}").read_bytes() for kind in ("so", "h")] == [
        pathlib.Path(f"2.{kind}").read_bytes() for kind in ("so", "h")]


def test_a_call_leaves_the_callers_garbage_collector_alone():
    frozen = gc.get_freeze_count()
    succeed("--ir", "k.py")
    assert gc.isenabled() and gc.get_freeze_count() == frozen


def test_the_function_is_the_command_line(capsys):
    import kathpy.language as tl

    succeed("--cpu", "k.py", "-o", "command.o", "-D", "BLOCK=16", "--signature", "x=*fp16")
    words = package.compile(["--cpu", "k.py"], "-o", "words.o", "-DBLOCK=16", "--signature=x=*fp16")
    keywords = package.compile(pathlib.Path("k.py"), defines={"BLOCK": 16},
                               signature={"x": tl.pointer_type(tl.float16)})
    assert words.output == keywords.output == pathlib.Path("command.o").read_bytes()
    assert files() == ["command.o", "k.py", "words.o"] and capsys.readouterr() == ("", "")
    assert keywords.sources == ["k.py"] and "#define add_BLOCK 16" in keywords.header
    with pytest.raises(package.UsageError, match="unknown option --blocks"):
        package.compile("k.py", blocks=3)


@pytest.mark.parametrize("rank", [26, 32])
def test_saved_bir_of_any_rank_opens(rank):
    shape = (1,) * (rank - 2) + (2, 2)
    write(pathlib.Path("deep.py"), f"""
        @triton.jit
        def k(x):
            tl.store(x + tl.reshape(tl.arange(0, 4), {shape}), 1.0)
        """)
    saved = succeed("--ir", "deep.py", "-o", "deep.bir") and pathlib.Path("deep.bir").read_text()
    assert succeed("--ir", "deep.bir").out == saved
