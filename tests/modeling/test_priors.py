"""Priors, against SciPy and closed forms."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import jaxbayes as jb
from jaxbayes import priors
from tests.problems import R, V, normal, positive


def log_prior(prior, x, lower=None, upper=None):
    params = {"x": jb.Param(x, lower=lower, upper=upper)}
    return jb.Model(lambda x: dist.Normal(x), params, prior).log_prior({"x": x})


def change(model, old, new, **options):
    return model.log_prior(new, **options) - model.log_prior(old, **options)


@pytest.mark.parametrize(
    ("loc", "scale", "low", "high"),
    [(0, 1, -1, 2), (0, 1, 30, 31), (1e-13, 1e-14, -1, 2), (2459000.5, 1e-3, 0, 1e3)],
)
def test_a_cut_normal_is_renormalised_in_any_units_and_far_out(loc, scale, low, high):
    x, lower, upper = (loc + scale * z for z in (low + 0.25, low, high))
    value = log_prior(dist.Normal(float(loc), float(scale)), x, lower, upper)
    assert_allclose(value, stats.truncnorm.logpdf(x, low, high, loc, scale), atol=1e-6)


def test_each_entry_of_an_array_is_cut_by_its_own_bound():
    x, lower, scales = np.array([1.0, 3.0]), np.array([0.0, 2.0]), np.array([1.0, 5.0])
    value = log_prior(dist.Cauchy(0.0, scales).to_event(1), x, lower)
    assert_allclose(
        value, np.sum(stats.cauchy.logpdf(x, 0, scales) - stats.cauchy.logsf(lower, 0, scales))
    )


@pytest.mark.parametrize("k", [-2.5, -1.0, -1 + 1e-7, 0.0, 3.0])
@pytest.mark.parametrize(("lower", "upper"), [(0.5, 7.0), (1e-14, 1e22)])
def test_a_bounded_power_law_is_normalised(k, lower, upper):
    with mpmath.workdps(40):
        s, a, b = map(mpmath.mpf, (k + 1, lower, upper))
        mass = mpmath.log(b / a) if s == 0 else (b**s - a**s) / s
        expected = float(mpmath.log(2**k / mass))
    assert_allclose(log_prior(priors.power_law(k), 2.0, lower, upper), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("prior", "lower", "upper", "density"),
    [
        (priors.power_law(-2.5), 1.5, None, stats.pareto.pdf(2, 1.5, scale=1.5)),
        (priors.power_law(-0.5), None, 3.0, stats.powerlaw.pdf(2, 0.5, scale=3)),
        (priors.log_uniform(), 1.5, None, 1 / 2),
        (priors.flat(), -1.0, 3.0, 1 / 4),
        (priors.flat(), -1.0, None, 1),
        (priors.schechter(-0.5, 3.0), None, None, stats.gamma.pdf(2, 0.5, scale=3)),
        (priors.schechter(-2.0, 3.0), None, None, np.exp(-2 / 3) / 4),
        (
            priors.schechter(-2.0, 3.0),
            1.0,
            None,
            np.exp(-2 / 3) / 4 / float(mpmath.expint(2, 1 / 3)),
        ),
        (dist.Uniform(0.1, 4.1), 1.1, None, 1 / 3),
        (dist.ImproperUniform(constraints.positive, (), ()), None, None, 1),
        (lambda x: -(x**2), None, None, np.exp(-4)),
    ],
)
def test_a_prior_is_normalised_where_its_bounds_make_it_proper(prior, lower, upper, density):
    assert_allclose(np.exp(log_prior(prior, 2.0, lower, upper)), density, rtol=1e-8)


def test_the_normaliser_has_its_gradient():
    slope = jax.grad(lambda k: log_prior(priors.power_law(k), 2.0, 1.0, 5.0))(-1.0)
    assert_allclose(slope, np.log(2) - np.log(5) / 2, rtol=1e-5)
    slope = jax.jit(jax.grad(lambda lower: log_prior(dist.Normal(0.0, 1.0), 2.0, lower)))(1.0)
    assert_allclose(slope, stats.norm.pdf(1) / stats.norm.sf(1), rtol=1e-4)


def test_a_joint_prior_follows_the_order_of_its_names():
    mean, covariance = np.array([1.0, 5.0]), np.array([[1.0, 0.5], [0.5, 4.0]])
    prior, point = dist.MultivariateNormal(mean, covariance), {"sigma": 2.0, "mu": 0.5}
    for given, vector in [(prior, [0.5, 2.0]), ({("sigma", "mu"): prior}, [2.0, 0.5])]:
        expected = stats.multivariate_normal.logpdf(vector, mean, covariance)
        assert_allclose(jb.Model(normal, point, given).log_prior(point), expected, rtol=1e-6)


def test_a_priors_support_narrows_the_param():
    params = {"mu": jb.Param(0.5, lower=0.25, upper=9), "sigma": 1.0}
    model = jb.Model(normal, params, {"mu": dist.Beta(2, 2), "sigma": priors.log_uniform()})
    assert [(p.lower, p.upper) for p in model.params.values()] == [(0.25, 1), (0, None)]
    assert model.with_prior(priors.flat()).params["mu"].upper == 9
    p = np.array([0.2, 0.3, 0.5])
    model = jb.Model(lambda p: dist.Categorical(p), {"p": p}, dist.Dirichlet(np.arange(1.0, 4)))
    assert model.params["p"].support is constraints.simplex
    assert_allclose(model.log_prior({"p": p}), stats.dirichlet.logpdf(p, [1, 2, 3]))
    assert model.log_prior({"p": 2 * p}) == -np.inf


def test_with_prior_may_replace_some_priors_but_not_part_of_a_joint_one():
    point, swap = {"mu": 0.5, "sigma": 2.0}, {"sigma": priors.log_uniform()}
    value = jb.Model(normal, point, dist.Normal(0.0, 3.0)).with_prior(swap).log_prior(point)
    assert_allclose(value, stats.norm.logpdf(0.5, 0, 3) - np.log(2))
    with pytest.raises(ValueError, match="must cover mu too"):
        jb.Model(normal, point, priors.jeffreys()).with_prior(swap)


NORMAL = {"mu": 0.0, "sigma": positive()}
HELD = {"mu": 1.0, "sigma": 2.0}


@pytest.mark.parametrize(
    ("prior", "power"),
    [
        (priors.jeffreys(), -2),
        (priors.independence_jeffreys(HELD), -1),
        ({"mu": priors.jeffreys(at={"sigma": 2.0}), "sigma": priors.flat()}, 0),
        ({"mu": priors.jeffreys(at="current"), "sigma": priors.flat()}, -1),
        ({"mu": priors.flat(), "sigma": priors.jeffreys(at={"mu": 3.0})}, -1),
    ],
)
def test_jeffreys_priors_of_a_normal(prior, power):
    value = change(jb.Model(normal, NORMAL, prior), HELD, {"mu": -7.0, "sigma": 6.0})
    assert_allclose(value, power * np.log(3), atol=1e-12)


def test_independence_jeffreys_treats_each_entry_alone():
    def counts(rates):
        return dist.Poisson(jnp.cumsum(rates))

    at = {"rates": np.array([1.0, 2.0])}
    model = jb.Model(counts, {"rates": positive([1, 1])}, priors.independence_jeffreys(at))
    expected = np.log(1 / 3 + 1 / (3 + 2)) / 2 + np.log(1 / (1 + 5)) / 2
    assert_allclose(model.log_prior({"rates": [3.0, 5.0]}), expected)


@pytest.mark.parametrize(
    ("param", "to_p", "slope"),
    [
        (jb.Param(0.5, lower=0, upper=1), lambda p: p, lambda p: 1),
        (positive(), lambda odds: odds / (1 + odds), lambda odds: (1 + odds) ** -2),
        (0.0, lambda x: 1 / (1 + np.e**-x), stats.logistic.pdf),
    ],
    ids=["p", "odds", "log-odds"],
)
def test_jeffreys_prior_of_a_coin_is_the_same_in_any_parameter(param, to_p, slope):
    model = jb.Model(lambda x: dist.Binomial(7, to_p(x)), {"x": param}, priors.jeffreys())
    for x in (0.1, 0.8):
        expected = np.pi * 7**0.5 * stats.beta.pdf(to_p(x), 0.5, 0.5) * slope(x)
        assert_allclose(np.exp(model.log_prior({"x": x})), expected)


def test_jeffreys_prior_follows_the_number_of_draws_in_each_block():
    def blocks(signal):
        return {"on": dist.Poisson(signal + 2), "off": dist.Poisson(signal / 10 + 5)}

    model = jb.Model(blocks, {"signal": positive()}, priors.jeffreys())
    on = np.ma.masked_array(np.zeros(12), np.arange(12) >= 10)
    value = model.log_prior({"signal": 3.0}, data={"on": on, "off": np.zeros(3)})
    assert_allclose(value, np.log(10 / 5 + 3 / 100 / 5.3) / 2)
    assert_allclose(model.log_prior({"signal": 3.0}), np.log(1 / 5 + 1 / 100 / 5.3) / 2)


@pytest.mark.parametrize(
    ("prior", "error", "message"),
    [
        ({"mu": priors.flat()}, ValueError, "missing 'sigma'"),
        ({"mu": priors.flat(), ("mu", "sigma"): priors.flat()}, ValueError, "more than once"),
        (priors.flat, TypeError, r"Call the prior: jb.priors.flat"),
        (stats.norm(), TypeError, "prior must be"),
        (lambda mu: 0.0, TypeError, "must take mu, sigma"),
        (dist.Poisson(1.0), ValueError, "discrete"),
        (dist.Normal().mask(False), ValueError, "masked"),
        (dist.Normal(np.zeros(3)), ValueError, r"has shape \(3,\)"),
        (dist.Uniform(-2.0, -1.0), ValueError, "sigma and its prior's support clash"),
        (priors.independence_jeffreys({"mu": 0}), ValueError, "at is missing 'sigma'"),
        ({"mu": priors.jeffreys(), "sigma": priors.flat()}, ValueError, 'at="current"'),
        ({"mu": priors.jeffreys(at={"s": 1}), "sigma": priors.flat()}, ValueError, "unknown"),
    ],
)
def test_a_mistaken_prior_is_refused_at_once(prior, error, message):
    with pytest.raises(error, match=message):
        jb.Model(normal, NORMAL, prior)


@pytest.mark.parametrize(
    ("likelihood", "prior", "status"),
    [
        (lambda mu, sigma: dist.Normal(mu + sigma), priors.jeffreys(), "SINGULAR"),
        (normal, priors.independence_jeffreys({"mu": 0, "sigma": -1}), "INVALID_INPUT"),
        (normal, dist.Normal(0.0, -1.0, validate_args=False), "INVALID_INPUT"),
    ],
)
def test_a_prior_with_no_meaning_is_an_error(likelihood, prior, status):
    with pytest.raises(jb.InferenceError) as caught:
        jb.Model(likelihood, NORMAL, prior).log_prior(HELD)
    assert caught.value.status == jb.Status[status]


def test_jeffreys_on_coefficients_with_log_uniform_noise_gives_students_intervals():
    def regression(intercept, slope, sigma):
        return dist.Normal(intercept + slope * R, sigma)

    prior = {
        ("intercept", "slope"): priors.jeffreys(at={"sigma": 1}),
        "sigma": priors.log_uniform(),
    }
    model = jb.Model(regression, {"intercept": 1.0, "slope": 100.0, "sigma": 50.0}, prior)
    intervals, fit = jb.integrate(model, V).hpd(0.95), stats.linregress(R, V)
    for name, error in [("intercept", fit.intercept_stderr), ("slope", fit.stderr)]:
        exact = stats.t.interval(0.95, len(R) - 2, getattr(fit, name), error)
        assert_allclose(intervals[name], exact, atol=1e-3 * error)
