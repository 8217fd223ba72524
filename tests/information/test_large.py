"""Long data, whose quadrature runs a chunk at a time, and the limits on size."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb

SLOW = pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="slow to compile")
X = np.random.default_rng(0).normal(size=(150, 3))
POINT = {"beta": np.array([0.5, -1.0, 2.0]), "sigma": 1.5}


def logistic_errors(beta, sigma):
    def log_density(y):
        z = (y - X @ beta) / sigma
        return -z - 2 * jax.nn.softplus(-z)

    return jb.density(log_density)


def test_a_custom_regression_with_masked_rows():
    data = np.ma.masked_array(np.zeros(150), np.arange(150) % 4 == 0)
    used = X[~data.mask]
    expected = np.zeros((4, 4))
    expected[:3, :3], expected[3, 3] = used.T @ used / 3, len(used) * (3 + np.pi**2) / 9
    info = jb.fisher(logistic_errors, POINT, data=data)
    assert_allclose(info.matrix, expected / 1.5**2, atol=1e-9)


def test_log_prob_of_a_long_batch():
    y, exact = np.linspace(-3, 3, 150), stats.logistic(X @ POINT["beta"], 1.5)
    assert_allclose(logistic_errors(**POINT).log_prob(y), exact.logpdf(y), rtol=1e-9)


@SLOW
def test_tobit_regression_and_its_gradient():
    def tobit(beta):
        return jb.censored(dist.Normal(X @ beta, 1.0), lower=0.0)

    def by_hand(beta):
        z, norm = X @ beta, jax.scipy.stats.norm
        weights = norm.cdf(z) - z * norm.pdf(z) + jnp.exp(2 * norm.logpdf(z) - norm.logcdf(-z))
        return jnp.linalg.slogdet(X.T * weights @ X)[1] / 2

    with jax.enable_x64(True):
        ours, expected = (
            jax.jit(jax.value_and_grad(fn))(POINT["beta"])
            for fn in (lambda beta: jb.log_jeffreys(tobit, {"beta": beta}), by_hand)
        )
    assert_allclose(np.hstack(ours), np.hstack(expected), rtol=1e-8)


def test_a_batch_that_cannot_be_divided_is_refused_past_the_limit():
    x = np.zeros((400, 400))
    with pytest.raises(ValueError, match="past the limit"):
        jb.fisher(lambda mu: dist.SoftLaplace(mu + x, 1.0), {"mu": 0.0})


def test_a_jacobian_past_the_limit_is_refused():
    params, groups = {"rates": np.ones(2000)}, np.arange(10**6) % 2000
    for call in jb.fisher, jb.observed_fisher:
        with pytest.raises(ValueError, match="1,000,000 values in 2,000 parameters"):
            call(lambda rates: dist.Poisson(rates[groups]), params, data=groups)


@pytest.mark.parametrize("overlap", [0.0, 1 - 1e-6])
def test_long_data_keep_their_digits_however_correlated(overlap):
    wave = np.resize([1.0, -1.0], 40_000)
    x = np.stack([np.ones_like(wave), overlap + (1 - overlap) * wave])
    info = jb.fisher(lambda beta: dist.Normal(beta @ x), {"beta": np.zeros(2)})
    assert_allclose(info.std()["beta"][1], 1 / (200 * (1 - overlap)), rtol=1e-8)
