"""Look at the point where a search ended: its curvature, its derivatives, and whether it is a mode."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbayes.core import linalg
from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import epsilon
from jaxbayes.core.status import Finding, Status, doubt, fault
from jaxbayes.inference.peaks import pressed, reached
from jaxbayes.inference.rounding import rounding_findings
from jaxbayes.inference.search import Peak
from jaxbayes.inference.target import start_of
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem


class Optimum(NamedTuple):
    """A mode's entries and height, with derivatives, and a factor of their covariance."""

    coordinates: Coordinates
    entries: Array
    height: Array
    factor: Array
    at_bound: Array
    findings: list[Finding]


class Curvature(NamedTuple):
    """A stationary point `z` of a whitened log-density, and minus the Hessian there."""

    z: Array
    height: Array
    matrix: Array
    regular: Array
    """Whether the Hessian in the free entries agrees with the curvature over a sigma."""
    stationary: Array
    softest: Array
    """The projector on directions that have no curvature."""


def curvature_at(log_density: Callable[[Array], Array], free: Array) -> Curvature:
    """Examine z = 0, where a search found a maximum over the `free` entries."""
    size, both = len(free), free & free[:, None]
    log_density = jax.jit(log_density)

    def solve(linear: Callable[[Array], Array], y: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(y), y)

    def residual(z: Array) -> Array:
        return jnp.where(free, -jax.grad(log_density)(z), z)

    z = lax.custom_root(residual, jnp.zeros(size), lambda _, z: z, solve)
    (height, gradient), (_, hessian) = jax.vmap(
        lambda v: jax.jvp(jax.value_and_grad(log_density), (z,), (v,)), out_axes=(None, 0)
    )(jnp.eye(size))
    matrix = -(hessian + hessian.T) / 2
    inner = jnp.nan_to_num(jnp.where(both, lax.stop_gradient(matrix), jnp.eye(size)))
    values, vectors = linalg.eigh(inner)
    soft = values < 0.01
    regular = ~jnp.any(soft) & jnp.all(values < 1e4)
    stationary = jnp.linalg.norm(jnp.where(free, gradient, 0)) < 30 * epsilon() ** 0.4
    return Curvature(z, height, matrix, regular, stationary, (vectors * soft) @ vectors.T)


def without_derivative(x: Array, condition: Array) -> Array:
    """`x`, whose derivative is NaN under `condition`, because it would be wrong."""

    @jax.custom_jvp
    def guard(x: Array, factor: Array) -> Array:
        return x

    guard.defjvps(lambda tangent, _, x, factor: tangent * factor, None)
    return guard(x, jnp.where(condition, jnp.nan, 1).astype(x.dtype))


def examine(problem: Problem, mode: Peak, wide: Peak) -> Optimum:
    """Take the mode that `find_mode` returned, and the peak in `u` that came with it."""
    start = start_of(problem)
    here, size = start.at(mode.anchor), len(mode.anchor)
    bound = reached(mode, start.axes)
    free = jnp.isnan(bound)

    def in_entries(peak: Peak) -> Array:
        slopes = jnp.exp(lax.stop_gradient(start.axes).at(peak.anchor).log_slope(0 * peak.anchor))
        return slopes[:, None] * peak.frame

    # A basis in which free entries are whitened, and each one on a bound moves alone.
    fallback = jnp.where(jnp.all(free), in_entries(mode), in_entries(wide))
    alone = jnp.diag(jnp.where(free, 0, linalg.row_norms(fallback)))
    basis = linalg.triangular(jnp.hstack([jnp.where(free[:, None], in_entries(mode), 0), alone]))
    carried = jnp.where(free, 0, bound - lax.stop_gradient(bound))

    def log_density(z: Array) -> Array:
        return problem.log_density(here.values(mode.anchor + carried + basis @ z))

    top = curvature_at(log_density, free)
    smooth = top.regular & top.stationary
    entries = jnp.where(free, mode.anchor + basis @ top.z, bound)
    # On a bound the curvature may vanish, or diverge with the density. At a kink it says nothing.
    # The posterior's own width then stands in.
    spike = mode.pinned & (jnp.abs(mode.gradient) > 0.01)
    root = jnp.linalg.cholesky(top.matrix)
    curved = top.regular & ~jnp.any(spike) & (jnp.min(jnp.diagonal(lax.stop_gradient(root))) > 1e-3)
    exact = (
        basis
        @ linalg.invert_triangular(
            jnp.linalg.cholesky(jnp.where(curved, top.matrix, jnp.eye(size)))
        ).T
    )
    unbounded = ~curved & ~jnp.all(free) & ~wide.is_summit
    if_unbounded = jnp.where(free[:, None], in_entries(mode), jnp.where(jnp.eye(size), jnp.inf, 0))
    factor = jnp.where(curved, exact, jnp.where(unbounded, if_unbounded, fallback))
    tie = 0 * (top.height - lax.stop_gradient(top.height))
    factor += without_derivative(tie, ~curved)
    entries += without_derivative(tie, ~smooth)

    findings = [
        *rounding_findings(problem, here, mode.frame, free & (pressed(mode, start.axes) == 0)),
        *lax.stop_gradient(verdict(problem, start, mode, top, basis, free)),
    ]
    return Optimum(here, entries, top.height, factor, ~free, findings)


