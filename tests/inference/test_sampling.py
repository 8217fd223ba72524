import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import stats

import jaxbayes as jb
from tests import problems
from tests.problems import R, V, normal, poisson, positive

FLAT, JEFFREYS, KEY = jb.priors.flat(), jb.priors.jeffreys(), jax.random.key(0)
Q = np.array([0.025, 0.16, 0.5, 0.84, 0.975])


def assert_follows(draws, cdf):
    """Each quantile of the draws is within four Monte Carlo errors of the truth."""
    errors = np.sqrt(Q * (1 - Q) / jb.ess(draws, "quantile", prob=Q))
    assert np.all(np.abs(cdf(np.quantile(draws, Q)) - Q) < 4 * errors)


def counts(k, exponent, **options):
    model = jb.Model(poisson, {"rate": positive()}, jb.priors.power_law(exponent))
    return jb.sample(KEY, model, k, **options)


def bus(exponent):
    params = {"tau": jb.Param(10.0, lower=3.0)}
    return jb.sample(
        KEY, jb.Model(lambda tau: dist.Uniform(0, tau), params, jb.priors.power_law(exponent)), 3.0
    )


def normal_points(points):
    prior = {"mu": FLAT, "sigma": jb.priors.log_uniform()}
    return jb.sample(KEY, jb.Model(normal, {"mu": points[0], "sigma": positive()}, prior), points)


def test_hubble(no_compilation, capfd):
    model, data, inputs = problems.hubble()
    posterior = jb.sample(KEY, model, data, inputs=inputs)
    slope = R @ V / (R @ R)
    squares = np.sum((V - slope * R) ** 2)
    exact = stats.t(24, slope, (squares / 24 / (R @ R)) ** 0.5)
    assert_follows(posterior.draws["H0"], exact.cdf)
    assert_follows(posterior.draws["sigma"] ** 2, stats.invgamma(12, scale=squares / 2).cdf)
    row = posterior.summary()["H0"]
    assert row.ess_bulk > 2500 and posterior.status == 0 and capfd.readouterr().err == ""
    assert abs(posterior.mean()["H0"] - slope) < 4 * row.mcse_mean
    assert abs(posterior.std()["H0"] - exact.std()) < 4 * row.mcse_std
    assert posterior.hpd()["H0"] == (row.hpd_lower, row.hpd_upper)
    assert repr(pickle.loads(pickle.dumps(posterior))) == repr(posterior)
    assert_allclose(jax.jit(lambda p: p.median())(posterior)["H0"], row.median, rtol=1e-6)
    with no_compilation():
        again = jb.sample(KEY, model, data, inputs=inputs, progress=True)
        jb.sample(KEY, model, 2 * data, inputs=inputs)
    assert_array_equal(again.draws["H0"], posterior.draws["H0"])
    assert "4800/4800" in capfd.readouterr().err


@pytest.mark.parametrize(("scale", "shift"), [(1e-13, 0), (1e22, 0), (1e-3, 2459000.5)])
def test_units_dont_matter(scale, shift):
    y = np.random.default_rng(0).normal(size=30)
    mu = normal_points(shift + scale * y).draws["mu"]
    assert_follows((mu - shift) / scale, stats.t(29, y.mean(), stats.sem(y)).cdf)


def test_quasar(reference_data):
    model, data, inputs = problems.quasar(reference_data)
    row = jb.sample(KEY, model, data, inputs=inputs, num_samples=300, num_warmup=100).summary()[
        "gamma"
    ]
    assert abs(row.mean - 1.8985) < 4 * row.mcse_mean and abs(row.std - 0.0590) < 4 * row.mcse_std


def eight_schools(d):
    def likelihood(mu, tau, z):
        return dist.Normal(mu + tau * z, np.array(d["sigma"]))

    prior = {"mu": dist.Normal(0, 5), "tau": dist.HalfCauchy(5), "z": dist.Normal(0, 1)}
    return jb.Model(likelihood, {"mu": 0, "tau": 1, "z": np.zeros(8)}, prior), d["y"]


