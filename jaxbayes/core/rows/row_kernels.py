"""The compiled loops of `batch`, and the placing of their arguments on a device or a mesh."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxbayes.core.kernels import compiled
from jaxbayes.core.programs import Program
from jaxbayes.core.rows.harvest import harvest, needed_steps
from jaxbayes.core.rows.tables import from_host, to_host

T = TypeVar("T")


def without_unread(program: Program, columns: list[T]) -> tuple[Program, list[T]]:
    """Keep only the steps that are needed, and those of `columns`, the last inputs, that they read.

    A wide table then costs no more than a narrow one. The new program returns a flat list.
    """
    old = program.code.jaxpr
    eqns = needed_steps(old)
    used = {*old.outvars, *(atom for eqn in eqns for atom in eqn.invars)}
    split = len(old.invars) - len(columns)
    read = {var: x for var, x in zip(old.invars[split:], columns, strict=True) if var in used}
    inputs = [*old.invars[:split], *read]
    jaxpr = core.Jaxpr([], inputs, old.outvars, eqns, old.effects, old.debug_info)
    flat = jax.tree.structure([0] * len(old.outvars))
    code = dataclasses.replace(program.code, jaxpr=jaxpr, outputs=flat)
    return Program(program.constants, code), list(read.values())


def _block(program: Program, keys: Any, numbers: Any, columns: list[Any]) -> list[Any]:
    """The results, and last the statuses, of a few rows that have these numbers in the table."""

    def one(number: Any, cells: list[Any]) -> list[Any]:
        results, status = harvest(program, [jax.random.fold_in(k, number) for k in keys], cells)
        return [*results, status]

    if len(numbers) > 1:
        return jax.vmap(one)(numbers, columns)
    # Without `vmap`, a lone row takes only its own side of each branch.
    return [jnp.expand_dims(x, 0) for x in one(numbers[0], [x[0] for x in columns])]


def _chunk(
    program: Program, keys: Any, rows: Any, *, width: int, capacity: int, mesh: Mesh | None
) -> list[Any]:
    """Buffers that begin with the results of `count` rows. `rows` is ((first, count), columns)."""

    def part(program: Program, keys: Any, rows: Any) -> list[Any]:
        (first, count), columns = rows

        def step(i: Any, buffers: list[Any]) -> list[Any]:
            # The last row pads its block: a made-up row might never leave one of fn's loops.
            index = jnp.minimum(i * width + jnp.arange(width, dtype=jnp.uint32), count - 1)
            block = _block(program, keys, first + index, [x[index] for x in columns])
            return [
                lax.dynamic_update_slice_in_dim(buffer, x, i * width, 0)
                for buffer, x in zip(buffers, block, strict=True)
            ]

        cells = [var.aval for var in program.code.jaxpr.outvars]
        empty = [jnp.zeros((capacity, *cell.shape), cell.dtype) for cell in cells]
        empty.append(jnp.zeros(capacity, jnp.int32))
        return lax.fori_loop(jnp.uint32(0), (count + width - 1) // width, step, empty)

    return _shared_out(part, mesh)(program, keys, rows)


def _whole(
    program: Program, keys: Any, columns: list[Any], *, length: int, width: int, mesh: Mesh | None
) -> list[Any]:
    """The results of every row, by a loop of fixed length, which can be differentiated."""
    devices = 1 if mesh is None else mesh.size
    width = max(min(width, math.ceil(length / devices)), 1)
    blocks = math.ceil(length / (devices * width)) * devices

    def part(program: Program, keys: Any, rows: Any) -> list[Any]:
        # The checkpoint keeps a gradient from storing the intermediate values of every row.
        block = jax.checkpoint(lambda rows: _block(program, keys, *rows), prevent_cse=False)
        return lax.map(block, rows)

    def move(tree: T, *, split: bool) -> T:
        return tree if mesh is None else jax.device_put(tree, _sharding(mesh, split=split))

    index = jnp.minimum(jnp.arange(blocks * width, dtype=jnp.uint32), max(length - 1, 0))
    index = index.reshape(blocks, width)
    program, keys, columns = move((program, keys, columns), split=False)
    rows = move((index, [x[index] for x in columns]), split=True)
    results = move(_shared_out(part, mesh)(program, keys, rows), split=False)
    return [x.reshape(blocks * width, *x.shape[2:])[:length] for x in results]


# JAX takes an option only for a kernel that is never called inside a trace.
chunk = compiled(_chunk, "width", "capacity", "mesh", xla_cpu_prefer_vector_width=512)
whole = compiled(_whole, "length", "width", "mesh")


def _shared_out(part: Callable[..., T], mesh: Mesh | None) -> Callable[..., T]:
    """`part(program, keys, rows)`, with each device of the mesh given its own share of the rows."""
    if mesh is None:
        return part
    rows, shared = _sharding(mesh, split=True).spec, PartitionSpec()
    return jax.shard_map(
        part, mesh=mesh, in_specs=(shared, shared, rows), out_specs=rows, check_vma=False
    )


def replicate(tree: T, where: Any) -> T:
    """A copy of `tree` on the device, or on each device of the mesh, that `where` names."""
    if not isinstance(where, Mesh):
        return jax.device_put(tree, where)

    def copy(x: Any) -> Any:
        # By way of the host, since no process may place an array on another's devices.
        host = to_host(x) if isinstance(x, jax.Array) else x
        sharding = _sharding(where, split=False)
        return from_host(
            jax.make_array_from_callback(host.shape, sharding, lambda _: host), x.dtype
        )

    return jax.tree.map(copy, tree)


def distribute(read: Callable[[int], np.ndarray], where: Any) -> Any:
    """One array whose part on the i-th device is `read(i)`. A process reads only its own parts."""
    if not isinstance(where, Mesh):
        return read(0)  # The call itself moves it, at less cost than `device_put`.
    local = where.local_devices
    parts = [jax.device_put(read(i), d) for i, d in enumerate(where.devices.flat) if d in local]
    shape = (where.size * len(parts[0]), *parts[0].shape[1:])
    return jax.make_array_from_single_device_arrays(shape, _sharding(where, split=True), parts)


def _sharding(mesh: Mesh, *, split: bool) -> NamedSharding:
    """The leading axis split over every device of the mesh, or a copy on each."""
    return NamedSharding(mesh, PartitionSpec(mesh.axis_names) if split else PartitionSpec())
