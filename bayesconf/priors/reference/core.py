"""The coordinates that do not factorise, with the removed ones eliminated and held at the anchor.

With J their information and s the standard error of the focus, the prior on them is
sqrt(det J) s g(t): Jeffreys's on each level set of the focus, times a function of the level.
"""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.interpolate import CubicSpline

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood import kernels
from bayesconf.likelihood.focus import Focus
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.geometry import whiten
from bayesconf.likelihood.linalg import cholesky, diagonals, dot, solve_cholesky
from bayesconf.likelihood.model import Expectation
from bayesconf.priors.chart import TOLERANCE, Chart, corners, is_additive
from bayesconf.priors.pivots import log_pivots, of_information
from bayesconf.priors.reference.table import Table, spaced, tabulate
from bayesconf.results.scale import Scale


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Terms:
    """The core's part of the log prior, as a traceable function of u."""

    diagonal: Function
    focus: Function
    #: Its first axes are the removed coordinates, in the order of their removal.
    frame: Frame
    #: Takes u - anchor to z, and holds the removed coordinates at the anchor.
    projection: Array
    #: How the log volume, log s and the removed factors follow the removed coordinates' pivots.
    drift: Array
    #: The slopes of the removed factors that are measured from where their coordinates are held.
    tilt: Array
    scale: Scale = field(metadata={"static": True})

    def __call__(self, u: Tensor) -> Tensor:
        """log(sqrt(det J) s), log s, a term for the removed factors, and the removed pivots."""
        z = self.projection @ (u - self.frame.origin)
        return self._given(z, kernels.traced_information(self.diagonal, self.frame, z))

    def at_rows(self, u: Array, expectation: Expectation) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            z = (u - self.frame.origin) @ self.projection.T
        return of_information(Partial(Terms._given, self), expectation, self.frame, z)

    def _given(self, z: Tensor, information: Tensor) -> Tensor:
        removed = self.drift.shape[1]
        slope = jax.grad(lambda z: self.scale.to_line(self.focus(self.frame.theta(z)), jnp))(z)
        # log s is averaged over whole level sets, so it must keep several digits.
        logs, variance = log_pivots(information, slope, 1e-11)
        log_s = 0.5 * jnp.log(variance)
        values = jnp.stack([0.5 * logs[removed:].sum() + log_s, log_s, -self.tilt @ z])
        values = values + (self.drift * jnp.where(self.drift == 0, 0.0, logs[:removed])).sum(1)
        values = jnp.where(jnp.isneginf(logs).any(), jnp.array([-jnp.inf, 0.0, 0.0]), values)
        return jnp.concatenate([values, logs[:removed]])


