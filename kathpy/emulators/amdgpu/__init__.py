"""Run AMDGPU code objects on the CPU, and report what hardware would let pass in silence.

The emulator shares nothing with the back end that it judges: LLVM's disassembler decodes the bytes,
and the pseudo-code of AMD's manuals says what each arithmetic instruction computes. Addressing, lane
movement, matrix layouts and the wait rules are written here, and tested on real Triton's kernels.

It stops at a missing wait, barrier or padding, an access out of bounds, and a register that the descriptor
does not declare. It models no caches.

    image = CodeObject(data)
    launch(image.kernels["add"], grid, threads, arguments, Memory([(address, array), ...]))
"""

from kathpy.emulators.amdgpu.code_object import CodeObject, Kernel
from kathpy.emulators.amdgpu.dispatch import launch
from kathpy.emulators.amdgpu.memory import Fault, Memory, Trap

__all__ = ["CodeObject", "Fault", "Kernel", "Memory", "Trap", "launch"]
