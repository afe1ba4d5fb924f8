"""Select the ops on groups of registers, and those that cross lanes: shuffles and matrix products.

A shuffle by a constant is a DPP modifier where one fits, often on the instruction that reads it. Any
other goes through the LDS crossbar, which touches no memory.
"""

from kathpy.backends.amdgpu.isa.lines import Line, Register
from kathpy.backends.amdgpu.isa.opcodes import FORMATS
from kathpy.backends.amdgpu.select.build import Word, Words, is_vector, words_of
from kathpy.backends.amdgpu.select.selector import Selector, selects
from kathpy.bir.ir import Value
from kathpy.bir.ops import OPS

_EVERY_LANE = "row_mask:0xf", "bank_mask:0xf", "bound_ctrl:1"
_CDNA_CONTROLS = {7: "row_half_mirror", 8: "row_ror:8", 15: "row_mirror"}


@selects("vector")
def gather(s: Selector, op: Value) -> Words:
    return tuple([word for arg in op.args for word in s.words(arg)])


@selects("extract")
def extract(s: Selector, op: Value) -> Words:
    words, width = s.words(op.source), op.type.bits // 32
    group = words[0].temp if type(words[0]) is Register else None
    if group and words == words_of(Register(0, group.width, group)):
        return words_of(s.split(group, [width] * (group.width // width))[op.lane])
    return words[op.lane * width:(op.lane + 1) * width]


def _control(s: Selector, distance: int) -> tuple[str, ...]:
    """The DPP modifiers that read the lane whose number differs by this xor, if there are any."""
    if distance < 4:
        return (f"quad_perm:[{','.join(str(lane ^ distance) for lane in range(4))}]", *_EVERY_LANE)
    if s.generation.major > 9:
        return (f"row_xmask:{distance}", *_EVERY_LANE) if distance < 16 else ()
    return (_CDNA_CONTROLS[distance], *_EVERY_LANE) if distance in _CDNA_CONTROLS else ()


def with_neighbour(s: Selector, op: Value, name: str) -> Register | None:
    """A commutative op as one instruction with the shuffle that it reads."""
    if FORMATS.get(name) == "vop2" and OPS[op.kind].commutes:
        for shuffle, other in op.args, op.args[::-1]:
            if shuffle.kind == "shuffle_xor" and (control := _control(s, shuffle.attribute("distance"))):
                words = s.word(shuffle.source), s.word(other)
                if all(map(is_vector, words)):
                    return s.computed(name, s.vectors, 1, words, control)
    return None


def _from_lane(s: Selector, word: Word, lane: Word) -> Register:
    out = s.new(s.vectors)
    address = s.vector("v_lshlrev_b32", 2, s.vector("v_and_b32", s.generation.wave_size - 1, lane))
    s.effect(Line("ds_bpermute_b32", (out,), (address, word)))
    return out


@selects("shuffle")
def shuffle(s: Selector, op: Value) -> Word:
    word, lane = map(s.word, op.args)
    if not is_vector(word):
        return word
    if type(lane) is int:
        return s.computed("v_readlane_b32", s.scalars, 1, (word, lane % s.generation.wave_size))
    return _from_lane(s, word, lane)


@selects("shuffle_xor")
def exchange(s: Selector, op: Value) -> Word:
    word, distance = s.word(op.source), op.attribute("distance")
    if not is_vector(word):
        return word
    if control := _control(s, distance):
        return s.computed("v_mov_b32", s.vectors, 1, (word,), control)
    if distance < 8:  # a mirror, and then a step within each four lanes
        mirrored = s.computed("v_mov_b32", s.vectors, 1, (word,), _control(s, 7))
        return s.computed("v_mov_b32", s.vectors, 1, (mirrored,), _control(s, distance ^ 7))
    if "v_permlanex16_b32" not in s.generation.opcodes:
        return _from_lane(s, word, s.vector("v_xor_b32", distance, s.thread_id))
    choices = [sum((lane ^ distance & 15) << lane % 8 * 4 for lane in range(half, half + 8)) for half in (0, 8)]
    ins = word, s.shared_constant(s.scalars, choices[0]), choices[1]
    return s.computed("v_permlanex16_b32", s.vectors, 1, ins)


@selects("mma")
def matrix_product(s: Selector, op: Value) -> Register:
    """The operands change places: see `isa.generations`."""
    a, b = (s.group(s.words(arg), s.vectors) for arg in (op.left, op.right))
    total, out = s.words(op.acc), s.new(s.vectors, op.type.count)
    old = s.temporary(total, s.vectors) if any(total) else None
    name = op.attribute("instruction")
    signs = ("neg_lo:[1,1,0]",) if name.endswith("iu8") else ()
    s.append(s.instruction([Line(name, (out,), (b, a, out if old else 0), signs)], old=old, early=True))
    return out
