"""Tell a fit's mode from a slope to infinity, a ridge, a wall and an unfinished search."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.control import cond, constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import epsilon, xp
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.fitting.optimum import Optimum
from jaxbayes.inference.fitting.rounds import Peak
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.prior_kinds import Flat, PowerLaw
from jaxbayes.modeling.problem import Problem


def fit_findings(
    problem: Problem, start: Coordinates, mode: Peak, optimum: Optimum, free: Array
) -> list[Finding]:
    """What is wrong with a fit, causes first."""
    problem, start, optimum = constant((problem, start, optimum))
    top, labels, sigma = optimum.top, problem.layout.labels, linalg.row_norms(mode.frame)
    slots = problem.layout.slots
    what = "posterior" if problem.priors else "likelihood"
    loose = free & start.axes.has_bound & (sigma > 30)
    diagnosis: Any = cond(
        ~top.regular | xp.any(loose | ~free),
        lambda: fetch(_diagnose(problem, start, mode, optimum, free, loose)),
        lambda: (0 * sigma, xp.zeros_like(free), np.False_, xp.zeros_like(free)),
    )
    heading, unseen, landed, coarse = diagnosis
    # At a kink the gradient doesn't vanish, but its mean over a sigma nearly does.
    found = top.stationary | mode.finished & ~mode.walled & (mode.smoothed < 1.5)
    found &= ~mode.stranded
    structured = np.repeat([s.name in start.structures for s in slots], [s.size for s in slots])
    worst = xp.arange(len(free)) == xp.argmax(xp.abs(mode.newton) / sigma)
    return [
        doubt(
            Status.INACCURATE,
            coarse,
            "Floats near $names are spaced wider than a tenth of its uncertainty. Use x64, or "
            "subtract an offset such as an epoch.",
            labels=labels,
        ),
        fault(
            Status.NOT_CONVERGED,
            (heading != 0) & ~structured,
            f"The estimate of $names runs to infinity ($limit): the {what} keeps rising that way, "
            "as when a predictor separates the data. Give it a bound or a prior; Jeffreys' often "
            "cures it. If the model is sound, the search was lost: start nearer to the answer.",
            labels=labels,
            limit=heading * np.inf,
        ),
        fault(
            Status.SINGULAR,
            unseen & ~landed & xp.all(heading == 0),
            f"The {what} has no single maximum: the data can't see some combination of $names. "
            "Fix one of them, give it a proper prior, or write the model in the combination that "
            "matters. If the model is sound, it may change in steps that have no gradient, or the "
            "search was lost: start nearer to the answer.",
            labels=labels,
        ),
        doubt(
            Status.INACCURATE,
            (heading != 0) & structured,
            "The fit ended on the edge of a parameter's support, at $names: a probability of 0, "
            "a tie in an ordered vector, or a singular matrix. Its errors there mean little.",
            labels=labels,
        ),
        doubt(
            Status.SINGULAR,
            unseen & xp.all(heading == 0),
            "The fit ended on a bound, such as an amplitude of 0, where the data can't see $names: "
            "that value and its error mean nothing. If you expect a signal, start nearer to it.",
            labels=labels,
        ),
        doubt(
            Status.NOT_CONVERGED,
            ~found & mode.walled,
            f"The fit stopped at an edge where the {what} drops to zero or its gradient is NaN, "
            "so it may not be the maximum, and its errors mean little. If `model.log_posterior` is "
            "finite beyond that edge, mend the gradient. If not, declare it as a Param's bound.",
        ),
        doubt(
            Status.NOT_CONVERGED,
            ~found & ~mode.walled & worst,
            "The fit has not converged, least of all in $names. Try a better start, more `starts`, "
            "or another optimizer; under jit, x64.",
            labels=labels,
        ),
    ]


@compiled
def _diagnose(
    problem: Problem, start: Coordinates, mode: Peak, optimum: Optimum, free: Array, loose: Array
) -> tuple[Array, Array, Array, Array]:
    """Each entry's way to infinity, the unseen ones, if on a bound, and the coarse ones."""
    basis, slots = optimum.basis, problem.layout.slots
    inverse = linalg.invert_triangular(basis)
    heading = _way_to_infinity(problem, start, mode, optimum, free, loose)

    # Along a ridge the distributions don't change, or the search found it ever wider.
    inflation = linalg.row_norms(basis) * linalg.row_norms(inverse.T)
    wide = ~optimum.top.regular & (inflation > 0.1 * epsilon() ** -0.5)
    # Where the curvature looks sound, it may be a prior's, which then fixes what the data don't.
    weak = {k: isinstance(p, Flat | PowerLaw) for p, scope in problem.terms() for k in scope.names}
    weak_entries = np.repeat([weak.get(s.name, True) for s in slots], [s.size for s in slots])
    suspect = ~optimum.top.regular | jnp.any(loose) | weak_entries
    idle, inert = _has_no_effect(problem, start, optimum.entries, mode.anchor, free)
    # A search may slide along a ridge, such as a b = 1, to a bound that the ridge never meets.
    on, near = (problem.log_likelihood(start.values(x)) for x in (optimum.entries, mode.anchor))
    landed = ~jnp.all(free) & ~(jnp.isfinite(on) & (on < near - 1))
    unseen = idle & suspect | free & wide | ~free & ~landed
    return jnp.where(inert, 0, heading), unseen, landed, _too_coarse(problem, start)


