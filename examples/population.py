"""Fit the slope of a population's fluxes by the summed evidence of its catalogue."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import integrate, optimize, stats

import jaxbayes as jb

# Fluxes above 1 follow a power law of slope -2.5. Most give only a few counts.
rng = np.random.default_rng(0)
exposure = rng.uniform(1, 4, 500)
counts = rng.poisson(exposure * (1 + rng.pareto(1.5, 500)))


def source(flux, exposure):
    return dist.Poisson(flux * exposure)


def log_evidences(slope):
    """Each source's flux is integrated out. The bound makes the prior proper, and normalised."""
    model = jb.Model(source, {"flux": jb.Param(2.0, lower=1)}, jb.priors.power_law(slope))

    def one(row):
        return jb.integrate(model, row["counts"], inputs={"exposure": row["exposure"]}).log_evidence

    return jb.batch(one, {"counts": counts, "exposure": exposure})


# The sources' scores give the gradient, and their squares the curvature for Newton's method.
scores_at = jax.jit(jax.jacfwd(log_evidences))
slope = -2.0
for _ in range(8):
    scores = np.asarray(scores_at(slope))
    slope += float(scores.sum() / np.sum(scores**2))
error = np.sum(scores**2) ** -0.5
print(f"slope = {slope:.4f} ± {error:.4f} (simulated with -2.5)")

# The reference is the same sum, on a grid in log flux.
grid = np.linspace(0, 9, 3001)[:, None]
likelihoods = stats.poisson.pmf(counts, exposure * np.exp(grid))


def loss(slope):
    prior = -(slope + 1) * np.exp((slope + 1) * grid)
    return -np.log(integrate.simpson(likelihoods * prior, x=grid, axis=0)).sum()


exact = optimize.minimize_scalar(loss, bounds=(-4, -1.5)).x
print(f"On a grid: {exact:.4f}")
assert abs(slope - exact) < 1e-3 and abs(slope + 2.5) < 3 * error
