import pytest

from kathpy.emulators import executors
from kathpy.runtime.executors.native import NativeExecutor
from kathpy.runtime.launching import devices
from kathpy.target import TARGETS, find_target
from tests.support.tools import need_target

# The instructions of each, as far as an emulator has them.
EMULATED = {"SSE2": ("x86-64",), "AVX-512 VNNI": ("x86-64-v4", "avx512_vnni"), "NEON": ("armv8-a",),
            "sdot and bfdot": ("armv8.6-a",), "RVV": ("rv64gcv",)}


@pytest.fixture(params=["native", *EMULATED])
def any_cpu(request, monkeypatch):
    if request.param != "native":
        arch, *features = EMULATED[request.param]
        need_target(arch)
        target = TARGETS[arch].with_features(*features)
        is_here = target.family == find_target("native").family and find_target("native").has(*target.features)
        monkeypatch.setitem(devices._executors, "native", (NativeExecutor if is_here else executors.executor)(target))
