"""Rewrite what has no instruction: printing, the message of a failed assert, and some atomics.

Output goes to HIP's printf buffer, which the runtime prints when the kernel ends. The buffer starts with the
bytes used and the bytes available. A record is a word of its length and flags, the 64-bit key of a format in
the metadata, and eight bytes for each value. Lines that do not fit are dropped.

A missing atomic is handed back to `expand` in its general form, and becomes a loop around compare-and-swap.
"""

from collections.abc import Sequence

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.kernel import PRINTF_BUFFER, Unit
from kathpy.backends.amdgpu.select.selector import Native
from kathpy.backends.rt.report import literal
from kathpy.bir.expand import expand
from kathpy.bir.ir import Function, Value
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import ELEMENTS, I1, I32, I64, INTS, PTR, VOID

_HEADER_BYTES, _RECORD_BYTES = 8, 12  # of the buffer, and of a record before its values
_TO_STANDARD_ERROR, _HAS_KEY = 1, 2

_SUFFIXES = {"add": "add_u", "and": "and_b", "or": "or_b", "xor": "xor_b", "smin": "min_i", "smax": "max_i",
             "umin": "min_u", "umax": "max_u", "xchg": "swap_b"}


def atomic_name(op: Value) -> str:
    operation, element = op.operation, ELEMENTS[op.attribute("element")]
    suffix = "add_f" if element.is_float and operation == "add" else _SUFFIXES[operation]
    return f"global_atomic_{suffix}{element.bits}"


def failure_line(op: Value) -> str:
    place = f"{op.loc.file}:{op.loc.line}: " if op.loc else ""
    return f"{place}Assertion `{op.attribute('message')}` failed"


def _is_missing(op: Value, generation: Generation) -> bool:
    if op.kind == "atomic_global":
        return atomic_name(op) not in generation.opcodes
    return op.kind in ("print_line", "fail") or (op.kind == "cas_global" and op.attribute("size") < 4)


def provide_services(function: Function, unit: Unit) -> Function:
    missing = [op for op in function.body.walk() if _is_missing(op, unit.generation)]
    if not missing:
        return function
    return prune(expand(_Provider(function, unit, missing).run(), Native()))


class _Provider(Rewriter):
    def __init__(self, old: Function, unit: Unit, missing: list[Value]) -> None:
        super().__init__(old)
        self.unit = unit
        self.missing = set(missing)
        self.longest_record = _RECORD_BYTES + 8 * max(len(op.args) for op in missing)

    def visit(self, op: Value) -> None:
        if op not in self.missing:
            return super().visit(op)
        b, args = self.b, [self.get(arg) for arg in op.args]
        if op.kind == "print_line":
            self.record(args[0], op.attribute("format"), args[1:], 0)
        elif op.kind == "fail":  # one line from each wave
            is_first = b.eq(b.and_(b.emit("thread_id", I32), self.unit.generation.wave_size - 1), 0)
            b.branch(b.emit("any", I1, (args[0],)), lambda: self.fail(op, args[0], is_first), None, "unlikely")
        elif op.kind == "atomic_global":
            element = ELEMENTS[op.attribute("element")]
            bits = INTS[element.bits]
            data = b.cast("bitcast", b.resize(args[1], bits), element) if element.bits < 32 else args[1]
            old = b.emit("atomic", element, (args[0], data, args[2]), (op.operation, op.sem, op.scope))
            self.values[op] = b.resize(b.cast("bitcast", old, bits), I32, False) if element.bits < 32 else old
        else:
            operands = (args[0], *[b.resize(word, INTS[8 * op.attribute("size")]) for word in args[1:3]])
            ordering = op.sem, op.scope
            (self.values[op],) = b.branch(
                args[3], lambda: [b.resize(b.emit("cas", operands[1].type, operands, ordering), I32, False)],
                lambda: [b.const(I32, 0)])

    def fail(self, op: Value, mask: Value, is_first: Value) -> None:
        self.record(is_first, literal(failure_line(op)), (), _TO_STANDARD_ERROR)
        self.b.emit("fail", VOID, (mask,), op.attr)

    def record(self, mask: Value, format: str, values: Sequence[Value], flags: int) -> None:
        b, size = self.b, _RECORD_BYTES + 8 * len(values)
        buffer = b.emit("symbol", PTR, (), PRINTF_BUFFER)
        format = format.replace("\0", "\\0").encode("utf-8", "backslashreplace").decode()
        key = self.unit.formats.setdefault(format + "\n", len(self.unit.formats) + 1)

        def update_used(operation: str, amount: Value, lanes: Value) -> Value:
            return b.emit("atomic_global", I32, (buffer, amount, lanes), (operation, "i32", "relaxed", "gpu"))

        available = b.emit("load_global", I32, (b.ptradd(buffer, 4), b.const(I1, 1), b.const(I32, 0)), (4, None))
        start = update_used("add", b.const(I32, size), mask)
        fits = b.ule(b.add(start, self.longest_record), available)  # once one record does not fit, none does
        update_used("umin", start, b.and_(mask, b.not_(fits)))
        words = [b.const(I32, size << 2 | _HAS_KEY | flags)]
        for value in b.const(I64, key), *values:
            bits = b.resize(b.cast("bitcast", value, INTS[value.type.bits]), I64, False)
            words += b.resize(bits, I32), b.resize(b.lshr(bits, 32), I32)
        address = b.ptradd(buffer, b.resize(start, I64, False))
        for index, word in enumerate(words):
            place = b.ptradd(address, _HEADER_BYTES + 4 * index)
            b.emit("store_global", VOID, (place, word, b.and_(mask, fits)), (4, None))
