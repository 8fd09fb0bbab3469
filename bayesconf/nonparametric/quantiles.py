"""Exact confidence curves for quantiles, from order statistics."""

from typing import Any

import numpy as np
from scipy import stats

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.results.checks import check_level, finite_sample
from bayesconf.results.comparison import Comparison
from bayesconf.results.counts import score_from_tails
from bayesconf.results.distribution import Distribution, described
from bayesconf.results.steps import StepDistribution, Steps
from bayesconf.results.versions import versions


class Quantiles(Comparison):
    """The curves of several quantiles, indexed by level or by name, such as ``"p=0.1"``."""

    def __getitem__(self, name: str | float) -> Distribution:
        return super().__getitem__(name if isinstance(name, str) else _name(name))


def _name(p: float) -> str:
    return f"p={p:.10g}"


def quantile_curve(sample: Any, p: Any) -> Any:
    """The confidence curve for the p-th quantile of independent observations from any one law.

    The number of observations below the quantile is Binomial(n, p). Each interval runs between
    the closest two order statistics that leave at most the nominal probability in each tail, so
    its coverage is at least nominal, with or without ties. Where the sample is too small for
    that, an end is infinite. `curve` and `pvalue` belong to that exact sign test; `cdf` is its
    half-corrected version, and `estimate` the sample quantile (R's type 1).

    Several levels give a comparison: ``quantile_curve(y, [0.1, 0.5])[0.5]`` is the median's curve.
    """
    values = finite_sample(sample, "sample", 1)
    if values.size != len(values):
        raise InputError(f"sample must be one-dimensional; got shape {values.shape}.")
    levels = [check_level(level, "p") for level in np.ravel(np.asarray(p, dtype=object))]
    if not levels:
        raise InputError("p is empty. Give at least one level, such as 0.5 for the median.")
    curves = {_name(level): _curve(values.ravel(), level) for level in levels}
    provenance = {"versions": versions(), "settings": {"observations": len(values)}}
    return Quantiles("quantile", curves, provenance) if np.ndim(p) else curves[_name(levels[0])]


def _curve(values: Array, p: float) -> StepDistribution:
    points, counts = np.unique(values, return_counts=True)
    law, passed = stats.binom(len(values), p), np.append(0, np.cumsum(counts))
    at_most, at_least, half = law.cdf(passed), law.sf(passed - 1), law.pmf(passed) / 2
    with np.errstate(divide="ignore"):
        scores = score_from_tails(*np.log([law.cdf(passed - 1) + half, law.sf(passed) + half]))
    tails = np.stack([np.repeat(at_most, 2)[1:], np.repeat(at_least, 2)[:-1]])
    derivation = (
        f"The order statistics of {len(values):,} observations. Intervals cover at least as often "
        "as stated, whatever the distribution."
    )
    return StepDistribution(
        Steps(points, tails, scores, is_discrete=False),
        focus=f"{p:.10g} quantile",
        name=_name(p),
        method="order statistics",
        estimate=float(np.quantile(values, p, method="inverted_cdf")),
        diagnostics=described(derivation, n=len(values), ties=len(values) - len(points)),
    )
