"""The highest-density region: all that lies at or above the level that holds a probability."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core import roots
from jaxbayes.core.densities.mesh import leading, take
from jaxbayes.core.precision import epsilon
from jaxbayes.summaries.exact import peaks, shortest
from jaxbayes.summaries.exact.grids import Law, noise, spread
from jaxbayes.summaries.exact.lattice import first_integer
from jaxbayes.summaries.exact.pieces import positions

MOST_PIECES = 32


class _Cut(NamedTuple):
    """Where a density crosses a level.

    Attributes:
        ends: Shaped (end, interval, ...), with no derivative.
        exists: Which intervals are in use.
        beyond: Which ends lie past the last point of the grid.
        crowded: Whether there were more intervals than room for them.
    """

    ends: Any
    exists: Any
    beyond: Any
    crowded: Any


def search(law: Law, prob: Any) -> tuple[Any, Any]:
    """The ends, shaped (end, interval, ...), and whether the search settled."""
    profile = _Profile(law)
    level = profile.level(prob)
    cut = profile.cut(level)
    if law.discrete:
        return jnp.where(cut.exists, cut.ends, jnp.nan), ~cut.crowded
    single, settled = shortest.search(law, prob)
    alone = cut.exists.sum(0) == 1
    ends = jnp.where(alone, single[:, None], profile.with_derivatives(cut, level, prob))
    return jnp.where(cut.exists, ends, jnp.nan), ~cut.crowded & (settled | ~alone)


class _Profile:
    """A density on its grid and its turning points, so each cell crosses a level once at most."""

    def __init__(self, law: Law) -> None:
        self.law, self.grid = law, (grid := law.grid())
        _, turns, heights = peaks.turning_points(law, grid, 2 * MOST_PIECES, valleys=True)
        # The grid has no points where there is no mass, so a gap shows only between two of them.
        gaps = (grid.x[1:] + grid.x[:-1]) / 2
        turns = jnp.where(heights > -jnp.inf, turns, grid.x[0])
        gaps = jnp.floor(gaps) if law.discrete else gaps
        self.x = jnp.sort(jnp.concatenate([grid.x, turns, gaps]), axis=0)
        log_prob = lax.stop_gradient(law.log_prob(self.x))
        self.log_prob = jnp.where(jnp.isnan(log_prob), -jnp.inf, log_prob)
        self.sign, self.unit = leading([1, -1], self.x), spread(grid)
        self.bounds = jnp.stack([law.lower, law.upper])[:, None]

    def cut(self, level: Any) -> _Cut:
        law, x, sign = self.law, self.x, self.sign
        count = max(MOST_PIECES, (law.size + 1) // 2)
        inside = jnp.pad(self.log_prob >= level, [(1, 1)] + [(0, 0)] * len(law.shape))
        opens, closes = inside[1:] & ~inside[:-1], inside[:-1] & ~inside[1:]
        (first, exists), (last, _) = positions(opens, count), positions(closes, count)
        cell = jnp.stack([first, last])
        low, high = (
            jnp.take_along_axis(x[None], jnp.clip(cell + i, 0, len(x) - 1), 1) for i in (-1, 0)
        )
        beyond = (cell == 0) | (cell == len(x))

        def newton(y: Any) -> tuple[Any, Any]:
            value, slope = law.slope(y, self.unit)
            # A plateau on the level is inside, and no root.
            value = jnp.where(value >= level, value - level + epsilon() ** 2, value - level)
            return sign * jnp.nan_to_num(value, nan=-1.0), sign * slope / self.unit

        if law.discrete:
            ends = first_integer(lambda k: (law.log_prob(k) >= level) == (sign > 0), low, high)
            ends = jnp.where(beyond, high, ends - (sign < 0))
        else:
            ends = roots.newton(newton, low, high, low / 2 + high / 2)
            ends = jnp.where(beyond & jnp.isfinite(self.bounds), self.bounds, ends)
        return _Cut(lax.stop_gradient(ends), exists, beyond, opens.sum(0) > count)

    def mass(self, ends: Any, exists: Any) -> Any:
        below = self.law.tails(ends - (self.sign > 0) if self.law.discrete else ends)[0]
        return jnp.where(exists, below[1] - below[0], 0).sum(0)

    def level(self, prob: Any) -> Any:
        """The greatest log-density whose region holds `prob`, by bisection."""
        needed, info = prob * (1 - max(1e-13, 2 * epsilon())), np.finfo(self.x.dtype)

        def halve(_: Any, bracket: Any) -> Any:
            middle = bracket[0] / 2 + bracket[1] / 2
            cut = self.cut(middle)
            high = (lax.stop_gradient(self.mass(cut.ends, cut.exists)) < needed) & ~cut.crowded
            return jnp.where(high, bracket[0], middle), jnp.where(high, middle, bracket[1])

        top = jnp.minimum(self.log_prob.max(0), -np.log(info.tiny)) + 1
        floor = jnp.where(self.log_prob > -jnp.inf, self.log_prob, jnp.inf).min(0)
        floor = jnp.maximum(floor, -jnp.log(jnp.maximum(self.unit, self.law.discrete)) - 200) - 1
        level = lax.fori_loop(0, info.nmant + 6, halve, (floor, top))[0]
        return level - noise(level)

    def with_derivatives(self, cut: _Cut, level: Any, prob: Any) -> Any:
        """Free ends follow the level. Where the density jumps past it, an end follows that edge."""
        law, (ends, exists, beyond, _) = self.law, cut
        places = lax.collapse(law.edges(self.grid).place, 0, 2)
        nearest = jnp.abs(ends - lax.stop_gradient(places)[:, None, None]).argmin(0)
        edge = jnp.take_along_axis(places[None], nearest, 1)
        rounding = 64 * epsilon() * jnp.maximum(jnp.abs(ends), epsilon() * self.unit)
        held = (jnp.abs(ends - edge) <= rounding) | beyond | ~exists
        edge = jnp.where(beyond, jnp.where(jnp.isfinite(self.bounds), self.bounds, ends), edge)
        on_level = take(self.x, jnp.abs(self.log_prob - level).argmin(0, keepdims=True))[0]
        safe = jnp.where(held, on_level, ends)
        room = jnp.minimum(self.unit, jnp.minimum(safe - law.lower, law.upper - safe))
        room = lax.stop_gradient(room)

        def ends_at(level: Any) -> Any:
            shift = roots.implicit(
                lambda shift: jnp.where(held, shift, law.log_prob(safe + room * shift) - level),
                jnp.zeros_like(safe),
            )
            return jnp.where(held & exists, edge, safe + room * shift)

        # At the level of a plateau the region holds all of it, and so more than it must.
        plateau = (self.mass(ends, exists) > prob + np.sqrt(epsilon())) | held.all((0, 1))

        def residual(level: Any) -> Any:
            excess = self.mass(ends_at(level), exists) - prob
            return jnp.where(plateau, law.log_prob(on_level) - level, excess)

        return ends_at(roots.implicit(residual, level))
