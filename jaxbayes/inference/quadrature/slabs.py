"""The rule that integrates out all entries but one, over the slab at each value of that one.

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


class Estimate(NamedTuple):
    """Each slab's log integral and its relative error, and the last grid that went into them.

    Attributes:
        values: The log-density on that grid, shaped (slab, *nodes).
        z: Its nodes along each axis.
    """

    value: Array
    error: Array
    values: Array
    z: list[Array]


def estimate(density: Density, slabs: Slabs) -> Estimate:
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
        # A thin ridge along a diagonal of the grid shows only in the product of the signs.
        signs += [a * b for a, b in itertools.combinations(signs, 2)]
        factors = xp.stack([f + 0 * sum(rims) for f in (1, sum(rims), *signs)])
        new = (factors[:, None] * mass).reshape(*sums.shape, -1).sum(-1)
        z = [rule[0] for rule in rules]
        return part + 1, new_top, sums * xp.exp(top - new_top) + new, values, z

    count = len(slabs.log_volume)
    top, sums = (
        xp.full(count, np.finfo(kind).min / 2, kind),
        xp.zeros((1 + 2**dimension, count), kind),
    )
    grid: Any = [xp.zeros((count, *[size] * dimension), kind), [xp.zeros(size, kind)] * dimension]
    state: Any = 0, top, sums, *grid
    _, top, sums, *grid = while_loop(lambda s: s[0] < stride**dimension, add, state)
    whole, on_rim, alternating = sums[0], sums[1], sums[2:]
    total = xp.where(whole > 0, whole, np.inf)
    # On a smooth density the error squares at each halving. If levels were needed, it may not.
    halving = xp.abs(alternating).sum(0) / total
    error = halving * xp.where(slabs.level < 2, xp.minimum(1, 1.5 * halving), 1 / 3)
    return Estimate(top + xp.log(whole) + slabs.log_volume, error + on_rim / total, *grid)
