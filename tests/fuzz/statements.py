"""Whole kernels: stores, atomics, and the control flow that carries tiles and pointers."""

from tests.fuzz import addresses, descriptors, idioms, inductor, library, programs, quantised, shuffles, sweeps
from tests.fuzz.addresses import Pointer, masked
from tests.fuzz.draft import EXACT, FLOATS, FP8, INTS, Var
from tests.fuzz.hazards import carry_recurrence, nested_loops, overlap, rows_in_place
from tests.fuzz.matmul import matmul, shared_operand
from tests.fuzz.tiles import DOT_OPERANDS, dot_text
from tests.fuzz.values import Generator, cast, input_buffer, load_from

MAX_TRIPS = 3
_STEP = 400  # the most that an accumulator gains in one trip


def generate(rng, themes=()):
    """A random Case, on one of `themes` if any are named. `rng` is a `random.Random`."""
    k = Generator(rng)
    k.weighted(dict(THEMES[name] for name in themes or THEMES))(k)
    _observe(k, 0)
    if not any("store" in line or "atomic" in line or "scatter" in line for line in k.lines):
        store(k)
    return k.case()


def _free(k):
    k.begin()
    _statements(k, k.between(1, 4))


def _matmul(k):
    k.begin(k.pick((5, 1, 1), (3, 2, 1), (8, 1, 1)) if k.chance(0.4) else None)  # enough to share a packed operand
    k.fuel = 3
    k.scope.append(matmul(k))
    _statements(k, k.between(0, 1))


def _idiom(write):
    def theme(k):
        k.begin()
        write(k)
        _statements(k, k.pick(0, 0, 1))
    return theme


def _library(k):
    k.begin()
    k.fuel = k.between(1, 3)
    store(k, library.call(k))


# What a kernel is built around, and how often.
THEMES = {
    "free": (_free, 22), "matmul": (_matmul, 8), "inductor": (inductor.kernel, 11), "library": (_library, 3),
    "few-rows": (_idiom(quantised.few_rows), 7), "dot-scaled": (_idiom(quantised.dot_scaled), 1),
    "shared-operand": (shared_operand, 2),
    "descriptors": (_idiom(descriptors.copy), 2), "descriptor-matmul": (_idiom(descriptors.matmul), 1.5),
    "flat-index": (_idiom(idioms.flat_index), 5), "division": (_idiom(idioms.division), 2),
    "narrow-rows": (_idiom(idioms.narrow_rows), 2), "lookup": (_idiom(idioms.lookup), 2),
    "pairs": (_idiom(idioms.pairs), 3), "gathered-rows": (_idiom(idioms.gathered_rows), 3),
    "rows-in-place": (_idiom(rows_in_place), 3), "nested-loops": (_idiom(nested_loops), 1.5),
    "woven": (_idiom(shuffles.woven), 3), "points": (_idiom(shuffles.points), 2),
    "patterns": (_idiom(shuffles.patterns), 3), "windows": (_idiom(shuffles.windows), 2),
    "blocks": (programs.blocks, 5), "tiny-programs": (programs.tiny, 3), "columns": (programs.columns, 2),
    "planes": (programs.planes, 3),
    "integers": (sweeps.integers, 5), "floats": (sweeps.floats, 3), "scalars": (sweeps.scalars, 3),
    "across-elements": (sweeps.across_elements, 3), "partly-needed": (sweeps.partly_needed, 2),
    "accumulators": (sweeps.accumulators, 3), "rotating-registers": (sweeps.rotating_registers, 2),
    "walks": (sweeps.walks, 2), "quotients": (sweeps.quotients, 1.5),
}


