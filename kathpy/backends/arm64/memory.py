"""Loads and stores, and the packing that narrow elements need. An access touches exactly its bytes."""

from collections.abc import Callable
from typing import NamedTuple

from kathpy.backends.arm64.forms import LETTERS, form, handles, view
from kathpy.backends.arm64.operands import is_offset, is_scaled_offset
from kathpy.backends.arm64.scalars import scaled_index
from kathpy.backends.arm64.selector import PACKINGS, Arm64Selector, accessed_bytes
from kathpy.backends.machine.code import Temp
from kathpy.backends.machine.select import split_offset
from kathpy.bir.ir import Value
from kathpy.bir.types import BF16, F16, I64, PTR

SIZE_SUFFIXES = {8: "b", 16: "h", 32: "", 64: ""}  # of an access from a general register
_LOW_BITS = 0xFFF


class _Address(NamedTuple):
    text: str
    registers: tuple[Temp, ...]
    number: int


def _address(s: Arm64Selector, pointer: Value, size: int, fits: Callable[[int, int], bool] = is_offset) -> _Address:
    """A sum that has other readers is made once, so that they can all add their offsets to it."""
    base, offset = split_offset(pointer)
    if not offset and base.block is s.block and s.can_absorb(base, "ptradd") and s.reads.get(base) == 1:
        index, shift = scaled_index(base)
        if 1 << shift == size > 1:
            return _Address("[{base.x}, {index.x}, lsl {imm}]", (s.get(base.pointer), s.get(index)), shift)
        if base.type.pointee.size == 1:
            return _Address("[{base.x}, {index.x}]", (s.get(base.pointer), s.get(base.offset)), 0)
    if fits(offset, size):
        register = s.get(base)
    elif base.kind == "ptradd" and base in s.deferred and fits(offset & _LOW_BITS, size):
        anchor = Value("const", I64, (), offset & ~_LOW_BITS)  # which the neighbours share
        register, offset = s.twin(base, "ptradd", PTR, base, anchor), offset & _LOW_BITS
    else:
        register, offset = s.get(pointer), 0
    return _Address("[{base.x}, {imm}]", (register,), offset)


def _access(s: Arm64Selector, start: str, op: Value, outs: tuple[Temp, ...], *ins: Temp) -> None:
    """`start` is a template that lacks only its address."""
    address = _address(s, op.pointer, accessed_bytes(op))
    s.emit_many(form(f"{start}, {address.text}"), outs, (*ins, *address.registers), address.number)


def _size_suffix(op: Value) -> str:
    return SIZE_SUFFIXES[8 * accessed_bytes(op)]


def _vector_from(s: Arm64Selector, op: Value) -> Temp:
    """The bytes that a load of a vector reads, narrow or not."""
    first, _ = s.pairs.get(op, (op, op))
    loaded = s.twin(first, "load_bytes", op.type, first)
    return loaded if op is first else s.upper_loads[first]


@handles("load_bytes")
def _load_bytes(s: Arm64Selector, twin: Value) -> Temp:
    (op,), result = twin.args, s.new(twin.type)
    letter = LETTERS[8 * accessed_bytes(op)]
    if op in s.pairs:
        s.upper_loads[op], (base, offset) = s.new(op.type), split_offset(op.pointer)
        s.emit_many(form(f"ldp {{out.{letter}}}, {{out2.{letter}}}, [{{a.x}}, {{imm}}]"), (result, s.upper_loads[op]),
                    (s.get(base),), offset)
    else:
        _access(s, f"ldr {{out.{letter}}}", op, (result,))
    return result


@handles("load")
def _load(s: Arm64Selector, op: Value) -> Temp:
    if op.type.shape:
        result = _vector_from(s, op)
    else:
        _access(s, f"ldr {{out.{view(op.type)}}}", op, (result := s.new(op.type),))
    if op.policy == "volatile":  # later accesses wait for it; `ldar` would fault at a misaligned address
        s.emit_many(form("dmb ishld"), (), ())
    return result


def _stored(s: Arm64Selector, op: Value) -> Temp:
    return narrowed(s, op.value, op.attribute("bits")) if op.kind == "store_narrow" else s.get(op.value)


@handles("store", "store_narrow")
def _store(s: Arm64Selector, op: Value) -> None:
    type = op.value.type
    if not type.shape:
        _access(s, f"str{_size_suffix(op)} {{a.{view(type)}}}", op, (), s.get(op.value))
        return
    letter = LETTERS[8 * accessed_bytes(op)]
    if op not in s.pairs:
        _access(s, f"str {{a.{letter}}}", op, (), _stored(s, op))
    elif (first := s.pairs[op][0]) is not op:
        base, offset = split_offset(first.pointer)
        s.emit_many(form(f"stp {{a.{letter}}}, {{b.{letter}}}, [{{c.x}}, {{imm}}]"), (),
                    (_stored(s, first), _stored(s, op), s.get(base)), offset)


@handles("prefetch")
def _prefetch(s: Arm64Selector, op: Value) -> None:
    address, level = _address(s, op.pointer, 8, is_scaled_offset), op.attribute("cache_level") or 1
    s.emit_many(form(f"prfm pldl{level}keep, {address.text}"), (), address.registers, address.number)


# Narrow elements. `expand` keeps them in words, but a word is made only if something reads it: between a load, a
# conversion and a store they stay packed.

def _packed_bits(op: Value) -> int:
    if op.kind == "load_narrow":
        return 8 * accessed_bytes(op) // op.type.count
    return op.source.type.bits if op.kind == "zext" else 16


def packed(s: Arm64Selector, op: Value) -> Temp:
    """The lanes of a `zext` or one of `PACKINGS` before they are widened."""
    if op.kind == "zext":
        return s.get(op.source)
    if op.kind == "load_narrow":
        return _vector_from(s, op)
    return s.twin(op, "fcast", op.type.of(F16 if op.kind == "single_to_half" else BF16), op.source)


def was_packed(s: Arm64Selector, value: Value, bits: int) -> bool:
    return value.kind in ("zext", *PACKINGS) and value in s.deferred and _packed_bits(value) == bits


def narrowed(s: Arm64Selector, vector: Value, bits: int) -> Temp:
    """The low bits of each lane, side by side."""
    return packed(s, vector) if was_packed(s, vector, bits) else s.resized(s.get(vector), vector.type.bits, bits)


@handles("load_narrow")
def _load_narrow(s: Arm64Selector, op: Value) -> Temp:
    is_signed = op.attribute("is_signed")
    if op.type.shape:
        return s.resized(packed(s, op), _packed_bits(op), 32, "sxtl" if is_signed else "uxtl")
    _access(s, f"ldr{'s' * is_signed}{_size_suffix(op)} {{out.w}}", op, (result := s.new(op.type),))
    return result
