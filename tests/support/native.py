"""Call lane BIR or assembly on any CPU target: natively where this machine can, else under Bochs or QEMU.

    code = load(function, "x86-64-v4")
    out = array("f", [0] * 16)
    code.call("f", out, 16)

Arguments are up to six integers and writable buffers, and the result is the integer register, as 64 signed
bits. Pass floats through a buffer. Under an emulator each buffer ends at an unmapped page, there is no
C library, and a crash raises `Fault`.
"""

import ctypes
import pathlib
import tempfile

from kathpy import driver, toolchain
from kathpy.bir.ir import Function, Module
from kathpy.emulators.cpu.machines import machine_for
from kathpy.emulators.cpu.program import PAGE, from_elf
from kathpy.emulators.executors.guest import link
from kathpy.options import Options
from kathpy.runtime.executors.loader import Loaded
from kathpy.target import TARGETS, host_archs
from tests.support.tools import need_target

CPU_ARCHS = [arch for arch, target in TARGETS.items() if not target.is_gpu]


def load(code, arch, vlen=256, expand=True):
    """`code` is assembly text, a lane Function, a list of them or a Module. `expand` runs that pass first."""
    need_target(arch)
    target = TARGETS[arch]
    module, options = None, Options(verify=True)
    if not isinstance(code, str):
        module = code if isinstance(code, Module) else Module([code] if isinstance(code, Function) else code)
        module = driver.expand_host_code(module, target, options) if expand else module
    if arch in host_archs():
        loaded = _Native(module, code, target, options)
    elif module:
        loaded = _Emulated(*link(module, target, options), machine_for(target, vlen))
    else:
        loaded = _Emulated(from_elf(toolchain.executable(code, target, entry="0")), code, machine_for(target, vlen))
    loaded.module = module
    return loaded


class _Native:
    """A module runs as the JIT would load it, and text as a shared library."""

    def __init__(self, module, assembly, target, options):
        if module and driver.can_encode(target):
            image, self.assembly = driver.encode_with_text(module, target, options)
            self.address = Loaded(image).address
            return
        self.assembly = driver.assemble(module, target, options) if module else assembly
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "code.so")
            path.write_bytes(toolchain.shared_library(self.assembly, target))
            library = ctypes.CDLL(str(path))
        self.address = lambda symbol: ctypes.cast(library[symbol], ctypes.c_void_p).value

    def call(self, symbol, *arguments):
        function = ctypes.CFUNCTYPE(ctypes.c_int64)(self.address(symbol))
        return function(*[ctypes.c_int64(argument) if isinstance(argument, int)
                          else (ctypes.c_char * memoryview(argument).nbytes).from_buffer(argument)
                          for argument in arguments])


class _Emulated:
    def __init__(self, image, assembly, machine):
        self.image = image
        self.assembly = assembly
        self.machine = machine

    def call(self, symbol, *arguments):
        machine = self.machine
        views = {id(buffer): memoryview(buffer).cast("B") for buffer in arguments if not isinstance(buffer, int)}
        with machine.lock:
            machine.load(self.image)
            addresses = {key: machine.reserve(len(view), -len(view) % PAGE) for key, view in views.items()}
            for key, view in views.items():
                machine.write(addresses[key], view)
            result = machine.call(symbol, [addresses.get(id(argument), argument) for argument in arguments])
            for key, view in views.items():
                view[:] = machine.read(addresses[key], len(view))
        return result
