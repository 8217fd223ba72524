"""Quicker products of a few rows with a large fixed matrix, such as an instrument's response.

On a CPU, XLA multiplies a vector by a matrix five times more slowly than it multiplies two rows by
it, and twice more slowly again if the matrix is transposed.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jaxbayes.core.mapping import default_device, is_accelerator
from jaxbayes.core.programs import reached_from

_LARGE, _FEW = 2**15, 8


def with_quick_products(fn: Callable[..., Any], *args: Any) -> Callable[..., Any]:
    """`fn`, for arguments shaped like `args`. `hoist` the result, which then transposes once."""
    if is_accelerator(default_device()):
        return fn
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    jaxpr: Any = closed.jaxpr
    moving = reached_from(jaxpr, jaxpr.invars)
    eqns = []
    for eqn in jaxpr.eqns:
        side = _fixed_side(eqn, moving)
        if side is None:
            eqns.append(eqn)
            continue
        operands = [jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in eqn.invars]
        inner = jax.make_jaxpr(_product(side, eqn.params["dimension_numbers"][0]))(*operands).jaxpr
        renamed = dict(
            zip([*inner.invars, *inner.outvars], [*eqn.invars, *eqn.outvars], strict=True)
        )

        def rename(atoms: Any, renamed: dict = renamed) -> list[Any]:
            return [renamed.get(a, a) if isinstance(a, core.Var) else a for a in atoms]

        eqns += [e.replace(invars=rename(e.invars), outvars=rename(e.outvars)) for e in inner.eqns]
    info = jaxpr.debug_info._replace(arg_names=None)
    quick = core.Jaxpr(
        [], [*jaxpr.constvars, *jaxpr.invars], jaxpr.outvars, eqns, jaxpr.effects, info
    )

    def run(*args: Any) -> Any:
        results = jax.core.eval_jaxpr(quick, (), *closed.consts, *jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return run


def _fixed_side(eqn: Any, moving: set[Any]) -> int | None:
    """Which operand is a large fixed matrix, if this is such a product."""
    if eqn.primitive.name != "dot_general":
        return None
    contracted, batch = eqn.params["dimension_numbers"]
    if batch[0] or len(contracted[0]) != 1:
        return None
    for side in (0, 1):
        matrix, rows = eqn.invars[side], eqn.invars[1 - side]
        if matrix.aval.ndim == 2 and matrix.aval.size >= _LARGE and matrix not in moving:
            few = rows.aval.size <= _FEW * matrix.aval.shape[contracted[side][0]]
            return side if few and matrix.aval.dtype == eqn.outvars[0].aval.dtype else None
    return None


def _product(side: int, contracted: Any) -> Callable[[Array, Array], Array]:
    def product(*operands: Array) -> Array:
        matrix = jnp.moveaxis(operands[side], contracted[side][0], 0)
        rows = jnp.moveaxis(operands[1 - side], contracted[1 - side][0], -1)
        flat = rows.reshape(-1, len(matrix))
        result = (jnp.concatenate([flat, flat]) if len(flat) == 1 else flat) @ matrix
        result = result[: len(flat)].reshape(*rows.shape[:-1], -1)
        return result if side else jnp.moveaxis(result, -1, 0)

    return product
