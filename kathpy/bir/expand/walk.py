"""The walk itself. Most ops only pass through the `LegalBuilder`; narrow values and atomics stop here."""

from typing import Any

from kathpy.bir.expand import accesses, atomics, division, floats, integers, narrow, products  # noqa: F401
from kathpy.bir.expand.legal import SHORTCUTS, LegalBuilder, Native
from kathpy.bir.expand.narrow import SIGNS, ZEROS, Narrow, is_narrow
from kathpy.bir.ir import CONTROL, Function, Value
from kathpy.bir.mathlib.number import Number
from kathpy.bir.ops import OPS
from kathpy.bir.rewrite import Rewriter
from kathpy.bir.types import I32, VOID, Type

_NEVER_COPIED = {*CONTROL, "atomic", "cas", "atomic_add_lanes", *accesses.KINDS}


def _widened(type: Type) -> Type:
    return type.of(I32) if is_narrow(type) else type


def _touches_narrow(op: Value) -> bool:
    for arg in op.args:
        if 1 < arg.type.bits < 32:
            return True
    return 1 < op.type.bits < 32


class Expander(Rewriter):
    """`values` holds the bits of a narrow value that came through control flow, and `narrows` all the others."""

    def __init__(self, old: Function, native: Native) -> None:
        types = [_widened(param.type) for param in old.params]
        super().__init__(old, Function(old.name, old.parameters, types, old.attrs, old.loc))
        self.b: LegalBuilder = LegalBuilder(self.new, native)
        self.narrows: dict[Value, Narrow] = {}
        self._read_as_signed: set[Value] | None = None

    def get(self, value: Value) -> Value:
        if 1 < value.type.bits < 32:
            return self._narrow(value).bits().value
        if value.kind == "const" and value not in self.values:
            self.values[value] = self.b.const(value.type, value.number)
        return self.values[value]

    def visit(self, op: Value) -> None:
        kind = op.kind
        if kind not in _NEVER_COPIED and self._copy(op):
            return
        if kind == "atomic" or kind == "cas":
            self._record(op, getattr(atomics, kind)(op.type, self._operands(op), op.attr))
        elif kind == "atomic_add_lanes":
            pointer, data = (Number(self.b, self.get(arg)) for arg in op.args)
            self._record(op, atomics.add_lanes(pointer, data, (op.sem, op.scope)))
        elif kind in accesses.KINDS:
            self._access_by_lanes(op)
        elif kind in CONTROL:
            super().visit(op)
        elif not (op.results or _touches_narrow(op)):
            self.values[op] = self.b.emit(kind, op.type, tuple([self.get(arg) for arg in op.args]), op.attr)
        elif kind == "load":
            self._load(op)
        elif kind == "store":
            self.b.emit("store_narrow", VOID, tuple([self.get(arg) for arg in op.args]), op.value.type.bits)
        elif OPS[kind].meaning or kind in narrow.MOVES:
            self._record(op, narrow.compute(self.b, kind, op.type, op.args[0].type, self._operands(op), op.attr))
        else:
            self._pass_through(op)

    def _copy(self, op: Value) -> bool:
        """Most ops are native, and their operands look as they did. The builder has seen those before."""
        b, values, args = self.b, self.values, []
        for old in op.args:
            new = values.get(old) or (self.get(old) if old.kind == "const" else None)
            if new is None or new.kind != old.kind or new.type is not old.type:
                return False
            args.append(new)
        if not args or op.results or is_narrow(op.type) or (op.kind in SHORTCUTS and args[-1].kind == "const"):
            return False
        if not b.passes(op.kind, op.type, args[0].type, op.attr):
            return False
        values[op] = copy = Value(op.kind, op.type, tuple(args), op.attr, b.block, op.loc)
        b.block.ops.append(copy)
        return True

    def _narrow(self, value: Value) -> Narrow:
        if value.kind == "const":
            return Narrow.constant(self.b, value.type, value.number)
        return self.narrows.get(value) or Narrow(value.type.element, Number(self.b, self.values[value]))

    def _operands(self, op: Value) -> list[Any]:
        return [self._narrow(arg) if is_narrow(arg.type) else Number(self.b, self.get(arg)) for arg in op.args]

    def _record(self, op: Value, result: Number | Narrow) -> None:
        if isinstance(result, Narrow):
            self.narrows[op] = result
        else:
            self.values[op] = result.value

    def _load(self, op: Value) -> None:
        """Extend as the readers want, since either way is free."""
        is_signed = op.type.is_int and op in self._signed_operands()
        pointer, *masking = self._operands(op)
        if masking:
            masking[1] = masking[1].signed() if is_signed else masking[1].unsigned()
        word = pointer.emit("load_narrow", op.type.of(I32), masking, (op.type.bits, is_signed))
        self.narrows[op] = Narrow(op.type.element, word, SIGNS if is_signed else ZEROS)

    def _access_by_lanes(self, op: Value) -> None:
        is_store, indices = op.type is VOID, op.optional_operand("indices")
        old = op.value if is_store else op.operand("other")
        is_signed = op.type.is_int and op in self._signed_operands()
        data = self.get(old)
        if is_narrow(op.type):
            data = (self._narrow(old).signed() if is_signed else self._narrow(old).unsigned()).value
        access = accesses.Access(self.b, is_store, self.get(op.pointer), indices and self.get(indices),
                                 self.get(op.operand("mask")), data, old.type.bits, is_signed)
        is_near = op.kind == "load_indexed" and op.attribute("spread") == "near"
        word = Number(self.b, access.run_near() if is_near else access.run())
        self._record(op, Narrow(op.type.element, word, SIGNS if is_signed else ZEROS) if is_narrow(op.type) else word)

    def _signed_operands(self) -> set[Value]:
        if self._read_as_signed is None:
            self._read_as_signed = {arg for op in self.old.body.walk() if op.kind in narrow.READS_SIGNED
                                    for arg in op.args}
        return self._read_as_signed

    def _pass_through(self, op: Value) -> None:
        args = tuple([(x.unsigned() if isinstance(x, Narrow) else x).value for x in self._operands(op)])
        if op.results:
            types = [_widened(result.type) for result in op.results]
            self.values.update(zip(op.results, self.b.emit_many(op.kind, types, args, op.attr)))
        else:
            self.values[op] = self.b.emit(op.kind, _widened(op.type), args, op.attr)
