"""A unit as assembly text, which LLVM's assembler turns into the same bytes as `elf` writes."""

from __future__ import annotations

from kathpy.backends.amdgpu.lines import text_of
from kathpy.backends.machine.assembly import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from kathpy.backends.amdgpu.kernel import Kernel, Unit

_PLAIN_KEYS = ".value_kind", ".address_space", "amdhsa.target"  # whose values never come from the user


def assembly_text(unit: Unit, source_lines: bool) -> str:
    lines = [f'\t.amdgcn_target "{unit.target_name}"', "\t.amdhsa_code_object_version 5", "\t.text"]
    for number, kernel in enumerate(unit.kernels):
        name = quoted(kernel.name)
        lines += ["", f"; Launch with {kernel.threads} threads in a workgroup, and no dynamic LDS.", f"\t.globl {name}",
                  f"\t.protected {name}", "\t.p2align 8", f"\t.type {name}, @function", f"{name}:",
                  *listing(kernel, number, source_lines), f"\t.size {name}, .-{name}"]
    word, count = unit.filler()
    lines += [f"\t.fill {count}, 4, {word:#x}", "", "\t.rodata"]
    for kernel in unit.kernels:
        lines += ["\t.p2align 6", f"\t.amdhsa_kernel {quoted(kernel.name)}",
                  *[f"\t\t.amdhsa_{name} {value}" for name, value, _, _ in kernel.settings()], "\t.end_amdhsa_kernel"]
    return "\n".join([*lines, "", "\t.amdgpu_metadata", "---", *_block(unit.metadata()), "...",
                      "\t.end_amdgpu_metadata", ""])


def listing(kernel: Kernel, number: int, source_lines: bool) -> list[str]:
    lines, position = [], None
    for line in kernel.code:
        loc = line.loc
        if source_lines and loc and (loc.file, loc.line) != position:
            position = loc.file, loc.line
            lines.append(f"\t; {loc.file}:{loc.line}: {loc.text.strip()}".rstrip())
        lines.append(text_of(line, kernel.generation, f".L{number}_"))
    return lines


def _block(mapping: dict[str, Any]) -> list[str]:
    """YAML, with a line for each kernel's field and each argument."""
    lines = []
    for key, value in mapping.items():
        if key == "amdhsa.kernels":
            lines.append(f"{key}:" if value else f"{key}: []")
            for kernel in value:
                lines += [("    " if index else "  - ") + line for index, line in enumerate(_block(kernel))]
        elif key in (".args", "amdhsa.printf") and value:
            lines += [f"{key}:", *[f"  - {_flow(item)}" for item in value]]
        else:
            lines.append(f"{key}: {_flow(value, key)}")
    return lines


def _flow(value: Any, key: str = "") -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item, key)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str) or key in _PLAIN_KEYS:
        return str(value)
    # Untagged, a name such as `n` would be read as false. The assembler would also see comments in a format.
    return '!str "' + "".join(c if c.isalnum() or c in " _.,:%()[]=" else f"\\U{ord(c):08x}" if c > "~"
                              else f"\\x{ord(c):02x}" for c in value) + '"'
