import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import jaxbayes as jb
from tests import problems
from tests.problems import ON_OFF, R, V, normal, on_off_cdf, poisson, positive

FLAT, JEFFREYS = jb.priors.flat(), jb.priors.jeffreys()
Q = np.array([0.001, 0.16, 0.5, 0.84, 0.999])


def counts(k, exponent, start=1.0):
    return jb.integrate(
        jb.Model(poisson, {"rate": positive(start)}, jb.priors.power_law(exponent)), k
    )


def bus(exponent, lower=3.0):
    params = {"tau": jb.Param(10.0, lower=lower)}
    return jb.integrate(
        jb.Model(lambda tau: dist.Uniform(0, tau), params, jb.priors.power_law(exponent)), 3.0
    )


def normal_points(points):
    prior = {"mu": FLAT, "sigma": jb.priors.log_uniform()}
    return jb.integrate(jb.Model(normal, {"mu": points[0], "sigma": positive()}, prior), points)


@pytest.mark.parametrize(
    ("k", "exponent"), [(0, -0.5), (0, -0.9), (0, 0), (2, -2.5), (4, -2.5), (40, -1), (10**6, -0.5)]
)
def test_counts_give_a_gamma(k, exponent):
    posterior, exact = counts(k, exponent), stats.gamma(k + exponent + 1)
    assert_allclose(exact.cdf(posterior.quantile(Q)["rate"]), Q, atol=2e-6)
    assert_allclose(
        [posterior.mean()["rate"], posterior.std()["rate"]], [exact.mean(), exact.std()], rtol=1e-5
    )
    assert_allclose(posterior.mode()["rate"], max(k + exponent, 0), rtol=1e-4)
    lower, upper = posterior.hpd()["rate"]
    assert_allclose(exact.cdf(upper) - exact.cdf(lower), 0.95, atol=2e-6)
    assert (
        lower == 0
        if k + exponent <= 0
        else exact.pdf(lower) == pytest.approx(exact.pdf(upper), 1e-4)
    )
    assert_allclose(
        posterior.log_evidence,
        special.gammaln(k + exponent + 1) - special.gammaln(k + 1),
        atol=1e-6,
    )
    assert not posterior.evidence_is_normalized


def test_hubble():
    model, data, inputs = problems.hubble()
    posterior = pickle.loads(pickle.dumps(jb.integrate(model, data, inputs=inputs)))
    assert_allclose(posterior.hpd()["H0"], [338.77, 509.11], atol=0.006)
    slope = R @ V / (R @ R)
    variance = stats.invgamma(12, scale=np.sum((V - slope * R) ** 2) / 2)
    assert_allclose(posterior.quantile(Q)["sigma"], variance.ppf(Q) ** 0.5, rtol=1e-5)
    assert "H0" in repr(posterior) and posterior.error < 1e-5
    draws = posterior.sample(jax.random.key(0), 100_000)
    standard = (draws["H0"] - slope) / draws["sigma"] * (R @ R) ** 0.5
    assert stats.kstest(standard, "norm").statistic < 0.006
    assert stats.kstest(draws["sigma"] ** 2, variance.cdf).statistic < 0.006


@pytest.mark.parametrize(("scale", "shift"), [(1e-13, 0), (1e22, 0), (1e-3, 2459000.5)])
def test_units_dont_matter(scale, shift):
    y = np.array([0.25, -1.5, 0.75, 2.0, 1.0])
    mu = normal_points(shift + scale * y).quantile(Q)["mu"]
    assert_allclose((mu - shift) / scale, stats.t(4, y.mean(), stats.sem(y)).ppf(Q), rtol=1e-4)


def test_on_off_quantiles(reference_data):
    for row in pd.read_csv(reference_data / "on_off_quantiles.csv").to_numpy():
        posterior = jb.integrate(ON_OFF, {"on": row[0], "off": row[1]}, inputs={"alpha": row[2]})
        assert_allclose(posterior.quantile([0.16, 0.5, 0.84, 0.99])["signal"], row[3:], rtol=2e-5)


def known_background(signal, background):
    return dist.Poisson(signal + background)


