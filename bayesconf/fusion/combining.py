"""Fusion by combining the sources' CDFs, each of which is uniform at the true value.

The result is an exact CD whenever the sources are, provided that the weights are not chosen from
the data (Singh, Xie & Strawderman 2005).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import gammaln, log_ndtr, logsumexp, ndtri_exp, xlogy

from bayesconf._types import Array
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.fusion.laws import Tilted
from bayesconf.fusion.panel import Combined, Panel
from bayesconf.fusion.tails import chi2_score
from bayesconf.results.checks import numbers
from bayesconf.results.counts import convolve, score_from_tails, tilted_score

#: The most terms that a pooled count's convolution may take, for each data set.
MAX_WORK = 2e9

#: ``rule(z, weights)``, both of shape (n, k); a weight of zero leaves a source out.
Rule = Callable[[Array, Array], Array]


def _count(weights: Array) -> Array:
    return np.asarray(np.maximum((weights > 0).sum(axis=1), 1))


def _normal(z: Array, weights: Array) -> Array:
    length = np.linalg.norm(weights, axis=1)
    return np.asarray((weights * z).sum(axis=1) / np.where(length > 0, length, 1.0))


def _fisher(z: Array, weights: Array) -> Array:
    return -chi2_score(-2 * (weights * log_ndtr(z)).sum(axis=1), 2 * _count(weights))


def _tippett(z: Array, weights: Array) -> Array:
    smallest = np.where(weights > 0, z, 1e100).min(axis=1)
    log_sf = _count(weights) * log_ndtr(-smallest)
    with np.errstate(divide="ignore"):
        log_cdf = np.log(-np.expm1(log_sf))
    tiny = np.log(_count(weights)) + log_ndtr(smallest)
    return score_from_tails(np.where(smallest < -30, tiny, log_cdf), log_sf)


def _laplace(z: Array, weights: Array) -> Array:
    total = (weights * -np.sign(z) * (np.log(2) + log_ndtr(-np.abs(z)))).sum(axis=1)
    # The sum is a difference of two gammas, whose tail is a finite mixture of Poisson terms.
    size, j, count = np.abs(total)[:, None], np.arange(z.shape[1]), _count(weights)
    counts, which = np.unique(count, return_inverse=True)
    mixture = stats.nbinom.logcdf(counts[:, None] - 1 - j, counts[:, None], 0.5)[which]
    tail = logsumexp(xlogy(j, size) - size - gammaln(j + 1) + mixture, axis=1)
    return np.asarray(-np.sign(total) * ndtri_exp(tail))


RULES: dict[str, tuple[Rule, str]] = {
    "normal": (_normal, "the weighted sum of their normal scores"),
    "laplace": (_laplace, "the sum of their double-exponential scores"),
    "fisher": (_fisher, "Fisher's product of their CDFs"),
    "tippett": (_tippett, "Tippett's minimum of their CDFs"),
}


def _weights(panel: Panel, given: Any) -> tuple[Array, str]:
    if given is None or isinstance(given, str):
        name = given or ("precision" if panel.is_normal else "equal")
        if name not in ("equal", "precision"):
            raise InputError(f"weights must be 'equal', 'precision' or numbers; got {given!r}.")
        spread = panel.guides[1]
        relative = spread.min(axis=1, keepdims=True) / spread if name == "precision" else 1.0
        return panel.is_informative * relative, name
    weights = numbers(given, "weights")
    if weights.shape != (len(panel.names),):
        raise InputError(f"weights has shape {weights.shape} for {len(panel.names)} sources.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise InputError(f"weights must be finite, non-negative and not all zero; got {weights}.")
    return panel.is_informative * (weights / weights.max()), "given"


def combine(panel: Panel, method: str, weights: Any) -> Combined:
    assert panel.scale is not None
    if (lacking := panel.each(lambda law: getattr(law, "has_cdf", True))[0] == 0).any():
        raise NotApplicableError(
            f"{panel.named(lacking)} has no distribution function. Use method='iiccff', which "
            "needs only the confidence curves."
        )
    rule, words = RULES[method]
    shares, kind = _weights(panel, weights if method == "normal" else "equal")

    def score(t: Array, rows: Array) -> Array:
        z = rule(np.clip(panel.scores(t, rows), -1e100, 1e100), shares[rows])
        return np.where(shares[rows].any(axis=1), z, 0.0)

    derivation = f"{len(panel.names)} sources are combined through {words}."
    return Combined(score, panel.scale, *panel.pooled, method, derivation, facts={"weights": kind})


def conditional(panel: Panel) -> Combined:
    """The optimal CD for counts: the exact tail of their sum, given every table's margins."""
    assert panel.scale is not None
    members = [(g.law, index) for g in panel.groups for index in g.index.T]
    counts = [(law, index) for law, index in members if isinstance(law, Tilted)]
    kinds = {(law.scale, law.is_conservative) for law, _ in counts}
    if len(counts) < len(members) or len(kinds) > 1:
        raise NotApplicableError(
            "method='conditional' needs sources of one kind from from_count, from_table or "
            "from_rates. Use method='iiccff'."
        )
    widths = np.array([law.widths[index].max() for law, index in counts])
    if widths[1:] @ np.cumsum(widths)[:-1] > MAX_WORK:
        raise NotApplicableError(
            "These counts are too many to convolve. Use method='iiccff' with "
            "conversion='profile', which is then as accurate."
        )
    pieces = zip(counts, widths, strict=True)
    weights = convolve(law.log_weights[index, :width] for (law, index), width in pieces)
    observed = np.sum([law.observed[index] for law, index in counts], axis=0)

    def score(t: Array, rows: Array) -> Array:
        return tilted_score(weights, observed, t, rows, conservative=counts[0][0].is_conservative)

    derivation = f"The exact tail of the total count of {len(counts)} sources, given their margins."
    return Combined(score, panel.scale, *panel.pooled, "conditional", derivation)
