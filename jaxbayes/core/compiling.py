"""Turn a kernel's findings into errors, warnings or a status."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from jaxbayes.core.kernels import compiled
from jaxbayes.core.precision import is_eager, to_caller
from jaxbayes.core.status import Finding, conclude, report
from jaxbayes.core.views import fresh_views

T = TypeVar("T")

STATUS_TAG = "jaxbayes.status"
"""Marks each status in a traced program, so that `batch` finds those that aren't returned."""
SUMMARY_TAG = "jaxbayes.status_of_summary"
"""The same for a summary, which counts only if it is used: `hpd()` gives every parameter's."""


def checked(
    *static_argnames: str, on_host: bool = False
) -> Callable[[Callable[..., tuple[T, Sequence[Finding]]]], Callable[..., T]]:
    """Compile a kernel that returns `(result, findings)` into a function that returns the result.

    Called eagerly, the function raises on a fault and warns of a doubt. Traced, it gives NaN for a
    fault. Call it inside `working_precision`. With `on_host`, an eager call runs the kernel as
    plain Python: see `core.control`.
    """

    def decorate(kernel: Callable[..., tuple[T, Sequence[Finding]]]) -> Callable[..., T]:
        @functools.wraps(kernel)
        def concluded(*args: Any, **kwargs: Any) -> tuple[T, Any, Sequence[Finding]]:
            result, findings = kernel(*args, **kwargs)
            return *conclude(result, findings), findings

        run = compiled(concluded, *static_argnames)

        @functools.wraps(kernel)
        def call(*args: Any, **kwargs: Any) -> T:
            args = fresh_views(args)
            return deliver(*(concluded if on_host and is_eager() else run)(*args, **kwargs))

        return call

    return decorate


def deliver(result: T, status: Any, findings: Sequence[Finding], tag: str = STATUS_TAG) -> T:
    """Hand a concluded result to the caller."""
    if not is_eager():
        # `grad` prunes a tag that nothing reads. XLA drops this `select` again.
        tagged = jnp.any(checkpoint_name(status, tag))
        return jax.tree.map(lambda x: jax.lax.select(tagged, x, x), result)
    if int(status):
        report(findings)
    return to_caller(result)