def _statements(k, count):
    for _ in range(count):
        k.fuel = k.between(2, 8) if len(k.lines) < 45 else 0
        waiting = len(k.afterwards)
        can_nest = k.depth < 3 and len(k.lines) < 45
        k.weighted({
            define: 4, store: 5, store_in_place: 12 * k.aliasing, overlap: 2, atomic: 1,
            barrier: 0.2, assertion: 0.2,
            loop: 4 * can_nest, branch: 2 * can_nest, leave: 0.5 * (k.depth == 1),
        })(k)
        while len(k.afterwards) > waiting:
            k.afterwards.pop()()


def _observe(k, start):
    """Store what nothing has used, or it would be dead code."""
    for x in [thing for thing in k.scope[start:] if isinstance(thing, Var) and not thing.uses][:3]:
        k.fuel = 0
        store(k, x)


def define(k):
    k.value(k.dtype(), k.shape())


def barrier(k):
    k.line("tl.debug_barrier()")


def assertion(k):
    x = k.value(k.dtype(INTS), k.shape())
    k.line(f'tl.device_assert(({x} | 1) != 0, "odd numbers are not zero")')


def _masked(pointer):
    return masked(pointer.layout.mask)


def store(k, x=None):
    x = x or k.value(k.dtype() if k.chance(0.95) else "int1", k.shape())
    dtype = x.dtype if k.chance(0.9) else k.pick(*FP8) if x.dtype in FLOATS[:3] and k.chance(0.3) else k.dtype()
    pointer = addresses.pointer(k, k.buffer(dtype, "output"), dtype, addresses.layout(k, x.shape, distinct=True))
    k.line(f"tl.store({pointer.name}, {x}{_masked(pointer)})")


def store_in_place(k, pointer=None):
    """To memory that is also loaded, perhaps through another argument."""
    known = [old for old in k.visible(Pointer) if old.buffer.role == "shared" and old.layout.distinct]
    if pointer is None and known and k.chance(0.4):
        pointer = k.pick(*known)
    if pointer is None:
        dtype = k.dtype()
        where = addresses.layout(k, k.shape(), distinct=True)
        pointer = addresses.pointer(k, addresses.shared_buffer(k, dtype, None), dtype, where)
    dtype, shape, bound = pointer.dtype, pointer.layout.shape, pointer.buffer.bound
    if k.chance(0.6):
        k.favourites = [load_from(k, addresses.pointer(k, pointer.buffer, dtype, addresses.layout(k, shape)))]
    x = k.value(dtype, shape, bound and EXACT[dtype])
    k.favourites = []
    text = f"{x}" if x.fits(bound) else f"tl.clamp({x}, {-bound}.0, {bound}.0)"
    k.line(f"tl.store({pointer.name}, {text}{_masked(pointer)})")


def atomic(k):
    shape, dtype = k.shape(), k.dtype(("int32", "int64", "uint32", "uint64", "float32", "float64"))
    operation = k.pick("add", "add", *("max", "min") * (not k.has_infinities), *("and", "or", "xor") * (dtype in INTS))
    if k.chance(0.6):  # lanes and programs meet, so the old values depend on their order
        limit = 100 if dtype in FLOATS else None
        pointer = addresses.pointer(k, k.buffer(dtype, operation, limit and 3), dtype, addresses.layout(k, shape))
        k.line(f"tl.atomic_{operation}({pointer.name}, {k.value(dtype, shape, limit)}{_masked(pointer)})")
        return
    where = addresses.layout(k, shape, distinct=True)
    if dtype in FLOATS:
        dtype, operation = k.pick(*FLOATS), "add"
    elif k.chance(0.4):
        operation = "xchg" if where.mask else k.pick("xchg", "cas")
    is_shared = dtype in INTS and k.chance(k.aliasing)
    buffer = addresses.shared_buffer(k, dtype, None) if is_shared else k.buffer(dtype, "output", 3)
    pointer, x = addresses.pointer(k, buffer, dtype, where), k.value(dtype, shape, 16)
    expected = f"{k.value(dtype, shape)} & 1, " if operation == "cas" else ""
    old = f"tl.atomic_{operation}({pointer.name}, {expected}{x}{_masked(pointer)})"
    k.define(f"tl.where({where.mask}, {old}, 0)" if where.mask else old, dtype, shape)


