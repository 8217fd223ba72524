"""Compile our own kernels, and keep the memory that their code takes within a bound.

JAX keeps thousands of programs for each function. Each takes a megabyte and some of the memory maps
that Linux allows a process, so a long loop over data of changing shapes would end in a crash.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxbayes.core.views import viewing_afresh

T = TypeVar("T")

MOST_PROGRAMS = 128
"""A kernel that holds this many programs drops them before it makes another."""


class _FullError(Exception):
    """Leaves a trace, since to clear the cache inside one would drop the new program too."""


def compiled(fn: Callable[..., T], *static_argnames: str, **options: Any) -> Callable[..., T]:
    """`jax.jit`, with XLA's `options`. A user's function goes in as a `Program`."""
    traces = itertools.count(1)

    @functools.wraps(fn)
    def counted(*args: Any, **kwargs: Any) -> T:
        if next(traces) % MOST_PROGRAMS == 0:
            raise _FullError
        with viewing_afresh():  # Our cached tables serve both precisions.
            return fn(*args, **kwargs)

    kernel: Any = jax.jit(
        counted, static_argnames=static_argnames, compiler_options=options or None
    )

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(_FullError):
            return kernel(*args, **kwargs)
        kernel.clear_cache()
        return kernel(*args, **kwargs)

    return call


def compiled_for(*static_argnames: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`compiled`, as a decorator, once for each value of these arguments."""
    return lambda fn: compiled(fn, *static_argnames)
