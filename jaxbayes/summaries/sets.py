"""The options that every location and interval shares, checked and lined up with the draws."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpyro.distributions import Distribution

from jaxbayes.core.arguments import as_array, as_floats, check_choice, is_traced
from jaxbayes.summaries import ops, runner
from jaxbayes.summaries.blocks import keep_freed_memory
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.inputs import Draws, map_draws, require_draws


class Options(NamedTuple):
    """The options as the user gave them."""

    axis: Any = 0
    weights: Any = None
    log_weights: Any = None
    bounds: Any = None
    period: Any = None
    nan_policy: str = "propagate"

    def map(
        self,
        samples: Any,
        of_draws: Callable[["Sets"], Any],
        of_distribution: Callable[[Distribution], Any] | None = None,
    ) -> Any:
        """Summarise each parameter of `samples`, in the same structure."""
        names = []

        def visit(name: str, leaf: Any) -> Any:
            names.append(name)
            if isinstance(leaf, Draws) or of_distribution is None:
                return of_draws(Sets(name, require_draws(name, leaf), self))
            self._refuse_for_distribution(name)
            return of_distribution(leaf)

        result = map_draws(visit, samples)
        if self.bounds is not None or self.period is not None:
            self.check_names(names)
        return result

    def check_names(self, names: list[str]) -> None:
        """Refuse bounds or a period for a parameter that isn't there."""
        for option, value in (("bounds", self.bounds), ("period", self.period)):
            if value is not None and isinstance(value, Mapping):
                unknown = [key for key in value if str(key) not in names]
                if unknown:
                    raise ValueError(
                        f"{option} names {unknown[0]!r}, but the parameters are {names}."
                    )

    def _refuse_for_distribution(self, name: str) -> None:
        given = {
            "axis": self.axis != 0,
            "weights": self.weights is not None,
            "log_weights": self.log_weights is not None,
            "bounds": by_name(self.bounds, name) is not None,
            "period": by_name(self.period, name) is not None,
        }
        for option in filter(given.get, given):
            hint = " Truncate the distribution instead." if option == "bounds" else ""
            raise ValueError(f"{option} applies to draws, but {name} is a distribution.{hint}")


