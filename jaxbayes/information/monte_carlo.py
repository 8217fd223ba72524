"""The information of any distribution that can be sampled, by Monte Carlo.

A prior must be smooth in its parameters, which plain draws of discrete data are not. So the draws
are a smooth function of the parameters where the sampler allows, and otherwise stay where they are
while their weights change. Either way the estimate and its gradient are unbiased.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.lax import stop_gradient

from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.landmarks import is_differentiable
from jaxbayes.core.densities.log_densities import in_support, log_prob
from jaxbayes.core.densities.mesh import leading
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.information.kinks import may_move
from jaxbayes.information.quadrature import Scores, edges, parts_of
from jaxbayes.likelihoods.blocks import family_name
from jaxbayes.likelihoods.densities import over_batch, uniform

MOST_DRAWS = 2**15
"""Draws of one distribution. A large batch shares a budget, since its errors average out."""

_BUDGET = 2**22
_STANDARD_ERRORS = 3

Build = Callable[[Sequence[Array]], Any]


class Draws(NamedTuple):
    """Values shaped (copy, draw, ...), whose copies aren't independent, and their log weights.

    They are `stepwise` if they are made anew at each point, and jump as the parameters change.
    """

    values: Array
    log_weights: Array
    stepwise: bool = False


def draws(key: Array, build: Build, numbers: list[Array], directions: int, reference: Any) -> Draws:
    """Weighted draws of `build(numbers)`. `reference` holds typical numbers, or is None."""
    d = build(numbers)
    size = max(1, math.prod(d.shape()))
    count = max(4, -(-16 * directions // size), min(MOST_DRAWS, _BUDGET // (size * directions)))

    def sample(numbers: Sequence[Array]) -> Array:
        d = build(numbers)
        if getattr(d, "lists_events", False):
            density = d.kernel().univariate()
            return over_batch(
                density.icdf, uniform(key, (count, *d.batch_shape)), density.lower.shape
            )
        if not d.event_shape:
            return jnp.asarray(_sample(d, key, count), float_type())
        keys = jax.random.split(key, -(-count // _chunk(d)))
        chunks = jax.lax.map(lambda key: _sample(d, key, _chunk(d)), keys)
        return jnp.asarray(jax.lax.collapse(chunks, 0, 2)[:count], float_type())

    if not d.event_shape and scalars.is_discrete(d) and (moments := _moments(d)):
        return _rounded(key, d, *moments, count)
    try:
        smooth = not (d.support.is_discrete or getattr(d, "lists_events", False))
        if smooth:
            smooth = is_differentiable(lambda numbers: _sample(build(numbers), key, 1), numbers)
        else:
            jax.eval_shape(sample, numbers)
    except (NotImplementedError, ImportError) as error:
        raise ValueError(
            f"The information of {family_name(d)} needs Monte Carlo, but it can't be sampled."
        ) from error
    kinks = None if d.event_shape or d.support.is_discrete else _kinks(d)
    smooth &= kinks is None
    if smooth:
        return Draws(sample(numbers)[None], jnp.full((1, count, *d.batch_shape), -math.log(count)))

    def reweighted(origin: Sequence[Array]) -> tuple[Array, Array]:
        origin = stop_gradient(origin)
        x, source = sample(origin), build(origin)
        ratio = -_log_term(source, x)
        if kinks is not None:
            x, stretch = jax.jvp(lambda x: _carried(x, kinks), (x,), (jnp.ones_like(x),))
            ratio += jnp.log(stretch)
        ratio += _log_term(d, x)
        if getattr(d, "lists_events", False):
            ratio += source.kernel().univariate().log_normalizer
        return x, jnp.where(jnp.isnan(ratio), -jnp.inf, ratio) - math.log(count)

    if reference is None or kinks is not None:
        values, log_weights = reweighted(numbers)
        return Draws(values[None], log_weights[None], bool(d.event_shape) or d.support.is_discrete)
    # Far from the reference few of its draws count, and draws made here take over.
    both = [
        jnp.stack([jnp.asarray(r, n.dtype), n]) for r, n in zip(reference, numbers, strict=True)
    ]
    values, log_weights = jax.lax.map(reweighted, both)
    useful = 2 * jax.nn.logsumexp(log_weights[0], 0) - jax.nn.logsumexp(2 * log_weights[0], 0)
    lost = jax.nn.logsumexp(log_weights[0], 0) - jax.nn.logsumexp(log_weights[1], 0)
    x = jnp.clip((jnp.exp(useful - lost**2) / count - 0.4) / 0.3, 0, 1)
    share = jnp.nan_to_num(x**3 * (10 - 15 * x + 6 * x**2))
    shares = jnp.stack([share, 1 - share])[:, None]
    log_shares = jnp.log(jnp.where(shares > 0, shares, 1))
    return Draws(values, jnp.where(shares > 0, log_weights + log_shares, -jnp.inf))


def _sample(d: Any, key: Array, count: int) -> Array:
    if not isinstance(
        d, dist.DirichletMultinomial | dist.MultinomialProbs | dist.MultinomialLogits
    ):
        return d.sample(key, (count,))
    # numpyro's sampler needs a number of trials that isn't traced.
    first, second = jax.random.split(key)
    probs = d._dirichlet.sample(first, (count,)) if hasattr(d, "_dirichlet") else d.probs
    shape = d.shape((count,))
    trials = jnp.broadcast_to(jnp.asarray(d.total_count, float), shape[:-1])
    return jax.random.multinomial(second, trials, jnp.broadcast_to(probs, shape))


def _kinks(d: Any) -> Array | None:
    """A scalar distribution's bounds and kinks, if it has any kink."""
    points = edges(parts_of(d).kernel, d.batch_shape)
    return points if len(points) > 2 else None


