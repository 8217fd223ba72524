"""Quadrature for a long batch, in bounded memory and in a time that the parameters don't set.

Each element's small information matrix is taken in the distribution's own arguments, a chunk of
elements at a time, and only then mapped to the parameters.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from jaxbayes.core.packing import Packed
from jaxbayes.core.precision import epsilon
from jaxbayes.information import integrals
from jaxbayes.information.integrals import Scores
from jaxbayes.likelihoods.censoring import Censored

CHUNK = 64
_MOST_ARGUMENTS = 24


def applies(packed: Packed, moving: Sequence[int]) -> bool:
    """Whether the distribution is a long vector of elements that can be taken apart."""
    d = packed.view()
    if len(d.batch_shape) != 1 or d.batch_shape[0] <= CHUNK:
        return False
    (length,) = d.batch_shape
    # A traced program has its shapes built in.
    if any(not _is_plain(part) for part in _distributions(d)):
        return False
    if any(length in jnp.shape(x)[1:] for x in packed.numbers):
        return False
    return sum(_width(packed.numbers[i], length) for i in moving) <= _MOST_ARGUMENTS


def scores(packed: Packed, moving: Sequence[int], tangents: list[Array], used: Any) -> Scores:
    """As `integrals.scores`, where `tangents` belong to the numbers at the positions `moving`."""
    (length,), numbers = packed.view().batch_shape, packed.numbers
    long = [i for i, x in enumerate(numbers) if jnp.shape(x)[:1] == (length,)]
    # Masked elements may hold NaN, so they borrow the numbers of one that isn't.
    order = jnp.where(used, jnp.arange(length), jnp.argmax(jnp.ravel(used)))
    order = jnp.pad(order, (0, -length % CHUNK), mode="edge").reshape(-1, CHUNK)
    widths = [_width(numbers[i], length) for i in moving]

    def chunk(rows: Array) -> Scores:
        own = [x[rows] if i in long else x for i, x in enumerate(numbers)]

        def build(varied: Sequence[Array]) -> Any:
            changed = dict(zip(moving, varied, strict=True))
            d = Packed([changed.get(i, x) for i, x in enumerate(own)], packed.recipe).unpack()
            for part in _distributions(d):
                if part.batch_shape[:1] == (length,):
                    part._batch_shape = (CHUNK, *part.batch_shape[1:])
            return d

        axes = jnp.split(jnp.eye(sum(widths)), list(itertools.accumulate(widths))[:-1], axis=1)
        directions = [
            jnp.broadcast_to(
                axis.reshape(len(axis), *_element_shape(numbers[i], length)),
                (len(axis), *own[i].shape),
            )
            for i, axis in zip(moving, axes, strict=True)
        ]
        found = integrals.scores(build, [own[i] for i in moving], directions)
        return found._replace(columns=_compressed(found.columns))

    # Saving every node of a very long batch for the gradient would fill the memory.
    found = jax.lax.map(jax.checkpoint(chunk) if length > 64 * CHUNK else chunk, order)
    found = jax.tree.map(
        lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., :length], found
    )

    slopes = [
        slope
        for i, t, width in zip(moving, tangents, widths, strict=True)
        for slope in jnp.moveaxis(t.reshape(len(t), length if i in long else 1, width), -1, 0)
    ]
    return Scores(
        sum(slope[:, None] * row for slope, row in zip(slopes, found.columns, strict=True)),
        sum(jnp.abs(slope) * row for slope, row in zip(slopes, found.error, strict=True)),
        sum((slope != 0) & row for slope, row in zip(slopes, found.irregular, strict=True)) > 0,
        found.broken,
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


def _distributions(x: Any) -> list[Any]:
    if isinstance(x, list | tuple):
        return [part for item in x for part in _distributions(item)]
    return [x, *_distributions(list(vars(x).values()))] if isinstance(x, dist.Distribution) else []


def _is_plain(d: Any) -> bool:
    return isinstance(d, Censored) or type(d).__module__.partition(".")[0] == "numpyro"
