"""Two foci at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.special import ndtri

from bayesconf._types import Array, Data
from bayesconf.bayes import posterior
from bayesconf.bayes.replicates import Bayes
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError
from bayesconf.foci.base import Special, ordinary, parameter_draws
from bayesconf.foci.contours import PairProfile, height
from bayesconf.foci.densities import density_table
from bayesconf.foci.deviances import exceedance
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.likelihood.variant import variant
from bayesconf.methods import Auto, Method, Profile, Simulated
from bayesconf.methods.resampling import Draws, Law, microseconds, resample
from bayesconf.priors import Prior
from bayesconf.results.region import Region

#: `auto` simulates if this many draws take under a minute of one core.
_FEWEST = 4096


class Pair(Special):
    """A model with two foci. A reference prior is that for the first."""

    kind = "a pair of foci"
    is_scalar = False

    def __init__(self, first: Model, second: Model) -> None:
        self.names = first.focus_name, second.focus_name
        if self.names[0] == self.names[1]:
            self.names = f"{self.names[0]} 1", f"{self.names[1]} 2"
        super().__init__(first, focus_name=f"({', '.join(self.names)})")
        self.first, self.second = first, second.focus

    def prepare(self, data: Data, truth: Sequence[Array] | None) -> Problem:
        model = variant(self.first, data=self.data)
        return Problem.from_truth(model, truth, data) if truth else Problem.from_data(model)

    def both(self, problem: Problem) -> PairProfile:
        other = Problem(
            variant(problem.model, focus=self.second, focus_name=self.names[1]), problem.geometry
        )
        return PairProfile(problem, other.focus)

    def at(self, both: PairProfile, theta: Sequence[Array]) -> Array:
        """The foci, mapped to the line, at a batch of points."""
        values = [f.scale.to_line(kernels.apply(f.function, tuple(theta))) for f in both.foci]
        return np.stack(values, axis=1)

    def draws(self, method: Procedure, problem: Problem) -> tuple[int, int]:
        """The draws in an analysis and in a study; none for the chi-square calibration."""
        if not isinstance(method, Auto | Simulated | Profile):
            raise self.refusal(method, "auto", "simulated", "profile")
        if name := problem.model.kink:
            raise NotApplicableError(
                f"A region needs a smooth likelihood, but the density of {name!r} has a corner."
            )
        if isinstance(method, Simulated):
            return method.draws, method.inner
        affordable = int(min(6e7 / (3 * microseconds(problem)), Simulated().draws // 2))
        if isinstance(method, Auto) and (affordable >= _FEWEST or problem.model.moving_support):
            try:
                theta = problem.frame.theta(problem.home, np)
                problem.model.simulate(theta, 1, np.random.default_rng(0))
                return max(affordable, _FEWEST), Simulated().inner
            except NotApplicableError:
                pass
        if name := problem.model.moving_support:
            raise NotApplicableError(
                f"The support of {name!r} depends on the parameters, so the joint deviance need "
                "not be chi-square. Use method='simulated'."
            )
        return 0, 0

    def adapt(self, procedure: Procedure) -> Procedure:
        return _Levels(procedure.name, procedure, self)

    def analyse(self, procedure: Prior | Method, sample: Sample) -> Region:
        own = ordinary(sample)
        both = sample.shared("both", lambda: self.both(own.problem))
        if isinstance(procedure, Prior):
            return self._posterior(procedure, both, own)
        draws, profile = self.draws(procedure, own.problem)[0], own.profile
        chart, heights, error = sample.shared("table", lambda: both.table(profile))
        # Minus twice the log of one minus the level, which is the deviance if that is chi-square.
        marks = nominal = np.append(np.arange(0, 12, 0.1), np.arange(12, 80))
        words = "the chi-square distribution on two degrees of freedom"
        told: dict[str, Any] = {"table_error": error}
        if draws:
            law = Law(_simulated(both, profile.fit.z, own.seeds, draws)[0])
            if not law.is_usable:
                raise ConvergenceError(
                    f"{law.failures:,} of {draws:,} simulated data sets could not be fitted. Use "
                    "method='profile'."
                )
            # Past the last few draws, the deviance keeps its ratio to a chi-square.
            known = np.clip(nominal, 0.1, 2 * np.log(draws / 20))
            ratio = law.quantile(-ndtri(np.exp(-known / 2))) / known
            marks = np.maximum.accumulate(nominal * ratio)
            words = "its law for data simulated at the estimate"
            told |= {"draws": draws, "failed_draws": law.failures}
        estimate = tuple(float(focus.value(profile.fit.z)[0]) for focus in both.foci)
        told |= {"derivation": f"The profile deviance of the pair is referred to {words}."}
        return Region(
            chart,
            heights,
            height(marks),
            -np.expm1(-nominal / 2),
            self.names,
            procedure.name,
            "simulated" if draws else "profile",
            (estimate[0], estimate[1]),
            mcse=0.5 / np.sqrt(draws) if draws else 0.0,
            diagnostics=told | {"notes": list(self.notes), "warnings": []},
        )

    def _posterior(self, prior: Prior, both: PairProfile, sample: Sample) -> Region:
        found = posterior.analyse(prior, sample)
        t = self.at(both, parameter_draws(found, sample, 2**18 if self.space.size < 16 else 2**16))
        scales = both.foci[0].scale, both.foci[1].scale
        # Resampling repeats the heavier points.
        t, counts = np.unique(t, axis=0, return_counts=True)
        chart, heights, marks, levels = density_table(scales, t, counts / counts.sum())
        i, j = np.unravel_index(heights.argmin(), heights.shape)
        peak = [
            float(s.from_line(x))
            for s, x in zip(scales, chart.line(chart.u[i], chart.v[j]), strict=True)
        ]
        return Region(
            chart,
            heights,
            marks,
            levels,
            self.names,
            prior.name,
            found.method,
            (peak[0], peak[1]),
            is_posterior=True,
            mcse=float(0.5 * np.linalg.norm(counts) / counts.sum()),
            diagnostics=found.diagnostics,
        )


def _simulated(both: PairProfile, z: Array, seeds: Array, count: int) -> Array:
    target = both.line(z)

    def deviance(draws: Draws, owners: Array) -> Array:
        return both.deviance(draws.profile, target[owners])

    return resample(both.problem, z, seeds, count, deviance)


@dataclass(frozen=True)
class _Levels(Procedure):
    """The level at which the true pair enters each region, with a sign drawn at random."""

    name: str
    procedure: Procedure
    pair: Pair
    both: Any = None
    truth: Any = None
    inner: int = 0
    batch = 250

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "_Levels":
        own = ordinary(pilot)
        both = self.pair.both(own.problem)
        line = self.pair.at(both, [x[None] for x in truth])[0]
        if not np.isfinite(line).all():
            raise InputError("For a pair of foci, the truth must lie inside the range of each.")
        if isinstance(self.procedure, Bayes):
            return replace(
                self, procedure=self.procedure.for_study(own, truth), both=both, truth=line
            )
        inner = self.pair.draws(self.procedure, own.problem)[1]
        return replace(self, both=both, truth=line, inner=inner)

    def fit(self, sample: Sample) -> Fitted:
        own = ordinary(sample)
        find = self._of_posteriors if isinstance(self.procedure, Bayes) else self._of_deviances
        pvalues, status, method = find(own)
        # A rank test has its size when a p-value equal to the allowance rejects.
        scores = np.where(sample.seeds % 2, 1, -1) * ndtri(pvalues / 2) * (1 + 1e-8)
        return Fitted(lambda psi, rows: scores[rows], status=status, method=method)

    def _of_deviances(self, sample: Sample) -> tuple[Array, Array, str]:
        fit, target = sample.fits.fit, np.tile(self.truth, (len(sample), 1))
        deviances = sample.shared("pair", lambda: self.both.deviance(sample.fits, target))
        pvalues = np.exp(-deviances / 2)
        if self.inner and len(rows := np.flatnonzero(~np.isnan(deviances))):
            simulated = _simulated(self.both, fit.z[rows], sample.seeds[rows], self.inner)
            pvalues[rows] = exceedance(simulated, deviances[rows])
        return pvalues, fit.status, "simulated" if self.inner else "profile"

    def _of_posteriors(self, sample: Sample) -> tuple[Array, Array, str]:
        assert isinstance(self.procedure, Bayes)
        target, pvalues = self.procedure.target(sample), np.full(len(sample), np.nan)
        scales = self.both.foci[0].scale, self.both.foci[1].scale

        def keep(rows: Array, first: Array, weights: Array, z: Array) -> None:
            theta = target.problem.frame.theta(z.reshape(-1, target.size), np)
            lines = self.pair.at(self.both, theta).reshape(*weights.shape, 2)
            for row, t, own in zip(rows, lines, weights, strict=True):
                chart, heights, marks, levels = density_table(scales, t, own)
                at = ndimage.map_coordinates(heights, chart.index(*self.truth[:, None]), order=1)
                pvalues[row] = 1 - np.interp(at[0], marks, levels)

        return pvalues, self.procedure.draw(target, keep), "importance sampling"
