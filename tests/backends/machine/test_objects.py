"""Objects as C sees them: the calling convention, symbols, linking and debugging information."""

import subprocess

import pytest

from kathpy import driver, toolchain
from kathpy.bir.ir import Module, Variable
from kathpy.bir.types import F32, F64, I32, I64, PTR, VOID
from kathpy.errors import CompileError, Location
from kathpy.options import Options
from kathpy.target import TARGETS
from tests.support.lanes import function
from tests.support.native import CPU_ARCHS
from tests.support.tools import need

MIXED = [I32, F32, I64, F64] * 6
C_TYPES = {I32: "int", F32: "float", I64: "long", F64: "double"}
NAMES = ["rax", "a0", "zero", "xmm1", "向量", "naïve"]
DRIVER = """
#include <stdio.h>
double echo(%(parameters)s) { return %(weighted)s; }
double relay(%(parameters)s), (*chosen)(%(parameters)s) = echo;
extern int counter;
int %(declared)s;
int main(void) {
    double total = relay(%(arguments)s);
    printf("%%g %%d %%d\\n", total, counter, %(called)s);
}
""" % {"parameters": ", ".join(f"{C_TYPES[type]} p{index}" for index, type in enumerate(MIXED)),  # noqa: UP031
       "weighted": " + ".join(f"{index + 1} * p{index}" for index in range(len(MIXED))),
       "arguments": ", ".join(str(index - 9) for index in range(len(MIXED))),
       "declared": ", ".join(f"{name}(void)" for name in NAMES), "called": NAMES[-1] + "()"}


def symbol(b, name):
    return b.emit("symbol", PTR, (), name)


def relay(b, *params):
    """Prints its arguments, and passes them to `echo` directly and through a pointer."""
    printed = [b.cast("fcast", param, F64) if param.type.is_float else param for param in params]
    text = b.emit("string", PTR, (), b'%d %g %ld %g ' * 6 + b'"\\\n')
    b.emit("call", I32, (symbol(b, "printf"), text, *printed), 1)
    b.store(symbol(b, "counter"), b.add(b.load(I32, symbol(b, "counter")), b.load(I32, symbol(b, "步"))))
    return [b.add(*[b.emit("call", F64, (callee, *params))
                    for callee in (symbol(b, "echo"), b.load(PTR, symbol(b, "chosen")))])]


def sample_module():
    chain = [function("v2.局部", [], lambda b: [b.const(I32, 100)])]
    chain[0].attrs["linkage"] = "local"
    for name in NAMES:
        def body(b, previous=chain[-1].name):
            calls = [b.emit("call", I32, (symbol(b, previous),)) for _ in range(2)]
            address = b.cast("bitcast", symbol(b, previous), I64)
            return [b.add(b.smin(*calls), b.cast("zext", b.ne(address, 0), I32))]
        chain.append(function(name, [], body))
    chain[2].attrs["linkage"] = "weak"
    return Module([function("relay", MIXED, relay), *chain],
                  [Variable("counter", 4, linkage="weak"), Variable("步", 8, b"\x07")])


def assemble(module, arch, observe=None, **options):
    target, options = TARGETS[arch], Options(verify=True, **options)
    expanded = driver.expand_host_code(module, target, options)
    return driver.cpu_back_end(target).assemble(expanded, target, options, observe)


@pytest.mark.parametrize("arch, flags", [("x86-64", "-pie"), ("x86-64", "-no-pie"), ("x86-64", "-static"),
                                         ("x86-64", "shared"), ("rv64gc", "-static")])
def test_c_calls_and_is_called(arch, flags, tmp_path):
    is_cross, target = arch == "rv64gc", TARGETS[arch]
    compiler = need("riscv64-linux-gnu-gcc" if is_cross else "gcc")
    build, name = (toolchain.shared_library, "k.so") if flags == "shared" else (toolchain.object_file, "k.o")
    (tmp_path / name).write_bytes(build(assemble(sample_module(), arch), target))
    # The C compiler does not quote symbols, so it names ours only where its assembler takes them bare.
    (tmp_path / "main.c").write_text(DRIVER, encoding="utf-8")
    subprocess.run([compiler, "-Wl,--fatal-warnings", "-pie" if flags == "shared" else flags, "main.c",
                    tmp_path / name, "-o", "main"], cwd=tmp_path, check=True)
    said = subprocess.check_output([need("qemu-riscv64")] * is_cross + [tmp_path / "main"], text=True)
    numbers = range(-9, len(MIXED) - 9)
    total = 2 * sum(weight * number for weight, number in enumerate(numbers, 1))
    assert said == f'{" ".join(map(str, numbers))} "\\\n{total} 7 {100 + len(NAMES)}\n'


@pytest.mark.parametrize("arch", CPU_ARCHS)
def test_output_is_the_same_every_time(arch):
    assert assemble(sample_module(), arch) == assemble(sample_module(), arch)


def located_function():
    def body(b, out):
        b.loc = Location("my \"dir\"/ké.py", 7, 5, "    tl.store(out, x * x)")
        b.loop(0, 8, 1, (), lambda index: b.store(b.ptradd(out, index), b.mul(index, index)))
    return function("located", [PTR], body)


@pytest.mark.parametrize("arch", ["x86-64-v3", "rv64gcv"])
def test_line_information_reaches_the_object(arch, tmp_path):
    need("riscv64-linux-gnu-as" if arch == "rv64gcv" else "as")
    text = assemble(Module([located_function()]), arch, line_info=True)
    (tmp_path / "k.o").write_bytes(toolchain.object_file(text, TARGETS[arch]))
    lines = subprocess.check_output([need("readelf"), "--debug-dump=decodedline", tmp_path / "k.o"], text=True)
    assert ["ké.py", "7"] in [line.split()[:2] for line in lines.splitlines()]


@pytest.mark.parametrize("arch", CPU_ARCHS)
def test_listings_show_source_lines(arch):
    listings = {}
    assemble(Module([located_function()]), arch, listings.__setitem__)
    assert list(listings) == ["select", "allocate"]
    assert all("ké.py:7: tl.store(out, x * x)" in text and "mul" in text for text in listings.values())
    assert "loop %g" in listings["select"]


@pytest.mark.parametrize("arch", CPU_ARCHS)
def test_inline_assembly_is_refused_with_its_line(arch):
    def body(b):
        b.loc = Location("k.py", 3)
        b.emit_many("asm", [I32], (), ("mov.u32 $0, %laneid;", "=r", False, 1))
    with pytest.raises(CompileError, match="k.py:3:1: error: inline assembly"):
        assemble(Module([function("f", [], body)]), arch)


def test_function_can_ask_for_the_baseline():
    def body(b, out):
        b.store(out, b.unary("sqrt", b.load(F32, out)))
    plain = function("plain", [PTR], body)
    plain.attrs["arch"] = "x86-64"
    first, second = assemble(Module([plain, function("tuned", [PTR], body)]), "x86-64-v4").split("tuned:")
    assert "\tsqrtss" in first and "\tv" not in first and "\tvsqrtss" in second


def test_upper_halves_are_cleared_before_leaving():
    def body(b, out):
        b.store(out, b.const(F32.shaped((8,)), 1))
        b.emit("call", VOID, (symbol(b, "elsewhere"),))
    text = assemble(Module([function("f", [PTR], body)]), "x86-64-v3")
    assert "vzeroupper\n\tcall" in text and text.count("vzeroupper") == 2
