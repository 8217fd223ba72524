"""Batched results as a pandas frame."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from jaxbayes.core.status import Status

MAX_COLUMNS = 10_000

Path = tuple[str, ...]


def to_frame(results: Any, *, index: Any = None) -> Any:
    """Lay out what `batch` returns as a pandas frame, with one row for each row of the table.

    A column's name joins the keys and fields that lead to it with `_`, and each entry of an array
    has its own column, as in `params_beta[0]`. Places in a plain tuple are named only where names
    would clash. A status becomes its words, as in `"OK"` or `"SINGULAR|INACCURATE"`.

    Args:
        results: Arrays with a common leading axis, in dicts, tuples, intervals, fits and so on.
            Integers under a name that ends in `status` count as a status.
        index: The frame's index, such as the catalogue's own.

    Examples:
        >>> results = {"flux": np.array([[1.0, 2.0], [3.0, np.nan]]), "status": np.array([0, 1])}
        >>> jb.to_frame(results)
           flux[0]  flux[1]         status
        0      1.0      2.0             OK
        1      3.0      NaN  INVALID_INPUT
    """
    import pandas as pd

    leaves = [(path, _as_values(x, path)) for path, x in _walk(results, ())]
    lengths = {len(x) for _, x in leaves}
    if len(lengths) != 1:
        found = ", ".join(f"{len(x)} in {'_'.join(path)}" for path, x in leaves)
        raise ValueError(f"results must be arrays with one number of rows, not: {found}.")
    if (count := sum(np.prod(x.shape[1:]) for _, x in leaves)) > MAX_COLUMNS:
        raise ValueError(
            f"results would fill {count:.0f} columns; the limit is {MAX_COLUMNS}. "
            "Return summaries from fn, not draws or grids."
        )
    columns = {}
    for name, (_, x) in zip(_names([path for path, _ in leaves]), leaves, strict=True):
        for entry in np.ndindex(x.shape[1:]):
            values = x[:, *entry]
            if name.endswith("status") and x.dtype.kind in "iu":
                codes, place = np.unique(values, return_inverse=True)
                values = pd.Categorical.from_codes(place, [Status(int(c)).name for c in codes])
            columns[f"{name}[{','.join(map(str, entry))}]" if entry else name] = values
    return pd.DataFrame(columns, index=index)


def _walk(x: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Each array, with the names that lead to it. A place in a tuple or list is named `#i`."""
    children: Any
    if isinstance(x, Mapping):
        children = x.items()
    elif isinstance(x, tuple) and hasattr(x, "_fields"):
        children = zip(x._fields, x, strict=True)
    elif isinstance(x, tuple | list) and not any(isinstance(item, str) for item in x):
        children = ((f"#{i}", item) for i, item in enumerate(x))
    elif isinstance(x, Distribution):
        children = ((name, vars(x).get(name)) for name in x.arg_constraints)
    elif dataclasses.is_dataclass(x):
        fields = [field for field in dataclasses.fields(x) if not field.metadata.get("static")]
        children = ((f.name, getattr(x, f.name)) for f in fields if not f.name.startswith("_"))
    elif jax.tree_util.all_leaves([x]) or isinstance(x, list):
        yield path, x
        return
    else:
        leaves = jax.tree.leaves_with_path(x)
        children = ((jax.tree_util.keystr(p, simple=True, separator="_"), v) for p, v in leaves)
    for name, child in children:
        yield from _walk(child, (*path, str(name)))


def _as_values(x: Any, path: Path) -> np.ndarray:
    name = "_".join(path) or "results"
    if str(getattr(x, "unit", None) or ""):
        raise TypeError(f"{name} has the unit {x.unit}, which a frame would lose.")
    values = np.asarray(x)
    if not values.ndim:
        raise ValueError(f"{name} has no axis of rows. to_frame takes what batch returns.")
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    if np.ma.is_masked(x):
        values = values.astype(object)
        values[x.mask] = None
    return values


def _names(paths: list[Path]) -> list[str]:
    def join(path: Path, places: bool) -> str:
        words = [w.removeprefix("#") for w in path if places or not w.startswith("#")]
        return "_".join(words if any(not w.startswith("#") for w in path) else ["value", *words])

    short = [join(path, False) for path in paths]
    names = [join(path, short.count(name) > 1) for path, name in zip(paths, short, strict=True)]
    if clashes := {name for name in names if names.count(name) > 1}:
        raise ValueError(f"results would give two columns the name {min(clashes)!r}.")
    return names
