"""Random keys for NUTS, which draws or splits about twenty times in each transition.

With JAX's Threefry that is a third of the time to compile a small model's kernel on a CPU, and a
fifth of the time to run it. SplitMix64 (Steele, Lea and Flood 2014) takes a few operations.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.random import define_prng_impl

from jaxbayes.core.precision import float_type


def key_from(words: Array) -> Array:
    """The key that two 32-bit words seed. Without x64 there are no 64-bit integers to mix."""
    wide = float_type() == np.float64
    return jax.random.wrap_key_data(words, impl=_SPLITMIX if wide else "threefry2x32")


def _output(words: Array, place: Any) -> Array:
    """The number at `place` in the sequence that starts from the state `words`."""
    high, low = words.astype(np.uint64)
    x = (high << 32 | low) + (jnp.asarray(place, np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
    return x ^ x >> 31


def _places(shape: tuple[int, ...]) -> Array:
    return jnp.arange(math.prod(shape)).reshape(shape)


def _words(x: Array) -> Array:
    return jnp.stack([x >> 32, x], -1).astype(np.uint32)


# New keys come from the complement of the state, so that none repeats a draw.
_SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _words(seed.astype(np.uint64)),
    split=lambda words, shape: _words(_output(~words, _places(shape))),
    fold_in=lambda words, number: _words(_output(~words, number)),
    random_bits=lambda words, width, shape: _output(words, _places(shape)).astype(f"uint{width}"),
    name="splitmix64",
)
