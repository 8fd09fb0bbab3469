"""A recipe for one sample, as a method for `compare` and `coverage`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import BayesconfError, BayesconfWarning, InputError
from bayesconf.methods import Fitted, Method, Sample
from bayesconf.results.distribution import Distribution
from bayesconf.results.status import Status
from bayesconf.results.steps import StepDistribution


@dataclass(frozen=True)
class OnEach(Method):
    """Apply ``recipe(data)`` to one data set at a time; it returns a distribution.

    ``data`` holds the observed arrays by name, with no batch axis: for example
    ``OnEach(lambda data: empirical_likelihood(data["y"]), name="el")``. A replicate for which the
    recipe raises a bayesconf error counts as failed.
    """

    recipe: Callable[[dict[str, Array]], Distribution]
    name: str = "nonparametric"

    batch = 100

    def _apply(self, sample: Sample, row: int) -> Distribution | BayesconfError:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BayesconfWarning)
                found = self.recipe({name: x[row] for name, x in sample.observed.items()})
        except BayesconfError as error:
            return error
        if not isinstance(found, Distribution):
            raise InputError(f"The recipe of {self.name!r} must return a distribution: {found!r}.")
        return found

    def fit(self, sample: Sample) -> Fitted:
        outcomes = [self._apply(sample, row) for row in sample.rows]
        answers = {row: d for row, d in enumerate(outcomes) if isinstance(d, Distribution)}
        if not answers and isinstance(outcomes[0], BayesconfError):
            raise outcomes[0]

        def each(function: Callable[[Distribution, Array], Array], x: Array, rows: Array) -> Array:
            values = np.full(x.shape, np.nan)
            for row in answers.keys() & set(rows.tolist()):
                values[rows == row] = function(answers[row], x[rows == row])
            return values

        first = next(iter(answers.values()))
        return Fitted(
            lambda psi, rows: each(_score, psi, rows),
            status=np.array([Status.OK if r in answers else Status.UNDEFINED for r in sample.rows]),
            quantile=lambda scores, rows: each(_ends, scores, rows),
            method=first.method,
            mcse=first.mcse,
            diagnostics=first.diagnostics,
            warnings=[] if sample.is_study else first.diagnostics.get("warnings", []),
        )


def _score(found: Distribution, psi: Array) -> Array:
    """The score that agrees with the distribution's own confidence sets."""
    if isinstance(found, StepDistribution) or not found.has_cdf:
        return np.asarray(np.sign(found.estimate - psi) * ndtri(found.pvalue(psi) / 2))
    return np.asarray(found.score(psi))


def _ends(found: Distribution, scores: Array) -> Array:
    def end(score: float) -> float:
        pieces = found.region(1 - 2 * ndtr(-abs(score)))
        return pieces[0][0] if score < 0 else pieces[-1][1]

    return np.asarray(np.vectorize(end)(scores))
