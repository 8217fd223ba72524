"""Families whose summaries need no quadrature."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import erfinv, logit, ndtri

from jaxbayes.core.precision import float_type
from jaxbayes.summaries.exact.beta import Beta
from jaxbayes.summaries.exact.grids import Law
from jaxbayes.summaries.exact.listed import Listed


class Form(NamedTuple):
    """A standard density with its mode at 0: symmetric about it, or else falling from it.

    Attributes:
        quantile: Of the masses below and above a point, of which the lesser is precise.
    """

    quantile: Callable[[Any, Any], Any]
    symmetric: bool = False
    upper: float = np.inf


def _symmetric(lower_tail: Callable[[Any], Any]) -> Form:
    def quantile(below: Any, above: Any) -> Any:
        return jnp.where(below < above, 1, -1) * lower_tail(jnp.where(below < above, below, above))

    return Form(quantile, symmetric=True)


def _falling(of_below: Callable[[Any], Any], of_above: Callable[[Any], Any]) -> Form:
    def quantile(below: Any, above: Any) -> Any:
        first = below < above
        return jnp.where(first, of_below(jnp.where(first, below, 0.5)), of_above(above))

    return Form(quantile)


def _cauchy(q: Any) -> Any:
    return -jnp.sin(np.pi * (0.5 - q)) / jnp.sin(np.pi * q)


_FORMS = {
    dist.Normal: _symmetric(ndtri),
    dist.Cauchy: _symmetric(_cauchy),
    dist.Laplace: _symmetric(lambda q: jnp.log(2 * q)),
    dist.Logistic: _symmetric(logit),
    dist.Exponential: _falling(lambda q: -jnp.log1p(-q), lambda q: -jnp.log(q)),
    dist.HalfNormal: _falling(lambda q: 2**0.5 * erfinv(q), lambda q: -ndtri(q / 2)),
    dist.HalfCauchy: _falling(lambda q: jnp.tan(np.pi * q / 2), lambda q: -_cauchy(q / 2)),
    dist.Uniform: Form(lambda below, above: below, upper=1.0),
    dist.Delta: Form(lambda below, above: 0 * below, upper=0.0),
}


def find(d: Any, summary: str) -> Callable[[Any], Law] | None:
    """What makes the law of `d`, if its family has formulas for this summary."""
    if type(d) in _FORMS:
        return functools.partial(Standard, _FORMS[type(d)])
    if type(d) in (dist.CategoricalProbs, dist.CategoricalLogits):
        return Listed
    if type(d) in (dist.Gamma, dist.Chi2):
        return Beta.of_gamma
    # The region of a U-shaped Beta has two pieces.
    if type(d) in (dist.Beta, dist.BetaProportion) and summary != "region":
        return Beta.of_beta
    return None


class Standard(Law):
    """A `Form`, shifted and scaled."""

    def __init__(self, form: Form, d: Any) -> None:
        if isinstance(d, dist.Uniform):
            loc, scale = d.low, d.high - d.low
        elif isinstance(d, dist.Delta):
            loc, scale = d.v, 1.0
        else:
            loc, scale = getattr(d, "loc", 0.0), 1 / d.rate if hasattr(d, "rate") else d.scale
        self.form, self.shape, self.proper = form, d.batch_shape, scale > 0
        self.loc, self.scale = (
            jnp.broadcast_to(jnp.asarray(x, float_type()), self.shape) for x in (loc, scale)
        )
        self.lower = -np.inf if form.symmetric else self.loc
        self.upper = getattr(d, "high", self.loc + form.upper)

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        below, above = jnp.where(upper_tail, 1 - q, q), jnp.where(upper_tail, q, 1 - q)
        z = self.form.quantile(*(jnp.where((q > 0) & (q < 1), m, 0.5) for m in (below, above)))
        x = self.loc + self.scale * z
        return jnp.where(below == 0, self.lower, jnp.where(above == 0, self.upper, x))

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        if self.form.symmetric:
            radius = self.scale * self.form.quantile((1 + prob) / 2, (1 - prob) / 2)
            return jnp.stack([self.loc - radius, self.loc + radius]), True
        return jnp.stack([self.loc, self.icdf(prob, False)]), True

    def mode(self) -> Any:
        """The origin of the form."""
        return self.loc
