"""Quantiles of the distributions of many data sets at once."""

import numpy as np

from bayesconf._types import Array, Score
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.results.roots import solve_between, solve_outwards

_TOLERANCE = 1e-5
#: Distances from the centre, in spreads: close together where a curve may rise and fall again.
_RUNGS = np.append(np.geomspace(0.1, 10, 19), 10 * 4.0 ** np.arange(1, 13))
#: Beyond this many spreads only short steps are taken, since fits far out are slow.
_NEAR = 40


def quantiles(fitted: Fitted, sample: Sample, rows: Array, scores: Array) -> Array:
    """Where data set ``rows[i]`` first reaches each of ``scores[i]``, going out from its centre."""
    if fitted.quantile is not None:
        return fitted.quantile(scores, rows)
    found = fitted.shortcut(scores, rows) if fitted.shortcut else np.full(scores.shape, np.nan)
    if (left := np.isnan(found)).any():
        found[left] = _search(fitted, sample, rows[np.nonzero(left)[0]], scores[left])
    return found


def _search(fitted: Fitted, sample: Sample, each: Array, target: Array) -> Array:
    scale = sample.problem.focus.scale

    def score(t: Array, rows: Array) -> Array:
        return fitted.score(scale.from_line(t), rows)

    centre, spread = (guide[each] for guide in fitted.guides(sample))
    low, high = scale.reach(centre, spread)
    spread = spread if scale.is_linear else np.minimum(spread, 2.0)
    near = (centre - _NEAR * spread, centre + _NEAR * spread) if scale.is_linear else (low, high)
    line = solve_outwards(score, each, target, centre, spread, near, _TOLERANCE)
    # Long strides can pass over a crossing of a curve that turns back, or end where no fit holds.
    again = np.flatnonzero(~np.isfinite(scale.from_line(line)))
    if len(again):
        guides = (x[again] for x in (each, target, centre, spread, low, high))
        careful = _climb(score, *guides)
        line[again] = np.where(np.isnan(careful) & (not scale.is_linear), line[again], careful)
    return np.asarray(scale.from_line(line))


def _climb(
    score: Score, rows: Array, target: Array, centre: Array, spread: Array, low: Array, high: Array
) -> Array:
    """Walk out in short steps. A score that levels off short of its target never reaches it."""
    root, far = np.full(len(rows), np.nan), np.full(len(rows), np.nan)
    t, z = centre.copy(), np.array(score(centre, rows), dtype=float)
    side, is_level = np.where(z < target, 1.0, -1.0), np.zeros(len(rows), dtype=bool)
    live, last_change = np.flatnonzero(~np.isnan(z)), np.zeros(len(rows))
    for rung in _RUNGS:
        if not len(live):
            break
        there = np.clip(centre + side * rung * spread, low, high)[live]
        # A ratio with a huge estimate may reject only a narrow range, and that lies around zero.
        there[(there * t[live] < 0) & (rung < _RUNGS[-1])] = 0.0
        found = score(there, rows[live])
        crossed, failed = side[live] * (found - target[live]) >= 0, np.isnan(found)
        at_end = (there == low[live]) | (there == high[live]) | (rung == _RUNGS[-1])
        never = live[np.where(failed, is_level[live], at_end & ~crossed)]
        root[never], far[live[crossed]] = side[never] * np.inf, there[crossed]
        going = ~(crossed | failed | at_end)
        live, there, found = live[going], there[going], found[going]
        with np.errstate(invalid="ignore"):
            change = np.abs(found - z[live])
        is_level[live] = (rung > 10) & (change < 2e-3)
        # Changes that keep halving add up to less than the last one.
        settles = (rung > 100) & (change < np.minimum(0.02, last_change[live] / 2 + 1e-6))
        settles &= np.abs(found - target[live]) > 10 * change
        t[live], z[live], last_change[live] = there, found, change
        root[live[settles]] = side[live[settles]] * np.inf
        live = live[~settles]
    held = np.flatnonzero(~np.isnan(far))
    ends = np.sort([t[held], far[held]], axis=0)
    root[held] = solve_between(score, rows[held], target[held], ends[0], ends[1], _TOLERANCE)
    return root
