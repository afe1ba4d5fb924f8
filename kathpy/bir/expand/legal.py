"""A builder that makes only ops that the target has.

Asked for another, it follows the op's expansion, whose own ops come back here. So an expansion may use
any simpler op without asking. One that does not apply returns None, and a vector is then done lane by lane.
"""

from collections.abc import Callable
from typing import Protocol, TypeVar

from kathpy.bir.builder import Builder
from kathpy.bir.ir import Function, Value
from kathpy.bir.mathlib.number import Number
from kathpy.bir.ops import OPS
from kathpy.bir.ops.maths import FUNCTIONS
from kathpy.bir.types import I1, I32, I64, PTR, Type

Expansion = Callable[..., Number | None]
R = TypeVar("R", bound=Expansion)


class Native(Protocol):
    def has(self, kind: str, result: Type, operand: Type, /) -> bool: ...


EXPANSIONS: dict[str, Expansion] = {}  # over the operands; then, of a conversion, the element; then any attr
SHORTCUTS: dict[str, Expansion] = {}  # for a constant last operand, given as a number; tried even on ops the target has
CONVERSIONS = frozenset(("sext", "zext", "trunc", "sitofp", "uitofp", "fptosi", "fptoui", "raw_fptosi", "raw_fptoui",
                         "fcast"))
_ALWAYS = frozenset(("bitcast", "ptradd"))
_MOVES_LANES = frozenset(("extract", "insert", "permute"))


