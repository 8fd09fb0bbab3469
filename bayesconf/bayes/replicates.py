"""Posteriors for the replicates of a study, each to about a thousand effective draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.bayes import importance, propriety
from bayesconf.bayes.integrate import by_nuts
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import is_reliable, normalise
from bayesconf.errors import ConvergenceError
from bayesconf.likelihood.linalg import dot
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.priors import Density, Prior
from bayesconf.priors.poles import Pole
from bayesconf.results.scale import Scale
from bayesconf.results.status import Status

#: Sobol points are more even than independent draws, so this many are worth over a thousand.
_NEEDED = 550
_PILOT_CHECKS = 12

#: ``keep(rows, t, weights, z)`` receives the weighted draws of some data sets, and their foci.
Keep = Callable[[Array, Array, Array, Array], None]


class Marginals:
    """Weighted draws of the focus, in groups of data sets that have equally many."""

    def __init__(self, count: int, scale: Scale) -> None:
        self._scale = scale
        self._groups: list[tuple[Array, Array]] = []
        self._group, self._place = np.full(count, -1), np.zeros(count, dtype=int)

    def add(self, rows: Array, t: Array, weights: Array, z: Array | None = None) -> None:
        self._group[rows], self._place[rows] = len(self._groups), np.arange(len(rows))
        self._groups.append((t, weights))

    def _each(self, rows: Array) -> list[tuple[Array, Array, Array]]:
        found = []
        for group in np.unique(self._group[rows][self._group[rows] >= 0]):
            members = np.flatnonzero(self._group[rows] == group)
            t, weights = self._groups[group]
            place = self._place[rows[members]]
            whole = np.array_equal(place, np.arange(len(t)))
            found.append((members, t, weights) if whole else (members, t[place], weights[place]))
        return found

    def score(self, psi: Array, rows: Array) -> Array:
        z, line = np.full(len(rows), np.nan), self._scale.to_line(psi)
        for members, t, weights in self._each(rows):
            z[members] = ndtri(np.clip(dot(weights, t <= line[members, None]), 0, 1))
        return z

    def quantile(self, score: Array, rows: Array) -> Array:
        """For scores of shape (rows, levels)."""
        line = np.full(score.shape, np.nan)
        for members, t, weights in self._each(rows):
            order = np.argsort(t, axis=1)
            reached = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)
            for column, wanted in enumerate(ndtr(score[members]).T):
                rank = np.minimum((reached < wanted[:, None]).sum(axis=1), t.shape[1] - 1)
                each = np.arange(len(t))
                line[members, column] = t[each, order[each, rank]]
        return np.asarray(self._scale.from_line(line))


@dataclass(frozen=True)
class Bayes(Procedure):
    """A prior with its integrator."""

    name: str
    prior: Prior
    density: Density | None = None
    pole: Pole | None = None
    #: Whether every replicate is checked for propriety, rather than only the irregular ones.
    checks_all: bool = False
    batch = 1000

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Bayes":
        density = self.prior.density(pilot.problem)
        density.problem.focus  # noqa: B018 - raises if the focus is not identified
        rows = np.flatnonzero(pilot.fits.fit.status == Status.OK)[:_PILOT_CHECKS]
        target, checks_all = Target.of(pilot, density), False
        propriety.require_integrable_pole(target, self.name)
        if len(rows) and not density.is_proper:
            modes, count = target.modes(rows)
            checks_all = bool(propriety.escapes(target, rows, modes.best_of(count)).any())
        return replace(self, density=density, pole=target.pole, checks_all=checks_all)

    def target(self, sample: Sample) -> Target:
        return (
            Target(sample, self.density, self.pole)
            if self.density
            else Target.of(sample, self.prior.density(sample.problem))
        )

    def fit(self, sample: Sample) -> Fitted:
        target = self.target(sample)
        marginals = Marginals(len(sample), target.problem.focus.scale)
        return Fitted(
            marginals.score,
            status=self.draw(target, marginals.add),
            quantile=marginals.quantile,
            method="importance sampling",
        )

    def draw(self, target: Target, keep: Keep) -> Array:
        """Hand each data set's weighted draws to ``keep``, and return the statuses."""
        sample = target.sample
        status = np.full(len(sample), Status.OK, dtype=np.int8)
        pending = sample.rows
        shareable = target.problem is sample.problem and not sample.problem.is_rugged
        if shareable and not self.checks_all and target.pole is None:
            pending = _around_estimates(target, keep)
        elif shareable and not self.checks_all:
            fits = sample.fits.fit
            regular, pending = (
                np.flatnonzero((fits.status == Status.OK) == x) for x in (True, False)
            )
            for part in importance.slices(len(regular), 200 * target.size):
                first = target.proposal(fits[regular[part]], 1, regular[part])
                _round(target, regular[part], first, 0, keep, status)
        if len(pending):
            _adaptively(target, pending, keep, status)
        return status


