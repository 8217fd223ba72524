import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxbayes as jb


@pytest.mark.parametrize(
    ("base", "exact", "lower", "upper"),
    [
        (dist.Normal(1.0, 2.0), stats.norm(1, 2), -79.0, 21.0),
        (dist.Weibull(2.0, 1.5), stats.weibull_min(1.5, scale=2), 1e-9, 40.0),
        (dist.Gamma(2.5, 1.0), stats.gamma(2.5), 0.1, 200.0),
    ],
)
def test_limits_hold_the_mass_of_far_tails(base, exact, lower, upper):
    ours = jb.censored(base, lower=lower, upper=upper).log_prob([lower, 1.0, upper, upper + 1])
    expected = [exact.logcdf(lower), exact.logpdf(1.0), exact.logsf(upper), -np.inf]
    assert_allclose(ours, expected, rtol=1e-10)


def test_counts_are_censored_at_and_beyond_each_points_own_limit():
    upper = np.array([3, 30, np.inf])
    ours = jb.censored(dist.Poisson(4.0), upper=upper).log_prob([3, 30, 30])
    assert_allclose(ours, [*stats.poisson(4).logsf([2, 29]), stats.poisson(4).logpmf(30)])


@pytest.mark.parametrize("limit", [0.1, 0.7])
def test_float32_draws_are_still_at_a_float64_limit(limit):
    d = jb.censored(dist.Exponential(1.0), upper=limit)
    draws = np.asarray(jax.jit(lambda key: d.sample(key, (50,)))(jax.random.key(0)), float)
    assert_allclose(d.log_prob(draws.max()), -limit, rtol=1e-12)
    assert d.support.upper_bound >= draws.max()


def test_only_scalar_distributions_can_be_censored():
    with pytest.raises(ValueError, match="one scalar"):
        jb.censored(dist.Dirichlet(np.ones(3)), upper=0.5)
