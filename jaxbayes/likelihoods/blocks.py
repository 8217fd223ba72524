"""A block: independent draws from one distribution, matched to the shape and mask of its data."""

import copy
import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.densities.log_densities import in_support, is_valid, log_prob
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type
from jaxbayes.core.status import static
from jaxbayes.likelihoods.foreign import self_contained


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Block:
    """Independent draws, of shape `shape`, from a distribution with its wrappers taken off.

    Attributes:
        distribution: Its `batch_shape` broadcasts to `shape`.
        weights: How often each draw counts (0 where it is masked), or None for once. It
            broadcasts to `shape`.
        shape: The shape of the draws, without the distribution's `event_shape`.
        name: The key in the likelihood's dict, or None for a lone distribution.
    """

    distribution: Packed
    weights: Any
    shape: tuple[int, ...] = static()
    name: str | None = static()

    @property
    def label(self) -> str:
        return data_label(self.name)

    def counts(self, shape: tuple[int, ...]) -> Any:
        """How many draws share each entry of an array that broadcasts to the draws."""
        if self.weights is None:
            return math.prod(self.shape) / max(math.prod(shape), 1)
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        shared = tuple(axis for axis, size in enumerate(padded) if size == 1)
        weights = jnp.broadcast_to(jnp.asarray(self.weights, float_type()), self.shape)
        return jnp.sum(weights, shared).reshape(shape)

    def unpack(self) -> Any:
        """The distribution. Where a draw is masked, its arguments are those of one that isn't."""
        d = self.distribution.unpack()
        return d if self.weights is None else self._without_masked(d)

    def log_density(self, data: Array) -> Array:
        """Each draw's log-density: 0 where it is masked, and -inf where it is impossible."""
        d, data = self.unpack(), self.events(data)
        value = jnp.where(in_support(d, data) & is_valid(d), log_prob(d, data), -jnp.inf)
        value = jnp.broadcast_to(value, self.shape)
        return value if self.weights is None else jnp.where(self.weights, value, 0) * self.weights

    def events(self, data: Array) -> Array:
        """The data, one event for each draw, with masked ones replaced by one that isn't."""
        d = self.distribution.view()
        event_shape = data.shape[-1:] if getattr(d, "lists_events", False) else d.event_shape
        data = jnp.asarray(data, float_type()).reshape(self.shape + event_shape)
        return data if self.weights is None else self._fill(data, len(event_shape))

    def _fill(self, x: Array, event_dim: int) -> Array:
        # Masked entries often hold NaN, which would reach gradients even through a weight of 0.
        shape, event = x.shape[: x.ndim - event_dim], x.shape[x.ndim - event_dim :]
        if math.prod(shape) <= 1:
            return x
        used = self.counts(shape) > 0
        stand_in = jax.lax.stop_gradient(x.reshape(-1, *event)[jnp.argmax(used)])
        return jnp.where(used.reshape(shape + (1,) * event_dim), x, stand_in)

    def _without_masked(self, d: Any) -> Any:
        for name, value in vars(d).items():
            constraint = d.arg_constraints.get(name)
            if isinstance(value, dist.Distribution) and len(value.batch_shape) <= len(
                d.batch_shape
            ):
                self._without_masked(value)
            elif isinstance(value, jax.Array) and constraint is not None:
                event_dim = 0 if dist.constraints.is_dependent(constraint) else constraint.event_dim
                if 0 <= value.ndim - event_dim <= len(d.batch_shape):
                    vars(d)[name] = self._fill(value, event_dim)
        return d


@dataclasses.dataclass(frozen=True)
class Observed:
    """One block's data as the user gave them, and which entries are present (None for all)."""

    values: Any
    present: np.ndarray | None


class Tempered(dist.Distribution):
    """A distribution whose draws each count `weights` times, as under numpyro's `scale`."""

    pytree_data_fields = ("base_dist", "weights")

    def __init__(self, base_dist: Any, weights: Any) -> None:
        self.base_dist, self.weights = base_dist, weights
        shape = jnp.broadcast_shapes(base_dist.batch_shape, jnp.shape(weights))
        super().__init__(shape, base_dist.event_shape)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.base_dist.support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.base_dist.expand(self.batch_shape).sample(key, sample_shape)

    def log_prob(self, value: Any) -> Any:
        return self.weights * self.base_dist.log_prob(value)


def data_label(name: str | None) -> str:
    """How messages refer to a block's data."""
    return "data" if name is None else f"data[{name!r}]"


def family_name(d: Any) -> str:
    """The name of a distribution's class, as its user knows it."""
    return getattr(d, "family", type(d).__name__)


def as_block(d: Any, name: str | None = None, observed: Observed | None = None) -> Block:
    """Unwrap a distribution, and broadcast it to its data if there are any."""
    base, weights, shape = unwrap(d)
    if observed is not None:
        shape = _draws_shape(d, base, shape, observed.values.shape, data_label(name))
        if observed.present is not None and not getattr(base, "lists_events", False):
            present = observed.present.reshape(shape + base.event_shape)
            base, present = _present_events(base, present, data_label(name))
            weights = present if weights is None else weights * present
    return Block(pack(self_contained(base)), weights, shape, name)


def unwrap(d: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """The distribution under `expand`, `to_event` and `mask`; its weights; its draws' shape."""
    whole, factors = d.shape(), []
    while isinstance(
        d, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution | Tempered
    ):
        if isinstance(d, dist.MaskedDistribution | Tempered):
            factor = d.weights if isinstance(d, Tempered) else d._mask
            factors.append((factor, d.event_dim))
        d = d.base_dist
    weights = None
    for factor, event_dim in factors:
        factor = jnp.reshape(factor, jnp.shape(factor) + (1,) * (event_dim - d.event_dim))
        weights = factor if weights is None else weights * factor
    return d, weights, whole[: len(whole) - d.event_dim]


def _draws_shape(
    d: Any, base: Any, shape: tuple[int, ...], given: tuple[int, ...], label: str
) -> tuple[int, ...]:
    event_dim = 1 if getattr(base, "lists_events", False) else base.event_dim
    cut = len(given) - event_dim
    problem = f"{label} has shape {given}, but its distribution has shape {d.shape()}"
    if cut < 0 or given[cut : cut + base.event_dim] != base.event_shape:
        raise ValueError(f"{problem}. The last axes of the data must hold whole events.")
    try:
        joint = np.broadcast_shapes(shape, given[:cut])
    except ValueError:
        raise ValueError(f"{problem}, and the two don't broadcast.") from None
    if math.prod(joint) != math.prod(given[:cut]):
        raise ValueError(
            f"{problem}. Broadcasting would enlarge the data to {joint + given[cut:]} and count "
            "each point many times. Reshape one of the two."
        )
    return joint


def _present_events(d: Any, present: np.ndarray, label: str) -> tuple[Any, np.ndarray]:
    axes = tuple(range(-d.event_dim, 0))
    whole, some = present.all(axes), present.any(axes)
    if np.array_equal(whole, some):
        return d, whole
    if type(d) is not dist.MultivariateNormal:
        raise ValueError(
            f"{label} is masked in part of an event of {type(d).__name__}. Mask whole events."
        )
    # A missing entry becomes independent, with a density of 1 at the 0 that fills it.
    both = present[..., None] & present[..., None, :]
    filler = jnp.eye(present.shape[-1]) / (2 * math.pi)
    covariance = jnp.where(both, copy.copy(d).covariance_matrix, filler)
    return dist.MultivariateNormal(jnp.where(present, d.loc, 0), covariance), some
