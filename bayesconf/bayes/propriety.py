"""Whether a posterior integrates.

Mass can escape along a ridge that widens as it falls, so heights alone do not tell. Along each
of several directions this follows the Laplace approximation to the marginal density, per unit
of log distance, far into the tail. A proper posterior makes it fall at a steady or growing rate.
"""

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.target import Target
from bayesconf.errors import ImproperPosteriorError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import bordered, dot
from bayesconf.likelihood.newton import Optimum, Planes
from bayesconf.likelihood.problem import list_names
from bayesconf.results.status import Status

#: The log of the factor by which the distance grows at each stage.
_STRIDE = 2.0
_STAGES = 14
#: How far out a logarithm is followed at each stage. The last are for a fall that keeps slowing.
_LOGS = np.append(_STRIDE * np.arange(_STAGES + 1), np.geomspace(40, 600, 8))
#: A tail like x^(-1 - a) falls at the rate a. One with a below this counts as not integrable.
_SLOWEST = 0.1
#: A tail is not followed once its log density is this far down, where the density underflows.
_DEPTH = 750.0
_MOST_AXES = 16
#: So many tails cost about the same to follow as one, if the parameters are few.
_TOGETHER = 64


def _directions(frame: Frame, curvature: Array) -> tuple[Array, Array]:
    """Normals in z, in opposite pairs, and whether each measures a logarithm."""
    curved, linear = np.flatnonzero(frame.is_curved), np.flatnonzero(~frame.is_curved)
    rows = frame.basis[frame.axes]
    tightness = np.nan_to_num(np.diag(curvature))[curved] / np.diag(rows)[curved] ** 2
    logs = rows[curved[np.argsort(tightness)[:_MOST_AXES]]]
    normals = rows[linear]
    if len(linear) > 6:
        # Any escape has a component along a generic direction, so a few serve for all.
        normals = np.zeros((2, frame.size))
        normals[:, linear] = np.random.default_rng(0).standard_normal((2, len(linear)))
    normals = np.concatenate([logs, normals / np.linalg.norm(normals, axis=1, keepdims=True)])
    pairs = np.stack([normals, -normals], axis=1).reshape(-1, frame.size)
    return pairs, np.arange(len(pairs)) < 2 * len(logs)


