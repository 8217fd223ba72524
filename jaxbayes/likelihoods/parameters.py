"""`Param`, and the layout of named parameters in one vector of free entries."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from jaxbayes.core.arguments import as_floats, check_names, is_traced
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type
from jaxbayes.core.status import Finding, Status, fault, static
from jaxbayes.core.supports import bounds_of, contains, elementwise, is_interval

MAX_PARAMETERS = 5_000
"""The most entries for which a dense matrix (information, covariance) is formed."""


@jax.tree_util.register_pytree_node_class
class Param:
    """A parameter's rough value, in your own units, and where it may lie.

    Args:
        init: A rough guess. It gives the shape, the scale and the start.
        lower: The lower bound: a number, or an array that broadcasts to `init`. It may be traced.
        upper: The upper bound.
        support: A numpyro constraint in place of the bounds, such as `constraints.simplex`.

    Examples:
        >>> jb.Param(1e-13, lower=0)
        Param(1e-13, lower=0.0)
    """

    init: Any
    lower: Any
    upper: Any
    structure: Packed | None

    def __init__(
        self, init: Any, *, lower: Any = None, upper: Any = None, support: Any = None
    ) -> None:
        init, structure = as_floats(init, "init"), None
        if support is not None:
            if not isinstance(support, constraints.Constraint):
                raise TypeError(f"support must be a numpyro constraint, not {support!r}.")
            if lower is not None or upper is not None:
                raise ValueError("Give a Param either support or lower and upper, not both.")
            if support.is_discrete:
                raise ValueError(f"support is {support}, but parameters must be continuous.")
            if is_interval(support):
                lower, upper = bounds_of(support)
            elif init.ndim < support.event_dim:
                raise ValueError(f"init has shape {init.shape}, too few axes for {support}.")
            else:
                structure = pack(elementwise(support))
        lower = _bound(lower, "lower", init.shape, -np.inf)
        upper = _bound(upper, "upper", init.shape, np.inf)
        concrete = not any(x is None or is_traced(x) for x in (lower, upper))
        if concrete and np.any(np.asarray(lower) >= np.asarray(upper)):
            raise ValueError(f"lower ({lower}) must be less than upper ({upper}).")
        vars(self).update(init=init, lower=lower, upper=upper, structure=structure)

    @property
    def support(self) -> Any:
        """The numpyro constraint that the bounds or `support` describe."""
        if self.structure is not None:
            return self.structure.view()
        if self.lower is None:
            return constraints.real if self.upper is None else constraints.less_than_eq(self.upper)
        if self.upper is None:
            return constraints.greater_than_eq(self.lower)
        return constraints.interval(self.lower, self.upper)

    def allows(self, value: Any) -> Array:
        """Whether `value` is finite and within the bounds."""
        return jnp.all(contains(self.support, value)) & jnp.all(jnp.isfinite(value))

    def replace(self, **fields: Any) -> "Param":
        """A copy with other fields, unchecked."""
        return self.tree_unflatten(None, (vars(self) | fields).values())

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self.init, self.lower, self.upper, self.structure), None

    @classmethod
    def tree_unflatten(cls, _: None, children: Iterable[Any]) -> "Param":
        param = object.__new__(cls)
        vars(param).update(zip(("init", "lower", "upper", "structure"), children, strict=True))
        return param

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Param is immutable. Make a new one.")

    def __repr__(self) -> str:
        limits = {"lower": self.lower, "upper": self.upper}
        limits["support"] = None if self.structure is None else self.support
        given = "".join(f", {key}={value}" for key, value in limits.items() if value is not None)
        return f"Param({self.init}{given})"


def _bound(value: Any, name: str, shape: tuple[int, ...], absent: float) -> Any:
    if value is None:
        return None
    value = as_floats(value, name)
    try:
        np.broadcast_to(np.empty(value.shape, bool), shape)
    except ValueError:
        raise ValueError(f"{name} has shape {value.shape}, but init has {shape}.") from None
    if is_traced(value):
        return value
    if np.any(np.isnan(value)):
        raise ValueError(f"{name} is NaN.")
    return None if np.all(np.asarray(value) == absent) else value


def as_params(params: Any, name: str = "params") -> dict[str, Param]:
    """A mapping from names to `Param`s, where a bare value stands for an unbounded one."""
    if not isinstance(params, Mapping) or not all(isinstance(key, str) for key in params):
        raise TypeError(f"{name} must be a dict from names to values, not {params!r:.60}.")
    if not params:
        raise ValueError(f"{name} is empty.")
    return {
        key: value if isinstance(value, Param) else Param(as_floats(value, f"{name}[{key!r}]"))
        for key, value in params.items()
    }


def values_of(params: Mapping[str, Param]) -> dict[str, Array]:
    """Each parameter's `init`, in the precision in force."""
    return {name: jnp.asarray(param.init, float_type()) for name, param in params.items()}


