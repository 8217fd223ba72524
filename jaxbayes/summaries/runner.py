"""Run a statistic, written once against an array namespace, on the fastest route for its data.

XLA sorts slowly on a CPU. So CPU data goes to NumPy, in cache-sized blocks on threads, and a CPU
trace reaches the same code through a callback. An accelerator runs the statistic in `jax.numpy`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from numpy.lib.array_utils import normalize_axis_tuple

from jaxbayes.core.arguments import is_traced
from jaxbayes.core.jaxprs import peak_bytes
from jaxbayes.core.kernels import compiled_for
from jaxbayes.core.views import viewing_afresh
from jaxbayes.summaries.blocks import in_blocks

_DEVICE_BYTES = 2**31
"""The most that the temporaries of a chunk of rows hold on an accelerator, before any fusion."""


def run(
    statistic: Callable[..., Any], *arrays: Any, axis: Any = 0, grid: int = 0, **options: Any
) -> Any:
    """Apply `statistic(xp, *blocks, **options)` to every set of draws along `axis`.

    Args:
        statistic: A module-level function. `xp` is `numpy` or `jax.numpy`; `ops` has what the two
            spell differently. Each block has one row for each set, and must not be written to.
            It returns a pytree of arrays whose first axis is the rows. NumPy's floating-point
            warnings are off.
        *arrays: NumPy or JAX arrays with the same number of axes, or None. Along `axis` each has
            its own length (1 for a constant of each set); the other axes broadcast.
        axis: The axis, or axes, of the draws. Several are flattened in the order given.
        grid: How many numbers the statistic lays out for each set, if that may exceed its draws.
        **options: Hashable constants.

    Returns:
        The statistic's pytree, with the other axes in place of the rows. It holds JAX arrays if
        the first array is one, or if any is traced. Derivatives come from the `jax.numpy` form.

    Examples:
        >>> def spread(xp, x):
        ...     return xp.max(x, axis=1) - xp.min(x, axis=1)
        >>> run(spread, np.arange(6.0).reshape(2, 3), axis=1)
        array([2., 2.])
    """
    axes = normalize_axis_tuple(axis, arrays[0].ndim)
    given = [x for x in arrays if x is not None]
    if set(map(type, given)) == {np.ndarray}:
        return in_blocks(functools.partial(statistic, np, **options), arrays, axes, grid)
    job = _Job(statistic, tuple(options.items()), axes, tuple(x is not None for x in arrays), grid)
    if not any(map(is_traced, given)):
        return _concrete(job, given)
    given = [jnp.asarray(x if isinstance(x, jax.Array) else _native(x)) for x in given]
    return jax.tree.unflatten(job.outputs(given)[1], _statistic_p.bind(*given, job=job))


def along(vector: Any, axes: Sequence[int], ndim: int) -> Any:
    """Lay a vector along the draws' axes, so that every set gets the whole of it."""
    return vector.reshape([-1 if i == axes[0] else 1 for i in range(ndim)])


@dataclasses.dataclass(frozen=True)
class _Job:
    statistic: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    axes: tuple[int, ...]
    given: tuple[bool, ...]
    grid: int

    def apply(self, xp: Any, *blocks: Any) -> Any:
        rest = iter(blocks)
        arguments = [next(rest) if given else None for given in self.given]
        return self.statistic(xp, *arguments, **dict(self.options))

    def on_host(self, *arrays: Any) -> Any:
        arrays = tuple(map(np.asarray, arrays))
        return in_blocks(functools.partial(self.apply, np), arrays, self.axes, self.grid)

    def layout(self, arrays: Sequence[Any]) -> tuple[tuple[int, ...], Any]:
        """The shape of the sets, and the statistic traced for one of them."""
        others = [[n for i, n in enumerate(x.shape) if i not in self.axes] for x in arrays]
        rows = [
            jax.ShapeDtypeStruct((1, math.prod(x.shape[i] for i in self.axes)), x.dtype)
            for x in arrays
        ]
        return jnp.broadcast_shapes(*others), _of_rows.trace(self, *rows)

    def outputs(self, arrays: Sequence[Any]) -> tuple[list[Any], Any]:
        sets, one = self.layout(arrays)
        leaves, tree = jax.tree.flatten(one.out_info)
        return [jax.ShapeDtypeStruct(sets + y.shape[1:], y.dtype) for y in leaves], tree


@functools.partial(jax.jit, static_argnums=0)  # It is only traced, or called in a trace.
@viewing_afresh()
@jax.default_matmul_precision("highest")
def _of_rows(job: _Job, *blocks: Any) -> Any:
    return job.apply(jnp, *blocks)


