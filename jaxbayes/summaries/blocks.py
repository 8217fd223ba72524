"""The NumPy route of the runner: cache-sized blocks of rows, shared among threads."""

import collections
import concurrent.futures
import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbayes.core import mapping

_BLOCK = 2**21
"""Bytes in a block: few enough to stay in cache, and enough to hide Python's overhead."""

_SMALLEST_BLOCK = 2**20

_IN_FLIGHT = 2**23
"""The most draws that the threads hold between them, unless one set alone is more."""

_TILE = 256
_worker = threading.local()


def threads() -> int:
    """How many threads the caller may start: one, if it is itself among ours."""
    if getattr(_worker, "busy", False):
        return 1
    # Beyond this, threads mostly wait for the interpreter's lock.
    return min(mapping.cores(), 16)


@functools.cache
def keep_freed_memory() -> None:
    """Until glibc has seen a large array freed, each block's temporaries fault in fresh pages."""
    np.empty(2**25 - 2**16, np.uint8)


def on_threads(fn: Callable[[Any], Any], items: Sequence[Any], limit: int = 16) -> list[Any]:
    """`[fn(item) for item in items]`. The threads end with the call, so a fork inherits none."""
    count = min(len(items), limit, threads())
    if count < 2:
        return [fn(item) for item in items]

    results: list[Any] = [None] * len(items)
    waiting = collections.deque(enumerate(items))

    # The caller works too, and nobody waits on a queue: waking a thread costs as much as a block.
    @np.errstate(all="ignore")
    def work() -> None:
        _worker.busy = True
        try:
            for index, item in _drain(waiting):
                results[index] = fn(item)
        finally:
            _worker.busy = False
            waiting.clear()

    with concurrent.futures.ThreadPoolExecutor(count - 1) as pool:
        helpers = [pool.submit(work) for _ in range(count - 1)]
        work()
        for helper in helpers:
            helper.result()
    return results


def _drain(queue: collections.deque[Any]) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        while True:
            yield queue.popleft()


@np.errstate(all="ignore")
def in_blocks(
    statistic: Callable[..., Any], arrays: Sequence[Any], axes: tuple[int, ...], grid: int
) -> Any:
    """Apply `statistic` to blocks of the sets along `axes`. No input is ever copied whole."""
    ndim = arrays[0].ndim
    kept = ndim - len(axes)
    order = [*(i for i in range(ndim) if i not in axes), *axes]
    views = [None if x is None else x.transpose(order) for x in arrays]
    given = [x for x in views if x is not None]
    sets = given[0].shape[:kept]
    if any(x.shape[:kept] != sets for x in given):
        sets = np.broadcast_shapes(*(x.shape[:kept] for x in given))
    rows, length = math.prod(sets), max(grid, *(math.prod(x.shape[kept:]) for x in given))
    readers = [None if x is None else _reader(x, sets) for x in views]
    row_bytes = max(length, 1) * max(given[0].itemsize, 4)

    def block(start: int, step: int) -> Any:
        stop = min(start + step, rows)
        return statistic(*(read and read(start, stop) for read in readers))

    if rows <= 1 or rows * row_bytes <= _SMALLEST_BLOCK:
        return jax.tree.map(lambda y: y[:rows].reshape(sets + y.shape[1:])[()], block(0, rows))
    # Many threads take smaller blocks, so that together they hold a small part of the input.
    size = min(max(rows * row_bytes // (8 * threads()), _SMALLEST_BLOCK), _BLOCK)
    step = max(1, size // row_bytes)
    parts = on_threads(lambda start: block(start, step), range(0, rows, step), _IN_FLIGHT // length)
    return jax.tree.map(lambda *ys: np.concatenate(ys).reshape(sets + ys[0].shape[1:]), *parts)


def _reader(x: np.ndarray, sets: tuple[int, ...]) -> Callable[[int, int], np.ndarray]:
    """A function that gives a range of the sets as rows. Only a private copy is writeable."""
    x.flags.writeable = False
    draws = x.shape[len(sets) :]
    length = math.prod(draws)
    if not math.prod(sets):
        # A stand-in shows the shapes of the results, so no statistic need handle zero rows.
        return lambda start, stop: np.ones((1, length), x.dtype.newbyteorder("="))
    if x.shape[: len(sets)] != sets:
        x = np.broadcast_to(x, sets + draws)
    try:
        flat = x.reshape((-1, *draws), copy=False)
    except ValueError:
        return lambda a, b: _packed(x[np.unravel_index(np.arange(a, b), sets)].reshape(-1, length))
    return lambda a, b: _packed(flat[a:b].reshape(-1, length))


def _packed(block: np.ndarray) -> np.ndarray:
    rows, length = block.shape
    if block.dtype.isnative and (rows == 1 or length == 1 or block.strides[1] == block.itemsize):
        return block
    packed = np.empty(block.shape, block.dtype.newbyteorder("="))
    # A transposition in tiles reads each cache line once.
    tile = max(_TILE, 2**13 // rows)
    for start in range(0, length, tile):
        packed[:, start : start + tile] = block[:, start : start + tile]
    return packed
