"""A unit as text for the GNU assembler or LLVM's: symbols, sections, data and line numbers.

An `ObjectFormat` spells what differs between ELF, COFF and Mach-O, and a target's `Syntax` its own operands.
"""

from collections.abc import Iterable, Sequence

from kathpy.backends.machine.records import (
    PRIVATE,
    Align,
    Label,
    Operand,
    Operation,
    Record,
    Register,
    Symbol,
    Unit,
    Unwind,
)
from kathpy.bir.ir import Binding, Function, Variable
from kathpy.errors import Location


def string_literal(data: bytes) -> str:
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in data) + '"'


def data_directive(data: bytes) -> str:
    words = [hex(int.from_bytes(data[at:at + 4], "little")) for at in range(0, len(data), 4)]
    return f".fill {len(words)}, 4, {words[0]}" if len(set(words)) == 1 else f".long {', '.join(words)}"


def quoted(symbol: str) -> str:
    if symbol.isascii() and symbol.replace(".", "_").isidentifier():
        return symbol
    return '"' + symbol.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _prefixed(prefix: str, name: str) -> str:
    """Of a name that may be in quotes."""
    return f'"{prefix}{name[1:]}' if name.startswith('"') else prefix + name


def source_comment(loc: Location) -> str:
    return f"# {loc.file}:{loc.line}: {loc.text.strip()}".rstrip()


def _contents(name: str, variable: Variable) -> list[str]:
    zeros = variable.size - len(variable.data)
    return [f".balign {variable.alignment}", f"{name}:",
            *[f".ascii {string_literal(variable.data)}"] * bool(variable.data), *[f".zero {zeros}"] * (zeros > 0)]


class ObjectFormat:
    """The directives of one format. A method that takes a `name` takes it as it is printed."""

    prefix = ""  # of every C name
    label_prefix = data_prefix = ".L"
    read_only: str
    call_lists: dict[str, Sequence[str]]  # the sections that list functions, by when those run

    def open_function(self, name: str, binding: Binding, section: str) -> list[str]:
        """`section` is a suffix for the text section, where the format has such."""
        raise NotImplementedError

    def close_function(self, name: str) -> list[str]:
        return [".cfi_endproc"]

    def variable(self, name: str, binding: Binding, variable: Variable) -> list[str]:
        raise NotImplementedError

    def closing(self, protection: tuple[int, int] | None) -> list[str]:
        return []


class _Elf(ObjectFormat):
    read_only = ".section .rodata"
    call_lists = {"load": ['.section .init_array, "aw"'], "unload": ['.section .fini_array, "aw"']}

    def _declare(self, name: str, binding: Binding, type: str) -> list[str]:
        directive = {"local": ".local", "global": ".globl", "weak": ".weak"}[binding.linkage]
        return [f"{directive} {name}", *[f".hidden {name}"] * binding.is_hidden, f".type {name}, @{type}"]

    def open_function(self, name: str, binding: Binding, section: str) -> list[str]:
        return [f'.section .text{section}, "ax", @progbits' if section else ".text",
                *self._declare(name, binding, "function"), ".balign 16", f"{name}:", ".cfi_startproc"]

    def close_function(self, name: str) -> list[str]:
        return [".cfi_endproc", f".size {name}, .-{name}"]

    def variable(self, name: str, binding: Binding, variable: Variable) -> list[str]:
        return [".data" if variable.data else ".bss", *self._declare(name, binding, "object"),
                f".size {name}, {variable.size}", *_contents(name, variable)]

    def closing(self, protection: tuple[int, int] | None) -> list[str]:
        """A linker keeps a protection only if every object claims it, and makes the stack executable likewise."""
        lines = ['.section .note.GNU-stack, "", @progbits']
        if protection:
            lines += ['.section .note.gnu.property, "a", @note', ".balign 8", ".long 4, 16, 5", '.string "GNU"',
                      f".long {protection[0]:#x}, 4, {protection[1]}, 0"]
        return lines


