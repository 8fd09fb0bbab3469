"""The exact conditional law of a canonical statistic of counts."""

import numpy as np
from scipy.special import gammaln

from bayesconf._types import Array
from bayesconf.methods.canonical import Lattice
from bayesconf.results.counts import convolve

#: Terms this far below the largest, in logarithms, are dropped from long convolutions.
_NEGLIGIBLE = 300.0

#: The log weights of a statistic's values for each data set, and the position of its own.
Counted = tuple[Array, Array]


def _log_terms(y: Array, trials: Array, offsets: Array) -> Array:
    """The part of each cell's log probability that depends on its count."""
    is_binomial = np.isfinite(trials)
    failures = np.where(is_binomial, trials, y) - y
    possible = (y >= 0) & (failures >= 0)
    ways = gammaln(np.abs(y) + 1) + gammaln(np.abs(failures) + 1)
    return np.where(possible, y * offsets - ways, -np.inf)


def _along_move(y: Array, trials: Array, offsets: Array, move: Array, tilt: Array) -> Counted:
    """The tables y + k move, for all k with any appreciable weight."""
    room = np.stack([np.where(move > 0, y, trials - y), np.where(move > 0, trials - y, y)])
    back, ahead = np.floor(room / np.abs(move)).min(axis=-1)

    def height(k: Array) -> Array:
        tables = y[:, None, :] + k[..., None] * move
        return np.asarray(_log_terms(tables, trials, offsets).sum(-1) + k * tilt[:, None])

    low, high = -back, np.minimum(ahead, 1e15)
    low = np.maximum(low, -1e15)
    while (low < high).any():
        middle = np.floor((low + high) / 2)
        rises = np.diff(height(middle[:, None] + [0.0, 1.0]))[:, 0] > 0
        low, high = np.where(rises & (low < high), middle + 1, low), np.where(rises, high, middle)
    reach = np.ceil(30 * np.sqrt(np.abs(y + low[:, None] * move).min(axis=-1)) + 200)
    first = np.maximum(np.minimum(low, 0) - reach, -back)
    last = np.minimum(np.maximum(low, 0) + reach, ahead)
    return height(first[:, None] + np.arange((last - first).max() + 1)), -first.astype(int)


def _within_stratum(
    y: Array, trials: Array, offsets: Array, weights: Array, tilt: Array
) -> Counted:
    """The law of a weighted sum of cells given their total, by one table for every total."""
    weights, totals = weights - weights.min(), y.sum(axis=1)
    most = int(totals.max())
    table = np.full((most + 1, most * weights.max() + 1), -np.inf)
    table[0, 0], width = 0.0, table.shape[1]
    if np.isinf(trials).all():
        for total in range(1, most + 1):
            for weight, offset in zip(weights, offsets, strict=True):
                window = table[total, weight:]
                np.logaddexp(window, table[total - 1, : width - weight] + offset, out=window)
    else:
        for size, weight, offset in zip(trials, weights, offsets, strict=True):
            before = table.copy()
            terms = _log_terms(np.arange(min(size, most) + 1), size, offset)
            for k, term in enumerate(terms[1:] - terms[0], start=1):
                window = table[k:, k * weight :]
                np.logaddexp(window, before[:-k, : width - k * weight] + term, out=window)
    observed = y @ weights
    return table[totals] + (np.arange(width) - observed[:, None]) * tilt[:, None], observed


def _trimmed(log_weights: Array, observed: Array) -> Counted:
    """Cut each row down to its appreciable terms and the observed one."""
    log_weights = log_weights - log_weights.max(axis=1, keepdims=True)
    wanted = log_weights > (-_NEGLIGIBLE if log_weights.shape[1] > 200 else -np.inf)
    wanted[np.arange(len(observed)), observed] = True
    first, last = wanted.argmax(axis=1), wanted.shape[1] - 1 - wanted[:, ::-1].argmax(axis=1)
    columns = first[:, None] + np.arange((last - first).max() + 1)
    cut = np.take_along_axis(log_weights, np.minimum(columns, last[:, None]), axis=1)
    return np.where(columns <= last[:, None], cut, -np.inf), observed - first


def conditional_law(lattice: Lattice, y: Array, tilt: Array) -> Counted:
    """The conditional law of the statistic for each data set, at its own tilt."""
    total, place = np.zeros((len(y), 1)), np.zeros(len(y), dtype=int)
    for cells, move in lattice.blocks:
        block = y[:, cells], lattice.trials[cells], lattice.offsets[cells]
        if move is None:
            own, observed = _within_stratum(*block, lattice.weights[cells], tilt)
        else:
            step = int(move @ lattice.weights[cells])
            with np.errstate(invalid="ignore"):
                dense, observed = _along_move(*block, move, step * tilt)
            own = np.full((len(y), (dense.shape[1] - 1) * step + 1), -np.inf)
            own[:, ::step], observed = dense, step * observed
        own, observed = _trimmed(own, observed)
        total = convolve([total, own])
        total, place = _trimmed(total, place + observed)
    return total, place
