"""What KATHPY_CHECK costs on the workloads, beside a normal run and beside Triton's interpreter.

    python benchmarks/checks.py [--quick] [--only NAME,...] [--triton FOLDER]

FOLDER holds a real `triton` package. Each workload runs at its first size, in its first config.
"""

import argparse
import json
import os
import pathlib
import subprocess
import sys
import time
import warnings

ROOT = pathlib.Path(__file__).resolve().parents[1]
MODES = {"normal": "0", "bounds": "bounds", "all": "1"}


def launches(options):
    """Each workload's name, case, and a function that launches it."""
    sys.path.insert(0, str(ROOT / "benchmarks" / "workloads"))
    sys.argv[1:] = ["--threads", str(options.threads), *["--quick"] * options.quick]
    import bench

    for name in options.only or bench.WORKLOADS:
        build, (size, *_) = bench.WORKLOADS[name]
        case = build(*size)
        yield f"{name} {'x'.join(map(str, size))}", case, lambda case=case: case.launch(**case.configs[0])


def best_time(launch, seconds):
    """Of at least two runs, in processor time if one thread makes that possible."""
    clock, times = time.thread_time if os.environ["KATHPY_NUM_THREADS"] == "1" else time.perf_counter, []
    while len(times) < 2 or sum(times) < seconds:
        start = clock()
        launch()
        times.append(clock() - start)
    return min(times)


def interpreter_times(options):
    environment = {**os.environ, "PYTHONPATH": options.triton, "TRITON_INTERPRET": "1"}
    command = [sys.executable, __file__, *sys.argv[1:], "--as-peer"]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="the workloads' tiny sizes")
    parser.add_argument("--only", type=lambda text: text.split(","))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--triton", metavar="FOLDER")
    parser.add_argument("--as-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_peer:
        return print(json.dumps({name: best_time(launch, 0.1) for name, _, launch in launches(options)}))
    peer = interpreter_times(options) if options.triton else {}

    sys.path.insert(0, str(ROOT))
    import kathpy

    kathpy.install()
    warnings.simplefilter("error", kathpy.UndefinedValueWarning)
    print(f"{'workload':<28}{'normal ms':>10}{'bounds':>9}{'all':>9}{'interpreter ms':>16}{'/ all':>8}")
    for name, case, launch in launches(options):
        times, expected = dict.fromkeys(MODES, float("inf")), case.reference()
        for mode in [*MODES] * 3:
            os.environ["KATHPY_CHECK"] = MODES[mode]
            launch()
            times[mode] = min(times[mode], best_time(launch, 0.03))
            sys.modules["bench"].check(case.outputs, expected, mode)
        normal, bounds, everything = times.values()
        against = f"{peer[name] * 1e3:>16.1f}{peer[name] / everything:>7.0f}x" if peer else ""
        print(f"{name:<28}{normal * 1e3:>10.3f}{bounds / normal:>8.2f}x{everything / normal:>8.2f}x{against}")
    return None


if __name__ == "__main__":
    main()
