"""Find a peak of a log-density, and its shape, from a rough start in any units.

Each round measures the curvature by differences of the gradient one sigma either side, whitens the
coordinates with it, and takes a few steps of L-BFGS. Differences, unlike the Hessian, see a kink,
and spare a Jeffreys prior its third derivatives.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbayes.core import linalg
from jaxbayes.core.control import choose, cond, constant, each, specialize, while_loop
from jaxbayes.core.precision import Array, epsilon, xp
from jaxbayes.inference.fitting import descent
from jaxbayes.inference.fitting.descent import Point
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem

_ROUNDS = 100
_LONGEST = 8.0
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


class _State(NamedTuple):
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
    def at(cls, peak: Peak) -> "_State":
        none, zero = np.int32(0), xp.zeros((), peak.anchor.dtype)
        records = zero - np.inf, zero + np.inf
        return cls(peak, 0, none, none, *records, zero + 1, zero, np.True_, peak.anchor)


def unexplored(anchor: Array) -> Peak:
    """The start of a search. Its first differences are short, and its frame grows as needed."""
    no, zero = np.False_, xp.zeros((), anchor.dtype)
    frame = 3 * epsilon() ** 0.5 * xp.eye(anchor.size, dtype=anchor.dtype)
    flags = xp.zeros(anchor.shape, bool)
    return Peak(
        anchor, frame, zero - xp.inf, 0 * anchor, zero, flags, no, no, no, no, no, np.int32(0)
    )


def searcher(problem: Problem, start: Coordinates, optimizer: Any = None) -> Callable[..., Peak]:
    """Return `climb(peak, jacobian, tolerance, frozen)`, which carries on from `peak`.

    With `jacobian` 0 it finds the mode in the user's parameters, and with 1 that of `u`. It stops
    within `tolerance` sigmas of the top. Entries marked `frozen` stay where they are. Nothing here
    carries a derivative.
    """
    problem, start = constant((problem, start))
    axes = start.axes
    loss = specialize(
        _loss, (problem, start), xp.zeros(2 * axes.anchor.size + 1, axes.anchor.dtype)
    )
    # A density that is infinite at a bound is followed this far, and no further.
    closest = epsilon() ** 3.5 if epsilon() < 1e-10 else 1e-9
    low, high = axes.inner(64 if epsilon() < 1e-10 else 4)
    low = xp.where(xp.isinf(low), low, low + closest * (axes.anchor - low))
    high = xp.where(xp.isinf(high), high, high - closest * (high - axes.anchor))

    def climb(first: Peak, jacobian: Any, tolerance: Any, frozen: Any = np.False_) -> Peak:
        weight = xp.full(1, jacobian, first.anchor.dtype)

        def one_round(before: _State) -> _State:
            here = axes.at(before.next_anchor)

            def at(u: Array) -> Point:
                result = loss(xp.concatenate([u, here.anchor, weight]).astype(weight.dtype))
                return Point(u, result[0], xp.where(frozen, 0, result[1:]))

            touching = xp.where(here.anchor <= low, -1, xp.where(here.anchor >= high, 1, 0))
            survey = _survey(at, before.peak, here, touching, frozen)
            state, kick = _judge(before, survey, tolerance, axes.has_bound)
            peak = state.peak._replace(anchor=here.anchor)
            leap = _off_the_plateau(peak, here, axes.anchor, survey.fading | (touching != 0))
            lands = survey.fading & (here.inward * peak.gradient < 0)
            stranded = xp.any(leap != 0)
            leap *= state.failures < 4
            peak = peak._replace(
                finished=peak.finished & ~xp.any(lands | (leap != 0)), stranded=stranded
            )

            resting = peak.finished | state.waited
            basis = xp.where((peak.pinned | frozen)[:, None], 0, peak.frame)
            steps = xp.where(resting, 0, 6 + 3 * state.rounds)
            u, taken = _descend(optimizer, at, survey.centre, basis, axes, kick, steps, tolerance)
            anchor = xp.clip(here(u + leap), low, high)
            anchor = xp.where(lands, xp.where(here.inward > 0, low, high), anchor)
            anchor = xp.where(
                xp.isfinite(anchor) & ~frozen & (~resting | lands | (leap != 0)),
                anchor,
                here.anchor,
            )
            state = state._replace(peak=peak._replace(steps=peak.steps + taken), next_anchor=anchor)
            # A kick or a leap isn't checked, and may have left the support.
            lost = (peak.height == -np.inf) & (before.rounds > 0)
            return choose(lost, before._replace(peak=before.peak._replace(finished=lost)), state)

        def going(state: _State) -> Array:
            return ~state.peak.finished & (state.rounds < _ROUNDS)

        return while_loop(going, one_round, _State.at(first)).peak

    return climb


def _loss(fixed: tuple[Problem, Coordinates], arguments: Array) -> Array:
    """The loss and its gradient, from `u`, the anchor and the Jacobian's weight.

    Arguments and results are one vector each, because each array costs an eager call microseconds.
    """
    problem, start = fixed
    u, anchor = arguments[:-1].reshape(2, -1)
    here = start.at(anchor)
    value, gradient = jax.value_and_grad(
        lambda u: problem.log_density(here(u)) + arguments[-1] * here.log_jacobian(u)
    )(u)
    result = -xp.append(value, gradient)
    return xp.where(
        xp.isfinite(result).all(), result, np.r_[np.inf, np.zeros(u.size)].astype(u.dtype)
    )


def _off_the_plateau(peak: Peak, here: Axes, start: Array, stuck: Array) -> Array:
    """A leap inwards, for each entry that is `stuck` beside a bound which repels it.

    It goes to where the gradient, c eᵘ, is large enough to follow, but not past the start.
    """
    repelled = stuck & (here.inward * peak.gradient > 0)
    leap = xp.minimum(-xp.log(xp.abs(peak.gradient)) - 6, here.inward * here.inverse(start))
    return xp.where(repelled & (leap > 1), here.inward * leap, 0)


def _descend(
    optimizer: Any,
    at: Callable[[Array], Point],
    centre: Point,
    basis: Array,
    axes: Axes,
    kick: Array,
    steps: Array,
    tolerance: Any,
) -> tuple[Array, Array]:
    """The `u` that an optimizer reaches in the span of `basis`, or else a kick does; its steps."""

    def evaluate(z: Array) -> Point:
        point = at(basis @ z)
        return Point(z, point.loss, point.gradient @ basis)

    def reach(direction: Array) -> Array:
        return _LONGEST / xp.max(xp.where(axes.has_bound, xp.abs(basis @ direction), 0))

    def by_lbfgs() -> tuple[Point, Array]:
        return descent.lbfgs(evaluate, reach, origin, steps, tolerance / 2)

    origin = Point(0 * kick, centre.loss, centre.gradient @ basis)
    if optimizer is None:
        point, taken = by_lbfgs()
    else:
        # Most optimizers never settle on the top, so the last sigma is always left to L-BFGS.
        far = (xp.linalg.norm(origin.gradient) > 1) & (steps > 0)
        point, taken = cond(far, lambda: descent.follow(optimizer, evaluate, origin), by_lbfgs)
    return basis @ (point.z + kick * xp.minimum(0.3, reach(kick) / 16) * (taken == 0)), taken


class _Survey(NamedTuple):
    centre: Point
    curvature: Array
    mean_gradient: Array
    pinned: Array
    walled: Array
    fading: Array
    """Which entries are so near a bound that the loss is straight in their distance from it."""


def _survey(
    at: Callable[[Array], Point], peak: Peak, here: Axes, touching: Array, frozen: Any
) -> _Survey:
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
    ridge = xp.where(held, 1, xp.where(bounded, xp.abs(centre.gradient) / _LONGEST, 0))
    curvature += peak.frame.T @ (ridge[:, None] * peak.frame)
    mean_gradient = centre.gradient @ basis + changes.mean((0, 1))
    pinned = touching * centre.gradient < 0
    return _Survey(centre, curvature, mean_gradient, pinned, ~valid.all(), fading)


def _judge(state: _State, survey: _Survey, tolerance: Any, bounded: Array) -> tuple[_State, Array]:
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
    state = _State(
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
