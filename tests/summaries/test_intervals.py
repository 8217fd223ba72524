from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxbayes as jb


def scan(x, prob, axis=0):
    """The window rule, by a plain sort."""
    x = np.sort(np.moveaxis(x, axis, 0), axis=0)
    w = min(int(Fraction(str(prob)) * len(x)), len(x) - 1)
    exact = x.astype(object) if x.dtype.kind in "biu" else x
    best = np.argmin(exact[w:] - exact[: len(x) - w], axis=0, keepdims=True)
    return [np.take_along_axis(x, best + shift, 0)[0] for shift in (0, w)]


def awkward_orders(rng, n):
    x = rng.normal(size=n)
    periodic = [np.resize(rng.normal(size=k), n) for k in (3, int(2 * n ** (1 / 3)) | 1)]
    columns = [x, np.sort(x), -np.sort(x), x.round(1), rng.standard_cauchy(n), 0 * x, *periodic]
    return np.stack([*columns, periodic[1] + 1e-3 * x], axis=1)


@pytest.mark.filterwarnings("ignore::jaxbayes.InferenceWarning")
def test_hpd_is_a_sort_and_scan_of_any_array():
    from hypothesis import given, settings
    from hypothesis import strategies as st
    from hypothesis.extra import numpy as hnp

    @settings(max_examples=150)
    @given(st.data(), st.sampled_from(["f4", "f8", ">f8", "i1", "i8", "u2", "?"]))
    def check(data, dtype):
        elements = st.floats(-1e6, 1e6, width=32) if "f" in dtype else None
        shapes = hnp.array_shapes(max_dims=4, max_side=7)
        x = data.draw(hnp.arrays(dtype, shapes, elements=elements))
        axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
        prob = data.draw(st.integers(1, 99)) / 100
        assert_array_equal(jb.hpd(x, prob, axis=axis), scan(x, prob, axis))

    check()


@pytest.mark.parametrize(("n", "dtype"), [(100, "f8"), (4001, "f4"), (3000, "i4"), (70_000, "f8")])
def test_hpd_is_a_sort_and_scan_in_any_order(rng, route, n, dtype):
    x = (100 * awkward_orders(rng, n)).astype(dtype)
    original = x.copy()
    found = route(lambda x: [jb.hpd(x), jb.hpd(x.T, 0.57, axis=1)], x)
    assert_array_equal(found, [scan(x, 0.95), scan(x, 0.57)])
    assert found[0].lower.dtype == dtype
    assert_array_equal(x, original)


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_one_huge_set_is_split_among_threads_correctly(rng, prob):
    x = rng.standard_t(3, 3_000_000).astype("f4")
    assert_array_equal(jb.hpd(x, prob), scan(x, prob))


def test_the_window_is_taken_on_the_typed_decimal():
    x = np.arange(100.0) ** 2
    assert jb.hpd(x, 0.57).upper == jb.hpd(x, np.float32(0.57)).upper == 57**2
    assert jax.jit(jb.hpd)(x, 0.57).upper == 57**2


@pytest.mark.parametrize("n", [50, 3000, 70_000])
def test_one_nan_voids_its_own_set_alone(rng, route, n):
    x = rng.normal(size=(n, 3))
    clean = jb.hpd(x[:, 2]), np.quantile(x[:, 2], 0.1)
    x[7, 0], x[9, 1] = np.nan, -np.nan
    interval, low = route(lambda x: (jb.hpd(x), jb.quantile(x, 0.1)), x)
    found = np.array([*interval, low])
    assert np.isnan(found[:, :2]).all()
    assert_allclose(found[:, 2], [*clean[0], clean[1]], rtol=1e-12)


def test_nan_can_be_omitted_or_refused(rng, route):
    x = rng.normal(size=(200, 2))
    x[::3, 0], x[:, 1] = np.nan, np.nan
    interval, low = route(
        lambda x: (jb.hpd(x, nan_policy="omit"), jb.quantile(x, 0.3, nan_policy="omit")), x
    )
    assert_array_equal(np.array(interval)[:, 0], scan(x[~np.isnan(x[:, 0]), 0], 0.95))
    assert low[0] == pytest.approx(np.nanquantile(x[:, 0], 0.3))
    assert np.isnan([*interval, low])[:, 1].all()
    with pytest.raises(ValueError, match="holds NaN"):
        jb.hpd(x, nan_policy="raise")


