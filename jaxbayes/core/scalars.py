"""Any scalar numpyro distribution as a one-dimensional density."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions.transforms import AffineTransform

from jaxbayes.core.univariate import Univariate, univariate

TRUNCATED = (
    dist.LeftTruncatedDistribution,
    dist.RightTruncatedDistribution,
    dist.TwoSidedTruncatedDistribution,
)
CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)


def from_distribution(
    distribution: Any,
    *,
    log_prob: Callable[[Any, Any], Any] = lambda d, x: d.log_prob(x),
    factors: Callable[[Any], Any] | None = None,
) -> Univariate:
    """The density of a scalar distribution that has no point masses beside a continuous part.

    Pass a distribution from `Packed.unpack`, whose validation is off. `log_prob(d, x)` may stand in
    for numpyro's.
    """
    shape, d = distribution.batch_shape, unwrap(distribution)
    if hasattr(d, "univariate"):
        return d.univariate(shape=shape, factors=factors)
    return univariate(
        lambda x: log_kernel(d, x, log_prob),
        *bounds(d),
        shape=shape,
        hints=hints(d),
        discrete=is_discrete(d),
        size=d.probs.shape[-1] if isinstance(d, CATEGORICAL) else 0,
        factors=factors,
    )


def unwrap(d: Any) -> Any:
    """The distribution inside `expand` and `mask`."""
    while isinstance(d, dist.ExpandedDistribution | dist.MaskedDistribution):
        d = d.base_dist
    return d


def is_discrete(d: Any) -> bool:
    """Whether all of the mass lies on the integers."""
    return bool(d.support.is_discrete)


def log_kernel(d: Any, x: Any, log_prob: Callable[[Any, Any], Any]) -> Any:
    """The log-density up to a constant, for real `x` inside the bounds."""
    if isinstance(d, TRUNCATED):
        # numpyro's normaliser underflows far out in a tail.
        return log_prob(d.base_dist, x)
    if isinstance(d, (*CATEGORICAL, dist.BernoulliProbs, dist.BernoulliLogits)):
        x = jnp.round(x).astype(int)
    return log_prob(d, x)


def bounds(d: Any) -> tuple[Any, Any]:
    """The ends of a scalar distribution's support."""
    d = unwrap(d)
    if isinstance(d, dist.MixtureGeneral):
        lower, upper = zip(*map(bounds, d.component_distributions), strict=True)
        lower, upper = (jnp.stack(jnp.broadcast_arrays(*ends)) for ends in (lower, upper))
        return lower.min(0), upper.max(0)
    if type(d) is dist.TransformedDistribution:
        # numpyro reports the last transform's range, which may be wider than the base's image.
        ends = [_image(d.transforms, end) for end in bounds(d.base_dist)]
        return jnp.minimum(*ends), jnp.maximum(*ends)
    support = d.support
    if support is dist.constraints.boolean:
        return 0.0, 1.0
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _image(transforms: list[Any], x: Any) -> Any:
    """Where a bound goes. One that is or becomes infinite must not pass NaN to the gradient."""
    for transform in transforms:
        x = jnp.asarray(x, float)
        fixed = lax.stop_gradient(transform(lax.stop_gradient(x)))
        moves = (
            jnp.isfinite(x)
            & jnp.isfinite(fixed)
            & ((x != 0) | (fixed != 0) | isinstance(transform, AffineTransform))
        )
        x = jnp.where(moves, transform(jnp.where(moves, x, 0.5)), fixed)
    return x


def hints(d: Any) -> list[Any]:
    """Points near the mass that the log-density's own formula doesn't show."""
    d = unwrap(d)
    if isinstance(d, dist.MixtureSameFamily):
        inner = d.component_distribution
        means = jnp.broadcast_to(_mean(inner), inner.batch_shape)
        return [] if hasattr(inner, "loc") else list(jnp.moveaxis(means, -1, 0))
    if isinstance(d, dist.MixtureGeneral):
        return [_mean(c) for c in d.component_distributions if not hasattr(c, "loc")]
    return [_mean(d)] if is_discrete(d) else []


def _mean(d: Any) -> Any:
    try:
        return d.mean
    except NotImplementedError:
        return np.nan
