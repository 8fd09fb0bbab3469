"""What confidence-distribution methods share."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.likelihood.trace import trace
from bayesconf.results.status import Status


class Method(Procedure):
    """A recipe for a confidence distribution. Subclass it, give it a `name`, and write `fit`."""


def from_profile(profile: Profile, score: object, **fields: object) -> Fitted:
    """A `Fitted` whose estimates, statuses and root-finding guides are those of the likelihood."""
    defaults = {
        "estimate": profile.estimate,
        "status": profile.fit.status,
        "centre": profile.centre,
        "spread": profile.spread,
        "nodes": None if profile.anchors is None else profile.anchors[0],
    }
    return Fitted(score, **(defaults | fields))  # type: ignore[arg-type]


class Asymptotic(Method):
    """A method that refers a function of the likelihood to the normal distribution.

    Where the estimate of the focus is on a bound beyond which the likelihood continues to a
    regular maximum, the method is applied to that continued likelihood.
    """

    @abstractmethod
    def fit_profile(self, profile: Profile, sample: Sample) -> Fitted: ...

    def fit(self, sample: Sample) -> Fitted:
        profile, model = sample.profile, sample.problem.model
        walled = profile.fit.is_walled & bool(model.moving_support)
        if walled.all():
            raise NotApplicableError(
                f"The support of {model.moving_support!r} depends on the parameters and the "
                f"maximum lies at its edge, so the normal approximation behind {self.name!r} "
                "fails. Use method='simulated'."
            )
        rows, beyond = sample.shared("continued", lambda: _continue(sample))
        if beyond is None:
            fitted = self.fit_profile(profile, sample)
        else:
            inner = self.fit_profile(profile, sample) if len(rows) < len(sample) else None
            outer = self.fit_profile(beyond, sample)
            fitted = _merge(profile, inner, rows, outer, float(beyond.estimate[0]))
        if walled.any():
            fitted.status = np.where(walled, Status.UNDEFINED, profile.fit.status)
        if model.moving_support:
            fitted.warnings.append(
                f"The support of {model.moving_support!r} depends on the parameters. The normal "
                "approximation holds only if the density vanishes fast enough at its edge."
            )
        return fitted


def _continue(sample: Sample) -> tuple[Array, Profile | None]:
    """The data sets whose likelihood has a regular maximum beyond the bound, and their profile."""
    profile, problem = sample.profile, sample.problem
    on_bound = (profile.fit.status == Status.BOUNDARY) & np.isinf(profile.peak)
    rows = np.flatnonzero(on_bound & ~profile.fit.is_walled)
    if not len(rows) or (lifted := problem.continued) is None:
        return rows, None
    theta = problem.frame.theta(profile.fit.z[rows], np)
    start = lifted.frame.coordinates(lifted.model.space.unconstrain(theta))
    subset = sample.subset(rows, lifted)
    trial = lifted.maximize(subset.data, subset.rows, start)
    psi, scale = lifted.focus.value(trial.z), problem.focus.scale
    outside = np.where(profile.peak[rows] < 0, psi <= scale.lower, psi >= scale.upper)
    regular = (trial.status == Status.OK) & outside
    if not regular.any():
        return rows, None
    beyond = Profile(lifted, sample.subset(rows[regular]).data, trial.z[regular])
    if not sample.is_study:
        trace(beyond)
    return rows[regular], beyond


def _merge(
    profile: Profile, inner: Fitted | None, continued: Array, outer: Fitted, beyond: float
) -> Fitted:
    position = np.full(len(profile.rows), -1)
    position[continued] = np.arange(len(continued))
    scale = profile.problem.focus.scale

    def score(psi: Array, rows: Array) -> Array:
        z, beyond = np.empty(len(rows)), position[rows] >= 0
        if beyond.any():
            z[beyond] = outer.score(
                np.clip(psi[beyond], scale.lower, scale.upper), position[rows[beyond]]
            )
        if inner is not None and not beyond.all():
            z[~beyond] = inner.score(psi[~beyond], rows[~beyond])
        return z

    diagnostics = outer.diagnostics | {"continued_estimate": beyond}
    merged = from_profile(profile, score, diagnostics=diagnostics, warnings=outer.warnings)
    if outer.estimate is None:
        merged.estimate = None
    return merged if inner is None else replace(merged, status=inner.status)
