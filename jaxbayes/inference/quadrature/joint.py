"""Joint draws of an integrated posterior: one entry from its marginal, the rest from slabs."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.control import cond, each, refuse_derivative
from jaxbayes.core.kernels import compiled_for
from jaxbayes.core.precision import Array, xp
from jaxbayes.inference.quadrature import slabs
from jaxbayes.inference.quadrature.marginals import Marginal
from jaxbayes.inference.quadrature.panels import NODES, PAIR, rule, spanning
from jaxbayes.inference.quadrature.turns import Turns, specialized_density
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem

_NO_DERIVATIVE = "Joint draws of jb.integrate have no derivative. Its summaries and marginals have."


class Joint(NamedTuple):
    """The slabs at the first entry's nodes, and the mass of each cell of their first grid."""

    axes: Axes
    slabs: slabs.Slabs
    cells: Array | None


def joint_of(problem: Problem, here: Coordinates, turns: Turns) -> Joint:
    where, dimension = jax.tree.map(lambda x: x[0], turns.slabs), len(turns.width) - 1
    if not dimension:
        return Joint(here.axes, where, None)
    density = functools.partial(specialized_density((problem, here)), np.int32(0))
    grid = (PAIR, NODES, *[slabs.NODES[dimension]] * dimension)

    def cells(pair: Array) -> Array:
        joined = (xp.concatenate(list(x[pair]), -1) for x in where[:4])
        both = slabs.Slabs._make([*joined, np.int32(0)])
        weighted = slabs.on_grid(density, both, slabs.whole_rule(0, dimension))[1]
        top = xp.max(weighted, tuple(range(1, dimension + 1)), keepdims=True)
        mass = xp.exp(xp.nan_to_num(weighted - top, nan=0, neginf=-np.inf))
        return mass.astype(np.float32).reshape(grid)

    def if_used(pair: Array) -> Array:
        used = turns.ends[0, pair[0], 1] > turns.ends[0, pair[0], 0]
        return cond(used, lambda: cells(pair), lambda: xp.ones(grid, np.float32))

    found = each(if_used, np.arange(len(where.level)).reshape(-1, PAIR))
    return Joint(here.axes, where, found.reshape(-1, *grid[1:]))


@compiled_for("count")
def draw_jointly(key: Array, first: Marginal, joint: Joint, count: int) -> Array:
    """Draws of the entries, shaped (entry, draw)."""
    size = len(joint.axes.anchor)
    q = jax.random.uniform(key, (size, count), minval=1e-30)
    outer = first._quantile_of(q[0])
    if joint.cells is None:
        return joint.axes(outer[:, None]).T
    panel, y = first._locate(jnp.arcsinh(outer / first.width))
    node = jnp.clip(jnp.searchsorted(rule().nodes, y) - 1, 0, NODES - 2)

    def one(draw: tuple[Array, ...]) -> Array:
        outer, panel, node, q = draw
        # The same quantiles of three slabs nearby, interpolated: exact along a parabolic ridge.
        nodes = jnp.minimum(node, NODES - 3) + jnp.arange(3)
        at = first.width * jnp.sinh(spanning(first.ends[panel], jnp.asarray(rule().nodes)[nodes]))
        points = jax.vmap(lambda k: _in_slab(joint, panel, k, q))(nodes)
        x = jnp.clip(outer, at[0], at[2])
        weights = (
            (x - jnp.roll(at, 1))
            * (x - jnp.roll(at, 2))
            / ((at - jnp.roll(at, 1)) * (at - jnp.roll(at, 2)))
        )
        return jnp.append(outer, weights @ points)

    u = jax.lax.map(one, (outer, panel, node, q[1:].T), batch_size=4096)
    return joint.axes(refuse_derivative(u, _NO_DERIVATIVE)).T


def _in_slab(joint: Joint, panel: Array, node: Array, q: Array) -> Array:
    """The point of a slab at the quantiles `q`, one axis after the other."""
    assert joint.cells is not None
    cells, dimension = joint.cells[panel, node].astype(q.dtype), len(q)
    u = joint.slabs.centre[panel, :, node]
    for axis in range(dimension):
        mass = cells.reshape(len(cells), -1).sum(1)
        # Spreading each node's mass over its cell widens the density; sharpening undoes that.
        mass = jnp.maximum(mass - jnp.diff(jnp.pad(mass, 1), 2) / 24, 0)
        above = jnp.cumsum(mass) / mass.sum()
        cell = jnp.minimum(jnp.sum(above < q[axis]), len(mass) - 1)
        index = cell + 0.5 - (above[cell] - q[axis]) * mass.sum() / mass[cell]
        u += joint.slabs.frame[panel, :, axis, node] * slabs.stretch(index, 0, dimension)[0]
        cells = cells[cell]
    return u
