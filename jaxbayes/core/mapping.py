"""Map a function over a leading axis in the way that suits the device."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbayes.core.jaxprs import peak_bytes

_POINT_BYTES = 2**25


def cores() -> int:
    """How many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_device() -> Any:
    """The device on which JAX puts new arrays."""
    chosen = jax.config.jax_default_device
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def is_accelerator(device: Any) -> bool:
    """Whether `device` needs many rows at once to be busy."""
    return bool(device.platform != "cpu")


def map_rows(fn: Callable[[Any], Any], xs: Any) -> Any:
    """Apply `fn` to each row of the pytree `xs`, and stack the results. Traceable.

    Under `vmap` every row waits for the slowest one's loops and takes both sides of each branch.
    That only pays on an accelerator, so a CPU takes the rows in turn.
    """
    return jax.vmap(fn)(xs) if is_accelerator(default_device()) else jax.lax.map(fn, xs)


def map_points(fn: Callable[[Any], Any], points: Any) -> Any:
    """`vmap(fn)` over a pytree of points, in chunks that keep the memory bounded."""
    fn, count = jax.jit(fn), len(jax.tree.leaves(points)[0])
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), points)
    room = _POINT_BYTES * (64 if is_accelerator(default_device()) else 1)
    most = max(room // max(peak_bytes(jax.make_jaxpr(fn)(one).jaxpr), 1), 1)
    if count <= most:
        return jax.vmap(fn)(points)
    # Equal chunks, so that `fn` is compiled once.
    chunks = -(-count // most)
    index = np.minimum(np.arange(chunks * -(-count // chunks)), count - 1).reshape(chunks, -1)
    results = jax.lax.map(jax.checkpoint(jax.vmap(fn)), jax.tree.map(lambda x: x[index], points))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)
