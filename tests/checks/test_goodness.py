"""Tests of fit against SciPy, closed forms, enumeration and simulation."""

import itertools
import math
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.distributions.transforms import AffineTransform
from scipy import stats

import jaxbayes as jb
from jaxbayes.checks import (
    anderson_darling,
    cramer_von_mises,
    goodness,
    kolmogorov_smirnov,
    two_samples,
)
from jaxbayes.checks.nulls import quadratic, supremum

TESTS = [kolmogorov_smirnov, cramer_von_mises, anderson_darling]
NORMAL, UNIFORM = dist.Normal(0.0, 1.0), dist.Uniform(0.0, 1.0)


@pytest.fixture
def rng():
    return np.random.default_rng(6)


def textbook_a2(x, peer):
    x, n = np.sort(x), len(x)
    terms = np.arange(1, 2 * n, 2) * (peer.logcdf(x) + peer.logsf(x)[::-1]) / n
    return -math.fsum([n, *terms])


def scipy_a2(x, y):
    with np.testing.suppress_warnings() as quiet:
        quiet.filter(UserWarning)
        return stats.anderson_ksamp([x, y]).statistic


@pytest.mark.parametrize("n", [5, 30, 200, 100_000])
def test_one_sample_tests_match_scipy(rng, n):
    x = rng.normal(size=(n, 4)) + np.array([0, 1, 3, 8]) / np.sqrt(n)
    ours, theirs = kolmogorov_smirnov(x, NORMAL), stats.ks_1samp(x, stats.norm.cdf)
    np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-10)
    np.testing.assert_allclose(ours.pvalue, theirs.pvalue, rtol=1e-4)
    ours, theirs = cramer_von_mises(x, NORMAL), stats.cramervonmises(x, "norm")
    np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-10)
    if n >= 30:
        np.testing.assert_allclose(ours.pvalue, theirs.pvalue, atol=5e-5)
    expected = [textbook_a2(column, stats.norm) for column in x.T]
    np.testing.assert_allclose(anderson_darling(x, NORMAL).statistic, expected, rtol=1e-10)


@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize(("n", "m"), [(5, 5), (7, 12), (30, 45), (200, 200), (100_000, 70_001)])
def test_two_sample_tests_match_scipy(rng, n, m, decimals):
    x = rng.normal(size=(n, 3)).round(decimals)
    y = (rng.normal(size=(m, 3)) + np.array([0, 2, 9]) / np.sqrt(n)).round(decimals)
    ours, theirs = kolmogorov_smirnov(x, y), stats.ks_2samp(x, y)
    np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-10)
    np.testing.assert_allclose(ours.pvalue, theirs.pvalue, rtol=1e-4)
    ours, theirs = cramer_von_mises(x, y), stats.cramervonmises_2samp(x, y)
    np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-10, atol=1e-10)
    if decimals > 1 or n in (30, 200):  # Elsewhere the ties make SciPy's p-value wrong.
        np.testing.assert_allclose(ours.pvalue, theirs.pvalue, atol=1e-6)
    expected = [scipy_a2(a, b) for a, b in zip(x.T, y.T, strict=True)]
    np.testing.assert_allclose(anderson_darling(x, y).statistic, expected, rtol=1e-10)


@pytest.mark.parametrize("n", [1, 2, 3, 10, 140, 141, 401, 30_001])
def test_the_kolmogorov_smirnov_pvalue_holds_from_1_to_the_far_tail(n):
    distance = np.geomspace(0.4 / n, min(0.97, 15 / np.sqrt(n)), 25)
    expected = stats.kstwo.sf(distance, n)
    np.testing.assert_allclose(supremum.one_sample(np, distance, n), expected, rtol=1e-4)


@pytest.mark.parametrize("test", [cramer_von_mises, anderson_darling])
@pytest.mark.parametrize("n", [2, 5, 14, 15])
def test_small_samples_reject_as_often_as_they_should(rng, test, n):
    levels = np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.9])
    pvalues = test(rng.random((n, 400_000)), UNIFORM).pvalue
    errors = (pvalues[:, None] <= levels).mean(0) - levels
    np.testing.assert_array_less(np.abs(errors), 4 * np.sqrt(levels * (1 - levels) / 400_000))


@pytest.mark.parametrize("n", [5, 20, 100])
@pytest.mark.parametrize("power", [2.5, 5])
@pytest.mark.parametrize("test", [cramer_von_mises, anderson_darling])
def test_far_tails_match_importance_sampling(rng, test, n, power):
    # Samples pushed to one side, weighted back to the uniform. The other side doubles the sum.
    rate = power * (2 if n == 5 else 1 if n == 20 else 0.4)
    u = stats.truncexpon.ppf(rng.random((n, 60_000)), rate) / rate
    log_weights = (rate * u + np.log(-np.expm1(-rate) / rate)).sum(0)
    statistic, pvalue = test(u, UNIFORM)
    typical = np.argsort(statistic)[30_000]
    expected = 2 * np.mean(np.exp(log_weights) * (statistic >= statistic[typical]))
    assert expected < 0.02  # so that the two sides do not overlap
    assert pvalue[typical] == pytest.approx(expected, rel=0.2, abs=0)


