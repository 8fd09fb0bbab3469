"""Integrate one posterior to the accuracy of an analysis."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes import importance, nuts
from bayesconf.bayes.marginal import Marginal
from bayesconf.bayes.proposal import Points, Proposal, standard_points
from bayesconf.bayes.surrogate import Weigher
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import effective_size, normalise, pareto_k
from bayesconf.errors import ConvergenceError

#: Four of these keep every probability within 0.002.
TARGET_ERROR = 5e-4
#: The independent sets of points, and the length at which a surrogate is first tried.
_GROUPS, _TRAINING = 16, 256
#: Limits on the points of one integration, and on those kept for joint draws, in numbers.
_MOST_POINTS, _KEPT_NUMBERS = 2**22, 2**23


@dataclass(frozen=True)
class Integral:
    marginal: Marginal
    #: Some of the points, and their weights.
    z: Array
    weights: Array
    method: str
    diagnostics: dict[str, Any]


def integrate(target: Target, proposal: importance.AnyProposal) -> Integral:
    """By importance sampling if a proposal can be adapted to the posterior, else by NUTS."""
    proposal, cloud = _adapted(target, proposal)
    efficiency = float(effective_size(cloud.weights)[0]) / cloud.weights.shape[1]
    found = _by_importance(target, proposal) if efficiency > 0.02 else None
    return found or by_nuts(target, 0, cloud.z[0], cloud.weights[0], TARGET_ERROR)


def _adapted(
    target: Target, proposal: importance.AnyProposal
) -> tuple[importance.AnyProposal, importance.Cloud]:
    row = np.zeros(1, dtype=int)
    rounds = importance.schedule(target.size)
    cloud = importance.sample(target, row, proposal, 2 * importance.first_count(target.size))
    best, highest = (proposal, cloud), 0.0
    for count, components in [*rounds[1:], (0, 0)]:
        weights = cloud.weights[0]
        efficiency = float(effective_size(weights)) / len(weights)
        if efficiency > 0.8 * highest:
            best, highest = (proposal, cloud), max(efficiency, highest)
        if not count or (efficiency > 0.6 and weights.max() * len(weights) < 8):
            break
        proposal = importance.adapt(target, proposal, cloud, components)
        cloud = importance.sample(target, row, proposal, count)
    return best


_remembered = lru_cache(maxsize=2 * _GROUPS)(standard_points)


def _points(seeds: tuple[int, ...], start: int, count: int, size: int) -> Points:
    """Part of each seed's set, end to end. The priors of one comparison begin with the same."""
    if count * size <= 2**16:
        each = [_remembered(1, count, size, seed)[:, start:] for seed in seeds]
    else:
        each = [standard_points(1, count, size, seed, start) for seed in seeds]
    return Points(np.hstack([x.values for x in each]), np.hstack([x.choice for x in each]))


class _Sets:
    """Independent randomisations of a Sobol set, each of which can be lengthened."""

    def __init__(
        self, target: Target, proposal: importance.AnyProposal, rng: np.random.Generator
    ) -> None:
        self._target, self._proposal, self._weigher = target, proposal, Weigher(target)
        self._seeds = tuple(rng.integers(2**63, size=_GROUPS).tolist())
        #: The focus and the log weights, with a row for each set.
        self.t, self.logs = np.empty((2, _GROUPS, 0))
        self._kept: list[tuple[Array, Array]] = []
        if self._weigher.is_learning:
            self.lengthen(_TRAINING)
        cost = self._weigher.cost + target.size**2 // 8
        self.lengthen(2 ** int(np.clip(np.log2(2**25 / cost / _GROUPS), 9, 12)))

    def lengthen(self, count: int) -> None:
        target, start = self._target, self.t.shape[1]
        if count <= start:
            return
        self.t, self.logs = (np.pad(x, ((0, 0), (0, count - start))) for x in (self.t, self.logs))
        for part in importance.slices(_GROUPS, (count - start) * target.size):
            seeds = self._seeds[part]
            z, log_density = self._proposal.draw(_points(seeds, start, count, target.size))
            logs = self._weigher(z[0], log_density[0])
            self.t[part, start:] = target.focus(z).reshape(len(seeds), -1)
            self.logs[part, start:] = logs.reshape(len(seeds), -1)
            if sum(each.size for each, _ in self._kept) < _KEPT_NUMBERS:
                self._kept.append((z, logs[None]))

    @property
    def cloud(self) -> importance.Cloud:
        """As many of the points as are kept."""
        z, logs = (np.concatenate(part, axis=1) for part in zip(*self._kept, strict=True))
        return importance.Cloud(np.zeros(1, dtype=int), z, normalise(logs))