class _Coff(ObjectFormat):
    """A weak symbol is a global one in a section of its own, of which the linker keeps one copy (a COMDAT)."""

    read_only = '.section .rdata, "dr"'
    # Microsoft's C library runs the first list at unloading, and MinGW's the second.
    call_lists = {"load": ['.section .CRT$XCU, "dr"'], "unload": ['.section .CRT$XTU, "dr"', '.section .dtors, "dw"']}

    def _declare(self, name: str, binding: Binding, section: str, flags: str, export: str) -> list[str]:
        lines = [section]
        if binding.linkage == "weak":
            lines = [f'.section {_prefixed(section + "$", name)}, "{flags}"', ".linkonce discard"]
        if binding.visibility == "exported":
            lines[:0] = ['.section .drectve, "yn"', f".ascii {string_literal(f' -export:{name}{export}'.encode())}"]
        return lines + [f".globl {name}"] * (binding.linkage != "local")

    def open_function(self, name: str, binding: Binding, section: str) -> list[str]:
        """No one spelling makes all tools drop unwind data with its COMDAT, so that holds only a jump (of x86)."""
        storage = 3 if binding.linkage == "local" else 2
        lines = [*self._declare(name, binding, ".text", "xr", ""), f".def {name}; .scl {storage}; .type 32; .endef",
                 ".balign 16", f"{name}:"]
        if binding.linkage != "weak":
            return [*lines, f".seh_proc {name}"]
        body = _prefixed("body.", name)
        return [*lines, f"jmp {body}", *self.open_function(body, Binding("local", ""), section)]

    def close_function(self, name: str) -> list[str]:
        return [".seh_endproc"]

    def variable(self, name: str, binding: Binding, variable: Variable) -> list[str]:
        section, flags = (".data", "dw") if variable.data else (".bss", "bw")
        return self._declare(name, binding, section, flags, ",data") + _contents(name, variable)


class _MachO(ObjectFormat):
    prefix, label_prefix, data_prefix = "_", "L", "l"
    read_only = ".section __TEXT,__const"
    call_lists = {"load": [".section __DATA,__mod_init_func,mod_init_funcs"],
                  "unload": [".section __DATA,__mod_term_func,mod_term_funcs"]}

    def _declare(self, name: str, binding: Binding) -> list[str]:
        return [*[f".globl {name}"] * (binding.linkage != "local"), *[f".private_extern {name}"] * binding.is_hidden,
                *[f".weak_definition {name}"] * (binding.linkage == "weak")]

    def open_function(self, name: str, binding: Binding, section: str) -> list[str]:
        return [".text", *self._declare(name, binding), ".balign 16", f"{name}:", ".cfi_startproc"]

    def variable(self, name: str, binding: Binding, variable: Variable) -> list[str]:
        """A weak definition cannot be in a section of zeros."""
        if variable.data or binding.linkage == "weak":
            return [".data", *self._declare(name, binding), *_contents(name, variable)]
        return [*self._declare(name, binding),
                f".zerofill __DATA,__bss,{name},{variable.size},{variable.alignment.bit_length() - 1}"]

    def closing(self, protection: tuple[int, int] | None) -> list[str]:
        return [".build_version macos, 11, 0", ".subsections_via_symbols"]


_FORMATS: dict[str, ObjectFormat] = {"elf": _Elf(), "coff": _Coff(), "macho": _MachO()}


def _indented(lines: Iterable[str]) -> list[str]:
    return [line if line.endswith(":") else "\t" + line for line in lines]


