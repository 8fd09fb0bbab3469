"""Predictive distributions for a batch of data sets, as normal scores.

A count is spread evenly over the unit interval around it, which makes every law continuous.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import ndtr, ndtri, ndtri_exp

from bayesconf._types import Array, Data, Function, Score, Tensor
from bayesconf.bridge.future import Future
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows, power_of_two
from bayesconf.likelihood.problem import Problem
from bayesconf.methods.resampling import MOST_FAILURES, Draws, resample
from bayesconf.results.roots import solve_outwards
from bayesconf.results.scale import Scale
from bayesconf.results.status import is_answer

#: The score of a value that is impossible, or too far out to be computed.
_BEYOND = 1e4


def _tails(function: Function, theta: Any, data: Any, y: Tensor) -> Tensor:
    """For several points theta, each at several values y."""
    over_values = jax.vmap(function, in_axes=(None, None, 0))
    return jax.vmap(over_values, in_axes=(0, None, None))(theta, data, y)


@dataclass(frozen=True)
class Conditional:
    """The law of the new observation given the parameters and a data set of the batch."""

    future: Future
    data: Data

    @property
    def scale(self) -> Scale:
        margin = 0.5 * self.future.is_discrete
        return Scale(self.future.lower - margin, self.future.upper + margin)

    def _logs(self, theta: tuple[Array, ...], rows: Array, y: Array) -> Array:
        """Both log tails, with shape (rows, points, values, 2)."""
        count, points = theta[0].shape[:2]
        tile = min(power_of_two(2 * points - 1, 1024), power_of_two(2**14 / y.shape[1], 1024))
        tiles = -(-points // tile)
        padded = np.minimum(np.arange(tiles * tile), points - 1)
        owners = np.repeat(np.arange(count), tiles)
        found, step = [], max(1, 2**22 // sum(x[0].size for x in self.data))
        tiled = tuple(x[:, padded].reshape(len(owners), tile, *x.shape[2:]) for x in theta)
        for start in range(0, len(owners), step):
            part = slice(start, start + step)
            data = kernels.take(self.data, rows[owners[part]])
            each = kernels.take(tiled, part), data, y[owners[part]]
            cost = 32 * tile * y.shape[1] + sum(x[0].size for x in data)
            found.append(map_rows(_tails, (self.future.tails,), each, cost))
        return np.concatenate(found).reshape(count, -1, y.shape[1], 2)[:, :points]

    def scores(self, theta: tuple[Array, ...], rows: Array, y: Array) -> Array:
        """For theta with shape (rows, points, ...) and y (rows, values): (rows, points, values)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.future.is_discrete:
                whole = np.floor(np.clip(y, -1e15, 1e15) + 0.5 + 1e-10)
                share = np.clip(y + 0.5 - whole, 0, 1)[:, None, :, None]
                logs = self._logs(theta, rows, whole.astype(np.int64) - 1)
                if (share > 1e-9).any():
                    upper = self._logs(theta, rows, whole.astype(np.int64))
                    logs = np.logaddexp(logs + np.log1p(-share), upper + np.log(share))
            else:
                logs = self._logs(theta, rows, y)
            is_low = (logs[..., 0] < -np.log(2)) | np.isnan(logs[..., 1])
            z = ndtri_exp(np.minimum(np.where(is_low, logs[..., 0], logs[..., 1]), 0))
        return np.asarray(np.clip(np.where(is_low, z, -z), -_BEYOND, _BEYOND))

    def plugged(self, theta: tuple[Array, ...]) -> Score:
        """The score with the parameters of data set i at ``theta[i]``."""

        def score(y: Array, rows: Array) -> Array:
            return self.scores(tuple(x[rows, None] for x in theta), rows, y[:, None])[:, 0, 0]

        return score

    def quantiles(
        self, score: Score, rows: Array, targets: Array, guides: tuple[Array, Array] | None = None
    ) -> Array:
        """Where the score of ``rows[i]`` reaches each of ``targets[i]``, on the line."""
        scale, each = self.scale, np.repeat(rows, targets.shape[1])
        if guides is None:
            line = scale.to_line(self.future.examples)
            line = np.append(line[np.isfinite(line)], [] if np.isfinite(line).any() else [0.0])
            centre, spread = np.full((2, len(each)), [[np.median(line)], [line.std() or 1.0]])
        else:
            centre, spread = (guide[each] for guide in guides)
        reach = scale.reach(centre, spread)
        found = solve_outwards(
            lambda t, rows: score(scale.from_line(t), rows),
            each,
            targets.ravel(),
            centre,
            spread,
            reach,
            1e-7 if guides is None else 1e-5,
        )
        return found.reshape(targets.shape)

    def guides(self, score: Score, rows: Array) -> tuple[Array, Array]:
        """The centre and the spread of each distribution, on the line."""
        low, centre, high = self.quantiles(score, rows, np.tile([-1.0, 0, 1], (len(rows), 1))).T
        with np.errstate(invalid="ignore"):
            spread = np.nan_to_num((high - low) / 2, nan=1.0, posinf=1.0)
        return np.nan_to_num(centre, posinf=0.0, neginf=0.0), np.where(spread > 0, spread, 1.0)


