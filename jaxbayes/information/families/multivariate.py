"""Closed forms for vectors and matrices."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxbayes.core.densities.scalars import named
from jaxbayes.core.densities.special import trigamma_excess
from jaxbayes.information.families.location_scale import student_size
from jaxbayes.information.families.terms import Family, Term

_SYMMETRIC = {"covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix"}
_INVERSE_WISHART = named("InverseWishartCholesky")


def _solve(lower: Array, columns: Array) -> Array:
    if lower.size == lower.shape[-1] ** 2:  # one solve serves every draw
        stacked = jnp.moveaxis(columns, -2, 0)
        lower = lower.reshape(lower.shape[-2:])
        solved = solve_triangular(lower, stacked.reshape(len(lower), -1), lower=True)
        return jnp.moveaxis(solved.reshape(stacked.shape), 0, -2)
    batch = jnp.broadcast_shapes(lower.shape[:-2], columns.shape[:-2])
    lower, columns = (jnp.broadcast_to(x, batch + x.shape[-2:]) for x in (lower, columns))
    return solve_triangular(lower, columns, lower=True)


def _shift(d: Any, t: Any) -> Array:
    """The whitened change of the location, as a column."""
    shift = jnp.broadcast_to(t.loc, t.loc.shape[:-1] + d.event_shape)
    return _solve(d.scale_tril, shift[..., None])


def _stretch(d: Any, t: Any, name: str = "scale_tril") -> tuple[Array, Array, Array]:
    """L⁻¹ dΣ L⁻ᵀ as its traceless part and its trace, and whether dΣ leaves the family."""
    half = _solve(getattr(d, name), getattr(t, name))
    leaves = jnp.any(jnp.triu(getattr(t, name), 1) != 0)
    for change in (getattr(t, key) for key in vars(t).keys() & _SYMMETRIC):
        leaves |= jnp.max(jnp.abs(change - change.mT)) > 1e-3 * jnp.max(jnp.abs(change))
    size, trace = half.shape[-1], 2 * jnp.trace(half, axis1=-2, axis2=-1)
    return half + half.mT - _matrices(trace) * jnp.eye(size) / size, trace, leaves


def _matrices(x: Any) -> Array:
    return jnp.asarray(x)[..., None, None]


def _normal(d: Any, t: Any, varies: Any) -> list[Term]:
    terms = [Term(_shift(d, t), 2)] if varies.loc else []
    if varies.scale_tril:
        shear, trace, leaves = _stretch(d, t)
        terms.append(Term(shear / 2**0.5, 2, leaves_family=leaves))
        terms.append(Term(trace / (2 * shear.shape[-1]) ** 0.5))
    return terms


def _cross_normal(truth: Any, d: Any) -> Array:
    spread = _solve(d.scale_tril, truth.scale_tril)
    return d.log_prob(truth.mean) - jnp.sum(spread**2, (-2, -1)) / 2


def _student(d: Any, t: Any, varies: Any) -> list[Term]:
    (size,) = d.event_shape
    root = _matrices(jnp.sqrt((d.df + size) / (d.df + size + 2)))
    terms, trace = [Term(root * _shift(d, t), 2)], jnp.zeros(())
    if varies.scale_tril:
        shear, trace, leaves = _stretch(d, t)
        terms.append(Term(root * shear / 2**0.5, 2, leaves_family=leaves))
    return terms + student_size(d.df, size, trace, t.df, varies)


def _matrix_normal(d: Any, t: Any, varies: Any) -> list[Term]:
    rows, columns = d.event_shape
    shift = _solve(d.scale_tril_column, _solve(d.scale_tril_row, t.loc).mT)
    terms, growth = [Term(shift, 2)], jnp.zeros(())
    for name, size, copies in (
        ("scale_tril_row", rows, columns),
        ("scale_tril_column", columns, rows),
    ):
        if getattr(varies, name):
            shear, trace, leaves = _stretch(d, t, name)
            terms.append(Term(shear * (copies / 2) ** 0.5, 2, leaves_family=leaves))
            growth += trace / size
    return [*terms, Term(growth * (rows * columns / 2) ** 0.5)]


def _low_rank_mean(d: Any, t: Any, _: Any) -> list[Term]:
    # vᵀ (1 + U Uᵀ)⁻¹ v is the least |v - U z|² + |z|², so no large matrix is formed.
    root = jnp.sqrt(d.cov_diag)[..., None]
    factor, shift = d.cov_factor / root, t.loc[..., None] / root
    inverse = _solve(d._capacitance_tril, jnp.eye(factor.shape[-1]))
    latent = inverse.mT @ (inverse @ (factor.mT @ shift))
    return [Term(shift - factor @ latent, 2), Term(latent, 2)]


def _wishart(d: Any, t: Any, varies: Any) -> list[Term]:
    df, size = jnp.asarray(d.concentration, float), d.event_shape[-1]
    shear, trace, leaves = _stretch(d, t)
    growth = (-trace if isinstance(d, _INVERSE_WISHART) else trace) / size + t.concentration / df
    terms = [
        Term(_matrices(jnp.sqrt(df / 2)) * shear, 2, leaves_family=leaves),
        Term(jnp.sqrt(df * size / 2) * growth),
    ]
    if varies.concentration:
        whole, less = df[..., None] / 2, np.arange(size) / 2
        rest = jnp.sum(trigamma_excess(whole - less) + less / whole / (whole - less), -1)
        terms.append(Term(jnp.sqrt(rest) / 2 * t.concentration))
    return terms


def _lkj(d: Any, t: Any, _: Any) -> list[Term]:
    # The variance of the log determinant, which is a sum of logs of independent beta variates.
    top = jnp.asarray(d.concentration, float)[..., None] + (d.dimension - 1) / 2
    less = np.arange(1, d.dimension) / 2
    parts = less / top / (top - less) + trigamma_excess(top - less) - trigamma_excess(top)
    return [Term(jnp.sqrt(parts.sum(-1)) * t.concentration)]


FAMILIES: dict[type, Family] = {
    dist.MultivariateNormal: Family(_normal, _cross_normal),
    dist.MultivariateStudentT: Family(_student),
    dist.MatrixNormal: Family(_matrix_normal),
    dist.LowRankMultivariateNormal: Family(_low_rank_mean),
    dist.LKJCholesky: Family(_lkj),
    **dict.fromkeys((dist.WishartCholesky, *_INVERSE_WISHART), Family(_wishart)),
}