def kidiq(d):
    def likelihood(beta, sigma):
        return dist.Normal(beta[0] + beta[1] * np.array(d["mom_iq"]), sigma)

    prior = {"beta": FLAT, "sigma": dist.HalfCauchy(2.5)}
    return jb.Model(likelihood, {"beta": np.zeros(2), "sigma": 1}, prior), d["kid_score"]


def ark(d):
    lags = np.column_stack([d["y"][5 - k : -k] for k in range(1, 6)])
    prior = {("alpha", "beta"): dist.Normal(0, 10), "sigma": dist.HalfCauchy(2.5)}
    params = {"alpha": 0, "beta": np.zeros(5), "sigma": 1}
    return jb.Model(
        lambda alpha, beta, sigma: dist.Normal(alpha + lags @ beta, sigma), params, prior
    ), d["y"][5:]


@pytest.mark.parametrize("build", [eight_schools, kidiq, ark])
def test_posteriordb(build, reference_data):
    folder = reference_data / "posteriordb" / build.__name__
    posterior = jb.sample(KEY, *build(json.loads((folder / "data.json").read_text())))
    draws = dict(posterior.draws)
    if "z" in draws:
        draws["theta"] = draws["mu"][..., None] + draws["tau"][..., None] * draws["z"]
    assert all(np.isfinite(std).all() for std in posterior.std().values())
    for row in pd.read_csv(folder / "reference.csv").itertuples():
        name, _, index = row.name.rstrip("]").partition("[")
        x = draws[name][..., int(index) - 1] if index else draws[name]
        assert abs(x.mean() - row.mean) < 4 * np.hypot(jb.mcse(x), row.sd / 100)
        assert abs(x.std() - row.sd) < 4 * np.hypot(jb.mcse(x, "sd"), row.sd / 100)


def test_a_centred_funnel_diverges_and_is_not_called_improper():
    y, errors = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def prior(tau, theta):
        return dist.Normal(0, tau).log_prob(theta).sum() - jnp.log1p(tau**2)

    params = {"tau": positive(), "theta": np.zeros(8)}
    model = jb.Model(lambda tau, theta: dist.Normal(theta, errors), params, prior)
    with pytest.warns(jb.InferenceWarning) as caught:
        status = jb.sample(KEY, model, y).status
    assert status & (jb.Status.DIVERGENT | jb.Status.NOT_CONVERGED)
    assert not status & jb.Status.IMPROPER, [str(w.message) for w in caught]


def test_short_chains_have_not_mixed():
    with pytest.warns(jb.InferenceWarning, match="not mixed in rate"):
        assert counts(4, 0, num_samples=6).status == jb.Status.NOT_CONVERGED


def test_a_second_peak_is_reported():
    with pytest.warns(jb.InferenceWarning, match="another peak, near a = -19.9|-20"):
        jb.sample(KEY, jb.Model(lambda a: dist.Normal(a**2, 1.0), {"a": 1.0}, FLAT), 400.0)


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


@pytest.mark.parametrize(("k", "exponent"), [(0, -0.5), (2, -2.5)])
def test_a_spike_at_a_bound_gives_an_upper_limit(k, exponent):
    posterior = counts(k, exponent)
    assert_follows(posterior.draws["rate"], stats.gamma(0.5).cdf)
    assert posterior.hpd()["rate"].lower == 0 == posterior.mode()["rate"]
    assert np.isfinite(posterior.std()["rate"])


def test_moments_that_dont_exist_are_not_finite():
    assert bus(-1).mean()["tau"] == bus(-1).summary()["tau"].std == np.inf
    assert np.isfinite(bus(-2).mean()["tau"]) and bus(-2).std()["tau"] == np.inf


@pytest.mark.filterwarnings("ignore::jaxbayes.InferenceWarning")
def test_tails_along_a_ridge():
    two, three = normal_points([1.0, 3.0]), normal_points([1.0, 3.0, 2.5])
    assert not (two.status | three.status) & jb.Status.IMPROPER
    assert np.isnan(two.mean()["mu"]) and two.mean()["sigma"] == np.inf
    assert np.isfinite(three.mean()["mu"]) and three.std()["mu"] == np.inf


