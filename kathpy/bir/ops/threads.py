"""Ops of the per-thread code that GPU lowering makes. Every thread of a program runs the same function.

These ops move *words*: a scalar or a vector of 32- or 64-bit elements. Narrow elements are packed
into `i32`, the first in the lowest bits, by ordinary shifts and casts, so `expand` has nothing to
change here. A vector is only a group of registers; no arithmetic is done on one.

An access is aligned to its size. Where its mask is false it touches no memory. A shared address is
an `i32` that counts bytes. Control flow is the same in every thread, unless it came from a combiner.
"""

import operator

from kathpy.bir.ir import Value
from kathpy.bir.numbers import from_bits, round_float, to_bits, unsigned, wrap
from kathpy.bir.ops.statements import ATOMIC_OPERATIONS, LOAD_POLICIES, ORDERING, STORE_POLICIES
from kathpy.bir.ops.table import READS, WRITES, Check, Scalar, op, types_of
from kathpy.bir.types import ELEMENTS, F32, I1, I32, I64, PTR, VOID, Type


def _is_words(t: Type) -> bool:
    return t.bits >= 32 and len(t.shape) <= 1


def _moves(t: Type, size: int) -> bool:
    """One or two bytes travel in the low bits of an `i32`, and are loaded with zeros above them."""
    return _is_words(t) and (size == t.size * t.count <= 16 or (t is I32 and size in (1, 2)))


def _signature(result: Type, *operands: Type) -> Check:
    return lambda v: v.type is result and types_of(v.args) == list(operands)


def _check_atomic(v: Value) -> bool:
    element = ELEMENTS[v.attribute("element")]
    return (types_of(v.args) == [PTR, v.type, I1] and v.operation in (("add",) if v.type.shape else ATOMIC_OPERATIONS)
            and v.type.element is (element if element.bits >= 32 else I32))


def _check_store(address: Type) -> Check:
    return lambda v: types_of(v.args) == [address, v.value.type, I1] and _moves(v.value.type, v.attribute("size"))


def _takes_a_tile(v: Value) -> bool:
    return v.type is VOID and len(v.args) == 1 and bool(v.value.type.shape)


def _gives_back_operands(v: Value) -> bool:
    return types_of(v.results) == types_of(v.args)


def _check_mma(v: Value) -> bool:
    return len(v.args) == 3 and all(_is_words(arg.type) for arg in v.args) and v.type is v.acc.type


def _round_pair(out: Type, source: Type, name: str) -> Scalar:
    element = ELEMENTS[name]

    def bits(x: float) -> int:
        return to_bits(round_float(x, element), element)

    return lambda low, high: wrap(bits(low) | bits(high) << element.bits, 32)


def _pair_of(word: int, element: Type) -> list[float]:
    return [from_bits(unsigned(word >> shift, element.bits), element) for shift in (0, element.bits)]


def _widen_pair(out: Type, source: Type, name: str) -> Scalar:
    return lambda word: _round_pair(out, source, "f16")(*_pair_of(word, ELEMENTS[name]))


def _pairwise(out: Type, source: Type, attr: tuple[str, str]) -> Scalar:
    compute, element, pack = getattr(operator, attr[0]), ELEMENTS[attr[1]], _round_pair(out, source, attr[1])
    return lambda x, y: pack(*map(compute, _pair_of(x, element), _pair_of(y, element)))


def _finite(out: Type, source: Type, attr: None) -> Scalar:
    largest = from_bits(0x7F7FFFFF, F32)
    return lambda x: max(-largest, min(largest, x))


# Registers

op("thread_id", _signature(I32))  # within the program; a warp is a run of consecutive ids
op("vector", lambda v: types_of(v.args) == [v.type.element] * v.type.count and len(v.type.shape) == 1)
op("round_pair", _signature(I32, F32, F32), _round_pair, attrs={"element": str})  # two `fcast`s, packed
op("widen_pair", _signature(I32, I32), _widen_pair, attrs={"element": str})  # the two lowest bytes, from fp8 to f16
op("pairwise", _signature(I32, I32, I32), _pairwise, attrs={"operation": {"add", "sub", "mul"}, "element": str})
op("finite", _signature(F32, F32), _finite)  # the largest float in place of an infinity; any number for a NaN
op("shuffle", lambda v: v.type in (I32, F32) and types_of(v.args) == [v.type, I32], operands="source lane",
   effect=READS)
