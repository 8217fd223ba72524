"""Closed forms for the common exponential families."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import digamma, gammaln

from jaxbayes.core.densities.log_densities import log_prob
from jaxbayes.core.densities.special import trigamma_excess
from jaxbayes.core.linalg import divide
from jaxbayes.information.families.terms import Family, Term, over_root


def _normal(d: Any, t: Any, varies: Any) -> list[Term]:
    terms = [Term(divide(t.loc, d.scale))] if varies.loc else []
    return terms + ([Term(2**0.5 * divide(t.scale, d.scale))] if varies.scale else [])


def _poisson(d: Any, t: Any, _: Any) -> list[Term]:
    return [over_root(t.rate, d.rate)]


def _trials(d: Any, t: Any, _: Any) -> list[Term]:
    root = jnp.sqrt(getattr(d, "total_count", 1))
    if isinstance(d, dist.BernoulliLogits | dist.BinomialLogits):
        half = jnp.exp(-jnp.where(d.logits < 0, -d.logits, d.logits) / 2)
        return [Term(t.logits * (root * half / (1 + half**2)))]
    return [over_root(root * t.probs, d.probs * (1 - d.probs))]


def _outcomes(d: Any, t: Any, _: Any) -> list[Term]:
    root = jnp.sqrt(getattr(d, "total_count", 1))[..., None]
    if isinstance(d, dist.CategoricalLogits | dist.MultinomialLogits):
        log_p = jax.nn.log_softmax(d.logits)
        centred = t.logits - jnp.sum(jnp.exp(log_p) * t.logits, -1, keepdims=True)
        return [Term(root * jnp.exp(log_p / 2) * centred, 1)]
    leak = jnp.max(jnp.abs(jnp.sum(t.probs, -1))) > 1e-3 * jnp.max(jnp.abs(t.probs))
    return [over_root(root * t.probs, d.probs, 1)._replace(leaves_family=leak)]


def _geometric(d: Any, t: Any, _: Any) -> list[Term]:
    if isinstance(d, dist.GeometricLogits):
        return [Term(t.logits * jnp.exp(jax.nn.log_sigmoid(-d.logits) / 2))]
    return [over_root(divide(t.probs, d.probs), 1 - d.probs)]


def _exponential(d: Any, t: Any, _: Any) -> list[Term]:
    return [Term(divide(t.rate, d.rate))]


def _gamma(d: Any, t: Any, varies: Any) -> list[Term]:
    # The shape and the mean are orthogonal.
    a, da = jnp.asarray(d.concentration, float), t.concentration
    terms = [Term(jnp.sqrt(a) * (da / a - divide(t.rate, d.rate)))]
    return terms + ([Term(jnp.sqrt(trigamma_excess(a)) * da)] if varies.concentration else [])


def _beta(d: Any, t: Any, _: Any) -> list[Term]:
    # The Cholesky factor of [[psi1(a) - c, -c], [-c, psi1(b) - c]], with c = psi1(a + b).
    a, b = jnp.asarray(d.concentration1, float), jnp.asarray(d.concentration0, float)
    ea, eb, ec = trigamma_excess(a), trigamma_excess(b), trigamma_excess(a + b)
    c, first = 1 / (a + b) + ec, b / (a * (a + b)) + ea - ec
    determinant = (b / a * eb + a / b * ea - ec * (a + b) ** 2 / (a * b)) / (a + b)
    determinant += ea * eb - ec * (ea + eb)
    return [
        Term((first * t.concentration1 - c * t.concentration0) / jnp.sqrt(first)),
        Term(jnp.sqrt(determinant / first) * t.concentration0),
    ]


def _at_mean(truth: Any, d: Any) -> Array:
    """For a log-density whose dependence on the parameters is linear in the datum."""
    return log_prob(d, truth.mean)


def _cross_trials(truth: Any, d: Any) -> Array:
    single = dist.BinomialLogits if "logits" in d.arg_constraints else dist.BinomialProbs
    argument = d.logits if single is dist.BinomialLogits else d.probs
    return log_prob(single(argument, getattr(d, "total_count", 1), validate_args=False), truth.mean)


def _cross_categorical(truth: Any, d: Any) -> Array:
    if isinstance(d, dist.CategoricalLogits):
        return log_prob(dist.MultinomialLogits(d.logits, validate_args=False), truth.probs)
    return log_prob(dist.MultinomialProbs(d.probs, validate_args=False), truth.probs)


def _cross_normal(truth: Any, d: Any) -> Array:
    squares = divide(truth.scale, d.scale) ** 2 + divide(truth.loc - d.loc, d.scale) ** 2
    return -squares / 2 - jnp.log(d.scale)


def _cross_gamma(truth: Any, d: Any) -> Array:
    a, ratio = d.concentration, divide(d.rate, truth.rate)
    power = a * (digamma(truth.concentration) + jnp.log(ratio))
    return power - ratio * truth.concentration - gammaln(a)


def _cross_beta(truth: Any, d: Any) -> Array:
    a, b = truth.concentration1, truth.concentration0
    log_x, log_rest = digamma(a) - digamma(a + b), digamma(b) - digamma(a + b)
    a, b = d.concentration1, d.concentration0
    return a * log_x + b * log_rest - gammaln(a) - gammaln(b) + gammaln(a + b)


FAMILIES: dict[type, Family] = {
    dist.Normal: Family(_normal, _cross_normal),
    dist.Poisson: Family(_poisson, _at_mean),
    dist.BernoulliProbs: Family(_trials, _cross_trials),
    dist.BernoulliLogits: Family(_trials, _cross_trials),
    dist.BinomialProbs: Family(_trials, _cross_trials),
    dist.BinomialLogits: Family(_trials, _cross_trials),
    dist.CategoricalProbs: Family(_outcomes, _cross_categorical),
    dist.CategoricalLogits: Family(_outcomes, _cross_categorical),
    dist.OrderedLogistic: Family(_outcomes, _cross_categorical),
    dist.MultinomialProbs: Family(_outcomes, _at_mean),
    dist.MultinomialLogits: Family(_outcomes, _at_mean),
    dist.GeometricProbs: Family(_geometric),
    dist.GeometricLogits: Family(_geometric),
    dist.Exponential: Family(_exponential, _at_mean),
    dist.Gamma: Family(_gamma, _cross_gamma),
    dist.Chi2: Family(_gamma, _cross_gamma),
    dist.Beta: Family(_beta, _cross_beta),
    dist.BetaProportion: Family(_beta, _cross_beta),
}
