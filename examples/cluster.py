"""The mass of the galaxy cluster JKCS041, under a Schechter mass function.

The measurement, log10 M = 14.6 ± 0.3 in solar masses, is from Andreon et al. (2009). The mass
function's slope and knee are our choice.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb

measured, error = 14.6, 0.3
alpha, knee = -2.0, 1e15

in_mass = jb.Model(
    lambda mass: dist.Normal(jnp.log10(mass), error),
    {"mass": jb.Param(4e14, lower=0)},
    jb.priors.schechter(alpha, knee),
)


def mass_function(log_mass):
    """The same prior on log10 M. The Jacobian, dM / d log10 M ∝ M, adds 1 to the slope."""
    ratio = log_mass - np.log10(knee)
    return (alpha + 1) * np.log(10) * ratio - 10**ratio


in_log = jb.Model(lambda log_mass: dist.Normal(log_mass, error), {"log_mass": 14.6}, mass_function)

# The reference is a plain sum on a grid.
grid = np.linspace(12, 17, 5001)
weights = np.exp(mass_function(grid) - 0.5 * ((grid - measured) / error) ** 2)
mean = np.average(grid, weights=weights)
std = np.average((grid - mean) ** 2, weights=weights) ** 0.5
print(f"grid:                  log10 M = {mean:.3f} ± {std:.3f}")

posterior = jb.integrate(in_log, measured)
answer = posterior.mean()["log_mass"], posterior.std()["log_mass"]
print("integrate, in log10 M: log10 M = {:.3f} ± {:.3f}".format(*answer))
np.testing.assert_allclose(answer, [mean, std], rtol=0, atol=1e-5)

draws = np.log10(jb.sample(jax.random.key(0), in_mass, measured).draws["mass"])
print(f"NUTS, in M:            log10 M = {draws.mean():.3f} ± {draws.std():.3f}")
assert abs(draws.mean() - mean) < 4 * jb.mcse(draws)
assert abs(draws.std() - std) < 4 * jb.mcse(draws, kind="std")

# Quantiles carry over from one parameter to the other, unlike means, modes and HPDs.
by_mass = np.log10(jb.integrate(in_mass, measured).eti()["mass"])
print(
    f"95% equal tails: {by_mass.round(4)} in M, {np.round(posterior.eti()['log_mass'], 4)} in log"
)
np.testing.assert_allclose(by_mass, posterior.eti()["log_mass"], rtol=0, atol=1e-5)
