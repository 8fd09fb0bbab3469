"""Whether the focus is a canonical parameter of an exponential family, judged numerically.

The tests compare derivatives at a few scattered points, so they see through any parameterisation.
"""

from dataclasses import dataclass
from fractions import Fraction
from math import lcm

import numpy as np
import scipy.linalg
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bayesconf._types import Array
from bayesconf.likelihood import kernels
from bayesconf.likelihood.problem import Problem

_TOLERANCE = 1e-7
#: The longest lattice on which the canonical statistic of one cell may lie.
_FINEST = 2000


def _probes(problem: Problem) -> Array:
    size = problem.frame.size
    points = np.random.default_rng(0).standard_normal((4, size)) * [[0], [1], [2], [3]]
    return np.clip(points, -problem.frame.longest_step / 3, problem.frame.longest_step / 3)


def _spans(basis: Array, vectors: Array) -> bool:
    """Whether vectors lie in the span of an orthonormal basis."""
    left = vectors - basis @ (basis.T @ vectors)
    return bool(np.abs(left).max(initial=0) <= _TOLERANCE * np.abs(vectors).max(initial=0))


def is_canonical(problem: Problem) -> bool:
    """Whether the likelihood is a full exponential family with the focus a canonical parameter."""
    model, frame, z = problem.model, problem.frame, _probes(problem)
    if model.expectation.cross is None:
        return False
    jacobians = kernels.canonical(model.expectation, frame, 0 * z, z)[1]
    data = model.simulate(frame.theta(z[0], np), 6, np.random.default_rng(0))
    pairs = kernels.take(data, np.tile(np.arange(6), len(z)))
    scores = kernels.gradients(model.loglik, frame, np.repeat(z, 6, axis=0), pairs, cost=model.cost)
    changes = np.diff(scores[1].reshape(len(z), 6, -1), axis=1).mT
    normals = problem.focus.gradient(z)[1][..., None]
    if not np.isfinite(jacobians.sum() + changes.sum() + normals.sum()):
        return False
    # In canonical coordinates, two data sets' scores differ by a constant, and the focus has a
    # gradient of constant direction.
    statistics, directions = (np.linalg.pinv(jacobians.mT) @ x for x in (changes, normals))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return all(np.ptp(x, axis=0).max() <= 1e-4 * np.abs(x).max() for x in (statistics, directions))


@dataclass(frozen=True)
class Lattice:
    """Counts in which a sufficient statistic for the focus is a whole-number combination.

    Cells that the model cannot tell apart are merged. A block is a set of merged cells that
    conditioning on the nuisance statistics ties together.
    """

    #: The merged cell of each original one; -1 for a cell that cannot vary.
    merged: Array
    trials: Array
    #: The natural parameter of each merged cell at the frame's origin.
    offsets: Array
    #: The whole-number weight of each merged cell in the statistic.
    weights: Array
    #: Each block's cells, and the one move that keeps its margins; None if only its total is held.
    blocks: list[tuple[Array, Array | None]]
    #: Original cells, and their coefficients in the canonical parameter.
    contrast: tuple[Array, Array]


def find_lattice(problem: Problem) -> Lattice | None:
    counts = problem.model.counts
    if counts is None:
        return None
    z = _probes(problem)
    natural, jacobians = kernels.jacobians(
        counts.natural, problem.frame, z, cost=len(counts.trials)
    )
    live = np.flatnonzero(np.isfinite(natural).all(axis=0) & (counts.trials > 0))
    normals, jacobians = problem.focus.gradient(z)[1], jacobians[:, live]
    labels = np.unique(counts.groups[counts.groups >= 0])
    if not len(live) or not np.isfinite(jacobians.sum() + normals.sum()) or len(labels) > 1000:
        return None
    totals = 1.0 * (counts.groups[live, None] == labels)
    tangents = [
        np.hstack([jacobian @ scipy.linalg.null_space(normal[None]), totals])
        for jacobian, normal in zip(jacobians, normals, strict=True)
    ]
    nuisance = scipy.linalg.orth(tangents[0], rcond=1e-9) if tangents[0].size else tangents[0]
    whole = scipy.linalg.orth(np.hstack([jacobians[0], totals]), rcond=1e-9)
    if not all(map(_spans, [whole] * len(z) + [nuisance] * len(z), [*jacobians, *tangents])):
        return None

    # Write every cell's nuisance part in terms of a few of them.
    rank = nuisance.shape[1]
    pivots = scipy.linalg.qr(nuisance.T, mode="r", pivoting=True)[1][:rank] if rank else live[:0]
    design = np.linalg.solve(nuisance[pivots].T, nuisance.T).T if rank else nuisance
    slope = jacobians[0] @ normals[0]
    slope = slope - design @ slope[pivots]
    weights = _whole(slope)
    if weights is None or np.abs(design - np.round(design)).max(initial=0) > 1e-6:
        return None
    design, key = np.round(design), int(np.abs(weights).argmax())
    involved = np.flatnonzero(design[key])
    coefficients = np.append(-design[key, involved], 1.0) / weights[key]
    contrast = live[np.append(pivots[involved], key)], coefficients

    offsets, trials = natural[0, live], counts.trials[live]
    kinds = np.where(np.isinf(trials), np.inf, np.round(offsets, 9))
    table = np.column_stack([design, weights, kinds]) + 0.0
    _, first, merged = np.unique(table, axis=0, return_index=True, return_inverse=True)
    pooled = np.full(len(first), -np.inf)
    np.logaddexp.at(pooled, merged, offsets)
    offsets = np.where(np.isinf(trials[first]), pooled, offsets[first])
    blocks = _blocks(design[first], weights[first], merged[pivots])
    if blocks is None:
        return None
    places = np.full(len(counts.trials), -1)
    places[live] = merged
    return Lattice(places, np.bincount(merged, trials), offsets, weights[first], blocks, contrast)


def _whole(values: Array) -> Array | None:
    """The smallest whole numbers in proportion to the values, if there are small ones."""
    largest = np.abs(values).max()
    if not largest > 0:
        return None
    ratios = np.unique(np.round(values / largest, 8))
    if len(ratios) > _FINEST:
        return None
    steps = lcm(*(Fraction(ratio).limit_denominator(_FINEST).denominator for ratio in ratios))
    if (
        steps > _FINEST
        or np.abs((scaled := values / largest * steps) - np.round(scaled)).max() > 1e-6
    ):
        return None
    return np.asarray(np.round(scaled).astype(int))


def _blocks(
    design: Array, weights: Array, pivots: Array
) -> list[tuple[Array, Array | None]] | None:
    cells, columns = np.nonzero(design)
    links = coo_array((np.ones(len(cells)), (cells, pivots[columns])), shape=(len(design),) * 2)
    labels = connected_components(links, directed=False)[1]
    blocks: list[tuple[Array, Array | None]] = []
    for label in np.unique(labels[weights != 0]):
        members = np.flatnonzero(labels == label)
        free = np.setdiff1d(members, pivots)
        if len(free) == 1:
            move = np.zeros(len(design), dtype=int)
            move[pivots], move[free] = -design[free[0]], 1
            blocks.append((members, move[members] * np.sign(weights[free[0]])))
        elif len(free) == len(members) - 1 and (design[members].sum(axis=1) == 1).all():
            blocks.append((members, None))
        else:
            return None
    return blocks
