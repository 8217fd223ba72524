import jax
import numpy as np
from scipy import stats

from jaxbayes.inference.nuts.keys import key_from


def test_bits_are_the_published_splitmix64_sequence():
    with jax.enable_x64(True):
        bits = jax.random.bits(key_from(np.array([0, 1234567], np.uint32)), (3,), np.uint64)
    assert bits.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_neighbouring_seeds_steps_and_splits_are_independent():
    def draws(seed, step):
        key = jax.random.fold_in(key_from(jax.numpy.stack([0 * seed, seed])), step)
        return jax.vmap(jax.random.normal)(jax.numpy.append(jax.random.split(key), key))

    numbers = np.arange(200, dtype=np.uint32)
    with jax.enable_x64(True):
        z = np.asarray(jax.jit(jax.vmap(jax.vmap(draws, (None, 0)), (0, None)))(numbers, numbers))
    assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3
    for axis in range(3):
        assert abs(np.mean(z * np.roll(z, 1, axis))) < 4 / np.sqrt(z.size)
