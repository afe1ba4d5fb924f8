"""The PTX of warp specialisation: signals are `mbarrier`s, turns are named barriers, and boxes move by TMA.

A kernel makes its own tensor maps, so a launch passes nothing for them. They lie in a table of the module, by a hash of
what they describe, and never change once made: the first program to need one makes it, and all later ones find it.

The copy engine reads a map through a cache of its own. So whoever makes one runs a release fence, and every program
that uses it an acquire fence, even in a later launch: see "Usage of a Modified Tensor Map" in the CUDA programming
guide. That fence holds up the engine, so only the warp that copies runs it, and only when it meets another map.
"""

from __future__ import annotations

from kathpy.backends.ptx.architectures import TENSOR_MAPS
from kathpy.backends.ptx.instructions import Instruction
from kathpy.backends.ptx.text import KernelText
from kathpy.bir.ir import Value
from kathpy.bir.ops.threads import MAP_AXIS_BITS
from kathpy.bir.types import I64

_FIRST_TURN = 2  # barriers 0 and 1 are all threads' and the consumers'
_MAPS, _KEYS, _MAP_BYTES = "kathpy$maps", "kathpy$keys", 128
_MAP_SPACING = 256
_TABLE_BITS, _PROBES = 8, 4
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SWIZZLE_MODES = {32: 1, 64: 2, 128: 3}


def _start_roles(p: KernelText, op: Value) -> None:
    p.emit("fence.mbarrier_init.release.cluster; bar.sync 0;")


def _set_registers(p: KernelText, op: Value) -> None:
    count = op.attribute("count")
    p.emit(f"setmaxnreg.{'inc' if count > p.function.attrs['registers'] else 'dec'}.sync.aligned.u32 {count};")


def _elect(p: KernelText, op: Value) -> None:
    p.emit(f"elect.sync _|{p.define(op)[0]}, -1;")


def _turn(p: KernelText, op: Value) -> None:
    """Each group waits at its own barrier, and arrives at the other's."""
    group, mask = op.args
    action, first = ("sync", _FIRST_TURN) if op.kind == "take_turn" else ("arrive", _FIRST_TURN + 1)
    p.emit(f"{{ .reg .b32 n; xor.b32 n, {p.operand(group)}, {first}; "
           f"{p.guard(mask)}bar.{action} n, {p.function.attrs['consumers']}; }}")


def _signal(p: KernelText, op: Value) -> None:
    address, mask = op.args
    action = "init.shared::cta.b64" if op.kind == "init_signal" else "arrive.shared::cta.b64 _,"
    p.emit(f"{p.guard(mask)}mbarrier.{action} {p.address(address)}, {op.attribute('count')};")


def _signal_after_copies(p: KernelText, op: Value) -> None:
    p.emit(f"cp.async.mbarrier.arrive.noinc.shared::cta.b64 {p.address(op.operand('address'))};")


def _await_signal(p: KernelText, op: Value) -> None:
    address, parity, again = p.address(op.operand("address")), p.operand(op.operand("parity")), p.label()
    p.place(again)
    p.emit(f"{{ .reg .pred done; mbarrier.try_wait.parity.shared::cta.b64 done, {address}, {parity}; "
           f"@!done bra {again}; }}")


def _declare_table(p: KernelText) -> None:
    p.module.require_version(TENSOR_MAPS)
    p.module.declarations[_MAPS] = f".global .align {_MAP_SPACING} .b8 {_MAPS}[{_MAP_SPACING << _TABLE_BITS}];"
    p.module.declarations[_KEYS] = f".global .b64 {_KEYS}[{1 << _TABLE_BITS}];"