def test_infinite_draws_are_just_far_away():
    x = np.array([-np.inf, *range(98), np.inf])
    assert jb.hpd(x, 0.9) == jb.hpd(x, 0.9, weights=np.ones(100)) == (0, 90)
    assert_array_equal(jb.quantile(x, [0, 0.001, 0.5, 1]), [-np.inf, -np.inf, 48.5, np.inf])


def test_quantiles_are_numpys(rng, route):
    x, w = rng.normal(size=(5, 3, 41)), rng.random((5, 41))
    q = np.array([[0, 0.025], [0.5, 1]])
    plain, weighted, interval = route(
        lambda x, w: (
            jb.quantile(x, q, axis=(0, 2)),
            jb.quantile(x, q, axis=(0, 2), weights=w),
            jb.eti(x, [0.5, 0.9], axis=-1),
        ),
        x,
        w,
    )
    assert_allclose(plain, np.quantile(x, q, axis=(0, 2)), rtol=1e-12)
    flat = x.transpose(0, 2, 1).reshape(-1, 3)
    assert_array_equal(weighted, np.quantile(flat, q, 0, weights=w.ravel(), method="inverted_cdf"))
    assert_allclose(interval, np.quantile(x, [[0.25, 0.05], [0.75, 0.95]], axis=-1), rtol=1e-12)


def test_integer_weights_act_as_repeated_rows(reference_data, route):
    chain = np.loadtxt(reference_data / "cobaya_chain.txt")
    w, x = chain[:, 0], chain[:, 2:4]
    rows = np.repeat(x, w.astype(int), axis=0)
    interval, row = route(
        lambda x, w: (jb.hpd(x, 0.68, weights=w), jb.summary(x, weights=w)["x"]), x, w
    )
    assert_array_equal(interval, scan(rows, 0.68))
    assert_array_equal([row.hpd_lower, row.hpd_upper], scan(rows, 0.95))
    assert_array_equal(row.median, np.quantile(rows, 0.5, axis=0, method="inverted_cdf"))
    assert_allclose([row.mean, row.std], [rows.mean(0), rows.std(0)], rtol=1e-12)
    assert_allclose(row.ess_bulk, w.sum() ** 2 / (w**2).sum())
    assert np.isnan([row.rhat, row.ess_tail, row.mcse_mean]).all()


@pytest.mark.filterwarnings("ignore::jaxbayes.InferenceWarning")
def test_any_counts_act_as_repeated_rows(rng):
    for size, prob in zip(rng.integers(1, 20, 500), rng.integers(1, 100, 500) / 100, strict=True):
        x, w = np.r_[rng.integers(0, 31, size), 7], np.r_[rng.integers(0, 5, size), 1]
        assert_array_equal(jb.hpd(x, prob, weights=w / 7), scan(x.repeat(w), prob))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_equal_weights_and_weightless_rows_change_nothing(rng, route, dtype):
    x = rng.normal(size=(1000, 4)).astype(dtype)
    padded = np.concatenate([np.full((5, 4), np.nan), np.full((5, 4), -1e9), x]).astype(dtype)
    log_weights = np.where(np.arange(1010) < 10, -np.inf, -1e5).astype(dtype)
    found = route(
        lambda x, padded, log_weights: [
            *(jb.hpd(x, weights=np.full(1000, size)) for size in (1e-300, 0.1, 1e300)),
            jb.hpd(padded, log_weights=log_weights),
        ],
        x,
        padded,
        log_weights,
    )
    assert_array_equal(found, [scan(x, 0.95)] * 4)


def test_an_interval_that_reaches_a_bound_ends_on_it(rng, route):
    u = rng.random((4000, 20))
    for reference in stats.expon(), stats.halfnorm(), stats.truncnorm(-1, np.inf, loc=1):
        x = reference.ppf(u)
        up, down = route(lambda x: (jb.hpd(x, bounds=(0, None)), jb.hpd(-x, bounds=(None, 0))), x)
        assert_array_equal([up.lower, down.upper], 0)
        assert_array_equal([up.upper, -down.lower], [np.sort(x, axis=0)[3800]] * 2)


