"""A user's function of one scalar, held as data, and what the distributions built on one share."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from jaxbayes.core.arguments import as_floats, is_traced
from jaxbayes.core.compiling import checked, compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type, is_eager, working_precision
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import static


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Elementwise:
    """A function of x whose own parameters have `shape`, traced in each precision that it needs."""

    programs: dict[str, Program]
    shape: tuple[int, ...] = static()

    def __call__(self, x: Any) -> Any:
        program = self.programs.get(float_type().name) or next(iter(self.programs.values()))
        shape = jnp.broadcast_shapes(x.shape, self.shape)
        own = [axis for axis in range(-len(self.shape), 0) if self.shape[axis] > 1]
        last = range(-len(own), 0)
        moved = jnp.moveaxis(jnp.broadcast_to(x, shape), own, last)
        if shape == self.shape:
            return program(jnp.broadcast_to(x, shape)).astype(float_type())
        count = math.prod(moved.shape[: moved.ndim - len(own)])
        values = jax.vmap(program)(moved.reshape(count, *self.shape))
        return jnp.moveaxis(values.reshape(moved.shape), last, own).astype(float_type())


def elementwise(fn: Callable[[Any], Any], name: str) -> Elementwise:
    """Trace the argument called `name`. Arrays that it closes over give it a batch shape."""
    if not callable(fn):
        raise TypeError(f"{name} must be a function of x, not {type(fn).__name__}.")
    shapes = []

    def call(x: Any) -> Any:
        value = jnp.asarray(fn(x), x.dtype)
        shapes.append(jnp.broadcast_shapes(value.shape, x.shape))
        return jnp.broadcast_to(value, shapes[-1])

    def program(shape: tuple[int, ...]) -> Program:
        try:
            return trace(call, jax.ShapeDtypeStruct(shape, float_type()))
        except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
            raise TypeError(
                f"JAX can't trace {name}. Write it with jax.numpy, not NumPy, SciPy or math, and "
                "with jnp.where in place of `if`."
            ) from error

    programs = {float_type().name: program(())}
    if shapes[0]:
        programs[float_type().name] = program(shapes[0])
    if shapes[-1] != shapes[0]:
        raise ValueError(
            f"{name} must act on each element of x, but it turns x of shape {shapes[0]} into shape "
            f"{shapes[-1]}."
        )
    if is_eager() and float_type() != np.float64:
        with working_precision():
            programs["float64"] = program(shapes[0])
    return Elementwise(programs, shapes[0])


def as_limit(value: Any, name: str, infinity: float | None = None) -> Any:
    """A bound or hint as floats. One that is absent, or is `infinity` throughout, is None."""
    if value is None:
        return None
    value = as_floats(value, name)
    if is_traced(value):
        return value
    if np.isnan(value).any():
        raise ValueError(f"{name} must not be NaN.")
    return None if infinity is not None and np.all(np.asarray(value) == infinity) else value


def check_order(lower: Any, upper: Any, *, closed: bool = False) -> None:
    """Require `lower` below `upper`, where both are known."""
    if any(end is None or is_traced(end) for end in (lower, upper)):
        return
    if not np.all((np.less_equal if closed else np.less)(np.asarray(lower), np.asarray(upper))):
        raise ValueError(f"lower must lie below upper, but they are {lower} and {upper}.")


def batch_shape(**parts: Any) -> tuple[int, ...]:
    """The shape to which the named shapes and arrays broadcast."""
    shapes = {k: v if isinstance(v, tuple) else np.shape(v) for k, v in parts.items()}
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise ValueError(f"These shapes don't broadcast together: {listed}.") from None


def ends(lower: Any, upper: Any) -> tuple[Any, Any]:
    """Both bounds, infinite where absent."""
    return -np.inf if lower is None else lower, np.inf if upper is None else upper


def support_between(lower: Any, upper: Any, discrete: bool = False) -> constraints.Constraint:
    """The closed interval between two bounds, either of which may be None."""
    if discrete:
        if upper is None and lower is not None:
            return constraints.integer_greater_than(lower)
        return constraints.integer_interval(*ends(lower, upper))
    if upper is None:
        return constraints.real if lower is None else constraints.greater_than_eq(lower)
    return constraints.less_than_eq(upper) if lower is None else constraints.interval(lower, upper)


def method(*static_argnames: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a distribution's method. Called eagerly, it works in float64 and reports findings.

    Traced, it has no status: a sampler's trial points are no fault of the result.
    """

    def decorate(fn: Callable[..., Any]) -> Callable[..., Any]:
        def plain(packed: Packed, *args: Any, **options: Any) -> Any:
            return fn(packed.unpack(), *args, **options)

        def with_findings(packed: Packed, *args: Any, **options: Any) -> Any:
            return plain(packed, *args, **options), packed.unpack().findings()

        traced, eager = compiled(plain, *static_argnames), checked(*static_argnames)(with_findings)

        @functools.wraps(fn)
        def call(self: Any, *args: Any, **options: Any) -> Any:
            with working_precision():
                return (eager if is_eager() else traced)(pack(self), *args, **options)

        return call

    return decorate
