"""A simulated on/off catalogue, from counts to a table of detections and upper limits."""

import numpy as np
import numpyro.distributions as dist
from scipy import integrate, stats

import jaxbayes as jb

# One position in five has a source. `alpha` is the ratio of the on and off exposures.
rng, size = np.random.default_rng(0), 1000
signal = np.where(np.arange(size) % 5 == 0, rng.uniform(5, 40, size), 0)
background, alpha = rng.uniform(2, 30, size), rng.uniform(0.1, 0.5, size)
catalogue = {
    "on": rng.poisson(signal + alpha * background),
    "off": rng.poisson(background),
    "alpha": alpha,
}


def on_off(signal, background, alpha):
    return {"on": dist.Poisson(signal + alpha * background), "off": dist.Poisson(background)}


params = {"signal": jb.Param(1.0, lower=0), "background": jb.Param(5.0, lower=0)}
model = jb.Model(on_off, params, jb.priors.jeffreys())


def analyse(row):
    data = {"on": row["on"], "off": row["off"]}
    posterior = jb.integrate(model, data, inputs={"alpha": row["alpha"]})
    return posterior.hpd(np.array([0.95, 0.997]))["signal"], posterior.quantile(0.95)["signal"]


hpd, limit = jb.batch(analyse, catalogue)  # It would warn of any doubtful row.

# A detection's 99.7% HPD leaves out zero. It gets its 95% HPD, and the rest a 95% upper limit.
detected = hpd.lower[:, 1] > 0
lower, upper = np.where(detected, hpd.lower[:, 0], 0), np.where(detected, hpd.upper[:, 0], limit)

print("row   on  off  alpha  signal")
for i in range(11):
    answer = f"{lower[i]:.1f} to" if detected[i] else "under"
    counts = f"{catalogue['on'][i]:4} {catalogue['off'][i]:4}"
    print(f"{i:3} {counts}  {alpha[i]:5.2f}  {answer} {upper[i]:.1f}")
found, false = detected[signal > 0].sum(), detected[signal == 0].sum()
print(f"Detected: {found} of {np.sum(signal > 0)} sources, {false} of {np.sum(signal == 0)} blanks")


def mass_above(s, i):
    """By hand: the means of the two counts are independent gammas, cut to a positive signal."""
    on, off = (stats.gamma(catalogue[name][i] + 0.5) for name in ("on", "off"))
    return integrate.quad(lambda b: on.sf(s + alpha[i] * b) * off.pdf(b), 0, 100)[0]


for i in range(5):
    inside = (mass_above(lower[i], i) - mass_above(upper[i], i)) / mass_above(0, i)
    assert abs(inside - 0.95) < 1e-4