def test_a_bound_that_the_density_avoids_changes_nothing(rng):
    u = rng.random((4000, 20))
    spike = np.where(u < 0.03, u, stats.norm(100).ppf(rng.random(u.shape)))
    for x in stats.gamma(2.5).ppf(u), stats.lognorm(1).ppf(u), stats.norm(9).ppf(u), spike:
        assert_array_equal(jb.hpd(x, bounds=(0, np.inf)), scan(x, 0.95))


def test_bounds_go_by_name_and_by_entry_and_may_be_traced(rng):
    x = rng.exponential(size=(2000, 2)) + np.array([1, 2])
    found = jb.hpd({"a": x, "b": x}, bounds={"a": ([1, 2], None)})
    assert_array_equal(found["a"].lower, [1, 2])
    assert_array_equal(found["b"], scan(x, 0.95))
    traced = jax.jit(lambda lower: jb.hpd(x, bounds=(lower, jnp.inf)).lower)
    assert_array_equal(traced(jnp.array([1.0, 3.0])), [1, np.nan])


def test_an_interval_on_a_circle_may_wrap(rng, route):
    line = rng.normal(355, 10, size=(2000, 3))
    w = rng.integers(0, 3, 2000)
    plain, weighted, median = route(
        lambda x: (
            jb.hpd(x, period=360),
            jb.hpd(x, period=360, weights=w),
            jb.quantile(x, 0.5, period=360),
        ),
        line % 360,
    )
    assert_allclose(plain, scan(line, 0.95))
    assert_allclose(weighted, scan(line.repeat(w, axis=0), 0.95))
    assert_allclose(median, np.median(line, axis=0))


@pytest.mark.parametrize(("scale", "shift"), [(1e-13, 0), (1e22, 0), (1e-3, 2459000.5)])
@pytest.mark.parametrize("fn", [jb.hpd, jb.eti, jb.mode, jb.hpd_region])
def test_units_dont_matter(rng, fn, scale, shift):
    x, w = rng.gamma(3, size=2000), rng.random(2000)
    for options in {}, {"weights": w}:
        moved = np.array(fn(x * scale + shift, bounds=(shift, None), **options))
        assert_allclose((moved - shift) / scale, fn(x, bounds=(0, None), **options), atol=1e-4)


def test_gradients_follow_the_draws_at_the_ends(rng):
    x = jnp.asarray(rng.normal(size=2000), jnp.float32)
    for fn in jb.hpd, jb.eti, lambda x: jb.hpd(x, weights=np.arange(2000)):
        slopes = jax.jit(jax.grad(lambda p, fn=fn: fn(p[0] + p[1] * x).upper))(jnp.array([0.0, 1]))
        assert_allclose(slopes, [1, fn(x).upper], rtol=1e-6)
    assert jax.grad(jb.quantile, 1)(jnp.arange(11.0), 0.33) == pytest.approx(10)


def test_a_distribution_among_draws_is_summarised_exactly():
    found = jb.hpd({"exact": dist.Exponential(1.0), "drawn": np.arange(100.0)})
    assert_allclose(found["exact"], [0, 2.995732], atol=1e-6)
    assert found["drawn"] == (0, 95)


def test_an_axis_of_chains_draws_a_warning():
    with pytest.warns(jb.InferenceWarning, match=r"axis=\(0, 1\)"):
        jb.hpd(np.ones((4, 1000)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prob": 95}, "not a percentage"),
        ({"samples": []}, "empty"),
        ({"samples": 3.0}, "single number"),
        ({"axis": 1}, "axis=1"),
        ({"weights": -np.ones(100)}, "negative"),
        ({"weights": np.zeros(100)}, "weight of zero"),
        ({"weights": np.full(100, np.nan)}, "finite"),
        ({"weights": np.ones(99)}, "one entry for each draw"),
        ({"weights": np.ones(100), "log_weights": np.ones(100)}, "not both"),
        ({"bounds": (1, None)}, "outside its bounds"),
        ({"bounds": (5, 1)}, "lower < upper"),
        ({"bounds": 0}, r"\(lower, upper\)"),
        ({"bounds": {"y": (0, 1)}}, "names 'y'"),
        ({"period": 0}, "positive"),
        ({"period": 100, "bounds": (0, 100)}, "both bounds and a period"),
        ({"nan_policy": "drop"}, "nan_policy"),
        ({"samples": dist.Normal(), "weights": np.ones(3)}, "is a distribution"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.hpd(**{"samples": np.arange(100.0), **options})
