"""Where each point lies in a distribution, precisely in both tails.

1 - cdf has no digits left a few sigma out, which is just where Anderson-Darling looks. So a point's
place is held as its log-odds, log P(X <= x) - log P(X > x).
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy import special
from numpyro.distributions import transforms

from jaxbayes.core.compiling import compiled
from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.log_densities import is_valid, log_prob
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
    if type(d) in _CLOSED_FORMS:
        odds = _CLOSED_FORMS[type(d)](d, x)
    elif _is_monotone_image(d):
        inverse, sign = x, 1
        for transform in reversed(d.transforms):
            inverse, sign = transform.inv(inverse), sign * transform.sign
        odds = sign * _log_odds(d.base_dist, inverse)
    else:
        density = scalars.kernel(d, log_prob).univariate()
        odds = over_batch(lambda x: _ratio(*density.tails(x)), x, d.batch_shape)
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


def _ratio(below: Any, above: Any) -> Any:
    return jnp.log(below) - jnp.log(above)


def _symmetric(log_tail: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """From the log of the mass beyond z >= 0, in units of the scale."""

    def odds(d: Any, x: Any) -> Any:
        z = (x - d.loc) / d.scale
        side = jnp.where(z < 0, -1, 1)
        return side * _from_hazard(-log_tail(d, side * z))

    return odds


def _from_hazard(h: Any) -> Any:
    """From -log P(X > x)."""
    return h + jnp.log(-jnp.expm1(-h))


def _student_tail(d: Any, z: Any) -> Any:
    # Near the centre, df / (df + z²) would round z away.
    near, a = z < 1, d.df / 2
    part = special.betainc(
        jnp.where(near, 0.5, a),
        jnp.where(near, a, 0.5),
        jnp.where(near, z * z, d.df) / (d.df + z * z),
    )
    return jnp.log(jnp.where(near, 1 - part, part) / 2)


def _gamma(d: Any, x: Any) -> Any:
    shape, z = d.concentration, d.rate * x
    return _ratio(special.gammainc(shape, z), special.gammaincc(shape, z))


def _beta(d: Any, x: Any) -> Any:
    a, b = d.concentration1, d.concentration0
    return _ratio(special.betainc(a, b, x), special.betainc(b, a, 1 - x))


def _half_normal(d: Any, x: Any) -> Any:
    z = x / d.scale
    return jnp.log(special.erf(z / np.sqrt(2)) / 2) - special.log_ndtr(-z, 5)


_CLOSED_FORMS: dict[type, Callable[[Any, Any], Any]] = {
    dist.Normal: _symmetric(lambda d, z: special.log_ndtr(-z, 5)),
    dist.Cauchy: _symmetric(lambda d, z: jnp.log(jnp.arctan2(1, z) / np.pi)),
    dist.Laplace: _symmetric(lambda d, z: -z - np.log(2)),
    dist.StudentT: _symmetric(_student_tail),
    dist.Logistic: lambda d, x: (x - d.loc) / d.scale,
    dist.Uniform: lambda d, x: _ratio(x - d.low, d.high - x),
    dist.Exponential: lambda d, x: _from_hazard(d.rate * x),
    dist.Weibull: lambda d, x: _from_hazard((x / d.scale) ** d.concentration),
    dist.Gumbel: lambda d, x: -_from_hazard(jnp.exp((d.loc - x) / d.scale)),
    dist.HalfNormal: _half_normal,
    dist.Gamma: _gamma,
    dist.Chi2: _gamma,
    dist.Beta: _beta,
}
