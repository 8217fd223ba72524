"""The curvature at the point where a search ended, and that point's derivatives."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbayes.core import linalg
from jaxbayes.core.control import constant, fetch
from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import epsilon, is_eager, xp
from jaxbayes.inference.fitting.rounds import Peak
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem


class Curvature(NamedTuple):
    """A maximum in whitened coordinates `z`.

    Attributes:
        z: Zero, with the derivatives of the maximum's place.
        height: The log-density there.
        matrix: Minus its Hessian.
        regular: Whether that agrees, in the free entries, with the curvature over a sigma.
        stationary: Whether the gradient in the free entries vanishes.
        softest: The projector on the free directions that have no curvature.
    """

    z: Array
    height: Array
    matrix: Array
    regular: Array
    stationary: Array
    softest: Array

    def factor(self, usable: Array) -> Array:
        """A factor of the covariance in `z`; the identity unless `usable`."""
        identity = xp.eye(len(self.z), dtype=self.z.dtype)
        lower = xp.linalg.cholesky(xp.where(usable, self.matrix, identity))
        return linalg.invert_triangular(lower).T

    def undefined_slope(self, condition: Array) -> Array:
        """Zero, whose derivative is NaN under `condition`: add it where one would be wrong."""
        if is_eager():
            return xp.zeros_like(self.height)
        return _poisoned(self.height, jnp.where(condition, jnp.nan, 0).astype(self.height.dtype))


@jax.custom_jvp
def _poisoned(x: Array, factor: Array) -> Array:
    return jnp.zeros_like(x)


_poisoned.defjvps(lambda tangent, _, x, factor: tangent * factor, None)


def curvature_at(
    problem: Problem, here: Coordinates, basis: Array, free: Array, *, in_u: bool
) -> Curvature:
    """Examine the anchor of `here`, where a search found a maximum over the `free` entries.

    A step `z` moves the entries by basis @ z, or `u` by that if `in_u`, which adds the Jacobian.
    """
    z, height, gradient, matrix = fetch(_derivatives(problem, here, basis, free, in_u))
    inner = xp.where(free & free[:, None], constant(matrix), xp.eye(len(z), dtype=z.dtype))
    values, vectors = linalg.eigh(inner)
    soft = values < xp.minimum(0.01, 100 * xp.abs(xp.min(values)) + epsilon() ** 0.5)
    regular = xp.all(values > 0.01) & xp.all(values < 1e4) & xp.isfinite(inner).all()
    stationary = xp.linalg.norm(xp.where(free, constant(gradient), 0)) < 30 * epsilon() ** 0.4
    return Curvature(z, height, matrix, regular, stationary, (vectors * soft) @ vectors.T)


def _second_order(
    problem: Problem, here: Coordinates, basis: Array, free: Array, in_u: bool
) -> tuple[Array, Array, Array, Array]:
    @jax.jit
    @jax.value_and_grad
    def log_density(z: Array) -> Array:
        if in_u:
            return problem.log_density(here(basis @ z)) + here.log_jacobian(basis @ z)
        return problem.log_density(here.values(here.axes.anchor + basis @ z))

    # The search carries no derivative. The implicit function theorem gives the mode its own.
    z = lax.custom_root(
        lambda z: jnp.where(free, -log_density(z)[1], z),
        jnp.zeros(len(free)),
        lambda _, z: z,
        lambda linear, y: jnp.linalg.solve(jax.jacfwd(linear)(y), y),
    )
    along = jax.vmap(lambda v: jax.jvp(log_density, (z,), (v,)), out_axes=(None, 0))
    (height, gradient), (_, hessian) = along(jnp.eye(len(free)))
    return z, height, gradient, -(hessian + hessian.T) / 2


_derivatives = compiled(_second_order, "in_u")


class Optimum(NamedTuple):
    """A mode's entries, a factor of their covariance, and how they were measured."""

    entries: Array
    factor: Array
    top: Curvature
    basis: Array


def optimum_at(
    problem: Problem, start: Coordinates, mode: Peak, wide: Peak, bound: Array
) -> Optimum:
    """Take what `find_mode` returned, and the bound that each entry ended on (NaN for none)."""
    free = xp.isnan(bound)

    def in_entries(peak: Peak) -> Array:
        slopes = xp.exp(constant(start.axes).at(peak.anchor).log_slope(0 * peak.anchor))
        return slopes[:, None] * peak.frame

    # A basis in which free entries are whitened, and each one on a bound moves alone.
    inner = xp.where(free[:, None], in_entries(mode), 0)
    width = xp.where(xp.all(free), inner, in_entries(wide))
    basis = linalg.triangular(xp.hstack([inner, xp.diag(~free * linalg.row_norms(width))]))
    here = start.at(mode.anchor + xp.where(free, 0, bound - constant(bound)))
    top = curvature_at(problem, here, basis, free, in_u=False)

    # On a bound the curvature may vanish, or diverge with the density. At a kink it says nothing.
    # The width of the whole peak then stands in.
    spike = xp.any(mode.pinned & (xp.abs(mode.gradient) > 0.01))
    definite = xp.min(linalg.eigh(constant(top.matrix))[0]) > 1e-6
    curved = top.regular & ~spike & definite & xp.isfinite(top.matrix).all()
    endless = inner + xp.diag(xp.where(free, 0, np.inf))
    width = xp.where(xp.all(free) | wide.is_summit, width, endless)
    factor = xp.where(curved, basis @ top.factor(curved), width) + top.undefined_slope(~curved)
    entries = xp.where(free, mode.anchor + basis @ top.z, bound)
    entries += top.undefined_slope(~(top.regular & top.stationary))
    return Optimum(entries, factor, top, basis)
