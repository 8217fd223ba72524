"""The form that a closed form takes.

With the data's distribution D(phi(theta)), the information is Jᵀ I_D J. A family's `whiten` takes
the distribution and its tangent along one parameter, and returns terms whose squares sum to that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbayes.core.linalg import divide
from jaxbayes.core.precision import epsilon


class Term(NamedTuple):
    """Whitened tangents. The axes before the last `event_dim` broadcast to the draws."""

    values: Array
    event_dim: int = 0
    infinite: Any = False
    leaves_family: Any = False


class Family(NamedTuple):
    """`whiten(d, tangent, varies)`, and `cross(truth, d)`: the mean of log d under `truth`."""

    whiten: Callable[[Any, Any, Any], list[Term]]
    cross: Callable[[Any, Any], Array] | None = None


def over_root(change: Array, variance: Array, event_dim: int = 0) -> Term:
    """change / sqrt(variance), where an outcome that can't happen adds nothing."""
    certain = variance == 0
    values = jnp.where(certain, 0, divide(change, jnp.sqrt(jnp.where(certain, 1, variance))))
    # A variance that has only rounded to zero comes with a change that is negligible too.
    size = jnp.abs(change)
    infinite = jnp.sum(certain * size) > (epsilon() / max(size.size, 1)) ** 0.5 * jnp.sum(size)
    return Term(values, event_dim, infinite)
