"""Write an algorithm once, and run it in NumPy when eager or in JAX when traced.

XLA takes seconds to compile a search or a bookkeeping loop that NumPy runs in a millisecond. So an
eager call compiles only the user's mathematics, and drives it from Python. That also skips the
branches that aren't taken, and lets Ctrl-C in.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbayes.core.kernels import MOST_PROGRAMS, compiled
from jaxbayes.core.mapping import map_rows
from jaxbayes.core.precision import is_eager
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import Finding, report
from jaxbayes.core.streamlining import hoist

T = TypeVar("T")


def while_loop(going: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    if not is_eager():
        return lax.while_loop(going, step, state)
    while going(state):
        state = step(state)
    return state


def cond(condition: Any, yes: Callable[[], T], no: Callable[[], T]) -> T:
    if not is_eager():
        return lax.cond(condition, yes, no)
    return yes() if condition else no()


def each(fn: Callable[[Any], T], xs: Any) -> T:
    """Apply `fn` to each row of an array, and stack the results."""
    if not is_eager():
        return map_rows(fn, xs)
    return jax.tree.map(lambda *rows: np.stack(rows), *map(fn, xs))


def choose(condition: Any, a: T, b: T) -> T:
    """One of two pytrees."""
    if is_eager():
        return a if condition else b
    return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)


def constant(tree: T) -> T:
    """`tree`, without derivatives."""
    return tree if is_eager() else lax.stop_gradient(tree)


def fetch(tree: T) -> T:
    """A kernel's result, as NumPy arrays when eager."""
    return jax.tree.map(np.asarray, tree) if is_eager() else tree


def staged(fn: Callable[..., T]) -> Callable[..., T]:
    """`fn` itself when eager. In a trace it is under `jit`, so that two calls trace it once."""
    kernel = compiled(fn)
    return functools.wraps(fn)(lambda *args: (fn if is_eager() else kernel)(*args))


def as_program(fn: Callable[..., T], *args: Any) -> T:
    """`fn(*args)` in JAX, compiled once for all functions that compute the same."""
    return fetch(_run(trace(fn, *args), *args)) if is_eager() else fn(*args)


_run = compiled(Program.__call__)


def stop_at_faults(findings: Sequence[Finding]) -> None:
    """Raise a fault now, in an eager call, rather than after work that it makes pointless."""
    if is_eager():
        report([finding for finding in findings if finding.fatal])


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _refusing(tree: Any, message: str) -> Any:
    return tree


@_refusing.defjvp
def _refuse(message: str, primals: Any, tangents: Any) -> Any:
    raise TypeError(message)


def refuse_derivative(tree: T, message: str) -> T:
    """`tree`, whose derivative is an error, where it would otherwise be a silent zero."""
    return tree if is_eager() else _refusing(tree, message)


def specialize(kernel: Callable[..., T], fixed: Any, *examples: Any) -> Callable[..., T]:
    """`kernel(fixed, *args)` as a function of `args`, for calling many times."""
    if not is_eager():
        return hoist(functools.partial(kernel, fixed), *examples)
    run = flat_kernel(kernel, fixed)
    return lambda *args: fetch(run(*args))


def flat_kernel(kernel: Callable[..., T], fixed: Any) -> Callable[..., T]:
    """The compiled `kernel(fixed, *args)`, with `fixed` flattened and placed once."""
    leaves, tree = jax.tree.flatten(fixed)
    if is_eager():
        # Small arrays are quicker to pass at each call than to place.
        leaves = [jax.device_put(x) if np.size(x) > 1000 else x for x in leaves]
    return functools.partial(_flat(kernel, tree), leaves)


@functools.lru_cache(maxsize=MOST_PROGRAMS)
def _flat(kernel: Callable[..., T], tree: Any) -> Callable[..., T]:
    """Compares the structure of `fixed` once, where `jit` would at each call."""

    @functools.wraps(kernel)
    def run(leaves: list[Any], *args: Any) -> T:
        return kernel(jax.tree.unflatten(tree, leaves), *args)

    del run.__wrapped__
    return compiled(run)
