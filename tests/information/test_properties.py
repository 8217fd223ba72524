"""What information must obey, whichever way it is taken."""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxbayes as jb

SLOW = pytest.mark.skipif("JAXBAYES_SLOW_TESTS" not in os.environ, reason="slow to compile")
KEY = jax.random.key(0)
POINT = {"a": 0.4, "b": 1.5}


def gamma_density(a, b):
    return jb.density(lambda x: (a - 1) * jnp.log(x) - b * x, lower=0)


def broken_power_law(a, b):
    def log_density(x):
        return jnp.where(x < b, -a, -2.5) * jnp.log(x / b)

    return jb.density(log_density, lower=0.1)


def decay(a, b):
    return jb.poisson_process(lambda t: jnp.log(a / b) - t / b, lower=0, upper=20)


def tobit(a, b):
    return jb.censored(dist.Normal(a, b), lower=0.0, upper=3.0)


class UsersGeometric(dist.Distribution):
    support = dist.constraints.nonnegative_integer

    def __init__(self, mean):
        self.odds = mean
        super().__init__()

    def log_prob(self, value):
        return value * jnp.log(self.odds) - (value + 1) * jnp.log1p(self.odds)


@pytest.mark.parametrize(
    "likelihood", [gamma_density, *(pytest.param(f, marks=SLOW) for f in (decay, tobit))]
)
def test_mean_squared_score_is_minus_the_mean_hessian(likelihood):
    score, hessian = (jb.fisher(likelihood, POINT, method=m) for m in ("auto", "hessian"))
    assert_allclose(hessian.matrix, score.matrix, rtol=1e-8)


def test_hessian_is_refused_at_a_kink():
    with pytest.raises(jb.InferenceError, match="kink that moves with a,"):
        jb.fisher(lambda a, b: dist.Laplace(a, b), POINT, method="hessian")


def test_a_process_against_its_moments():
    moments = [special.gammainc(k + 1, 20 / 1.5) * special.factorial(k) for k in range(3)]
    cross = (moments[1] - moments[0]) / 1.5
    last = 0.4 * (moments[2] - 2 * moments[1] + moments[0]) / 1.5**2
    expected = np.array([[moments[0] / 0.4, cross], [cross, last]])
    assert_allclose(jb.fisher(decay, POINT).matrix, expected, rtol=1e-8)


def test_a_line_of_no_amplitude_still_informs_on_its_amplitude():
    def spectrum(a):
        def log_intensity(t):
            return jnp.log(2 + a * jnp.exp(-(((t - 37.3) / 1e-3) ** 2) / 2))

        return jb.poisson_process(log_intensity, lower=0, upper=100)

    assert_allclose(jb.fisher(spectrum, {"a": 0.0}).matrix, 1e-3 * np.sqrt(np.pi) / 2, rtol=1e-8)


def test_a_hundred_cycles_of_a_pulsar():
    def pulsar(a):
        return jb.poisson_process(lambda t: jnp.log1p(a * jnp.cos(t)), lower=0, upper=200 * np.pi)

    expected = 200 * np.pi * (1 / np.sqrt(1 - 0.25) - 1) / 0.25
    assert_allclose(jb.fisher(pulsar, {"a": 0.5}).matrix, expected, rtol=1e-8)


def test_a_users_own_class_sums_far_past_its_first_integers():
    for mean in (0.5, 3e4):
        info = jb.fisher(lambda a: UsersGeometric(a), {"a": mean})
        assert_allclose(info.matrix, 1 / (mean * (1 + mean)), rtol=1e-8)


@pytest.mark.parametrize("z", [-10.0, 0.5, 10.0])
def test_a_censored_normal_ten_sigma_out(z):
    info = jb.fisher(lambda a: jb.censored(dist.Normal(a, 1.0), upper=0.0), {"a": -z})
    norm = stats.norm
    expected = norm.cdf(z) - z * norm.pdf(z) + np.exp(2 * norm.logpdf(z) - norm.logsf(z))
    assert_allclose(info.matrix, expected, rtol=1e-8)


