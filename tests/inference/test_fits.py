import pickle
import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import optimize, stats

import jaxbayes as jb
from tests import problems
from tests.problems import ON_OFF, R, V, line, normal, poisson, positive

FLAT, JEFFREYS = jb.priors.flat(), jb.priors.jeffreys()
SLOPE = R @ V / (R @ R)
SQUARES = np.sum((V - SLOPE * R) ** 2)
Y = np.array([0.25, -1.5, 0.75, 2.0, 1.0, -0.5, 0.125])


def test_hubble():
    model, data, inputs = problems.hubble()
    fit = pickle.loads(pickle.dumps(jb.fit_map(model, data, inputs=inputs)))
    sigma = (SQUARES / 26) ** 0.5
    assert_allclose([fit.params["H0"], fit.params["sigma"]], [SLOPE, sigma], rtol=1e-9)
    assert_allclose(np.diag(fit.covariance), [sigma**2 / (R @ R), sigma**2 / 52], rtol=1e-8)
    assert_allclose(fit.log_density, model.log_posterior(fit.params, data, inputs=inputs))
    assert fit.status == 0 and not any(fit.at_bound.values())
    assert "H0 = 424 ± 40" in repr(fit)


@pytest.mark.parametrize("scale", [1e-13, 1.0, 1e22])
@pytest.mark.parametrize("start", [(1, 1), (0, 1e-3), (-1e4, 1e5), (1e6, 1e-6)])
@pytest.mark.parametrize("knows_units", [True, False])
def test_units_and_rough_starts_dont_matter(scale, start, knows_units):
    unit = scale if knows_units else 1.0
    model = jb.Model(line, {"H0": start[0] * unit, "sigma": positive(start[1] * unit)}, JEFFREYS)
    fit = jb.fit_map(model, V * scale, inputs={"r": R})
    assert_allclose(fit.params["H0"] / scale, SLOPE, rtol=1e-8)
    assert_allclose(fit.std["sigma"] / scale, (SQUARES / 26 / 52) ** 0.5, rtol=1e-7)


@pytest.mark.parametrize("mu", [2459000.0, 0.0, positive(2459000.0), positive(1.0)])
def test_julian_dates(mu):
    data = 2459000.5 + Y / 1024
    fit = jb.fit_mle(jb.Model(normal, {"mu": mu, "sigma": positive()}, FLAT), data)
    assert_allclose((fit.params["mu"] - 2459000.5) * 1024, Y.mean(), atol=2e-6)
    assert_allclose(fit.std["mu"] * 1024, Y.std() / 7**0.5, rtol=1e-5)


def test_a_slope_against_julian_dates():
    t = np.arange(7.0) / 8
    model = jb.Model(lambda a, b: dist.Normal(a + b * (2459000.5 + t), 1.0), {"a": 0, "b": 0}, FLAT)
    fit = jb.fit_mle(model, Y)
    assert_allclose(fit.params["b"], np.polyfit(t, Y, 1)[0], atol=1e-6)
    assert_allclose(fit.std["b"], (7 * t.var()) ** -0.5, rtol=1e-6)


def test_quasar(reference_data):
    model, data, inputs = problems.quasar(reference_data)
    fit = jb.fit_map(model, data, inputs=inputs)
    assert_allclose(list(fit.params.values()), [1.82353e-4, 1.89588, 0.20149], rtol=3e-5)


def test_firth_and_separation(reference_data):
    model, data, inputs = problems.endometrial(reference_data)
    firth = [3.774560, 2.929273, -0.034752, -2.604164]
    assert_allclose(jb.fit_map(model, data, inputs=inputs).params["beta"], firth, atol=1e-6)
    with pytest.raises(jb.InferenceError, match=r"estimate of beta\[1\] runs to infinity \(inf"):
        jb.fit_mle(model, data, inputs=inputs)


