"""What `--cpu` and its like, `--march` and `--target` ask for together."""

from collections.abc import Sequence

from kathpy import toolchain
from kathpy.errors import UsageError
from kathpy.target import FAMILIES, LINUX, PORTS, TARGETS, Target, find_target

# Each target flag's families, and its default architecture; that of `--cpu` is this machine's.
TARGET_FLAGS = {
    "--cpu": (tuple(name for name, family in FAMILIES.items() if family.flag == "--cpu"), ""),
    **{family.flag: ((name,), family.levels[0].arch) for name, family in FAMILIES.items() if family.flag != "--cpu"},
    "--nvidia-ptx": (("ptx",), "sm_80"),
    "--amdgpu": (("amdgpu",), "gfx1100"),
    "--amdgpu-bin": (("amdgpu",), "gfx1100"),
}
_OTHER_ABIS = ("x32", "ilp32", "android")


def _levels(*families: str) -> list[Target]:
    return [target for target in TARGETS.values() if target.family in families]


def _names(targets: Sequence[Target]) -> str:
    return ", ".join(target.arch for target in targets)


def _baseline(triple: str) -> Target:
    """The lowest level of the instruction set that a triple names, on its system."""
    machine, *rest = triple.lower().split("-")
    families = {port.family.name for port in PORTS.values() if port.machine == machine}
    for family, system in PORTS if not any(abi in triple for abi in _OTHER_ABIS) else ():
        if family in families and any(word.startswith(system.triple_words) for word in rest):
            return _levels(family)[0].on(system)
    known = ", ".join(port.triple for port in PORTS.values())
    raise UsageError(f"kathpy has no target {triple!r}", f"choose from {known}, x86_64-pc-windows-msvc")


def choose_targets(flags: Sequence[str], march: str, triple: str) -> tuple[list[Target], Target]:
    """One GPU, or a CPU's levels with the lowest first; and the CPU that the entry points are for."""
    if len({TARGET_FLAGS[flag][0] for flag in flags}) > 1:
        raise UsageError(f"{' and '.join(flags)} ask for different targets", "compile once for each")
    families, default = TARGET_FLAGS[flags[0]] if flags else ((), "")
    machine = _baseline(triple) if triple else find_target("native")
    is_other_machine = bool(triple) and not toolchain.is_native(machine)
    if not default and (triple or not families or machine.family in families):
        default = machine.arch if is_other_machine else "native"
    first = find_target(default or "x86-64")
    if march == "portable" and first.is_gpu:
        raise UsageError(f"--march portable is for CPUs, not {flags[0]}", f"choose from {_names(_levels(*families))}")
    if is_other_machine and "native" in march.split(","):
        raise UsageError(f"--march native is this machine, which is not {triple}", "name a level, or leave it out")
    named = [find_target(arch.strip()) for arch in march.split(",")] if march not in ("", "portable") else [first]
    levels = _levels(first.family) if march == "portable" else sorted(set(named), key=lambda each: len(each.features))
    if families and any(level.family not in families for level in levels) and march not in ("", "portable"):
        raise UsageError(f"--march {march} does not go with {flags[0]}", f"choose from {_names(_levels(*families))}")
    if levels[1:] and (levels[0].is_gpu or len({level.family for level in levels}) > 1 or "native" in march):
        raise UsageError(f"--march {march} is no list of levels of one CPU", "as in --march x86-64,x86-64-v3")
    if levels[0].is_gpu:
        return [levels[0].on(machine.system)], _levels(machine.family)[0].on(machine.system)
    if triple and levels[0].family != machine.family:
        raise UsageError(f"{levels[0].arch} does not go with --target {triple}",
                         f"--march takes {_names(_levels(machine.family))}")
    system = machine.system if (levels[0].family, machine.system) in PORTS else LINUX
    return [level.on(system) for level in levels], levels[0].on(system)
