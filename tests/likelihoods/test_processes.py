import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb

SLOW = pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="slow to compile")


def decay(count, tau, **options):
    return jb.poisson_process(
        lambda t: jnp.log(count / tau) - t / tau, lower=0, upper=20, **options
    )


def test_lists_of_unequal_length_are_padded_with_nan():
    count, events = np.array([12.0, 0.0]), np.array([[0.0, 1.5, 9.0], [np.nan] * 3])
    expected = 3 * np.log(4) - 3.5 - 12 * -np.expm1(-20 / 3)
    assert_allclose(decay(count, 3.0).log_prob(events), [expected, 0], rtol=1e-12)
    events[0, 2] = 21
    assert decay(count, 3.0).log_prob(events)[0] == -np.inf


@SLOW
def test_draws_have_poisson_counts_and_the_intensitys_shape():
    events = decay(12.0, 3.0).sample(jax.random.key(0), (500,))
    counts = np.isfinite(events).sum(1)
    assert counts.max() == events.shape[1]
    assert abs(counts.mean() - 11.985) < 4 * np.sqrt(12 / 500)
    exact = stats.truncexpon(20 / 3, scale=3)
    assert stats.kstest(events[np.isfinite(events)], exact.cdf).pvalue > 0.01


def test_traced_draws_need_a_length_and_are_never_cut_short():
    with pytest.raises(ValueError, match="max_events"):
        jax.jit(decay(12.0, 3.0).sample)(jax.random.key(0))
    assert np.isposinf(jax.jit(decay(1e3, 3.0, max_events=5).sample)(jax.random.key(0))).all()
