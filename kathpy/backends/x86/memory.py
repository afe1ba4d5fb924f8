"""Loads, stores and atomics. An access touches exactly its bytes."""

from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.x86.forms import RAX, RBX, RCX, RDX, VIEWS, Level, handles, sized
from kathpy.backends.x86.scalars import to_general, to_vector
from kathpy.backends.x86.selector import X86Selector, is_immediate
from kathpy.bir.ir import Value
from kathpy.bir.types import I32

_SUFFIXES = {1: "b", 2: "w", 4: "l", 8: "q"}
_VECTOR_MOVES = {4: "movss", 8: "movsd", 16: "movups", 32: "movups", 64: "movups"}


@cache
def _at_address(template: str) -> Form:
    """Input `a` is the memory."""
    return Form(template, memory="a")


@cache
def _general_load(size: int, signed: bool) -> Form:
    if size >= 4:
        return sized("mov# {a.r}, {out.r}", size, memory="a")
    return _at_address(f"mov{'s' if signed else 'z'}{_SUFFIXES[size]}l {{a.l}}, {{out.l}}")


@cache
def _general_store(size: int) -> Form:
    return _at_address(f"mov{_SUFFIXES[size]} {{b.{_SUFFIXES[size]}}}, {{a.q}}")


@cache
def _vector_store(level: Level, name: str, size: int) -> Form:
    return _at_address(f"{level.v}{name} {{b.{VIEWS[max(size, 16)]}}}, {{a.q}}")


def read(s: X86Selector, form: Form, out: Temp, pointer: Value) -> Temp:
    s.access(form, pointer, (out,))
    return out


def load_bytes(s: X86Selector, pointer: Value, size: int) -> Temp:
    """Into the start of a vector register."""
    if size < 4:
        return to_vector(s, read(s, _general_load(size, False), s.new(I32), pointer), 32)
    whole = max(size, 16)
    return read(s, s.isa.unary(_VECTOR_MOVES[size], whole, whole), s.vector(whole), pointer)


def store_bytes(s: X86Selector, pointer: Value, vector: Temp, size: int) -> None:
    if size < 4:
        s.access(_general_store(size), pointer, (), (to_general(s, vector, 32),))
    else:
        s.access(_vector_store(s.isa, _VECTOR_MOVES[size], size), pointer, (), (vector,))


def store_general(s: X86Selector, pointer: Value, data: Value, size: int) -> None:
    if is_immediate(data):
        number = data.integer if size >= 4 else data.integer % (1 << 8 * size)
        s.access(_at_address(f"mov{_SUFFIXES[size]} ${number}, {{a.q}}"), pointer, ())
    else:
        s.access(_general_store(size), pointer, (), (s.get(data),))


@handles("load")
def _load(s: X86Selector, op: Value) -> Temp:
    type = op.type
    if type.shape or type.is_float:
        return load_bytes(s, op.pointer, type.size * type.count)
    return read(s, _general_load(type.size, False), s.new(type), op.pointer)


@handles("store")
def _store(s: X86Selector, op: Value) -> None:
    pointer, data = op.args
    if data.type.shape or data.type.is_float:
        store_bytes(s, pointer, s.get(data), data.type.size * data.type.count)
    else:
        store_general(s, pointer, data, data.type.size)


@handles("prefetch")
def _prefetch(s: X86Selector, op: Value) -> None:
    name = "prefetcht1" if op.attribute("cache_level") == 2 else "prefetcht0"
    s.access(_at_address(name + " {a.q}"), op.pointer, ())


@handles("load_narrow", where=lambda level, result, operand: not result.shape)
def _load_narrow(s: X86Selector, op: Value) -> Temp:
    return read(s, _general_load(op.attribute("bits") // 8, op.attribute("is_signed")), s.new(I32), op.pointer)


# Atomics. A locked instruction is a full barrier, so it serves for every ordering.

@cache
def _exchange(operation: str, size: int) -> Form:
    name = {"add": "lock xadd#", "xchg": "xchg#"}[operation]
    return sized(name + " {out.r}, {a.q}", size, overwrites="b", memory="a")


@handles("atomic", "atomic_add", "atomic_xchg", where=lambda level, result, operand: not result.is_float)
def _atomic(s: X86Selector, op: Value) -> Temp:
    old = s.new(op.type)
    s.access(_exchange(op.operation, op.type.size), op.pointer, (old,), (s.get(op.value),))
    return old


@cache
def _compare_exchange(size: int) -> Form:
    suffix = _SUFFIXES[size]
    extend = f"; movz{suffix}l {{out.{suffix}}}, {{out.l}}" if size < 4 else ""
    return Form(f"lock cmpxchg{suffix} {{b.{suffix}}}, ({{c.q}}){extend}", fixed_ins=[RAX], fixed_outs=[RAX])


@handles("cas", "cas_narrow")
def _cas(s: X86Selector, op: Value) -> Temp:
    pointer, expected, new = map(s.get, op.args)
    size = op.attribute("bits") // 8 if op.kind == "cas_narrow" else op.type.size
    return s.emit(_compare_exchange(size), s.new(op.type), expected, new, pointer)


_SWAP_16_BYTES = Form("lock cmpxchg16b ({base.q}); sete {out.b}", fixed_ins=[RAX, RDX, RBX, RCX], fixed_outs=[RAX],
                      clobbers=1 << RDX)
_SWAP_8_BYTES = Form("lock cmpxchgq {b.q}, ({base.q}); sete {out.b}", fixed_ins=[RAX], fixed_outs=[RAX])


@handles("cas_lanes", where=lambda level, result, operand: operand.count * operand.bits <= 64
         or (operand.count * operand.bits == 128 and "cx16" in level.features))
def _cas_lanes(s: X86Selector, op: Value) -> Temp:
    is_wide, words = op.value.type.count * op.value.type.bits == 128, []
    for vector in s.get(op.operand("expected")), s.get(op.value):
        words.append(to_general(s, vector, 64))
        if is_wide:
            words.append(s.emit(s.isa.plain("pextrq $1, {a.x}, {out.q}"), s.new(I32), vector))
    return s.emit(_SWAP_16_BYTES if is_wide else _SWAP_8_BYTES, s.new(op.type), *words, s.get(op.pointer))


@handles("barrier")
def _barrier(s: X86Selector, op: Value) -> None:
    """A program is one thread, and nothing reorders its accesses."""
