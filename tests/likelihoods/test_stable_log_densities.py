import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jaxbayes.core.densities.log_densities import log_density
from jaxbayes.core.packing import pack

K, X = np.array([0.0, 1.0, 7.0, 40.0]), np.array([0.05, 0.5, 0.9])
evaluate = jax.jit(lambda packed, x: log_density(packed.unpack(), x))


def hurdle_poisson():
    positive = np.log(0.7) + stats.poisson(2).logpmf(K) - stats.poisson(2).logsf(0)
    return dist.HurdlePoisson(0.3, 2.0), K, np.where(K == 0, np.log(0.3), positive)


CASES = [
    lambda: (dist.NegativeBinomial2(6.0, 0.3), K, stats.nbinom(0.3, 0.3 / 6.3).logpmf(K)),
    lambda: (dist.BetaBinomial(9.0, 2.5, 40), K, stats.betabinom(40, 9, 2.5).logpmf(K)),
    lambda: (dist.Binomial(40, 0.3), K, stats.binom(40, 0.3).logpmf(K)),
    lambda: (dist.Beta(9.0, 20.0), X, stats.beta(9, 20).logpdf(X)),
    lambda: (dist.StudentT(30.0, 1.0, 2.0), X, stats.t(30, 1, 2).logpdf(X)),
    lambda: (dist.TruncatedNormal(-60.0, low=0.0), X, stats.truncnorm(60, np.inf, -60).logpdf(X)),
    lambda: (
        dist.TruncatedNormal(60.0, low=0.0, high=1.0),
        X,
        stats.truncnorm(-60, -59, 60).logpdf(X),
    ),
    lambda: (dist.DoublyTruncatedPowerLaw(-1.0, 0.01, 1.0), X, stats.loguniform(0.01, 1).logpdf(X)),
    lambda: (
        dist.DoublyTruncatedPowerLaw(-3.0, 0.01, 1.0),
        X,
        stats.truncpareto(2, 100, scale=0.01).logpdf(X),
    ),
    lambda: (dist.FoldedDistribution(dist.Normal(1.0)), X, stats.foldnorm(1).logpdf(X)),
    lambda: (dist.ZeroInflatedPoisson(0.0, 2.0), K, stats.poisson(2).logpmf(K)),
    *([hurdle_poisson] if hasattr(dist, "HurdlePoisson") else []),
]


@pytest.mark.parametrize("case", CASES)
def test_values_agree_with_scipy(case):
    with jax.enable_x64(True):
        d, x, expected = case()
        assert_allclose(evaluate(pack(d), x), expected, rtol=1e-11)


def test_a_negative_binomial_keeps_its_digits_at_large_counts_in_float32():
    k, r = 1_001_000, mpmath.mpf(2) ** 20
    with mpmath.workdps(30):
        expected = mpmath.log(mpmath.binomial(k + r - 1, k)) - (k + r) * mpmath.log(2)
    assert_allclose(evaluate(pack(dist.GammaPoisson(2.0**20, 1.0)), k), float(expected), rtol=1e-4)


def test_a_mixture_weight_of_zero_has_a_derivative():
    def mixed(w):
        mixing = dist.Categorical(jnp.stack([w, 1 - w]))
        return log_density(dist.MixtureSameFamily(mixing, dist.Normal(np.array([0.0, 1.0]))), 0.0)

    assert_allclose(jax.jit(jax.grad(mixed))(0.0), np.exp(0.5) - 1, rtol=1e-6)
