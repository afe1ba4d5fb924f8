"""Pad the pairs of instructions between which the hardware does not stall by itself.

Each hazard is a step for `insert`, and a generation names those that it has. Only the hazards that
our instructions can meet are here: none of them writes `exec` from a vector instruction, for one. The emulator
holds the code to the rules in AMD's manuals, and a test checks that LLVM's own hazard passes find nothing to add.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import SCALAR_BITS, VCC, VECTOR_ALU, VECTOR_MEMORY, Line, register_set

# The walk that waits and hazards share: follow a state along every path, and insert lines where it calls for them.

State = TypeVar("State")

_NO_FALL_THROUGH = frozenset(("s_branch", "s_setpc_b64", "s_endpgm"))


def insert(code: list[Line], start: State, step: Callable[[State, Line, list[Line]], State],
           merge: Callable[[State, State], State]) -> list[Line]:
    """`step` appends what stands for a line, usually itself, and gives the state after it.

    States are immutable. The one at a label only grows, so the walk is repeated until no back edge adds to any.
    """
    at_label: dict[int, State] = {}
    while True:
        result: list[Line] = []
        passed: set[int] = set()
        state, is_reached, is_stable = start, True, True
        for line in code:
            if line.name == "label":
                result.append(line)
            else:
                state = step(state, line, result)
            if line.target:
                known = at_label.get(line.target)
                merged = state if known is None else merge(known, state) if is_reached else known
                at_label[line.target] = merged
                if line.name == "label":
                    passed.add(line.target)
                    state, is_reached = merged, True
                elif merged != known and line.target in passed:
                    is_stable = False
            if line.name in _NO_FALL_THROUGH:
                state, is_reached = start, False
        if is_stable:
            return result


_TRANSCENDENTAL = ("v_exp_", "v_log_", "v_rcp_", "v_rsq_", "v_sqrt_")
_VCC_BITS = 3 << VCC
_EVEN_BITS = SCALAR_BITS // 3
# Each is the operand of `s_waitcnt_depctr` that waits for one kind of write alone.
_VECTOR_RESULTS, _SCALAR_BY_SCALAR, _SCALAR_BY_VECTOR, _VCC_BY_VECTOR = 0x0FFF, 0xFFFE, 0xF1FF, 0xFFFD
# By CDNA's version, for an MFMA of narrow numbers and of f32: the wait states before a use of its result, before a use
# as another's addend, and before a write to its own addend.
_MATRIX_WAITS = {2: ((11, 9, 11), (11, 9, 11)), 3: ((7, 5, 3), (10, 8, 7)), 4: ((8, 6, 3), (10, 8, 7))}

Recent = frozenset[tuple[int, int, int]]
Obligations = frozenset[tuple[str, int, int]]


def pad_hazards(code: list[Line], generation: Generation) -> list[Line]:
    for name in generation.hazards:
        code = _HAZARDS[name](code)
    return code


def _transcendental_result(recent: Recent, line: Line, result: list[Line]) -> Recent:
    """RDNA 3: a vector instruction may miss the result of a transcendental one.

    The state holds each such result with the vector and the transcendental instructions since. It is safe after
    six of the first or two of the second, or after any vector memory instruction.
    """
    is_vector, is_transcendental = line.format in VECTOR_ALU, line.name.startswith(_TRANSCENDENTAL)
    if line.format == "ds" or line.format in VECTOR_MEMORY:
        recent = frozenset()
    elif is_vector and recent:
        if any(registers & line.reads for registers, _, _ in recent):
            result.append(Line("s_waitcnt_depctr", (), (_VECTOR_RESULTS,)))
            recent = frozenset()
        recent = frozenset((registers, vectors + 1, others + is_transcendental) for registers, vectors, others in recent
                           if vectors < 5 and others + is_transcendental < 2)
    result.append(line)
    return recent | {(line.writes, 0, 0)} if is_transcendental else recent


def _matrix_result(written: int, line: Line, result: list[Line]) -> int:
    """RDNA 3 and 4: a WMMA cannot multiply the result of the vector instruction before it, if that is a WMMA too."""
    is_matrix = line.name.startswith("v_wmma")
    if is_matrix and written & register_set(line.ins[:2]):
        result.append(Line("v_nop"))
    result.append(line)
    return line.writes if is_matrix else 0 if line.format in VECTOR_ALU else written


def _scalar_rewritten(state: tuple[int, ...], line: Line, result: list[Line]) -> tuple[int, ...]:
    """RDNA 4: once a vector instruction has read a pair of scalar registers, later readers may miss a write to it.

    The state is those pairs, and which of their registers have been written by scalar and by vector instructions.
    """
    exposed, by_scalar, by_vector = state
    is_vector, reads = line.format in VECTOR_ALU, line.reads & SCALAR_BITS
    if is_vector or line.format.startswith("sop"):
        wait = 0xFFFF
        if reads & by_scalar:
            wait, by_scalar = wait & _SCALAR_BY_SCALAR, 0
        if is_vector and reads & by_vector & ~_VCC_BITS:
            wait, by_vector = wait & _SCALAR_BY_VECTOR, by_vector & _VCC_BITS
        if is_vector and reads & by_vector & _VCC_BITS:
            wait, by_vector = wait & _VCC_BY_VECTOR, by_vector & ~_VCC_BITS
        if wait != 0xFFFF:
            result.append(Line("s_waitcnt_depctr", (), (wait,)))
        if is_vector:
            exposed |= ((reads | reads >> 1) & _EVEN_BITS) * 3
            by_vector |= line.writes & exposed
        else:
            by_scalar |= line.writes & exposed
    result.append(line)
    return exposed, by_scalar, by_vector


def _obligations(line: Line, version: int) -> list[tuple[str, int, int]]:
    """What must not follow a line of CDNA code too soon: (a use, of these registers, for so many wait states)."""
    writes = line.writes
    if line.format == "mfma":
        result, addend, reuse = _MATRIX_WAITS[version][line.name.endswith("x4_f32")]
        return [("any", writes, result), ("other addend", writes, addend),
                ("vector write", register_set(line.ins[2:]), reuse)]
    if line.format in VECTOR_MEMORY or line.format == "ds":
        is_wide_store = line.format == "global" and len(line.ins) == 3 and line.ins[1].count > 2
        return [("dpp", writes, 2), ("vector write", register_set(line.ins[1:2]) * is_wide_store, 2)]
    if line.format not in VECTOR_ALU:
        return []
    if writes & SCALAR_BITS:
        scalars = writes & SCALAR_BITS
        found = [("memory read", scalars, 5), ("vector read", scalars, 2), ("division", scalars & _VCC_BITS, 4)]
    elif line.name.startswith(_TRANSCENDENTAL):
        found = [("plain read", writes, 1)]
    else:
        works_on_halves = line.format == "vop3p" and "accvgpr" not in line.name
        found = [("vector read", writes, 1), ("vector write", writes, 1)] if works_on_halves else []
    return [*found, ("dpp", writes, 2), ("matrix read", writes, 2), ("lane read", writes, 1)]


def _uses(line: Line) -> dict[str, int]:
    reads, writes = line.reads, line.writes
    if line.format == "mfma":
        return {"any": register_set(line.ins[:2]), "matrix read": reads, "other addend": register_set(line.ins[2:])}
    if line.format not in VECTOR_ALU:
        return {} if line.format.startswith("s") and line.format != "scratch" else {
            "any": reads | writes, "memory read": reads, "vector write": writes}
    return {"any": reads | writes, "vector read": reads, "vector write": writes,
            "plain read": 0 if line.name.startswith(_TRANSCENDENTAL) else reads,
            "dpp": reads | writes if line.is_data_parallel else 0,
            "lane read": reads if line.name.startswith("v_read") else 0,
            "division": reads if line.name.startswith("v_div_fmas") else 0}


def _wait_states(version: int, pending: Obligations, line: Line, result: list[Line]) -> Obligations:
    """CDNA: some results may be used only after a number of other instructions, which `s_nop` makes up."""
    uses, needed = _uses(line), 0
    for use, registers, states in pending:
        touched = uses.get(use, 0)
        if touched & registers and not (use == "other addend" and touched == registers):
            needed = max(needed, states)
    if needed:
        result.append(Line("s_nop", (), (needed - 1,)))
    result.append(line)
    return frozenset([*[(use, registers, states - needed - 1) for use, registers, states in pending
                        if states > needed + 1], *_obligations(line, version)])


def _replayed_clause(clause: tuple[int, ...], line: Line, result: list[Line]) -> tuple[int, ...]:
    """CDNA: a page fault replays a whole run of memory instructions, so none may overwrite what one of them reads."""
    reads, writes = clause
    if line.format not in VECTOR_MEMORY and line.format != "smem":
        result.append(line)
        return 0, 0
    if writes and ((reads | line.reads) & (writes | line.writes) or "_load" not in line.name):
        result.append(Line("s_nop", (), (0,)))
        reads = writes = 0
    result.append(line)
    return reads | line.reads, writes | line.writes


def _merge_sets(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(operator.or_, first, second))


def _walk(start: State, step: Callable[[State, Line, list[Line]], State],
          merge: Callable[[State, State], State]) -> Callable[[list[Line]], list[Line]]:
    return lambda code: insert(code, start, step, merge)


_HAZARDS = {
    "transcendental result": _walk(Recent(), _transcendental_result, operator.or_),
    "matrix result": _walk(0, _matrix_result, operator.or_),
    "scalar rewritten": _walk(tuple([0] * 3), _scalar_rewritten, _merge_sets),
    "replayed clause": _walk(tuple([0] * 2), _replayed_clause, _merge_sets),
    **{f"CDNA {version} wait states": _walk(Obligations(), partial(_wait_states, version), operator.or_)
       for version in _MATRIX_WAITS},
}
