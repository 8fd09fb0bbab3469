"""Learn a model's units, its redundant directions and its modes from one data set."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg

from bayesconf._types import Array, Data
from bayesconf.likelihood import kernels, starts
from bayesconf.likelihood.fit import fit, loglik_derivatives, retreat
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import cholesky
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import Optimum, Planes
from bayesconf.results.status import Status, is_answer

#: Relative singular values below this are rounding error. Raw timestamps one second apart
#: give 1e-9, and a quartic in the calendar year 1e-10.
_RANK_TOLERANCE = 1e-12
#: A dip in the log-likelihood that is too slight to part two modes.
_SHALLOW = 0.02
#: The distances, in a logarithm or logit, at which the way to a bound is looked at.
_DESCENT, _MOST_DESCENTS = np.geomspace(0.1, 15, 16), 24


@dataclass(frozen=True)
class Redundancy:
    """Directions along which the distribution of the data does not change."""

    #: A frame over all coordinates, centred on the point where the directions were found.
    frame: Frame
    #: One direction per row, in that frame.
    directions: Array

    @property
    def names(self) -> list[str]:
        involved = np.abs(self.directions).max(axis=0) > 1e-6
        return [self.frame.space.labels[i] for i in np.flatnonzero(involved)]


@dataclass(frozen=True)
class Geometry:
    #: Centred at or near the best fit, and without any redundant directions.
    frame: Frame
    #: The distinct local maxima found, best first, in that frame.
    modes: Array
    redundancy: Redundancy | None
    #: Whether some search climbed a pole of the likelihood.
    has_pole: bool
    #: For each coordinate of u, a change that matters, judged without the responses.
    units: Array


def _jacobians(model: Model, frame: Frame, z: Array, data: Data) -> list[Array]:
    """The Jacobian of the predictors at each point, relative to their size."""
    repeated = kernels.take(data, np.zeros(len(z), dtype=int))
    values, slopes = kernels.jacobians(model.predictors, frame, z, repeated, cost=model.size)
    with np.errstate(invalid="ignore"):
        relative = slopes / (1 + np.abs(values[..., None]))
    return list(np.where(np.isfinite(relative), relative, 0.0))


def _units(model: Model, origin: Array, data: Data, rng: np.random.Generator) -> Array:
    """For each coordinate, a change that moves some predictor by about its own size."""
    space = model.space
    frame = Frame.at(space, origin, np.ones(space.size))
    steepest = np.where(space.is_curved, 1.0, 0.0)
    points = np.stack([np.zeros(space.size), -origin])
    for attempt in range(3):
        seen = np.abs(np.concatenate(_jacobians(model, frame, points, data))).max(axis=0)
        steepest = np.where(steepest > 0, steepest, seen)
        if steepest.all():
            break
        # A coordinate may matter only once others have left zero.
        known = np.where(steepest > 0, 1 / np.where(steepest > 0, steepest, 1), attempt)
        points = 0.5 * known * rng.standard_normal(points.shape)
    return 1 / np.where(steepest > 0, steepest, 1.0)


def _equilibrate(jacobian: Array) -> tuple[Array, Array]:
    """Scale rows and then columns to unit length; also return the column lengths."""
    rows = np.abs(jacobian).max(axis=1, keepdims=True)
    jacobian = jacobian / np.where(rows > 0, rows, 1)
    columns = np.linalg.norm(jacobian, axis=0)
    columns = np.where(columns > 0, columns, 1)
    return jacobian / columns, columns


def _nearby(size: int, rng: np.random.Generator) -> Array:
    return 0.5 * rng.standard_normal((2, size)) / np.sqrt(size)


def _shear(model: Model, frame: Frame, data: Data, rng: np.random.Generator) -> Frame:
    """Decorrelate nearly collinear coordinates, as centring the covariates would."""
    linear = np.flatnonzero(~frame.is_curved)
    if len(linear) < 2:
        return frame
    stacked = np.concatenate(_jacobians(model, frame, _nearby(frame.size, rng), data))
    jacobian, lengths = _equilibrate(stacked[:, linear])
    triangle, order = scipy.linalg.qr(jacobian, mode="r", pivoting=True)
    pivots = np.abs(np.diag(triangle))
    rank = int((pivots > _RANK_TOLERANCE).sum())
    if rank < 2 or pivots[rank - 1] > 1e-2:
        return frame
    kept, lengths = linear[order[:rank]], lengths[order[:rank]]
    mixing = np.linalg.inv(triangle[:rank, :rank]) * lengths / lengths[:, None]
    basis = frame.basis.copy()
    basis[:, kept] = basis[:, kept] @ mixing
    return replace(frame, basis=basis)


def _redundancy(
    model: Model, centres: list[Array], units: Array, data: Data, rng: np.random.Generator
) -> Redundancy | None:
    """The null space of the predictors, if they lose rank at every one of several points."""
    found: Redundancy | None = None
    for centre in centres:
        frame = Frame.at(model.space, centre, units)
        points = _nearby(frame.size, rng)
        for z, raw in zip(points, _jacobians(model, frame, points, data), strict=True):
            jacobian, lengths = _equilibrate(raw)
            _, singular, right = np.linalg.svd(np.linalg.qr(jacobian, mode="r"))
            rank = int((singular > _RANK_TOLERANCE).sum())
            if rank == frame.size:
                return None
            if found is None or frame.size - rank < len(found.directions):
                there = Frame.at(model.space, frame.unconstrained(z), units / lengths)
                found = Redundancy(there, right[rank:])
    return found


def whiten(frame: Frame, z: Array, curvature: Array) -> Frame:
    """Recentre a frame at z, and rescale it so that the given curvature is about one."""
    curved, linear = np.flatnonzero(frame.is_curved), np.flatnonzero(~frame.is_curved)
    own = np.nan_to_num(np.diag(curvature), posinf=0.0)
    mixing = np.eye(frame.size)
    # A logarithm keeps its natural unit unless the data pin it down more closely.
    units = 3 / frame.longest_step[curved]
    mixing[curved, curved] = 1 / np.sqrt(np.maximum(own[curved], units**2))
    if len(linear):
        factor = cholesky(curvature[np.ix_(linear, linear)][None])[0]
        if (np.diag(factor) > 1e-6 * np.sqrt(np.abs(own[linear]))).all():
            mixing[np.ix_(linear, linear)] = np.linalg.inv(factor).T
        else:
            mixing[linear, linear] = 1 / np.sqrt(np.where(own[linear] > 0, own[linear], 1))
    return replace(frame, origin=frame.unconstrained(z), basis=frame.basis @ mixing)


def _centre(model: Model, frame: Frame, best: Optimum, data: Data, fallback: Array) -> Frame:
    if not is_answer(best.status)[0]:
        return replace(frame, origin=frame.unconstrained(fallback))
    z = retreat(model, frame, best, data)
    if best.is_walled[0]:
        # Step back from the wall, to where the barrier has a moderate curvature.
        z = z + 0.02 * (fallback - z)
    softness = 0.5 if model.kink or best.is_walled[0] else 0.0
    _, _, hessian = loglik_derivatives(model, frame, z[None], data, softness)
    return whiten(frame, z, -hessian[0])


def _explore(model: Model, frame: Frame, data: Data, points: Array) -> tuple[Optimum, Array]:
    found = fit(model, frame, data, np.zeros(len(points), dtype=int), points)
    order = np.argsort(-found.merit, kind="stable")
    return found[order], points[order]


def survey(model: Model, data: Data, origin: Array) -> Geometry:
    """Fit one data set (a batch of one) from many starts, beginning at ``origin`` in u."""
    rng = np.random.default_rng(0)
    units = _units(model, origin, data, rng)
    frame = _shear(model, Frame.at(model.space, origin, units), data, rng)
    found, points = _explore(model, frame, data, starts.search(model, frame, data, rng))
    has_pole = bool((found.status == Status.UNBOUNDED).any())
    centred = _centre(model, frame, found[:1], data, points[0])

    redundancy = _redundancy(model, [centred.origin, origin], units, data, rng)
    if redundancy is not None:
        # Hold still as many coordinates as are redundant, bounded ones for choice: those left
        # free can then still reach every distribution of the data.
        weighted = redundancy.directions * np.where(model.space.is_curved, 100.0, 1.0)
        held = scipy.linalg.qr(weighted, mode="r", pivoting=True)[1][: len(weighted)]
        axes = np.setdiff1d(np.arange(frame.size), held)
        anchor = frame.unconstrained(points[0])
        anchor[held] = np.where(np.abs(anchor) > 0.1 * units, anchor, units)[held]
        frame = _shear(model, Frame(model.space, anchor, np.diag(units)[:, axes], axes), data, rng)
        found, points = _explore(model, frame, data, starts.search(model, frame, data, rng))
        centred = _centre(model, frame, found[:1], data, points[0])

    count = starts.start_count(model)
    again = np.concatenate(
        [
            centred.coordinates(frame.unconstrained(_distinct(found, frame, centred))),
            starts.scatter(count // 2, frame.size, rng),
            starts.mutate(centred, np.zeros((count // 2, frame.size)), data, rng),
        ]
    )
    second, points = _explore(model, centred, data, again)
    has_pole |= bool((second.status == Status.UNBOUNDED).any())
    final = centred
    if second.merit[0] > found.merit[0] + 1e-6:
        final = _centre(model, centred, second[:1], data, points[0])
    second = second[~_on_the_slope(model, centred, second, data)]
    modes = final.coordinates(centred.unconstrained(_distinct(second, centred, final)))
    return Geometry(final, modes, redundancy, has_pole and not model.is_discrete, units)


def _on_the_slope(model: Model, frame: Frame, found: Optimum, data: Data) -> Array:
    """Which fits stopped at an edge that the first and best one slopes down to, with no valley.

    Where a variance is zero, many factors give one covariance matrix, and some of them trap a
    search. They are no modes.
    """
    verdicts = np.zeros(len(found.z), dtype=bool)
    is_lesser = is_answer(found.status) & (found.value < found.value[0] - 1e-4)
    normals = frame.basis[frame.axes][frame.is_curved]
    away = (found.z - found.z[0]) @ normals.T
    is_tried = (np.abs(away) > _DESCENT[-1] / 3) & (is_lesser & (found.status != Status.OK))[
        :, None
    ]
    rows, axes = (x[:_MOST_DESCENTS] for x in np.nonzero(is_tried))
    if not len(rows):
        return verdicts
    normal = normals[axes] * np.sign(away[rows, axes])[:, None]
    levels = (normal @ found.z[0])[:, None] + _DESCENT
    held = np.column_stack([np.repeat(normal, len(_DESCENT), axis=0), levels.ravel()])
    first = np.zeros(len(held), dtype=int)
    profile = fit(model, frame, data, first, found.z[first], Planes(), held, rough=True)
    heights = profile.value.reshape(levels.shape)
    with np.errstate(invalid="ignore"):
        valleys = (heights - np.minimum.accumulate(heights, axis=1)).max(axis=1)
        is_joined = np.maximum(valleys, np.abs(heights[:, -1] - found.value[rows])) < _SHALLOW
    verdicts[rows[is_joined]] = True
    return verdicts


def _distinct(found: Optimum, frame: Frame, ruler: Frame) -> Array:
    """The best fit, and the other regular maxima that lie apart from it and from each other."""
    places = ruler.coordinates(frame.unconstrained(found.z))
    kept = [0]
    for row in np.flatnonzero(is_answer(found.status)):
        apart = np.abs(places[kept] - places[row]).max(axis=1).min() > 1e-2
        # Searches that reach one edge stop at different places along it, but at one height.
        lower = found.value[row] < found.value[kept].min() - 1e-4
        if apart and (lower or found.status[row] == found.status[kept[-1]] == Status.OK):
            kept.append(int(row))
    return np.asarray(found.z[kept[:8]])