@pytest.mark.parametrize("x", [np.arange(8.0), np.array([0, 0, 0, 0, 1, 1, 1, 1.0])])
@pytest.mark.parametrize("y", [[0, 0, 0, 0, 1, 1, 1, 1], [0] * 8])
def test_complete_separation_runs_to_infinity(x, y):
    model = jb.Model(lambda a, b: dist.Bernoulli(logits=a + b * x), {"a": 0, "b": 0}, FLAT)
    with pytest.raises(jb.InferenceError, match="runs to infinity"):
        jb.fit_mle(model, y)


def test_a_positive_parameter_runs_to_infinity():
    model = jb.Model(lambda odds: dist.Binomial(5, odds / (1 + odds)), {"odds": positive()}, FLAT)
    with pytest.raises(jb.InferenceError, match="odds runs to infinity"):
        jb.fit_mle(model, 5)


@pytest.mark.parametrize("fit", [jb.fit_map, jb.fit_mle])
@pytest.mark.parametrize("param", [1.5, positive(1.5)])
def test_a_product_names_both_factors(fit, param):
    params = {"a": param, "b": param, "c": 0.0}
    model = jb.Model(lambda a, b, c: dist.Normal(a * b * R + c, 200.0), params, JEFFREYS)
    with pytest.raises(jb.InferenceError, match=r"combination of a and b\."):
        fit(model, V)


def test_an_unused_parameter_is_named():
    model = jb.Model(lambda a, b: dist.Normal(a, 1.0), {"a": 0.0, "b": 1.0}, FLAT)
    with pytest.raises(jb.InferenceError, match=r"combination of b\."):
        jb.fit_map(model, Y)


@pytest.mark.parametrize("bound", [0.0, 2459000.5])
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_fit_on_a_bound_says_so_and_keeps_its_error(bound, start):
    model = jb.Model(
        lambda m: dist.Normal(m, 0.5), {"m": jb.Param(bound + start, lower=bound)}, FLAT
    )
    fit = jb.fit_map(model, bound - 1)
    assert fit.params["m"] == bound and fit.at_bound["m"] and fit.status == 0
    assert_allclose(fit.std["m"], 0.5, rtol=1e-6)
    assert not jb.fit_map(model, bound + 1e-3).at_bound["m"]


@pytest.mark.parametrize(("prior", "std"), [(FLAT, 1.0), (JEFFREYS, 0.5**0.5)])
def test_without_curvature_on_a_bound_the_error_is_the_posteriors(prior, std):
    fit = jb.fit_map(jb.Model(poisson, {"rate": positive()}, prior), 0)
    assert fit.params["rate"] == 0 and fit.at_bound["rate"]
    assert_allclose(fit.std["rate"], std, rtol=0.1)


@pytest.mark.parametrize(
    ("on", "off"), [(0, 0), (0, 15), (7, 0), (3, 40), (10, 23), (10**6, 10**5)]
)
def test_on_off_modes(on, off):
    fit = jb.fit_map(ON_OFF, {"on": on, "off": off}, inputs={"alpha": 0.2})
    b = max(off - 0.5, 0)
    s = on - 0.5 - 0.2 * b
    expected = (s, b) if s > 0 else (0, max(on + off - 1, 0) / 1.2)
    assert_allclose(list(fit.params.values()), expected, rtol=1e-8)
    assert list(fit.at_bound.values()) == [x == 0 for x in expected]
    assert all(0.1 < std < np.inf for std in fit.std.values())


@pytest.mark.parametrize("seed", range(4))
def test_least_absolute_deviations(seed):
    rng = np.random.default_rng(seed)
    x = np.column_stack([np.ones(41), rng.normal(size=(41, 2))])
    y = x @ [1, 2, 3] + rng.laplace(size=41)
    params = {"beta": np.zeros(3), "b": positive()}
    fit = jb.fit_mle(jb.Model(lambda beta, b: dist.Laplace(x @ beta, b), params, FLAT), y)
    dual = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(3), bounds=(-1, 1))
    assert_allclose(fit.params["beta"], -dual.eqlin.marginals, atol=1e-4)
    assert_allclose(fit.params["b"], -dual.fun / 41, rtol=1e-4)
    ratio = fit.std["beta"] / (fit.params["b"] * np.diag(np.linalg.inv(x.T @ x)) ** 0.5)
    assert np.all((ratio > 0.4) & (ratio < 2.5))


