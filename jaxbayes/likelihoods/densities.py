"""A distribution from any log-density of one scalar."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.core.arguments import as_floats, as_key, is_traced
from jaxbayes.core.densities.scalars import Kernel
from jaxbayes.core.densities.slicing import findings_in_chunks, in_chunks
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.core.status import Finding
from jaxbayes.likelihoods import elementwise as shared
from jaxbayes.likelihoods.elementwise import Elementwise, method

_MOST_LISTED = 2048


def density(
    log_density: Callable[[Any], Any],
    *,
    lower: Any = None,
    upper: Any = None,
    discrete: bool = False,
    loc: Any = None,
    scale: Any = None,
) -> "Density":
    r"""A numpyro distribution of one scalar, from a log-density that need not be normalised.

    $$p(x) = \frac{e^{f(x)}}{\int_\text{lower}^\text{upper} e^{f(t)}\,dt}$$

    The integral is found by adaptive quadrature, and is differentiable in the bounds and in
    whatever `log_density` closes over.

    Args:
        log_density: The function $f$, written with `jax.numpy` for one scalar x. If it closes over
            arrays, such as one mean for each data point, the distribution has their batch shape.
        lower: The least value, or None.
        upper: The greatest value, or None.
        discrete: Put the mass on the integers from `lower` to `upper`. They are passed as floats.
        loc: A point near the mass, for a formula that underflows away from it.
        scale: The rough width of the mass.

    Returns:
        A distribution with `log_prob`, `cdf`, `icdf`, `sample`, `mean` and `variance`.

    Examples:
        >>> power_law = jb.density(lambda x: -2.0 * jnp.log(x), lower=1.0)
        >>> print(f"{power_law.cdf(4.0):.8f} {power_law.icdf(0.5):.8f}")
        0.75000000 2.00000000
    """
    lower, upper = shared.as_limit(lower, "lower", -np.inf), shared.as_limit(upper, "upper", np.inf)
    loc, scale = shared.as_limit(loc, "loc"), shared.as_limit(scale, "scale")
    shared.check_order(lower, upper, closed=discrete)
    if scale is not None and not is_traced(scale) and not np.all(np.asarray(scale) > 0):
        raise ValueError(f"scale must be positive, not {scale}.")
    fn = shared.elementwise(log_density, "log_density")
    shape = shared.batch_shape(log_density=fn.shape, lower=lower, upper=upper, loc=loc, scale=scale)
    size = 0
    if discrete and not any(end is None or is_traced(end) for end in (lower, upper)):
        span = np.max(np.asarray(upper) - np.asarray(lower)) + 1
        # A power of two, so that new bounds seldom compile anew.
        size = max(128, 2 ** int(np.ceil(np.log2(span)))) if span <= _MOST_LISTED else 0
    return Density(fn, lower, upper, loc, scale, bool(discrete), size, shape)


class Density(Distribution):
    """The distribution that `density` returns."""

    pytree_data_fields = ("log_density", "lower", "upper", "loc", "scale")
    pytree_aux_fields = ("discrete", "size")

    def __init__(
        self,
        log_density: Elementwise,
        lower: Any,
        upper: Any,
        loc: Any,
        scale: Any,
        discrete: bool,
        size: int,
        batch_shape: tuple[int, ...],
    ) -> None:
        self.log_density, self.lower, self.upper = log_density, lower, upper
        self.loc, self.scale, self.discrete, self.size = loc, scale, discrete, size
        super().__init__(batch_shape, validate_args=False)

    def __repr__(self) -> str:
        return f"Density(support={self.support}, batch_shape={self.batch_shape})"

    @property
    def support(self) -> Any:
        return shared.support_between(self.lower, self.upper, self.discrete)

    @property
    def divisible(self) -> bool:
        """Whether the batch can be taken apart."""
        return self.log_density.divisible

    @property
    def has_rsample(self) -> bool:
        return not self.discrete

    def kernel(self) -> Kernel:
        """The log-density as given, with its bounds and hints."""
        hints = [] if self.loc is None else [self.loc]
        if self.scale is not None:
            hints.append(next(x for x in (self.loc, self.lower, 0.0) if x is not None) + self.scale)
        lower, upper = shared.ends(self.lower, self.upper)
        return Kernel(
            self.log_density, lower, upper, self.batch_shape, hints, self.discrete, self.size
        )

    def findings(self) -> list[Finding]:
        """Why the density can't be normalised, if it can't."""
        return findings_in_chunks(lambda d: d.kernel().univariate().findings(), self)

    def log_prob(self, value: Any) -> Any:
        """The normalised log-density, -inf outside the support."""
        return self._log_prob(as_floats(value, "value"))

    def cdf(self, value: Any) -> Any:
        """P(X <= value)."""
        return self._invert(as_floats(value, "value"), inverse=False)

    def icdf(self, q: Any) -> Any:
        """The least x with P(X <= x) >= q."""
        return self._invert(as_floats(q, "q"), inverse=True)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """Draws by inversion. Those of a discrete density are whole numbers, as floats."""
        return self._sample(as_key(key), shape=(*sample_shape, *self.batch_shape))

    @property
    def mean(self) -> Any:
        return self._moments()[0]

    @property
    def variance(self) -> Any:
        return self._moments()[1]

    @method()
    def _log_prob(self, x: Any) -> Any:
        kernel, (log_normalizer, centre) = self.kernel(), in_chunks(total_and_centre, self)
        x = jnp.asarray(x, float_type())
        inside = (x >= kernel.lower) & (x <= kernel.upper) & ~jnp.isinf(x)
        inside &= (x == jnp.round(x)) | (not self.discrete)
        value = self.log_density(jnp.where(inside, x, centre))
        nearest = jnp.minimum(x - kernel.lower, kernel.upper - x)
        inside &= ~(jnp.isnan(value) & (nearest <= 64 * epsilon() * jnp.abs(x)))
        value = jnp.where(inside, value, jnp.where(jnp.isnan(x), x, -jnp.inf))
        return value - log_normalizer

    @method("inverse")
    def _invert(self, x: Any, *, inverse: bool) -> Any:
        normalised = self.kernel().univariate()
        return over_batch(normalised.icdf if inverse else normalised.cdf, x, self.batch_shape)

    @method("shape")
    def _sample(self, key: Any, *, shape: tuple[int, ...]) -> Any:
        return over_batch(self.kernel().univariate().icdf, uniform(key, shape), self.batch_shape)

    @method()
    def _moments(self) -> tuple[Any, Any]:
        return self.kernel().univariate(factors=lambda x: (x * x)[None]).moments()


def total_and_centre(d: Any) -> tuple[Any, Any]:
    """The log of the integral of a distribution's kernel, and a point in its bulk."""
    normalised = d.kernel().univariate()
    return normalised.log_normalizer, normalised.centre()


def uniform(key: Any, shape: tuple[int, ...]) -> Any:
    """Uniform draws that are never 0."""
    return jax.random.uniform(key, shape, float_type(), minval=epsilon() / 2)


def over_batch(fn: Callable[[Any], Any], x: Any, batch: tuple[int, ...]) -> Any:
    """Apply a method of `Univariate` to an array that broadcasts with its batch, in chunks."""

    def chunked(rows: Any) -> Any:
        size = max(1, min(len(rows), 1024 // max(1, math.prod(batch))))
        padded = jnp.concatenate([rows, jnp.repeat(rows[:1], -len(rows) % size, axis=0)])
        chunks = padded.reshape(len(padded) // size, size, *batch)
        return jax.lax.collapse(jax.lax.map(fn, chunks), 0, 2)[: len(rows)]

    return shared.over_axes(chunked, x, batch)