def test_the_joint_prior_warns_of_a_line_that_may_be_absent():
    x = np.linspace(-5, 5, 40)

    def spectrum(amplitude, centre):
        return dist.Normal(amplitude * jnp.exp(-((x - centre) ** 2) / 2), 1.0)

    params = {"amplitude": positive(), "centre": jb.Param(0.0, lower=-3, upper=3)}
    model, profile = jb.Model(spectrum, params, JEFFREYS), np.exp(-(x**2) / 2)
    for infer in (jb.integrate, jb.laplace, lambda *args: jb.sample(KEY, *args)):
        # The log-likelihood at no amplitude is 3.46 amplitude² below its maximum.
        with pytest.warns(jb.InferenceWarning, match="amplitude is 0.*independence_jeffreys"):
            assert infer(model, 1.8 * profile).status == jb.Status.PRIOR_VANISHES
        assert infer(model, 2.0 * profile).status == 0


def test_a_simplex():
    params = {"p": jb.Param(np.ones(3) / 3, support=constraints.simplex)}
    posterior = jb.sample(
        KEY, jb.Model(lambda p: dist.Multinomial(10, p), params, JEFFREYS), [0, 3, 7]
    )
    assert_follows(posterior.draws["p"][..., 0], stats.beta(0.5, 11).cdf)
    assert posterior.hpd()["p"].lower[0] == 0


def test_hundreds_of_parameters_on_many_scales():
    scales = np.logspace(-3, 3, 300)
    model = jb.Model(lambda m: dist.Normal(m, scales), {"m": np.zeros(300)}, FLAT)
    assert_allclose(jb.sample(KEY, model, scales, num_chains=2).std()["m"], scales, rtol=0.15)


def test_a_long_parameter_is_probed_at_some_entries():
    def likelihood(x, unused):
        return dist.Normal(x, 1.0)

    model = jb.Model(likelihood, {"x": np.zeros(5001), "unused": 1.0}, FLAT)
    with pytest.raises(jb.InferenceError, match="diverges as unused goes"):
        jb.sample(KEY, model, np.zeros(5001))


def test_rows_under_vmap_in_float32():
    k = np.array([0, 5, 10**6, -1])
    posteriors = jax.jit(jax.vmap(lambda k: counts(k, -0.5)))(k)
    assert list(posteriors.status) == [0, 0, 0, jb.Status.INVALID_INPUT]
    assert np.isnan(posteriors.draws["rate"][3]).all()
    for draws, count in zip(np.asarray(posteriors.draws["rate"]), k[:3], strict=False):
        assert_follows(draws, stats.gamma(count + 0.5).cdf)


def test_a_trace_in_one_precision_leaves_the_other_usable():
    model = jb.Model(problems.poisson, {"rate": positive()}, JEFFREYS)
    mean = jax.jit(lambda key: jb.sample(key, model, 3, num_chains=3).mean()["rate"])
    mean.lower(KEY)
    with jax.enable_x64(True):
        assert_allclose(mean(KEY), 3.5, atol=0.2)


def test_a_gradient_through_nuts_is_an_error():
    with pytest.raises(TypeError, match="no derivative"):
        jax.grad(lambda exponent: counts(3, exponent).mean()["rate"])(0.0)


@pytest.mark.parametrize("infer", [jb.integrate, jb.laplace, lambda *args: jb.sample(KEY, *args)])
def test_an_uncertain_efficiency_under_flat_priors_is_improper(infer):
    def counting(signal, efficiency):
        return {"n": dist.Poisson(signal * efficiency), "measured": dist.Normal(efficiency, 0.3)}

    model = jb.Model(counting, {"signal": positive(), "efficiency": positive()}, FLAT)
    with pytest.raises(jb.InferenceError, match="efficiency goes to 0"):
        infer(model, {"n": 5, "measured": 1.5})


def test_a_mixture():
    def mixture(weights, means):
        return dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, 1.0))

    params = {
        "weights": np.ones(2) / 2,
        "means": jb.Param([5.0, 25], support=constraints.ordered_vector),
    }
    model = jb.Model(
        mixture, params, {"weights": dist.Dirichlet(np.ones(2)), "means": dist.Normal(0, 1e3)}
    )
    posterior = jb.sample(jax.random.PRNGKey(1), model, np.repeat([0.0, 30.0], [20, 10]))
    assert_follows(posterior.draws["weights"][..., 0], stats.beta(21, 11).cdf)
