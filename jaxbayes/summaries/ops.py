"""The few operations on rows that NumPy and JAX spell differently, or do best in different ways.

Each takes blocks of shape (rows, n), of either kind, and works along the rows.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.summaries.blocks import on_threads, threads

_LONG = 2**18
"""A lone row of this length is worth splitting among threads."""


def namespace(x: Any) -> Any:
    """`jax.numpy` for a JAX array, or else `numpy`."""
    return jnp if isinstance(x, jax.Array) else np


def floats(x: Any) -> Any:
    """`x` in single precision or more. Integers take the widest float at hand."""
    if x.dtype.kind in "biu":
        return x.astype(float)
    return x if x.dtype.itemsize >= 4 else x.astype(np.float32)


def compact(x: Any) -> Any:
    """`x` with no gaps in memory. The runner leaves a lone long row where it lies."""
    return np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x


def take(x: Any, index: Any) -> Any:
    """`x[row, index[row]]` for each row. Indices must lie in [0, n)."""
    if not isinstance(x, np.ndarray):
        return jnp.take_along_axis(x, index, axis=1, mode="clip")
    if len(index) == 1 < len(x):
        return x[:, index[0]]
    if len(x) == 1 or (x.strides[0] == 0 and len(index) == len(x)):
        return x[0].take(index, mode="clip") if x.strides[1] == x.itemsize else x[0][index]
    if x.flags.c_contiguous:
        return x.ravel().take(index + _offsets(x), mode="clip")
    return np.take_along_axis(x, index, axis=1)


def unsort(values: Any, order: Any) -> Any:
    """Undo `take(x, order)`, where each row of `order` is a permutation."""
    if not isinstance(order, np.ndarray):
        rows = jnp.arange(len(order))[:, None]
        return jnp.zeros(order.shape, values.dtype).at[rows, order].set(values, unique_indices=True)
    result = np.empty(order.shape, values.dtype)
    result.ravel()[order if len(order) == 1 else order + _offsets(order)] = values
    return result


def sort(x: Any) -> Any:
    """Each row in ascending order, with NaN last."""
    return sort_in_place(x.copy()) if isinstance(x, np.ndarray) else jnp.sort(x, stable=False)


def sort_with_order(x: Any) -> tuple[Any, Any]:
    """Sorted rows, and the indices that sort them."""
    if not isinstance(x, np.ndarray):
        indices = jnp.argsort(x, axis=1)
        return take(x, indices), indices
    # NumPy sorts integers much faster than it finds an order. Non-negative floats are ordered as
    # their bits are, so the last bits can carry the index. Rows that this upsets are mended.
    mask = (1 << x.shape[1].bit_length()) - 1
    order = np.subtract(x, x.min(axis=1, keepdims=True), dtype=float, order="C").view(np.int64)
    order &= ~mask
    order |= np.arange(x.shape[1])
    sort_in_place(order)
    order &= mask
    ordered = take(x, order)
    upset = ~(ordered[:, 1:] >= ordered[:, :-1]).all(axis=1)
    if upset.any():
        rows = slice(None) if upset.all() else upset  # A slice copies nothing.
        mend = np.argsort(ordered[rows], axis=1, kind="stable")
        for array in ordered, order:
            array[rows] = take(array[rows], mend)
    return ordered, order


def count_below(fractions: Any, targets: Any) -> Any:
    """How many of each row's ascending `fractions`, in [0, 1], are at most each of `targets`."""
    if not isinstance(fractions, np.ndarray):
        return jax.vmap(lambda f, t: jnp.searchsorted(f, t, side="right"))(fractions, targets)
    # Shifted apart, the rows make one ascending array and need one search.
    shift = 2.0 * np.arange(len(fractions))[:, None]
    keys = fractions + shift
    void = np.isnan(keys.min(axis=1))
    keys[void] = shift[void]
    found = keys.ravel().searchsorted(np.fmax(np.fmin(targets, 1.5), -0.5) + shift, side="right")
    return found - _offsets(fractions)


def histogram(bins: Any, weights: Any, size: int) -> Any:
    """The sum of each row's `weights` in each of `size` bins."""
    if not isinstance(bins, np.ndarray):
        return jax.vmap(lambda b, w: jnp.bincount(b, w, length=size))(bins, weights)
    flat = (bins + size * np.arange(len(bins))[:, None]).ravel()
    return np.bincount(flat, weights.ravel(), len(bins) * size).reshape(len(bins), size)


def dot(x: Any, y: Any) -> Any:
    """The dot product of each pair of rows."""
    # For a long row BLAS starts threads of its own, which fight with ours for the cores.
    if isinstance(x, np.ndarray) and x.shape[1] > 2**13:
        return np.einsum("rn,rn->r", x, y)
    return namespace(x).vecdot(x, y)


def running_sum(x: Any) -> Any:
    """The cumulative sum along each row."""
    if not isinstance(x, np.ndarray) or x.shape[1] < 2000:
        return x.cumsum(axis=1)
    # On a few long rows at once, NumPy would keep the interpreter's lock from the other threads.
    result = np.empty(x.shape, x.dtype)
    for i in range(len(x)):
        x[i].cumsum(out=result[i])
    return result


def running_max(x: Any, *, reverse: bool = False) -> Any:
    """The greatest entry so far along each row, or from its end."""
    if reverse:
        return running_max(x[:, ::-1])[:, ::-1]
    if isinstance(x, np.ndarray):
        return np.maximum.accumulate(x, axis=1)
    return jax.lax.cummax(x, axis=1)


def shifted(x: Any, fill: Any) -> Any:
    """Each entry's predecessor in its row, and `fill` for the first."""
    xp = namespace(x)
    return xp.concatenate([xp.full_like(x[:, :1], fill), x[:, :-1]], axis=1)


def interpolate(x: Any, position: Any) -> Any:
    """Each row's straight-line interpolant, at fractional indices."""
    xp, last = namespace(x), x.shape[1] - 1
    index = xp.clip(xp.floor(position).astype(int), 0, max(last - 1, 0))
    before, after = take(x, index), take(x, xp.minimum(index + 1, last))
    return before + (after - before) * (position - index)


def columns_needed(wanted: Any) -> int:
    """How many leading columns hold every true entry. A traced shape can't depend on values."""
    if not isinstance(wanted, np.ndarray):
        return int(wanted.shape[1])
    return int(np.flatnonzero(wanted.any(axis=0)).max(initial=0)) + 1


def _offsets(x: np.ndarray) -> np.ndarray:
    return np.arange(len(x))[:, None] * x.shape[1]


def sort_in_place(x: np.ndarray) -> np.ndarray:
    """Sort each row of a NumPy block, and return it. A lone long row is shared among threads."""
    if x.size < _LONG or len(x) > 1 or threads() == 1:
        x.sort(axis=1)
        return x

    def halve(piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        middle = len(piece) // 2
        piece.partition(middle)
        return piece[:middle], piece[middle:]

    pieces = [x[0]]
    while len(pieces) < threads():
        pieces = list(itertools.chain.from_iterable(on_threads(halve, pieces)))
    on_threads(np.ndarray.sort, pieces)
    return x
