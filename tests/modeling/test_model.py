"""`Param` and `Model`, against SciPy."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import stats

import jaxbayes as jb
from tests.problems import ON_OFF, normal, poisson, positive

X = np.array([1.0, 2.5, 4.0])
POINT = {"mu": 2.0, "sigma": 1.5}
PRIOR = {"mu": dist.Normal(0.0, 5.0), "sigma": dist.Exponential(0.5)}
MODEL = jb.Model(normal, {"sigma": 1.0, "mu": 0.0}, PRIOR)
LOG_PRIOR = stats.norm.logpdf(2, 0, 5) + stats.expon.logpdf(1.5, scale=2)
KEY = jax.random.key(0)


def test_a_param_reads_its_bounds_from_a_constraint_and_is_immutable():
    param = jb.Param(1, support=constraints.interval(0, 2))
    assert repr(param) == "Param(1.0, lower=0.0, upper=2.0)"
    assert jb.Param(1, lower=-np.inf).lower is None
    for frozen in (param, MODEL):
        with pytest.raises(AttributeError, match="immutable"):
            frozen.lower = 1


@pytest.mark.parametrize(
    ("init", "options", "message"),
    [
        (1, {"lower": 2, "upper": 2}, "must be less than"),
        (1, {"lower": np.nan}, "lower is NaN"),
        (1, {"upper": [2, 3]}, "upper has shape"),
        (1, {"lower": 0, "support": constraints.positive}, "not both"),
        (1, {"support": constraints.nonnegative_integer}, "continuous"),
        (1, {"support": constraints.simplex}, "too few axes"),
        (1, {"support": (0, 1)}, "numpyro constraint"),
        ("one", {}, "init must hold real numbers"),
    ],
)
def test_a_mistaken_param_is_refused(init, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.Param(init, **options)


def test_log_densities_are_scipys_and_parameters_follow_the_signature():
    log_likelihood = stats.norm.logpdf(X, 2, 1.5).sum()
    assert list(MODEL.params) == ["mu", "sigma"]
    assert_allclose(MODEL.log_likelihood(POINT, list(X)), log_likelihood, rtol=1e-14)
    assert_allclose(MODEL.log_prior(POINT), LOG_PRIOR, rtol=1e-14)
    copy = pickle.loads(pickle.dumps(MODEL))
    assert_allclose(copy.log_posterior(POINT, X), log_likelihood + LOG_PRIOR, rtol=1e-14)


def test_masked_data_are_left_out_of_the_value_and_the_gradient():
    data = np.ma.masked_invalid([1.0, np.nan, 4.0])
    value, slope = jax.value_and_grad(MODEL.log_likelihood)(POINT, data)
    assert_allclose(value, stats.norm.logpdf([1, 4], 2, 1.5).sum(), rtol=1e-6)
    assert_allclose(slope["mu"], (-1 + 2) / 1.5**2, rtol=1e-6)


def test_outside_the_support_a_log_density_is_minus_infinity():
    outside = {"mu": 2.0, "sigma": -1.0}
    assert MODEL.log_prior(outside) == MODEL.log_likelihood(outside, X) == -np.inf
    assert jax.jit(MODEL.log_posterior)(outside, X) == -np.inf
    waits = jb.Model(lambda rate: dist.Exponential(rate), {"rate": 1.0}, jb.priors.flat())
    assert waits.log_likelihood({"rate": 1.0}, -1.0) == -np.inf
    assert waits.log_likelihood({"rate": -1.0}, 1.0) == -np.inf
    point, inputs = {"signal": -9.0, "background": 1.0}, {"alpha": 0.5}
    assert ON_OFF.log_posterior(point, {"on": 1, "off": 2}, inputs=inputs) == -np.inf


def test_new_bounds_and_hyperparameters_do_not_recompile(no_compilation):
    def model(lower, k):
        return jb.Model(poisson, {"rate": jb.Param(5.0, lower=lower)}, jb.priors.power_law(k))

    jitted = jax.jit(lambda model: model.log_posterior({"rate": 4.0}, 3))
    jitted(model(1.0, -2.0)), model(1.0, -2.0).log_posterior({"rate": 4.0}, 3)
    with no_compilation():
        values = jitted(model(2.0, -3.0)), model(2.0, -3.0).log_posterior({"rate": 4.0}, 3)
    expected = stats.poisson.logpmf(3, 4) + stats.pareto.logpdf(4, 2, scale=2)
    assert_allclose(values, expected, rtol=1e-6)


def test_a_prior_function_sees_the_current_value_of_what_it_reads():
    steepness = [1.0]
    model = jb.Model(poisson, {"rate": positive()}, lambda rate: -steepness[0] * rate)
    assert model.log_prior({"rate": 2.0}) == -2
    steepness[0] = 3.0
    assert model.log_prior({"rate": 2.0}) == -6


def test_simulate_follows_the_likelihood_and_the_shapes_and_masks_of_data():
    assert np.shape(MODEL.simulate(KEY, POINT)) == ()
    like = np.ma.masked_array(np.zeros(2000), np.arange(2000) % 4 == 0)
    drawn = MODEL.simulate(KEY, POINT, data=like)
    assert_array_equal(drawn.mask, like.mask)
    assert stats.kstest(drawn.compressed(), stats.norm(2, 1.5).cdf).pvalue > 0.01
    point, like = {"signal": 3.0, "background": 8.0}, {"on": np.zeros(2000), "off": np.zeros(2000)}
    drawn = ON_OFF.simulate(KEY, point, inputs={"alpha": 0.25}, data=like)
    assert_allclose([drawn["on"].mean(), drawn["off"].mean()], [5, 8], atol=4 * (8 / 2000) ** 0.5)
    assert abs(np.corrcoef(drawn["on"], drawn["off"])[0, 1]) < 4 / 2000**0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.Model(normal, {"mu": 0, "tau": 1}, jb.priors.flat()), "unknown 'tau'"),
        (lambda: MODEL.log_prior({"mu": 1.0}), "missing 'sigma'"),
        (lambda: MODEL.log_prior({"mu": X, "sigma": 1}), r"params\['mu'\] has shape"),
        (lambda: MODEL.log_prior({"mu": np.nan, "sigma": 1.0}), "mu is NaN"),
        (lambda: MODEL.log_likelihood(POINT, None), "data is None"),
        (lambda: MODEL.log_likelihood(POINT, X * np.nan), "NaN or infinite values"),
        (lambda: MODEL.simulate(KEY, {"mu": 0.0, "sigma": -1.0}), "sigma is not finite, or is out"),
        (lambda: MODEL.unconstrained(X, init={"sigma": -1.0}), "start of sigma"),
        (lambda: MODEL.unconstrained(X).log_density(X), "u has shape"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_unconstrained_density_carries_its_jacobian_in_both_precisions():
    target = MODEL.unconstrained(X)
    u = target.unconstrain(POINT)
    assert_allclose(list(target.constrain(u).values()), [2, 1.5], rtol=1e-14)
    expected = stats.norm.logpdf(X, 2, 1.5).sum() + LOG_PRIOR + np.log(1.5)
    assert_allclose(target.log_density(u), expected, rtol=1e-14)
    narrow = (
        jax.jit(target.log_density)(u),
        jax.jit(lambda x: MODEL.unconstrained(x).log_density(u))(X),
    )
    assert narrow[0].dtype == jnp.float32
    assert_allclose(narrow, expected, rtol=1e-6)


def test_float32_that_loses_the_data_warns():
    model = jb.Model(lambda t: dist.Normal(t, 1e-3), {"t": 2459000.5}, jb.priors.flat())
    with pytest.warns(jb.InferenceWarning, match="x64"):
        model.unconstrained(2459000.5 + X / 1e3)


def test_blackjax_samples_a_simplex():
    blackjax = pytest.importorskip("blackjax")
    params = {"p": jb.Param([0.3, 0.3, 0.4], support=constraints.simplex)}
    model = jb.Model(lambda p: dist.Multinomial(10, p), params, jb.priors.jeffreys())
    target = model.unconstrained([1, 3, 6])
    hmc = blackjax.hmc(target.log_density, 0.2, jnp.ones(2), 6)

    def step(state, key):
        state = hmc.step(key, state)[0]
        return state, state.position

    chain = jax.jit(lambda keys: jax.lax.scan(step, hmc.init(target.init), keys)[1])
    draws = target.constrain(chain(jax.random.split(KEY, 10_000))[None])["p"]
    error = np.abs(draws.mean((0, 1)) - stats.dirichlet.mean([1.5, 3.5, 6.5]))
    assert np.all(error < 4 * jb.mcse(draws)) and np.all(error < 0.01)


def test_a_forward_derivative_passes_the_side_of_a_where_that_is_not_taken():
    x = np.array([0.5, 2.0, 3.0])

    def threshold(k):
        return dist.Normal(jnp.where(x > 1, (x - 1) ** k, 0.0), 1.0)

    model = jb.Model(threshold, {"k": 1.0}, jb.priors.flat())
    slope = jax.jacfwd(lambda k: model.log_likelihood({"k": k}, np.zeros(3)))(1.5)
    assert_allclose(slope, -8 * np.log(2), rtol=1e-6)
