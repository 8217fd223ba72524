"""Integrate out all entries but one: the slab of the posterior at each value of that one.

Each slab has its own centre and frame, so the rule follows a curved ridge or a funnel. It is the
trapezoid rule after a sinh stretch. Its even and odd nodes give two estimates, and so an error.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.core.control import while_loop
from jaxbayes.core.precision import Array, epsilon, float_type, xp

NODES = {0: 1, 1: 32, 2: 26}
"""Nodes along each axis of a slab, by its dimension. Each level doubles them."""
MOST_LEVELS = {0: 0, 1: 6, 2: 2}
_MOST_MOVES = 23

Density = Callable[[Array, list[Array]], Array]
"""From each slab's outer `u`, and the inner ones on a grid, to log-densities (-inf for NaN)."""


class Slabs(NamedTuple):
    """Where slabs lie: their inner entries are centre + frame @ z. The last axis counts slabs."""

    outer: Array
    centre: Array
    frame: Array
    log_volume: Array
    level: Array

    @property
    def dimension(self) -> int:
        return len(self.centre)

    def points(self, z: list[Array]) -> list[Array]:
        """Each inner entry on the grid with the nodes `z[axis]`, shaped (slab, *nodes)."""
        wide = (..., *[None] * self.dimension)
        steps = [along(nodes, axis, self.dimension) for axis, nodes in enumerate(z)]
        return [
            sum((row[axis][wide] * step for axis, step in enumerate(steps)), centre[wide])
            for centre, row in zip(self.centre, self.frame, strict=True)
        ]


def along(x: Array, axis: int, dimension: int) -> Array:
    """A vector, shaped to lie along one axis of a slab."""
    return x.reshape(-1, *[1] * (dimension - 1 - axis))


def stretch(index: Any, level: int, dimension: int) -> tuple[Any, Any]:
    """The place of a level's node, also between nodes, and its log weight."""
    lib = np if isinstance(index, np.ndarray) else xp
    count = NODES[dimension] * 2**level
    spacing = 2 * 3.2 * 2 ** (0.15 * level) / count
    # With a node on the centre, a symmetric density's even and odd sums don't agree by symmetry.
    t = (index - count / 2) * spacing
    # Beyond about 8 sigma the stretch quickens, to reach the end of a power-law tail.
    s = t + (t / 2.8) ** 7
    limit = 40 if epsilon() < 1e-10 else 20
    near = lib.clip(s, -limit, limit)
    weight = 2 * lib.cosh(near) * (1 + 2.5 * (t / 2.8) ** 6) * spacing
    return 2 * lib.sinh(near), lib.where(near == s, lib.log(weight), -np.inf)


@functools.cache
def _rules(dimension: int, dtype: np.dtype) -> np.ndarray:
    """Every level's rule as interleaved parts, at row 2^level - 1 + part.

    A part has its nodes, their log weights, their alternating signs, and marks on the outermost.
    """
    rows = []
    for level in range(MOST_LEVELS[dimension] + 1):
        count = NODES[dimension] * 2**level
        for index in np.arange(count).reshape(-1, 2**level).T:
            rim = (index == 0) | (index == count - 1)
            rows.append([*stretch(index, level, dimension), 1 - 2 * (index % 2), rim])
    return np.array(rows, dtype)


def whole_rule(level: int, dimension: int) -> list[tuple[np.ndarray, ...]]:
    """A level's nodes and log weights, for each axis."""
    rule = stretch(np.arange(NODES[dimension] * 2**level), level, dimension)
    return [tuple(x.astype(float_type()) for x in rule)] * dimension


def on_grid(density: Density, slabs: Slabs, rules: list[Any]) -> tuple[Array, Array]:
    """The log-density on a grid of each slab, and that with the rule's log weights."""
    values = density(slabs.outer, slabs.points([rule[0] for rule in rules]))
    weights = [along(rule[1], axis, slabs.dimension) for axis, rule in enumerate(rules)]
    return values, sum(weights, values)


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
        slabs, moves, *_ = state
        value, error, values, z = _sum(density, slabs)
        moved, astray, gain, seen = _recentred(slabs, values, z)
        hope = xp.minimum(value + gain + worth + bonus, 0)
        matters = xp.minimum(value + worth + bonus * (slabs.level < 2), 0)
        poor = xp.log(error) + matters > np.log(tolerance)
        if slabs.dimension > 1:
            lost = (error > 0.1) & (moves % 6 == 5) & xp.any(error < 0.01)
            moved, astray = _beside_resolved(slabs, moved, guess, error, lost), astray | lost
            hope = xp.where(lost & (hope > -200), 0, hope)
        move = astray & (error > 0.01) & xp.where(seen, poor, hope > -20) & (moves < _MOST_MOVES)
        deepen = xp.any(poor) & ~xp.any(move) & (slabs.level < MOST_LEVELS[slabs.dimension])
        following = slabs._replace(
            centre=xp.where(move, moved.centre, slabs.centre),
            frame=xp.where(move, moved.frame, slabs.frame),
            log_volume=xp.where(move, moved.log_volume, slabs.log_volume),
            level=slabs.level + deepen,
        )
        return following, moves + 1, xp.any(move) | deepen, value, error

    slabs, _, _, value, error = while_loop(
        lambda s: s[2], attempt, (guess, 0, np.True_, worth, worth)
    )
    return value, error, slabs