class Syntax:
    """Prints one unit."""

    protection: tuple[int, int] | None = None  # the type and bits of the GNU property that the code lives up to

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.format = unit.target.system.object_format
        self._format = _FORMATS[self.format]
        self._part = f"{unit.module.part}_" if unit.module.part else ""  # in every private name
        self._labels: dict[Label, str] = {}
        self._lines: dict[Operation, str] = {}
        self._files: dict[str, int] = {}

    def directives(self) -> list[str]:
        """What opens the file."""
        return []

    def operand(self, operand: Operand) -> str:
        """A target adds its own kinds."""
        if isinstance(operand, Register):
            return operand.name
        return self.name(operand) if isinstance(operand, (Label, Symbol)) else str(operand)

    def operation(self, operation: Operation) -> str:
        return f"{operation.mnemonic} {', '.join(map(self.operand, operation.operands))}".rstrip()

    def name(self, named: Label | Symbol) -> str:
        """ELF and Mach-O reach a slot by a modifier on its symbol's name. In COFF it is data of our own."""
        if isinstance(named, Label):
            if named not in self._labels:
                self._labels[named] = f"{self._format.label_prefix}{self._part}{len(self._labels)}"
            return self._labels[named]
        if named.name.startswith(PRIVATE):
            return self._format.data_prefix + self._part + named.name[1:]
        is_own_slot = named.is_slot and self.format == "coff"
        return quoted((f".L{self._part}slot." if is_own_slot else self._format.prefix) + named.name)

    def lines(self, records: Iterable[Record], with_source: bool = False) -> list[str]:
        """`with_source` is for reading: source lines stand as comments."""
        lines = []
        for record in records:
            if isinstance(record, Operation):
                lines.append(self._lines.get(record) or self._lines.setdefault(record, "\t" + self.operation(record)))
            elif isinstance(record, Label):
                lines.append(self.name(record) + ":")
            elif isinstance(record, Unwind):
                operands = [each.name if isinstance(each, Register) else str(each) for each in record.operands]
                lines.append(f"\t.{record.name} {', '.join(operands)}".rstrip())
            elif isinstance(record, Align):
                lines.append(f"\t.balign {record.bytes}")
            elif with_source:
                lines.append("\t" + source_comment(record))
            elif self.unit.options.line_info:
                file = self._files.setdefault(record.file, len(self._files) + 1)
                lines.append(f"\t.loc {file} {record.line} {record.column}")
        return lines

    def text(self) -> str:
        functions = [line for function, records in self.unit.functions for line in self._function(function, records)]
        files = [f".file {number} {string_literal(file.encode('utf-8', 'surrogateescape'))}"
                 for file, number in self._files.items()]
        variables = [line for variable in self.unit.module.variables for line in self._variable(variable)]
        optional = {name for function, _ in self.unit.functions for name in function.attrs.get("optional", ())}
        closing = [f".weak {quoted(name)}" for name in sorted(optional) if self.format == "elf"]
        closing += [] if self._part else self._format.closing(self.protection)
        return "\n".join([*_indented([*files, *self.directives()]), *functions, *self._read_only(), *variables, "",
                          *_indented(closing), ""])

    def _function(self, function: Function, records: list[Record]) -> list[str]:
        format, name = self._format, self.name(Symbol(function.name))
        # Code with no line of its own must not take the line before it.
        is_apart = self.unit.options.line_info and not any(isinstance(record, Location) for record in records)
        opening = format.open_function(name, self.unit.bindings[function.name], ".support" * is_apart)
        closing = format.close_function(name)
        for section in format.call_lists.get(function.attrs.get("runs_at", ""), ()):
            closing += [section, ".balign 8", f".quad {name}"]
        return ["", *_indented(opening), *self.lines(records), *_indented(closing)]

    def _read_only(self) -> list[str]:
        unit, constants = self.unit, self.unit.longest_constants_first()
        lines = [f"\t.balign {len(constants[0][0])}"] if constants else []
        lines += [f"{self.name(symbol)}:\t{data_directive(data)}" for data, symbol in constants]
        lines += [f"{self.name(symbol)}:\t.string {string_literal(data)}" for data, symbol in unit.strings.items()]
        for name, slot in unit.slots.items() if self.format == "coff" else ():
            lines += ["\t.balign 8", f"{self.name(slot)}:\t.quad {quoted(name)}"]
        return ["", "\t" + self._format.read_only, *lines] if lines else []

    def _variable(self, variable: Variable) -> list[str]:
        name = self.name(Symbol(variable.name))
        return ["", *_indented(self._format.variable(name, self.unit.bindings[variable.name], variable))]
