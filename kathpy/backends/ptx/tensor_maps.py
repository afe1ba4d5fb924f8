"""The tensor maps that TMA needs. A kernel makes its own, so a launch passes nothing for them.

They lie in a table of the module, by a hash of what they describe, and never change once made: the first program to
need one makes it, and all later ones find it.

The copy engine reads a map through a cache of its own. So whoever makes one runs a release fence, and every program
that uses it an acquire fence, even in a later launch: see "Usage of a Modified Tensor Map" in the CUDA programming
guide. That fence holds up the engine, so only the warp that copies runs it, and only when it meets another map.
"""

from kathpy.backends.ptx.architectures import TENSOR_MAPS
from kathpy.backends.ptx.text import KernelText
from kathpy.bir.ir import Value
from kathpy.bir.ops.threads import MAP_AXIS_BITS
from kathpy.bir.types import I64

_MAPS, _KEYS = "kathpy$maps", "kathpy$keys"
_MAP_BYTES, _MAP_SPACING = 128, 256
_TABLE_BITS, _PROBES = 8, 4
_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_SWIZZLE_MODES = {32: 1, 64: 2, 128: 3}


def _settings() -> str:
    """The table starts as zeros, which mean bytes that are not interleaved, and are padded with zeros."""
    along_axes: dict[str, tuple[int | str, ...]] = {
        "box_dim": ("{width}", "{rows}", 1, 1),
        "global_dim": ("{extent}", "{rows}", (2 << MAP_AXIS_BITS) - 1, 1 << MAP_AXIS_BITS),
        "global_stride": ("{stride}", 16, 16 << MAP_AXIS_BITS),
        "element_stride": (1, 1, 1, 1)}
    fields = [(field, f"{axis}, {value}") for field, values in along_axes.items() for axis, value in enumerate(values)]
    return "\n".join(f"tensormap.replace.tile.{field}.global.b1024.b{64 if field == 'global_stride' else 32} "
                     f"[{{out}}], {value};" for field, value in [("rank", 3), *fields, ("swizzle_mode", "{swizzle}")])


# A key is the stride, with the other numbers above it. Its lowest bit is set while the map is being made.
# Some versions of the driver's compiler do not wait for the acquire fence by themselves; the last line makes them.
_LOOK_UP = f"""{{{{ .reg .b64 key, busy, seen, at; .reg .b32 slot, tries; .reg .pred p;
    cvt.u64.u32 key, {{extent}}; shl.b64 key, key, 32; or.b64 key, key, {{stride}};
    or.b64 key, key, {{shape}}; or.b64 busy, key, 1;
    setp.eq.b64 p, key, {{latest}}; @p bra done; mov.b64 {{latest}}, key;
    mul.lo.u64 at, key, {_GOLDEN_RATIO:#x}; shr.u64 at, at, {64 - _TABLE_BITS}; cvt.u32.u64 slot, at;
    mov.b32 tries, {_PROBES};
look: mov.u64 at, {_KEYS}; mad.wide.u32 at, slot, 8, at;
    mov.u64 {{out}}, {_MAPS}; mad.wide.u32 {{out}}, slot, {_MAP_SPACING}, {{out}};
    ld.acquire.gpu.global.b64 seen, [at];
    setp.eq.b64 p, seen, key; @p bra found;
    setp.eq.b64 p, seen, busy; @p bra again;
    setp.ne.b64 p, seen, 0; @p bra taken;
    elect.sync _|p, -1; @!p bra again;
    atom.relaxed.gpu.global.cas.b64 seen, [at], 0, busy; setp.ne.b64 p, seen, 0; @p bra again;
    cvta.global.u64 seen, {_MAPS}; tensormap.replace.tile.global_address.global.b1024.b64 [{{out}}], seen;
    {_settings()}
    fence.proxy.tensormap::generic.release.gpu; st.release.gpu.global.b64 [at], key;
again: bar.warp.sync -1; bra look;
taken: add.u32 slot, slot, 1; and.b32 slot, slot, {(1 << _TABLE_BITS) - 1};
    sub.u32 tries, tries, 1; setp.ne.b32 p, tries, 0; @p bra look;
    mov.b64 {{out}}, 0; bra done;
found: cvta.global.u64 {{out}}, {{out}};
    {{mask}}fence.proxy.tensormap::generic.acquire.gpu [{{out}}], {_MAP_BYTES};
    {{mask}}cp.async.bulk.commit_group; {{mask}}cp.async.bulk.wait_group.read 0;
done: }}}}"""


def _declare_table(p: KernelText) -> None:
    p.module.require_version(TENSOR_MAPS)
    p.module.declarations[_MAPS] = f".global .align {_MAP_SPACING} .b8 {_MAPS}[{_MAP_SPACING << _TABLE_BITS}];"
    p.module.declarations[_KEYS] = f".global .b64 {_KEYS}[{1 << _TABLE_BITS}];"


def print_tensor_map(p: KernelText, op: Value) -> None:
    _declare_table(p)
    width, rows, (latest,) = op.attribute("width"), op.attribute("rows"), p.fresh(I64)  # the key that it found last
    p.fill(op, _LOOK_UP, shape=width << 40 | rows << 48, swizzle=_SWIZZLE_MODES[width], latest=latest)
    p.lines.insert(0, f"    mov.b64 {latest}, 0; mov.b64 {p.operand(op)}, 0;")


def print_map_origin(p: KernelText, op: Value) -> None:
    _declare_table(p)
    p.fill(op, f"cvta.global.u64 {{out}}, {_MAPS};")
