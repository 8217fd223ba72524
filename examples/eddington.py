"""Eddington bias: a source gives 4 counts, and faint sources outnumber bright ones."""

import jax
import numpy as np
import numpyro.distributions as dist

import jaxbayes as jb

counts = 4
euclidean = jb.priors.power_law(-2.5)


def source(flux):
    return dist.Poisson(flux)


model = jb.Model(source, {"flux": jb.Param(4.0, lower=0)}, euclidean)


def numbers(posterior):
    mean, mode, hpd, eti = posterior.mean(), posterior.mode(), posterior.hpd(), posterior.eti()
    return [mean["flux"], mode["flux"], *hpd["flux"], *eti["flux"]]


gamma = jb.conjugate.gamma_poisson(counts, euclidean)
routes = {
    "conjugate": ([gamma.mean, jb.mode(gamma), *jb.hpd(gamma), *jb.eti(gamma)], 1e-5),
    "integrate": (numbers(jb.integrate(model, counts)), 1e-4),
    "NUTS": (numbers(jb.sample(jax.random.key(0), model, counts, num_samples=10_000)), 0.2),
}

# The posterior is Gamma(5/2, 1).
exact = [2.5, 1.5, 0.148119, 5.595732, 0.415606, 6.416251]
line = "{:9}: mean {:.3f}, mode {:.3f}, 95% HPD [{:.3f}, {:.3f}], equal tails [{:.3f}, {:.3f}]"
print(line.format("exact", *exact))
for route, (answer, tolerance) in routes.items():
    print(line.format(route, *answer))
    np.testing.assert_allclose(answer, exact, rtol=0, atol=tolerance)
