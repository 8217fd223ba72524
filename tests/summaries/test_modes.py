import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

import jaxbayes as jb
from jaxbayes.summaries.modes import density_curve


def mixture(rng, n, centers, scales=1.0, shares=None):
    which = rng.choice(len(centers), n, p=shares)
    return rng.normal(np.take(centers, which), np.broadcast_to(scales, len(centers))[which])


@pytest.mark.parametrize("family", ["normal", "lognormal", "standard_cauchy"])
def test_one_peak_gives_one_interval_however_long_its_tail(rng, family):
    x = getattr(rng, family)(size=(20, 100_000))
    region = jb.hpd_region(x, axis=1)
    assert np.isnan(region.lower[:, 1:]).all()
    assert_array_equal(np.array(region)[..., 0], jb.hpd(x, axis=1))


def test_two_peaks_give_two_intervals(rng, route):
    region = route(jb.hpd_region, mixture(rng, 100_000, [-5, 5]))
    assert_allclose(region.lower, [-6.96, 3.04, np.nan, np.nan], atol=0.1)
    assert_allclose(region.upper, [-3.04, 6.96, np.nan, np.nan], atol=0.1)


def test_narrow_peaks_far_apart_are_resolved(rng):
    x = mixture(rng, 20_000, [0, 1e3, 1e6], [1, 0.01, 1], [0.6, 0.1, 0.3])
    assert jb.mode(x) == pytest.approx(1e3, abs=0.005)
    region = jb.hpd_region(x, max_intervals=3)
    assert_allclose((region.lower + region.upper) / 2, [0, 1e3, 1e6], atol=0.2)
    assert region.width[1] < 0.1


def test_too_many_intervals_merge_across_the_smallest_gaps(rng):
    x = mixture(rng, 20_000, [0, 20, 100, 130, 300], 0.1)
    assert_allclose(jb.hpd_region(x, max_intervals=3), [[0, 100, 300], [20, 130, 300]], atol=0.3)
    assert_allclose(jb.hpd_region(x, max_intervals=1), [[0], [300]], atol=0.3)


def test_a_u_shape_reaches_both_bounds(rng):
    region = jb.hpd_region(rng.beta(0.5, 0.5, 20_000), [0.5, 0.95], bounds=(0, 1), max_intervals=2)
    assert_array_equal([region.lower[:, 0], region.upper[:, 1]], [[0, 0], [1, 1]])
    assert_allclose(region.upper[0, 0], stats.beta(0.5, 0.5).ppf(0.25), atol=0.03)


@pytest.mark.parametrize(
    ("reference", "peak", "tolerance"),
    [
        (stats.norm(9), 9, 0.05),
        (stats.gamma(2.5), 1.5, 0.08),
        (stats.lognorm(1), np.exp(-1), 0.03),
        (stats.expon(), 0, 0),
        (stats.halfnorm(), 0, 0),
    ],
)
def test_the_mode_of_a_known_density(rng, reference, peak, tolerance):
    x = reference.rvs((20_000, 5), random_state=rng)
    assert_allclose(jb.mode(x, bounds=(0, None)), peak, atol=tolerance)


def test_weights_and_repeated_draws_move_the_mode(rng):
    x = rng.normal(0, 2, 50_000)
    log_weights = stats.norm(1, 0.5).logpdf(x) - stats.norm(0, 2).logpdf(x)
    assert jb.mode(x, log_weights=log_weights) == pytest.approx(1, abs=0.05)
    assert_allclose(jb.mode(x.reshape(-1, 10).repeat(rng.geometric(0.3, 5000), 0)), 0, atol=0.4)


@pytest.mark.parametrize("dtype", [int, float])
def test_integers_are_counted(route, dtype):
    x = np.repeat([0, 1, 2, 3, 7, 8, 20], [2, 30, 35, 1, 20, 11, 1]).astype(dtype)
    peak, region = route(lambda x: (jb.mode(x), jb.hpd_region(x, max_intervals=3)), x)
    assert peak == 2
    assert_array_equal(region, [[1, 7, np.nan], [2, 8, np.nan]])


def test_peaks_on_a_circle_are_not_cut(rng):
    x = mixture(rng, 20_000, [0, 180], [10, 10], [0.4, 0.6]) % 360
    region = jb.hpd_region(x, period=360, max_intervals=2)
    assert_allclose((region.lower + region.upper) / 2, [180, 360], atol=2)
    assert (jb.mode(rng.normal(0, 10, 20_000) % 360, period=360) + 1) % 360 < 2


