"""Tell a fit's mode from a slope to infinity, a ridge, a wall and an unfinished search."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import cond, constant, fetch
from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.optimum import Optimum
from jaxbayes.inference.search import Peak
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem


def fit_findings(
    problem: Problem, start: Coordinates, mode: Peak, optimum: Optimum, free: Array
) -> list[Finding]:
    """What is wrong with a fit, causes first."""
    problem, start, optimum = constant((problem, start, optimum))
    top, labels, sigma = optimum.top, problem.layout.labels, linalg.row_norms(mode.frame)
    what = "posterior" if problem.priors else "likelihood"
    loose = free & start.axes.has_bound & (sigma > 30)
    heading, unseen = cond(
        ~top.regular | xp.any(loose),
        lambda: fetch(_diagnose(problem, start, mode, optimum, free, loose)),
        lambda: (0 * sigma, xp.zeros_like(free)),
    )
    # At a kink the gradient doesn't vanish, but its mean over a sigma nearly does.
    found = top.stationary | mode.finished & ~mode.walled & (mode.smoothed < 1.5)
    worst = xp.arange(len(free)) == xp.argmax(xp.abs(mode.newton) / sigma)
    return [
        fault(
            Status.NOT_CONVERGED,
            heading != 0,
            f"The estimate of $names runs to infinity ($limit): the {what} keeps rising that way, "
            "as when a predictor separates the data. Give it a bound or a prior; Jeffreys' often "
            "cures it.",
            labels=labels,
            limit=heading * np.inf,
        ),
        fault(
            Status.SINGULAR,
            unseen,
            f"The {what} has no single maximum: the data can't see some combination of $names. "
            "Fix one of them, give it a proper prior, or write the model in the combination that "
            "matters.",
            labels=labels,
        ),
        doubt(
            Status.NOT_CONVERGED,
            ~found & mode.walled,
            f"The fit stopped at an edge where the {what} drops to zero, so it may not be the "
            "maximum, and its errors mean little. Declare that edge as a bound of the Param.",
        ),
        doubt(
            Status.NOT_CONVERGED,
            ~found & ~mode.walled & worst,
            "The fit has not converged, least of all in $names. Try a better start, more `starts`, "
            "or another optimizer; under jit, x64.",
            labels=labels,
        ),
    ]


@jax.jit
def _diagnose(
    problem: Problem, start: Coordinates, mode: Peak, optimum: Optimum, free: Array, loose: Array
) -> tuple[Array, Array]:
    """The direction in which each entry runs to infinity, if any, and the entries of a ridge."""
    axes, basis = start.axes.at(mode.anchor), optimum.basis
    inverse = linalg.invert_triangular(basis)
    # Carry on the way that the search came: within the directions that have no curvature, and
    # along each log coordinate.
    onward = basis @ optimum.top.softest @ inverse @ (free * (mode.anchor - start.axes.anchor))
    side = jnp.where(jnp.isinf(axes.upper), 1, -1).astype(basis.dtype)
    moves = [jnp.outer(jnp.array([4, 1, -1]), onward), jnp.diag(axes(8 * side) - mode.anchor)]
    heights = map_rows(
        lambda move: problem.log_density(start.values(mode.anchor + move)), jnp.concatenate(moves)
    )
    level = heights > mode.height - 1e-3 - 100 * epsilon() * jnp.abs(mode.height)
    involved = jnp.abs(onward) / linalg.row_norms(basis)
    together = level[0] & level[1] & ~level[2] & (involved > 0.3 * jnp.max(involved))
    came_far = side * axes.inverse(start.axes.anchor) < -3
    alone = loose & jnp.isinf(axes.upper - axes.lower) & level[3:] & came_far
    heading = jnp.where(alone, side, together * jnp.sign(onward))

    # Along a ridge the distributions don't change, or the search found it ever wider.
    inflation = linalg.row_norms(basis) * linalg.row_norms(inverse.T)
    wide = ~optimum.top.regular & (inflation > 0.1 * epsilon() ** -0.5)
    return heading, free & (_has_no_effect(problem, start, mode.anchor) | wide)


def _has_no_effect(problem: Problem, start: Coordinates, entries: Array) -> Array:
    """Which entries take part in a combination that leaves every distribution as it is."""
    assert problem.likelihood is not None
    blocks = problem.likelihood.blocks

    def numbers(entries: Array) -> Array:
        leaves = jax.tree.leaves([block.distribution for block in blocks(start.values(entries))])
        return jnp.concatenate([jnp.ravel(x).astype(entries.dtype) for x in leaves])

    jacobian = jnp.nan_to_num(jax.jacfwd(numbers)(entries).T, posinf=0, neginf=0)
    jacobian /= linalg.row_scales(jacobian)[:, None]
    return linalg.dependent_rows(jacobian / linalg.row_scales(jacobian.T))
