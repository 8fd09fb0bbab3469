"""Distributions from nested intervals, from draws, or from any distribution function."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.fusion.columns import SCALES, Columns, as_scale, as_support
from bayesconf.results.checks import finite_sample
from bayesconf.results.counts import score_from_tails
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution, described
from bayesconf.results.scale import Scale
from bayesconf.results.steps import StepDistribution, Steps

#: Draws count as discrete when one value is repeated in more than this share of them.
_TIED = 0.02


def _tabulated(scale: Scale, t: Array, z: Array) -> Curve:
    """Interpolate; each tail goes on at the average slope of its last unit of score."""
    inner = np.array([min(z[0] + 1, z[-1]), max(z[-1] - 1, z[0])])
    ends = t[[0, -1]] + (t[[0, -1]] - np.interp(inner, z, t)) / np.abs(z[[0, -1]] - inner)
    nodes = np.concatenate([ends[:1], t, ends[1:]])
    return Curve.from_table(scale, nodes, np.concatenate([[z[0] - 1], z, [z[-1] + 1]]))


def from_intervals(
    low: Any,
    high: Any,
    level: Any,
    scale: str = "linear",
    *,
    estimate: float | None = None,
    name: str = "intervals",
    focus: str = "effect",
) -> Distribution:
    """One CD through several nested equal-tailed intervals, and its median if that is given.

    The normal score is interpolated monotonically on ``scale``, and the tails are normal.
    """
    line, given = as_scale(scale), Columns(None, None, low=low, high=high, level=level)
    given.on_line("level", SCALES["logit"])
    t = np.concatenate([given.on_line("low", line), given.on_line("high", line)])
    z = np.outer([1, -1], ndtri((1 - given["level"]) / 2)).ravel()
    if estimate is not None:
        t = np.append(t, Columns(None, None, estimate=estimate).on_line("estimate", line))
        z = np.append(z, 0.0)
    t, z = t[np.argsort(z)], np.sort(z)
    if (np.diff(t) <= 0).any() or (np.diff(z) <= 0).any():
        raise InputError(
            "The intervals are not nested: each must have low < high, hold the estimate, and lie "
            "strictly inside those of higher levels."
        )
    diagnostics = described(f"Interpolated between {len(t)} stated quantiles, with normal tails.")
    curve = _tabulated(line, t, z)
    return Distribution(curve, focus=focus, name=name, method="intervals", diagnostics=diagnostics)


def from_draws(
    draws: Any, scale: str = "linear", *, name: str = "draws", focus: str = "effect"
) -> Distribution:
    """The distribution of bootstrap or posterior draws of one quantity.

    ``draws`` is a vector, or has shape (chains, draws). Their quantiles are interpolated on
    ``scale``, with normal tails beyond the last few draws; heavily tied draws keep their atoms.
    ``mcse`` takes the draws to be independent.
    """
    if np.ndim(draws) > 2:
        raise InputError(f"draws has shape {np.shape(draws)}. Select one scalar quantity.")
    values = finite_sample(np.ravel(draws), "draws", 20)
    diagnostics = described(f"The quantiles of {len(values):,} draws.", draws=len(values))
    fields = {"focus": focus, "name": name, "method": "draws", "diagnostics": diagnostics}
    return of_draws(values, as_scale(scale), lambda z: z, **fields)


def of_draws(
    values: Array, scale: Scale, adjust: Callable[[Array], Array], **fields: Any
) -> Distribution:
    """The distribution whose score is an increasing function, ``adjust``, of that of the draws."""
    points, counts = np.unique(values, return_counts=True)
    if len(points) == 1:
        raise InputError(f"Every draw equals {points[0]:.6g}, so they describe no uncertainty.")
    if points[0] < scale.lower or points[-1] > scale.upper:
        raise InputError(f"On this scale, draws must lie from {scale.lower:g} to {scale.upper:g}.")
    fields["mcse"] = 0.5 / np.sqrt(len(values))
    t = scale.to_line(values)
    if counts.max() > max(_TIED * len(values), 1) or np.isinf(t).any():
        below = ndtr(adjust(ndtri(np.cumsum(counts[:-1]) / len(values))))
        masses = np.diff(below, prepend=0.0, append=1.0)
        return StepDistribution(Steps.from_masses(points, masses, is_discrete=False), **fields)
    last = -ndtri(min(3 / len(values), 0.025))
    z = np.linspace(-last, last, int(np.clip(len(values) ** 0.5, 7, 101)))
    knots, first = np.unique(np.quantile(t, ndtr(z)), return_index=True)
    z = adjust(z[first])
    return Distribution(_tabulated(scale, knots[np.isfinite(z)], z[np.isfinite(z)]), **fields)


def from_cdf(
    cdf: Any, support: Any = None, *, name: str = "cdf", focus: str = "effect"
) -> Distribution:
    """The distribution with a given continuous CDF, such as a prior.

    ``cdf`` is a frozen SciPy distribution, whose logarithmic tails are then used, or a function
    of a number or an array. ``support`` is ``(lower, upper)``; by default the distribution's, or
    the line.
    """
    if hasattr(cdf, "pmf") and not hasattr(cdf, "pdf"):
        raise InputError("This distribution is discrete. Use from_count or from_draws.")
    if not callable(cdf) and not hasattr(cdf, "logcdf"):
        raise InputError(f"cdf must be a function or a SciPy distribution; got {cdf!r:.60}.")
    if support is None:
        support = cdf.support() if hasattr(cdf, "support") else (-np.inf, np.inf)
    scale = as_support(support)

    def score(t: Array) -> Array:
        x = scale.from_line(t)
        with np.errstate(all="ignore"):
            if hasattr(cdf, "logcdf"):
                upper = cdf.logsf if hasattr(cdf, "logsf") else cdf.logccdf
                return score_from_tails(cdf.logcdf(x), upper(x))
            try:
                p = np.asarray(cdf(x), dtype=float)
            except (TypeError, ValueError):
                p = np.array([cdf(each) for each in x], dtype=float)
        if p.shape != t.shape or (np.abs(p - 0.5) > 0.5 + 1e-9).any():
            raise InputError("cdf must map an array to as many probabilities, from 0 to 1.")
        return np.asarray(ndtri(np.clip(p, 0, 1)))

    curve = Curve.scan(score, scale, spread_nodes(scale, *_locate(score, scale)))
    if np.ptp(curve.scores) == 0 or curve.turns_back_by > 1e-6:
        raise InputError("cdf must increase over its support, and this function does not.")
    diagnostics = described("A distribution function that was given.")
    return Distribution(curve, focus=focus, name=name, method="cdf", diagnostics=diagnostics)


def _locate(score: Callable[[Array], Array], scale: Scale) -> tuple[float, float]:
    """The middle and the width of the continuous part, by zooming in from the whole line."""
    powers = 10.0 ** np.arange(-30, 30.1, 0.25)
    t = np.append(-powers[::-1], powers) if scale.is_linear else np.linspace(-100, 100, 401)
    p = ndtr(score(t))
    t, p = t[~np.isnan(p)], p[~np.isnan(p)]
    if len(p) < 2 or p[-1] <= p[0]:
        raise InputError("cdf must increase over its support, and this function does not.")
    wanted = p[0] + (p[-1] - p[0]) * np.array([0.16, 0.84])
    for _ in range(6):
        first, last = np.clip(np.searchsorted(np.fmax.accumulate(p), wanted), 1, len(t) - 1)
        t = np.linspace(t[first - 1], t[last], 200)
        p = ndtr(score(t))
    return float(t[0] + t[-1]) / 2, float(t[-1] - t[0]) / 2