def mixed(scores: Array, weights: Array) -> Array:
    """The score of a mixture, over the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.where(weights != 0, scores, 0.0)
        below, above = (np.maximum((ndtr(s) * weights).sum(-1), 0) for s in (scores, -scores))
        return np.clip(np.where(below < above, ndtri(below), -ndtri(above)), -_BEYOND, _BEYOND)


class Calibration:
    """C(y) = G(F(y; estimate)), where G is the law of F(Y; estimate) when the estimate is true.

    Y is integrated out rather than drawn: for each simulated estimate, a table gives its score
    at the values that have given scores under the original one.

    Attributes
    ----------
    weights
        Shape (data sets, draws); zero for a fit that failed.
    is_usable
        For each data set, whether few enough failed.
    """

    def __init__(
        self, law: Conditional, problem: Problem, z: Array, seeds: Array, draws: int, nodes: int
    ) -> None:
        rows, frame, size = np.arange(len(z)), problem.frame, problem.frame.size
        # Where the support moves, the table has a jump, which only close nodes can place.
        nodes *= 8 if problem.model.moving_support else 1
        self.plugged, self._grid = law.plugged(frame.theta(z, np)), np.linspace(-6, 6, nodes)
        line = law.quantiles(self.plugged, rows, np.tile(self._grid, (len(z), 1)))
        is_balanced = len(z) == 1 and draws > 50 * size and not problem.model.moving_support

        def refit(simulated: Draws, owners: Array) -> Array:
            fit = simulated.profile.fit
            found = np.where(is_answer(fit.status)[:, None], fit.z, np.nan)
            return np.hstack([found, simulated.scores()]) if is_balanced else found

        found = resample(problem, z, seeds, draws, refit)
        theta = frame.theta(np.nan_to_num(found[..., :size]), np)
        self._table = law.scores(theta, rows, law.scale.from_line(np.nan_to_num(line)))
        known = ~np.isnan(found[..., 0]) & ~np.isnan(self._table).any(axis=-1)
        self.failed = int((~known).sum())
        self.is_usable = (known.mean(axis=1) >= 1 - MOST_FAILURES) & ~np.isnan(line).any(axis=1)
        self.weights = known / np.maximum(known.sum(axis=1, keepdims=True), 1)
        self._controls = np.ones((draws, 1))
        if is_balanced and known.all() and np.isfinite(found).all():
            # The likelihood's score has mean zero, and explains most of the noise in the estimates.
            self._controls = np.hstack([self._controls, found[0, :, size:]])
            self.weights = np.linalg.pinv(self._controls, 1e-6)[:1]

    def _inverted(self, y: Array, rows: Array) -> Array:
        """Under each simulated estimate, the true score of the value that has the score of y."""
        t, grid = self.plugged(y, rows)[:, None], self._grid
        table = self._table[rows] if len(self._table) > 1 else self._table
        right = np.clip((table < t[..., None]).sum(-1), 1, len(grid) - 1)
        low, high = (
            np.take_along_axis(table, i[..., None], -1)[..., 0] for i in (right - 1, right)
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            share = np.where(t == low, 0.0, (t - low) / (high - low))
        return np.asarray(grid[right - 1] + share * (grid[1] - grid[0]))

    def __call__(self, y: Array, rows: Array) -> Array:
        parts = np.array_split(np.arange(len(y)), 1 + len(y) * self._table[0].size // 2**23)
        found = [
            mixed(self._inverted(y[part], rows[part]), self.weights[rows[part]])
            for part in filter(len, parts)
        ]
        return np.where(self.is_usable[rows], np.concatenate([[], *found]), np.nan)

    def error(self, y: Array) -> float:
        """The largest Monte Carlo error at these values, for a batch of one."""
        shares = np.nan_to_num(ndtr(self._inverted(y, np.zeros(len(y), dtype=int)))).T
        left = shares - self._controls @ np.linalg.lstsq(self._controls, shares, 1e-6)[0]
        return float(max(left.std(axis=0).max() / np.sqrt(len(shares)), 1e-5))