@compiled_for("job")
def _on_device(job: _Job, *arrays: Any) -> Any:
    """The statistic in equal chunks of rows. The last overlaps the one before, to be as long."""
    (sets, one), count = job.layout(arrays), len(job.axes)
    rows = math.prod(sets)
    chunks = math.ceil(rows / max(1, _DEVICE_BYTES // max(1, peak_bytes(one.jaxpr.jaxpr))))
    size = math.ceil(rows / max(chunks, 1))

    def block(x: Any, start: Any) -> Any:
        x = jnp.moveaxis(x, job.axes, range(-count, 0))
        x = x.reshape(*x.shape[:-count], math.prod(x.shape[-count:]))
        if (
            math.prod(x.shape[:-1]) == 1
        ):  # Shared, as weights often are, so never held for all rows.
            return jnp.broadcast_to(x.ravel(), (size, x.size))
        x = jnp.broadcast_to(x, (*sets, x.shape[-1])).reshape(rows, -1)
        return lax.dynamic_slice_in_dim(x, start, size)

    def fill(i: Any, results: Any) -> Any:
        start = jnp.minimum(i * size, rows - size)
        part = _of_rows(job, *(block(x, start) for x in arrays))
        return jax.tree.map(
            lambda y, p: lax.dynamic_update_slice_in_dim(y, p, start, 0), results, part
        )

    results = jax.tree.map(lambda y: jnp.zeros((rows, *y.shape[1:]), y.dtype), one.out_info)
    if rows:
        results = fill(0, results) if chunks == 1 else lax.fori_loop(0, chunks, fill, results)
    return jax.tree.map(lambda y: y.reshape(sets + y.shape[1:]), results)


def _native(x: np.ndarray) -> np.ndarray:
    return x.astype(x.dtype.newbyteorder("="), copy=False)


def is_on_host(x: Any) -> bool:
    """Whether NumPy can read the concrete array `x` where it lies."""
    return not isinstance(x, jax.Array) or next(iter(x.devices())).platform == "cpu"


def _concrete(job: _Job, arrays: Sequence[Any]) -> Any:
    first = arrays[0]
    if not is_on_host(first):
        return _on_device(job, *(x if isinstance(x, jax.Array) else _native(x) for x in arrays))
    result = job.on_host(*arrays)
    if not isinstance(first, jax.Array):
        return result
    return jax.device_put(result, min(first.devices(), key=id) if first.committed else None)


# A primitive of our own, because `vmap` of a bare callback transposes its input first.
_statistic_p = Primitive("jaxbayes_statistic")
_statistic_p.multiple_results = True


def _evaluate(*arrays: Any, job: _Job) -> list[Any]:
    results = jax.tree.leaves(_concrete(job, [jnp.asarray(x) for x in arrays]))
    return [y.astype(s.dtype) for y, s in zip(results, job.outputs(arrays)[0], strict=True)]


def _abstract(*arrays: Any, job: _Job) -> list[Any]:
    return [jax.core.ShapedArray(y.shape, y.dtype) for y in job.outputs(arrays)[0]]


def _device_form(*arrays: Any, job: _Job) -> list[Any]:
    return jax.tree.leaves(_on_device(job, *arrays))


def _host_form(*arrays: Any, job: _Job) -> list[Any]:
    from jax.experimental.buffer_callback import buffer_callback

    def fill(_context: Any, outputs: list[Any], *buffers: Any) -> None:
        for output, y in zip(outputs, jax.tree.leaves(job.on_host(*buffers)), strict=True):
            np.asarray(output)[...] = y

    return buffer_callback(fill, job.outputs(arrays)[0])(*arrays)


def _jvp(arrays: Sequence[Any], tangents: Sequence[Any], *, job: _Job) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def form(changed: dict[int, Any]) -> list[Any]:
        return _device_form(*(changed.get(i, x) for i, x in enumerate(arrays)), job=job)

    return jax.jvp(form, [{i: arrays[i] for i in moving}], [{i: tangents[i] for i in moving}])


def _batch(arrays: Sequence[Any], dims: Sequence[Any], *, job: _Job) -> Any:
    """The mapped axis is one more axis of sets, left where the first mapped array has it."""
    at = next(dim for dim in dims if dim is not None)
    arrays = [
        jnp.expand_dims(x, at) if dim is None else jnp.moveaxis(x, dim, at)
        for x, dim in zip(arrays, dims, strict=True)
    ]
    axes = tuple(axis + (axis >= at) for axis in job.axes)
    results = _statistic_p.bind(*arrays, job=dataclasses.replace(job, axes=axes))
    return results, [at - sum(axis < at for axis in axes)] * len(results)


_statistic_p.def_impl(_evaluate)
_statistic_p.def_abstract_eval(_abstract)
mlir.register_lowering(_statistic_p, mlir.lower_fun(_device_form))
mlir.register_lowering(_statistic_p, mlir.lower_fun(_host_form), platform="cpu")
ad.primitive_jvps[_statistic_p] = _jvp
batching.primitive_batchers[_statistic_p] = _batch
