"""Order selected code before allocation: drop what nothing reads, and interleave chains of dependent instructions.

Selection makes a long op, such as a division, for one element after another. Left so, each instruction would
stall on the one before it, or need padding. An instruction whose operand is not ready steps aside for later
ones, but only a few wait at a time, so few more registers are live. Effects keep their order.
"""

from kathpy.backends.machine.code import REGROUP, Branch, Instruction, Loop, Node, Temp

_LATENCY = 3  # in instructions; the padding that most hazards ask for is then there already
_MOST_WAITING = 10
_NEVER = 1 << 30


def schedule(code: list[Node], live: set[Temp] | None = None) -> list[Node]:
    """`live` has the temporaries that are read after `code`, and gains those that it reads."""
    live, kept = set() if live is None else live, []
    for node in reversed(code):
        if type(node) is Instruction:
            if node.form.note is None and live.isdisjoint(node.outs):
                continue
            live.update(node.ins)
        elif isinstance(node, Branch):
            for arm in node.arms:
                live.update(arm.yielded)
                arm.code = schedule(arm.code, live)
            live.update(node.test.ins)
        elif isinstance(node, Loop):
            live.update(node.body.yielded, node.test.ins, node.initial)
            node.body.code, node.head = schedule(node.body.code, live), schedule(node.head, live)
        kept.append(node)
    return _Interleaver().run(kept[::-1])


class _Interleaver:
    def __init__(self) -> None:
        self.result: list[Node] = []
        self.waiting: list[Instruction] = []
        self.ready: dict[Temp, int] = {}  # when each result can be read without a stall
        self.clock = 0

    def run(self, code: list[Node]) -> list[Node]:
        for node in code:
            if type(node) is Instruction and (node.ins or node.form.note is None):
                self.waiting.append(node)
                self.ready.update(dict.fromkeys(node.outs, _NEVER))
                self.drain(_MOST_WAITING)
            else:  # control flow, a barrier or a fence
                self.drain(0)
                self.result.append(node)
        self.drain(0)
        return self.result

    def drain(self, most: int) -> None:
        """Issue whatever is ready, and more until at most `most` wait."""
        while self.waiting:
            position, time = self.soonest()
            if time > self.clock and len(self.waiting) <= most:
                return
            node = self.waiting.pop(position)
            self.result.append(node)
            if node.form is not REGROUP:
                self.clock += 1
                time = self.clock + _LATENCY - 1
            self.ready.update(dict.fromkeys(node.outs, time))

    def soonest(self) -> tuple[int, int]:
        """The first that is ready, or else the one that will be first; and when. A regrouping takes no time."""
        ready, best, best_time, follows_effect = self.ready, 0, _NEVER, False
        for position, node in enumerate(self.waiting):
            if node.form.note is None or not follows_effect:
                time = 0
                for temp in node.ins:
                    if ready.get(temp, 0) > time:
                        time = ready[temp]
                if time <= self.clock or (node.form is REGROUP and time < _NEVER):
                    return position, min(time, self.clock)
                if time < best_time:
                    best, best_time = position, time
            follows_effect |= node.form.note is not None
        return best, best_time
