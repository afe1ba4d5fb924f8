"""Random runs of memory instructions, against a model in which each finishes as late as its waits allow."""

import random
import re

import pytest

from kathpy.backends.amdgpu.finish.waits import insert_waits
from kathpy.backends.amdgpu.isa.generations import generation_of
from kathpy.backends.amdgpu.isa.lines import VECTORS, Line, Register
from kathpy.emulators.amdgpu.code_object import CHIPS
from kathpy.target import find_target

QUEUES = {"global_load_b32": "loads", "ds_load_b32": "lds", "s_load_b32": "scalar"}


def random_code(rng):
    """Each load has a register of its own, and each add reads any three that have been loaded."""
    code, loaded = [], []
    for number in range(rng.randint(4, 40)):
        if loaded and rng.random() < 0.3:
            code.append(Line("v_add3_u32", [Register(VECTORS + 100)], rng.choices(loaded[-6:], k=3)))
        else:
            name = rng.choice(list(QUEUES))
            loaded.append(Register(number if name == "s_load_b32" else VECTORS + number))
            code.append(Line(name, loaded[-1:], [Register(VECTORS + 101)]))
    return [line.finished() for line in code]


def counts_of(line):
    if line.name.startswith("s_wait_"):
        return [(line.name.removeprefix("s_wait_"), line.ins[0])]
    return [(name, int(count)) for name, count in re.findall(r"(\w+)\((\d+)\)", " ".join(line.modifiers))]


def reads_too_soon(code, counters):
    unfinished = {queue: [] for queue in QUEUES.values()}
    for line in code:
        for counter, count in counts_of(line):
            for queue in counters[counter]:
                if queue != "scalar" or count == 0:  # those finish in any order
                    del unfinished[queue][:max(len(unfinished[queue]) - count, 0)]
        if any(line.reads & registers for queue in unfinished.values() for registers in queue):
            return True
        if line.name in QUEUES:
            unfinished[QUEUES[line.name]].append(line.writes)
    return False


@pytest.mark.parametrize("chip", ["gfx1030", "gfx1100", "gfx1200", "gfx942"])
def test_every_wait_is_enough_and_is_needed(chip):
    generation = generation_of(find_target(chip))
    counters = CHIPS[generation.machine & 0xFF].counters
    for seed in range(150):
        code = insert_waits(random_code(random.Random(seed)), generation)
        assert not reads_too_soon(code, counters), seed
        for wait in filter(counts_of, code):
            assert reads_too_soon([line for line in code if line is not wait], counters), seed
