"""`Fisher`: an information matrix with names, and what a forecast does with one."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.tree_util import Partial

from jaxbayes.core import linalg
from jaxbayes.core.arguments import is_traced
from jaxbayes.core.compiling import checked
from jaxbayes.core.precision import working_precision
from jaxbayes.core.programs import Program, trace
from jaxbayes.core.status import Finding, Status, fault, static
from jaxbayes.likelihoods.parameters import Layout, Slot

UNSEEN = (
    "The Fisher information is singular: the data can't see some combination of $names. Fix one "
    "of them, or write the model in the combination that matters."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fisher:
    """A Fisher information matrix. `a + b` joins two independent experiments by name.

    Attributes:
        matrix: The information, with rows in the order of `names`.
        error: The estimated numerical error of each entry.
        status: `Status` bits. `SINGULAR` marks a valid matrix that has no inverse.
        point: The value of each entry at which the information was taken.
        names: One name for each row, as in `beta[0]`. A constrained parameter has rows for its
            free entries alone.

    Examples:
        >>> line = lambda a, b, x: dist.Normal(a + b * x, 1.0)
        >>> info = jb.fisher(line, {"a": 0.0, "b": 1.0}, inputs={"x": [0.0, 1.0]})
        >>> print(info.marginalize("a").matrix.round(6), info.fix("a").matrix.round(6))
        [[0.5]] [[1.]]
    """

    matrix: Any
    error: Any
    status: Any
    point: Any
    # A triangular factor keeps the digits that forming the matrix loses. It carries no derivative.
    _root: Any
    names: tuple[str, ...] = static()
    _layout: Layout = static()

    def covariance(self) -> Any:
        """The inverse of the matrix: the Cramér-Rao bound on an unbiased estimate's covariance."""
        with working_precision(self.matrix.dtype):
            return _covariance(self)

    def std(self) -> dict[str, Any]:
        """The square roots of the covariance's diagonal, shaped like the parameters."""
        with working_precision(self.matrix.dtype):
            result = _std(self)
        return {name: result[name] for name in self._layout.names}

    def log_det(self) -> Any:
        """The logarithm of the determinant; -inf for a singular matrix."""
        with working_precision(self.matrix.dtype):
            return _log_det(self)

    def fix(self, *names: str) -> "Fisher":
        """The information when these parameters (or entries, as `beta[0]`) are known."""
        with working_precision(self.matrix.dtype):
            return _fix(self, self._others(names))

    def marginalize(self, *names: str) -> "Fisher":
        """The information about the rest when these are unknown: the Schur complement."""
        with working_precision(self.matrix.dtype):
            return _marginalize(self, self._others(names))

    def transform(self, fn: Callable[..., Mapping[str, Any]]) -> "Fisher":
        """The information about new parameters, `fn(**params)`, a dict.

        With the Jacobian J of `fn`, the new covariance is J C Jᵀ. Where `fn` returns fewer
        entries than it takes, the rest are marginalised.
        """
        with working_precision(self.matrix.dtype):
            slots: list[Slot] = []

            def mapped(theta: Array) -> Array:
                new = fn(**self._layout.unflatten(theta))
                if not isinstance(new, Mapping) or not new:
                    raise TypeError("fn must return a dict from the new names to their values.")
                slots.extend(Slot(name, jnp.shape(value)) for name, value in new.items())
                return Layout(tuple(slots)).flatten(new)

            program, layout = trace(mapped, self.point), Layout(tuple(slots))
            if layout.size > len(self.names):
                raise ValueError(
                    f"fn returns {layout.size} entries, more than the {len(self.names)} it takes."
                )
            return _transform(self, program, layout)

    def __add__(self, other: "Fisher") -> "Fisher":
        if not isinstance(other, Fisher):
            return NotImplemented
        mine = {slot.name: slot for slot in self._layout.slots}
        for slot in other._layout.slots:
            if mine.setdefault(slot.name, slot) != slot:
                raise ValueError(f"{slot.name} has another shape or support in each matrix.")
        layout = Layout(tuple(mine.values()))
        if len(set(layout.labels)) < layout.size:  # an array in one, its loose entries in the other
            layout = _loose(dict.fromkeys(layout.labels))
        with working_precision(np.result_type(self.matrix.dtype, other.matrix.dtype)):
            return _add(self, other, layout)

    def __radd__(self, other: int) -> "Fisher":
        """Lets `sum` start from 0."""
        return self if other == 0 else NotImplemented

    def __repr__(self) -> str:
        if is_traced(self.matrix) or np.ndim(self.status):
            return f"Fisher(names={self.names}, shape={self.matrix.shape})"
        status = Status(int(self.status)).name
        return f"Fisher(names={self.names}, status={status}, matrix=\n{np.asarray(self.matrix)})"

    def _others(self, names: Sequence[str]) -> Layout:
        """The layout without these parameters or entries."""
        if unknown := set(names) - {*self.names, *self._layout.names}:
            raise ValueError(f"Unknown {sorted(unknown)}. The names are {', '.join(self.names)}.")
        slots: list[Slot] = []
        for slot in (slot for slot in self._layout.slots if slot.name not in names):
            kept = [label for label in slot.labels if label not in names]
            slots += [slot] if len(kept) == slot.size else _loose(kept).slots
        if not slots:
            raise ValueError("names covers every parameter, so none would be left.")
        return Layout(tuple(slots))


