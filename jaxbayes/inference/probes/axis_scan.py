"""Look along each axis from a posterior's peak, far beyond where its mass seems to lie.

That shows a tail that never falls, one too heavy for a moment, a second peak, and a Jeffreys
prior that vanishes at a bound.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.inference.probes.tails import Tails
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.jeffreys_priors import Jeffreys
from jaxbayes.modeling.problem import Problem

SIDES = np.array([-1, 1], np.int8)
_RUNGS = 18
_MOST_ENTRIES = 5000
"""A longer parameter has only this many entries scanned, or the time would grow as its square."""


class Scan(NamedTuple):
    """The log-density of `u` along each axis, shaped (entry, side, step), over that at the peak."""

    height: Array
    """The highest log-density that was seen near the peak."""
    offsets: Array
    heights: Array
    tails: Tails
    vanishes: Array
    """For each entry and side, whether a joint Jeffreys prior falls to zero at that bound."""

    highest: Array
    """The highest that was seen along each axis, tails aside."""

    def bumps(self) -> tuple[Array, Array]:
        """For each entry, three offsets about its likeliest other peak, and whether it has one."""
        inner = self.heights[..., 1:-1]
        left, right = self.heights[..., :-2], self.heights[..., 2:]
        # A narrow peak between two steps may be far higher than either.
        hope = inner + xp.nan_to_num(2 * inner - left - right, posinf=0) / 2
        hope = xp.where((inner > left + 0.1) & (inner >= right), hope, -np.inf).reshape(
            len(inner), -1
        )
        best = xp.argmax(hope, 1)[:, None]
        place = best + 2 * (best // inner.shape[-1]) + np.arange(3)
        offsets = xp.take_along_axis(self.offsets.reshape(len(inner), -1), place, 1)
        return offsets, xp.max(hope, 1) > -15


def tail_offsets(axes: Axes, sigma: Array, folds: Array) -> Array:
    """The `u` that lies some e-folds out along each axis, shaped (entry, side, fold)."""
    linear = (sigma[:, None, None] * xp.exp(xp.minimum(folds, 60))).astype(sigma.dtype)
    return SIDES[:, None] * xp.where(axes.has_bound[:, None, None], folds, linear)


def deepest(axes: Axes) -> Array:
    """How many e-folds out each side of each axis can be probed, shaped (entry, side)."""
    most = 60.0 if epsilon() < 1e-10 else 16.0
    room = xp.abs(xp.stack([axes.inverse(edge) for edge in axes.inner(16)], 1))
    bound = axes.limits
    return xp.where(xp.isfinite(bound), xp.clip(room, 0.1, most), most).astype(room.dtype)


def scan(problem: Problem, here: Coordinates, frame: Array) -> Scan:
    """Scan from the anchor of `here`, where the covariance of `u` is about frame @ frameᵀ."""
    problem, here = constant((problem, here))
    axes, size = here.axes, len(frame)
    sigma = linalg.row_norms(frame) if frame.ndim == 2 else frame
    # The other entries are held off the peak: on it, a funnel's neck would look improper.
    generic = 0.5 * np.cos(1 + 2.4 * np.arange(size)).astype(sigma.dtype)
    base = frame @ generic if frame.ndim == 2 else frame * generic
    folds = deepest(axes)[..., None] * np.array([0.25, 0.5, 1], sigma.dtype)
    ladder = _ladder(axes, sigma, folds[..., 1:2])
    offsets = xp.concatenate([0 * ladder[..., :1], ladder, tail_offsets(axes, sigma, folds)], -1)
    total, jeffreys = fetch(_along_axes(problem, here, base, offsets))
    top = xp.max(xp.where(xp.isfinite(total[..., :3]), total[..., :3], -np.inf), (1, 2))
    heights = total - top[:, None, None]
    scale = xp.where(axes.has_bound[:, None, None], -xp.log(sigma)[:, None, None], folds)
    levels = heights[..., -3:] + scale
    tails = Tails.from_probes(levels, folds)
    falls = ~(jeffreys[..., -2] > jeffreys[..., -3] - 0.1 * folds[..., 0]) & ~xp.isnan(
        jeffreys[..., -2]
    )
    vanishes = falls & xp.isfinite(axes.limits)
    rungs = xp.nan_to_num(heights[..., :-3], nan=-np.inf, neginf=-np.inf)
    return Scan(xp.max(top), offsets[..., :-3], rungs, tails, vanishes, top + xp.max(rungs, (1, 2)))


def _ladder(axes: Axes, sigma: Array, most: Array) -> Array:
    """Offsets that grow from about a sigma. One lands on -x, where a second peak most often is."""
    mirrored = (-axes.anchor > axes.lower) & (-axes.anchor < axes.upper)
    mirror = xp.abs(axes.inverse(xp.where(mirrored, -axes.anchor, axes.anchor)))
    log_span = xp.log(xp.maximum(mirror / sigma, 1))
    log_ratio = xp.maximum(np.log(1.5), log_span / (_RUNGS - 2)).astype(sigma.dtype)
    first = xp.maximum(log_span - log_ratio * xp.floor(log_span / log_ratio + 1e-3), 0)
    steps = sigma[:, None] * xp.exp(
        first[:, None] + log_ratio[:, None] * np.arange(_RUNGS, dtype=sigma.dtype)
    )
    return SIDES[:, None] * xp.minimum(
        steps[:, None], xp.where(axes.has_bound[:, None, None], most, np.inf)
    )


def joint_jeffreys(problem: Problem) -> list:
    """The Jeffreys priors, with their scopes, that can vanish at a bound."""
    return [
        (prior, scope)
        for prior, scope in problem.terms()
        if type(prior) is Jeffreys and (problem.layout.only(scope.names).size > 1 or prior.follows)
    ]


@compiled
def _along_axes(problem: Problem, here: Coordinates, base: Array, offsets: Array) -> Array:
    def at(entry: Array, offset: Array) -> Array:
        u = jnp.where(jnp.arange(base.size) == entry, offset, base)
        values = here(u)
        jeffreys = sum(prior.log_density(values, scope) for prior, scope in joint_jeffreys(problem))
        return jnp.stack(
            [problem.log_density(values) + here.log_jacobian(u), jeffreys + 0 * offset]
        )

    parts = problem.layout.split(np.arange(base.size)).values()
    chosen = np.concatenate([part[:: math.ceil(len(part) / _MOST_ENTRIES) or 1] for part in parts])
    some = offsets if len(chosen) == base.size else offsets[chosen]
    entries = jnp.broadcast_to(chosen[:, None, None], some.shape)
    results = map_points(lambda pair: at(*pair), (entries.ravel(), some.ravel()))
    results = results.T.reshape(2, *some.shape)
    if some is offsets:
        return results
    return jnp.full((2, *offsets.shape), np.nan, results.dtype).at[:, chosen].set(results)