def test_degenerate_draws_give_a_point_or_nan(rng):
    x = np.stack([np.full(100, 0.3), np.append(rng.normal(size=99), np.nan)], axis=1)
    assert_array_equal(jb.mode(x), [0.3, np.nan])
    assert_array_equal(jb.hpd_region(x, max_intervals=1), [[[0.3], [np.nan]]] * 2)
    assert jb.mode([1.5]) == 1.5
    assert jb.mode(np.append(rng.normal(size=4000), [np.inf, -np.inf])) == pytest.approx(0, abs=0.2)


def test_the_mode_moves_and_stretches_with_the_draws(rng):
    x = jnp.asarray(rng.gamma(3, size=500), jnp.float32)
    slopes = jax.jit(jax.grad(lambda p: jb.mode(p[0] + p[1] * x)))(jnp.array([0.0, 1.0]))
    assert_allclose(slopes, [1, jb.mode(x)], rtol=1e-2)


@pytest.mark.parametrize("reference", [stats.expon(), stats.lognorm(1), stats.beta(2, 1)])
def test_the_curve_is_the_density_up_to_its_bounds(rng, reference):
    grid, density = density_curve(
        reference.rvs(50_000, random_state=rng), bounds=reference.support()
    )
    assert np.trapezoid(density, grid) == pytest.approx(1)
    assert np.trapezoid(abs(density - reference.pdf(grid)), grid) < 0.04


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("reference", [stats.expon(), stats.halfnorm(), stats.truncnorm(-1, 9, 1)])
def test_the_curve_is_unbiased_where_it_ends_on_a_step(rng, reference, side):
    x = side * reference.rvs((100, 4000), random_state=rng)
    grid, density = density_curve(x, axis=1, bounds=(0, None)[::side])
    near = reference.ppf([0, 0.01, 0.03, 0.1])
    found = np.array([np.interp(side * near, *row) for row in zip(grid, density, strict=True)])
    ratios = found / reference.pdf(near)
    assert (abs(ratios.mean(0) - 1) < np.maximum(0.03, ratios.std(0))).all()


@pytest.mark.parametrize("correlation", [0, 0.95])
def test_levels_of_a_normal(rng, correlation):
    x, y = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 50_000).T
    contours = jb.hpd_levels(1e-13 * x, 2459000.5 + 1e-3 * y, [0.68, 0.95])
    height = 1e16 / (2 * np.pi * np.sqrt(1 - correlation**2))
    assert_allclose(contours.levels, height * np.array([0.32, 0.05]), rtol=0.07)
    assert np.trapezoid(np.trapezoid(contours.density, contours.x), contours.y) == pytest.approx(
        1, abs=0.01
    )


def test_levels_respect_bounds_and_weights(rng):
    x, y = rng.exponential(2, 100_000), rng.random(100_000)
    contours = jb.hpd_levels(x, y, 0.5, log_weights=-x / 2, bounds=((0, None), (0, 1)))
    assert (contours.x[0], contours.y[0], contours.y[-1]) == (0, 0, 1)
    assert_allclose(contours.density[:, 0].mean(), 1, rtol=0.07)
    assert contours.levels == pytest.approx(0.5, rel=0.05)
    with pytest.raises(ValueError, match="outside its bounds"):
        jb.hpd_levels(x, y, bounds=((1, None), None))


@pytest.mark.parametrize("rho", [0, 0.9])
@pytest.mark.parametrize("shape", [lambda z: z, lambda z: np.exp(z / 2), lambda z: np.sinh(z)])
def test_hpd_mcse_matches_the_scatter_over_runs(rng, shape, rho):
    z = signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(4, 1100, 200)), axis=1)
    x = shape(z[:, 100:])
    scatter = np.std(jb.hpd(x, [0.68, 0.95], axis=(0, 1)), axis=-1)
    ratio = np.median(jb.hpd_mcse(x[..., :40], [0.68, 0.95]), axis=-1) / scatter
    assert (abs(np.log(ratio)) < np.log(1.5)).all(), ratio


def test_an_atom_keeps_its_place(rng):
    x = np.append(np.zeros(300), rng.normal(8, size=700))
    assert jb.mode(x) == 0
    region = jb.hpd_region(x, max_intervals=2)
    assert_array_equal([region.lower[0], region.upper[0]], 0)
    assert_allclose([region.lower[1], region.upper[1]], [6.2, 9.8], atol=0.4)


def test_few_draws_dont_bridge_a_gap(rng):
    region = jb.hpd_region(mixture(rng, (400, 50), [-10, 10]), max_intervals=2)
    assert (region.width < 6).all()