def escapes(target: Target, rows: Array, modes: Optimum) -> Array:
    """For each data set, the direction in z along which its mass escapes; zero if none."""
    frame = target.problem.frame
    found = np.zeros_like(modes.z)
    stuck = modes.status != Status.OK
    runaway = stuck & modes.escape.any(axis=1) & (modes.status != Status.NOT_CONVERGED)
    found[runaway] = modes.escape[runaway]
    if (stuck & ~runaway).any() and target.problem is target.sample.problem:
        # A search can stall far along a curved ridge, so the tails are followed from the estimate.
        fits = target.sample.fits.fit[rows]
        stalled = np.flatnonzero(stuck & ~runaway & (fits.status == Status.OK))
        modes = modes[np.arange(len(rows))]
        modes[stalled], stuck[stalled] = fits[stalled], False
    normals, is_log = _directions(frame, modes.curvature[0])
    together = min(_TOGETHER, 2**18 // frame.size**2)
    tails = np.arange(len(normals))
    if len(live := np.flatnonzero(~stuck)) > together:
        # Data sets from one model mostly leak the same way, which is then tried first.
        first = np.full(len(tails), live[0])
        leaks = _follow(target, rows[first], modes[first], normals, is_log).any(axis=1)
        tails = np.argsort(~leaks, kind="stable")
    while len(tails) and len(live := np.flatnonzero(~stuck & ~found.any(axis=1))):
        some, tails = np.split(tails, [max(together // len(live), 1)])
        owners, each = np.repeat(live, len(some)), np.tile(some, len(live))
        leaks = _follow(target, rows[owners], modes[owners], normals[each], is_log[each])
        leaks = leaks.reshape(len(live), len(some), -1)
        found[live] = leaks[np.arange(len(live)), leaks.any(axis=2).argmax(axis=1)]
    return found


def _follow(target: Target, rows: Array, modes: Optimum, normal: Array, is_log: Array) -> Array:
    """Follow each row's tail along its own normal; a leak is the last step of one that is level."""
    count, size = modes.z.shape
    toward = np.linalg.solve(modes.curvature + 1e-12 * np.eye(size), normal[..., None])[..., 0]
    variance = np.abs(dot(toward, normal))
    origin, unit = dot(modes.z, normal), np.sqrt(variance)
    z, slope, distance = modes.z.copy(), toward / variance[:, None], np.zeros(count)
    height, rate = np.full(count, np.nan), np.full(count, np.nan)
    leak, live, middle = np.zeros_like(z), np.arange(count), 0.0
    # Logarithms that follow a distance grow by a constant at each stage.
    longest = np.where(is_log[:, None], np.inf, target.problem.frame.longest_step)
    for stage in range(1, len(_LOGS)):
        stride = _LOGS[stage] - _LOGS[stage - 1]
        reach = np.where(is_log, _LOGS[stage], unit * np.exp(_STRIDE * stage))[live]
        held = np.column_stack([normal[live], origin[live] + reach])
        move = slope[live] * (reach - distance[live])[:, None]
        move = np.clip(move, -longest[live], longest[live])
        starts = np.stack([z[live] + move, z[live]], axis=1).reshape(-1, size)
        twice = np.repeat(np.arange(len(live)), 2)
        best = target.maximize(rows[live][twice], starts, Planes(), held[twice], iterations=40)
        best = best.best_of(2)
        with np.errstate(invalid="ignore", divide="ignore"):
            width = np.linalg.slogdet(bordered(best.curvature, normal[live], normal[live]))[1]
            now = best.value - 0.5 * width + np.where(is_log[live], 0.0, np.log(reach))
            fall = (height[live] - now) / stride
            # A power of the logarithm slows the fall towards this limit, far beyond any data.
            before, middle = middle, stride / np.log(_LOGS[stage] / _LOGS[stage - 1])
            limit = (fall * middle - rate[live] * before) / (middle - before)
        is_slowing = is_log[live] & (fall > 0) & (limit < -_SLOWEST)
        known = (best.status == Status.OK) & np.isfinite(now)
        level = known & (fall < (_SLOWEST if stage <= _STAGES else 0.0))
        # A second mode also stops the fall, so only a tail that stays level counts.
        steady = (
            known & (stage >= 4) & (np.abs(fall - rate[live]) < 0.1 * np.maximum(abs(fall), 0.5))
        )
        leak[live[known]] = np.where(level[:, None], best.z - z[live], 0.0)[known]
        # A tail that cannot be followed further is no proof unless it was level for a while.
        doubtful = ~known & ~(rate[live] < _SLOWEST) | ~known & (stage <= 3)
        if target.problem.model.is_recursive and not known.all():
            # An explosive series can end its prior while the tail still climbs to a distant mode.
            doubtful |= ~known & np.isnan(target.prior(starts[::2]))
        leak[live[doubtful]] = 0.0
        # Far beyond any scale of the data, a fall that is still quickening will go on.
        plunging = (
            known & (stage >= np.where(is_log[live], 4, 6)) & (fall > np.maximum(rate[live], 2))
        )
        plunging |= known & (best.value < modes.value[live] - _DEPTH)
        slope[live] = (best.z - z[live]) / (reach - distance[live])[:, None]
        z[live], distance[live], height[live], rate[live] = best.z, reach, now, fall
        live = live[known & ~plunging & (is_slowing | ~steady & (stage < _STAGES))]
        if not len(live):
            break
    return leak


def require_integrable_pole(target: Target, name: str) -> None:
    pole, frame = target.pole, target.problem.frame
    if pole is not None and pole.order > pole.rank - _SLOWEST:
        moving = frame.names(np.linalg.eigh(pole.metric)[1][:, -pole.rank :].sum(axis=1))
        raise ImproperPosteriorError(
            f"The posterior under the {name!r} prior is improper: its mass escapes into a pole of "
            f"order {pole.order:.3g} in {pole.rank} dimensions, involving {list_names(moving)}. "
            "Use a prior whose pole has a lower order."
        )


def describe(frame: Frame, direction: Array) -> str:
    """Name the parameters that run away along a direction, and where to."""
    space, change = frame.space, frame.basis @ direction
    linear = np.where(frame.is_curved, 0.0, direction)
    names = frame.names(linear) if np.abs(linear).max() > 0.2 else []
    parts = []
    for i, label in enumerate(space.labels):
        if abs(change[i]) > 0.2 if space.is_curved[i] else label in names:
            scale, end = space.scale_of(i), np.copysign(np.inf, change[i])
            place = "an edge of its range" if scale is None else f"{scale.from_line(end):g}"
            parts.append(f"{label!r} goes to {place}")
    return " and ".join(parts[:4]) or "the parameters grow"
