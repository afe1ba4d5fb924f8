"""The NVIDIA back end: per-thread BIR to PTX. The driver allocates registers and schedules, so this only prints.

`module` writes a file and its kernels, into a `text`, from the tables in `forms` and `instructions`.
"""

from kathpy.backends.ptx.architectures import hardware
from kathpy.backends.ptx.forms import native
from kathpy.backends.ptx.module import assemble

__all__ = ["assemble", "hardware", "native"]
