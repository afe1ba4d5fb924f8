"""Turn allocated branches and loops into labels and jumps.

Loops are tested at the bottom, so a trip takes one jump. Cold arms go after the end of the function.
"""

from typing import TypeAlias

from kathpy.backends.machine.code import REGROUP, Branch, Instruction, Loop, Move, Node
from kathpy.backends.machine.records import Label

__all__ = ["Jump", "Label", "Line", "flatten"]


class Jump:
    """Taken if `test` comes out as `when`, or always if there is no test."""

    __slots__ = ("label", "test", "when")

    def __init__(self, label: Label, test: Instruction | None = None, when: bool = True) -> None:
        self.label = label
        self.test = test
        self.when = when


Line: TypeAlias = Instruction | Move | Label | Jump


def flatten(code: list[Node]) -> list[Line]:
    """The last instruction of `code` must leave the function."""
    layout = _Layout()
    return layout.lines(code, False) + layout.cold


class _Layout:
    def __init__(self) -> None:
        self.cold: list[Line] = []
        self.labels = 0
        self.loops = 0

    def label(self) -> Label:
        self.labels += 1
        return Label(self.labels)

    def lines(self, code: list[Node], is_cold: bool) -> list[Line]:
        lines: list[Line] = []
        for node in code:
            if type(node) is Instruction:
                if node.form is not REGROUP:
                    lines.append(node)
            elif isinstance(node, Move):
                lines.append(node)
            elif isinstance(node, Branch):
                lines += self.branch(node, is_cold)
            elif isinstance(node, Loop):
                lines += self.loop(node, is_cold)
        return lines

    def branch(self, node: Branch, is_cold: bool) -> list[Line]:
        arms = [self.lines(arm.code, is_cold or index == node.cold) for index, arm in enumerate(node.arms)]
        end, other = self.label(), self.label()
        if not arms[0] or not arms[1]:
            if node.cold is None or not arms[node.cold] or is_cold:
                return [Jump(end, node.test, not arms[0]), *arms[0], *arms[1], end]
        if node.cold is not None:
            self.cold += [other, *arms[node.cold], Jump(end)]
            return [Jump(other, node.test, node.cold == 0), *arms[1 - node.cold], end]
        return [Jump(other, node.test, False), *arms[0], Jump(end), other, *arms[1], end]

    def loop(self, node: Loop, is_cold: bool) -> list[Line]:
        top, other = self.label(), self.label()
        self.loops += not is_cold
        loops = self.loops
        head, body = self.lines(node.head, is_cold), self.lines(node.body.code, is_cold)
        top.is_hot = not is_cold and loops == self.loops
        again = Jump(top, node.test)
        if head:
            return [Jump(other), top, *body, other, *head, again]
        return [top, *body, again] if node.entered else [Jump(other, node.test, False), top, *body, again, other]
