"""The highest-density region: all that lies at or above the level that holds a probability."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core import roots
from jaxbayes.core.mesh import leading, take
from jaxbayes.core.precision import epsilon
from jaxbayes.summaries.exact import peaks, shortest
from jaxbayes.summaries.exact.grids import Law, noise, numbered, spread
from jaxbayes.summaries.exact.lattice import first_integer
from jaxbayes.summaries.exact.pieces import positions

MOST_PIECES = 32


def search(law: Law, prob: Any) -> tuple[Any, Any]:
    """The ends, shaped (end, interval, ...), and whether all the intervals had room."""
    grid, count = law.grid(), max(MOST_PIECES, (law.size + 1) // 2)
    # With the turning points on it, the grid's cells each cross a level at most once.
    _, turns, heights = peaks.turning_points(law, grid, 2 * MOST_PIECES, valleys=True)
    x = jnp.concatenate([grid.x, jnp.where(heights > -jnp.inf, turns, grid.x[0])])
    gaps = (grid.x[1:] + grid.x[:-1]) / 2
    x = jnp.sort(jnp.concatenate([x, jnp.floor(gaps) if law.discrete else gaps]), axis=0)
    log_prob = jnp.nan_to_num(lax.stop_gradient(law.log_prob(x)), nan=-jnp.inf, neginf=-jnp.inf)
    sign, unit = leading([1, -1], x), spread(grid)
    bounds = jnp.stack([law.lower, law.upper])[:, None]
    if law.discrete:
        bounds = sign * jnp.ceil(sign * bounds)

    def crossings(level: Any) -> tuple[Any, Any, Any, Any]:
        """The ends, which exist, which lie off the grid, and whether there are too many."""
        inside = jnp.pad(log_prob >= level, [(1, 1)] + [(0, 0)] * len(law.shape))
        opens, closes = inside[1:] & ~inside[:-1], inside[:-1] & ~inside[1:]
        (first, exists), (last, _) = positions(opens, count), positions(closes, count)
        cell = jnp.stack([first, last])
        low, high = (
            jnp.take_along_axis(x[None], jnp.clip(cell + i, 0, len(x) - 1), 1) for i in (-1, 0)
        )
        beyond = (cell == 0) | (cell == len(x))
        if law.discrete:
            ends = first_integer(lambda k: (law.log_prob(k) >= level) == (sign > 0), low, high)
            ends = jnp.where(beyond, high, ends - (sign < 0))
        else:

            def newton(y: Any) -> tuple[Any, Any]:
                value, slope = law.slope(y, unit)
                value = jnp.where(value >= level, value - level + epsilon() ** 2, value - level)
                return sign * jnp.nan_to_num(value, nan=-1.0), sign * slope / unit

            ends = roots.newton(newton, low, high, low / 2 + high / 2)
            ends = jnp.where(beyond & jnp.isfinite(bounds), lax.stop_gradient(bounds), ends)
        return lax.stop_gradient(ends), exists, beyond, opens.sum(0) > count

    def mass(ends: Any, exists: Any) -> Any:
        below = law.tails(ends - (sign > 0) if law.discrete else ends)[0]
        return jnp.where(exists, below[1] - below[0], 0).sum(0)

    def too_high(level: Any) -> Any:
        ends, exists, _, crowded = crossings(level)
        return (mass(ends, exists) < prob * (1 - max(1e-13, 2 * epsilon()))) & ~crowded

    def halve(_: Any, bracket: Any) -> Any:
        middle = bracket[0] / 2 + bracket[1] / 2
        above = lax.stop_gradient(too_high(middle))
        return jnp.where(above, bracket[0], middle), jnp.where(above, middle, bracket[1])

    top = jnp.minimum(log_prob.max(0), -np.log(np.finfo(x.dtype).tiny)) + 1
    floor = jnp.where(log_prob > -jnp.inf, log_prob, jnp.inf).min(0)
    bracket = jnp.maximum(floor, -jnp.log(jnp.maximum(unit, law.discrete)) - 200) - 1, top
    level = lax.fori_loop(0, np.finfo(x.dtype).nmant + 6, halve, bracket)[0]
    level -= noise(level)
    ends, exists, beyond, crowded = crossings(level)
    if law.discrete:
        return jnp.where(exists, ends, jnp.nan), ~crowded

    # An end at which the density jumps past the level moves with that edge.
    places = lax.collapse(law.edges(grid).place, 0, 2)
    nearest = jnp.abs(ends - lax.stop_gradient(places)[:, None, None]).argmin(0)
    edge = jnp.take_along_axis(places[None], nearest, 1)
    rounding = 64 * epsilon() * jnp.maximum(jnp.abs(ends), epsilon() * unit)
    held = (jnp.abs(ends - edge) <= rounding) | beyond | ~exists
    edge = jnp.where(beyond & jnp.isfinite(bounds), bounds, jnp.where(beyond, ends, edge))
    on_level = take(x, jnp.abs(log_prob - level).argmin(0, keepdims=True))[0]
    safe = jnp.where(held, on_level, ends)
    room = lax.stop_gradient(jnp.minimum(unit, jnp.minimum(safe - law.lower, law.upper - safe)))

    def ends_at(level: Any) -> Any:
        shift = roots.implicit(
            lambda shift: jnp.where(held, shift, law.log_prob(safe + room * shift) - level),
            jnp.zeros_like(safe),
        )
        return jnp.where(held & exists, edge, safe + room * shift)

    # Where the level is that of a plateau, the region holds all of it, and so more than it must.
    plateau = (mass(ends, exists) > prob + np.sqrt(epsilon())) | held.all((0, 1))
    level = roots.implicit(
        lambda c: jnp.where(plateau, law.log_prob(on_level) - c, mass(ends_at(c), exists) - prob),
        level,
    )
    single, settled = shortest.search(law, prob)
    alone = exists.sum(0) == 1
    ends = jnp.where(alone & (numbered(exists) == 0), single[:, None], ends_at(level))
    return jnp.where(exists, ends, jnp.nan), ~crowded & (settled | ~alone)
