"""Beta distributions, and Gamma distributions as their limit.

JAX's incomplete beta function has no derivative in its shapes, and its factor in front cancels
badly at large ones. These forms, after DiDonato and Morris (1992), have neither fault.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logit, ndtri

from jaxbayes.core import roots
from jaxbayes.core.densities.mesh import leading
from jaxbayes.core.densities.special import smooth_log_peak
from jaxbayes.core.precision import epsilon, float_type
from jaxbayes.summaries.exact import shortest
from jaxbayes.summaries.exact.grids import Law

_MOST_TERMS = 100_000


class Beta(Law):
    """Beta(a, b) or, given a rate, b / rate times it. `log_prob` and `tails` are unscaled."""

    lower, upper = 0.0, 1.0

    def __init__(self, a: Any, b: Any, shape: tuple[int, ...], rate: Any = None) -> None:
        a, b = (jnp.broadcast_to(jnp.asarray(x, float_type()), shape) for x in (a, b))
        self.shape, self.rate = shape, rate
        self.proper = (a > 0) & (b > 0) & jnp.isfinite(a + b)
        self.a, self.b = a, b = jnp.where(self.proper, a, 2), jnp.where(self.proper, b, 2)
        # The log of x^a (1 - x)^b / B(a, b) at the mean, as a ratio of Poisson probabilities.
        whole, *parts = smooth_log_peak(jnp.stack([a + b, a, b]))
        self.peak = sum(parts) - whole + jnp.log(a * (b / (a + b)))

    @classmethod
    def of_beta(cls, d: Any) -> "Beta":
        """The law of numpyro's `Beta`."""
        return cls(d.concentration1, d.concentration0, d.batch_shape)

    @classmethod
    def of_gamma(cls, d: Any) -> "Beta":
        """The law of numpyro's `Gamma`: b Beta(a, b) / rate, with b past the reach of rounding."""
        b = lax.stop_gradient(d.concentration + 30.0) / epsilon()
        return cls(d.concentration, b, d.batch_shape, d.rate)

    def _placed(self, x: Any) -> Any:
        if self.rate is None:
            return x
        return jnp.where(x == 1, jnp.inf, x * self.b / self.rate)

    def _log_front(self, x: Any) -> tuple[Any, Any]:
        """The log of x^a (1 - x)^b / B(a, b), and a - (a + b) x."""
        a, b = self.a, self.b
        gap = a * (1 - x) - b * x
        front = a * _log_less_linear(-gap / a, x * ((a + b) / a))
        return self.peak + front + b * _log_less_linear(gap / b, (1 - x) * ((a + b) / b)), gap

    def log_prob(self, x: Any) -> Any:
        return self._log_front(x)[0] - jnp.log(x * (1 - x))

    def slope(self, x: Any, unit: Any) -> tuple[Any, Any]:
        return self.log_prob(x), (self.a - 1) * (unit / x) - (self.b - 1) * (unit / (1 - x))

    def tails(self, x: Any) -> tuple[Any, Any]:
        a, b, (front, gap) = self.a, self.b, self._log_front(x)
        swap = x > (a + 1) / (a + b + 2)
        pairs = (b, a), (a, b), (1 - x, x), (-gap, gap)
        tail = jnp.exp(front) / _fraction(*(jnp.where(swap, *pair) for pair in pairs))
        return jnp.where(swap, 1 - tail, tail), jnp.where(swap, tail, 1 - tail)

    def _guess(self, z: Any) -> Any:
        """The quantile with the normal score z, for shapes of 1 or more (A&S 26.5.22)."""
        a, b = lax.stop_gradient((jnp.maximum(self.a, 1), jnp.maximum(self.b, 1)))
        r, s, spread = 1 / (2 * a - 1), 1 / (2 * b - 1), (z**2 - 3) / 6
        h = 2 / (r + s)
        w = -z * jnp.sqrt(h + spread) / h - (s - r) * (spread + 5 / 6 - 2 / (3 * h))
        return jnp.minimum(a / (a + b * jnp.exp(2 * w)), 1 - epsilon())

    def _quantile(self, q: Any, upper_tail: Any, active: Any = True) -> Any:
        right, tail = (q > 0.5) ^ upper_tail, jnp.where(q > 0.5, 1 - q, q)
        p, sign = jnp.where(tail > 0, tail, 0.5), jnp.where(right, -1, 1)
        tiny = float(np.finfo(float_type()).tiny)

        def excess(x: Any) -> tuple[Any, Any]:
            mass = jnp.where(right, *self.tails(x)[::-1])
            return jnp.where(active, sign * jnp.log(mass / p), 0), mass

        def halley(t: Any) -> tuple[Any, Any]:
            # In the logit, the log of either tail is concave, and straight far out.
            x = jax.nn.sigmoid(t)
            (value, mass), (front, gap) = excess(x), self._log_front(x)
            slope = jnp.exp(front) / mass
            slope *= jnp.clip(1 - value * (gap / slope - sign) / 2, 0.5, 2)
            # The last step triples the digits, so the scale tells the search to stop a step early.
            return value * epsilon() ** 0.65, slope * epsilon() ** 0.65

        start = self._guess(sign * ndtri(lax.stop_gradient(p)))
        low, high = (jnp.full_like(start, np.log(end)) for end in (tiny, 4 / epsilon()))
        x = jax.nn.sigmoid(roots.newton(halley, low, high, logit(start)))
        # A quantile that rounds to a bound stays there.
        moves = (x > tiny / epsilon()) & (x < 1 - epsilon()) & active
        safe = lax.stop_gradient(jnp.where(moves, x, start))
        scale = roots.implicit(
            lambda scale: excess(safe * scale)[0] + ~moves * scale, jnp.ones_like(x)
        )
        return jnp.where(tail > 0, jnp.where(moves, safe * scale, jnp.round(x)), right)

    def icdf(self, q: Any, upper_tail: Any) -> Any:
        return self._placed(self._quantile(q, upper_tail))

    def hpd(self, prob: Any) -> tuple[Any, Any]:
        # The mass leans to the side of the lesser shape, which goes where floats are finest.
        mirrored = self.a > self.b
        a, b = jnp.where(mirrored, self.b, self.a), jnp.where(mirrored, self.a, self.b)
        falling = a <= 1
        limit = self._quantile(prob, mirrored, falling)
        peaked = Beta(jnp.where(falling, 2, a), jnp.where(falling, 2, b), self.shape)
        start = peaked._start(lax.stop_gradient(prob))
        ends, settled = shortest.polish(peaked, start, jnp.zeros(start.shape, bool), prob)
        ends = jnp.where(mirrored, 1 - ends, ends)
        ends = self._placed(jnp.where(falling, jnp.stack([mirrored, limit]), ends))
        return jnp.where(mirrored, ends[::-1], ends), settled

    def _start(self, prob: Any) -> Any:
        """The equal-tailed interval, moved towards the mode by as much as the skewness asks."""
        a, b = lax.stop_gradient((self.a, self.b))
        z, skew = -ndtri((1 - prob) / 2), (b - a) / (a + b) * jnp.sqrt(1 / a + 1 / b)
        below = (1 - prob) * jax.nn.sigmoid(-1.6 * skew * (z + 0.8))
        ends = self._guess(leading([1, -1], a) * ndtri(jnp.stack([below, 1 - prob - below])))
        return jnp.minimum(ends, jnp.stack([(a - 1) / (a + b - 2), jnp.ones_like(a)]))

    def mode(self) -> Any:
        """The peak, or the bound at which the density is highest."""
        a, b = self.a, self.b
        peaked = (a > 1) & (b > 1)
        return self._placed(jnp.where(peaked, (a - 1) / jnp.where(peaked, a + b - 2, 1), a > b))


