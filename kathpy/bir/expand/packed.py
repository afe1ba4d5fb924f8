"""Keep 8- and 16-bit lanes side by side in 32-bit words, so that an instruction does two or four times the work.

Lowering may make a "long" vector, with more lanes than a register has words. On AVX2:

    x = load p : i8[32]                   x = load p : i32[8]
    big = slt 5, x             ->         big = packed8_slt 0x05050505, x      (each field all ones, or 0)
    store p, select(big, x, 0)            store p, and(big, x)

An op that has no packed form is done on "parts": ordinary vectors of its own types, as many as it takes. Values are
converted where the two forms meet, and what is loaded or stored takes whichever form its neighbour has.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import islice
from typing import NamedTuple

from kathpy.bir.expand.legal import Native
from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.mathlib.number import Number
from kathpy.bir.numbers import to_bits, unsigned
from kathpy.bir.ops import OPS
from kathpy.bir.passes.prune import prune
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I1, I32, INTS, PTR, Type

_CONTIGUOUS = ("load", "store", "load_masked", "store_masked")


def pack_lanes(function: Function, native: Native, lanes: int) -> Function:
    """A long vector has elements of at most 32 bits."""
    return prune(_Packer(function, native, lanes).run())


class _Fields:
    """Arithmetic on the fields of words. A comparison fills each field.

    An op that the target lacks is derived from others by the method `op_<kind>`, if there is one.
    """

    def __init__(self, native: Native, bits: int) -> None:
        self.native = native
        self.bits = bits
        self.ones = (1 << bits) - 1

    def each(self, number: int) -> int:
        """The word with this number in every field."""
        return (number & self.ones) * (0xFFFFFFFF // self.ones)

    def has(self, kind: str, x: Number) -> bool:
        return self.native.has(f"packed{self.bits}_{kind}", x.type, x.type)

    def op(self, kind: str, x: Number, *rest: Number) -> Number | None:
        if kind in ("and", "or", "xor"):
            return x.op(kind, *rest)
        if kind == "select":
            chosen, other = rest
            return (x & chosen) | (~x & other)
        if self.has(kind, x):
            return x.op(f"packed{self.bits}_{kind}", *rest)
        derive: Callable[..., Number | None] | None = getattr(self, f"op_{kind}", None)
        return derive(x, *rest) if derive else None

    def sure(self, kind: str, x: Number, *rest: Number) -> Number:
        """An op that is derived here, or that every target with packed lanes has."""
        result = self.op(kind, x, *rest)
        assert result is not None, kind
        return result

    def shift(self, kind: str, x: Number, count: int) -> Number:
        if count >= self.bits:
            return self.sure("slt", x, x.like(0)) if kind == "ashr" else x.like(0)
        if self.has(kind + "_by", x):
            return x.emit(f"packed{self.bits}_{kind}_by", x.type, (), count) if count else x
        if kind == "shl":
            return (x << count) & self.each(self.ones << count)
        moved, sign = x.lshr(count) & self.each(self.ones >> count), x.like(self.each(1 << self.bits - 1 - count))
        return moved if kind == "lshr" else self.sure("sub", moved ^ sign, sign)

    def op_neg(self, x: Number) -> Number:
        return self.sure("sub", x.like(0), x)

    def op_abs(self, x: Number) -> Number:
        return self.sure("smax", x, self.op_neg(x))

    def op_mul(self, x: Number, y: Number) -> Number:
        """Of bytes: the even ones and the odd ones, in 16 bits."""
        halves, low = _Fields(self.native, 16), 0x00FF00FF
        return (halves.sure("mul", x, y) & low) | halves.sure("mul", x.lshr(8) & low, y & ~low)

    def op_ne(self, x: Number, y: Number) -> Number:
        return ~self.sure("eq", x, y)

    def op_sle(self, x: Number, y: Number) -> Number:
        return ~self.sure("slt", y, x)

    def op_ult(self, x: Number, y: Number) -> Number:
        top = self.each(1 << self.bits - 1)
        return self.sure("slt", x ^ top, y ^ top)

    def op_ule(self, x: Number, y: Number) -> Number:
        return self.sure("eq", self.sure("umin", x, y), x) if self.has("umin", x) else ~self.op_ult(y, x)

    def op_smin(self, x: Number, y: Number) -> Number:
        return self.sure("select", self.sure("slt", x, y), x, y)

    def op_smax(self, x: Number, y: Number) -> Number:
        return self.sure("select", self.sure("slt", x, y), y, x)

    def op_umin(self, x: Number, y: Number) -> Number:
        return self.sure("select", self.op_ult(x, y), x, y)

    def op_umax(self, x: Number, y: Number) -> Number:
        return self.sure("select", self.op_ult(x, y), y, x)


class _Packing(NamedTuple):
    """A long vector as words whose fields have `bits`, or with 32, as parts."""

    bits: int
    registers: Sequence[Value]


class _Packer(Rewriter):
    """A constant or a splat has no form of its own, and is made in the one that is wanted."""

    def __init__(self, old: Function, native: Native, lanes: int) -> None:
        super().__init__(old)
        self.native = native
        self.lanes = lanes
        self.packings: dict[Value, _Packing] = {}
        self.loaded_parts: dict[Value, Sequence[Value]] = {}  # a load is made in both forms, and one is pruned

    def is_long(self, value: Value) -> bool:
        return value.type.count > self.lanes

    def part_type(self, type: Type) -> Type:
        return type.shaped((self.lanes,))

    def word_types(self, type: Type, bits: int) -> list[Type]:
        words = type.count * bits // 32
        return [I32.shaped((min(words, self.lanes),))] * max(1, words // self.lanes)

    # Changing form

    def resized(self, registers: Sequence[Value], bits: int, to: int, is_signed: bool) -> Sequence[Value]:
        """Words with fields of another width."""
        b = self.b
        if bits < to:
            half = I32.shaped((self.lanes // 2,))
            halves = [word if word.type is half else b.emit("half", half, (word,), which)
                      for word in registers for which in range(word.type.count // half.count)]
            wider = [b.emit("unpack", self.part_type(I32), (word,), (bits, is_signed)) for word in halves]
            return self.resized(wider, 2 * bits, to, is_signed)
        if bits > to:
            halves = [b.emit("pack", I32.shaped((self.lanes // 2,)), (word,), bits // 2) for word in registers]
            joined = [b.emit("concat", self.part_type(I32), pair) for pair in zip(halves[::2], halves[1::2])]
            return self.resized(joined or halves, bits // 2, to, is_signed)
        return registers

    def words(self, value: Value, bits: int) -> Sequence[Value]:
        """A mask can have fields of either width, and any other value has those of its element."""
        b, is_mask = self.b, value.type.element is I1

        def as_word(x: Value) -> Value:
            return b.cast("sext", x, I32) if is_mask else b.cast("zext", b.cast("bitcast", x, INTS[bits]), I32)

        if value.kind == "const":
            field = -value.integer if is_mask else to_bits(value.number, value.type.element)
            return [b.const(type, _Fields(self.native, bits).each(field)) for type in self.word_types(value.type, bits)]
        if value.kind == "splat":
            word = b.mul(as_word(self.get(value.source)), 1 if is_mask else _Fields(self.native, bits).each(1))
            return [b.splat(word, type.shape) for type in self.word_types(value.type, bits)]
        own, registers = self.packings[value]
        return self.resized([*map(as_word, registers)] if own == 32 else registers, own, bits, is_signed=True)

    def parts(self, value: Value) -> Sequence[Value]:
        b, type, count = self.b, value.type, value.type.count // self.lanes
        if not self.is_long(value):
            return [self.get(value)]
        if value.kind in ("const", "splat"):
            scalar = b.const(type.element, value.number) if value.kind == "const" else self.get(value.source)
            return [b.splat(scalar, (self.lanes,))] * count
        bits, registers = self.packings[value]
        if bits == 32 or value in self.loaded_parts:
            return self.loaded_parts.get(value, registers)
        words = self.resized(registers, bits, 32, is_signed=True)
        if type.element is I1:
            return [b.slt(word, 0) for word in words]
        return [b.cast("bitcast", b.cast("trunc", word, INTS[bits]), type.element) for word in words]

    def field_bits(self, values: Sequence[Value]) -> int:
        """Of the first that is packed, or 32 if none is."""
        widths = (self.packings[value].bits for value in values if value in self.packings)
        return next((bits for bits in widths if bits < 32), 32)

    # Ops

    def visit(self, op: Value) -> None:
        if not any(map(self.is_long, (op, *op.args, *op.results))):
            super().visit(op)
        elif op.blocks:
            self.control(op)
        elif op.kind in _CONTIGUOUS:
            self.access(op)
        elif op.kind != "splat":
            form = self.in_fields(op) or _Packing(32, self.in_parts(op))
            if self.is_long(op):
                self.packings[op] = form
            else:
                self.values[op] = form.registers[0]

    def in_fields(self, op: Value) -> _Packing | None:
        bits = self.field_bits(op.args)
        if bits == 32 or not OPS[op.kind].meaning:
            return None
        if op.kind in ("sext", "zext", "trunc", "bitcast"):
            return self.cast(op)
        data = op.args[-1].type
        if data.element is I1:
            can_pack = op.kind in ("and", "or", "xor", "select")
        else:
            bits, can_pack = data.bits, data.bits < 32 and (data.is_int or op.kind == "select")
        if not can_pack or op.type.element not in (I1, data.element):
            return None
        fields, results = _Fields(self.native, bits), []
        for words in zip(*[self.words(arg, bits) for arg in op.args]):
            x, *rest = (Number(self.b, word) for word in words)
            is_plain_shift = op.kind in ("shl", "lshr", "ashr") and op.right.kind == "const"
            result = (fields.shift(op.kind, x, unsigned(op.right.integer, bits)) if is_plain_shift
                      else fields.op(op.kind, x, *rest))
            if result is None:
                return None
            results.append(result.value)
        return _Packing(bits, results)

    def cast(self, op: Value) -> _Packing | None:
        source, bits = op.source, op.type.bits
        if source.type.element is I1 and bits < 32:
            keep = _Fields(self.native, bits).each(1 if op.kind == "zext" else -1)
            return _Packing(bits, [self.b.and_(word, keep) for word in self.words(source, bits)])
        if I1 in (source.type.element, op.type.element) or (bits == 32 and source in self.loaded_parts):
            return None
        return _Packing(bits, self.resized(self.packings[source].registers, source.type.bits, bits, op.kind == "sext"))

    def in_parts(self, op: Value) -> Sequence[Value]:
        b, type, lanes = self.b, self.part_type(op.type) if op.type.shape else op.type, self.lanes
        operands = [self.parts(arg) for arg in op.args]
        sources = [part for parts in operands for part in parts]
        if op.kind == "iota":
            return [b.add(b.emit("iota", type), start) for start in range(0, op.type.count, lanes)]
        if op.kind == "any":
            return [b.emit("any", I1, (reduce(b.or_, sources),))]
        if op.kind in ("half", "concat"):
            count = op.type.count // lanes
            return sources if op.kind == "concat" else sources[op.attribute("which") * count:][:count]
        if op.kind in ("extract", "insert"):
            index, lane = divmod(op.lane, lanes)
            changed = b.emit(op.kind, type, (sources[index], *map(self.get, op.args[1:])), lane)
            return [changed] if op.kind == "extract" else [*operands[0][:index], changed, *operands[0][index + 1:]]
        if op.kind == "permute":
            wanted = op.attribute("lanes")
            return [self.gathered(sources, wanted[start:start + lanes]) for start in range(0, len(wanted), lanes)]
        return [b.emit(op.kind, type, tuple(parts[index % len(parts)] for parts in operands), op.attr)
                for index in range(max(map(len, operands)))]

    def gathered(self, sources: Sequence[Value], wanted: Sequence[int]) -> Value:
        """One part of a permutation, which takes in one source after another."""
        first, *others = sorted({lane // self.lanes for lane in wanted})
        result, places = sources[first], [lane % self.lanes for lane in wanted]
        for index in others or [first]:
            result = self.b.permute(result, sources[index], [
                self.lanes + lane % self.lanes if lane // self.lanes == index else place
                for lane, place in zip(wanted, places)])
            places = list(range(self.lanes))
        return result

    def access(self, op: Value) -> None:
        b, is_store = self.b, op.has("stores")
        data, start = op.value if is_store else op, b.cast("bitcast", self.get(op.pointer), PTR)

        def piecewise(types: Sequence[Type], operands: Sequence[Sequence[Value]]) -> list[Value]:
            pointers = [b.ptradd(start, index * type.count * type.size) for index, type in enumerate(types)]
            return [b.emit(op.kind, op.type if is_store else type, args, op.attr)
                    for type, args in zip(types, zip(pointers, *operands))]

        bits, part_types = data.type.bits, [self.part_type(data.type)] * (data.type.count // self.lanes)
        is_packed = bits < 32 and op.mask is None
        if is_store and is_packed and (data not in self.packings or self.packings[data].bits < 32):
            piecewise(self.word_types(data.type, bits), [self.words(data, bits)])
            return
        parts = piecewise(part_types, [self.parts(arg) for arg in op.args[1:]])
        if not is_store:
            self.loaded_parts[op], self.packings[op] = parts, _Packing(32, parts)
            if is_packed:
                self.packings[op] = _Packing(bits, piecewise(self.word_types(op.type, bits), []))

    # Control flow carries a narrow vector as words, and any other as parts.

    def flatten(self, values: Sequence[Value]) -> list[Value]:
        registers: list[Value] = []
        for value in values:
            is_packed = self.is_long(value) and 1 < value.type.bits < 32
            registers += self.words(value, value.type.bits) if is_packed else self.parts(value)
        return registers

    def bind(self, values: Sequence[Value], registers: Sequence[Value]) -> None:
        rest = iter(registers)
        for value in values:
            if self.is_long(value):
                bits = value.type.bits if value.type.bits > 1 else 32
                self.packings[value] = _Packing(bits, list(islice(rest, len(self.word_types(value.type, bits)))))
            else:
                self.values[value] = next(rest)

    def inline(self, block: Block, arguments: Sequence[Value] = ()) -> list[Value]:
        self.bind(block.params, arguments)
        for op in block.ops[:-1]:
            self.b.loc = op.loc
            self.visit(op)
        return self.flatten(block.yielded)

    def control(self, op: Value) -> None:
        self.bind(op.results, self.copy_with_blocks(op, self.flatten(op.args)))
