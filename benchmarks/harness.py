"""Time jaxbayes beside a peer, after checking that the two agree.

A benchmark module's public functions whose names start with `bench_` each yield `Result`s.
"""

import dataclasses
import os
import pathlib
import statistics
import threading
import time

import jax
import numpy as np


@dataclasses.dataclass
class Result:
    """Seconds for the same work. `target` is the least ratio of the peer's time to ours."""

    work: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None
    first: float | None = None
    megabytes: float | None = None

    @property
    def ratio(self):
        return self.peer / self.ours


def timed(fn):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = jax.block_until_ready(fn())
    return time.perf_counter() - start, result


def medians(*fns, seconds=0.5):
    """Median times of warm calls, interleaved so that noise falls on all alike."""
    times = [[] for _ in fns]
    while len(times[0]) < 3 or sum(map(sum, times)) < seconds:
        for fn, record in zip(fns, times, strict=True):
            record.append(timed(fn)[0])
    return [statistics.median(record) for record in times]


def resident_megabytes():
    """The process's resident memory (Linux; None elsewhere)."""
    statm = pathlib.Path("/proc/self/statm")
    if not statm.exists():
        return None
    return int(statm.read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def peak_megabytes(fn):
    """How far one call raises the process's resident memory, where that is known."""
    if resident_megabytes() is None:
        return None
    readings, done = [resident_megabytes()], threading.Event()

    def watch():
        while not done.wait(0.001):
            readings.append(resident_megabytes())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        timed(fn)
    finally:
        done.set()
        watcher.join()
    return max(readings) - readings[0]


def close(rtol=1e-6, atol=0.0):
    """A check that two results hold the same numbers, leaf by leaf."""

    def check(*results):
        flat = [np.concatenate([np.ravel(x) for x in jax.tree.leaves(r)]) for r in results]
        np.testing.assert_allclose(*flat, rtol=rtol, atol=atol)

    return check


def race(work, ours, peer_name, peer, *, agree=None, target=None, peer_share=1.0):
    """Time two functions of no arguments. The peer may do only `peer_share` of the work."""
    first, result = timed(ours)
    (agree or close())(result, timed(peer)[1])
    megabytes = peak_megabytes(ours)
    our_time, peer_time = medians(ours, peer)
    return Result(work, our_time, peer_name, peer_time / peer_share, target, first, megabytes)


def geometric_mean(work, results, *, target=None):
    """One result that stands for a grid of them."""
    ours = statistics.geometric_mean(r.ours for r in results)
    peer = statistics.geometric_mean(r.peer for r in results)
    return Result(work, ours, results[0].peer_name, peer, target)
