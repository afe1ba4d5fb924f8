"""The levels of RISC-V 64, and the features of the CPU at hand."""

from kathpy.target.model import Family, Target, Traits

_TRAITS = Traits(has_free_masks=True)
LEVELS = (
    Target("rv64gc", "riscv", frozenset(("fma",)), vector_registers=32, traits=_TRAITS),
    # A vector is a pair of registers at the smallest VLEN, so it fits at every VLEN.
    Target("rv64gcv", "riscv", frozenset(("fma", "v")), vector_bytes=32, vector_registers=15, traits=_TRAITS),
)

AT_HWCAP, HWCAP_V = 16, 1 << ord("V") - ord("A")
# Some vendors' kernels set that bit for the draft 0.7.1, whose instructions differ. They are too old to have
# `riscv_hwprobe`, which came with Linux 6.4, before its support for vectors, and whose bit means 1.0.
HWPROBE, HWPROBE_EXTENSIONS, HWPROBE_V = 258, 4, 1 << 2


def detect_features() -> frozenset[str]:
    import ctypes

    libc, zero = ctypes.CDLL(None), ctypes.c_long(0)
    pair = (ctypes.c_int64 * 2)(HWPROBE_EXTENSIONS, 0)
    error = libc.syscall(ctypes.c_long(HWPROBE), pair, ctypes.c_long(1), zero, zero, zero)
    is_allowed = libc.getauxval(ctypes.c_ulong(AT_HWCAP)) & HWCAP_V  # a process can be denied its vectors
    return LEVELS[bool(not error and pair[1] & HWPROBE_V and is_allowed)].features


def _tool_flags(target: Target) -> dict[str, list[str]]:
    flags = [f"-march=rv64gc{'v' * target.has('v')}", "-mabi=lp64d"]
    return {"as": flags, "clang": flags,
            "llvm-mc": [f"-mattr=+m,+a,+f,+d,+c{',+v' * target.has('v')}", "-target-abi=lp64d"]}


FAMILY = Family(
    LEVELS, ("v",), detect_features, elf_machine=243,
    # Agnostic lanes are overwritten, so that code which relies on them fails under QEMU as it may on hardware.
    qemu_cpus={"rv64gc": "rv64", "rv64gcv": "rv64,v=true,vlen={},vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true"},
    tool_flags=_tool_flags,
    flag="--rv64",
    known_as={"rv64gcv": "the V extension"},
)
