"""Take a long vector of distributions a chunk at a time, since each needs hundreds of nodes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist

from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.status import Finding

CHUNK = 64


def is_divisible(packed: Packed) -> bool:
    """Whether the batch is a long vector, and its numbers show which element they belong to."""
    d = packed.view()
    if len(d.batch_shape) != 1 or d.batch_shape[0] <= CHUNK:
        return False
    own = (getattr(p, "divisible", type(p).__module__.startswith("numpyro.")) for p in _parts(d))
    return all(own) and not any(d.batch_shape[0] in jnp.shape(x)[1:] for x in packed.numbers)


def map_chunks(
    fn: Callable[[Packed], Any], packed: Packed, order: Any = None, size: int = CHUNK
) -> Any:
    """Stack `fn` of each chunk of the elements, or of those that `order` lists."""
    (length,) = packed.view().batch_shape

    def chunk(rows: Any) -> Any:
        numbers = [
            jnp.asarray(x)[rows] if jnp.shape(x)[:1] == (length,) else x for x in packed.numbers
        ]
        d = Packed(numbers, packed.recipe).view()
        for part in _parts(d):
            if part.batch_shape[:1] == (length,):
                part._batch_shape = (size, *part.batch_shape[1:])
        return fn(pack(d))

    order = jnp.arange(length) if order is None else order
    order = jnp.pad(order, (0, -length % size), mode="edge").reshape(-1, size)
    # Saving every node of a very long batch for the gradient would fill the memory.
    return jax.lax.map(jax.checkpoint(chunk) if len(order) > 64 else chunk, order)


def joined(stacked: Any, length: int) -> Any:
    """Join the chunks of arrays whose last axis runs over the elements."""
    return jax.tree.map(
        lambda x: jnp.moveaxis(x, 0, -2).reshape(*x.shape[1:-1], -1)[..., :length], stacked
    )


def in_chunks(fn: Callable[[Any], Any], d: Any) -> Any:
    """`fn(d)`, whose arrays broadcast to the batch, in bounded memory where that can be done."""
    packed = pack(d)
    if not _worth_dividing(packed):
        return fn(d)

    def chunk(rows: Packed) -> Any:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (CHUNK,)), fn(rows.unpack()))

    return joined(map_chunks(chunk, packed), d.batch_shape[0])


def findings_in_chunks(fn: Callable[[Any], list[Finding]], d: Any) -> list[Finding]:
    """`fn(d)`, where each finding is that of the first chunk that has it."""
    packed = pack(d)
    if not _worth_dividing(packed):
        return fn(d)
    stacked = map_chunks(lambda rows: fn(rows.unpack()), packed)
    return [jax.tree.map(lambda x, f=f: x[jnp.argmax(f.found)], f) for f in stacked]


def _worth_dividing(packed: Packed) -> bool:
    shape = packed.view().batch_shape
    return any(jnp.shape(x)[:1] == shape for x in packed.numbers) and is_divisible(packed)


def _parts(x: Any) -> list[Any]:
    if isinstance(x, list | tuple):
        return [part for item in x for part in _parts(item)]
    return [x, *_parts(list(vars(x).values()))] if isinstance(x, dist.Distribution) else []
