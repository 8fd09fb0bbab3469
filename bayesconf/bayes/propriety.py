"""Whether a posterior integrates.

Mass can escape along a ridge that widens as it falls, so heights alone do not tell. Along each
of several directions this follows the Laplace approximation to the marginal density, per unit
of log distance, far into the tail. A proper posterior makes it fall at a steady or growing rate.
"""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.target import Target
from bayesconf.errors import ImproperPosteriorError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import bordered, dot
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import list_names
from bayesconf.results.status import Status

#: The log of the factor by which the distance grows at each stage.
_STRIDE = 2.0
_STAGES = 14
#: A tail like x^(-1 - a) falls at the rate a. One with a below this counts as not integrable.
_SLOWEST = 0.1
#: A tail is not followed once its log density is this far down, where the density underflows.
_DEPTH = 750.0
_MOST_AXES = 16


@dataclass(frozen=True)
class _Plane:
    normal: Array

    def derivatives(self, z: Array) -> tuple[Array, Array, None]:
        return z @ self.normal, np.broadcast_to(self.normal, z.shape), None

    def retract(self, z: Array, target: Array) -> Array:
        miss = (target - z @ self.normal) / (self.normal @ self.normal)
        return np.asarray(z + miss[:, None] * self.normal)


def _directions(frame: Frame, curvature: Array) -> list[tuple[Array, bool]]:
    """Normals in z, each with whether it measures a logarithm."""
    curved, linear = np.flatnonzero(frame.is_curved), np.flatnonzero(~frame.is_curved)
    rows = frame.basis[frame.axes]
    tightness = np.nan_to_num(np.diag(curvature))[curved] / np.diag(rows)[curved] ** 2
    found = [(rows[axis], True) for axis in curved[np.argsort(tightness)[:_MOST_AXES]]]
    normals = rows[linear]
    if len(linear) > 6:
        # Any escape has a component along a generic direction, so a few serve for all.
        normals = np.zeros((2, frame.size))
        normals[:, linear] = np.random.default_rng(0).standard_normal((2, len(linear)))
    return found + [(normal / np.linalg.norm(normal), False) for normal in normals]


def escapes(target: Target, rows: Array, modes: Optimum) -> Array:
    """For each data set, the direction in z along which its mass escapes; zero if none."""
    frame = target.problem.frame
    found = np.zeros_like(modes.z)
    stuck = modes.status != Status.OK
    runaway = stuck & modes.escape.any(axis=1) & (modes.status != Status.NOT_CONVERGED)
    found[runaway] = modes.escape[runaway]
    for normal, is_log in _directions(frame, modes.curvature[0]):
        live = np.flatnonzero(~stuck & ~found.any(axis=1))
        if not len(live):
            break
        both, sides = np.repeat(live, 2), np.tile([-1.0, 1.0], len(live))
        leak = _follow(target, rows[both], modes[both], _Plane(normal), sides, is_log)
        leaking = leak.any(axis=1)
        found[both[leaking]] = leak[leaking]
    return found


def _follow(
    target: Target, rows: Array, modes: Optimum, plane: _Plane, sides: Array, is_log: bool
) -> Array:
    count, size = modes.z.shape
    normal = np.broadcast_to(plane.normal, (count, size))
    toward = np.linalg.solve(modes.curvature + 1e-12 * np.eye(size), normal[..., None])[..., 0]
    variance = np.abs(dot(toward, normal))
    origin, unit = modes.z @ plane.normal, np.sqrt(variance)
    z, slope, distance = modes.z.copy(), toward * (sides / variance)[:, None], np.zeros(count)
    height, rate = np.full(count, np.nan), np.full(count, np.nan)
    leak, live = np.zeros_like(z), np.arange(count)
    for stage in range(1, _STAGES + 1):
        reach = np.full(count, _STRIDE * stage) if is_log else unit * np.exp(_STRIDE * stage)
        reach, held = reach[live], (origin + sides * reach)[live]
        move = slope[live] * (reach - distance[live])[:, None]
        # Logarithms that follow a distance grow by a constant at each stage.
        if not is_log:
            move = np.clip(
                move, -target.problem.frame.longest_step, target.problem.frame.longest_step
            )
        starts = np.stack([z[live] + move, z[live]], axis=1).reshape(-1, size)
        twice = np.repeat(np.arange(len(live)), 2)
        best = target.maximize(rows[live][twice], starts, plane, held[twice], iterations=40)
        best = best.best_of(2)
        with np.errstate(invalid="ignore", divide="ignore"):
            width = np.linalg.slogdet(bordered(best.curvature, normal[live], normal[live]))[1]
            now = best.value - 0.5 * width + (0.0 if is_log else np.log(reach))
            fall = (height[live] - now) / _STRIDE
        known = (best.status == Status.OK) & np.isfinite(now)
        level = known & (fall < _SLOWEST)
        # A second mode also stops the fall, so only a tail that stays level counts.
        steady = (
            known & (stage >= 4) & (np.abs(fall - rate[live]) < 0.1 * np.maximum(abs(fall), 0.5))
        )
        leak[live[known]] = np.where(level[:, None], best.z - z[live], 0.0)[known]
        doubtful = ~known & ~(rate[live] < _SLOWEST) | ~known & (stage <= 3)
        leak[live[doubtful]] = 0.0
        # Far beyond any scale of the data, a fall that is still quickening will go on.
        plunging = known & (stage >= (4 if is_log else 6)) & (fall > np.maximum(rate[live], 2))
        plunging |= known & (best.value < modes.value[live] - _DEPTH)
        slope[live] = (best.z - z[live]) / (reach - distance[live])[:, None]
        z[live], distance[live], height[live], rate[live] = best.z, reach, now, fall
        live = live[known & ~steady & ~plunging]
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
