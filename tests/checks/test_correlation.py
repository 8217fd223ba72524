"""Ranks and correlations against SciPy, enumeration and simulation."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbayes.checks import correlation, pearson, rank, spearman


@pytest.fixture
def rng():
    return np.random.default_rng(6)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_ranks_match_scipy_along_any_axis(rng, axis):
    x = rng.integers(0, 5, (7, 4, 6))
    np.testing.assert_array_equal(rank(x, axis=axis), stats.rankdata(x, axis=axis))
    traced = jax.jit(lambda x: rank(x, axis=axis))(x)
    np.testing.assert_array_equal(traced, stats.rankdata(x, axis=axis))


@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize("n", [3, 5, 30, 200, 100_000])
def test_correlations_match_scipy_far_into_the_tail(rng, n, decimals):
    x = rng.normal(size=(n, 4))
    y = (rng.normal(size=(n, 4)) + x * np.array([0, -2, 8, 25]) / np.sqrt(n)).round(decimals)
    ours, theirs = pearson(x, y), stats.pearsonr(x, y)
    np.testing.assert_allclose(ours.statistic, theirs.statistic, rtol=1e-10)
    np.testing.assert_allclose(ours.pvalue, theirs.pvalue, rtol=1e-6)
    ours = spearman(x, y)
    rho, p = np.transpose([stats.spearmanr(a, b) for a, b in zip(x.T, y.T, strict=True)])
    np.testing.assert_allclose(ours.statistic, rho, rtol=1e-10, atol=1e-15)
    if n >= 30:
        np.testing.assert_allclose(ours.pvalue, p, rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (range(5), range(5)),
        (range(8), range(8)),
        ([1, 1, 2, 3, 3, 3], range(6)),
        ([0, 0, 0, 0, 1, 1, 2], [0, 1, 1, 1, 1, 2, 2]),
    ],
)
def test_spearman_matches_enumeration_with_and_without_ties(x, y):
    rho, pvalue = spearman(list(x), np.array(list(itertools.permutations(y))), axis=1)
    sizes = np.sort(np.abs(rho))
    expected = 1 - sizes.searchsorted(np.abs(rho) - 1e-9) / len(rho)
    np.testing.assert_allclose(pvalue, expected, rtol=1e-9)


@pytest.mark.parametrize("n", [5, 12, 20, 29])
def test_spearman_counts_the_most_extreme_orders(n):
    x = np.arange(n)
    swapped = np.r_[1, 0, x[2:]]
    pvalues = spearman(x, np.c_[x, -x, swapped]).pvalue
    np.testing.assert_allclose(pvalues, np.array([2, 2, 2 * n]) / float(math.factorial(n)), 1e-9)


def test_spearman_is_never_surer_than_the_permutations_allow():
    assert spearman(np.arange(40), np.arange(40)).pvalue == pytest.approx(
        2 / math.factorial(40), 1e-9, 0
    )
    assert spearman(np.eye(20)[0], np.eye(20)[0]).pvalue == pytest.approx(1 / 20)
    assert spearman(np.eye(40)[0], np.eye(40)[0]).pvalue == pytest.approx(1 / 40)


@pytest.mark.parametrize("n", [10, 20, 28])
def test_spearman_of_two_values_each_is_fishers_exact_test(n):
    x, half = np.arange(n) < n // 2, n // 2
    shared = np.arange(half // 2 + 1, half)
    y = np.stack([np.roll(x, half - k) for k in shared], axis=1)
    expected = np.array([stats.fisher_exact([[k, half - k], [half - k, k]]).pvalue for k in shared])
    errors = np.abs(spearman(x, y).pvalue - expected)
    np.testing.assert_array_less(errors, 4 * np.sqrt(expected / 2**16) + 3 / 2**16)


@pytest.mark.parametrize("n", [12, 15, 29])
def test_spearman_matches_simulation(rng, n):
    rho, pvalue = spearman(np.arange(n), rng.random((400_000, n)), axis=1)
    chosen = np.argsort(-np.abs(rho))[[100, 4000, 20_000, 200_000]]
    expected = (np.abs(rho) >= np.abs(rho[chosen, None]) - 1e-9).mean(1)
    np.testing.assert_array_less(np.abs(pvalue[chosen] - expected), 4 * np.sqrt(expected / 400_000))


@pytest.mark.parametrize("test", [pearson, spearman])
def test_a_constant_or_a_nan_spoils_only_its_own_sample(test):
    x = np.array([[0.1] * 6, [1, 2, np.nan, 4, 5, 6], [2, 1, 4, 3, 6, 5]])
    for result in (test(x, np.arange(6), axis=1), jax.vmap(test, (0, None))(x, np.arange(6))):
        np.testing.assert_array_equal(np.isnan(result), [[True, True, False]] * 2)
        assert result.statistic[2] == pytest.approx(29 / 35)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (2.0**-10, 2459000.5)])
def test_units_do_not_matter(scale, offset):
    x, y = np.array([1, 2, 3, 5, 8]), np.array([2, 1, 4, 4, 9])
    np.testing.assert_allclose(pearson(offset + scale * x, scale * y), pearson(x, y), rtol=1e-12)


@pytest.mark.parametrize("statistic", [correlation._pearson, correlation._spearman])
@pytest.mark.parametrize("n", [6, 20, 500])
def test_the_accelerators_form_agrees_in_float32(rng, statistic, n):
    x = rng.normal(size=(10, n)).round(1)
    y = 1e22 * (x / 4 + rng.normal(size=(10, n)))
    found = jax.jit(lambda x, y: statistic(jnp, x, y))(x, y)
    np.testing.assert_allclose(found, statistic(np, x, y), rtol=1e-4, atol=1e-7)


def test_the_gradient_of_pearson_matches_finite_differences(rng):
    x, y, direction = rng.normal(size=(3, 12))
    expected = (
        np.subtract(pearson(x + 1e-6 * direction, y), pearson(x - 1e-6 * direction, y)) / 2e-6
    )
    found = jax.jit(jax.jacrev(pearson))(x, y)
    np.testing.assert_allclose(np.array(found) @ direction, expected, rtol=1e-4)


def test_a_list_of_traced_numbers_is_a_sample():
    assert jax.jit(lambda a: pearson([a, 2.0, 3.0], [2, 4, 6]).statistic)(1.0) == pytest.approx(1)


@pytest.mark.parametrize("test", [pearson, spearman])
def test_unequal_lengths_are_refused(test):
    with pytest.raises(ValueError, match="unequal lengths along axis 0: 3 and 1"):
        test([1, 2, 3], [1])
