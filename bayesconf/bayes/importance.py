"""Quasi-Monte Carlo importance sampling for batches of posteriors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.proposal import Points, Proposal, refit, standard_points
from bayesconf.bayes.shrinkage import Shrinkage
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import effective_size, normalise
from bayesconf.likelihood.fit import loglik_derivatives
from bayesconf.likelihood.kernels import take

AnyProposal = Proposal | Shrinkage

#: Replicates choose among this many randomisations, so that their errors average out.
_POOL = 64
#: Components beyond this many are patches, placed by `mend`.
_MOST_FITTED = 8


@dataclass(frozen=True)
class Cloud:
    """Weighted points for some data sets, with shape (rows, points, ...)."""

    rows: Array
    z: Array
    weights: Array

    def __getitem__(self, index: Array) -> "Cloud":
        return Cloud(self.rows[index], self.z[index], self.weights[index])


@lru_cache(maxsize=8)
def _pool(count: int, size: int) -> Points:
    sets = int(np.clip(2**22 // (count * size), 1, _POOL))
    return standard_points(sets, count, size, seed=count)


def pooled_points(seeds: Array, count: int, size: int, part: slice = slice(None)) -> Points:
    """One of the pool for each seed, reflected in some of its coordinates."""
    pool = _pool(count, size)
    points = pool[seeds % len(pool.values), part]
    points.values[:] *= 1.0 - 2 * (seeds[:, None, None] >> (8 + np.arange(size) % 48) & 1)
    return points


def slices(count: int, numbers_each: int) -> Iterator[slice]:
    """Runs of rows whose arrays together stay small."""
    step = max(1, 2**19 // numbers_each)
    return (slice(start, start + step) for start in range(0, count, step))


def log_weights(
    target: Target, rows: Array, proposal: AnyProposal, points: Points
) -> tuple[Array, Array]:
    z, log_density = proposal.draw(points)
    return z, target.weigh(z, target.loglik(z, rows) - log_density)


def sample(target: Target, rows: Array, proposal: AnyProposal, count: int) -> Cloud:
    points = pooled_points(target.sample.seeds[rows], count, target.size)
    z, logs = log_weights(target, rows, proposal, points)
    return Cloud(rows, z, normalise(logs))


def first_count(size: int) -> int:
    """The points in the first round of adaptation."""
    return int(1024 * 2 ** int(np.log2(max(1, size / 6))))


def schedule(size: int) -> list[tuple[int, int]]:
    """The points and the mixture components of each round of adaptation."""
    base = first_count(size)
    rounds = [(1, 1), (2, 1), (4, 2), (4, 4), (8, 8), (8, 12), (16, 18), (32, 24)]
    most = int(np.clip(192 // size, 1, 24))
    return [(min(base * factor, 2**16), min(components, most)) for factor, components in rounds]


def adapt(target: Target, proposal: AnyProposal, cloud: Cloud, components: int) -> AnyProposal:
    """Move a proposal towards its target, in steps small enough for the cloud to support."""
    weights, count = cloud.weights, cloud.weights.shape[1]
    empty = ~weights.any(axis=1)
    weights = np.where(empty[:, None], 1 / count, weights)
    needed = min(count / 8, 10 * (target.size + 2) * components)
    for _ in range(8):
        starved = effective_size(weights) < needed
        if not starved.any():
            break
        flatter = weights[starved] ** 0.7
        weights[starved] = flatter / flatter.sum(axis=1, keepdims=True)
    centre = (weights[:, None, :] @ cloud.z)[:, 0]
    if isinstance(proposal, Shrinkage):
        offsets = cloud.z - centre[:, None]
        return target.shrinkage(cloud.rows, centre, (offsets * weights[..., None]).mT @ offsets)
    fitted = min(components, _MOST_FITTED)
    core = replace(
        proposal[:, :fitted], weights=normalise(np.log(proposal.weights[:, :fitted] + 1e-9))
    )
    core = refit(core, cloud.z, weights, fitted, target.normal(centre))
    if proposal.components > fitted:
        patches = proposal[:, fitted:]
        core = core.joined(replace(patches, weights=normalise(0 * patches.weights)), 0.2)
    extra = components - core.components
    return mend(target, core, cloud, extra) if extra > 0 else core


def mend(target: Target, proposal: Proposal, cloud: Cloud, count: int) -> Proposal:
    """Add components at the heaviest points, each shaped by the likelihood's curvature there.

    Fitting by EM neglects regions of little mass, such as the mouth of a funnel, although they
    are what gives the weights a long tail.
    """
    problem, size, each = target.problem, target.size, np.arange(len(cloud.rows))
    heaviest = np.argsort(-cloud.weights, axis=1)[:, : 16 * count]
    points, weights = cloud.z[each[:, None], heaviest], cloud.weights[each[:, None], heaviest]
    centre = (cloud.weights[:, None, :] @ cloud.z)[:, 0]
    spread = np.einsum("bk,bkij->bi", proposal.weights[:, :1], proposal.factors[:, :1] ** 2)
    data, means, scales = take(target.sample.data, cloud.rows), [], []
    for _ in range(count):
        z = points[each, weights.argmax(axis=1)]
        hessian = loglik_derivatives(problem.model, problem.frame, z, data)[2]
        widest = np.where(
            problem.frame.is_curved,
            np.minimum(problem.frame.longest_step / 2, np.sqrt(spread + (z - centre) ** 2)),
            4 * np.sqrt(spread + (z - centre) ** 2),
        )
        outer = widest[:, :, None] * widest[:, None, :]
        values, vectors = np.linalg.eigh(np.nan_to_num(hessian * outer, posinf=0, neginf=0))
        inverse = 1 / (np.minimum(np.abs(values), 1e8) + 1)
        means.append(z)
        scales.append((vectors * inverse[:, None, :]) @ vectors.mT * outer)
        standard = ((points - z[:, None]) / widest[:, None]) @ vectors
        weights = weights * -np.expm1(-(standard**2 / inverse[:, None]).sum(-1) / (4 * size))
    equal = np.ones((len(each), count))
    patches = Proposal.of(equal, np.stack(means, 1), np.stack(scales, 1), target.normal(centre))
    return proposal.joined(patches, 0.15)


def resample(z: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Equally weighted draws in random order, by systematic resampling."""
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    chosen = np.searchsorted(edges, (np.arange(count) + rng.random()) / count * edges[-1])
    return np.asarray(z[order[rng.permutation(chosen)]])