def _shared_clouds(target: Target) -> list[tuple[Array, Array, Array, Array]]:
    """Points around each regular estimate, with their likelihoods. Every prior starts here."""
    fits, count = target.sample.fits.fit, importance.schedule(target.size)[0][0]
    regular = np.flatnonzero(fits.status == Status.OK)
    clouds = []
    for part in importance.slices(len(regular), count * target.size):
        rows = regular[part]
        proposal = target.laplace(fits[rows], 1, rows)
        proposal = replace(proposal, factors=proposal.factors * (1 + 0.15 / np.sqrt(target.size)))
        points = importance.pooled_points(target.sample.seeds[rows], count, target.size)
        z, log_density = proposal.draw(points)
        clouds.append((rows, z, target.loglik(z, rows) - log_density, target.focus(z)))
    return clouds


def _around_estimates(target: Target, keep: Keep) -> Array:
    """Settle the data sets that the shared points serve well, and return the others."""
    pending = np.ones(len(target.sample), dtype=bool)
    for rows, z, log_ratio, t in target.sample.shared("clouds", lambda: _shared_clouds(target)):
        weights = normalise(target.weigh(z, log_ratio))
        good = is_reliable(weights, _NEEDED)
        keep(rows[good], t[good], weights[good], z[good])
        pending[rows[good]] = False
    return np.flatnonzero(pending)


def _adaptively(target: Target, rows: Array, keep: Keep, status: Array) -> None:
    modes, count = target.modes(rows)
    best = modes.best_of(count)
    proper = np.isfinite(best.value)
    status[rows[~proper]] = Status.NOT_CONVERGED
    if not target.prior.is_proper:
        improper = propriety.escapes(target, rows, best).any(axis=1)
        status[rows[improper]] = Status.IMPROPER
        proper &= ~improper
    if proper.any():
        proposal = target.proposal(modes[np.repeat(proper, count)], count, rows[proper])
        _round(target, rows[proper], proposal, 0, keep, status)


def _round(
    target: Target,
    rows: Array,
    proposal: importance.AnyProposal,
    stage: int,
    keep: Keep,
    status: Array,
) -> None:
    rounds = importance.schedule(target.size)
    count = rounds[stage][0]
    for part in importance.slices(len(rows), count * max(target.size, proposal.components)):
        cloud = importance.sample(target, rows[part], proposal[part], count)
        good = is_reliable(cloud.weights, _NEEDED * (1 if stage == 0 else 1.5))
        keep(cloud.rows[good], target.focus(cloud.z[good]), cloud.weights[good], cloud.z[good])
        if good.all():
            continue
        cloud = cloud[~good]
        if stage + 1 < len(rounds):
            better = importance.adapt(target, proposal[part][~good], cloud, rounds[stage + 1][1])
            _round(target, cloud.rows, better, stage + 1, keep, status)
            continue
        for row, z, weights in zip(cloud.rows, cloud.z, cloud.weights, strict=True):
            try:
                draws = by_nuts(target, row, z, weights, 0.02).z
            except ConvergenceError:
                status[row] = Status.INACCURATE
            else:
                equal = np.full((1, len(draws)), 1 / len(draws))
                keep(np.array([row]), target.focus(draws)[None], equal, draws[None])
