"""Where batches of increasing functions cross given values."""

import numpy as np
from scipy.optimize.elementwise import find_root

from bayesconf._types import Array, Score

_HUGE = 1e6


def solve_between(
    score: Score, rows: Array, target: Array, low: Array, high: Array, tolerance: float = 1e-9
) -> Array:
    """Solve ``score(t, rows) = target`` inside brackets; NaN where the score fails."""
    if not len(rows):
        return np.empty(0)

    def excess(share: Array, index: Array) -> Array:
        i = index.astype(int)
        t = low[i] * (1 - share) + high[i] * share
        return np.clip(score(t, rows[i]), -_HUGE, _HUGE) - target[i]

    found = find_root(
        excess,
        (np.zeros(len(rows)), np.ones(len(rows))),
        args=(np.arange(len(rows)),),
        tolerances={"fatol": tolerance, "xatol": tolerance * 1e-4, "xrtol": 0.0},
    )
    # A bracket is invalid only when the root is at one of its ends, to rounding.
    at_end = np.abs(found.f_bracket[1]) < np.abs(found.f_bracket[0])
    share = np.where(found.status == -1, at_end, np.where(found.success, found.x, np.nan))
    share[np.isnan(found.f_bracket[0]) | np.isnan(found.f_bracket[1])] = np.nan
    return np.asarray(low * (1 - share) + high * share)


def solve_outwards(
    score: Score,
    rows: Array,
    target: Array,
    centre: Array,
    spread: Array,
    reach: tuple[Array, Array],
    tolerance: float = 1e-9,
) -> Array:
    """The crossing of ``target`` nearest to ``centre``, for scores of slope about 1 / ``spread``.

    Secant steps settle most rows in three or four evaluations. The rest are bracketed by
    growing strides and handed to SciPy. A score that has not crossed by ``reach`` gives an
    infinite root, and one that fails gives NaN.
    """
    root = np.full(len(rows), np.nan)
    below, above = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
    live = np.arange(len(rows))
    last_t, last_excess = centre.copy(), -target.astype(float)
    t = np.clip(centre + target * spread, *reach)
    for attempt in range(80):
        if not len(live):
            break
        here = t[live]
        excess = np.clip(score(here, rows[live]), -_HUGE, _HUGE) - target[live]
        below[live] = np.where(excess < 0, np.maximum(here, below[live]), below[live])
        above[live] = np.where(excess > 0, np.minimum(here, above[live]), above[live])
        moved = here - last_t[live]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            stride = -excess * moved / (excess - last_excess[live])
        longest = 3 * np.maximum(np.abs(moved), spread[live])
        sensible = (stride * excess < 0) & (np.abs(stride) < longest) & (attempt < 8)
        following = here + np.where(sensible, stride, -np.sign(excess) * longest)

        # The secant's next error is about the product of its last two.
        settled = np.abs(excess) < tolerance
        settled |= sensible & (attempt > 1) & (np.abs(excess * last_excess[live]) < tolerance)
        root[live[settled]] = np.where(sensible, following, here)[settled]
        escaped = ~settled & np.where(excess < 0, here >= reach[1][live], here <= reach[0][live])
        escaped &= ~np.isnan(excess)
        root[live[escaped]] = np.where(excess[escaped] < 0, np.inf, -np.inf)
        bracketed = np.isfinite(below[live] + np.minimum(above[live], 1e308)) & (
            above[live] < np.inf
        )
        strayed = bracketed & ~((below[live] < following) & (following < above[live]) & sensible)
        failed = np.isnan(excess)
        below[live[failed]] = -np.inf

        last_t[live], last_excess[live] = here, excess
        t[live] = np.clip(following, reach[0][live], reach[1][live])
        live = live[~(settled | escaped | strayed | failed)]
    rest = np.flatnonzero(np.isnan(root) & np.isfinite(below) & np.isfinite(above))
    root[rest] = solve_between(score, rows[rest], target[rest], below[rest], above[rest], tolerance)
    return root
