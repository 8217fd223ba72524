"""Keep a NumPy array usable in both precisions.

JAX remembers its conversion of a NumPy array by the array's identity, for as long as any `jit`
holds the result, and whatever the precision was. So once a float32 `jit` has closed over an array,
a float64 call rounds that array in silence, or fails. A new view of it has a new identity.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import dtypes

_convert = dtypes.canonicalize_value
_lock, _local, _users = threading.Lock(), threading.local(), [0]


def fresh_views(tree: Any) -> Any:
    """`tree`, with a new view of each NumPy array."""
    return jax.tree.map(lambda x: x.view() if type(x) is np.ndarray else x, tree)


@contextlib.contextmanager
def viewing_afresh() -> Iterator[None]:
    """Have JAX convert new views, in this thread, of the arrays that a user's function reads.

    Those are out of our reach, in globals and attributes, so JAX's own conversion is wrapped for
    as long as the call lasts.
    """
    outer, _local.views = getattr(_local, "views", None), {}
    with _lock:
        _users[0] += 1
        dtypes.canonicalize_value = _convert_a_view
    try:
        yield
    finally:
        _local.views = outer
        with _lock:
            _users[0] -= 1
            if not _users[0]:
                dtypes.canonicalize_value = _convert


def _convert_a_view(x: Any) -> Any:
    views = getattr(_local, "views", None)
    if views is None or type(x) is not np.ndarray:
        return _convert(x)
    # One view an array, so that a program holds it once. Keeping the array keeps its id unique.
    return _convert(views.setdefault(id(x), (x, x.view()))[1])
