"""Quadrature for a long batch, in bounded memory and in a time that the parameters don't set.

Each element's small information matrix is taken in the distribution's own arguments, a chunk of
elements at a time, and only then mapped to the parameters.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxbayes.core.densities import slicing
from jaxbayes.core.packing import Packed
from jaxbayes.core.precision import epsilon
from jaxbayes.information import quadrature
from jaxbayes.information.quadrature import Scores

_MOST_ARGUMENTS = 24


def applies(packed: Packed, moving: Sequence[int]) -> bool:
    """Whether the distribution is a long vector whose elements have few arguments that vary."""
    if not slicing.is_divisible(packed):
        return False
    (length,) = packed.view().batch_shape
    return sum(_width(packed.numbers[i], length) for i in moving) <= _MOST_ARGUMENTS


def scores(packed: Packed, moving: Sequence[int], tangents: list[Array], used: Any) -> Scores:
    """As `quadrature.scores`, where `tangents` belong to the numbers at the positions `moving`."""
    (length,), numbers = packed.view().batch_shape, packed.numbers
    widths = [_width(numbers[i], length) for i in moving]

    def chunk(rows: Packed) -> Scores:
        def build(varied: Sequence[Array]) -> Any:
            return rows.replace(dict(zip(moving, varied, strict=True))).unpack()

        own = [rows.numbers[i] for i in moving]
        axes = jnp.split(jnp.eye(sum(widths)), list(itertools.accumulate(widths))[:-1], axis=1)
        directions = [
            axis.reshape(len(axis), *_element_shape(numbers[i], length)) * jnp.ones_like(x)
            for i, x, axis in zip(moving, own, axes, strict=True)
        ]
        found = quadrature.scores(build, own, directions)
        return found._replace(columns=_compressed(found.columns), findings=())

    # Masked elements may hold NaN, so they borrow the numbers of one that isn't.
    order = jnp.where(used, jnp.arange(length), jnp.argmax(jnp.ravel(used)))
    found = slicing.joined(slicing.map_chunks(chunk, packed, order), length)
    slopes = [
        slope
        for i, t, width in zip(moving, tangents, widths, strict=True)
        for slope in jnp.moveaxis(t.reshape(len(t), -1, width), -1, 0)
    ]

    def mapped(combine: Callable[[Array, Array], Array], rows: Array) -> Array:
        return functools.reduce(jnp.add, itertools.starmap(combine, zip(slopes, rows, strict=True)))

    def reached(flags: Array) -> Array:
        return mapped(lambda slope, row: (slope != 0) & row, flags)

    return Scores(
        mapped(lambda slope, row: slope[:, None] * row, found.columns),
        mapped(lambda slope, row: jnp.abs(slope) * row, found.error),
        reached(found.irregular),
        found.broken,
        hidden=None if found.hidden is None else reached(found.hidden),
    )


def _compressed(columns: Array) -> Array:
    """A square factor for each element, by Gram-Schmidt over the nodes."""
    scales = jax.lax.stop_gradient(jnp.abs(columns).max(1, keepdims=True))
    scales = jnp.where(scales > 0, scales, 1)
    rest = columns / scales
    sizes, result = jnp.sum(rest**2, 1), []
    for j in range(len(columns)):
        square = jnp.sum(rest[j] ** 2, 0)
        new = square > (100 * epsilon()) ** 2 * sizes[j]
        unit = rest[j] * jnp.where(new, jax.lax.rsqrt(jnp.where(new, square, 1)), 0)
        result.append(jnp.sum(rest * unit, 1))
        rest -= result[-1][:, None] * unit
    return scales * jnp.stack(result, 1)


def _element_shape(x: Array, length: int) -> tuple[int, ...]:
    return (1, *x.shape[1:]) if x.shape[:1] == (length,) else x.shape


def _width(x: Array, length: int) -> int:
    return math.prod(_element_shape(x, length))
