"""Closed forms for scalar families with a location and a scale, or whose logarithm has them."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.densities.special import trigamma_rest
from jaxbayes.core.linalg import divide
from jaxbayes.information.families.terms import Family, Term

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


FAMILIES: dict[type, Family] = {
    dist.Cauchy: _location_scale(1 / 2, 1 / 2),
    dist.Laplace: _location_scale(1, 1),
    dist.Logistic: _location_scale(1 / 3, (3 + math.pi**2) / 9),
    dist.Gumbel: _location_scale(1, _GUMBEL_SPREAD**2, -_GUMBEL_SHIFT),
    dist.HalfNormal: _location_scale(0, 2),
    dist.HalfCauchy: _location_scale(0, 1 / 2),
    dist.Weibull: Family(_weibull),
    dist.StudentT: Family(_student),
}
