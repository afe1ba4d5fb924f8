"""Which GPU and which stream a launch goes to, on executors that only take notes."""

import pickle
from types import SimpleNamespace

import pytest

import kathpy
from kathpy.compat.compiler import ASTSource
from kathpy.runtime.args import memory
from kathpy.runtime.executors.executor import Executor, current_stream
from kathpy.runtime.launching import devices
from kathpy.target import find_target
from tests.runtime import kernels


class Notes(Executor):
    name, memory = "notes", "cuda"

    def __init__(self, ordinal, notes):
        super().__init__(find_target("sm_80"))
        self.ordinal, self.notes = ordinal, notes

    def load(self, kernel):
        return lambda grid, values, arguments: self.notes.append(("launch", self.ordinal, current_stream(self.ordinal)))

    def order_streams(self, earlier, later):
        self.notes.append((later, "waits for", earlier))


@pytest.fixture
def notes(monkeypatch):
    taken = []
    for ordinal in (0, 1):
        monkeypatch.setitem(devices._executors, f"cuda:{ordinal}", Notes(ordinal, taken))
    monkeypatch.setattr(memory, "gpu_holding", lambda address: f"cuda:{address >> 20}")
    monkeypatch.setattr("kathpy.runtime.executors.executor._ask_torch", lambda ordinal: 0)
    return taken


def array(ordinal=0, stream=None):
    return SimpleNamespace(__cuda_array_interface__={"data": ((ordinal << 20) + 256, False), "typestr": "<f4",
                                                     "shape": (4,), "version": 3, "stream": stream})


@pytest.mark.parametrize("stream", [77, SimpleNamespace(cuda_stream=77), SimpleNamespace(ptr=77),
                                    SimpleNamespace(__cuda_stream__=lambda: (0, 77))])
def test_a_launch_goes_to_the_stream_that_it_names(notes, stream):
    put = kathpy.jit(kernels.put.fn)
    put[(1,)](array(), 2.0, stream=stream)[(1,)](array(), 2.0, stream=stream)
    put[(1,)](array(), 2.0)
    assert notes == [("launch", 0, 77), ("launch", 0, 77), ("launch", 0, 0)]
    with pytest.raises(kathpy.ArgumentError, match="stream"):
        put[(1,)](array(), 2.0, stream="fast")


def test_a_launch_falls_between_what_an_arrays_own_stream_has_and_will_have(notes):
    put = kathpy.jit(kernels.put.fn)
    for stream in (None, None, None, 5):
        put[(1,)](array(stream=stream), 2.0)
    assert notes[3:] == [(0, "waits for", 5), ("launch", 0, 0), (5, "waits for", 0)]


def test_a_kernel_compiled_without_a_gpu_runs_where_its_arrays_are(notes, monkeypatch):
    source = ASTSource(kernels.put, {"out": "*fp32", "value": "fp32"})
    kernel = kathpy.compile(source, target=devices.GPUTarget("cuda", 80, 32))
    monkeypatch.setattr(devices, "default_device", lambda: "cuda:0")
    for each in (kernel, pickle.loads(pickle.dumps(kernel))):
        each._init_handles()
        for ordinal in (1, 0):
            each.run(1, 1, 1, 9, each.function, each.packed_metadata, None, None, None, array(ordinal), 2.0)
    assert notes == [("launch", 1, 9), ("launch", 0, 9)] * 2
