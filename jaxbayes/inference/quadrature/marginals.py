"""One parameter's marginal posterior, from the values of its density on panels."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxbayes.core import roots
from jaxbayes.core.precision import Array, xp
from jaxbayes.inference.on_axis import OnAxis
from jaxbayes.inference.quadrature.panels import NODES, levelled, log_sum, rule, spanning, tolerance
from jaxbayes.modeling.coordinates import Axes

_GRID = 3
"""Points of the rough grid for each panel that there is room for."""


class Marginal(OnAxis):
    """A marginal of `jb.integrate`.

    With u = width sinh(t), its log-density in t is a polynomial on each panel. Beyond them it
    goes on as the power law of the parameter that it has become.
    """

    pytree_data_fields = (
        "axis",
        "width",
        "ends",
        "values",
        "below",
        "rims",
        "exponents",
        "beyond",
        "limits",
        "log_mass",
        "levels",
    )

    def __init__(
        self, axis: Axes, width: Array, ends: Array, values: Array, open_ended: Array
    ) -> None:
        """`values` are the unnormalised log-density at the nodes of the panels between `ends`."""
        self.axis, self.width, self.ends = axis, width, ends
        top, shape = levelled(values)
        widths = (ends[:, 1] - ends[:, 0]) / 2
        inside = log_sum(xp.minimum(shape @ rule().to_points, 1) + np.log(rule().weights))
        live = (widths > 0) & xp.isfinite(top[:, 0])
        masses = xp.where(
            live, inside + xp.where(live, top[:, 0], 0) + xp.log(xp.where(live, widths, 1)), -np.inf
        )

        # Each tail's exponent comes from two nodes far enough apart to be free of rounding.
        panel = xp.stack([0 * (widths > 0).sum(), (widths > 0).sum() - 1])[:, None]
        node = np.array([[0, 3], [NODES - 1, NODES - 4]])
        t = spanning(ends, rule().nodes)[panel, node]
        s, level = self._reach(t), values[panel, node] - self._log_pace(t)
        level = xp.where(xp.isfinite(level), level, -1e30)
        exponents = (level[:, 1] - level[:, 0]) / xp.abs(s[:, 1] - s[:, 0])
        self.exponents = xp.where(level[:, 0] > -1e29, exponents, 1e10)
        falling = self.exponents > 1e-4
        beyond = xp.where(
            falling, level[:, 0] - xp.log(xp.where(falling, self.exponents, 1)), -np.inf
        )

        # A density that ends while it is still high has met an edge, where its support then ends.
        walled = ~open_ended & ~(falling & (beyond < log_sum(masses) + np.log(30 * tolerance())))
        walled &= xp.max(values[panel[:, 0]], 1) > log_sum(masses) - 10
        beyond = xp.where(walled, -np.inf, beyond)
        self.limits = xp.where(
            walled, axis(width * xp.sinh(t[:, 0])), xp.stack([axis.lower, axis.upper])
        )

        self.log_mass = log_sum(xp.concatenate([masses, beyond]))
        self.values = xp.where(live[:, None], values - self.log_mass, -1e30)
        self.levels = level[:, 0] - self.log_mass
        self.rims, self.beyond = s[:, 0], xp.exp(beyond - self.log_mass)
        shares = xp.exp(masses - self.log_mass)
        self.below = self.beyond[0] + xp.concatenate([0 * shares[:1], xp.cumsum(shares)])
        super().__init__((), validate_args=False)

    def _reach(self, t: Array) -> Array:
        """The coordinate in which a power-law tail is straight: `u` if that is a log, or else t."""
        return xp.where(self.axis.has_bound, self.width * xp.sinh(t), t)

    def _log_pace(self, t: Array) -> Array:
        return xp.where(self.axis.has_bound, xp.log(self.width * xp.cosh(t)), 0)

    def _outside(self, t: Array) -> tuple[Array, Array, Array]:
        """Whether `t` is past the panels, on which side, and the log of the mass beyond it."""
        upper = t > self.ends[-1, 1]
        exponent, rim, mass = (
            jnp.where(upper, x[1], x[0]) for x in (self.exponents, self.rims, self.beyond)
        )
        past = upper | (t < self.ends[0, 0])
        # A density that is level at its bound must stay so, not drift with the exponent's error.
        exponent = jnp.where(self.axis.has_bound & (jnp.abs(exponent - 1) < 1e-3), 1, exponent)
        distance = jnp.where(past, jnp.abs(self._reach(t) - rim), 0)
        log_mass = jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)), -jnp.inf)
        # At a wall, rounding must not put the last point of the support beyond it.
        return past & (mass > 0), upper, log_mass - exponent * distance

    def _locate(self, t: Array) -> tuple[Array, Array]:
        used = self.ends[:, 1] > self.ends[:, 0]
        panel = jnp.maximum(((t[..., None] >= self.ends[:, 0]) & used).sum(-1) - 1, 0)
        low, high = self.ends[panel, 0], self.ends[panel, 1]
        return panel, 2 * (t - low) / (high - low) - 1

    def _polynomial(self, panel: Array, y: Array) -> Array:
        """The log-density in t at points `y`, along a last axis, of each panel."""
        top = jax.lax.stop_gradient(self.values.max(-1, keepdims=True))
        coefficients = ((self.values - top) @ rule().to_coefficients)[panel]
        later = last = jnp.zeros_like(y)
        for k in range(NODES - 1, 0, -1):
            later, last = last, coefficients[..., k, None] + 2 * y * last - later
        return top[panel] + jnp.minimum(coefficients[..., :1] + y * last - later, 1)

    def _partial(self, panel: Array, y: Array) -> tuple[Array, Array]:
        """The mass of a panel up to `y`, and its slope there."""
        points, weights = rule().points.astype(y.dtype), rule().weights.astype(y.dtype)
        half = (y[..., None] + 1) / 2
        points = -1 + half * (np.pad(points, (0, 1), constant_values=1) + 1)
        density = jnp.exp(self._polynomial(panel, points))
        density *= ((self.ends[panel, 1] - self.ends[panel, 0]) / 2)[..., None]
        return (density[..., :-1] * weights * half).sum(-1), density[..., -1]

    def _log_density_of(self, u: Array) -> Array:
        t = jnp.arcsinh(u / self.width)
        (panel, y), (past, upper, log_tail) = self._locate(t), self._outside(t)
        inside = self._polynomial(panel, jnp.clip(y, -1.001, 1.001)[..., None])[..., 0]
        exponent = jnp.maximum(jnp.where(upper, self.exponents[1], self.exponents[0]), 1e-4)
        outside = log_tail + jnp.log(exponent) + self._log_pace(t)
        value = jnp.where(past, outside, jnp.where(jnp.abs(y) > 1.001, -jnp.inf, inside))
        return value - jnp.log(self.width * jnp.cosh(t))

    def _cdf_of(self, u: Array) -> Array:
        t = jnp.arcsinh(u / self.width)
        (panel, y), (past, upper, log_tail) = self._locate(t), self._outside(t)
        y = jnp.where(y < -1, -1, jnp.where(y > 1, 1, y))
        inside = jnp.minimum(self.below[panel] + self._partial(panel, y)[0], 1)
        return jnp.where(past, jnp.where(upper, 1 - jnp.exp(log_tail), jnp.exp(log_tail)), inside)

    def _quantile_of(self, q: Array) -> Array:
        used = self.ends[:, 1] > self.ends[:, 0]
        panel = jnp.maximum(((q[..., None] > self.below[:-1]) & used).sum(-1) - 1, 0)
        upper, past = q > 0.5, (q < self.beyond[0]) | (1 - q < self.beyond[1])
        mass = jax.lax.stop_gradient(self.below[panel + 1] - self.below[panel])
        wanted = jnp.where(past, mass / 2, q - self.below[panel])

        def excess(y: Array) -> tuple[Array, Array]:
            partial, slope = self._partial(panel, y)
            return (partial - wanted) / mass, slope / mass

        zero = jnp.zeros_like(q)
        y = roots.implicit(
            lambda y: excess(y)[0], roots.newton(excess, zero - 1, zero + 1, zero + 0.01)
        )
        t = spanning(self.ends[panel], y[..., None])[..., 0]
        exponent, rim, tail = (
            jnp.where(upper, x[1], x[0]) for x in (self.exponents, self.rims, self.beyond)
        )
        ratio = jnp.where(past, tail, 1) / jnp.where(past, jnp.minimum(q, 1 - q), 1)
        s = rim + jnp.where(upper, 1, -1) * jnp.log(ratio) / jnp.where(past, exponent, 1)
        far = jnp.where(
            self.axis.has_bound, s, self.width * jnp.sinh(jnp.where(self.axis.has_bound, 0, s))
        )
        return jnp.where(past, far, self.width * jnp.sinh(t))

    def _grid(self) -> tuple[Array, Array, Array]:
        # As many points in each panel, from its start. The last may have a few more.
        count, used = _GRID * len(self.ends), jnp.sum(self.ends[:, 1] > self.ends[:, 0])
        each = (count - 1) // jnp.maximum(used, 1)
        panel = jnp.minimum(jnp.arange(count) // each, used - 1)
        steps = (jnp.arange(count) - panel * each)[:, None] + np.array([0, 0.5, 1])
        y = jnp.minimum(2 * steps / each - 1, 1).astype(self.width.dtype)
        t, log_density = spanning(self.ends[panel], y), self._polynomial(panel, y)
        left, middle, right = jnp.exp(log_density).T
        cells = (t[:, 2] - t[:, 0]) * (left + 4 * middle + right) / 6  # Simpson's rule
        before = jnp.cumsum(cells) - cells
        below = self.below[panel] + before - before[panel * each]
        below = jnp.clip(below, self.below[panel], self.below[panel + 1])
        t, log_density = t[:, 0], log_density[:, 0]
        return self.width * jnp.sinh(t), log_density - jnp.log(self.width * jnp.cosh(t)), below

    def grid(self) -> tuple[Array, Array, Array]:
        """Ascending points that resolve the density, with its logarithm and CDF at each."""
        x, log_prob, below = super().grid()
        # The last millionth is known less well, and could show a false peak beside a bound.
        first, last = jnp.sum(below < 1e-6) - 1, jnp.sum(below < 1 - 1e-6)
        index = jnp.clip(jnp.arange(len(x)), jnp.maximum(first, 0), last)
        rim = (index == index[0]) | (index == index[-1])
        return x[index], log_prob[index] + 1e-4 * rim, below[index]

    def _moments(self) -> tuple[Array, Array]:
        unit, (top, shape) = self._unit(self.width), levelled(self.values)
        weights = jnp.exp(top + jnp.minimum(shape @ rule().to_points, 1)) * rule().weights
        weights *= (self.ends[:, 1:] - self.ends[:, :1]) / 2
        u = self.width * jnp.sinh(spanning(self.ends, rule().points))
        first, second = self._about_anchor(u.ravel(), weights.ravel(), unit)
        rims = self.width * jnp.sinh(jnp.stack([self.ends[0, 0], self.ends[-1, 1]]))
        scaled = jnp.where(self.beyond > 0, (self.axis(rims) - self.axis.anchor) / unit, 0)
        endless = jnp.isinf(jnp.stack([self.axis.lower, self.axis.upper]))

        def in_tails(power: int) -> Array:
            exists = endless & (self.exponents > power + 1e-4)
            gain = jnp.where(
                exists, self.exponents / jnp.where(exists, self.exponents - power, 1), 1
            )
            return jnp.sum(self.beyond * scaled**power * gain)

        first, second = first + in_tails(1), second + in_tails(2)
        return self.axis.anchor + unit * first, unit * jnp.sqrt(second - first**2)
