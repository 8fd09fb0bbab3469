"""The marginal distribution of the focus, from weighted draws."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.results.curve import Curve
from bayesconf.results.scale import Scale

_SCORES = np.arange(-72, 73) / 16


@dataclass(frozen=True)
class Marginal:
    """The weighted distribution function at a grid of its own quantiles, with standard errors."""

    t: Array
    cdf: Array
    error: Array
    #: Which knots are on that grid; the rest fill its wide gaps.
    is_quantile: Array

    @classmethod
    def of(cls, t: Array, weights: Array) -> "Marginal":
        """From arrays of shape (groups, draws), whose groups are independent of each other."""
        groups = len(t)
        order = np.argsort(t, axis=None)
        order = order[weights.ravel()[order] > 0]
        ranked, mass = t.ravel()[order], weights.ravel()[order]
        middle = np.cumsum(mass) - mass / 2
        # The outermost few draws place no quantile.
        spare = min(10, len(ranked) // 4)
        wanted = ndtr(_SCORES)
        wanted = wanted[(wanted > middle[spare]) & (wanted < middle[-spare - 1])]
        knots, first = np.unique(np.interp(wanted, middle, ranked), return_index=True)
        usable = np.isfinite(knots)
        knots, cdf = knots[usable], wanted[first][usable]
        # Between two modes a step in probability spans a long way, so it gets knots of its own:
        # even in distance for the valley, and even in probability for the flanks of narrow modes.
        gaps, steps, shares = np.diff(knots), np.diff(cdf), np.arange(1, 12) / 12
        wide = np.flatnonzero((gaps > 3 * np.median(gaps)) & (steps > 5e-4))[:, None]
        flanks = np.interp(cdf[wide] + steps[wide] * shares, middle, ranked)
        flanks = flanks[(gaps[wide] > 12 * np.median(gaps))[:, 0]]
        extra = np.setdiff1d(np.append(knots[wide] + gaps[wide] * shares, flanks), knots)
        places = np.searchsorted(knots, extra)
        is_quantile = np.insert(np.ones(len(knots), dtype=bool), places, False)
        knots = np.insert(knots, places, extra)
        cdf = np.insert(cdf, places, np.interp(extra, ranked, middle))
        cells = (order // t.shape[1]) * (len(knots) + 1) + np.searchsorted(knots, ranked)
        table = np.bincount(cells, mass, groups * (len(knots) + 1)).reshape(groups, -1).cumsum(1)
        residuals = table[:, :-1] - table[:, -1:] * table[:, :-1].sum(0)
        return cls(knots, cdf, np.sqrt((residuals**2).sum(0) * groups / (groups - 1)), is_quantile)

    @property
    def mcse(self) -> float:
        return float(max(self.error.max(), 2e-5))

    def curve(self, scale: Scale) -> Curve:
        """A smooth curve through as few of the quantiles as keep it within their error."""
        scores = ndtri(self.cdf)
        kept = np.zeros(len(scores), dtype=bool)
        kept[np.flatnonzero(self.is_quantile)[:-4:8]] = kept[0] = kept[-1] = True
        allowed = np.maximum(1.5 * self.error, 1e-5)
        while True:
            smooth = ndtr(PchipInterpolator(self.t[kept], scores[kept])(self.t))
            excess = np.abs(smooth - self.cdf) / allowed
            if excess.max() <= 1:
                break
            kept[excess.argmax()] = True
        curve = Curve.from_table(scale, self.t[kept], scores[kept])
        curve.has_limits = (False, False)
        curve.table = curve
        return curve
