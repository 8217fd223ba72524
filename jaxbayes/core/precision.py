"""Eager calls work in float64; traced calls work in the caller's precision."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from jaxbayes.core.views import viewing_afresh

with jax.core.eval_context():
    _TOP_LEVEL = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether the caller is outside every `jit`, `vmap`, `grad` and loop."""
    return bool(get_opaque_trace_state() == _TOP_LEVEL)


class _Namespace:
    def __getattr__(self, name: str) -> Any:
        return getattr(np if is_eager() else jnp, name)


Array: TypeAlias = Any
"""An array of `xp`."""

xp: Any = _Namespace()
"""NumPy in an eager call, and `jax.numpy` in a trace. See `core.control`."""


@contextlib.contextmanager
def working_precision(dtype: Any = None) -> Iterator[None]:
    """Enter the precision of a public call: float64 when eager, unless `dtype` is float32.

    Inside a trace the caller's precision stays, because switching there breaks `jit` and `grad`.
    Either way, matrix products keep all their bits, which a GPU would otherwise round to TF32.
    """
    if dtype is not None and np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}.")
    wide = dtype is None or np.dtype(dtype) == np.float64
    eager = is_eager()
    with (
        jax.enable_x64(wide) if eager else contextlib.nullcontext(),
        viewing_afresh() if eager else contextlib.nullcontext(),
        jax.default_matmul_precision("highest"),
        np.errstate(all="ignore"),
    ):
        yield


def float_type() -> np.dtype:
    """The floating-point type in force."""
    return jax.dtypes.canonicalize_dtype(float)


def epsilon() -> float:
    """The spacing of the floats in force, at 1."""
    return float(np.finfo(float_type()).eps)


def to_caller(tree: Any) -> Any:
    """Hand over an eager result: float64 as NumPy, since JAX with x64 off would round it."""
    convert = (lambda x: np.asarray(x)[()]) if float_type() == np.float64 else jax.device_put
    arrays = jax.Array, np.ndarray, np.generic
    return jax.tree.map(lambda x: convert(x) if isinstance(x, arrays) else x, tree)
