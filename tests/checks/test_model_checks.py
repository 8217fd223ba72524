"""Model comparison, prior sensitivity, coverage and the bootstrap, against closed forms."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb
from jaxbayes import checks, priors
from tests.problems import normal, poisson, positive

KEY = jax.random.key(0)
FAIR = stats.binom.logpmf(7, 10, 0.5)


def unit_normal(mu):
    return dist.Normal(mu, 1.0)


def flips(p):
    return dist.Binomial(10, p)


def mean_under(loc, scale):
    return jb.Model(unit_normal, {"mu": 1.0}, dist.Normal(loc, scale))


COIN = jb.Model(flips, {"p": jb.Param(0.5, lower=0, upper=1)}, priors.flat())


def test_is_the_coin_fair():
    evidences = {"fair": FAIR, "bent": jb.integrate(COIN, 7)}
    result = pickle.loads(pickle.dumps(checks.compare(evidences, prior={"fair": 9, "bent": 1})))
    assert_allclose(result.bayes_factor("fair", "bent"), 0.1171875 * 11, rtol=1e-5)
    assert_allclose(result.probability["bent"], 1 / (1 + 9 * 0.1171875 * 11), rtol=1e-5)
    assert repr(result).splitlines()[2].split() == ["fair", "-2.144", "1", "0.921"]
    with pytest.raises(ValueError, match="different data"):
        checks.compare({"seven": evidences["bent"], "six": jb.integrate(COIN, 6)})


def test_an_unnormalised_evidence_is_refused_or_is_nan_in_its_row():
    improper = jb.integrate(jb.Model(unit_normal, {"mu": 1.0}, priors.flat()), 2.0)
    with pytest.raises(jb.InferenceError, match="evidence of free has an arbitrary factor"):
        checks.compare({"free": improper, "zero": -2.0})
    traced = jax.jit(lambda posterior: checks.compare({"free": posterior, "zero": -2.0}))(improper)
    assert traced.status == jb.Status.IMPROPER and np.isnan(traced.probability["zero"])
    with pytest.warns(jb.InferenceWarning, match="evidence of a is NaN"):
        rows = checks.compare({"a": np.array([-1e4, np.nan, -np.inf]), "b": -1e4 - np.log(3)})
    assert_allclose(rows.probability["a"], [0.75, np.nan, 0])
    assert rows.status.tolist() == [0, jb.Status.INVALID_INPUT, 0]


@pytest.mark.parametrize(
    ("loc", "scale", "verdict"),
    [
        (0.0, 30.0, "the data decide"),
        (0.0, 1.5, "the prior matters"),
        (2.0, 0.5, "the prior dominates"),
    ],
)
def test_a_normal_priors_pull_and_its_share_of_the_precision(loc, scale, verdict):
    result = checks.prior_sensitivity(jb.integrate(mean_under(loc, scale), 2.0))
    precision = 1 + scale**-2
    slope = (loc - (2 + loc / scale**2) / precision) / scale**2 / precision
    assert_allclose(result.shift["mu"], slope * precision**0.5, atol=0.03)
    assert_allclose(result.narrowing["mu"], scale**-2 / precision, atol=0.05)
    assert result.verdict == {"mu": verdict} and verdict in repr(result)


@pytest.mark.parametrize(("method", "atol"), [("integrate", 1e-3), ("sample", 0.12)])
def test_eddington_bias_is_a_pull_of_over_a_sigma(method, atol):
    model = jb.Model(poisson, {"rate": positive(4.0)}, priors.flat())
    flat = (
        jb.sample(KEY, model, 6, num_samples=4000) if method == "sample" else jb.integrate(model, 6)
    )
    swapped = checks.prior_sensitivity(flat, priors.power_law(-2.5))
    assert_allclose(swapped.shift["rate"], -2.5 / 7**0.5, atol=atol)
    assert_allclose(swapped.narrowing["rate"], np.log(7 / 4.5), atol=atol)
    assert checks.prior_sensitivity(flat).shift["rate"] == 0
    steep = model.with_prior(priors.power_law(-2.5))
    steep = flat.reweight(steep.prior) if method == "sample" else jb.integrate(steep, 6)
    for result in (
        checks.prior_sensitivity(steep),
        jax.jit(lambda p: checks.prior_sensitivity(p, model=steep.source.model, data=6))(steep),
    ):
        assert_allclose(result.shift["rate"], -2.5 / 4.5**0.5, atol=0.12)
        assert result.dominates["rate"]


def test_quantiles_stand_in_where_there_is_no_mean():
    params = {"tau": jb.Param(2.0, lower=1)}
    bus = jb.integrate(
        jb.Model(lambda tau: dist.Uniform(0, tau), params, priors.log_uniform()), 1.0
    )
    low, middle, high = stats.pareto.ppf(stats.norm.cdf([-1, 0, 1]), 1)
    shift = checks.prior_sensitivity(bus, priors.power_law(-2)).shift["tau"]
    assert_allclose(shift, (2**0.5 - middle) / (high - low) * 2, rtol=1e-3)
    expected = stats.norm.expect(lambda z: z * stats.norm.logsf(z))
    assert_allclose(checks.prior_sensitivity(bus).shift["tau"], expected, atol=0.03)


def test_coverage_at_a_fixed_truth_and_under_the_prior():
    model, like = mean_under(0.0, 1.0), np.ma.masked_array(np.zeros(9), np.arange(9) > 0)
    fixed = checks.coverage(KEY, model, {"mu": 2.0}, data=like, prob=0.9, num_simulations=2000)
    # One point is left, so the interval is x/2 ± 1.645/√2.
    below = stats.norm.cdf(2 - stats.norm.ppf(0.95) * 2**0.5)
    assert_allclose(fixed.error["mu"], (below * (1 - below) / 2000) ** 0.5, rtol=0.05)
    assert_allclose([fixed.fraction["mu"], fixed.below["mu"]], [1 - below, below], atol=0.04)
    assert fixed.flagged == 0 and "nominal" in repr(fixed)

    def exact(key, x):
        return {"mu": (x / 2 - 0.5**0.5, x / 2 + 0.5**0.5)}

    drawn = checks.coverage(KEY, model, lambda key: {"mu": jax.random.normal(key)}, method=exact)
    assert abs(drawn.fraction["mu"] - 0.6827) < 4 * drawn.error["mu"] < 0.07


def test_a_failed_interval_is_a_miss_and_is_counted():
    def half_broken(key, x):
        return {"mu": (jnp.where(x > 0, jnp.nan, -9.0), 9.0)}

    result = checks.coverage(KEY, mean_under(0.0, 1.0), {"mu": 0.0}, method=half_broken)
    assert_allclose(result.fraction["mu"], 1 - result.flagged / 1000)
    assert 400 < result.flagged < 600 and result.status == jb.Status.INVALID_INPUT


def test_the_bootstrap_agrees_with_a_simulated_null_where_the_plain_test_does_not():
    x = stats.gamma.ppf(np.arange(0.5, 40) / 40, 3) + 2459000.5
    model = jb.Model(normal, {"mu": 2459000.0, "sigma": positive()}, priors.flat())
    ours = checks.bootstrap(KEY, checks.anderson_darling, model, x, num_simulations=2999)
    null = np.sort(stats.zscore(np.random.default_rng(2).normal(size=(20_000, 40)), axis=1))
    terms = stats.norm.logcdf(null) + stats.norm.logsf(null[:, ::-1])
    null = -40 - terms @ np.arange(1, 80, 2) / 40
    plain = stats.goodness_of_fit(
        stats.norm, x, known_params={"loc": x.mean(), "scale": x.std()}, n_mc_samples=999, rng=0
    )
    assert_allclose(ours.statistic, plain.statistic, rtol=1e-4)
    expected = np.mean(null >= plain.statistic)
    assert_allclose(ours.pvalue, expected, atol=4 * (expected / 2999) ** 0.5)
    assert plain.pvalue > 3 * ours.pvalue


def test_the_bootstrap_takes_a_statistic_of_counts():
    counts = np.random.default_rng(0).poisson(300, 12)
    model = jb.Model(poisson, {"rate": positive(100.0)}, priors.flat())
    ours = checks.bootstrap(
        KEY, lambda x, d: jnp.sum((x - d.mean) ** 2 / d.variance), model, list(counts)
    )
    assert_allclose(ours, stats.chisquare(counts), atol=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: checks.compare({"a": 0.0}), "two or more"),
        (lambda: checks.compare({"a": 0.0, "b": 0.0}, prior={"a": 1}), "missing 'b'"),
        (lambda: checks.compare({"a": 0.0, "b": 0.0}, prior={"a": 1, "b": -1}), "probabilities"),
        (lambda: checks.prior_sensitivity(COIN), "must come from jb.sample"),
        (lambda: checks.coverage(KEY, COIN, {"p": 2.0}), "outside its bounds"),
        (lambda: checks.coverage(KEY, COIN, {"p": 0.5}, prob=95), "not a percentage"),
        (lambda: checks.bootstrap(KEY, "ks", COIN, 7), "test must be a function"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
