"""Number a function's ops in the order in which they are written, for reasoning about lifetimes."""

from kathpy.bir.ir import Block, Function, Value


class Order:
    def __init__(self, function: Function) -> None:
        self.body = function.body
        self.ops: list[Value] = []
        self.position: dict[Value, int] = {}  # of an op, its results and its blocks' parameters
        self.end: dict[Value, int] = {}  # the last position inside an op with blocks
        self.owner: dict[Block | None, Value] = {}
        self._writes: list[int] = []  # how many ops up to each position write memory
        self.position.update(dict.fromkeys(function.params, -1))
        self._number(function.body)

    def _number(self, block: Block) -> None:
        for op in block.ops:
            here = self.position[op] = len(self.ops)
            self._writes.append((self._writes[-1] if here else 0) + (op.has("stores") or op.kind == "barrier"))
            self.ops.append(op)
            for inner in op.blocks:
                self.owner[inner] = op
                self.position.update(dict.fromkeys(inner.params, here))
                self._number(inner)
                self.end[op] = len(self.ops) - 1
            for result in op.results:
                self.position[result] = here

    def writes_between(self, after: int, through: int) -> int:
        return self._writes[through] - self._writes[after]

    def last_run(self, reader: Value, value: Value) -> int:
        """The position through which `value` must last for `reader`: past any loop around the reader alone."""
        last, block = self.position[reader], reader.block
        if reader.kind in ("reduce", "scan"):  # its combiner runs while it reads
            last = self.end[reader]
        while block is not value.block and block is not None and block.parent is not None:
            if self.owner[block].kind != "if":
                last = self.end[self.owner[block]]
            block = block.parent
        return last

    def may_follow_write(self, op: Value) -> bool:
        """Whether the program can have written memory when it reaches `op`."""
        last, block = self.position[op], op.block
        while block is not None and block.parent is not None:
            last, block = self.end[self.owner[block]], block.parent
        return self._writes[last] > 0

    def repeats(self, reader: Value, value: Value) -> bool:
        """Whether `reader` may run many times for each time that `value` is computed."""
        return (reader.block is not value.block and value.block is not None
                and self.last_run(reader, value) > self.end.get(reader, self.position[reader]))
