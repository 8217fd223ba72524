import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import polygamma

import jaxbayes as jb

A, B, C = polygamma(1, [2.0, 350.0, 352.0])
CASES = [
    (lambda a, b: dist.Normal(a, b), (1.0, 2.0), np.diag([0.25, 0.5])),
    (lambda a, b: dist.LogNormal(a, b).expand([3]).to_event(), (1.0, 2.0), np.diag([0.75, 1.5])),
    (lambda a, b: dist.Gamma(a, b), (2.0, 4.0), [[A, -0.25], [-0.25, 0.125]]),
    (lambda a, b: dist.Beta(a, b), (2.0, 350.0), [[A - C, -C], [-C, B - C]]),
    (
        lambda a, b: {"x": dist.Binomial(4, logits=a), "y": dist.Poisson(b * np.array([0, 2]))},
        (0.0, 4.0),
        np.diag([1, 0.5]),
    ),
    (
        lambda a, b: {"x": dist.Bernoulli(a), "y": dist.Exponential(b).mask(np.array([1, 0, 1]))},
        (0.2, 2.0),
        np.diag([6.25, 0.5]),
    ),
    (
        lambda a, b: dist.Categorical(
            a * np.array([1, 0, -1]) + b * np.array([0, 1, -1]) + np.eye(3)[2]
        ),
        (0.2, 0.3),
        [[7, 2], [2, 16 / 3]],
    ),
    (
        lambda a, b: dist.MultivariateNormal(a * np.ones(2), b * np.array([[1, 0.5], [0.5, 1]])),
        (0.0, 2.0),
        np.diag([2 / 3, 0.25]),
    ),
]


@pytest.mark.parametrize("method", ["exact", "hessian"])
@pytest.mark.parametrize(("likelihood", "point", "expected"), CASES)
def test_closed_forms(likelihood, point, expected, method):
    info = jb.fisher(likelihood, dict(zip("ab", point, strict=True)), method=method)
    assert_allclose(info.matrix, expected, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize(
    ("family", "lower", "upper"),
    [
        (dist.Normal, np.array([-np.inf, -3.0, 0.5, 21.0]), None),
        (dist.Normal, -1.0, 1.5),
        (dist.LogNormal, 0.0, np.array([0.01, 2.0])),
    ],
)
def test_a_censored_normal_against_scipy(family, lower, upper):
    def likelihood(a, b):
        return jb.censored(family(a, b), lower=lower, upper=upper)

    def one(low, high):
        def product(z):
            return np.outer(*2 * [[z, z**2 - 1]]) * stats.norm.pdf(z)

        total = integrate.quad_vec(product, max(low, -40), min(high, 40), epsrel=1e-12)[0]
        for z, mass in [(low, stats.norm.cdf(low)), (high, stats.norm.sf(high))]:
            if mass > 0:
                total += np.outer([1, z], [1, z]) * stats.norm.pdf(z) ** 2 / mass
        return total / 4

    with np.errstate(divide="ignore"):
        ends = np.broadcast_arrays(lower, np.inf if upper is None else upper)
        ends = np.log(ends) if family is dist.LogNormal else np.array(ends)
    expected = sum(map(one, *(ends.reshape(2, -1) - 1) / 2))
    info = jb.fisher(likelihood, {"a": 1.0, "b": 2.0}, method="exact")
    assert_allclose(info.matrix, expected, rtol=1e-10)
