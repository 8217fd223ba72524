"""One round of a search: survey the curvature about a point, whiten by it, and judge the point."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, each
from jaxbayes.core.precision import Array, epsilon, xp
from jaxbayes.inference.fitting.descent import Point
from jaxbayes.modeling.coordinates import Axes

LONGEST = 8.0
"""The longest step in a log or logit coordinate. More may land on the plateau by a bound."""


class Peak(NamedTuple):
    """Where a search ended.

    Attributes:
        anchor: The entries (see `Coordinates`) at the peak.
        frame: Columns that span one sigma in `u`: the covariance is frame @ frameᵀ.
        height: The log-density there.
        gradient: Its gradient in `u`.
        smoothed: The length of that gradient, averaged over a sigma and in units of sigma.
        pinned: Which entries are as close to a bound as the search goes, and pressed against it.
        walled: Whether the density is zero within a sigma, at an edge that is no bound.
        settled: Whether the frame had stopped changing.
        finished: Whether the search stopped for lack of anything to gain.
        is_summit: Whether it is a peak with a width, not a slope that runs on or a ridge.
        stranded: Whether an entry is stuck beside a bound that repels it.
        steps: The optimizer's steps.
    """

    anchor: Array
    frame: Array
    height: Array
    gradient: Array
    smoothed: Array
    pinned: Array
    walled: Array
    settled: Array
    finished: Array
    is_summit: Array
    stranded: Array
    steps: Array

    @property
    def newton(self) -> Array:
        """The step in `u` to the top of the local parabola."""
        return self.frame @ (self.frame.T @ xp.where(self.pinned, 0, self.gradient))

    @property
    def drift(self) -> Array:
        """Each entry's own Newton step. It vanishes at a peak, but stays near 1 on an asymptote.

        A log coordinate has one towards its bound, where the gradient in `u` fades like eᵘ.
        """
        return self.gradient * linalg.row_norms(self.frame) ** 2


class State(NamedTuple):
    peak: Peak
    rounds: Any
    stalls: Array
    """Rounds since the last gain."""
    failures: Array
    """Those among them in which the optimizer tried to move."""
    best_height: Array
    best_slope: Array
    damping: Array
    last_growth: Array
    waited: Array
    next_anchor: Array

    @classmethod
    def at(cls, peak: Peak) -> "State":
        none, zero = np.int32(0), xp.zeros((), peak.anchor.dtype)
        records = zero - np.inf, zero + np.inf
        return cls(peak, 0, none, none, *records, zero + 1, zero, np.True_, peak.anchor)


def unexplored(anchor: Array) -> Peak:
    """The start of a search. Its first differences are short, and its frame grows as needed."""
    anchor, no, zero = constant(anchor), np.False_, xp.zeros((), anchor.dtype)
    frame = 3 * epsilon() ** 0.5 * xp.eye(anchor.size, dtype=anchor.dtype)
    flags = xp.zeros(anchor.shape, bool)
    return Peak(
        anchor, frame, zero - xp.inf, 0 * anchor, zero, flags, no, no, no, no, no, np.int32(0)
    )


class Survey(NamedTuple):
    centre: Point
    curvature: Array
    mean_gradient: Array
    pinned: Array
    walled: Array
    fading: Array
    """Which entries are so near a bound that the loss is straight in their distance from it."""


def take_survey(
    at: Callable[[Array], Point], peak: Peak, here: Axes, touching: Array, frozen: Any
) -> Survey:
    """The curvature of the loss in the present frame."""
    bounded, size = here.has_bound, len(here.anchor)
    held = (touching != 0) | frozen
    basis = xp.where(held[:, None], 0, peak.frame)
    # Far from the top the gradient is so large that a sigma's change in it is lost in rounding.
    length = xp.maximum(1, epsilon() ** 0.5 * xp.linalg.norm(peak.gradient @ basis))
    lengths = xp.minimum(length, 0.5 / xp.max(xp.where(bounded[:, None], xp.abs(basis), 0), 0))
    probes = (basis * lengths).T
    # Beside a bound the frame is lost in rounding, so one more probe moves such entries inwards.
    near = bounded & ~held & (linalg.row_norms(peak.frame) > 10)
    nudge = xp.where(near, here.inward / 2, 0)[None].astype(probes.dtype)
    points = each(at, xp.concatenate([0 * nudge, probes, -probes, nudge]))
    centre, nudged = (jax.tree.map(lambda x, i=i: x[i], points) for i in (0, -1))
    points = jax.tree.map(lambda x: x[:-1], points)
    straight = xp.abs(nudged.gradient / centre.gradient - np.exp(0.5)) < 0.2
    fading = near & straight & (xp.abs(centre.gradient) < 1e-3)
    valid = xp.isfinite(points.loss[1:]).reshape(2, size)
    changes = ((points.gradient[1:] - centre.gradient) @ basis).reshape(2, size, size)
    changes = xp.where(valid[..., None], changes, 0)
    rows = (changes[0] - changes[1]) / (lengths * xp.maximum(valid.sum(0), 1))[:, None]
    rows += xp.diag(xp.where(valid.any(0), 0, 1e4 / lengths**2))
    # Of the two estimates of each cross term, that from the longer probe has less rounding.
    share = 1 / (1 + (lengths / lengths[:, None]) ** 2)
    curvature = share * rows + (share * rows).T
    # The ridge keeps a step in a log coordinate short where the loss is straight.
    ridge = xp.where(held, 1, xp.where(bounded, xp.abs(centre.gradient) / LONGEST, 0))
    curvature += peak.frame.T @ (ridge[:, None] * peak.frame)
    mean_gradient = centre.gradient @ basis + changes.mean((0, 1))
    pinned = touching * centre.gradient < 0
    return Survey(centre, curvature, mean_gradient, pinned, ~valid.all(), fading)


def judge(state: State, survey: Survey, tolerance: Any, bounded: Array) -> tuple[State, Array]:
    """Whiten by the survey, and decide whether to stop. Also return a way off a saddle."""
    peak, height, gradient = state.peak, -survey.centre.loss, -survey.centre.gradient
    diagonal = xp.sqrt(xp.abs(xp.diagonal(survey.curvature)))
    scales = xp.where(diagonal > 0, xp.maximum(diagonal, epsilon() ** 0.5), 1)
    values, vectors = linalg.eigh(survey.curvature / scales / scales[:, None])
    sizes = xp.maximum(xp.abs(values), max(1e-6, 100 * epsilon()))

    # Beside a steep wall, long and short probes alternate. Damping lets them meet.
    growth = -xp.sum(xp.log(scales) + xp.log(sizes) / 2)
    swinging = (growth * state.last_growth < 0) & (state.stalls > 0)
    damping = xp.where(state.stalls > 0, state.damping / (1 + swinging), 1)
    change = (vectors * sizes ** (-damping / 2)) @ vectors.T / scales[:, None] ** damping
    frame = peak.frame @ change
    usable = xp.max(xp.abs(frame)) < float(np.finfo(frame.dtype).max) ** 0.45
    frame = xp.where(usable, frame, peak.frame).astype(peak.frame.dtype)
    settled = usable & (xp.max(xp.abs(change - xp.eye(len(change)))) < 0.5)

    slope = xp.linalg.norm(xp.where(survey.pinned, 0, gradient) @ frame)
    higher = height - state.best_height > 1e-12 + 16 * epsilon() * xp.abs(height)
    stalls = xp.where(higher | (slope < state.best_slope / 2) & settled, 0, state.stalls + 1)
    failures = xp.where(stalls == 0, 0, state.failures + ~state.waited)
    # Probes that straddle a wall can feign a saddle, so only a few fruitless kicks are given.
    saddle = (xp.min(values) < -0.01) & (failures < 4)
    finished = settled & ~saddle & ((slope < tolerance) | (failures >= 2))
    finished |= (stalls >= 24) | (height == -xp.inf) & (state.rounds == 0)
    # Probes that proved far too long say little. Measure again before moving.
    waited = (xp.max(scales) > 30) & ((state.rounds < 6) | ~state.waited)
    peak = peak._replace(
        frame=frame,
        height=height,
        gradient=gradient,
        smoothed=xp.linalg.norm(survey.mean_gradient @ change),
        pinned=survey.pinned,
        walled=survey.walled,
        settled=settled,
        finished=finished,
    )
    sigma = linalg.row_norms(frame)
    drifting = bounded & ((xp.abs(peak.drift) > 0.5) & (sigma > 5) | (sigma > 100))
    level = (slope < 0.2) | (peak.smoothed < 1.5)
    peak = peak._replace(is_summit=finished & settled & level & ~xp.any(drifting | peak.pinned))
    best_height = xp.maximum(height, state.best_height)
    best_slope = xp.where(
        higher, slope, xp.where(settled, xp.minimum(slope, state.best_slope), state.best_slope)
    )
    state = State(
        peak,
        state.rounds + 1,
        stalls,
        failures,
        best_height,
        best_slope,
        damping,
        growth,
        waited,
        state.next_anchor,
    )
    return state, (saddle * vectors[:, xp.argmin(values)]).astype(frame.dtype)
