"""The Wald confidence distribution."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.linalg import cholesky, dot, solve_cholesky
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Asymptotic, from_profile


@dataclass(frozen=True)
class Wald(Asymptotic):
    """C(psi) = Phi((psi - estimate) / se), on the scale of the focus as declared.

    The standard error comes from the observed information by the delta method, or from the
    expected information if the likelihood has corners. Mass beyond a bound sits on the bound.

    An estimate on a bound or at infinity has no standard error, and an analysis is refused. A
    study scores such a replicate by the formula's limit: the bound alone, or the whole line.
    """

    name: str = "wald"

    def fit_profile(self, profile: Profile, sample: Sample) -> Fitted:
        problem, fit, estimate = profile.problem, profile.fit, profile.estimate
        se = standard_error(profile)
        if problem.model.kink:
            information = kernels.information(problem.model.expectation, problem.frame, fit.z)
            se = standard_error(profile, information)
        at_end = np.isinf(profile.peak)
        if not sample.is_study and (at_end[0] or not np.isfinite(se[0])):
            raise NotApplicableError(
                f"The estimate of {problem.model.focus_name!r} is {estimate[0]:.6g}, where the "
                "likelihood has no regular maximum, so there is no standard error for the Wald "
                "method. Use method='profile' or 'simulated'."
            )

        def score(psi: Array, rows: Array) -> Array:
            with np.errstate(invalid="ignore", divide="ignore"):
                z = (psi - estimate[rows]) / np.where(at_end[rows], 0.0, se[rows])
            return np.where(np.isinf(estimate[rows]) | (psi == estimate[rows]), 0.0, z)

        return from_profile(profile, score, nodes=None, diagnostics={"se": float(se[0])})


def standard_error(profile: Profile, information: Array | None = None) -> Array:
    """The delta-method standard error of the focus, by default from the observed information."""
    focus, fit = profile.problem.focus, profile.fit
    t, normal = focus.gradient(fit.z)
    factors = cholesky(profile.curvature if information is None else information)
    with np.errstate(invalid="ignore", over="ignore"):
        variance = dot(solve_cholesky(factors, normal), normal)
        return np.asarray(np.sqrt(variance) * np.exp(focus.scale.log_slope(t)))
