"""The word of each instruction, after the Arm Architecture Reference Manual.

A row is found by the mnemonic and the kinds of the operands. It has the word with all operand fields zero, and for
each operand the function that gives its field. Instructions that differ only in some opcode bits are one family:

    _family("d:{0} n:{0} m:{0}", {"w": 0, "x": 1 << 31}, add=0x0B000000, sub=0x4B000000)

makes four rows. Each operand is `field:kind`. Each variant gives the kinds that fill `{0}` and `{1}`, and the bits
that it flips. So `add x1, x2, x3` is 0x0B000000 ^ 1 << 31, with 1, 2 and 3 in the fields d, n and m.
"""

from collections.abc import Callable
from typing import NamedTuple

from kathpy.backends.arm64.operands import (
    Keyword,
    Lane,
    Memory,
    Shift,
    Table,
    bit_pattern,
    is_addend,
    is_offset,
    is_pair_offset,
    is_scaled_offset,
)
from kathpy.backends.machine.records import Register

Field = Callable[..., int]  # of the operand, and the bits of an element of the variant's first kind

CONDITIONS = ("eq", "ne", "hs", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le")  # opposites in pairs
BARRIERS = {"ishld": 9, "ish": 11}
PREFETCHES = {"pldl1keep": 0, "pldl2keep": 2}
SHIFTS = ("lsl", "lsr", "asr")
_ELEMENT_BITS = {"b": 8, "h": 16, "s": 32, "w": 32, "d": 64, "x": 64, "q": 128}


class Row(NamedTuple):
    word: int
    fields: tuple[Field, ...]
    bits: int


ROWS: dict[tuple[str, ...], Row] = {}


def _unsigned(number: int, bits: int) -> int:
    assert 0 <= number < 1 << bits, f"{number} does not fit in {bits} bits"
    return number


def _signed(number: int, bits: int) -> int:
    return _unsigned(number + (1 << bits - 1), bits) ^ 1 << bits - 1


def _addend(number: int, bits: int) -> int:
    assert is_addend(number)
    return number << 10 if number < 1 << 12 else 1 << 22 | number >> 12 << 10


def _pattern(number: int, bits: int) -> int:
    fields = bit_pattern(number, bits)
    assert fields is not None
    return fields << 10


def _selector(lane: Lane, bits: int) -> int:
    """The lowest set bit tells the size of a lane, and those above it which one."""
    return _unsigned((2 * lane.lane + 1) * bits // 8, 5) << 16


def _factor(lane: Lane, bits: int) -> int:
    """The lane by which all are multiplied, counted in words."""
    high, low = divmod(_unsigned(lane.lane * bits // 32, 2), 2)
    return high << 11 | low << 21 | lane.vector.number << 16


def _offset(memory: Memory, bits: int) -> int:
    """Assemblers prefer the scaled form, and turn `ldr` into `ldur` where only that fits."""
    offset, size = memory.offset, bits // 8
    assert isinstance(offset, int) and is_offset(offset, size)
    field = 1 << 24 | offset // size << 10 if is_scaled_offset(offset, size) else _signed(offset, 9) << 12
    return field | memory.base.number << 5


def _indexed(memory: Memory, bits: int) -> int:
    assert isinstance(memory.offset, Register) and 8 << memory.shift in (8, bits)
    return memory.offset.number << 16 | bool(memory.shift) << 12 | memory.base.number << 5


def _pair_step(offset: int, bits: int) -> int:
    assert is_pair_offset(offset, bits // 8)
    return _signed(offset * 8 // bits, 7) << 15


def _base(memory: Memory, bits: int) -> int:
    assert memory.offset == 0
    return memory.base.number << 5


def _table(table: Table, bits: int) -> int:
    return table.vector.number << 5


def _shifted(shift: Shift, bits: int) -> int:
    return SHIFTS.index(shift.name) << 22 | _unsigned(shift.amount, bits.bit_length() - 1) << 10


def _condition(keyword: Keyword, bits: int) -> int:
    return CONDITIONS.index(keyword.word) << 12


FIELDS: dict[str, Field] = {
    "d": lambda register, bits: register.number,
    "n": lambda register, bits: register.number << 5,
    "a": lambda register, bits: register.number << 10,
    "m": lambda register, bits: register.number << 16,
    "next": lambda register, bits: 0,  # the one after an even register
    "n_and_m": lambda register, bits: register.number << 5 | register.number << 16,
    "table": _table,
    "from_lane": lambda lane, bits: _selector(lane, bits) | lane.vector.number << 5,
    "to_lane": lambda lane, bits: _selector(lane, bits) | lane.vector.number,
    "second_lane": lambda lane, bits: _unsigned(lane.lane * bits // 8, 4) << 11 | lane.vector.number << 5,
    "factor": _factor,
    "addend": _addend,
    "pattern": _pattern,
    "halfword": lambda number, bits: _unsigned(number, 16) << 5,
    "which_halfword": lambda shift, bits: range(0, bits, 16).index(shift.amount) << 21,
    "byte": lambda number, bits: _unsigned(number, 8) >> 5 << 16 | (number & 31) << 5,
    "which_byte": lambda shift, bits: range(0, bits, 8).index(shift.amount) << 13,
    "shifted": _shifted,
    "left": lambda count, bits: -count % bits << 16 | _unsigned(bits - 1 - count, 6) << 10,
    "right": lambda count, bits: _unsigned(count, 6) << 16 | bits - 1 << 10,
    "lanes_left": lambda count, bits: bits + range(bits).index(count) << 16,
    "lanes_right": lambda count, bits: 2 * bits - 1 - range(bits).index(count - 1) << 16,
    "whole_lane": lambda count, bits: (bits,).index(count),
    "position": lambda number, bits: _unsigned(number, 4) << 11,
    "condition": _condition,
    "opposite": lambda keyword, bits: _condition(keyword, bits) ^ 1 << 12,
    "barrier": lambda keyword, bits: BARRIERS[keyword.word] << 8,
    "prefetch": lambda keyword, bits: PREFETCHES[keyword.word],
    "hint": lambda number, bits: _unsigned(number, 7) << 5,
    "fpcr": lambda keyword, bits: ("fpcr",).index(keyword.word),
    "base": _base,
    "offset": _offset,
    "indexed": _indexed,
    "pair": lambda memory, bits: _pair_step(memory.offset, bits) | memory.base.number << 5,
    "pair_step": _pair_step,
    # The encoder has turned these into distances, in bytes or in pages.
    "near": lambda distance, bits: _signed(distance // 4, 19) << 5,
    "far": lambda distance, bits: _signed(distance // 4, 26),
    "pages": lambda distance, bits: _signed(distance, 21) >> 2 << 5 | (distance & 3) << 29,
}


def _family(operands: str, variants: dict[str, int], **words: int) -> None:
    names = [operand.partition(":") for operand in operands.split()]
    fields = tuple(FIELDS[name] for name, _, _ in names)
    pattern = " ".join(kind for _, _, kind in names)
    for variant, flipped in variants.items():
        kinds = variant.split()
        signature, bits = pattern.format(*kinds).split(), _ELEMENT_BITS[kinds[0][-1]]
        for mnemonic, word in words.items():
            ROWS[(mnemonic, *signature)] = Row(word ^ flipped, fields, bits)


_ONE, _TWO, _THREE = "d:{0} n:{0}", "d:{0} n:{0} m:{0}", "d:{0} n:{0} m:{0} a:{0}"
_ONLY = {"x": 0}

# General registers

_GENERAL = {"w": 0, "x": 1 << 31}
_BIT_FIELD = {"w": 0, "x": 1 << 31 | 1 << 22}
_SHIFTABLE = {"add": 0x0B000000, "sub": 0x4B000000, "and": 0x0A000000, "orr": 0x2A000000, "eor": 0x4A000000}
_family(_TWO, _GENERAL, **_SHIFTABLE, mul=0x1B007C00, udiv=0x1AC00800, sdiv=0x1AC00C00, lsl=0x1AC02000, lsr=0x1AC02400,
        asr=0x1AC02800)
_family(_TWO + " shifted:shift", _GENERAL, **_SHIFTABLE)
_family(_TWO, _ONLY, umulh=0x9BC07C00)
_family("d:x n:w m:w", _ONLY, umull=0x9BA07C00)
_family(_THREE, _GENERAL, madd=0x1B000000, msub=0x1B008000)
_family("d:{0} m:{0}", _GENERAL, mov=0x2A0003E0, mvn=0x2A2003E0, neg=0x4B0003E0)
_family("d:{0} n:{1}", {"x sp": 0}, mov=0x91000000)
_family(_ONE, _GENERAL, clz=0x5AC01000)
_family("d:{1} n:{0}", {"w w": 0, "w x": _BIT_FIELD["x"]}, sxtb=0x13001C00, sxth=0x13003C00)
_family("d:x n:w", _ONLY, sxtw=0x93407C00)
_family(_ONE + " addend:#", _GENERAL, add=0x11000000, sub=0x51000000)
_family("d:sp n:{1} addend:#", {"x sp": 0, "x x": 0}, sub=0xD1000000)
_family(_ONE + " pattern:#", _GENERAL, **{"and": 0x12000000}, orr=0x32000000, eor=0x52000000)
_family(_ONE + " left:#", _BIT_FIELD, lsl=0x53000000)
_family(_ONE + " right:#", _BIT_FIELD, lsr=0x53000000, asr=0x13000000)
for _operands in "d:{0} halfword:#", "d:{0} halfword:# which_halfword:shift":
    _family(_operands, _GENERAL, movn=0x12800000, movz=0x52800000, movk=0x72800000)
_family("n:{0} m:{0}", _GENERAL, cmp=0x6B00001F)
_family("n:{0} addend:#", _GENERAL, cmp=0x7100001F, cmn=0x3100001F)
_family(_TWO + " condition:keyword", _GENERAL, csel=0x1A800000, csinv=0x5A800000, csneg=0x5A800400)
_family("d:{0} opposite:keyword", _GENERAL, cset=0x1A9F07E0)

# Control

_family("far:#", _ONLY, b=0x14000000, bl=0x94000000)
_family("near:#", _ONLY, **{f"b.{name}": 0x54000000 | code for code, name in enumerate(CONDITIONS)})
_family("d:{0} near:#", _GENERAL, cbz=0x34000000, cbnz=0x35000000)
_family("n:x", _ONLY, br=0xD61F0000, blr=0xD63F0000)
_family("d:x pages:#", _ONLY, adrp=0x90000000)
_family("", _ONLY, ret=0xD65F03C0, nop=0xD503201F, isb=0xD5033FDF)
_family("halfword:#", _ONLY, svc=0xD4000001)
_family("hint:#", _ONLY, hint=0xD503201F)
_family("barrier:keyword", _ONLY, dmb=0xD50330BF)
_family("d:x fpcr:keyword", _ONLY, mrs=0xD53B4400)
_family("fpcr:keyword d:x", _ONLY, msr=0xD51B4400)

# Memory. The first kind of a variant is the size of the access.

_LOAD = 1 << 22
_WHOLE = {"w w": 2 << 30, "x x": 3 << 30, "b b": 0x04000000, "h h": 0x44000000, "s s": 0x84000000, "d d": 0xC4000000,
          "q q": 0x04800000}
_PAIRED = {"x": 1 << 31, "s": 0x04000000, "d": 0x44000000, "q": 0x84000000}
for _address, _word in {"offset:[#]": 0x38000000, "indexed:[x]": 0x38206800}.items():
    _family("d:{1} " + _address, _WHOLE, str=_word, ldr=_word | _LOAD)
    _family("d:{1} " + _address, {"b w": 0}, strb=_word, ldrb=_word | _LOAD, ldrsb=_word | 3 << 22)
    _family("d:{1} " + _address, {"h w": 1 << 30}, strh=_word, ldrh=_word | _LOAD, ldrsh=_word | 3 << 22)
    _family("prefetch:keyword " + _address, {"x": 3 << 30}, prfm=_word | 2 << 22)
for _address, _word in {"pair:[#]": 0x29000000, "pair:[#]!": 0x29800000, "base:[#] pair_step:#": 0x28800000}.items():
    _family("d:{0} a:{0} " + _address, _PAIRED, stp=_word, ldp=_word | _LOAD)

_UPDATES = ("ldadd", "ldclr", "ldeor", "ldset", "ldsmax", "ldsmin", "ldumax", "ldumin", "swp")
for _size, _variants in {"b": {"w": 0}, "h": {"w": 1 << 30}, "": {"w": 2 << 30, "x": 3 << 30}}.items():
    _family("d:{0} base:[#]", _variants, **{f"ldxr{_size}": 0x085F7C00, f"ldaxr{_size}": 0x085FFC00})
    _family("m:w d:{0} base:[#]", _variants, **{f"stxr{_size}": 0x08007C00, f"stlxr{_size}": 0x0800FC00})
    for _order in "", "a", "l", "al":
        _acquires, _releases = "a" in _order, "l" in _order
        _words = {f"cas{_order}{_size}": 0x08A07C00 | _acquires << 22 | _releases << 15}
        if not _size:
            _words |= {name + _order: 0x38200000 | _acquires << 23 | _releases << 22 | code << 12
                       for code, name in enumerate(_UPDATES)}
        _family("m:{0} d:{0} base:[#]", _variants, **_words)
_family("d:x a:x base:[#]", _ONLY, ldxp=0xC87F0000, ldaxp=0xC87F8000)
_family("m:w d:x a:x base:[#]", _ONLY, stxp=0xC8200000, stlxp=0xC8208000)
_family("m:x next:x d:x next:x base:[#]", _ONLY, casp=0x48207C00, caspa=0x48607C00, caspl=0x4820FC00, caspal=0x4860FC00)

# Scalar floats

_FLOAT = {"s": 0, "d": 1 << 22, "h": 3 << 22}
_WITH_GENERAL = {f"{letter} {general}": _FLOAT[letter] | _GENERAL[general] for letter in "sd" for general in _GENERAL}
_SAME_SIZE = {variant: _WITH_GENERAL[variant] for variant in ("s w", "d x")}
_family(_TWO, _FLOAT, fmul=0x1E200800, fdiv=0x1E201800, fadd=0x1E202800, fsub=0x1E203800, fmax=0x1E204800,
        fmin=0x1E205800, fmaxnm=0x1E206800, fminnm=0x1E207800)
_family(_ONE, _FLOAT, fabs=0x1E20C000, fneg=0x1E214000, fsqrt=0x1E21C000, frintn=0x1E244000, frintp=0x1E24C000,
        frintm=0x1E254000, frintz=0x1E25C000)
_family(_THREE, _FLOAT, fmadd=0x1F000000, fmsub=0x1F008000, fnmadd=0x1F200000, fnmsub=0x1F208000)
_family("n:{0} m:{0}", _FLOAT, fcmp=0x1E202000)
_family(_TWO + " condition:keyword", _FLOAT, fcsel=0x1E200C00)
_family("d:{0} n:{1}", {f"{result} {source}": _FLOAT[source] | _FLOAT[result] >> 7
                        for result in _FLOAT for source in _FLOAT if result != source}, fcvt=0x1E224000)
_family("d:h n:s", _ONLY, bfcvt=0x1E634000)
_family("d:{0} n:{1}", _WITH_GENERAL, scvtf=0x1E220000, ucvtf=0x1E230000)
_family("d:{1} n:{0}", _WITH_GENERAL, fcvtzs=0x1E380000, fcvtzu=0x1E390000)
_family("d:{0} n:{1}", _SAME_SIZE, fmov=0x1E270000)
_family("d:{1} n:{0}", _SAME_SIZE, fmov=0x1E260000)

# Vectors of integers

_Q = 1 << 30  # all 16 bytes
_BYTES = {"8b": 0, "16b": _Q}
_SHORT_LANES = {**_BYTES, "4h": 1 << 22, "8h": _Q | 1 << 22, "2s": 2 << 22, "4s": _Q | 2 << 22}
_LANES = {**_SHORT_LANES, "2d": _Q | 3 << 22}
_WIDTHS = {view: bits & _Q for view, bits in _LANES.items()}  # where another field tells the size of a lane
_DOUBLED = {"8b 8h": 0, "4h 4s": 1 << 22, "2s 2d": 2 << 22}
_family(_TWO, _BYTES, **{"and": 0x0E201C00}, bic=0x0E601C00, orr=0x0EA01C00, eor=0x2E201C00, bsl=0x2E601C00,
        bit=0x2EA01C00, bif=0x2EE01C00)
_family(_ONE, _BYTES, mvn=0x2E205800, cnt=0x0E205800)
_family("d:{0} n_and_m:{0}", _BYTES, mov=0x0EA01C00)
_family(_TWO, _LANES, add=0x0E208400, sub=0x2E208400, cmeq=0x2E208C00, cmgt=0x0E203400, cmge=0x0E203C00,
        cmhi=0x2E203400, cmhs=0x2E203C00, sshl=0x0E204400, ushl=0x2E204400, uzp1=0x0E001800, trn1=0x0E002800,
        zip1=0x0E003800, uzp2=0x0E005800, trn2=0x0E006800, zip2=0x0E007800)
_family(_TWO, _SHORT_LANES, mul=0x0E209C00, mla=0x0E209400, mls=0x2E209400, smax=0x0E206400, smin=0x0E206C00,
        umax=0x2E206400, umin=0x2E206C00, umaxp=0x2E20A400)
_family(_ONE, _LANES, abs=0x0E20B800, neg=0x2E20B800)
_family(_ONE, _SHORT_LANES, clz=0x2E204800, rev64=0x0E200800)
_family("d:{1} n:{0}", {"16b 8h": _Q, "8h 4s": _Q | 1 << 22, "4s 2d": _Q | 2 << 22}, uaddlp=0x2E202800)
_family("d:b n:{0}", _BYTES, addv=0x0E31B800)
_family(_ONE + " lanes_left:#", _WIDTHS, shl=0x0F005400)
_family(_ONE + " lanes_right:#", _WIDTHS, sshr=0x0F000400, ushr=0x2F000400)
_family("d:{0} n:{1}", _DOUBLED, xtn=0x0E212800, sqxtn=0x0E214800, uqxtn=0x2E214800)
_family("d:{1} n:{0}", {"8b 8h": 8 << 16, "4h 4s": 16 << 16, "2s 2d": 32 << 16}, sxtl=0x0F00A400, uxtl=0x2F00A400)
_family("d:{1} n:{0} whole_lane:#", _DOUBLED, shll=0x2E213800)
_family("d:2d n:2s m:2s", _ONLY, umull=0x2EA0C000)
_family("d:2d n:4s m:4s", _ONLY, umull2=0x6EA0C000)
_family("d:{0} byte:#", {"16b": 0}, movi=0x4F00E400)
_family("d:{0} byte:# which_byte:shift", {"4s": 0}, movi=0x4F000400, mvni=0x6F000400)

# Vectors of floats

_FLOAT_LANES = {"2s": 0, "4s": _Q, "2d": _Q | 1 << 22}
_family(_TWO, {**_FLOAT_LANES, "4h": 0x60C000, "8h": _Q | 0x60C000}, fmaxnm=0x0E20C400, fminnm=0x0EA0C400,
        fmla=0x0E20CC00, fmls=0x0EA0CC00, fadd=0x0E20D400, fsub=0x0EA0D400, fmul=0x2E20DC00, fdiv=0x2E20FC00,
        fcmeq=0x0E20E400, fcmge=0x2E20E400, fcmgt=0x2EA0E400, fmax=0x0E20F400, fmin=0x0EA0F400)
_family(_ONE, {**_FLOAT_LANES, "4h": 0x580000, "8h": _Q | 0x580000}, fabs=0x0EA0F800, fneg=0x2EA0F800,
        fsqrt=0x2EA1F800, frintn=0x0E218800, frintm=0x0E219800, frintp=0x0EA18800, frintz=0x0EA19800)
_family(_ONE, _FLOAT_LANES, scvtf=0x0E21D800, ucvtf=0x2E21D800, fcvtzs=0x0EA1B800, fcvtzu=0x2EA1B800)
_family("d:{1} n:{0}", {"4h 4s": 0, "2s 2d": 1 << 22}, fcvtl=0x0E217800)
_family("d:{0} n:{1}", {"4h 4s": 0, "2s 2d": 1 << 22}, fcvtn=0x0E216800)
_family("d:4h n:4s", _ONLY, bfcvtn=0x0EA16800)

# Products by one lane, and of several narrow numbers in each

_WORDS = {"2s s": 0, "4s s": _Q}
_QUADS, _PAIRS = {"2s 8b": 0, "4s 16b": _Q}, {"2s 4h": 0, "4s 8h": _Q}
_family(_ONE + " factor:{1}[]", {**_WORDS, "2d d": _Q | 1 << 22}, fmla=0x0F801000, fmls=0x0F805000, fmul=0x0F809000)
_family(_ONE + " factor:{1}[]", _WORDS, mla=0x2F800000, mls=0x2F804000, mul=0x0F808000)
_family("d:{0} n:{1} m:{1}", _QUADS, sdot=0x0E809400)
_family("d:{0} n:{1} factor:4b[]", _QUADS, sdot=0x0F80E000)
_family("d:{0} n:{1} m:{1}", _PAIRS, bfdot=0x2E40FC00)
_family("d:{0} n:{1} factor:2h[]", _PAIRS, bfdot=0x0F40F000)
_family("d:4s n:16b m:16b", _ONLY, smmla=0x4E80A400)
_family("d:4s n:8h m:8h", _ONLY, bfmmla=0x6E40EC00)

# Moving lanes

_HOLDERS = {"b w": 0, "h w": 0, "s w": 0, "d x": 0}
_SCALARS = dict.fromkeys("bhsd", 0)
_family("d:{0} n:{1}", {"16b w": 1 << 16, "8h w": 2 << 16, "4s w": 4 << 16, "2d x": 8 << 16}, dup=0x4E000C00)
_family("d:{0} from_lane:{1}[]", {f"{view} {view[-1]}": bits for view, bits in _WIDTHS.items()}, dup=0x0E000400)
_family("d:{0} from_lane:{0}[]", _SCALARS, dup=0x5E000400)
_family("d:{1} from_lane:{0}[]", {**_HOLDERS, "d x": _Q}, umov=0x0E003C00)
_family("to_lane:{0}[] n:{1}", _HOLDERS, ins=0x4E001C00)
_family("to_lane:{0}[] second_lane:{0}[]", _SCALARS, ins=0x6E000400)
_family(_TWO + " position:#", _BYTES, ext=0x2E000000)
_family("d:{0} table:table m:{0}", _BYTES, tbl=0x0E000000, tbx=0x0E001000)
