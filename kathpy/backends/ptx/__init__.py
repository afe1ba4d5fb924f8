"""The NVIDIA back end: per-thread BIR to PTX. The driver allocates registers and schedules, so this only prints.

`module` writes a file and `printer` a kernel, from the tables in `forms` and `instructions`. `simulate` runs the
per-thread BIR where there is no GPU.
"""

from __future__ import annotations

from kathpy.backends.ptx.architectures import hardware
from kathpy.backends.ptx.forms import native
from kathpy.backends.ptx.module import assemble

TYPE_CHECKING = False
if TYPE_CHECKING:
    from kathpy.backends.host.entry import Launcher
    from kathpy.backends.host.export import Export
    from kathpy.bir.ir import Function
    from kathpy.options import Options
    from kathpy.target import Target

__all__ = ["assemble", "hardware", "launcher", "native"]


def launcher(host: Target, lowered: dict[Export, list[Function]], target: Target, options: Options) -> Launcher:
    """What the C entry points of an object call."""
    from kathpy.backends.ptx.host import CudaLauncher
    return CudaLauncher(host, lowered, target, options)
