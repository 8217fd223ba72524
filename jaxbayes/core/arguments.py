"""Checks and conversions of what users pass in. Each error names the argument."""

import operator
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def as_masked(value: Any, name: str) -> tuple[Any, np.ndarray | None]:
    """Return `value` as an array, and where its entries are present (None if it has no mask).

    JAX arrays stay as they are. Lists, pandas columns, big-endian and masked arrays become NumPy
    arrays in native byte order, with their precision kept.
    """
    if isinstance(value, jax.Array):
        return value, None
    if isinstance(value, list | tuple) and any(map(is_traced, jax.tree.leaves(value))):
        return jnp.asarray(value), None
    if str(getattr(value, "unit", None) or ""):
        raise TypeError(
            f"{name} has the unit {value.unit}, which would be lost. Pass plain numbers in the "
            "unit that you mean, as in `quantity.to_value(unit)`."
        )
    try:
        array = np.asarray(value)
        if array.dtype == object and value is not None:
            array = np.asarray(value, float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, not {type(value).__name__} ({array.dtype})."
        )
    array = array.astype(array.dtype.newbyteorder("="), copy=False).view()  # see core.views
    return array, ~np.ma.getmaskarray(value) if np.ma.isMaskedArray(value) else None


def as_array(value: Any, name: str) -> Any:
    """Like `as_masked`, where a masked entry would have no meaning."""
    array, present = as_masked(value, name)
    if present is not None and not present.all():
        raise ValueError(f"{name} has masked entries. Fill them with `array.filled(value)`.")
    return array


def as_floats(value: Any, name: str) -> Any:
    """Like `as_array`, with integers and booleans as floats."""
    array = as_array(value, name)
    return array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)


def is_traced(value: Any) -> bool:
    """Whether `value` stands for an array inside `jit`, `vmap` or `grad`."""
    return isinstance(value, jax.core.Tracer)


def check_probability(value: Any, name: str, *, closed: bool = False) -> None:
    """Require every entry in (0, 1), or in [0, 1] if `closed`. Traced values pass."""
    if is_traced(value):
        return
    p = np.asarray(as_array(value, name))
    if not np.all((p >= 0) & (p <= 1) if closed else (p > 0) & (p < 1)):
        hint = " It is a fraction, not a percentage: 95% is 0.95." if np.any(p > 1) else ""
        raise ValueError(f"{name} must lie between 0 and 1, not {value}.{hint}")


def check_count(value: Any, name: str, *, minimum: int = 1) -> int:
    """Return `value` as a Python integer of at least `minimum`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a Python integer, not {value!r}.") from None
    if count < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {count}.")
    return count


def check_choice(value: Any, name: str, choices: Collection[str]) -> None:
    """Require one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_names(given: Collection[Any], expected: Collection[Any], name: str) -> None:
    """Require that the keys of the mapping called `name` are exactly the `expected` ones."""
    unknown = [key for key in given if key not in expected]
    missing = [key for key in expected if key not in given]
    faults = [
        f"{verb} {', '.join(map(repr, keys))}"
        for verb, keys in [("has the unknown", unknown), ("is missing", missing)]
        if keys
    ]
    if faults:
        raise ValueError(
            f"{name} {' and '.join(faults)}. Expected: {', '.join(map(str, expected))}."
        )


def as_key(key: Any) -> jax.Array:
    """Return a typed random key, from `jax.random.key` or `jax.random.PRNGKey`."""
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and shape == ():
        return key
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)
    raise TypeError(f"key must be one random key, such as jax.random.key(0), not {key!r:.60}.")
