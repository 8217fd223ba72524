"""The two tails of each row in order, without sorting what lies between them.

Long rows are sifted: two thresholds from a subsample leave few draws to sort. Thresholds can miss,
so the counts beyond them are checked, and a full sort stands behind them.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.summaries import ops
from jaxbayes.summaries.blocks import on_threads

_SELECT_FROM, _SIFT_FROM = 2000, 2**16
"""The lengths of row from which partitions, and then sifting, are fastest in NumPy."""

_PIECE = 2**18

_SIGMAS = 5.5
"""The margin of a device's thresholds. It is wide, because one miss sorts a whole chunk of rows."""


def tails(x: Any, count: int, *, consume: bool = False) -> tuple[Any, Any]:
    """The `count` least and greatest of each row, both ascending. A NaN is the greatest.

    With `consume`, a writeable `x` may be left in another order.
    """
    n = x.shape[1]
    if not isinstance(x, np.ndarray):
        return _sifted_on_device(x, count)
    if n >= _SIFT_FROM and 8 * count < n:
        low, high = zip(*(_sifted(row, count) for row in x), strict=True)
        return np.stack(low), np.stack(high)
    x = x if consume and x.flags.writeable else x.copy()
    if n < _SELECT_FROM or 4 * count > n:
        return _ends(ops.sort_in_place(x), count)
    x.partition(count, axis=1)
    x[:, count:].partition(n - 2 * count, axis=1)
    return ops.sort_in_place(x[:, :count]), ops.sort_in_place(x[:, n - count :])


def _ends(ordered: Any, count: int) -> tuple[Any, Any]:
    return ordered[:, :count], ordered[:, -count:]


def _sifted(row: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The row is never copied."""
    sample = np.sort(row[:: int(2 * len(row) ** (1 / 3)) | 1])
    expected = len(sample) * count / len(row)
    rank = int(expected + 3 * expected**0.5) + 2
    low, high = sample[rank], sample[-rank - 1]

    def sift(start: int) -> np.ndarray:
        piece = np.ascontiguousarray(row[start : start + _PIECE])
        return piece.compress(~((piece > low) & (piece < high)))

    kept = np.concatenate(on_threads(sift, range(0, len(row), _PIECE)))
    ops.sort_in_place(kept[None])
    if len(kept) < 2 * count or kept[count - 1] > low or kept[-count] < high:
        kept = ops.sort(row[None])[0]
    return kept[:count].copy(), kept[-count:].copy()


def _sifted_on_device(x: Any, count: int) -> tuple[Any, Any]:
    """In fixed shapes. `lax.top_k` is no help: for so many draws, a GPU sorts the whole row."""
    n, stride = x.shape[1], max(4, math.isqrt(count) // 4)
    rank = int((count + _SIGMAS * math.sqrt(count * (stride - 1))) / stride)
    room = int(stride * rank + _SIGMAS * math.sqrt(rank * stride * (stride - 1)))
    if n // stride + 2 * room > 0.6 * n:
        return _ends(ops.sort(x), count)
    sample = ops.sort(x[:, ::stride])
    low, high = sample[:, rank, None], sample[:, -rank - 1, None]
    # Draws that tie with a threshold needn't be kept, since copies of it fill the spare room.
    (below, fits_below), (above, fits_above) = (
        _gathered(x, beyond, room, fill) for beyond, fill in [(x < low, low), (~(x <= high), high)]
    )
    enough = jnp.minimum((x <= low).sum(axis=1), (~(x < high)).sum(axis=1)) >= count
    return lax.cond(
        (enough & fits_below & fits_above).all(),
        lambda: (ops.sort(below)[:, :count], ops.sort(above)[:, -count:]),
        lambda: _ends(ops.sort(x), count),
    )


def _gathered(x: Any, wanted: Any, room: int, fill: Any) -> tuple[Any, Any]:
    """Each row's `wanted` entries, padded with `fill` to `room`, and whether they all fit.

    The flags are packed 32 to a word, so that the search for each entry reads little memory.
    """
    flags = jnp.pad(wanted, ((0, 0), (0, -x.shape[1] % 32))).reshape(len(x), -1, 32)
    words = (flags << jnp.arange(32, dtype=jnp.uint32)).sum(axis=2, dtype=jnp.uint32)
    counts = lax.population_count(words).astype(jnp.int32)
    totals, slots = counts.cumsum(axis=1), jnp.arange(room, dtype=jnp.int32)
    at = jax.vmap(lambda t: jnp.searchsorted(t, slots, "right", method="scan_unrolled"))(totals)
    word, earlier = ops.take(words, at), slots - ops.take(totals - counts, at)
    bit = jnp.zeros_like(word)
    for step in 16, 8, 4, 2, 1:
        passed = lax.population_count(word << (32 - step - bit)).astype(jnp.int32)
        bit = jnp.where(passed <= earlier, bit + step, bit)
    found = ops.take(x, 32 * at + bit.astype(jnp.int32))
    return jnp.where(slots < totals[:, -1:], found, fill), totals[:, -1] <= room
