"""The posterior of a discrete parameter, from the integral over the rest at each of its values."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from jax.tree_util import Partial
from scipy.special import logsumexp, ndtr, ndtri

from bayesconf._types import Array, Function, Tensor
from bayesconf.bayes import importance, propriety
from bayesconf.bayes.integrate import TARGET_ERROR
from bayesconf.bayes.proposal import standard_points
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import effective_size, normalise
from bayesconf.errors import ConvergenceError, ImproperPosteriorError, UndefinedError, warn
from bayesconf.foci.base import prepared
from bayesconf.foci.scanning import Scanner, heights, places
from bayesconf.likelihood.fit import escape_path
from bayesconf.likelihood.linalg import log_determinant
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.likelihood.variant import variant
from bayesconf.priors import Declared, Density, Flat, Prior
from bayesconf.results.draws import labelled
from bayesconf.results.status import Status, is_answer
from bayesconf.results.steps import StepPosterior, Steps

_GROUPS = 8
#: A value whose log-likelihood is this far down has no mass under a vague prior.
_HOPELESS = 15.0


def _plus_prior(loglik: Function, prior: Function, theta: Any, data: Any, *more: Any) -> Tensor:
    return loglik(theta, data, *more) + prior(theta)


def _density(prior: Prior, scanner: Scanner) -> Density:
    """The prior of the continuous parameters. A declared one joins the likelihood, with k's."""
    problem, graph, held = scanner.problem, scanner.graph, scanner.held
    if isinstance(prior, Declared):
        loglik, softened = (
            held.of_data(Partial(_plus_prior, function, graph.declared_prior))
            for function in (graph.loglik, graph.softened)
        )
        model = variant(problem.model, loglik=loglik, softened=softened)
        problem = Problem(model, problem.geometry)
        told = {"derivation": "as declared in the model"}
        flat = replace(Flat().density(problem), details=told)
        return replace(flat, is_proper=graph.has_proper_prior)
    uniform = f"uniform on the values of {scanner.name!r}"
    if held.is_idle:
        return replace(Flat().density(problem), details={"derivation": uniform})
    found = prior.density(problem)
    words = (
        f"{uniform}; for the other parameters, with it at {held.value}: "
        f"{found.details.get('derivation', prior.name)}"
    )
    return replace(found, details=found.details | {"derivation": words})