def verdict(
    problem: Problem, start: Coordinates, mode: Peak, top: Curvature, basis: Array, free: Array
) -> list[Finding]:
    """Tell a mode from a slope that runs to infinity, a ridge, a wall and an unfinished search."""
    problem, start, basis = lax.stop_gradient((problem, start, basis))
    axes, labels = start.axes.at(mode.anchor), problem.layout.labels
    what = "posterior" if problem.priors else "likelihood"
    running = free & (pressed(mode, axes) != 0)

    def doubtful() -> tuple[Array, Array, Array]:
        # The way that the search came, within the directions that have no curvature.
        came = linalg.invert_triangular(basis) @ jnp.where(free, mode.anchor - start.axes.anchor, 0)
        direction = top.softest @ came
        probes = jnp.array([4.0, 1.0, -1.0])[:, None] * (basis @ direction)
        outwards = jnp.diag(axes(jnp.where(jnp.isinf(axes.upper), 8.0, -8.0)) - mode.anchor)
        heights = map_rows(
            lambda move: problem.log_density(start.values(mode.anchor + move)),
            jnp.concatenate([probes, outwards]),
        )
        level = heights > mode.height - 1e-3 - 100 * epsilon() * jnp.abs(mode.height)
        involved = jnp.abs(basis @ direction) / linalg.row_norms(basis)
        runs = level[0] & level[1] & ~level[2] & (involved > 0.3 * jnp.max(involved))
        one_sided = jnp.isinf(axes.lower) != jnp.isinf(axes.upper)
        away = jnp.abs(axes.inverse(start.axes.anchor)) > 3
        runs |= (
            free & one_sided & level[3:] & away & (running | (linalg.row_norms(mode.frame) > 30))
        )
        unseen = _unseen(problem, start, mode, top, basis) & ~top.regular
        return runs, unseen & free, jnp.where(one_sided, jnp.diagonal(outwards), probes[1])

    runs, unseen, heading = doubtful()
    kink = mode.finished & ~mode.walled & (mode.smoothed < 1.5)
    found = top.stationary | kink
    infinite = (
        f"The estimate of $names runs to infinity ($limit): the {what} keeps rising that way, as "
        "when a predictor separates the data. Give it a bound or a prior; Jeffreys' often cures it."
    )
    return [
        fault(
            Status.INVALID_INPUT,
            mode.height == -jnp.inf,
            f"The gradient of the {what} is NaN or infinite at the start. Check the inputs for "
            "NaN, and the likelihood for a root or a logarithm of 0.",
        ),
        fault(Status.NOT_CONVERGED, runs, infinite, labels=labels, limit=heading * jnp.inf),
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
            (~found & ~mode.walled)
            * (
                jnp.arange(len(free))
                == jnp.argmax(jnp.abs(mode.newton) / linalg.row_norms(mode.frame))
            ),
            "The fit has not converged, least of all in $names. Try a better start, more `starts`, "
            "or another optimizer; under jit, x64.",
            labels=labels,
        ),
    ]


def _unseen(
    problem: Problem, start: Coordinates, mode: Peak, top: Curvature, basis: Array
) -> Array:
    """The entries of a direction without curvature that is a ridge, not a kink."""
    assert problem.likelihood is not None
    blocks = problem.likelihood.blocks

    def numbers(entries: Array) -> Array:
        leaves = jax.tree.leaves([block.distribution for block in blocks(start.values(entries))])
        return jnp.concatenate([jnp.ravel(x).astype(entries.dtype) for x in leaves])

    # Either the distributions don't change along it, or the search found it ever wider.
    jacobian = jnp.nan_to_num(jax.jacfwd(numbers)(mode.anchor).T, posinf=0, neginf=0)
    jacobian /= linalg.row_scales(jacobian)[:, None]
    jacobian /= linalg.row_scales(jacobian.T)
    inflation = linalg.row_norms(basis) * linalg.row_norms(linalg.invert_triangular(basis).T)
    return linalg.dependent_rows(jacobian) | (inflation > 0.1 * epsilon() ** -0.5)
