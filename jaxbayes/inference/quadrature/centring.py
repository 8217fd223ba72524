"""Move each slab onto its mass, and refine its rule, until its integral is known."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.core.control import cond, while_loop
from jaxbayes.core.precision import Array, epsilon, xp
from jaxbayes.inference.quadrature.slabs import (
    MOST_LEVELS,
    Density,
    Estimate,
    Slabs,
    along,
    estimate,
)

_MOST_MOVES = 23
_RESOLVED = 0.01
"""A slab with a relative error below this is well placed."""
_HOPELESS = -20
"""A slab whose log share of the whole can't reach this stays where it is."""


def integrate(
    density: Density, guess: Slabs, worth: Array, bonus: Array
) -> tuple[Array, Array, Slabs]:
    """Each slab's log integral and its relative error, and where the slabs were found to lie.

    `worth` is added to a log integral to say how much it matters: 0 is as much as the whole.
    `bonus` is what it matters more to the moments, which get only the first few levels.
    """
    if guess.dimension == 0:
        return density(guess.outer, []), 0 * worth, guess
    tolerance = max(5e-6, 300 * epsilon())

    def attempt(state: Any) -> Any:
        _, slabs, moves, _, _ = state
        found = estimate(density, slabs)
        value, error = found.value, found.error
        matters = xp.minimum(value + worth + bonus * (slabs.level < 2), 0)
        poor = xp.log(error) + matters > np.log(tolerance)

        def recentre() -> tuple[Slabs, Array]:
            moved, astray, gain, seen = _refitted(slabs, found)
            hope = value + gain + worth + bonus  # the most that its log share could be
            if slabs.dimension > 1:
                # Every sixth move, a slab that is still far off starts again.
                lost = (error > 0.1) & (moves % 6 == 5) & xp.any(error < _RESOLVED)
                moved = _where(lost, _like_nearest_resolved(slabs, guess, error), moved)
                astray, hope = astray | lost, xp.where(lost & (hope > 10 * _HOPELESS), 0, hope)
            move = astray & (error > _RESOLVED) & xp.where(seen, poor, hope > _HOPELESS)
            return _where(move, moved, slabs), xp.any(move)

        unplaced = xp.any(error > _RESOLVED) & (moves < _MOST_MOVES)
        following, moved = cond(unplaced, recentre, lambda: (slabs, np.False_))
        deepen = xp.any(poor) & ~moved & (slabs.level < MOST_LEVELS[slabs.dimension])
        following = following._replace(level=slabs.level + deepen)
        return moved | deepen, following, moves + 1, value, error

    _, slabs, _, value, error = while_loop(
        lambda state: state[0], attempt, (np.True_, guess, 0, worth, worth)
    )
    return value, error, slabs


def _where(condition: Array, a: Slabs, b: Slabs) -> Slabs:
    return b._replace(
        centre=xp.where(condition, a.centre, b.centre),
        frame=xp.where(condition, a.frame, b.frame),
        log_volume=xp.where(condition, a.log_volume, b.log_volume),
    )


def _like_nearest_resolved(slabs: Slabs, guess: Slabs, error: Array) -> Slabs:
    """A new start for slabs that are lost in a funnel."""
    apart = xp.abs(slabs.outer[:, None] - slabs.outer)
    nearest = xp.argmin(xp.where(error < _RESOLVED, apart, np.inf), 1)
    return slabs._replace(
        centre=guess.centre + (slabs.centre - guess.centre)[:, nearest],
        frame=slabs.frame[..., nearest],
        log_volume=slabs.log_volume[nearest],
    )


