"""A tabulated p-value: a spline through its logarithm, so that the far tail keeps its digits."""

from typing import Any, NamedTuple

import numpy as np


class Curve(NamedTuple):
    """Cubic pieces of log p, each from its knot to the next. The last is a line without end."""

    knots: np.ndarray
    coefficients: np.ndarray

    def pvalue(self, xp: Any, t: Any) -> Any:
        """The p-value at `t`. It is 1 before the first knot, and NaN at NaN."""
        knots = xp.asarray(self.knots, t.dtype)
        piece = xp.maximum(xp.searchsorted(knots, t, side="right") - 1, 0)
        step = xp.clip(t - knots[piece], 0, 1e9)
        a, b, c, d = xp.asarray(self.coefficients, t.dtype)[:, piece]
        log_p = ((a * step + b) * step + c) * step + d
        return xp.where(t < knots[0], 1, xp.exp(xp.minimum(log_p, 0)))


def curve(*stretches: tuple[np.ndarray, np.ndarray], slope: float) -> Curve:
    """Join smooth stretches of `(t, log p)`, each of which starts where the last one ends.

    `slope` is that of log p after the end.
    """
    from scipy.interpolate import CubicSpline

    splines = [CubicSpline(t, log_p) for t, log_p in stretches if t[-1] > t[0]]
    end = splines[-1].x[-1]
    line = np.array([0, 0, slope, splines[-1](end)])[:, None]
    knots = np.concatenate([*(spline.x[:-1] for spline in splines), [end]])
    return Curve(knots, np.concatenate([*(spline.c for spline in splines), line], axis=1))


def stretched(xp: Any, fraction: Any) -> Any:
    """-log(1 - fraction). Near a statistic's greatest value, log p is a line in this."""
    return -xp.log1p(-xp.minimum(fraction, 1))
