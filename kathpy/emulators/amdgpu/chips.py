"""What the emulator knows of each generation. It is kept apart from the back end's table on purpose."""

from __future__ import annotations

from typing import NamedTuple


class Chip(NamedTuple):
    name: str
    manuals: tuple[str, ...]  # where to look an instruction up, in order
    counters: dict[str, tuple[str, ...]]  # the queues that each wait counter counts
    stores_queue: str  # the queue that a global store joins
    ids_in_trap_registers: bool = False  # workgroup ids arrive in ttmp9 and ttmp7
    loads_land_in_order: bool = True  # so a second load may overwrite the register of a first without a wait
    clears_high_half: bool = False  # of a register that gets a 16-bit result


_RDNA_COUNTERS = {"vmcnt": ("loads",), "vscnt": ("stores",), "lgkmcnt": ("lds", "scalar")}

# By the machine field of the ELF flags. RDNA 2 is in no manual that we can read, but each of its
# instructions is in RDNA 3's, or under its older name in CDNA's.
CHIPS = {
    0x36: Chip("gfx1030", ("rdna3", "cdna"), _RDNA_COUNTERS, "stores"),
    0x41: Chip("gfx1100", ("rdna3",), _RDNA_COUNTERS, "stores"),
    0x48: Chip("gfx1200", ("rdna4",),
               {"loadcnt": ("loads",), "storecnt": ("stores",), "dscnt": ("lds",), "kmcnt": ("scalar",)}, "stores",
               ids_in_trap_registers=True, loads_land_in_order=False),
    0x4C: Chip("gfx942", ("cdna", "rdna3"), {"vmcnt": ("loads",), "lgkmcnt": ("lds", "scalar")}, "loads",
               clears_high_half=True),
}