def values_like(values: Any, params: Mapping[str, Param], name: str) -> dict[str, Any]:
    """The argument called `name`, checked to hold an array of the right shape for each `Param`."""
    if not isinstance(values, Mapping):
        raise TypeError(f"{name} must be a dict from names to values, not {values!r:.60}.")
    check_names(values, params, name)
    arrays = {}
    for key, param in params.items():
        value = values[key].init if isinstance(values[key], Param) else values[key]
        arrays[key] = as_floats(value, f"{name}[{key!r}]")
        if arrays[key].shape != (shape := np.shape(param.init)):
            raise ValueError(f"{name}[{key!r}] has shape {arrays[key].shape}, not {shape}.")
    return arrays


def outside_bounds(params: Mapping[str, Param], message: str) -> Finding:
    """The fault of values that their own `Param`s don't allow."""
    found = jnp.stack([~param.allows(param.init) for param in params.values()])
    return fault(Status.INVALID_INPUT, found, message, labels=tuple(params))


# Constraints that tie entries together, so that only some are free. These are the entries that
# numpyro's densities and Jacobians on each constraint refer to.
_TIES = {
    "_Simplex": "sums to one",
    "_ZeroSum": "sums to zero",
    "_PositiveDefinite": "symmetric",
    "_PositiveSemiDefinite": "symmetric",
    "_LowerCholesky": "triangular",
    "_SoftplusLowerCholesky": "triangular",
    "_ScaledUnitLowerCholesky": "triangular",
    "_CorrMatrix": "correlation",
    "_CorrCholesky": "unit rows",
}
_UNTIED = ("_OrderedVector", "_PositiveOrderedVector", "_L1Ball")


@dataclasses.dataclass(frozen=True)
class Slot:
    """One parameter's place in the vector."""

    name: str
    shape: tuple[int, ...]
    tie: str | None = None

    @functools.cached_property
    def free(self) -> np.ndarray:
        """Which entries are free."""
        free = np.ones(self.shape, bool)
        if self.tie in ("sums to one", "sums to zero"):
            free[..., -1] = False
        elif self.tie is not None:
            free = np.tril(free, 0 if self.tie in ("symmetric", "triangular") else -1)
        return free

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.tie is None else int(self.free.sum())

    @property
    def labels(self) -> list[str]:
        if not self.shape:
            return [self.name]
        return [f"{self.name}[{','.join(map(str, index))}]" for index in np.argwhere(self.free)]

    def take(self, value: Any) -> Array:
        return jnp.ravel(value) if self.tie is None else jnp.asarray(value)[self.free]

    def build(self, entries: Array) -> Array:
        if self.tie is None:
            return entries.reshape(self.shape)
        x = jnp.zeros(self.shape, entries.dtype).at[self.free].set(entries)
        if self.tie in ("sums to one", "sums to zero"):
            return x.at[..., -1].set(float(self.tie == "sums to one") - x.sum(-1))
        if self.tie == "triangular":
            return x
        eye = jnp.eye(self.shape[-1], dtype=x.dtype)
        if self.tie == "unit rows":
            return x + eye * jnp.sqrt(1 - jnp.sum(x**2, -1, keepdims=True))
        return x + jnp.tril(x, -1).mT + eye * (self.tie == "correlation")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Layout:
    """The order and shapes of named parameters, as one vector `theta` of their free entries."""

    slots: tuple[Slot, ...] = static()

    @classmethod
    def of(cls, params: Mapping[str, Param]) -> "Layout":
        return cls(tuple(Slot(k, np.shape(p.init), _tie(k, p)) for k, p in params.items()))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(slot.name for slot in self.slots)

    @property
    def labels(self) -> tuple[str, ...]:
        """One name for each entry of the vector, as in `beta[0]`."""
        return tuple(label for slot in self.slots for label in slot.labels)

    @property
    def size(self) -> int:
        return sum(slot.size for slot in self.slots)

    def only(self, names: Iterable[str]) -> "Layout":
        return Layout(tuple(slot for slot in self.slots if slot.name in set(names)))

    def flatten(self, values: Mapping[str, Any]) -> Array:
        parts = [slot.take(values[slot.name]).astype(float_type()) for slot in self.slots]
        return jnp.concatenate(parts)

    def split(self, vector: Any) -> dict[str, Any]:
        """Each parameter's stretch of the vector."""
        ends = np.cumsum([slot.size for slot in self.slots])
        return {s.name: vector[end - s.size : end] for s, end in zip(self.slots, ends, strict=True)}

    def unflatten(self, theta: Array) -> dict[str, Array]:
        chex.assert_shape(theta, (self.size,))  # Slices of another length would pass in silence.
        parts = self.split(theta)
        return {slot.name: slot.build(parts[slot.name]) for slot in self.slots}

    def check_dense(self) -> None:
        """Refuse to form a matrix that is too large."""
        if self.size > MAX_PARAMETERS:
            raise ValueError(
                f"params has {self.size:,} entries, and a dense matrix over them is limited to "
                f"{MAX_PARAMETERS:,}. Hold some fixed through inputs, or split the problem."
            )


def _tie(name: str, param: Param) -> str | None:
    if param.structure is None:
        return None
    kind = type(param.support).__name__
    if kind not in (*_TIES, *_UNTIED) or (kind == "_ZeroSum" and param.support.event_dim > 1):
        raise ValueError(
            f"The support of {name}, {param.support}, has no free entries to take information "
            "along. Build the parameter from free ones inside the likelihood."
        )
    return _TIES.get(kind)
