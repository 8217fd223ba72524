"""The custom likelihoods, and priors by quadrature or Monte Carlo, in fits and posteriors."""

import itertools
import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxbayes as jb

SLOW = pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="slow to compile")
KEY = jax.random.key(0)
EVENTS = [0, 0.107, 0.303, 0.324, 0.507, 0.686, 1.541, 1.728, 1.915, 9.219, 10.433, 12.439]


def positive(**values):
    return {name: jb.Param(value, lower=0) for name, value in values.items()}


def test_a_list_of_events_is_fitted_and_simulated():
    def burst(count, tau):
        return jb.poisson_process(lambda t: jnp.log(count / tau) - t / tau, lower=0, upper=20)

    model = jb.Model(burst, positive(count=5.0, tau=1.0), prior=jb.priors.jeffreys())
    fit = jb.fit_mle(model, EVENTS)
    assert_allclose([fit.params["tau"], fit.params["count"]], [3.31490, 12.0288], rtol=5e-6)
    events = model.simulate(KEY, {"count": 60.0, "tau": 2.0})
    assert 30 < len(events) < 90
    assert stats.kstest(events, stats.truncexpon(10, scale=2).cdf).pvalue > 0.01


def test_the_jeffreys_posterior_of_a_custom_density():
    def power_law(index):
        return jb.density(lambda x: -(index + 1) * jnp.log(x), lower=1e-13)

    fluxes = 1e-13 * np.exp(np.random.default_rng(0).exponential(1 / 1.5, 20))
    exact = stats.gamma(20, scale=1 / np.log(fluxes / 1e-13).sum())
    model = jb.Model(power_law, positive(index=1.0), prior=jb.priors.jeffreys())
    assert_allclose(jb.fit_map(model, fluxes).params["index"], exact.mean() * 19 / 20, rtol=1e-6)
    posterior = jb.sample(KEY, model, fluxes, num_chains=2)
    assert_allclose(posterior.mean()["index"], exact.mean(), atol=0.15 * exact.std())
    assert_allclose(posterior.std()["index"], exact.std(), rtol=0.1)


@SLOW
def test_censored_lifetimes_are_simulated_and_fitted():
    def survival(rate):
        return jb.censored(dist.Exponential(rate), upper=0.7)

    model = jb.Model(survival, positive(rate=1.0), prior=jb.priors.jeffreys())
    times = model.simulate(KEY, {"rate": 2.0}, data=np.zeros(30))
    deaths = np.sum(times < 0.7)
    assert 0 < deaths < 30

    def slope(rate):
        return (deaths - 1) / rate - times.sum() + 0.35 / np.expm1(0.7 * rate)

    assert_allclose(jb.fit_map(model, times).params["rate"], optimize.brentq(slope, 0.1, 9), 1e-6)


@SLOW
def test_a_monte_carlo_prior_is_smooth_near_its_rough_value_and_right_far_from_it():
    outcomes = np.array(list(itertools.product([0, 1], repeat=3)))

    def answers(skill):
        groups = dist.Bernoulli(logits=skill * np.array([[1, 1, 1], [-1, 0, 0.5]])).to_event(1)
        return dist.MixtureSameFamily(dist.Categorical(np.array([0.6, 0.4])), groups)

    def listed(skill):
        return dist.Categorical(logits=answers(skill).log_prob(outcomes))

    prior = jb.priors.jeffreys(key=KEY)
    ours, exact = (jb.Model(f, positive(skill=0.3), prior=prior) for f in (answers, listed))
    near = [ours.log_prior({"skill": 0.4 + step}) for step in (-1e-4, 0, 1e-4)]
    assert abs(np.diff(near, 2)) < 1e-7
    codes = np.array(listed(2.5).sample(KEY, (40,)))
    fits = jb.fit_map(ours, outcomes[codes]), jb.fit_map(exact, codes)
    assert abs(fits[0].params["skill"] - fits[1].params["skill"]) < 0.02 * fits[1].std["skill"]
