"""Distributions whose methods are the user's code.

Such a method may read a global or close over a parameter, which `pack` can't see. Tracing it
makes every such value a leaf.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.precision import float_type
from jaxbayes.core.programs import trace


class Traced(dist.Distribution):
    """A distribution held as the programs of its `log_prob` and, if it has one, `sample`."""

    pytree_data_fields = ("_log_prob", "_sample", "_support")
    pytree_aux_fields = ("family",)

    def __init__(self, d: Any) -> None:
        self.family = type(d).__name__
        self._support = dist.constraints.real if d.support is None else d.support
        # Discrete values may serve as indices.
        kind = int if self._support.is_discrete else float_type()
        value = jax.ShapeDtypeStruct(d.shape(), float_type())
        self._log_prob = trace(lambda x: d.log_prob(x.astype(kind)), value)
        try:
            self._sample = trace(d.sample, jax.eval_shape(jax.random.key, 0))
        except NotImplementedError:
            self._sample = None  # type: ignore[assignment]
        super().__init__(d.batch_shape, d.event_shape, validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self._support

    def log_prob(self, value: Any) -> Array:
        shape = jnp.broadcast_shapes(jnp.shape(value), self.shape())
        # The program takes one value for each entry of the batch; other axes are mapped over.
        padded = (1,) * (len(shape) - len(self.shape())) + self.shape()
        mapped = [axis for axis in range(len(shape) - self.event_dim) if padded[axis] == 1]
        front = list(range(len(mapped)))
        rows = jnp.moveaxis(jnp.broadcast_to(value, shape), mapped, front)
        result = jax.vmap(self._log_prob)(rows.reshape(-1, *self.shape()))
        return jnp.moveaxis(result.reshape(rows.shape[: rows.ndim - self.event_dim]), front, mapped)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        if self._sample is None:
            raise NotImplementedError(f"{self.family} has no sample method.")
        draw = functools.reduce(lambda fn, _: jax.vmap(fn), sample_shape, self._sample)
        return draw(jax.random.split(key, sample_shape))


def self_contained(d: Any) -> Any:
    """`d` itself if only library code runs in it, or else its `Traced` form."""
    return Traced(d) if _runs_user_code(d) else d


def _runs_user_code(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_runs_user_code, x))
    if not isinstance(x, dist.Distribution | dist.transforms.Transform):
        return False
    package = type(x).__module__.partition(".")[0]
    if package != "numpyro":
        return package != "jaxbayes"
    return isinstance(x, dist.EulerMaruyama) or any(map(_runs_user_code, vars(x).values()))
