"""Take a large batch of distributions a slice at a time, to bound memory and stay in cache."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions.constraints import Constraint, _SingletonConstraint
from numpyro.distributions.transforms import Transform

from jaxbayes.core.densities.scalars import CATEGORICAL
from jaxbayes.core.mapping import default_device, is_accelerator

_OBJECTS = (dist.Distribution, Constraint, Transform)


def in_slices(fn: Callable[[Any], Any], d: Any, size: int) -> Any:
    """`fn(d)`, which gives an array whose last axes are the batch's, and a pytree of findings."""
    batch, total = d.batch_shape, math.prod(d.batch_shape)
    size *= 256 if is_accelerator(default_device()) else 1
    if total <= 2 * size or not _is_numpyros(d):
        return fn(d)

    def one(start: Any) -> Any:
        index = jnp.unravel_index(jnp.minimum(start + jnp.arange(size), total - 1), batch)
        return fn(_sliced(d, batch, index, 0))

    result, findings = lax.map(one, jnp.arange(0, total, size))
    result = lax.collapse(jnp.moveaxis(result, 0, -2), result.ndim - 2)[..., :total]
    return result.reshape(result.shape[:-1] + batch), findings


def _is_numpyros(x: Any) -> bool:
    """Only for numpyro's own classes is it known which axes of each array are the batch's."""
    if isinstance(x, list | tuple):
        return all(map(_is_numpyros, x))
    if not isinstance(x, _OBJECTS):
        return True
    return type(x).__module__.startswith("numpyro.") and _is_numpyros([*vars(x).values()])


def _sliced(x: Any, batch: tuple[int, ...], index: Any, trailing: int) -> Any:
    """The entries `index` of the batch, in an object whose arrays have `trailing` more axes."""
    if isinstance(x, list | tuple):
        return type(x)(_sliced(item, batch, index, trailing) for item in x)
    if isinstance(x, jax.Array) and x.ndim > trailing:
        return jnp.broadcast_to(x, batch + x.shape[x.ndim - trailing :])[index]
    if not isinstance(x, _OBJECTS) or isinstance(x, _SingletonConstraint):
        return x
    part = copy.copy(x)
    for name, value in vars(x).items():
        extra = isinstance(x, (*CATEGORICAL, dist.Dirichlet)) or name == "_component_distribution"
        vars(part)[name] = _sliced(value, batch, index, trailing + extra)
    if isinstance(x, dist.Distribution):
        part._batch_shape = index[0].shape + x.batch_shape[len(x.batch_shape) - trailing :]
    return part