def packed_lanes(native: Native, lanes: int, bits: int) -> int:
    """How many integers of `bits` a vector can hold, if it holds `lanes` words."""
    words = I32.shaped((lanes,))
    can_pack = bits < 32 and lanes >= 4 and native.has("pack", I32.shaped((lanes // 2,)), words)
    return lanes * 32 // max(bits, 8) if can_pack else lanes


def expansion(*kinds: str, table: dict[str, Expansion] = EXPANSIONS) -> Callable[[R], R]:
    def register(function: R) -> R:
        table.update(dict.fromkeys(kinds, function))
        return function
    return register


def shortcut(*kinds: str) -> Callable[[R], R]:
    return expansion(*kinds, table=SHORTCUTS)


class LegalBuilder(Builder):
    def __init__(self, function: Function, native: Native) -> None:
        super().__init__(function)
        self.native = native
        self._claims: dict[tuple[str, Type, Type], bool] = {}
        self._passes: dict[tuple[str, Type, Type], bool] = {}
        self._scratch: dict[int, Value] = {}

    def has(self, kind: str, result: Type, operand: Type) -> bool:
        key = kind, result, operand
        found = self._claims.get(key)
        if found is None:
            found = self._claims[key] = bool(self.native.has(kind, result, operand))
        return found

    def scratch(self, size: int) -> Value:
        """Memory that one expansion may use until it ends."""
        if size not in self._scratch:
            self._scratch[size] = self.emit_early(self.function.body, "stack", PTR, (), size)
        return self._scratch[size]

    def keep(self, kind: str, type: Type, args: tuple[Value, ...], attr: object = None) -> Value:
        """The op as it is."""
        return Builder.emit(self, kind, type, args, attr)

    def emit(self, kind: str, type: Type, args: tuple[Value, ...] = (), attr: object = None) -> Value:
        if not args:
            return Builder.emit(self, kind, type, args, attr)
        if kind in SHORTCUTS and args[-1].kind == "const" and args[0].kind != "const" and type.bits >= 32:
            found = SHORTCUTS[kind](*[Number(self, arg) for arg in args[:-1]], args[-1].number)
            if found is not None:
                return found.value
        # On uniform operands the builder folds the op, or asks for a scalar one.
        if self.passes(kind, type, args[0].type, attr) or (OPS[kind].meaning and _are_uniform(args)):
            return Builder.emit(self, kind, type, args, attr)
        return self._expand(kind, type, args, attr)

    def passes(self, kind: str, type: Type, operand: Type, attr: object) -> bool:
        key = "fcast_rtz" if attr == "rtz" else kind, type, operand
        found = self._passes.get(key)
        if found is None:
            found = self._passes[key] = self._may_pass(*key)
        return found

    def _may_pass(self, kind: str, type: Type, operand: Type) -> bool:
        if kind in _MOVES_LANES:
            return operand.element is not I1
        if kind in ("select", "and", "or", "xor") and (kind == "select") != (type.element is I1):
            return True
        if kind in _ALWAYS or (kind in OPS and OPS[kind].meaning is None and kind not in EXPANSIONS):
            return True
        return kind != "hint" and self.has(kind, type, operand)

    def _expand(self, kind: str, type: Type, args: tuple[Value, ...], attr: object) -> Value:
        if kind == "hint":
            return args[0]
        if kind in _MOVES_LANES:
            wide = tuple(self._flag_to_word(arg) for arg in args)
            return self.ne(self.emit(kind, type.of(I32), wide, attr), 0)
        if args[0].type.is_pointer:
            return self.emit(kind, type, tuple(self.cast("bitcast", arg, I64) for arg in args), attr)
        if args[0].type.element is I1 and OPS[kind].meaning:
            return self._by_truth_table(kind, type, args, attr)
        if kind in FUNCTIONS:
            from kathpy.bir import mathlib
            return mathlib.find(kind)(*[Number(self, arg) for arg in args]).value
        operands: list[object] = [Number(self, arg) for arg in args]
        if kind in CONVERSIONS:
            operands.append(type.element)
        if attr is not None:
            operands.append(attr)
        found = EXPANSIONS[kind](*operands) if kind in EXPANSIONS else None
        if found is not None:
            return found.value
        return self._by_lanes(kind, type, args, attr) if type.shape else self.keep(kind, type, args, attr)

    def _flag_to_word(self, flag: Value) -> Value:
        return self.select(flag, self.const(flag.type.of(I32), -1), 0)

    def _by_lanes(self, kind: str, type: Type, args: tuple[Value, ...], attr: object) -> Value:
        is_mask = type.element is I1
        vector = self.const(type.of(I32) if is_mask else type, 0)
        for lane in range(type.count):
            scalars = tuple([self.emit("extract", arg.type.element, (arg,), lane) for arg in args])
            scalar = self.emit(kind, type.element, scalars, attr)
            vector = self.emit("insert", vector.type, (vector, self._flag_to_word(scalar) if is_mask else scalar), lane)
        return self.ne(vector, 0) if is_mask else vector

    def _by_truth_table(self, kind: str, type: Type, args: tuple[Value, ...], attr: object) -> Value:
        """An op on `i1` has so few cases that its row of the op table can be asked for each."""
        if kind == "select":
            condition, x, y = args
            return self.or_(self.and_(condition, x), self.and_(self.not_(condition), y))
        meaning = OPS[kind].meaning
        assert meaning is not None
        scalar = meaning(type.element, I1, attr)
        if type.element is not I1:
            return self.select(args[0], self.const(type, scalar(1)), scalar(0))
        x, y = args[0], args[-1]
        neither, only_y, only_x, both = (scalar(*(i, j)[:len(args)]) for i in (0, 1) for j in (0, 1))
        # Any function of two bits is an exclusive or of some of 1, x, y and x & y.
        terms = ((only_x ^ neither, x), (only_y ^ neither, y), (neither ^ only_x ^ only_y ^ both, self.and_(x, y)))
        total = self.const(type, neither)
        for is_present, term in terms:
            total = self.xor(total, term) if is_present else total
        return total


def _are_uniform(args: tuple[Value, ...]) -> bool:
    return all(arg.kind in ("const", "splat") for arg in args)


@expansion("half")
def half_by_lanes(x: Number, which: int) -> Number:
    count = x.type.count // 2
    return from_lanes([x.emit("extract", x.type.element, (), which * count + lane) for lane in range(count)])


@expansion("concat")
def concat_by_lanes(low: Number, high: Number) -> Number:
    return from_lanes([x.emit("extract", x.type.element, (), lane) for x in (low, high)
                        for lane in range(x.type.count)])


def from_lanes(scalars: list[Number]) -> Number:
    vector = scalars[0].emit("splat", scalars[0].type.shaped((len(scalars),)))
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = vector.emit("insert", vector.type, (scalar,), lane)
    return vector


@expansion("any")
def any_by_folding(mask: Number) -> Number:
    if not mask.type.shape:
        return mask
    words, count = mask.cast("sext", I32), mask.type.count
    for level in range(count.bit_length() - 1):
        words |= words.emit("permute", words.type, (words,), tuple(lane ^ 1 << level for lane in range(count)))
    return words.emit("extract", I32, (), 0) != 0
