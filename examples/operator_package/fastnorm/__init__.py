"""RMS normalisation in place, for a torch tensor, a NumPy array or a plain buffer."""

import kathpy
import kathpy.language as tl


@kathpy.jit
def _normalise_row(x, width, epsilon, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = x + tl.program_id(0) * width + columns, columns < width
    row = tl.load(at, mask=inside, other=0.0).to(tl.float32)
    tl.store(at, row * tl.rsqrt(tl.sum(row * row) / width + epsilon), mask=inside)


def rms_norm_(x, rows, width, epsilon=1e-6):
    """Scale each of the contiguous rows of `x` so that its mean square is 1."""
    _normalise_row[(rows,)](x, width, epsilon, BLOCK=kathpy.next_power_of_2(width))
    return x
