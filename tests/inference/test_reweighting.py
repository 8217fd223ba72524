"""Reweighted posteriors, against the closed forms under the new prior."""

import dataclasses
import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb
from jaxbayes import priors
from tests.problems import normal, poisson

KEY = jax.random.key(0)
RATE = jb.Model(poisson, {"rate": 3.0}, dist.Gamma(1.0, 0.1))
QUANTILES = np.array([0.1, 0.5, 0.9])


@pytest.fixture(scope="module")
def rate():
    return jb.sample(KEY, RATE, 4, num_samples=4000)


def check(posterior, exact, name="rate"):
    assert posterior.status == 0
    assert_allclose(exact.cdf(posterior.quantile(QUANTILES)[name]), QUANTILES, atol=0.025)
    assert_allclose(posterior.mean()[name], exact.mean(), atol=0.06 * exact.std())


@pytest.mark.parametrize(
    ("prior", "exact"),
    [(dist.Gamma(3.0, 1.0), stats.gamma(7, scale=0.5)), (priors.jeffreys(), stats.gamma(4.5))],
)
def test_weights_give_the_posterior_under_the_new_prior(rate, prior, exact):
    new = rate.reweight(prior)
    check(new, exact)
    assert new.pareto_k < 0.7
    assert_allclose(new.summary()["rate"].mean, new.mean()["rate"])
    check(pickle.loads(pickle.dumps(new)).reweight(dist.Gamma(2.0, 1.0)), stats.gamma(6, scale=0.5))


def test_the_same_prior_changes_nothing_and_compiles_nothing_twice(rate, no_compilation):
    rate.reweight(dist.Gamma(3.0, 1.0))
    with no_compilation():
        same = rate.reweight(dist.Gamma(1.0, 0.1))
    assert_allclose(same.log_weights, -np.log(16_000))
    assert same.pareto_k == 0


def test_a_narrower_prior_moves_the_bound_and_a_wider_one_cannot_move_it_back(rate):
    cut = rate.reweight(dist.Uniform(5.0, 100.0))
    assert cut.hpd(0.9)["rate"].lower == 5
    median = stats.gamma.isf(stats.gamma.sf(5, 5) / 2, 5)
    assert_allclose(cut.median()["rate"], median, atol=0.1)
    with pytest.raises(jb.InferenceError, match="wider support: it lets rate past 5"):
        cut.reweight(dist.Gamma(1.0, 0.1))
    with pytest.raises(jb.InferenceError, match="zero at every draw"):
        rate.reweight(dist.Uniform(500.0, 600.0))


def test_a_distant_prior_is_doubted_and_an_improper_posterior_is_an_error(rate):
    with pytest.warns(jb.InferenceWarning, match="Pareto k|effective draws"):
        far = rate.reweight(dist.Gamma(400.0, 10.0))
    assert far.status == jb.Status.INACCURATE and far.pareto_k > 0.7
    with pytest.raises(jb.InferenceError, match="improper"):
        rate.reweight(priors.power_law(-5.5))


def test_moments_exist_or_not_as_the_new_prior_says():
    params = {"tau": jb.Param(2.0, lower=1)}
    model = jb.Model(lambda tau: dist.Uniform(0, tau), params, priors.log_uniform())
    bus = jb.sample(KEY, model, 1.0, num_samples=4000)
    assert bus.mean()["tau"] == np.inf
    steep = bus.reweight(priors.power_law(-4))
    check(steep, stats.pareto(4), "tau")
    assert steep.reweight(priors.power_law(-1.5)).std()["tau"] == np.inf


def test_a_dict_swaps_some_priors_and_a_bound_far_from_the_draws_may_be_lifted():
    x = np.random.default_rng(0).normal(5, 1, 12)
    prior = {"mu": dist.Uniform(-50.0, 50.0), "sigma": priors.power_law(-2)}
    posterior = jb.sample(
        KEY, jb.Model(normal, {"mu": 1.0, "sigma": 1.0}, prior), x, num_samples=4000
    )
    new = posterior.reweight({"sigma": priors.log_uniform()}).reweight({"mu": priors.flat()})
    check(new, stats.t(11, x.mean(), stats.sem(x)), "mu")
    assert new.bounds["mu"] == (-np.inf, np.inf)


def test_under_jit_the_model_is_passed_and_a_fault_is_a_status(rate):
    with pytest.raises(ValueError, match="lost its model"):
        dataclasses.replace(rate, source=None).reweight(priors.flat())
    swap = jax.jit(lambda posterior, prior: posterior.reweight(prior, model=RATE, data=4))
    check(swap(rate, dist.Gamma(3.0, 1.0)), stats.gamma(7, scale=0.5))
    assert swap(rate, dist.Gamma(400.0, 10.0)).status == jb.Status.INACCURATE
    broken = swap(rate, dist.Gamma(-1.0, 1.0, validate_args=False))
    assert broken.status == jb.Status.INVALID_INPUT and np.isnan(broken.mean()["rate"])


def test_the_old_prior_is_the_one_that_was_sampled_even_if_its_globals_changed():
    settings = {"rate": 1.0}

    def prior(x):
        return -settings["rate"] * x

    model = jb.Model(lambda x: dist.Poisson(x), {"x": jb.Param(1.0, lower=0)}, prior)
    posterior = jb.sample(jax.random.key(0), model, 4)
    settings["rate"] = 1.5
    assert abs(posterior.reweight(prior).mean()["x"] - 5 / 2.5) < 0.08
