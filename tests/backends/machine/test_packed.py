"""Long vectors of narrow elements, and conversions of the small floats, against the interpreter."""

import random
import re

import pytest

from kathpy import driver
from kathpy.bir.expand.legal import packed_lanes
from kathpy.bir.expand.packed import pack_lanes
from kathpy.bir.interpret import Buffers, Interpreter
from kathpy.bir.ir import Module
from kathpy.bir.types import BF16, F8E4NV, F8E5, F32, I1, I8, I16, I32, VOID
from kathpy.bir.verify import verify
from kathpy.options import Options
from kathpy.target import TARGETS, find_target
from tests.support.lanes import assert_assembler_agrees, over_buffers, pack, shapes, unpack
from tests.support.native import CPU_ARCHS, load


def native_of(arch):
    return driver.cpu_back_end(TARGETS[arch]).native(TARGETS[arch])


def lanes_of(arch, bits):
    return packed_lanes(native_of(arch), TARGETS[arch].lanes(32), bits)


PACKING = [arch for arch in CPU_ARCHS if lanes_of(arch, 8) > TARGETS[arch].lanes(32)]
BINARY = "add", "sub", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "shl", "lshr", "ashr", "udiv"
TESTS = "eq", "ne", "slt", "sle", "ult", "ule"


def packed(arch, built):
    return verify(pack_lanes(built, native_of(arch), TARGETS[arch].lanes(32)))


