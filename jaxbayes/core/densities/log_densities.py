"""Log-densities that are right where numpyro's are not.

numpyro's have a wrong derivative at a logit of 0, give NaN for no counts at a rate of 0, clamp
probabilities, cancel badly at large counts, and check the support only if a setting is on.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln

from jaxbayes.core.densities.compounds import COMPOUNDS
from jaxbayes.core.densities.scalars import named
from jaxbayes.core.densities.special import smooth_log_beta, smooth_log_peak
from jaxbayes.core.linalg import divide
from jaxbayes.core.precision import float_type
from jaxbayes.core.supports import contains

NEGATIVE_BINOMIALS = named(
    "GammaPoisson", "NegativeBinomial2", "NegativeBinomialProbs", "NegativeBinomialLogits"
)


def log_density(d: Any, value: Array) -> Array:
    """The log-density of each event: -inf outside the support, or if `d` is invalid there."""
    return jnp.where(in_support(d, value) & is_valid(d), log_prob(d, value), -jnp.inf)


def log_prob(d: Any, value: Array) -> Array:
    """The log-density of each event that lies in the support."""
    value = jnp.asarray(value, float_type())
    if type(d) in COMPOUNDS:
        return COMPOUNDS[type(d)](d, value, log_prob)
    stable = _STABLE.get(type(d))
    return d.log_prob(value) if stable is None else stable(d, value)


def in_support(d: Any, value: Array) -> Array:
    """Whether each event is possible."""
    if getattr(d, "lists_events", False):
        events = jnp.moveaxis(value, -1, 0)
        return jnp.all(jnp.isnan(events) | contains(d.support, events), 0)
    return contains(d.support, value)


def is_valid(d: Any) -> Array:
    """Whether the distribution's own arguments are in range, for each event."""
    valid = jnp.ones((), bool)
    for name, constraint in d.arg_constraints.items():
        # Matrices that aren't positive definite give NaN by themselves, at no extra cost.
        if vars(d).get(name) is None or dist.constraints.is_dependent(constraint):
            continue
        if constraint.event_dim < 2 and constraint is not dist.constraints.real:
            inside = contains(constraint, vars(d)[name])
            valid &= inside if inside.ndim <= len(d.batch_shape) else jnp.all(inside)
    return valid


def _times(count: Array, logarithm: Array) -> Array:
    """count × logarithm, where no counts of an impossible outcome give 0."""
    return count * jnp.where(count == 0, 0, logarithm)


def _times_log(count: Array, p: Array) -> Array:
    return count * jnp.log(jnp.where(count == 0, 1, p))


def _normal(d: dist.Normal, x: Array) -> Array:
    return -(divide(x - d.loc, d.scale) ** 2) / 2 - jnp.log(d.scale) - math.log(2 * math.pi) / 2


@jax.custom_jvp
def _poisson_ratio(rate: Array, count: Array) -> Array:
    """log p(count | rate) - log p(count | count), whose terms don't cancel at large counts."""
    safe = jnp.where(count == 0, 1, count)
    ratio, excess = rate / safe, (rate - count) / safe
    rounding = jnp.where(jnp.abs(excess) < 0.5, (ratio - 1 - excess) / ratio, 0)
    return _times(count, jnp.log(ratio) - rounding) - (rate - count)


_poisson_ratio.defjvps(
    lambda d, _, rate, count: d * (divide(count, jnp.where(count == 0, 1, rate)) - 1),
    lambda d, _, rate, count: (
        d * jnp.log(divide(*(jnp.where(count == 0, 1, x) for x in (rate, count))))
    ),
)


def _smooth_poisson(rate: Any, count: Array) -> Array:
    rate = jnp.asarray(rate, count.dtype)
    return _poisson_ratio(*jnp.broadcast_arrays(rate, count)) + smooth_log_peak(count)


def _negative_binomial(d: dist.GammaPoisson, k: Array) -> Array:
    # As a ratio of Poisson terms, none of which cancels (Loader 2000).
    size = jnp.asarray(d.concentration, k.dtype)
    total, odds = size + k, divide(jnp.ones_like(size), d.rate)
    share = divide(total, 1 + odds)
    terms = _smooth_poisson(share, size) + _smooth_poisson(share * odds, k)
    return terms - smooth_log_peak(total) - jnp.log1p(k / size)


def _beta_binomial(d: dist.BetaBinomial, k: Array) -> Array:
    a, b, rest = d.concentration1, d.concentration0, d.total_count - k
    # Each pair of gamma functions has arguments that stay close as the counts grow.
    terms = smooth_log_beta(a + b, d.total_count + 1) + jnp.log(a + b + d.total_count)
    return terms - sum(smooth_log_beta(c, n + 1) + jnp.log(c + n) for c, n in ((a, k), (b, rest)))


