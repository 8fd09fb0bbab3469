"""Coordinates on the level sets of the focus."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, log_expit

from bayesconf._types import Array
from bayesconf.likelihood import kernels
from bayesconf.priors.reference.core import Core


class Slicer(ABC):
    """A map from x, of about unit scale at the anchor, onto each level set."""

    size: int
    #: The constant part of the log Jacobian, which `lift` leaves out.
    log_unit = 0.0

    @abstractmethod
    def lift(self, x: Array, level: float) -> tuple[Array, Array]:
        """The points in u, and the log Jacobian of (x, t) -> u; NaN off the level set."""


class Lines(Slicer):
    """Parallel lines, each named by the coordinates other than the one that it mainly moves.

    A coordinate with finite ``bounds`` (rows low and high, in u) is confined between them.
    """

    def __init__(self, core: Core, direction: Array, bounds: Array) -> None:
        self._chart, self._direction, self._bounds = core.chart, direction, bounds
        chart = core.chart
        pivot = int(np.abs(direction / chart.steps).argmax())
        axes = core.axes[core.axes != pivot]
        is_boxed = np.isfinite(bounds[0, axes])
        self._boxed, self._open, self.size = axes[is_boxed], axes[~is_boxed], len(axes)
        self.log_unit = float(np.log(np.diff(bounds[:, self._boxed], axis=0)).sum())
        # Collinear coordinates are sheared as the information suggests, with one observation.
        directions = core.terms.projection[:, self._open]
        origin = np.zeros((1, core.frame.size))
        root = np.linalg.cholesky(kernels.information(chart.expectation, core.frame, origin)[0])
        floor = np.diag(chart.is_curved[self._open] * 1.0)
        stacked = np.concatenate([root.T @ directions / np.sqrt(chart.problem.model.size), floor])
        self._shear = np.linalg.inv(np.linalg.qr(stacked, mode="r")) if len(floor) else floor

    def lift(self, x: Array, level: float) -> tuple[Array, Array]:
        free, boxed = np.split(x, [len(self._open)], axis=1)
        low, high = self._bounds[:, self._boxed]
        u = np.repeat(self._chart.anchor[None], len(x), axis=0)
        u[:, self._open] += free @ self._shear.T
        u[:, self._boxed] = low + (high - low) * expit(boxed)
        u, rate = self._chart.slide(u, self._direction, np.full(len(x), level))
        rest = np.setdiff1d(np.arange(u.shape[1]), self._boxed)
        inside = (u[:, rest] >= self._bounds[0, rest]) & (u[:, rest] <= self._bounds[1, rest])
        jacobian = (log_expit(boxed) + log_expit(-boxed)).sum(axis=1) - np.log(np.abs(rate))
        return u, np.where(inside.all(axis=1), jacobian, np.nan)


class Rays(Slicer):
    """Rays from the apex of a length. A normal vector stands for its own direction."""

    def __init__(self, core: Core, centre: Array, metric: Array) -> None:
        own = slice(len(core.removed), None)
        values, vectors = np.linalg.eigh(metric[own, own])
        self._is_radial, self.size = values > 1e-8, len(values)
        lengths = np.where(
            self._is_radial, np.abs(values) ** -0.5, np.sqrt(core.chart.problem.model.size)
        )
        self._basis = core.frame.basis[:, own] @ (vectors * lengths)
        self._chart, self._apex = core.chart, core.frame.unconstrained(centre)
        self._radius = np.sqrt(centre @ metric @ centre)

    def lift(self, x: Array, level: float) -> tuple[Array, Array]:
        radial = x * self._is_radial
        length = np.linalg.norm(radial, axis=1)
        base, ray = (
            self._apex + (x - radial) @ self._basis.T,
            radial / length[:, None] @ self._basis.T,
        )
        # t is linear in the log of the radius, so one step arrives.
        t, gradient = self._chart.line(base + self._radius * ray)
        degree = self._radius * (gradient * ray).sum(axis=1)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            radius = self._radius * np.exp((level - t) / degree)
            jacobian = self._is_radial.sum() * np.log(radius) - np.log(np.abs(degree))
            return base + radius[:, None] * ray, jacobian - length**2 / 2


def slicer(core: Core, bounds: Array) -> Slicer | None:
    """Lines along one coordinate, or along the signs of the gradient, or else rays."""
    chart = core.chart
    involved = np.flatnonzero(chart.focus.involved)
    by_freedom = involved[np.argsort(np.isfinite(bounds[0, involved]), kind="stable")]
    directions = [np.eye(len(chart.anchor))[k] for k in by_freedom[:8]]
    directions.append(np.sign(chart.line(chart.anchor[None])[1][0]) * chart.steps)
    for direction in directions:
        if chart.is_crossing(direction):
            return Lines(core, direction, bounds)
    apex = core.focus.apex(np.zeros(core.frame.size))
    return None if apex is None or np.isfinite(bounds).any() else Rays(core, *apex)
