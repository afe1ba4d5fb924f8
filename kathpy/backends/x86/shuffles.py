"""Ops that move lanes. Every permutation is one of 32-bit words, matched against what instructions can do.

Most instructions repeat one pattern in each 16-byte block; the few that cross blocks are slower, and tried later.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from kathpy.backends.machine.code import Form, Temp
from kathpy.backends.x86.forms import VIEWS, handles, register_size, sized
from kathpy.backends.x86.scalars import to_general, to_vector
from kathpy.backends.x86.selector import X86Selector
from kathpy.backends.x86.vectors import masked_blend, spread_flag
from kathpy.bir.ir import Value
from kathpy.bir.types import Type

Words = list[int]  # for each word of the result, its source among the words of one vector and then another


def _has_data(level: object, result: Type, operand: Type) -> bool:
    return result.bits > 1


def _packed(fields: Iterable[int], bits: int) -> int:
    return sum(field % (1 << bits) << bits * index for index, field in enumerate(fields))


def _in_each_block(words: Words) -> Words | None:
    """The pattern that all blocks share, if each reads only its own block: 0 to 3 of the first source, then 4 to 7."""
    count = len(words)
    if any(word % count > 3 for word in words[:4]) or any(word != words[at % 4] + at // 4 * 4
                                                          for at, word in enumerate(words)):
        return None
    return [word % 4 + 4 * (word >= count) for word in words[:4]]


def _in_units(words: Words, unit: int) -> Words | None:
    """The same permutation of units of several words, if they stay whole."""
    units = [word // unit for word in words[::unit]]
    return units if all(word == units[at // unit] * unit + at % unit for at, word in enumerate(words)) else None


def _rearrange(s: X86Selector, a: Temp, words: Words) -> Temp:
    count, size = len(words), 4 * len(words)
    if words == list(range(count)):
        return a
    if pattern := _in_each_block(words):
        return s.unary("pshufd ${imm},", size, a, _packed(pattern, 2))
    if not any(words):
        return s.unary("broadcastss", size, a, source_size=16)
    if count == 8 and (pairs := _in_units(words, 2)):
        return s.unary("permpd ${imm},", size, a, _packed(pairs, 2))
    if count == 16 and (blocks := _in_units(words, 4)):
        return s.binary("shuff32x4 ${imm},", size, a, a, _packed(blocks, 2))
    return s.binary("permps", size, s.words(words), a)


def _blend(s: X86Selector, a: Temp, b: Temp, from_b: Sequence[bool]) -> Temp:
    size, bits = 4 * len(from_b), _packed(from_b, 1)
    if s.isa.has_masks:
        return s.emit(masked_blend("ps", size), s.vector(size), s.mask_bits(bits), b, a)
    return s.binary("blendps ${imm},", size, a, b, bits)


def _join(s: X86Selector, size: int, low: Temp, high: Temp) -> Temp:
    if size == 16:
        return s.binary("unpcklpd", 16, low, high)
    name = "insertf64x4" if size == 64 else "insertf32x4" if s.isa.has_masks else "insertf128"
    form = s.isa.plain(f"{name} $1, {{b.{VIEWS[size // 2]}}}, {{a.r}}, {{out.r}}", size)
    return s.emit(form, s.vector(size), low, high)


def _one_instruction(s: X86Selector, a: Temp, b: Temp, words: Words) -> Temp | None:
    """Where the first word comes from `a`."""
    count, size = len(words), 4 * len(words)
    if pattern := _in_each_block(words):
        if pattern in ([0, 4, 1, 5], [2, 6, 3, 7]):
            return s.binary("unpckhps" if pattern[0] else "unpcklps", size, a, b)
        if pattern[1] < 4 <= min(pattern[2:]):
            return s.binary("shufps ${imm},", size, a, b, _packed(pattern, 2))
        if s.isa.v and pattern == list(range(pattern[0], pattern[0] + 4)):
            return s.binary("palignr ${imm},", size, b, a, 4 * pattern[0])
    if s.isa.v and all(word % count == at for at, word in enumerate(words)):
        return _blend(s, a, b, [word >= count for word in words])
    if count > 4 and words == [*range(count // 2), *range(count, count + count // 2)]:
        return _join(s, size, a, b)
    if blocks := _in_units(words, 4):
        if not s.isa.has_masks:
            return s.binary("perm2f128 ${imm},", size, a, b, _packed(blocks, 4))
        half = len(blocks) // 2
        if max(blocks[:half]) < len(blocks) <= min(blocks[half:]):
            return s.binary("shuff32x4 ${imm},", size, a, b, _packed(blocks, half))
    if s.isa.has_masks and words == list(range(words[0], words[0] + count)):
        return s.binary("alignd ${imm},", size, b, a, words[0])
    return None


@cache
def _from_two_tables(size: int) -> Form:
    return sized("vpermt2ps {b.r}, {c.r}, {out.r}", size, overwrites="a", memory="b",
                 variants=[sized("vpermi2ps {b.r}, {a.r}, {out.r}", size, overwrites="c", memory="b")])


def _gatherings(words: Words) -> Iterable[Words]:
    """Results of one instruction that may hold all the words wanted, in some order."""
    count, wanted = len(words), set(words)
    yield [at + count * (at + count in wanted) for at in range(count)]
    first, second = (sorted({word % 4 for word in wanted if word // count == source}) for source in (0, 1))
    yield [block + word for block in range(0, count, 4)
           for word in (first[0], first[-1], count + second[0], count + second[-1])]
    if count == 8:
        yield [word // 4 * 4 + at for word in (min(wanted), max(wanted)) for at in range(4)]


def shuffle(s: X86Selector, a: Temp, b: Temp, words: Words) -> Temp:
    count = len(words)
    if words[0] >= count:
        a, b, words = b, a, [word ^ count for word in words]
    if a is b or max(words) < count:
        return _rearrange(s, a, [word % count for word in words])
    if result := _one_instruction(s, a, b, words):
        return result
    if s.isa.has_masks:
        return s.emit(_from_two_tables(4 * count), s.vector(4 * count), a, b, s.words(words))
    for gathered in list(_gatherings(words))[not s.isa.v:]:
        if set(gathered).issuperset(words):
            return _rearrange(s, shuffle(s, a, b, gathered), [gathered.index(word) for word in words])
    if not s.isa.v:
        low, high = (shuffle(s, a, b, [x, x, y, y]) for x, y in (words[:2], words[2:]))
        return shuffle(s, low, high, [0, 2, 4, 6])
    a, b = (_rearrange(s, source, [word % count if word // count == which else at for at, word in enumerate(words)])
            for which, source in enumerate((a, b)))
    return _blend(s, a, b, [word >= count for word in words])


def _as_words(type: Type, lanes: Sequence[int]) -> Words:
    if type.bits == 64:
        return [2 * lane + half for lane in lanes for half in (0, 1)]
    if type.count > 2:
        return list(lanes)
    first, second = (lane + 2 * (lane >= 2) for lane in lanes)
    return [first, second, first ^ 1, second ^ 1]


@handles("permute", where=_has_data)
def _permute(s: X86Selector, op: Value) -> Temp:
    return shuffle(s, s.get(op.left), s.get(op.right), _as_words(op.type, op.attribute("lanes")))


@handles("permute_by", where=lambda level, result, operand: result.bits == 32 and result.count == 16)
def _permute_by(s: X86Selector, op: Value) -> Temp:
    """It serves gathers of near indices. Those of eight lanes are no faster so than by loads."""
    return s.binary("permps", register_size(op.type), s.get(op.indices), s.get(op.source))


@handles("iota")
def _iota(s: X86Selector, op: Value) -> Temp:
    return s.words(range(max(op.type.count, 4)))


@handles("splat")
def _splat(s: X86Selector, op: Value) -> Temp:
    (scalar,), bits, size = op.args, op.type.bits, register_size(op.type)
    name = "broadcastss" if bits < 64 else "movddup" if size == 16 else "broadcastsd"
    if s.isa.v and scalar.kind == "load" and s.is_movable_load(scalar):
        return s.compute(s.isa.unary(name, size, 16), s.vector(size), op.args)
    lane = spread_flag(s, scalar) if bits == 1 else s.get(scalar)
    if s.isa.has_masks and bits == 1:
        return lane
    if s.isa.has_masks and op.type.is_int:
        template = "pbroadcastq {a.q}, {out.r}" if bits == 64 else "pbroadcastd {a.l}, {out.r}"
        return s.emit(s.isa.plain(template, size), s.vector(size), lane)
    if op.type.is_int and bits > 1:
        lane = to_vector(s, lane, bits)
    if s.isa.v:
        return s.unary(name, size, lane, source_size=16)
    return s.unary("pshufd ${imm},", 16, lane, 0x44 if bits == 64 else 0)


@handles("extract", where=_has_data)
def _extract(s: X86Selector, op: Value) -> Temp:
    block, word = divmod(op.lane * op.type.bits // 32, 4)
    lane = s.block_of(s.get(op.source), register_size(op.source.type), block)
    if word:
        lane = s.unary("pshufd ${imm},", 16, lane, _packed([word, word + 1] * 2, 2))
    return lane if op.type.is_float else to_general(s, lane, op.type.bits)


@handles("insert", where=_has_data)
def _insert(s: X86Selector, op: Value) -> Temp:
    count = op.type.count
    spread = s.select(Value("splat", op.type, (op.value,)))
    lanes = [lane + count * (lane == op.lane) for lane in range(count)]
    return shuffle(s, s.get(op.source), spread, _as_words(op.type, lanes))


@handles("half", where=_has_data)
def _half(s: X86Selector, op: Value) -> Temp:
    vector, size, which = s.get(op.source), register_size(op.source.type), op.attribute("which")
    if which and size == 64:
        return s.emit(s.isa.plain("extractf64x4 $1, {a.z}, {out.y}"), s.vector(32), vector)
    return s.unary("pshufd $238,", 16, vector) if which and size == 16 else s.block_of(vector, size, which)


@handles("concat", where=_has_data)
def _concat(s: X86Selector, op: Value) -> Temp:
    return _join(s, register_size(op.type), s.get(op.operand("low")), s.get(op.operand("high")))