def test_a_dose_of_zero_adds_nothing_to_a_hill_curve():
    def hill(K, n, dose):
        return dist.Normal(1 - 1 / (1 + (dose / K) ** n), 0.05)

    def log_posterior(K, n):
        ratio = (dose[1:] / K) ** n
        scores = ratio / (1 + ratio) ** 2 * np.stack([0 * ratio - n / K, np.log(dose[1:] / K)])
        misfit = np.sum((ratio / (1 + ratio) - y[1:]) ** 2) / 0.005
        return np.linalg.slogdet(scores @ scores.T)[1] / 2 - misfit

    dose = np.linspace(0, 3, 20)
    y = dose**1.5 / (1 + dose**1.5)
    model = jb.Model(hill, {"K": positive(2.5), "n": positive(2.5)}, jb.priors.jeffreys())
    best = optimize.minimize(lambda x: -log_posterior(*x), [1, 1.5], tol=1e-9).x
    assert_allclose([*jb.fit_map(model, y, inputs={"dose": dose}).params.values()], best, 1e-6)


def test_an_undeclared_edge_warns():
    model = jb.Model(lambda tau: dist.Uniform(0, tau), {"tau": positive(10.0)}, FLAT)
    with pytest.warns(jb.InferenceWarning, match="edge"):
        assert_allclose(jb.fit_mle(model, [1.0, 3.0]).params["tau"], 3, rtol=1e-6)


def test_a_simplex():
    params = {"p": jb.Param(np.ones(3) / 3, support=constraints.simplex)}
    fit = jb.fit_mle(jb.Model(lambda p: dist.Multinomial(100, p), params, FLAT), [20, 30, 50])
    assert_allclose(fit.params["p"], [0.2, 0.3, 0.5], rtol=1e-8)
    assert_allclose(fit.std["p"], np.sqrt([0.16, 0.21, 0.25]) / 10, rtol=1e-7)


def test_a_covariance_matrix():
    x = np.random.default_rng(0).normal(size=(30, 2)) @ [[1, 2], [0, 3]]
    params = {"c": jb.Param(np.eye(2), support=constraints.positive_definite)}
    model = jb.Model(lambda c: dist.MultivariateNormal(np.zeros(2), c), params, JEFFREYS)
    assert_allclose(jb.fit_map(model, x).params["c"], x.T @ x / 33, rtol=1e-8)


def test_several_starts_find_the_highest_mode():
    t = np.linspace(0, 10, 40)
    params = {"w": jb.Param(0.7, lower=0.5, upper=5)}
    model = jb.Model(lambda w: dist.Normal(jnp.sin(w * t), 0.1), params, FLAT)
    assert abs(jb.fit_map(model, np.sin(3 * t)).params["w"] - 3) > 1
    fit = jb.fit_map(model, np.sin(3 * t), starts=16, key=jax.random.key(1))
    assert_allclose(fit.params["w"], 3, rtol=1e-9)


@pytest.mark.parametrize("optimizer", [optax.adam(0.1), optax.lbfgs()])
def test_any_optax_optimizer(optimizer):
    model, data, inputs = problems.hubble()
    fit = jb.fit_mle(model, data, inputs=inputs, optimizer=optimizer)
    assert_allclose(fit.params["H0"], SLOPE, rtol=1e-9)


def test_a_fresh_optimizer_compiles_nothing(no_compilation):
    model, data, inputs = problems.hubble()
    jb.fit_mle(model, data, inputs=inputs, optimizer=optax.adam(0.3))
    with no_compilation():
        fit = jb.fit_mle(model, 2 * data, inputs=inputs, optimizer=optax.adam(0.3))
    assert_allclose(fit.params["H0"], 2 * SLOPE, rtol=1e-9)


