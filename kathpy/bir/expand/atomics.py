"""Atomics that a target lacks, as loops around `cas`.

    old = load p;  repeat: seen = cas(p, old, f(old));  done if seen == old;  old = seen

Without a `cas` of 8 or 16 bits, the loop works on the aligned word around the element.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

from kathpy.bir.expand.legal import from_lanes
from kathpy.bir.expand.narrow import ZEROS, Narrow, compute, is_narrow
from kathpy.bir.ir import Value
from kathpy.bir.mathlib.number import Number, claims, where
from kathpy.bir.types import I1, I32, I64, INTS, PTR, Type

Change = Callable[[Number], Number]  # from the old bits to the new, both zero-extended


def _bits(x: Number | Narrow) -> Number:
    return x.unsigned() if isinstance(x, Narrow) else x.bits()


def _from_bits(bits: Number, type: Type) -> Number | Narrow:
    return Narrow(type, bits, ZEROS) if is_narrow(type) else bits.cast("bitcast", type)


def atomic(type: Type, args: Sequence[Any], attr: tuple[str, str, str]) -> Number | Narrow:
    pointer, data, *mask = args
    operation, b = attr[0], pointer.b
    if claims(b, f"atomic_{operation}", type, type):
        result = pointer.emit("atomic", type, (data.in_own_type() if is_narrow(type) else data, *mask), attr)
        return Narrow.from_own_type(result) if is_narrow(type) else result
    if operation == "xchg" and type.is_float and not is_narrow(type):
        return atomic(INTS[type.bits], (pointer, data.bits(), *mask), attr).as_float()  # type: ignore[union-attr]

    def change(bits: Number) -> Number:
        if operation == "xchg":
            return _bits(data)
        old = _from_bits(bits, type)
        return _bits(old.op(operation, data) if isinstance(old, Number)
                     else compute(b, operation, type, type, (old, data), None))

    return _from_bits(_update(pointer, type.bits, change, mask, attr[1:]), type)


def cas(type: Type, args: Sequence[Any], attr: tuple[str, str]) -> Number | Narrow:
    pointer, expected, new = args[0], _bits(args[1]), _bits(args[2])
    if _has_cas(pointer, type.bits):
        return _from_bits(_swap(pointer, type.bits, expected, new, attr), type)
    return _from_bits(_update(pointer, type.bits, lambda old: where(old == expected, new, old), (), attr), type)


def add_lanes(pointer: Number, data: Number, order: tuple[str, str]) -> Number:
    """By halves, down to as many lanes as one compare-and-swap takes."""
    b, type = data.b, data.type
    if claims(b, "cas_lanes", I1, type):
        def attempt(last: Value, is_pending: Value) -> tuple[Value, Value]:
            old = pointer.emit("load", type)  # if it is torn, the swap fails
            return old.value, (~pointer.emit("cas_lanes", I1, (old, old + data), order)).value

        return Number(b, b.repeat((b.const(type, 0), b.const(I1, 1)), lambda last, is_pending: is_pending, attempt)[0])
    bytewise, half = b.cast("bitcast", pointer.value, PTR), type.count // 2
    first, second = (Number(b, b.ptradd(bytewise, which * half * type.size)) for which in (0, 1))
    if half > 1:
        low, high = (add_lanes(place, data.emit("half", type.shaped((half,)), (), which), order)
                     for which, place in enumerate((first, second)))
        return low.emit("concat", type, (high,))
    olds = [atomic(type.element, (place, data.emit("extract", type.element, (), lane)), ("add", *order))
            for lane, place in enumerate((first, second))]
    return from_lanes(cast("list[Number]", olds))


def _has_cas(pointer: Number, bits: int) -> bool:
    return bits >= 32 or claims(pointer.b, "cas_narrow", I32, pointer.type)


def _swap(pointer: Number, bits: int, expected: Number, new: Number, order: tuple[str, str]) -> Number:
    if bits < 32:
        return pointer.emit("cas_narrow", I32, (expected, new), (*order, bits))
    return pointer.emit("cas", expected.type, (expected, new), order)


def _update(pointer: Number, bits: int, change: Change, mask: Sequence[Number], order: tuple[str, str]) -> Number:
    """Apply `change` atomically, and give the old bits."""
    if not _has_cas(pointer, bits):
        return _update_within_word(pointer, bits, change, mask, order)
    b, word = pointer.b, INTS[max(bits, 32)]
    masked = (*mask, pointer.constant(word, 0)) if mask else ()
    first = (pointer.emit("load_narrow", I32, masked, (bits, False)) if bits < 32
             else pointer.emit("load", word, masked))

    def attempt(guess: Value, is_pending: Value) -> tuple[Value, Value]:
        expected = Number(b, guess)
        seen = _swap(pointer, bits, expected, change(expected), order)
        return seen.value, (seen != expected).value

    is_pending = mask[0] if mask else pointer.constant(I1, 1)
    return Number(b, b.repeat((first.value, is_pending.value), lambda guess, is_pending: is_pending, attempt)[0])


def _update_within_word(pointer: Number, bits: int, change: Change, mask: Sequence[Number],
                        order: tuple[str, str]) -> Number:
    """The aligned word around an element lies in the same page, and its other bytes are written back unchanged."""
    address, ones = pointer.cast("bitcast", I64), (1 << bits) - 1
    shift = address.cast("trunc", I32) << 3 & 24

    def field(word: Number) -> Number:
        return word.lshr(shift) & ones

    def change_word(word: Number) -> Number:
        return word ^ (field(word) ^ change(field(word))) << shift

    return field(_update((address & -4).cast("bitcast", pointer.type), 32, change_word, mask, order))
