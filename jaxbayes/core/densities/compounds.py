"""Log-densities of distributions that are built from others. Each takes the inner `log_prob`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.scalars import LogProb, named
from jaxbayes.core.densities.slicing import in_chunks
from jaxbayes.core.densities.tails import log_between


def _wrapped(d: Any, x: Array, log_prob: LogProb) -> Array:
    value = log_prob(d.base_dist, x)
    if isinstance(d, dist.Independent):
        batch = jnp.broadcast_shapes(value.shape, d.base_dist.batch_shape)
        return jnp.broadcast_to(value, batch).sum(range(-d.reinterpreted_batch_ndims, 0))
    return jnp.broadcast_to(value, jnp.broadcast_shapes(value.shape, d.batch_shape))


def _bounded(d: Any, x: Array, log_prob: LogProb) -> Array:
    """The log-density of a component, -inf where `x` lies outside its own bounds."""
    if d.event_shape:
        return log_prob(d, x)
    lower, upper = scalars.bounds(d)
    inside = (x >= lower) & (x <= upper)
    return jnp.where(
        inside, log_prob(d, jnp.where(inside, x, scalars.interior(lower, upper))), -jnp.inf
    )


def _smooth_mix(weights: Array, values: Array) -> Array:
    """log Σ w exp(v) over the last axis. A weight of 0 keeps its derivative."""
    used = jax.lax.stop_gradient(values + jnp.log(weights)).max(-1, keepdims=True)
    level = jnp.where(jnp.isfinite(used), used, 0)
    ratios = jnp.exp(jnp.minimum(values - level, 0.9 * jnp.log(jnp.finfo(values.dtype).max)))
    return jnp.log(jnp.sum(weights * ratios, -1)) + level[..., 0]


def _mixture(d: Any, x: Array, log_prob: LogProb) -> Array:
    if isinstance(d, dist.MixtureSameFamily):
        values = log_prob(d.component_distribution, jnp.expand_dims(x, d.mixture_dim))
    else:
        parts = [_bounded(part, x, log_prob) for part in d.component_distributions]
        values = jnp.stack(jnp.broadcast_arrays(*parts), -1)
    mixing = d.mixing_distribution
    if isinstance(mixing, dist.CategoricalLogits):
        return jax.nn.logsumexp(jax.nn.log_softmax(mixing.logits) + values, -1)
    return _smooth_mix(mixing.probs, values)


def _gates(d: Any) -> tuple[Array, Array]:
    if "gate_logits" in vars(d):
        return jax.nn.sigmoid(d.gate_logits), jax.nn.sigmoid(-d.gate_logits)
    return d.gate, 1 - d.gate


def _zero_inflated(d: Any, x: Array, log_prob: LogProb) -> Array:
    values = jnp.broadcast_arrays(jnp.where(x == 0, 0, -jnp.inf), log_prob(d.base_dist, x))
    return _smooth_mix(jnp.stack(_gates(d), -1), jnp.stack(values, -1))


def _hurdle(d: Any, x: Array, log_prob: LogProb) -> Array:
    gate, rest = _gates(d)
    value = log_prob(d.base_dist, jnp.where(x == 0, 1, x))
    if scalars.is_discrete(d.base_dist):
        value -= jnp.log(-jnp.expm1(log_prob(d.base_dist, jnp.zeros((), x.dtype))))
    return jnp.log(jnp.where(x == 0, gate, rest)) + jnp.where(x == 0, 0, value)


def _truncated(d: Any, x: Array, log_prob: LogProb) -> Array:
    def log_mass(d: Any) -> Array:
        return log_between(d.base_dist, scalars.kernel(d, log_prob))

    return log_prob(d.base_dist, x) - in_chunks(log_mass, d)


def _transformed(d: Any, x: Array, log_prob: LogProb) -> Array:
    if d.event_shape:
        return d.log_prob(x)
    log_jacobian = 0.0
    for transform in reversed(d.transforms):
        y, x = x, transform.inv(x)
        log_jacobian += transform.log_abs_det_jacobian(x, y)
    return _bounded(d.base_dist, x, log_prob) - log_jacobian


def _folded(d: Any, x: Array, log_prob: LogProb) -> Array:
    return jnp.logaddexp(*(_bounded(d.base_dist, side * x, log_prob) for side in (1, -1)))


COMPOUNDS = {
    dist.ExpandedDistribution: _wrapped,
    dist.Independent: _wrapped,
    dist.MixtureSameFamily: _mixture,
    dist.MixtureGeneral: _mixture,
    dist.TransformedDistribution: _transformed,
    dist.FoldedDistribution: _folded,
    **dict.fromkeys(scalars.TRUNCATED, _truncated),
    **dict.fromkeys(
        named("ZeroInflatedProbs", "ZeroInflatedLogits", "ZeroInflatedPoisson"), _zero_inflated
    ),
    **dict.fromkeys(
        named("HurdleProbs", "HurdleLogits", "HurdlePoisson", "HurdleGamma", "HurdleLogNormal"),
        _hurdle,
    ),
}
