"""A unit as assembly text, which LLVM's assembler turns into the same bytes as `elf` writes."""

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import (
    ABSOLUTE,
    ACCUMULATORS,
    EXEC,
    INLINE,
    INLINE_FLOATS,
    NEGATED,
    NEGATIVE_ZERO,
    NULL,
    TRAP_REGISTERS,
    VCC,
    VECTORS,
    Distance,
    Line,
    Operand,
    Register,
)
from kathpy.backends.amdgpu.kernel import Kernel, Unit
from kathpy.backends.machine.assembly import quoted

_FILES = {"a": ACCUMULATORS, "v": VECTORS, "ttmp": TRAP_REGISTERS, "s": 0}  # from the last to the first
_NAMES = {(VCC, 1): "vcc_lo", (VCC + 1, 1): "vcc_hi", (VCC, 2): "vcc", (EXEC, 1): "exec_lo", (EXEC, 2): "exec",
          (NULL, 1): "null"}
# Some generations have shorter forms of these, which the assembler would choose and `encode` does not.
_NEED_SUFFIX = frozenset(("v_cndmask_b32", "v_add_co_u32", "v_sub_co_u32", "v_add_co_ci_u32", "v_sub_co_ci_u32",
                          "v_add_f64", "v_mul_f64", "v_min_f64", "v_max_f64", "v_lshlrev_b64"))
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
        lines.append(_line_text(line, kernel.generation, f".L{number}_"))
    return lines


def _register_text(register: Register) -> str:
    first, count = register.first, register.count
    text = _NAMES.get((first, count))
    if text is None:
        prefix, start = next((prefix, start) for prefix, start in _FILES.items() if first >= start)
        text = f"{prefix}{first - start}" if count == 1 else f"{prefix}[{first - start}:{first - start + count - 1}]"
    if register.modifier & ABSOLUTE:
        text = f"|{text}|"
    return f"-{text}" if register.modifier & NEGATED else text


def _operand_text(operand: Operand, line: Line, labels: str) -> str:
    if type(operand) is Register:
        return _register_text(operand)
    if operand is None:
        return "off"
    if type(operand) is Distance:
        return f"{labels}{operand.end}-{labels}{operand.start}"
    if operand == NEGATIVE_ZERO and line.format == "vop3p":
        return "neg(0)"
    if operand in INLINE:
        return INLINE_FLOATS.get(operand) or str(operand - (operand >> 31 << 32))
    return hex(operand)


def _line_text(line: Line, generation: Generation, labels: str) -> str:
    """`labels` is the prefix of their names."""
    if line.name == "label":
        return f"{labels}{line.target}:"
    operands = [_operand_text(operand, line, labels) for operand in (*line.outs, *line.ins)]
    if line.target and line.format == "sopp":
        operands.append(f"{labels}{line.target}")
    name = generation.opcodes[line.name][1]
    if line.is_data_parallel:
        name += "_dpp"
    elif line.name in _NEED_SUFFIX or line.name.startswith("v_cmp"):
        name += "_e64"
    words = [name, ", ".join(operands), f"offset:{line.offset}" if line.offset else "", *line.modifiers]
    return "\t" + " ".join(filter(None, words))


def _block(mapping: dict[str, object]) -> list[str]:
    """YAML, with a line for each kernel's field and each argument."""
    lines = []
    for key, value in mapping.items():
        if key == "amdhsa.kernels" and isinstance(value, list):
            lines.append(f"{key}:" if value else f"{key}: []")
            for kernel in value:
                lines += [("    " if index else "  - ") + line for index, line in enumerate(_block(kernel))]
        elif key in (".args", "amdhsa.printf") and value and isinstance(value, list):
            lines += [f"{key}:", *[f"  - {_flow(item)}" for item in value]]
        else:
            lines.append(f"{key}: {_flow(value, key)}")
    return lines


def _flow(value: object, key: str = "") -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item, key)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str) or key in _PLAIN_KEYS:
        return str(value)
    # Untagged, a name such as `n` would be read as false. The assembler would also see comments in a format.
    return '!str "' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if character.isalnum() or character in " _.,:%()[]=":
        return character
    return f"\\U{ord(character):08x}" if character > "~" else f"\\x{ord(character):02x}"
