"""The text as it grows: what the kernels of a file share, and one kernel's lines, registers and operands.

PTX has as many registers as we like, so each value gets its own, and a vector is just a list of
them. Only carried values and a `group_mma`'s accumulators are ever written twice.
"""

from collections.abc import Sequence

from kathpy.backends.ptx.architectures import OLDEST_PTX
from kathpy.backends.ptx.forms import forms_for, register_type
from kathpy.bir.ir import Function, Value
from kathpy.bir.numbers import to_bits
from kathpy.bir.ops import OPS
from kathpy.bir.rules import is_const
from kathpy.bir.types import F32, Type
from kathpy.options import Options
from kathpy.target import Target, nvidia

PREFIXES = {1: "%p", 32: "%r", 64: "%d"}
PROTOTYPES = {
    "vprintf": ".extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);",
    "__assertfail": ".extern .func __assertfail(.param .b64 message, .param .b64 file, .param .b32 line, "
                    ".param .b64 function, .param .b64 char_size) .noreturn;",
}
_LARGEST_DISPLACEMENT = 1 << 31

Fused = tuple[str, Sequence[Value], object]  # a form, and the operands and attr that fill it


def displacement(address: Value) -> int | None:
    """The constant that an instruction can add to its address for free."""
    if address.kind not in ("add", "ptradd") or (last := address.args[-1]).kind != "const":
        return None
    return last.integer if abs(last.integer) < _LARGEST_DISPLACEMENT else None


class ModuleText:
    def __init__(self, target: Target, options: Options) -> None:
        self.target, self.capability = target, nvidia.capability(target.arch)
        self.forms = forms_for(self.capability, options.enable_reflect_ftz)
        self.has_lines = options.line_info
        self.version = OLDEST_PTX.get(target.arch, 80)  # as old as can be, since a driver refuses any newer than itself
        self.declarations: dict[object, str] = {}
        self._files: dict[str, int] = {}
        self._strings: dict[str, str] = {}

    def require_version(self, version: int) -> None:
        self.version = max(self.version, version)

    def declare(self, function: str) -> str:
        self.declarations[function] = PROTOTYPES[function]
        return function

    def string(self, text: str) -> str:
        name = self._strings.setdefault(text, f"kathpy$text{len(self._strings)}")
        data = [*text.encode("utf-8", "backslashreplace"), 0]
        self.declarations[name] = f".global .b8 {name}[{len(data)}] = {{{', '.join(map(str, data))}}};"
        return name

    def file_number(self, path: str) -> int:
        number = self._files.setdefault(path, len(self._files) + 1)
        printable = "".join(c if " " <= c <= "~" and c not in '"\\' else "_" for c in path)
        self.declarations[number] = f'.file {number} "{printable}"'
        return number


class KernelText:
    def __init__(self, module: ModuleText, function: Function) -> None:
        self.module, self.function = module, function
        self.lines: list[str] = []
        self.names: dict[Value, list[str]] = {}
        self.counts = dict.fromkeys(PREFIXES, 0)
        self.labels = 0
        self.uses: dict[Value, int] = {}  # but for those that fold the value into their own instruction
        self.fused: dict[Value, Fused] = {}

    def emit(self, text: str) -> None:
        self.lines.append("    " + text)

    def label(self) -> str:
        self.labels += 1
        return f"$L{self.labels}"

    def place(self, label: str) -> None:
        self.lines.append(label + ":")

    def fresh(self, type: Type) -> list[str]:
        prefix, first = PREFIXES[type.bits], self.counts[type.bits]
        self.counts[type.bits] = first + type.count
        return [f"{prefix}{number}" for number in range(first, first + type.count)]

    def define(self, value: Value) -> list[str]:
        names = self.names[value] = self.fresh(value.type)
        return names

    def literal(self, constant: Value) -> str:
        element = constant.type.element
        if element.is_float:
            return f"0{'f' if element is F32 else 'd'}{to_bits(constant.number, element):0{element.bits // 4}X}"
        return str(constant.integer) if constant.integer > -1 << 63 else "0x8000000000000000"

    def operands(self, value: Value) -> list[str]:
        return [self.literal(value)] * value.type.count if value.kind == "const" else self.names[value]

    def operand(self, value: Value) -> str:
        return self.literal(value) if value.kind == "const" else self.names[value][0]

    def registers(self, value: Value) -> list[str]:
        """For where an instruction takes no literal."""
        if value.kind != "const":
            return self.names[value]
        names = self.fresh(value.type.element)
        self.copy(names, [self.literal(value)], value.type)
        return names * value.type.count

    def copy(self, targets: Sequence[str], sources: Sequence[str], type: Type) -> None:
        for target, source in zip(targets, sources):
            if target != source:
                self.emit(f"mov.{register_type(type.bits)} {target}, {source};")

    def address(self, value: Value) -> str:
        constant = displacement(value)
        if constant is None:
            return f"[{self.registers(value)[0]}]"
        return f"[{self.registers(value.args[0])[0]}+{constant}]"

    def guard(self, mask: Value) -> str:
        return "" if is_const(mask, 1) else f"@{self.registers(mask)[0]} "

    def fill(self, op: Value, template: str, **fields: object) -> None:
        """Emit lines that name the op's operands and attributes, and its result as `out`. A mask becomes a guard."""
        spellings = {"mask": self.guard, "address": self.address, "signal": self.address}
        for name in OPS[op.kind].operands:
            spell = spellings.get(name, lambda operand: self.registers(operand)[0])
            fields[name] = spell(op.operand(name))
        fields.update({name: op.attribute(name) for name in OPS[op.kind].attrs})
        for line in template.format(out=self.define(op)[0] if op.type.bits else "", **fields).splitlines():
            self.emit(line.strip())

    def assign(self, targets: Sequence[Value], sources: Sequence[Value]) -> None:
        """All at once: a source that is also a target is saved first."""
        moves = [(target, source, value.type.element) for value, origin in zip(targets, sources)
                 for target, source in zip(self.names[value], self.operands(origin)) if target != source]
        overwritten, saved = {target for target, _, _ in moves}, {}
        for _, source, type in moves:
            if source in overwritten and source not in saved:
                saved[source] = self.fresh(type)[0]
                self.copy([saved[source]], [source], type)
        for target, source, type in moves:
            self.copy([target], [saved.get(source, source)], type)