def labelled(
    matrix: Array, factor: Array | None, error: Array, point: Array, layout: Layout, status: Any = 0
) -> Fisher:
    """Make a `Fisher`, and mark it if it is singular."""
    chex.assert_shape([matrix, error], (layout.size, layout.size))
    root = None if factor is None else linalg.triangular(stop_gradient(factor))
    result = Fisher(matrix, error, jnp.int32(0), point, root, layout.labels, layout)
    singular = linalg.is_singular(_root(result)) * Status.SINGULAR.value
    status = jnp.int32(status & ~Status.SINGULAR.value | singular)
    return dataclasses.replace(result, status=status)


def unseen(singular: Array, factor: Array, message: str, labels: Sequence[str]) -> Finding:
    """The fault of a singular matrix. The parameters to blame are sought only for its message."""
    names = {"names": Partial(_to_blame, stop_gradient(factor))} if labels[1:] else {}
    return fault(Status.SINGULAR, singular, message, labels=labels, **names)


def _to_blame(factor: Array) -> Array:
    found = linalg.dependent_rows(factor)
    return found | ~found.any()  # In a marginal case, all of them.


def spread(layout: Layout, point: Array, factor: Array) -> dict[str, Array]:
    """Each entry's standard deviation, tied ones too, from a factor of the covariance."""
    moves = jax.vmap(lambda v: jax.jvp(layout.unflatten, (point,), (v,))[1], 1, -1)(factor)
    return {
        name: linalg.row_norms(x.reshape(-1, x.shape[-1])).reshape(x.shape[:-1])
        for name, x in moves.items()
    }


def _loose(labels: Any) -> Layout:
    return Layout(tuple(Slot(label, ()) for label in labels))


def _rows(info: Fisher, layout: Layout) -> np.ndarray:
    position = {name: row for row, name in enumerate(info.names)}
    return np.array([position[label] for label in layout.labels], int)


def _root(info: Fisher) -> Array:
    if info._root is None:
        return linalg.triangular(linalg.factor_of(info.matrix))
    return stop_gradient(info._root)


def _change(info: Fisher) -> Array:
    """Zero, with the derivatives of the matrix."""
    return info.matrix - stop_gradient(info.matrix)


def _whitened(info: Fisher) -> tuple[Array, Array]:
    """W and the Cholesky factor of W I Wᵀ, which is the identity but has the derivatives of I."""
    inverse = linalg.invert_triangular(_root(info))
    unit = jnp.eye(len(inverse)) + inverse @ jnp.nan_to_num(_change(info)) @ inverse.T
    return inverse, jnp.linalg.cholesky(unit)


def _indefinite(info: Fisher) -> Finding:
    message = (
        "The information isn't positive definite, so it has no covariance. An observed "
        "information is only sure to be so at a maximum: take it at the fit, or use jb.fisher."
    )
    return fault(Status.SINGULAR, jnp.isnan(_root(info)) & ~jnp.isnan(info.matrix), message)


def _covariance_factor(info: Fisher) -> tuple[Array, list[Finding]]:
    inverse, unit = _whitened(info)
    singular = unseen(linalg.is_singular(_root(info)), _root(info), UNSEEN, info.names)
    return (linalg.invert_triangular(unit) @ inverse).T, [_indefinite(info), singular]


@checked()
def _covariance(info: Fisher) -> tuple[Array, list[Finding]]:
    factor, findings = _covariance_factor(info)
    return factor @ factor.T, findings


@checked()
def _std(info: Fisher) -> tuple[dict[str, Array], list[Finding]]:
    factor, findings = _covariance_factor(info)
    return spread(info._layout, info.point, factor), findings


