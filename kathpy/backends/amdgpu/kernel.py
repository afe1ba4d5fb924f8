"""A finished kernel, and what the loader is told of it: its arguments, its descriptor and its metadata.

Parameters are laid out as C would. The size of the grid and the printf buffer are hidden arguments,
which the HIP runtime fills in, so a launch passes the kernel's own parameters and nothing else.
"""

import struct
from typing import Any

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import Line
from kathpy.bir.ir import Function
from kathpy.bir.types import named

PRINTF_BUFFER = "hidden_printf_buffer"
BLOCK_COUNTS = "hidden_block_count_x", "hidden_block_count_y", "hidden_block_count_z"
_HIDDEN = {BLOCK_COUNTS[0]: (0, 4), BLOCK_COUNTS[1]: (4, 4), BLOCK_COUNTS[2]: (8, 4), PRINTF_BUFFER: (72, 8)}
_RESERVED_SCALARS = 6  # that CDNA counts after ours: vcc, and those of scratch and of page faults


class Arguments:
    def __init__(self, function: Function) -> None:
        self.entries: list[dict[str, Any]] = []  # as the metadata lists them
        self.size = 0
        # As the caller passes them, before `expand` widened any.
        self.types = [named(name) for name in function.attrs["parameter_types"]]
        for parameter, type in zip(function.parameters, self.types):
            kind = {".value_kind": "global_buffer", ".address_space": "global"} if type.is_pointer else {}
            self._add({".name": parameter.name, ".value_kind": "by_value", **kind},
                      self.size + -self.size % type.size, type.size)
        self.explicit = list(self.entries)
        self.first_hidden = self.size + -self.size % 8

    def _add(self, entry: dict[str, Any], offset: int, size: int) -> None:
        self.entries.append({**entry, ".offset": offset, ".size": size})
        self.entries.sort(key=lambda entry: entry[".offset"])
        self.size = max(self.size, offset + size)

    def hidden(self, kind: str) -> int:
        """Ask for a hidden argument, and give its offset."""
        offset, size = _HIDDEN[kind]
        if not any(entry[".value_kind"] == kind for entry in self.entries):
            self._add({".value_kind": kind}, self.first_hidden + offset, size)
        return self.first_hidden + offset

    @property
    def segment_size(self) -> int:
        return self.size + -self.size % 8


class Kernel:
    def __init__(self, function: Function, generation: Generation, arguments: Arguments) -> None:
        self.name = function.name
        self.generation = generation
        self.arguments = arguments
        self.threads: int = function.attrs["threads"]
        self.lds_bytes: int = function.attrs["shared_bytes"]
        self.code: list[Line] = []
        self.scalar_registers = self.vector_registers = self.accumulators = 0
        self.scratch_bytes = 0  # of each thread
        self.scalar_spills = self.vector_spills = 0  # in registers

    @property
    def first_accumulator(self) -> int:
        return self.vector_registers + -self.vector_registers % 4

    @property
    def all_vector_registers(self) -> int:
        return self.first_accumulator + self.accumulators if self.accumulators else self.vector_registers

    def settings(self) -> list[tuple[str, int, int, int]]:
        """The descriptor's fields: a directive, its value, and the bit from which a number stands for it.

        IEEE mode is off, so that `v_max_f32` skips a signalling NaN as it does a quiet one. A workgroup stays
        on one compute unit, whose waves share their first cache.
        """
        generation, major, has_scratch = self.generation, self.generation.major, int(self.scratch_bytes > 0)
        third, first, second, properties = 8 * 44, 8 * 48, 8 * 52, 8 * 56  # the words RSRC3, RSRC1, RSRC2, and flags
        scalar_blocks = (self.scalar_registers + _RESERVED_SCALARS - 1) // 8 if major == 9 else 0
        counted = [("next_free_vgpr", self.all_vector_registers, first, (self.all_vector_registers - 1) // 8),
                   ("next_free_sgpr", self.scalar_registers, first + 6, scalar_blocks)]
        if generation.has_accumulators:
            counted.append(("accum_offset", self.first_accumulator, third, self.first_accumulator // 4 - 1))
        plain = [("group_segment_fixed_size", self.lds_bytes, 0),
                 ("private_segment_fixed_size", self.scratch_bytes, 32),
                 ("kernarg_size", self.arguments.segment_size, 64),
                 ("user_sgpr_count", generation.user_registers, second + 1),
                 ("user_sgpr_kernarg_segment_ptr", 1, properties + 3),
                 *[(f"system_sgpr_workgroup_id_{axis}", 1, second + 7 + index) for index, axis in enumerate("xyz")],
                 ("float_denorm_mode_32", 3, first + 16), ("float_denorm_mode_16_64", 3, first + 18)]
        if generation.scratch_is_buffer:
            plain += [("user_sgpr_private_segment_buffer", 1, properties),
                      ("system_sgpr_private_segment_wavefront_offset", has_scratch, second)]
        else:
            plain.append(("enable_private_segment", has_scratch, second))
        if major < 12:
            plain += [("dx10_clamp", 1, first + 21), ("ieee_mode", 0, first + 23)]
        if major > 9:
            plain += [("wavefront_size32", 1, properties + 10), ("workgroup_processor_mode", 0, first + 29),
                      ("memory_ordered", 1, first + 30), ("forward_progress", 1, first + 31)]
        return [(name, value, bit, value) for name, value, bit in plain] + counted

    def descriptor(self, distance_to_code: int) -> bytes:
        data = bytearray(sum(number << bit for _, _, bit, number in self.settings()).to_bytes(64, "little"))
        struct.pack_into("<q", data, 16, distance_to_code)
        return bytes(data)

    def metadata(self) -> dict[str, object]:
        generation = self.generation
        return {
            ".name": self.name, ".symbol": f"{self.name}.kd", ".args": self.arguments.entries,
            ".kernarg_segment_size": self.arguments.segment_size, ".kernarg_segment_align": 8,
            ".group_segment_fixed_size": self.lds_bytes, ".private_segment_fixed_size": self.scratch_bytes,
            ".wavefront_size": generation.wave_size, ".max_flat_workgroup_size": self.threads,
            ".reqd_workgroup_size": [self.threads, 1, 1],
            ".sgpr_count": self.scalar_registers + (_RESERVED_SCALARS if generation.major == 9 else 2),
            ".vgpr_count": self.all_vector_registers,
            ".sgpr_spill_count": self.scalar_spills, ".vgpr_spill_count": self.vector_spills,
            **({".agpr_count": self.accumulators} if generation.has_accumulators else {".workgroup_processor_mode": 0}),
        }


class Unit:
    """The kernels of one file, and the printf formats that they share."""

    def __init__(self, generation: Generation) -> None:
        self.generation = generation
        self.target_name = f"amdgcn-amd-amdhsa--{generation.arch}"
        self.kernels: list[Kernel] = []
        self.formats: dict[str, int] = {}  # and the key by which a printf record names each

    def metadata(self) -> dict[str, object]:
        formats = [f"0:0:{key:x},{text}" for text, key in self.formats.items()]
        return {"amdhsa.version": [1, 2], "amdhsa.target": self.target_name,
                "amdhsa.kernels": [kernel.metadata() for kernel in self.kernels],
                **({"amdhsa.printf": formats} if formats else {})}

    def filler(self) -> tuple[int, int]:
        """The word that follows the code, and how many: instruction prefetch must not run off its end."""
        name, count = ("s_nop", 256) if self.generation.major == 9 else ("s_code_end", 128)
        return 0x17F << 23 | self.generation.opcodes[name][0] << 16, count
