"""Run all chains through the windows of the warm-up, and then draw."""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxbayes.core.control import cond, each, fetch, flat_kernel, while_loop
from jaxbayes.core.mapping import cores, default_device, is_accelerator
from jaxbayes.core.precision import Array, float_type, is_eager, working_precision, xp
from jaxbayes.inference.nuts import transitions
from jaxbayes.inference.nuts.transitions import STATS, Chain, Sampler, Tuning
from jaxbayes.inference.nuts.whitening import refined_frame, regraded
from jaxbayes.inference.target import loss_of
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

# The warm-up's windows, as fractions of it. The frame is estimated anew after each but the last.
_WINDOWS = 0, 0.1, 0.3, 0.7, 1
_SHORTEST_WINDOW = 30
_FIRST_STRIDE, _CALL_SECONDS = 60, 0.3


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
    ends = xp.round(np.array(_WINDOWS) * warmup)
    ends = xp.append(ends, warmup + sampler.num_samples).astype(np.int32)
    ends = xp.where((ends < _SHORTEST_WINDOW) & (ends < warmup), 0, ends)

    def window(state: Any) -> Any:
        index, chains, tuning, _ = state
        averages = xp.zeros_like(chains.averages) + tuning.log_step * np.array([1, 1, 0], kind)
        warming, chains = xp.less(index, len(ends) - 2), chains._replace(averages=averages)
        chains, rows = run(seed, chains, tuning, ends[index], ends[index + 1], warming)
        count = xp.minimum(ends[index + 1] - ends[index], sampler.buffer)

        def reframe() -> tuple[Array, Array]:
            frame = refined_frame(tuning.frame, rows[:, : count if is_eager() else None], count)
            return frame, regraded(chains.gradient, tuning.frame, frame)

        adapting = xp.less(index, len(ends) - 3) & (count >= 5)
        frame, gradient = cond(adapting, reframe, lambda: (tuning.frame, chains.gradient))
        tuning = tuning._replace(frame=frame, log_step=chains.averages[:, 1].mean())
        return index + 1, chains._replace(gradient=gradient), tuning, rows

    chains = _scattered(problem, here, seed, tuning.frame, sampler.num_chains)
    rows = xp.zeros((sampler.num_chains, sampler.buffer, 2 * size + len(STATS)), kind)
    state = xp.argmax(ends > 0) - 1, chains, tuning, rows
    with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
        run = _runner(problem, here, sampler, advance, pool)
        rows = while_loop(lambda state: state[0] < len(ends) - 1, window, state)[3]
    return rows[:, : sampler.num_samples, :size], rows[:, : sampler.num_samples, 2 * size :]


def _scattered(problem: Problem, here: Coordinates, seed: Array, frame: Array, count: int) -> Chain:
    """Chains that start up to two sigma from the peak, or nearer if the density is zero there."""
    loss, kind = loss_of(problem, here), frame.dtype
    # A fixed scatter that the seed rotates, since JAX's generator would take a compilation.
    turn = (xp.sum(seed, keepdims=True, dtype=np.uint32) * np.uint32(0x9E3779B1)) / 2.0**32
    z = 4 * ((np.random.default_rng(0).random((count, len(frame))) + turn) % 1) - 2

    def start(offset: Array) -> Chain:
        def closer(trial: Any) -> Any:
            shrink = xp.where(trial[0] > 1e-3, trial[0] / 4, 0).astype(kind)
            return shrink, *loss(shrink * offset, here.axes.anchor, 1)

        first = xp.asarray(4, kind), xp.asarray(np.inf, kind), 0 * offset
        shrink, energy, slope = while_loop(lambda t: (t[0] > 0) & xp.isinf(t[1]), closer, first)
        return Chain(shrink * offset, energy, transitions.apply(frame.T, slope), xp.zeros(3, kind))

    return each(start, transitions.apply(frame, z.astype(kind)))


def _runner(
    problem: Problem, here: Coordinates, sampler: Sampler, advance: Callable[[int], Any], pool: Any
) -> Callable[..., tuple[Chain, Array]]:
    """A function that takes every chain from step `first` to `last`."""
    numbers = np.arange(sampler.num_chains, dtype=np.uint32)
    threads = 1 if is_accelerator(default_device()) else cores()
    # Groups of one size share one compilation.
    width = 1 if len(numbers) % threads else len(numbers) // threads
    parts = [slice(start, start + width) for start in range(0, sampler.num_chains, width)]
    kernel = flat_kernel(transitions.kernel(sampler), (problem, here))
    kind, stride = float_type(), _FIRST_STRIDE

    def run(seed: Array, chains: Chain, tuning: Tuning, first: Any, last: Any, warming: Any) -> Any:
        nonlocal stride
        if not is_eager():
            return kernel(seed, numbers, chains, tuning, xp.stack([first, first, last, warming]))

        def group(part: slice, chains: Chain, span: Array) -> Any:
            with working_precision(kind):
                some = Chain(*(x[part] for x in chains))
                return fetch(kernel(seed, numbers[part], some, tuning, span))

        # Short calls keep the bar moving and let Ctrl-C in. They don't change the draws.
        rows = np.zeros((len(numbers), sampler.buffer, 2 * chains.u.shape[1] + len(STATS)), kind)
        step = int(first)
        while step < last:
            offset, began = (step - int(first)) % sampler.buffer, time.perf_counter()
            stop = min(step + min(stride, sampler.buffer - offset), int(last))
            span = np.array([first, step, stop, warming], np.int32)
            others = [pool.submit(group, part, chains, span) for part in parts[1:]]
            results = [group(parts[0], chains, span), *(other.result() for other in others)]
            chains = jax.tree.map(lambda *x: np.concatenate(x), *(ended for ended, _ in results))
            slots = slice(offset, offset + stop - step)
            for part, (_, new) in zip(parts, results, strict=True):
                rows[part, slots] = new[:, slots]
            pace = (time.perf_counter() - began) / (stop - step)
            stride = int(np.clip(_CALL_SECONDS / pace, 16, sampler.buffer))
            advance((stop - step) * len(numbers))
            step = stop
        return chains, rows

    return run