def _carried(x: Array, kinks: Array) -> Array:
    """`x`, moving with the nearest kink. A score jumps there, which a fixed draw wouldn't see."""
    known = jnp.isfinite(kinks)[:, None]
    kinks = jnp.where(known, kinks[:, None], 0)
    gaps = jnp.where(known, jnp.abs(x - stop_gradient(kinks)), jnp.inf)
    nearest = stop_gradient(gaps.min(0))
    apart = known & (gaps > 0)
    pull = jnp.where(apart, nearest / jnp.where(apart, gaps, 1), known) ** 2
    total = jnp.where(known.any(0), pull.sum(0), 1)
    return x + (pull * (kinks - stop_gradient(kinks))).sum(0) / total


def _moments(d: Any) -> tuple[Array, Array] | None:
    try:
        mean, variance = d.mean, d.variance
    except NotImplementedError:
        return None
    if isinstance(d, scalars.CATEGORICAL):
        mean = variance = jnp.full(d.batch_shape, d.probs.shape[-1] / 2)
    return jnp.where(jnp.isfinite(mean), mean, 0), jnp.where(jnp.isfinite(variance), variance, 100)


def _rounded(key: Array, d: Any, mean: Array, variance: Array, count: int) -> Draws:
    """Draws of a t distribution that covers `d`, each shared among four integers by a spline."""
    u = uniform(key, (count, *d.batch_shape))
    t, spread = (2 * u - 1) / jnp.sqrt(2 * u * (1 - u)), jnp.sqrt(variance + 0.5)
    y = mean + spread * t
    k = jnp.floor(y) + leading([-1, 0, 1, 2], y)
    gap = jnp.abs(y - k)
    spline = jnp.where(gap < 1, 2 / 3 - gap**2 + gap**3 / 2, (2 - gap) ** 3 / 6)
    live = in_support(d, k) & (spline > 0)
    k = jnp.where(live, k, stop_gradient(jnp.round(mean)))
    log_proposal = -1.5 * jnp.log(2 + t**2) - jnp.log(spread)
    log_weights = jnp.log(jnp.where(live, spline, 1)) + log_prob(d, k) - log_proposal
    return Draws(k, jnp.where(live, log_weights - math.log(count), -jnp.inf))


