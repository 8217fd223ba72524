"""The `Summary` of a posterior: a mapping of arrays that prints and exports as a table."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.arguments import is_traced
from jaxbayes.summaries import rendering
from jaxbayes.summaries.rendering import Line

_LONGEST = 40
"""A printed table with more lines than this shows its ends, and doubtful lines between."""


class Row(NamedTuple):
    """One parameter's statistics, each an array of the parameter's shape. NaN means unknown."""

    mean: Any
    std: Any
    median: Any
    hpd_lower: Any
    hpd_upper: Any
    mcse_mean: Any = math.nan
    mcse_std: Any = math.nan
    ess_bulk: Any = math.nan
    ess_tail: Any = math.nan
    rhat: Any = math.nan


@jax.tree_util.register_pytree_node_class
class Summary(Mapping[str, Row]):
    """A mapping from each parameter's name to its `Row`.

    It prints as a table, with the digits that each uncertainty calls for, and shows as HTML in a
    notebook. A line is flagged if R-hat is above 1.01, or an effective size is below 400.

    Args:
        rows: For each name, a `Row` or a tuple of its fields. The diagnostics may be left out.
        prob: The probability of the HPD intervals.
        bounds: `(lower, upper)` by name, which tell a limit from a measurement.

    Examples:
        >>> jb.Summary({"flux": (3.1e-13, 4e-14, 3.05e-13, 2.3e-13, 3.9e-13)})
                  mean      std    median             95% HPD
        flux  3.10e-13  4.0e-14  3.05e-13  2.30e-13  3.90e-13
    """

    def __init__(
        self, rows: Mapping[str, Any], prob: Any = 0.95, bounds: Mapping[str, Any] | None = None
    ) -> None:
        self._rows = {name: _filled(Row(*row)) for name, row in rows.items()}
        self.prob = None if is_traced(prob) else float(str(np.asarray(prob)[()]))
        self.bounds = {
            name: tuple(_like(end, self[name].hpd_lower) for end in ends)
            for name, ends in (bounds or {}).items()
            if name in rows and ends is not None
        }

    def __getitem__(self, name: str) -> Row:
        return self._rows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        numbers = (np.ndarray, np.number, float, int, jax.Array)
        if any(is_traced(x) or not isinstance(x, numbers) for x in jax.tree.leaves(self)):
            return f"Summary({self._rows})"
        return self.to_text(_LONGEST)

    def to_text(self, max_lines: int | None = None) -> str:
        """The table as text. It is whole, unless `max_lines` is given."""
        return rendering.text(*self._shown(max_lines))

    def to_html(self, max_lines: int | None = None) -> str:
        """The table as HTML. It is whole, unless `max_lines` is given."""
        return rendering.html(*self._shown(max_lines))

    def _repr_html_(self) -> str:
        return self.to_html(_LONGEST)

    def to_latex(self, labels: Mapping[str, str] | None = None) -> str:
        r"""A `tabular` of each median and its distances to the HPD's ends, as $x^{+a}_{-b}$.

        An interval with one end on a bound is written as a limit, such as $< 3.0$.

        Args:
            labels: Your own LaTeX for some of the lines, by name. Other names are escaped.
        """
        return rendering.latex(self._lines(), self.prob, labels or {})

    def to_pandas(self) -> Any:
        """A `DataFrame` with a line for each entry, such as `beta[0]`. Units get a column."""
        import pandas

        lines = self._lines()
        frame = pandas.DataFrame(self._columns(), index=[line.name for line in lines])
        if any(line.unit for line in lines):
            frame["unit"] = [line.unit for line in lines]
        return frame

    def tree_flatten(self) -> tuple[Any, Any]:
        # A list, since JAX would sort a dict's names.
        return (list(self._rows.values()), self.bounds), (tuple(self._rows), self.prob)

    @classmethod
    def tree_unflatten(cls, structure: Any, children: Any) -> "Summary":
        summary = object.__new__(cls)
        names, summary.prob = structure
        summary._rows, summary.bounds = dict(zip(names, children[0], strict=True)), children[1]
        return summary

    def _columns(self) -> dict[str, np.ndarray]:
        return {
            field: np.concatenate(
                [np.asarray(row[i]).ravel() for row in self.values()] or [np.empty(0)]
            )
            for i, field in enumerate(Row._fields)
        }

    def _lines(self, wanted: Any = None) -> list[Line]:
        """One line for each entry of each parameter, or for those at the positions `wanted`."""
        lines, start = [], 0
        for name, row in self.items():
            unit = str(getattr(row.mean, "unit", None) or "")
            arrays, shape = [np.asarray(field) for field in row], np.shape(row.mean)
            unbounded = np.full((2, *shape), np.nan)
            lower, upper = map(np.asarray, self.bounds.get(name, unbounded))
            stop = start + math.prod(shape)
            chosen = range(start, stop) if wanted is None else wanted
            for position in (position for position in chosen if start <= position < stop):
                at = np.unravel_index(position - start, shape)
                entry = Row(*(array[at] for array in arrays))
                label = f"{name}[{','.join(map(str, at))}]" if shape else str(name)
                ends = entry.hpd_lower == lower[at], entry.hpd_upper == upper[at]
                lines.append(Line(label, unit, entry, *ends))
            start = stop
        return lines

    def _shown(self, max_lines: int | None) -> tuple[list[list[str]], list[str]]:
        columns = self._columns()
        flagged = np.flatnonzero(np.any(list(rendering.doubts(Row(**columns)).values()), axis=0))
        total = len(columns["mean"])
        wanted = list(range(total))
        if max_lines is not None and total > max_lines:
            end = max(max_lines // 4, 1)
            wanted = sorted({*wanted[:end], *flagged[: 2 * end].tolist(), *wanted[-end:]})
        known = [field for field, column in columns.items() if not np.isnan(column).all()]
        grid = rendering.cells(self._lines(wanted), known, self.prob)
        for i, (before, after) in reversed(list(enumerate(itertools.pairwise(wanted)))):
            if after > before + 1:
                grid.insert(i + 2, ["..."] + [""] * (len(grid[0]) - 1))
        notes = [f"{len(wanted)} of {total} lines. to_text() gives all."] * (len(wanted) < total)
        if flagged.size:
            notes.append(f"! marks {flagged.size} doubtful of {total}. {rendering.ADVICE}")
        return grid, notes


def _filled(row: Row) -> Row:
    """Give scalar fields, such as absent diagnostics, the parameter's shape."""
    shape = np.shape(row.hpd_lower)
    return Row(*(x if np.shape(x) == shape else x + np.zeros(shape, np.float32) for x in row))


def _like(bound: Any, ends: Any) -> Any:
    """A bound in the unit, shape and precision of an interval's ends."""
    if hasattr(bound, "unit"):
        bound = bound.to_value(ends.unit)
    xp = jnp if is_traced(bound) else np
    dtype = np.promote_types(getattr(ends, "dtype", float), np.float16)
    bound = xp.asarray(np.inf if bound is None else bound, dtype)
    return xp.broadcast_to(bound, np.shape(ends))
