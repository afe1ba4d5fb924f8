"""python -m tests.fuzz.planted [NUMBER...]: plant bugs in a copy of the compiler, and see which the fuzzer finds.

A target's bugs are planted together, so that one pass over the seeds serves them all. A kernel that fails is then
tried on half of them at a time, and a bug counts as caught only if it makes that kernel fail by itself, and the
kernel passes with none. A bug whose line has since been rewritten says so; plant one like it in the new code.
"""

import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

ROOT = pathlib.Path(__file__).parents[2]
CPU, GPU = "x86-64-v3", "sm_80"
SEEDS = 300
BUGS = [  # the target, the file under kathpy/, the right text and the wrong one
    (CPU, "backends/cpu/passes/privatise", "in (op.pointer, *_masks(op)))", "in [op.pointer])"),
    (CPU, "backends/cpu/passes/simplify", "effect == PURE", "effect <= PURE + 1 and not op.blocks"),
    (CPU, "bir/analysis/narrowing", 'margin = op.kind == "slt"', 'margin = op.kind == "sle"'),
    (CPU, "bir/analysis/narrowing", ".is_natural for arg in op.args)", ".is_natural for arg in op.args[:1])"),
    (CPU, "backends/cpu/passes/simplify", '"minimum" if order.left is x', '"minimum" if order.right is x'),
    (CPU, "backends/cpu/passes/accumulators", "identity(each.kind, addend.type.element) or 0", "0"),
    (CPU, "backends/cpu/passes/merging", 'if op.has("access") and any(', 'if op.kind == "store" and any('),
    (CPU, "backends/cpu/passes/columns", "self.column(op.mask, number), 0)", "self.column(op.mask, -1), 0)"),
    (CPU, "backends/cpu/shuffles", "min(start, high + 1 - width)", "start"),
    (CPU, "backends/cpu/shuffles", "data if len(set(places)) == lanes else b.select(mask, data, other)", "data"),
    (CPU, "backends/cpu/access/reader", "[] if form.is_exact else [", "[] if form else ["),
    (CPU, "backends/cpu/loops/segments", "b.slt(done, self.stop)", "b.eq(done, self.start)"),
    (CPU, "backends/cpu/plan/__init__", "(is_inner_loop and last == here)", "is_inner_loop"),
    (CPU, "backends/cpu/ops/reduce", "self._nan_or(y[1], x[1])", "y[1]"),
    (CPU, "backends/cpu/lower", "b.smax(start, first) if together > 1 else start", "start"),
    (CPU, "backends/cpu/access/overlap", ", b.sle(span, stride)", ","),
    (CPU, "backends/cpu/access/overlap", "is_aligned and loads.get(leaf, True)", "True"),
    (CPU, "backends/cpu/plan/demand", "return x if x is y else None", "return x"),
    (CPU, "backends/cpu/plan/demand", "self.needs[op] = (None,) * len(shape)", "pass"),
    (CPU, "backends/cpu/quotients", "_LARGEST_DIVISOR = 2.0**40", "_LARGEST_DIVISOR = 2.0**100"),
    (CPU, "backends/cpu/ops/scan", "[0 if self.backward else lanes - 1]", "[lanes - 1]"),
    (CPU, "backends/cpu/dot/dequantise", "largest <= 2 << FORMATS", "largest <= 512 << FORMATS"),
    (CPU, "backends/cpu/dot/panels", "for scalar in limit.scalars if", "for scalar in () if"),
    (CPU, "bir/analysis/boxes", "b.slt(high, period)", "b.sle(high, period)"),
    (CPU, "bir/analysis/boxes", "tests.append(b.slt(high, least + (1 << bits)))", "pass"),
    (CPU, "bir/passes/carry", " if step > 0 else self.b.sub(start, counter)", ""),
    (CPU, "bir/passes/fuse", ' if product is op.left else (b.unary("neg", y), z)', ""),
    (CPU, "bir/rules", "x.order[axis] for axis in order", "order[axis] for axis in x.order"),
    (CPU, "bir/rules", 'type.element, x.kind == "sext")', "type.element, True)"),
    (CPU, "bir/expand/division", "<= 1 << length - 1:", "<= 1 << length:"),
    (CPU, "bir/expand/narrow", " + (bits.lshr(count) & 1)", ""),
    (CPU, "backends/machine/allocate/registers", "Move(bank, move.size, source, aside)",
     "Move(bank, min(move.size, 16), source, aside)"),
    (CPU, "backends/x86/masked", "out if is_zero(other) else choose(", "out if other else choose("),
    ("armv8-a", "backends/arm64/forms", '"umin": "lo", "umax": "hi"', '"umin": "lt", "umax": "gt"'),
    ("rv64gcv", "backends/riscv/vectors", '("vmslt", "vmsgt")', '("vmslt", "vmslt")'),
    (GPU, "backends/gpu/passes/barriers", "for _ in range(2):", "for _ in range(1):"),
    (GPU, "backends/gpu/loops/pipeline", "(), self.lead - 1)", "(), self.lead)"),
    (GPU, "backends/gpu/ops/combiners", "(bits[0], 0) if self.is_reversed else (0, bits[0])", "0, bits[0]"),
    ("gfx1100", "backends/amdgpu/finish/waits", "min(later, counts.get(counter, later))", "counts.get(counter, later)"),
]


