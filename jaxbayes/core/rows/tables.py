"""The rows that `batch` maps over: any pytree or table, read a stretch at a time."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.arguments import as_masked
from jaxbayes.core.kernels import compiled_for


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class Unreadable:
    """Stands in a row for a cell that JAX can't hold, such as text. Any use of it says why."""

    position: int
    reason: str

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(self.reason)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def __eq__(self, other: object) -> bool:
        # JAX compares the structures of rows. Any other comparison is a use.
        return vars(self) == vars(other) if isinstance(other, Unreadable) else self._refuse()

    def __hash__(self) -> int:
        return self.position

    def __repr__(self) -> str:
        return f"<{self.reason}>"


for _use in "add sub mul truediv floordiv mod pow matmul and or".split():  # noqa: SIM905
    setattr(Unreadable, f"__{_use}__", Unreadable._refuse)
    setattr(Unreadable, f"__r{_use}__", Unreadable._refuse)
for _use in "array jax_array bool float neg abs lt le gt ge getitem len".split():  # noqa: SIM905
    setattr(Unreadable, f"__{_use}__", Unreadable._refuse)


@dataclasses.dataclass(frozen=True)
class Column:
    """An array with one entry a row, left as it is stored until a stretch of it is needed."""

    name: str
    values: Any
    dtype: Any

    @property
    def cell(self) -> jax.ShapeDtypeStruct:
        """The shape and type of one row's entry."""
        return jax.ShapeDtypeStruct(self.values.shape[1:], self.dtype)

    @functools.cached_property
    def _stored(self) -> np.ndarray:
        return to_host(self.values) if isinstance(self.values, jax.Array) else self.values

    def read(self, start: int, count: int, size: int) -> np.ndarray:
        """A plain array of `size` entries, of which the first `count` are the rows from `start`."""
        part = self._stored[start : start + count]
        dtype = host_type(self.cell).dtype
        if count == size and type(part) is np.ndarray and part.dtype == dtype:
            return part
        block = np.zeros((size, *part.shape[1:]), dtype)
        block[:count] = np.ma.getdata(part)
        if np.ma.is_masked(part):
            block[:count][np.ma.getmask(part)] = np.nan
        elif dtype.kind in "iu" and part.dtype != dtype and np.any(block[:count] != part):
            raise ValueError(f"{self.name} holds integers too large for {dtype}. Use x64.")
        return block

    def on_device(self, start: int, size: int) -> Any:
        """Like `read`, for a JAX array, without a copy on the host."""
        return _stretch(self.values, start, size, self.dtype)

    def masked_rows(self) -> np.ndarray:
        """The numbers of the rows that hold a masked cell."""
        mask = np.ma.getmask(self.values)
        return np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim))))

    def whole(self) -> Any:
        """The entire column, for use inside a trace."""
        if isinstance(self.values, jax.Array):
            return self.values if _is_key(self.dtype) else self.values.astype(self.dtype)
        return self.read(0, len(self.values), len(self.values))


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of one length. `row` has the structure of a row, with a `Column` at each leaf."""

    row: Any
    length: int
    sources: list[Any]

    def restore(self, results: Any) -> Any:
        """Put the original column wherever the results hold an `Unreadable` cell."""

        def is_cell(x: Any) -> bool:
            return isinstance(x, Unreadable)

        return jax.tree.map(
            lambda x: self.sources[x.position] if is_cell(x) else x, results, is_leaf=is_cell
        )


@compiled_for("size", "dtype")
def _stretch(values: Any, start: Any, size: int, dtype: Any) -> Any:
    part = values.at[start + jnp.arange(size)].get(mode="clip")
    return part if _is_key(dtype) else part.astype(dtype)


def as_table(rows: Any) -> Table:
    """Check that the leaves of `rows`, or the columns of the tables in it, have one length."""
    rows = jax.tree.map(_opened, rows)
    leaves, tree = jax.tree.flatten_with_path(rows, _is_list_column, is_leaf_takes_path=True)
    if not leaves:
        raise ValueError("rows has no columns.")
    lengths: dict[int, list[str]] = {}
    columns: list[Column | Unreadable] = []
    for position, (path, source) in enumerate(leaves):
        name = f"rows{jax.tree_util.keystr(path)}"
        if not isinstance(source, list | range) and not getattr(source, "shape", ()):
            raise ValueError(
                f"{name} has no leading axis. Each column needs one entry a row; "
                "let fn close over what the rows share."
            )
        lengths.setdefault(len(source), []).append(name)
        try:
            columns.append(_column(source, name))
        except TypeError as error:
            columns.append(Unreadable(position, str(error)))
    if len(lengths) > 1:
        found = "; ".join(f"{n} in {', '.join(names)}" for n, names in lengths.items())
        raise ValueError(f"The columns of rows have unequal lengths: {found}.")
    return Table(jax.tree.unflatten(tree, columns), min(lengths), [x for _, x in leaves])


def host_type(x: Any) -> Any:
    """The shape and type of `x` in NumPy, which holds a random key as its raw words."""
    if not _is_key(x.dtype):
        return x
    return jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(x.shape, x.dtype))


def from_host(x: Any, dtype: Any) -> Any:
    """Give raw words their type back, if `dtype` is that of a random key."""
    return jax.random.wrap_key_data(x, dtype=dtype) if _is_key(dtype) else x


def to_host(x: jax.Array) -> np.ndarray:
    """An array as NumPy, gathered from the other processes if they hold parts of it."""
    x = jax.random.key_data(x) if _is_key(x.dtype) else x
    if x.is_fully_addressable:
        return np.asarray(x)
    from jax.experimental.multihost_utils import process_allgather

    return process_allgather(x, tiled=True)


def _is_key(dtype: Any) -> bool:
    return bool(jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key))


def _opened(x: Any) -> Any:
    """A frame, a table or a structured array as a dict of its columns; anything else as it is."""
    if isinstance(x, jax.Array):
        return x
    if isinstance(x, Mapping):
        return dict(x)
    names = getattr(getattr(x, "dtype", None), "names", None)
    if names is None and hasattr(type(x), "columns"):
        names = list(x.columns)
    return x if names is None else {name: _opened(x[name]) for name in names}


def _is_list_column(path: Any, x: Any) -> bool:
    """A list of plain values is a column. A list of arrays, or an object's field, is a pytree."""
    if not isinstance(x, list) or any(isinstance(key, jax.tree_util.GetAttrKey) for key in path):
        return False
    while isinstance(x, list) and x:
        x = x[0]
    return isinstance(x, list | None) or np.isscalar(x) or getattr(x, "shape", None) == ()


