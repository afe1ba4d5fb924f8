"""What differs between the generations, but for opcodes and the layouts of instruction words."""

from typing import NamedTuple

from kathpy.backends.amdgpu.isa.opcodes import opcodes
from kathpy.backends.gpu.hardware import Fragment, MatrixInstruction
from kathpy.bir.types import BF16, F16, F32, I8, I32, Type
from kathpy.target import Target

Words = tuple[str, ...]


class Scope(NamedTuple):
    """How an atomic reaches the threads of one `scope`: its modifiers, and the instructions around it."""

    modifiers: Words = ()
    release: Words = ()  # write caches back, before it
    acquire: Words = ()  # invalidate caches, after it


_INVALIDATE = Scope(acquire=("buffer_gl1_inv", "buffer_gl0_inv"))


class Generation(NamedTuple):
    """The defaults are RDNA 2's."""

    column: str = "rdna2"  # of the tables of opcodes and matrix instructions
    major: int = 10  # 9 for CDNA, 10 to 12 for RDNA 2 to 4
    arch: str = ""
    machine: int = 0  # the ELF flags
    wave_size: int = 32
    lds_bytes: int = 64 << 10
    scalar_registers: int = 106
    register_file: int = 1024  # vector registers that the waves of one SIMD share
    register_granule: int = 16  # and the unit in which they get them
    simds: int = 2  # that share a workgroup
    group_alignment: int = 1  # of consecutive vector registers
    has_accumulators: bool = False  # more registers, which serve here only to spill to
    scalar_operands: int = 2  # that one vector instruction can read, counting a literal
    has_long_literals: bool = True  # in instructions of three operands
    offset_bits: int = 12  # signed, in a global access
    user_registers: int = 6  # before the workgroup ids, unless those come in trap registers
    ids_in_trap_registers: bool = False
    scratch_is_buffer: bool = True  # reached through a descriptor in s[0:3]
    replays_loads: bool = False  # after a page fault, so a load must not overwrite its address
    # Then one load may overwrite another's register without a wait, and a barrier need not wait for either.
    accesses_keep_order: bool = False
    # For each queue of memory operations, its counter and the largest count.
    counters: dict[str, tuple[str, int]] = {"loads": ("vmcnt", 63), "stores": ("vscnt", 63), "lds": ("lgkmcnt", 63),
                                            "scalar": ("lgkmcnt", 63)}
    hazards: Words = ()  # names in hazards.py
    barrier: Words = ("s_barrier",)
    volatile: Words = ("glc", "dlc")
    returning: Words = ("glc",)  # makes an atomic give the old value
    scopes: dict[str, Scope] = {"cta": Scope(), "gpu": _INVALIDATE, "sys": _INVALIDATE}

    @property
    def mask_width(self) -> int:
        return self.wave_size // 32

    @property
    def opcodes(self) -> dict[str, tuple[int, str]]:
        return opcodes(self.column)

    def vector_registers(self, threads: int) -> int:
        """The most that each wave can have, accumulators included, if a workgroup is to fit."""
        waves = -(-threads // (self.wave_size * self.simds))
        share = self.register_file // waves // self.register_granule * self.register_granule
        return min(share, 512 if self.has_accumulators else 256)


_RDNA3_5 = Generation("rdna3", 11, offset_bits=13, user_registers=2, scratch_is_buffer=False,
                      hazards=("matrix result",))
_CDNA2 = Generation(
    "cdna2", 9, wave_size=64, scalar_registers=102, register_file=512, register_granule=8, simds=4, group_alignment=2,
    has_accumulators=True, scalar_operands=1, has_long_literals=False, offset_bits=13, replays_loads=True,
    accesses_keep_order=True, hazards=("CDNA 2 wait states", "replayed clause"), volatile=("glc",),
    counters={"loads": ("vmcnt", 63), "lds": ("lgkmcnt", 15), "scalar": ("lgkmcnt", 15)},
    scopes={"cta": Scope(), "gpu": Scope(acquire=("buffer_wbinvl1_vol",)),
            "sys": Scope((), ("buffer_wbl2",), ("buffer_invl2", "buffer_wbinvl1_vol"))})
_CDNA3 = _CDNA2._replace(
    column="cdna3", user_registers=2, scratch_is_buffer=False, hazards=("CDNA 3 wait states", "replayed clause"),
    volatile=("sc0", "sc1"), returning=("sc0",),
    scopes={"cta": Scope(), "gpu": Scope((), ("buffer_wbl2 sc1",), ("buffer_inv sc1",)),
            "sys": Scope(("sc1",), ("buffer_wbl2 sc0 sc1",), ("buffer_inv sc0 sc1",))})

_GENERATIONS = {
    "rdna2": Generation(),
    # Some of these chips start a wave wrongly unless it has 16 scalar registers to fill.
    "rdna3": _RDNA3_5._replace(user_registers=13, hazards=("transcendental result", "matrix result")),
    "rdna3.5": _RDNA3_5,
    "rdna4": _RDNA3_5._replace(
        column="rdna4", major=12, offset_bits=24, ids_in_trap_registers=True,
        hazards=("matrix result", "scalar rewritten"), barrier=("s_barrier_signal -1", "s_barrier_wait -1"),
        counters={"loads": ("loadcnt", 63), "stores": ("storecnt", 63), "lds": ("dscnt", 63), "scalar": ("kmcnt", 31)},
        volatile=("scope:SCOPE_SYS",), returning=("th:TH_ATOMIC_RETURN",),
        scopes={"cta": Scope(), "gpu": Scope(("scope:SCOPE_DEV",), (), ("global_inv scope:SCOPE_DEV",)),
                "sys": Scope(("scope:SCOPE_SYS",), ("global_wb scope:SCOPE_SYS",), ("global_inv scope:SCOPE_SYS",))}),
    "cdna2": _CDNA2,
    "cdna3": _CDNA3,
    "cdna4": _CDNA3._replace(lds_bytes=160 << 10, hazards=("CDNA 4 wait states", "replayed clause")),
}

# CDNA's also say that the code runs whether or not page faults are retried, and with or without ECC.
_ELF_FLAGS = {"gfx1030": 0x36, "gfx1031": 0x37, "gfx1032": 0x38, "gfx1033": 0x39, "gfx1034": 0x3E, "gfx1035": 0x3D,
              "gfx1036": 0x45, "gfx1100": 0x41, "gfx1101": 0x46, "gfx1102": 0x47, "gfx1103": 0x44, "gfx1150": 0x43,
              "gfx1151": 0x4A, "gfx1152": 0x55, "gfx1153": 0x58, "gfx1200": 0x48, "gfx1201": 0x4E, "gfx90a": 0x53F,
              "gfx942": 0x54C, "gfx950": 0x54F}
_WITH_MORE_REGISTERS = "gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"


def generation_of(target: Target) -> Generation:
    """With what is particular to the chip."""
    (name,) = target.features
    chip = _GENERATIONS[name]._replace(arch=target.arch, machine=_ELF_FLAGS[target.arch])
    return chip._replace(register_file=1536, register_granule=24) if target.arch in _WITH_MORE_REGISTERS else chip


# The matrix instructions of each generation, as the shared lowering sees them.
#
# Hardware gives each lane a part of one column of the result. We ask it for the transposed product instead,
# by swapping the operands, so that a lane holds a part of one row. Row reductions then stay mostly within a
# lane, and on RDNA 4 and CDNA a result is already laid out as the next dot's left operand.

_ROWS = (1, 0), (2, 0), (4, 0), (8, 0)  # the low four bits of the lane choose the row
Columns = tuple[tuple[int, ...], tuple[int, ...]]  # the steps of the register bits, and of the other lane bits


def _by_rows(columns: Columns) -> Fragment:
    registers, lanes = (tuple((0, step) for step in steps) for steps in columns)
    return Fragment(registers, _ROWS + lanes)


def _instruction(name: str, element: Type, operand: Columns, result: Columns) -> MatrixInstruction:
    a, depth = _by_rows(operand), 2 * max(operand[0] + operand[1])
    b = Fragment(*[tuple((column, row) for row, column in steps) for steps in (a.registers, a.lanes)])
    return MatrixInstruction(name, 16, 16, depth, (element, element), F32 if element.is_float else I32, a, b,
                             _by_rows(result))


def _wmma(operand: Columns, result: Columns) -> tuple[MatrixInstruction, ...]:
    names = {F16: "v_wmma_f32_16x16x16_f16", BF16: "v_wmma_f32_16x16x16_bf16", I8: "v_wmma_i32_16x16x16_iu8"}
    return tuple(_instruction(name, element, operand, result) for element, name in names.items())


_FOURS, _EIGHTS = ((1, 2), (4, 8)), ((1, 2, 4), (8,))
_SINGLES = _instruction("v_mfma_f32_16x16x4_f32", F32, ((), (1, 2)), _FOURS)

MATRIX_INSTRUCTIONS = {
    "rdna2": (),
    "rdna3": _wmma(((1, 2, 4, 8), (0,)), ((2, 4, 8), (1,))),  # both halves of the wave hold whole operands
    "rdna4": _wmma(_EIGHTS, _EIGHTS),
    # Its instructions for f16 and bf16 flush denormals.
    "cdna2": (_instruction("v_mfma_i32_16x16x16_i8", I8, _FOURS, _FOURS), _SINGLES),
    "cdna3": (_instruction("v_mfma_f32_16x16x16_f16", F16, _FOURS, _FOURS),
              _instruction("v_mfma_f32_16x16x16_bf16", BF16, _FOURS, _FOURS),
              _instruction("v_mfma_i32_16x16x32_i8", I8, ((1, 2, 4), (8, 16)), _FOURS), _SINGLES),
}
