"""The PTX of the ops in bir/ops/threads.py that move data, multiply matrices or wait."""

from collections.abc import Callable, Sequence

from kathpy.backends.ptx.architectures import FP8_CONVERSIONS, FP8_MMA, VECTOR_ATOMICS
from kathpy.backends.ptx.forms import PAIRS, TURING_ROUND_PAIR
from kathpy.backends.ptx.text import KernelText
from kathpy.bir.ir import Block, Value
from kathpy.bir.rules import is_const
from kathpy.bir.types import ELEMENTS, I32, I64, Type
from kathpy.errors import CompileError

Instruction = Callable[[KernelText, Value], None]

SHARED_MEMORY = "kathpy$shared"
INSTRUCTIONS: dict[str, Instruction] = {}

_BOX = "[{map}, {{{column}, {row}, {low}, {high}}}]"
# A field is the result, or an operand or attribute of the op. Signals are `mbarrier`s, and turns are the named barriers
# 2 and 3: each group waits at its own, and arrives at the other's.
_TEMPLATES = {
    "thread_id": "mov.u32 {out}, %tid.x;",
    "shared": f"mov.u32 {{out}}, {SHARED_MEMORY}+{{offset}};",
    "shuffle": "shfl.sync.idx.b32 {out}, {source}, {lane}, 31, -1;",
    "shuffle_xor": "shfl.sync.bfly.b32 {out}, {source}, {distance}, 31, -1;",
    "add_shared": "{mask}red.shared.add.u32 {address}, {value};",
    "commit_copies": "cp.async.commit_group;",
    "wait_copies": "cp.async.wait_group {unfinished};",
    "commit_mma": "wgmma.commit_group.sync.aligned;",
    "publish_shared": "fence.proxy.async.shared::cta;",
    "start_roles": "fence.mbarrier_init.release.cluster; bar.sync 0;",
    "elect": "elect.sync _|{out}, -1;",
    "take_turn": "{{ .reg .b32 n; xor.b32 n, {group}, 2; {mask}bar.sync n, {consumers}; }}",
    "pass_turn": "{{ .reg .b32 n; xor.b32 n, {group}, 3; {mask}bar.arrive n, {consumers}; }}",
    "init_signal": "{mask}mbarrier.init.shared::cta.b64 {address}, {count};",
    "signal": "{mask}mbarrier.arrive.shared::cta.b64 _, {address}, {count};",
    "signal_after_copies": "cp.async.mbarrier.arrive.noinc.shared::cta.b64 {address};",
    "await_signal": "{{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, {address}, {parity}; "
                    "@!done bra again; }}",
    "load_box": "{mask}mbarrier.expect_tx.relaxed.cta.shared::cta.b64 {signal}, {size};\n"
                "{mask}cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                "{address}, " + _BOX + ", {signal};",
    "store_box": "{mask}cp.async.bulk.tensor.4d.global.shared::cta.bulk_group " + _BOX + ", {address};\n"
                 "cp.async.bulk.commit_group;",
}
_ATOMICS = {"add": "add.u", "and": "and.b", "or": "or.b", "xor": "xor.b", "xchg": "exch.b",
            "smin": "min.s", "smax": "max.s", "umin": "min.u", "umax": "max.u"}
# new = seen + data in bf16. Rounding to f32 first changes no sum, and a NaN must not carry into the sign.
_BFLOAT_SUM = ("{ .reg .b32 x, y; .reg .b16 zero; mov.b16 zero, 0; mov.b32 x, {zero, seen}; mov.b32 y, {zero, data}; "
               "add.rn.f32 x, x, y; setp.nan.f32 changed, x, x; bfe.u32 y, x, 16, 1; add.u32 x, x, y; "
               "add.u32 x, x, 0x7FFF; mov.b32 {zero, new}, x; @changed mov.b16 new, 0x7FFF; }")