@pytest.mark.parametrize(
    "likelihood",
    [
        broken_power_law,
        lambda a, b: dist.NegativeBinomial2(b, a),
        pytest.param(lambda a, b: dist.ZeroInflatedPoisson(a, 81 * b), marks=SLOW),
    ],
)
def test_two_derivatives_match_finite_differences(likelihood):
    @jax.jit
    def derivatives(x, direction):
        value = jax.value_and_grad(lambda x: jb.log_jeffreys(likelihood, {"a": x[0], "b": x[1]}))
        return jax.jvp(value, (x,), (direction,))

    x, step = np.array([0.4, 1.5]), 1e-5
    with jax.enable_x64(True):
        for axis, direction in enumerate(np.eye(2)):
            up, down = (derivatives(x + side * step * direction, direction)[0] for side in (1, -1))
            (_, slope), (_, curvature) = derivatives(x, direction)
            assert_allclose(slope[axis], (up[0] - down[0]) / (2 * step), rtol=1e-6)
            assert_allclose(curvature, (up[1] - down[1]) / (2 * step), rtol=1e-6, atol=1e-8)


@given(st.lists(st.floats(-1, 1), min_size=6, max_size=6))
def test_the_prior_changes_by_the_jacobian(numbers):
    def old(new):
        c = numbers
        return jnp.exp(new + 0.3 * jnp.sin(jnp.array([c[:2], c[2:4]]) @ new))

    with jax.enable_x64(True):
        new = jnp.array(numbers[4:])
        a, b = old(new)
        jacobian = np.linalg.slogdet(jax.jacfwd(old)(new))[1]
    changed = jb.log_jeffreys(lambda new: gamma_density(*old(new)), {"new": new})
    expected = np.log(float(a) * special.polygamma(1, float(a)) - 1) / 2 - np.log(float(b))
    assert_allclose(changed, expected + jacobian, atol=1e-8)


def by_monte_carlo(likelihood, a, key=KEY):
    return jb.log_jeffreys(likelihood, {"a": a}, method="monte_carlo", key=key)


def test_monte_carlo_of_counts_is_smooth_and_has_the_right_slope():
    def counts(a):
        return dist.Poisson(a)

    info = jb.fisher(counts, {"a": 3.0}, method="monte_carlo", key=KEY)
    assert abs(info.matrix - 1 / 3) < info.error < 0.01
    with jax.enable_x64(True):
        prior = jax.jit(jax.value_and_grad(functools.partial(by_monte_carlo, counts)))
        slope, difference = prior(3.0)[1], (prior(3.00001)[0] - prior(2.99999)[0]) / 2e-5
    assert_allclose(slope, -1 / 6, rtol=3 * info.error[0, 0])
    assert_allclose(slope, difference, rtol=1e-6)


def test_monte_carlo_errors_are_three_standard_errors():
    def estimate(key):
        info = jb.fisher(lambda a: dist.Normal(0.0, a), {"a": 2.0}, method="monte_carlo", key=key)
        return (info.matrix[0, 0] - 0.5) / (info.error[0, 0] / 3)

    pulls = jax.jit(lambda keys: jax.lax.map(estimate, keys))(jax.random.split(KEY, 100))
    assert abs(pulls.mean()) < 0.4
    assert 0.75 < pulls.std() < 1.25


@SLOW
def test_monte_carlo_follows_a_moving_kink():
    def clipped(a):
        return dist.TruncatedDistribution(dist.Laplace(a, 1.0), low=0.0)

    # The score is -1 below the kink and 1 above it, where a share 1 / (2 - exp(-a)) lies.
    above = 1 / (2 - np.exp(-0.5))
    expected = (1 - 2 * above) / (2 * above * (1 - above)) * -np.exp(-0.5) * above**2
    slope = jax.jit(jax.grad(functools.partial(by_monte_carlo, clipped)))(0.5)
    assert_allclose(slope, expected, atol=0.03)
