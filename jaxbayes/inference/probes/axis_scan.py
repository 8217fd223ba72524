"""Look along each axis from a posterior's peak, far beyond where its mass seems to lie.

That shows a tail that never falls, one too heavy for a moment, a second peak, and a Jeffreys
prior that vanishes at a bound.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import cond, constant, fetch
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.posterior import MARGIN
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.jeffreys_priors import Jeffreys
from jaxbayes.modeling.problem import Problem

SIDES = np.array([-1, 1], np.int8)
_RUNGS = 18
_NEGLIGIBLE = 40.0
"""A log-density this far below the peak's holds no mass that could show in a result."""
_UNTHINKABLE = 100.0
"""A plateau this far below, such as that beside a strong line, is not worth a warning."""
_ALLOWED = 12.5
"""A log-likelihood this close to its maximum is within five sigma."""


class Tails(NamedTuple):
    """For each entry and side: the tail's exponent, and its log mass per e-fold of distance."""

    exponent: Array
    level: Array

    @property
    def for_moments(self) -> Array:
        """The exponents, where a remote plateau counts as cut off."""
        cut_off = (self.exponent <= MARGIN) & (self.level <= -_NEGLIGIBLE)
        return xp.where(cut_off, np.inf, self.exponent)


def heavier(a: Tails, b: Tails) -> Tails:
    """For each entry and side, whichever tail falls more slowly."""
    first = (a.for_moments < b.for_moments) | (a.for_moments == b.for_moments) & (
        a.exponent < b.exponent
    )
    return Tails(*(xp.where(first, x, y) for x, y in zip(a, b, strict=True)))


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
    bound = xp.stack([axes.lower, axes.upper], 1)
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
    tails = _tails(levels, folds)
    falls = ~(jeffreys[..., -2] > jeffreys[..., -3] - 0.1 * folds[..., 0]) & ~xp.isnan(
        jeffreys[..., -2]
    )
    vanishes = falls & xp.isfinite(xp.stack([axes.lower, axes.upper], 1))
    rungs = xp.nan_to_num(heights[..., :-3], nan=-np.inf, neginf=-np.inf)
    return Scan(xp.max(top), offsets[..., :-3], rungs, tails, vanishes, top + xp.max(rungs, (1, 2)))


def _tails(levels: Array, folds: Array) -> Tails:
    """Read a tail from three probes. The outermost may be lost to overflow or rounding."""
    slopes = -xp.diff(levels) / xp.diff(folds)
    kept = xp.isfinite(levels[..., 2]) | (levels[..., 2] == np.inf)
    exponent = xp.where(kept, xp.max(slopes, -1), slopes[..., 0])
    exponent = xp.where(xp.isnan(exponent) | (folds[..., 0] < 1), np.inf, exponent)
    level = xp.where(kept, levels[..., 2], levels[..., 1])
    # A moment that is lacking only because of such a remote tail is given all the same.
    remote = (level + 2 * folds[..., 2] < -10 * _NEGLIGIBLE) & (exponent > MARGIN)
    return Tails(xp.where(remote, np.inf, exponent), level)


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


def _joint_jeffreys(problem: Problem) -> list:
    return [
        (prior, scope)
        for prior, scope in problem.terms()
        if type(prior) is Jeffreys and (problem.layout.only(scope.names).size > 1 or prior.follows)
    ]


@jax.jit
def _along_axes(problem: Problem, here: Coordinates, base: Array, offsets: Array) -> Array:
    def at(entry: Array, offset: Array) -> Array:
        u = jnp.where(jnp.arange(base.size) == entry, offset, base)
        values = here(u)
        jeffreys = sum(
            prior.log_density(values, scope) for prior, scope in _joint_jeffreys(problem)
        )
        return jnp.stack(
            [problem.log_density(values) + here.log_jacobian(u), jeffreys + 0 * offset]
        )

    entries = jnp.broadcast_to(jnp.arange(base.size)[:, None, None], offsets.shape)
    results = map_points(lambda pair: at(*pair), (entries.ravel(), offsets.ravel()))
    return results.T.reshape(2, *offsets.shape)


