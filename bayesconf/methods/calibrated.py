"""Methods that refer a statistic to its law, simulated at the constrained estimate."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.batching import in_bulk
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method, from_profile
from bayesconf.methods.calibration import REACH, TYPICAL_NODES, Calibration
from bayesconf.methods.path import Path, study_edges, true_line, typical_paths
from bayesconf.methods.resampling import Draws, Law, microseconds, rank_scores, resample
from bayesconf.progress import progress
from bayesconf.results.checks import check_count
from bayesconf.results.roots import solve_outwards
from bayesconf.results.status import is_answer

#: Enough for a standard error of 0.0028 at the median, and 0.0009 in a 2.5% tail.
DRAWS = 32768
#: The longest simulation to start, in seconds of one core by `microseconds`.
_LONGEST = 7200
_SHARED_DRAWS, _CHECK_DRAWS, _CHECKS = 65536, 8192, 4


@dataclass(frozen=True)
class Plan:
    """What a study has settled for one scenario."""

    #: Where the focus is evaluated to stand for each end of its range.
    edges: tuple[float, float]
    #: The true focus, and the law that holds there for any nuisance parameters, if one does.
    truth: float
    law: Law | None = None
    #: Where the statistic is evaluated, for that law.
    place: float = np.nan
    #: Whether the same law holds at every value of the focus too.
    is_pivotal: bool = False


class Calibrated(Method):
    """C(psi) is the simulated chance that a statistic, increasing in psi, is below its value."""

    draws: int
    inner: int
    #: Whether the statistic's size is calibrated and its sign only says which side it is on.
    unsigned: bool | None = False
    plan: Plan | None = None

    def __post_init__(self) -> None:
        check_count(self.draws, "draws", 1000)
        check_count(self.inner, "inner", 19)

    @abstractmethod
    def statistic(self, draws: Draws, t: Array) -> Array: ...

    def tie(self, observed: Array) -> Array:
        """The difference within which two signed roots are equal but for the fits' tolerance."""
        return np.asarray(1e-6 / (2 * np.abs(observed) + 1e-3))

    def place(self, problem: Problem, z: Array, t: Array, seeds: Array, count: int) -> Array:
        """Where to evaluate the statistic when the focus is t."""
        return t

    def settled(self, **values: Any) -> Self:
        other = copy.copy(self)
        other.__dict__.update(values)
        return other

    @abstractmethod
    def label(self) -> str: ...

    def _values(
        self, problem: Problem, z: Array, t: Array, seeds: Array, count: int
    ) -> tuple[Array, Array]:
        where = self.place(problem, z, t, seeds, count)
        values = resample(problem, z, seeds, count, lambda d, rows: self.statistic(d, where[rows]))
        return np.abs(values) if self.unsigned else values, where

    def _score(self, observed: Array, law: Law | Array) -> Array:
        x = np.abs(observed) if self.unsigned else observed
        tie = self.tie(observed)
        z = law.score(x, tie) if isinstance(law, Law) else rank_scores(law, x, tie)
        if not self.unsigned:
            return z
        size = np.where(z > 6, z, -ndtri(ndtr(-z) / 2))
        return np.asarray(np.sign(observed) * size)

    def fit(self, sample: Sample) -> Fitted:
        if sample.is_study:
            return self._fit_replicates(sample)
        path = Path.of(sample)
        method = self if self.unsigned is not None else self.settled(unsigned=path.turns_back)
        curve = method._calibrate(sample, path)
        is_discrete = sample.problem.model.is_discrete
        if curve.turns_back and not is_discrete and self.unsigned is None and not method.unsigned:
            method = self.settled(unsigned=True)
            curve = method._calibrate(sample, path)
        if not curve.turns_back or (is_discrete and not path.turns_back):
            curve.smooth()
        scale = sample.problem.focus.scale
        fitted = from_profile(
            sample.profile,
            lambda psi, rows: curve(scale.to_line(psi)),
            nodes=path.curve.nodes,
            method=method.label(),
            mcse=curve.mcse,
        )
        fitted.diagnostics = {
            "derivation": f"{self.__doc__ or ''}".splitlines()[0],
            "draws": curve.simulated,
            "failed_draws": curve.failures,
            "extrapolated_below": float(ndtr(-REACH)),
        }
        return fitted

    def _calibrate(self, sample: Sample, path: Path) -> Calibration:
        problem, row = sample.problem, np.zeros(1, dtype=int)
        total = TYPICAL_NODES * self.draws
        seconds = total * microseconds(problem) / 1e6
        if seconds > _LONGEST:
            raise NotApplicableError(
                f"Simulating this model's distribution would take about {seconds / 3600:.0f} "
                "hours. Ask for fewer draws=, or use method='rstar' or 'profile'."
            )
        places: dict[float, float] = {}
        is_long = seconds > 5
        bar = progress("Simulating", total, sample.shows_progress and is_long)
        with bar as advance, in_bulk(is_long):
            done = 0

            def simulate(t: float, count: int) -> Law:
                nonlocal done
                point = np.array([t])
                values, where = self._values(problem, path.fits(point), point, sample.seeds, count)
                places[t] = float(where[0])
                # The number of nodes is not known beforehand, so the bar slows near its end.
                step = min(count, (total - done) // 2)
                done += step
                advance(step)
                return Law(values[0])

            @cache
            def observe(place: float) -> Array:
                return self.statistic(Draws.of(sample, row), np.array([place]))

            def judge(t: float, law: Law) -> float:
                return float(self._score(observe(places[t]), law)[0])

            curve = Calibration(path, simulate, judge, self.draws)
            advance(total - done)
        return curve

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Calibrated":
        problem, paths = pilot.problem, typical_paths(pilot)
        turning = [path.turns_back for path in paths]
        method = self.settled(
            unsigned=bool(turning and np.mean(turning) >= 0.25)
            if self.unsigned is None
            else self.unsigned
        )
        edges = study_edges(paths)
        t = float(true_line(problem, truth, edges)[0])
        plan = method._shared_law(pilot, Plan(edges, t))
        batch = Method.batch if plan.law else max(1, int(2e6 / microseconds(problem) / self.inner))
        return method.settled(plan=plan, batch=batch, width_limit=None if plan.is_pivotal else 100)

    def _shared_law(self, pilot: Sample, plan: Plan) -> Plan:
        """Simulate once, if the law is the same at the most scattered of the pilot's fits."""
        problem, profile = pilot.problem, pilot.profile
        t = np.full(len(pilot), plan.truth)
        found = profile.at(t, pilot.rows)
        z = found.z[is_answer(found.status)]
        if len(z) < 2 or microseconds(problem) * _SHARED_DRAWS > 2e8:
            return plan
        z = _scattered(z, problem.frame.longest_step)

        def law(z: Array, t: float, count: int) -> tuple[Law, float]:
            values, where = self._values(problem, z[None], np.array([t]), pilot.seeds[:1], count)
            return Law(values[0]), float(where[0])

        def holds(z: Array, t: float, central: Law) -> bool:
            if not (short := law(z, t, 256)[0]).is_usable:
                return False
            return central.repeats(short) or central.agrees(law(z, t, _CHECK_DRAWS)[0])

        central = law(z[0], plan.truth, 2 * _CHECK_DRAWS)[0]
        if not central.is_usable or not all(holds(x, plan.truth, central) for x in z[1:]):
            return plan
        shared, place = law(z[0], plan.truth, _SHARED_DRAWS)
        # Intervals reach well past the estimates, so the law must repeat itself exactly there.
        far = plan.truth + 4 * np.median(profile.spread) * np.array([-1.0, 1.0])
        ends = profile.at(np.clip(far, *plan.edges), np.zeros(2, dtype=int))
        is_pivotal = bool(place == plan.truth and is_answer(ends.status).all())
        is_pivotal = is_pivotal and all(
            shared.repeats(law(x, float(problem.focus.line(x[None])[0]), 256)[0]) for x in ends.z
        )
        return Plan(plan.edges, plan.truth, shared, place, bool(is_pivotal))

    def _fit_replicates(self, sample: Sample) -> Fitted:
        plan = self.plan or Plan((-np.inf, np.inf), np.nan)
        problem, profile, scale = sample.problem, sample.profile, sample.problem.focus.scale

        def at(t: Array, rows: Array, *, ranks: bool = True) -> Array:
            t = np.clip(t, *plan.edges)
            if plan.law is not None and (plan.is_pivotal or (t == plan.truth).all()):
                where = t if plan.is_pivotal else np.full(len(t), plan.place)
                return self._score(self.statistic(Draws.of(sample, rows), where), plan.law)
            found, z = profile.at(t, rows), np.full(len(rows), np.nan)
            z[np.isneginf(found.value)] = profile.root(t, rows, found)[np.isneginf(found.value)]
            if len(good := np.flatnonzero(is_answer(found.status))):
                seeds = sample.seeds[rows[good]]
                values, where = self._values(problem, found.z[good], t[good], seeds, self.inner)
                observed = self.statistic(Draws.of(sample, rows[good]), where)
                z[good] = self._score(observed, values)
                for i in () if ranks else np.flatnonzero(np.abs(z[good]) > 2.3):
                    z[good[i]] = self._score(observed[[i]], Law(values[i]))[0]
            return z

        def quantile(scores: Array, rows: Array) -> Array:
            each = np.repeat(rows, scores.shape[1])
            centre = np.clip(profile.centre[each], *plan.edges)
            spread = _first_step(sample, each)
            low, high = (np.clip(end, *plan.edges) for end in scale.reach(centre, spread))
            line = solve_outwards(
                lambda t, rows: at(t, rows, ranks=False),
                each,
                scores.ravel(),
                centre,
                spread,
                (low, high),
                tolerance=0.06,
            )
            return np.asarray(scale.from_line(line)).reshape(scores.shape)

        fitted = from_profile(profile, lambda psi, rows: at(scale.to_line(psi), rows))
        how = f"nested, {self.inner} draws" if plan.law is None else "once per truth"
        fitted.method, fitted.diagnostics = self.label(), {"simulation": how}
        if plan.is_pivotal:
            law = plan.law
            assert law is not None

            def exact(scores: Array, rows: Array) -> Array:
                return _invert(self, sample, law, scores, rows)

            fitted.quantile = exact
        else:
            fitted.quantile = quantile
        return fitted


def _first_step(sample: Sample, rows: Array) -> Array:
    """About a standard error, but never a great many orders of magnitude."""
    spread = sample.profile.spread[rows]
    return spread if sample.problem.focus.scale.is_linear else np.minimum(spread, 2.0)


def _invert(method: Calibrated, sample: Sample, law: Law, scores: Array, rows: Array) -> Array:
    """Where the statistic, which is smooth, reaches the law's quantiles."""
    profile, scale = sample.profile, sample.problem.focus.scale
    each, scores = np.repeat(rows, scores.shape[1]), np.asarray(scores)
    if method.unsigned:
        target = np.sign(scores) * law.quantile(ndtri(2 * ndtr(np.abs(scores)) - 1))
    else:
        target = law.quantile(scores)
    middle, unit = (0.0, 1.0) if method.unsigned else law.quantile(np.array([0.0, 1.0]))
    unit = (unit - middle) or 1.0
    centre, spread = profile.centre[each], profile.spread[each]
    line = solve_outwards(
        lambda t, rows: (method.statistic(Draws.of(sample, rows), t) - middle) / unit,
        each,
        (target.ravel() - middle) / unit,
        centre,
        _first_step(sample, each),
        scale.reach(centre, spread),
        tolerance=1e-5,
    )
    return np.asarray(scale.from_line(line)).reshape(scores.shape)


def _scattered(z: Array, limit: Array) -> Array:
    """The most central point, and then those furthest from all that are already chosen."""
    held = np.clip(z, -limit, limit)
    chosen = [int(np.abs(held - np.median(held, axis=0)).sum(1).argmin())]
    for _ in range(_CHECKS):
        gaps = np.linalg.norm(held[:, None] - held[chosen], axis=-1).min(axis=1)
        if gaps.max() > 1e-6:
            chosen.append(int(gaps.argmax()))
    return np.asarray(z[chosen])
