"""A Fisher forecast: how well will two surveys measure a power spectrum, A k^n + noise?"""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb

fiducial = {"A": 2.0, "n": -1.0, "noise": 0.5}


def power(A, n, noise, k):
    return A * k**n + noise


def survey(A, n, noise, k, covariance):
    return dist.MultivariateNormal(power(A, n, noise, k), covariance)


def design(k, precision):
    """A survey's bands, and their covariance at the fiducial point. Neighbours are correlated."""
    sigma, band = precision * power(**fiducial, k=k), np.arange(len(k))
    return {"k": k, "covariance": np.outer(sigma, sigma) * 0.3 ** abs(band - band[:, None])}


# As an input the covariance is held fixed. Computed inside `survey`, it would count as signal.
designs = design(np.geomspace(0.1, 1, 8), 0.02), design(np.geomspace(1, 10, 8), 0.03)
wide, deep = (jb.fisher(survey, fiducial, inputs=inputs) for inputs in designs)
both = (wide + deep).marginalize("noise")

for name, forecast in [("wide", wide), ("deep", deep), ("both", both)]:
    print("{}: A ± {A:.4f}, n ± {n:.4f}".format(name, **forecast.std()))

# A change of variables: the log of the amplitude at k = 0.5.
pivoted = both.transform(lambda A, n: {"log_power": jnp.log(A * 0.5**n), "n": n})
print(f"log power at k = 0.5: ± {pivoted.std()['log_power']:.4f}")

# By hand, each survey's matrix is Jᵀ C⁻¹ J.
matrix = 0
for inputs in designs:
    k = inputs["k"]
    jacobian = np.stack([1 / k, 2 * np.log(k) / k, np.ones_like(k)], axis=1)
    matrix += jacobian.T @ np.linalg.solve(inputs["covariance"], jacobian)
covariance = np.linalg.inv(matrix)[:2, :2]
slope = np.array([1 / 2, np.log(0.5)])
np.testing.assert_allclose(both.covariance(), covariance)
np.testing.assert_allclose(pivoted.std()["log_power"], np.sqrt(slope @ covariance @ slope))