def improper_findings(problem: Problem, axes: Axes, tails: Tails) -> list[Finding]:
    """The fault of a tail that never falls, or a doubt if it lies far below the peak."""
    endless = (tails.exponent <= MARGIN) & (tails.level > -_UNTHINKABLE)
    suspect = cond(
        xp.any(endless),
        lambda: fetch(_lacks_proper_prior(constant(problem))),
        lambda: endless[:, 0],
    )
    cause = "The posterior is improper: its integral diverges as $names goes to $limit"
    cure = "Give it a bound there, or a prior that falls faster; or add data that constrain it."
    remote = "though so far below the peak that any sensible bound would give this same result"
    faults, doubts, labels = [], [], problem.layout.labels
    for side, limit in enumerate([axes.lower, axes.upper]):
        found = endless[:, side] & suspect
        matters = found & (tails.level[:, side] > -_NEGLIGIBLE)
        faults.append(
            fault(Status.IMPROPER, matters, f"{cause}. {cure}", labels=labels, limit=limit)
        )
        doubts.append(
            doubt(Status.IMPROPER, found, f"{cause}, {remote}. {cure}", labels=labels, limit=limit)
        )
    return faults + doubts


@jax.jit
def _lacks_proper_prior(problem: Problem) -> Array:
    """A proper prior may be flat for longer than the probes reach, and still fall in the end.

    numpyro's transforms to a simplex or a matrix saturate, so those aren't judged either.
    """
    proper = {k: prior.log_mass(scope)[1] for prior, scope in problem.terms() for k in scope.names}
    proper |= {k: True for k, param in problem.params.items() if param.structure is not None}
    return ~jnp.concatenate([jnp.full(s.size, proper[s.name]) for s in problem.layout.slots])


def trap_findings(
    problem: Problem, here: Coordinates, frame: Array, vanishes: Array
) -> list[Finding]:
    """The doubt about a joint Jeffreys prior that rules out a bound which the data allow."""
    if not _joint_jeffreys(problem) or frame.ndim < 2:
        return []
    problem, here = constant((problem, here))
    bounds = xp.stack([here.axes.lower, here.axes.upper], 1).ravel()
    allowed = cond(
        xp.any(vanishes),
        lambda: fetch(_allowed_at_bounds(problem, here, frame, vanishes.ravel())),
        lambda: vanishes.ravel(),
    )
    message = (
        "The joint Jeffreys prior vanishes where $names is $bound, and the data allow that value. "
        "So the posterior avoids it whatever the data say, and can 'detect' a signal that is "
        "absent. Use jb.priors.independence_jeffreys, or a prior of your own."
    )
    labels = [label for label in problem.layout.labels for _ in SIDES]
    return [doubt(Status.PRIOR_VANISHES, allowed, message, labels=labels, bound=bounds)]


@jax.jit
def _allowed_at_bounds(problem: Problem, here: Coordinates, frame: Array, vanishes: Array) -> Array:
    """Walk to each bound, with the other entries making up for the move, or staying put."""
    axes = here.axes
    spread = jnp.exp(axes.log_slope(0 * axes.anchor))[:, None] * frame
    low, high = (axes(side * deepest(axes)[:, i] / 2) for i, side in enumerate(SIDES))
    way = jnp.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 1, 1, 1, 1])[:, None]
    others = jnp.array([0, 0.05, 0.1, 0.2, 0.35, 0.5, 0, 0.5, 1, 1.5])[:, None]

    def allowed(place: Array) -> Array:
        entry = place // 2
        move = jnp.where(place % 2, high, low)[entry] - axes.anchor[entry]
        row = spread[entry] / linalg.row_norms(spread)[entry]
        follow = spread @ row * (move / (spread[entry] @ row))
        moves = jnp.where(jnp.arange(len(follow)) == entry, way, others) * follow
        points = jnp.clip(axes.anchor + moves, low, high)
        heights = map_points(lambda x: problem.log_likelihood(here.values(x)), points)
        return jnp.nanmax(heights[-4:]) > jnp.nanmax(heights) - _ALLOWED

    def if_needed(place: Array) -> Array:
        return jax.lax.cond(vanishes[place], allowed, lambda _: False, place)

    return jax.lax.map(if_needed, jnp.arange(vanishes.size))