op("shuffle_xor", lambda v: v.type in (I32, F32) and types_of(v.args) == [v.type], operands="source",
   attrs={"distance": int}, effect=READS)  # from the lane whose number is ours xor `distance`

# Global memory. A size counts bytes. The `pointer` and the `address` of an op that is `addressed` are accessed.

op("load_global", lambda v: types_of(v.args) == [PTR, I1, v.type] and _moves(v.type, v.attribute("size")),
   operands="pointer mask other", attrs={"size": int, "policy": LOAD_POLICIES}, effect=READS,
   traits="addressed access")
op("store_global", _check_store(PTR), operands="pointer value mask", attrs={"size": int, "policy": STORE_POLICIES},
   effect=WRITES, traits="addressed")
# Both give the old value, or 0 where the mask is false. The words of a vector are full, and each element is atomic.
op("atomic_global", _check_atomic, operands="pointer value mask",
   attrs={"operation": set(ATOMIC_OPERATIONS), "element": str, **ORDERING}, effect=WRITES,
   traits="addressed access atomic")
op("cas_global", lambda v: v.type in (I32, I64) and types_of(v.args) == [PTR, v.type, v.type, I1],
   operands="pointer expected value mask", attrs={"size": int, **ORDERING}, effect=WRITES,
   traits="addressed access atomic")

# Shared memory

# Inside the pass "threads", `shared` and `mark` hold a buffer in place of its numbers, until all buffers are placed.
op("shared", _signature(I32), attrs={"offset": int})  # a buffer's address; the memory starts at a multiple of 1024
op("load_shared", lambda v: types_of(v.args) == [I32] and _moves(v.type, v.attribute("size")), operands="address",
   attrs={"size": int}, effect=READS, traits="addressed")
op("store_shared", _check_store(I32), operands="address value mask", attrs={"size": int}, effect=WRITES,
   traits="addressed")
op("add_shared", _signature(VOID, I32, I32, I1), operands="address value mask", effect=WRITES,  # atomic
   traits="addressed")
# Lanes 8i to 8i + 7 address the rows of the i-th 8x8 matrix of 16-bit elements. Word i of lane t holds columns
# 2 (t % 4) and the next of its row t // 4.
op("load_matrix", lambda v: types_of(v.args) == [I32] and v.type.element is I32 and v.type.count <= 4,
   operands="address", attrs={"is_transposed": bool}, effect=READS, traits="addressed")
op("store_matrix", lambda v: v.operand("address").type is v.value.type.element is I32, operands="address value",
   attrs={"is_transposed": bool}, effect=WRITES, traits="addressed")
# Stands for an access to a whole tile, until the pass `barriers`. The range is of bytes, or of parameters.
op("mark", _signature(VOID), effect=WRITES,
   attrs={"space": {"shared", "global"}, "start": int, "stop": int, "owners": {None, int}, "waits_for": str,
          "leaves": str})

# Copies from global to shared memory, which the thread does not wait for

op("copy_async", _signature(VOID, I32, PTR, I1), operands="address pointer mask", attrs={"size": int},
   effect=WRITES, traits="addressed")  # it writes zeros where the mask is false
op("commit_copies", _signature(VOID), effect=WRITES)  # the copies since the last commit become a group
op("wait_copies", _signature(VOID), attrs={"unfinished": int}, effect=WRITES)  # for all but this thread's newest groups

# Matrices. `instruction` is the name of a MatrixInstruction.

# The lanes of a warp together compute left @ right + acc on their fragments.
op("mma", _check_mma, operands="left right acc", attrs={"instruction": str}, effect=READS)
# Four warps together start the same. `right` is an i64 that describes shared memory; `left` is another, or a fragment.
# Only a further `group_mma` may read the result before a `finish_mma`.
op("group_mma", _check_mma, operands="left right acc", effect=WRITES,
   attrs={"instruction": str, "is_left_transposed": bool, "is_right_transposed": bool})
