"""Splits BIR text into tokens, and reads the literals and types that they spell."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from kathpy.bir.numbers import from_bits, normalise
from kathpy.bir.text import KEYWORDS
from kathpy.bir.types import ELEMENTS, F64, I1, VOID, Type, pointer_to
from kathpy.errors import CompileError, Location
from kathpy.limits import TILE_ELEMENTS, TILE_RANK

MAX_DEPTH = 100  # of tuples and pointer types
MAX_RANK = TILE_RANK + 8  # lowering splits a few axes
_MAX_DIGITS = 100

_TOKEN = re.compile(r"""[ \t\r]*(?:\#[^\n]*)?(?:
    (?P<string>b?"(?:[^"\\\n]|\\[^\n])*")
  | (?P<number>nan:0x[0-9a-f]+|-?inf(?![\w.])|-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)
  | (?P<word>[A-Za-z_][\w.]*)
  | (?P<name>%[\w.]+)
  | (?P<mark>[\n()\[\]{}<>,:=@])
  | (?P<end>\Z)
  | (?P<stray>.))""", re.VERBOSE | re.ASCII)
_ESCAPE = re.compile(r"\\(?:\{([0-9a-f]{1,6})\}|(.))")

T = TypeVar("T")


class Token(NamedTuple):
    kind: str
    text: str
    offset: int
    line: int

    def __str__(self) -> str:
        if self.kind == "end" or self.text == "\n":
            return f"the end of the {'file' if self.kind == 'end' else 'line'}"
        return f"`{self.text[:40]}`" if self.text.isprintable() else ascii(self.text[:40])


class Tokens:
    """`next` is the token that has not been taken yet. A line may break anywhere inside brackets."""

    def __init__(self, text: str, file: str) -> None:
        self.text = text
        self.file = file
        self._lines = text.split("\n")
        self._offset, self._line, self._brackets = 0, 1, 0
        self.next = self._scan()

    def _scan(self) -> Token:
        while True:
            match = _TOKEN.match(self.text, self._offset)
            assert match is not None and match.lastgroup is not None
            token = Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup), self._line)
            self._offset = match.end()
            if token.kind == "mark":
                self._line += token.text == "\n"
                self._brackets += (token.text in "([") - (token.text in ")]")
            if self._brackets > MAX_DEPTH:
                raise self.error(f"brackets are nested deeper than the limit of {MAX_DEPTH}", token)
            if token.text != "\n" or self._brackets <= 0:
                return token

    def locate(self, token: Token) -> Location:
        column = token.offset - self.text.rfind("\n", 0, token.offset)
        return Location(self.file, token.line, column, self._lines[token.line - 1])

    def error(self, message: str, token: Token | None = None, hint: str = "") -> CompileError:
        return CompileError(self.locate(token or self.next), message, hint)

    def take(self, kind: str = "", what: str = "") -> Token:
        """The next token, which must be of `kind` if that is given."""
        if kind and self.next.kind != kind:
            raise self.error(f"expected {what}, not {self.next}")
        token, self.next = self.next, self._scan()
        return token

    def accept(self, text: str) -> bool:
        return self.next.text == text and bool(self.take())

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.error(f"expected {Token('mark', text, 0, 0)}, not {self.next}")

    def skip_blank_lines(self) -> None:
        while self.accept("\n"):
            pass

    def items(self, read: Callable[[], T], closer: str) -> list[T]:
        """What `read` gives for each comma-separated item, up to and including `closer`."""
        found = []
        while not self.accept(closer):
            found.append(read())
            if self.next.text != closer:
                self.expect(",")
        return found

    # Literals

    def integer(self, low: int = 0, high: int = 1 << 63) -> int:
        token = self.take("number", "an integer")
        number = self._number(token)
        if not isinstance(number, int) or not low <= number <= high:
            raise self.error(f"expected an integer from {low} to {high}, not {token}", token)
        return number

    def _number(self, token: Token, element: Type = F64) -> int | float:
        if len(token.text) > _MAX_DIGITS:
            raise self.error(f"a number is longer than the limit of {_MAX_DIGITS} characters", token)
        if not token.text.startswith("nan:"):
            return int(token.text) if token.text.lstrip("-").isdigit() else float(token.text)
        pattern = int(token.text[4:], 16)
        if pattern >> element.bits or not math.isnan(number := from_bits(pattern, element)):
            raise self.error(f"{pattern:#x} is not the bit pattern of a NaN in {element}", token)
        return float(number)

    def constant(self, token: Token, element: Type) -> float:
        """The member of `element` that a number, `true` or `false` stands for."""
        if element is I1 and token.text in ("true", "false"):
            return int(token.text == "true")
        if element is not I1 and token.kind == "number":
            number = self._number(token, element)
            fits = isinstance(number, int) and -(1 << (element.bits - 1)) <= number < 1 << element.bits
            if element.is_float or fits:
                member: float = normalise(number, element)
                return member
        raise self.error(f"{token} is not a constant of type {element}", token)

    def string(self, what: str = "a quoted string") -> str:
        token = self.take("string", what)

        def unescape(match: re.Match[str]) -> str:
            if match[1] and int(match[1], 16) <= (0xFF if token.text[0] == "b" else 0x10FFFF):
                return chr(int(match[1], 16))
            if match[2] not in ("n", '"', "\\"):
                raise self.error(f"unknown escape `{match[0]}`", token, hint=r'write \n, \", \\ or \{HEX}')
            return match[2].replace("n", "\n")

        return _ESCAPE.sub(unescape, token.text.removeprefix("b")[1:-1])

    def label(self, what: str) -> str:
        return self.take().text if self.next.kind == "word" else self.string(what)

    def literal(self) -> object:
        token = self.next
        if self.accept("("):
            return tuple(self.items(self.literal, ")"))
        if token.kind == "number":
            return self._number(self.take())
        if token.text in KEYWORDS:
            return KEYWORDS[self.take().text]
        if token.text.startswith('b"'):
            try:
                return self.string().encode("latin-1")
            except UnicodeEncodeError:
                raise self.error("a byte string holds a character that is not a byte", token) from None
        return self.label("a literal")

    def type(self) -> Type:
        first, depth = self.next, 0
        while depth < MAX_DEPTH and self.accept("ptr"):
            self.expect("<")
            depth += 1
        found = ELEMENTS.get(self.next.text, VOID)
        if found is VOID:
            raise self.error(f"expected a type, not {self.next}", hint="types are like i32, f16[64, 32] and ptr<f32>")
        self.take()
        for _ in range(depth):
            self.expect(">")
            found = pointer_to(found)
        shape = tuple(self.items(lambda: self.integer(1, TILE_ELEMENTS), "]")) if self.accept("[") else ()
        if len(shape) > MAX_RANK or math.prod(shape) > TILE_ELEMENTS:
            raise self.error(f"a tile is past the limit of {MAX_RANK} axes and {TILE_ELEMENTS} elements", first)
        return found.shaped(shape)
