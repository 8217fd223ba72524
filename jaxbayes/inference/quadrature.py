"""The marginal density of each entry of a small posterior, by nested quadrature.

Each entry takes a turn as the outer one, u = width sinh(t), with `panels` in t over `slabs` of the
others. Every turn gives the evidence too, so the turns check one another.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, each, specialize
from jaxbayes.core.precision import epsilon, is_eager, xp
from jaxbayes.inference import panels, slabs
from jaxbayes.inference.panels import Sampled, log_sum, rule, spanning
from jaxbayes.inference.scouting import Scan, deepest
from jaxbayes.inference.slabs import Slabs
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem

_CORE = 1.8
"""The two first panels reach this far in t, which is six sigma."""
_DERIVATIVE_LEVEL = {0: 0, 1: 2, 2: 1}


class Turns(NamedTuple):
    """For each entry, its unnormalised marginal log-density in t, on ascending panels.

    Attributes:
        width: The scale of t.
        ends: Shaped (entry, panel, 2). Unused panels come last, with no width.
        values: At each panel's nodes.
        error: The estimated relative error of the integrals with the powers 0, 1 and 2.
        open_ended: For each side, whether the density still mattered at the end of the range.
        slabs: Where the other entries lie at each node.
    """

    width: Array
    ends: Array
    values: Array
    error: Array
    open_ended: Array
    slabs: Slabs


def entry_of(axes: Axes, index: Any) -> Axes:
    """One entry's axis."""
    return jax.tree.map(lambda x: x[index], axes)


def log_density_at(fixed: tuple[Problem, Coordinates], u: Array) -> Array:
    """The log-density of points shaped (entry, ...), with -inf for NaN."""
    problem, here = fixed

    def at(entries: tuple[Array, ...]) -> Array:
        u = jnp.stack(entries)
        return problem.log_density(here(u)) + here.log_jacobian(u)

    values = problem.map(at, tuple(u.reshape(len(u), -1))).reshape(u.shape[1:])
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)


def take_turns(
    problem: Problem, here: Coordinates, frame: Array, scanned: Scan
) -> tuple[Turns, Array]:
    """Integrate about the anchor of `here`, where the covariance of `u` is near frame @ frameᵀ.

    Also return the log of the unit in which the marginals are given.
    """
    fixed, size, kind = constant((problem, here)), len(frame), frame.dtype
    axes, dimension = fixed[1].axes, size - 1
    shape = (size, panels.NODES, *[slabs.NODES[dimension]] * dimension)
    density = specialize(log_density_at, fixed, xp.zeros(shape, kind))
    sigma, reach, capacity = linalg.row_norms(frame), deepest(axes), 32 if dimension else 64
    bumps, bumpy = scanned.bumps()
    log_unit = scanned.height + xp.sum(xp.log(xp.abs(xp.diagonal(linalg.triangular(frame)))))

    def turn(index: Array) -> Turns:
        axis, width = entry_of(axes, index), 2 * sigma[index]
        guess = _guesser(axes, frame, index)
        unit = axis.log_slope(0 * width) + xp.log(sigma[index])

        def distance(t: Array) -> Array:
            return xp.log1p(xp.abs(axis(width * xp.sinh(t)) - axis.anchor) * xp.exp(-unit))

        def evaluate(t: Array) -> Sampled:
            stretch = xp.log(width * xp.cosh(t)) - log_unit
            worth = stretch + 2 * xp.maximum(distance(t) - 1.5, 0)
            value, error, found = slabs.integrate(density, guess(width * xp.sinh(t)), worth)
            value = value + stretch
            return Sampled(value, xp.where(value + worth - stretch > -30, error, 0), found)

        limits = xp.where(axis.has_bound, xp.arcsinh(reach[index] / width), 0.6 * reach[index])
        inner = xp.minimum(_CORE, limits / 2)
        bump = xp.clip(xp.arcsinh(bumps[index] / width), -limits[0], limits[1]) * bumpy[index]
        edges = xp.sort(
            xp.concatenate(
                [-limits[:1], -inner[:1], inner[1:], limits[1:], bump[::2], 0 * bump[:1]]
            )
        )
        blank = xp.zeros(panels.NODES, kind)
        empty = Sampled(blank - np.inf, blank, guess(blank))
        empty = jax.tree.map(lambda x: xp.broadcast_to(x, (capacity, *xp.shape(x))), empty)
        found = panels.refine(evaluate, distance, edges, empty, 1e4 if dimension else 1e30)
        return _ordered(found, width, limits)

    turns = each(turn, np.arange(size))
    return turns if is_eager() else turns._replace(
        values=_with_derivatives(turns, (problem, here))
    ), log_unit


