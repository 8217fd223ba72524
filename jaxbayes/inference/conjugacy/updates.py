"""The distributions that `jb.conjugate` returns: numpyro's, with how the prior and data mixed."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from jaxbayes.core.arguments import as_floats
from jaxbayes.core.densities import scalars
from jaxbayes.core.densities.log_densities import log_density
from jaxbayes.core.kernels import compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import is_eager, to_caller, working_precision
from jaxbayes.summaries.exact import families

_MIXING = ("prior_size", "data_size", "prior_mean", "data_mean", "status")


class Update:
    """A conjugate posterior. Its mean is a weighted average of the prior's and the data's:

    `mean = prior_weight * prior_mean + (1 - prior_weight) * data_mean`

    Made eagerly, it holds float64 and its methods work in float64, even with x64 off.

    Attributes:
        prior_size: What the prior is worth in the data's own currency: trials, exposure, or
            measurements with the given error.
        data_size: How much of that the data have.
        prior_mean: The prior's mean. It is NaN or inf if the prior is improper.
        data_mean: The maximum-likelihood estimate.
        status: For each element, bits of `jb.Status`.
    """

    family: ClassVar[type]
    parameters: ClassVar[tuple[str, str]]

    prior_size: Any
    data_size: Any
    prior_mean: Any
    data_mean: Any
    status: Any

    @classmethod
    def of(cls, *leaves: Any) -> Self:
        """From the two parameters and then the attributes, all in one shape."""
        # numpyro's constructors would round to float32, and its pytrees keep a stale batch shape.
        update = object.__new__(cls)
        vars(update).update(zip((*cls.parameters, *_MIXING), leaves, strict=True))
        shape = getattr(leaves[0], "shape", ())
        vars(update).update(_batch_shape=shape, _event_shape=(), _validate_args=False)
        return update

    def tree_flatten(self) -> tuple[list[Any], None]:
        return [getattr(self, name) for name in (*self.parameters, *_MIXING)], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        return cls.of(*leaves)

    def __repr__(self) -> str:
        def text(x: Any) -> str:
            plain = isinstance(x, np.ndarray | np.generic)
            return np.array2string(np.asarray(x), precision=10, threshold=8) if plain else repr(x)

        fields = ", ".join(f"{name}={text(getattr(self, name))}" for name in self.parameters)
        return f"{self.family.__name__}({fields})"

    @property
    def effective_size(self) -> Any:
        """The worth of the prior and the data together."""
        return self.prior_size + self.data_size

    @property
    def prior_weight(self) -> Any:
        """The prior's share of the posterior mean."""
        return self.prior_size / self.effective_size

    def log_prob(self, value: Any) -> Any:
        """The log-density, -inf outside the support."""
        return self._evaluate(log_density, as_floats(value, "value"))

    def cdf(self, value: Any) -> Any:
        """P(X <= value)."""
        return self._evaluate(_cdf, as_floats(value, "value"))

    def icdf(self, q: Any) -> Any:
        """The x at which P(X <= x) = q."""
        return self._evaluate(_icdf, as_floats(q, "q"))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """Draws, of the shape `sample_shape + batch_shape`."""
        with working_precision():
            return _handed_over(self.base_dist.sample(key, sample_shape))

    @property
    def base_dist(self) -> Any:
        """The same distribution, as numpyro's own class."""
        return self.family(*(getattr(self, x) for x in self.parameters), validate_args=False)

    def _evaluate(self, method: Callable[[Any, Any], Any], x: Any) -> Any:
        with working_precision():
            return _handed_over(_apply(pack(self), x, method=method))


def _handed_over(x: Any) -> Any:
    return to_caller(x) if is_eager() else x


def _at(packed: Packed, x: Any, *, method: Callable[[Any, Any], Any]) -> Any:
    d = packed.unpack().base_dist
    return method(d, jnp.asarray(x, float)) * jnp.where(jnp.isnan(d.mean), jnp.nan, 1)


_apply = compiled(_at, "method")


def _cdf(d: Any, x: Any) -> Any:
    return d.cdf(jnp.clip(x, *scalars.bounds(d)))


def _icdf(d: Any, q: Any) -> Any:
    law: Any = families.find(d, "quantile")
    return law(d).icdf(jnp.broadcast_to(q, jnp.broadcast_shapes(q.shape, d.batch_shape)), False)


# Each is also the trivial expansion of its `base_dist`. Whatever looks inside `expand` for a family
# with closed forms, as `jb.hpd` does, then finds it.


class BetaUpdate(Update, dist.Beta, dist.ExpandedDistribution):
    """A `dist.Beta` that is also an `Update`."""

    family, parameters = dist.Beta, ("concentration1", "concentration0")

    @property
    def mean(self) -> Any:
        return self.concentration1 / self.effective_size

    @property
    def variance(self) -> Any:
        return self.mean * (self.concentration0 / self.effective_size) / (self.effective_size + 1)


class GammaUpdate(Update, dist.Gamma, dist.ExpandedDistribution):
    """A `dist.Gamma` that is also an `Update`."""

    family, parameters = dist.Gamma, ("concentration", "rate")

    @property
    def mean(self) -> Any:
        return self.concentration / self.rate

    @property
    def variance(self) -> Any:
        return self.mean / self.rate


class NormalUpdate(Update, dist.Normal, dist.ExpandedDistribution):
    """A `dist.Normal` that is also an `Update`."""

    family, parameters = dist.Normal, ("loc", "scale")

    @property
    def mean(self) -> Any:
        return self.loc

    @property
    def variance(self) -> Any:
        return self.scale**2
