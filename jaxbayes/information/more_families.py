"""Closed forms for scalar families outside the common exponential ones."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.densities.log_densities import NEGATIVE_BINOMIALS
from jaxbayes.core.densities.special import trigamma_rest
from jaxbayes.core.linalg import divide
from jaxbayes.information.families import Family, Term, over_root

_GUMBEL_SHIFT, _GUMBEL_SPREAD = 1 - np.euler_gamma, math.pi / math.sqrt(6)


def _location_scale(location: float, scale: float, shift: float = 0.0) -> Family:
    """The information [[a, a c], [a c, a c² + b]] / scale², for the arguments a, b and c."""

    def whiten(d: Any, t: Any, varies: Any) -> list[Term]:
        stretch = divide(t.scale, d.scale)
        terms = [Term(math.sqrt(scale) * stretch)] if varies.scale else []
        if location:
            terms.append(Term(math.sqrt(location) * (divide(t.loc, d.scale) + shift * stretch)))
        return terms

    return Family(whiten)


def _weibull(d: Any, t: Any, _: Any) -> list[Term]:
    # Minus its logarithm has Gumbel's distribution.
    stretch = t.concentration / d.concentration
    shift = d.concentration * divide(t.scale, d.scale) - _GUMBEL_SHIFT * stretch
    return [Term(shift), Term(_GUMBEL_SPREAD * stretch)]


def student_size(df: Array, size: int, trace: Array, change: Array, varies: Any) -> list[Term]:
    """The terms of a t distribution's overall scale and degrees of freedom.

    `trace` is the change of the log determinant of its scale matrix, in `size` dimensions.
    Lange, Little and Taylor (1989), J. Am. Stat. Assoc. 84, 881.
    """
    total = df + size
    weight = df / (2 * size * (total + 2))
    terms = [Term(jnp.sqrt(weight) * (trace - 2 * size * change / (df * total)))]
    if varies.df:
        rest = (size / df / total) ** 2 / 2 + (trigamma_rest(df / 2) - trigamma_rest(total / 2)) / 4
        terms.append(Term(jnp.sqrt(rest) * change))
    return terms


def _student(d: Any, t: Any, varies: Any) -> list[Term]:
    terms = [Term(jnp.sqrt((d.df + 1) / (d.df + 3)) * divide(t.loc, d.scale))]
    if varies.scale or varies.df:
        terms += student_size(d.df, 1, 2 * divide(t.scale, d.scale), t.df, varies)
    return terms


def _geometric(d: Any, t: Any, _: Any) -> list[Term]:
    if isinstance(d, dist.GeometricLogits):
        return [Term(t.logits * jnp.exp(jax.nn.log_sigmoid(-d.logits) / 2))]
    return [over_root(divide(t.probs, d.probs), 1 - d.probs)]


def _negative_binomial(d: Any, t: Any, varies: Any) -> list[Term]:
    # The mean and the size are orthogonal.
    size, rate = jnp.broadcast_arrays(jnp.asarray(d.concentration, float), d.rate)
    growth = t.concentration / size - divide(t.rate, rate)
    terms = [Term(jnp.sqrt(size / (1 + rate)) * growth)]
    if varies.concentration:
        terms.append(Term(_size_root_information(size, rate) * t.concentration))
    return terms


def _size_root_information(size: Array, rate: Array) -> Array:
    """The root of Σ q^k B(k, size) / k over k ≥ 2, with q = 1 / (1 + rate) (Fisher 1941).

    The sum is ∫ exp(-size t) (-log(1 - q u) - q u) / u dt, with u = 1 - exp(-t). That integrand is
    positive, and bends at t = log(1 + 1 / rate), where the rule is cut.
    """
    size, rate = size[..., None], rate[..., None]
    r, bend = jax.lax.stop_gradient((size, jnp.log1p(1 / rate)))
    cut, unit = jnp.minimum(jnp.maximum(bend, 1), 8 / r), jnp.minimum(1, 1 / r)
    nodes, weights = np.polynomial.legendre.leggauss(32)
    step = (jnp.log(40 / (r * unit)) + 3.3) / 47
    s = -3.3 + step * np.arange(48)
    far = unit * jnp.exp(s - jnp.exp(-s))
    t = jnp.concatenate([cut * (1 + nodes) / 2, cut + far], -1)
    dt = jnp.concatenate([cut * weights / 2, step * far * (1 + jnp.exp(-s))], -1)

    q, u = 1 / (1 + rate), -jnp.expm1(-t)
    small = q * u < 0.25
    y = jnp.where(small, 1, q * u)
    direct = (-jnp.log(q * (rate + jnp.exp(-t))) - y) / y**2
    # -log(1 - y) = 2 artanh(z), whose series converges fast.
    z = q * u / (2 - q * u)
    odd = sum(z ** (2 * k) / (2 * k + 3) for k in range(8))
    series = (1 + z) / 2 + z * (1 + z) ** 2 * odd / 2
    integral = jnp.sum(dt * jnp.exp(-size * t) * u * jnp.where(small, series, direct), -1)
    return q[..., 0] * jnp.sqrt(integral)


MORE_FAMILIES: dict[type, Family] = {
    dist.Cauchy: _location_scale(1 / 2, 1 / 2),
    dist.Laplace: _location_scale(1, 1),
    dist.Logistic: _location_scale(1 / 3, (3 + math.pi**2) / 9),
    dist.Gumbel: _location_scale(1, _GUMBEL_SPREAD**2, -_GUMBEL_SHIFT),
    dist.HalfNormal: _location_scale(0, 2),
    dist.HalfCauchy: _location_scale(0, 1 / 2),
    dist.Weibull: Family(_weibull),
    dist.StudentT: Family(_student),
    dist.GeometricProbs: Family(_geometric),
    dist.GeometricLogits: Family(_geometric),
    **dict.fromkeys(NEGATIVE_BINOMIALS, Family(_negative_binomial)),
}
