"""Shared memory that refuses whatever would be a race on the hardware."""

from kathpy.bir.interpret import Fault

_UNWRITTEN, _IN_FLIGHT, _UNPUBLISHED, _READY = range(4)
_NOBODY, _SEVERAL = 0, 255  # besides these, a byte's reader or writer is its warp's number plus one
_PUBLISH = bytes(_READY if state == _UNPUBLISHED else state for state in range(256))
_JOIN = [bytes(tag if old in (_NOBODY, tag) else _SEVERAL for old in range(256)) for tag in range(256)]
ALL_WARPS = _SEVERAL - 1


class SharedMemory:
    def __init__(self, size: int) -> None:
        self.data = bytearray(size)
        self.states = bytearray(size)
        self.copies: list[list[tuple[int, int, bytes]]] = [[]]  # committed groups, then the open one
        self.matrix_reads: list[set[int]] = [set()]  # the same for `group_mma`, in 16-byte chunks
        self.engine_reads: set[int] = set()  # the chunks of boxes that are being stored
        self.barrier()

    def barrier(self) -> None:
        self.writers, self.readers = bytearray(len(self.data)), bytearray(len(self.data))

    def _span(self, address: int, size: int) -> slice:
        if address % size or not 0 <= address <= len(self.data) - size:
            raise Fault(f"an access of {size} bytes at {address} of shared memory is misaligned or out of bounds")
        span = slice(address, address + size)
        if _IN_FLIGHT in self.states[span]:
            raise Fault(f"missing wait: an asynchronous copy to byte {address} of shared memory may be unfinished")
        return span

    def _check(self, tags: bytearray, span: slice, warp: int, action: str, earlier: str) -> None:
        if tags[span].strip(bytes((_NOBODY, warp + 1) if warp != ALL_WARPS else (_NOBODY,))):
            raise Fault(f"missing barrier: byte {span.start} of shared memory is {action} "
                        f"after another warp {earlier} it")

    def read(self, warp: int, address: int, size: int) -> bytes:
        span = self._span(address, size)
        if _UNWRITTEN in self.states[span]:
            raise Fault(f"byte {address} of shared memory is read before it is written")
        self._check(self.writers, span, warp, "read", "wrote")
        self.readers[span] = self.readers[span].translate(_JOIN[warp + 1])
        return bytes(self.data[span])

    def write(self, warp: int, address: int, data: bytes, state: int = _UNPUBLISHED) -> None:
        span = self._span(address, len(data))
        self._check(self.writers, span, warp, "written", "wrote")
        self._check(self.readers, span, warp, "written", "read")
        self._check_unread(address)
        self.data[span], self.states[span], self.writers[span] = data, [state] * len(data), [warp + 1] * len(data)

    def _check_unread(self, address: int) -> None:
        if any(address // 16 in chunks for chunks in (*self.matrix_reads, self.engine_reads)):
            raise Fault(f"missing wait: byte {address} of shared memory is written while a `group_mma` or the copy "
                        "engine may read it")

    def add(self, address: int, addend: int) -> None:
        """Atomic adds may race with one another, but with nothing else."""
        span = self._span(address, 4)
        if self.writers[address] != _SEVERAL:
            self.read(ALL_WARPS, address, 4)
        self.data[span] = ((int.from_bytes(self.data[span], "little") + addend) % (1 << 32)).to_bytes(4, "little")
        self.writers[span] = [_SEVERAL] * 4

    def start_copy(self, warp: int, address: int, data: bytes) -> None:
        self.write(warp, address, data, _IN_FLIGHT)
        self.copies[-1].append((warp, address, data))

    def finish_copies(self, unfinished: int) -> None:
        while len(self.copies) > unfinished + 1:
            for warp, address, data in self.copies.pop(0):
                span = slice(address, address + len(data))
                self.states[span], self.writers[span] = [_READY] * len(data), [warp + 1] * len(data)

    def start_transfer(self, address: int, data: bytes) -> slice:
        """A producer's write, which signals order and not barriers."""
        span = self._span(address, len(data))
        self._check_unread(address)
        self.data[span], self.states[span] = data, [_IN_FLIGHT] * len(data)
        return span

    def finish_transfer(self, span: slice) -> None:
        self.states[span] = [_READY] * (span.stop - span.start)

    def publish(self) -> None:
        self.states = self.states.translate(_PUBLISH)

    def _read_published(self, address: int, reader: str) -> bytes:
        if _UNPUBLISHED in self.states[address:address + 16]:
            raise Fault(f"missing fence: {reader} reads byte {address} of shared memory before it is published")
        return self.read(ALL_WARPS, address, 16)

    def _finish_reads(self, chunks: set[int]) -> None:
        for chunk in chunks:
            self.readers[16 * chunk:16 * chunk + 16] = [_SEVERAL] * 16

    def read_for_group(self, address: int) -> bytes:
        """Sixteen bytes, which stay in use until `finish_group_reads`."""
        self.matrix_reads[-1].add(address // 16)
        return self._read_published(address, "a `group_mma`")

    def finish_group_reads(self, unfinished: int) -> None:
        while len(self.matrix_reads) > unfinished + 1:
            self._finish_reads(self.matrix_reads.pop(0))

    def read_for_engine(self, address: int) -> bytes:
        self.engine_reads.add(address // 16)
        return self._read_published(address, "the copy engine")

    def finish_engine_reads(self) -> None:
        self._finish_reads(self.engine_reads)
        self.engine_reads = set()
