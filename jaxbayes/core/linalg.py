"""Small linear algebra that doesn't depend on units.

A *factor* F has one row for each parameter, and stands for the matrix F Fᵀ. Working on F loses
half as many digits as working on the matrix does.
"""

import functools
import math
import operator
from collections.abc import Callable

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
# From this many entries on, each pass over a factor counts.
_LONG = 2**16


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


def gram(factor: Array) -> tuple[Array, Array]:
    """F Fᵀ, and the rows' lengths, which carry no derivative."""
    if 0 < factor.size <= _SCALARS:
        matrix = functools.reduce(jnp.add, [jnp.outer(x, x) for x in jnp.unstack(factor, axis=1)])
    else:
        matrix = factor @ factor.T
    factor, squares = constant((factor, jnp.diagonal(matrix)))
    if factor.size < _LONG:
        return matrix, row_norms(factor)
    sound = _in_range(squares).all()
    return matrix, jax.lax.cond(sound, lambda: jnp.sqrt(squares), lambda: row_norms(factor))


def triangular(factor: Array) -> Array:
    """The lower-triangular L with L Lᵀ = F Fᵀ."""
    return _by_cholesky_or(_by_rotations, factor)


def _by_cholesky_or(otherwise: Callable[[Array], Array], factor: Array) -> Array:
    """For a long factor with rows far from dependent, Cholesky is as good, and much quicker."""
    if factor.size < _LONG or is_eager():
        return otherwise(factor)
    matrix = factor @ factor.T
    fixed = constant(matrix)
    pivots, squares = jnp.diagonal(jnp.linalg.cholesky(fixed)), jnp.diagonal(fixed)
    sound = (pivots**2 > epsilon() ** 0.25 * squares) & _in_range(squares)
    return jax.lax.cond(sound.all(), lambda: jnp.linalg.cholesky(matrix), lambda: otherwise(factor))


def _in_range(squares: Array) -> Array:
    return (squares > jnp.finfo(squares.dtype).tiny ** 0.7) & (squares < jnp.inf)


def _by_rotations(factor: Array) -> Array:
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
    return scales * _qr(factor / scales)


def _qr(factor: Array) -> Array:
    padded = xp.pad(factor, [(0, 0), (0, max(len(factor) - factor.shape[1], 0))])
    return xp.linalg.qr(padded.T, mode="r").T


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
    inverse_scales, exponents = _binary_scale(jnp.sum(jnp.abs(factor), 1))
    method = _gram_schmidt if len(factor) <= _UNROLLED else _householder
    return method(factor * inverse_scales[:, None]) + math.log(2) * jnp.sum(exponents)


def _binary_scale(size: Array) -> tuple[Array, Array]:
    """2⁻ᵏ and k, for the power of two just below `size`. Its bits spare a division and a log."""
    info = jnp.finfo(size.dtype)
    bias, bits = info.maxexp - 1, jax.lax.bitcast_convert_type(constant(size), f"int{info.bits}")
    exponent = jax.lax.min(bits >> info.nmant, jnp.asarray(2 * bias - 1, bits.dtype))
    inverse = jax.lax.bitcast_convert_type((2 * bias - exponent) << info.nmant, size.dtype)
    return inverse, (exponent - bias).astype(size.dtype)


def _entry_by_entry(factor: Array) -> Array:
    def dot(a: list[Array], b: list[Array]) -> Array:
        return functools.reduce(operator.add, map(operator.mul, a, b))

    rows, exponents = [], []
    for row in map(list, zip(*jnp.unstack(factor, axis=1), strict=True)):
        inverse, exponent = _binary_scale(functools.reduce(operator.add, map(jnp.abs, row)))
        rows.append([x * inverse for x in row])
        exponents.append(exponent)
    if factor.shape == (2, 2):
        (a, b), (c, d) = rows
        squares = [(a * d - b * c) ** 2]
    else:
        squares = []
        while rows:
            row, *rows = rows
            squares.append(dot(row, row))
            shares = [dot(other, row) / _nonzero(squares[-1]) for other in rows]
            rows = [
                [x - share * y for x, y in zip(other, row, strict=True)]
                for other, share in zip(rows, shares, strict=True)
            ]
    dependent = functools.reduce(jnp.minimum, squares) <= rank_tolerance() ** 2
    log_scale = math.log(2) * functools.reduce(operator.add, exponents)
    value = jnp.log(functools.reduce(operator.mul, squares)) / 2 + log_scale
    return jnp.where(dependent, -jnp.inf, value)


def _nonzero(square: Array) -> Array:
    return jnp.where(square > 0, square, 1)


def _orthogonalized(factor: Array) -> tuple[Array, list[Array]]:
    """Modified Gram-Schmidt: `half_log_det`, and the rows of (F Fᵀ)⁻¹ F."""
    # Without the barrier, XLA computes the factor anew in each kernel that reads it.
    rest, lengths = jax.lax.optimization_barrier(factor), jnp.zeros(len(factor), factor.dtype)
    steps, squares = [], []
    for k in range(len(factor)):
        dots = jnp.sum(rest * rest[0], 1)
        shares = dots * (1 / _nonzero(dots[0]))
        steps.append((rest[0] * (1 / _nonzero(dots[0])), shares[1:]))
        squares.append(dots[0])
        lengths += jnp.pad(shares * dots, (k, 0))
        rest = rest[1:] - shares[1:, None] * rest[0]
    duals: list[Array] = []
    for dual, shares in reversed(steps):
        duals.insert(0, functools.reduce(operator.sub, map(operator.mul, shares, duals), dual))
    return _log_volume(jnp.stack(squares), lengths), duals


def _log_volume(squares: Array, lengths: Array) -> Array:
    """From the squared pivots, and the squared lengths of their rows."""
    dependent = squares <= rank_tolerance() ** 2 * lengths
    return jnp.sum(jnp.where(dependent, -jnp.inf, jnp.log(squares))) / 2


# d ½ log det(F Fᵀ) = <(F Fᵀ)⁻¹ F, dF>, far cheaper than differentiating the factorisation.
@jax.custom_jvp
def _gram_schmidt(factor: Array) -> Array:
    return _orthogonalized(factor)[0]


@_gram_schmidt.defjvp
def _gram_schmidt_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    value, duals = _orthogonalized(*primals)
    return value, jnp.sum(jnp.stack(duals) * tangents[0])


def _from_triangle(lower: Array) -> Array:
    return _log_volume(jnp.diagonal(lower) ** 2, jnp.sum(lower**2, 1))


@jax.custom_jvp
def _householder(factor: Array) -> Array:
    return _from_triangle(_by_cholesky_or(_qr, factor))


@_householder.defjvp
def _householder_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (factor,), (tangent,) = primals, tangents
    lower = _by_cholesky_or(_qr, factor)
    inverse = invert_triangular(lower)
    return _from_triangle(lower), jnp.sum((inverse.T @ (inverse @ factor)) * tangent)


def rank_tolerance() -> float:
    """Rows of unit length that come this close to dependence are dependent."""
    return 100 * epsilon()


def is_singular(lower: Array) -> Array:
    """Whether a triangular factor's rows are dependent. It is cheaper than `dependent_rows`."""
    lower = constant(lower)
    inverse = invert_triangular(lower / _nonzero(row_norms(lower))[:, None])
    return ~(jnp.sum(inverse**2) < rank_tolerance() ** -2) & jnp.isfinite(lower).all()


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