def limits(table, prob):
    model = jb.Model(known_background, {"signal": positive()}, FLAT)

    def analyse(row):
        posterior = jb.integrate(model, row["n"], inputs={"background": row["background"]})
        return posterior.hpd(row["prob"])["signal"]

    return jb.batch(analyse, {"n": table["n"], "background": table["background"], "prob": prob})


def test_kraft_and_fermi_limits(reference_data):
    kraft = pd.read_csv(reference_data / "kraft1991.csv")
    assert_allclose(
        np.transpose(limits(kraft, kraft["prob"])), kraft[["lo_computed", "hi_computed"]], atol=1e-4
    )
    cells = pd.read_csv(reference_data / "fermi/cells.csv").rename(columns={"counts": "n"})
    lower, upper = limits(cells, np.full(len(cells), 0.95))
    n, b = cells["n"].to_numpy(), cells["background"].to_numpy()
    mass = (
        special.gammaincc(n + 1, lower + b) - special.gammaincc(n + 1, upper + b)
    ) / special.gammaincc(n + 1, b)
    assert_allclose(mass, 0.95, atol=5e-6)
    drop = stats.poisson.logpmf(n, upper + b) - stats.poisson.logpmf(n, lower + b)
    assert np.all(np.where(lower == 0, drop, np.abs(drop)) < 1e-3)


def test_a_catalogue_has_no_flagged_row_and_bad_rows_stay_alone():
    catalogue = problems.on_off_catalogue(3000)
    catalogue["on"][:2] = np.nan, -1

    def analyse(row):
        posterior = jb.integrate(
            ON_OFF, {"on": row["on"], "off": row["off"]}, inputs={"alpha": row["alpha"]}
        )
        return posterior.quantile([0.16, 0.84])["signal"], posterior.status

    with pytest.warns(jb.InferenceWarning, match="2 .*INVALID_INPUT"):
        quantiles, status = jb.batch(analyse, catalogue)
    assert np.isnan(quantiles[:2]).all() and not status[2:].any()
    for i in [*range(2, 12), *np.argsort(np.nan_to_num(catalogue["on"]))[-4:]]:
        row = [catalogue[key][i] for key in ("on", "off", "alpha")]
        assert_allclose(on_off_cdf(quantiles[i], *row), [0.16, 0.84], atol=2e-5)


@pytest.mark.parametrize(("on", "off", "alpha"), [(9, 1, 0.030615810296793288), (0, 0, 0.3)])
def test_on_off_with_a_deep_tail_or_a_plateau(on, off, alpha):
    posterior = jb.integrate(problems.ON_OFF, {"on": on, "off": off}, inputs={"alpha": alpha})
    q = np.array([0.01, 0.5, 0.99])
    assert_allclose(
        problems.on_off_cdf(posterior.quantile(q)["signal"], on, off, alpha), q, 0, 1e-5
    )


def test_evidence_of_the_coin_under_jeffreys():
    model = jb.Model(
        lambda p: dist.Binomial(10, p), {"p": jb.Param(0.5, lower=0, upper=1)}, JEFFREYS
    )
    for heads in (0, 7, 10):
        posterior = jb.integrate(model, heads)
        assert_allclose(
            posterior.log_evidence, stats.betabinom(10, 0.5, 0.5).logpmf(heads), atol=1e-6
        )
        assert posterior.evidence_is_normalized
    assert posterior.hpd()["p"].upper == 1


def test_evidence_under_a_normal_prior_cut_at_zero_and_its_gradient():
    def log_evidence(scale):
        model = jb.Model(lambda m: dist.Normal(m, 1.0), {"m": positive()}, dist.Normal(0.0, scale))
        return jb.integrate(model, -0.5).log_evidence

    def exact(s):
        return stats.norm(0, np.hypot(1, s)).logpdf(-0.5) + np.log(
            2 * stats.norm.cdf(-0.5 * s / np.hypot(1, s))
        )

    assert_allclose(log_evidence(2.0), exact(2.0), atol=1e-6)
    assert_allclose(jax.grad(log_evidence)(2.0), (exact(2.001) - exact(1.999)) / 0.002, rtol=1e-3)


