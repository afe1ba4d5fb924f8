"""Which of a kernel's pointer parameters it may store through.

An address is traced back through pointer values only, so one that was loaded, or made from an integer,
belongs to no parameter.
"""

from collections.abc import Iterable, Mapping

from kathpy.bir.ir import Block, Function, Value
from kathpy.bir.queries import origins, owners_of


def written_parameters(function: Function) -> set[int]:
    pointers = [op.pointer for op in function.body.walk() if op.has("stores")]
    return parameters_behind(function, pointers, owners_of(function))


def escaping_parameters(function: Function) -> set[int]:
    """Those whose address becomes a number, is stored, or goes into assembly, after which it cannot be followed."""
    pointers: list[Value] = []
    for op in function.body.walk():
        if op.has("stores"):
            pointers.append(op.operand("value"))
        elif op.kind == "asm" or (op.kind == "bitcast" and not op.type.is_pointer):
            pointers += op.args
    return parameters_behind(function, pointers, owners_of(function))


def parameters_behind(function: Function, pointers: Iterable[Value], owners: Mapping[Block | None, Value]) -> set[int]:
    """The positions of the parameters that these pointers may come from."""
    reached = origins(pointers, owners)
    return {position for position, param in enumerate(function.params) if param in reached}
