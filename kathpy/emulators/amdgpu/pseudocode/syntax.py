"""Parse the pseudo-code of AMD's manuals into nested tuples, each led by its kind.

    D0.u32 = SCC ? S0.u32 : S1.u32
    ("assign", ("view", ("name", "D0"), "u", 32), ("choose", ("name", "SCC"), ("view", ...), ("view", ...)))
"""

from __future__ import annotations

import re
from typing import Any

from kathpy.emulators.amdgpu.faults import Fault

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
