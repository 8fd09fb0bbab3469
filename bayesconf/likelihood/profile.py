"""The profile likelihood of the focus, for a batch of data sets."""

from functools import cached_property

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.likelihood.fit import escape_path, loglik_derivatives
from bayesconf.likelihood.kernels import picked
from bayesconf.likelihood.linalg import cholesky, dot, solve_cholesky
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.results.status import Status, is_answer


class Profile:
    """Full and constrained fits. The focus is given as t, its image on the real line.

    Attributes
    ----------
    fit
        The full fit of each data set.
    anchors
        For a batch of one that has been traced: values of t, in order, and their fits in z.
    """

    def __init__(self, problem: Problem, data: Data, start: Array | None = None) -> None:
        self.problem, self.data = problem, data
        self.rows = np.arange(len(data[0]))
        start = problem.home if start is None else start
        self._start = np.broadcast_to(start, (len(self.rows), problem.frame.size))
        self.fit = problem.maximize(data, self.rows, self._start)
        again = self._doubtful(self.fit)
        if len(again):
            self.fit.improve(again, problem.maximize_widely(data, again, problem.spares))
        self.anchors: tuple[Array, Array] | None = None
        self._last: tuple[Array, Array, Optimum] | None = None

    def _doubtful(self, found: Optimum) -> Array:
        return np.flatnonzero(~is_answer(found.status) | self.problem.is_rugged)

    @cached_property
    def _local(self) -> tuple[Array, Array, Array, Array]:
        """At the full fit: t, its limit along any escape, its standard error, and dz/dt."""
        focus, fit = self.problem.focus, self.fit
        t, normal = focus.gradient(fit.z)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            toward = solve_cholesky(cholesky(fit.curvature), normal)
            variance = dot(toward, normal)
            regular = (fit.status == Status.OK) & (variance > 0) & (not self.problem.model.kink)
            plain = dot(normal, normal)
            if not focus.scale.is_linear:
                plain = np.where(regular, plain, np.minimum(plain, 1.0))
            spread = np.sqrt(np.where(regular, variance, plain))
            tangent = np.where(regular[:, None], toward / variance[:, None], 0.0)
        limit = t.copy()
        rows = np.flatnonzero(is_answer(fit.status) & fit.escape.any(axis=1))
        if len(rows):
            path = escape_path(fit[rows], (10.0, 100.0, 1000.0))
            first, second, third = (focus.line(z) for z in path)
            reference = np.linalg.norm(normal[rows], axis=1) * np.linalg.norm(
                path[1] - path[0], axis=1
            )
            with np.errstate(invalid="ignore"):
                moved = np.where(np.isfinite(second - first), second - first, first - t[rows])
                slowing = np.abs(third - second) < 0.7 * np.abs(moved)
                diverges = ~slowing & (np.abs(moved) > 1e-5 * reference)
            settled = np.where(slowing, second, t[rows])
            limit[rows] = np.where(diverges, np.where(moved > 0, np.inf, -np.inf), settled)
        return t, limit, np.where(spread > 0, spread, 1.0), tangent

    @property
    def curvature(self) -> Array:
        """The observed information in z. A regular fit's own is from before its last step."""
        fit, model = self.fit, self.problem.model
        curvature, rows = fit.curvature.copy(), np.flatnonzero(fit.status == Status.OK)
        if len(rows) and not model.kink:
            data = picked(self.data, rows)
            curvature[rows] = -loglik_derivatives(model, self.problem.frame, fit.z[rows], data)[2]
        return curvature

    @property
    def centre(self) -> Array:
        """t where the full fit stopped: always finite."""
        return self._local[0]

    @property
    def peak(self) -> Array:
        """t at the maximum: infinite if the estimate is at an end of the focus's range."""
        return self._local[1]

    @property
    def spread(self) -> Array:
        """The standard error of t from the observed information, or a stand-in at an edge."""
        return self._local[2]

    @property
    def estimate(self) -> Array:
        return np.asarray(self.problem.focus.scale.from_line(self.peak))

    @property
    def reach(self) -> tuple[Array, Array]:
        """The values of t that stand in for the ends of the focus's range."""
        return self.problem.focus.scale.reach(self.centre, self.spread)

    def predicted(self, shift: Array, rows: Array) -> Array:
        """The constrained fits at a distance in t from the full ones, to first order."""
        move = self._local[3][rows] * shift[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            longest = (self.problem.frame.longest_step / np.abs(move)).min(axis=1)
        return np.asarray(self.fit.z[rows] + move * np.minimum(1, longest)[:, None])

    def _guess(self, t: Array, rows: Array) -> Array:
        if self.anchors is not None:
            known, fits = self.anchors
            return np.stack([np.interp(t, known, column) for column in fits.T], axis=1)
        shift = np.clip(t - self.centre[rows], -6 * self.spread[rows], 6 * self.spread[rows])
        regular = self.fit.status[rows] == Status.OK
        guess = np.where(regular[:, None], self.predicted(shift, rows), self._start[rows])
        if self._last is None:
            return guess
        # Root finding comes back to nearly the same places.
        known, owners, found = self._last
        keys, wanted = self._places(known, owners), self._places(t, rows)
        order = np.argsort(keys)
        nearest = order[np.searchsorted((keys[order][1:] + keys[order][:-1]) / 2, wanted)]
        gap = t - known[nearest]
        close = (owners[nearest] == rows) & (found.status[nearest] == Status.OK) & regular
        close &= np.abs(gap) < np.minimum(np.abs(shift) / 2, self.spread[rows])
        guess[close] = (found.z[nearest] + self._local[3][rows] * gap[:, None])[close]
        return guess

    def _places(self, t: Array, rows: Array) -> Array:
        """Numbers that order pairs by data set, and then by t."""
        distance = np.nan_to_num((t - self.centre[rows]) / self.spread[rows])
        return np.asarray(16 * rows + np.arctan(distance / 4))

    def alternatives(self, t: Array, rows: Array) -> Array:
        """Other starts for each constrained fit, with shape (rows, starts, coordinates)."""
        own = [self.fit.z[rows], self._start[rows]]
        if self.anchors is not None:
            known, fits = self.anchors
            right = np.minimum(np.searchsorted(known, t), len(known) - 1)
            own += [fits[right], fits[np.maximum(right - 1, 0)]]
        spares = self.problem.spares
        shared = np.broadcast_to(spares, (len(rows), *spares.shape))
        return np.concatenate([np.stack(own, axis=1), shared], axis=1)

    def at(self, t: Array, rows: Array) -> Optimum:
        """The fit of data set ``rows[i]`` with the focus held at ``t[i]``."""
        last = self._last
        if last is not None and np.array_equal(last[0], t) and np.array_equal(last[1], rows):
            return last[2]
        found = self.problem.maximize(self.data, rows, self._guess(t, rows), t)
        again = self._doubtful(found)
        if len(again):
            candidates = self.alternatives(t[again], rows[again])
            wide = self.problem.maximize_widely(self.data, rows[again], candidates, t[again])
            found.improve(again, wide)
        self.adopt(rows, found)
        self._last = (t.copy(), rows.copy(), found)
        return found

    def adopt(self, rows: Array, found: Optimum) -> bool:
        """Refit wherever a constrained fit has beaten the full one; say if any had."""
        higher = np.flatnonzero(
            is_answer(found.status) & (found.value > self.fit.value[rows] + 1e-5)
        )
        if not len(higher):
            return False
        higher = higher[np.argsort(found.value[higher])]
        refit = self.problem.maximize(self.data, rows[higher], found.z[higher])
        self.fit[rows[higher]] = refit
        self.__dict__.pop("_local", None)
        return True

    def hold(self, t: Array, rows: Array) -> Array:
        """Bring t within reach, and no further out than an estimate at an end has got."""
        low, high = self.reach
        centre, peak = self.centre[rows], self.peak[rows]
        low = np.where(peak == -np.inf, centre, low[rows])
        high = np.where(peak == np.inf, centre, high[rows])
        far = np.isfinite(t) & ((t < low) & (peak > -np.inf) | (t > high) & (peak < np.inf))
        return np.where(far, t, np.clip(t, low, high))

    def root(self, t: Array, rows: Array, found: Optimum | None = None) -> Array:
        """The signed root of the deviance, increasing in t; NaN where a fit failed."""
        t = self.hold(t, rows)
        found = self.at(t, rows) if found is None else found
        with np.errstate(invalid="ignore"):
            deviance = np.maximum(2 * (self.fit.value[rows] - found.value), 0)
        at_limit = np.isinf(self.peak[rows]) & (t == self.centre[rows])
        root = np.sign(t - self.peak[rows]) * np.sqrt(np.where(at_limit, 0.0, deviance))
        usable = is_answer(self.fit.status[rows]) & (is_answer(found.status) | at_limit)
        # Where no start has any likelihood, the data rule this value of the focus out.
        impossible = np.isneginf(found.value) & (self.problem.focus.plane is not None)
        return np.where(usable | impossible & is_answer(self.fit.status[rows]), root, np.nan)
