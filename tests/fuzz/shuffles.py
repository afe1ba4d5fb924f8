"""Elements that lie near each other in a fixed way: the parts of points and pixels, patterns of places, windows."""

from tests.fuzz.addresses import INT_MAX, masked
from tests.fuzz.draft import FLOATS, INTS
from tests.fuzz.idioms import load_at, ragged_rows, store_at
from tests.fuzz.values import input_buffer


def _any_dtype(k):
    return k.pick("float32", "float32", "int32", "uint8", *INTS, *FLOATS)


def _positions(k):
    """Of a flat tile or of rows: its shape, its offsets and its mask."""
    if k.chance(0.4):
        shape, parts, mask, _ = ragged_rows(k, k.pick(4, 8, 16, 32, 64))
        return shape, k.let("o", " + ".join(parts)), mask
    length = k.pick(2, 4, 8, 16, 32, 64, 256, 1024)
    at = k.let("r", f"pid * {length} + tl.arange(0, {length})")
    count = k.programs * length - k.pick(0, 1, k.between(0, length))
    return (length,), at, k.let("m", f"{at} < {k.number(count)}") if k.chance(0.7) else None


def woven(k):
    """Two to four stores that fill each other's gaps, or nearly do. They may go over what they were made from."""
    dtype, count, (_, at, mask) = _any_dtype(k), k.pick(2, 2, 3, 4), _positions(k)
    is_shared = k.chance(0.6)
    buffer = k.buffer(dtype, "shared") if is_shared else input_buffer(k, dtype, None)
    source = k.pointer_argument(buffer)
    target = k.pointer_argument(k.buffer(dtype, "output")) if not is_shared else k.pick(
        source, k.pointer_argument(buffer, dtype, k.pick(0, 0, 0, 1, -1, count, -count, 8 * count, 1 - count)))
    window, step = f" + pid * {1 << 14}" * is_shared, count if k.chance(0.8) else k.between(1, 5)
    members = [k.let("t", f"tl.load({source}{window} + {at} * {step} + {place}{masked(k.pick(mask, mask, None))})")
               for place in k.rng.sample(range(count + k.odd(0.3)), k.between(1, count))]
    places = list(range(count))
    if k.odd(0.4):
        places = k.pick(places[::-1], [0] * count, [*places[:-1], count], [place + 1 for place in places])
    gap = k.number(1) if k.chance(0.3) else 1
    for place in places:
        value = k.pick("{} + {}", "{} - {}", "{}", "1").format(k.pick(*members), k.pick(*members))
        k.line(f"tl.store({target}{window} + {at} * {count} + {place} * {gap}, {value}{masked(mask)})")


def points(k):
    """Rows of two, three or four elements, which lowering takes apart into columns."""
    dtype, used, height = _any_dtype(k), k.pick(2, 2, 3, 3, 4), k.pick(16, 32, 64, 256)
    width = 2 if used == 2 and k.chance(0.8) else 4
    rows, columns = k.let("r", f"pid * {height} + tl.arange(0, {height})"), k.let("r", f"tl.arange(0, {width})")
    inside = k.let("m", f"{rows} < {k.number(k.programs * height - k.between(0, height))}") if k.chance(0.7) else None
    tests = [f"{inside}[:, None]"] * bool(inside) + [f"({columns} < {k.pick(used, k.number(used))})"] * (used < width)
    mask, shape = k.let("m", " & ".join(tests)) if tests else None, (height, width)
    across = k.pick(*[columns] * 6, f"({used - 1} - {columns})", f"({columns} ^ 1)", f"({columns} * {8 * height})")
    x = load_at(k, dtype, shape, [f"{rows}[:, None] * {k.pick(used, used, 4, 1)}", f"{across}[None, :]"], mask,
                k.pick(None, 3) if dtype in FLOATS else None)
    of_rows = [f"tl.max({x}, 1)", f"tl.reduce({x}, 1, nan_or_larger)", *[f"tl.split({x})[1]"] * 2 * (width == 2)]
    if dtype in INTS or x.fits(3):
        of_rows += [f"tl.sum({x}, 1)", f"tl.sum({x}, 1)", f"tl.argmax({x}, 1)"]
    each = k.define(f"{k.pick(*of_rows)}.to(tl.{dtype})", dtype, shape[:1])
    if k.chance(0.4):
        return store_at(k, each, [rows], inside)
    forms = [f"{x} - {each}[:, None]", f"{x} + {load_at(k, dtype, shape[1:], [columns], None)}", f"{x}",
             f"tl.where({columns} == 1, {x}, {each}[:, None])", *[f"tl.join({each}, tl.split({x})[0])"] * (width == 2)]
    store_at(k, k.define(f"({k.pick(*forms)}).to(tl.{dtype})", dtype, shape),
             [f"{rows}[:, None] * {k.pick(used, used, 4)}", f"{columns}[None, :]"], mask)


