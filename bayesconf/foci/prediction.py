"""A new observation as the focus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jax.tree_util import Partial
from scipy.ndimage import binary_dilation
from scipy.special import ndtr

from bayesconf._types import Array, Data, Score
from bayesconf.bayes import posterior
from bayesconf.bayes.replicates import Bayes
from bayesconf.bridge.future import Future
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError, warn
from bayesconf.foci.base import Special, first_element, ordinary, parameter_draws
from bayesconf.foci.forecasts import Calibration, Conditional, mixed
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.likelihood.variant import variant
from bayesconf.methods import Auto, Method, PlugIn, Simulated
from bayesconf.methods.resampling import microseconds
from bayesconf.priors import Prior
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.status import Status, is_answer
from bayesconf.results.steps import StepDistribution, StepPosterior, Steps

#: Unless told how many draws to make, a calibration aims at this many seconds of one core.
_AIM = 10
#: Counts that range more widely than this are treated as continuous.
_MOST_POINTS = 100_000


class Prediction(Special):
    """A model whose focus is a new observation. A reference prior is that for its location."""

    kind = "a new observation"

    def __init__(self, graph: Model, future: Future) -> None:
        notes = (*graph.notes, *future.notes)
        super().__init__(graph, focus_name=future.name, notes=notes)
        self.graph, self.future = graph, future

    def prepare(self, data: Data, truth: Sequence[Array] | None) -> Problem:
        fields = {"data": self.data, "focus_name": f"the location of the {self.focus_name}"}
        model = variant(self.graph, focus=self.future.location or Partial(first_element), **fields)
        problem = Problem.from_truth(model, truth, data) if truth else Problem.from_data(model)
        try:
            problem.focus  # noqa: B018 - raises if the data say nothing about this location
        except InputError:
            problem.model = variant(
                model, focus=Partial(first_element), focus_name=model.space.labels[0]
            )
        return problem

    def fit(self, sample: Sample) -> Optimum:
        """The location's profile is not needed, except to say why a fit failed."""
        fit = sample.fits.fit
        return fit if is_answer(fit.status)[0] else super().fit(sample)

    def outcomes(self, theta: Sequence[Array], data: Data, rng: np.random.Generator) -> Array:
        """Draw the observation that follows each data set."""
        law, rows = Conditional(self.future, data), np.arange(len(data[0]))
        score = law.plugged(tuple(np.broadcast_to(x, (len(rows), *x.shape)) for x in theta))
        y = law.scale.from_line(law.quantiles(score, rows, rng.standard_normal((len(rows), 1))))
        if not np.isfinite(y).all():
            raise InputError(f"The {self.focus_name} has no valid distribution at this truth.")
        return np.asarray(np.round(y) if self.future.is_discrete else y)[:, 0]

    def _settings(self, method: Procedure) -> Simulated | None:
        if not isinstance(method, Auto | Simulated | PlugIn):
            raise self.refusal(method, "auto", "simulated", "plugin")
        if isinstance(method, PlugIn):
            return None
        return method if isinstance(method, Simulated) else Simulated()

    def adapt(self, procedure: Procedure) -> Procedure:
        if isinstance(procedure, Bayes):
            return _Averaged(procedure.name, procedure, self.future)
        settings = self._settings(procedure)
        return _Frequentist(procedure.name, settings.inner if settings else 0, self.future)

    def analyse(self, procedure: Prior | Method, sample: Sample) -> Distribution:
        law, own = Conditional(self.future, sample.data), ordinary(sample)
        if isinstance(procedure, Prior):
            return self._posterior(procedure, law, own)
        settings, fit, problem = self._settings(procedure), self.fit(own), own.problem
        score = law.plugged(problem.frame.theta(fit.z, np))
        told: dict[str, Any] = {
            "derivation": "Its distribution at the maximum-likelihood estimate."
        }
        guides, mcse, warnings = law.guides(score, own.rows), 0.0, []
        if settings is not None:
            draws = settings.draws
            if draws == Simulated().draws:
                most = draws // 4 if self.future.is_discrete else draws
                draws = int(np.clip(_AIM * 1e6 / microseconds(problem), 100, most))
            score = found = Calibration(law, problem, fit.z, own.seeds, draws, 41)
            if not found.is_usable[0]:
                raise ConvergenceError(
                    f"{found.failed:,} of {draws:,} simulated data sets could not be fitted, so "
                    "the prediction cannot be calibrated. Use a posterior, or method='plugin'."
                )
            mcse = found.error(law.scale.from_line(guides[0] + guides[1] * np.arange(-3, 3.1, 0.5)))
            told = {
                "derivation": "Its distribution function at the estimate, referred to the law that "
                "this has when data and a new observation are simulated there.",
                "draws": draws,
                "failed_draws": found.failed,
            }
        if fit.status[0] != Status.OK:
            warnings.append(
                "The estimate is on a bound or infinite, and the prediction takes it to be there."
            )
            warn(warnings[0])
        told |= {"mle": problem.model.space.as_dict(problem.frame.theta(fit.z[0], np))}
        curve = _tabulated(law, guides, lambda y: score(y, np.zeros(len(y), dtype=int)))
        method = "simulated" if settings else "plugin"
        fields = {"method": method, "mcse": mcse, "diagnostics": told | {"warnings": warnings}}
        return self._result(curve, procedure.name, fields)

    def _posterior(self, prior: Prior, law: Conditional, sample: Sample) -> Distribution:
        found = posterior.analyse(prior, sample)
        theta = parameter_draws(found, sample, 2**18 if self.space.size < 16 else 2**15)

        def each(y: Array, count: int) -> Array:
            points = tuple(x[None, :count] for x in theta)
            return np.concatenate([law.scores(points, sample.rows, v[None, None])[0].T for v in y])

        def average(y: Array, count: int = 1024) -> Array:
            return np.array([mixed(each(v[None], count), np.full(count, 1 / count))[0] for v in y])

        def refined(y: Array) -> Array:
            """All the draws serve at some values; between those, a share of them is corrected."""
            z = average(y, max(4096, count // 2**14 * 1024))
            is_far = binary_dilation(~(np.abs(z) < 4))
            chosen = np.flatnonzero(is_far | (np.diff(np.floor(2 * z), prepend=np.nan) != 0))
            change = average(y[chosen], count) - z[chosen]
            return np.asarray(z + np.interp(np.arange(len(y)), chosen, change))

        guides = law.guides(lambda y, rows: average(y), sample.rows)
        probes = law.scale.from_line(guides[0] + guides[1] * np.array([-1, 0, 1]))
        spread = ndtr(each(probes, 1024)).std(axis=1).max()
        count = int(np.clip(1024 * np.ceil((spread / 4.5e-4) ** 2 / 1024), 4096, len(theta[0])))
        # Where the parameters' error outweighs the noise, the correction would not be smooth.
        is_smooth = spread < 0.3 and count > 8192
        fine = refined if is_smooth else partial(average, count=count)
        curve = _tabulated(law, guides, average, fine)
        mcse = float(np.hypot(spread / np.sqrt(count), min(found.mcse, spread)))
        fields = {"method": found.method, "mcse": mcse, "diagnostics": found.diagnostics}
        return self._result(curve, prior.name, fields | {"mode": found.mode, "joint": found._joint})

    def _result(self, curve: Curve, name: str, fields: dict[str, Any]) -> Distribution:
        fields |= {"focus": self.focus_name, "name": name}
        fields["diagnostics"] = fields["diagnostics"] | {"notes": list(self.notes)}
        is_bayes, future = "mode" in fields, self.future
        if future.is_discrete:
            ends: Array = curve.scale.from_line(curve.inverse(np.array([-5.5, 5.5])))
            low, high = np.clip(np.round(ends), future.lower, future.upper).tolist()
            if high - low < _MOST_POINTS:
                points = np.arange(max(low - 1, future.lower), min(high + 1, future.upper) + 1)
                below = ndtr(curve.monotone(curve.scale.to_line(points[:-1] + 0.5)))
                steps = Steps.from_masses(points, np.diff(below, prepend=0.0, append=1.0))
                return (StepPosterior if is_bayes else StepDistribution)(steps, **fields)
        return (Posterior if is_bayes else Distribution)(curve, **fields)


def _tabulated(
    law: Conditional,
    guides: tuple[Array, Array],
    rough: Callable[[Array], Array],
    fine: Callable[[Array], Array] | None = None,
) -> Curve:
    """A table of a costly score, at nodes that a rough version of it has placed."""
    scale = law.scale
    scan = Curve.scan(
        lambda t: rough(scale.from_line(t)),
        scale,
        spread_nodes(scale, guides[0][0], guides[1][0])[::2],
    )
    near = np.flatnonzero(np.abs(scan.scores) < 9)
    if len(near) < 2:
        raise NotApplicableError("The new observation has no spread at the estimate.")
    t, z = (x[max(near[0] - 1, 0) : near[-1] + 2] for x in (scan.nodes, scan.scores))
    width = np.where(np.minimum(abs(z[1:]), abs(z[:-1])) < 4, 0.12, 1.0)
    cuts = np.clip(np.ceil(np.abs(np.diff(z)) / width), 1, 8).astype(int)
    pieces = [np.linspace(a, b, n + 1) for a, b, n in zip(t[:-1], t[1:], cuts, strict=True)]
    if law.future.is_discrete:
        # The edges of a count's cells are all that matters of it.
        edges: Any = np.round(scale.from_line(np.concatenate(pieces)))
        pieces = [scale.to_line(np.concatenate([edges + 0.5, edges[[0]] - 0.5])), t[[0, -1]]]
    t = np.unique(np.concatenate(pieces))
    t = t[np.isfinite(t)]
    t = t[np.append(True, np.diff(t) > 1e-12 * np.abs(t[1:]))]
    z = (fine or rough)(scale.from_line(t))
    if np.isnan(z).any():
        raise ConvergenceError("The distribution of the new observation could not be computed.")
    curve = Curve.from_table(scale, t, np.maximum.accumulate(np.clip(z, -40, 40)))
    curve.table = curve
    return curve


def _fitted(law: Conditional, score: Score, guide: Score, **fields: Any) -> Fitted:
    """A count is inside an interval if any part of its cell is."""
    scale = law.scale

    def at(y: Array, rows: Array) -> Array:
        if not law.future.is_discrete:
            return score(y, rows)
        return np.asarray(np.minimum(score(y + 0.5, rows), 0) + np.maximum(score(y - 0.5, rows), 0))

    def quantile(scores: Array, rows: Array) -> Array:
        guides = law.guides(guide, np.arange(len(law.data[0])))
        y = scale.from_line(law.quantiles(score, rows, scores, guides))
        ends = law.future.lower, law.future.upper
        return np.asarray(np.clip(np.round(y), *ends) if law.future.is_discrete else y)

    return Fitted(at, quantile=quantile, **fields)


@dataclass(frozen=True)
class _Frequentist(Procedure):
    name: str
    #: The draws for each replicate's calibration; none for the plug-in distribution.
    inner: int
    future: Future
    batch = 250

    def fit(self, sample: Sample) -> Fitted:
        law, own = Conditional(self.future, sample.data), ordinary(sample)
        fit, problem = own.fits.fit, own.problem
        z = np.where(is_answer(fit.status)[:, None], fit.z, problem.home)
        guide = law.plugged(problem.frame.theta(z, np))
        score = Calibration(law, problem, z, own.seeds, self.inner, 17) if self.inner else guide
        method = "simulated" if self.inner else "plugin"
        return _fitted(law, score, guide, status=fit.status, method=method)


@dataclass(frozen=True)
class _Averaged(Procedure):
    name: str
    bayes: Bayes
    future: Future
    batch = 250

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "_Averaged":
        return replace(self, bayes=self.bayes.for_study(ordinary(pilot), truth))

    def fit(self, sample: Sample) -> Fitted:
        law, target = Conditional(self.future, sample.data), self.bayes.target(ordinary(sample))
        frame, clouds = target.problem.frame, []
        centres = np.zeros((len(sample), frame.size))

        def keep(rows: Array, t: Array, weights: Array, z: Array) -> None:
            centres[rows] = np.einsum("bk,bki->bi", weights, z)
            clouds.append((rows, weights, frame.theta(z, np)))

        status = self.bayes.draw(target, keep)

        def score(y: Array, rows: Array) -> Array:
            found = np.full(len(rows), np.nan)
            for members, weights, theta in clouds:
                if len(wanted := np.flatnonzero(np.isin(rows, members))):
                    place = np.searchsorted(members, rows[wanted])
                    each = law.scores(kernels.take(theta, place), rows[wanted], y[wanted, None])
                    found[wanted] = mixed(each[..., 0], weights[place])
            return found

        guide = law.plugged(frame.theta(centres, np))
        return _fitted(law, score, guide, status=status, method="importance sampling")