@dataclass(frozen=True)
class Masses(Procedure):
    """A prior with its integrator."""

    name: str
    prior: Prior
    density: Any = None
    #: The values that take part.
    is_kept: Any = None
    #: Whether the integral may diverge at a value whose fit is regular.
    checks_all: bool = True
    batch = 100

    def settled(self, scanner: Scanner) -> "Masses":
        """Leave out values at which a parameter is idle and its prior does not integrate."""
        density, is_kept = _density(self.prior, scanner), np.ones(scanner.count, dtype=bool)
        found = replace(self, density=density, is_kept=is_kept)
        odd = np.flatnonzero(scanner.every(scanner.example).status != Status.OK)
        idle = odd[scanner.is_idle(scanner.values[odd])]
        if len(idle) and not density.is_proper:
            target = found._target(scanner, scanner.example, 0 * idle, idle, 0 * idle)
            modes, count = target.modes(target.sample.rows)
            best = modes.best_of(count)
            leaks = propriety.escapes(target, target.sample.rows, best).any(axis=1)
            is_kept[idle[leaks | (best.status != Status.OK)]] = False
        return found

    def _target(self, scanner: Scanner, data: Any, rows: Array, k: Array, seeds: Array) -> Target:
        held = scanner.paired(data, rows, k)
        return Target(Sample(self.density.problem, held, seeds, is_study=True), self.density)

    def _modes(
        self, sample: Sample, fits: Optimum
    ) -> tuple[Target, Array, Array, Any, Array, Optimum]:
        """The target over the pairs (data set, k) that matter; its proposal, leaks and modes."""
        scanner = prepared(sample)
        profile = np.nan_to_num(heights(fits), nan=np.inf, neginf=-np.inf).reshape(len(sample), -1)
        is_odd = (fits.status != Status.OK).reshape(profile.shape)
        top = np.where(self.is_kept & (profile < np.inf), profile, -np.inf).max(1, keepdims=True)
        is_vague = (
            sample.is_study and self.density.is_regular and not isinstance(self.prior, Declared)
        )
        wanted = is_odd | (profile > top - _HOPELESS) if is_vague else True
        rows, k = np.nonzero(wanted & self.is_kept & ~np.isneginf(profile))
        target = self._target(scanner, sample.data, rows, k, sample.seeds[rows] ^ k)
        each, known = target.sample.rows, fits[rows * scanner.count + k]
        if target.problem.frame is scanner.problem.frame:
            start = np.where((known.status == Status.OK)[:, None], known.z, target.problem.home)
            target.sample.fits = Profile(target.problem, target.sample.data, start)
        modes, count = target.modes(each)
        best, leaks = modes.best_of(count), np.zeros((len(rows), target.size))
        # Short segments are where an integral diverges, so the ends are always looked at.
        is_end = np.minimum(k, scanner.count - 1 - k) < 2 * target.size + 2
        is_sampled = self.checks_all & (is_end | (k % (1 + scanner.count // 16) == 0))
        doubtful = np.flatnonzero((best.status != Status.OK) | is_odd[rows, k] | is_sampled)
        if len(doubtful) and not self.density.is_proper:
            leaks[doubtful] = propriety.escapes(target, doubtful, best[doubtful])
        return target, rows, k, target.laplace(modes, count, each), leaks, best

    def analyse(self, sample: Sample) -> StepPosterior:
        scanner = prepared(sample)
        fits = sample.shared("every", lambda: scanner.every(sample.data))
        target, _, k, proposal, leaks, _ = self._modes(sample, fits)
        if len(bad := np.flatnonzero(leaks.any(axis=1))):
            raise ImproperPosteriorError(
                f"The posterior under the {self.name!r} prior is improper: with {scanner.name!r} "
                f"at {scanner.values[k[bad[0]]]} its mass escapes as "
                f"{propriety.describe(target.problem.frame, leaks[bad[0]])}. Narrow the range of "
                f"{scanner.name!r} to keep a few observations on each side, or use proper priors."
            )
        masses, mcse, parts = _integrate(target, proposal, int(sample.seeds[0]))
        graph, warnings, notes = scanner.graph, [], list(scanner.graph.notes)
        if not mcse < 0.01:
            raise ConvergenceError(
                f"The other parameters could not be integrated out at each value of "
                f"{scanner.name!r} under the {self.name!r} prior. Bound them, or use another prior."
            )
        if mcse > TARGET_ERROR:
            warnings.append(
                f"The posterior's probabilities have a Monte Carlo error of {mcse:.2g}."
            )
            warn(warnings[0])
        if not self.is_kept.all():
            notes.append(
                f"The {self.name!r} posterior leaves out {scanner.name!r} at "
                f"{', '.join(map(str, scanner.values[~self.is_kept]))}, where nothing changes and "
                "an idle parameter has a prior that does not integrate."
            )
        every = np.bincount(k, masses, scanner.count)
        return StepPosterior(
            Steps.from_masses(graph.labels, every),
            focus=graph.focus_name,
            name=self.name,
            method="importance sampling",
            estimate=float(graph.labels[every.argmax()]),
            mcse=mcse,
            diagnostics=self.density.details | {"notes": notes, "warnings": warnings},
            mode=cache(partial(_mode, scanner, target, k, proposal.means[:, 0])),
            joint=partial(_joint, scanner, target, k, masses, parts),
        )

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Masses":
        scanner = prepared(pilot)
        found, trial = self.settled(scanner), pilot.subset(pilot.rows[:3])
        trial.is_study = False
        fits = scanner.every(trial.data)
        _, rows, k, _, leaks, _ = found._modes(trial, fits)
        is_regular = fits.status[rows * scanner.count + k] == Status.OK
        return replace(found, checks_all=bool(leaks[is_regular].any()))

    def fit(self, sample: Sample) -> Fitted:
        scanner = prepared(sample)
        fits = sample.shared("every", lambda: scanner.every(sample.data))
        if self.checks_all:
            sample = copy.copy(sample)
            sample.is_study = False
        target, rows, k, proposal, leaks, modes = self._modes(sample, fits)
        status = np.full(len(sample), Status.OK, dtype=np.int8)
        status[rows[leaks.any(axis=1)]] = Status.IMPROPER
        logs, sizes = (
            np.full((len(sample), scanner.count), -np.inf),
            np.ones((len(sample), scanner.count)),
        )
        # Laplace's approximation shows which values are not worth integrating.
        rough = np.nan_to_num(modes.value - log_determinant(modes.curvature) / 2, nan=np.inf)
        rough += target.size / 2 * np.log(2 * np.pi)
        logs[rows, k] = np.where((modes.status == Status.OK) & (rough < np.inf), rough, -np.inf)
        is_slight = (modes.status == Status.OK) & (rough < logs.max(axis=1)[rows] - 7)
        live = np.flatnonzero((status[rows] == Status.OK) & ~is_slight)
        for pairs, _, evidence, size in _adapted(target, live, proposal[live], 128):
            logs[rows[pairs], k[pairs]], sizes[rows[pairs], k[pairs]] = evidence, size
        order = np.argsort(scanner.graph.labels)
        masses, labels = normalise(logs)[:, order], scanner.graph.labels[order]
        error = np.sqrt((masses**2 / np.maximum(sizes[:, order], 1)).sum(axis=1))
        status[(status == 0) & ~((error < 0.25) & masses.any(axis=1))] = Status.INACCURATE
        below = masses.cumsum(axis=1)

        def score(psi: Array, rows: Array) -> Array:
            at, is_possible = places(labels, psi)
            lower = np.clip(below[rows, at], 0, 0.5)
            upper = np.clip(1 - below[rows, at] + masses[rows, at], 0, 0.5)
            return np.where(is_possible, ndtri(lower) - ndtri(upper), np.inf)

        def quantile(scores: Array, rows: Array) -> Array:
            rank = (below[rows, None] < ndtr(scores)[..., None]).sum(axis=-1)
            return np.asarray(labels[np.minimum(rank, len(labels) - 1)])

        best = labels[masses.argmax(axis=1)]
        return Fitted(score, best, status, quantile=quantile, method="importance sampling")


def _adapted(
    target: Target, rows: Array, proposal: Any, count: int, stage: int = 0
) -> Iterator[tuple[Array, Any, Array, Array]]:
    """Some rows at a time: their final proposals, log integrals and effective sizes."""
    for part in importance.slices(len(rows), count * target.size):
        own, points = (
            proposal[part],
            importance.pooled_points(target.sample.seeds[rows[part]], count, target.size),
        )
        z, logs = importance.log_weights(target, rows[part], own, points)
        weights = normalise(logs)
        sizes = effective_size(weights)
        good = (sizes > (0.4, 0.25, 0.15, -1)[stage] * count) | ~weights.any(axis=1)
        if good.any():
            yield rows[part][good], own[good], logsumexp(logs[good], 1) - np.log(count), sizes[good]
        if not good.all():
            cloud = importance.Cloud(rows[part], z, weights)[~good]
            better = importance.adapt(target, own[~good], cloud, 2**stage)
            yield from _adapted(target, cloud.rows, better, 2 * count, stage + 1)


def _integrate(target: Target, proposal: Any, seed: int) -> tuple[Array, float, list[Any]]:
    """Each row's share, the largest error of their running sum, and each row's proposal."""
    rows, rng = target.sample.rows, np.random.default_rng(seed)
    logs, parts = np.zeros((len(rows), _GROUPS)), [None] * len(rows)
    for done, own, evidence, _ in _adapted(target, rows, proposal, 512):
        logs[done] = evidence[:, None]
        for place, row in enumerate(done):
            parts[row] = own[place : place + 1].defended()
    error = np.inf
    for count in (1024, 8192, 65536):
        points = standard_points(_GROUPS, count, target.size, int(rng.integers(2**63)))
        for row in np.flatnonzero(normalise(logs.max(axis=1)) > 1e-9 * count):
            again: Any = parts[row]
            again = again[np.zeros(_GROUPS, dtype=int)]
            found = importance.log_weights(target, np.full(_GROUPS, row), again, points)[1]
            logs[row] = logsumexp(found, axis=1) - np.log(count)
        error = float(normalise(logs.T).cumsum(axis=1).std(axis=0, ddof=1).max() / np.sqrt(_GROUPS))
        if not error > 0.7 * TARGET_ERROR:
            break
    error = np.nan if np.isnan(logs).any() else max(error, 2e-5)
    return normalise(logsumexp(logs, axis=1)), error, parts


def _mode(scanner: Scanner, target: Target, k: Array, starts: Array) -> dict[str, Any]:
    found = target.maximize(target.sample.rows, starts, declared_scale=True)
    row = found.value.argmax(keepdims=True)
    if not is_answer(found.status[row])[0]:
        raise UndefinedError("The joint posterior density has no mode on the declared scales.")
    theta = target.problem.frame.theta(escape_path(found[row], (1e3,))[0][0], np)
    return scanner.graph.space.as_dict(scanner.held.slot.filled(theta, scanner.values[k[row[0]]]))


def _joint(
    scanner: Scanner,
    target: Target,
    k: Array,
    masses: Array,
    parts: list[Any],
    chains: int,
    draws: int,
    rng: np.random.Generator,
) -> Any:
    rows = importance.resample(np.arange(len(k)), masses, chains * draws, rng)
    z, graph = np.empty((len(rows), target.size)), scanner.graph
    for row, count in zip(*np.unique(rows, return_counts=True), strict=True):
        cloud = importance.sample(target, row[None], parts[row], 2 ** int(np.log2(count + 128) + 3))
        z[rows == row] = importance.resample(cloud.z[0], cloud.weights[0], count, rng)
    theta = scanner.held.slot.filled(target.problem.frame.theta(z, np), scanner.values[k[rows]])
    values = {graph.focus_name: graph.labels[k[rows]]} | dict(
        zip(graph.space.names, theta, strict=True)
    )
    values = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in values.items()}
    axes = {parameter.name: parameter.axes for parameter in graph.space.parameters}
    observed = {name: x[0] for name, x in zip(graph.observed_names, scanner.example, strict=False)}
    observed_axes = dict(zip(graph.observed_names, graph.observed_axes, strict=True))
    return labelled(values, axes, ("chain", "draw")), labelled(observed, observed_axes)
