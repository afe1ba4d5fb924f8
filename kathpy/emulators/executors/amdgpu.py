"""AMD's simulator: build the code object, and hand its bytes to the emulator."""

import importlib.util
import shutil
import sys
from collections.abc import Callable, Sequence

from kathpy.backends.amdgpu.compile import compile_unit
from kathpy.backends.amdgpu.elf import code_object
from kathpy.backends.amdgpu.services import failure_line
from kathpy.bir.interpret import AssertionFailed, Fault, Memory
from kathpy.bir.ir import Function
from kathpy.bir.numbers import normalise, to_bits
from kathpy.options import Options
from kathpy.target import Target
from kathpy.toolchain import linux_installer

_PACKAGES = {"numpy": "pip install 'numpy>=2'", "tinygrad": "pip install tinygrad==0.14.0"}


def missing_tools() -> dict[str, str]:
    """What the emulator needs and this machine lacks, with the command that installs each."""
    missing = {name: command for name, command in _PACKAGES.items() if not importlib.util.find_spec(name)}
    return missing if shutil.which("llvm-objdump-22") else missing | {"llvm-objdump-22": f"{linux_installer()} llvm-22"}


def prepare(function: Function, target: Target, options: Options
            ) -> Callable[[Sequence[int], Sequence[float], Memory], None]:
    """A function that runs a launch of this lowered kernel."""
    unit = compile_unit([function], target, options)
    from kathpy.emulators import amdgpu as emulator
    kernel, loaded = unit.kernels[0], emulator.CodeObject(code_object(unit)).kernels[function.name]
    failures = {failure_line(op): op for op in function.body.walk() if op.kind == "fail"}

    def run(grid: Sequence[int], values: Sequence[float], memory: Memory) -> None:
        errors: list[str] = []
        arguments = b""
        for type, entry, value in zip(kernel.arguments.types, kernel.arguments.explicit, values):
            bits = to_bits(normalise(value, type), type).to_bytes(type.size, "little")
            arguments = arguments.ljust(entry[".offset"], b"\xff") + bits
        try:
            emulator.launch(loaded, (grid[0], grid[1], grid[2]), kernel.threads, arguments,
                            emulator.Memory(find=memory.region),
                            output=lambda is_error, line: errors.append(line) if is_error else sys.stdout.write(line))
        except emulator.Trap:
            op = failures.get(errors[0][:-1]) if errors else None  # the message is lost if prints filled the buffer
            failure = AssertionFailed(op.attr if op else "")
            failure.loc = op.loc if op else None
            raise failure from None
        except emulator.Fault as fault:
            raise Fault(fault.message, fault.hint) from None

    return run
