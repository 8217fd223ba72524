"""How a fault in values reaches the user: status bits, errors and warnings.

A kernel can't raise, because its values are traced. It returns `Finding`s beside its result.
`conclude` turns them into a status and NaNs, and `report` into an error or a warning.
"""

import dataclasses
import enum
import os
import sys
import warnings
from collections.abc import Sequence
from string import Template
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core.precision import xp

T = TypeVar("T")

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Status(enum.IntFlag):
    """The bits of a result's `.status`. Zero means that nothing was found wrong.

    Attributes:
        OK: No fault.
        INVALID_INPUT: NaN, data outside the support, or a parameter outside its bounds.
        SINGULAR: The data can't see some combination of the parameters.
        NON_REGULAR: The Fisher information doesn't exist.
        IMPROPER: The density has no finite integral.
        NOT_CONVERGED: A fit found no maximum, or chains disagree.
        INACCURATE: The estimated numerical error is too large.
        DIVERGENT: NUTS had divergent transitions.
        PRIOR_VANISHES: A joint Jeffreys prior is zero at a bound that the data allow.

    Examples:
        >>> jb.Status(34)
        <Status.SINGULAR|INACCURATE: 34>
    """

    OK = 0
    INVALID_INPUT = 1
    SINGULAR = 2
    NON_REGULAR = 4
    IMPROPER = 8
    NOT_CONVERGED = 16
    INACCURATE = 32
    DIVERGENT = 64
    PRIOR_VANISHES = 128


class InferenceError(ValueError):
    """An eager call's result has no meaning. `.status` holds the cause."""

    def __init__(self, message: str, status: Status = Status.INVALID_INPUT) -> None:
        super().__init__(message)
        self.status = status


class InferenceWarning(UserWarning):
    """An eager call's result is doubtful."""


def static(**options: Any) -> Any:
    """A dataclass field that JAX treats as structure, not as a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Finding:
    """One check's outcome, with the words for it. Make one with `fault` or `doubt`."""

    found: Any
    values: dict[str, Any]
    status: Status = static()
    message: str = static()
    fatal: bool = static()
    labels: tuple[str, ...] = static()

    def describe(self) -> str:
        """The message, with `$names` and the values filled in."""
        found = np.asarray(self.found)
        words = {
            key: _words(value, found, 2 if key == "error" else 10)
            for key, value in self.values.items()
            if key != "names"
        }
        if self.labels:
            named = self.values["names"]() if "names" in self.values else found
            words["names"] = _listed([self.labels[i] for i in np.flatnonzero(named)])
        return Template(self.message).safe_substitute(words)


def fault(
    status: Status, found: Any, message: str, *, labels: Sequence[str] = (), **values: Any
) -> Finding:
    """A finding that leaves the result with no meaning.

    `found` is a boolean, or a vector with one entry for each of `labels`. In `message`, `$names`
    stands for the labels where it is true, and `$key` for a value. A value shaped like `found`
    prints only the entries where it is true. Where the labels are costly to pick, `names` is a
    `jax.tree_util.Partial` that picks them, and runs only for the message.
    """
    return Finding(found if labels else xp.any(found), values, status, message, True, (*labels,))


def doubt(
    status: Status, found: Any, message: str, *, labels: Sequence[str] = (), **values: Any
) -> Finding:
    """A finding that leaves the result in place, and warns. The arguments are those of `fault`."""
    return dataclasses.replace(fault(status, found, message, labels=labels, **values), fatal=False)


def conclude(result: T, findings: Sequence[Finding]) -> tuple[T, Any]:
    """Return the result, as NaN after a fault, and its status. A `.status` field gains it.

    Findings after the first fault are its symptoms, so they don't count: list causes first.
    """
    status, failed = np.int32(0), np.False_
    for finding in findings:
        found = xp.any(finding.found) & ~failed
        status = status | found * np.int32(finding.status.value)
        if finding.fatal:
            failed = failed | found
    if len(faults := [finding for finding in findings if finding.fatal]) > 6:
        # XLA computes a reduction once, where it would copy this long chain into every reader.
        failed = xp.any(xp.asarray([xp.any(finding.found) for finding in faults]))

    def void(x: Any) -> Any:
        # A product, where `where` would give the failed result a gradient of zero.
        if not jnp.issubdtype(jnp.result_type(x), jnp.floating):
            return x
        return x * xp.where(failed, np.nan, 1).astype(jnp.result_type(x))

    if failed is not np.False_:
        result = jax.tree.map(void, result)
    if dataclasses.is_dataclass(result) and hasattr(result, "status"):
        result = dataclasses.replace(result, status=result.status | status)  # type: ignore[type-var]
    return result, status


def report(findings: Sequence[Finding]) -> None:
    """Raise the first fault among concrete findings, or else warn of every doubt."""
    found = [finding for finding in findings if np.any(finding.found)]
    for place, finding in enumerate(found):
        if finding.fatal:
            # Lost precision that was noticed earlier is the likelier cause, so it is named too.
            rounding = [f for f in found[:place] if f.status == Status.INACCURATE]
            causes = [*rounding[:1], finding]
            message = " ".join(cause.describe() for cause in causes)
            raise InferenceError(message, causes[0].status | finding.status)
    for finding in found:
        warn(finding.describe())


def warn(message: str) -> None:
    """Issue an `InferenceWarning` that points at the caller's line, not at ours."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InferenceWarning, stacklevel=level)


def _words(value: Any, found: np.ndarray, digits: int) -> str:
    value = np.asarray(value)
    entries = value[found] if value.ndim and value.shape == found.shape else value.ravel()
    return _listed([f"{entry:.{digits}g}" for entry in entries])


def _listed(words: list[str], limit: int = 8) -> str:
    if len(words) > limit:
        words = [*words[:limit], f"{len(words) - limit} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
