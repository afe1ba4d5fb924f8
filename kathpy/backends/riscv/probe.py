"""The code by which an object finds the CPU's features, as `target.riscv.detect_features` does for Python."""

from kathpy.backends.rt.routine import Routine
from kathpy.bir.ir import Value
from kathpy.bir.types import I32, I64
from kathpy.target import riscv

_SIGILL = 4


def find_features(b: Routine, freestanding: bool) -> dict[str, Value]:
    """Where the kernel cannot be asked, a child process tries an instruction that only version 1.0 has."""
    def try_vectors() -> None:
        b.call("signal", _SIGILL, b.symbol("_exit"))
        b.intrinsic("try_vectors")
        b.call("_exit", 0)

    def child_survives() -> Value:
        status = b.stack(16)
        b.store(status, b.i32(-1))
        child = b.call("fork", returns=I32)
        b.when(b.eq(child, 0), try_vectors)
        b.when(b.slt(0, child), lambda: b.call("waitpid", child, status, 0))
        return b.eq(b.load(I32, status), 0)

    def is_advertised() -> Value:
        return b.and_(b.has_bit(b.load(I64, b.ptradd(pair, 8)), riscv.HWPROBE_V),
                      b.has_bit(b.call("getauxval", riscv.AT_HWCAP, returns=I64), riscv.HWCAP_V))

    pair = b.stack(16)
    b.store(pair, b.i64(riscv.HWPROBE_EXTENSIONS))
    error = b.call("syscall", riscv.HWPROBE, pair, 1, 0, 0, 0, returns=I64, fixed=1)
    return {"v": b.either(b.eq(error, 0), is_advertised, child_survives)}
