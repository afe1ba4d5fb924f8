"""Tell each read of a value when the next one comes, and each loop how many registers it needs.

One backward walk keeps the time of a value's next read in `Temp.next`. A branch or loop records it only for
the values that it reads, so the work does not grow with the number that are merely live across it.
"""

from collections.abc import Sequence

from kathpy.backends.machine.code import REGROUP, Bank, Branch, Instruction, Loop, Node, Temp

_END = 1 << 28
_SELDOM = 1 << 29  # the time of a read that only a cold arm makes
_TRIPS = 8  # assumed of every loop


def annotate(code: list[Node], banks: Sequence[Bank]) -> None:
    for node in code:
        if isinstance(node, (Branch, Loop)):
            _find_uses(node)
    _Liveness(banks).walk(code)


def _find_uses(node: Branch | Loop) -> dict[Temp, int]:
    uses: dict[Temp, int] = {}
    if isinstance(node, Loop):
        _count_reads([*node.head, node.test, *node.body.code], node.body.yielded, uses, 1)
        for param in node.params:
            uses.pop(param, 0)
    else:
        for index, arm in enumerate(node.arms):
            _count_reads(arm.code, arm.yielded, uses, int(index != node.cold))
    node.uses = uses
    return uses


def _count_reads(code: list[Node], yielded: Sequence[Temp], uses: dict[Temp, int], weight: int) -> None:
    for temp in yielded:
        uses[temp] = uses.get(temp, 0) + weight
    for node in reversed(code):
        if type(node) is Instruction:
            defined, read = node.outs, node.ins
            for index in node.form.in_registers:  # these gain most from a register
                uses[read[index]] = uses.get(read[index], 0) + 2 * weight
        else:
            assert isinstance(node, (Branch, Loop))
            defined, read, scale = ((node.params, (), _TRIPS * weight) if isinstance(node, Loop)
                                    else (node.results, node.test.ins, weight))
            for temp, count in _find_uses(node).items():
                uses[temp] = uses.get(temp, 0) + count * scale
            for temp in node.initial if isinstance(node, Loop) else ():
                uses.setdefault(temp, 0)  # loading it costs no more than copying it
        for temp in defined:
            uses.pop(temp, 0)
        for temp in read:
            uses[temp] = uses.get(temp, 0) + weight


def _aim(sources: Sequence[Temp], destinations: Sequence[Temp]) -> None:
    """Ask for each source to be made where its destination will be."""
    for source, destination in zip(sources, destinations):
        source.hint, source.offset = destination, 0


class _Liveness:
    def __init__(self, banks: Sequence[Bank]) -> None:
        self.banks = banks
        self.clock = _END
        self.load = dict.fromkeys(banks, 0)  # registers held by live values of the innermost loop
        self.peak = dict.fromkeys(banks, 0)

    def walk(self, code: list[Node]) -> None:
        for node in reversed(code):
            if type(node) is Instruction:
                load = self.load
                for out in node.outs:
                    if out.next:
                        load[out.bank] -= out.width
                    if out.hint is not None:
                        for form in node.form.variants or (node.form,):
                            if form.tied is not None and not (tied := node.ins[form.tied]).next:
                                tied.hint, tied.offset = out.hint, out.offset
                if node.form is REGROUP and len(node.outs) == 1:
                    self.aim_at_group(node.ins, node.outs[0])
                node.later, node.time = self.read(node.ins), self.clock
                overwritten = None if node.form.variants else node.form.tied
                if overwritten is not None and node.later[overwritten]:  # it is copied while all inputs are alive
                    out = node.outs[0]
                    self.peak[out.bank] = max(self.peak[out.bank], load[out.bank] + out.width)
            elif isinstance(node, Branch):
                self.branch(node)
            elif isinstance(node, Loop):
                self.loop(node)

    def aim_at_group(self, parts: Sequence[Temp], group: Temp) -> None:
        offset = group.offset
        for part in parts:
            part.hint, part.offset = group.hint or group, offset
            offset += part.width

    def read(self, temps: Sequence[Temp]) -> list[int]:
        self.clock = clock = self.clock - 1
        later = [temp.next for temp in temps]
        for temp in temps:
            if not temp.next:
                bank = temp.bank
                self.load[bank] = load = self.load[bank] + temp.width
                if load > self.peak[bank]:
                    self.peak[bank] = load
            temp.next = clock
        return later

    def revive(self, temp: Temp, time: int) -> None:
        if not temp.next:
            self.load[temp.bank] += temp.width
        temp.next = time

    def define(self, temps: Sequence[Temp]) -> None:
        for temp in temps:
            if temp.next:
                self.load[temp.bank] -= temp.width

    def branch(self, node: Branch) -> None:
        self.define(node.results)
        after, load = {temp: temp.next for temp in node.uses}, self.load
        for index, arm in enumerate(node.arms):
            self.load, peak = load.copy(), self.peak.copy()
            _aim(arm.yielded, node.results)
            arm.later = self.read(arm.yielded)
            self.walk(arm.code)
            arm.entry = {temp: temp.next for temp in after}
            for temp, time in after.items():
                temp.next = time
            if index == node.cold:
                self.peak = peak
        self.load = load
        first, second = node.arms[0].entry, node.arms[1].entry
        for temp in after:
            if node.cold is None:
                self.revive(temp, min(first[temp] or _SELDOM, second[temp] or _SELDOM))
            else:
                self.revive(temp, (first if node.cold else second)[temp] or _SELDOM)
        self.walk([node.test])

    def loop(self, node: Loop) -> None:
        body = node.body
        node.exit = {temp: temp.next for temp in (*node.uses, *node.params)}
        self.define(node.params)
        for param in node.params:
            param.next = 0
        for temp in node.uses:
            self.revive(temp, self.clock)  # it is read again on the next trip
        outer_load, outer_peak = self.load, self.peak
        self.load, self.peak = dict.fromkeys(self.banks, 0), dict.fromkeys(self.banks, 0)
        _aim(body.yielded, node.params)
        body.later = self.read(body.yielded)
        self.walk(body.code)
        body.entry = {temp: temp.next for temp in node.exit}
        for param in node.params:
            if not param.next and node.exit[param]:
                self.revive(param, node.exit[param])
        self.walk([*node.head, node.test])
        node.entry = {temp: temp.next for temp in node.exit}
        node.peak = {bank: max(self.peak[bank], self.load[bank]) for bank in self.banks}
        self.load = outer_load
        self.peak = {bank: max(outer_peak[bank], outer_load[bank] + node.peak[bank]) for bank in self.banks}
        node.later = self.read(node.initial)
