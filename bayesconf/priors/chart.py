"""The Fisher information along the axes of the declared parameters, at scattered points."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.focus import Focus, axis_frame
from bayesconf.likelihood.linalg import cholesky, diagonals, dot
from bayesconf.likelihood.problem import Problem

#: The largest mixed difference of a log information that still counts as none.
TOLERANCE = 1e-5
#: The condition number beyond which a value has too few digits left.
_ILL = 1e8


class Chart:
    """An anchor and test points in u, the unconstrained coordinates of the declared parameters.

    The data only choose where to look: a property that holds everywhere is found from any anchor.

    Attributes
    ----------
    steps
        For each coordinate, a distance over which the model's geometry can change.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.frame, model = problem, problem.frame, problem.model
        if model.expectation.diagonal is None:
            raise NotApplicableError(
                "This model's Fisher information can only be simulated, which is too rough to show "
                "how it factorises. Use prior='jeffreys', a flat or declared prior, or your own."
            )
        size = problem.frame.size
        self.expectation = replace(model.expectation, approximation=None, sampled=None)
        self.is_curved, self.labels = model.space.is_curved, model.space.labels
        rng = np.random.default_rng(0)
        generic = rng.uniform(0.05, 0.2, size) * np.minimum(1, self.frame.longest_step / 3)
        self.anchor = self.frame.unconstrained(generic)
        moves = np.linalg.inv(self.frame.basis)
        information = kernels.information(self.expectation, self.frame, generic[None])[0]
        with np.errstate(divide="ignore", invalid="ignore"):
            single = np.sqrt(model.size / np.einsum("ki,kl,li->i", moves, information, moves))
        steps = np.fmax(np.nan_to_num(single, posinf=0), problem.geometry.units)
        self.steps = np.where(self.is_curved, 1.0, steps / np.sqrt(max((~self.is_curved).sum(), 1)))
        count = 6 if size <= 20 else 3
        for _ in range(6):
            sizes = rng.uniform(0.3, 1, (4 * count, size)) * rng.choice([-1, 1], (4 * count, size))
            points = self.anchor + self.steps * sizes
            usable = np.isfinite(self.factors(points)[:, -1, -1])
            if usable.mean() > 0.7:
                self.points = points[usable][:count]
                return
            self.steps = self.steps / 4
        raise NotApplicableError(
            "The Fisher information is singular or inaccurate around the fitted parameters. "
            "Remove parameters that the design cannot determine."
        )

    def factors(self, u: Array) -> Array:
        """Cholesky factors of the information in z; NaN where it is nearly singular."""
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            information = kernels.information(
                self.expectation, self.frame, self.frame.coordinates(u)
            )
            factors = cholesky(information)
            loss = (diagonals(information) / diagonals(factors) ** 2).max(axis=1)
        return np.where((loss < _ILL)[:, None, None], factors, np.nan)

    def whitened(self, u: Array, swapped: int | None = None) -> Array:
        """Columns whose inner products are the inverse information of the coordinates.

        The focus takes the place of the coordinate ``swapped``.
        """
        normals = np.repeat(self.frame.basis.T[None], len(u), axis=0)
        if swapped is not None:
            normals[:, :, swapped] = self.problem.focus.gradient(self.frame.coordinates(u))[1]
        factors = self.factors(u)
        bad = np.isnan(factors[:, -1, -1])
        factors[bad] = np.eye(self.frame.size)
        return np.where(bad[:, None, None], np.nan, np.linalg.solve(factors, normals))

    @cached_property
    def focus(self) -> Focus:
        """The focus in a frame whose axes are those of u."""
        return Focus.of(self.problem.model, axis_frame(self.frame), self.problem.focus.scale)

    def line(self, u: Array) -> tuple[Array, Array]:
        """The focus, mapped to the real line, and its gradient in u."""
        return line_in_u(self.focus, u)

    @cached_property
    def unit(self) -> float:
        """A change in t over which the geometry can change."""
        if not self.focus.scale.is_linear:
            return 1.0
        return float(np.linalg.norm(self.line(self.anchor[None])[1][0] * self.steps))

    @cached_property
    def plausible(self) -> Array:
        """Values of t within two and a half standard errors of the anchor."""
        t, normal = self.problem.focus.gradient(self.frame.coordinates(self.anchor[None]))
        error = np.linalg.norm(np.linalg.solve(self.factors(self.anchor[None])[0], normal[0]))
        return np.asarray(t + error * np.linspace(-2.5, 2.5, 11))

    def slide(self, u: Array, direction: Array, target: Array) -> tuple[Array, Array]:
        """Move each point along a direction until t is at its target; also return dt there.

        Both are NaN for a line that never gets there.
        """
        direction = np.broadcast_to(direction, u.shape)
        found, rate = np.full(u.shape, np.nan), np.full(len(u), np.nan)
        rows, gap = np.arange(len(u)), np.full(len(u), np.inf)
        base, move = np.zeros(len(u)), np.zeros(len(u))
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            longest = (
                np.inf if self.focus.plane else 3 / (np.abs(direction) * self.is_curved).max(1)
            )
            longest = np.broadcast_to(longest, len(u))
            for _ in range(60):
                trial = u[rows] + (base + move)[rows, None] * direction[rows]
                t, gradient = self.line(trial)
                miss, slope = target[rows] - t, dot(gradient, direction[rows])
                closer = (np.abs(miss) < gap[rows]) & np.isfinite(miss / slope)
                done = closer & (np.abs(miss) < 1e-8 * (self.unit + np.abs(t)))
                found[rows[done]] = (trial + (miss / slope)[:, None] * direction[rows])[done]
                rate[rows[done]] = slope[done]
                base[rows] += np.where(closer, move[rows], 0.0)
                step = np.clip(miss / slope, -longest[rows], longest[rows])
                move[rows] = np.where(closer, step, 0.3 * move[rows])
                gap[rows[closer]] = np.abs(miss[closer])
                rows = rows[~done & np.isfinite(gap[rows])]
                if not len(rows):
                    break
        return found, rate

    def is_crossing(self, direction: Array) -> bool:
        """Whether every test line in this direction meets every level of the focus, once."""
        t = self.line(self.anchor[None])[0][0]
        far = 300 * (self.unit + abs(t)) if self.focus.scale.is_linear else 9.0
        levels = t + far * np.array([-1, -0.2, 0.1, 1])
        starts = np.repeat(self.points, len(levels), axis=0)
        rates = self.slide(starts, direction, np.tile(levels, len(self.points)))[1]
        signs = np.sign(rates).reshape(len(self.points), -1)
        return bool((signs == signs[:, :1]).all())


