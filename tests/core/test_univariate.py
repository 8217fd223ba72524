import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import logsumexp
from numpy.testing import assert_allclose
from scipy import stats

from jaxbayes.core import roots
from jaxbayes.core.densities.landmarks import landmarks
from jaxbayes.core.densities.scalars import from_distribution
from jaxbayes.core.densities.univariate import univariate
from jaxbayes.core.packing import pack

Q = np.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 2**-20])


def huber(z):
    return jnp.where(jnp.abs(z) < 1.5, -z * z / 2, 1.125 - 1.5 * jnp.abs(z))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x: logsumexp(-((x - np.array([1.0, 50.0, 3.0])) ** 2)), [1, 3, 50]),
        (lambda x: huber((jnp.log(x) - 3) / 0.1), np.exp([2.85, 3, 3.15])),
        (lambda x: jnp.interp(2 * x, np.arange(1.0, 4), np.ones(3)), [0.5, 1, 1.5]),
        (lambda x: -jax.nn.relu(x - 3), [3]),
        (lambda x: jax.scipy.special.betaln(x, 2.0), []),
    ],
)
def test_landmarks_are_read_from_the_program(fn, expected):
    found = np.asarray(jax.jit(lambda: landmarks(fn, jnp.zeros(()), jnp.array(np.inf)))())
    assert_allclose(np.sort(found[np.isfinite(found)]), expected, rtol=1e-6)


@jax.jit
def summarise(packed, x):
    density = from_distribution(packed.unpack())
    return density.log_normalizer, density.tails(x), density.icdf(Q), density.error


@pytest.mark.parametrize(
    ("ours", "exact"),
    [
        *((dist.StudentT(df, 1.0, 2.0), stats.t(df, 1, 2)) for df in (0.2, 1.0, 30.0)),
        *((dist.Beta(*ab), stats.beta(*ab)) for ab in [(0.5, 0.5), (2.0, 0.75), (800.0, 400.0)]),
        *((dist.Poisson(rate), stats.poisson(rate)) for rate in (1e-5, 30.0, 70.0, 1e4)),
    ],
)
def test_tails_and_quantiles_in_float64(ours, exact):
    x = exact.ppf(Q)
    with jax.enable_x64(True):
        total, tails, quantiles, error = jax.device_get(summarise(pack(ours), x))
    # numpyro's own normalisers of these shapes are only this precise.
    assert abs(total) < 1e-6
    assert error < 1e-7
    assert_allclose(tails, [exact.cdf(x), exact.sf(x)], rtol=1e-7, atol=1e-11)
    assert_allclose(quantiles, x, rtol=1e-8)


def test_tails_and_quantiles_in_float32():
    exact = stats.t(1.5, 1e22, 1e20)
    total, tails, quantiles, _ = summarise(pack(dist.StudentT(1.5, 1e22, 1e20)), exact.ppf(Q))
    assert abs(total) < 1e-4
    assert_allclose(tails[0], Q, rtol=1e-4)
    assert_allclose(quantiles, exact.ppf(Q), rtol=1e-4)


def test_derivatives_follow_a_moving_kink():
    def results(t):
        density = univariate(lambda x: jnp.where(x < t, -0.5, -2.5) * jnp.log(x / t), 0.0)
        return jnp.stack([density.log_normalizer, density.cdf(5.0), density.icdf(0.2)])

    def exact(t):
        return jnp.stack([jnp.log(8 * t / 3), 1 - (t / 5) ** 1.5 / 4, t * (0.2 / 0.75) ** 2])

    def series(fn):
        def slope(t):
            return jax.jvp(fn, (t,), (1.0,))

        return jax.jit(lambda t: jax.jvp(slope, (t,), (1.0,)))(4.0)

    with jax.enable_x64(True):
        assert_allclose(series(results), series(exact), atol=1e-10)


def test_bisection_spans_every_float():
    targets = jnp.array([-3e30, -1e-30, 7.0])
    found = roots.bisect(lambda x: x >= targets, jnp.full(3, -np.inf), jnp.full(3, np.inf))
    assert_allclose(found, targets, rtol=0)