@checked()
def _log_det(info: Fisher) -> tuple[Array, list[Finding]]:
    pivots = jnp.abs(jnp.diagonal(_root(info))) * jnp.diagonal(_whitened(info)[1])
    singular = linalg.is_singular(_root(info))
    return jnp.where(singular, -jnp.inf, 2 * jnp.sum(jnp.log(pivots))), [_indefinite(info)]


@checked()
def _fix(info: Fisher, layout: Layout) -> tuple[Fisher, list[Finding]]:
    rows = _rows(info, layout)
    square = np.ix_(rows, rows)
    factor = None if info._root is None else info._root[rows]
    point = info.point[rows]
    return labelled(info.matrix[square], factor, info.error[square], point, layout, info.status), []


def _eliminate(
    info: Fisher, kept: Array, dropped: Array, point: Array, layout: Layout
) -> tuple[Fisher, list[Finding]]:
    """The information along the directions `kept`, when moves along `dropped` are free."""
    root = _root(info)
    nuisance = stop_gradient(dropped) @ root
    scales = linalg.row_scales(nuisance)
    # The nuisance directions may be degenerate among themselves and still leave the rest well seen.
    inverse = jnp.linalg.pinv(nuisance / scales[:, None], rtol=linalg.rank_tolerance()) / scales
    directions = kept - stop_gradient(kept @ root @ inverse) @ dropped
    factor = directions @ root
    lost = linalg.row_norms(factor) <= linalg.rank_tolerance() * linalg.row_norms(kept @ root)
    factor = jnp.where(lost[:, None], 0, factor)
    change = jnp.nan_to_num(_change(info))
    # Zero, since the directions are optimal; its square carries the second derivatives.
    coupling = inverse @ (dropped @ root @ factor.T + dropped @ change @ directions.T)
    coupling -= stop_gradient(coupling)
    matrix = factor @ factor.T + directions @ change @ directions.T - coupling.T @ coupling
    error = jnp.abs(directions) @ info.error @ jnp.abs(directions).T
    return labelled(matrix, factor, error, point, layout, info.status), [_indefinite(info)]


@checked()
def _marginalize(info: Fisher, layout: Layout) -> tuple[Fisher, list[Finding]]:
    rows, axes = _rows(info, layout), jnp.eye(len(info.names))
    others = np.setdiff1d(np.arange(len(info.names)), rows)
    return _eliminate(info, axes[rows], axes[others], info.point[rows], layout)


@checked()
def _transform(info: Fisher, fn: Program, layout: Layout) -> tuple[Fisher, list[Finding]]:
    # In units of each parameter's own error, the Jacobian is as well scaled as it can be.
    units = 1 / linalg.row_scales(_root(info))
    jacobian = jax.jacfwd(fn)(info.point) * units
    scales, size = linalg.row_scales(jacobian), layout.size
    # Complete the new parameters with others, which are then marginalised.
    rest = jnp.linalg.svd(stop_gradient(jacobian) / scales[:, None])[2][size:]
    directions = jnp.linalg.inv(jnp.concatenate([jacobian / scales[:, None], rest])).T * units
    kept = directions[:size] / scales[:, None]
    result, findings = _eliminate(info, kept, directions[size:], fn(info.point), layout)
    broken = ~jnp.all(jnp.isfinite(jacobian), axis=1) | linalg.dependent_rows(jacobian)
    message = "The Jacobian of fn is singular or not finite in $names at this point."
    return result, [fault(Status.SINGULAR, broken, message, labels=layout.labels), *findings]


@checked()
def _add(a: Fisher, b: Fisher, layout: Layout) -> tuple[Fisher, list[Finding]]:
    position = {label: row for row, label in enumerate(layout.labels)}
    matrix = error = jnp.zeros((layout.size, layout.size))
    point, factors = jnp.zeros(layout.size), []
    for part in (b, a):  # where the two were taken at different points, the first one's stands
        rows = np.array([position[name] for name in part.names])
        matrix = matrix.at[np.ix_(rows, rows)].add(part.matrix)
        error = error.at[np.ix_(rows, rows)].add(part.error)
        point = point.at[rows].set(part.point)
        if part._root is not None:
            factors.append(jnp.zeros((layout.size, len(rows))).at[rows].set(part._root))
    factor = jnp.concatenate(factors, axis=1) if len(factors) == 2 else None
    return labelled(matrix, factor, error, point, layout, a.status | b.status), []
