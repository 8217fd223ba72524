"""One analysis for every row of a catalogue."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import AbstractMesh, Mesh

from jaxbayes.core import mapping
from jaxbayes.core.arguments import as_key, check_count
from jaxbayes.core.compiling import STATUS_TAG
from jaxbayes.core.precision import float_type, is_eager, working_precision
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.progress import progress_bar
from jaxbayes.core.rows import chunks, row_kernels
from jaxbayes.core.rows.tables import Column, as_table, from_host, host_type, to_host
from jaxbayes.core.status import Status, warn


def batch(
    fn: Callable[..., Any],
    rows: Any,
    *,
    key: Any = None,
    chunk_size: int | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    dtype: Any = None,
) -> Any:
    """Apply a function to every row of a table, with one compilation and bounded memory.

    Row $i$ gives `fn(row)`, or `fn(jax.random.fold_in(key, i), row)` if there is a `key`, so its
    result doesn't depend on chunks or devices. A row that fails is NaN and leaves the others as
    they are. One closing warning counts the status of every result made inside `fn`, whether or
    not `fn` returns it. Under the caller's `jit` or `grad` there is no warning and no bar.

    Args:
        fn: A JAX function of one row, which returns any pytree of arrays.
        rows: A pytree of arrays with a common leading axis, or a pandas frame, astropy table or
            structured array, whose rows arrive as dicts. Masked and missing cells arrive as NaN,
            and the warning names a masked column that leaves a row with no result.
            `fn` may ignore or return a column of text, or one with a unit, but not compute with it.
        key: A random key, if `fn` takes one.
        chunk_size: The most rows that a device is given at once. By default it follows the
            device's memory and the rows' speed.
        mesh: Devices to share the rows among. If they span processes, each process makes the
            same call on the same table and receives all the results.
        progress: Whether to show a bar. By default, only on a terminal or in a notebook.
        dtype: `jnp.float32` to work in single precision.

    Returns:
        What `fn` returns, with a leading axis of rows on each array.

    Examples:
        >>> table = {"on": [10, 3, 0], "off": [23, 4, 8]}
        >>> jb.batch(lambda row: row["on"] - 0.25 * row["off"], table)
        array([ 4.25,  2.  , -2.  ])
    """
    if not callable(fn):
        raise TypeError(f"fn must be a function of one row, not {type(fn).__name__}.")
    if chunk_size is not None:
        chunk_size = check_count(chunk_size, "chunk_size")
    if mesh is not None and not isinstance(mesh, Mesh):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {type(mesh).__name__}.")
    keys = () if key is None else (as_key(key),)
    devices = [mapping.default_device()] if mesh is None else list(mesh.devices.flat)
    with working_precision(dtype):
        table = as_table(rows)
        if keys and table.length > 2**32:
            raise ValueError("One key serves at most 2**32 rows. Split the table, and the key.")
        # A row lives on one device, whatever mesh the caller has set.
        with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
            traced = trace(fn, *keys, jax.tree.map(lambda column: column.cell, table.row))
        program, columns = row_kernels.without_unread(traced, jax.tree.leaves(table.row))
        each = math.ceil(table.length / len(devices))
        plan = chunks.plan_chunks(program, each, devices, chunk_size)
        if is_eager():
            *leaves, status = _in_chunks(program, keys, columns, table.length, plan, progress)
            _warn_of(status, leaves, columns)
        else:
            arrays = [column.whole() for column in columns]
            *leaves, status = row_kernels.whole(
                program, keys, arrays, length=table.length, width=plan.width, mesh=mesh
            )
            checkpoint_name(status, STATUS_TAG)  # for an enclosing `batch`
    return table.restore(jax.tree.unflatten(traced.code.outputs, leaves))


def _in_chunks(
    program: Program,
    keys: tuple[Any, ...],
    columns: list[Column],
    length: int,
    plan: chunks.Plan,
    progress: bool | None,
) -> list[Any]:
    """Each result, and last the status, for all rows. Only the chunks in flight are on a device."""
    dtype, devices = float_type(), plan.devices
    cells = [var.aval for var in program.code.jaxpr.outvars] + [jax.ShapeDtypeStruct((), np.int32)]
    results = [np.empty((length, *x.shape), x.dtype) for x in map(host_type, cells)]
    mesh = None if len(devices) == 1 else Mesh(np.array(devices), ("rows",))
    shared = row_kernels.replicate((program, keys), mesh or devices[0])

    def run(start: int, count: int) -> None:
        edges = start + np.minimum(np.arange(len(devices) + 1) * -(-count // len(devices)), count)
        firsts, counts = edges[:-1].tolist(), np.diff(edges).tolist()

        def place(read: Callable[[int, int], np.ndarray]) -> Any:
            return row_kernels.distribute(lambda i: read(firsts[i], counts[i]), mesh or devices[0])

        def stretch(column: Column) -> Any:
            if _is_resident(column.values, devices):
                return column.on_device(start, plan.capacity)
            return from_host(
                place(functools.partial(column.read, size=plan.capacity)), column.dtype
            )

        # JAX's settings belong to a thread, so each worker enters the caller's anew.
        with working_precision(dtype), jax.default_device(None if mesh else devices[0]):
            span = place(lambda first, count: np.array([first, count], np.uint32))
            arrays = list(map(stretch, columns))
            parts = row_kernels.chunk(
                *shared, (span, arrays), width=plan.width, capacity=plan.capacity, mesh=mesh
            )
            for result, part in zip(results, map(to_host, parts), strict=True):
                for i, (first, n) in enumerate(zip(firsts, counts, strict=True)):
                    result[first : first + n] = part[i * plan.capacity :][:n]

    with progress_bar(length, progress, unit="row") as advance:
        # One block isn't worth a thread, except to leave a mesh that the caller has set.
        if 0 < length <= min(plan.width, plan.longest) and jax.sharding.get_abstract_mesh().empty:
            run(0, length)
            advance(length)
        else:
            chunks.run_chunks(run, length, plan, advance)
    results = [from_host(x, cell.dtype) for x, cell in zip(results, cells, strict=True)]
    return results if dtype == np.float64 else [jnp.asarray(x) for x in results]


def _is_resident(x: Any, devices: list[Any]) -> bool:
    """Whether `x` already lies on the one accelerator that does the work."""
    on_one = isinstance(x, jax.Array) and list(x.devices()) == devices[:1] == devices
    return on_one and mapping.is_accelerator(devices[0])


def _warn_of(status: Any, results: list[Any], columns: list[Column]) -> None:
    """One warning, of the rows that are flagged and of those that a masked cell has spoilt."""
    flagged, sentences = np.flatnonzero(status := np.asarray(status)), []
    if flagged.size:
        found = {cause: flagged[status[flagged] & cause.value != 0] for cause in Status}
        causes = [f"{x.size} {cause.name} ({_some(x)})" for cause, x in found.items() if x.size]
        sentences.append(
            f"{flagged.size} of {status.size} rows failed or are doubtful: {', '.join(causes)}. "
            "Failed results are NaN. Return `.status` from fn to tell which rows are affected, or "
            "call fn on one of them for the full message."
        )
    for column in columns:
        if (rows := column.masked_rows()).size:
            spoilt = status[rows] & Status.INVALID_INPUT.value != 0
            for x in results:
                if jnp.issubdtype(x.dtype, jnp.floating) and x.size:
                    spoilt |= np.isnan(np.asarray(x)[rows]).reshape(len(rows), -1).all(axis=1)
            if spoilt.any():
                sentences.append(
                    f"{column.name} has masked cells, which reach fn as NaN, and left no result in "
                    f"{_some(rows[spoilt])}. To leave them out, return "
                    "`distribution.mask(present)` from the likelihood, with the input "
                    "`present = ~jnp.isnan(cells)`, or give a summary `nan_policy='omit'`."
                )
    if sentences:
        warn(" ".join(sentences))


def _some(rows: np.ndarray) -> str:
    return f"row{'s' * (rows.size > 1)} {', '.join(map(str, rows[:3]))}{', ...' * (rows.size > 3)}"
