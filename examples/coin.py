"""A coin shows s heads in N flips. What is its chance of heads?"""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats

import jaxbayes as jb

s, N = 7, 10


def coin(p, flips):
    return dist.Binomial(flips, p)


# A flat prior gives Beta(s + 1, N - s + 1), by any route.
flat = jb.Model(coin, {"p": jb.Param(0.5, lower=0, upper=1)}, jb.priors.flat())
sampled = jb.sample(jax.random.key(0), flat, s, inputs={"flips": N})
integrated = jb.integrate(flat, s, inputs={"flips": N})
update = jb.conjugate.beta_binomial(s, N, jb.priors.flat())

exact = (s + 1) / (N + 2)
for route, mean, tolerance in [
    ("NUTS", sampled.mean()["p"], 4 * sampled.summary()["p"].mcse_mean),
    ("integrate", integrated.mean()["p"], 1e-6),
    ("conjugate", update.mean, 1e-12),
]:
    print(f"Flat prior, {route:9}: mean {mean:.6f} (exact {exact:.6f})")
    assert abs(mean - exact) < tolerance
print(f"The posterior is worth {update.effective_size:g} flips")
assert update.effective_size == N + 2

# The information is N / (p (1 - p)), so Jeffreys' prior is Beta(1/2, 1/2).
for p in (0.1, 0.5, 0.8):
    information = jb.fisher(coin, {"p": p}, inputs={"flips": N}).matrix[0, 0]
    assert np.isclose(np.sqrt(information / N) / np.pi, stats.beta(0.5, 0.5).pdf(p))


# It gives the same posterior whether the parameter is p or the odds.
def coin_by_odds(odds, flips):
    return coin(odds / (1 + odds), flips)


in_p = flat.with_prior(jb.priors.jeffreys())
in_odds = jb.Model(coin_by_odds, {"odds": jb.Param(1.0, lower=0)}, jb.priors.jeffreys())

p = jb.integrate(in_p, s, inputs={"flips": N}).median()["p"]
odds = jb.integrate(in_odds, s, inputs={"flips": N}).median()["odds"]
exact = stats.beta(s + 0.5, N - s + 0.5).median()
print(f"Jeffreys: median {p:.6f}, or {odds / (1 + odds):.6f} by the odds (exact {exact:.6f})")
np.testing.assert_allclose([p, odds / (1 + odds)], exact, rtol=1e-5)

# One trial x gives Beta(x + 1/2, 3/2 - x).
for x in (0, 1):
    interval = jb.integrate(in_p, x, inputs={"flips": 1}).eti()["p"]
    print("One trial, x = {}: 95% equal tails [{:.6f}, {:.6f}]".format(x, *interval))
    np.testing.assert_allclose(interval, stats.beta(x + 0.5, 1.5 - x).interval(0.95), rtol=1e-4)
