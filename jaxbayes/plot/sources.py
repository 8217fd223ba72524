"""Posteriors, draws, distributions and Fisher matrices, behind one interface."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from jaxbayes.core.densities import scalars
from jaxbayes.core.precision import working_precision
from jaxbayes.information import Fisher
from jaxbayes.plot.views import View
from jaxbayes.summaries import Contours, hpd_levels
from jaxbayes.summaries.inputs import Draws, map_draws
from jaxbayes.summaries.sets import Options, Sets, by_name

_DRAWS, _MOST_NUMBERS = 100_000, 10**7
_CHAINS_HINT = " If the draws are shaped (chain, draw, ...), pass axis=(0, 1)."


class Source:
    """Named parameters. An array's entries are called `beta[0]` and so on.

    Attributes:
        entries: For each scalar's name, the parameter that holds it and its index there.
    """

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.names = list(shapes)
        self.entries = {
            name + (f"[{','.join(map(str, index))}]" if index else ""): (name, index)
            for name, shape in shapes.items()
            for index in np.ndindex(shape)
        }

    def view(self, entry: str) -> View:
        """The marginal of one scalar."""
        raise NotImplementedError

    def contours(self, x: str, y: str, probs: np.ndarray) -> Contours:
        """The joint density of two scalars, and its levels."""
        raise NotImplementedError

    def select(self, name: str) -> list[str]:
        """The scalars that a name stands for: itself, or its entries."""
        return [entry for entry, (whole, _) in self.entries.items() if name in (entry, whole)]

    def only(self, name: str | None) -> str:
        """The one scalar that `name` picks; None picks from all."""
        found = list(self.entries) if name is None else self.select(name)
        if len(found) != 1:
            raise ValueError(
                f"name must pick one scalar parameter of {listed(found or [*self.entries])}, not "
                f"{name!r}.{_CHAINS_HINT if len(found) > 64 else ''}"
            )
        return found[0]


class Sampled(Source):
    """Any container of draws, or of distributions."""

    def __init__(self, samples: Any, options: Options) -> None:
        self.leaves: dict[str, Any] = {}
        map_draws(self.leaves.__setitem__, samples)
        self.options = options
        super().__init__({name: self._shape(name) for name in self.leaves})

    def view(self, entry: str) -> View:
        name, index = self.entries[entry]
        if isinstance(self.leaves[name], Draws):
            return self._complete(entry)[0]
        if index:
            raise ValueError(f"{name} is a batch of distributions. Pass one, or draws from them.")
        self.options._refuse_for_distribution(name)
        return exact_view(self.leaves[name])

    def contours(self, x: str, y: str, probs: np.ndarray) -> Contours:
        if not all(isinstance(self.leaves[self.entries[e][0]], Draws) for e in (x, y)):
            raise TypeError("A corner plot needs a posterior or draws, not separate distributions.")
        a, b = self._complete(x, y)
        bounds = a.bounds, b.bounds
        return hpd_levels(a.subject, b.subject, probs, weights=a.options["weights"], bounds=bounds)

    def _shape(self, name: str) -> tuple[int, ...]:
        leaf = self.leaves[name]
        if not isinstance(leaf, Draws):
            return leaf.batch_shape + leaf.event_shape
        return tuple(np.delete(leaf.values.shape, self._sets(name).axes))

    def _sets(self, name: str) -> Sets:
        return Sets(name, self.leaves[name], self.options)

    def _complete(self, *entries: str) -> list[View]:
        """The views of these scalars, on the draws in which none is masked."""
        columns = [self._column(entry) for entry in entries]
        if len({len(x) for x, *_ in columns}) > 1:
            raise ValueError(f"{listed(entries)} must have the same number of draws.")
        kept = np.all([present for _, present, *_ in columns], axis=0)
        views = []
        for entry, (x, _, weights, bounds, unit) in zip(entries, columns, strict=True):
            x = x[kept].astype(float if x.dtype.kind not in "biu" else int)
            if not np.isfinite(x).all():
                raise ValueError(f"{entry} has draws that are NaN or infinite. Mask them.")
            if not len(x) or x.min() == x.max():
                raise ValueError(f"{entry} doesn't vary, so it has no density. Leave it out.")
            if x.min() < bounds[0] or x.max() > bounds[1]:
                raise ValueError(f"{entry} has draws outside its bounds.")
            options = {"weights": None if weights is None else weights[kept], "bounds": bounds}
            views.append(View(x, options, bounds, unit))
        return views

    def _column(self, entry: str) -> tuple[Any, ...]:
        name, index = self.entries[entry]
        sets = self._sets(name)

        def column(array: Any) -> np.ndarray:
            array = np.broadcast_to(np.asarray(array), sets.values.shape)
            return np.moveaxis(array, sets.axes, range(-len(sets.axes), 0))[index].ravel()

        bounds = (-np.inf, np.inf)
        if sets.lower is not None:
            bounds = column(sets.lower)[0], column(sets.upper)[0]
        present = column(True if sets.draws.present is None else sets.draws.present)
        weights = None if sets.weights is None else column(sets.weights)
        return column(sets.values), present, weights, bounds, sets.draws.unit


class Marginals(Source):
    """A posterior with exact marginals. Its joint density comes from draws with a fixed key."""

    def __init__(self, posterior: Any) -> None:
        super().__init__({name: np.shape(posterior.bounds[name][0]) for name in posterior.names})
        self.posterior = posterior

    def view(self, entry: str) -> View:
        name, index = self.entries[entry]
        return self._drawn.view(entry) if index else exact_view(self.posterior.marginal(name))

    def contours(self, x: str, y: str, probs: np.ndarray) -> Contours:
        return self._drawn.contours(x, y, probs)

    @functools.cached_property
    def _drawn(self) -> Sampled:
        size = min(_DRAWS, _MOST_NUMBERS // len(self.entries))
        draws = self.posterior.sample(jax.random.key(0), size)
        return Sampled(draws, Options(bounds=self.posterior.bounds))


class Forecast(Source):
    """The Gaussian that a Fisher matrix forecasts. Bounds only cut the view of it."""

    def __init__(self, info: Fisher, options: Options) -> None:
        if np.ndim(info.matrix) != 2:
            raise ValueError(f"Pass one Fisher matrix, not a batch of shape {info.matrix.shape}.")
        self.entries = {name: (name.partition("[")[0], (i,)) for i, name in enumerate(info.names)}
        self.names = list(dict.fromkeys(name for name, _ in self.entries.values()))
        self.mean, self.covariance = (np.asarray(x, float) for x in (info.point, info.covariance()))
        self.options = options

    def view(self, entry: str) -> View:
        name, (row,) = self.entries[entry]
        lower, upper = by_name(self.options.bounds, name) or (None, None)
        bounds = (
            -np.inf if lower is None else np.min(lower),
            np.inf if upper is None else np.max(upper),
        )
        normal = dist.Normal(float(self.mean[row]), math.sqrt(self.covariance[row, row]))
        return View(normal, {}, bounds)

    def ellipses(self, x: str, y: str, probs: np.ndarray) -> np.ndarray:
        """Closed curves, shaped (prob, coordinate, point), at Δχ² = -2 log(1 - prob)."""
        rows = [self.entries[entry][1][0] for entry in (x, y)]
        std = np.sqrt(self.covariance[rows, rows])
        lag = np.arccos(np.clip(self.covariance[*rows] / std[0] / std[1], -1, 1))
        unit = std[:, None] * np.cos(np.linspace(0, 2 * np.pi, 201) + np.array([[0], [lag]]))
        return self.mean[rows, None] + np.sqrt(-2 * np.log1p(-probs))[:, None, None] * unit


def source(posterior: Any, options: Options) -> Source:
    """Read whatever stands for a posterior. One of ours brings its own bounds and weights."""
    if isinstance(posterior, Fisher):
        return Forecast(posterior, options)
    if not is_posterior(posterior):
        return Sampled(posterior, options)
    if options.weights is not None or options.log_weights is not None:
        raise ValueError("weights apply to bare draws. A posterior has its own.")
    if np.ndim(posterior.status):
        raise ValueError("This is a stack of posteriors. Pass one of them, or use plot.intervals.")
    if hasattr(posterior, "marginal"):
        return Marginals(posterior)
    draws = {name: posterior.draws[name] for name in posterior.names}
    return Sampled(draws, Options((0, 1), None, posterior.log_weights, posterior.bounds))


def is_posterior(value: Any) -> bool:
    """Whether `value` came from `sample`, `integrate` or `laplace`."""
    return hasattr(value, "hpd") and isinstance(getattr(value, "bounds", None), Mapping)


def exact_view(d: Any) -> View:
    """The view of a distribution of one scalar."""
    with working_precision():
        lower, upper = map(float, scalars.bounds(d))
    return View(d, {}, (lower, upper))


def listed(names: Any) -> str:
    """Names for a message."""
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
