"""The density of two parameters, and the levels of it that enclose given probabilities."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.core.arguments import check_count, is_traced
from jaxbayes.summaries import ops
from jaxbayes.summaries.diagnostics import fixed_levels
from jaxbayes.summaries.empirical import Empirical
from jaxbayes.summaries.inputs import named_draws
from jaxbayes.summaries.runner import run
from jaxbayes.summaries.sets import Options, Sets

_LARGEST_GRID = 2048


class Contours(NamedTuple):
    """A density on a grid, laid out for matplotlib's `contour(x, y, density, sorted(levels))`.

    Attributes:
        x: The grid of the first parameter.
        y: The grid of the second.
        density: Shaped (len(y), len(x)).
        levels: For each probability, the density above which that much of it lies.
    """

    x: Any
    y: Any
    density: Any
    levels: Any


def hpd_levels(
    x: Any,
    y: Any,
    prob: Any = (0.68, 0.95),
    *,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    size: int = 128,
) -> Contours:
    r"""The joint density of two parameters, and the levels $c$ with $P(f \ge c) = p$.

    The density is a Gaussian kernel estimate that follows the correlation, renormalised at the
    bounds, with one step of multiplicative bias correction (Jones, Linton and Nielsen 1995). Each
    level is a quantile of its values at the draws (Hyndman 1996).

    Args:
        x: The draws of the first parameter.
        y: The draws of the second, in the same shape. A pair with a masked entry is left out.
        prob: The probability, or an array of them, whose axes then lead `levels`.
        axis: The axis, or axes, of the draws.
        weights: One non-negative weight for each draw.
        log_weights: Their logarithms, instead.
        bounds: `((x_lower, x_upper), (y_lower, y_upper))`, with None for what is open.
        size: The points along each side of the grid, at most 2,048.

    Examples:
        >>> x, y = np.random.default_rng(0).normal(size=(2, 100_000))
        >>> print((2 * np.pi * jb.hpd_levels(x, y, [0.5, 0.9]).levels).round(1))
        [0.5 0.1]
    """
    levels = fixed_levels(prob)
    if check_count(size, "size", minimum=8) > _LARGEST_GRID:
        raise ValueError(f"size must be at most {_LARGEST_GRID}, not {size}.")
    bounds = (None, None) if bounds is None else bounds
    if len(bounds) != 2:
        raise ValueError("bounds must be ((x_lower, x_upper), (y_lower, y_upper)).")
    named = named_draws({"x": x, "y": y})
    if list(named) != ["x", "y"] or named["x"].values.shape != named["y"].values.shape:
        raise ValueError("x and y must be two arrays of draws with the same shape.")
    a, b = (
        Sets(name, draws, Options(axis, weights, log_weights, ends))
        for (name, draws), ends in zip(named.items(), bounds, strict=True)
    )
    present = a.draws.present
    if b.draws.present is not None:
        present = b.draws.present if present is None else present & b.draws.present
    arrays = a.values, b.values, present, a.weights, a.lower, a.upper, b.lower, b.upper
    (x, y, density, found), outside = run(
        _contours, *arrays, axis=a.axes, grid=4 * size**2, probs=levels.typed, size=size
    )
    if not is_traced(outside) and np.any(np.asarray(outside)):
        raise ValueError("x or y has draws outside its bounds.")
    found = ops.namespace(found).moveaxis(found, -1, 0)
    found = found.reshape(levels.shape + found.shape[1:])[()]
    per_area = a.draws.with_unit(1, -1) * b.draws.with_unit(1, -1)
    if hasattr(per_area, "unit"):
        density, found = density * per_area.unit, found * per_area.unit
    return Contours(a.draws.with_unit(x), b.draws.with_unit(y), density, found)


class _Axis:
    """One parameter's grid, and its draws and bandwidth in units of the grid's step."""

    def __init__(self, draws: Empirical, tail: float, size: int) -> None:
        xp = draws.xp
        q = draws.quantile(np.array([[tail, 0.25, 0.75, 1 - tail]]))
        # The last scale is that of one peak among several. Each is the std for a normal.
        narrow = xp.subtract(*draws.hpd(0.3)[::-1]) / 0.7706
        scale = xp.minimum(xp.minimum(draws.std, (q[:, 2:3] - q[:, 1:2]) / 1.349), 1.5 * narrow)
        scale = xp.where(scale > 0, scale, draws.std)
        bandwidth = 1.2 * scale * draws.effective_size ** (-1 / 7)
        low, high = q[:, :1] - 3 * bandwidth, q[:, 3:] + 3 * bandwidth
        if draws.lower is not None:
            low, high = xp.maximum(low, draws.lower), xp.minimum(high, draws.upper)
        self.step = (high - low) / (size - 1)
        self.grid = xp.minimum(low + self.step * np.arange(size), high)
        position = (draws.unsorted - low) / self.step
        self.on_grid = (draws.unsorted >= low) & (draws.unsorted <= high)
        self.position = xp.clip(position, 0, size - 1)
        self.index = xp.clip(xp.floor(self.position).astype(int), 0, size - 2)
        self.bandwidth = bandwidth / self.step


def _contours(xp: Any, x: Any, y: Any, *rest: Any, probs: tuple[float, ...], size: int) -> Any:
    present, weights, *bounds = rest
    first = Empirical(xp, x, present, weights, *bounds[:2])
    second = Empirical(xp, y, present, weights, *bounds[2:])
    a, b = (_Axis(draws, (1 - max(probs)) / 20, size) for draws in (first, second))
    weights = xp.ones_like(a.position) if first.weights is None else first.weights
    mass = (a.on_grid & b.on_grid) * weights / weights.sum(axis=1, keepdims=True)

    def corners() -> Iterator[tuple[Any, Any]]:
        for i, j in itertools.product((0, 1), repeat=2):
            part = (1 - abs(a.position - a.index - i)) * (1 - abs(b.position - b.index - j))
            yield (b.index + j) * size + a.index + i, part

    counts: Any = sum(ops.histogram(cell, mass * part, size**2) for cell, part in corners())
    smooth = _smoother(xp, a.bandwidth, b.bandwidth, _correlation(first, a, b), size)
    counts = counts.reshape(-1, size, size)
    side = np.pad(np.ones(size - 2), 1, constant_values=0.5)
    area = side * side[:, None]
    inside = smooth(xp.asarray(area))
    pilot = smooth(counts) / inside
    floor = 1e-5 * pilot.max(axis=(1, 2), keepdims=True)
    density = pilot * smooth(counts / xp.maximum(pilot, floor)) / inside
    density = density * (counts.sum(axis=(1, 2)) / (density * area).sum(axis=(1, 2)))[:, None, None]
    at_draws = sum(ops.take(density.reshape(-1, size**2), cell) * part for cell, part in corners())
    levels = Empirical(xp, at_draws * (mass > 0), weights=weights).quantile(1 - np.array([probs]))
    first.void = first.void | second.void
    density, levels = density / a.step[..., None] / b.step[..., None], levels / a.step / b.step
    return first.finish((a.grid, b.grid, density, levels)), (first.outside | second.outside)[:, 0]


def _correlation(draws: Empirical, *axes: _Axis) -> Any:
    x, y = (axis.position - draws.average(axis.position) for axis in axes)
    return draws.average(x * y) / draws.xp.sqrt(draws.average(x * x) * draws.average(y * y))


def _smoother(xp: Any, across: Any, up: Any, correlation: Any, size: int) -> Any:
    """Convolution with a Gaussian of these bandwidths, kept wide enough for the grid to resolve."""
    lag = np.fft.fftfreq(2 * size, 1 / (2 * size))
    xx, yy, xy = (v[..., None] for v in (across**2 + 0.3, up**2 + 0.3, correlation * across * up))
    form = yy * lag**2 - 2 * xy * lag * lag[:, None] + xx * lag[:, None] ** 2
    kernel = xp.fft.rfft2(xp.exp(-xp.minimum(form / (2 * (xx * yy - xy**2)), 60)))

    def smooth(grid: Any) -> Any:
        product = xp.fft.rfft2(grid, (2 * size, 2 * size)) * kernel
        return xp.maximum(xp.fft.irfft2(product)[:, :size, :size], 0)

    return smooth
