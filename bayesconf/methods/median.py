"""De Blasi and Schweder's median-bias correction."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.calibrated import DRAWS, Calibrated
from bayesconf.methods.resampling import Draws, resample
from bayesconf.results.status import is_answer


@dataclass(frozen=True)
class Median(Calibrated):
    """The deviance at the estimator's median, referred to its law at the constrained estimate.

    With b(psi) the median of the maximum-likelihood estimator, the confidence curve is
    P(D(b) <= d(b)). It points at the median-unbiased estimate, and its two tails are nearly
    equal. Both b and the law are simulated; the parameters are those of `Simulated`.
    """

    draws: int = DRAWS
    inner: int = 199
    name: str = "median"
    unsigned = True

    def place(self, problem: Problem, z: Array, t: Array, seeds: Array, count: int) -> Array:
        def estimate(draws: Draws, rows: Array) -> Array:
            profile = draws.profile
            return np.where(is_answer(profile.fit.status), profile.centre, t[rows])

        return np.asarray(np.median(resample(problem, z, seeds, count, estimate), axis=1))

    def statistic(self, draws: Draws, t: Array) -> Array:
        return draws.root(t)

    def label(self) -> str:
        return "median"

    def fit(self, sample: Sample) -> Fitted:
        fitted = super().fit(sample)
        fitted.estimate = None
        return fitted
