"""Ops of the machine-sized code that CPU lowering and `expand` make. A shape here is a vector."""

from kathpy.bir.ir import Value
from kathpy.bir.numbers import from_bits, round_float, to_bits
from kathpy.bir.ops.statements import ORDERING
from kathpy.bir.ops.table import OPS, READS, WRITES, op, types_of
from kathpy.bir.types import F16, F32, F64, I1, I32, I64, PTR, VOID


def _check_permute(v: Value) -> bool:
    lanes = v.attribute("lanes")
    return (types_of(v.args) == [v.type] * 2 and v.type.shape == (len(lanes),)
            and all(0 <= lane < 2 * len(lanes) for lane in lanes))


def _check_insert(v: Value) -> bool:
    return types_of(v.args) == [v.type, v.type.element] and 0 <= v.lane < v.type.count


def _takes_address(v: Value) -> bool:
    return v.args[0].type.is_pointer and not v.args[0].type.shape


def _check_by_lanes(v: Value) -> bool:
    """Of an access whose mask and indices, if it has any, have a lane for each of its data's."""
    data = (v.value if v.type is VOID else v).type
    allowed = {"pointer": [v.pointer.type], "mask": [data.of(I1)], "indices": [data.of(I32), data.of(I64)]}
    return (_takes_address(v) and len(data.shape) == 1 and data.bits >= 8 and len(v.args) == len(OPS[v.kind].operands)
            and all(v.operand(name).type in allowed.get(name, [data]) for name in OPS[v.kind].operands))


op("extract", lambda v: v.type is v.source.type.element and 0 <= v.lane < v.source.type.count, operands="source",
   attrs={"lane": int})
op("insert", _check_insert, operands="source value", attrs={"lane": int})
# For each lane, its source among the lanes of `left` and then `right`.
op("permute", _check_permute, operands="left right", attrs={"lanes": [int]})

# A lane that is off touches no memory. Indices are signed and count pointees; of equal ones, the last lane's is stored.
op("load_masked", _check_by_lanes, operands="pointer mask other", effect=READS, traits="access")
op("store_masked", _check_by_lanes, operands="pointer value mask", effect=WRITES, traits="access stores")
op("load_indexed", _check_by_lanes, operands="pointer indices mask other", effect=READS, traits="access",
   attrs={"spread": {None, "near"}})  # a guess that they usually lie within one vector, the first and last outermost
op("store_indexed", _check_by_lanes, operands="pointer indices value mask", effect=WRITES, traits="access stores")
# Each element is added atomically, and its old value given. The pointer is aligned to the vector's size, or to 16.
op("atomic_add_lanes", lambda v: _check_by_lanes(v) and v.type.element in (F32, F64), operands="pointer value",
   attrs=ORDERING, effect=WRITES, traits="access stores atomic")

# After `expand`, 8- and 16-bit values live in `i32`. On a GPU these two may have one flag as a mask.
op("load_narrow", lambda v: _takes_address(v) and v.type.element is I32, operands="pointer mask other",
   attrs={"bits": int, "is_signed": bool}, effect=READS)
op("store_narrow", lambda v: _takes_address(v) and v.value.type.element is I32, operands="pointer value mask",
   attrs={"bits": int}, effect=WRITES)
op("half_to_single", lambda v: types_of(v.args) == [v.type.of(I32)] and v.type.element is F32,
   lambda out, source, attr: lambda x: from_bits(x & 0xFFFF, F16))
op("single_to_half", lambda v: types_of(v.args) == [v.type.of(F32)] and v.type.element is I32,
   lambda out, source, attr: lambda x: to_bits(round_float(x, F16), F16))

op("prefetch", lambda v: _takes_address(v) and v.type is VOID, operands="pointer",  # never faults
   attrs={"cache_level": {None, 1, 2}}, effect=WRITES)

op("symbol", lambda v: v.type is PTR and isinstance(v.attr, str), attrs={"name": str})  # a function or variable
op("string", lambda v: v.type is PTR and isinstance(v.attr, bytes), attrs={"text": bytes})  # read-only, with a 0 added
op("stack", lambda v: v.type is PTR and v.attribute("size") > 0, attrs={"size": int}, effect=READS)  # aligned to 16
# Scalar arguments follow the callee, by the C convention. Of a variadic function's, the first `fixed` are declared.
op("call", _takes_address, operands="callee", attrs={"fixed": {None, int}}, effect=WRITES)
# One instruction of one target, read through results.
op("intrinsic", lambda v: v.type is VOID and isinstance(v.attr, str), attrs={"name": str}, effect=WRITES)
