"""numpyro's NUTS in whitened coordinates: each transition moves `u` by frame @ z."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import Array
from jaxbayes.inference.nuts.keys import key_from
from jaxbayes.inference.target import density_of_u

STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging")
_SHORTEST_BUFFER = 400


class Tuning(NamedTuple):
    """What all chains share.

    Attributes:
        frame: A matrix, or a vector that stands for a diagonal one.
        target: The acceptance rate that the step size aims at.
        thinning: The transitions to each draw that is kept.
    """

    frame: Array
    log_step: Array
    target: Array
    thinning: Array


class Chain(NamedTuple):
    """Where a chain stands.

    Attributes:
        energy: Minus the log-density at `u`.
        gradient: The energy's gradient in `z`.
        averages: The log step size, its running mean, and the mean shortfall in acceptance.
    """

    u: Array
    energy: Array
    gradient: Array
    averages: Array


class Sampler(NamedTuple):
    """The parts of a run that are fixed when it is compiled."""

    num_chains: int
    num_samples: int
    max_tree_depth: int

    @property
    def buffer(self) -> int:
        return max(self.num_samples, _SHORTEST_BUFFER)


def apply(frame: Array, z: Array) -> Array:
    """frame @ z, over the last axis of `z`."""
    if frame.ndim == 1:
        return frame * z
    # A small product is quicker written out, where XLA can fuse it with its neighbours.
    return (frame * z[..., None, :]).sum(-1) if len(frame) <= 8 and z.ndim == 1 else z @ frame.T


@functools.cache
def kernel(sampler: Sampler) -> Callable[..., tuple[Chain, Array]]:
    """What advances some chains. Its `seed` holds a key's two words and the run's number."""

    def nuts(
        fixed: Any, seed: Array, numbers: Array, chains: Chain, tuning: Tuning, span: Array
    ) -> tuple[Chain, Array]:
        log_density = density_of_u(*fixed)
        key = key_from(seed[:2])

        def one_chain(pair: tuple[Array, Chain]) -> tuple[Chain, Array]:
            # Counted from the top, clear of the keys that a caller folds or splits from the same.
            chain_key = jax.random.fold_in(key, ~(seed[2] * sampler.num_chains + pair[0]))
            return _steps(log_density, chain_key, pair[1], tuning, span, sampler)

        return map_rows(one_chain, (numbers, chains))

    return nuts


def _steps(
    log_density: Callable[[Array], Array],
    key: Array,
    chain: Chain,
    tuning: Tuning,
    span: Array,
    sampler: Sampler,
) -> tuple[Chain, Array]:
    """Advance a chain. `span` holds its window's first step, where to start and stop, and whether
    to adapt. Each step leaves a row: `u`, the gradient and the `STATS`.
    """
    (first, start, stop, warming), frame = span, tuning.frame
    thinning = jnp.where(warming, 1, tuning.thinning)
    origin = jnp.zeros_like(chain.u)

    def potential_from(u: Array) -> Callable[[Array], Array]:
        # Each transition counts z from its own start, so that no state depends on the frame.
        return lambda z: -log_density(u + apply(frame, z))

    init, transition = hmc(potential_fn_gen=potential_from)
    template = init(
        ParamInfo(origin, chain.energy, chain.gradient),
        0,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=sampler.max_tree_depth,
        model_args=(chain.u,),
        rng_key=key,
    )
    _, average = dual_averaging(t0=5, gamma=0.15)

    def step(index: Array, carry: Any) -> Any:
        (u, energy, gradient, averages), rows = carry
        step_size = jnp.exp(averages[0])
        before = template._replace(
            potential_energy=energy,
            z_grad=gradient,
            adapt_state=template.adapt_state._replace(step_size=step_size),
            rng_key=jax.random.fold_in(key, index),
        )
        after = transition(before, model_args=(u,))
        u, energy, gradient = u + apply(frame, after.z), after.potential_energy, after.z_grad
        memory = *averages, index - first, tuning.log_step
        adapted = jnp.stack(average(tuning.target - after.accept_prob, memory)[:3])
        stats = [
            -energy,
            after.energy,
            after.accept_prob,
            step_size,
            after.num_steps,
            after.diverging,
        ]
        row = jnp.concatenate([u, gradient, jnp.array(stats, u.dtype)])
        rows = lax.dynamic_update_index_in_dim(
            rows, row, (index // thinning - first) % len(rows), 0
        )
        return Chain(u, energy, gradient, jnp.where(warming, adapted, averages)), rows

    rows = jnp.zeros((sampler.buffer, 2 * len(origin) + len(STATS)), origin.dtype)
    return lax.fori_loop(start * thinning, stop * thinning, step, (chain, rows))
