"""Every pair of parameters, for one posterior or several."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxbayes.core.arguments import as_floats, check_probability
from jaxbayes.plot import canvas
from jaxbayes.plot.marginals import draw_density
from jaxbayes.plot.sources import Forecast, Source, listed, source
from jaxbayes.plot.views import View, ceiling
from jaxbayes.summaries.sets import Options

_MOST_PARAMETERS = 16


def corner(
    *posteriors: Any,
    names: Sequence[str] | None = None,
    prob: Any = (0.68, 0.95),
    ax: Any = None,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    limits: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    legend: Sequence[str] | None = None,
    colors: Sequence[Any] | None = None,
    truths: Mapping[str, float] | None = None,
) -> Any:
    r"""Marginals on the diagonal, and below it the contours that enclose each probability.

    A contour is the level $c$ with $P(f \ge c) = p$, from `jb.hpd_levels`. A `Fisher` is drawn
    dashed, as the ellipses $\Delta\chi^2 = -2 \log(1 - p)$ about the point at which it was taken.

    Args:
        *posteriors: Posteriors, containers of draws, or `Fisher` matrices, matched by name.
        names: The parameters to show, in order, at most 16. By default, all of the first's.
        prob: The probability inside each contour.
        ax: A square array of matplotlib axes, such as an earlier call returned.
        axis: The axis, or axes, of bare draws.
        weights: The weights of bare draws. With several posteriors, a list with an entry for
            each, None where there are none.
        log_weights: Their logarithms, instead.
        bounds: `(lower, upper)` by name, for bare draws and Fisher matrices.
        limits: The range to show, by name.
        labels: Axis labels by name, which may hold `$maths$`. Names themselves are plain text.
        legend: A label for each posterior.
        colors: A matplotlib colour for each posterior.
        truths: Values to mark with lines, by name.

    Returns:
        The square array of axes. Those above the diagonal are hidden.

    Examples:
        >>> a, b = np.random.default_rng(0).normal(size=(2, 4000))
        >>> jb.plot.corner({"a": a, "b": abs(a + b)}, bounds={"b": (0, None)}).shape
        (2, 2)
    """
    if not posteriors:
        raise TypeError("corner needs at least one posterior.")
    check_probability(prob, "prob")
    probs, count = np.unique(as_floats(prob, "prob"))[::-1], len(posteriors)
    pairs = zip(
        *(
            [value] if count == 1 else _each(value, count, name)
            for name, value in (("weights", weights), ("log_weights", log_weights))
        ),
        strict=True,
    )
    sources = [
        source(p, Options(axis, w, log_w, bounds))
        for p, (w, log_w) in zip(posteriors, pairs, strict=True)
    ]
    Options(bounds=bounds).check_names([name for found in sources for name in found.names])
    names = _names(sources, names)
    limits, labels, truths = (
        _by_name(value, option, sources)
        for option, value in (("limits", limits), ("labels", labels), ("truths", truths))
    )
    colors, legend = _each(colors, count, "colors"), _each(legend, count, "legend")
    views = [{name: s.view(name) for name in names if name in s.entries} for s in sources]
    units = {name: _unit(name, views) for name in names}
    panels = _panels(ax, len(names))
    # Each earlier overlay left one line on a diagonal panel at most.
    drawn = max(sum(line.get_gid() == "marginal" for line in p.lines) for p in panels.diagonal())

    windows = []
    for name, panel in zip(names, panels.diagonal(), strict=True):
        ends = [own[name].window(probs[0]) for own in views if name in own]
        ends += [panel.get_xlim()] if panel.has_data() else []
        given = limits.get(name, (np.min(ends), np.max(ends)))
        windows.append(canvas.as_limits(given, f"limits[{name!r}]"))

    lines = []
    for number, (found, own) in enumerate(zip(sources, views, strict=True)):
        color = f"C{drawn + number}" if colors[number] is None else colors[number]
        style = {"color": color, "linestyle": "--" if isinstance(found, Forecast) else "-"}
        lines.append(canvas.optional("matplotlib.lines").Line2D([], [], **style))
        for row, column in zip(*np.tril_indices(len(names)), strict=True):
            x, y, panel = names[column], names[row], panels[row, column]
            if x == y and x in own:
                _diagonal(panel, own[x], windows[row], style)
            elif x in own and y in own:
                _joint(panel, found, x, y, probs, style)

    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        panel = panels[row, column]
        panel.set_xlim(windows[column])
        sides = [(panel.xaxis, column, panel.axvline, row == len(names) - 1)]
        if row != column:
            panel.set_ylim(windows[row])
            sides.append((panel.yaxis, row, panel.axhline, column == 0))
        for side, index, mark, outer in sides:
            name = names[index]
            canvas.name_axis(side, name, labels.get(name), unit=units[name], bins=4)
            side.label.set_visible(outer)
            side.set_tick_params(label1On=outer, labelsize="small", direction="in")
            if name in truths:
                mark(truths[name], color="0.3", linewidth=0.7, linestyle=":")
    if any(label is not None for label in legend):
        place = {"bbox_to_anchor": (1, 1), "bbox_transform": panels[0, -1].transAxes}
        canvas.legend(panels[0, -1].figure, lines, legend, loc="upper right", **place)
    panels[0, 0].figure.align_labels(panels[np.tril_indices(len(names))])
    return panels


def _diagonal(panel: Any, view: View, window: tuple[float, float], style: dict[str, Any]) -> None:
    top = panel.get_ylim()[1] if panel.has_data() else 0
    x, density = view.curve(*window)
    draw_density(panel, view, x, density, gid="marginal", **style)
    panel.set(ylim=(0, max(top, 1.1 * ceiling(x, density))), yticks=[])


def _joint(panel: Any, found: Source, x: str, y: str, probs: Any, style: dict[str, Any]) -> None:
    """The contours of `probs`, which descend."""
    if isinstance(found, Forecast):
        for ellipse in found.ellipses(x, y, probs):
            panel.plot(*ellipse, linewidth=1.1, **style)
        return
    *grid, density, levels = found.contours(x, y, probs)
    # In units of the peak, any scale of density is within matplotlib's tolerances.
    density, levels, color = (
        density / density.max(),
        np.unique(levels / density.max()),
        style["color"],
    )
    rgba = canvas.optional("matplotlib.colors").to_rgba
    shades = [rgba(color, 0.5 * (i + 0.7) / len(levels)) for i in range(len(levels))]
    panel.contourf(*grid, density, [*levels, 2], colors=shades)
    panel.contour(*grid, density, levels, colors=[color], linewidths=0.9)


def _unit(name: str, views: list[dict[str, View]]) -> Any:
    units = {own[name].unit for own in views if name in own} - {None}
    if len(units) > 1:
        raise ValueError(f"{name} comes in the units {listed([*map(str, units)])}. Convert to one.")
    return next(iter(units), None)


def _panels(ax: Any, size: int) -> Any:
    if ax is None:
        side = 0.9 + 1.6 * max(size, 1.5)
        pyplot = canvas.optional("matplotlib.pyplot")
        figure = pyplot.figure(figsize=(side, side), layout="constrained")
        figure.get_layout_engine().set(wspace=0, hspace=0)
        ax = figure.subplots(size, size, squeeze=False)
    panels = np.atleast_2d(np.asarray(ax, object))
    if panels.shape != (size, size):
        raise ValueError(f"ax must be {size} × {size} axes for these names, not {panels.shape}.")
    for panel in panels[np.triu_indices(size, 1)]:
        panel.set_axis_off()
    return panels


def _names(sources: list[Source], names: Sequence[str] | None) -> list[str]:
    known = list(dict.fromkeys(entry for found in sources for entry in found.entries))
    chosen = list(sources[0].entries) if names is None else []
    for name in [names] if isinstance(names, str) else () if names is None else names:
        if not (entries := [entry for found in sources for entry in found.select(name)]):
            raise ValueError(f"names has the unknown {name!r}. There are {listed(known)}.")
        chosen += entries
    chosen = list(dict.fromkeys(chosen))
    if not 0 < len(chosen) <= _MOST_PARAMETERS:
        raise ValueError(
            f"A corner plot shows 1 to {_MOST_PARAMETERS} parameters, not {len(chosen)}. Choose "
            "with names=, or pass axis=(0, 1) if the draws are shaped (chain, draw, ...)."
        )
    if any(set(chosen).isdisjoint(found.entries) for found in sources):
        raise ValueError(f"Each posterior must have one of the parameters {listed(chosen)}.")
    return chosen


def _each(values: Any, count: int, name: str) -> list[Any]:
    values = [None] * count if values is None else [values] if isinstance(values, str) else values
    if len(values) != count:
        raise ValueError(f"{name} must have one entry for each of the {count} posteriors.")
    return list(values)


def _by_name(values: Any, option: str, sources: list[Source]) -> Mapping[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"{option} must be a dict by parameter name, not {values!r:.60}.")
    result: dict[str, Any] = {}
    for name, value in values.items():
        entries = next(filter(None, (found.select(name) for found in sources)), [])
        if not entries:
            raise ValueError(f"{option} names {name!r}, which is not a parameter.")
        spread = option == "truths" and np.ndim(value)
        parts = np.ravel(value) if spread else [value] * len(entries)
        result.update(zip(entries, _each(parts, len(entries), f"{option}[{name!r}]"), strict=True))
    return result
