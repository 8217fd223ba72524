"""The shortest interval of a continuous density.

Its ends hold the probability between them, and either have the same density or one of them is
*held* on an edge. A grid shows every local optimum, and Newton's method polishes the best.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.densities.mesh import leading, take
from jaxbayes.core.precision import epsilon
from jaxbayes.summaries.exact.grids import Edges, Grid, Law, least, noise

_MOST_STEPS = 40


def search(law: Law, prob: Any) -> tuple[Any, Any]:
    """The two ends, and whether they settled."""
    grid = law.grid()
    edges, outside = law.edges(grid), lax.stop_gradient(1 - prob)

    on_bound = edges.place == _bounds(law, edges.place[0])
    rim = jnp.stack([grid.x[0], grid.x[-1]]), jnp.where(on_bound, edges.ahead, -jnp.inf).max(0)

    widths, ends, held = _candidates(grid, edges, outside, law.rivals)
    if law.rivals == 1:
        ends, held = _picked(jnp.argmin(widths, 0), ends, held)
        return polish(law, ends, held, prob, rim)
    hopeful = widths <= 1.5 * widths.min(0)
    rim = rim[0][:, None], rim[1][:, None]
    found, now_held, settled = _newton(law, ends, held, outside, hopeful, rim)
    exact = jnp.where(settled, found[1] - found[0], jnp.inf)
    tied = exact <= exact.min(0) * (1 + max(1e-10, 30 * epsilon()))
    best = jnp.argmin(jnp.where(tied & hopeful, found[0], jnp.inf), 0)
    ends, found, held, now_held = _picked(best, ends, found, held, now_held)
    found = _with_derivatives(law, found, ends, held, now_held, 1 - prob)
    return found, exact.min(0) < 1.5 * widths.min(0) + 16 * epsilon() * jnp.abs(found[0])


def polish(law: Law, start: Any, held: Any, prob: Any, rim: Any = None) -> tuple[Any, Any]:
    """The optimum next to `start`, and whether it settled."""
    found, now_held, settled = _newton(law, start, held, 1 - prob, True, rim)
    return _with_derivatives(law, found, start, held, now_held, 1 - prob), settled


def _picked(index: Any, *arrays: Any) -> tuple[Any, ...]:
    return tuple(jnp.take_along_axis(a, index[None, None], 1)[:, 0] for a in arrays)


def _candidates(grid: Grid, edges: Edges, outside: Any, count: int) -> tuple[Any, Any, Any]:
    """The rough widths of local optima, their ends and which are held, shaped (end, rival, ...).

    One end walks along the grid and its partner follows. The walk is made from below, and from
    above on the mirrored grid, because either end may move far while the other hardly does.
    """
    mirrored = -grid.x, grid.log_prob, grid.above, grid.below
    x, log_prob, below, above = (
        jnp.stack([a, b[::-1]], 1) for a, b in zip(grid, mirrored, strict=True)
    )
    log_prob = jnp.maximum(log_prob, -1e30)
    sign, n = leading([1, -1], grid.x[0]), len(x)
    place = sign * lax.stop_gradient(edges.place)
    passed = (x[:, None] < place).sum(0)
    behind = jnp.where(passed > 0, take(below, jnp.maximum(passed - 1, 0)), 0)

    left = outside - jnp.concatenate([below, behind])
    cell = _last_above(above, left)
    high, low = take(above, cell), take(above, cell + 1)
    share = jnp.clip((high - left) / jnp.where(high > low, high - low, 1), 0, 1)
    partner, level = (_between(take(a, cell), take(a, cell + 1), share) for a in (x, log_prob))

    # The width falls while the density is lower at the walking end than at its partner.
    possible = left[:n] > 0
    excess = jnp.where(possible, log_prob - level[:n], 1e30)
    turns = (excess[:-1] < 0) & (excess[1:] >= 0) & (possible[1:] | (below[:-1] < outside / 2))
    share = jnp.where(turns & possible[1:], excess[:-1] / (excess[:-1] - excess[1:]), 0)
    near, far = _between(x[:-1], x[1:], share), _between(partner[: n - 1], partner[1:n], share)
    index, free_widths = least(jnp.where(turns, far - near, jnp.inf), count)

    slack = noise(level[n:]) + (count > 1) * 0.05 * (edges.sharp & (edges.behind > -jnp.inf))
    stays = (edges.behind <= level[n:] + slack) & (level[n:] <= edges.ahead + slack)
    stays &= (left[n:] > 0) & edges.sharp
    edge, held_widths = least(jnp.where(stays, partner[n:] - place, jnp.inf), min(count, 2))

    near = jnp.concatenate([take(edges.place, edge), sign * take(near, index)])
    far = sign * jnp.concatenate([take(partner[n:], edge), take(far, index)])
    held = jnp.concatenate([jnp.ones(edge.shape, bool), jnp.zeros(index.shape, bool)])

    def as_ends(walking: Any, following: Any) -> Any:
        pair = jnp.stack([walking, following])
        return jnp.concatenate([pair[:, :, 0], pair[::-1, :, 1]], 1)

    widths = jnp.concatenate([held_widths, free_widths])
    widths = jnp.concatenate([widths[:, 0], widths[:, 1]])
    return widths, as_ends(near, far), as_ends(held, jnp.zeros_like(held))


def _between(a: Any, b: Any, share: Any) -> Any:
    return a + share * (b - a)


def _last_above(descending: Any, targets: Any) -> Any:
    """The last cell whose first entry exceeds each target, by binary search."""
    last = len(descending) - 2

    def halve(step: Any, index: Any) -> Any:
        further = jnp.minimum(index + ((1 << last.bit_length() - 1) >> step), last).astype(np.int32)
        return jnp.where(take(descending, further) > targets, further, index)

    return lax.fori_loop(0, last.bit_length(), halve, jnp.zeros(targets.shape, np.int32))


def _bounds(law: Law, ends: Any) -> Any:
    return jnp.stack([jnp.broadcast_to(end, ends.shape[1:]) for end in (law.lower, law.upper)])


def _outside(law: Law, ends: Any, at_bound: Any) -> tuple[Any, Any]:
    """The mass beyond the ends, and the ends with those on a bound moved to a harmless point."""
    x = jnp.where(at_bound, lax.stop_gradient(ends[0] / 2 + ends[1] / 2), ends)
    below, above = law.tails(x)
    return jnp.where(at_bound[0], 0, below[0]) + jnp.where(at_bound[1], 0, above[1]), x


def _newton(
    law: Law, start: Any, held: Any, outside: Any, active: Any, rim: Any
) -> tuple[Any, Any, Any]:
    """The ends, those that are held now, and whether they settled. None has a derivative.

    `rim` holds the grid's outermost points and the log-density at the bounds. A rough scan can't
    tell whether an end just reaches its bound, so with these an end may land on it, or leave it.
    """
    start, bounds, outside = lax.stop_gradient((start, _bounds(law, start), outside))
    eps = epsilon()

    def advance(state: Any) -> Any:
        ends, last, held, error, done, count = state
        width, lower = ends[1] - ends[0], ends - bounds[0] < bounds[1] - ends
        nearest, inwards = jnp.where(lower, *bounds), jnp.where(lower, 1, -1)
        room = inwards * (ends - nearest)
        unit = jnp.where(held, width, jnp.minimum(width, room))
        mass, x = lax.stop_gradient(_outside(law, ends, held & (ends == bounds)))
        log_prob, slope = lax.stop_gradient(law.slope(x, unit))
        miss = jnp.log(mass / outside)
        rate = jnp.where(held, 0, jnp.exp(log_prob + jnp.log(unit) - jnp.log(mass)))
        free = ~held[0] & ~held[1]
        row = jnp.where(free, jnp.stack([slope[0], -slope[1]]), held)
        gap = jnp.where(free, log_prob[1] - log_prob[0], 0)
        step = _solve(jnp.stack([rate[0], -rate[1]]), row, -miss, gap)
        step = jnp.where(held | ((jnp.abs(miss) < 8 * eps) & (gap == 0)), 0, step)

        # Beside a bound a density is a power law, so the step is taken in log distance.
        logarithmic = nearest + inwards * room * jnp.exp(jnp.clip(inwards * step, -30, 1))
        moved = jnp.where(room <= width, logarithmic, ends + unit * jnp.clip(step, -0.5, 0.5))
        landed = (jnp.abs(moved - bounds) <= np.finfo(ends.dtype).tiny / eps**2) & ~held
        leaves = jnp.zeros_like(held)
        if rim is not None:
            reaches, sign = rim[1] >= log_prob[::-1] - noise(rim[1]), leading([1, -1], width)
            landed |= reaches & (sign * (moved - rim[0]) < 0) & free
            leaves = held & (ends == bounds) & ~reaches & ~held[::-1] & (jnp.abs(miss) < eps**0.4)
            moved = jnp.where(leaves, ends + 0.01 * sign * width, moved)
        moved = jnp.where(held & ~leaves, ends, jnp.where(landed, bounds, moved))
        sound = jnp.isfinite(step).all(0) & (width > 0) & (room >= 0).all(0)
        size = jnp.where(jnp.abs(step * unit) <= 4 * eps * jnp.abs(ends), 0, jnp.abs(step)).max(0)
        size = jnp.where(sound, jnp.where((landed | leaves).any(0), 1, size), jnp.inf)
        new = (
            jnp.where(sound, moved, (ends + last) / 2),
            jnp.where(sound, ends, last),
            held ^ ((landed | leaves) & sound),
            size,
        )
        kept = (jnp.where(done, a, b) for a, b in zip((ends, last, held, error), new, strict=True))
        return *kept, done | (size < eps**0.45) | (~sound & (ends == last).all(0)), count + 1

    done = ~(jnp.isfinite(start).all(0) & active)
    state = start, start, held, jnp.full_like(start[0], jnp.inf), done, 0
    ends, _, held, error, _, _ = lax.while_loop(
        lambda state: ~jnp.all(state[4]) & (state[5] < _MOST_STEPS), advance, state
    )
    return ends, held, error < eps**0.25


def _solve(first: Any, second: Any, a: Any, b: Any) -> Any:
    """Two linear equations with these rows and right-hand sides."""
    determinant = first[0] * second[1] - first[1] * second[0]
    return jnp.stack([a * second[1] - b * first[1], b * first[0] - a * second[0]]) / determinant


def _with_derivatives(
    law: Law, found: Any, start: Any, first_held: Any, held: Any, outside: Any
) -> Any:
    """Differentiate the two conditions implicitly. An end that is held moves with its edge."""
    bounds = _bounds(law, found)
    ends = jnp.where(first_held & held, start, jnp.where(held, bounds, found))
    at_bound = held & (found == bounds)
    room = lax.stop_gradient(jnp.minimum(found - bounds[0], bounds[1] - found))
    unit = jnp.where(held, 0, jnp.minimum(found[1] - found[0], room))

    def residual(shift: Any) -> Any:
        mass, x = _outside(law, ends + unit * shift, at_bound)
        log_prob = law.log_prob(jnp.where(held, lax.stop_gradient(x[::-1]), x))
        level = jnp.where(held[0], shift[0], jnp.where(held[1], shift[1], jnp.subtract(*log_prob)))
        return jnp.stack([jnp.where(held.all(0), shift[1], mass / outside), level])

    def solve(linear: Any, y: Any) -> Any:
        basis = jnp.broadcast_to(
            leading([1, 0, 0, 1], y[0]).reshape(2, 2, *y[0].ndim * [1]), (2, *y.shape)
        )
        return _solve(*jax.vmap(linear, out_axes=1)(basis), *y)

    return ends + unit * lax.custom_root(residual, jnp.zeros_like(found), lambda _, x: x, solve)
