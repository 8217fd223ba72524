"""Quicker forms of single steps on a CPU, for `core.streamlining`.

XLA spends three kernels on each sum, doesn't vectorise a power or a short axis, and reads a large
matrix anew for each product with it. Each rewrite is a pair: one function gives a step's *kind*, or
None to leave it, and the other computes several steps of one kind together.
"""

import functools
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.extend import core

from jaxbayes.core.precision import float_type

_LARGE_MATRIX, _FEW_ROWS = 2**15, 8
# XLA takes a shorter sum in one kernel, and a longer one is limited by memory, not by kernels.
_SHORT, _LONG = 32, 2**12
_COMBINE = {
    "reduce_sum": jax.lax.add,
    "reduce_max": jax.lax.max,
    "reduce_or": jax.lax.bitwise_or,
    "reduce_and": jax.lax.bitwise_and,
}


def _moving_power(eqn: Any, moving: set[Any]) -> Hashable:
    """A kind of its own for each power law in float64, where `pow` isn't vectorised."""
    if eqn.primitive.name != "pow" or eqn.outvars[0].aval.size <= _SHORT:
        return None
    exponent = eqn.invars[1]
    moves = isinstance(exponent, core.Var) and exponent in moving
    return eqn.outvars[0] if moves and exponent.aval.dtype == jnp.float64 else None


def _exponentiate(kind: Any, steps: list[Any], operands: list[list[Array]]) -> list[Array]:
    ((x, y),) = operands
    return [_power(x, jnp.log(jnp.abs(jax.lax.stop_gradient(x))), y)]


@jax.custom_jvp
def _power(x: Array, log_size: Array, y: Array) -> Array:
    """xʸ, from log |x|, which is often fixed. It errs by about as much as rounding y would."""
    size = jnp.exp(jnp.where((y == 0) | (log_size == 0), 0, y * log_size))
    sign = jnp.where(y == jnp.floor(y), jnp.where(y / 2 == jnp.floor(y / 2), 1, -1), jnp.nan)
    return jnp.where(x < 0, sign * size, size)


@functools.partial(_power.defjvp, symbolic_zeros=True)
def _power_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (x, log_size, y), (dx, _, dy) = primals, tangents
    value = _power(x, log_size, y)
    slope = jnp.zeros_like(value)
    if not isinstance(dx, SymbolicZero):
        slope += jax.jvp(lambda x: x**y, (x,), (dx,))[1]
    if not isinstance(dy, SymbolicZero):
        slope += dy * (value * jnp.log(jnp.where(x == 0, 1, x)))
    return value, slope


def _fixed_matrix(eqn: Any, moving: set[Any]) -> Hashable:
    """A large fixed matrix and its summed axis, if the step multiplies a few rows by one."""
    if eqn.primitive.name != "dot_general":
        return None
    summed, batch = eqn.params["dimension_numbers"]
    if batch[0] or len(summed[0]) != 1 or len({a.aval.dtype for a in eqn.invars + eqn.outvars}) > 1:
        return None
    for matrix, rows, (axis,) in zip(eqn.invars, eqn.invars[::-1], summed, strict=True):
        large = matrix.aval.ndim == 2 and matrix.aval.size >= _LARGE_MATRIX and matrix not in moving
        if large and 0 < rows.aval.size <= _FEW_ROWS * matrix.aval.shape[axis]:
            return matrix, axis
    return None


def _multiply(kind: Any, steps: list[Any], operands: list[list[Array]]) -> list[Array]:
    # XLA is quickest with two or more rows on the left, and the matrix as it is stored.
    sides = [int(step.invars[1] is kind[0]) for step in steps]
    matrix = jnp.moveaxis(operands[0][sides[0]], kind[1], 0)
    rows = [
        jnp.moveaxis(pair[1 - side], step.params["dimension_numbers"][0][1 - side][0], -1)
        for step, pair, side in zip(steps, operands, sides, strict=True)
    ]
    results = _as_one(lambda x: (x if len(x) > 1 else jnp.tile(x, (2, 1))) @ matrix, rows)
    return [x if side else jnp.moveaxis(x, -1, 0) for x, side in zip(results, sides, strict=True)]