# Must come between writing registers and a `group_mma` that reads them. Its operands are the accumulators.
op("begin_mma", _gives_back_operands, effect=WRITES, traits="results")
op("commit_mma", _signature(VOID), effect=WRITES)
op("finish_mma", _gives_back_operands, attrs={"unfinished": int}, effect=WRITES, traits="results")  # as `wait_copies`
op("publish_shared", _signature(VOID), effect=WRITES)  # lets `group_mma` see what this thread wrote to shared memory

# Roles: the first threads of a program consume what one more warp group produces. A `barrier` is the consumers' alone.

op("start_roles", _signature(VOID), effect=WRITES)  # the one barrier of all threads, after which signals may be used
op("set_registers", _signature(VOID), attrs={"count": int}, effect=WRITES)  # for each thread of this warp group
op("elect", _signature(I1), effect=READS)  # true in one lane of each warp, always the same
# Two consumer groups alternate: one waits in `take_turn` until the other passes. A mask is the same across a group.
op("take_turn", _signature(VOID, I32, I1), operands="group mask", effect=WRITES)
op("pass_turn", _signature(VOID, I32, I1), operands="group mask", effect=WRITES)

# A signal is 8 bytes of shared memory. A round of it ends when it has been given `count` times, and the boxes that name
# it have arrived. `await_signal` waits while the number of rounds that have ended has this parity.
op("init_signal", _signature(VOID, I32, I1), operands="address mask", attrs={"count": int}, effect=WRITES,
   traits="addressed")
op("signal", _signature(VOID, I32, I1), operands="address mask", attrs={"count": int}, effect=WRITES,
   traits="addressed")
op("signal_after_copies", _signature(VOID, I32), operands="address", effect=WRITES, traits="addressed")
op("await_signal", _signature(VOID, I32, I32), operands="address parity", effect=WRITES, traits="addressed")

# The copy engine (TMA) moves `rows` rows of `width` bytes, swizzled in shared memory as a `group_mma` reads them.
# Byte j of row i is at `map_origin + 16 * (low + (high << MAP_AXIS_BITS)) + (row + i) * stride + column + j`, which
# wraps around. If `row + i >= rows` or `column + j >= extent`, it is read as zero, and not written.
# A map is 0 where the kernel has run out of them. The lanes of a warp ask for one together, and may move boxes
# with it only if their mask is true.
MAP_AXIS_BITS = 30
op("map_origin", _signature(I64))  # some valid address: the engine touches it for a box that is wholly outside its map
op("tensor_map", _signature(I64, I64, I32, I1), operands="stride extent mask", attrs={"width": int, "rows": int})
op("load_box", _signature(VOID, I32, I64, *[I32] * 5, I1), operands="address map column row low high signal mask",
   attrs={"size": int}, effect=WRITES, traits="addressed")
op("store_box", _signature(VOID, I32, I64, *[I32] * 4, I1), operands="address map column row low high mask",
   attrs={"size": int}, effect=WRITES, traits="addressed")
op("wait_boxes", _signature(VOID), attrs={"until": {"read", "written"}}, effect=WRITES)  # that this thread has stored

# These four are of tile BIR, between the pass `specialise` and lowering. Each `receive` gives what was sent last to its
# queue. Dots may read that from its `await` to its `release`.
_QUEUE: dict[str, object] = {"queue": int, "slots": int, "axis": int}
op("send", _takes_a_tile, operands="value", attrs=_QUEUE, effect=WRITES, traits="queued")
op("receive", lambda v: not v.args and bool(v.type.shape), attrs=_QUEUE, effect=WRITES, traits="queued")
op("await", _takes_a_tile, operands="value", effect=WRITES, traits="queued")
op("release", _takes_a_tile, operands="value", effect=WRITES, traits="queued")

# Reports

# After the mask come values of 32 or 64 bits, floats as f64. The format is printf's, without the newline.
op("print_line", lambda v: v.operand("mask").type is I1 and isinstance(v.attr, str), operands="mask",
   attrs={"format": str}, effect=WRITES)
# Stops the launch if the mask is true in any thread.
op("fail", _signature(VOID, I1), operands="mask", attrs={"message": str}, effect=WRITES)
