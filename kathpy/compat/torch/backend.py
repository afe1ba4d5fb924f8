"""`torch.compile(model, backend="kathpy")`. Torch finds `compile_graph` through the package's entry point.

By then torch has looked for Triton, and remembers what it found. A real Triton stays the process's `triton`, and
is not used. If there is none, the stand-in takes the name, since Inductor's generated code imports it.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence

import torch
import torch._inductor.compile_fx  # before `inductor`, which under `install` this imports

from kathpy.compat import install
from kathpy.errors import ToolchainError


def compile_graph(graph: torch.fx.GraphModule, inputs: Sequence[object], *, mode: str | None = None,
                  options: Mapping[str, object] | None = None) -> object:
    from kathpy.compat.torch import inductor

    asked = torch._TorchCompileInductorWrapper(mode, options, None).config
    return inductor.compile_with_kathpy(graph, inputs, config_patches={"cpu_backend": "triton", **asked})


if torch.__version__ < install.OLDEST_TORCH:
    raise ToolchainError(f"the kathpy backend needs torch {install.OLDEST_TORCH} or later, not {torch.__version__}")
if importlib.util.find_spec("triton") is None:
    install.stand_in()
else:
    install.leave_launches_untraced(torch._dynamo.trace_rules)
