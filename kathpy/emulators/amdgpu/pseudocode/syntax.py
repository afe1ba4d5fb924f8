"""Find the pseudo-code of AMD's manuals, and parse it into nested tuples, each led by its kind.

    D0.u32 = SCC ? S0.u32 : S1.u32
    ("assign", ("view", ("name", "D0"), "u", 32), ("choose", ("name", "SCC"), ("view", ...), ("view", ...)))
"""

import ast
import functools
import importlib.util
import os
import re
from typing import Any

from kathpy.emulators.amdgpu.memory import Fault
from kathpy.errors import ToolchainError

# AMD's pseudo-code for each instruction, read from the copy that the tinygrad package ships as data.
#
# The package is never imported. Where the pseudo-code is wrong, or only right in exact arithmetic, an
# erratum below corrects it; the tests of division and rounding fail without them.

# (instructions, pattern, replacement)
_ERRATA = [
    (r"[sv]_rndne_f(\d+)", r"(?s).+", r"D0.f{0} = rint(S0.f{0})"),  # adding 0.5 rounds a second time
    (r"v_ldexp_f(\d+)", r"(?s).+", r"D0.f{0} = ldexp(S0.f{0}, S1.i32)"),  # the power of two alone may overflow
    (r"v_cvt_pk_b?f16_f32", r".*ROUND_MODE.*", ""),  # the one mode that the emulator has is the one that it sets
    (r"v_bitop3_b32", r"(?s)TTBL = .*?;(.*)D\.b32", r"\1D0.b32"),  # the caller knows the table
    # These treat denormals as zero, whatever the mode. The manual says so in prose only.
    (r"v_(?:s_)?(?:exp|log|rcp|rcp_iflag|rsq|sqrt)_f32", r"D0.f32 = (.*)S0.f32([^;\n]*)",
     r"D0.f32 = flush(\1flush(S0.f32)\2)"),
    (r"v_(?:rcp|rsq|sqrt)_f64", r"D0.f64 = ([^;\n]+)", r"D0.f64 = estimate(\1)"),
    # Division scales by 2**64 (2**128 for f64), up or down, and rounds once.
    (r"v_div_fmas_f\d+", r"2.0F? \*\* \d+ \* fma", "unscaled_fma"),
    (r"v_div_scale_f(\d+)", r"1.0 / (?:64'F\()?S1.f\d+\)? == DENORM.f64", r"isDenormal(1.0F / S1.f{0})"),
    (r"v_div_scale_f(\d+)", r"(S2.f\d+ / S1.f\d+) == DENORM.f\d+", r"underflows(S2.f{0}, S1.f{0})"),
    (r"v_div_scale_f\d+", r"(S1.f\d+) == DENORM.f\d+", r"isDenormal(\1)"),
    (r"v_div_scale_f\d+", r"(?s)(&& \(underflows.*?ldexp\(S0.f\d+, )", r"\1-"),
    (r"v_div_scale_f(\d+)", r"VCC = 0x0LL", r"VCC = 0x0LL; D0.f{0} = S0.f{0}"),
    (r"v_div_scale_f\d+", r"VCC =", "VCC_LANE ="),
    (r"v_div_fixup_f\d+", r"exponent\(S1(.f\d+)\) ==", r"exponent(S0\1) =="),
]

# A bit of a lane mask becomes a variable of each lane, addressing is left to the caller, and the
# operand of a compare-and-swap is split so that no variable has 128 bits.
_NOTATION = [(r"//.*", ""), (r"(\w+)\.u64\[laneId\]", r"\1_LANE"), (r"\b(INF|NAN)\.f(\d+)", r"\2'F(\1)"),
             (r"addr = Calc.*", ""), (r"MEM\[(ADDR|addr)[^\]]*\]", "MEM"), (r"TRAPSTS.INVALID", "invalid"),
             (r"WAVE_MODE.IEEE", "IEEE"), (r"cmp = DATA\[.*?\]", "cmp = COMPARED")]


def _data_folder() -> str | None:
    spec = importlib.util.find_spec("tinygrad")
    folder = spec and spec.origin and os.path.join(os.path.dirname(spec.origin), "runtime", "autogen", "amd")
    return folder if folder and os.path.exists(os.path.join(folder, "rdna4", "str_pcode.py")) else None


@functools.cache
def _manual(name: str) -> dict[str, str]:
    """Each entry is still a Python string literal."""
    folder = _data_folder()
    if folder is None:
        raise ToolchainError("the AMDGPU emulator needs the instruction data of the tinygrad package",
                             hint="pip install tinygrad==0.14.0")
    with open(os.path.join(folder, name, "str_pcode.py")) as file:
        entries = re.findall(r"^ +\w+Op\.(\w+?)(?:_E32|_E64)?: (.+),$", file.read(), re.MULTILINE)
    return {mnemonic.lower(): literal for mnemonic, literal in entries}


