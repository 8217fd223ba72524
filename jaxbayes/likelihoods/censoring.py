"""Values beyond a limit, recorded at it."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from jaxbayes.core.arguments import as_floats
from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.log_densities import log_prob
from jaxbayes.core.densities.scalars import Kernel
from jaxbayes.core.densities.slicing import in_chunks
from jaxbayes.core.densities.tails import log_tail
from jaxbayes.core.precision import float_type, is_eager
from jaxbayes.core.status import Finding, Status, fault
from jaxbayes.likelihoods import elementwise as shared
from jaxbayes.likelihoods.elementwise import method
from jaxbayes.likelihoods.foreign import self_contained


def censored(distribution: Any, *, lower: Any = None, upper: Any = None) -> "Censored":
    r"""A distribution whose values beyond a limit are recorded at that limit.

    $$P(X = \text{lower}) = F(\text{lower}), \qquad P(X = \text{upper}) = 1 - F(\text{upper}^-)$$

    Between the limits the density is unchanged. The masses at the limits stay accurate far out in
    a tail, and `distribution` needs no `cdf`.

    Args:
        distribution: A numpyro distribution of one scalar, continuous or discrete, or a `density`.
        lower: The detection limit, or None. It may differ between data points.
        upper: The saturation limit or end of follow-up, likewise.

    Examples:
        >>> lifetime = jb.censored(dist.Exponential(0.5), upper=3.0)
        >>> print(f"{lifetime.log_prob(3.0):.6f}")  # it outlived the study
        -1.500000
    """
    if not isinstance(distribution, dist.Distribution):
        raise TypeError(f"distribution must be a numpyro distribution, not {distribution!r:.60}.")
    base = scalars.unwrap(distribution)
    if base.event_shape or getattr(base, "lists_events", False) or scalars.has_atoms(base):
        raise ValueError(
            "distribution must be of one scalar, and either continuous or discrete, but it is a "
            f"{type(base).__name__} with the event shape {base.event_shape}."
        )
    if isinstance(distribution, dist.MaskedDistribution):
        raise ValueError("Mask the censored distribution, not the one inside it.")
    lower, upper = shared.as_limit(lower, "lower", -np.inf), shared.as_limit(upper, "upper", np.inf)
    shared.check_order(lower, upper)
    shape = shared.batch_shape(distribution=distribution.batch_shape, lower=lower, upper=upper)
    return Censored(self_contained(base), lower, upper, shape)


class Censored(dist.Distribution):
    """The distribution that `censored` returns."""

    has_atoms = divisible = True
    pytree_data_fields = ("base_dist", "lower", "upper")

    def __init__(
        self, base_dist: Any, lower: Any, upper: Any, batch_shape: tuple[int, ...]
    ) -> None:
        self.base_dist, self.lower, self.upper = base_dist, lower, upper
        super().__init__(batch_shape, validate_args=False)

    def __repr__(self) -> str:
        name = type(self.base_dist).__name__
        return f"Censored({name}, support={self.support}, batch_shape={self.batch_shape})"

    @property
    def support(self) -> Any:
        low, high = scalars.bounds(self.base_dist)
        lower, upper = shared.ends(self.lower, self.upper)

        def limited(end: Any, limit: Any, widest: str) -> Any:
            if limit is None and isinstance(end, float) and np.isinf(end):
                return None
            xp = jnp if any(isinstance(x, jnp.ndarray) for x in (end, lower, upper)) else np
            end = xp.asarray(xp.clip(end, lower, upper))
            return getattr(xp, widest)(end, _as_single(end))

        low, high = limited(low, self.lower, "minimum"), limited(high, self.upper, "maximum")
        return shared.support_between(low, high, scalars.is_discrete(self.base_dist))

    @property
    def has_rsample(self) -> bool:
        return False

    def findings(self) -> list[Finding]:
        """What is wrong with the limits, or with the distribution inside."""
        lower, upper = shared.ends(self.lower, self.upper)
        message = "The lower limit of a censored distribution must lie below its upper limit."
        inner = self.base_dist.findings() if hasattr(self.base_dist, "findings") else []
        return [fault(Status.INVALID_INPUT, ~jnp.less(lower, upper), message), *inner]

    def between(self) -> Kernel:
        """The log-density between the limits, up to the constant that `log_masses` gives."""
        kernel = scalars.kernel(self.base_dist, log_prob)
        lower, upper = shared.ends(self.lower, self.upper)
        if kernel.discrete:
            lower, upper = jnp.floor(lower) + 1, jnp.ceil(upper) - 1
        lower, upper = jnp.maximum(kernel.lower, lower), jnp.minimum(kernel.upper, upper)
        return dataclasses.replace(kernel, lower=lower, upper=upper)

    def log_masses(self) -> tuple[Any, Any, Any]:
        """The kernel's log mass at the lower and at the upper limit, and in all."""
        kernel = scalars.kernel(self.base_dist, log_prob)
        below, above = (
            -np.inf if limit is None else log_tail(self.base_dist, kernel, limit, side)
            for limit, side in ((self.lower, -1), (self.upper, 1))
        )
        total = 0.0 if kernel.normalised else kernel.univariate().log_normalizer
        return below, above, total

    def log_prob(self, value: Any) -> Any:
        """The log-density between the limits, the log probability at them, and -inf beyond."""
        return self._log_prob(as_floats(value, "value"))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        draws = self.base_dist.expand(self.batch_shape).sample(key, sample_shape)
        # A draw must equal the limit exactly, in the limit's own precision.
        xp = np if is_eager() else jnp
        return xp.clip(xp.asarray(draws, float), *shared.ends(self.lower, self.upper))

    def cdf(self, value: Any) -> Any:
        lower, upper = shared.ends(self.lower, self.upper)
        return jnp.where(value < lower, 0, jnp.where(value >= upper, 1, self.base_dist.cdf(value)))

    def icdf(self, q: Any) -> Any:
        return jnp.clip(self.base_dist.icdf(q), *shared.ends(self.lower, self.upper))

    @method()
    def _log_prob(self, x: Any) -> Any:
        kernel, (below, above, total) = (
            scalars.kernel(self.base_dist, log_prob),
            in_chunks(Censored.log_masses, self),
        )
        lower, upper = shared.ends(self.lower, self.upper)
        x = jnp.asarray(x, float_type())
        low, high = (
            (x == limit) | (x == _as_single(jnp.asarray(limit, x.dtype)))
            for limit in (lower, upper)
        )
        inside = (x >= jnp.maximum(lower, kernel.lower)) & (x <= jnp.minimum(upper, kernel.upper))
        safe = jnp.where(inside & ~low & ~high, x, scalars.interior(kernel.lower, kernel.upper))
        value = jnp.where(inside, kernel.log_density(safe), -jnp.inf)
        value = jnp.where(low, below, jnp.where(high, above, value))
        return jnp.where(jnp.isnan(x), x, value - total)


def _as_single(limit: Any) -> Any:
    """A limit as data kept in float32 record it."""
    with np.errstate(over="ignore"):
        return limit.astype(np.float32).astype(limit.dtype)