def leave(k):
    with k.block(f"if {_condition(k)}:"):
        _statements(k, k.between(0, 1) * (len(k.lines) < 30))
        k.line("return")


def _condition(k):
    return k.pick(f"pid == {k.programs - 1 or 1}", *(f"{counter} == 1" for counter in k.counters), None) or (
        f"{k.value('int1', ())}")


# Carried variables. Each function declares one, and returns the function that updates it inside the block.

def _carry_value(k):
    x = k.value(k.dtype() if k.chance(0.93) else "int1", k.shape() if k.chance(0.8) else ())
    twins = [Var(k.let("c", f"{x}"), x.dtype, x.shape)]
    if k.chance(0.25):
        twins.append(Var(k.let("c", f"{k.value(x.dtype, x.shape)}"), x.dtype, x.shape))
    k.scope += twins

    def update():
        k.favourites, k.fuel = list(twins), k.between(2, 5)
        new = k.value(x.dtype, x.shape)
        k.favourites = list(twins)
        if k.chance(0.25):  # the old value is read after the new one exists
            k.pick(define, store)(k)
        k.favourites = []
        if len(twins) == 2:
            k.line(f"{twins[0].name}, {twins[1].name} = {twins[1].name}, {new if k.chance(0.7) else twins[0].name}")
        elif x.dtype != "int1" and k.chance(0.5):
            k.line(f"{twins[0].name} {k.pick('+=', '-=')} {new}")
        else:
            k.line(f"{twins[0].name} = {new}")
        for twin in twins:
            twin.uses = 0

    return update


def _carry_accumulator(k):
    dtype, shape = k.dtype(tuple(DOT_OPERANDS)), k.shape()
    start = f"tl.zeros({shape}, tl.{dtype})" if k.chance(0.6) else f"{k.value(dtype, shape, _STEP)}"
    acc = Var(k.let("acc", start), dtype, shape, (MAX_TRIPS + 1) * _STEP if dtype in FLOATS else None)
    k.scope.append(acc)

    def update():
        k.fuel = k.between(2, 6)
        old = f"{acc.name} * {k.operand(dtype, shape, 1)}" if k.chance(0.3) else acc.name
        is_inside = k.chance(0.5)
        product = dot_text(k, dtype, shape, _STEP, old if is_inside else None)
        step = product[0] if product else f"{k.value(dtype, shape, _STEP)}"
        new = k.let("v", step if product and is_inside else f"{old} + {step}")
        if k.chance(0.3):  # the old value is read after the new one exists
            store(k, acc)
        k.line(f"{acc.name} = {new}")
        acc.uses = 0

    return update


def _carry_total(k):
    """A tile that gathers what a reduction after the block then totals."""
    dtype, shape = k.dtype(INTS[:2] + ("float32", "float64")), k.pick(k.shape() or (4,), (128,), (2, 128))
    how, axis = k.pick("sum", "sum", "max", "min"), k.between(0, len(shape) - 1)
    start = k.pick("0", "0", "2", 'float("-inf")' if (how, dtype[0]) == ("max", "f") else "-9")
    acc = k.let("acc", f"tl.full({shape}, {start}, tl.{dtype})")
    k.afterwards.append(lambda: k.define(f"tl.{how}({acc}, {axis})", dtype, shape[:axis] + shape[axis + 1:]))

    def update():
        k.fuel = k.between(1, 3)
        mask, x = addresses.layout(k, shape).mask, k.value(dtype, shape, _STEP)
        x = f"tl.where({mask}, {x}, 0)" if mask and k.chance(0.3) else f"{x}"
        new = f"{acc} + {x}" if how == "sum" else f"tl.{how}imum({acc}, {x})"
        k.line(f"{acc} = tl.where({mask}, {new}, {acc})" if mask and k.chance(0.5) else f"{acc} = {new}")

    return update