class Sets:
    """One parameter's sets of draws, with weights, bounds and period as arrays that line up."""

    def __init__(self, name: str, draws: Draws, options: Options) -> None:
        check_choice(options.nan_policy, "nan_policy", ("propagate", "omit", "raise"))
        self.name, self.draws, self.nan_policy = name, draws, options.nan_policy
        self.values = x = draws.values
        self.axes = _axes(name, draws, options.axis)
        self.size = math.prod([x.shape[axis] for axis in self.axes])
        if not self.size:
            raise ValueError(f"{name} is empty: its shape is {x.shape}. There must be draws.")
        self.weights = self.lower = self.upper = self.period = None
        if options.weights is not None or options.log_weights is not None:
            self.weights = self._weights(options.weights, options.log_weights)
        if (bounds := by_name(options.bounds, name)) is not None:
            self.lower, self.upper = self._bounds(bounds)
        if (period := by_name(options.period, name)) is not None:
            self.period = self._per_set(period, "period")
            if not is_traced(period) and not (np.isfinite(self.period) & (self.period > 0)).all():
                raise ValueError(f"period must be positive and finite, not {period}.")
            if self.lower is not None:
                raise ValueError(f"{name} has both bounds and a period. A circle has no ends.")
        self.operands = draws.present, self.weights, self.lower, self.upper, self.period

    @property
    def is_plain(self) -> bool:
        """Whether every draw counts alike, on the whole real line."""
        unweighted = self.draws.present is self.weights is None
        return unweighted and self.lower is self.period is None and self.nan_policy == "propagate"

    def run(self, statistic: Callable[..., Any], vector: Any = None, **options: Any) -> Any:
        """Apply `statistic(empirical, **options)`, or `statistic(empirical, vector, **options)`."""
        if self.values.size > 2**16:
            keep_freed_memory()
        if vector is not None:
            vector = runner.along(vector, self.axes, self.values.ndim)
        result, outside, missing = runner.run(
            _of_empirical,
            *(self.values, *self.operands, vector),
            axis=self.axes,
            kernel=statistic,
            omit=self.nan_policy == "omit",
            **options,
        )
        if self.lower is not None and not is_traced(outside) and np.any(np.asarray(outside)):
            raise ValueError(f"{self.name} has draws outside its bounds.")
        if self.nan_policy == "raise" and not is_traced(missing) and np.any(np.asarray(missing)):
            raise ValueError(f"{self.name} holds NaN. nan_policy='omit' leaves such draws out.")
        return result

    def located(self, result: Any, *, spread: bool = False) -> Any:
        """A result on the scale of the draws, in their precision and with their unit."""
        if self.values.dtype.itemsize == 2 and self.values.dtype.kind not in "iu":
            result = result.astype(self.values.dtype.newbyteorder("="))
        return self.draws.with_unit(result, 1 if spread else None)

    def _per_set(self, value: Any, option: str) -> Any:
        if self.draws.unit is not None and hasattr(value, "unit"):
            value = value.to_value(self.draws.unit)
        value = as_floats(value, option)
        shape = tuple(n for i, n in enumerate(self.values.shape) if i not in self.axes)
        xp = ops.namespace(value) if is_traced(value) else np
        try:
            return xp.expand_dims(xp.broadcast_to(value, shape), self.axes)
        except (ValueError, TypeError):
            raise ValueError(
                f"{option} has shape {value.shape}, but {self.name} has shape {shape}."
            ) from None

    def _bounds(self, bounds: Any) -> tuple[Any, Any]:
        try:
            lower, upper = bounds
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must be (lower, upper), with None for an open end, not {bounds!r}."
            ) from None
        lower = self._per_set(-np.inf if lower is None else lower, "bounds")
        upper = self._per_set(np.inf if upper is None else upper, "bounds")
        if is_traced(lower) or is_traced(upper):
            return lower, upper
        if not (lower < upper).all():
            raise ValueError(f"bounds of {self.name} must have lower < upper, not {bounds}.")
        return (None, None) if np.isinf(lower).all() and np.isinf(upper).all() else (lower, upper)

    def _weights(self, weights: Any, log_weights: Any) -> Any:
        if weights is not None and log_weights is not None:
            raise ValueError("Pass weights or log_weights, not both.")
        option = "weights" if log_weights is None else "log_weights"
        w = ops.floats(as_array(weights if log_weights is None else log_weights, option))
        shape = self.values.shape
        wanted = tuple(shape[axis] for axis in self.axes)
        if w.shape in (wanted, (self.size,)):
            w = w.reshape(wanted).transpose(tuple(np.argsort(self.axes)))
            w = w.reshape([n if i in self.axes else 1 for i, n in enumerate(shape)])
        elif w.ndim != len(shape) or any(
            n != m and (n != 1 or i in self.axes)
            for i, (n, m) in enumerate(zip(w.shape, shape, strict=True))
        ):
            raise ValueError(
                f"{option} has shape {w.shape}, but must have one entry for each draw of "
                f"{self.name}: shape {wanted}."
            )
        xp = np if not is_traced(w) and runner.is_on_host(w) else jnp
        w = xp.asarray(w)
        top = w.max(axis=self.axes, keepdims=True)
        if not is_traced(w):
            if not (top < np.inf).all():
                raise ValueError(f"{option} must be finite, but holds NaN or infinity.")
            if log_weights is None and (w < 0).any():
                raise ValueError("weights must not be negative. Pass logarithms as log_weights.")
            if (top == (0 if log_weights is None else -np.inf)).any():
                raise ValueError(f"{option} gives all the draws a weight of zero.")
        if log_weights is not None:
            return xp.exp(w - top)
        # A power of two keeps every bit, and brings the weights within float32's range.
        return w if xp is jnp else np.ldexp(w, -np.frexp(top)[1])


def _of_empirical(xp: Any, *blocks: Any, kernel: Any, omit: bool, **options: Any) -> Any:
    *operands, vector = blocks
    draws = Empirical(xp, *operands, omit=omit)
    result = kernel(draws, **options) if vector is None else kernel(draws, vector, **options)
    return draws.finish(result), draws.outside[:, 0], draws.missing[:, 0]


def by_name(option: Any, name: str) -> Any:
    """An option's value for one parameter, whether it was given by name or for all."""
    if option is not None and isinstance(option, Mapping):
        return {str(key): value for key, value in option.items()}.get(name)
    return option


def _axes(name: str, draws: Draws, axis: Any) -> tuple[int, ...]:
    ndim = draws.values.ndim
    if not ndim:
        raise ValueError(f"{name} is a single number. There must be an axis of draws.")
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and axis == 0:
        return tuple(range(draws.sample_axes or 1))
    axes = axis if isinstance(axis, tuple | list) else (axis,)
    try:
        if axes:
            numbers = [draws.dims.index(a) if isinstance(a, str) else a for a in axes]
            return normalize_axis_tuple(numbers, ndim)
    except (TypeError, ValueError):
        pass
    raise ValueError(
        f"axis={axis!r} must name distinct axes of {name}, whose shape is {draws.values.shape}."
    )
