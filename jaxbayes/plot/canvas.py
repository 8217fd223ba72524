"""Axes, labels and legends, with no change to matplotlib's settings."""

import importlib
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbayes.core.arguments import as_floats


def optional(module: str, requirement: str = "'jaxbayes[plot]'") -> Any:
    """Import a package that only pictures need."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ImportError(f"This picture needs {package}: pip install {requirement}") from error


def axes(ax: Any, size: tuple[float, float] = (5.0, 3.2)) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is None:
        return optional("matplotlib.pyplot").subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, optional("matplotlib.axes").Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def literal(text: Any, width: int = 48) -> str:
    """A name, wrapped, in the form that matplotlib draws letter for letter."""
    lines: list[str] = []
    line = ""
    for word in re.findall(r"[^ _.]*[ _.]?", str(text)):
        if line and len(line + word.rstrip()) > width:
            lines, line = [*lines, line], ""
        line += word
    text = "\n".join(part for line in (*lines, line) for part in textwrap.wrap(line, width + 1))
    if not optional("matplotlib").rcParams["text.usetex"]:
        return text.replace("$", r"\$")
    return re.sub(r"[\\{}$&#^_%~<>|]", lambda match: rf"\texttt{{\char{ord(match[0])}}}", text)


def name_axis(
    axis: Any, name: str, label: str | None = None, *, unit: Any = None, bins: int = 8
) -> None:
    """Label an axis with a name and unit as plain text, or else with `label` as it stands.

    A common offset or power of ten goes from the ticks into the label.
    """
    from jaxbayes.plot.ticks import ShortTicks

    points = axis.axes.bbox.size["xy".index(axis.axis_name)] * 72 / axis.figure.dpi
    width = max(18, int(points / (0.5 * axis.label.get_fontsize())))
    name = f"{name} [{unit}]" if str(unit or "") else name
    axis.set_label_text(literal(name, width) if label is None else label)
    if axis.get_scale() == "linear":
        ticker = optional("matplotlib.ticker")
        axis.set_major_locator(ticker.MaxNLocator(bins, steps=[1, 2, 5, 10], min_n_ticks=2))
        axis.set_major_formatter(ShortTicks(width))


def legend(owner: Any, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """A frameless legend, which also keeps labels that start with an underscore."""
    options |= {"frameon": False, "fontsize": "small", "handlelength": 1.5, "columnspacing": 1}
    drawn = owner.legend(handles, [" "] * len(labels), handletextpad=0.5, **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def percent(prob: float) -> str:
    """A probability, as text."""
    return literal(f"{100 * prob:g}%")


def as_limits(limits: Any, name: str) -> tuple[float, float]:
    """The two ends of an axis."""
    ends = np.asarray(as_floats(limits, name), float)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(f"{name} must be two finite numbers, the lower first, not {limits}.")
    return ends[0], ends[1]
