"""Map a function over a leading axis in the way that suits the device."""

from collections.abc import Callable
from typing import Any

import jax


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