def test_gradient_of_an_upper_limit_in_alpha():
    def limit(alpha):
        return (
            jb.integrate(ON_OFF, {"on": 2, "off": 14}, inputs={"alpha": alpha})
            .hpd(0.9)["signal"]
            .upper
        )

    assert_allclose(jax.jit(jax.grad(limit))(0.2), (limit(0.201) - limit(0.199)) / 0.002, rtol=2e-3)


@pytest.mark.parametrize(
    ("improper", "message"),
    [
        (lambda: counts(0, -1), "rate goes to 0"),
        (lambda: counts(1, -2.5), "rate goes to 0"),
        (lambda: bus(0), "tau goes to inf"),
        (lambda: normal_points([1.0]), "sigma goes to"),
    ],
)
def test_improper_posteriors_name_the_direction(improper, message):
    with pytest.raises(jb.InferenceError, match=message) as caught:
        improper()
    assert caught.value.status == jb.Status.IMPROPER


@pytest.mark.parametrize("lower", [3.0, 0.0])
def test_the_bus_has_no_mean_whether_or_not_its_edge_is_declared(lower):
    posterior = bus(-1, lower)
    assert_allclose([posterior.median()["tau"], *posterior.hpd()["tau"]], [6, 3, 60], rtol=1e-4)
    assert posterior.mean()["tau"] == posterior.std()["tau"] == np.inf


def test_a_slowly_converging_moment():
    assert_allclose(bus(-2.05).std()["tau"], stats.pareto(2.05, scale=3).std(), rtol=1e-4)


@pytest.mark.parametrize(("x", "half"), [(2.0, 1.0), (0.5, 0.5), (7.3, 0.01)])
def test_two_normal_points_give_a_cauchy(x, half):
    posterior = normal_points([x - half, x + half])
    assert_allclose(posterior.quantile(Q)["mu"], stats.cauchy(x, half).ppf(Q), rtol=1e-4)
    assert np.isnan(posterior.mean()["mu"]) and posterior.mean()["sigma"] == np.inf


@pytest.mark.parametrize("y", [4.0, 400.0, 40000.0])
def test_a_second_mode_is_found(y):
    posterior = jb.integrate(jb.Model(lambda a: dist.Normal(a**2, 1.0), {"a": 1.0}, FLAT), y)
    assert_allclose(posterior.marginal("a").cdf(0.0), 0.5, atol=1e-5)


def test_kinks():
    y = np.array([-1.0, 0.2, 0.5, 1.7, 3.0])
    prior = {"m": FLAT, "b": jb.priors.log_uniform()}
    posterior = jb.integrate(
        jb.Model(lambda m, b: dist.Laplace(m, b), {"m": 0.0, "b": positive()}, prior), y
    )
    edges = [-np.inf, *y, np.inf]
    masses = [
        integrate.quad(lambda m: np.abs(y - m).sum() ** -5, *pair)[0]
        for pair in itertools.pairwise(edges)
    ]
    assert_allclose(posterior.marginal("m").cdf(y), np.cumsum(masses)[:-1] / sum(masses), atol=1e-5)
    assert_allclose(posterior.log_evidence, np.log(sum(masses) * 24 / 32), atol=1e-5)


def test_three_strongly_correlated_entries():
    x, y = 1000 + R, V / 100
    design = np.column_stack([np.ones(24), x])
    model = jb.Model(
        lambda beta, s: dist.Normal(jnp.dot(design, beta), s),
        {"beta": np.zeros(2), "s": positive()},
        {"beta": FLAT, "s": jb.priors.log_uniform()},
    )
    posterior, fit = jb.integrate(model, y), stats.linregress(x, y)
    exact = stats.t(22, [fit.intercept, fit.slope], [fit.intercept_stderr, fit.stderr])
    assert_allclose(exact.cdf(posterior.quantile(Q)["beta"]), np.tile(Q[:, None], 2), atol=1e-5)
    draws = posterior.sample(jax.random.key(1), 50_000)
    assert_allclose(
        np.std(draws["beta"] @ [1, x.mean()]), fit.stderr * x.std() * 1.1**0.5, rtol=0.015
    )


