"""Where every kind of posterior begins: at the peak, with a look along each axis."""

from typing import NamedTuple

from jax import Array

from jaxbayes.core import linalg
from jaxbayes.core.precision import xp
from jaxbayes.core.status import Finding
from jaxbayes.inference.fitting.rounds import Peak, unexplored
from jaxbayes.inference.fitting.search import ROUGH, no_gradient, searcher
from jaxbayes.inference.probes.axis_scan import Scan, scan
from jaxbayes.inference.probes.rounding import rounding_findings
from jaxbayes.inference.probes.tails import Tails, improper_findings
from jaxbayes.inference.probes.vanishing import vanishing_findings
from jaxbayes.modeling.coordinates import Coordinates
from jaxbayes.modeling.problem import Problem

MOST_DENSE = 200
"""Beyond this many entries, draws get by without a search for the peak or a dense frame."""


class Vantage(NamedTuple):
    """What is known of a posterior before it is integrated, sampled or approximated.

    Attributes:
        peak: Where the search for the peak of the density of `u` ended.
        here: Coordinates anchored there. A funnel has no peak, and the start stands in.
        frame: Its width there. If there was no search, a vector that stands for a diagonal one.
    """

    problem: Problem
    peak: Peak
    here: Coordinates
    frame: Array
    scan: Scan

    @property
    def searched(self) -> bool:
        return self.frame.ndim == 2

    @property
    def sigma(self) -> Array:
        return linalg.row_norms(self.frame)

    def findings(self, tails: Tails, own: list[Finding]) -> list[Finding]:
        """A method's `own` findings among those that all share, causes first."""
        problem, peak, here = self.problem, self.peak, self.here
        free, search = xp.full(len(self.frame), peak.is_summit), []
        if self.searched:
            search = [no_gradient(peak), *rounding_findings(problem, here, peak, free)]
        return [
            *search,
            *improper_findings(problem, here.axes, tails),
            *own,
            *vanishing_findings(problem, here, self.frame, self.scan.vanishes),
        ]


def from_peak(problem: Problem, start: Coordinates, tolerance: float = ROUGH) -> Vantage:
    """Climb to within `tolerance` sigmas of the peak, and look about."""
    peak = searcher(problem, start)(unexplored(start.axes.anchor), 1, tolerance)
    usable = peak.is_summit | peak.walled & peak.finished & peak.settled & ~xp.any(peak.pinned)
    here = start.at(xp.where(usable, peak.anchor, start.axes.anchor))
    frame = xp.where(usable, peak.frame, xp.eye(len(peak.frame), dtype=peak.frame.dtype))
    return Vantage(problem, peak, here, frame, scan(problem, here, frame))


def from_start(problem: Problem, start: Coordinates) -> Vantage:
    """Look about with no search."""
    frame = xp.ones_like(start.axes.anchor)
    return Vantage(problem, unexplored(frame[:1]), start, frame, scan(problem, start, frame))
