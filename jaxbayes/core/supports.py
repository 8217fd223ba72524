"""Reading numpyro's constraints."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from numpyro.distributions import constraints


def elementwise(constraint: Any) -> Any:
    """The constraint without its `independent` wrappers."""
    while hasattr(constraint, "base_constraint"):
        constraint = constraint.base_constraint
    return constraint


def is_interval(constraint: Any) -> bool:
    """Whether the constraint only bounds each entry."""
    base = elementwise(constraint)
    bounded = hasattr(base, "lower_bound") or hasattr(base, "upper_bound")
    return base is constraints.real or (bounded and base.event_dim == 0 and not base.is_discrete)


def bounds_of(constraint: Any) -> tuple[Any, Any]:
    """The lower and upper bound of an interval, each None where it has none."""
    base = elementwise(constraint)
    return getattr(base, "lower_bound", None), getattr(base, "upper_bound", None)


def contains(constraint: Any, value: Any) -> Array:
    """Whether each event lies in the constraint, its edge included, up to float32 rounding."""
    if constraints.is_dependent(constraint):
        return jnp.ones((), bool)
    value, base = jnp.asarray(value), elementwise(constraint)
    if is_interval(base):
        lower, upper = bounds_of(base)
        inside = value == value
        inside &= True if lower is None else value >= lower
        inside &= True if upper is None else value <= upper
    elif base is constraints.simplex:
        inside = jnp.all(value >= 0, -1) & (jnp.abs(jnp.sum(value, -1) - 1) < 1e-5)
    elif base is constraints.corr_cholesky:
        unit_rows = jnp.all(jnp.abs(jnp.sum(value**2, -1) - 1) < 1e-5, -1)
        inside = constraints.lower_cholesky(value) & unit_rows
    else:
        inside = jnp.asarray(base(value))
    extra = min(constraint.event_dim - base.event_dim, inside.ndim)
    return jnp.all(inside, axis=tuple(range(-extra, 0)))