def _prints(*kinds: str) -> Callable[[Instruction], Instruction]:
    def register(function: Instruction) -> Instruction:
        INSTRUCTIONS.update(dict.fromkeys(kinds, function))
        return function
    return register


def _braced(names: Sequence[str]) -> str:
    return "{" + ", ".join(names) + "}"


def _moved(type: Type, size: int, names: Sequence[str]) -> tuple[str, str]:
    """The type suffix of a load or a store, and its data operand."""
    if type.shape:
        return f"v{type.count}.b{type.bits}", _braced(names)
    return f"{'u' if size < 4 else 'b'}{8 * size}", names[0]


@_prints(*_TEMPLATES)
def _from_template(p: KernelText, op: Value) -> None:
    p.fill(op, _TEMPLATES[op.kind], consumers=p.function.attrs.get("consumers"))


@_prints("program_id", "num_programs")
def _grid(p: KernelText, op: Value) -> None:
    p.emit(f"mov.u32 {p.define(op)[0]}, %{'' if op.kind == 'program_id' else 'n'}ctaid.{'xyz'[op.axis]};")


@_prints("set_registers")
def _set_registers(p: KernelText, op: Value) -> None:
    count = op.attribute("count")
    p.emit(f"setmaxnreg.{'inc' if count > p.function.attrs['registers'] else 'dec'}.sync.aligned.u32 {count};")


@_prints("wait_boxes")
def _wait_boxes(p: KernelText, op: Value) -> None:
    p.emit(f"cp.async.bulk.wait_group{'.read' if op.attribute('until') == 'read' else ''} 0;")


@_prints("barrier")
def _barrier(p: KernelText, op: Value) -> None:
    consumers = p.function.attrs.get("consumers")
    p.emit(f"bar.sync 1, {consumers};" if consumers else "bar.sync 0;")


@_prints("round_pair", "widen_pair", "pairwise")
def _pair(p: KernelText, op: Value) -> None:
    if op.attribute("element").startswith("f8") and p.module.capability < 90:
        p.module.require_version(FP8_CONVERSIONS)
    is_turing_rounding = op.kind == "round_pair" and p.module.capability < 80
    form = TURING_ROUND_PAIR if is_turing_rounding else PAIRS[op.kind, op.attr]
    operands = [p.registers(arg)[0] for arg in op.args]
    p.emit(form.format(*p.define(op), *operands))


def _global_access(p: KernelText, op: Value) -> tuple[str, str]:
    """The qualifiers of a load or a store, and its last operand. An eviction policy is for both levels of cache."""
    if op.policy is None:
        return "global", ""
    if op.policy == "volatile":
        return "volatile.global", ""
    if not op.policy.startswith("evict"):
        return f"global.{op.policy}", ""
    if p.module.capability < 80:
        return f"global.L1::{op.policy}", ""
    (policy,) = p.fresh(I64)
    p.emit(f"createpolicy.fractional.L2::{op.policy}.b64 {policy}, 1.0;")
    return f"global.L1::{op.policy}.L2::cache_hint", f", {policy}"


@_prints("load_global")
def _load_global(p: KernelText, op: Value) -> None:
    address, mask, other = op.args
    (suffix, data), (space, hint) = _moved(op.type, op.attribute("size"), p.define(op)), _global_access(p, op)
    if not is_const(mask, 1):
        p.copy(p.names[op], p.operands(other), op.type)
    p.emit(f"{p.guard(mask)}ld.{space}.{suffix} {data}, {p.address(address)}{hint};")


@_prints("load_shared")
def _load_shared(p: KernelText, op: Value) -> None:
    suffix, data = _moved(op.type, op.attribute("size"), p.define(op))
    p.emit(f"ld.shared.{suffix} {data}, {p.address(op.operand('address'))};")


@_prints("store_global", "store_shared")
def _store(p: KernelText, op: Value) -> None:
    address, value, mask = op.args
    suffix, data = _moved(value.type, op.attribute("size"), p.registers(value))
    space, hint = _global_access(p, op) if op.kind == "store_global" else ("shared", "")
    p.emit(f"{p.guard(mask)}st.{space}.{suffix} {p.address(address)}, {data}{hint};")


