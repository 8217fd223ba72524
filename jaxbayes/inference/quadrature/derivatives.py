"""The derivatives of the marginals, taken under the integral on slabs that are held fixed."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.control import constant
from jaxbayes.core.precision import Array, epsilon
from jaxbayes.inference.quadrature import slabs
from jaxbayes.inference.quadrature.slabs import Slabs
from jaxbayes.inference.quadrature.turns import Turns, log_density_at
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

_LEVEL = {0: 0, 1: 2, 2: 1}
"""That of the fixed rule, by the dimension of the slabs."""


def with_derivatives(turns: Turns, fixed: tuple[Problem, Coordinates]) -> Array:
    """The values, with the derivatives of a fixed rule on the slabs that the search settled on."""
    dimension = len(turns.width) - 1
    level = _LEVEL[dimension]
    # No fixed rule follows an edge of the support that moves, or a slab that needed a finer one.
    matters = turns.values.max(-1) > turns.values.max((1, 2))[:, None] - 12
    rough = (turns.slabs.level > level + 2) | (turns.ends[..., 1] - turns.ends[..., 0] < 1e-4)
    last = jnp.sum(turns.ends[..., 1] > turns.ends[..., 0], 1) - 1
    rims = jnp.stack([turns.values[:, 0, 0], turns.values[jnp.arange(len(last)), last, -1]], 1)
    walled = ~turns.open_ended & (rims > turns.values.max((1, 2))[:, None] - 6)
    factor = jnp.where(jnp.any(matters & rough) | jnp.any(walled), jnp.nan, 0).astype(
        turns.values.dtype
    )
    return _attach(turns.values, fixed, turns.slabs, factor)


@jax.custom_jvp
def _attach(values: Array, fixed: Any, where: Slabs, factor: Array) -> Array:
    return values


@_attach.defjvp
def _attach_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, fixed, where, factor = primals
    dimension = len(values) - 1
    rules = slabs.whole_rule(_LEVEL[dimension], dimension)
    indices = jnp.repeat(jnp.arange(len(values)), values.shape[1])
    flat = indices, jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), where)

    def integrals(fixed: Any) -> Array:
        def panel(pair: tuple[Array, Slabs]) -> Array:
            index, one = pair

            def density(outer: Array, inner: list[Array]) -> Array:
                # Points of no weight often have no derivative, so the peak stands in for them.
                plain = partial(log_density_at, constant(fixed), index)
                peak = plain(0 * outer[:1], [0 * x[:1] for x in inner]).max()
                live = plain(outer, inner) > peak + 4 * np.log(epsilon())
                some = live.reshape(len(live), -1).any(1)
                safe = (
                    jnp.where(some, outer, 0),
                    [jnp.where(live, x, _best(x, live)) for x in inner],
                )
                return jnp.where(live, log_density_at(fixed, index, *safe), -1e30)

            weighted = slabs.on_grid(density, one, rules)[1]
            return jax.nn.logsumexp(weighted.reshape(len(weighted), -1), 1)

        mapped = jax.lax.map(jax.checkpoint(panel), flat) if dimension else jax.vmap(panel)(flat)
        return mapped.reshape(values.shape)

    # A moving edge may reach the density through a comparison alone, which has no tangent.
    moves = [jnp.sum(t) for t in jax.tree.leaves(tangents[1]) if t.dtype != jax.dtypes.float0]
    return _attach(*primals), jax.jvp(integrals, (fixed,), (tangents[1],))[1] + factor * sum(moves)


def _best(x: Array, live: Array) -> Array:
    """For each slab, `x` at one of its live points, or 0 if it has none."""
    first = jnp.argmax(live.reshape(len(live), -1), 1)[:, None]
    chosen = jnp.take_along_axis(jnp.where(live, x, 0).reshape(len(x), -1), first, 1)
    return chosen.reshape(-1, *[1] * (x.ndim - 1))
