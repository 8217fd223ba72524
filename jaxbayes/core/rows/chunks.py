"""Cut a table into chunks that fit the device, and keep the device busy with them.

Rows are vectorised in blocks of `width`, and a chunk is a loop over blocks. The loop's length is
data, so one compilation serves chunks, and tables, of any length.
"""

import concurrent.futures
import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxbayes.core import mapping
from jaxbayes.core.jaxprs import bytes_of, peak_bytes
from jaxbayes.core.mapping import cores
from jaxbayes.core.programs import Program

MAX_ROWS = 2**16
"""The most rows in one device's chunk, unless the caller asks an accelerator for more."""

SECONDS = 0.2
"""How long a chunk should take: long enough to hide its launch, short enough to interrupt."""

CACHE_BYTES = 2**19
BUFFER_BYTES = 2**21
DEVICE_BYTES = 2**32  # for a device that doesn't report its memory
DEVICE_SHARE = 0.25  # of its memory; vectorised loops hold their state twice, and XLA pads


@dataclasses.dataclass(frozen=True)
class Plan:
    """The sizes of a job, in rows on one device.

    Attributes:
        width: Rows that are vectorised together.
        capacity: Rows that a chunk's buffers hold.
        longest: The most rows in a chunk.
        devices: Those that share each chunk.
        workers: Chunks in flight at once.
    """

    width: int
    capacity: int
    longest: int
    devices: list[Any]
    workers: int


def plan_chunks(program: Program, rows: int, devices: list[Any], limit: int | None) -> Plan:
    """Size the chunks of a row's `program`, for `rows` rows a device, at most `limit` at once."""
    jaxpr = program.code.jaxpr
    cells = [*jaxpr.invars[len(program.constants) :], *jaxpr.outvars]
    row_bytes = 4 + sum(map(bytes_of, cells))
    local = next(device for device in devices if device.process_index == jax.process_index())
    if mapping.is_accelerator(local):
        memory = (local.memory_stats() or {}).get("bytes_limit", DEVICE_BYTES)
        working: float = row_bytes + peak_bytes(jaxpr)
        fitting = limit or _power_of_two(DEVICE_SHARE * memory / working, MAX_ROWS)
        width = min(fitting, _power_of_two(2 * rows - 1, math.inf))
        # A second worker prepares a chunk while the device runs one.
        return Plan(width, width, width, devices, 2 if len(devices) == 1 else 1)
    # On a CPU vectorising pays only for straight-line code whose values stay in the cache.
    working = math.inf if _branches(jaxpr) else row_bytes + peak_bytes(jaxpr)
    width = _power_of_two(CACHE_BYTES / working, 512)
    width = width if width >= 16 else 1
    capacity = max(width, _power_of_two(BUFFER_BYTES / row_bytes, MAX_ROWS))
    workers = cores() if len(devices) == 1 else 1
    return Plan(width, capacity, min(capacity, limit or capacity), devices, workers)


def run_chunks(
    run: Callable[[int, int], None], total: int, plan: Plan, advance: Callable[[int], object]
) -> None:
    """Call `run(start, count)`, and then `advance(count)`, on stretches that cover `total` rows.

    Each stretch's length follows the speed of the last. No more are queued than there are
    workers, so an interrupt waits only for those that have started.
    """

    def timed(start: int, count: int) -> tuple[int, float]:
        began = time.perf_counter()
        run(start, count)
        return count, _agreed(time.perf_counter() - began, plan.devices)

    block, longest = plan.width * len(plan.devices), plan.longest * len(plan.devices)
    start, length, speed = 0, float(block), 0.0
    slots = 1  # The first chunk goes alone, because it compiles.
    running: set[concurrent.futures.Future[tuple[int, float]]] = set()
    with concurrent.futures.ThreadPoolExecutor(plan.workers, "jaxbayes-batch") as pool:
        while running or start < total:
            while len(running) < slots and start < total:
                # Chunks shrink towards the end, so that the workers finish together.
                share = max((total - start) / plan.workers, speed * SECONDS / 100)
                blocks = math.ceil(min(length, share) / block)
                count = min(max(blocks, 1) * block, longest, total - start)
                running.add(pool.submit(timed, start, count))
                start += count
            done, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")
            for future in done:
                count, seconds = future.result()
                speed, slots = count / seconds, plan.workers
                # Growth is capped, because a few quick rows say little about the next.
                length = min(speed * SECONDS, 16 * count)
                advance(count)


def _agreed(seconds: float, devices: list[Any]) -> float:
    """Processes that share a mesh must cut the same chunks, so all go by one clock."""
    if len({device.process_index for device in devices}) == 1:
        return seconds
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return float(broadcast_one_to_all(np.float32(seconds)))


def _power_of_two(x: float, most: float) -> int:
    """The largest power of two up to `x` and `most`, and at least 1."""
    return 1 << int(max(min(x, most), 1)).bit_length() - 1


def _branches(jaxpr: Any) -> bool:
    """Whether rows may take different paths, or call out of the compiled code."""
    return bool(jaxpr.effects) or any(
        eqn.primitive.name in ("while", "cond", "pure_callback")
        or any(map(_branches, core.jaxprs_in_params(eqn.params)))
        for eqn in jaxpr.eqns
    )
