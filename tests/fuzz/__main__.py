"""python -m tests.fuzz: run many random kernels, or replay saved ones. Exits 1 if any fails."""

import argparse
import collections
import itertools
import math
import pathlib
import random
import sys
import time

from kathpy.diff.replay import generations
from kathpy.driver import optimisations
from kathpy.target import find_target, host_archs
from tests.fuzz.case import Case
from tests.fuzz.compare import Setting
from tests.fuzz.shrink import shrink
from tests.fuzz.statements import THEMES, generate
from tests.fuzz.worker import UNDEFINED, Worker, kind_of


def random_setting(rng, arch):
    """Every optimisation half of the time; otherwise all but one, or a random few."""
    count = rng.choice((0, 0, 0, 0, 1, 1, 1, rng.randint(1, len(optimisations()))))
    setting = Setting(arch, tuple(sorted(rng.sample(list(optimisations()), count))), fast=rng.choice((0, 1, 1)))
    if find_target(arch).is_gpu:
        return setting._replace(warps=rng.choice((1, 1, 2, 4, 4, 8)), stages=rng.randint(1, 4))
    if arch in ("native", *host_archs()):
        setting = setting._replace(ranges=rng.choice((0, 0, 3, 20, 200)))
    return setting._replace(vlen=rng.choice((128, 256, 512, 1024))) if arch == "rv64gcv" else setting


def _archs_for(seed):
    """This CPU, and one target of the next generation in turn."""
    groups = list(generations().values())
    group = groups[seed % len(groups)]
    return dict.fromkeys([*host_archs()[-1:], group[seed // len(groups) % len(group)]])


def fuzz(options, worker):
    counts, shrunk, kernels = collections.Counter(), collections.Counter(), 0
    deadline = time.monotonic() + (options.seconds or math.inf)
    count = options.count or (math.inf if options.seconds else 200)
    for seed in itertools.count(options.seed):
        if kernels >= count or time.monotonic() > deadline or (options.first and shrunk):
            break
        rng = random.Random(seed)
        case = generate(rng, options.themes)
        for setting in (random_setting(rng, arch) for arch in options.targets or _archs_for(seed)):
            failure = worker.run(case, setting)
            if kind_of(failure) == UNDEFINED:
                counts["rejected", failure] += 1
                break
            counts[setting.arch, "failed" if failure else "passed"] += 1
            if failure:
                shrunk[setting.arch, kind_of(failure)] += 1
                wanted = shrunk[setting.arch, kind_of(failure)] <= options.shrink
                save(options.out / f"seed{seed}_{setting.arch}.py", setting,
                     *(shrink(case, setting, worker.run, options.attempts) if wanted else (case, failure)))
        else:
            kernels += 1
    print(f"{kernels} kernels, seeds {options.seed} to {seed - 1}")
    print("".join(f"  {count:7} {' '.join(key)}\n" for key, count in sorted(counts.items())), end="")
    return bool(shrunk)


def save(path, setting, case, failure):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(case.text(f"setting: {setting}\n{failure}"))
    print(f"{path}: {setting}: {failure.splitlines()[0][:160]}", flush=True)


def saved_setting(text):
    return Setting.parse(text.partition("# setting: ")[2].split()[0])


def replay(options, worker):
    failed = False
    for path in options.files:
        case, setting = Case.parse(path.read_text()), options.setting or saved_setting(path.read_text())
        failure = worker.run(case, setting)
        if failure and options.reduce:
            save(path, setting, *shrink(case, setting, worker.run, options.attempts))
        else:
            print(f"{path}: {setting}: {failure or 'passed'}", flush=True)
        failed |= bool(failure)
    return failed


def main():
    def words(text):
        return text.split(",")

    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=pathlib.Path, help="saved cases to replay instead")
    parser.add_argument("--count", type=int, help="kernels to run (200)")
    parser.add_argument("--seconds", type=float, help="start no kernel after this long")
    parser.add_argument("--first", action="store_true", help="stop at the first failure")
    parser.add_argument("--seed", type=int, default=0, help="of the first kernel")
    parser.add_argument("--targets", type=words, metavar="ARCH,...",
                        help="run every kernel on these (this CPU, and the others in turn)")
    parser.add_argument("--themes", type=words, default=(), metavar="NAME,...", help=f"among {', '.join(THEMES)}")
    parser.add_argument("--out", type=pathlib.Path, default="build/fuzz", help="folder for failing cases")
    parser.add_argument("--shrink", type=int, default=1, help="how many failures of a kind to shrink, for each target")
    parser.add_argument("--attempts", type=int, default=150, help="how many smaller kernels to try for each")
    parser.add_argument("--setting", type=Setting.parse, help="for a replay, as in rv64gcv,vlen=128,no-carry")
    parser.add_argument("--reduce", action="store_true", help="shrink the replayed files in place")
    options = parser.parse_args()
    with Worker() as worker:
        return (replay if options.files else fuzz)(options, worker)


if __name__ == "__main__":
    sys.exit(main())
