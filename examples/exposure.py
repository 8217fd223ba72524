"""Split an exposure between source and background to minimise the Cramér-Rao bound."""

import jax
import numpy as np
import numpyro.distributions as dist
import optax

import jaxbayes as jb

rates = {"signal": 8.0, "background": 2.0}  # counts an hour
hours = 10.0


def on_off(signal, background, share):
    return {
        "on": dist.Poisson(share * hours * (signal + background)),
        "off": dist.Poisson((1 - share) * hours * background),
    }


def error(share):
    return jb.fisher(on_off, rates, inputs={"share": share}).std()["signal"]


optimizer = optax.sgd(1.0, momentum=0.5)


@jax.jit
def step(logit, state):
    gradient = jax.grad(lambda logit: error(jax.nn.sigmoid(logit)))(logit)
    update, state = optimizer.update(gradient, state)
    return optax.apply_updates(logit, update), state


logit = np.float32(0)
state = optimizer.init(logit)
for _ in range(100):
    logit, state = step(logit, state)
best = float(jax.nn.sigmoid(logit))

# By hand, each time goes as the square root of its count rate.
on, off = np.sqrt([rates["signal"] + rates["background"], rates["background"]])
print(f"Spend {best:.4f} of the time on the source (exact {on / (on + off):.4f})")
print(f"The error of the signal is then {error(best):.4f}, and {error(0.5):.4f} at an even split")
np.testing.assert_allclose([best, error(best)], [on / (on + off), (on + off) / hours**0.5], 1e-4)