def _log_term(d: Any, x: Array) -> Array:
    if not d.event_shape:
        return d.log_intensity(x) if getattr(d, "lists_events", False) else log_prob(d, x)
    rows = x.reshape(-1, *d.shape())
    padded = jnp.concatenate([rows, jnp.repeat(rows[:1], -len(rows) % _chunk(d), axis=0)])
    values = jax.lax.map(lambda x: log_prob(d, x), padded.reshape(-1, _chunk(d), *d.shape()))
    return jax.lax.collapse(values, 0, 2)[: len(rows)].reshape(x.shape[: x.ndim - d.event_dim])


def _chunk(d: Any) -> int:
    """Multivariate draws to take at once. Long batches of LAPACK calls can deadlock XLA's pool."""
    return int(np.clip(2**12 / max(1, math.prod(d.shape())) ** 1.5, 1, 256))


def may_hide_kinks(build: Build, numbers: list[Array]) -> bool:
    """Whether a multivariate distribution's program may hold a kink that moves."""
    d = build(numbers)
    return not d.support.is_discrete and may_move(
        lambda numbers, x: log_prob(build(numbers), x), numbers, jnp.zeros(d.shape())
    )


def weighted_score(made: Draws, build: Build, numbers: list[Array], tangent: list[Array]) -> Array:
    """Each draw's part of the mean score along one direction."""
    weights = jnp.exp(made.log_weights)
    return jnp.sum(weights * jnp.where(weights > 0, _score(made, build, numbers, tangent), 0), 0)


def _score(made: Draws, build: Build, numbers: list[Array], tangent: list[Array]) -> Array:
    return jax.jvp(lambda x: _log_term(build(x), made.values), (numbers,), (tangent,))[1]


def scores(made: Draws, build: Build, numbers: list[Array], tangents: list[Array]) -> Scores:
    """The information of `build(numbers)`, along the directions on each tangent's first axis."""
    d = build(numbers)
    values = jax.vmap(lambda tangent: _score(made, build, numbers, tangent))(tangents)
    live = made.log_weights > np.log(jnp.finfo(float_type()).tiny)
    roots = jnp.where(live, jnp.exp(jnp.where(live, made.log_weights, 0) / 2), 0)
    columns = roots * jnp.where(live, values, 0)

    fixed = stop_gradient(columns)
    scale = jnp.abs(fixed).max((1, 2), keepdims=True)
    fixed /= jnp.where(scale > 0, scale, 1)
    count, scale = columns.shape[2], scale[:, 0, 0]
    squares, plain = (fixed**2).sum(1), (stop_gradient(roots) * fixed).sum(1)
    error = _STANDARD_ERRORS * math.sqrt(count) * squares.std(1, ddof=1)
    # A regular model's score has a mean of zero. A moving edge, or a lost normaliser, breaks that.
    noise = math.sqrt(count) * plain.std(1, ddof=1) + epsilon()
    judged = count >= 256 and not getattr(d, "lists_events", False)
    irregular = (jnp.abs(plain.sum(1)) > 7 * noise + 0.01 * jnp.sqrt(squares.sum(1))) & judged
    broken = jnp.isnan(made.log_weights).any((0, 1))
    return Scores(jax.lax.collapse(columns, 1, 3), scale * jnp.sqrt(error), irregular, broken)


def mean_log_prob(made: Draws) -> Callable[[Any], Array]:
    """The mean over the draws of a distribution's log-density."""
    weights = jnp.exp(made.log_weights)

    def mean(d: Any) -> Array:
        total = jnp.sum(weights * jnp.where(weights > 0, _log_term(d, made.values), 0), (0, 1))
        return total - (d.expected_count if getattr(d, "lists_events", False) else 0)

    return mean
