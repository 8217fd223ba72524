"""Compile our own kernels, and keep the memory that their code takes within a bound.

JAX keeps thousands of programs for each function. Each takes a megabyte and some of the memory maps
that Linux allows a process, so a long loop over data of changing shapes would end in a crash.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax

from jaxbayes.core.views import viewing_afresh

T = TypeVar("T")

MOST_PROGRAMS = 1000
"""When the kernels have been traced this often, they drop all their programs."""

_kernels: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_traces = itertools.count(1)


def compiled(fn: Callable[..., T], *static_argnames: str, **options: Any) -> Callable[..., T]:
    """`jax.jit`, with XLA's `options`. A user's function goes in as a `Program`."""

    @functools.wraps(fn)
    def counted(*args: Any, **kwargs: Any) -> T:
        if next(_traces) % MOST_PROGRAMS == 0:
            for reference in _kernels.valuerefs():
                if (other := reference()) is not None:
                    other.clear_cache()
        with viewing_afresh():  # Our cached tables serve both precisions.
            return fn(*args, **kwargs)

    kernel = jax.jit(counted, static_argnames=static_argnames, compiler_options=options or None)
    _kernels[id(kernel)] = kernel
    return kernel


def compiled_for(*static_argnames: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """`compiled`, as a decorator, once for each value of these arguments."""
    return lambda fn: compiled(fn, *static_argnames)
