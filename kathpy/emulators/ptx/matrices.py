"""The matrix instructions, written from the tables of NVIDIA's PTX manual and not from the lowering's layouts.

In a warp, lane t belongs to group t // 4 and has place t % 4 in it. Counting depth in words, of 32 bits or one f64:

    a, word w     row group + 8 (w % 2), depth place + 4 (w // 2)
    b, word w     column group, depth place + 4 w
    c, element i  row group + 8 (i // 2 % 2), column 2 place + i % 2 + 8 (i // 4)
"""

from collections.abc import Sequence
from operator import mul

from kathpy.backends.ptx.architectures import MATRIX_TYPES
from kathpy.bir.interpret import Fault, decode, encode
from kathpy.bir.ir import Value
from kathpy.bir.numbers import normalise
from kathpy.bir.types import F32, F64, I32, Type
from kathpy.emulators.ptx.lockstep import WARP, Elements, Lockstep, from_bytes, to_bytes

Rows = list[Elements]  # each runs along the depth

_ELEMENTS = {name: element for element, name in MATRIX_TYPES.items()}
_DEPTH_BYTES = 32
_GROUP = 4 * WARP
_SWIZZLE_WIDTHS = {0: 16, 1: 128, 2: 64, 3: 32}


class _Unfinished(Elements):
    """The result of a `group_mma`, in the group of that number."""

    group = 0


def _numbers(element: Type, data: bytes) -> Elements:
    if element is F32:  # tf32
        data = encode(I32, [word & -1 << 13 for word in decode(I32, data)])
    return decode(element, data)


def _lines(element: Type, words: Elements, first: int) -> Rows:
    """Eight rows of `a` or columns of `b`, from the registers that hold them."""
    lines = [[word[lane] for word in words for lane in range(start, start + 4)]
             for start in range(first, first + WARP, 4)]
    return lines if element is F64 else [_numbers(element, encode(I32, line)) for line in lines]


def _a_rows(element: Type, words: Elements, first: int) -> Rows:
    return _lines(element, words[::2], first) + _lines(element, words[1::2], first)


def _accumulate(type: Type, total: Rows, first: int, rows: Rows, columns: Rows) -> None:
    for i, register in enumerate(total):
        for lane in range(WARP):
            product = sum(map(mul, rows[lane // 4 + 8 * (i // 2 % 2)], columns[2 * (lane % 4) + i % 2 + 8 * (i // 4)]))
            register[first + lane] = normalise(register[first + lane] + product, type.element)


def _transposed(rows: Sequence[bytes]) -> list[bytes]:
    """Of 16-bit elements."""
    return [b"".join(row[at:at + 2] for row in rows) for at in range(0, len(rows[0]), 2)]


class MatrixSimulator(Lockstep):
    committed = 0  # groups of `group_mma`

    def op_extract(self, op: Value, vector: Elements) -> object:
        if isinstance(vector, _Unfinished):
            raise Fault("missing wait: the result of a `group_mma` is read before it is finished")
        return vector[op.lane]

    def op_load_matrix(self, op: Value, addresses: Elements) -> Elements:
        self.together(op)
        each = [b""] * len(self.threads)
        for first in self.threads[::WARP]:
            for start in range(first, first + 8 * op.type.count, 8):
                rows = [self.shared.read(first // WARP, address, 16) for address in addresses[start:start + 8]]
                matrix = b"".join(_transposed(rows) if op.attribute("is_transposed") else rows)
                for lane in range(WARP):
                    each[first + lane] += matrix[4 * lane:4 * lane + 4]
        return from_bytes(op.type, each)

    def op_store_matrix(self, op: Value, addresses: Elements, words: Elements) -> None:
        self.together(op)
        type = op.value.type
        each = to_bytes(type, words, 4 * type.count)
        for first in self.threads[::WARP]:
            for number in range(type.count):
                rows = [b"".join(each[lane][4 * number:4 * number + 4] for lane in range(start, start + 4))
                        for start in range(first, first + WARP, 4)]
                rows = _transposed(rows) if op.attribute("is_transposed") else rows
                for address, row in zip(addresses[first + 8 * number:], rows):
                    self.shared.write(first // WARP, address, row)

    def op_mma(self, op: Value, a: Elements, b: Elements, c: Elements) -> Elements:
        self.together(op)
        left, right = (_ELEMENTS[name] for name in op.attribute("instruction").split(".")[2:])
        total = [list(register) for register in c]
        a, b = (words if arg.type.shape else [words] for arg, words in zip(op.args, (a, b)))
        for first in self.threads[::WARP]:
            _accumulate(op.type, total, first, _a_rows(left, a, first), _lines(right, b, first))
        return total

    def _described(self, descriptors: Elements, element: Type, count: int, is_transposed: bool) -> Rows:
        """The `count` rows of `a` or columns of `b` that a matrix descriptor names."""
        if len(set(descriptors)) != 1:
            raise Fault("the threads of a warp group disagree about a matrix descriptor")
        start, leading, stride = ((descriptors[0] >> field & 0x3FFF) * 16 for field in (0, 16, 32))
        width = _SWIZZLE_WIDTHS[descriptors[0] >> 62 & 3]

        def chunk(line: int, at: int) -> bytes:
            address = start + line // 8 * stride + line % 8 * width + at // width * leading + at % width
            return self.shared.read_for_group(address ^ (address >> 7) % (width // 16) << 4)

        stored, length = (_DEPTH_BYTES // 2, 2 * count) if is_transposed else (count, _DEPTH_BYTES)
        lines = [b"".join(chunk(line, at) for at in range(0, length, 16)) for line in range(stored)]
        return [_numbers(element, line) for line in (_transposed(lines) if is_transposed else lines)]

    def op_group_mma(self, op: Value, a: Elements, b: Elements, c: Elements) -> Elements:
        self.together(op)
        name, a_transposed, b_transposed = op.attr
        left, right = (_ELEMENTS[part] for part in name.split(".")[2:])
        if op.acc.kind != "const" and not isinstance(c, _Unfinished):
            raise Fault("missing fence: a `group_mma` takes an accumulator that did not pass through `begin_mma`")
        total = _Unfinished(list(register) for register in c)
        total.group = self.committed
        for group in self.threads[::_GROUP]:
            columns = self._described(b[group:group + _GROUP], right, 2 * op.type.count, b_transposed)
            rows = [] if op.left.type.shape else self._described(a[group:group + _GROUP], left, 64, a_transposed)
            for warp, first in enumerate(range(group, group + _GROUP, WARP)):
                _accumulate(op.type, total, first, rows[16 * warp:] or _a_rows(left, a, first), columns)
        return total

    def op_begin_mma(self, op: Value, *accumulators: Elements) -> list[Elements]:
        return [_Unfinished(accumulator) for accumulator in accumulators]

    def op_commit_mma(self, op: Value) -> None:
        self.shared.matrix_reads.append(set())
        self.committed += 1

    def op_finish_mma(self, op: Value, *results: Elements) -> list[Elements]:
        self.shared.finish_group_reads(op.attribute("unfinished"))
        oldest = self.committed - op.attribute("unfinished")
        return [result if isinstance(result, _Unfinished) and result.group >= oldest else list(result)
                for result in results]

    def op_publish_shared(self, op: Value) -> None:
        self.shared.publish()