def first_failure(copy, arch, numbers, seed, count):
    """The first seed that fails with these bugs planted, or None."""
    sound = {}
    for _, module, right, wrong in (BUGS[number] for number in numbers):
        path = copy / "kathpy" / f"{module}.py"
        sound.setdefault(path, path.read_text())
        path.write_text(path.read_text().replace(right, wrong))
    arguments = f"--targets {arch} --seed {seed} --count {count} --first --shrink 0".split()
    done = subprocess.run([sys.executable, "-B", "-m", "tests.fuzz", *arguments], cwd=copy, capture_output=True,
                          text=True)
    for path, text in sound.items():
        path.write_text(text)
    return int(re.search(r"seed(\d+)_", done.stdout)[1]) if done.returncode else None


def culprits(copy, arch, numbers, seed):
    """Of bugs that together make this seed fail, those that do so alone."""
    if len(numbers) == 1:
        return numbers
    return [number for half in (numbers[::2], numbers[1::2]) if first_failure(copy, arch, half, seed, 1) is not None
            for number in culprits(copy, arch, half, seed)]


def hunt(copy, arch, numbers):
    """The bugs that no seed finds."""
    seed = -1
    while numbers and seed + 1 < SEEDS:
        seed = first_failure(copy, arch, numbers, seed + 1, SEEDS - seed - 1)
        if seed is None:
            break
        if first_failure(copy, arch, [], seed, 1) is not None:
            print(f"seed {seed} fails on {arch} with nothing planted", flush=True)
            continue
        for number in culprits(copy, arch, numbers, seed):
            print(f"{number:2} {BUGS[number][1]}: caught by seed {seed}", flush=True)
            numbers = [other for other in numbers if other != number]
    return numbers


def main():
    asked, by_target = [int(word) for word in sys.argv[1:]] or range(len(BUGS)), {}
    for number in asked:
        arch, module, right, _ = BUGS[number]
        path = ROOT / "kathpy" / f"{module}.py"
        if not path.exists() or path.read_text().count(right) != 1:
            sys.exit(f"bug {number} no longer applies to {module}")
        by_target.setdefault(arch, []).append(number)
    with tempfile.TemporaryDirectory() as folder:
        for part in "kathpy", "tests":
            shutil.copytree(ROOT / part, pathlib.Path(folder, part))
        missed = [number for arch, numbers in by_target.items() for number in hunt(pathlib.Path(folder), arch, numbers)]
    print(f"{len(asked) - len(missed)} of {len(asked)} caught; missed: {missed}")


if __name__ == "__main__":
    main()
