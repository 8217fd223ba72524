"""A summary's lines as text, HTML and LaTeX."""

import html as markup
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.summaries.digits import format_together, format_value

MAX_RHAT = 1.01
MIN_ESS = 400
ADVICE = f"R-hat should be at most {MAX_RHAT}, and each ESS at least {MIN_ESS}."

_WIDTH = 100

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " "}
)


class Line(NamedTuple):
    """One scalar's `Row`, and whether each end of its interval is a bound."""

    name: str
    unit: str
    row: Any
    at_lower: bool
    at_upper: bool

    @property
    def uncertainty(self) -> float:
        """What sets the digits. A heavy tail's std would hide them, so the interval counts too."""
        scales = float(self.row.std), (float(self.row.hpd_upper) - float(self.row.hpd_lower)) / 2
        return min((scale for scale in scales if 0 < scale < math.inf), default=0.0)


def doubts(row: Any) -> dict[str, Any]:
    """Each cause for doubt, and where it holds."""
    return {"R-hat": row.rhat > MAX_RHAT, "ESS": np.fmin(row.ess_bulk, row.ess_tail) < MIN_ESS}


def cells(lines: Sequence[Line], known: Sequence[str], prob: float | None) -> list[list[str]]:
    """The header and the lines as words. Diagnostics that aren't `known` have no column."""
    fields = ["mean", "std", "median", "hpd_lower", "hpd_upper"]
    fields += [field for field in known if field not in fields]
    grid = [["", *(field.replace("hpd_", f"{_interval(prob)} ") for field in fields), ""]]
    for line in lines:
        causes = ", ".join(cause for cause, found in doubts(line.row).items() if found)
        name = f"{line.name} ({line.unit})" if line.unit else line.name
        grid.append([name, *(_cell(line, field) for field in fields), causes and f"! {causes}"])
    return grid


def text(grid: list[list[str]], notes: Sequence[str]) -> str:
    """Aligned columns. Where they would be too wide, the diagnostics go below the estimates."""
    # One heading spans the interval's two ends.
    upper = max((len(row[5]) for row in grid[1:]), default=0)
    ends = [grid[0][4].removesuffix(" lower"), *(f"{r[4]}  {r[5]:>{upper}}" for r in grid[1:])]
    grid = [[*row[:4], both, *row[6:]] for row, both in zip(grid, ends, strict=True)]
    lines = aligned(grid, flagged=True)
    if max(map(len, lines)) > _WIDTH and len(grid[0]) > 6:
        below = aligned([[row[0], *row[5:]] for row in grid], flagged=True)
        lines = [*aligned([row[:5] for row in grid]), "", *below]
    return "\n".join([*lines, *notes])


def aligned(grid: Sequence[Sequence[str]], *, flagged: bool = False) -> list[str]:
    """Lines with the names to the left and the values to the right. Flags come last."""
    first, *widths = (max(map(len, column)) for column in zip(*grid, strict=True))
    widths[-1] *= not flagged
    return [
        "  ".join([name.ljust(first), *map(str.rjust, values, widths)]).rstrip()
        for name, *values in grid
    ]


def html(grid: list[list[str]], notes: Sequence[str]) -> str:
    """A plain table, which takes the notebook's own style."""

    def tagged(tag: str, words: Sequence[str]) -> str:
        return "".join(f"<{tag}>{markup.escape(word)}</{tag}>" for word in words)

    head = f"<thead><tr>{tagged('th', grid[0])}</tr></thead>"
    body = "\n".join(f"<tr>{tagged('th', row[:1])}{tagged('td', row[1:])}</tr>" for row in grid[1:])
    return f"<table>\n{head}\n<tbody>\n{body}\n</tbody>\n</table>{tagged('p', notes)}"


def latex(lines: Sequence[Line], prob: float | None, labels: Mapping[str, str]) -> str:
    """A `tabular` that needs no package."""
    unknown = set(labels) - {line.name for line in lines}
    if unknown:
        raise ValueError(f"labels names {sorted(unknown)}, which the table doesn't have.")
    body = []
    for line in lines:
        name = labels.get(line.name, line.name.translate(_LATEX))
        # After a line break, LaTeX would read these as its options.
        name = "{}" + name if name.startswith(("[", "*")) else name
        unit = f" ({line.unit.translate(_LATEX)})" if line.unit else ""
        body.append(rf"{name}{unit} & ${latex_estimate(line)}$ \\")
    head = rf"Parameter & Median and {_interval(prob).translate(_LATEX)} \\"
    rule = r"\hline"
    return "\n".join([r"\begin{tabular}{lr}", rule, head, rule, *body, rule, r"\end{tabular}"])


def latex_estimate(line: Line) -> str:
    """The median with its distances to the interval's ends, or a limit, for math mode."""
    median, lower, upper = line.row.median, line.row.hpd_lower, line.row.hpd_upper
    if not np.isfinite([median, lower, upper]).all():
        return r"\mathrm{n/a}"
    if line.at_lower != line.at_upper:
        form, values = ("< {}", [upper]) if line.at_lower else ("> {}", [lower])
    elif lower == upper:
        form, values = "{}", [lower]
    elif lower <= median <= upper:
        form, values = "{}^{{+{}}}_{{-{}}}", [median, upper - median, median - lower]
    else:
        form, values = r"{}\ [{}, {}]", [median, lower, upper]
    texts, exponent = format_together(values, line.uncertainty)
    return form.format(*texts) + (rf" \times 10^{{{exponent}}}" if exponent else "")


def _interval(prob: float | None) -> str:
    return "HPD" if prob is None else f"{100 * prob:.10g}% HPD"


def _cell(line: Line, field: str) -> str:
    value = getattr(line.row, field)
    if field == "rhat":
        return f"{value:.3f}" if value < 100 else f"{value:.3g}"
    if field.startswith("ess"):
        return f"{value:.0f}"
    return format_value(value, value if field.endswith(("std", "_mean")) else line.uncertainty)