def line_in_u(focus: Focus, u: Array) -> tuple[Array, Array]:
    """t and its gradient in u, for a focus whose frame has the axes of u."""
    units = np.diag(focus.frame.basis)
    t, gradient = focus.gradient((u - focus.frame.origin) / units)
    return t, gradient / units


def log_information(columns: Array, kept: Array) -> Array:
    """For each kept coordinate, its log information with the other kept ones held fixed.

    Coordinates that are not kept are eliminated. ``columns`` come from `Chart.whitened`.
    """
    own, bad = columns[:, :, kept], ~np.isfinite(columns.sum(axis=(1, 2)))
    own[bad] = np.eye(*own.shape[1:])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        lengths = np.linalg.norm(own, axis=1)
        triangle = np.linalg.qr(np.nan_to_num(own / lengths[:, None, :]), mode="r")
        bad |= np.abs(diagonals(triangle)).min(axis=1) < 0.1 / _ILL
        triangle[bad] = np.eye(len(kept))
        found = np.log(np.square(np.linalg.inv(triangle)).sum(axis=2)) - 2 * np.log(lengths)
    return np.where(bad[:, None], np.nan, found)


def is_additive(corners: Array) -> bool:
    """Whether f(a) + f(p) = f(a with part of p) + f(p with part of a), given in that order."""
    with np.errstate(invalid="ignore"):
        mixed = np.abs(corners[0] + corners[1] - corners[2] - corners[3])
    known = np.isfinite(mixed)
    return bool(known.mean() >= 0.5 and mixed[known].max() < TOLERANCE)


def corners(anchor: Array, points: Array, part: Array | int) -> Array:
    """The points at which `is_additive` compares, with shape (4, points, coordinates)."""
    grid = np.stack([np.broadcast_to(anchor, points.shape), points] * 2)
    grid[2][:, part], grid[3][:, part] = points[:, part], anchor[part]
    return grid
