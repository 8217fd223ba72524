import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import special, stats

import jaxbayes as jb
from tests.problems import R, V, poisson, positive

DESIGN = np.column_stack([np.ones(24), R])


def regression(prior_scale):
    model = jb.Model(
        lambda beta: dist.Normal(DESIGN @ beta, 200.0),
        {"beta": np.zeros(2)},
        dist.Normal(0.0, prior_scale),
    )
    return jb.laplace(model, V)


def exact(scale):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / 200**2 + np.eye(2) / scale**2)
    evidence = stats.multivariate_normal(cov=200**2 * np.eye(24) + scale**2 * DESIGN @ DESIGN.T)
    return covariance @ DESIGN.T @ V / 200**2, covariance, evidence.logpdf(V)


def test_a_normal_posterior_is_exact():
    posterior, (mean, covariance, log_evidence) = (
        pickle.loads(pickle.dumps(regression(300.0))),
        exact(300),
    )
    std = np.diag(covariance) ** 0.5
    assert_allclose([posterior.mean()["beta"], posterior.std()["beta"]], [mean, std], rtol=1e-8)
    assert_allclose(posterior.hpd()["beta"], stats.norm(mean, std).interval(0.95), rtol=1e-7)
    assert_allclose(posterior.marginal("beta[1]").cdf(mean[1]), 0.5)
    assert_allclose(posterior.log_evidence, log_evidence, atol=1e-8)
    assert posterior.evidence_is_normalized
    draws = posterior.sample(jax.random.key(0), 100_000)["beta"]
    assert_allclose(np.cov(draws.T), covariance, rtol=0.02)


def test_gradients_in_a_hyperparameter():
    def results(scale):
        posterior = regression(scale)
        return posterior.log_evidence, posterior.mean()["beta"][1]

    above, below = exact(300.1), exact(299.9)
    slopes = (above[2] - below[2]) / 0.2, (above[0][1] - below[0][1]) / 0.2
    assert_allclose(jax.jit(jax.jacrev(results))(300.0), slopes, rtol=5e-3)


def test_a_positive_parameter_is_lognormal():
    posterior = jb.laplace(jb.Model(poisson, {"rate": positive()}, jb.priors.flat()), 8)
    lognormal = stats.lognorm(1 / 3, scale=9)
    found = [
        summary()["rate"]
        for summary in (posterior.mean, posterior.std, posterior.median, posterior.mode)
    ]
    assert_allclose(found, [lognormal.mean(), lognormal.std(), 9, 9 * np.exp(-1 / 9)], rtol=1e-7)
    stirling = 9 * np.log(9) - 9 + np.log(2 * np.pi / 9) / 2 - special.gammaln(9)
    assert_allclose(posterior.log_evidence, stirling, atol=1e-8)
    assert not posterior.evidence_is_normalized
    with pytest.raises(jb.InferenceError, match="improper"):
        jb.laplace(jb.Model(poisson, {"rate": positive()}, jb.priors.log_uniform()), 0)


def test_a_simplex():
    params = {"p": jb.Param(np.ones(3) / 3, support=constraints.simplex)}
    model = jb.Model(lambda p: dist.Multinomial(10_000, p), params, dist.Dirichlet(np.ones(3)))
    posterior, truth = jb.laplace(model, [2000, 3000, 5000]), stats.dirichlet([2001, 3001, 5001])
    assert_allclose(posterior.std()["p"], truth.var() ** 0.5, rtol=0.02)
    assert_allclose(posterior.log_evidence, -np.log(10_001 * 10_002 / 2), atol=1e-3)
