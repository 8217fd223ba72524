"""Exact summaries of distributions of any shape. Batches share each costly compilation."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.scipy.special import ndtr, ndtri
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxbayes as jb


def lognormal_hpd(mu, sigma, prob):
    """The ends lie equally far from the mode, in the logarithm."""
    mass = lambda r: stats.norm.cdf(r - sigma) - stats.norm.cdf(-r - sigma) - prob  # noqa: E731
    radius = optimize.brentq(mass, 0, 50, xtol=1e-14)
    return np.exp(mu - sigma**2 + sigma * radius * np.array([-1, 1]))


def test_lognormal_intervals_in_any_units():
    mu, sigma = np.array([[0, -30, 50, 0, 14.7], [1, 1, 0.1, 5, 1e-9]])
    interval = np.array(jb.hpd(dist.LogNormal(mu, sigma))).T
    assert_allclose(interval[0], [0.026092, 5.186948], atol=1e-6)
    for found, *params in zip(interval, mu, sigma, strict=True):
        expected = lognormal_hpd(*params, 0.95)
        assert_allclose(found, expected, rtol=0, atol=1e-5 * np.ptp(expected))


def test_the_interval_and_mode_of_a_mixture_are_global():
    rng = np.random.default_rng(0)
    weights, loc = rng.dirichlet(np.ones(3), 130), 5 * rng.normal(size=(130, 3))
    scale = np.exp(rng.normal(size=(130, 3)) - 0.5)
    d = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(loc, scale))
    width, mode = jb.hpd(d, 0.68).width, jb.mode(d)
    for i in range(0, 130, 3):
        x = np.unique(loc[i] + scale[i] * np.linspace(-7, 7, 4001)[:, None])
        peer = stats.norm(loc[i], scale[i])
        cdf, pdf = peer.cdf(x[:, None]) @ weights[i], peer.pdf(x[:, None]) @ weights[i]
        assert_allclose(width[i], (np.interp(cdf + 0.68, cdf, x) - x)[cdf < 0.32].min(), rtol=1e-4)
        assert abs(mode[i] - x[pdf.argmax()]) < 0.01 * scale[i].max()


def test_a_u_shaped_region_has_two_pieces_that_end_on_the_bounds():
    lower, upper = jb.hpd_region(dist.Beta(np.array([0.5, 8, 1]), np.array([0.5, 4, 1])))
    inner = stats.beta(0.5, 0.5).ppf([0.475, 0.525])
    assert (lower[0, 0], upper[0, 1]) == (0, 1)
    assert_allclose([upper[0, 0], lower[0, 1]], inner, rtol=1e-7)
    assert_allclose([lower[1:, 0], upper[1:, 0]], [[0.412047, 0], [0.906628, 0.95]], atol=1e-6)
    assert_array_equal(np.isnan(lower).sum(1), [2, 3, 3])


def test_counts_get_the_shortest_run_that_holds_most_in_float32():
    rates = np.array([0, 0.1, 3, 7.7, 1e3, 1e5])
    found = jax.jit(lambda rate: jb.hpd(dist.Poisson(rate), 0.9))(rates)
    for rate, *ends in zip(rates, *found, strict=True):
        cdf = stats.poisson.cdf(np.arange(-1, 2 * rate + 30), rate)
        size = next(n for n in range(1, len(cdf)) if (cdf[n:] - cdf[:-n]).max() >= 0.9)
        start = (cdf[size:] - cdf[:-size]).argmax()
        assert ends == [start, start + size - 1]


def test_a_discrete_region_merges_across_its_smallest_gap():
    d = dist.Categorical(np.array([0.3, 0.01, 0.25, 0.01, 0.01, 0.2, 0.22]))
    assert_array_equal(jb.hpd_region(d, 0.9, max_intervals=2), [[0, 5], [2, 6]])


def test_a_long_categorical_is_summarised_as_its_table_says():
    mass = stats.binom.pmf(np.arange(100_000), 99_999, np.array([[0.3], [0.6]]))
    d, peer = dist.Categorical(mass), stats.binom(99_999, np.array([0.3, 0.6]))
    assert_array_equal(jb.eti(d, 0.9), peer.interval(0.9))
    assert_array_equal(jb.mode(d), [29_999, 59_999])  # each ties with the next
    interval = jb.hpd(d, 0.9)
    assert_array_equal(np.array(jb.hpd_region(d, 0.9, max_intervals=1))[..., 0], interval)
    for row, lower, upper in zip(mass, *np.array(interval, int), strict=True):
        likeliest = np.argsort(-row)[: np.searchsorted(np.sort(row)[::-1].cumsum(), 0.9) + 1]
        assert (lower, upper) == (likeliest.min(), likeliest.max())


def test_a_discrete_summary_refuses_a_derivative():
    with pytest.raises(TypeError, match="moves in steps"):
        jax.grad(lambda rate: jb.quantile(dist.Poisson(rate), 0.5))(3.0)


def test_a_censored_interval_takes_in_an_atom_where_that_is_shorter():
    d = jb.censored(dist.Normal(np.array([0.0, 4, 9, 11])), lower=-1.0, upper=9.0)
    z90, z95 = stats.norm.ppf([0.9, 0.95])
    expected = [[-1, 4 - z95, 9 - z90, 9], [z90, 4 + z95, 9, 9]]
    assert_allclose(jb.hpd(d, 0.9), expected, rtol=1e-8)


def test_an_end_moves_with_its_bound_and_a_free_end_with_the_density():
    def upper_and_lower(index, low):
        return jnp.stack(jb.hpd(jb.density(lambda x: -index * jnp.log(x), lower=low), 0.9))

    by_index, by_low = jax.jit(jax.jacrev(upper_and_lower, (0, 1)))(3.0, 2.0)
    assert_allclose(by_low, [1, 10**0.5], rtol=1e-4)
    assert_allclose(by_index, [0, -2 * 10**0.5 * np.log(10) / 4], rtol=1e-4)


class Tabulated(dist.Distribution):
    """A lognormal that brings its own grid."""

    support = dist.constraints.positive

    def __init__(self, sigma):
        self.sigma = sigma
        super().__init__(validate_args=False)

    def log_prob(self, x):
        return -((jnp.log(x) / self.sigma) ** 2) / 2 - jnp.log(x * self.sigma * (2 * np.pi) ** 0.5)

    def cdf(self, x):
        return ndtr(jnp.log(x) / self.sigma)

    def icdf(self, q):
        return jnp.exp(self.sigma * ndtri(q))

    def grid(self):
        x = jnp.exp(self.sigma * jnp.linspace(-8, 8, 257))
        return x, self.log_prob(x), self.cdf(x)


class Coarse(dist.Distribution):
    """A unit normal above 0, with few points on its grid."""

    support = dist.constraints.positive

    def __init__(self, loc):
        self.loc = loc
        super().__init__(loc.shape, validate_args=False)

    def log_prob(self, x):
        return -((x - self.loc) ** 2) / 2 - jnp.log(ndtr(self.loc) * (2 * np.pi) ** 0.5)

    def cdf(self, x):
        return 1 - ndtr(self.loc - x) / ndtr(self.loc)

    def grid(self):
        x = 1e-9 + 8 * jnp.linspace(0, 1, 24)[:, None] ** 2 + 0 * self.loc
        return x, self.log_prob(x), self.cdf(x)


def test_a_coarse_grid_does_not_decide_whether_an_end_reaches_its_bound():
    loc = np.linspace(1.2, 1.5, 301)
    lower, upper = jb.hpd(Coarse(loc), 0.9)
    radius = stats.norm.ppf((1 + 0.9 * stats.norm.cdf(loc)) / 2)
    limit = stats.truncnorm(-loc, np.inf, loc).ppf(0.9)
    assert_array_equal(lower == 0, radius > loc)
    assert_allclose(lower, np.maximum(loc - radius, 0), atol=1e-9)
    assert_allclose(upper, np.where(radius > loc, limit, loc + radius), rtol=1e-9)


def test_a_distribution_with_a_grid_is_polished_on_its_own_functions():
    assert_allclose(jb.hpd(Tabulated(0.7), 0.9), lognormal_hpd(0, 0.7, 0.9), rtol=1e-10)
    assert_allclose(jb.quantile(Tabulated(0.7), [0, 0.5, 1]), [0, 1, np.inf])
    mode, slope = jax.value_and_grad(lambda sigma: jb.mode(Tabulated(sigma)))(0.7)
    assert_allclose([mode, slope], np.exp(-0.49) * np.array([1, -1.4]), rtol=1e-5)
