"""The peaks and valleys of a density."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxbayes.core import roots
from jaxbayes.core.densities.mesh import take
from jaxbayes.summaries.exact.grids import Grid, Law, least, noise, numbered, spread
from jaxbayes.summaries.exact.lattice import first_integer


def steps_up(law: Law, k: Any) -> Any:
    """Whether the next integer is more probable, rounding aside."""
    here, ahead = lax.stop_gradient(law.log_prob(jnp.stack([k, k + 1])))
    return ahead > here + noise(here)


def turning_points(law: Law, grid: Grid, count: int, *, valleys: bool) -> tuple[Any, Any, Any]:
    """The `count` highest turning points: their places on the grid, positions and log-densities.

    Where there are fewer, the log-density of the rest is -inf.
    """
    x, rises = grid.x, law.rises(grid)
    turns = rises[:-1] != rises[1:] if valleys else rises[:-1] & ~rises[1:]
    height = jnp.maximum(grid.log_prob[:-1], grid.log_prob[1:])
    cell, score = least(jnp.where(turns, -height, jnp.inf), count)
    real, peak = score < jnp.inf, take(rises, cell)
    low, start = take(x, cell), take(x, cell + 1)
    if law.discrete:
        low = jnp.where(real, low, start)
        found = first_integer(lambda k: steps_up(law, k) != peak, low, start)
    else:
        unit, sign = spread(grid), jnp.where(peak, -1, 1)

        def newton(x: Any) -> tuple[Any, Any]:
            tangent = jnp.broadcast_to(unit, x.shape)
            slope, bend = jax.jvp(lambda x: law.slope(x, unit)[1], (x,), (tangent,))
            return jnp.where(real, sign * slope, 0), sign * bend / unit

        found = roots.newton(newton, low, take(x, jnp.minimum(cell + 2, len(x) - 1)), start)
    height = lax.stop_gradient(law.log_prob(found))
    return cell + 1, found, jnp.where(real & ~jnp.isnan(height), height, -jnp.inf)


def highest(law: Law) -> Any:
    """The mode, and the least of several."""
    grid = law.grid()
    _, x, height = turning_points(law, grid, max(law.rivals, 2), valleys=False)
    if law.discrete:
        # Rounding can't tell the sides of a wide peak from its top, so only peaks compete.
        start = jnp.where(numbered(grid.x) == 0, ~steps_up(law, grid.x[:1]), bool(law.size))
        x = jnp.concatenate([x, grid.x])
        height = jnp.concatenate([height, jnp.where(start, grid.log_prob, -jnp.inf)])
        return take(x, _first_of_highest(x, height))[0]
    best = _first_of_highest(x, height)
    x, top = take(x, best)[0], take(height, best)[0]
    edges = jax.tree.map(lambda a: lax.collapse(a, 0, 2), law.edges(grid))
    heights = jnp.where(edges.sharp, edges.ahead, -jnp.inf)
    best = _first_of_highest(lax.stop_gradient(edges.place), heights)
    on_edge = take(heights, best)[0] >= top - noise(top)

    unit = spread(grid)
    x = jnp.where(on_edge, take(grid.x, (grid.below < 0.5).sum(0, keepdims=True))[0], x)
    shift = roots.implicit(
        lambda shift: jnp.where(on_edge, shift, law.slope(x + unit * shift, unit)[1]),
        jnp.zeros_like(x),
    )
    return jnp.where(on_edge, take(edges.place, best)[0], x + unit * shift)


def _first_of_highest(x: Any, height: Any) -> Any:
    top = height.max(0)
    return jnp.argmin(jnp.where(height >= top - noise(top), x, jnp.inf), 0, keepdims=True)