def test_the_limits_match_published_critical_values():
    # Anderson and Darling (1952, 1954); the second as corrected by Marsaglia and Marsaglia (2004).
    levels = [0.1, 0.05, 0.01]
    w2, a2 = np.array([0.34730, 0.46136, 0.74346]), np.array([1.9329578, 2.4923671, 3.8781250])
    np.testing.assert_allclose(quadratic.cramer_von_mises(np, w2, None), levels, rtol=1e-4)
    np.testing.assert_allclose(quadratic.anderson_darling(np, a2, None), levels, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 40])
def test_the_most_extreme_tails_match_their_closed_forms(n):
    # All points in one tail, where -log U of the order statistics are sums of exponentials.
    expected = 2 * math.exp(-400 - n + (n - 1) * math.log(n) - math.lgamma(n))
    assert quadratic.anderson_darling(np, np.array(400.0), n) == pytest.approx(expected, 0.05, 0)
    # A corner of the simplex, cut off by a plane.
    expected = 2 * np.prod(1e-3 * n / (n * n - np.arange(n) ** 2))
    found = quadratic.cramer_von_mises(np, np.array(n / 3 - 1e-3), n)
    assert found == pytest.approx(expected, 0.2, 0)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize(("n", "m"), [(2, 2), (5, 5), (4, 9), (1, 30)])
def test_two_small_samples_match_enumeration(test, n, m):
    x = np.array(list(itertools.combinations(range(n + m), n)))
    y = np.array([np.setdiff1d(range(n + m), row) for row in x])
    statistic, pvalue = test(x, y, axis=1)
    np.testing.assert_allclose(pvalue, (statistic >= statistic[:, None] - 1e-9).mean(1), atol=1e-12)


@pytest.mark.parametrize("pooled", [[0, 0, 0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 1, 2, 2, 2, 3, 4, 4, 5]])
@pytest.mark.parametrize("n", [3, 5, 8])
def test_tied_small_samples_match_enumeration(pooled, n):
    places = np.array(list(itertools.combinations(range(10), n)))
    x = np.take(pooled, places)
    y = np.array([np.delete(pooled, row) for row in places])

    def share(statistic):
        return (statistic >= statistic[:, None] - 1e-9).mean(1)

    statistic, pvalue = anderson_darling(x, y, axis=1)
    np.testing.assert_allclose(pvalue, share(statistic), atol=1e-12)
    # The squared distance between the two distribution functions, either side of each point.
    distance = sum(
        ((below(x[..., None], pooled).mean(1) - below(y[..., None], pooled).mean(1)) ** 2).sum(1)
        for below in (np.less, np.less_equal)
    )
    np.testing.assert_allclose(cramer_von_mises(x, y, axis=1).pvalue, share(distance), atol=1e-12)
    statistic, pvalue = kolmogorov_smirnov(x, y, axis=1)
    assert (pvalue >= share(statistic) - 1e-12).all()


@pytest.mark.parametrize("test", [cramer_von_mises, anderson_darling])
@pytest.mark.parametrize(("n", "m"), [(8, 100), (40, 150)])
def test_counts_in_samples_of_unequal_sizes_reject_as_often_as_they_should(rng, test, n, m):
    pooled, levels = np.tile(rng.poisson(2, n + m), (5000, 1)), np.array([0.01, 0.05, 0.2])
    pvalues = test(*np.split(rng.permuted(pooled, axis=1), [n], axis=1), axis=1).pvalue
    errors = (pvalues[:, None] <= levels).mean(0) - levels
    np.testing.assert_array_less(np.abs(errors), 4 * np.sqrt(levels * (1 - levels) / 5000))


@pytest.mark.parametrize("test", [cramer_von_mises, anderson_darling])
@pytest.mark.parametrize("ones", [14, 30, 46])
def test_samples_of_two_values_are_judged_as_by_chi_square_on_either_side(test, ones):
    expected = stats.chi2_contingency([[100, 900], [ones, 300 - ones]], correction=False).pvalue
    found = test(np.arange(1000) < 100, np.arange(300) < ones).pvalue
    assert found == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("n", [5, 50])
def test_samples_of_one_value_do_not_differ(test, n):
    assert not test(np.ones(n), np.ones(70)).pvalue < 1


