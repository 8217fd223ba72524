import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbayes as jb

SLOW = pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="slow to compile")
Q = np.array([1e-9, 0.02, 0.3, 0.5, 0.9, 0.999])


def normal(mu, sigma):
    return jb.density(lambda x: -0.5 * ((x - mu) / sigma) ** 2)


def gamma(a, rate):
    return jb.density(lambda x: (a - 1) * jnp.log(x) - rate * x, lower=0)


def poisson(rate):
    return jb.density(lambda k: k * jnp.log(rate) - gammaln(k + 1), lower=0, discrete=True)


@pytest.mark.parametrize(
    ("mu", "sigma", "tolerance"),
    [(0.0, 1.0, 1e-11), (3e-13, 1e-13, 1e-11), (1e22, 1e19, 1e-11), (2459000.5, 1e-3, 1e-7)],
)
def test_finds_the_mass_in_any_units_with_x64_off(mu, sigma, tolerance):
    ours, exact = normal(mu, sigma), stats.norm(mu, sigma)
    x = exact.ppf(Q)
    assert_allclose(ours.log_prob(x), exact.logpdf(x), atol=tolerance, rtol=0)
    assert_allclose(ours.cdf(x), exact.cdf(x), rtol=tolerance * 100)
    assert_allclose(ours.icdf(Q), x, atol=tolerance * sigma * 100, rtol=1e-15)


@pytest.mark.parametrize(("a", "rate"), [(0.05, 1.0), (0.5, 1e13), (2.5, 1e-22), (1e5, 3.0)])
def test_spikes_at_a_bound_and_narrow_peaks(a, rate):
    ours, exact = gamma(a, rate), stats.gamma(a, scale=1 / rate)
    x = exact.ppf(Q)
    assert_allclose(ours.log_prob(x), exact.logpdf(x), atol=1e-8, rtol=0)


@pytest.mark.parametrize("rate", [1e-6, 4.0, 150.0, 1e4, 1e9])
def test_sums_small_and_huge_counts(rate):
    k = stats.poisson.ppf(Q, rate)
    # Each of the terms, near 20 * rate, is rounded.
    tolerance = 1e-10 + 2e-14 * rate
    assert_allclose(poisson(rate).log_prob(k), stats.poisson.logpmf(k, rate), atol=tolerance)
    assert poisson(rate).log_prob(k + 0.5).max() == -np.inf


def test_a_narrow_line_on_a_wide_continuum_is_seen():
    d = jb.density(
        lambda x: jnp.log(1 + 1e6 * jnp.exp(-0.5 * ((x - 637.2) / 1e-4) ** 2)), lower=0, upper=1e3
    )
    assert_allclose(d.log_prob(1.0), -np.log(1e3 + 100 * np.sqrt(2 * np.pi)), rtol=1e-9)


def test_a_formula_that_rounds_to_infinity_at_its_bound():
    planck = jb.density(lambda x: jnp.log(x**3 / (jnp.exp(x) - 1)), lower=0)
    assert_allclose(planck.log_prob(1.0), -np.log(np.expm1(1) * np.pi**4 / 15), rtol=1e-10)


def test_one_mean_for_each_data_point():
    mu, x = np.array([-3.0, 0.5, 1e6]), np.array([[-2.0, 0.0, 1e6 + 1], [0.0, 1.0, 1e6]])
    d = normal(mu, 2.0)
    assert d.batch_shape == (3,)
    assert_allclose(d.log_prob(x), stats.norm(mu, 2).logpdf(x), rtol=1e-9)
    draws = d.sample(jax.random.key(0), (2000,))
    assert stats.kstest(((draws - mu) / 2).ravel(), "norm").pvalue > 0.01


@SLOW
def test_moments_that_do_not_exist_are_not_finite():
    def pareto(a):
        return jb.density(lambda x: -(a + 1) * jnp.log(x), lower=1)

    assert_allclose([pareto(3.0).mean, pareto(3.0).variance], [1.5, 0.75], rtol=1e-9)
    assert_allclose([pareto(1.5).mean, pareto(1.5).variance], [3, np.inf], rtol=1e-9)
    assert pareto(1.0).mean == np.inf


def test_float32_gradient_inside_a_plain_numpyro_model():
    x = np.array([0.3, 1.2, 2.0], np.float32)

    def model(a):
        numpyro.sample("x", gamma(a, 2.0), obs=x)

    def log_density(a):
        return numpyro.infer.util.log_density(model, (a,), {}, {})[0]

    a = np.array([0.3, 2.5, 20.0], np.float32)
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_density)))(a)
    assert_allclose(value, stats.gamma(a[:, None], scale=0.5).logpdf(x).sum(1), rtol=1e-5)
    assert_allclose(slope, np.log(2 * x).sum() - 3 * special.digamma(a), rtol=1e-4)


def test_new_values_compile_nothing(no_compilation):
    normal(1.0, 2.0).log_prob(Q)
    with no_compilation():
        assert_allclose(normal(4.0, 3.0).log_prob(Q), stats.norm(4, 3).logpdf(Q))


@pytest.mark.parametrize(("power", "lower", "place"), [(-1.0, 1.0, "inf"), (-1.5, 0.0, "0")])
def test_a_density_that_cannot_be_normalised_says_where(power, lower, place):
    with pytest.raises(jb.InferenceError, match=f"can't be normalised.* x = {place}") as error:
        jb.density(lambda x: power * jnp.log(x), lower=lower).log_prob(2.0)
    assert error.value.status == jb.Status.IMPROPER


def test_nan_is_an_error_inside_the_bounds_and_zero_at_them():
    def arch(upper):
        return jb.density(lambda x: jnp.log(jnp.cos(x)), lower=0.0, upper=upper)

    assert_allclose(arch(np.pi / 2 * (1 + 4e-16)).log_prob(0.0), 0, atol=1e-12)
    with pytest.raises(jb.InferenceError, match="NaN inside its bounds"):
        arch(2.0).log_prob(0.0)


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [
        (lambda: jb.density(3.0), TypeError, "log_density must be a function"),
        (lambda: jb.density(np.log), TypeError, "jax.numpy"),
        (lambda: jb.density(jnp.log, lower=2, upper=1), ValueError, "lower must lie below"),
        (lambda: jb.density(jnp.log, lower=np.nan), ValueError, "lower must not be NaN"),
        (lambda: jb.density(jnp.log, scale=0), ValueError, "scale must be positive"),
        (lambda: jb.density(lambda x: x * np.ones(3), lower=[0, 1]), ValueError, "broadcast"),
    ],
)
def test_bad_arguments_are_named(build, error, words):
    with pytest.raises(error, match=words):
        build()
