"""Adapt the frame in which NUTS moves, from the warm-up's draws."""

from jaxbayes.core import linalg
from jaxbayes.core.precision import Array, xp


def refined_frame(frame: Array, rows: Array, count: Array) -> Array:
    """The frame in which draws and gradients have the same covariance.

    For a normal posterior that is exact from a few draws, however little they have explored
    (Seyboldt, Carlson and Carpenter, on nutpie). The gradients are those in the present `z`.
    """
    u, gradients = rows[..., : len(frame)], rows[..., len(frame) : 2 * len(frame)]
    used = (xp.arange(u.shape[1]) < count)[:, None]
    total = count * len(u)

    def centred(x: Array) -> Array:
        x = xp.where(used, x, 0)
        return xp.where(used, x - x.sum((0, 1)) / total, 0).reshape(-1, x.shape[-1])

    z = centred(u) / frame if frame.ndim == 1 else centred(u) @ xp.linalg.inv(frame).T
    g = centred(gradients)
    scales = (linalg.row_norms(z.T) / linalg.row_norms(g.T)) ** 0.5
    scales = xp.where((scales > 0) & xp.isfinite(scales), scales, 1)
    if frame.ndim == 1:
        return (frame * scales).astype(frame.dtype)

    def covariance(x: Array) -> Array:
        # Directions that the draws haven't spanned keep their present scale.
        matrix = x.T @ x
        return matrix + xp.diag(xp.diagonal(matrix) * len(matrix) / total + 1e-30)

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = linalg.eigh(matrix)
        return (vectors * values**exponent) @ vectors.T

    spread, pull = covariance(z / scales), covariance(g * scales)
    root = power(pull, 0.5)
    new = (frame * scales) @ power(pull, -0.5) @ power(root @ spread @ root, 0.25)
    return xp.where(xp.isfinite(new).all(), new, frame).astype(frame.dtype)


def regraded(gradients: Array, old: Array, new: Array) -> Array:
    """Rows of gradients in the `z` of the frame `old`, in that of `new`."""
    return gradients * new / old if old.ndim == 1 else gradients @ xp.linalg.solve(old, new)
