"""Exact confidence distributions from a count whose law is exponentially tilted.

A count B has P(B = b) proportional to ``exp(log_weights[b] + b * tilt)``, for b = 0, 1, ....
Binomial, Poisson and noncentral hypergeometric counts all do, and so do their sums. Everything is
kept in logarithms, so that no tail underflows.
"""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri_exp

from bayesconf._types import Array

#: A tilt that leaves all the probability on one end of any support.
_EXTREME = 1e6
#: The most terms to hold in memory at once.
_TERMS = 2**20


def score_from_tails(log_cdf: Array, log_sf: Array) -> Array:
    """The normal score of a probability, from whichever of its two tails is the smaller."""
    size = ndtri_exp(np.minimum(np.minimum(log_cdf, log_sf), np.log(0.5)))
    return np.where(log_cdf < log_sf, size, -size)


def tilted_logs(
    log_weights: Array, observed: Array, tilt: Array, rows: Array | None = None
) -> tuple[Array, Array, Array]:
    """log P(B < observed), log P(B = observed) and log P(B > observed); see `tilted_score`."""
    tilt = np.clip(tilt, -_EXTREME, _EXTREME)
    rows = np.arange(len(tilt)) if rows is None else rows
    parts = np.empty((3, len(tilt)))
    step = max(1, _TERMS // log_weights.shape[1])
    for start in range(0, len(tilt), step):
        some = slice(start, start + step)
        distance = np.arange(log_weights.shape[1]) - observed[rows[some], None]
        terms = log_weights[rows[some]] + distance * tilt[some, None]
        parts[0, some] = _log_sum(np.where(distance < 0, terms, -np.inf))
        parts[1, some] = log_weights[rows[some], observed[rows[some]].astype(int)]
        parts[2, some] = _log_sum(np.where(distance > 0, terms, -np.inf))
    with np.errstate(invalid="ignore"):
        below, at, above = parts - np.logaddexp.reduce(parts)
    return below, at, above


def tilted_score(
    log_weights: Array,
    observed: Array,
    tilt: Array,
    rows: Array | None = None,
    *,
    conservative: bool = False,
) -> Array:
    """The normal score of C(tilt) = P(B > observed) + P(B = observed) / 2.

    Parameters
    ----------
    log_weights
        Shape (laws, width), up to a constant per law; ``-inf`` pads a shorter support.
    observed
        Shape (laws,): the position of the observed count along the last axis of the weights.
    tilt
        The canonical parameter at each point wanted. An infinite one gives the limit.
    rows
        The law for each tilt; by default the i-th tilt goes with the i-th law.
    conservative
        Count the observed value in full in each tail, as Clopper and Pearson's and Fisher's
        intervals do. The score is then zero wherever both tails exceed one half.
    """
    below, at, above = tilted_logs(log_weights, observed, tilt, rows)
    with np.errstate(invalid="ignore"):
        if conservative:
            low = score_from_tails(np.logaddexp(above, at), below)
            high = score_from_tails(above, np.logaddexp(below, at))
            return np.asarray(np.minimum(low, 0) + np.maximum(high, 0))
        half = at - np.log(2)
        return score_from_tails(np.logaddexp(above, half), np.logaddexp(below, half))


def convolve(log_weights: Iterable[Array]) -> Array:
    """The log weights of a sum of independent counts with one tilt; each is (laws, width)."""
    total = np.zeros((1, 1))
    for weights in log_weights:
        short, long = sorted((total, weights), key=lambda each: each.shape[1])
        margin = short.shape[1] - 1
        padded = np.pad(long, ((0, 0), (margin, margin)), constant_values=-np.inf)
        windows = sliding_window_view(padded, long.shape[1] + margin, axis=1)
        total = np.empty((max(len(short), len(long)), windows.shape[2]))
        step = max(1, _TERMS // 16 // (len(total) * short.shape[1]))
        for start in range(0, total.shape[1], step):
            some = slice(start, start + step)
            total[:, some] = _log_sum(windows[:, :, some] + short[:, ::-1, None])
    return total


def _log_sum(terms: Array) -> Array:
    # Along the second axis. SciPy's logsumexp is several times slower on small arrays.
    top = terms.max(axis=1, keepdims=True)
    top[np.isinf(top)] = 0.0
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(terms - top).sum(axis=1)) + top[:, 0])
