"""Integrate out all entries but one: the slab of the posterior at each value of that one.

Each slab has its own centre and frame, so the rule follows a curved ridge or a funnel. It is the
trapezoid rule after a sinh stretch. Its even and odd nodes give two estimates, and so an error.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxbayes.core.control import while_loop
from jaxbayes.core.precision import epsilon, float_type, xp

NODES = {0: 1, 1: 36, 2: 26}
"""Nodes along each axis of a slab, by its dimension. Each level doubles them."""
MOST_LEVELS = {0: 0, 1: 6, 2: 2}
_MOST_MOVES = 24

Density = Callable[[Array], Array]
"""From points `u`, shaped (entry, ...), to their log-densities, with -inf for NaN."""


class Slabs(NamedTuple):
    """Where slabs lie: u = centre + frame @ z. Shaped (entry, slab) and (entry, axis, slab)."""

    centre: Array
    frame: Array
    log_volume: Array
    level: Array

    @property
    def dimension(self) -> int:
        return self.frame.shape[1]

    def points(self, z: list[Array]) -> Array:
        """The grid with the nodes `z[axis]`, shaped (entry, slab, *nodes)."""
        wide = (..., *[None] * self.dimension)
        u = self.centre[wide]
        for axis, nodes in enumerate(z):
            u = u + self.frame[:, axis][wide] * along(nodes, axis, self.dimension)
        return u


def along(x: Array, axis: int, dimension: int) -> Array:
    """A vector, shaped to lie along one axis of a slab."""
    return x.reshape(-1, *[1] * (dimension - 1 - axis))


def nodes_of(index: Array, level: Any, dimension: int) -> tuple[Array, Array]:
    """The nodes with these indices among those of a level, and their log weights."""
    kind, level = float_type(), xp.asarray(level, float_type())
    count = NODES[dimension] * 2**level
    spacing = 2 * 3.2 * 2 ** (0.15 * level) / count
    t = ((index + 0.5 - count / 2) * spacing).astype(kind)
    # Beyond about 8 sigma the stretch quickens, to reach the end of a power-law tail.
    s = t + (t / 2.8) ** 7
    limit = 40 if epsilon() < 1e-10 else 20
    log_weight = xp.log(
        2 * xp.cosh(xp.clip(s, -limit, limit)) * (1 + 2.5 * (t / 2.8) ** 6) * spacing
    )
    return 2 * xp.sinh(xp.clip(s, -limit, limit)), xp.where(xp.abs(s) < limit, log_weight, -np.inf)


def on_grid(
    density: Density, slabs: Slabs, level: Any, indices: list[Array]
) -> tuple[Array, Array, list]:
    """The log-density on a grid of each slab, that with the log weights, and the grid's nodes."""
    z, log_weight = [], 0
    for axis, index in enumerate(indices):
        nodes, weights = nodes_of(index, level, slabs.dimension)
        z.append(nodes)
        log_weight = log_weight + along(weights, axis, slabs.dimension)
    values = density(slabs.points(z))
    return values, values + log_weight, z


def integrate(density: Density, guess: Slabs, worth: Array) -> tuple[Array, Array, Slabs]:
    """Each slab's log integral and its relative error, and where the slabs were found to lie.

    `worth` is added to a log integral to say how much it matters: 0 is as much as the whole.
    """
    if guess.dimension == 0:
        return density(guess.centre), 0 * worth, guess
    tolerance = max(2e-6, 300 * epsilon())

    def attempt(state: Any) -> Any:
        slabs, moves, *_ = state
        value, error, values, z = _sum(density, slabs)
        moved, astray, gain = _recentred(slabs, values, z)
        hope = xp.minimum(value + gain + worth, 0)
        # An error of order 1 may stand for any factor.
        poor = xp.log(error) + hope > np.log(tolerance)
        poor |= astray & (error > 0.01) & (hope > -25)
        move = poor & astray & (moves < _MOST_MOVES)
        deepen = xp.any(poor) & ~xp.any(move) & (slabs.level < MOST_LEVELS[slabs.dimension])
        following = Slabs(
            *(xp.where(move, a, b) for a, b in zip(moved[:3], slabs[:3], strict=True)),
            slabs.level + deepen,
        )
        return following, moves + 1, xp.any(move) | deepen, value, error

    slabs, _, _, value, error = while_loop(
        lambda s: s[2], attempt, (guess, 0, np.True_, worth, worth)
    )
    return value, error, slabs