@pytest.mark.parametrize(("n", "m"), [(3000, 4001), (5001, 3001)])
def test_long_unequal_samples_keep_the_exact_pvalue(rng, n, m):
    x, y = rng.normal(size=(n, 3)), rng.normal(size=(m, 3)) + np.array([0, 0.08, 0.2])
    np.testing.assert_allclose(kolmogorov_smirnov(x, y).pvalue, stats.ks_2samp(x, y).pvalue, 1e-6)
    assert kolmogorov_smirnov(np.linspace(0, 1, n), np.linspace(0, 1, m)).pvalue == pytest.approx(1)


@pytest.mark.parametrize("test", TESTS)
def test_separated_samples_have_the_pvalue_of_two_orders(test):
    pvalue = test(np.arange(22), np.arange(30, 55)).pvalue
    assert pvalue == pytest.approx(2 / math.comb(47, 22), rel=1e-9, abs=0)


@pytest.mark.parametrize("test", [cramer_von_mises, anderson_darling])
@pytest.mark.parametrize(("n", "m"), [(20, 25), (101, 101), (5, 251)])
def test_two_larger_samples_reject_as_often_as_they_should(rng, test, n, m):
    levels = np.array([0.001, 0.01, 0.05, 0.5])
    pvalues = test(rng.random((40_000, n)), rng.random((40_000, m)), axis=1).pvalue
    errors = (pvalues[:, None] <= levels).mean(0) - levels
    np.testing.assert_array_less(np.abs(errors), 4 * np.sqrt(levels * (1 - levels) / 40_000))


