"""Scratch memory. An arena is one lazy mapping: its own size, room for a team, and then scratch.

Threads borrow arenas from a shelf, one atomic exchange each way. It has a row for each thread number, so that a
thread meets the memory that is in its cache, and a row has slots for launches that run at once. An arena too small for
a kernel is replaced, and never shrinks. Arenas are `i64` addresses, and 0 is none.
"""

from collections.abc import Callable

from kathpy.backends.rt import launch
from kathpy.backends.rt.process import system
from kathpy.backends.rt.routine import Field, Routine, define
from kathpy.backends.rt.team import TEAM_BYTES
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I64, PTR
from kathpy.target import Target

_ROWS, _ROW_BYTES = 256, 16 * 8
_SHELF = Variable("kathpy.shelf", _ROWS * _ROW_BYTES, alignment=_ROW_BYTES)
_BORROW, _GIVE_BACK = "kathpy.borrow_arena", "kathpy.give_back_arena"
_TEAM = 128
_SCRATCH = _TEAM + TEAM_BYTES
_GRANULE = 1 << 16


def team_in(b: Routine, arena: Value) -> Value:
    return b.ptradd(b.cast("bitcast", arena, PTR), _TEAM)


def scratch_beside(b: Routine, team: Value) -> Value:
    return b.ptradd(team, TEAM_BYTES)


def _size(b: Routine, arena: Value) -> Field:
    return Field(b.cast("bitcast", arena, PTR), 0, I64)


def _unmap(b: Routine, arena: Value) -> None:
    b.when(b.ne(arena, 0), lambda: system(b).unmap(b, arena, b.get(_size(b, arena))))


def _search_row(b: Routine, number: Value, held: Value, is_searching: Callable[[Value], Value],
                visit: Callable[[Value, Value], Value]) -> Value:
    """Replace `held` by `visit(slot, held)`, one slot after another, while `is_searching(held)`."""
    row = b.ptradd(b.symbol(_SHELF.name), b.mul(b.and_(number, _ROWS - 1), _ROW_BYTES))
    return b.repeat([b.i64(0), held],
                    lambda offset, held: b.and_(is_searching(held), b.slt(offset, _ROW_BYTES)),
                    lambda offset, held: [b.add(offset, 8), visit(b.ptradd(row, offset), held)])[1]


def _take(b: Routine, slot: Value) -> Value:
    return b.update("xchg", Field(slot, 0, I64), 0)


def _borrow(b: Routine, number: Value, scratch_bytes: Value) -> Value:
    def replace() -> Value:
        _unmap(b, found)
        mapped = system(b).map(b, needed)
        b.when(b.ne(mapped, 0), lambda: b.write(_size(b, mapped), needed))
        return mapped

    found = _search_row(b, number, b.i64(0), lambda held: b.eq(held, 0), lambda slot, held: _take(b, slot))
    needed = b.and_(b.add(scratch_bytes, _SCRATCH + launch.SCRATCH_ZEROED + _GRANULE - 1), -_GRANULE)
    fits = b.and_then(b.ne(found, 0), lambda: b.ule(needed, b.get(_size(b, found))))
    return b.either(fits, lambda: found, replace)


def _give_back(b: Routine, number: Value, arena: Value) -> None:
    def offer(slot: Value, held: Value) -> Value:
        return b.select(b.eq(b.compare_and_swap(slot, b.i64(0), held), 0), 0, held)

    _unmap(b, _search_row(b, number, arena, lambda held: b.ne(held, 0), offer))


def borrow(b: Routine, number: Value | int, job: Value) -> Value:
    return b.call(_BORROW, number, b.load(I64, b.ptradd(job, launch.SCRATCH_BYTES)), returns=I64)


def give_back(b: Routine, number: Value | int, arena: Value) -> None:
    b.call(_GIVE_BACK, number, arena)


def free_all(b: Routine) -> None:
    """Those that are not in use."""
    def free(offset: Value) -> None:
        slot = b.ptradd(b.symbol(_SHELF.name), offset)
        b.when(b.ne(b.read(Field(slot, 0, I64)), 0), lambda: _unmap(b, _take(b, slot)))

    b.each(0, _SHELF.size, 8, free)


def module(target: Target) -> Module:
    return Module([define(target, _BORROW, [("number", I64), ("scratch_bytes", I64)], _borrow),
                   define(target, _GIVE_BACK, [("number", I64), ("arena", I64)], _give_back)], [_SHELF])