def _log_less_linear(excess: Any, ratio: Any) -> Any:
    """log(ratio) - excess, where ratio = 1 + excess, with the digits of whichever has more."""
    close = jnp.abs(excess) < 0.01
    t = jnp.where(close, excess, 0)
    series = -sum((-t) ** k / k for k in range(9, 1, -1))
    return jnp.where(close, series, jnp.log(ratio) - (ratio - 1))


def _sum_fraction(a: Any, b: Any, x: Any, gap: Any) -> Any:
    """x^a (1 - x)^b / (B(a, b) I_x(a, b)), by Steed's method, for x up to about the mean."""

    def term(m: Any) -> tuple[Any, Any]:
        """The numerator less its factor b - m, and the denominator."""
        share = 1 / (a + 2 * m - 1)
        numerator = m * ((a + m - 1) * share) * ((a + b + m - 1) * x * share)
        rest = (a + m) / (a + 2 * m + 1) * (gap + 1 + m * (2 - x))
        return numerator, m + m * ((b - m) * x) * share + rest

    def add(state: Any) -> Any:
        m, total, last, change, bound = state
        numerator, denominator = term(m)
        factor = numerator * last
        last = 1 / (denominator + factor * ((b - m) * x))
        change *= -factor * last * ((b - m) * x)
        # At a whole b the fraction ends, but its derivative goes on.
        bound *= jnp.abs(factor * last) * ((jnp.abs(b - m) + 1) * x)
        return m + 1, total + change, last, change, bound

    def unfinished(state: Any) -> Any:
        return jnp.any(state[4] > epsilon() / 4 * jnp.abs(state[1])) & (state[0] < _MOST_TERMS)

    numerator, denominator = term(1)
    change, bound = (numerator * (c * x) / denominator for c in (b - 1, jnp.abs(b - 1) + 1))
    state = (
        jnp.asarray(2, a.dtype),
        a / (a + 1) * (gap + 1) + change,
        1 / denominator,
        change,
        bound,
    )
    return lax.while_loop(unfinished, add, state)[1]


_fraction = jax.custom_jvp(_sum_fraction)


@_fraction.defjvp
def _fraction_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    """A loop can't be differentiated in reverse, so each partial derivative is taken forwards."""
    basis = [leading(row, primals[0]) + 0 * primals[0] for row in np.eye(len(primals))]
    partials = jax.vmap(lambda *unit: jax.jvp(_sum_fraction, primals, unit)[1])(*basis)
    return _fraction(*primals), sum(p * t for p, t in zip(partials, tangents, strict=True))