FAMILIES = [
    (dist.Normal(2459000.5, 0.25), stats.norm(2459000.5, 0.25)),
    (dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    (dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    (dist.Logistic(1.0, 2.0), stats.logistic(1, 2)),
    (dist.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    (dist.Exponential(1e-22), stats.expon(scale=1e22)),
    (dist.Weibull(2.0, 1.5), stats.weibull_min(1.5, scale=2)),
    (dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    (dist.HalfNormal(1e-13), stats.halfnorm(scale=1e-13)),
    (dist.Gamma(2.5, 2.0).expand([32]).to_event(1), stats.gamma(2.5, scale=0.5)),
    (dist.Beta(2.0, 9.0), stats.beta(2, 9)),
    (dist.LogNormal(1.0, 2.0), stats.lognorm(2, scale=np.e)),
    (dist.Pareto(2.0, 3.0), stats.pareto(3, scale=2)),
    (dist.InverseGamma(3.0, 2.0), stats.invgamma(3, scale=2)),
    (dist.TransformedDistribution(dist.Gumbel(), AffineTransform(0.0, -1.0)), stats.gumbel_l()),
    (dist.TruncatedNormal(0.0, 1.0, low=10.0), stats.truncnorm(10, np.inf)),
]


@pytest.mark.parametrize(("ours", "peer"), FAMILIES, ids=[peer.dist.name for _, peer in FAMILIES])
def test_each_family_is_precise_in_both_tails(rng, ours, peer):
    x = np.r_[peer.rvs(30, random_state=rng), peer.ppf(1e-4), peer.isf(1e-14)]
    assert anderson_darling(x, ours).statistic == pytest.approx(textbook_a2(x, peer), rel=1e-10)


def test_a_density_of_ones_own_is_integrated(rng):
    x = rng.normal(size=(2, 20))
    density = jb.density(lambda x: -((x / jnp.array([[1.0], [2.0]])) ** 2) / 2)
    expected = [stats.kstest(x[i], stats.norm(0, i + 1).cdf).statistic for i in range(2)]
    np.testing.assert_allclose(kolmogorov_smirnov(x, density, axis=1).statistic, expected, 1e-10)


def test_an_outlier_keeps_a_finite_statistic_in_float32():
    mpmath = pytest.importorskip("mpmath")
    x = np.array([-1, -0.3, 0.1, 0.6, 50])
    tails = [mpmath.log(mpmath.ncdf(a) * mpmath.ncdf(-b)) for a, b in zip(x, x[::-1], strict=True)]
    expected = float(-5 - mpmath.fdot([1, 3, 5, 7, 9], tails) / 5)
    assert anderson_darling(x, NORMAL).statistic == pytest.approx(expected, rel=1e-12)
    assert jax.jit(anderson_darling)(x, NORMAL).statistic == pytest.approx(expected, rel=1e-6)


def test_points_outside_the_support_count_against_the_distribution():
    x = [-2.0, -1.0, 0.5, 1.0]
    assert kolmogorov_smirnov(x, dist.Exponential()).statistic == 0.5
    assert anderson_darling(x, dist.Exponential()) == (np.inf, 0)


def test_each_point_may_have_its_own_distribution(rng):
    z, errors = rng.normal(size=50), rng.uniform(1, 5, 50)
    result = cramer_von_mises(errors * z, dist.Normal(0, errors))
    np.testing.assert_allclose(result, cramer_von_mises(z, NORMAL), rtol=1e-12)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("samples", [1, 2])
def test_every_route_agrees_and_a_nan_spoils_only_its_own_sample(rng, test, samples):
    x = np.float32(rng.normal(size=(6, 40)).round(1) + np.arange(6)[:, None] / 4)
    x[2, 7] = np.nan
    other = NORMAL if samples == 1 else np.float32(rng.normal(size=70).round(1))
    expected = test(x.astype(float), other, axis=-1)
    np.testing.assert_array_equal(np.isnan(expected), [np.arange(6) == 2] * 2)
    routes = [
        (np.ndarray, test(x.T, other)),
        (jax.Array, test(jnp.asarray(x), other, axis=1)),
        (jax.Array, jax.jit(jax.vmap(lambda x: test(x, other)))(x)),
    ]
    for kind, result in routes:
        assert isinstance(result.pvalue, kind)
        assert result.pvalue.dtype == np.float32
        np.testing.assert_allclose(result, expected, rtol=1e-4)
    np.testing.assert_allclose(jb.batch(lambda x: test(x, other), x.astype(float)), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "m"),
    [("kolmogorov_smirnov", 12), *itertools.product([t.__name__ for t in TESTS], [None, 9, 300])],
)
def test_the_accelerators_form_agrees_in_float32(rng, name, m):
    blocks = [rng.normal(size=(20, size)) for size in (12, m) if size]
    blocks[0] = (blocks[0] + np.arange(20)[:, None] / 10).round(1)
    statistic = getattr(two_samples, name) if m else getattr(goodness, f"_{name}")
    found = jax.jit(lambda *blocks: statistic(jnp, *blocks))(*blocks)
    np.testing.assert_allclose(found, statistic(np, *blocks), rtol=2e-3, atol=1e-30)


@pytest.mark.parametrize("test", TESTS)
def test_gradients_in_a_parameter_match_finite_differences(rng, test):
    x = rng.normal(size=25)

    def result(loc):
        return jnp.array(test(x, dist.Normal(loc, 1.0)))

    with jax.enable_x64(True):
        expected = (result(0.3 + 1e-6) - result(0.3 - 1e-6)) / 2e-6
        np.testing.assert_allclose(jax.jit(jax.jacrev(result))(0.3), expected, rtol=1e-6)


def test_an_invalid_traced_parameter_gives_nan():
    result = jax.jit(lambda s: kolmogorov_smirnov(np.arange(5.0), dist.Normal(0, s)))(-1.0)
    assert np.isnan(result).all()


def test_new_values_and_lengths_compile_nothing(rng, no_compilation):
    anderson_darling(rng.normal(size=17), dist.Normal(0.0, 1.0))
    with no_compilation():
        result = anderson_darling(rng.normal(size=33), dist.Normal(1.0, 2.0))
    assert pickle.loads(pickle.dumps(result)) == result


@pytest.mark.parametrize("convert", [list, pd.Series, np.ma.array, lambda x: x.astype(">f8")])
def test_ordinary_containers_give_the_same_result(convert):
    x = np.array([3, 1, 4, 1, 5, 9])
    for other in (dist.Normal(3.0, 2.0), [2, 7, 1, 8]):
        assert cramer_von_mises(convert(x), other) == cramer_von_mises(x.astype(float), other)


@pytest.mark.parametrize(
    ("x", "other", "error", "message"),
    [
        ([1, 2], dist.Poisson(2.0), ValueError, "Poisson is discrete"),
        ([1, 2], jb.censored(NORMAL, upper=2.0), ValueError, "point masses"),
        ([1, 2], dist.Dirichlet(np.ones(2)), ValueError, "must be of scalars"),
        ([1, 2], dist.Normal(np.zeros((2, 1))), ValueError, "doesn't broadcast"),
        ([1, 2], "norm", TypeError, "numpyro distribution"),
        ([1, 2], stats.norm(), TypeError, "numpyro distribution"),
        ([], NORMAL, ValueError, "x is empty"),
        (1.0, NORMAL, ValueError, "not a single number"),
        (np.ma.array([1, 2], mask=[0, 1]), NORMAL, ValueError, "masked entries"),
        (np.ones((5, 2)), np.ones((5, 3)), ValueError, "match on every axis but 0"),
    ],
)
def test_bad_input_is_refused_with_its_cause(x, other, error, message):
    with pytest.raises(error, match=message):
        kolmogorov_smirnov(x, other)


def test_a_unit_is_refused():
    with pytest.raises(TypeError, match="the unit m"):
        kolmogorov_smirnov([1, 2] * pytest.importorskip("astropy.units").m, NORMAL)
