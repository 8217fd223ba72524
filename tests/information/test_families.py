import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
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
