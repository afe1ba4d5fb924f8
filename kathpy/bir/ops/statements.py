"""Memory, control flow and the other ops that tiles and lanes share."""

from kathpy.bir.ir import Block, Value
from kathpy.bir.ops.table import READS, WRITES, op, types_of
from kathpy.bir.types import I1, I32, VOID, Type

ATOMIC_OPERATIONS = ("add", "and", "or", "xor", "smin", "smax", "umin", "umax", "xchg")
ORDERING: dict[str, object] = {"sem": {"acq_rel", "acquire", "release", "relaxed"}, "scope": {"gpu", "cta", "sys"}}
# How an access uses a GPU's caches, in PTX's words. Only "volatile" means anything on a CPU.
# A load that is "described" came from a tensor descriptor, and so asks for the copy engine.
_EVICTIONS = {"evict_first", "evict_last"}
LOAD_POLICIES = {None, "volatile", "described", "ca", "cg", "cs", *_EVICTIONS}
STORE_POLICIES = {None, "cg", "cs", "wt", *_EVICTIONS}


def _addresses(pointer: Type, data: Type) -> bool:
    """A tile of pointers names each element. One pointer names consecutive ones, whatever its pointee."""
    if not pointer.is_pointer or data.bits < 8:
        return False
    return data is pointer.of(pointer.pointee) if pointer.shape else len(data.shape) <= 1


def _check_load(v: Value) -> bool:
    pointer, *rest = types_of(v.args)
    return _addresses(pointer, v.type) and rest in ([], [pointer.of(I1), v.type])


def _check_store(v: Value) -> bool:
    pointer, data, *rest = types_of(v.args)
    return v.type is VOID and _addresses(pointer, data) and rest in ([], [pointer.of(I1)])


def _check_atomic(v: Value) -> bool:
    pointer, data, *rest = types_of(v.args)
    return (_addresses(pointer, data) and data is v.type and rest in ([], [pointer.of(I1)]) and len(v.attr) == 3
            and v.operation in (("add", "xchg") if data.is_float else ATOMIC_OPERATIONS))


def _check_cas(v: Value) -> bool:
    pointer, *rest = types_of(v.args)
    return _addresses(pointer, v.type) and rest == [v.type, v.type] and len(v.attr) == 2


def has_signature(block: Block, params: list[Type], yields: list[Type]) -> bool:
    return types_of(block.params) == params and types_of(block.yielded) == yields


def _check_if(v: Value) -> bool:
    return (types_of(v.args) == [I1] and len(v.blocks) == 2
            and all(has_signature(arm, [], types_of(v.results)) for arm in v.blocks))


def _check_for(v: Value) -> bool:
    (body,), counter, carried = v.blocks, v.start.type, types_of(v.results)
    return (counter.is_int and counter.bits >= 32 and not counter.shape and types_of(v.args) == [counter] * 3 + carried
            and has_signature(body, [counter, *carried], carried))


def _check_while(v: Value) -> bool:
    (test, body), carried = v.blocks, types_of(v.results)
    return types_of(v.args) == carried and has_signature(test, carried, [I1]) and has_signature(body, carried, carried)


def _check_grid_query(v: Value) -> bool:
    return v.type is I32 and not v.args and v.axis in (0, 1, 2)


# Memory never holds `i1`. A masked-off element touches no memory.
# KATHPY_CHECK alone gives a load the policy "unfilled", if the source gave a mask and no `other`.
op("load", _check_load, operands="pointer mask other", attrs={"policy": LOAD_POLICIES}, effect=READS,
   traits="tile access")
op("store", _check_store, operands="pointer value mask", attrs={"policy": STORE_POLICIES}, effect=WRITES,
   traits="tile access stores")
# Both give the old value, and an atomic gives 0 where it is masked off. `cas` compares bits.
op("atomic", _check_atomic, operands="pointer value mask", attrs={"operation": set(ATOMIC_OPERATIONS), **ORDERING},
   effect=WRITES, traits="tile access stores atomic")
op("cas", _check_cas, operands="pointer expected value", attrs=ORDERING, effect=WRITES,
   traits="tile access stores atomic")
op("barrier", lambda v: not v.args, effect=WRITES, traits="tile")  # orders the memory accesses of one program

op("if", _check_if, operands="condition", attrs={"likelihood": {None, "likely", "unlikely"}},  # of the first arm
   effect=READS, traits="tile blocks results")
# The carried values follow the bounds. The test is signed: `< stop`, or `> stop` if the step is a negative constant.
# A schedule is the stages that the source asks to pipeline; or, in lane BIR, that a trip's loads may pass its stores.
op("for", _check_for, operands="start stop step", attrs={"schedule": {None, int, "independent"}},
   effect=READS, traits="tile blocks results")
# Both blocks take the carried values. The first yields whether to run the second.
op("while", _check_while, effect=READS, traits="tile blocks results")
op("yield", lambda v: v.type is VOID, effect=WRITES, traits="tile")

op("program_id", _check_grid_query, attrs={"axis": int}, traits="tile")
op("num_programs", _check_grid_query, attrs={"axis": int}, traits="tile")

# Its operands have any shapes.
op("print", lambda v: len(v.attribute("signed")) == len(v.args), attrs={"prefix": str, "hex": bool, "signed": [bool]},
   effect=WRITES, traits="tile")
# Fails the launch unless every element is true.
op("assert", lambda v: [t.element for t in types_of(v.args)] == [I1] and isinstance(v.attr, str),
   operands="condition", attrs={"message": str}, effect=WRITES, traits="tile")
# Elementwise inline assembly. Each use of the text takes `pack` elements.
op("asm", lambda v: v.type is VOID and len(v.attr) == 4,
   attrs={"text": str, "constraints": str, "is_pure": bool, "pack": int}, effect=WRITES, traits="tile results")
