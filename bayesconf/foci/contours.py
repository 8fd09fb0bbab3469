"""The profile deviance of two foci, and its table."""

import numpy as np
from scipy import ndimage

from bayesconf._types import Array, Data
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.fit import loglik_derivatives
from bayesconf.likelihood.focus import Focus
from bayesconf.likelihood.newton import Optimum, maximize
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.results.curve import Curve
from bayesconf.results.region import Chart
from bayesconf.results.status import is_answer

#: How much stiffer than the likelihood the penalty is that holds the foci.
_STIFFNESS = 1e3
#: The deviance at which a table stops following the likelihood outwards.
_FAR = 60.0
_RELEVANT = 13.8
_STEP = 0.16


def height(deviance: Array) -> Array:
    """What is tabulated: as smooth as the deviance near zero, and tame far out."""
    return np.asarray(np.log1p(deviance / 4))


class PairProfile:
    """Fits with both foci held, by an augmented Lagrangian. The foci are mapped to the line."""

    def __init__(self, problem: Problem, second: Focus) -> None:
        self.problem, self.foci = problem, (problem.focus, second)

    def line(self, z: Array) -> Array:
        return np.stack([focus.line(z) for focus in self.foci], axis=-1)

    def local(self, fit: Optimum) -> tuple[Array, Array]:
        """At each fit, the covariance of the foci and that of z with them."""
        normals = np.nan_to_num(np.stack([f.gradient(fit.z)[1] for f in self.foci], axis=-1))
        curvature = np.nan_to_num(fit.curvature) + 1e-3 * np.eye(fit.z.shape[1])
        toward = np.linalg.solve(curvature, normals)
        return normals.mT @ toward, toward

    def held(self, data: Data, owners: Array, near: Optimum, target: Array) -> Optimum:
        """Fit from ``near[i]``. The value is NaN on failure, and -inf for an impossible pair."""
        frame, (covariance, toward) = self.problem.frame, self.local(near)
        unit = np.sqrt(np.abs(np.einsum("bii->bi", covariance))) + 1e-300
        outer = unit[:, :, None] * unit[:, None, :]
        precision = np.linalg.pinv(covariance / outer, hermitian=True) / outer
        sharpness = np.abs(np.einsum("bii->bi", precision))
        move = (toward @ precision @ (target - self.line(near.z))[..., None])[..., 0]
        longest = np.minimum(frame.longest_step, 1e3 + np.abs(near.z))
        move = np.nan_to_num(move / np.maximum(np.abs(move) / longest, 1).max(1, keepdims=True))
        best, aim, stiffness = near[np.arange(len(owners))], target.copy(), _STIFFNESS * sharpness
        best.value[:], live = np.nan, np.arange(len(owners))

        def objective(z: Array, rows: Array) -> kernels.Derivatives:
            rows = live[rows]
            subset = kernels.take(data, owners[rows])
            value, gradient, hessian = loglik_derivatives(self.problem.model, frame, z, subset)
            for j, focus in enumerate(self.foci):
                t, normal, bend = focus.derivatives(z)
                miss, weight = t - aim[rows, j], stiffness[rows, j]
                value = value - weight * miss**2 / 2
                gradient = gradient - (weight * miss)[:, None] * normal
                second = normal[:, :, None] * normal[:, None, :]
                second = second if bend is None else second + miss[:, None, None] * bend
                hessian = hessian - weight[:, None, None] * second
            return value, gradient, hessian

        for attempt in range(8):
            start = best.z[live] + (move[live] if attempt == 0 else 0)
            found = maximize(objective, start, frame.longest_step, iterations=100)
            ok = is_answer(found.status)
            rows, t = live[ok], self.line(found.z[ok])
            pull, miss = stiffness[rows] * (t - aim[rows]), target[rows] - t
            best.z[rows] = found.z[ok]
            # The pull is the slope of the constrained maximum, so the last bit is extrapolated.
            penalty = (pull * (t - aim[rows])).sum(axis=1) / 2
            value = found.value[ok] + penalty + (pull * miss).sum(axis=1)
            is_close = (miss**2 * sharpness[rows]).sum(axis=1) < 1e-4
            is_hopeless = found.value[ok] + penalty < near.value[rows] - 1e4
            best.value[rows] = np.where(
                is_close, value, np.where(is_hopeless | (attempt == 7), -np.inf, np.nan)
            )
            stiffness[rows] *= 4
            aim[rows] = target[rows] - pull / stiffness[rows]
            live = live[np.isnan(best.value[live]) & (ok | (attempt == 0))]
            if not len(live):
                break
        return best

    def deviance(self, profile: Profile, target: Array) -> Array:
        """Each data set's deviance at its own pair."""
        fit, problem = profile.fit, self.problem
        found = self.held(profile.data, profile.rows, fit, target).value
        if len(
            again := np.flatnonzero(
                ~np.isfinite(found) | problem.is_rugged | fit.escape.any(axis=1)
            )
        ):
            home = fit[again]
            home.z[:], home.curvature[:] = problem.home, np.eye(problem.frame.size)
            found[again] = np.fmax(
                found[again], self.held(profile.data, again, home, target[again]).value
            )
        return np.where(is_answer(fit.status), 2 * np.maximum(fit.value - found, 0), np.nan)

    def table(self, profile: Profile) -> tuple[Chart, Array, float]:
        """Follow the first focus's profile, and from each fit go out along the second."""
        assert profile.anchors is not None
        covariance, scale = self.local(profile.fit)[0][0], self.foci[0].scale
        if not np.isfinite(profile.peak[0]) or self._is_running(profile.fit):
            raise NotApplicableError(
                "The estimate of one of the foci is on a bound or infinite, so their joint "
                "deviance has no regular law. Take one at a time, with method='simulated'."
            )
        if covariance[0, 1] ** 2 > (1 - 1e-9) * covariance[0, 0] * covariance[1, 1]:
            raise InputError("Each focus is a function of the other. Analyse either one alone.")
        scan = Curve.scan(
            lambda t: profile.root(t, np.zeros(len(t), dtype=int)), scale, profile.anchors[0]
        )
        # Further pieces, as a ratio has, count only if they enter below the 99.9% level.
        entered = scan.nodes[scan.scores**2 < _RELEVANT]
        pieces = [(a, b) for a, b in scan.within(6.0)[0] if ((a <= entered) & (entered <= b)).any()]
        ends = np.clip([pieces[0][0], pieces[-1][1]], *scan.nodes[[0, -1]])
        middle, unit = float(profile.centre[0]), float(profile.spread[0])
        low, high = np.clip(np.arcsinh((ends - middle) / unit), -9, 9).tolist()
        u = np.linspace(low, high, int((high - low) / (0.7 * _STEP)) + 2)
        t, zeros = middle + unit * np.sinh(u), np.zeros(len(u), dtype=int)
        ridge = profile.at(t, zeros)[np.arange(len(t))]
        if not is_answer(ridge.status).all():
            raise ConvergenceError(
                "The profile of the first focus failed. Try them in the other order."
            )
        normal = self.foci[0].gradient(ridge.z)[1]
        ridge.curvature += (normal[:, :, None] * normal[:, None, :]) * (1e6 / unit**2)
        spreads = np.sqrt(np.abs(self.local(ridge)[0][:, 1, 1]))
        spreads = np.exp(ndimage.gaussian_filter1d(np.log(spreads + 1e-300), 1.0, mode="nearest"))
        centres = self.foci[1].line(ridge.z)
        ridge.curvature[:] = profile.fit.curvature
        sides = [self._outwards(profile, ridge, t, centres, side * spreads) for side in (-1, 1)]
        v = _STEP * np.arange(1 - len(sides[0]), len(sides[1]))
        deviances = np.array([*sides[0][:0:-1], *sides[1]]).T
        if deviances.min() < -1e-2:
            raise ConvergenceError(
                "The likelihood has a higher maximum than was found. Give initval=."
            )
        chart = Chart((scale, self.foci[1].scale), middle, unit, u, v, centres, spreads)
        return chart, height(deviances), self._audit(profile, ridge, chart, deviances)

    def _audit(self, profile: Profile, ridge: Optimum, chart: Chart, deviances: Array) -> float:
        """The largest error in the table's level, against new fits in the middle of some cells."""
        cells = np.argwhere(deviances[:-1, :-1] < _RELEVANT)
        i, j = np.random.default_rng(0).permutation(cells)[:128].T
        middle = ((x[k] + x[k + 1]) / 2 for x, k in ((chart.u, i), (chart.v, j)))
        found = self.held(profile.data, 0 * i, ridge[i], np.stack(chart.line(*middle), axis=1))
        table = ndimage.map_coordinates(height(deviances), [i + 0.5, j + 0.5], mode="nearest")
        gaps = np.exp(found.value - profile.fit.value[0]) - np.exp(-2 * np.expm1(table))
        if (error := np.abs(gaps[np.isfinite(found.value)]).max(initial=0.0)) > 0.01:
            raise ConvergenceError(
                f"The joint deviance is too irregular to tabulate: levels err by {error:.2g}. It "
                "may have several modes or a singular point. Try the foci in the other order."
            )
        return float(error)

    def _is_running(self, fit: Optimum) -> bool:
        normal = self.foci[1].gradient(fit.z)[1]
        return bool(
            np.abs(normal @ fit.escape[0])
            > 1e-3 * np.linalg.norm(normal) * np.linalg.norm(fit.escape)
        )

    def _outwards(
        self, profile: Profile, ridge: Optimum, t: Array, centres: Array, spreads: Array
    ) -> list[Array]:
        top, last = profile.fit.value[0], ridge[np.arange(len(t))]
        columns, reach = [2 * (top - ridge.value)], self.foci[1].scale.reach(centres, abs(spreads))
        while (columns[-1] < _FAR).any() and len(columns) * _STEP < 9:
            rows, column = np.flatnonzero(columns[-1] < _FAR), 1.3 * columns[-1]
            second = np.clip(centres + spreads * np.sinh(len(columns) * _STEP), *reach)
            target = np.stack([t, second], axis=1)[rows]
            last[rows] = found = self.held(profile.data, 0 * rows, last[rows], target)
            if (np.isnan(found.value) & (columns[-1][rows] < 18)).any():
                raise ConvergenceError(
                    "No fit converged with both foci held at some values inside the region. The "
                    "likelihood or a focus may not be smooth there."
                )
            column[rows] = np.fmin(2 * (top - found.value), 2 * _FAR + 2 * columns[-1][rows])
            columns.append(column)
        return columns