def _short_axes(eqn: Any, moving: set[Any]) -> Hashable:
    """The result, and the short axes, of a reduction. XLA doesn't vectorise one across the rest."""
    if eqn.primitive.name not in _COMBINE:
        return None
    shape = eqn.invars[0].aval.shape
    short = tuple(axis for axis in eqn.params["axes"] if 1 < shape[axis] <= 4)
    return (eqn.outvars[0], short[:2]) if short else None


def _unroll(kind: Any, steps: list[Any], operands: list[list[Array]]) -> list[Array]:
    (step,), ((x,),) = steps, operands
    for axis in kind[1]:
        x = functools.reduce(_COMBINE[step.primitive.name], jnp.split(x, x.shape[axis], axis))
    axes = step.params["axes"]
    done = all(x.shape[axis] == 1 for axis in axes)
    return [jnp.squeeze(x, axes) if done else step.primitive.bind(x, **step.params)]


def _summed_length(eqn: Any, moving: set[Any]) -> Hashable:
    """The length of the rows, if the step is a sum, `any` or `all` along a few middling ones."""
    if eqn.primitive.name not in ("reduce_sum", "reduce_or", "reduce_and"):
        return None
    if eqn.outvars[0] not in moving:  # It is left for `hoist`.
        return None
    operand = eqn.invars[0].aval
    length = max((operand.shape[axis] for axis in eqn.params["axes"]), default=0)
    fits = _SHORT < length <= _LONG and 0 < operand.size <= _FEW_ROWS * length
    return length if fits and operand.dtype in (bool, float_type()) else None


def _add_up(length: int, steps: list[Any], operands: list[list[Array]]) -> list[Array]:
    axes = [max(step.params["axes"], key=step.invars[0].aval.shape.__getitem__) for step in steps]
    rows = [
        jnp.moveaxis(~x if step.primitive.name == "reduce_and" else x, axis, -1)
        for step, (x,), axis in zip(steps, operands, axes, strict=True)
    ]
    sums = _row_sums(*(x.astype(float) for x in rows))
    results = []
    for step, total, axis in zip(steps, sums, axes, strict=True):
        total = jnp.sum(jnp.expand_dims(total, axis), step.params["axes"])
        if step.primitive.name != "reduce_sum":
            total = total > 0 if step.primitive.name == "reduce_or" else total == 0
        results.append(total)
    return results


@jax.custom_jvp
def _row_sums(*arrays: Array) -> list[Array]:
    return _as_one(lambda x: jnp.sum(x, 1), [*arrays])


@functools.partial(_row_sums.defjvp, symbolic_zeros=True)
def _row_sums_jvp(primals: Any, tangents: Any) -> tuple[list[Array], list[Any]]:
    # One by one, so that a sum which nothing differentiates can't spoil a gradient by 0 × inf.
    sums = _row_sums(*primals)
    return sums, [
        zero_tangent(total) if isinstance(tangent, SymbolicZero) else jnp.sum(tangent, -1)
        for total, tangent in zip(sums, tangents, strict=True)
    ]


def zero_tangent(x: Array) -> SymbolicZero:
    return SymbolicZero(jax.typeof(x).to_tangent_aval())


def _as_one(fn: Callable[[Array], Array], arrays: list[Array]) -> list[Array]:
    """Apply a function of a matrix's rows, once, along the last axes of several arrays."""
    result = fn(jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in arrays]))
    ends = [0, *itertools.accumulate(math.prod(x.shape[:-1]) for x in arrays)]
    return [
        jax.lax.slice_in_dim(result, *span).reshape(x.shape[:-1] + result.shape[1:])
        for x, span in zip(arrays, itertools.pairwise(ends), strict=True)
    ]


REWRITES = (
    (_moving_power, _exponentiate),
    (_fixed_matrix, _multiply),
    (_short_axes, _unroll),
    (_summed_length, _add_up),
)
