"""Exact summaries of the families that have formulas."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbayes as jb

SHAPES = np.array([0.3, 1, 1.01, 1.5, 2, 8, 50, 1e3, 1e5])
A, B = (x.ravel() for x in np.meshgrid(SHAPES, SHAPES))
HALVE = dist.transforms.AffineTransform(0.0, 0.5)


@pytest.mark.parametrize(
    ("d", "expected"),
    [
        (dist.Gamma(2.5, 1.0), (0.148119, 5.595732)),
        (dist.Beta(8.0, 4.0), (0.412047, 0.906628)),
        (dist.Exponential(1), (0, 2.995732)),
    ],
)
def test_known_intervals(d, expected):
    interval = jb.hpd(d)
    assert type(interval.lower) is np.float64
    assert_allclose(interval, expected, atol=1e-6)


@pytest.mark.parametrize("prob", [0.1, 0.68, 0.95, 0.9999])
def test_beta_intervals_hold_their_mass_between_equal_densities_or_from_a_bound(prob):
    with jax.enable_x64():
        lower, upper = jb.hpd(dist.Beta(A, B), prob)
    peer, peaked = stats.beta(A, B), np.minimum(A, B) > 1
    assert (lower[~peaked & (A <= B)] == 0).all()
    assert (upper[~peaked & (A > B)] == 1).all()
    assert_allclose(peer.cdf(upper) - peer.cdf(lower), prob, atol=1e-7 if prob > 0.99 else 1e-9)
    free = peaked & (lower > 0) & (upper < 1 - 1e-8)
    assert_allclose(peer.logpdf(lower)[free], peer.logpdf(upper)[free], atol=1e-7)


def test_beta_quantiles_keep_their_digits_in_both_tails():
    q = np.array([0, 1e-12, 0.025, 0.5, 0.975, 1])
    with jax.enable_x64():
        assert_allclose(jb.quantile(dist.Beta(A, B), q), stats.beta(A, B).ppf(q[:, None]), 1e-9)


def test_gamma_is_right_at_ten_million_counts():
    lower, upper = jb.hpd(dist.Gamma(1e7, 1e-13), 0.999999)
    mpmath = pytest.importorskip("mpmath")
    with mpmath.workdps(30):
        level = mpmath.loggamma(1e7)
        ends = np.linspace(lower, upper, 9) * 1e-13
        mass = mpmath.quad(lambda x: mpmath.exp((1e7 - 1) * mpmath.log(x) - x - level), ends)
    assert_allclose(float(1 - mass), 1e-6, rtol=1e-7)


def test_float32_under_jit_is_close_and_spoils_only_invalid_entries():
    lower, upper = jax.jit(lambda a, b: jb.hpd(dist.Beta(a, b)))(np.append(A, -1), np.append(B, 1))
    with jax.enable_x64():
        wide = jb.hpd(dist.Beta(A, B))
    assert lower.dtype == np.float32
    assert np.isnan([lower[-1], upper[-1]]).all()
    assert (np.abs(np.array([lower, upper])[:, :-1] - wide) < 1e-4 * wide.width + 2e-7).all()


@pytest.mark.parametrize(
    ("d", "peer", "mode"),
    [
        (dist.Normal(2459000.5, 1e-3), stats.norm(2459000.5, 1e-3), 2459000.5),
        (dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2), 1),
        (dist.Laplace(1.0, 2.0), stats.laplace(1, 2), 1),
        (dist.Logistic(1.0, 2.0), stats.logistic(1, 2), 1),
        (dist.Exponential(1e13), stats.expon(0, 1e-13), 0),
        (dist.HalfNormal(1e22), stats.chi(1, 0, 1e22), 0),
        (dist.HalfCauchy(2.0), stats.halfcauchy(0, 2), 0),
        (dist.Uniform(1.0, 3.0), stats.uniform(1, 2), 1),
    ],
)
def test_location_and_scale_families_match_scipy(d, peer, mode):
    q = [0, 1e-10, 0.3, 0.5, 0.9, 1]
    assert_allclose(jb.quantile(d, q), peer.ppf(q), rtol=1e-12)
    assert_allclose(jb.hpd(d, 0.9), peer.ppf([0, 0.9] if peer.a == 0 else [0.05, 0.95]), 1e-12)
    assert jb.mode(d) == mode


def test_probabilities_lead_the_batch_and_intervals_follow_it():
    d = dist.Normal(np.arange(3.0)).expand((4, 3)).to_event(1)
    expected = np.broadcast_to(np.arange(3.0) + stats.norm.ppf([[[0.75]], [[0.95]]]), (2, 4, 3))
    assert_allclose(jb.eti(d, [0.5, 0.9]).upper, expected)
    upper = jb.hpd_region(d, [0.5, 0.9], max_intervals=2).upper
    assert_allclose(upper, np.stack([expected, expected * np.nan], -1))
    assert_array_equal(jb.mode(dist.Gamma(np.array([0.5, 3]), 4.0)), [0, 0.5])
    assert jb.hpd(dist.Weibull(np.ones(0), 1.0)).lower.shape == (0,)
    assert jb.hpd(dist.Delta(2.0)) == (2, 2)


def test_a_large_batch_is_sliced_and_compiles_once(no_compilation):
    a = np.arange(2.0, 2002).reshape(-1, 1)
    jb.eti(dist.Gamma(a + 1, np.ones(3)))
    d = dist.Gamma(a, np.array([1.0, 2, 4]))
    with no_compilation():
        lower = jb.eti(d).lower
    assert_allclose(lower, stats.gamma(a).ppf(0.025) / [1, 2, 4], rtol=1e-10)


def test_beta_gradients_match_differences_at_whole_shapes():
    def ends(shapes):
        return (jnp.stack(jb.hpd(dist.Beta(*shapes))),) * 2

    with jax.enable_x64():
        jacobian = jax.jit(jax.jacrev(ends, has_aux=True))
        for x in np.array([[8.0, 4.0], [4.0, 0.5]]):
            steps = 1e-5 * np.eye(2)
            differences = [(jacobian(x + h)[1] - jacobian(x - h)[1]) / 2e-5 for h in steps]
            assert_allclose(jacobian(x)[0].T, differences, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.hpd(dist.Dirichlet(np.ones(3))), "event shape"),
        (lambda: jb.hpd(dist.TransformedDistribution(dist.Poisson(3.0), HALVE)), "point masses"),
        (lambda: jb.hpd(dist.Normal(), 95), "percentage"),
        (lambda: jb.hpd(dist.Normal(0.0, -1.0, validate_args=False)), "invalid parameter"),
        (lambda: jb.mode(dist.ImproperUniform(dist.constraints.real, (), ())), "not a normalised"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
