"""Newton's method with a line search, over a batch of problems at once.

Each row keeps its own step length and leaves the batch when it finishes. With a constraint,
every iterate is pulled back onto the level set, so the objective itself is the merit function.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood.kernels import Derivatives
from bayesconf.likelihood.linalg import cholesky, diagonals, dot, solve_cholesky
from bayesconf.results.status import Status, is_answer

#: ``objective(z, rows)``.
Objective = Callable[[Array, Array], Derivatives]

_MAX_ITERATIONS = 300
#: A predicted gain below which long steps mean that the maximum is at an edge.
_CREEPING = 1e-8
#: A predicted gain that rounding error in the objective can hide.
_NOISE = 1e-4


class Constraint(Protocol):
    """A function of z to be held at a target."""

    def normals(self, z: Array, target: Array) -> tuple[Array, Array | None]:
        """Gradient and Hessian; the Hessian is None for a linear function."""

    def retract(self, z: Array, target: Array) -> Array:
        """A nearby point on the level set, or NaN."""


class Planes:
    """A constraint that differs by row: each target is a normal, followed by the level."""

    def normals(self, z: Array, target: Array) -> tuple[Array, None]:
        return target[:, :-1], None

    def retract(self, z: Array, target: Array) -> Array:
        normal = target[:, :-1]
        miss = (target[:, -1] - dot(z, normal)) / dot(normal, normal)
        return np.asarray(z + miss[:, None] * normal)


@dataclass
class Optimum:
    """The outcome for each row. `Status.BOUNDARY` stands for any edge, finite or not."""

    z: Array
    value: Array
    #: Minus the Hessian of the objective, or of the Lagrangian, at the last iterate.
    curvature: Array
    #: The derivative of the maximum with respect to the constraint's target.
    multiplier: Array
    #: At an edge, the direction in which the iterates were escaping.
    escape: Array
    #: Whether the maximum is held by a wall beyond which the data are impossible.
    is_walled: Array
    status: Array

    @classmethod
    def empty(cls, count: int, size: int) -> "Optimum":
        return cls(
            np.full((count, size), np.nan),
            np.full(count, -np.inf),
            np.full((count, size, size), np.nan),
            np.zeros(count),
            np.zeros((count, size)),
            np.zeros(count, dtype=bool),
            np.full(count, Status.NOT_CONVERGED, dtype=np.int8),
        )

    def __getitem__(self, rows: Any) -> "Optimum":
        return Optimum(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __setitem__(self, rows: Array, other: "Optimum") -> None:
        for field in fields(self):
            getattr(self, field.name)[rows] = getattr(other, field.name)

    @property
    def merit(self) -> Array:
        """The value, with ties going to converged, regular fits; a pole comes last."""
        handicap = np.where(is_answer(self.status), 1e-9 * (self.status != Status.OK), _NOISE)
        return np.where(self.status == Status.UNBOUNDED, -1e300, self.value - handicap)

    def best_of(self, starts: int) -> "Optimum":
        """The best of each run of ``starts`` consecutive rows."""
        merit = self.merit.reshape(-1, starts)
        return self[np.arange(len(merit)) * starts + merit.argmax(axis=1)]

    def improve(self, rows: Array, other: "Optimum") -> Array:
        """Adopt those fits of ``other`` that are better, and say which they were."""
        better = other.merit > self[rows].merit + 1e-10
        self[rows[better]] = other[better]
        return np.asarray(better)


def _ascent(gradient: Array, curvature: Array) -> tuple[Array, Array, Array]:
    """An uphill step, whether the surface is concave, and whether it is flat in some direction."""
    scale = np.sqrt(np.abs(diagonals(curvature)) + 1e-20)
    scaled, slope = curvature / (scale[:, :, None] * scale[:, None, :]), gradient / scale
    factors = cholesky(scaled)
    step = solve_cholesky(factors, slope)
    pivots = diagonals(factors)
    concave = np.ones(len(step), dtype=bool)
    flat = (pivots * scale).min(axis=1) < 1e-7
    odd = np.flatnonzero(~(pivots.min(axis=1) > 1e-6))
    if len(odd):
        eigenvalues, vectors = np.linalg.eigh(np.clip(scaled[odd], -1e30, 1e30))
        along = np.einsum("bij,bi->bj", vectors, slope[odd])
        move = along / np.maximum(np.abs(eigenvalues), 1e-10)
        saddle = eigenvalues[:, 0] < -1e-7
        # At a saddle the gradient may vanish, so leave along the most convex direction.
        stuck = saddle & (np.abs(move).max(axis=1) < 1e-3) & (scale[odd].min(axis=1) > 1e-2)
        move[stuck, 0] = np.where(along[stuck, 0] < 0, -0.1, 0.1)
        step[odd] = np.einsum("bij,bj->bi", vectors, move)
        concave[odd], flat[odd] = ~saddle, True
    return step / scale, concave, flat


def _tangent_ascent(gradient: Array, curvature: Array, normal: Array) -> tuple[Array, Array, Array]:
    """`_ascent` within the plane orthogonal to ``normal``, by eliminating one coordinate."""
    rows = np.arange(len(normal))
    pivot = np.abs(normal).argmax(axis=1)
    ratio = normal / normal[rows, pivot, None]
    column = np.asfortranarray(curvature[rows, :, pivot])
    column -= 0.5 * curvature[rows, pivot, pivot, None] * ratio
    cross = column[:, :, None] * ratio[:, None, :]
    reduced = np.subtract(curvature - cross, cross.transpose(0, 2, 1), order="F")
    reduced[rows, pivot, :] = reduced[rows, :, pivot] = 0.0
    reduced[rows, pivot, pivot] = 1.0
    step, concave, flat = _ascent(gradient - gradient[rows, pivot, None] * ratio, reduced)
    step[rows, pivot] = 0.0
    step[rows, pivot] = -dot(step, ratio)
    return step, concave, flat


class _Search:
    """The state of every row's search."""

    def __init__(
        self,
        objective: Objective,
        start: Array,
        longest_step: Array,
        constraint: Constraint | None,
        target: Array,
        tolerance: float,
    ) -> None:
        count, size = start.shape
        self.objective, self.constraint, self.target = objective, constraint, target
        self.longest_step, self.tolerance = longest_step, tolerance
        self.best = Optimum.empty(count, size)
        self.best.z[:] = start
        self.step = np.zeros((count, size))
        #: The increase that the gradient predicts for the whole step.
        self.gain = np.zeros(count)
        self.length = np.ones(count)
        self.boost = np.ones(count)
        self.is_long = np.zeros(count, dtype=bool)
        self.creeping = np.zeros(count, dtype=int)

    def advance(self, rows: Array) -> Array:
        """Try one point for each row, and return the rows that must go on."""
        best, length = self.best, self.length[rows]
        trial = best.z[rows] + length[:, None] * self.step[rows]
        if self.constraint is not None:
            trial = self.constraint.retract(trial, self.target[rows])
        # With the batch innermost, NumPy's loops are long however few the parameters.
        value, gradient, hessian = map(np.asfortranarray, self.objective(trial, rows))
        usable = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
        curvature, normal = -hessian, None
        multiplier = np.zeros(len(rows))
        if self.constraint is not None:
            normal, bend = self.constraint.normals(trial, self.target[rows])
            normal = np.asfortranarray(normal)
            multiplier = dot(gradient, normal) / dot(normal, normal)
            if bend is not None:
                curvature += multiplier[:, None, None] * bend
            usable &= np.isfinite(multiplier + curvature.sum(axis=(1, 2)))
        wanted = best.value[rows] + 1e-4 * length * self.gain[rows] - 4e-15 * (np.abs(value) + 10)
        good = usable & (value >= wanted)

        retry = rows[:0]
        if not good.all():
            retry = self._shorten(rows[~good], usable[~good])
            rows, trial, value, multiplier = rows[good], trial[good], value[good], multiplier[good]
            gradient, curvature = (x.T.compress(good, axis=-1).T for x in (gradient, curvature))
            normal = None if normal is None else np.asfortranarray(normal[good])
        if not len(rows):
            return retry
        best.z[rows], best.value[rows] = trial, value
        best.curvature[rows], best.multiplier[rows] = curvature, multiplier
        return np.concatenate(
            [self._plan(rows, np.asfortranarray(trial), gradient, curvature, normal), retry]
        )

    def _shorten(self, rows: Array, usable: Array) -> Array:
        self.length[rows] *= np.where(usable, 0.3, 0.15)
        self.boost[rows] = 1.0
        length, started = self.length[rows], np.isfinite(self.best.value[rows])
        noise = _NOISE + 1e-10 * np.abs(self.best.value[rows])
        in_noise = started & (self.gain[rows] < noise) & (length < 1e-3)
        self._finish(rows[in_noise], self.is_long[rows[in_noise]])
        return np.asarray(rows[started & ~in_noise & (length > 1e-13)])

    def _plan(
        self, rows: Array, z: Array, gradient: Array, curvature: Array, normal: Array | None
    ) -> Array:
        if normal is None:
            step, concave, flat = _ascent(gradient, curvature)
        else:
            step, concave, flat = _tangent_ascent(gradient, curvature, normal)
        # Off the concave region the model says little about distance, so lengthen on success.
        boost = np.where(concave | (self.length[rows] < 1), 1.0, self.boost[rows])
        self.boost[rows] = 2 * boost
        size = 1 + np.abs(z)
        limit = np.where(np.isinf(self.longest_step), 10 * size, self.longest_step)
        step *= np.minimum(boost, 1 / (np.abs(step) / limit).max(axis=1))[:, None]
        gain = np.abs(dot(gradient, step))
        rounding = 1e-15 * np.abs(self.best.value[rows])
        is_long = (np.abs(step) / size).max(axis=1) > 1e-3
        creeping = np.where(gain < _CREEPING + rounding, self.creeping[rows] + 1, 0)
        self.step[rows], self.gain[rows], self.length[rows] = step, gain, 1.0
        self.is_long[rows], self.creeping[rows] = is_long, creeping

        settled = concave & ~is_long & (gain < self.tolerance + rounding)
        escaping = ~settled & (creeping >= np.where(concave, 3, 40))
        # The last step is taken on trust. At an edge the gains form a geometric series whose
        # sum, for an exponential approach, is the gain itself.
        if (done := settled | escaping).any():
            self.best.z[rows[settled]] += step[settled]
            self.best.value[rows] += np.where(settled, gain / 2, np.where(escaping, gain, 0.0))
            self._finish(rows[done], (escaping | flat)[done])
        return np.asarray(rows[~done & np.isfinite(gain)])

    def _finish(self, rows: Array, at_edge: Array) -> None:
        self.best.status[rows] = np.where(at_edge, Status.BOUNDARY, Status.OK)
        running = rows[at_edge & self.is_long[rows]]
        self.best.escape[running] = self.step[running]


def maximize(
    objective: Objective,
    start: Array,
    longest_step: Array,
    constraint: Constraint | None = None,
    target: Array | None = None,
    tolerance: float = 1e-9,
    iterations: int = _MAX_ITERATIONS,
) -> Optimum:
    """Maximise from each row of ``start``, optionally holding ``constraint`` at ``target``.

    A row converges when the Newton decrement is below ``tolerance``, a criterion that does not
    depend on units. A row whose gains die away while its steps stay long is approaching a
    supremum at an edge of the space, and is reported as such with the limiting value.
    """
    held = np.zeros(len(start)) if target is None else target
    search = _Search(objective, start, longest_step, constraint, held, tolerance)
    rows = np.arange(len(start))
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        for _ in range(iterations):
            if not len(rows):
                break
            rows = search.advance(rows)
    failed = ~is_answer(search.best.status)
    search.best.escape[failed] = search.step[failed]
    return search.best
