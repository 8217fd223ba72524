"""Reading and judging the arguments of a conjugate update, in which each element has a status."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from jaxbayes.core.arguments import as_floats
from jaxbayes.core.compiling import deliver
from jaxbayes.core.precision import is_eager
from jaxbayes.core.status import Finding, Status, doubt, fault, report
from jaxbayes.inference.conjugacy.updates import Update

U = TypeVar("U", bound=Update)


class Given(NamedTuple):
    """The data, then the prior's parameters and their validity, as floats to work in."""

    values: list[Any]
    single: list[bool]

    def rounding(self, i: int, *, whole: bool = False) -> Any:
        """The spacing of value `i` where it has been through float32. Small counts are exact."""
        if not self.single[i]:
            return 0.0
        size = abs(self.values[i])
        if isinstance(size, jax.Array):
            spacing = jnp.spacing(jax.lax.stop_gradient(size).astype(np.float32))
        else:
            spacing = np.spacing(size.astype(np.float32))
        return spacing * (size > 2**24) if whole else spacing


def arguments(prior: Any, read: Callable[[Any], Any], **data: Any) -> tuple[Any, Given]:
    """Eager calls use NumPy: float64, and nothing to compile. Traced ones use `jax.numpy`."""
    xp = np if is_eager() else jnp
    given = {name: as_floats(value, name) for name, value in data.items()}
    shapes = {name: x.shape for name, x in given.items()}
    wrappers = dist.ExpandedDistribution | dist.Independent
    while isinstance(prior, wrappers) and not isinstance(prior, Update):
        shapes.setdefault("prior", prior.shape())
        prior = prior.base_dist
    numbers = [as_floats(x, "prior") for x in read(prior)]
    shapes.setdefault("prior", np.broadcast_shapes(*(x.shape for x in numbers)))
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        raise ValueError(f"The shapes of the arguments don't broadcast: {shapes}.") from None
    arrays = [*given.values(), *numbers]
    values = [xp.asarray(x, float) for x in arrays]
    values[0] = xp.broadcast_to(values[0], shape)
    single = [
        min(x.dtype.itemsize, v.dtype.itemsize) < 8 for x, v in zip(arrays, values, strict=True)
    ]
    return xp, Given(values, single)


class Check(NamedTuple):
    """A finding for each element. Its message is made for the first at which it holds."""

    status: Status
    found: Any
    message: str
    values: dict[str, Any]


def invalid(found: Any, message: str, **values: Any) -> Check:
    """Input with no meaning."""
    return Check(Status.INVALID_INPUT, found, message + "$where.", values)


def in_range(x: Any) -> Any:
    """Whether `x` is finite and not negative."""
    return (x >= 0) & (x < np.inf)


def not_counts(xp: Any, x: Any, name: str) -> Check:
    """Values that are negative, fractional or not finite."""
    whole = in_range(x) & (x == xp.floor(x))
    return invalid(~whole, f"{name} must be whole numbers from 0, not $x", x=x)


def improper(parameter: Any, amount: Any, name: str, end: str) -> Check:
    """A posterior `parameter` that the `amount` of data has not made positive."""
    message = (
        f"The posterior is improper$where: with $x {name}, its integral diverges towards {end}. "
        "It needs a proper prior, or more data."
    )
    return Check(Status.IMPROPER, parameter <= 0, message, {"x": amount})


def coarse(spacing: Any, uncertainty: Any, name: str) -> Check:
    """A value that float32 has rounded by too much."""
    message = (
        f"{name} is float32$where, which rounds it by over a tenth of the posterior's width. "
        "Pass float64, with x64 on if the call is traced."
    )
    return Check(Status.INACCURATE, spacing > uncertainty / 10, message, {})


def conclude(xp: Any, kind: type[U], fields: list[Any], checks: list[Check]) -> U:
    """The posterior, with each element's own status: that of the first check that it fails."""
    shape = xp.broadcast_shapes(*map(xp.shape, fields))
    status = xp.zeros(shape, np.int32)
    for check in reversed(checks):
        if xp is jnp or np.any(check.found):
            status = xp.where(check.found, np.int32(check.status), status)
    if xp is jnp:
        # A product, where `where` would give a failed element a gradient of zero.
        void = jnp.where((status == 0) | (status == Status.INACCURATE), 1, jnp.nan)
        return deliver(kind.of(*(x * void for x in fields), status), status, [])
    if status.any():
        report([_finding(check, shape) for check in checks if np.any(check.found)])
    return kind.of(*(np.broadcast_to(x, shape)[()] for x in (*fields, status)))


def _finding(check: Check, shape: tuple[int, ...]) -> Finding:
    first = np.unravel_index(np.argmax(np.broadcast_to(check.found, shape)), shape)
    where = f" (at index {', '.join(map(str, first))})" if shape else ""
    values = {name: np.broadcast_to(x, shape)[first] for name, x in check.values.items()}
    make = doubt if check.status == Status.INACCURATE else fault
    return make(check.status, True, check.message.replace("$where", where), **values)