def test_an_optimizer_that_doesnt_move_warns():
    model = jb.Model(poisson, {"rate": positive()}, FLAT)
    with pytest.warns(jb.InferenceWarning, match="not converged"):
        assert jb.fit_mle(model, 50, optimizer=optax.sgd(0.0)).status == jb.Status.NOT_CONVERGED


def test_rows_under_jit_and_vmap_in_float32():
    model, _, inputs = problems.hubble()
    rows = np.stack([V, V * 1e-13, np.where(R == 1, np.nan, V), -V])
    starts = np.array([50, 5e-12, 50, 1])
    fit = jax.jit(
        jax.vmap(lambda v, s: jb.fit_map(model, v, inputs=inputs, init={"H0": s, "sigma": s}))
    )(rows, starts)
    assert_allclose(fit.params["H0"], SLOPE * np.array([1, 1e-13, np.nan, -1]), rtol=1e-4)
    assert list(fit.status) == [0, 0, jb.Status.INVALID_INPUT, 0]


def test_the_mode_is_differentiable_in_data_and_hyperparameters():
    def fitted(datum, scale, lower):
        params = {"m": jb.Param(5.0, lower=lower)}
        prior = lambda m: -((m / scale) ** 2) / 2  # noqa: E731
        fit = jb.fit_map(jb.Model(lambda m: dist.Normal(m, 1.0), params, prior), datum)
        return jnp.stack([fit.params["m"], fit.std["m"]])

    slopes = jax.jit(jax.jacrev(fitted, (0, 1, 2)))
    # The mode is x s² / (1 + s²), and its error s / sqrt(1 + s²).
    assert_allclose(slopes(3.0, 2.0, 0.0), [[0.8, 0], [0.48, 5**-1.5], [0, 0]], atol=2e-4)
    assert_allclose(np.array(slopes(3.0, 2.0, 4.0))[:, 0], [0, 0, 1], atol=1e-6)


def test_float32_julian_dates_are_inaccurate():
    model = jb.Model(lambda t0: dist.Normal(t0, 0.001), {"t0": 2459000.5}, FLAT)
    data = 2459000.5 + Y / 1000
    with pytest.warns(jb.InferenceWarning, match="x64"):
        jb.fit_map(model, data.astype(np.float32))
    assert jax.jit(lambda y: jb.fit_map(model, y).status)(data) & jb.Status.INACCURATE
    with pytest.raises(jb.InferenceError, match="x64"):
        jb.fit_map(model, np.full(7, np.inf, np.float32))


def test_a_changed_global_is_seen_without_compiling(no_compilation):
    settings = {"offset": 0.0}
    model = jb.Model(lambda m: dist.Normal(m + settings["offset"], 1.0), {"m": 0.0}, FLAT)
    jb.fit_map(model, Y)
    settings["offset"] = 10.0
    with no_compilation():
        assert_allclose(jb.fit_map(model, 2 * Y).params["m"], 2 * Y.mean() - 10)


@pytest.mark.parametrize(
    "dress",
    [list, pd.Series, lambda x: x.astype(">f8"), lambda x: np.ma.masked_invalid([*x, np.nan])],
)
def test_data_as_users_have_them(dress):
    model, _, _ = problems.hubble()
    fit = jb.fit_map(model, dress(V), inputs={"r": dress(R)})
    assert_allclose(list(fit.params.values()), [SLOPE, (SQUARES / 26) ** 0.5], rtol=1e-9)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"on": -1, "off": 3}, {}, r"data\['on'\] has values outside the support of Poisson"),
        ({"on": 1.5, "off": 3}, {}, "outside the support"),
        ({"on": 1.0, "off": np.nan}, {}, r"data\['off'\] has NaN"),
        ({"on": 1}, {}, "missing 'off'"),
        ({"on": 1, "off": 3}, {"init": {"signal": -1.0}}, "start of signal .* outside its bounds"),
        ({"on": 1, "off": 3}, {"init": {"sginal": 1.0}}, "unknown 'sginal'"),
        ({"on": 1, "off": 3}, {"inputs": {}}, "'alpha' is missing"),
        ({"on": 1, "off": 3}, {"inputs": {"alpha": np.nan}}, "argument that is NaN"),
        ({"on": np.ones((5, 1)), "off": 3}, {"inputs": {"alpha": np.ones(5)}}, "enlarge"),
    ],
)
def test_errors_name_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        jb.fit_map(ON_OFF, data, **({"inputs": {"alpha": 0.2}} | options))


