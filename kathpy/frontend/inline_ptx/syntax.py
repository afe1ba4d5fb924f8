"""The text of inline PTX as a list of instructions, declarations and braces."""

import re
from typing import NamedTuple

from kathpy.bir.types import BF16, F16, F32, F64, INTS, Type
from kathpy.errors import CompileError
from kathpy.frontend.context import error


class PtxType(NamedTuple):
    name: str
    element: Type  # an integer, for a format that BIR lacks
    bits: int  # of one element, with its padding
    lanes: int = 1
    is_signed: bool = False


_SCALARS = [
    PtxType("pred", INTS[1], 1),
    *(PtxType(f"{kind}{bits}", INTS[bits], bits, is_signed=kind == "s") for kind in "bus" for bits in (8, 16, 32, 64)),
    *(PtxType(element.name, element, element.bits) for element in (F16, BF16, F32, F64)),
    PtxType("tf32", INTS[32], 32),
]
_PAIRS = [
    *(single._replace(lanes=2) for single in _SCALARS if single.bits == 16 and single.name != "b16"),
    *(PtxType(name, INTS[8], 8, lanes=2) for name in ("e4m3", "e5m2", "e2m3", "e3m2", "ue8m0")),
    PtxType("e2m1", INTS[8], 4, lanes=2),
]
TYPES = {type.name: type for type in _SCALARS} | {f"{type.name}x2": type for type in _PAIRS}


class Instruction(NamedTuple):
    spelling: str  # such as "cvt.rn.f16.f32"
    operands: tuple[str, ...]  # results first
    guard: str  # a predicate such as "p" or "!p", or ""

    @property
    def name(self) -> str:
        return self.spelling.partition(".")[0]

    @property
    def type_names(self) -> list[str]:
        return [word for word in self.spelling.split(".")[1:] if word in TYPES]

    @property
    def types(self) -> list[PtxType]:
        return [TYPES[name] for name in self.type_names]

    @property
    def modifiers(self) -> set[str]:
        return {word for word in self.spelling.split(".")[1:] if word not in TYPES}

    def choice(self, choices: str) -> str:
        """The first of these modifiers that it has, or ""."""
        return next((word for word in choices.split() if word in self.modifiers), "")


class Declaration(NamedTuple):
    bits: int
    name: str
    length: int | None  # `r<3>` declares r0, r1 and r2


Statement = Instruction | Declaration | str  # a string is a brace

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_STATEMENT = re.compile(r"(?P<brace>[{}])"
                        r"|[\w$%]+\s*:(?!:)"  # a label
                        r"|(?:@\s*(?P<guard>!?\s*[\w$%]+)\s*)?(?P<word>[^\s;{}]+)(?P<rest>[^;]*)")
_OPERAND = re.compile(r"\{[^}]*\}?|[^,{\s][^,]*")
_DECLARED = re.compile(r"([\w$%]+)\s*(?:<\s*(\d{1,9})\s*>)?")


def refusal(what: str) -> CompileError:
    return error(f"inline assembly uses {what}, which cannot be compiled for this target",
                 "off NVIDIA's GPUs, only PTX that computes on registers is translated; write it with `tl` operations, "
                 "or choose by target: `if tl.target_info.is_cuda():`")


def parse(text: str) -> list[Statement]:
    """Labels are dropped, since whatever jumps to one is refused."""
    text = re.sub(r"\$\{(\d+)(:\w+)?\}", r"$\1", _COMMENT.sub(" ", text))
    statements: list[Statement] = []
    for found in _STATEMENT.finditer(text):
        if found["brace"]:
            statements.append(found["brace"])
        elif (found["word"] or "").startswith(".reg"):
            statements += _declarations(found[0])
        elif found["word"]:
            operands = tuple("".join(operand.split()) for operand in _OPERAND.findall(found["rest"]))
            statements.append(Instruction(found["word"], operands, "".join((found["guard"] or "").split())))
    return statements


def _declarations(text: str) -> list[Declaration]:
    type_name, _, names = " ".join(text.removeprefix(".reg").split()).partition(" ")
    type = TYPES.get(type_name.removeprefix("."))
    matches = [found for name in names.split(",") if (found := _DECLARED.fullmatch(name.strip()))]
    if type is None or len(matches) <= names.count(","):
        raise refusal(f"the declaration `{text.strip()}`")
    return [Declaration(type.bits * type.lanes, found[1], int(found[2]) if found[2] else None) for found in matches]
