"""The signed root, or the deviance, calibrated by simulation."""

from dataclasses import dataclass

from bayesconf._types import Array
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.calibrated import DRAWS, Calibrated
from bayesconf.methods.resampling import Draws


@dataclass(frozen=True)
class Simulated(Calibrated):
    """The signed root of the deviance, referred to its law at the constrained estimate.

    C(psi) = P(R < r) + P(R = r) / 2. It is exact, up to Monte Carlo error, when that law is free
    of the nuisance parameters, and otherwise each tail has an error of order n^(-3/2) in a regular
    continuous model. Nothing relies on a normal limit, so it holds at bounds and when the
    support moves.

    Parameters
    ----------
    draws
        Simulated data sets at each central value of the focus; the error is 0.5 / sqrt(draws).
    unsigned
        True calibrates the deviance itself, which gives Feldman and Cousins's sets. By default
        that is done only if the curve turns back.
    inner
        Draws for each replicate of a study that cannot share one law between replicates.
    """

    draws: int = DRAWS
    unsigned: bool | None = None
    inner: int = 199
    name: str = "simulated"

    def statistic(self, draws: Draws, t: Array) -> Array:
        return draws.root(t)

    def label(self) -> str:
        return "simulated (unsigned)" if self.unsigned else "simulated"

    def fit(self, sample: Sample) -> Fitted:
        fitted = super().fit(sample)
        if self.unsigned:
            fitted.no_cdf = "it was calibrated from the unsigned deviance, so its tails are unequal"
        elif fitted.method == "simulated":
            fitted.estimate = None
        return fitted