TIMES = 2459000 + np.linspace(0.3, 0.7, 300)


def transit(t0, depth, width):
    return dist.Normal(1 - depth * jnp.exp(-(((TIMES - t0) / width) ** 2) / 2), 1e-3)


TRANSIT = jb.Model(
    transit, {"t0": 2459000.5, "depth": positive(0.005), "width": positive(0.05)}, FLAT
)
DIP = 0.01 * np.exp(-(((TIMES - 2459000.51) / 0.03) ** 2) / 2)


@pytest.mark.parametrize("start", [0.4, 0.45, 0.6])
def test_a_transit_from_a_start_on_its_flank(start):
    fit = jb.fit_map(TRANSIT, 1 - DIP, init={"t0": 2459000 + start})
    assert_allclose(list(fit.params.values()), [2459000.51, 0.01, 0.03], rtol=0, atol=1e-8)


def test_an_absent_transit_has_no_epoch():
    # It is a doubt if the search ends at no depth, and a fault if it leaves the data.
    with pytest.raises((jb.InferenceWarning, jb.InferenceError), match=r"can't see .*t0"):
        jb.fit_map(TRANSIT, np.full(300, 1.001))


def test_a_strong_transit_needs_no_bound_on_its_epoch():
    posterior = jb.laplace(TRANSIT, 1 - DIP)
    assert_allclose(posterior.mean()["t0"], 2459000.51, rtol=0, atol=1e-6)


def test_a_failure_in_float32_names_x64():
    with pytest.raises(jb.InferenceError, match="x64") as caught:
        jb.fit_map(TRANSIT, 1 - DIP, dtype=jnp.float32)
    assert caught.value.status & jb.Status.INACCURATE


@pytest.mark.parametrize("fraction", [0.1, 0.9])
def test_an_entry_that_is_swept_to_a_bound_comes_back(fraction):
    params = {"b": jb.Param([0.5, 0.0], lower=[0, -np.inf], upper=[1, np.inf])}
    fit = jb.fit_map(jb.Model(lambda b: dist.Normal(b, 1.0), params, FLAT), [fraction, 1e9])
    assert_allclose(fit.params["b"], [fraction, 1e9], rtol=1e-7)


def test_separation_is_found_exactly_when_a_linear_program_finds_it():
    model = jb.Model(problems.logistic, {"beta": np.zeros(3)}, FLAT)
    for seed in [*range(40), 163, 192, 768, 1243]:
        rng = np.random.default_rng(seed)
        x = np.column_stack([np.ones(14), rng.normal(size=14) * 10, rng.random(14) < 0.3])
        x[:2, 2] = 0, 1
        y = rng.random(14) < 1 / (1 + np.exp(-x @ [0, 0.15, 1]))
        signed = x * (2 * y - 1)[:, None]
        margin = -optimize.linprog(-signed.sum(0), -signed, np.zeros(14), bounds=(-1, 1)).fun
        if margin > 1e-7:
            with pytest.raises(jb.InferenceError, match="runs to infinity"):
                jb.fit_mle(model, y, inputs={"x": x})
        else:
            beta = jb.fit_mle(model, y, inputs={"x": x}).params["beta"]
            assert_allclose(x.T @ (y - 1 / (1 + np.exp(-x @ beta))), 0, atol=1e-7)


