"""The most accurate method that applies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.methods import audit
from bayesconf.methods.base import Method
from bayesconf.methods.calibrated import DRAWS
from bayesconf.methods.calibration import TYPICAL_NODES
from bayesconf.methods.conditional import Conditional, exact_structure
from bayesconf.methods.path import Path, study_edges, true_line, typical_paths
from bayesconf.methods.profile import Profile
from bayesconf.methods.resampling import microseconds
from bayesconf.methods.rstar import RStar
from bayesconf.methods.simulated import Simulated
from bayesconf.results.status import is_answer

#: The seconds of one core that a simulation may take unasked, and the fewest draws worth making.
_BUDGET, _FEWEST = 120.0, 2000
#: The scores of r* at which it is audited.
_CHECKED = np.array([-2.0, 0.0, 2.0])


@dataclass(frozen=True)
class Choice:
    method: Procedure
    reason: str
    #: Whether a more accurate method was out of reach.
    is_makeshift: bool = False


@dataclass(frozen=True)
class Auto(Method):
    """Exact conditioning if possible; else r* if simulation bears it out; else `Simulated`.

    ``diagnostics["reason"]`` says why. A study chooses once for each truth.
    """

    name: str = "auto"
    _choice: Choice | None = field(default=None, repr=False, compare=False)

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Auto":
        choice = choose(pilot, truth)
        method = choice.method.for_study(pilot, truth)
        settled = replace(self, _choice=replace(choice, method=method))
        settled.__dict__.update(batch=method.batch, width_limit=method.width_limit)
        return settled

    def fit(self, sample: Sample) -> Fitted:
        choice = self._choice or choose(sample)
        fitted = choice.method.fit(sample)
        fitted.method = fitted.method or choice.method.name
        fitted.diagnostics = fitted.diagnostics | {"reason": choice.reason}
        if choice.is_makeshift:
            fitted.warnings = [*fitted.warnings, choice.reason]
        return fitted


def choose(sample: Sample, truth: Sequence[Array] | None = None) -> Choice:
    """Choose for the observed data, or for a pilot simulated at ``truth``."""
    problem, model = sample.problem, sample.problem.model
    problem.focus  # noqa: B018 - raises if the focus is not identified
    try:
        model.simulate(problem.frame.theta(0 * problem.home, np), 2, np.random.default_rng(0))
    except NotApplicableError as error:
        cause = str(error).split(". ")[0]
        return Choice(Profile(), f"This is the first-order profile curve. {cause}.", True)
    if exact_structure(sample):
        return Choice(Conditional(), "Conditioning removes the other parameters exactly.")
    if truth is None:
        sample.profile  # noqa: B018 - raises if the likelihood has no maximum
    try:
        verdict = _audit_observed(sample) if truth is None else _audit_truth(sample, truth)
    except NotApplicableError as error:
        verdict, fault = None, str(error).split(". ")[0].rstrip(".")
    else:
        if verdict is None:
            return Choice(
                RStar(), "r* is regular and monotone; the data are too large to check it."
            )
        if verdict.passed:
            reason = f"r* is regular and monotone, and {verdict.draws:,} simulations bear it out."
            return Choice(RStar(), reason)
        fault = f"Simulation does not bear r* out (it errs by up to {verdict.error:.3f})"
    draws = min(DRAWS, int(1e6 * _BUDGET / TYPICAL_NODES / microseconds(problem)))
    if draws >= (_FEWEST if verdict is None else DRAWS // 4) or model.moving_support:
        draws = max(draws, _FEWEST)
        fewer = "" if draws == DRAWS else f" Fits are slow, so only {draws:,} draws were made."
        return Choice(Simulated(draws), f"{fault}.{fewer}", bool(fewer) and truth is None)
    method: Method = Profile() if verdict is None else RStar()
    reason = f"{fault}, but simulating instead would be slow. Ask for method='simulated' to wait."
    return Choice(method, reason, True)


def _require_one_mode(path: Path) -> None:
    if path.turns_back or path.profile.problem.is_rugged:
        raise NotApplicableError("The likelihood has several modes, or the curve turns back.")


def _audit_observed(sample: Sample) -> audit.Audit | None:
    problem, scale = sample.problem, sample.problem.focus.scale
    if problem.model.moving_support:
        problem.model.expectation  # noqa: B018 - raises, naming the variable
    fitted = RStar().fit(sample)
    if not audit.is_affordable(problem, len(_CHECKED)):
        return None
    path = Path.of(sample)
    _require_one_mode(path)
    scores = np.maximum.accumulate(
        np.nan_to_num(fitted.score(scale.from_line(path.t), np.zeros(len(path.t), dtype=int)))
    )
    t = np.interp(_CHECKED, scores, path.t)
    # A bound that holds any confidence is a point of the curve too.
    ends = [edge for edge, z in zip(path.edges, scores[[0, -1]], strict=True) if abs(z) < 3]
    t = np.unique(np.clip(np.concatenate([t, ends]), *path.edges))
    return audit.audit(problem, path.fits(t), t, int(sample.seeds[0]))


def _audit_truth(pilot: Sample, truth: Sequence[Array]) -> audit.Audit | None:
    """Audit at the true focus, provided that r* would be regular for most data sets."""
    problem, faults = pilot.problem, []
    problem.model.expectation  # noqa: B018 - raises if there is none
    paths = typical_paths(pilot)
    for row, path in enumerate(paths):
        single = pilot.alone(row)
        single.data, single.profile = path.profile.data, path.profile
        try:
            RStar().fit(single)
            _require_one_mode(path)
        except NotApplicableError as error:
            faults.append(error)
    if 2 * len(faults) >= max(len(paths), 1):
        raise faults[0]
    if not audit.is_affordable(problem, 2):
        return None
    t = true_line(problem, truth, study_edges(paths))
    u = problem.model.space.unconstrain(truth)
    z = problem.frame.coordinates(np.where(np.isfinite(u), u, 12 * np.sign(u)))[None]
    if problem.geometry.redundancy is not None:
        found = pilot.profile.at(np.repeat(t, len(pilot)), pilot.rows)
        z = found.z[is_answer(found.status)][:1]
    return audit.audit(problem, problem.focus.retract(z, t), t, int(pilot.seeds[0]))
