"""One scalar parameter as a picture needs it, from draws or from a distribution."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxbayes.core.densities import scalars
from jaxbayes.core.kernels import compiled
from jaxbayes.core.packing import Packed, pack
from jaxbayes.core.precision import working_precision
from jaxbayes.summaries import hpd_region, quantile
from jaxbayes.summaries.modes import density_curve

_POINTS, _MOST_BARS = 400, 200


@dataclasses.dataclass
class View:
    """A parameter's marginal.

    Attributes:
        subject: A vector of draws, or a distribution of one scalar.
        options: The `weights` and `bounds` of draws.
        bounds: Infinite where absent.
    """

    subject: Any
    options: dict[str, Any]
    bounds: tuple[float, float]
    unit: Any = None

    @property
    def is_exact(self) -> bool:
        """Whether the subject is a distribution."""
        return not isinstance(self.subject, np.ndarray)

    @property
    def discrete(self) -> bool:
        """Whether the mass lies on the integers."""
        return (
            scalars.is_discrete(self.subject) if self.is_exact else self.subject.dtype.kind != "f"
        )

    def quantiles(self, prob: float) -> np.ndarray:
        """The equal-tailed interval, with the median between its ends."""
        return np.asarray(
            quantile(self.subject, [(1 - prob) / 2, 0.5, (1 + prob) / 2], **self.options)
        )

    def region(self, prob: float) -> np.ndarray:
        """The pieces of the HPD region, one to a row."""
        ends = np.stack(hpd_region(self.subject, prob, max_intervals=8, **self.options), -1)
        return ends[~np.isnan(ends[:, 0])]

    def window(self, prob: float) -> tuple[float, float]:
        """A range that shows an interval of `prob`, and any bound close to it."""
        low, _, high = self.quantiles(max(prob, 0.9))
        far_low, _, far_high = self.quantiles(1 - (1 - max(prob, 0.9)) / 50)
        span = high - low or abs(high) or 1.0
        low = min(max(far_low, low - 0.4 * span), low - 0.1 * span)
        high = max(min(far_high, high + 0.4 * span), high + 0.1 * span)
        lower, upper = self.bounds
        return (
            lower if low - lower < 0.1 * span else low,
            upper if upper - high < 0.1 * span else high,
        )

    def has_bars(self, low: float, high: float) -> bool:
        """Whether the range holds few enough integers to show each."""
        return self.discrete and high - low <= _MOST_BARS

    def curve(self, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
        """The density within a range, or the probability of each integer if it `has_bars`."""
        low, high = max(low, self.bounds[0]), min(high, self.bounds[1])
        if self.has_bars(low, high):
            x = np.arange(np.ceil(low), np.floor(high) + 1)
            return x, self._density(x) if self.is_exact else self._shares(x)
        x = np.linspace(low, high, _POINTS)
        if not self.is_exact:
            grid, density = self._estimate
            x = np.union1d(x, grid[(grid > low) & (grid < high)])
            return x, _averaged(x, grid, density)
        # Quantiles find narrow peaks. A density may be undefined on a bound, or an atom.
        inner = quantile(self.subject, (np.arange(_POINTS // 2) + 0.5) / (_POINTS // 2))
        nudge = max(1e-9 * (high - low), 2 * np.spacing(max(abs(low), abs(high))))
        x = np.sort(np.clip(np.append(x, inner), low + nudge, high - nudge))
        x = np.round(x) if self.discrete else x
        return x, self._density(x)

    @functools.cached_property
    def _estimate(self) -> Any:
        return density_curve(self.subject.astype(float), **self.options)

    def _shares(self, integers: np.ndarray) -> np.ndarray:
        weights = self.options["weights"]
        weights = np.ones(len(self.subject)) if weights is None else weights
        edges = np.append(integers, integers[-1] + 1) - 0.5
        return np.histogram(self.subject.astype(float), edges, weights=weights)[0] / weights.sum()

    def _density(self, x: np.ndarray) -> np.ndarray:
        with working_precision():
            return np.asarray(_density(pack(self.subject), x.astype(int) if self.discrete else x))


def _averaged(x: np.ndarray, grid: np.ndarray, density: np.ndarray) -> np.ndarray:
    """The mean density around each x, over too little range and mass to blunt a real peak.

    The estimate's finest cells hold a few draws each, and would show as whiskers.
    """
    fine = np.union1d(grid, x[(x > grid[0]) & (x < grid[-1])])
    heights = np.interp(fine, grid, density)
    mass = np.append(0, np.cumsum(np.diff(fine) * (heights[1:] + heights[:-1]) / 2))
    reach = 1 / np.maximum(60 / (x[-1] - x[0]), 40 * np.interp(x, grid, density))
    ends = np.clip([x - reach, x + reach], grid[0], grid[-1])
    inside = (x >= grid[0]) & (x <= grid[-1]) & (ends[1] > ends[0])
    held = np.diff(np.interp(ends, fine, mass), axis=0)[0]
    return np.divide(held, ends[1] - ends[0], out=np.zeros_like(x), where=inside)


@compiled
def _density(packed: Packed, x: Any) -> Any:
    return jnp.exp(packed.unpack().log_prob(x))


def ceiling(x: np.ndarray, density: np.ndarray) -> float:
    """The height to show: the peak's, unless that is a spike at an end of the range."""
    margin = 0.01 * (x[-1] - x[0])
    inside = (x >= x[0] + margin) & (x <= x[-1] - margin)
    top = np.nanmax(density[np.isfinite(density)], initial=0)
    return min(top, 1.5 * np.nanmax(density[inside])) if len(x) > _MOST_BARS else top
