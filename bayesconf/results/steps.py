"""Distributions and confidence curves that are step functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import UndefinedError
from bayesconf.results.checks import as_floats, as_probabilities
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.scale import Scale
from bayesconf.results.transform import NOT_MONOTONE, image

_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Steps:
    """Step functions of the focus, as plain arrays: these four fields are all there is to save.

    The m points cut the line into 2m + 1 cells: the gap below the first point, that point, the
    next gap, and so on.

    Attributes
    ----------
    points
        Where the steps are, in increasing order.
    tails
        Shape (2, 2m + 1): in each cell, the p-values against a greater and a lesser focus. The
        confidence curve is one minus twice the smaller.
    scores
        Shape (m + 1,): the normal score of the CDF in each gap, or NaN if there is no CDF.
    is_discrete
        Whether the points are the only values that the focus can take.
    """

    points: Array
    tails: Array
    scores: Array
    is_discrete: bool

    turns_back_by: ClassVar[float] = 0.0

    @classmethod
    def from_masses(
        cls, points: ArrayLike, masses: ArrayLike, *, is_discrete: bool = True
    ) -> "Steps":
        """A distribution, such as a discrete posterior, with masses known up to a constant."""
        points, masses = _in_order(points, masses)
        masses = masses / masses.sum()
        below = np.append(0.0, np.cumsum(masses))
        above = np.append(np.cumsum(masses[::-1])[::-1], 0.0)
        scores = np.where(below < above, 1, -1) * ndtri(np.minimum(below, above))
        tails = np.stack([np.repeat(below, 2)[1:], np.repeat(above, 2)[:-1]])
        return cls(points, np.minimum(tails, 1), scores, is_discrete)

    @classmethod
    def from_curve(cls, points: ArrayLike, levels: ArrayLike) -> "Steps":
        """A confidence curve on a discrete support. It has no CDF, and its sets may have gaps."""
        points, levels = _in_order(points, levels)
        tails = np.zeros((2, 2 * len(points) + 1))
        tails[:, 1::2] = (1 - levels) / 2
        return cls(points, tails, np.full(len(points) + 1, np.nan), True)

    @property
    def scale(self) -> Scale:
        """The range of the focus."""
        return Scale(*map(float, self.points[[0, -1]])) if self.is_discrete else Scale()

    @cached_property
    def pvalues(self) -> Array:
        """The two-sided p-value in each cell."""
        return np.asarray(np.minimum(1, 2 * self.tails.min(axis=0)))

    def at(self, values: Array, x: ArrayLike) -> Any:
        """Look x up in an array with one entry per cell."""
        x = as_floats(x, "x")
        cell = np.searchsorted(self.points, x, "left") + np.searchsorted(self.points, x, "right")
        return np.where(np.isnan(x), np.nan, values[cell])[()]


class StepDistribution(Distribution):
    """A `Distribution` whose CDF and confidence curve are step functions, held in ``steps``.

    All its mass is in `atoms`. On a discrete support, a piece of a `region` stands for the points
    of the support between its ends.
    """

    def __init__(self, steps: Steps, **fields: Any) -> None:
        if np.isnan(steps.scores).any():
            fields["no_cdf"] = fields.get("no_cdf") or "its sets need not be connected"
            if fields.get("estimate") is None:
                fields["estimate"] = float(steps.points[steps.pvalues[1::2].argmax()])
        super().__init__(steps, **fields)  # type: ignore[arg-type]
        self.steps = steps

    @cached_property
    def _ends(self) -> Array:
        return np.concatenate([[-np.inf], self.steps.points, [np.inf]])

    def _score(self, x: ArrayLike, *, strict: bool = False, monotone: bool = True) -> Array:
        x, cells = as_floats(x, "x"), np.repeat(self.steps.scores, 2)
        z = self.steps.at(cells[:-1] if strict else cells[1:], x)
        return np.where(x == (-np.inf if strict else np.inf), x, z)

    def pdf(self, x: ArrayLike) -> Any:
        """Zero, since there is no continuous part; see `pmf`."""
        self._require_cdf("pdf")
        return self.steps.at(np.zeros(len(self.steps.pvalues)), x)

    def pmf(self, x: ArrayLike) -> Any:
        """The mass at x."""
        self._require_cdf("pmf")
        return (ndtr(self._score(x)) - ndtr(self._score(x, strict=True)))[()]

    def ppf(self, q: ArrayLike) -> Any:
        self._require_cdf("ppf")
        q = as_probabilities(q)
        reached = np.maximum(q * (1 - _ROUNDING), np.finfo(float).tiny)
        found = self._ends[np.searchsorted(ndtr(self.steps.scores), reached)]
        return np.where(np.isnan(q), np.nan, found)[()]

    def curve(self, x: ArrayLike) -> Any:
        """The confidence curve: the level at which x enters the region."""
        return self.steps.at(1 - self.steps.pvalues, x)

    def _regions(self, levels: list[float]) -> list[list[tuple[float, float]]]:
        return [self._accepted(1 - level) for level in levels]

    def _accepted(self, alpha: float) -> list[tuple[float, float]]:
        pvalues = self.steps.pvalues
        # A tail that exactly equals its allowance is left out; a bare curve keeps its ties.
        inside = pvalues > alpha * (1 + (1e-9 if self.has_cdf else -1e-9))
        inside |= pvalues == pvalues.max()
        if self.steps.is_discrete:
            inside[2:-1:2] = inside[1:-2:2] & inside[3::2]
        change = np.diff(inside, prepend=False, append=False).nonzero()[0]
        lows, highs = self._ends[(change[::2] + 1) // 2], self._ends[(change[1::2] + 1) // 2]
        return list(zip(lows.tolist(), highs.tolist(), strict=True))

    def pvalue(
        self, x: ArrayLike, alternative: Literal["two-sided", "less", "greater"] = "two-sided"
    ) -> Any:
        """The p-value of the test that `region` inverts."""
        super().pvalue(x, alternative)  # Checks the arguments.
        greater, less = self.steps.tails
        chosen = {"greater": greater, "less": less, "two-sided": self.steps.pvalues}[alternative]
        return self.steps.at(chosen, x)

    def _transformed(self, function: Callable[[Any], Any], **fields: Any) -> Distribution:
        steps = self.steps
        points = np.array([image(function, x) for x in steps.points])
        if points[0] > points[-1]:
            points = points[::-1]
            steps = replace(steps, tails=steps.tails[::-1, ::-1], scores=-steps.scores[::-1])
        if not (np.isfinite(points).all() and (np.diff(points) > 0).all()):
            raise UndefinedError(NOT_MONOTONE)
        if isinstance(self, Posterior):
            fields |= {"mode": self._mode, "joint": self._joint_with(function, fields["focus"])}
        return type(self)(replace(steps, points=points), **fields)

    @cached_property
    def atoms(self) -> dict[float, float]:
        if not self.has_cdf:
            return {}
        masses = np.diff(ndtr(self.steps.scores), prepend=0.0, append=1.0)
        held = masses > 1e-9
        return dict(zip(self._ends[held].tolist(), masses[held].tolist(), strict=True))


class StepPosterior(StepDistribution, Posterior):
    """The posterior of a discrete focus. It takes ``mode`` and ``joint`` as `Posterior` does."""


def _in_order(points: ArrayLike, values: ArrayLike) -> tuple[Array, Array]:
    order = np.argsort(points)
    return np.asarray(points, dtype=float)[order], np.asarray(values, dtype=float)[order]