def _wander(k, r, length):
    by = k.pick(1, 2, 2, 3, 4, 5, 8)
    return k.pick(
        f"{r} ^ {by}", f"{r} // {by}", f"{r} % {by}", f"{r} >> 1", f"{r} & -2", f"{r} | 1", f"tl.abs({r} - {by})",
        f"({r} + {k.pick(by, length // 2)}) % {length}", f"{r} * {by} // 3", f"{r} // 2 + {r} % 2 * {length // 2}",
        f"tl.minimum(tl.maximum({r} - {by}, 0), {length - 3})", f"{length} - {r} // {by}", f"{r} * {r} % 11",
        f"tl.where({r} % 2 == 0, {r} + 1, {r} - 1)", f"({r}.to(tl.float32) * {k.pick(0.5, 0.7, 1.5)}).to(tl.int32)",
        f"{r} // {by} * {k.pick(7, 600, 1500)} + {r} % {by}", f"({r} + 120).to(tl.int8).to(tl.int32)")


def patterns(k):
    """Places along a row that are known while compiling, though they have no step."""
    shape, parts, mask, rows = ragged_rows(k, k.pick(4, 8, 16, 32, 64, 128, 256, 1024))
    dtype, r = _any_dtype(k), k.let("r", f"tl.arange(0, {shape[1]})[None, :]")
    place = k.let("i", _wander(k, r, shape[1]))
    if k.chance(0.2):
        place = k.let("i", _wander(k, place, shape[1]))
    start = f"{rows}[:, None] * {k.number(k.pick(shape[1], shape[1] + 3, -shape[1]))}"
    offsets = k.pick([start, place], [f"({start} + {place})"], [f"({start} + {place}.to(tl.int64))"])
    if k.chance(0.2):  # a narrow sum that wraps within the row
        offsets = [start, f"({place}.to(tl.int8) + {k.argument(k.between(100, 127), 'int8')})"]
    elif k.odd(0.15):
        offsets = [start, f"({place} + {k.argument(INT_MAX - 4000)})", k.argument(-INT_MAX)]
    test = f"{k.pick(place, r)} {k.pick('<', '>=', '!=', '% 3 !=')} {k.number(k.between(0, shape[1]))}"
    own = k.pick(mask, None, k.let("m", test))
    x = load_at(k, dtype, shape, offsets, own)
    if k.chance(0.35):
        how = k.pick("tl.max({}, {}, keep_dims=True)", "tl.reduce({}, {}, nan_or_larger, keep_dims=True)")
        x = k.define(f"({x} - {how.format(x, k.between(0, 1))}).to(tl.{dtype})", dtype, shape)
    store_at(k, x, parts, mask)


def windows(k):
    """Pooling and convolution, in nested loops over a small window whose border is masked."""
    dtype, width, step = k.pick("float32", "float32", "int32", "int64"), k.between(3, 70), k.pick(1, 1, 2)
    if k.chance(0.5):
        shape, at, inside = _positions(k)
        y, x = k.let("i", f"{at} // {k.number(width)}"), k.let("i", f"{at} % {k.number(width)}")
    else:
        shape, parts, inside, rows = ragged_rows(k, k.pick(8, 16, 32, 64))
        at, y, x = " + ".join(parts), f"{rows}[:, None]", parts[1]
    total, dy, dx = k.let("c", f"tl.zeros({shape}, tl.{dtype})"), k.name("j"), k.name("j")
    source, weights = (k.pointer_argument(input_buffer(k, dtype, 3 if dtype in FLOATS else None)) for _ in range(2))
    ends = [k.pick(end, end, end, k.number(end)) for end in (k.between(1, 3), k.between(1, 4))]
    with k.block(f"for {dy} in range({ends[0]}):"):
        with k.block(f"for {dx} in range({k.pick(0, 0, 0, -1, dy)}, {ends[1]}):"):
            row, column = k.let("i", f"{y} * {step} + {dy} - 1"), k.let("i", f"{x} * {step} + {dx} - 1")
            tests = [f"({row} >= 0)", f"({row} < {k.number(k.between(1, 40))})", f"({column} >= 0)",
                     f"({column} < {k.number(width * step)})", *[inside] * bool(inside)]
            mask = " & ".join(test for test in tests if k.chance(0.8))
            pixel = k.let("t", f"tl.load({source} + {row} * {k.number(width * step)} + {column}{masked(mask)})")
            k.line(f"{total} = " + k.pick(f"{total} + {pixel} * tl.load({weights} + {dy} * 4 + {dx})",
                                          f"{total} + {pixel}", f"tl.maximum({total}, {pixel})"))
    store_at(k, k.define(total, dtype, shape), [at], inside)