class Core:
    def __init__(self, chart: Chart, removed: list[int]) -> None:
        self.chart, self.removed, model = chart, removed, chart.problem.model
        self.axes = np.setdiff1d(np.arange(len(chart.anchor)), removed)
        self._own = slice(len(removed), None)
        order = np.concatenate([removed, self.axes]).astype(int)
        frame = chart.frame
        if removed:
            frame = Frame(model.space, chart.anchor, np.diag(chart.steps)[:, order], order)
            information = kernels.information(chart.expectation, frame, np.zeros((1, len(order))))[
                0
            ]
            apart = np.arange(len(order)) < len(removed)
            information[apart[:, None] | apart] *= np.eye(len(order))[apart[:, None] | apart]
            frame = whiten(frame, np.zeros(len(order)), information)
        self.frame = replace(frame, origin=chart.anchor)
        self.focus = Focus.of(model, self.frame, chart.focus.scale)
        projection = np.linalg.inv(self.frame.basis)
        projection[: len(removed)] = 0.0
        drift = np.zeros((3, len(removed)))
        assert chart.expectation.diagonal is not None
        self.terms = Terms(
            chart.expectation.diagonal,
            model.focus,
            self.frame,
            projection,
            drift,
            np.zeros(len(order)),
            self.focus.scale,
        )
        self.cost = (chart.expectation.diagonal_cost + len(order)) * len(order)

    def evaluate(self, u: Array) -> Array:
        return self.terms.at_rows(u, self.chart.expectation)

    def _geometry(self, z: Array) -> tuple[Array, Array, Array]:
        """log sqrt(det J), log s and the natural gradient of the focus."""
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            factors = cholesky(kernels.information(self.chart.expectation, self.frame, z))
            slope = self.focus.gradient(z)[1]
            natural = solve_cholesky(factors, slope)
            logs, drift = np.log(diagonals(factors)), self.terms.drift
            both, own = 2 * drift[:2] @ logs[:, : len(self.removed)].T
            volume, log_s = logs[:, self._own].sum(axis=1), 0.5 * np.log(dot(natural, slope))
            return (
                volume + both - own,
                log_s + own,
                natural[:, self._own] * np.exp(2 * own)[:, None],
            )

    def separates(self) -> bool:
        """Whether the removed coordinates change J and s only by factors of their own."""
        if not self.removed:
            return True
        grid = corners(self.chart.anchor, self.chart.points, np.array(self.removed))
        volume, log_s, _ = self._geometry(self.frame.coordinates(np.concatenate(grid)))
        return is_additive(volume.reshape(4, -1)) and is_additive(log_s.reshape(4, -1))

    def orthogonalise(self, slopes: Array) -> None:
        """Hold each removed scale where its information is the anchor's.

        A Poisson intercept, for one, then stands for the expected total. Its level sets have
        finite volume, and the prior does not depend on how the covariates are centred.
        """
        drift = np.zeros_like(self.terms.drift)
        for position, j in enumerate(self.removed):
            u = self.chart.anchor + np.outer([0, 1, 2], np.eye(len(slopes))[j] * self.chart.steps)
            volume, log_s, _ = self._geometry(self.frame.coordinates(u))
            rates = np.diff([volume + log_s, log_s]) / self.chart.steps[j]
            if slopes[j] and (np.ptp(rates, axis=1) * self.chart.steps[j] < TOLERANCE).all():
                drift[:, position] = -np.append(rates[:, 0], -slopes[j]) / (2 * slopes[j])
        # It no longer matters where they are held, so they keep to the ridge, far from overflow.
        held, basis = np.flatnonzero(drift.any(axis=0)), self.frame.basis.copy()
        origin = np.zeros((1, self.frame.size))
        information = kernels.information(self.chart.expectation, self.frame, origin)[0]
        ridge = -np.linalg.solve(information[np.ix_(held, held)], information[held, self._own])
        shear = basis[:, held] @ ridge
        basis[:, self._own] += shear
        tilt = np.concatenate([np.zeros(len(self.removed)), slopes @ shear])
        self.frame = replace(self.frame, basis=basis)
        self.focus = replace(self.focus, frame=self.frame)
        self.terms = replace(self.terms, frame=self.frame, drift=drift, tilt=tilt)

    def _divergences(self, z: Array) -> tuple[Array, Array]:
        """R, which is -g'/g for a matching prior, and B, the rate of log s across the levels."""
        count, size = z.shape
        slope = self.focus.gradient(z)[1]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            scale = np.abs(np.linalg.inv(self.frame.basis)) @ self.chart.steps
            scale = np.minimum(scale, self.frame.longest_step / 3)[self._own]
            level = self.chart.unit + self.focus.scale.is_linear * np.abs(self.focus.line(z))
            step = 2e-4 * np.minimum(scale, (level / np.linalg.norm(slope, axis=1))[:, None])
            offsets = np.eye(size)[self._own] * step[:, :, None]
            points = z[:, None] + np.concatenate([offsets[:, :1] * 0, offsets, -offsets], axis=1)
            found = self._geometry(points.reshape(-1, size))
            volume, log_s, natural = (x.reshape(count, -1, *x.shape[1:]) for x in found)
            field = natural * np.exp(volume - volume[:, :1])[..., None]
            ahead, behind = np.split(field[:, 1:], 2, axis=1)
            divergence = (diagonals(ahead - behind) / (2 * step)).sum(axis=1)
            rise = np.subtract(*np.split(log_s[:, 1:], 2, axis=1)) / (2 * step)
            variance = np.exp(2 * log_s[:, 0])
            return divergence / variance, dot(rise, natural[:, 0]) / variance

    def transported_rate(self, u: Array, weights: Array) -> float:
        """-g'/g for a weighted region of a level set that moves along the natural gradient."""
        z = (u - self.chart.anchor) @ self.terms.projection.T
        (r, b), log_s = self._divergences(z), self._geometry(z)[1]
        known = np.isfinite(r + b + log_s)
        if weights[known].sum() < 0.9 * weights.sum():
            return np.nan
        weights, log_s = weights[known] / weights[known].sum(), log_s[known]
        return float(weights @ (r[known] + (r - b)[known] * (log_s - weights @ log_s)))

    def matching(self) -> tuple[Table | None, bool]:
        """log g for a matching prior if R depends on the level alone; and whether B does too."""
        chart, origin = self.chart, np.zeros((1, self.frame.size))
        z = (chart.points - chart.anchor) @ self.terms.projection.T
        path = self.focus.retract(np.repeat(origin, len(z), axis=0), self.focus.line(z))
        both = np.stack(self._divergences(np.concatenate([z, path]))).reshape(2, 2, -1) * chart.unit
        with np.errstate(invalid="ignore"):
            misfit = np.abs(both[:, 0] - both[:, 1]) / (1 + np.abs(both[:, 0]))
        known = np.isfinite(misfit).all(axis=0)
        if known.mean() < 0.5 or misfit[0, known].max() > TOLERANCE:
            return None, False

        def rate(t: Array) -> Array:
            points = self.focus.retract(np.repeat(origin, len(t), axis=0), t)
            parts = np.array_split(points, 1 + len(t) * self.frame.size**3 // 2**22)
            return np.concatenate([self._divergences(part)[0] for part in parts])

        centre, is_linear = float(self.focus.line(origin)[0]), self.focus.scale.is_linear
        grid = spaced(centre, chart.unit, 1e3, 49) if is_linear else spaced(centre, 4, 2.5, 21)
        far = (30 if is_linear else 4) * chart.unit
        allowed = 1e-6 * (1 + np.abs(both[0, 0, known]).max()) / chart.unit
        t, rates = tabulate(rate, grid, lambda t: allowed * (1 + ((t - centre) / far) ** 6), 330)
        if len(t) < 4:
            return None, False
        fine = np.interp(np.arange(3 * len(t) - 2) / 3, np.arange(len(t)), t)
        table = Table.of(fine, -CubicSpline(t, rates).antiderivative()(fine))
        return table, bool(misfit[1, known].max() <= TOLERANCE)