def _guesser(axes: Axes, frame: Array, index: Array) -> Any:
    """From values of entry `index` to the slabs that a normal posterior would have there."""
    size = len(frame)
    order = (index + np.arange(size)) % size
    lower = linalg.triangular(frame[order])[(np.arange(size) - index) % size]
    slope = lower[:, 0] / lower[index, 0]
    log_volume = xp.sum(xp.log(xp.abs(xp.diagonal(lower[order])[1:])))
    outer = (np.arange(size) == index)[:, None]

    def guess(u: Array) -> Slabs:
        # In log coordinates a straight ridge bends within a few e-folds.
        shift = slope[:, None] * xp.where(axes.has_bound[index], xp.clip(u, -1.5, 1.5), u)
        shift = xp.where(axes.has_bound[:, None], xp.clip(shift, -3, 3), shift)
        columns = xp.broadcast_to(lower[:, 1:, None], (size, size - 1, len(u)))
        return Slabs(xp.where(outer, u, shift), columns, log_volume + 0 * u, np.int32(0))

    return guess


def _ordered(found: panels.Panels, width: Array, limits: Array) -> Turns:
    totals, shape = log_sum(found.masses, 0), panels.levelled(found.sampled.values)[1]
    inner = (xp.exp(shape) * found.sampled.errors).sum(-1) / xp.exp(shape).sum(-1)
    error = (xp.exp(found.errors - totals) + xp.exp(found.masses - totals) * inner[:, None]).sum(0)
    # A panel was left rough only if it holds next to nothing, and its polynomial is then wild.
    wild = panels.roughness(found.sampled.values) > 0.02
    wild &= found.errors[:, 0] - totals[0] < np.log(3 * panels.tolerance())
    used = xp.isfinite(found.masses[:, 0]) & ~wild
    order = xp.argsort(xp.where(used, found.ends[:, 0], np.inf))
    used, ends, sampled = jax.tree.map(lambda x: x[order], (used, found.ends, found.sampled))
    last = xp.max(xp.where(used, ends[:, 1], -np.inf))
    values = xp.where(used[:, None], sum(panels.levelled(sampled.values)), -np.inf)
    open_ended = xp.stack([-ends[0, 0], last]) > limits * (1 - 1e-5)
    return Turns(
        width, xp.where(used[:, None], ends, last), values, error, open_ended, sampled.extra
    )


def _with_derivatives(turns: Turns, fixed: tuple[Problem, Coordinates]) -> Array:
    """The values, with the derivatives of a fixed rule on the slabs that the search settled on."""
    dimension = len(turns.width) - 1
    level = _DERIVATIVE_LEVEL[dimension]
    # No fixed rule follows an edge of the support that moves, or a slab that needed a finer one.
    matters = turns.values.max(-1) > turns.values.max((1, 2))[:, None] - 12
    rough = (turns.slabs.level > level + 2) | (turns.ends[..., 1] - turns.ends[..., 0] < 1e-4)
    factor = jnp.where(jnp.any(matters & rough), jnp.nan, 1).astype(turns.values.dtype)
    return _attach(turns.values, fixed, turns.slabs, factor)


@jax.custom_jvp
def _attach(values: Array, fixed: Any, where: Slabs, factor: Array) -> Array:
    return values


@_attach.defjvp
def _attach_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    values, fixed, where, factor = primals
    dimension = len(values) - 1
    level = _DERIVATIVE_LEVEL[dimension]
    indices = [jnp.arange(slabs.NODES[dimension] * 2**level)] * dimension

    def integrals(fixed: Any) -> Array:
        def density(u: Array) -> Array:
            # Points of no weight often have no derivative, so the peak stands in for them.
            plain = log_density_at(jax.lax.stop_gradient(fixed), u)
            live = plain > jnp.max(plain, tuple(range(1, plain.ndim)), keepdims=True) - 60
            live &= plain > log_density_at(
                jax.lax.stop_gradient(fixed), 0 * u[:, :1]
            ).max() + 4 * np.log(epsilon())
            return jnp.where(live, log_density_at(fixed, jnp.where(live, u, 0)), -1e30)

        def panel(one: Slabs) -> Array:
            weighted = slabs.on_grid(density, one, level, indices)[1]
            return jax.nn.logsumexp(weighted.reshape(len(weighted), -1), 1)

        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), where)
        mapped = jax.lax.map(jax.checkpoint(panel), flat) if dimension else jax.vmap(panel)(flat)
        return mapped.reshape(values.shape)

    return _attach(*primals), factor * jax.jvp(integrals, (fixed,), (tangents[1],))[1]
