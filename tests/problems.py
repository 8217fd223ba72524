"""Models and data that several tests and the benchmarks share."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import integrate, stats

import jaxbayes as jb

# Hubble (1929): distances in Mpc, velocities in km/s.
R = np.array([0.032, 0.034, 0.214, 0.263, 0.275, 0.275, 0.45, 0.5, 0.5, 0.63, 0.8, 0.9, 0.9, 0.9,
              0.9, 1.0, 1.1, 1.1, 1.4, 1.7, 2.0, 2.0, 2.0, 2.0])  # fmt: skip
V = np.array([170, 290, -130, -70, -185, -220, 200, 290, 270, 200, 300, -30, 650, 150, 500, 920,
              450, 500, 500, 960, 500, 850, 800, 1090.0])  # fmt: skip
OFF_SCALE = 0.13492064388809602


def positive(value=1.0):
    return jb.Param(value, lower=0)


def poisson(rate):
    return dist.Poisson(rate)


def normal(mu, sigma):
    return dist.Normal(mu, sigma)


def line(H0, sigma, r):
    return dist.Normal(H0 * r, sigma)


def on_off(signal, background, alpha):
    return {"on": dist.Poisson(signal + alpha * background), "off": dist.Poisson(background)}


def spectrum(A, gamma, b, energy, width, response):
    counts = (A * energy**-gamma * width) @ response
    return {"on": dist.Poisson(counts + OFF_SCALE * b), "off": dist.Poisson(b)}


def logistic(beta, x):
    return dist.Bernoulli(logits=jnp.dot(x, beta))


ON_OFF = jb.Model(on_off, {"signal": positive(), "background": positive(5.0)}, jb.priors.jeffreys())


def hubble(folder=None):
    return jb.Model(line, {"H0": 100.0, "sigma": positive(50.0)}, jb.priors.jeffreys()), V, {"r": R}


def quasar(folder):
    table = np.genfromtxt(folder / "3c273/spectrum.csv", delimiter=",", names=True)[34:480]
    arrays = np.load(folder / "3c273/response.npz")
    lower, upper = arrays["e_lo_kev"].astype(float), arrays["e_hi_kev"].astype(float)
    inputs = {
        "energy": (lower + upper) / 2,
        "width": upper - lower,
        "response": np.ascontiguousarray(arrays["response"][:, 34:480], float),
    }
    params = {"A": positive(1e-3), "gamma": 1.0, "b": positive()}
    data = {"on": table["n_on"], "off": table["n_off"]}
    return jb.Model(spectrum, params, jb.priors.jeffreys()), data, inputs


def endometrial(folder):
    table = np.loadtxt(folder / "endometrial.csv", delimiter=",", skiprows=1)
    x = np.column_stack([np.ones(len(table)), table[:, :3]])
    return jb.Model(logistic, {"beta": np.zeros(4)}, jb.priors.jeffreys()), table[:, 3], {"x": x}


def on_off_catalogue(rows, seed=0):
    """Mostly faint sources, many with no counts, and a few with thousands."""
    rng = np.random.default_rng(seed)
    alpha = np.exp(rng.uniform(np.log(0.03), 0, rows))
    background = np.exp(rng.normal(1, 2, rows))
    signal = np.exp(rng.normal(0.5, 2.5, rows)) * (rng.random(rows) < 0.6)
    on, off = rng.poisson(signal + alpha * background), rng.poisson(background)
    return {"on": on.astype(float), "off": off.astype(float), "alpha": alpha}


def on_off_cdf(signal, on, off, alpha):
    """The Jeffreys posterior of the signal: two gamma variables, given that on > alpha off."""
    total, background = stats.gamma(on + 0.5), stats.gamma(off + 0.5)

    def above(s):
        def integrand(log_b):
            b = np.exp(log_b)
            return np.exp(total.logsf(s + alpha * b) + background.logpdf(b) + log_b)

        low, high = np.log([background.ppf(1e-25), background.isf(1e-16)])
        points = np.linspace(high - min(high - low, 8), high, 9)[:-1]
        return integrate.quad(integrand, low, high, epsabs=0, epsrel=1e-9, points=points)[0]

    return 1 - np.array([above(s) for s in signal]) / above(0)
