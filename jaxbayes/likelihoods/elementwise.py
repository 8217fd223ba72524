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
from jaxbayes.core.compiling import checked
from jaxbayes.core.densities.slicing import CHUNK
from jaxbayes.core.kernels import compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import float_type, is_eager, working_precision
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import static
from jaxbayes.likelihoods.rewriting import separate, with_safe_division


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Elementwise:
    """A function of x, as a program and its operands in each precision that it needs.

    The program takes x, and each operand, in `traced_shape`. Where it could be, a long batch's
    program is one of scalars, so that the batch can be taken apart with its operands.
    """

    programs: dict[str, tuple[Program, list[Any]]]
    traced_shape: tuple[int, ...] = static()

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape of the function's own parameters."""
        return jnp.broadcast_shapes(self.traced_shape, *map(jnp.shape, self._current()[1]))

    @property
    def divisible(self) -> bool:
        """Whether the program holds no array, so that only its operands have the batch's shape."""
        return not self.traced_shape and not any(map(jnp.ndim, self._current()[0].constants))

    def __call__(self, x: Any) -> Any:
        program, operands = self._current()
        if operands:
            return jnp.vectorize(program)(x, *operands).astype(float_type())
        return over_axes(jax.vmap(program), x, self.traced_shape).astype(float_type())

    def _current(self) -> tuple[Program, list[Any]]:
        return self.programs.get(float_type().name) or next(iter(self.programs.values()))


def over_axes(fn: Callable[[Any], Any], x: Any, batch: tuple[int, ...]) -> Any:
    """Apply a function of a stack of batches to an array that broadcasts with the batch."""
    own = [axis for axis in range(-len(batch), 0) if batch[axis] != 1]
    last = range(-len(own), 0)
    moved = jnp.moveaxis(jnp.broadcast_to(x, jnp.broadcast_shapes(jnp.shape(x), batch)), own, last)
    values = fn(moved.reshape(math.prod(moved.shape[: moved.ndim - len(own)]), *batch))
    return jnp.moveaxis(values.reshape(moved.shape), last, own)


def elementwise(fn: Callable[[Any], Any], name: str) -> Elementwise:
    """Trace the argument called `name`. Arrays that it closes over give it a batch shape."""
    if not callable(fn):
        raise TypeError(f"{name} must be a function of x, not {type(fn).__name__}.")
    shapes = []

    def call(x: Any) -> Any:
        value = jnp.asarray(fn(x), x.dtype)
        shapes.append(jnp.broadcast_shapes(value.shape, x.shape))
        if x.shape and shapes[-1] != x.shape:
            raise ValueError(
                f"{name} must act on each element of x, but it turns x of shape {x.shape} into "
                f"shape {shapes[-1]}."
            )
        return jnp.broadcast_to(value, shapes[-1])

    # A constant too large for float32 does no harm to the float64 program of an eager call.
    @np.errstate(over="ignore")
    def traced(shape: tuple[int, ...]) -> tuple[tuple[Program, list[Any]], tuple[int, ...]]:
        x = jax.ShapeDtypeStruct(shape, float_type())
        parts = separate(call, x) if math.prod(shape) > CHUNK else None
        scalar, operands = parts or (call, [])
        x = x if parts is None else jax.ShapeDtypeStruct((), x.dtype)
        arguments = [x, *(jax.ShapeDtypeStruct((), operand.dtype) for operand in operands)]
        scalar = with_safe_division(scalar) if x.dtype == np.float32 else scalar
        return (trace(scalar, *arguments), operands), x.shape

    try:
        program, shape = traced(())
        if shapes[0]:
            program, shape = traced(shapes[0])
        programs = {float_type().name: program}
        if is_eager() and float_type() != np.float64:
            with working_precision():
                programs["float64"] = traced(shapes[0])[0]
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise TypeError(
            f"JAX can't trace or differentiate {name}. Write it with jax.numpy, not NumPy, SciPy "
            "or math, and with jnp.where in place of `if`."
        ) from error
    return Elementwise(programs, shape)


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
