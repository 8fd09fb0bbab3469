"""The profile deviance, with Bartlett's correction."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Asymptotic, from_profile
from bayesconf.methods.resampling import MOST_FAILURES, Draws, resample
from bayesconf.results.checks import check_count
from bayesconf.results.status import Status, is_answer


@dataclass(frozen=True)
class Bartlett(Asymptotic):
    """The profile deviance, divided by its mean over data simulated at the estimate.

    This corrects the total coverage of an interval to order n^(-2), but not the balance between
    its tails. ``inner`` replaces ``draws`` in a study. An estimate of the focus on a bound has no
    such factor: an analysis is refused, and a study leaves the replicate uncorrected.
    """

    draws: int = 16384
    inner: int = 399
    name: str = "bartlett"
    batch = 250

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", 100)
        check_count(self.inner, "inner", 19)

    def fit_profile(self, profile: Profile, sample: Sample) -> Fitted:
        rows = np.flatnonzero(is_answer(profile.fit.status) & np.isfinite(profile.peak))
        if not sample.is_study and (not len(rows) or profile.problem is not sample.problem):
            raise NotApplicableError(
                "The estimate of the focus is on a bound or infinite, so the deviance has no "
                "Bartlett factor. Use method='simulated'."
            )
        factor, error, failed = np.ones(len(profile.rows)), 0.0, 0
        status = profile.fit.status.copy()
        if len(rows) and profile.problem is sample.problem:
            t, count = profile.centre[rows], self.inner if sample.is_study else self.draws

            def deviance(draws: Draws, owners: Array) -> Array:
                return np.asarray(draws.root(t[owners]) ** 2)

            values = resample(
                profile.problem, profile.fit.z[rows], sample.seeds[rows], count, deviance
            )
            known = np.isfinite(values)
            values = np.where(known, values, 0.0)
            factor[rows] = values.sum(1) / np.maximum(known.sum(1), 1)
            status[rows[(known.mean(1) < 1 - MOST_FAILURES) | (factor[rows] == 0)]] = (
                Status.INACCURATE
            )
            factor[factor == 0] = np.nan
            # The largest change in C is at r = 1, where it is phi(1) / 2 of the factor's error.
            error = 0.121 * values[0].std() / np.sqrt(count) / factor[rows[0]]
            failed = int((~known[0]).sum())

        def score(psi: Array, rows: Array) -> Array:
            root = profile.root(profile.problem.focus.scale.to_line(psi), rows)
            return np.asarray(root / np.sqrt(factor[rows]))

        details = {"bartlett_factor": float(factor[0]), "failed_draws": failed}
        return from_profile(profile, score, status=status, mcse=float(error), diagnostics=details)
