"""Highest-density intervals, equal-tailed intervals and quantiles."""

import math
from typing import Any, NamedTuple

import numpy as np

from jaxbayes.core.arguments import as_floats, check_probability, is_traced
from jaxbayes.core.status import warn
from jaxbayes.summaries import exact, ops, selection
from jaxbayes.summaries.empirical import Empirical, narrowest, window
from jaxbayes.summaries.runner import run
from jaxbayes.summaries.sets import Options, Sets

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


class Interval(NamedTuple):
    """The two ends of an interval, or of an array of them.

    Examples:
        >>> jb.Interval(1.0, 3.5).width
        2.5
    """

    lower: Any
    upper: Any

    @property
    def width(self) -> Any:
        """`upper - lower`."""
        dtype = getattr(self.upper, "dtype", np.dtype(float))
        if dtype.kind == "i" and dtype.itemsize < 8:
            return self.upper.astype(int) - self.lower
        return self.upper - self.lower


class Levels(NamedTuple):
    """Checked probabilities: the decimals that the user typed, or else a traced vector."""

    typed: tuple[float, ...]
    traced: Any
    shape: tuple[int, ...]

    @classmethod
    def of(cls, prob: Any, name: str = "prob", *, closed: bool = False) -> "Levels":
        """Check one probability, or an array of them."""
        if type(prob) is float and 0 < prob < 1:
            return cls((prob,), None, ())
        array = as_floats(prob, name)
        check_probability(array, name, closed=closed)
        if not array.size:
            raise ValueError(f"{name} is empty.")
        if is_traced(array):
            return cls((), array.ravel(), array.shape)
        return cls(tuple(float(str(p)) for p in np.asarray(array).ravel()), None, array.shape)

    def run(self, sets: Sets, statistic: Any, view: Any = None, **options: Any) -> Any:
        """Apply `statistic(view(empirical), prob, **options)` at each level, on one sort."""
        parts = sets.run(
            _at_each, self.traced, of=statistic, view=view, typed=self.typed, **options
        )
        return self.stacked(parts)

    def stacked(self, parts: list[tuple[Any, ...]]) -> list[Any]:
        """Join each level's outputs, with the levels' axes first."""
        if not self.shape:
            return list(parts[0])
        xp = ops.namespace(parts[0][0])
        return [xp.stack(ys).reshape(self.shape + ys[0].shape) for ys in zip(*parts, strict=True)]

    def warn_if_few(self, sets: Sets) -> None:
        """Warn if the interval leaves out less than one draw."""
        if self.typed and sets.size * (1 - max(self.typed)) < 1 - 1e-9:
            shape = sets.values.shape
            cure = f" If its shape {shape} is (chain, draw, ...), pass axis=(0, 1)."
            warn(
                f"{sets.name} has {sets.size} draws along the axis, too few for a "
                f"{100 * max(self.typed):g}% interval." + cure * (sets.size < math.prod(shape))
            )


