"""What `sample` returns."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxbayes import summaries
from jaxbayes.inference.posterior import Posterior, moments_of, result_type


@result_type
class SampledPosterior(Posterior):
    """A posterior held as draws. It has the methods of `Posterior`.

    Attributes:
        draws: Each parameter's draws, shaped (chain, draw, ...).
        stats: For each draw: `diverging`, `lp`, `energy`, `step_size`, `n_steps` and
            `acceptance_rate`.
        log_weights: The draws' log weights after `reweight`, and otherwise None.
        pareto_k: The Pareto k of those weights.
    """

    draws: dict[str, Any]
    stats: dict[str, Any]
    log_weights: Any = None
    pareto_k: Any = None

    def reweight(self, prior: Any, **options: Any) -> "SampledPosterior":
        """The posterior under another prior, by importance weights on these draws.

        One that has lost its `source` needs the options `model`, `data` and `inputs`: see
        `jaxbayes.inference.nuts.reweighting.reweight`.
        """
        from jaxbayes.inference.nuts.reweighting import reweight

        return reweight(self, prior, **options)

    def summary(self, prob: Any = 0.95) -> summaries.Summary:
        """The table of all parameters, with the diagnostics of the chains."""
        if np.ndim(self.status):
            return super().summary(prob)
        draws = {name: self.draws[name] for name in self.names}
        table = summaries.summary(
            draws, prob, log_weights=self.log_weights, group_by_chain=True, bounds=self.bounds
        )
        rows = {k: table[k]._replace(mean=m, std=s) for k, (m, s) in self._existing_moments()}
        return summaries.Summary(rows, prob, self.bounds)

    def _summarize(
        self, name: str, summarize: Callable[..., Any], *args: Any, bounded: bool
    ) -> Any:
        options = {"bounds": self.bounds[name]} if bounded else {}
        draws = self.draws[name]
        return summarize(draws, *args, axis=(0, 1), log_weights=self.log_weights, **options)

    def _moments(self, name: str) -> tuple[Any, Any]:
        return moments_of(self.draws[name], self.log_weights)
