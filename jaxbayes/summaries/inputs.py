"""Draws as people hold them, as arrays with names."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.core.arguments import as_masked


class Draws(NamedTuple):
    """One parameter's draws.

    Attributes:
        values: A NumPy or JAX array. It may be memory-mapped, or in either byte order.
        present: False where an entry is masked, or None.
        unit: An astropy unit, or None.
        sample_axes: How many leading axes the container itself labels as draws: 2 for (chain,
            draw), 1 for a flat sample, 0 if it doesn't say.
        dims: The names of the axes, if they have any.
    """

    values: Any
    present: Any = None
    unit: Any = None
    sample_axes: int = 0
    dims: tuple[Any, ...] = ()

    def with_unit(self, result: Any, power: int | None = None) -> Any:
        """Give a result the unit of the draws, or a power of the unit of their differences."""
        if self.unit is None:
            return result
        from astropy.units import Quantity

        # Two AB magnitudes differ by plain magnitudes.
        unit = self.unit if power is None else getattr(self.unit, "function_unit", self.unit)
        return Quantity(result, unit if power in (None, 1) else unit**power, subok=True)


def map_draws(fn: Callable[[str, Any], Any], samples: Any) -> Any:
    """Call `fn(name, draws)` for each parameter, and return the results in the same structure.

    `draws` is a `Draws`, or a numpyro distribution. A bare array is named "x", and nested names
    are joined by dots. Tables, xarray and ArviZ trees and samplers give a dict.
    """

    def visit(node: Any, name: str, sample_axes: int) -> Any:
        if isinstance(node, Distribution):
            return fn(name or "x", node)
        node, sample_axes = _opened(node, sample_axes)
        prefix = f"{name}." if name else ""
        if isinstance(node, Mapping):
            return {key: visit(node[key], f"{prefix}{key}", sample_axes) for key in node}
        if _is_array(node):
            return fn(name or "x", _draws(node, name or "samples", sample_axes))
        return jax.tree.map_with_path(
            lambda path, child: visit(
                child, prefix + jax.tree_util.keystr(path, simple=True), sample_axes
            ),
            node,
            is_leaf=lambda child: child is not node,
        )

    if type(samples) is np.ndarray and samples.dtype.kind == "f":
        return fn("x", Draws(samples))
    if samples is None:
        raise TypeError("samples must be an array of draws, or a container of them, not None.")
    return visit(samples, "", 0)


def named_draws(samples: Any) -> dict[str, Draws]:
    """Any container of draws as a flat dict, in the container's own order.

    Examples:
        >>> named_draws({"a": [1, 2, 3], "b": {"c": np.ones(3)}})["b.c"].values
        array([1., 1., 1.])
    """
    named: dict[str, Draws] = {}

    def add(name: str, draws: Any) -> None:
        if name in named:
            raise ValueError(f"Two parameters are both called {name!r}. Rename one.")
        named[name] = require_draws(name, draws)

    map_draws(add, samples)
    return named


def require_draws(name: str, leaf: Any) -> Draws:
    """Refuse a distribution."""
    if not isinstance(leaf, Draws):
        raise TypeError(f"{name} is a distribution, but draws are needed. Sample from it.")
    return leaf


def _is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a package that the user hasn't."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_array(node: Any) -> bool:
    """Nested lists of numbers are one array. A list of arrays is a pytree."""
    if type(node) in (list, tuple):
        return not node or (_is_array(node[0]) and not getattr(node[0], "ndim", 0))
    return not isinstance(node, Mapping | Distribution) and jax.tree_util.all_leaves([node])


def _opened(node: Any, sample_axes: int) -> tuple[Any, int]:
    """A known container as a mapping, and how many leading axes it labels as draws."""
    if _is_a(node, "numpyro.infer", "MCMC"):
        return node.get_samples(group_by_chain=True), 2
    if _is_a(node, "pandas", "DataFrame"):
        return _frame(node)
    if _is_a(node, "xarray", "DataTree") or type(node).__name__ == "InferenceData":
        group = node["posterior"] if "posterior" in node else node  # noqa: SIM401
        if not getattr(group, "data_vars", None):
            raise ValueError("The tree has no posterior group. Pass the group that you mean.")
        return dict(group.data_vars), 0
    if _is_a(node, "astropy.table", "Table"):
        return dict(node.columns), 1
    if isinstance(node, np.ndarray) and node.dtype.names:
        return {name: node[name] for name in node.dtype.names}, sample_axes
    if not _is_a(node, "xarray", "Dataset") and isinstance(getattr(node, "draws", None), Mapping):
        return node.draws, 2
    return node, sample_axes


def _frame(frame: Any) -> tuple[dict[Any, Any], int]:
    """A table's columns. With `chain` and `draw` columns, or index levels, they are grouped so."""
    labels = ["chain", "draw"]
    if not frame.columns.is_unique:
        raise ValueError("The table has two columns with the same name. Rename one.")
    if set(labels) <= set(frame.columns):
        frame = frame.set_index(labels)
    if set(labels) != set(frame.index.names):
        return dict(frame.items()), 1
    frame = frame.sort_index(level=labels)
    lengths = frame.groupby(level="chain").size()
    if lengths.nunique() != 1:
        return dict(frame.items()), 1
    return {k: as_masked(v, k)[0].reshape(len(lengths), -1) for k, v in frame.items()}, 2


def _draws(value: Any, name: str, sample_axes: int) -> Draws:
    dims: tuple[Any, ...] = ()
    if _is_a(value, "xarray", "DataArray"):
        labelled = [dim for dim in ("chain", "draw", "sample") if dim in value.dims]
        value = value.transpose(*labelled, ...)
        value, dims, sample_axes = value.data, value.dims, len(labelled)
    unit = getattr(value, "unit", None)
    present = None
    if _is_a(value, "astropy.utils.masked", "Masked"):
        value, present = value.unmasked, ~value.mask
    elif np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        present = ~np.ma.getmaskarray(value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufV":
        # A view: the runner converts a block at a time, so a mapped file is never loaded whole.
        return Draws(np.asarray(value), present, unit, sample_axes, dims)
    if type(value) in (list, tuple) and any(hasattr(entry, "unit") for entry in value[:1]):
        raise TypeError(f"{name} is a list of quantities. Join them with astropy's Quantity(list).")
    return Draws(as_masked(value, name)[0], present, None, sample_axes, dims)
