"""One parameter's marginal, with its two kinds of interval."""

from typing import Any

import numpy as np

from jaxbayes.core.arguments import as_floats, check_probability
from jaxbayes.plot import canvas
from jaxbayes.plot.sources import source
from jaxbayes.plot.views import View, ceiling
from jaxbayes.summaries.sets import Options


def marginal(
    posterior: Any,
    name: str | None = None,
    prob: float = 0.95,
    *,
    ax: Any = None,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    limits: Any = None,
    label: str | None = None,
    color: Any = "C0",
) -> Any:
    r"""A marginal density with its HPD region shaded, above the equal-tailed interval and median.

    Args:
        posterior: A posterior, draws in any container that `jb.hpd` takes, a scalar numpyro
            distribution, or a `Fisher`.
        name: The parameter, or an entry such as `"beta[0]"`. It may be left out if there is one.
        prob: The probability of the region and of the interval.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        axis: The axis, or axes, of bare draws.
        weights: One non-negative weight for each of bare draws.
        log_weights: Their logarithms, instead.
        bounds: `(lower, upper)` for bare draws, or a dict of such pairs by name.
        limits: The range to show.
        label: The axis label, which may hold `$maths$`. By default the name, as plain text.
        color: A matplotlib colour.

    Returns:
        The axes.

    Examples:
        >>> jb.plot.marginal(dist.Gamma(2.5, 1.0), label="rate").get_xlabel()
        'rate'
    """
    prob = one_probability(prob)
    options = Options(axis, weights, log_weights, bounds)
    found = source(posterior, options)
    options.check_names(found.names)
    name = found.only(name)
    view = found.view(name)
    region, (lower, median, upper) = view.region(prob), view.quantiles(prob)
    low, high = view.window(prob)
    low, high = (
        max(min(low, region.min()), view.bounds[0]),
        min(max(high, region.max()), view.bounds[1]),
    )
    low, high = (low, high) if limits is None else canvas.as_limits(limits, "limits")
    x, density = view.curve(low, high)

    ax = canvas.axes(ax)
    top = ceiling(x, density)
    if ax.has_data():
        top = max(top, ax.get_ylim()[1] / 1.25)
        if limits is None:
            low, high = min(low, ax.get_xlim()[0]), max(high, ax.get_xlim()[1])
    draw_density(ax, view, x, density, color=color)
    for start, stop in region:
        if view.has_bars(x[0], x[-1]):
            inside = (x >= start) & (x <= stop)
            edges, heights = _steps(x[inside], density[inside])
        else:
            edges = np.concatenate([[start], x[(x > start) & (x < stop)], [stop]])
            heights = np.interp(edges, x, density)
        shade = ax.fill_between(edges, heights, color=color, alpha=0.3, linewidth=0)

    # Bars stack below zero, so that those of several marginals on one axis don't hide each other.
    bars = [line for line in ax.lines if line.get_gid() == "eti"]
    bars += ax.plot(
        [lower, median, upper], [0] * 3, color=color, marker="|", markevery=2, gid="eti"
    )
    dots = [line for line in ax.lines if line.get_gid() == "median"]
    dots += ax.plot([median], [0], "o", color=color, markersize=4, gid="median")
    for row, pair in enumerate(zip(bars, dots, strict=True), 1):
        for line in pair:
            line.set_ydata(np.full(len(line.get_xdata()), -0.06 * row * top))
    pad = 0.5 * view.has_bars(x[0], x[-1])
    ax.set(xlim=(low - pad, high + pad), ylim=(-0.06 * (len(bars) + 1) * top, 1.25 * top))
    canvas.name_axis(ax.xaxis, name, label, unit=view.unit)
    canvas.name_axis(ax.yaxis, "probability" if view.discrete else "density", bins=6)
    ax.axhline(0, color="0.8", linewidth=0.6, zorder=0)
    words = [f"{canvas.percent(prob)} {kind}" for kind in ("HPD", "equal-tailed")]
    canvas.legend(ax, [shade, (bars[-1], dots[-1])], words, loc="upper right", ncols=2)
    return ax


def draw_density(ax: Any, view: View, x: np.ndarray, density: np.ndarray, **style: Any) -> Any:
    """Draw a curve, or the steps of a few integers, and return the line."""
    return ax.plot(*_steps(x, density) if view.has_bars(x[0], x[-1]) else (x, density), **style)[0]


def _steps(integers: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (integers[:, None] + [-0.5, 0.5]).ravel(), np.repeat(heights, 2)


def one_probability(prob: Any) -> float:
    """Require a single probability."""
    check_probability(prob, "prob")
    if np.ndim(prob):
        raise ValueError(f"prob must be one number, not {prob}.")
    return float(str(as_floats(prob, "prob")))
