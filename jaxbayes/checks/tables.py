"""The plain tables in which the checks print."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxbayes.core.arguments import is_traced
from jaxbayes.core.status import Status
from jaxbayes.summaries.rendering import aligned

_MOST_ROWS = 40


def render(result: Any, header: Sequence[str], rows: Callable[[], Iterator[Sequence[str]]]) -> str:
    """A result's table, or only its status if it is traced or a stack."""
    kind, status = type(result).__name__, result.status
    concrete = isinstance(status, np.generic | np.ndarray | jax.Array) and not is_traced(status)
    if not concrete or np.ndim(status):
        return f"{kind}(names={result.names}, status={status})"
    cells = [header, *rows()]
    if len(cells) > _MOST_ROWS:
        cells[_MOST_ROWS // 2 : -_MOST_ROWS // 4] = [["..."] + [""] * (len(header) - 1)]
    return "\n".join([f"{kind}(status={Status(int(status)).name})", *aligned(cells)])


def entries(names: Sequence[str], *fields: Mapping[str, Any]) -> Iterator[tuple[Any, ...]]:
    """The label of each entry of each parameter, followed by its value in each field."""
    for name in names:
        arrays = [np.asarray(field[name]) for field in fields]
        for index in np.ndindex(arrays[0].shape):
            label = f"{name}[{','.join(map(str, index))}]" if index else name
            yield label, *(x[index] for x in arrays)
