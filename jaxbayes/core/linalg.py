"""Small linear algebra that doesn't depend on units.

A *factor* F has one row for each parameter, and stands for the matrix F Fᵀ. Working on F loses
half as many digits as working on the matrix does.
"""

import functools
import operator

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxbayes.core.control import constant
from jaxbayes.core.precision import epsilon, is_eager, xp

# Up to this many rows, straight-line code beats a call into LAPACK, above all under `vmap`.
_UNROLLED = 4
# Up to this many entries, so does code with no axes at all: `vmap` then has only long ones.
_SCALARS = 9


def divide(a: Array, b: Array) -> Array:
    """a / b, with derivatives that don't form 1 / b², which overflows float32 in physical units."""
    return _divide(jnp.asarray(a, float), jnp.asarray(b, float))


@jax.custom_jvp
def _divide(a: Array, b: Array) -> Array:
    return a / b


@_divide.defjvp
def _divide_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    quotient = divide(a, b)
    return quotient, (da - quotient * db) * divide(jnp.ones_like(b), b)


def row_scales(factor: Array) -> Array:
    """Each row's largest magnitude, or 1 for a row of zeros. It carries no derivative."""
    largest = xp.max(xp.abs(constant(factor)), axis=-1, initial=0)
    return xp.where(largest > 0, largest, 1)


def row_norms(factor: Array) -> Array:
    """Each row's length, without overflow."""
    scales = row_scales(factor)
    lengths = scales * xp.sqrt(xp.sum((factor / scales[:, None]) ** 2, axis=-1))
    return xp.where(xp.isinf(scales), scales, lengths)


def triangular(factor: Array) -> Array:
    """The lower-triangular L with L Lᵀ = F Fᵀ."""
    size, columns = factor.shape
    scales = row_scales(factor)[:, None]
    if size == 1:
        return row_norms(factor)[:, None]
    if size == columns == 2:  # One rotation, where LAPACK's overhead would dominate.
        (a, b), (c, d) = factor / scales
        length = xp.sqrt(a * a + b * b)
        cos, sin = xp.where(length > 0, a, 1), b
        turned = xp.array([[length**2, 0 * a], [cos * c + sin * d, cos * d - sin * c]])
        return scales * turned / xp.where(length > 0, length, 1)
    padded = xp.pad(factor / scales, [(0, 0), (0, max(size - columns, 0))])
    return scales * xp.linalg.qr(padded.T, mode="r").T


def log_volume(frame: Array) -> Array:
    """log |det| of a square factor."""
    return xp.sum(xp.log(xp.abs(xp.diagonal(triangular(frame)))))


def invert_triangular(lower: Array) -> Array:
    """The inverse of a lower-triangular matrix."""
    scales = row_scales(lower)
    scaled, identity = lower / scales[:, None], xp.eye(len(lower), dtype=lower.dtype)
    if not is_eager():
        return solve_triangular(scaled, identity, lower=True) / scales
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs("trsm", [scaled])(1, scaled, identity, lower=True) / scales


def half_log_det(factor: Array) -> Array:
    """½ log det(F Fᵀ). It is -inf where the rows are dependent, never rounding noise."""
    if 0 < factor.size <= _SCALARS:
        return _entry_by_entry(factor)
    scales = row_scales(factor)
    scaled = factor / scales[:, None]
    value, pivots = (_gram_schmidt if len(factor) <= _UNROLLED else _householder)(scaled)
    dependent = jnp.any(pivots <= rank_tolerance() * jnp.sqrt(jnp.sum(scaled**2, axis=-1)))
    return jnp.where(dependent, -jnp.inf, value + jnp.sum(jnp.log(scales)))