def _carry_pointer(k):
    dtype, is_shared = k.dtype(), k.chance(k.aliasing)
    buffer = addresses.shared_buffer(k, dtype, None) if is_shared else input_buffer(k, dtype, None)
    where = addresses.layout(k, k.shape(), distinct=is_shared)
    pointer = addresses.pointer(k, buffer, dtype, where)

    def update():
        load_from(k, pointer)
        if is_shared and k.chance(0.5):
            store_in_place(k, pointer)
        step = k.pick(k.number(k.pick(1, -1, 5, where.span, -where.span)), *k.counters, None)
        if k.chance(0.1):
            k.line(f"{pointer.name} = tl.where({k.value('int1', ())}, {pointer.name} + 2, {pointer.name})")
        if step is None:
            step = f"({cast(k, k.value(k.dtype(INTS), () if is_shared else where.shape), 'int32')} & 7)"
        k.line(f"{pointer.name} {k.pick('+=', '+=', '-=')} {step}")

    return update


def _carry_offsets(k):
    """Integers that step together, and wrap around as they do."""
    length, dtype = k.pick(*k.shape(), k.length()), k.pick("int32", "int32", "int64", "int8", "uint8")
    start = k.pick(0, 0, 100) if "8" in dtype else 0
    name = k.let("c", f"(tl.arange(0, {length}) + {start}).to(tl.{dtype})")
    mask = f"({name}.to(tl.int32) < {k.number(start + k.between(0, 3 * length))})" if k.chance(0.7) else None
    k.scope.append(addresses.Layout((length,), [name], mask, length <= 256, False, 4 * length + 256))
    step = k.argument(min(k.pick(length, 1, 3), 100), dtype)
    return lambda: k.line(k.pick("{0} += {1}", "{0} = {1} + {0}", "{0} -= {1}", "{0} += 2").format(name, step))


def _carried(k, low):
    kinds = {_carry_value: 6, _carry_accumulator: 3, _carry_total: 3, _carry_pointer: 3, _carry_offsets: 1,
             lambda k: carry_recurrence(k, store): 2}
    return [k.weighted(kinds)(k) for _ in range(k.between(low, 2))]


def _body(k, updates):
    start = len(k.scope)
    steps = updates + [lambda: _statements(k, 1)] * k.pick(0, 0, 1, 1, 2) or [lambda: store(k)]
    for step in k.rng.sample(steps, len(steps)):
        step()
    _observe(k, start)


def loop(k):
    updates, counter, trips = _carried(k, 1), k.name("j"), k.pick(0, 1, 2, 2, MAX_TRIPS, MAX_TRIPS)
    form = k.weighted({"up": 10, "step": 2, "down": 2, "varying": 2, "while": 2, "unrolled": 0.5})
    if form == "while":
        k.line(f"{counter} = 0")
    header = {
        "up": lambda: f"for {counter} in range({k.number(trips)}):",
        "step": lambda: f"for {counter} in tl.range({k.number(1)}, {k.number(2 * trips)}, {k.number(2)}):",
        "down": lambda: f"for {counter} in range({k.number(trips - 1)}, -1, -1):",
        "varying": lambda: f"for {counter} in range({k.pick('pid', *k.counters)} % 2, {k.value('int32', ())} & 3):",
        "while": lambda: f"while {counter} < {k.number(trips)}:",
        "unrolled": lambda: f"for {counter} in tl.static_range(2):",
    }[form]()
    with k.block(header):
        if form != "unrolled":
            k.counters.append(counter)
        _body(k, updates)
        if form == "while":
            k.line(f"{counter} += 1")


def branch(k):
    updates = _carried(k, 0)
    with k.block(f"if {_condition(k)}:"):
        _body(k, updates)
    if k.chance(0.5):
        with k.block("else:"):
            _body(k, [update for update in updates if k.chance(0.6)])