@_prints("atomic_global")
def _atomic(p: KernelText, op: Value) -> None:
    operation, element, sem, scope = op.operation, op.attribute("element"), op.sem, op.scope
    if ELEMENTS[element].bits < 32 and element not in ("f16", "bf16"):
        raise CompileError(op.loc, f"NVIDIA GPUs have no atomics on {element}", hint="use a 32- or 64-bit type")
    address, words, guard = p.address(op.pointer), p.registers(op.value), p.guard(op.operand("mask"))
    is_half, space = element in ("f16", "bf16") and not op.type.shape, f"global.{scope}.{sem}"
    olds = p.define(op)
    old, data = (_braced(olds), _braced(words)) if op.type.shape else (olds[0], words[0])
    if op.type.shape:
        p.module.require_version(VECTOR_ATOMICS)
        action = f"add.v{op.type.count}.f32" if element == "f32" else f"add.noftz.v{op.type.count}.{element}x2"
    elif operation == "add" and element[0] != "i":
        action = f"add.noftz.{element}" if is_half else f"add.{element}"
    else:
        action = f"{_ATOMICS[operation]}{op.type.bits}"
    p.copy(olds, ["0"] * len(olds), op.type)
    if is_half:
        p.emit(f"{{ .reg .b16 data, old; cvt.u16.u32 data, {data}; mov.b16 old, 0;")
        old, data = "old", "data"
    if is_half and (operation != "add" or (element == "bf16" and p.module.capability < 90)):
        _half_atomic_by_cas(p, op, f"atom.{space}.cas.b16", address)
    elif op not in p.uses and sem in ("relaxed", "release") and operation != "xchg":
        p.emit(f"{guard}red.{space}.{action} {address}, {data};")
    else:
        p.emit(f"{guard}atom.{space}.{action} {old}, {address}, {data};")
    if is_half:
        p.emit(f"cvt.u32.u16 {olds[0]}, old; }}")


def _half_atomic_by_cas(p: KernelText, op: Value, cas: str, address: str) -> None:
    again, done = p.label(), p.label()
    p.emit(".reg .b16 seen, new; .reg .pred changed;")
    p.emit(f"@!{p.registers(op.operand('mask'))[0]} bra {done};")
    p.place(again)
    p.emit("mov.b16 seen, old;")
    p.emit(_BFLOAT_SUM if op.operation == "add" else "mov.b16 new, data;")
    p.emit(f"{cas} old, {address}, seen, new;")
    p.emit(f"setp.ne.b16 changed, old, seen; @changed bra {again};")
    p.place(done)


@_prints("cas_global")
def _cas(p: KernelText, op: Value) -> None:
    size, sem, scope = op.attribute("size"), op.sem, op.scope
    if size == 1:
        raise CompileError(op.loc, "NVIDIA GPUs have no 8-bit compare-and-swap", hint="use a 16-bit or wider type")
    address, guard, (old,) = p.address(op.pointer), p.guard(op.operand("mask")), p.define(op)
    expected, new = (p.registers(arg)[0] for arg in (op.operand("expected"), op.value))
    cas = f"{guard}atom.global.{sem}.{scope}.cas.b{8 * size}"
    if size == 2:
        p.emit(f"{{ .reg .b16 old, expected, new; cvt.u16.u32 expected, {expected}; cvt.u16.u32 new, {new};")
        p.emit(f"mov.b16 old, 0; {cas} old, {address}, expected, new; cvt.u32.u16 {old}, old; }}")
    else:
        p.emit(f"mov.b{8 * size} {old}, 0; {cas} {old}, {address}, {expected}, {new};")