def _column(source: Any, name: str) -> Column:
    if isinstance(source, jax.Array) and _is_key(source.dtype):
        return Column(name, source, source.dtype)
    values = source
    if not isinstance(values, np.ndarray | jax.Array) or values.dtype == object:
        values = _as_numbers(values, name)
    first = values if isinstance(values, jax.Array) else as_masked(values[:1], name)[0]
    dtype = first.dtype
    if isinstance(values, np.ndarray):
        # Subclasses such as astropy's slice slowly, and keep their mask in their own ways.
        mask = getattr(values, "mask", np.ma.nomask)
        values = np.ma.array(np.asarray(values), mask=mask) if np.any(mask) else np.asarray(values)
    if np.ma.isMaskedArray(values) and dtype.kind != "f":
        dtype = np.dtype(float)
    elif dtype.kind in "iu" and dtype.itemsize < 8 and (dtype, first.shape[1:]) != ("u4", (2,)):
        # Narrow integers would wrap round, and JAX would take their functions in float32.
        dtype = np.dtype(int)
    return Column(name, values, jax.dtypes.canonicalize_dtype(dtype))


def _as_numbers(source: Any, name: str) -> Any:
    """Lists, pandas columns and arrays of objects, with missing entries as NaN."""
    if hasattr(source, "isna") and source.dtype.kind in "biuf" and source.isna().any():
        precision = f"f{source.dtype.itemsize}" if source.dtype.kind == "f" else float
        return source.to_numpy(precision, na_value=np.nan)
    # The first cell tells a column of names, dates or coordinates, which would be slow to convert.
    for cell in itertools.islice(source, 1):
        if isinstance(cell, str | bytes):
            raise TypeError(f"{name} must hold real numbers, not text.")
        if not (cell is None or isinstance(cell, list | tuple) or np.isscalar(cell)):
            as_masked(cell, name)
    if getattr(getattr(source, "dtype", None), "kind", None) == "O" and not hasattr(source, "unit"):
        source = list(source)
    return as_masked(source, name)[0]
