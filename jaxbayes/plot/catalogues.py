"""A catalogue's intervals, with arrows for its limits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.core.arguments import as_masked
from jaxbayes.core.densities import scalars
from jaxbayes.core.precision import working_precision
from jaxbayes.plot import canvas
from jaxbayes.plot.marginals import one_probability
from jaxbayes.plot.sources import is_posterior, listed
from jaxbayes.summaries import Interval, hpd, quantile
from jaxbayes.summaries.inputs import map_draws
from jaxbayes.summaries.sets import by_name

_MOST_NAMES, _MOST_VECTOR_ROWS = 200, 2000


def intervals(
    results: Any,
    name: str | None = None,
    prob: float = 0.95,
    *,
    ax: Any = None,
    x: Any = None,
    names: Sequence[str] | None = None,
    center: Any = None,
    bounds: Any = None,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    label: str | None = None,
    xlabel: str | None = None,
    color: Any = "C0",
) -> Any:
    """One interval for each row. One that ends on a bound is a limit, and is drawn as an arrow.

    A row that is NaN or masked is marked with a cross at the edge of the axes.

    Args:
        results: An `Interval` of arrays, or a dict of them, as `jb.batch` returns. Or else a
            posterior, draws or a batch of distributions, whose HPD intervals and medians are shown.
        name: The parameter, if there are several.
        prob: The probability of the intervals that are computed here.
        ax: The matplotlib axes to draw on. By default, those of a new figure.
        x: Each row's position, such as its date. By default, its number.
        names: A name for each row instead, at most 200. The intervals then lie on their side.
        center: A point to mark in each interval.
        bounds: `(lower, upper)`, or a dict of such pairs. A posterior or a distribution has its
            own. For an `Interval` the default is `(0, None)`: a lower end of exactly 0 makes an
            upper limit.
        axis: The axis, or axes, of bare draws.
        weights: One non-negative weight for each of bare draws.
        log_weights: Their logarithms, instead.
        label: The label of the values' axis, which may hold `$maths$`.
        xlabel: The label of the positions' axis.
        color: A matplotlib colour.

    Returns:
        The axes.

    Examples:
        >>> flux = jb.Interval(np.array([0.0, 2.1, 0.4]), np.array([1.5, 4.0, 2.2]))
        >>> jb.plot.intervals({"flux": flux}).get_ylabel()
        'flux'
    """
    options = {"axis": axis, "weights": weights, "log_weights": log_weights}
    name, interval, median, bounds = _summarised(
        results, name, one_probability(prob), bounds, options
    )
    unit = getattr(interval.upper, "unit", None)
    size = np.size(interval.upper)
    if not size:
        raise ValueError("results has no rows.")
    lower, upper = (_column(end, "The interval", size, unit) for end in interval)
    if np.any(lower > upper):
        raise ValueError("An interval's lower end lies above its upper end.")
    floor, roof = (
        _column(
            np.broadcast_to(
                np.nan if end is None else getattr(end, "value", end), np.shape(interval.upper)
            ),
            "bounds",
            size,
        )
        for end in bounds
    )
    if names is not None and (x is not None or len(names) != size or size > _MOST_NAMES):
        raise ValueError(
            f"names must name each of the {size} rows, at most {_MOST_NAMES}, in place of x."
        )
    position = np.arange(size) if x is None else _column(x, "x", size)
    center = median if center is None else center

    sideways = names is not None
    ax = canvas.axes(ax, (5.5, 1.0 + 0.25 * size) if sideways else (6.0, 3.2))
    style = {"color": color, "rasterized": size > _MOST_VECTOR_ROWS}
    scale = 1 if size <= 100 else 0.6

    def points(rows: Any, values: Any, **more: Any) -> Any:
        pair = position[rows], values[rows]
        return ax.plot(*pair[:: -1 if sideways else 1], linestyle="", **(style | more))[0]

    failed = np.isnan(lower) | np.isnan(upper)
    at_floor, at_roof = (lower == floor) & ~failed, (upper == roof) & ~failed
    plain = (at_floor == at_roof) & ~failed
    bars = ax.hlines if sideways else ax.vlines
    bars(
        position[plain], lower[plain], upper[plain], linewidth=1.3 * scale, gid="interval", **style
    )
    if center is not None:
        center = _column(center, "center", size, unit)
        points(plain, center, marker="o", markersize=4 * scale, gid="center")
    key = {}
    for rows, ends, sign, words in (
        (at_floor & ~plain, upper, -1, "upper limit"),
        (at_roof & ~plain, lower, 1, "lower limit"),
    ):
        if rows.any():
            arrow = {
                "marker": _arrow(sign, sideways),
                "markersize": 22 * scale,
                "fillstyle": "none",
            }
            points(rows, ends, markeredgewidth=scale, gid=words, **arrow)
    if failed.any():
        edge = ax.get_yaxis_transform() if sideways else ax.get_xaxis_transform()
        cross = {"marker": "x", "color": "C3", "markersize": 5, "clip_on": False, "gid": "failed"}
        key["no result"] = points(failed, np.zeros(size), transform=edge, **cross)
        canvas.legend(ax, [*key.values()], [*key], loc="best")

    values, rows = (ax.xaxis, ax.yaxis) if sideways else (ax.yaxis, ax.xaxis)
    canvas.name_axis(values, name, label, unit=unit)
    ax.margins(**{"x" if sideways else "y": 0.1})
    if names is not None:
        rows.set_ticks(position, [canvas.literal(text, 44) for text in names])
        ax.set_ylim(size - 0.4, -0.6)
    else:
        canvas.name_axis(rows, "row" if x is None else "", xlabel)
        rows.get_major_locator().set_params(
            **({"integer": True, "min_n_ticks": 1} if x is None else {})
        )
    return ax


def _summarised(results: Any, name: Any, prob: float, bounds: Any, options: dict[str, Any]) -> Any:
    """The parameter's name, intervals, medians if known, and bounds."""
    if is_posterior(results):
        name = _one(results.bounds, name)
        return name, results.hpd(prob)[name], results.median()[name], results.bounds[name]
    named: Any = {name or "value": results} if isinstance(results, Interval) else results
    if isinstance(named, dict) and any(isinstance(leaf, Interval) for leaf in named.values()):
        name = _one(named, name)
        return name, named[name], None, by_name(bounds, name) or (0, None)
    named = {}
    map_draws(named.__setitem__, results)
    name = _one(named, name)
    leaf, bounds, unit = named[name], by_name(bounds, name), 1
    options = options | {"bounds": bounds}
    if isinstance(leaf, Distribution):
        with working_precision():
            bounds = [np.asarray(end) for end in scalars.bounds(leaf)]
    else:
        if leaf.sample_axes == 2 and options["axis"] == 0:
            options["axis"] = (0, 1)
        unit = 1 if leaf.unit is None else leaf.unit
        leaf = leaf.values if leaf.present is None else np.ma.array(leaf.values, mask=~leaf.present)
    interval = Interval(*(end * unit for end in hpd(leaf, prob, **options)))
    return name, interval, quantile(leaf, 0.5, **options) * unit, bounds or (None, None)


def _one(named: Any, name: str | None) -> str:
    if name in named or (name is None and len(named) == 1):
        return name or next(iter(named))
    raise ValueError(f"name must be one of {listed([*map(str, named)])}, not {name!r}.")


def _column(values: Any, name: str, size: int, unit: Any = None) -> np.ndarray:
    if unit is not None and hasattr(values, "unit"):
        values = values.to_value(unit)
    array, present = as_masked(values, name)
    if array.size != size:
        raise ValueError(f"{name} must have one entry for each of {size} rows, not {array.size}.")
    return np.where(True if present is None else present, np.asarray(array, float), np.nan).ravel()


def _arrow(sign: int, sideways: bool) -> Any:
    """A marker, so that it has the same length on any scale: a bar at the limit, and an arrow."""
    path = canvas.optional("matplotlib.path").Path
    strokes = np.array([[-3, 0], [3, 0], [0, 0], [0, 11], [-2.5, 7], [0, 11], [2.5, 7]]) * [1, sign]
    codes = [path.MOVETO, path.LINETO] * 3 + [path.LINETO]
    return path(strokes[:, :: -1 if sideways else 1], codes)