def _by_importance(target: Target, proposal: importance.AnyProposal) -> Integral | None:
    """Lengthen the sets until their spread is small enough, mending the proposal if need be."""
    rng = np.random.default_rng(target.sample.seeds[0])
    proposal, mends = proposal.defended(), 6 if target.size <= 20 else 0
    sets = _Sets(target, proposal, rng)
    while True:
        count = sets.t.shape[1]
        weights = normalise(sets.logs.ravel())
        if not weights.any():
            raise ConvergenceError(
                "The prior could not be evaluated over part of the posterior: the expected "
                "information is inaccurate there."
            )
        marginal = Marginal.of(sets.t, weights.reshape(_GROUPS, -1))
        shape = float(pareto_k(weights[None])[0])
        # A tail shape says little when even the largest weight is negligible.
        trusted = shape < 0.7 or weights.max() < TARGET_ERROR / 2
        if trusted and marginal.mcse <= 0.9 * TARGET_ERROR:
            diagnostics = {
                "draws": len(weights),
                "ess": float(effective_size(weights)),
                "pareto_k": shape,
                "components": proposal.components - 1,
            }
            kept = sets.cloud
            return Integral(
                marginal, kept.z[0], kept.weights[0], "importance sampling", diagnostics
            )
        if mends and isinstance(proposal, Proposal) and weights.max() * len(weights) > 50:
            proposal, mends = importance.mend(target, proposal, sets.cloud, 6), mends - 1
            sets = _Sets(target, proposal, rng)
            if mends > 2:
                sets.lengthen(count)
                continue
        excess, total = marginal.mcse / TARGET_ERROR, count * _GROUPS
        if total >= _MOST_POINTS or total * 1.3 * excess**1.8 > 4 * _MOST_POINTS:
            return None
        # At best the error falls in proportion to the length, so this is never too much.
        sets.lengthen(min(count * 2 ** max(round(np.log2(excess)), 1), _MOST_POINTS // _GROUPS))


def by_nuts(target: Target, row: int, z: Array, weights: Array, wanted: float) -> Integral:
    """Run chains, started from a weighted cloud, until the error is below ``wanted``."""
    rng = np.random.default_rng(target.sample.seeds[row])
    tempered = np.where(weights > 0, weights**0.3, 0.0) if weights.any() else np.ones(len(z))
    pool = importance.resample(z, tempered, 1000 + 4 * target.size, rng)
    spread = np.atleast_2d(np.cov(pool.T))
    factor = np.linalg.cholesky(0.9 * spread + np.diag(0.1 * np.diag(spread) + 1e-12))
    sampler = nuts.Sampler(target, row, pool.mean(0), factor, pool[: nuts.CHAINS])
    cost = target.problem.model.cost + 3 * target.prior.cost + target.size**2 // 8 + 500
    t, divergences, gradients, check = [], 0, 0, 1
    kept: list[Array] = []
    while True:
        chains = sampler.draw()
        divergences, gradients = divergences + chains.divergences, gradients + chains.gradients
        t.append(target.focus(chains.z))
        if len(kept) * chains.z.size < _KEPT_NUMBERS:
            kept.append(chains.z)
        exhausted = gradients * cost > 1e10
        if len(t) < check and not exhausted:
            continue
        check = int(np.ceil(1.5 * check))
        draws = np.concatenate(t, axis=1)
        # Quarters of a chain are long enough to be nearly independent.
        marginal = Marginal.of(
            draws.reshape(4 * nuts.CHAINS, -1),
            np.full((4 * nuts.CHAINS, draws.shape[1] // 4), 1 / draws.size),
        )
        # Chains that have not begun to mix will not do so by running on.
        stuck = len(t) > 1 and not nuts.split_rhat(draws) < 1.5
        if marginal.mcse <= wanted or stuck or exhausted or divergences > 0.05 * draws.size:
            break
    first = np.concatenate(kept[:8], axis=1)
    rhat = max(nuts.split_rhat(x) for x in [draws, *np.moveaxis(first, -1, 0)[:50]])
    walled = target.problem.model.moving_support
    if not rhat < 1.02 or (divergences > max(2 * wanted, 1e-3) * draws.size and not walled):
        raise ConvergenceError(
            "Neither importance sampling nor NUTS could integrate this posterior (R-hat "
            f"{rhat:.3f}, {divergences} divergences in {draws.size} draws). It may be nearly "
            "improper or have separate modes; bound the parameters, or use another prior."
        )
    points = np.concatenate(kept, axis=1).reshape(-1, target.size)
    diagnostics = {"draws": draws.size, "rhat": rhat, "divergences": divergences}
    return Integral(marginal, points, np.ones(len(points)), "NUTS", diagnostics)
