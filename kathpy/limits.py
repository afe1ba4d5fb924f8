"""How large an input may be. Each limit is far above real use; past it the compiler refuses and names it."""

import os
import sys
import threading

FILE_BYTES = 4 << 20  # one source file
BIR_FILE_BYTES = 32 << 20  # one file of saved BIR
IMPORTED_FILES = 256  # read for one compilation
NESTING = 200  # depth of expressions and statements
TILE_ELEMENTS = 2**20
TILE_RANK = 32
KERNEL_OPS = 200_000  # tile ops emitted for one kernel
UNROLLED_STEPS = 200_000  # statements and iterations evaluated in one kernel
INLINE_DEPTH = 64
BLOCK_DEPTH = NESTING + INLINE_DEPTH  # in saved BIR, which must hold whatever the frontend makes
INTEGER_BITS = 4096  # a compile-time integer
SEQUENCE_LENGTH = 2**16  # a compile-time string, tuple or list
PYTHON_STEPS = 500_000  # plain Python evaluated for one constant or list of configs
PARAMETERS = 1024  # of a kernel that C calls
VARIANTS = 256  # specialisations of one kernel's open tile sizes


# Room on Python's stack for kernels as deep as `limits` allows, which its default recursion limit would refuse.
#
# The limit belongs to the whole process. So the first thread to need room raises it, and the last to leave puts it
# back, unless the program has set another in the meantime.

class _DeepStack:
    """A context that may be nested, and entered from any thread."""

    frames = 16 * BLOCK_DEPTH  # the frontend and the passes take up to 16 for each level

    def __init__(self) -> None:
        self._lock = threading.RLock()  # a signal handler may compile too
        self._users = 0
        self._programs_limit = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._programs_limit = sys.getrecursionlimit()
                sys.setrecursionlimit(max(self._programs_limit, self.frames))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users and sys.getrecursionlimit() == self.frames:
                sys.setrecursionlimit(self._programs_limit)

    def after_fork(self) -> None:
        """The thread that held the lock, if one did, is not in this process."""
        self._lock = threading.RLock()


deep_stack = _DeepStack()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=deep_stack.after_fork)
