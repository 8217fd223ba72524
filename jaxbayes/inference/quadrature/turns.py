"""The marginal density of each entry of a small posterior, by nested quadrature.

Each entry takes a turn as the outer one, u = width sinh(t), with `panels` in t over `slabs` of the
others. Every turn gives the evidence too, so the turns check one another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, each, specialize
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import Array, float_type, xp
from jaxbayes.inference.probes.axis_scan import SIDES, Scan, deepest
from jaxbayes.inference.probes.vantage import Vantage
from jaxbayes.inference.quadrature import centring, panels, slabs
from jaxbayes.inference.quadrature.panels import Sampled, log_sum
from jaxbayes.inference.quadrature.slabs import Slabs
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem

_FOLDS = {0: 20, 1: 14, 2: 11}
"""How many e-folds towards infinity a marginal is followed, by the dimension of its slabs."""
_CORE = 1.8
"""The two first panels reach this far in t, which is six sigma."""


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


def log_density_at(
    fixed: tuple[Problem, Coordinates], index: Array, outer: Array, inner: list[Array]
) -> Array:
    """A `slabs.Density`, in the turn of entry `index`. The inner entries follow it cyclically."""
    problem, here = fixed
    chex.assert_equal_shape_prefix([outer, *inner], 1)
    size, u = 1 + len(inner), [outer.reshape(-1, *[1] * len(inner)), *inner]
    axes = [entry_of(here.axes, (index + k) % size) for k in range(size)]
    log_jacobian = sum(axis.log_slope(x) for axis, x in zip(axes, u, strict=True))
    turned = jnp.broadcast_arrays(*(axis(x) for axis, x in zip(axes, u, strict=True)))
    entries = [jax.lax.select_n((k - index) % size, *turned).ravel() for k in range(size)]
    entries = jax.lax.optimization_barrier(entries)

    # Each entry stays an array of its own: XLA is slow along a short last axis.
    def at(entries: list[Array]) -> Array:
        parts = problem.layout.split(entries).items()
        return problem.log_density(
            {k: jnp.stack(x).reshape(problem.params[k].init.shape) for k, x in parts}
        )

    values = map_points(at, entries).reshape(turned[0].shape) + log_jacobian
    return jnp.where(jnp.isfinite(values), values, -jnp.inf)


def specialized_density(fixed: tuple[Problem, Coordinates]) -> Callable[..., Array]:
    """`log_density_at`, for the slabs of one step."""
    dimension, kind = len(fixed[1].axes.anchor) - 1, float_type()
    outer = xp.zeros(panels.PAIR * panels.NODES, kind)
    inner = [xp.zeros((len(outer), *[slabs.NODES[dimension]] * dimension), kind)] * dimension
    return specialize(log_density_at, constant(fixed), np.int32(0), outer, inner)


def take_turns(vantage: Vantage) -> tuple[Turns, Array]:
    """The marginals, with no derivative, and the log of the unit in which they are given."""
    problem, _, here, frame, scanned = vantage
    axes, size, kind = constant(here.axes), len(frame), frame.dtype
    density, dimension = specialized_density((problem, here)), size - 1
    sigma, capacity = vantage.sigma, 32 if dimension else 64
    # Far towards infinity a user's formulas are mostly rounding, and a tail is a power law anyway.
    enough = xp.maximum(_FOLDS[dimension], xp.where(axes.has_bound, 3 * sigma * (1 + sigma), 0))
    reach = xp.minimum(deepest(axes), xp.where(xp.isinf(axes.limits), enough[:, None], np.inf))
    bumps, bumpy = scanned.bumps()
    log_unit = scanned.height + linalg.log_volume(frame)

    def turn(index: Array) -> Turns:
        axis, width = entry_of(axes, index), 2 * sigma[index]
        guess, narrowing = _guesser(axes, frame, index)
        unit = xp.exp(-axis.log_slope(0 * width)) / sigma[index]

        def distance(t: Array) -> Array:
            return xp.log(1 + xp.abs(axis(width * xp.sinh(t)) - axis.anchor) * unit)

        def evaluate(t: Array, far: Array) -> Sampled:
            stretch = xp.log(width * xp.cosh(t.ravel())) - log_unit
            bonus = 2 * xp.maximum(far.ravel() - 1.5, 0)
            start = guess(width * xp.sinh(t.ravel()))
            value, error, found = centring.integrate(partial(density, index), start, stretch, bonus)
            value = value + stretch
            error = xp.where(value + bonus > -30, error, 0)
            return Sampled(value.reshape(t.shape), error.reshape(t.shape), _by_panel(found, len(t)))

        limits = xp.where(axis.has_bound, xp.arcsinh(reach[index] / width), reach[index])
        core = xp.arcsinh(_extent(scanned, index, narrowing) / width)
        core = xp.minimum(xp.minimum(core, _CORE), limits / 2)
        bump = xp.clip(xp.arcsinh(bumps[index] / width), -limits[0], limits[1]) * bumpy[index]
        edges = xp.concatenate([SIDES * limits, SIDES * core, bump[::2], 0 * bump[:1]])
        blank = xp.zeros((capacity, panels.NODES), kind)
        empty = Sampled(blank - np.inf, blank, _by_panel(guess(blank.ravel()), capacity))
        found = panels.refine(evaluate, distance, xp.sort(edges), empty, 1e4 if dimension else 1e30)
        return _ordered(found, width, limits)

    return each(turn, np.arange(size, dtype=np.int32)), log_unit


def _by_panel(found: Slabs, count: int) -> Slabs:
    """The slabs of `count` panels, with a first axis for the panel."""
    split = (xp.moveaxis(x.reshape(*x.shape[:-1], count, panels.NODES), -2, 0) for x in found[:4])
    return Slabs._make([*split, xp.full(count, found.level)])


def _extent(scanned: Scan, index: Array, narrowing: Array) -> Array:
    """How far the marginal seems to reach on each side, so that no first panel ends in a cliff."""
    offsets, drops = xp.abs(scanned.offsets[index]), -scanned.heights[index] * narrowing
    past = xp.clip(xp.argmax(drops > 21, 1), 1, None)[:, None] + np.array([-1, 0])
    (near, far), (low, high) = (xp.take_along_axis(x, past, 1).T for x in (offsets, drops))
    share = xp.log(21 / xp.maximum(low, 1)) / xp.log(high / xp.maximum(low, 1))
    return xp.where((high > 21) & (share > 0), near + (far - near) * share, np.inf)


def _guesser(axes: Axes, frame: Array, index: Array) -> tuple[Callable[[Array], Slabs], Array]:
    """From values of entry `index` to the slabs that a normal posterior would have there.

    Also the ratio of that entry's variance when the others are held, to that when they are free.
    """
    size = len(frame)
    order = (index + np.arange(size)) % size
    lower = linalg.triangular(frame[order])
    slope, inner = lower[1:, 0] / lower[0, 0], lower[1:, 1:]
    # In a log coordinate a density ends in a cliff about one unit wide, however wide its peak is.
    logs = xp.where(axes.has_bound[order[1:], None], inner, 0)
    inner = inner / xp.sqrt(1 + xp.sum(logs**2, 0))
    log_volume = xp.sum(xp.log(xp.abs(xp.diagonal(inner))))

    def guess(u: Array) -> Slabs:
        # In log coordinates a straight ridge bends within a few e-folds.
        shift = slope[:, None] * xp.where(axes.has_bound[index], xp.clip(u, -1.5, 1.5), u)
        shift = xp.where(axes.has_bound[order[1:], None], xp.clip(shift, -3, 3), shift)
        columns = xp.broadcast_to(inner[..., None], (*inner.shape, len(u)))
        return Slabs(u, shift, columns, log_volume + 0 * u, np.int32(0))

    return guess, (linalg.triangular(frame[order[::-1]])[-1, -1] / lower[0, 0]) ** 2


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
    # Slabs that were never resolved say nothing about a tail.
    rim_errors = xp.max(sampled.errors[xp.stack([0 * used.sum(), used.sum() - 1])], 1)
    open_ended = (xp.stack([-ends[0, 0], last]) > limits * (1 - 1e-5)) & (rim_errors < 0.1)
    return Turns(
        width, xp.where(used[:, None], ends, last), values, error, open_ended, sampled.extra
    )
