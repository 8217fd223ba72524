"""Bayes factors and the probabilities of models."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxbayes.checks.tables import render
from jaxbayes.core.arguments import as_floats, as_masked, check_choice, check_names, is_traced
from jaxbayes.core.compiling import deliver
from jaxbayes.core.precision import float_type, is_eager, working_precision, xp
from jaxbayes.core.status import Status, doubt, fault, static
from jaxbayes.inference.posterior import Posterior

_UNNORMALISED = (
    "The evidence of $names has an arbitrary factor, because its prior is improper or not "
    "normalised, so a Bayes factor would have no meaning. Use a proper prior: a numpyro "
    "distribution, or bounds on one of jb.priors. Only jb.integrate can normalise a Jeffreys or "
    "function prior."
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        names: The models, in the order given.
        log_evidence: Each model's log evidence.
        probability: Each model's posterior probability.
        status: `Status` bits, with those of the posteriors.
    """

    log_evidence: dict[str, Any]
    probability: dict[str, Any]
    status: Any
    names: tuple[str, ...] = static()

    def log_bayes_factor(self, model: str, against: str) -> Any:
        """The natural logarithm of `bayes_factor`."""
        check_choice(model, "model", self.names)
        check_choice(against, "against", self.names)
        return self.log_evidence[model] - self.log_evidence[against]

    def bayes_factor(self, model: str, against: str) -> Any:
        """The ratio of two evidences. Above 1, the data favour `model`."""
        with np.errstate(over="ignore"):
            return xp.exp(self.log_bayes_factor(model, against))

    def __repr__(self) -> str:
        def rows() -> Iterator[list[str]]:
            best = max(self.names, key=lambda name: self.log_evidence[name])
            for name in self.names:
                numbers = self.bayes_factor(name, best), self.probability[name]
                yield [name, f"{self.log_evidence[name]:.3f}", *(f"{x:.3g}" for x in numbers)]

        return render(self, ["", "log evidence", "Bayes factor", "probability"], rows)


def compare(evidences: Mapping[str, Any], *, prior: Mapping[str, Any] | None = None) -> Comparison:
    r"""The probabilities of models of the same data (Kass and Raftery 1995).

    $$P(M_i \mid x) = \frac{Z_i P(M_i)}{\sum_j Z_j P(M_j)}, \qquad
    Z_i = \int p(x \mid \theta, M_i)\, p(\theta \mid M_i)\, d\theta$$

    An evidence whose prior isn't normalised is refused. Stacks of posteriors, as `jb.batch`
    returns, are compared row by row.

    Args:
        evidences: For each model's name, a posterior from `jb.integrate` or `jb.laplace`, or the
            *logarithm* of its evidence. For a model with no free parameter, that is its
            log-likelihood.
        prior: Each model's prior probability, or any positive multiple of those. By default, equal.

    Examples:
        >>> fair = np.log(120 / 1024)  # 7 heads in 10
        >>> result = jb.checks.compare({"fair": fair, "bent": np.log(1 / 11)})
        >>> print(result.bayes_factor("fair", "bent").round(3), result.probability["fair"].round(3))
        1.289 0.563
    """
    if not isinstance(evidences, Mapping) or len(evidences) < 2:
        raise ValueError("evidences must be a dict from the names of two or more models.")
    names = tuple(evidences)
    if prior is not None and not isinstance(prior, Mapping):
        raise TypeError(f"prior must be a dict from names to probabilities, not {prior!r:.60}.")
    prior = dict.fromkeys(names, 1.0) if prior is None else prior
    check_names(prior, names, "prior")
    _check_same_data(evidences)
    with working_precision():
        rows = [(*_evidence(evidences[k], k), as_floats(prior[k], f"prior[{k!r}]")) for k in names]
        arrays = xp.broadcast_arrays(*(x for row in rows for x in row))
        log_z, normalised, statuses, weights = (xp.stack(arrays[i::4]) for i in range(4))
        log_z, weights = log_z.astype(float_type()), weights.astype(float_type())
        if is_eager() and not (
            np.all((weights >= 0) & (weights < np.inf)) and weights.any(0).all()
        ):
            raise ValueError(f"prior must hold probabilities that aren't all 0, not {prior}.")
        log_odds = log_z + xp.log(weights)
        odds = xp.exp(log_odds - xp.max(log_odds, 0))
        probability = odds / odds.sum(0)
        undefined = ~(log_odds < np.inf) | xp.all(log_odds == -np.inf, 0)
        status = functools.reduce(operator.or_, statuses)
        status |= xp.any(~normalised, 0) * np.int32(Status.IMPROPER)
        status |= xp.any(undefined, 0) * np.int32(Status.INVALID_INPUT)
        void = xp.where(xp.any(~normalised | undefined, 0), np.nan, 1)
        log_evidence, probabilities = (
            dict(zip(names, x * void, strict=True)) for x in (log_z, probability)
        )
        # One row of a stack doesn't stop the others.
        found = doubt if status.ndim else fault
        missing = "The evidence of $names is NaN or infinite, or no model can explain the data."
        findings = [
            found(Status.IMPROPER, _by_model(~normalised), _UNNORMALISED, labels=names),
            found(Status.INVALID_INPUT, _by_model(undefined), missing, labels=names),
        ]
        overall = functools.reduce(
            operator.or_, (xp.any(status & s.value) * s.value for s in Status)
        )
        result = deliver(
            Comparison(log_evidence, probabilities, status, names), xp.int32(overall), findings
        )
    log_evidence, probabilities = (
        {k: x[k] for k in names} for x in (result.log_evidence, result.probability)
    )
    return Comparison(log_evidence, probabilities, result.status, names)


def _by_model(found: Any) -> Any:
    return found.reshape(len(found), math.prod(found.shape[1:])).any(1)


def _evidence(given: Any, name: str) -> tuple[Any, Any, Any]:
    """The log evidence, whether it is normalised, and its status."""
    if not isinstance(given, Posterior):
        return as_floats(given, f"evidences[{name!r}]"), np.True_, np.int32(0)
    if not hasattr(given, "log_evidence"):
        raise TypeError(
            f"evidences[{name!r}] holds draws, which give no evidence. Use jb.integrate or "
            "jb.laplace."
        )
    return given.log_evidence, given.evidence_is_normalized, given.status  # type: ignore[attr-defined]


def _check_same_data(evidences: Mapping[str, Any]) -> None:
    """Models may split the data into different blocks, so only the values are compared."""
    seen = {}
    for name, given in evidences.items():
        if isinstance(given, Posterior) and given.source is not None:
            data = given.source.data
            blocks = [
                as_masked(x, "data")
                for x in (data.values() if isinstance(data, Mapping) else [data])
            ]
            if not any(is_traced(x) for x, _ in blocks):
                values = np.concatenate(
                    [np.asarray(x)[... if kept is None else kept].ravel() for x, kept in blocks]
                )
                seen[name] = np.sort(values[~np.isnan(values)])
    for name, values in seen.items():
        first, others = next(iter(seen.items()))
        if values.shape != others.shape or not np.allclose(values, others, rtol=1e-6, atol=0):
            raise ValueError(
                f"The evidences of {first!r} and {name!r} are of different data, so their ratio is "
                "no Bayes factor. If one is of transformed data, add the log of the Jacobian to "
                "its log_evidence, and pass that number."
            )
