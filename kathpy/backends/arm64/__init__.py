"""AArch64 with NEON, by Arm's calling convention or Apple's.

`forms` has the regular instructions, and `scalars`, `vectors`, `shuffles`, `memory` and `atomics` the ops
that take a choice or a sequence. `calls` is the calling convention, and `writer` lays out the frame. `syntax` prints
the records, and `encoder` turns them into words by the table in `encodings`.
"""

import functools

from kathpy.backends.arm64 import atomics, memory, scalars, shuffles, vectors  # noqa: F401  (handlers)
from kathpy.backends.arm64.calls import Arm64Calls
from kathpy.backends.arm64.encoder import Arm64Encoder
from kathpy.backends.arm64.forms import Level
from kathpy.backends.arm64.syntax import Arm64Syntax
from kathpy.backends.arm64.writer import Arm64Writer
from kathpy.backends.machine.back_end import BackEnd
from kathpy.target import Target


@functools.cache
def native(target: Target) -> Level:
    return Level(target.features)


BACK_END = BackEnd(native, Arm64Calls, Arm64Writer, Arm64Syntax, Arm64Encoder)
