"""Ranks, where ties share their mean."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.summaries import ops


def ranks(xp: Any, x: Any) -> Any:
    """The rank of each entry in its row, from 1: a statistic for `run`, or a step in one.

    A row that holds a NaN is all NaN. Ranks are in the widest float at hand.

    Examples:
        >>> ranks(np, np.array([[5.0, 1.0, 5.0, 7.0]]))
        array([[2.5, 1. , 2.5, 4. ]])
    """
    ordered, order = ops.sort_with_order(x)
    result = ops.unsort(_by_rank(ordered, xp.arange(2 * x.shape[1] - 1) / 2 + 1), order)
    return xp.where(xp.isnan(ordered[:, -1:]), xp.nan, result)


def normal_scores(ordered: Any, order: Any) -> Any:
    """Blom's normal score of each entry's rank, from the results of `ops.sort_with_order`."""
    table = _score_table if ordered.shape[1] <= 2**21 else _score_table.__wrapped__
    return ops.unsort(_by_rank(ordered, table(ordered.shape[1], ordered.dtype)), order)


@functools.lru_cache(maxsize=3)
def _score_table(n: int, dtype: np.dtype) -> np.ndarray:
    from scipy.special import ndtri

    table = np.empty(2 * n - 1, dtype)
    ndtri(np.linspace(5 / (8 * n + 2), 1 / 2, n), out=table[:n])
    np.negative(table[: n - 1][::-1], out=table[n:])
    return table


def _by_rank(ordered: Any, table: Any) -> Any:
    """`table[first + last]` for each entry of sorted rows, from the ends of its run of ties."""
    rows, n = ordered.shape
    if not isinstance(ordered, np.ndarray):
        index, step = jnp.arange(n), ordered[:, 1:] != ordered[:, :-1]
        first = jax.lax.cummax(jnp.where(jnp.pad(step, ((0, 0), (1, 0))), index, 0), 1)
        last = jax.lax.cummin(jnp.where(jnp.pad(step, ((0, 0), (0, 1))), index, n - 1), 1, True)
        return jnp.asarray(table)[first + last]
    # Ties are mostly few, so only they are visited.
    result = np.empty((rows, n), table.dtype)
    result[:] = table[::2]
    ties_next = np.zeros((rows, n), bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=ties_next[:, :-1])
    tied = np.flatnonzero(ties_next)
    if tied.size:
        starts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        lengths = np.diff(starts, append=tied.size)
        heads = tied[starts]
        shared = table[2 * (heads % n) + lengths]
        result.ravel()[tied] = np.repeat(shared, lengths)
        result.ravel()[heads + lengths] = shared
    return result
