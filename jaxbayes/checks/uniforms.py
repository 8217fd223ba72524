"""Where each point lies in a distribution, precisely in both tails.

1 - cdf has no digits left a few sigma out, which is just where Anderson-Darling looks. So a point's
place is held as its log-odds, log P(X <= x) - log P(X > x).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import transforms

from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.log_densities import is_valid, log_prob
from jaxbayes.core.densities.tails import LOG_ODDS, log_ratio
from jaxbayes.core.kernels import compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type, is_eager
from jaxbayes.likelihoods.densities import over_batch
from jaxbayes.likelihoods.foreign import self_contained

_BLOCKS = (2**8, 2**12, 2**16)

_WITH_ATOMS = (
    dist.Delta,
    dist.discrete.ZeroInflatedProbs,
    dist.LeftCensoredDistribution,
    dist.RightCensoredDistribution,
    dist.IntervalCensoredDistribution,
)


def log_odds(distribution: Any, x: Any) -> Any:
    """The log-odds of a draw falling below each of `x`: NumPy for NumPy, unless traced.

    Call it inside `working_precision`.
    """
    inner = _elementwise(distribution)
    name = type(inner).__name__
    if inner.event_shape:
        raise ValueError(f"distribution must be of scalars, but {name} draws {inner.event_shape}.")
    if scalars.is_discrete(inner) or scalars.has_atoms(inner) or isinstance(inner, _WITH_ATOMS):
        raise ValueError(
            f"distribution must be continuous, but {name} is discrete, or has point masses. The "
            "test's p-value would be too large."
        )
    shape = distribution.shape()
    if len(shape) > x.ndim or any(a not in (1, b) for a, b in zip(shape[::-1], x.shape[::-1])):  # noqa: B905
        raise ValueError(f"distribution's shape {shape} doesn't broadcast to x's, {x.shape}.")
    packed = pack(self_contained(inner))
    if isinstance(x, jax.Array) or not is_eager():
        return _compiled(packed, x)
    if inner.batch_shape or not x.size:
        return np.asarray(_compiled(packed, x))
    # Blocks of a few fixed sizes spare each new shape a compilation.
    size = next((size for size in _BLOCKS if x.size <= size), _BLOCKS[-1])
    flat, odds = x.reshape(-1), np.empty(x.size)
    starts = range(0, x.size, size)
    blocks = [_compiled(packed, _padded(flat[i : i + size], size)) for i in starts]
    for i, block in zip(starts, blocks, strict=True):
        odds[i : i + size] = np.asarray(block)[: x.size - i]
    return odds.reshape(x.shape)


def _padded(x: np.ndarray, size: int) -> np.ndarray:
    return x if len(x) == size else np.concatenate([x, np.full(size - len(x), x[0])])


def _elementwise(d: Any) -> Any:
    d = scalars.unwrap(d)
    return _elementwise(d.base_dist) if isinstance(d, dist.Independent) else d


@compiled
def _compiled(packed: Packed, x: Any) -> Any:
    return _log_odds(packed.unpack(), x.astype(float_type()))


def _log_odds(d: Any, x: Any) -> Any:
    d = _elementwise(d)
    lower, upper = scalars.bounds(d)
    if type(d) in LOG_ODDS:
        odds = LOG_ODDS[type(d)](d, x)
    elif _is_monotone_image(d):
        inverse, sign = x, 1
        for transform in reversed(d.transforms):
            inverse, sign = transform.inv(inverse), sign * transform.sign
        odds = sign * _log_odds(d.base_dist, inverse)
    else:
        density = scalars.kernel(d, log_prob).univariate()
        odds = over_batch(lambda x: log_ratio(*density.tails(x)), x, d.batch_shape)
    odds = jnp.where(x <= lower, -jnp.inf, jnp.where(x >= upper, jnp.inf, odds))
    return jnp.where(is_valid(d) & (lower < upper), odds, jnp.nan)


def _is_monotone_image(d: Any) -> bool:
    """Whether `d` is its base, transformed. Some subclasses have a density of their own."""
    monotone = (
        transforms.AffineTransform,
        transforms.ExpTransform,
        transforms.PowerTransform,
        transforms.SigmoidTransform,
    )
    return (
        isinstance(d, dist.TransformedDistribution)
        and type(d).log_prob is dist.TransformedDistribution.log_prob
        and all(isinstance(transform, monotone) for transform in d.transforms)
    )
