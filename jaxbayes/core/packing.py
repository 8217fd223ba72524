"""numpyro's distributions, constraints and transforms as faithful pytrees.

numpyro's own flattening keeps some arrays as structure, drops attributes that a subclass doesn't
declare, and carries its validation setting along. `pack` reads the object's attributes instead.
"""

import dataclasses
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import Transform

from jaxbayes.core.precision import float_type
from jaxbayes.core.status import static

_OBJECTS = (Distribution, constraints.Constraint, Transform)
_NUMBERS = (jax.Array, np.ndarray, np.number, float)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """An object's numbers, and the recipe that rebuilds it around them."""

    numbers: list[Any]
    recipe: Any = static()

    def unpack(self) -> Any:
        """A fresh object, with validation off and its floats in the precision in force."""
        return _build(self.recipe, [_promote(x) for x in self.numbers])

    def replace(self, changed: dict[int, Any]) -> "Packed":
        """The same, with other numbers at these positions."""
        return Packed([changed.get(i, x) for i, x in enumerate(self.numbers)], self.recipe)

    def view(self) -> Any:
        """The object around its leaves as they are, to read tangents or flags by attribute."""
        return _build(self.recipe, self.numbers)


def pack(obj: Any) -> Packed:
    """Split a numpyro object, or a pytree that holds some, into numbers and structure."""
    numbers: list[Any] = []

    def describe(x: Any, numeric: bool = False) -> tuple[Any, ...]:
        if isinstance(x, _NUMBERS) or (numeric and type(x) is int):
            numbers.append(x.view() if type(x) is np.ndarray else x)  # see core.views
            return "number", len(numbers) - 1
        if isinstance(x, constraints._SingletonConstraint):
            return "singleton", type(x)
        if isinstance(x, _OBJECTS):
            # Integers are shapes and counts of axes, except where numpyro lists them as arguments.
            arguments = {*getattr(x, "arg_constraints", ()), "lower_bound", "upper_bound"}
            fields = {k: v for k, v in sorted(vars(x).items()) if k != "_validate_args"}
            for name, constraint in getattr(x, "arg_constraints", {}).items():
                if _is_whole(fields.get(name)) and _is_continuous(constraint):
                    fields[name] = 1.0 * fields[name]
            return "object", type(x), *((k, describe(v, k in arguments)) for k, v in fields.items())
        if jax.tree_util.all_leaves([x]):
            return "constant", None if isinstance(x, weakref.ref) else x
        children, tree = jax.tree.flatten(x, is_leaf=lambda child: child is not x)
        return "tree", tree, *map(describe, children)

    return Packed(numbers, describe(obj))


def _is_whole(x: Any) -> bool:
    return type(x) is int or (isinstance(x, _NUMBERS) and np.dtype(jnp.result_type(x)).kind in "iu")


def _is_continuous(constraint: Any) -> bool:
    try:
        return not constraint.is_discrete
    except NotImplementedError:  # A dependent constraint need not say.
        return False


def _build(recipe: Any, numbers: list[Any]) -> Any:
    kind, head, *parts = recipe
    if kind == "number":
        return numbers[head]
    if kind == "constant":
        return head
    if kind == "singleton":
        return head()
    if kind == "tree":
        return jax.tree.unflatten(head, [_build(part, numbers) for part in parts])
    obj = object.__new__(head)
    vars(obj).update({key: _build(part, numbers) for key, part in parts}, _validate_args=False)
    return obj


def _promote(x: Any) -> Any:
    floating = jnp.issubdtype(jnp.result_type(x), jnp.floating)
    return jnp.asarray(x, float_type()) if floating else jnp.asarray(x)