def _beside_resolved(slabs: Slabs, moved: Slabs, guess: Slabs, error: Array, lost: Array) -> Slabs:
    """`moved`, where a slab `lost` in a funnel starts again like the nearest resolved one."""
    apart = xp.abs(slabs.outer[:, None] - slabs.outer)
    nearest = xp.argmin(xp.where(error < 0.01, apart, np.inf), 1)
    centre = guess.centre + (slabs.centre - guess.centre)[:, nearest]
    return moved._replace(
        centre=xp.where(lost, centre, moved.centre),
        frame=xp.where(lost, slabs.frame[..., nearest], moved.frame),
        log_volume=xp.where(lost, slabs.log_volume[nearest], moved.log_volume),
    )


def _sum(density: Density, slabs: Slabs) -> tuple[Array, Array, Array, list]:
    """The rule at the slabs' level, as interleaved grids of the first level's size."""
    dimension, kind = slabs.dimension, slabs.centre.dtype
    size, stride = NODES[dimension], 1 << slabs.level
    grid_axes = tuple(range(1, dimension + 1))

    def add(state: Any) -> Any:
        part, top, sums, _, _ = state
        shifts = [part // stride**axis % stride for axis in range(dimension)]
        rules = [xp.asarray(_rules(dimension, kind))[stride - 1 + shift] for shift in shifts]
        values, weighted = on_grid(density, slabs, rules)
        new_top = xp.maximum(top, xp.max(weighted, grid_axes))
        mass = xp.exp(weighted - new_top.reshape(-1, *[1] * dimension))
        signs, rims = (
            [along(r[k], axis, dimension) for axis, r in enumerate(rules)] for k in (2, 3)
        )
        factors = xp.stack([f + 0 * sum(rims) for f in (1, sum(rims), *signs)])
        new = (factors[:, None] * mass).reshape(*sums.shape, -1).sum(-1)
        z = [rule[0] for rule in rules]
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


def _recentred(slabs: Slabs, values: Array, z: list[Array]) -> tuple[Slabs, Array, Array, Array]:
    """Slabs fitted to the parabola at their best node, which of them move much, and the gain."""
    dimension, size = slabs.dimension, len(z[0])
    flat = values.reshape(len(values), -1)
    top, best = xp.max(flat, 1), xp.argmax(flat, 1)
    strides = [size ** (dimension - 1 - axis) for axis in range(dimension)]
    exact = [best // stride % size for stride in strides]
    inner = [xp.clip(index, 1, size - 2) for index in exact]

    def near(*shifts: int) -> Array:
        place: Array = sum(
            (i + s) * stride for i, s, stride in zip(inner, shifts, strides, strict=True)
        )
        return xp.take_along_axis(flat, place[:, None], 1)[:, 0] - top

    centre, steps, widths, gain = near(*[0] * dimension), [], [], 0 * top
    high = values > top.reshape(-1, *[1] * dimension) - 2
    seen = True
    for axis, (nodes, index) in enumerate(zip(z, inner, strict=True)):
        place = along(np.arange(size, dtype=np.int32), axis, dimension)
        first = xp.where(high, place, size - 1).reshape(len(high), -1).min(1)
        last = xp.where(high, place, 0).reshape(len(high), -1).max(1)
        broad = (last - first >= 2) & (first > 0) & (last < size - 1)
        seen &= broad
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
        plateau = broad & (width > (nodes[last] - nodes[first]) / 2)
        step = xp.where(plateau, (nodes[last] + nodes[first]) / 2, step)
        width = xp.where(plateau, (nodes[last] - nodes[first]) / 4, width)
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
        # Far from the peak the cross term is meaningless, and shearing by it loses the slab.
        rho = rho * (
            sum(
                (xp.abs(s) > 4) | (xp.abs(xp.log(w)) > 1.5)
                for s, w in zip(steps, widths, strict=True)
            )
            == 0
        )
        columns[0] = (columns[0] + rho * columns[1]) / xp.sqrt(1 - rho**2)
        change, astray = change - xp.log1p(-(rho**2)) / 2, astray | (xp.abs(rho) > 0.4)
    centre = slabs.centre + sum(slabs.frame[:, axis] * step for axis, step in enumerate(steps))
    moved = Slabs(slabs.outer, centre, xp.stack(columns, 1), slabs.log_volume + change, slabs.level)
    sound = xp.isfinite(top) & xp.isfinite(centre).all(0) & xp.isfinite(change)
    return moved, astray & sound, xp.nan_to_num(gain), seen
