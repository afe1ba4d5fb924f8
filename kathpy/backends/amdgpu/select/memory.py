"""Select loads, stores, atomics and barriers. A masked access runs with its mask as `exec`."""

from kathpy.backends.amdgpu.isa.lines import ALL_ONES, Line, Register, fixed_line
from kathpy.backends.amdgpu.select.build import Word, Words, is_vector
from kathpy.backends.amdgpu.select.integers import add_long, long_words
from kathpy.backends.amdgpu.select.selector import Selector, selects
from kathpy.backends.amdgpu.services import atomic_name
from kathpy.bir.ir import Value
from kathpy.bir.rules import is_const

_EVERYTHING = "loads", "stores", "lds"
_LARGEST_SHARED_OFFSET = 0xFFFF


def _scalar_base(s: Selector, pointer: Value) -> tuple[Words, Word] | None:
    """A pointer as a base that all lanes share and an unsigned 32-bit offset, if it is such a sum."""
    varying: list[Value] = []
    uniform, pending = [], [pointer]
    while pending and len(varying) < 2:
        term = pending.pop()
        if s.is_uniform(term):
            uniform.append(term)
        elif term.kind in ("ptradd", "add") and s.bound(term) > ALL_ONES:
            pending += reversed(term.args)
        else:
            varying.append(term)
    if not uniform or varying[1:] or (varying and s.bound(varying[0]) > ALL_ONES):
        return None
    base = long_words(s, uniform[0])
    for term in uniform[1:]:
        base = add_long(s, base, long_words(s, term))
    return base, s.word(varying[0]) if varying else 0


def _global_address(s: Selector, pointer: Value) -> tuple[Register, Register | None, int]:
    """The address of each lane, or its offset from the scalar base that follows; and a constant."""
    constant, reach = 0, 1 << s.generation.offset_bits - 1
    while pointer.kind == "ptradd" and pointer.offset.kind == "const":
        pointer, constant = pointer.pointer, constant + pointer.offset.integer
    base, offset = _scalar_base(s, pointer) or (s.words(pointer), None)
    if not -reach <= constant < reach:
        far, constant = constant - constant % reach, constant % reach
        base = add_long(s, base, (far & ALL_ONES, far >> 32 & ALL_ONES))
    if offset is None:
        return s.group(base, s.vectors), None, constant
    return s.in_vector(offset), s.group(base, s.scalars), constant


def _mask(s: Selector, access: Value) -> Word:
    word = s.word(access.operand("mask"))
    return None if word == ALL_ONES else word


def _access(s: Selector, line: Line, mask: Word, other: Words) -> None:
    if line.outs and mask is not None:
        s.partial_write(line, other, mask)
    else:
        s.effect(line, mask=mask, early=s.generation.replays_loads)


def _load_suffix(size: int) -> str:
    return f"u{8 * size}" if size < 4 else f"b{8 * size}"


def _stored(s: Selector, data: Value, size: int) -> tuple[Register, bool]:
    """The registers to store, and whether it is the upper half of one."""
    if size < 4 and data.kind == "and" and is_const(data.right, 256**size - 1):
        data = data.left
    if size == 2 and data.kind == "lshr_by" and data.attr == 16 and is_vector(s.word(data.source)):
        return s.word(data.source), True
    return s.group(s.words(data), s.vectors), False


@selects("load_global")
def load_global(s: Selector, op: Value) -> Register:
    size, volatility, mask = op.attribute("size"), op.policy, _mask(s, op)
    address, base, offset = _global_address(s, op.pointer)
    out = s.new(s.vectors, max(size // 4, 1))
    line = Line(f"global_load_{_load_suffix(size)}", (out,), (address, base),
                s.generation.volatile if volatility else (), offset)
    _access(s, line, mask, s.words(op.operand("other")))
    if volatility:
        s.effect(Line("fence", modifiers=("loads",)))
    return out


@selects("store_global")
def store_global(s: Selector, op: Value) -> None:
    address, base, offset = _global_address(s, op.pointer)
    size = op.attribute("size")
    data, is_high = _stored(s, op.value, size)
    name = "global_store_d16_hi_b16" if is_high else f"global_store_b{8 * size}"
    modifiers = s.generation.volatile if op.policy == "wt" else ()
    s.effect(Line(name, (), (address, data, base), modifiers, offset), mask=_mask(s, op))


@selects("atomic_global cas_global")
def atomic(s: Selector, op: Value) -> Register | None:
    """To release, earlier accesses finish and caches are written back. To acquire, it finishes and they are emptied."""
    generation, order, mask = s.generation, op.sem, _mask(s, op)
    name = atomic_name(op) if op.kind == "atomic_global" else f"global_atomic_cmpswap_b{op.type.bits}"
    address, base, offset = _global_address(s, op.pointer)
    data = s.group(tuple([word for arg in reversed(op.args[1:-1]) for word in s.words(arg)]), s.vectors)
    rules, fence = generation.scopes[op.scope], Line("fence", modifiers=_EVERYTHING)
    if order in ("release", "acq_rel"):
        s.effect(*map(fixed_line, rules.release), fence)
    out = s.new(s.vectors, op.type.bits // 32) if op in s.readers else None
    modifiers = generation.returning * bool(out) + rules.modifiers
    _access(s, Line(name, (out,) if out else (), (address, data, base), modifiers, offset), mask, (0, 0))
    if order in ("acquire", "acq_rel"):
        s.effect(fence, *map(fixed_line, rules.acquire))
    return out


def _shared_address(s: Selector, address: Value) -> tuple[Register, int]:
    """The register and the constant. Buffers lie at constant addresses, so there may be several of those to add."""
    offset = 0
    while address.kind == "add":
        words = [s.word(arg) for arg in address.args]
        position = int(type(words[1]) is int)
        if type(words[position]) is not int or offset + words[position] > _LARGEST_SHARED_OFFSET:
            break
        address, offset = address.args[1 - position], offset + words[position]
    word = s.word(address)
    if type(word) is int and offset + word <= _LARGEST_SHARED_OFFSET:
        word, offset = 0, offset + word
    return s.in_vector(word), offset


@selects("load_shared")
def load_shared(s: Selector, op: Value) -> Register:
    (address, offset), size = _shared_address(s, op.operand("address")), op.attribute("size")
    out = s.new(s.vectors, max(size // 4, 1))
    s.effect(Line(f"ds_load_{_load_suffix(size)}", (out,), (address,), offset=offset))
    return out


@selects("store_shared add_shared")
def store_shared(s: Selector, op: Value) -> None:
    size = 4 if op.kind == "add_shared" else op.attribute("size")
    (address, offset), (data, is_high) = _shared_address(s, op.operand("address")), _stored(s, op.value, size)
    name = "ds_add_u32" if op.kind == "add_shared" else f"ds_store_b{8 * size}{'_d16_hi' * is_high}"
    s.effect(Line(name, (), (address, data), offset=offset), mask=_mask(s, op))


@selects("barrier")
def barrier(s: Selector, op: Value) -> None:
    """The instruction waits for no access by itself. Loads stay in flight only if a later store cannot pass them."""
    queues = ("lds",) if s.generation.accesses_keep_order else _EVERYTHING
    s.effect(Line("fence", modifiers=queues), *map(fixed_line, s.generation.barrier))
