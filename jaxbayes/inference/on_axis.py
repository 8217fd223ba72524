"""A marginal posterior as a numpyro distribution, given by that of its unconstrained coordinate."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr, ndtri

from jaxbayes.core.arguments import as_key
from jaxbayes.core.precision import Array, float_type, xp
from jaxbayes.core.status import Finding
from jaxbayes.likelihoods.elementwise import method
from jaxbayes.modeling.coordinates import Axes


class OnAxis(dist.Distribution):
    """x = axis(u), where a subclass gives the distribution of `u`."""

    axis: Axes
    limits: Any

    @property
    def support(self) -> Any:  # type: ignore[override]
        return dist.constraints.interval(*self.limits)

    @property
    def mean(self) -> Any:
        return self.moments()[0]

    @property
    def variance(self) -> Any:
        return self.moments()[1] ** 2

    def findings(self) -> list[Finding]:
        return []

    def log_prob(self, value: Any) -> Any:
        return self._log_prob(xp.asarray(value))

    def cdf(self, value: Any) -> Any:
        return self._cdf(xp.asarray(value))

    def icdf(self, q: Any) -> Any:
        return self._icdf(xp.asarray(q))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self._sample(as_key(key), shape=(*sample_shape, *self.batch_shape))

    @method()
    def moments(self) -> tuple[Any, Any]:
        """The mean and the standard deviation."""
        return self._moments()

    def grid(self) -> tuple[Array, Array, Array]:
        """Ascending points that resolve the density, with its logarithm and CDF at each."""
        u, log_density, below = self._grid()
        return self.axis(u), log_density - self.axis.log_slope(u), below

    @method()
    def _log_prob(self, x: Any) -> Any:
        u = self._position(x)
        value = self._log_density_of(u) - self.axis.log_slope(u)
        return jnp.where(
            (x < self.limits[0]) | (x > self.limits[1]) | jnp.isinf(x), -jnp.inf, value
        )

    @method()
    def _cdf(self, x: Any) -> Any:
        inside = self._cdf_of(self._position(x))
        return jnp.where(x <= self.limits[0], 0, jnp.where(x >= self.limits[1], 1, inside))

    @method()
    def _icdf(self, q: Any) -> Any:
        q = jnp.broadcast_to(q, jnp.broadcast_shapes(q.shape, self.batch_shape)).astype(
            float_type()
        )
        x = self.axis(self._quantile_of(jnp.where((q > 0) & (q < 1), q, 0.5)))
        x = jnp.where(q == 0, self.limits[0], jnp.where(q == 1, self.limits[1], x))
        return jnp.where((q >= 0) & (q <= 1), x, jnp.nan)

    @method("shape")
    def _sample(self, key: Array, *, shape: tuple[int, ...]) -> Any:
        return self._icdf(jax.random.uniform(key, shape, minval=1e-30))

    def _position(self, x: Any) -> Array:
        low, high = self.axis.inner(1)
        x = jnp.where(jnp.isinf(x), self.axis.anchor, jnp.asarray(x, float_type()))
        return self.axis.inverse(jnp.where(x < low, low, jnp.where(x > high, high, x)))

    def _log_density_of(self, u: Array) -> Array:
        raise NotImplementedError

    def _cdf_of(self, u: Array) -> Array:
        raise NotImplementedError

    def _quantile_of(self, q: Array) -> Array:
        raise NotImplementedError

    def _grid(self) -> tuple[Array, Array, Array]:
        raise NotImplementedError

    def _moments(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _about_anchor(self, u: Array, weights: Array, unit: Array) -> tuple[Array, Array]:
        """The first two moments of (x - anchor) / unit, from a rule along the first axis."""
        scaled = jnp.where(weights > 0, (self.axis(u) - self.axis.anchor) / unit, 0)
        return (weights * scaled).sum(0), (weights * scaled * scaled).sum(0)

    def _unit(self, width: Array) -> Array:
        return jax.lax.stop_gradient(width * jnp.exp(self.axis.log_slope(0 * width)))


class NormalOnAxis(OnAxis):
    """A marginal of `jb.laplace`: `u` is normal. It is normal, lognormal or logit-normal."""

    pytree_data_fields = ("axis", "loc", "scale", "limits")

    def __init__(self, axis: Axes, loc: Array, scale: Array) -> None:
        self.axis, self.loc, self.scale = axis, loc, scale
        self.limits = axis.lower, axis.upper
        super().__init__(np.shape(loc), validate_args=False)

    def _log_density_of(self, u: Array) -> Array:
        return jax.scipy.stats.norm.logpdf((u - self.loc) / self.scale) - jnp.log(self.scale)

    def _cdf_of(self, u: Array) -> Array:
        return ndtr((u - self.loc) / self.scale)

    def _quantile_of(self, q: Array) -> Array:
        return self.loc + self.scale * ndtri(q)

    def _steps(self, reach: float, count: int) -> Array:
        return self.loc + self.scale * jnp.linspace(-reach, reach, count).reshape(
            -1, *[1] * len(self.batch_shape)
        )

    def _grid(self) -> tuple[Array, Array, Array]:
        u = self._steps(9, 145)
        return u, self._log_density_of(u), self._cdf_of(u)

    def _moments(self) -> tuple[Array, Array]:
        u, unit = self._steps(20, 321), self._unit(self.scale)
        first, second = self._about_anchor(u, jax.nn.softmax(self._log_density_of(u), 0), unit)
        return self.axis.anchor + unit * first, unit * jnp.sqrt(second - first**2)