@_prints("copy_async")
def _copy_async(p: KernelText, op: Value) -> None:
    target, source, mask = op.args
    size = op.attribute("size")
    operands = f"{p.address(target)}, {p.address(source)}, {size}"
    if not is_const(mask, 1):
        (read,) = p.fresh(I32)
        p.emit(f"selp.b32 {read}, {size}, 0, {p.registers(mask)[0]};")
        operands += f", {read}"
    p.emit(f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global {operands};")


@_prints("load_matrix", "store_matrix")
def _move_matrix(p: KernelText, op: Value) -> None:
    is_load = op.kind == "load_matrix"
    names, address = p.define(op) if is_load else p.registers(op.value), p.address(op.operand("address"))
    form = f"matrix.sync.aligned.m8n8.x{len(names)}{'.trans' if op.attribute('is_transposed') else ''}.shared.b16"
    p.emit(f"ld{form} {_braced(names)}, {address};" if is_load else f"st{form} {address}, {_braced(names)};")


@_prints("mma")
def _mma(p: KernelText, op: Value) -> None:
    shape, total, a, b = op.attribute("instruction").split(".")
    operands = ", ".join(_braced(p.registers(arg)) for arg in op.args)
    if a.startswith("e"):
        p.module.require_version(FP8_MMA)
    p.emit(f"mma.sync.aligned.{shape}.row.col.{total}.{a}.{b}.{total} {_braced(p.define(op))}, {operands};")


def _first_accumulator(value: Value) -> Value:
    while value.kind == "group_mma" or (value.kind == "result" and value.owner.kind == "finish_mma"):
        value = value.acc if value.kind == "group_mma" else value.owner.args[value.index]
    return value


def _registers_read_after(p: KernelText, op: Value, block: Block) -> set[str]:
    ops = list(block.walk())
    names: set[str] = set()
    for user in ops[ops.index(op) + 1:]:
        for arg in p.fused[user][1] if user in p.fused else user.args:
            names.update(p.names.get(arg, ()))
    return names


@_prints("begin_mma")
def _begin_mma(p: KernelText, op: Value) -> None:
    """An accumulator that its loop carries takes the carried registers, if nothing still reads those.

    Otherwise the driver would copy it on every trip, and could not leave it unfinished from one to the next.
    """
    block = op.block
    assert block is not None
    carried = dict(zip(map(_first_accumulator, reversed(block.yielded)), reversed(block.params)))
    still_read = _registers_read_after(p, op, block) if carried else set()
    for result in op.results:
        if result in carried and still_read.isdisjoint(p.names[carried[result]]):
            p.names[result] = p.names[carried[result]]
        else:
            p.define(result)
    p.assign(op.results, op.args)
    p.emit("wgmma.fence.sync.aligned;")


@_prints("group_mma")
def _group_mma(p: KernelText, op: Value) -> None:
    a_transposed, b_transposed = op.attribute("is_left_transposed"), op.attribute("is_right_transposed")
    (shape, *types), a, b, total = op.attribute("instruction").split("."), op.left, op.right, op.acc
    accumulates = total.kind != "const"
    p.names[op] = p.names[total] if accumulates else p.fresh(op.type)
    operands = [_braced(p.names[op]), _braced(p.registers(a)) if a.type.shape else p.operand(a), p.operand(b),
                str(int(accumulates))]
    if op.type.is_float:
        operands += "1", "1"  # neither operand is negated
    if types[1] in ("f16", "bf16"):
        operands += [str(int(flag)) for flag in ([b_transposed] if a.type.shape else [a_transposed, b_transposed])]
    p.emit(f"wgmma.mma_async.sync.aligned.m64n{2 * op.type.count}k{shape.partition('k')[2]}.{'.'.join(types)} "
           f"{', '.join(operands)};")


@_prints("finish_mma")
def _finish_mma(p: KernelText, op: Value) -> None:
    p.emit(f"wgmma.wait_group.sync.aligned {op.attribute('unfinished')};")
    for result, arg in zip(op.results, op.args):
        p.names[result] = p.registers(arg)