def test_a_wall_across_two_parameters_is_right_or_flagged():
    def wedge(a, b):
        return jnp.where(a + b > 0.3, 0.0, -jnp.inf)

    model = jb.Model(lambda a, b: dist.Normal(jnp.stack([a, b]), 1.0), {"a": 1.0, "b": 1.0}, wedge)
    with pytest.warns(jb.InferenceWarning, match="edge that no Param declares"):
        posterior = jb.integrate(model, np.zeros(2))
    mean = stats.truncnorm(0.3 / 2**0.5, np.inf).mean() / 2**0.5
    assert abs(posterior.mean()["a"] - mean) < 3 * posterior.error


def test_four_parameters_are_refused():
    with pytest.raises(ValueError, match="at most 3"):
        jb.integrate(jb.Model(lambda m: dist.Normal(m, 1.0), {"m": np.zeros(4)}, FLAT), np.zeros(4))


def test_a_stack_of_posteriors_in_float32():
    model = jb.Model(poisson, {"rate": positive()}, JEFFREYS)
    k = np.array([0, 3, 1000, 10**6])
    posteriors = jax.vmap(lambda k: jb.integrate(model, k))(k)
    assert not posteriors.status.any()
    assert_allclose(posteriors.median()["rate"], stats.gamma(k + 0.5).median(), rtol=2e-4)


def test_a_gradient_across_an_undeclared_edge_is_nan_and_across_a_declared_one_right():
    def medians(t):
        def median(lower):
            params = {"tau": jb.Param(10.0, lower=lower)}
            model = jb.Model(lambda tau: dist.Uniform(0, tau), params, jb.priors.log_uniform())
            return jb.integrate(model, t).median()["tau"]

        return jax.vmap(median)(jnp.stack([0 * t, t]))

    assert_allclose(jax.jit(jax.jacfwd(medians))(3.0), [np.nan, 2], rtol=1e-3)


def test_a_tail_that_ends_in_rounding():
    model = jb.Model(
        lambda odds: dist.Binomial(1, odds / (1 + odds)), {"odds": positive()}, JEFFREYS
    )
    posterior = jb.integrate(model, 0)
    assert_allclose([posterior.mean()["odds"], posterior.std()["odds"]], [1, np.inf], rtol=1e-5)


def test_float32_beside_an_upper_bound_is_right_or_flagged():
    model = jb.Model(
        lambda p: dist.Binomial(10**6, p), {"p": jb.Param(0.5, lower=0, upper=1)}, JEFFREYS
    )
    with pytest.warns(jb.InferenceWarning, match="x64"):
        jb.integrate(model, 999_997, dtype=jnp.float32)
    median = jb.integrate(model, 3, dtype=jnp.float32).median()["p"]
    assert_allclose(median, stats.beta(3.5, 999_997.5).median(), rtol=1e-3)


@pytest.mark.parametrize("seed", [1, 3, 6])
def test_a_funnel_in_three_entries(seed):
    x = np.arange(6.0)
    y = 1 + 2 * x + np.random.default_rng(seed).normal(size=6)
    prior = {("a", "b"): FLAT, "s": jb.priors.log_uniform()}
    model = jb.Model(
        lambda a, b, s: dist.Normal(a + b * x, s), {"a": 0, "b": 1, "s": positive()}, prior
    )
    fit = stats.linregress(x, y)
    assert_allclose(jb.integrate(model, y).std()["b"], 2**0.5 * fit.stderr, rtol=1e-4)


def test_a_line_through_three_points_has_a_cauchy_slope():
    x = np.arange(3.0)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=3)
    prior = {("a", "b"): FLAT, "s": jb.priors.log_uniform()}
    model = jb.Model(
        lambda a, b, s: dist.Normal(a + b * x, s), {"a": 0, "b": 1, "s": positive()}, prior
    )
    fit, q = stats.linregress(x, y), np.array([0.01, 0.5, 0.9])
    slopes = jb.integrate(model, y).quantile(q)["b"]
    assert_allclose(stats.cauchy(fit.slope, fit.stderr).cdf(slopes), q, rtol=0, atol=1e-5)


def test_a_scale_that_collapses_about_equal_data_is_improper():
    model = jb.Model(problems.normal, {"mu": 0.0, "sigma": positive()}, jb.priors.jeffreys())
    with pytest.raises(jb.InferenceError, match="diverges as sigma goes to 0"):
        jb.integrate(model, np.full(7, 2.0))