def _entry_by_entry(factor: Array) -> Array:
    def dot(a: list[Array], b: list[Array]) -> Array:
        return functools.reduce(operator.add, map(operator.mul, a, b))

    done: list[tuple[list[Array], Array]] = []
    log_scale, product, dependent = jnp.zeros(()), jnp.ones(()), jnp.zeros((), bool)
    for row in map(list, factor):
        scale = functools.reduce(jnp.maximum, [jnp.abs(constant(x)) for x in row])
        scale = jnp.where(scale == 0, 1, scale)
        row = [x * (1 / scale) for x in row]
        for earlier, square in done:
            share = dot(row, earlier) / jnp.where(square > 0, square, 1)
            row = [x - share * y for x, y in zip(row, earlier, strict=True)]
        done.append((row, dot(row, row)))
        log_scale, product = log_scale + jnp.log(scale), product * done[-1][1]
        dependent |= done[-1][1] <= rank_tolerance() ** 2
    return jnp.where(dependent, -jnp.inf, log_scale + jnp.log(product) / 2)


def _gram_schmidt(factor: Array) -> tuple[Array, Array]:
    rows, squares = list(factor), []
    while rows:
        row, *rows = rows
        squares.append(jnp.sum(row * row))
        direction = row / jnp.where(squares[-1] > 0, squares[-1], 1)
        rows = [other - jnp.sum(other * row) * direction for other in rows]
    return jnp.sum(jnp.log(jnp.stack(squares))) / 2, jnp.sqrt(jnp.stack(squares))


@jax.custom_jvp
def _householder(factor: Array) -> tuple[Array, Array]:
    pivots = jnp.abs(jnp.diagonal(triangular(factor)))
    return jnp.sum(jnp.log(pivots)), pivots


@_householder.defjvp
def _householder_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    # d ½ log det(F Fᵀ) = <(F Fᵀ)⁻¹ F, dF>, far cheaper than differentiating the QR.
    (factor,), (tangent,) = primals, tangents
    lower = triangular(factor)
    inverse, pivots = invert_triangular(lower), jnp.abs(jnp.diagonal(lower))
    slope = jnp.sum((inverse.T @ (inverse @ factor)) * tangent)
    return (jnp.sum(jnp.log(pivots)), pivots), (slope, jnp.zeros_like(pivots))


def rank_tolerance() -> float:
    """Rows of unit length that come this close to dependence are dependent."""
    return 100 * epsilon()


def dependent_rows(factor: Array) -> Array:
    """Which rows take part in a combination that vanishes."""
    lower = triangular(constant(factor))
    norms = row_norms(lower)
    vectors, values, _ = xp.linalg.svd(lower / xp.where(norms > 0, norms, 1)[:, None])
    null = values <= rank_tolerance()
    return xp.sum(xp.where(null, vectors**2, 0), axis=-1) > 1e-6


def factor_of(matrix: Array) -> Array:
    """A square factor of a symmetric matrix, with no derivative. NaN if it has none."""
    matrix = jax.lax.stop_gradient(matrix)
    scales = jnp.sqrt(jnp.abs(jnp.diagonal(matrix)))
    scales = jnp.where(scales > 0, scales, 1)
    values, vectors = jnp.linalg.eigh(matrix / scales / scales[:, None])
    values = jnp.where(jnp.abs(values) <= rank_tolerance(), 0, values)
    return scales[:, None] * vectors * jnp.sqrt(values)


def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues, in no order, and eigenvectors of a symmetric matrix."""
    matrix = xp.nan_to_num(matrix)
    if len(matrix) == 1:
        return matrix[0], xp.ones_like(matrix)
    if len(matrix) > 2 or is_eager():
        return xp.linalg.eigh(matrix)
    # One Jacobi rotation. A call into LAPACK would cost more than the rest of a small search.
    (a, b), (_, c) = matrix
    half = (c - a) / 2
    root = xp.sqrt(half**2 + b**2)
    tangent = b / xp.where(root > 0, half + xp.where(half < 0, -root, root), 1)
    rotation = xp.array([[1, tangent], [-tangent, 1]]) / xp.sqrt(1 + tangent**2)
    return xp.stack([a - tangent * b, c + tangent * b]), rotation
