"""Run all chains through the windows of the warm-up, and then draw."""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbayes.core.control import cond, fetch, flat_kernel, while_loop
from jaxbayes.core.mapping import cores, default_device, is_accelerator
from jaxbayes.core.precision import Array, float_type, is_eager, working_precision, xp
from jaxbayes.inference.nuts import transitions
from jaxbayes.inference.nuts.transitions import STATS, Sampler, Tuning
from jaxbayes.inference.nuts.whitening import refined_frame
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

# The warm-up's windows, as fractions of it. The frame is estimated anew after each but the last.
_WINDOWS = np.array([0, 0.1, 0.3, 0.7, 1])


def run_chains(
    problem: Problem,
    here: Coordinates,
    seed: Array,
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
        u, log_steps, rows = run(seed, u, tuning, ends[index], ends[index + 1], warming)
        count = xp.minimum(ends[index + 1] - ends[index], sampler.buffer)
        frame = cond(
            xp.less(index, len(ends) - 3) & (count >= 5),
            lambda: refined_frame(tuning.frame, rows[:, : count if is_eager() else None], count),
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


def _runner(
    problem: Problem, here: Coordinates, sampler: Sampler, advance: Callable[[int], Any], pool: Any
) -> Callable[..., tuple[Array, Array, Array]]:
    """A function that takes every chain from step `first` to `last`."""
    chains, kernel = np.arange(sampler.num_chains, dtype=np.uint32), transitions.kernel(sampler)
    groups = 1
    if is_eager() and not is_accelerator(default_device()):
        groups = max(n for n in range(1, cores() + 1) if sampler.num_chains % n == 0)
    bound = flat_kernel(kernel, (problem, here))
    kind, stride = float_type(), [60]

    def run(seed: Array, u: Array, tuning: Tuning, first: Any, last: Any, warming: Any) -> Any:
        tuning = jax.tree.map(lambda x: xp.asarray(x, kind), tuning)
        averages = xp.zeros((len(chains), 3), kind) + tuning.log_step * np.array([1, 1, 0], kind)
        state = xp.concatenate([u, averages], axis=1)
        if not is_eager():
            span = xp.stack([first, first, last, warming])
            state, rows = bound(seed, chains, state, tuning, span)
            return state[:, :-3], state[:, -2], rows

        def group(part: slice, state: Array, span: Array) -> Any:
            with working_precision(kind):
                return fetch(bound(seed, chains[part], state[part], tuning, span))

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
