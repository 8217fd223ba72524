"""Take a large batch of distributions a slice at a time, to bound memory and stay in cache."""

import copy
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions.constraints import Constraint, _SingletonConstraint
from numpyro.distributions.transforms import Transform

from jaxbayes.core.densities import slicing
from jaxbayes.core.densities.scalars import CATEGORICAL
from jaxbayes.core.mapping import default_device, is_accelerator
from jaxbayes.core.packing import pack

_OBJECTS = (dist.Distribution, Constraint, Transform)


def in_slices(fn: Callable[[Any], Any], d: Any, size: int) -> Any:
    """`fn(d)`, which gives an array whose last axes are the batch's, and a pytree of findings."""
    batch, total = d.batch_shape, math.prod(d.batch_shape)
    size *= 256 if is_accelerator(default_device()) else 1
    if total <= 2 * size:
        return fn(d)
    packed = pack(_flattened(d, batch, 0) if _is_numpyros(d) else d)
    if not slicing.is_divisible(packed):
        return fn(d)
    result, findings = slicing.map_chunks(lambda part: fn(part.unpack()), packed, size=size)
    return slicing.joined(result, total).reshape(result.shape[1:-1] + batch), findings


def _is_numpyros(x: Any) -> bool:
    """Only for numpyro's own classes is it known which axes of each array are the batch's."""
    if isinstance(x, list | tuple):
        return all(map(_is_numpyros, x))
    if not isinstance(x, _OBJECTS):
        return True
    return type(x).__module__.startswith("numpyro.") and _is_numpyros([*vars(x).values()])


def _flattened(x: Any, batch: tuple[int, ...], trailing: int) -> Any:
    """An object whose arrays have `trailing` axes after the batch's, with the batch as a vector."""
    total = math.prod(batch)
    if isinstance(x, list | tuple):
        return type(x)(_flattened(item, batch, trailing) for item in x)
    if isinstance(x, jax.Array) and x.ndim > trailing:
        rest = x.shape[x.ndim - trailing :]
        return jnp.broadcast_to(x, batch + rest).reshape(total, *rest)
    if isinstance(x, jax.Array) and total in x.shape:
        return jnp.broadcast_to(x, (total, *x.shape))  # Or its own axis would pass for the batch's.
    if not isinstance(x, _OBJECTS) or isinstance(x, _SingletonConstraint):
        return x
    part = copy.copy(x)
    for name, value in vars(x).items():
        extra = isinstance(x, (*CATEGORICAL, dist.Dirichlet)) or name == "_component_distribution"
        vars(part)[name] = _flattened(value, batch, trailing + extra)
    if isinstance(x, dist.Distribution):
        part._batch_shape = (total, *x.batch_shape[len(x.batch_shape) - trailing :])
    return part