def hpd(
    samples: Any,
    prob: Any = 0.95,
    *,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Any:
    r"""The highest posterior density interval: the narrowest that holds `prob`.

    With $N$ sorted draws and $w = \lfloor pN \rfloor$, it is the first of the narrowest
    $(x_i, x_{i+w})$ (Chen and Shao 1999). With weights, it is the narrowest window that holds more
    than $p$ of their sum. For a density with several modes, see `hpd_region`.

    Args:
        samples: An array of draws, a pytree or table of them, a sampler's result, or a scalar
            numpyro distribution, whose interval is exact.
        prob: The probability, or an array of them, whose axes then lead the result.
        axis: The axis of the draws, or a tuple such as `(0, 1)` for (chain, draw, ...). A
            container that labels its chains and draws needs none.
        weights: One non-negative weight for each draw, of any scale.
        log_weights: Their logarithms, instead.
        bounds: `(lower, upper)`, with None for an open end, or a dict of such pairs by name. An
            interval that reaches a bound ends exactly on it.
        period: The period of an angle or a phase, or a dict by name. An interval that wraps has
            `upper = lower + width`, past the end of the cycle.
        nan_policy: A set that holds NaN gives NaN (`"propagate"`), leaves those draws out
            (`"omit"`), or raises in an eager call (`"raise"`). Masked draws are always left out.

    Returns:
        An `Interval`, or one for each parameter in the structure of `samples`.

    Examples:
        >>> draws = np.random.default_rng(0).exponential(size=100_000)
        >>> lower, upper = jb.hpd(draws, 0.9, bounds=(0, None))
        >>> print(lower, upper.round(1))
        0.0 2.3
    """
    levels = Levels.of(prob)
    plain = weights is log_weights is bounds is period is None and nan_policy == "propagate"
    if plain and axis == 0 and type(prob) is float and _is_ample_vector(samples, prob):
        # Opening containers and lining up options would take longer than one short sort.
        with np.errstate(all="ignore"):
            ((lower, upper),) = _hpd_from_tails(np, samples[None], levels.typed, consume=False)
        return Interval(lower[0], upper[0])

    def of_draws(sets: Sets) -> Interval:
        levels.warn_if_few(sets)
        if sets.is_plain and levels.typed:
            parts = run(_hpd_from_tails, sets.values, axis=sets.axes, probs=levels.typed)
            lower, upper = levels.stacked(parts)
        else:
            lower, upper = levels.run(sets, _hpd)
        return Interval(sets.located(lower), sets.located(upper))

    options = Options(axis, weights, log_weights, bounds, period, nan_policy)
    return options.map(samples, of_draws, lambda d: Interval(*exact.hpd(d, prob)))


def eti(
    samples: Any,
    prob: Any = 0.95,
    *,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Any:
    r"""The equal-tailed interval, between the quantiles at $(1 - p)/2$ and $(1 + p)/2$.

    The arguments and the result are those of `hpd`.

    Examples:
        >>> print(*jb.eti(np.arange(101.0), 0.5))
        25.0 75.0
    """
    levels = Levels.of(prob)

    def of_draws(sets: Sets) -> Interval:
        levels.warn_if_few(sets)
        return Interval(*map(sets.located, levels.run(sets, _eti)))

    options = Options(axis, weights, log_weights, bounds, period, nan_policy)
    return options.map(samples, of_draws, lambda d: Interval(*exact.eti(d, prob)))


def quantile(
    samples: Any,
    q: Any,
    *,
    axis: Any = 0,
    weights: Any = None,
    log_weights: Any = None,
    bounds: Any = None,
    period: Any = None,
    nan_policy: str = "propagate",
) -> Any:
    r"""The value below which a share `q` of the probability lies.

    Without weights it interpolates the sorted draws at $q (N - 1)$, as NumPy does by default. With
    weights it is the least draw whose cumulative weight reaches $q$: NumPy's `inverted_cdf`. A
    circle is cut opposite the circular mean. The other arguments are those of `hpd`.

    Returns:
        An array whose leading axes are those of `q`, or one for each parameter.

    Examples:
        >>> jb.quantile([1, 2, 3, 4], [0.25, 0.5], weights=[1, 1, 1, 5])
        array([2., 4.])
    """
    levels = Levels.of(q, "q", closed=True)

    def of_draws(sets: Sets) -> Any:
        result = sets.run(_quantile, levels.traced, typed=levels.typed)
        result = ops.namespace(result).moveaxis(result, -1, 0)
        return sets.located(result.reshape(levels.shape + result.shape[1:])[()])

    options = Options(axis, weights, log_weights, bounds, period, nan_policy)
    return options.map(samples, of_draws, lambda d: exact.quantile(d, q))


def _is_ample_vector(x: Any, prob: float) -> bool:
    return type(x) is np.ndarray and x.ndim == 1 and x.dtype in _FLOATS and len(x) * (1 - prob) > 1


def _hpd_from_tails(
    xp: Any, x: Any, probs: tuple[float, ...], consume: bool = True
) -> list[tuple[Any, Any]]:
    """A window's ends lie in the tails, so only they are put in order. Integers stay exact."""
    x = x if x.dtype.kind in "iu" else ops.floats(x)
    n = x.shape[1]
    low, high = selection.tails(x, n - window(min(probs), n), consume=consume)
    parts = []
    for prob in probs:
        starts = n - window(prob, n)
        lower, upper = narrowest(xp, low[:, :starts], high[:, -starts:])
        if x.dtype.kind not in "iu" and (xp is not np or np.count_nonzero(np.isnan(high[:, -1]))):
            void = xp.where(xp.isnan(high[:, -1:]), np.nan, 1).astype(x.dtype)
            lower, upper = lower * void, upper * void
        parts.append((lower[:, 0], upper[:, 0]))
    return parts


def _at_each(
    draws: Empirical, traced: Any = None, *, of: Any, view: Any, typed: Any, **options: Any
) -> Any:
    if traced is not None:
        draws.void |= ~((traced > 0) & (traced < 1)).all(axis=1, keepdims=True)
        typed = [traced[:, i : i + 1] for i in range(traced.shape[1])]
    subject = draws if view is None else view(draws)
    return [of(subject, prob, **options) for prob in typed]


def _hpd(draws: Empirical, prob: Any) -> tuple[Any, Any]:
    lower, upper = draws.hpd(prob)
    return lower[:, 0], upper[:, 0]


def _eti(draws: Empirical, prob: Any) -> tuple[Any, Any]:
    ends = draws.quantile((1 + prob * np.array([[-1.0, 1.0]])) / 2)
    return ends[:, 0], ends[:, 1]


def _quantile(draws: Empirical, traced: Any = None, *, typed: tuple[float, ...]) -> Any:
    if traced is None:
        return draws.quantile(np.array([typed]))
    return draws.quantile(traced) * draws.xp.where((traced >= 0) & (traced <= 1), 1, np.nan)
