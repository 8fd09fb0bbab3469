"""II-CC-FF for a parameter that all the sources share (Hjort & Schweder 2018, section 5)."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize.elementwise import find_minimum

from bayesconf._types import Array
from bayesconf.fusion.panel import Combined, Panel

_OFFSETS = np.sinh(np.linspace(-4.5, 4.5, 13))
#: How many sources' centres are tried as starts, and how many local optima are refined.
_CENTRES, _MODES = 24, 4


@dataclass(frozen=True)
class Optimum:
    """The least sum of squared scores of each data set, and where it is on the line.

    ``modes`` holds the local optima too, padded with NaN.
    """

    peak: Array
    least: Array
    modes: Array


def squares(panel: Panel, t: Array, rows: Array) -> Array:
    """Minus twice the fused confidence log-likelihood."""
    return np.asarray((np.clip(panel.scores(t, rows), -1e100, 1e100) ** 2).sum(axis=1))


def _candidates(panel: Panel) -> Array:
    assert panel.scale is not None
    (centre, spread), centres = panel.pooled, panel.guides[0]
    shares = np.linspace(0, 1, min(centres.shape[1], _CENTRES))
    near = centre[:, None] + spread[:, None] * _OFFSETS
    inner = np.sort(np.hstack([near, np.quantile(centres, shares, axis=1).T]), axis=1)
    # A bracket needs distinct points.
    inner += 1e-3 * spread[:, None] * np.arange(inner.shape[1])
    low, high = panel.scale.reach(centre, panel.guides[1].max(axis=1))
    return np.column_stack([low, np.clip(inner, low[:, None], high[:, None]), high])


def optimum(panel: Panel) -> Optimum:
    rows, (centre, spread) = panel.rows, panel.pooled
    if panel.is_normal:
        return Optimum(centre, squares(panel, centre, rows), centre[:, None])
    grid = _candidates(panel)
    values = squares(panel, grid.ravel(), np.repeat(rows, grid.shape[1])).reshape(grid.shape)
    middle = values[:, 1:-1]
    dips = np.where((middle < values[:, :-2]) & (middle <= values[:, 2:]), middle, np.inf)
    best = np.argsort(dips, axis=1)[:, :_MODES]
    owner, rank = np.nonzero(np.isfinite(np.take_along_axis(dips, best, axis=1)))
    modes, heights = np.full(best.shape, np.nan), np.full(best.shape, np.inf)
    if len(owner):
        left, start, right = (grid[owner, best[owner, rank] + shift] for shift in range(3))
        unit = spread[owner]
        found = find_minimum(
            lambda x, start, unit, row: squares(panel, start + unit * x, row.astype(int)),
            ((left - start) / unit, np.zeros(len(owner)), (right - start) / unit),
            args=(start, unit, owner),
            tolerances={"xatol": 1e-7},
            maxiter=200,
        )
        modes[owner, rank], heights[owner, rank] = start + unit * found.x, found.f_x
    peak, least = modes[rows, heights.argmin(axis=1)], heights.min(axis=1)
    for end, inwards in ((-np.inf, slice(None)), (np.inf, slice(None, None, -1))):
        edge = values[:, inwards][:, 0]
        at_end = np.flatnonzero(edge <= least + 1e-10)
        if len(at_end):
            peak[at_end] = end
            least[at_end] = edge[at_end] - _fall_beyond(panel, grid[at_end, inwards], at_end)
    return Optimum(peak, least, modes)


def _fall_beyond(panel: Panel, grid: Array, rows: Array) -> Array:
    """How far the sum of squares would fall if the scores went on past the bound at ``grid[0]``.

    Without this, a source with an atom of 0.9 at the bound would be left with one of 0.5.
    """
    z = panel.scores(grid.ravel(), np.repeat(rows, grid.shape[1])).reshape(*grid.shape, -1)
    change = np.clip(z, -1e100, 1e100) - z[:, :1]
    first = (np.abs(change).max(axis=2) > 1e-5).argmax(axis=1)
    direction = change[np.arange(len(rows)), first]
    along, length = (direction * z[:, 0]).sum(axis=1), (direction**2).sum(axis=1)
    return np.asarray(along**2 / np.where(length > 0, length, 1.0))


def iiccff(panel: Panel, best: Optimum) -> Combined:
    """Add the confidence log-likelihoods, and refer the signed root deviance to the normal."""
    assert panel.scale is not None

    def score(t: Array, rows: Array) -> Array:
        peak = best.peak[rows]
        if panel.is_normal:
            return np.asarray((t - peak) / panel.pooled[1][rows])
        size = np.sqrt(np.maximum(squares(panel, t, rows) - best.least[rows], 0))
        return np.where((t < peak) | (peak == np.inf), -size, size)

    centre, spread = panel.pooled
    centre = np.where(np.isfinite(best.peak), best.peak, centre)
    others = best.modes[0][np.abs(best.modes[0] - centre[0]) > 0.1 * spread[0]]
    derivation = (
        f"II-CC-FF: the confidence log-likelihoods of {len(panel.names)} sources are added, and "
        "the deviance is referred to the chi-square distribution."
    )
    return Combined(score, panel.scale, centre, spread, "iiccff", derivation, best.peak, others)
