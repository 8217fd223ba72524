"""Conjugate updates against closed forms, SciPy and a published table."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import jaxbayes as jb
from jaxbayes import priors
from jaxbayes.inference.conjugate import beta_binomial, gamma_poisson, normal_mean

FLAT, JEFFREYS = priors.flat(), priors.jeffreys()


@pytest.mark.parametrize(
    ("prior", "a", "b"),
    [
        (dist.Beta(0.3, 2.1), 0.3, 2.1),
        (dist.Uniform(), 1, 1),
        (FLAT, 1, 1),
        (JEFFREYS, 0.5, 0.5),
        (priors.independence_jeffreys({}), 0.5, 0.5),
        (priors.log_uniform(), 0, 1),
    ],
)
def test_a_beta_prior_gains_the_successes_and_failures(prior, a, b):
    posterior = beta_binomial(7, 10, prior)
    assert isinstance(posterior, dist.Beta)
    assert (posterior.concentration1, posterior.concentration0) == (a + 7, b + 3)
    assert (posterior.prior_size, posterior.effective_size) == (a + b, a + b + 10)


@pytest.mark.parametrize(
    ("prior", "a", "b"),
    [
        (dist.Gamma(0.3, 2.1), 0.3, 2.1),
        (dist.Exponential(2.0), 1, 2),
        (FLAT, 1, 0),
        (JEFFREYS, 0.5, 0),
        (priors.power_law(-2.5), -1.5, 0),
        (priors.schechter(-2, 4), -1, 0.25),
    ],
)
def test_a_gamma_prior_gains_the_counts_and_exposure(prior, a, b):
    posterior = gamma_poisson(4, prior, exposure=3.0)
    assert (posterior.concentration, posterior.rate, posterior.prior_size) == (a + 4, b + 3, b)


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_normal_precisions_add_in_any_units(unit):
    posterior = normal_mean(10 * unit, 3 * unit, dist.Normal(0.0, 4 * unit, validate_args=False))
    found = posterior.loc / unit, posterior.scale / unit, posterior.prior_size
    np.testing.assert_allclose(found, [6.4, 2.4, 9 / 16], rtol=1e-14)


@pytest.mark.parametrize("prior", [FLAT, JEFFREYS])
def test_a_flat_prior_leaves_an_epoch_as_it_was_measured(prior):
    posterior = normal_mean(2459000.501, 0.001, prior)
    assert (posterior.mean, posterior.scale, posterior.prior_weight) == (2459000.501, 0.001, 0)


CASES = {
    "beta": (
        lambda x: beta_binomial(x, 10, dist.Beta(2.0, 3.0)),
        lambda x: stats.beta(2 + x, 13 - x),
    ),
    "gamma": (
        lambda x: gamma_poisson(x, dist.Gamma(2.0, 3.0), exposure=7),
        lambda x: stats.gamma(2 + x, scale=0.1),
    ),
    "normal": (
        lambda x: normal_mean(x, 3.0, dist.Normal(1.0, 4.0)),
        lambda x: stats.norm(0.36 + 0.64 * x, 2.4),
    ),
}
DATA = np.array([0.0, 4.0, 10.0])


@pytest.mark.parametrize("name", CASES)
def test_the_mean_is_a_weighted_average_and_methods_keep_float64(name):
    p, peer = (make(DATA) for make in CASES[name])
    mixed = p.prior_weight * p.prior_mean + (1 - p.prior_weight) * p.data_mean
    x = np.array([[-1.0], [0.3]])
    for found, expected in [
        (mixed, peer.mean()),
        (p.mean, peer.mean()),
        (p.variance, peer.var()),
        (p.log_prob(x), peer.logpdf(x)),
        (p.cdf(x), peer.cdf(x)),
        (p.icdf(0.95), peer.ppf(0.95)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-10)
    draws = p.sample(jax.random.key(0), (2000,))
    assert draws.dtype == np.float64
    assert stats.ks_1samp(peer.cdf(draws).ravel(), stats.uniform.cdf).pvalue > 0.001


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(
    "route",
    [
        jax.jit,
        jax.vmap,
        lambda fn: lambda x: jb.batch(fn, x),
        lambda fn: lambda x: pickle.loads(pickle.dumps(fn(pd.Series(x.astype(int))))),
    ],
)
def test_every_route_gives_a_distribution_of_the_datas_shape(name, route):
    update, peer = CASES[name]
    posterior = route(update)(DATA)
    assert posterior.batch_shape == (3,)
    np.testing.assert_allclose(posterior.mean, peer(DATA).mean(), rtol=1e-6)
    np.testing.assert_array_equal(posterior.status, [0, 0, 0])


def test_eddingtons_bias_has_its_published_intervals():
    posterior = gamma_poisson(4, priors.power_law(-2.5))
    np.testing.assert_allclose(jb.hpd(posterior), [0.148, 5.596], atol=5e-4)
    np.testing.assert_allclose(jb.eti(posterior), [0.416, 6.416], atol=5e-4)


def test_a_posterior_serves_wherever_a_distribution_does():
    posterior, peer = beta_binomial(7, 10, FLAT), stats.beta(8, 4)
    model = jb.Model(lambda p: dist.Bernoulli(p), {"p": 0.5}, posterior)
    assert model.log_prior({"p": 0.3}) == pytest.approx(peer.logpdf(0.3), rel=1e-12)
    np.testing.assert_allclose(jb.batch(posterior.log_prob, [0.3]), peer.logpdf(0.3), rtol=1e-12)
    np.testing.assert_allclose(posterior.expand([2]).log_prob(0.3), peer.logpdf(0.3), rtol=1e-5)


def test_a_posterior_is_the_next_prior():
    twice = beta_binomial(2, 5, beta_binomial([1, 3], 4, JEFFREYS))
    np.testing.assert_array_equal(twice.concentration1, [3.5, 5.5])
    np.testing.assert_array_equal(twice.effective_size, [10, 10])
    assert beta_binomial(2, 5, dist.Beta(1.0, 1.0).expand([4])).batch_shape == (4,)


def test_jeffreys_intervals_match_brown_cai_and_dasgupta(reference_data):
    table = pd.read_csv(reference_data / "brown2001_jeffreys.csv")
    posterior = beta_binomial(table.k, table.n, JEFFREYS)
    assert (table.prob == 0.95).all()
    ends = jb.eti(posterior, 0.95)
    np.testing.assert_allclose(ends, [table.lo_computed, table.hi_computed], atol=1e-7)


def test_a_failed_element_is_nan_with_its_cause_and_the_others_are_untouched():
    def update(counts):
        return gamma_poisson(counts, priors.power_law(-2.5))

    counts = np.array([4, -1, 1, np.nan, 2.5])
    posterior = jax.jit(update)(counts)
    np.testing.assert_array_equal(posterior.mean, [2.5, *[np.nan] * 4])
    np.testing.assert_array_equal(np.isnan(posterior.log_prob(1.0)), [0, 1, 1, 1, 1])
    np.testing.assert_array_equal(posterior.status, [0, 1, 8, 1, 1])
    with pytest.warns(jb.InferenceWarning, match="3 INVALID_INPUT .* 1 IMPROPER"):
        jb.batch(lambda k: update(k).mean, counts)


@pytest.mark.parametrize(
    ("call", "status", "message"),
    [
        (lambda: beta_binomial([1, 11], 10, FLAT), 1, r"more successes than trials: 11 in 10 .*1"),
        (lambda: beta_binomial(0.7, 10, FLAT), 1, "successes must be whole numbers"),
        (lambda: beta_binomial(1, 2, dist.Uniform(0, 0.5)), 1, r"isn't a beta .* \[0, 1\]"),
        (lambda: beta_binomial(0, 9, priors.log_uniform()), 8, "improper: with 0 successes"),
        (lambda: gamma_poisson(1, priors.power_law(-2.5)), 8, "improper: with 1 counts"),
        (lambda: gamma_poisson(0, FLAT, exposure=0), 8, "towards infinity"),
        (lambda: gamma_poisson(2, dist.Exponential(), exposure=0), 1, "an exposure of 0"),
        (lambda: gamma_poisson(2, FLAT, exposure=-1), 1, "exposure must be"),
        (lambda: normal_mean(1.0, 0.0, FLAT), 1, "error must be positive"),
        (lambda: normal_mean(np.nan, 1.0, FLAT), 1, "observed must be finite"),
    ],
)
def test_an_update_with_no_meaning_names_its_cause(call, status, message):
    with pytest.raises(jb.InferenceError, match=message) as caught:
        call()
    assert caught.value.status == status


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: beta_binomial(1, 2, dist.Normal()), "Normal isn't conjugate to a binomial"),
        (lambda: gamma_poisson(1, dist.InverseGamma(2.0)), "isn't conjugate to a Poisson"),
        (lambda: normal_mean(1, 2, priors.log_uniform()), "isn't conjugate to a normal"),
        (lambda: normal_mean(1, 2, priors.flat), "The function flat"),
        (lambda: normal_mean([1, 2], [1, 2, 3], FLAT), "don't broadcast.*observed.*error"),
    ],
)
def test_a_mistaken_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_float32_that_loses_the_answer_is_flagged():
    with pytest.warns(jb.InferenceWarning, match="observed is float32.*x64"):
        normal_mean(np.float32(2459000.5), 0.001, FLAT)
    traced = jax.jit(normal_mean)(2459000.5, jnp.array([0.001, 10.0]), FLAT)
    np.testing.assert_array_equal(traced.status, [jb.Status.INACCURATE, 0])
    assert jax.jit(beta_binomial)(10**9 - 3, 10**9, FLAT).status == jb.Status.INACCURATE
    assert jax.jit(beta_binomial)(3, 10**9, FLAT).status == 0


def test_gradients_reach_the_data_and_the_prior():
    def mean(x, scale):
        return normal_mean(x, 3.0, dist.Normal(0.0, scale)).mean

    # The mean is x s² / (9 + s²).
    np.testing.assert_allclose(jax.grad(mean, (0, 1))(10.0, 4.0), [0.64, 720 / 625], rtol=1e-6)
    assert jax.grad(lambda x: normal_mean(x, 3.0, FLAT).mean)(1.0) == 1
    assert jax.grad(lambda t: gamma_poisson(3, FLAT, exposure=t).mean)(2.0) == -1


def test_an_eager_update_compiles_nothing(no_compilation):
    with no_compilation():
        assert gamma_poisson(np.arange(37), JEFFREYS).mean[-1] == 36.5
