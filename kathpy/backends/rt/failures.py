"""How a call from C fails: with a code, and a line that is printed unless the application has a handler."""

from enum import IntEnum

from kathpy.backends.rt.launch import MESSAGE_BYTES
from kathpy.backends.rt.routine import Argument, Field, Routine, define
from kathpy.backends.rt.systems import SERVICES
from kathpy.backends.rt.systems.services import STANDARD_ERROR
from kathpy.bir.ir import Module, Value, Variable
from kathpy.bir.types import I32, PTR
from kathpy.target import Target

# Objects of all releases share these two, so neither may change.
DELIVER, SET_HANDLER = "__kathpy_fail", "kathpy_set_error_handler"
_STATE = Variable("__kathpy_error_handler", 16, linkage="weak")
_HANDLER, _CONTEXT = Field(_STATE.name, 0, PTR), Field(_STATE.name, 8, PTR)


class Failure(IntEnum):
    BAD_ARGUMENT = 1
    UNSUPPORTED_CPU = 2
    OUT_OF_MEMORY = 3
    ASSERTION = 4
    DEADLOCK = 5
    DEVICE = 6


def fail(b: Routine, code: int, format: str, *values: Argument) -> Value:
    """Report a failure, and give its code."""
    SERVICES[b.target.system].format(b, b.message_buffer, MESSAGE_BYTES, format, *values)
    return deliver(b, code)


def deliver(b: Routine, code: int) -> Value:
    """`fail`, when the line is in `b.message_buffer` already."""
    b.call(DELIVER, b.i32(int(code)), b.message_buffer)
    return b.i32(int(code))


def _deliver(b: Routine, code: Value, line: Value) -> None:
    handler = b.get(_HANDLER)
    b.when(b.is_set(handler), lambda: b.call(handler, b.get(_CONTEXT), code, line),
           lambda: SERVICES[b.target.system].print(b, STANDARD_ERROR, "%s", line))


def _set_handler(b: Routine, handler: Value, context: Value) -> None:
    b.write(_CONTEXT, context)
    b.write(_HANDLER, handler)


def module(target: Target) -> Module:
    return Module([define(target, DELIVER, [("code", I32), ("line", PTR)], _deliver, "weak"),
                   define(target, SET_HANDLER, [("handler", PTR), ("context", PTR)], _set_handler, "weak")], [_STATE])
