"""Posteriors for the replicates of a study, each to about a thousand effective draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes import importance, propriety
from bayesconf.bayes.common import Common
from bayesconf.bayes.explosion import Explosion
from bayesconf.bayes.integrate import by_nuts
from bayesconf.bayes.own import Keep, Plan
from bayesconf.bayes.tables import Marginals
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import NEEDED, is_reliable
from bayesconf.bayes.witness import Witness
from bayesconf.errors import ConvergenceError
from bayesconf.likelihood.kernels import take
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.priors import Density, Prior
from bayesconf.priors.poles import Pole
from bayesconf.results.status import Status

_PILOT_CHECKS = 4


@dataclass(frozen=True)
class Bayes(Procedure):
    """A prior with its integrator."""

    name: str
    prior: Prior
    density: Density | None = None
    pole: Pole | None = None
    explosion: Explosion | None = None
    #: Whether only the focus's marginal will be asked for, so that replicates can share points.
    shares_points: bool = False
    #: Whether every replicate is checked for propriety, rather than only the irregular ones.
    checks_all: bool = False
    witness: Witness | None = None
    #: Points for all the replicates, and this prior's number there.
    common: tuple[Common, int] | None = None
    plan: Plan = field(default_factory=Plan)

    @property
    def batch(self) -> int:  # type: ignore[override]
        """Replicates that are served by common points hold none of their own."""
        return 1000 if self.common is None else 4000

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Bayes":
        density = self.prior.density(pilot.problem)
        density.problem.focus  # noqa: B018 - raises if the focus is not identified
        regular = np.flatnonzero(pilot.fits.fit.status == Status.OK)
        rows = regular[:_PILOT_CHECKS]
        target, checks_all = Target.of(pilot, density), False
        propriety.require_integrable_pole(target, self.name)
        if len(rows) and not density.is_proper:
            modes, count = target.modes(rows)
            checks_all = bool(propriety.escapes(target, rows, modes.best_of(count)).any())
        settled = replace(
            self,
            density=density,
            pole=target.pole,
            explosion=target.explosion,
            checks_all=checks_all,
        )
        if not len(rows) or not settled._starts_at_estimates(target):
            return settled
        witness = Witness(take(pilot.data, rows[:1]), pilot.fits.fit.value[rows[0]])
        settled = replace(settled, witness=witness)
        if not self.shares_points:
            return settled
        settled = replace(settled, plan=Plan.of(target, regular))
        common = None if target.pole else pilot.shared("common", lambda: Common.of(pilot))
        if common is None or (number := common.enrol(density)) is None:
            return settled
        return replace(settled, common=(common, number))

    def _starts_at_estimates(self, target: Target) -> bool:
        problem = target.sample.problem
        is_doubtful = problem.is_rugged or self.checks_all or target.explosion
        return target.problem is problem and not is_doubtful

    def _are_proper(self, sample: Sample) -> Array:
        """The data sets that need no check of their own."""
        if (witness := self.witness) is None:
            return np.zeros(len(sample), dtype=bool)
        return sample.shared("vouched", lambda: witness.vouches_for(sample))

    def target(self, sample: Sample) -> Target:
        return (
            Target(sample, self.density, self.pole, self.explosion)
            if self.density
            else Target.of(sample, self.prior.density(sample.problem))
        )

    def fit(self, sample: Sample) -> Fitted:
        target = self.target(sample)
        marginals = Marginals(len(sample), target.problem.focus.scale)
        if self.common is not None:
            common, number = self.common
            tables = sample.shared(common, lambda: common.tables(sample, self._are_proper(sample)))
            for rows, table in tables[number]:
                marginals.include(rows, table)
        return Fitted(
            marginals.score,
            status=self.draw(target, marginals.add, marginals.missing),
            quantile=marginals.quantile,
            method="importance sampling",
            warnings=target.warnings,
        )

    def draw(self, target: Target, keep: Keep, rows: Array | None = None) -> Array:
        """Hand each data set's weighted draws to ``keep``, and return the statuses."""
        sample = target.sample
        status = np.full(len(sample), Status.OK, dtype=np.int8)
        pending = sample.rows if rows is None else rows
        if self._starts_at_estimates(target):
            fits = sample.fits.fit
            regular, pending = (pending[(fits.status[pending] == Status.OK) == x] for x in (1, 0))
            pending = np.union1d(pending, self.plan.settle(target, regular, keep))
        if len(pending):
            _adaptively(target, pending, ~self._are_proper(sample)[pending], keep, status)
        return status


def _adaptively(target: Target, rows: Array, in_doubt: Array, keep: Keep, status: Array) -> None:
    modes, count = target.modes(rows)
    best = modes.best_of(count)
    proper = np.isfinite(best.value)
    status[rows[~proper]] = Status.NOT_CONVERGED
    in_doubt = in_doubt | (best.status != Status.OK)
    if in_doubt.any() and not target.prior.is_proper:
        improper = in_doubt.copy()
        improper[in_doubt] = propriety.escapes(target, rows[in_doubt], best[in_doubt]).any(axis=1)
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
        # A posterior that needed adapting is far from normal, and may have a funnel.
        drawing = proposal[part].defended() if stage else proposal[part]
        cloud = importance.sample(target, rows[part], drawing, count)
        good = is_reliable(cloud.weights, NEEDED * (1 if stage == 0 else 1.5))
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
