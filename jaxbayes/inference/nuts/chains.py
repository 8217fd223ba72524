"""Run numpyro's NUTS in whitened coordinates, u = centre + frame @ z, and adapt the frame."""

import concurrent.futures
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc import hmc
from numpyro.infer.hmc_util import dual_averaging
from numpyro.infer.util import ParamInfo

from jaxbayes.core import linalg
from jaxbayes.core.control import cond, fetch, flat_kernel, while_loop
from jaxbayes.core.mapping import cores, default_device, is_accelerator, map_rows
from jaxbayes.core.precision import Array, float_type, is_eager, working_precision, xp
from jaxbayes.inference.target import density_of_u
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "diverging")
_SHORTEST_BUFFER = 400
# The warm-up's windows, as fractions of it. The frame is estimated anew after each but the last.
_WINDOWS = np.array([0, 0.1, 0.3, 0.7, 1])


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


def run_chains(
    problem: Problem,
    here: Coordinates,
    key: Array,
    tuning: Tuning,
    warmup: Any,
    sampler: Sampler,
    advance: Callable[[int], Any],
) -> tuple[Array, Array]:
    """The draws of `u`, shaped (chain, draw, entry), and their `STATS` on a last axis."""
    size, kind = len(tuning.frame), tuning.frame.dtype
    # A short window joins the next. One that is longer than the buffer keeps its latest draws.
    ends = xp.hstack([xp.round(_WINDOWS * warmup), warmup + sampler.num_samples]).astype(np.int32)
    ends = xp.where((ends < 30) & (ends < warmup), 0, ends)

    def window(state: Any) -> Any:
        index, u, tuning, _ = state
        warming = xp.less(index, len(ends) - 2)
        u, log_steps, rows = run(key, u, tuning, ends[index], ends[index + 1], warming)
        count = xp.minimum(ends[index + 1] - ends[index], sampler.buffer)
        frame = cond(
            xp.less(index, len(ends) - 3) & (count >= 5),
            lambda: _refined(tuning.frame, rows[:, : count if is_eager() else None], count),
            lambda: tuning.frame,
        )
        return index + 1, u, tuning._replace(frame=frame, log_step=log_steps.mean()), rows

    u = xp.full((sampler.num_chains, size), np.nan, kind)
    rows = xp.zeros((sampler.num_chains, sampler.buffer, 2 * size + len(STATS)), kind)
    state = xp.argmax(ends > 0) - 1, u, tuning, rows
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        run = _runner(problem, here, sampler, advance, pool)
        rows = while_loop(lambda state: state[0] < len(ends) - 1, window, state)[3]
    return rows[:, : sampler.num_samples, :size], rows[:, : sampler.num_samples, 2 * size :]


def _refined(frame: Array, rows: Array, count: Array) -> Array:
    """The frame in which draws and gradients have the same covariance.

    For a normal posterior that is exact from a few draws, however little they have explored
    (Seyboldt, Carlson and Carpenter, on nutpie). The gradients are those in the present `z`.
    """
    u, gradients = rows[..., : len(frame)], rows[..., len(frame) : 2 * len(frame)]
    used = (xp.arange(u.shape[1]) < count)[:, None]
    total = count * len(u)

    def centred(x: Array) -> Array:
        x = xp.where(used, x, 0)
        return xp.where(used, x - x.sum((0, 1)) / total, 0).reshape(-1, x.shape[-1])

    z = centred(u) / frame if frame.ndim == 1 else centred(u) @ xp.linalg.inv(frame).T
    g = centred(gradients)
    scales = (linalg.row_norms(z.T) / linalg.row_norms(g.T)) ** 0.5
    scales = xp.where((scales > 0) & xp.isfinite(scales), scales, 1)
    if frame.ndim == 1:
        return (frame * scales).astype(frame.dtype)

    def covariance(x: Array) -> Array:
        # Directions that the draws haven't spanned keep their present scale.
        matrix = x.T @ x
        return matrix + xp.diag(xp.diagonal(matrix) * len(matrix) / total + 1e-30)

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = linalg.eigh(matrix)
        return (vectors * values**exponent) @ vectors.T

    spread, pull = covariance(z / scales), covariance(g * scales)
    root = power(pull, 0.5)
    refined = (frame * scales) @ power(pull, -0.5) @ power(root @ spread @ root, 0.25)
    return xp.where(xp.isfinite(refined).all(), refined, frame).astype(frame.dtype)


def _runner(
    problem: Problem, here: Coordinates, sampler: Sampler, advance: Callable[[int], Any], pool: Any
) -> Callable[..., tuple[Array, Array, Array]]:
    """A function that takes every chain from step `first` to `last`."""
    chains, kernel = np.arange(sampler.num_chains, dtype=np.int32), _kernel(sampler)
    groups = 1
    if is_eager() and not is_accelerator(default_device()):
        groups = max(n for n in range(1, cores() + 1) if sampler.num_chains % n == 0)
    bound = flat_kernel(kernel, (problem, here))
    kind, stride = float_type(), [60]

    def run(key: Array, u: Array, tuning: Tuning, first: Any, last: Any, warming: Any) -> Any:
        tuning = jax.tree.map(lambda x: xp.asarray(x, kind), tuning)
        averages = xp.zeros((len(chains), 3), kind) + tuning.log_step * np.array([1, 1, 0], kind)
        state = xp.concatenate([u, averages], axis=1)
        if not is_eager():
            state, rows = bound(key, chains, state, tuning, xp.stack([first, first, last, warming]))
            return state[:, :-3], state[:, -2], rows

        def group(part: slice, state: Array, span: Array) -> Any:
            with working_precision(kind):
                return fetch(bound(key, chains[part], state[part], tuning, span))

        # Short calls keep the bar moving and let Ctrl-C in. They don't change the draws.
        width = len(chains) // groups
        parts = [slice(start, start + width) for start in range(0, len(chains), width)]
        rows = np.zeros((len(chains), sampler.buffer, 2 * u.shape[1] + len(STATS)), kind)
        step = int(first)
        while step < last:
            offset, began = (step - int(first)) % sampler.buffer, time.perf_counter()
            stop = min(step + min(stride[0], sampler.buffer - offset), int(last))
            span = np.array([first, step, stop, warming], np.int32)
            others = [pool.submit(group, part, state, span) for part in parts[1:]]
            results = [group(parts[0], state, span), *(other.result() for other in others)]
            slots = slice(offset, offset + stop - step)
            state = np.concatenate([result[0] for result in results])
            for part, (_, new) in zip(parts, results, strict=True):
                rows[part, slots] = new[:, slots]
            pace = (time.perf_counter() - began) / (stop - step)
            stride[0] = int(np.clip(0.3 / pace, 16, sampler.buffer))
            advance((stop - step) * len(chains))
            step = stop
        return state[:, :-3], state[:, -2], rows

    return run


@functools.cache
def _kernel(sampler: Sampler) -> Callable[..., tuple[Array, Array]]:
    def nuts(
        fixed: Any, key: Array, chains: Array, states: Array, tuning: Tuning, span: Array
    ) -> tuple[Array, Array]:
        log_density = density_of_u(*fixed)
        key = jax.random.wrap_key_data(key)

        def one_chain(pair: tuple[Array, Array]) -> tuple[Array, Array]:
            chain_key = jax.random.fold_in(key, pair[0])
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
