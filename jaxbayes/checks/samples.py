"""What the statistical tests share: their samples, and their result."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from jaxbayes.core.arguments import as_masked, check_count
from jaxbayes.summaries.runner import along


class TestResult(NamedTuple):
    """The outcome of a test, with one entry for each sample.

    Attributes:
        statistic: The test's statistic.
        pvalue: The chance, under the null hypothesis, of a statistic at least as extreme.
    """

    statistic: Any
    pvalue: Any


# Or pytest takes it for a test, by its name.
TestResult.__test__ = False  # type: ignore[attr-defined]


def as_sample(value: Any, name: str, axis: int) -> tuple[Any, int]:
    """Return `value` as an array with points along `axis`, and that axis counted from the front."""
    sample = _as_points(value, name)
    return sample, _checked_axis(sample, name, axis)


def as_samples(x: Any, y: Any, axis: int, name: str = "y") -> tuple[Any, Any, int]:
    """Two samples whose other axes broadcast. A lone vector is set against each of the other's."""
    x, y = _as_points(x, "x"), _as_points(y, name)
    ndim = max(x.ndim, y.ndim)
    axis = _checked_axis(x, "x", axis) if x.ndim == ndim else _checked_axis(y, name, axis)
    x, y = (along(v, [axis], ndim) if v.ndim == 1 else v for v in (x, y))
    others = [(*v.shape[:axis], *v.shape[axis + 1 :]) for v in (x, y)]
    if x.ndim != y.ndim or any(a != b and 1 not in (a, b) for a, b in zip(*others, strict=True)):
        raise ValueError(
            f"x and {name} must match on every axis but {axis}, not have the shapes {x.shape} "
            f"and {y.shape}."
        )
    _checked_axis(x, "x", axis)
    return x, y, _checked_axis(y, name, axis)


def _as_points(value: Any, name: str) -> Any:
    sample, present = as_masked(value, name)
    if present is not None and not present.all():
        raise ValueError(f"{name} has masked entries. Drop them, as in `array[~array.mask]`.")
    if not sample.ndim:
        raise ValueError(f"{name} must be a sample, not a single number.")
    return sample


def _checked_axis(sample: Any, name: str, axis: int) -> int:
    axis = normalize_axis_index(check_count(axis, "axis", minimum=-sample.ndim), sample.ndim, name)
    if not sample.shape[axis]:
        raise ValueError(f"{name} is empty along axis {axis}.")
    return axis


def like(result: TestResult, *samples: Any) -> TestResult:
    """The result in the precision of the samples. Integers count as the widest float at hand."""
    floats = [float if v.dtype.kind in "biu" else jnp.promote_types(v.dtype, "f4") for v in samples]
    dtype = np.result_type(*floats)
    if isinstance(result.pvalue, jax.Array):
        dtype = jax.dtypes.canonicalize_dtype(dtype)
    return TestResult(*(v if v.dtype == dtype else v.astype(dtype) for v in result))
