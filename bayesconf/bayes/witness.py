"""Which replicates have a proper posterior because a pilot data set has one.

A regular fit says that no data-made ridge leads away. So does a fit on a bound, such as a variance
of zero, if the pilot's likelihood stays level there too: the prior was then tried on that edge.
"""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.likelihood.fit import escape_path, loglik
from bayesconf.likelihood.sample import Sample
from bayesconf.results.status import Status

#: How far below its peak the pilot's likelihood may be at an edge that its check has reached.
_DEPTH = 100.0


@dataclass(frozen=True)
class Witness:
    """One regular data set whose posterior was checked, and the maximum of its likelihood."""

    data: Data
    top: float

    def vouches_for(self, sample: Sample) -> Array:
        problem, fits = sample.problem, sample.fits.fit
        found = np.asarray(fits.status == Status.OK)
        rows = np.flatnonzero((fits.status == Status.BOUNDARY) & fits.escape.any(axis=1))
        if len(rows):
            points = np.concatenate(escape_path(fits[rows], (0.0, 5.0)))
            near, far = loglik(problem.model, problem.frame, points, self.data).reshape(2, -1)
            found[rows] = (far > self.top - _DEPTH) & (far > near - 0.01)
        return found
