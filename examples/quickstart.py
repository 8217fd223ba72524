"""Hubble's constant from his 1929 table, under the joint Jeffreys prior."""

import jax
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb

# Distances in Mpc and velocities in km/s (Hubble 1929).
r = np.array([0.032, 0.034, 0.214, 0.263, 0.275, 0.275, 0.45, 0.5, 0.5, 0.63, 0.8, 0.9,
              0.9, 0.9, 0.9, 1.0, 1.1, 1.1, 1.4, 1.7, 2.0, 2.0, 2.0, 2.0])  # fmt: skip
v = np.array([170, 290, -130, -70, -185, -220, 200, 290, 270, 200, 300, -30,
              650, 150, 500, 920, 450, 500, 500, 960, 500, 850, 800, 1090])  # fmt: skip


def hubble(H0, sigma, r):
    return dist.Normal(H0 * r, sigma)


model = jb.Model(hubble, {"H0": 100.0, "sigma": jb.Param(50.0, lower=0)}, jb.priors.jeffreys())

best = jb.fit_map(model, v, inputs={"r": r}).params
print(f"MAP: H0 = {best['H0']:.3f}, sigma = {best['sigma']:.3f}")
print(jb.sample(jax.random.key(0), model, v, inputs={"r": r}).summary())
