"""What differs between the generations, but for opcodes, matrix fragments and the layouts of instruction words."""

from __future__ import annotations

from kathpy.backends.amdgpu.opcodes import opcodes

Words = tuple[str, ...]


class Scope:
    """How an atomic reaches the threads of one `scope`: its modifiers, and the instructions around it."""

    def __init__(self, modifiers: Words = (), release: Words = (), acquire: Words = ()) -> None:
        self.modifiers = modifiers
        self.release = release  # write caches back, before it
        self.acquire = acquire  # invalidate caches, after it


class Generation:
    arch: str
    machine: int  # the ELF flags
    major: int  # 9 for CDNA, 10 to 12 for RDNA 2 to 4
    wave_size = 32
    scalar_registers = 106
    register_file: int  # vector registers that the waves of one SIMD share
    register_granule: int  # and the unit in which they get them
    simds = 2  # that share a workgroup
    group_alignment = 1  # of consecutive vector registers
    has_accumulators = False  # more registers, which serve here only to spill to
    scalar_operands = 2  # that one vector instruction can read, counting a literal
    has_long_literals = True  # in instructions of three operands
    offset_bits: int  # signed, in a global access
    user_registers = 2  # before the workgroup ids, unless those come in trap registers
    ids_in_trap_registers = False
    scratch_is_buffer = False  # reached through a descriptor in s[0:3]
    replays_loads = False  # after a page fault, so a load must not overwrite its address
    loads_land_in_order = True  # so one may overwrite another's register without a wait
    counters: dict[str, tuple[str, int]]  # for each queue of memory operations, its counter and the largest count
    hazards: Words = ()  # names in hazards.py
    barrier: Words = ("s_barrier",)
    volatile: Words
    returning: Words  # makes an atomic give the old value
    scopes: dict[str, Scope]

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)
        self.mask_width = self.wave_size // 32
        self._opcodes: dict[str, tuple[int, str]] = {}

    @property
    def opcodes(self) -> dict[str, tuple[int, str]]:
        self._opcodes = self._opcodes or opcodes(self.arch)
        return self._opcodes

    def vector_registers(self, threads: int) -> int:
        """The most that each wave can have, accumulators included, if a workgroup is to fit."""
        waves = -(-threads // (self.wave_size * self.simds))
        share = self.register_file // waves // self.register_granule * self.register_granule
        return min(share, 512 if self.has_accumulators else 256)


_INVALIDATE = Scope(acquire=("buffer_gl1_inv", "buffer_gl0_inv"))
_RDNA = {
    "counters": {"loads": ("vmcnt", 63), "stores": ("vscnt", 63), "lds": ("lgkmcnt", 63), "scalar": ("lgkmcnt", 63)},
    "volatile": ("glc", "dlc"), "returning": ("glc",),
    "scopes": {"cta": Scope(), "gpu": _INVALIDATE, "sys": _INVALIDATE},
}

GENERATIONS = {generation.arch: generation for generation in (
    Generation(arch="gfx1030", machine=0x36, major=10, register_file=1024, register_granule=16, offset_bits=12,
               user_registers=6, scratch_is_buffer=True, **_RDNA),
    # This chip starts a wave wrongly unless it has 16 scalar registers to fill.
    Generation(arch="gfx1100", machine=0x41, major=11, register_file=1536, register_granule=24, offset_bits=13,
               user_registers=13, hazards=("transcendental result", "matrix result"), **_RDNA),
    Generation(arch="gfx1200", machine=0x48, major=12, register_file=1536, register_granule=24, offset_bits=24,
               ids_in_trap_registers=True, loads_land_in_order=False, hazards=("matrix result", "scalar rewritten"),
               counters={"loads": ("loadcnt", 63), "stores": ("storecnt", 63), "lds": ("dscnt", 63),
                         "scalar": ("kmcnt", 31)},
               barrier=("s_barrier_signal -1", "s_barrier_wait -1"), volatile=("scope:SCOPE_SYS",),
               returning=("th:TH_ATOMIC_RETURN",),
               scopes={"cta": Scope(), "gpu": Scope(("scope:SCOPE_DEV",), (), ("global_inv scope:SCOPE_DEV",)),
                       "sys": Scope(("scope:SCOPE_SYS",), ("global_wb scope:SCOPE_SYS",),
                                    ("global_inv scope:SCOPE_SYS",))}),
    # The flags also say that the code runs whether or not page faults are retried, and with or without ECC.
    Generation(arch="gfx942", machine=0x54C, major=9, wave_size=64, scalar_registers=102, register_file=512,
               register_granule=8, simds=4, group_alignment=2, has_accumulators=True, scalar_operands=1,
               has_long_literals=False, offset_bits=13, replays_loads=True, hazards=("wait states", "replayed clause"),
               counters={"loads": ("vmcnt", 63), "lds": ("lgkmcnt", 15), "scalar": ("lgkmcnt", 15)},
               volatile=("sc0", "sc1"), returning=("sc0",),
               scopes={"cta": Scope(), "gpu": Scope((), ("buffer_wbl2 sc1",), ("buffer_inv sc1",)),
                       "sys": Scope(("sc1",), ("buffer_wbl2 sc0 sc1",), ("buffer_inv sc0 sc1",))}),
)}