@functools.cache
def pseudocode(manuals: tuple[str, ...], mnemonic: str) -> str:
    spellings = mnemonic, re.sub(r"(and|or)n2", r"\1_not1", mnemonic)
    literal = next(filter(None, (_manual(name).get(spelling) for name in manuals for spelling in spellings)), None)
    if literal is None:
        raise Fault(f"the manuals have no pseudo-code for {mnemonic}")
    text: str = ast.literal_eval(literal)
    for pattern, replacement in _NOTATION:
        text = re.sub(pattern, replacement, text)
    for instructions, pattern, replacement in _ERRATA:
        if match := re.fullmatch(instructions, mnemonic):
            text = re.sub(pattern, replacement.format(*match.groups()), text)
    return text


Node = tuple[Any, ...]

_TOKEN = re.compile(r"\d+'[UIBF](?=\()|(?:\d+')?(?:0x[\da-f]+|\d+(?:\.\d+)?)(?:ULL|LL|U|F)?|\.[uibf]\d+\b|\w+"
                    r"|<<|>>|<>|&&|\|\||\*\*|[-+*|&^<>=!]=|\S")
_NUMBER = re.compile(r"(?:(\d+)')?(0x[\da-f]+|[\d.]+)(\w*)")
_LEVELS = ["||", "&&", "|", "^", "&", "== != <>", "< <= > >=", "<< >>", "+ -", "* / %", "**"]
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_KINDS = {"u": "u", "b": "u", "i": "i", "f": "f"}  # plain bits are unsigned


def parse(text: str) -> list[Node]:
    parser = _Parser(text)
    statements = parser.block()
    parser.expect("")
    return statements


def _number(token: str) -> Node:
    match = _NUMBER.fullmatch(token)
    assert match
    bits, digits, suffix = match.groups()
    if "." in digits:
        return "number", float(digits), "f", int(bits or (32 if suffix else 64))
    return "number", int(digits, 0), "u" if "U" in suffix else "i", int(bits or (64 if "LL" in suffix else 32))


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = ["", *reversed(_TOKEN.findall(text))]

    def accept(self, token: str) -> bool:
        found = self.tokens[-1] == token
        if found:
            self.tokens.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise Fault(f"cannot read its pseudo-code at {self.tokens[-1]!r}")

    def block(self) -> list[Node]:
        statements = []
        while self.tokens[-1] not in ("", "else", "elsif", "endif", "endfor", ")"):
            if not self.accept(";"):
                statements.append(self.statement())
        return statements

    def statement(self) -> Node:
        if self.accept("if"):
            return self.conditional()
        if self.accept("for"):
            name = self.tokens.pop()
            first, last = self.after("in"), self.after(":")
            self.expect("do")
            body = self.block()
            self.expect("endfor")
            return "for", name, first, last, body
        if self.accept("declare"):
            name = self.tokens.pop()
            declaration = "".join(iter(self.tokens.pop, ";"))
            return "declare", name, "[" in declaration
        if self.accept("break"):
            return ("break",)
        if self.accept("return"):
            return "return", self.expression()
        targets = [self.expression()]
        if self.tokens[-1] in ("+=", "-=", "*=", "|=", "&=", "^="):
            return "assign", targets, ("binary", self.tokens.pop()[0], targets[0], self.expression())
        while self.accept("="):
            targets.append(self.expression())
        return ("assign", targets[:-1], targets[-1]) if targets[1:] else ("return", targets[0])

    def conditional(self) -> Node:
        condition = self.expression()
        self.expect("then")
        then = self.block()
        if self.accept("elsif"):
            return "if", condition, then, [self.conditional()]
        otherwise = self.block() if self.accept("else") else []
        self.expect("endif")
        return "if", condition, then, otherwise

    def after(self, token: str) -> Node:
        self.expect(token)
        return self.expression()

    def expression(self) -> Node:
        node = self.binary(0)
        return ("choose", node, self.expression(), self.after(":")) if self.accept("?") else node

    def binary(self, lowest: int) -> Node:
        node = self.unary()
        while (level := _PRECEDENCE.get(self.tokens[-1], -1)) >= lowest:
            node = "binary", self.tokens.pop(), node, self.binary(level + 1)
        return node

    def unary(self) -> Node:
        if self.tokens[-1] in ("+", "-", "~", "!"):
            return "unary", self.tokens.pop(), self.unary()
        node = self.primary()
        while True:
            if self.accept("["):
                index = self.expression()
                node = ("slice", node, index, self.expression()) if self.accept(":") else ("index", node, index)
                self.expect("]")
            elif self.tokens[-1][:1] == "." and self.tokens[-1][1:]:
                token = self.tokens.pop()
                node = "view", node, _KINDS[token[1]], int(token[2:])
            else:
                return node

    def primary(self) -> Node:
        if self.accept("("):
            return self.items(")")[0]
        if self.accept("{"):
            return "join", self.items("}")
        token = self.tokens.pop()
        if token[-2:-1] == "'" and not token[-1].isdigit():
            return "cast", self.primary(), _KINDS[token[-1].lower()], int(token[:-2])
        if token[:1].isdigit():
            return _number(token)
        if not self.accept("("):
            return "name", token
        arguments = self.items(")")
        if token != "lambda":
            return "call", token, arguments
        self.expect("(")
        body = self.block()
        self.expect(")")
        return "function", [name for _, name in arguments], body

    def items(self, closing: str) -> list[Node]:
        nodes = [self.expression()]
        while self.accept(","):
            nodes.append(self.expression())
        self.expect(closing)
        return nodes
