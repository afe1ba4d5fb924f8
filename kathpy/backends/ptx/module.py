"""A PTX file: the header, what the kernels share, and one entry for each kernel."""

from collections.abc import Callable, Sequence

from kathpy.backends.gpu.threads import counts_down, may_overflow
from kathpy.backends.ptx import forms
from kathpy.backends.ptx.forms import register_type
from kathpy.backends.ptx.inline_assembly import print_inline_assembly
from kathpy.backends.ptx.instructions import INSTRUCTIONS, SHARED_MEMORY
from kathpy.backends.ptx.tensor_maps import print_map_origin, print_tensor_map
from kathpy.backends.ptx.text import PREFIXES, PROTOTYPES, Fused, KernelText, ModuleText, displacement
from kathpy.bir.ir import LOOPS, Block, Function, Value
from kathpy.bir.ops import OPS, PURE
from kathpy.bir.rules import is_const
from kathpy.bir.types import F32, I1, I32, I64, named
from kathpy.options import Options
from kathpy.target import Target

# Printing and failed asserts, by calls to the two functions that the driver supplies.


def _call(p: KernelText, callee: str, arguments: Sequence[tuple[int, str]], returns: bool) -> None:
    p.emit("{")
    for number, (bits, argument) in enumerate(arguments):
        p.emit(f".param .b{bits} argument{number}; st.param.b{bits} [argument{number}], {argument};")
    names = ", ".join(f"argument{number}" for number in range(len(arguments)))
    p.emit(f".param .b32 status; call (status), {callee}, ({names});" if returns else f"call {callee}, ({names});")
    p.emit("}")


def _string(p: KernelText, text: str) -> tuple[int, str]:
    (address,) = p.fresh(I64)
    p.emit(f"cvta.global.u64 {address}, {p.module.string(text)};")
    return 64, address


def print_line(p: KernelText, op: Value) -> None:
    skip, (buffer,), offset = p.label(), p.fresh(I64), 0
    p.emit(f"@!{p.registers(op.operand('mask'))[0]} bra {skip};")
    p.emit(f"{{ .local .align 8 .b8 values[{8 * len(op.args)}];")
    for value in op.args[1:]:
        offset += -offset % value.type.size
        p.emit(f"st.local.b{value.type.bits} [values+{offset}], {p.registers(value)[0]};")
        offset += value.type.size
    p.emit(f"cvta.local.u64 {buffer}, values;")
    _call(p, p.module.declare("vprintf"), [_string(p, op.attribute("format") + "\n"), (64, buffer)], returns=True)
    p.emit("}")
    p.place(skip)


def print_failure(p: KernelText, op: Value) -> None:
    skip, file, line = p.label(), op.loc.file if op.loc else "", op.loc.line if op.loc else 0
    p.emit(f"@!{p.registers(op.operand('mask'))[0]} bra {skip};")
    arguments = [_string(p, op.attribute("message")), _string(p, file), (32, str(line)), _string(p, p.function.name),
                 (64, "1")]
    _call(p, p.module.declare("__assertfail"), arguments, returns=False)
    p.emit("trap;")  # so the driver need keep no register across the call
    p.place(skip)


_REGISTER_FILE, _MOST_REGISTERS, _WORKING_REGISTERS = 65536, 255, 24
_ALL_REGISTERS = ".minnctapersm 1"


def entry_name(name: str) -> str:
    """A kernel's name in PTX, which takes only ASCII and keeps a few names for itself."""
    spelled = "".join(c if c.isascii() and (c.isalnum() or c == "_") else f"${ord(c):x}$" for c in name)
    return spelled + "$" if spelled in ("_", "WARP_SZ", "function_name", "inlined_at", *PROTOTYPES) else spelled