def _sum(density: Density, slabs: Slabs) -> tuple[Array, Array, Array, list]:
    """The rule at the slabs' level, as interleaved grids of the first level's size."""
    dimension, kind = slabs.dimension, slabs.centre.dtype
    size, stride = NODES[dimension], 2**slabs.level
    grid_axes = tuple(range(1, dimension + 1))

    def add(state: Any) -> Any:
        part, top, sums, _, _ = state
        shifts = [part // stride**axis % stride for axis in range(dimension)]
        indices = [shift + stride * np.arange(size, dtype=np.int32) for shift in shifts]
        values, weighted, z = on_grid(density, slabs, slabs.level, indices)
        new_top = xp.maximum(top, xp.max(weighted, grid_axes))
        mass = xp.exp(weighted - new_top.reshape(-1, *[1] * dimension))
        signs = [along(1 - 2 * (k % 2), axis, dimension) for axis, k in enumerate(indices)]
        rims = [
            along((k == 0) | (k == size * stride - 1), axis, dimension)
            for axis, k in enumerate(indices)
        ]
        new = xp.stack(
            [(mass * xp.asarray(f, kind)).sum(grid_axes) for f in (1, sum(rims), *signs)]
        )
        return part + 1, new_top, sums * xp.exp(top - new_top) + new, values, z

    count = len(slabs.log_volume)
    top, sums = xp.full(count, np.finfo(kind).min / 2, kind), xp.zeros((2 + dimension, count), kind)
    state = (
        0,
        top,
        sums,
        xp.zeros((count, *[size] * dimension), kind),
        [xp.zeros(size, kind)] * dimension,
    )
    _, top, sums, values, z = while_loop(lambda s: s[0] < stride**dimension, add, state)
    total = xp.where(sums[0] > 0, sums[0], np.inf)
    # On a smooth density the error squares at each halving. If levels were needed, it may not.
    halving = xp.abs(sums[2:]).sum(0) / total
    error = (
        halving * xp.where(slabs.level < 2, xp.minimum(1, 1.5 * halving), 1 / 3) + sums[1] / total
    )
    return top + xp.log(sums[0]) + slabs.log_volume, error, values, z


def _recentred(slabs: Slabs, values: Array, z: list[Array]) -> tuple[Slabs, Array, Array]:
    """Slabs moved to the parabola through their best node, which moved much, and what it may gain."""
    dimension, size = slabs.dimension, len(z[0])
    flat = values.reshape(len(values), -1)
    top, best = xp.max(flat, 1), xp.argmax(flat, 1)
    strides = [size ** (dimension - 1 - axis) for axis in range(dimension)]
    exact = [best // stride % size for stride in strides]
    inner = [xp.clip(index, 1, size - 2) for index in exact]

    def near(*shifts: int) -> Array:
        place = sum((i + s) * stride for i, s, stride in zip(inner, shifts, strides, strict=True))
        return xp.take_along_axis(flat, place[:, None], 1)[:, 0] - top

    centre, steps, widths, gain = near(*[0] * dimension), [], [], 0 * top
    for axis, (nodes, index) in enumerate(zip(z, inner, strict=True)):
        unit = np.eye(dimension, dtype=int)[axis]
        sides = near(*-unit), near(*unit)
        left, right = nodes[index] - nodes[index - 1], nodes[index + 1] - nodes[index]
        up, down = (
            (centre - xp.maximum(sides[0], -1e4)) / left,
            (xp.maximum(sides[1], -1e4) - centre) / right,
        )
        bend = 2 * (up - down) / (left + right)
        slope = (up * right + down * left) / (left + right)
        curved = bend > 1e-6 / (left * right)
        rim = exact[axis] != index
        step = xp.where(curved & ~rim, nodes[index] + slope / bend, nodes[exact[axis]])
        width = xp.where(curved, bend**-0.5, 1e3 * xp.maximum(left, right))
        # An edge of the support is no curvature.
        walled = xp.isinf(sides[0]) != xp.isinf(sides[1])
        steps.append(xp.where(walled, xp.where(xp.abs(step) > 4, step, 0), step))
        widths.append(xp.where(walled, xp.where(xp.abs(step) > 4, left, 1), width))
        gain += xp.where(curved & ~rim, 1.5 * slope**2 / bend + xp.maximum(xp.log(width), 0), 100)
        # A peak with heavy flanks may be far higher than its parabola.
        gain += 3 * xp.where(walled, 0, xp.abs(up * left) + xp.abs(down * right))

    columns = [slabs.frame[:, axis] * width for axis, width in enumerate(widths)]
    change = sum(xp.log(width) for width in widths)
    astray = (
        sum(
            (xp.abs(s) > 0.6 * xp.minimum(w, 1)) | (xp.abs(xp.log(w)) > 0.4)
            for s, w in zip(steps, widths, strict=True)
        )
        > 0
    )
    if dimension == 2:
        twist = sum(a * b * near(a, b) for a, b in itertools.product((-1, 1), repeat=2))
        area = (z[0][inner[0] + 1] - z[0][inner[0] - 1]) * (z[1][inner[1] + 1] - z[1][inner[1] - 1])
        rho = xp.clip(
            xp.nan_to_num(twist / area * widths[0] * widths[1], posinf=0, neginf=0), -0.98, 0.98
        )
        columns[0] = (columns[0] + rho * columns[1]) / xp.sqrt(1 - rho**2)
        change, astray = change - xp.log1p(-(rho**2)) / 2, astray | (xp.abs(rho) > 0.4)
    centre = slabs.centre + sum(slabs.frame[:, axis] * step for axis, step in enumerate(steps))
    moved = Slabs(centre, xp.stack(columns, 1), slabs.log_volume + change, slabs.level)
    sound = xp.isfinite(top) & xp.isfinite(centre).all(0) & xp.isfinite(change)
    return moved, astray & sound, xp.nan_to_num(gain)
