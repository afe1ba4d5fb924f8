"""x86-64 at three levels (SSE2, AVX2, AVX-512), by the System V and Windows calling conventions.

`forms` has the regular instructions, and `scalars`, `vectors`, `shuffles`, `memory`, `masked` and `narrow` the ops
that take a choice or a sequence. `calls` has the conventions, and `writer` lays out the frame. `syntax` reads and
prints operands as AT&T has them, and `encoder` makes bytes by the table of `opcodes`.

A file can add ops by itself: it registers them with `forms.handles`, and their instructions with `opcodes.define`.
"""

from kathpy.backends.machine.back_end import BackEnd
from kathpy.backends.x86 import dots, masked, memory, narrow, scalars, shuffles, vectors  # noqa: F401
from kathpy.backends.x86.calls import X86Calls
from kathpy.backends.x86.encoder import X86Encoder
from kathpy.backends.x86.forms import native
from kathpy.backends.x86.syntax import X86Syntax
from kathpy.backends.x86.writer import X86Writer

BACK_END = BackEnd(native, X86Calls, X86Writer, X86Syntax, X86Encoder)
