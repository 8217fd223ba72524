"""The information of overdispersed counts."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbayes.core.densities.log_densities import NEGATIVE_BINOMIALS
from jaxbayes.core.linalg import divide
from jaxbayes.information.families.terms import Family, Term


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


FAMILIES = dict.fromkeys(NEGATIVE_BINOMIALS, Family(_negative_binomial))