def test_lines_from_a_rough_start_end_at_a_maximum_or_say_so():
    x, rng = np.linspace(0, 10, 60), np.random.default_rng(0)

    def rate(amplitude, centre, width, level, xp=jnp):
        return level + amplitude * xp.exp(-(((x - centre) / width) ** 2) / 2)

    params = {
        "amplitude": positive(10.0),
        "centre": jb.Param(5.0, lower=0, upper=10),
        "width": jb.Param(1.0, lower=0.1, upper=5),
        "level": positive(),
    }
    model = jb.Model(lambda **values: dist.Poisson(rate(**values)), params, FLAT)
    truths = rng.uniform([1, 3, 0.4, 0], [4, 7, 1.5, 4], (60, 4))
    truths[:, [0, 3]] = 10 ** truths[:, [0, 3]]
    trusted = 0
    for counts in rng.poisson([rate(*truth, np) for truth in truths]):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", jb.InferenceWarning)
            fit = jb.fit_mle(model, counts)

        def loss(values, counts=counts):
            return -stats.poisson.logpmf(counts, rate(*values, np)).sum()

        if fit.status == 0:
            found = [fit.params[name] for name in params]
            bounds = [(0, None), (0, 10), (0.1, 5), (1e-9, None)]
            assert optimize.minimize(loss, found, bounds=bounds).fun > loss(found) - 1e-3
            trusted += 1
    assert trusted >= 54


@pytest.mark.parametrize(
    ("likelihood", "param", "data", "expected"),
    [
        (
            lambda p: dist.Multinomial(10, p),
            (np.ones(3) / 3, constraints.simplex),
            [0, 3, 7],
            [0, 0.3, 0.7],
        ),
        (
            lambda p: dist.Normal(p, 1.0),
            (np.arange(3), constraints.ordered_vector),
            [1, 0, 3],
            [0.5, 0.5, 3],
        ),
    ],
)
def test_a_mode_on_the_edge_of_a_structure(likelihood, param, data, expected):
    model = jb.Model(likelihood, {"p": jb.Param(param[0], support=param[1])}, FLAT)
    with pytest.warns(jb.InferenceWarning, match="edge of a parameter's support"):
        assert_allclose(jb.fit_mle(model, data).params["p"], expected, atol=1e-6)


def test_an_input_may_be_nan_where_its_datum_is_masked():
    model, _, _ = problems.hubble()
    fit = jb.fit_map(model, np.ma.masked_invalid([*V, np.nan]), inputs={"r": [*R, np.nan]})
    assert_allclose(fit.params["H0"], SLOPE, rtol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_many_entries_in_a_box_against_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    x = np.abs(rng.normal(size=(60, 30)))
    y = x @ rng.uniform(-0.1, 1.1, 30) + 0.1 * rng.normal(size=60)
    params = {"b": jb.Param(np.full(30, 0.5), lower=0, upper=1)}
    model = jb.Model(lambda b, x: dist.Normal(x @ b, 0.1), params, FLAT)
    fit, exact = (
        jb.fit_mle(model, y, inputs={"x": x}),
        optimize.lsq_linear(x, y, (0, 1), "bvls", 1e-14),
    )
    assert_allclose(fit.params["b"], exact.x, atol=1e-8)
    assert list(fit.at_bound["b"]) == list(exact.active_mask != 0)
    assert_allclose(fit.std["b"], 0.1 * np.diag(np.linalg.inv(x.T @ x)) ** 0.5, rtol=1e-6)


def test_a_model_passes_through_jit_with_one_trace_and_a_float32_start_may_be_far_off():
    @jax.jit
    @chex.assert_max_traces(1)
    def fit(model, data):
        return jb.fit_map(model, data).params

    for start, lower in [(1.0, 0.0), (5e-13, 1e-15)]:
        model = jb.Model(
            normal, {"mu": jb.Param(start, lower=lower), "sigma": positive(start)}, FLAT
        )
        expected = {"mu": 1e-13 * (Y + 5).mean(), "sigma": 1e-13 * Y.std()}
        chex.assert_trees_all_close(fit(model, 1e-13 * (Y + 5)), expected, rtol=1e-3)
