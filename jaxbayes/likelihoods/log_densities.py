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

from jaxbayes.core.linalg import divide
from jaxbayes.core.precision import float_type
from jaxbayes.core.supports import contains


def log_density(d: Any, value: Array) -> Array:
    """The log-density of each event: -inf outside the support, or if `d` is invalid there."""
    return jnp.where(in_support(d, value) & is_valid(d), log_prob(d, value), -jnp.inf)


def log_prob(d: Any, value: Array) -> Array:
    """The log-density of each event that lies in the support."""
    value = jnp.asarray(value, float_type())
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
    lambda d, _, rate, count: d * jnp.where(count == 0, 0, jnp.log(rate / jnp.maximum(count, 1))),
)


def _poisson(d: dist.Poisson, count: Array) -> Array:
    large = jnp.maximum(count, 30)
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * large**2)) / large**2) / large**2) / large
    stirling = -jnp.log(2 * math.pi * large) / 2 - series
    peak = jnp.where(count > 30, stirling, _times_log(count, count) - count - gammaln(count + 1))
    return _poisson_ratio(*jnp.broadcast_arrays(jnp.asarray(d.rate, count.dtype), count)) + peak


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
    return _trials(d, k) + (gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1))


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


_STABLE: dict[type, Callable[[Any, Array], Array]] = {
    dist.Normal: _normal,
    dist.Poisson: _poisson,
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
}
