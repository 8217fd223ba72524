"""The decay time of SN 1987A's neutrino burst, from an unbinned list of 12 events."""

import jax.numpy as jnp
import numpy as np
from scipy import integrate, optimize

import jaxbayes as jb

# Arrival times in seconds at Kamiokande-II (Hirata et al. 1987).
times = np.array([0, 0.107, 0.303, 0.324, 0.507, 0.686, 1.541, 1.728, 1.915, 9.219, 10.433, 12.439])
window = 20.0


def burst(N, tau):
    return jb.poisson_process(lambda t: jnp.log(N / tau) - t / tau, lower=0.0, upper=window)


params = {"N": jb.Param(10.0, lower=0), "tau": jb.Param(1.0, lower=0)}
model = jb.Model(burst, params, jb.priors.jeffreys())

best = jb.fit_mle(model, times).params
print(f"MLE: tau = {best['tau']:.5f} s, N = {best['N']:.4f}")

# The posterior's tail falls as 1 / tau², so it has no mean: report medians and HPDs.
posterior = jb.integrate(model, times)
print(posterior.summary())
assert posterior.mean()["tau"] == np.inf

# By hand: at the MLE, the window's expected count and mean time equal the observed ones.
tau = optimize.brentq(lambda tau: tau - window / np.expm1(window / tau) - times.mean(), 1, 10)
np.testing.assert_allclose([best["tau"], best["N"]], [tau, -12 / np.expm1(-window / tau)])


def marginal(rate):
    """The posterior of 1 / tau, in which Jeffreys' prior is the spread of the arrival times."""
    variance = 1 / rate**2 - (window / 2 / np.sinh(rate * window / 2)) ** 2
    return variance**0.5 * np.prod(rate * np.exp(-rate * times) / -np.expm1(-rate * window))


lower, upper = posterior.hpd(0.95)["tau"]
inside, total = (
    integrate.quad(marginal, *ends, epsabs=0)[0] for ends in [(1 / upper, 1 / lower), (0, 5)]
)
print(f"By hand, the HPD of tau holds {inside / total:.5f}")
assert abs(inside / total - 0.95) < 1e-4
