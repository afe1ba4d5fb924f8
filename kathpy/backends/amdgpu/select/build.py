"""Make machine instructions from words, in the form that the shared allocator takes.

A *word* is 32 bits: a constant, or one register of a temporary. A lane mask is a single word at either
wave size. The builder moves operands to where an instruction can read them, reuses an equal pure
instruction, and lifts one out of the loops that it does not depend on. What nothing reads is swept
away later, so selection may look through a value after it has been selected.

    vector("v_fma_f32", s0, s1, v2)     on CDNA, which reads one scalar:     v_mov_b32 v3, s0; v_fma_f32 v4, v3, s1, v2
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from kathpy.backends.amdgpu.isa.generations import Generation
from kathpy.backends.amdgpu.isa.lines import INLINE, NEGATIVE_ZERO, NULL, VCC, VECTORS, Line, Operand, Register
from kathpy.backends.amdgpu.isa.opcodes import FORMATS
from kathpy.backends.machine.code import REGROUP, Bank, Form, Instruction, Node, Temp, constant
from kathpy.errors import Location

Word: TypeAlias = Operand  # an int or a Register
Words = tuple[Word, ...]
T = TypeVar("T")

EFFECT = "effect"  # the note of a form that stays where it is, read or not
_FORMS = {(tied, early, note): Form("", overwrites=0 if tied else None, early=early, note=note)
          for tied in (False, True) for early in (False, True) for note in (None, EFFECT)}
_ORDERED = ("v_sub_", "v_lshlrev", "v_lshrrev", "v_ashrrev")  # the other `vop2` instructions commute
_ONE_SCALAR = frozenset(("v_lshlrev_b64", "v_lshrrev_b64", "v_ashrrev_i64"))


class Body:
    """The `imm` of an instruction: its lines, and the mask of lanes that run the last unless all do."""

    __slots__ = ("lines", "mask")

    def __init__(self, lines: Sequence[Line], mask: Word = None) -> None:
        self.lines = lines
        self.mask = mask


class _Scope:
    __slots__ = ("code", "floor", "keys")

    def __init__(self, floor: int) -> None:
        self.code: list[Node] = []
        self.floor = floor  # the outermost scope that a pure instruction may be lifted to
        self.keys: list[object] = []  # of the shared instructions in it


def words_of(group: Register) -> Words:
    return tuple([Register(group.first + index, 1, group.temp) for index in range(group.count)])


def is_vector(word: Word) -> bool:
    return type(word) is Register and word.temp is not None and word.temp.bank.name == "vector"


class MachineBuilder:
    def __init__(self, generation: Generation, vector_registers: int) -> None:
        self.generation = generation
        self.scalars = Bank("scalar", range(4 * generation.scratch_is_buffer, generation.scalar_registers - 1), 4)
        self.vectors = Bank("vector", range(VECTORS, VECTORS + vector_registers), 4)
        self.vcc = Register(VCC, generation.mask_width)  # never allocated: division and long branches use it
        self.loc: Location | None = None
        self.scopes = [_Scope(0)]
        self.depths: dict[Temp, int] = {}  # of the scope that defines each temporary
        self.shared: dict[object, Word] = {}

    # Temporaries and scopes

    def alignment(self, bank: Bank, width: int) -> int:
        return min(width, 4 if bank is self.scalars else self.generation.group_alignment)

    def new(self, bank: Bank, width: int = 1) -> Register:
        temp = Temp(bank, 4, width, self.alignment(bank, width))
        self.depths[temp] = len(self.scopes) - 1
        return Register(0, width, temp)

    def constant(self, bank: Bank, words: Sequence[int]) -> Register:
        return Register(0, len(words), constant(bank, 4, words, self.alignment(bank, len(words))))

    def nested(self, is_loop: bool, params: Sequence[Register], fill: Callable[[], T]) -> tuple[list[Node], T]:
        """The code that `fill` makes in a new scope, and what it returns."""
        self.scopes.append(_Scope(self.scopes[-1].floor if is_loop else len(self.scopes)))
        self.depths.update((param.temp, len(self.scopes) - 1) for param in params)
        result = fill()
        scope = self.scopes.pop()
        self.depths.update((param.temp, len(self.scopes) - 1) for param in params)
        for key in scope.keys:
            del self.shared[key]
        return scope.code, result

    def append(self, node: Node) -> None:
        self.scopes[-1].code.append(node)

    # Instructions

    def instruction(self, lines: Sequence[Line], note: str | None = None, mask: Word = None, old: Temp | None = None,
                    early: bool = False) -> Instruction:
        """The first result starts as `old`, if there is one. With `early`, results share no register with operands."""
        outs = list({operand.temp: None for line in lines for operand in line.outs if operand.temp})
        ins = {operand.temp: None for line in lines for operand in (*line.ins, mask)
               if type(operand) is Register and operand.temp and operand.temp not in outs}
        return Instruction(_FORMS[old is not None, early, note], outs, [old, *ins] if old else list(ins),
                           Body(lines, mask), self.loc)

    def effect(self, *lines: Line, mask: Word = None, early: bool = False) -> None:
        self.append(self.instruction(lines, EFFECT, mask, early=early))

    def partial_write(self, line: Line, old: Words, mask: Word = None, note: str | None = EFFECT) -> None:
        """A line that leaves `old` in whatever it does not write of its result."""
        if any(type(word) is not int for word in old):
            self.append(self.instruction([line], note, mask, self.temporary(old, self.vectors),
                                         early=self.generation.replays_loads))
            return
        out = line.outs[0]
        width = 2 if "v_mov_b64" in self.generation.opcodes and not any(old) and out.count > 1 else 1
        fills = [Line(f"v_mov_b{32 * width}", (Register(at, width, out.temp),), (old[at],))
                 for at in range(0, out.count, width)]
        self.append(self.instruction([*fills, line], note, mask, early=True))

    def pure(self, key: object, make: Callable[[], tuple[Instruction, T]]) -> T:
        """What `make` gives besides its instruction, which is made only if no equal one is in scope."""
        result: T | None = self.shared.get(key)
        if result is None:
            instruction, result = make()
            depth = self.scopes[-1].floor
            for temp in instruction.ins:
                depth = max(depth, self.depths.get(temp, 0))
            for temp in instruction.outs:
                self.depths[temp] = depth
            self.scopes[depth].code.append(instruction)
            self.scopes[depth].keys.append(key)
            self.shared[key] = result
        return result

    def computed(self, name: str, bank: Bank, width: int, ins: Words, modifiers: tuple[str, ...] = (),
                 old: Temp | None = None) -> Register:
        def make() -> tuple[Instruction, Register]:
            out = self.new(bank, width)
            return self.instruction([Line(name, (out,), ins, modifiers)], old=old), out

        result: Register = self.pure((name, ins, modifiers, old), make)
        return result

    def scalar(self, name: str, *sources: Word, width: int = 1) -> Register:
        return self.computed(name, self.scalars, width, self.for_scalar_unit(sources))

    def vector(self, name: str, *sources: Word, width: int = 1, modifiers: tuple[str, ...] = ()) -> Register:
        return self.computed(name, self.vectors, width, self.for_vector_unit(name, sources), modifiers)

    def mask(self, name: str, *sources: Word) -> Register:
        return self.computed(name, self.scalars, self.generation.mask_width, self.for_vector_unit(name, sources))

    def with_carry(self, name: str, *sources: Word, width: int = 1, wants_carry: bool = False) -> Words:
        """A vector instruction with a mask for its second result."""
        ins = self.for_vector_unit(name, sources)

        def make() -> tuple[Instruction, Words]:
            can_discard = not wants_carry and self.generation.major > 9
            carry = Register(NULL) if can_discard else self.new(self.scalars, self.generation.mask_width)
            outs = self.new(self.vectors, width), carry
            # RDNA 3's 64-bit multiply-add goes wrong if its result overlaps an operand.
            return self.instruction([Line(name, outs, ins)], early=width > 1), outs

        results: Words = self.pure((name, ins), make)
        return results

    def through_flag(self, *steps: tuple[Word, ...]) -> Words:
        """Scalar instructions that pass `scc` along, each (name, width of its result or 0, *operands)."""
        legal = tuple([(name, width, self.for_scalar_unit(sources)) for name, width, *sources in steps])

        def make() -> tuple[Instruction, Words]:
            lines = [Line(name, [self.new(self.scalars, width)] if width else (), ins) for name, width, ins in legal]
            results = tuple([out for line in lines for out in line.outs])
            return self.instruction(lines, early=len(results) > 1), results

        results: Words = self.pure(legal, make)
        return results

    # Moving operands

    def in_vector(self, word: Word) -> Register:
        if type(word) is int:
            return self.shared_constant(self.vectors, word)
        if is_vector(word):
            return Register(*word)
        plain = word._replace(modifier=0)
        if word.count == 1:
            return self.vector("v_mov_b32", plain)._replace(modifier=word.modifier)
        return self.group(words_of(plain), self.vectors)._replace(modifier=word.modifier)

    def in_scalar(self, word: Word) -> Word:
        """Of a word that is the same in every lane."""
        if not is_vector(word):
            return word
        if word.count > 1:
            return self.group(words_of(word), self.scalars)
        return self.computed("v_readfirstlane_b32", self.scalars, 1, (word,))

    def shared_constant(self, bank: Bank, word: int) -> Register:
        key = bank, word
        register: Register = self.shared.get(key) or self.shared.setdefault(key, self.constant(bank, [word]))
        return register

    def for_scalar_unit(self, sources: Sequence[Word]) -> Words:
        words = [self.in_scalar(source) for source in sources]
        if len({word for word in words if type(word) is int and word not in INLINE}) > 1:
            words[0] = self.shared_constant(self.scalars, words[0])
        return tuple(words)

    def for_vector_unit(self, name: str, sources: Sequence[Word]) -> Words:
        """A vector instruction reads few scalars and at most one literal. The last operand may be a mask."""
        generation, format, words = self.generation, FORMATS[name], list(sources)
        if format == "vop2" and not is_vector(words[1]) and not name.startswith(_ORDERED):
            words.reverse()
        is_short = format == "vop1" or (format == "vop2" and is_vector(words[1]) and not words[1].modifier)
        takes_literal = is_short or (generation.has_long_literals and format != "vop3p")
        room = 1 if name in _ONE_SCALAR else generation.scalar_operands
        scalars: list[Word] = []
        for index in reversed(range(len(words))):
            word = given = words[index]
            if type(word) is int:
                if word in INLINE or word in scalars or (word == NEGATIVE_ZERO and format == "vop3p"):
                    continue
                if takes_literal and len(scalars) < room:
                    scalars.append(word)
                    takes_literal = False
                    continue
                word = words[index] = self.shared_constant(self.scalars, word)
            if not is_vector(word) and word[:3] not in scalars:
                if len(scalars) < room:
                    scalars.append(word[:3])
                else:
                    words[index] = self.in_vector(given)
        return tuple(words)

    # Groups of registers

    def group(self, words: Words, bank: Bank) -> Register:
        """The words in consecutive registers, where they may be already."""
        first = words[0]
        if type(first) is Register and first.temp and first.temp.bank is bank:
            whole = Register(first.first, len(words), first.temp)
            if words == words_of(whole) and first.first % self.alignment(bank, len(words)) == 0:
                return whole
        if len(words) == 1 and bank is self.vectors:
            return self.in_vector(first)
        return Register(0, len(words), self.gathered(words, bank))

    def temporary(self, words: Words, bank: Bank) -> Temp:
        """A temporary that holds these words and nothing else."""
        first = words[0]
        if type(first) is Register and first.temp and first.temp.bank is bank:
            if first.count == first.temp.width > 1 or words == words_of(Register(0, first.temp.width, first.temp)):
                temp: Temp = first.temp
                return temp
        return self.gathered(words, bank)

    def gathered(self, words: Words, bank: Bank) -> Temp:
        if all(type(word) is int for word in words):
            temp: Temp = self.constant(bank, words).temp
            return temp
        parts = [self.alone(word, bank) for word in words]

        def make() -> tuple[Instruction, Temp]:
            out = self.new(bank, len(parts)).temp
            return Instruction(REGROUP, [out], parts), out

        return parts[0] if len(parts) == 1 else self.pure(("gather", *parts), make)

    def alone(self, word: Word, bank: Bank) -> Temp:
        if type(word) is int:
            word = self.constant(bank, [word])
        elif bank is self.scalars:
            word = self.in_scalar(word)
        if not word.temp or word.temp.bank is not bank or word.temp.width > 1:
            word = self.vector("v_mov_b32", word) if bank is self.vectors else self.scalar("s_mov_b32", word)
        temp: Temp = word.temp
        return temp

    def split(self, group: Temp, widths: Sequence[int]) -> list[Register]:
        """The parts of a group as temporaries of their own, so that each can die, or be replaced, by itself."""
        def make() -> tuple[Instruction, list[Register]]:
            parts = [self.new(group.bank, width) for width in widths]
            return Instruction(REGROUP, [part.temp for part in parts], [group]), parts

        parts: list[Register] = self.pure(("split", group, *widths), make)
        return parts
