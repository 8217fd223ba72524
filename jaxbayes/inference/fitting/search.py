"""Find a peak of a log-density, and its shape, from a rough start in any units.

Each round measures the curvature by differences of the gradient one sigma either side, whitens the
coordinates with it, and takes a few steps of L-BFGS. Differences, unlike the Hessian, see a kink,
and spare a Jeffreys prior its third derivatives.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbayes.core.control import as_program, choose, cond, constant, while_loop
from jaxbayes.core.precision import Array, epsilon, xp
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.inference.fitting import descent
from jaxbayes.inference.fitting.descent import Point
from jaxbayes.inference.fitting.rounds import LONGEST, Peak, State, judge, take_survey
from jaxbayes.inference.target import loss_of
from jaxbayes.modeling.coordinates import Axes, Coordinates
from jaxbayes.modeling.problem import Problem

_ROUNDS = 100
ROUGH = 0.05
"""In sigmas: near enough to the top for a posterior that is only centred there."""


def precise() -> float:
    """In sigmas: as near to the top as the precision allows."""
    return 1e-9 if epsilon() < 1e-10 else 3e-4


def no_gradient(peak: Peak) -> Finding:
    message = (
        "The gradient of the log-density is NaN or infinite at the start. Check the inputs for "
        "NaN, and the likelihood and prior for a root or a logarithm of 0 or less, even on the "
        "side of a `where` that isn't taken."
    )
    return fault(Status.INVALID_INPUT, peak.height == -np.inf, message)


def searcher(problem: Problem, start: Coordinates, optimizer: Any = None) -> Callable[..., Peak]:
    """Return `climb(peak, jacobian, tolerance, frozen)`, which carries on from `peak`.

    With `jacobian` 0 it finds the mode in the user's parameters, and with 1 that of `u`. It stops
    within `tolerance` sigmas of the top. Entries marked `frozen` stay where they are. Nothing here
    carries a derivative.
    """
    problem, start = constant((problem, start))
    axes, loss = start.axes, loss_of(problem, start)
    low, high = _floors(axes)

    def climb(first: Peak, jacobian: Any, tolerance: Any, frozen: Any = np.False_) -> Peak:
        def one_round(before: State) -> State:
            here = axes.at(before.next_anchor)

            def at(u: Array) -> Point:
                value, gradient = loss(u, here.anchor, jacobian)
                return Point(u, value, xp.where(frozen, 0, gradient))

            touching = xp.where(here.anchor <= low, -1, xp.where(here.anchor >= high, 1, 0))
            survey = take_survey(at, before.peak, here, touching, frozen)
            state, kick = judge(before, survey, tolerance, axes.has_bound)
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
            # A kick or a leap isn't checked, and may have left the support or fallen off a cliff.
            slack = 2 + 100 * epsilon() * xp.abs(before.peak.height)
            fell = (peak.height < before.peak.height - slack) & (before.rounds > 0)
            back = before._replace(
                peak=before.peak._replace(finished=peak.height == -np.inf),
                rounds=state.rounds,
                next_anchor=before.peak.anchor,
            )
            return choose(fell, back, state)

        def going(state: State) -> Array:
            return ~state.peak.finished & (state.rounds < _ROUNDS)

        return while_loop(going, one_round, State.at(first)).peak

    return climb


def _floors(axes: Axes) -> tuple[Array, Array]:
    """How near to each bound a search goes: far beyond any rough start, short of any overflow."""
    wide = epsilon() < 1e-10

    def floor(edge: Array) -> Array:
        gap = xp.abs(axes.anchor - edge)
        closest = 1e-55 * gap if wide else xp.clip(1e-22, 1e-16 * gap, 1e-9 * gap)
        return xp.where(xp.isinf(edge), edge, edge + xp.sign(axes.anchor - edge) * closest)

    low, high = axes.inner(64 if wide else 4)
    return floor(low), floor(high)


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
        return LONGEST / xp.max(xp.where(axes.has_bound, xp.abs(basis @ direction), 0))

    def by_lbfgs() -> tuple[Point, Array]:
        return descent.lbfgs(evaluate, reach, origin, steps, tolerance / 2)

    def by_optimizer() -> tuple[Point, Array]:
        # It may hold a line search, which has to trace the loss.
        return as_program(lambda origin: descent.follow(optimizer, evaluate, origin), origin)

    origin = Point(0 * kick, centre.loss, centre.gradient @ basis)
    if optimizer is None:
        point, taken = by_lbfgs()
    else:
        # Most optimizers never settle on the top, so the last sigma is always left to L-BFGS.
        far = (xp.linalg.norm(origin.gradient) > 1) & (steps > 0)
        point, taken = cond(far, by_optimizer, by_lbfgs)
    return basis @ (point.z + kick * xp.minimum(0.3, reach(kick) / 16) * (taken == 0)), taken
