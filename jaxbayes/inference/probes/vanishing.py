"""Whether a joint Jeffreys prior rules out a bound, such as no signal, that the data allow."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import cond, constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_points
from jaxbayes.core.precision import xp
from jaxbayes.core.status import Finding, Status, doubt
from jaxbayes.inference.probes.axis_scan import SIDES, deepest, joint_jeffreys
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

_ALLOWED = 12.5
"""A log-likelihood this close to its maximum is within five sigma."""


def vanishing_findings(
    problem: Problem, here: Coordinates, frame: Array, vanishes: Array
) -> list[Finding]:
    """The doubt about a joint Jeffreys prior that rules out a bound which the data allow."""
    if not joint_jeffreys(problem) or frame.ndim < 2:
        return []
    problem, here = constant((problem, here))
    bounds = here.axes.limits.ravel()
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


@compiled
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
