"""Our encoder and ELF writer beside LLVM's. The other tests compare the code that they run in the same way."""

import re

import pytest

from kathpy.backends.amdgpu.encode import encode
from kathpy.backends.amdgpu.isa.generations import generation_of
from kathpy.backends.amdgpu.isa.lines import VECTOR_ALU, VECTORS, Line, Register
from kathpy.backends.amdgpu.isa.opcodes import FORMATS
from kathpy.target import TARGETS
from tests.backends.amdgpu.judges import contents
from tests.backends.amdgpu.machine_ir import missing_padding
from tests.support.amdgpu import assemble, tool
from tests.support.commands import ADD, succeed, write


def sample(name):
    """The instruction with register 0 for each operand, which is all that the disassembler insists on."""
    format, scalar, vector = FORMATS[name], Register(0), Register(VECTORS)
    has_result = format in ("sop1", "sop2", "smem") or format in VECTOR_ALU
    if format in ("vop2", "mfma") or re.match("v_(wmma|read|permlane|accvgpr)", name):
        operands = [vector] * (2 if format == "vop2" else 3 if re.search("wmma|mfma", name) else 1)
    elif format in ("global", "scratch") and "_b" in name:
        operands = [vector, None]
    else:
        operands = [scalar, 0] if format in ("smem", "sopk") else []
    return Line(name, [scalar] * has_result, operands)


def test_every_opcode_disassembles_to_its_name(arch):
    generation = generation_of(TARGETS[arch])
    words = "\n".join(" ".join(map(hex, encode([sample(name)], generation))) for name in generation.opcodes)
    text = tool("llvm-mc-22", "-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}", "--disassemble", input=words.encode())
    assert re.findall(r"^\t([a-z]\w+?)(?:_e32|_e64)?\b", text.decode(), re.MULTILINE) == [
        spelling for _, spelling in generation.opcodes.values()]


def test_a_file_of_several_kernels(arch, tmp_path):
    source = write(tmp_path / "k.py", ADD + ADD.replace("add", "größe") + ADD.replace("add", "on"))
    succeed("--amdgpu", f"--{arch}", "-g", source, "-o", tmp_path / "k.s")
    succeed("--amdgpu-bin", f"--{arch}", source, "-o", tmp_path / "k.hsaco")
    ours, theirs = (tmp_path / "k.hsaco").read_bytes(), assemble((tmp_path / "k.s").read_text(), arch)
    assert contents(ours) == contents(theirs)
    assert ours[:24] + ours[48:52] == theirs[:24] + theirs[48:52]  # the kind of file, and the chip
    symbols = tool("llvm-readelf-22", "--all", "--hash-symbols", "-", input=ours).decode()
    assert "größe.kd" in symbols.partition("Symbol table of .hash")[2]


HUNGRY = """define amdgpu_kernel void @k() #0 { call void asm sideeffect "", "~{v103}"() ret void }
attributes #0 = { "amdgpu-flat-work-group-size"="1,64" }"""


@pytest.mark.parametrize("target", [target for target in TARGETS.values() if target.family == "amdgpu"],
                         ids=lambda target: target.arch)
def test_llvm_knows_each_chip_as_we_do(target):
    """By its ELF flags, and by how many waves of 104 registers fit."""
    chip, flags = generation_of(target), ("-mtriple=amdgcn-amd-amdhsa", f"-mcpu={target.arch}")
    image = tool("llc-22", *flags, "-filetype=obj", input=HUNGRY.encode())
    assert int.from_bytes(image[48:52], "little") == chip.machine
    waves = re.search(rb"; Occupancy: (\d+)", tool("llc-22", *flags, input=HUNGRY.encode()))[1]
    assert int(waves) == chip.register_file // (104 + -104 % chip.register_granule)


@pytest.mark.parametrize("arch, code", [
    ("gfx1100", "v_exp_f32 v0, v1\nv_add_f32 v2, v0, v0"),
    ("gfx1200", "v_mov_b32 v0, s2\ns_mov_b32 s2, 1\nv_mov_b32 v1, s2"),
    ("gfx942", "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], 0\ns_nop 5\nv_mov_b32 v8, v0"),
])
def test_the_judge_of_hazards_notices_missing_padding(arch, code):
    assert len(missing_padding(code + "\ns_endpgm", arch)) == 1