class _Summit(NamedTuple):
    """Each slab's grid about its highest node.

    Attributes:
        drops: The log-density below that node's.
        best: That node's index along each axis.
        inner: The same, moved off the rim, so that it has neighbours.
    """

    drops: Array
    best: list[Array]
    inner: list[Array]

    @classmethod
    def of(cls, values: Array) -> "_Summit":
        flat, size = values.reshape(len(values), -1), values.shape[1]
        place, top = xp.argmax(flat, 1), xp.max(flat, 1)
        best = [place // size, place % size] if values.ndim == 3 else [place]
        drops = values - top.reshape(-1, *[1] * len(best))
        return cls(drops, best, [xp.clip(index, 1, size - 2) for index in best])

    def near(self, *shifts: int) -> Array:
        indices = (index + shift for index, shift in zip(self.inner, shifts, strict=True))
        return self.drops[np.arange(len(self.drops)), *indices]


class _Profile(NamedTuple):
    """Where a slab's mass lies along one axis, in its present `z`.

    Attributes:
        gain: How much higher its log integral may prove to be.
        seen: Whether several nodes lie on its peak, so that no mass hides between them.
    """

    centre: Array
    width: Array
    gain: Array
    seen: Array


def _profile(summit: _Summit, axis: int, nodes: Array) -> _Profile:
    """From the parabola at the best node, unless that lies on a plateau or beside a wall."""
    dimension, size = len(summit.best), len(nodes)
    unit, index = np.eye(dimension, dtype=int)[axis], summit.inner[axis]
    before, middle, after = summit.near(*-unit), summit.near(*0 * unit), summit.near(*unit)
    left, right = nodes[index] - nodes[index - 1], nodes[index + 1] - nodes[index]
    rise, fall = middle - xp.maximum(before, -1e4), xp.maximum(after, -1e4) - middle
    bend = 2 * (rise / left - fall / right) / (left + right)
    slope = (rise * right / left + fall * left / right) / (left + right)
    curved = bend > 1e-6 / (left * right)
    peaked = curved & (summit.best[axis] == index)
    centre = xp.where(peaked, nodes[index] + slope / bend, nodes[summit.best[axis]])
    width = xp.where(curved, bend**-0.5, 1e3 * xp.maximum(left, right))
    gain = xp.where(peaked, 1.5 * slope**2 / bend + xp.maximum(xp.log(width), 0), 100)

    # A normal density stays within 2 of its top for four sigmas.
    high, place = summit.drops > -2, along(np.arange(size, dtype=np.int32), axis, dimension)
    first = xp.where(high, place, size - 1).reshape(len(high), -1).min(1)
    last = xp.where(high, place, 0).reshape(len(high), -1).max(1)
    seen = (last - first >= 2) & (first > 0) & (last < size - 1)
    plateau = seen & (width > (nodes[last] - nodes[first]) / 2)
    centre = xp.where(plateau, (nodes[last] + nodes[first]) / 2, centre)
    width = xp.where(plateau, (nodes[last] - nodes[first]) / 4, width)

    # An edge of the support is no curvature. Heavy flanks may hide a peak far above its parabola.
    walled, far = xp.isinf(before) != xp.isinf(after), xp.abs(centre) > 4
    return _Profile(
        xp.where(walled & ~far, 0, centre),
        xp.where(walled, xp.where(far, left, 1), width),
        gain + 3 * xp.where(walled, 0, xp.abs(rise) + xp.abs(fall)),
        seen,
    )


def _correlation(summit: _Summit, z: list[Array], profiles: list[_Profile]) -> Array:
    """That of a two-dimensional slab's axes."""
    twist = sum(a * b * summit.near(a, b) for a, b in itertools.product((-1, 1), repeat=2))
    for nodes, index, profile in zip(z, summit.inner, profiles, strict=True):
        twist *= profile.width / (nodes[index + 1] - nodes[index - 1])
    # Far from the peak the cross term is meaningless, and shearing by it loses the slab.
    far = sum((xp.abs(p.centre) > 4) | (xp.abs(xp.log(p.width)) > 1.5) for p in profiles) > 0
    return xp.clip(xp.nan_to_num(twist, posinf=0, neginf=0), -0.98, 0.98) * ~far


def _refitted(slabs: Slabs, found: Estimate) -> tuple[Slabs, Array, Array, Array]:
    """Slabs fitted to their grids, which of them move much, and `_Profile`'s gain and seen."""
    summit = _Summit.of(found.values)
    profiles = [_profile(summit, axis, nodes) for axis, nodes in enumerate(found.z)]
    centre, change, gain, astray, seen, columns = slabs.centre, 0, 0, False, True, []
    for axis, p in enumerate(profiles):
        columns.append(slabs.frame[:, axis] * p.width)
        centre, change = centre + slabs.frame[:, axis] * p.centre, change + xp.log(p.width)
        off = (xp.abs(p.centre) > 0.6 * xp.minimum(p.width, 1)) | (xp.abs(xp.log(p.width)) > 0.4)
        gain, astray, seen = gain + p.gain, astray | off, seen & p.seen
    if slabs.dimension == 2:
        # The shear was measured on the old widths. Stretched along one axis alone, as in a
        # funnel, its small error would turn the slab into a thin ridge across the grid.
        ratio = profiles[1].width / profiles[0].width
        columns[0] = xp.stack([columns[0][0], columns[0][1] * xp.where(ratio < 0.2, ratio, 1)])
        rho = _correlation(summit, found.z, profiles) * (ratio >= 0.2)
        columns[0] = (columns[0] + rho * columns[1]) / xp.sqrt(1 - rho**2)
        change, astray = change - xp.log1p(-(rho**2)) / 2, astray | (xp.abs(rho) > 0.4)
    moved = Slabs(slabs.outer, centre, xp.stack(columns, 1), slabs.log_volume + change, slabs.level)
    sound = xp.isfinite(found.value) & xp.isfinite(centre).all(0) & xp.isfinite(change)
    return moved, astray & sound, xp.nan_to_num(gain), seen