def _way_to_infinity(
    problem: Problem, start: Coordinates, mode: Peak, optimum: Optimum, free: Array, loose: Array
) -> Array:
    """-1 or 1 for each entry that can go on for ever that way with no loss of height, else 0."""
    axes, basis = start.axes.at(mode.anchor), optimum.basis
    # Look both ways along the path that the search came by: its part within the directions that
    # have no curvature, and the whole of it. Also look outwards along each log coordinate.
    whole = linalg.invert_triangular(basis) @ (free * (mode.anchor - start.axes.anchor))
    paths = jnp.stack([optimum.top.softest @ whole, whole])
    paths = paths @ basis.T * jnp.maximum(1, 3 / linalg.row_norms(paths))[:, None]
    side = jnp.where(jnp.isinf(axes.upper), 1, -1).astype(basis.dtype)
    moves = [jnp.outer(jnp.array([1, 4, -1, -4]), path) for path in paths]
    moves.append(jnp.diag(axes(8 * side) - mode.anchor))
    heights = map_rows(
        lambda move: problem.log_density(start.values(mode.anchor + move)), jnp.concatenate(moves)
    )
    level = heights > mode.height - 1e-3 - 100 * epsilon() * jnp.abs(mode.height)
    forth, back = level[:8].reshape(2, 2, 2).all(-1).T
    which = jnp.where(forth[0] | back[0], 0, 1)
    onward = jnp.where(back[which], -paths[which], paths[which])
    involved = jnp.abs(onward) / linalg.row_norms(basis)
    together = (forth != back)[which] & (involved > 0.3 * jnp.max(involved))
    together &= jnp.isinf(jnp.where(onward > 0, axes.upper, axes.lower))
    came_far = side * axes.inverse(start.axes.anchor) < -3
    alone = loose & jnp.isinf(axes.upper - axes.lower) & level[8:] & came_far
    return jnp.where(alone, side, together * jnp.sign(onward))


def _too_coarse(problem: Problem, start: Coordinates) -> Array:
    """Which entries bend the likelihood within one float of the start. A lost search can't tell."""
    anchor = start.axes.anchor
    steps = jnp.diag(jnp.spacing(anchor))
    points = anchor + jnp.concatenate([0 * steps[:1], steps, -steps])
    heights = map_rows(lambda x: problem.log_likelihood(start.values(x)), points)
    bend = jnp.abs(heights[1:].reshape(2, -1).sum(0) - 2 * heights[0])
    return jnp.isfinite(bend) & (bend > 0.01 + 100 * epsilon() * jnp.abs(heights[0]))


def _has_no_effect(
    problem: Problem, start: Coordinates, entries: Array, nearby: Array, free: Array
) -> tuple[Array, Array]:
    """Which entries take part in a combination that leaves every distribution as it is.

    Also which have no effect by themselves. Where a derivative doesn't exist on a bound, that at
    the point `nearby` stands in.
    """
    assert problem.likelihood is not None
    blocks = problem.likelihood.blocks

    def numbers(entries: Array) -> Array:
        leaves = jax.tree.leaves([block.distribution for block in blocks(start.values(entries))])
        return jnp.concatenate([jnp.ravel(x).astype(entries.dtype) for x in leaves])

    exact, near = jax.vmap(jax.jacfwd(numbers))(jnp.stack([entries, nearby]))
    jacobian = jnp.where(jnp.isfinite(exact), exact, near).T
    jacobian = jnp.where(free[:, None] & jnp.isfinite(jacobian), jacobian, 0)
    jacobian /= linalg.row_scales(jacobian)[:, None]
    # On a bound a derivative may vanish by itself, so each entry is moved back to its start too.
    moved = jnp.where(jnp.eye(len(free), dtype=bool), start.axes.anchor, entries)
    unmoved = map_rows(lambda x: jnp.all(numbers(x) == numbers(entries)), moved)
    unmoved &= entries != start.axes.anchor
    dependent = linalg.dependent_rows(jacobian / linalg.row_scales(jacobian.T))
    return unmoved | free & dependent, unmoved
