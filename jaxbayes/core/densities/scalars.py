"""Any scalar numpyro distribution as a one-dimensional density."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions.transforms import AffineTransform

from jaxbayes.core.densities.mesh import leading
from jaxbayes.core.densities.univariate import Univariate, univariate


def named(*names: str) -> tuple[type[Any], ...]:
    """The classes of these names that this version of numpyro has."""
    return tuple(getattr(dist, name) for name in names if hasattr(dist, name))


TRUNCATED = named(
    *(
        f"{side}Truncated{family}"
        for side in ("Left", "Right", "TwoSided")
        for family in ("Distribution", "Gamma")
    )
)
POWER_LAWS = named("DoublyTruncatedPowerLaw", "LowerTruncatedPowerLaw")
HURDLES = named("HurdleProbs")
_GATED = named("ZeroInflatedProbs", "HurdleProbs")
CATEGORICAL = (dist.CategoricalProbs, dist.CategoricalLogits)
LISTED = (*CATEGORICAL, dist.BernoulliProbs, dist.BernoulliLogits)

LogProb = Callable[[Any, Any], Any]


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The arguments of `univariate`, and whether the log-density is normalised as it stands."""

    log_density: Callable[[Any], Any]
    lower: Any
    upper: Any
    shape: tuple[int, ...]
    hints: Sequence[Any] = ()
    discrete: bool = False
    size: int = 0
    normalised: bool = False

    def univariate(self, factors: Callable[[Any], Any] | None = None) -> Univariate:
        """Find the mass."""
        return univariate(
            self.log_density,
            self.lower,
            self.upper,
            shape=self.shape,
            hints=self.hints,
            discrete=self.discrete,
            size=self.size,
            factors=factors,
        )


def own_log_prob(d: Any, x: Any) -> Any:
    """numpyro's log-density."""
    return d.log_prob(x)


def from_distribution(
    distribution: Any,
    *,
    log_prob: LogProb = own_log_prob,
    factors: Callable[[Any], Any] | None = None,
) -> Univariate:
    """The density of a scalar distribution, unless it `has_atoms`.

    Pass a distribution from `Packed.unpack`, whose validation is off. `log_prob(d, x)` may stand in
    for numpyro's.
    """
    found = kernel(distribution, log_prob)
    return dataclasses.replace(found, shape=distribution.batch_shape).univariate(factors)


def kernel(distribution: Any, log_prob: LogProb = own_log_prob) -> Kernel:
    """A scalar distribution's log-density up to a constant, in the shape of its parameters."""
    d = unwrap(distribution)
    if hasattr(d, "kernel"):
        return d.kernel()

    def log_density(x: Any) -> Any:
        if isinstance(d, TRUNCATED):
            # numpyro's normalisers underflow far out in a tail.
            return log_prob(d.base_dist, x)
        if isinstance(d, POWER_LAWS):
            return d.alpha * jnp.log(x)
        if is_discrete(d) and type(d).__module__.partition(".")[0] != "numpyro":
            return between_integers(lambda k: log_prob(d, k), x)
        return log_prob(d, jnp.round(x).astype(int) if isinstance(d, LISTED) else x)

    size = d.probs.shape[-1] if isinstance(d, CATEGORICAL) else 2 * isinstance(d, LISTED)
    normalised = not isinstance(d, (*TRUNCATED, *POWER_LAWS))
    return Kernel(
        log_density, *bounds(d), d.batch_shape, hints(d), is_discrete(d), size, normalised
    )


def between_integers(fn: Callable[[Any], Any], x: Any) -> Any:
    """Interpolate a function that only takes integers, since a long sum is taken as an integral."""
    whole, stencil = jnp.floor(x), np.arange(-2.0, 4.0)
    part, offsets = x - whole, leading(stencil, x)
    values = jax.vmap(fn)(whole + jnp.where(part == 0, 0, offsets))
    rises = jnp.where(jnp.isfinite(values).all(0), values - values[2], 0)
    basis = np.linalg.inv(np.vander(stencil, increasing=True)).astype(x.dtype)
    powers = jnp.stack([part**n for n in range(1, len(stencil))])
    value = values[2] + (jnp.tensordot(basis[1:].T, powers, 1) * rises).sum(0)
    # Past this, the function's own integers would overflow.
    return jnp.where(jnp.abs(x) < float(jnp.iinfo(jnp.result_type(int)).max), value, -jnp.inf)


def has_atoms(d: Any) -> bool:
    """Whether point masses may lie beside a continuous part."""
    d = unwrap(d)
    return getattr(d, "has_atoms", isinstance(d, HURDLES) and not is_discrete(d.base_dist))


def interior(lower: Any, upper: Any) -> Any:
    """Some point between two bounds, at which a formula is harmless."""
    lower, upper = lax.stop_gradient((jnp.asarray(lower, float), jnp.asarray(upper, float)))
    above = jnp.where(jnp.isinf(upper), lower + jnp.abs(lower) + 1, (lower + upper) / 2)
    below = jnp.where(jnp.isinf(upper), 0, upper - jnp.abs(upper) - 1)
    return jnp.where(jnp.isinf(lower), below, above)


def unwrap(d: Any) -> Any:
    """The distribution inside `expand` and `mask`."""
    while isinstance(d, dist.ExpandedDistribution | dist.MaskedDistribution):
        d = d.base_dist
    return d


def is_discrete(d: Any) -> bool:
    """Whether all of the mass lies on the integers."""
    return bool(d.support.is_discrete)


def bounds(d: Any) -> tuple[Any, Any]:
    """The ends of a scalar distribution's support."""
    d = unwrap(d)
    if isinstance(d, dist.MixtureGeneral):
        lowers, uppers = zip(*map(bounds, d.component_distributions), strict=True)
        return functools.reduce(jnp.minimum, lowers), functools.reduce(jnp.maximum, uppers)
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
    if isinstance(d, _GATED):
        return hints(d.base_dist)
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