def _must_spill(function: Function) -> bool:
    """Whether a loop carries nearly all the registers that a thread can have.

    Unless it is told to take them all, the driver's compiler may then give up and use 32, which is
    slow, and which CUDA 13.0 has been seen to get wrong.
    """
    carried = max((sum(result.type.count * (result.type.bits // 32) for result in op.results)
                   for op in function.body.walk() if op.kind in LOOPS), default=0)
    return carried + _WORKING_REGISTERS > min(_REGISTER_FILE // function.attrs["threads"], _MOST_REGISTERS)


def _register_limits(function: Function) -> list[str]:
    if "registers" in function.attrs:
        return [f".maxnreg {function.attrs['registers']}"]
    return [_ALL_REGISTERS] if _must_spill(function) else []


def with_all_registers(text: bytes) -> bytes:
    """The text of one kernel, for when `_must_spill` turns out to have missed it."""
    directive = _ALL_REGISTERS.encode()
    return text if directive in text else text.replace(b"\n.reqntid", b"\n" + directive + b"\n.reqntid", 1)


def with_version(text: bytes, version: int) -> bytes:
    """The same text as a later version of PTX, whose instructions inline assembly may then use."""
    return _version_line(version).encode() + text[text.index(b"\n"):]


def _version_line(version: int) -> str:
    return f".version {version // 10}.{version % 10}"


def _entry(module: ModuleText, function: Function) -> list[str]:
    name, threads = entry_name(function.name), function.attrs["threads"]
    parameters = [f"{name}_{entry_name(parameter.name)}_{at}" for at, parameter in enumerate(function.parameters)]
    sizes = [named(type).size for type in function.attrs["parameter_types"]]
    declared = [f"    .param .b{8 * size} {parameter}" for parameter, size in zip(parameters, sizes)]
    shared, most = function.attrs["shared_bytes"], function.attrs.get("most_programs")
    grid = f", at most {most} programs along an axis" if most else ""
    return [f"// {name}: block size {threads} x 1 x 1, {shared} bytes of dynamic shared memory{grid}",
            f".visible .entry {name}(", ",\n".join(declared), ")", f".reqntid {threads}, 1, 1",
            *_register_limits(function),
            "{", *Printer(module, function).run(parameters, sizes), "}", ""]


def assemble(functions: Sequence[Function], target: Target, options: Options) -> str:
    module = ModuleText(target, options)
    entries = [line for function in functions for line in _entry(module, function)]
    header = [_version_line(module.version), f".target {target.arch}", ".address_size 64", "",
              f".extern .shared .align 1024 .b8 {SHARED_MEMORY}[];"]
    return "\n".join([*header, *module.declarations.values(), "", *entries])


# The walk that prints one kernel: its elementwise ops and its control flow.

def _shift(op: Value, kind: str) -> int | None:
    """The count, if this is such a shift by a constant."""
    count: int | None = op.attr if op.kind == kind else None
    return count


def _fused(op: Value) -> Fused | None:
    """The form of an op that depends on its attr, or on what made its operands."""
    if op.kind == "half_to_single" and _shift(op.source, "lshr_by") == 16:
        return forms.HIGH_HALF_TO_SINGLE, op.source.args, None
    if (count := _shift(op, "ashr_by")) in (16, 24) and op.type is I32 and _shift(op.source, "shl_by") == count:
        return forms.SIGN_EXTENSION, op.source.args, 32 - count
    if op.kind == "div" and op.type is F32 and op.attribute("rounding") == "exact":
        return forms.EXACT_DIVISION, op.args, None
    if op.kind == "div" and op.type is F32 and is_const(op.left, 1):
        return forms.RECIPROCAL, op.args, None
    if op.kind == "ptradd":
        offset, scale = op.offset, 1
        if (count := _shift(offset, "shl_by")) and count < 31:
            offset, scale = offset.source, 1 << count
        if offset.kind == "sext" and offset.source.type is I32:
            return forms.WIDE_PTRADD, (op.pointer, offset.source), scale
    return None


class Printer(KernelText):
    def __init__(self, module: ModuleText, function: Function) -> None:
        super().__init__(module, function)
        self.position = "", 0  # the file and line of the source, as last stated
        self._count_uses()

    def _count_uses(self) -> None:
        """From the end, so that a value which every reader folds away is seen to be unused."""
        for op in reversed(list(self.function.body.walk())):
            if op not in self.uses and OPS[op.kind].effect == PURE:
                continue
            if fused := _fused(op):
                self.fused[op] = fused
            names = OPS[op.kind].operands
            addresses = (names.get("address"), names.get("pointer")) if op.has("addressed") else ()
            for position, arg in enumerate(fused[1] if fused else op.args):
                if position in addresses and displacement(arg) is not None:
                    arg = arg.args[0]
                self.uses[arg] = self.uses.get(arg, 0) + 1

    def run(self, parameters: Sequence[str], sizes: Sequence[int]) -> list[str]:
        for param, name, size in zip(self.function.params, parameters, sizes):
            if param.type is I1:
                self.emit(f"{{ .reg .b32 flag; ld.param.u8 flag, [{name}]; "
                          f"setp.ne.b32 {self.define(param)[0]}, flag, 0; }}")
            else:
                self.emit(f"ld.param.u{8 * size} {self.define(param)[0]}, [{name}];")
        self.block(self.function.body)
        declarations = [f"    .reg .{register_type(bits)} {PREFIXES[bits]}<{count}>;"
                        for bits, count in self.counts.items() if count]
        return [*declarations, *self.lines, "    ret;"]

    def block(self, block: Block) -> None:
        for op in block.ops[:-1]:
            if self.module.has_lines and op.loc and (op.loc.file, op.loc.line) != self.position:
                self.position = op.loc.file, op.loc.line
                self.emit(f".loc {self.module.file_number(op.loc.file)} {op.loc.line} {op.loc.column}")
            if op not in self.uses and OPS[op.kind].effect == PURE:
                continue
            form = self.module.forms.get((op.kind, op.type, op.args[0].type)) if op.args else None
            if form is None:
                _PRINTERS[op.kind](self, op)
            else:
                self.elementwise(op, form)

    def elementwise(self, op: Value, form: str) -> None:
        form, args, attr = self.fused.get(op) or (form, op.args, op.attr)
        operands = [self.operand(arg) for arg in args]
        self.emit(form.format(self.define(op)[0], *operands, attr=attr))

    def rename(self, op: Value) -> None:
        names = [name for arg in op.args for name in self.registers(arg)]
        self.names[op] = [names[op.lane]] if op.kind == "extract" else names

    def start_carrying(self, op: Value) -> None:
        """A loop's parameters and its results are the same registers."""
        registers = [self.define(result) for result in op.results]
        for block in op.blocks:
            self.names.update(zip(op.carried_by(block), registers))
        self.assign(op.results, op.initial)

    def print_if(self, op: Value) -> None:
        otherwise, end = self.label(), self.label()
        for result in op.results:
            self.define(result)
        self.emit(f"@!{self.registers(op.condition)[0]} bra {otherwise};")
        for arm, label in zip(op.blocks, (otherwise, end)):
            self.block(arm)
            self.assign(op.results, arm.yielded)
            if label is otherwise:
                self.emit(f"bra {end};")
            self.place(label)

    def print_while(self, op: Value) -> None:
        (test, body), top, end = op.blocks, self.label(), self.label()
        self.start_carrying(op)
        self.place(top)
        self.block(test)
        self.emit(f"@!{self.registers(test.yielded[0])[0]} bra {end};")
        self.block(body)
        self.assign(op.results, body.yielded)
        self.emit(f"bra {top};")
        self.place(end)

    def print_for(self, op: Value) -> None:
        """The test is on the distance left, so a counter that would overflow still ends the loop."""
        (body,), top, end = op.blocks, self.label(), self.label()
        start, stop, step = map(self.operand, (op.start, op.stop, op.step))
        type, bits = op.start.type, op.start.type.bits
        counter, more, left = self.define(body.params[0])[0], self.fresh(I1)[0], self.fresh(type)[0]
        low, high, stride = (stop, counter, str(-op.step.integer)) if counts_down(op) else (counter, stop, step)
        self.start_carrying(op)
        self.copy([counter], [start], type)
        self.emit(f"setp.lt.s{bits} {more}, {low}, {high};")
        self.emit(f"@!{more} bra {end};")
        self.place(top)
        if op.attribute("schedule") == 1:  # one stage: trips must not overlap, which would take more registers
            self.emit('.pragma "nounroll";')
        self.block(body)
        self.assign(op.results, body.yielded)
        is_plain = not may_overflow(op)  # then the driver can count the trips, and unroll
        if not is_plain:
            self.emit(f"sub.s{bits} {left}, {high}, {low};")
            self.emit(f"setp.gt.u{bits} {more}, {left}, {stride};")
        self.emit(f"add.s{bits} {counter}, {counter}, {step};")
        if is_plain:
            self.emit(f"setp.lt.s{bits} {more}, {low}, {high};")
        self.emit(f"@{more} bra {top};")
        self.place(end)


_PRINTERS: dict[str, Callable[[Printer, Value], None]] = {
    "if": Printer.print_if, "while": Printer.print_while, "for": Printer.print_for,
    "bitcast": Printer.rename, "vector": Printer.rename, "extract": Printer.rename,
    "print_line": print_line, "fail": print_failure, "asm": print_inline_assembly,
    "tensor_map": print_tensor_map, "map_origin": print_map_origin, **INSTRUCTIONS,
}