def _tensor_map(p: KernelText, op: Value) -> None:
    """A key is the stride, with the other numbers above it. Its lowest bit is set while the map is being made."""
    _declare_table(p)
    (stride,), (extent,), (found,) = p.registers(op.operand("stride")), p.registers(op.operand("extent")), p.define(op)
    width, rows = op.attribute("width"), op.attribute("rows")
    look, wait, taken, hit, done = (p.label() for _ in range(5))
    (latest,), acquires = p.fresh(I64), p.guard(op.operand("mask"))  # the key that this op found last
    p.lines.insert(0, f"    mov.b64 {latest}, 0; mov.b64 {found}, 0;")
    lines = [
        "{ .reg .b64 key, busy, seen, at; .reg .b32 slot, tries; .reg .pred p;",
        f"cvt.u64.u32 key, {extent}; shl.b64 key, key, 32; or.b64 key, key, {stride};",
        f"or.b64 key, key, {width << 40 | rows << 48}; or.b64 busy, key, 1;",
        f"setp.eq.b64 p, key, {latest}; @p bra {done}; mov.b64 {latest}, key;",
        f"mul.lo.u64 at, key, {_GOLDEN_RATIO:#x}; shr.u64 at, at, {64 - _TABLE_BITS}; cvt.u32.u64 slot, at;",
        f"mov.b32 tries, {_PROBES};",
        f"{look}: mov.u64 at, {_KEYS}; mad.wide.u32 at, slot, 8, at;",
        f"mov.u64 {found}, {_MAPS}; mad.wide.u32 {found}, slot, {_MAP_SPACING}, {found};",
        "ld.acquire.gpu.global.b64 seen, [at];",
        f"setp.eq.b64 p, seen, key; @p bra {hit};",
        f"setp.eq.b64 p, seen, busy; @p bra {wait};",
        f"setp.ne.b64 p, seen, 0; @p bra {taken};",
        f"elect.sync _|p, -1; @!p bra {wait};",
        f"atom.relaxed.gpu.global.cas.b64 seen, [at], 0, busy; setp.ne.b64 p, seen, 0; @p bra {wait};",
        f"cvta.global.u64 seen, {_MAPS}; tensormap.replace.tile.global_address.global.b1024.b64 [{found}], seen;",
        *_fill_map(found, stride, extent, width, rows),
        "fence.proxy.tensormap::generic.release.gpu; st.release.gpu.global.b64 [at], key;",
        f"{wait}: bar.warp.sync -1; bra {look};",
        f"{taken}: add.u32 slot, slot, 1; and.b32 slot, slot, {(1 << _TABLE_BITS) - 1};",
        f"sub.u32 tries, tries, 1; setp.ne.b32 p, tries, 0; @p bra {look};",
        f"mov.b64 {found}, 0; bra {done};",
        f"{hit}: cvta.global.u64 {found}, {found};",
        f"{acquires}fence.proxy.tensormap::generic.acquire.gpu [{found}], {_MAP_BYTES};",
        # Some versions of the driver's compiler do not wait for the fence by themselves.
        f"{acquires}cp.async.bulk.commit_group; {acquires}cp.async.bulk.wait_group.read 0;",
        f"{done}: }}"]
    for line in lines:
        p.emit(line)


def _fill_map(address: str, stride: str, extent: str, width: int, rows: int) -> list[str]:
    """The table starts as zeros, which mean bytes that are not interleaved, and are padded with zeros."""
    along_axes: dict[str, tuple[int | str, ...]] = {
        "box_dim": (width, rows, 1, 1), "global_dim": (extent, rows, (2 << MAP_AXIS_BITS) - 1, 1 << MAP_AXIS_BITS),
        "global_stride": (stride, 16, 16 << MAP_AXIS_BITS), "element_stride": (1, 1, 1, 1)}
    fields = [("rank", "3"), *[(field, f"{axis}, {value}") for field, values in along_axes.items()
                               for axis, value in enumerate(values)], ("swizzle_mode", str(_SWIZZLE_MODES[width]))]
    return [f"tensormap.replace.tile.{field}.global.b1024.b{64 if field == 'global_stride' else 32} "
            f"[{address}], {value};" for field, value in fields]


def _map_origin(p: KernelText, op: Value) -> None:
    _declare_table(p)
    p.emit(f"cvta.global.u64 {p.define(op)[0]}, {_MAPS};")


def _move_box(p: KernelText, op: Value) -> None:
    map, *coordinates = (p.registers(op.operand(name))[0] for name in ("map", "column", "row", "low", "high"))
    address, guard = p.address(op.operand("address")), p.guard(op.operand("mask"))
    tensor = f"[{map}, {{{', '.join(coordinates)}}}]"
    if op.kind == "load_box":
        signal = p.address(op.operand("signal"))
        p.emit(f"{guard}mbarrier.expect_tx.relaxed.cta.shared::cta.b64 {signal}, {op.attribute('size')};")
        p.emit(f"{guard}cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
               f"{address}, {tensor}, {signal};")
    else:
        p.emit(f"{guard}cp.async.bulk.tensor.4d.global.shared::cta.bulk_group {tensor}, {address};")
        p.emit("cp.async.bulk.commit_group;")


def _wait_boxes(p: KernelText, op: Value) -> None:
    p.emit(f"cp.async.bulk.wait_group{'.read' if op.attribute('until') == 'read' else ''} 0;")


ROLE_INSTRUCTIONS: dict[str, Instruction] = {
    "start_roles": _start_roles, "set_registers": _set_registers, "elect": _elect, "take_turn": _turn,
    "pass_turn": _turn, "init_signal": _signal, "signal": _signal, "signal_after_copies": _signal_after_copies,
    "await_signal": _await_signal, "tensor_map": _tensor_map, "load_box": _move_box, "store_box": _move_box,
    "wait_boxes": _wait_boxes, "map_origin": _map_origin,
}