def every_op(b, source, type):
    x, y, bits = b.load(type, source), b.load(type, b.ptradd(source, 128)), type.bits
    scalar = b.splat(b.load(type.element, source), type.shape)
    yield from (b.binary(kind, x, other) for kind in BINARY for other in (y, scalar))
    yield from (b.unary(kind, x) for kind in ("neg", "abs", "popcount"))
    yield from (b.binary(kind, x, count) for kind in ("shl", "lshr", "ashr") for count in (1, 5, bits - 1, bits, -1))
    masks = [b.compare(kind, x, y) for kind in TESTS]
    early = b.slt(b.emit("iota", type.of(I32)), 5)
    masks += [b.and_(masks[2], early), b.or_(b.not_(masks[0]), masks[4]), b.cast("trunc", x, I1)]
    yield from (b.select(mask, x, 7) for mask in masks)
    yield from (b.cast(kind, masks[2], type.element) for kind in ("sext", "zext"))
    total = b.add(x, y)
    for kind in "sext", "zext":
        wide = b.cast(kind, total, I16 if bits == 8 else I32)
        yield b.cast("trunc", b.lshr(b.mul(wide, 3), 4), type.element)
        yield b.select(b.slt(wide, 9), x, y)
        yield b.cast("fptosi", b.mul(b.cast("sitofp", b.cast(kind, total, I32), F32), 0.5), type.element)
    yield b.emit("load_masked", type, (source, masks[4], total))
    yield b.loop(0, 3, 1, [x, masks[2]], lambda index, z, mask: [b.select(mask, b.add(z, y), z), b.slt(z, y)])[0]
    yield b.branch(b.emit("any", I1, (masks[2],)), lambda: [total], lambda: [scalar])[0]
    yield b.permute(total, y, random.Random(1).choices(range(2 * type.count), k=type.count))
    yield b.emit("insert", type, (total, b.emit("extract", type.element, (total,), type.count - 1)), 1)
    halves = [b.emit("half", type.shaped((type.count // 2,)), (total,), which) for which in (1, 0)]
    yield b.emit("concat", type, tuple(halves))


@pytest.mark.parametrize("arch", PACKING)
def test_long_vectors_mean_what_short_ones_do(arch):
    rng = random.Random(9)
    for type in I8.shaped((lanes_of(arch, 8),)), I8.shaped((lanes_of(arch, 16),)), I16.shaped((lanes_of(arch, 16),)):
        def body(b, source, out, type=type):
            for index, value in enumerate(every_op(b, source, type), 1):
                b.store(b.ptradd(out, 64 * index), value)
            b.emit("store_masked", VOID, (out, value, b.slt(value, 0)))

        built = over_buffers("f", body)
        code = load(packed(arch, built), arch)
        assert_assembler_agrees(code.module, TARGETS[arch])
        for _ in range(4):
            data = bytes(rng.choice([0, 0, 1, 3, 127, 128, 255, rng.randrange(256)]) for _ in range(256))
            outs, memory = [bytearray(64 * 80) for _ in range(3)], Buffers()
            for function, out in zip((built, code.module.functions[0]), outs):
                Interpreter(memory).call(function, [memory.add(bytearray(data)), memory.add(out)])
            code.call("f", bytearray(data), outs[2])
            assert [at // 64 for at, bytes_there in enumerate(zip(*outs)) if len(set(bytes_there)) > 1] == []


def test_bytes_fill_the_register():
    def body(b, source, out):
        x = b.load(I8.shaped((32,)), source)
        b.store(out, b.select(b.slt(x, 0), b.add(x, 3), x))
    text = load(packed("x86-64-v3", over_buffers("f", body)), "x86-64-v3").assembly
    assert set(re.findall(r"\tvp(\w+)", text)) == {"addb", "cmpgtb", "and", "andn", "or"} and "%ymm" in text


@pytest.mark.parametrize("arch", CPU_ARCHS)
@pytest.mark.parametrize("element", [F8E4NV, F8E5])
def test_every_fp8_widens_exactly(arch, element):
    def body(b, source, out, shape, is_loaded):
        def trip(index):
            codes = b.load(I8.shaped(shape), b.ptradd(source, index))
            codes = codes if is_loaded else b.sub(b.const(codes.type, 0), b.unary("neg", b.xor(codes, 1)))
            b.store(b.ptradd(out, b.mul(index, 4)), b.cast("fcast", b.cast("bitcast", codes, element), F32))
        b.loop(0, 256, I8.shaped(shape).count, (), trip)

    cases = [(shape, is_loaded) for shape in shapes(arch, F32) for is_loaded in (False, True)]
    code = load([over_buffers(f"f{index}", lambda *params, case=case: body(*params, *case))
                 for index, case in enumerate(cases)], arch)
    for index, (_, is_loaded) in enumerate(cases):
        out = bytearray(1024)
        code.call(f"f{index}", bytearray(number ^ (not is_loaded) for number in range(256)), out)
        assert repr(unpack(F32, out)) == repr(unpack(element, bytes(range(256))))


# What the manual says of `vcvtneps2bf16`, which Bochs lacks: to nearest even, but a denormal is 0 and a NaN is quiet.
CONVERSION = """
vpsrld $16, SOURCE, %Rmm30; vpslld $31, %Rmm30, %Rmm31; vpsrld $31, %Rmm31, %Rmm31; vpaddd SOURCE, %Rmm31, %Rmm31
vpternlogd $255, %Rmm29, %Rmm29, %Rmm29; vpsrld $17, %Rmm29, %Rmm28; vpaddd %Rmm28, %Rmm31, %Rmm31
vpsrld $16, %Rmm31, %Rmm31
vfpclassps $32, SOURCE, %k7; vpslld $15, %Rmm29, %Rmm28; vpandd %Rmm28, %Rmm30, %Rmm31{%k7}
vfpclassps $129, SOURCE, %k7; vpslld $6, %Rmm29, %Rmm28; vpord %Rmm28, %Rmm30, %Rmm31{%k7}
vpmovdw %Rmm31, RESULT
"""


@pytest.mark.parametrize("is_modelled", [True, False])
def test_hardware_rounds_to_bf16_without_losing_denormals(is_modelled):
    if not is_modelled and not find_target("native").has("avx512_bf16"):
        pytest.skip("this CPU has no AVX-512 BF16")
    target, rng = TARGETS["x86-64-v4"].with_features("avx512_bf16"), random.Random(2)
    tops = [0, 1, 2, 0x7F, 0x80, 0x8001, 0x807F, 0x3F80, 0x3F81, 0x7F7F, 0x7F80, 0xFF80, 0x7FFF, 0x4049, 0xC000, 0x100]
    words = [top << 16 | low for low in (0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF) for top in tops]
    data = pack(I32, words + [rng.randrange(1 << 24, 1 << 30) for _ in range(32)])

    def body(b, source, out, count):
        def trip(index):
            rounded = b.cast("fcast", b.load(F32.shaped((count,)), b.ptradd(source, b.mul(index, 4))), BF16)
            b.store(b.ptradd(out, b.mul(index, 2)), rounded)
            b.store(b.ptradd(b.ptradd(out, 256), b.mul(index, 4)), b.cast("fcast", rounded, F32))
        b.loop(0, 128, count, (), trip)

    functions = [over_buffers(f"f{count}", lambda *params, count=count: body(*params, count)) for count in (2, 8, 16)]
    module = driver.expand_host_code(Module(functions), target, Options(verify=True))
    assert_assembler_agrees(module, target)
    text = driver.assemble(module, target, Options(verify=True))
    modelled, count = re.subn(r"vcvtneps2bf16 (%(.)mm\d+), (%.mm\d+)", lambda found: CONVERSION.replace(
        "%R", "%" + found[2]).replace("SOURCE", found[1]).replace("RESULT", found[3]), text)
    assert count >= 3
    code = load(modelled if is_modelled else text, "x86-64-v4")
    for built in functions:
        actual, expected, memory = bytearray(768), bytearray(768), Buffers()
        Interpreter(memory).call(built, [memory.add(data), memory.add(expected)])
        code.call(built.name, data, actual)
        assert repr(unpack(BF16, actual[:256])) == repr(unpack(BF16, expected[:256]))
        assert repr(unpack(F32, actual[256:])) == repr(unpack(F32, expected[256:]))
