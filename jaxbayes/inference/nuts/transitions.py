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
from jaxbayes.inference.target import density_of_u

STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging")
_SHORTEST_BUFFER = 400


class Tuning(NamedTuple):
    """What all chains share. `frame` is a matrix, or a vector that stands for a diagonal one."""

    frame: Array
    log_step: Array
    target: Array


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
def kernel(sampler: Sampler) -> Callable[..., tuple[Array, Array]]:
    """What advances some chains. Its `seed` holds a key's two words and the run's number."""

    def nuts(
        fixed: Any, seed: Array, chains: Array, states: Array, tuning: Tuning, span: Array
    ) -> tuple[Array, Array]:
        log_density = density_of_u(*fixed)
        key = jax.random.wrap_key_data(seed[:2], impl="threefry2x32")

        def one_chain(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            # Counted from the top, clear of the keys that a caller folds or splits from the same.
            chain_key = jax.random.fold_in(key, ~(seed[2] * sampler.num_chains + pair[0]))
            return _steps(log_density, chain_key, pair[1], tuning, span, sampler)

        return map_rows(one_chain, (chains, states))

    return nuts


def _steps(
    log_density: Callable[[Array], Array],
    key: Array,
    state: Array,
    tuning: Tuning,
    span: Array,
    sampler: Sampler,
) -> tuple[Array, Array]:
    """Advance one chain. `state` is its `u` (NaN to start it), then its step size's averages."""
    (first, start, stop, warming), frame = span, tuning.frame
    origin = jnp.zeros(len(frame), state.dtype)

    def potential_from(u: Array) -> Callable[[Array], Array]:
        # Each transition counts z from its own start, so that no state depends on the frame.
        return lambda z: -log_density(u + apply(frame, z))

    @jax.jit
    def evaluate(u: Array) -> tuple[Array, Array]:
        return jax.value_and_grad(potential_from(u))(origin)

    # Start about two sigma from the peak, or nearer if the density is zero out there.
    def closer(trial: Any) -> Any:
        u, shrink, *_ = trial
        u = jnp.where(jnp.isnan(state[0]), shrink * apply(frame, scatter), state[:-3])
        return u, jnp.where(shrink > 1e-3, shrink / 4, 0), *evaluate(u), shrink > 0

    def unusable(trial: Any) -> Array:
        _, _, energy, gradient, more = trial
        return more & ~jnp.isfinite(energy + gradient.sum())

    scatter = jax.random.uniform(key, origin.shape, state.dtype, -2, 2)
    trial = origin, jnp.ones((), state.dtype), jnp.full((), jnp.nan, state.dtype), origin, True
    u, _, energy, gradient, _ = lax.while_loop(unusable, closer, trial)

    init, transition = hmc(potential_fn_gen=potential_from)
    template = init(
        ParamInfo(origin, energy, gradient),
        0,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        trajectory_length=None,
        max_tree_depth=sampler.max_tree_depth,
        model_args=(u,),
        rng_key=key,
    )
    _, average = dual_averaging(t0=5, gamma=0.15)

    def step(index: Array, carry: Any) -> Any:
        u, energy, gradient, averages, rows = carry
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
        rows = lax.dynamic_update_index_in_dim(rows, row, (index - first) % len(rows), 0)
        return u, energy, gradient, jnp.where(warming, adapted, averages), rows

    rows = jnp.zeros((sampler.buffer, 2 * len(u) + len(STATS)), u.dtype)
    u, *_, averages, rows = lax.fori_loop(
        start, stop, step, (u, energy, gradient, state[-3:], rows)
    )
    return jnp.concatenate([u, averages]), rows