def _beta_negative_binomial(d: Any, k: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    orders = -smooth_log_beta(d.n, k + 1) - jnp.log(d.n + k)
    return orders + smooth_log_beta(a + k, b + d.n) - smooth_log_beta(a, b)


def _trials(d: Any, successes: Array) -> Array:
    failures = getattr(d, "total_count", 1) - successes
    if isinstance(d, dist.BernoulliLogits | dist.BinomialLogits):
        log_p, log_q = jax.nn.log_sigmoid(d.logits), jax.nn.log_sigmoid(-d.logits)
        return _times(successes, log_p) + _times(failures, log_q)
    return _times_log(successes, d.probs) + failures * jnp.log1p(
        -jnp.where(failures == 0, 0, d.probs)
    )


def _bernoulli_logits(d: dist.BernoulliLogits, x: Array) -> Array:
    return jax.nn.log_sigmoid((2 * x - 1) * d.logits)


def _binomial(d: Any, k: Array) -> Array:
    n = jnp.asarray(d.total_count, k.dtype)
    return _trials(d, k) - (smooth_log_beta(k + 1, n - k + 1) + jnp.log1p(n))


def _outcomes(d: Any, counts: Array) -> Array:
    if isinstance(d, dist.CategoricalLogits | dist.MultinomialLogits):
        return jnp.sum(_times(counts, jax.nn.log_softmax(d.logits)), -1)
    return jnp.sum(_times_log(counts, d.probs), -1)


def _categorical(d: Any, x: Array) -> Array:
    outcomes = (d.logits if isinstance(d, dist.CategoricalLogits) else d.probs).shape[-1]
    return _outcomes(d, (x[..., None] == jnp.arange(outcomes)).astype(x.dtype))


def _multinomial(d: Any, counts: Array) -> Array:
    orders = gammaln(jnp.sum(counts, -1) + 1) - jnp.sum(gammaln(counts + 1), -1)
    return _outcomes(d, counts) + orders


def _gamma(d: dist.Gamma, x: Array) -> Array:
    shape, scaled = d.concentration, d.rate * x
    power = (shape - 1) * jnp.log(jnp.where((x == 0) & (shape == 1), 1, scaled))
    return power - scaled + jnp.log(d.rate) - gammaln(shape)


def _beta(d: dist.Beta, x: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    log_x = jnp.log(jnp.where((x == 0) & (a == 1), 1, x))
    log_rest = jnp.log1p(-jnp.where((x == 1) & (b == 1), 0, x))
    return (a - 1) * log_x + (b - 1) * log_rest - smooth_log_beta(a, b)


def _student(d: dist.StudentT, x: Array) -> Array:
    spread = jnp.log1p(divide(x - d.loc, d.scale) ** 2 / d.df)
    normaliser = smooth_log_beta(d.df / 2, 0.5) + jnp.log(d.df) / 2 + jnp.log(d.scale)
    return -(d.df + 1) / 2 * spread - normaliser


def _kumaraswamy(d: dist.Kumaraswamy, x: Array) -> Array:
    a, b = d.concentration1, d.concentration0
    return (a - 1) * jnp.log(x) + (b - 1) * jnp.log(-jnp.expm1(a * jnp.log(x))) + jnp.log(a * b)


def _power_law(d: dist.DoublyTruncatedPowerLaw, x: Array) -> Array:
    # The normaliser holds sinh(y) / y, whose series takes over near an index of -1.
    span, middle = jnp.log(divide(d.high, d.low)), (jnp.log(d.high) + jnp.log(d.low)) / 2
    y = (d.alpha + 1) * span / 2
    small = jnp.abs(y) < 0.1
    size, square = jnp.where(small, 1, jnp.abs(y)), jnp.where(small, y, 0) ** 2
    series = square * (1 / 6 - square * (1 / 180 - square * (1 / 2835 - square / 37800)))
    log_sinhc = jnp.where(small, series, size + jnp.log(-jnp.expm1(-2 * size) / (2 * size)))
    return d.alpha * (jnp.log(x) - middle) - middle - jnp.log(span) - log_sinhc


_STABLE: dict[type, Callable[[Any, Array], Array]] = {
    dist.Normal: _normal,
    dist.Poisson: lambda d, count: _smooth_poisson(d.rate, count),
    dist.BernoulliProbs: _trials,
    dist.BernoulliLogits: _bernoulli_logits,
    dist.BinomialProbs: _binomial,
    dist.BinomialLogits: _binomial,
    dist.CategoricalProbs: _categorical,
    dist.CategoricalLogits: _categorical,
    dist.OrderedLogistic: _categorical,
    dist.MultinomialProbs: _multinomial,
    dist.MultinomialLogits: _multinomial,
    dist.Gamma: _gamma,
    dist.Chi2: _gamma,
    dist.Beta: _beta,
    dist.BetaProportion: _beta,
    dist.BetaBinomial: _beta_binomial,
    dist.StudentT: _student,
    dist.Kumaraswamy: _kumaraswamy,
    dist.DoublyTruncatedPowerLaw: _power_law,
    **dict.fromkeys(NEGATIVE_BINOMIALS, _negative_binomial),
    **dict.fromkeys(named("BetaNegativeBinomial"), _beta_negative_binomial),
}
