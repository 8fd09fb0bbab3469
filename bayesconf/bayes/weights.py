"""Importance weights and their diagnostics, for a batch of clouds."""

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood.linalg import dot

#: The independent draws that a replicate's points must be worth, with a margin.
WORTH = 1200
#: Sobol points are more even than such draws, so this effective size will do unless measured.
NEEDED = 550
_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])


def normalise(log_weights: Array) -> Array:
    """Weights that sum to one in each row; all zero for a row with no mass."""
    top = log_weights.max(axis=-1, keepdims=True)
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_weights - np.where(np.isfinite(top), top, np.inf))
    weights[~np.isfinite(top[..., 0])] = 0.0
    return np.asarray(weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300))


def effective_size(weights: Array) -> Array:
    squares = dot(weights, weights)
    return np.where(squares > 0, 1 / np.maximum(squares, 1e-300), 0.0)


def by_blocks(weights: Array, t: Array, blocks: int) -> tuple[Array, Array]:
    """Cut each cloud into blocks: one's effective size, and how many draws it is in fact worth.

    The worth is judged by how far the blocks' probabilities for the focus t differ.
    """
    ends = np.quantile(t, _LEVELS, axis=1, weights=weights, method="inverted_cdf")
    groups = weights.reshape(len(t), blocks, -1)
    groups = groups / groups.sum(axis=-1, keepdims=True)
    shares = dot(groups, t.reshape(groups.shape) <= ends[..., None, None])
    errors = shares.var(axis=-1, ddof=1).T / (_LEVELS * (1 - _LEVELS))
    return np.median(effective_size(groups), axis=1), 1 / (errors.mean(axis=1) + 1e-300)


def pareto_k(weights: Array) -> Array:
    """The shape of a generalised Pareto fit to the largest weights of each row.

    This is Zhang and Stephens's (2009) estimator with the weak prior of Vehtari et al. (2024),
    for all rows at once. Above 0.7 importance sampling converges too slowly to be of use.
    """
    count = weights.shape[-1]
    length = int(np.ceil(min(count / 5, 3 * np.sqrt(count))))
    largest = np.sort(np.partition(weights, count - length - 1)[:, -length - 1 :])
    tail = largest[:, 1:] - largest[:, :1]
    grid = 30 + int(np.sqrt(length))
    with np.errstate(all="ignore"):
        quartile = tail[:, [int(length / 4 + 0.5) - 1]]
        rates = 1 / tail[:, -1:] + (1 - np.sqrt(grid / (np.arange(grid) + 0.5))) / (3 * quartile)
        shapes = np.log1p(-rates[:, :, None] * tail[:, None, :]).mean(axis=-1)
        rate = dot(normalise(length * (np.log(-rates / shapes) - shapes - 1)), rates)
        shape = np.log1p(-rate[:, None] * tail).mean(axis=-1)
    return np.where(np.isfinite(shape), (length * shape + 5) / (length + 10), np.inf)


def is_reliable(weights: Array, needed: float) -> Array:
    """Whether each row has enough effective draws and a harmless tail.

    Pareto k is not asked where no weight is more than a few times the average: it then
    measures the shape of a bounded ratio, and raises false alarms.
    """
    reliable = effective_size(weights) >= needed
    unsure = np.flatnonzero(reliable & (weights.max(axis=-1) * weights.shape[-1] > 6))
    if len(unsure):
        reliable[unsure] = pareto_k(weights[unsure]) < 0.7
    return np.asarray(reliable)
