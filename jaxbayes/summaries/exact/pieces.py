"""Disjoint intervals, shaped (end, interval, ...), ascending and padded with NaN."""

from typing import Any

import jax.numpy as jnp

from jaxbayes.core.densities.mesh import take
from jaxbayes.summaries.exact.grids import numbered


def positions(flags: Any, count: int) -> tuple[Any, Any]:
    """The indices of the first `count` flags along the first axis, and which of them exist."""
    index = jnp.sort(jnp.where(flags, numbered(flags), len(flags)), axis=0)[:count]
    spare = [(0, count - len(index))] + [(0, 0)] * (flags.ndim - 1)
    index = jnp.pad(index, spare, constant_values=len(flags))
    return jnp.minimum(index, len(flags) - 1), index < len(flags)


def merged(ends: Any, count: int) -> Any:
    """Exactly `count` intervals: those that touch are joined, then those with the least gaps."""
    lower, upper = ends
    used = ~jnp.isnan(lower)
    gaps = jnp.nan_to_num(lower[1:] - upper[:-1])
    kept = (gaps > 0) & (jnp.argsort(jnp.argsort(-gaps, axis=0), axis=0) < count - 1)
    always = jnp.ones_like(used[:1])
    starts = used & jnp.concatenate([always, kept])
    stops = used & jnp.concatenate([kept | ~used[1:], always])
    (first, exists), (last, _) = positions(starts, count), positions(stops, count)
    return jnp.where(exists, jnp.stack([take(lower, first), take(upper, last)]), jnp.nan)
