"""The deviance of a discrete parameter for many data sets, without fitting every value."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.bridge.observations import Observations
from bayesconf.errors import NotApplicableError
from bayesconf.foci.held import Slot
from bayesconf.foci.scanning import Scanner, heights
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import cholesky, diagonals, dot, solve_cholesky
from bayesconf.results.status import is_answer

#: How far a Newton step's forecast of a gain may fall short: a share of it, and at most so much.
_CAUTIONS = ((0.5, 2.0), (2.0, 6.0), (6.0, 30.0))
#: The mean shortfall in the deviance that screening may have.
_SHORTFALL = 0.02


class Screener(Scanner):
    """One Newton step forecasts the profile at every value; only those that could win are fitted.

    How cautious to be is settled on trial data sets, against fits at all the values.
    """

    def deviances(self, data: Data, values: Array, z: Array, enough: Array | None = None) -> Array:
        """The deviance of each data set at its own value, searched from z; NaN if a fit failed.

        With ``enough``, it is right only as to which side of that it lies on.
        """
        return self._deviances(data, values, z, enough, self._caution)

    def _deviances(self, data: Data, values: Array, z: Array, enough: Any, caution: Any) -> Array:
        rows = np.arange(len(z))
        own = self.fit_values(data, rows, values, z)
        top = base = heights(own)
        if caution is None:
            top = np.maximum(top, heights(self.every(data)).reshape(-1, self.count).max(axis=1))
        else:
            middle = self.fit_values(data, rows, np.full(len(z), self.held.value), z)
            goal = None if enough is None else base + enough / 2
            top = self._climb(
                data, np.maximum(top, heights(middle)), (own.z, middle.z), goal, caution
            )
        with np.errstate(invalid="ignore"):
            return np.asarray(2 * (top - base))

    def _climb(
        self, data: Data, top: Array, origins: Any, goal: Array | None, caution: Any
    ) -> Array:
        (value, gain, starts), other = (self._forecast(data, self.inside(z)) for z in origins)
        # The shorter step is the better forecast.
        is_nearer = other[1] < gain
        top = np.maximum(top, np.maximum(value, other[0]).max(axis=1))
        value[is_nearer], gain[is_nearer], starts[is_nearer] = (x[is_nearer] for x in other)
        hopes, rows = value + gain + np.minimum(caution[0] * gain, caution[1]), np.arange(len(top))
        while True:
            best = hopes[rows].argmax(axis=1)
            hope = hopes[rows, best]
            is_open = hope > top[rows] + 1e-4
            if goal is not None:
                is_open &= (hope >= goal[rows]) & (top[rows] < goal[rows])
            rows, best = rows[is_open], best[is_open]
            if not len(rows):
                return top
            found = self.fit(data, rows, best, starts[rows, best])
            top[rows], hopes[rows, best] = np.maximum(top[rows], heights(found)), -np.inf

    def _forecast(self, data: Data, z: Array) -> tuple[Array, Array, Array]:
        """At each value: the log-likelihood at z, the gain of a Newton step, and its end."""
        (scan, cost), frame = self._scan, self.problem.frame
        value, slope, bend = map_rows(_expansion, (scan, frame), (z, data), cost * frame.size**2)
        slope = np.nan_to_num(slope).reshape(-1, frame.size)
        curvature = np.nan_to_num(-bend).reshape(-1, frame.size, frame.size) + 1e-9 * np.eye(
            frame.size
        )
        step = solve_cholesky(cholesky(curvature), slope)
        # Where the surface is not concave, each coordinate's own step is the safer guide.
        plain = slope / np.abs(diagonals(curvature))
        gain, least = dot(step, slope) / 2, dot(plain, slope) / 2
        step = np.where(np.isnan(gain)[:, None], plain, step)
        gain = np.where(np.isnan(gain), least, gain).reshape(value.shape)
        step /= np.maximum(np.abs(step) / (frame.longest_step / 2), 1).max(axis=1, keepdims=True)
        value = np.where(np.isnan(value), -np.inf, value)
        return value, gain, z[:, None] + step.reshape(*value.shape, -1)

    @cached_property
    def _caution(self) -> tuple[float, float] | None:
        """None if no screening finds the maxima of the trial data sets."""
        if self.count < 8 or self.problem.is_rugged or self.graph.kink:
            return None
        fits, rng = self.every(self.example), np.random.default_rng(0)
        usable = np.flatnonzero(is_answer(fits.status))
        count = int(np.clip(2**21 // (self.count * self.graph.size), 2, 48))
        # The worst fit makes data with hardly any change, whose maxima are hardest to find.
        k = usable[np.argsort(fits.value[usable])[[0, len(usable) // 2, -1]]] if len(usable) else ()
        trials = []
        for each in k:
            data = self.simulate(fits.z[each], self.values[each], count, rng)
            given = data, np.full(count, self.values[each]), np.tile(fits.z[each], (count, 1)), None
            trials.append((given, self._deviances(*given, None)))
        for caution in _CAUTIONS if trials else ():
            gaps = [
                np.nan_to_num(exact - self._deviances(*given, caution)) for given, exact in trials
            ]
            if np.mean(gaps, axis=1).max() < _SHORTFALL:
                return caution
        return None

    @property
    def microseconds(self) -> float:
        """The rough cost of one deviance: a formula, so that choices are repeatable."""
        size = self.problem.frame.size
        fit = (6 + 0.08 * self.graph.cost * size) * (1 + 8 * self.problem.is_rugged)
        if self._caution is None:
            return fit * self.count
        return 4 * fit + (0.01 * self._scan[1] + 0.1 * self.count) * size**2

    @cached_property
    def _scan(self) -> tuple[Function, int]:
        """``scan(theta, data)``, the log-likelihood at every value, and its cost."""
        each = Partial(_scan_each, self.held.loglik, self.values)
        slow = each, self.count * self.graph.cost
        try:
            densities = Observations(self.graph, "").log_densities
        except NotApplicableError:
            return slow
        frame, flat = self.problem.frame, Partial(_flat, self.held.slot, densities)
        rng, zeros = np.random.default_rng(0), np.zeros(self.count, dtype=int)
        z = 0.3 * rng.standard_normal((2, frame.size))
        data = self.paired(self.example, zeros, np.arange(self.count))
        table = kernels.values(flat, frame, z[zeros], data, cost=self.graph.cost)
        quick = Partial(_scan_two, flat, self.values, (table != table[0]).argmax(axis=0))
        first, second = (
            kernels.values(f, frame, z[1:], self.example, cost=slow[1]) for f in (each, quick)
        )
        agree = np.isfinite(first).all() and np.allclose(
            np.diff(first), np.diff(second), 1e-9, 1e-7
        )
        return (quick, 4 * self.graph.cost) if agree else slow


def _expansion(scan: Function, frame: Frame, z: Tensor, data: Any) -> Any:
    def value(z: Tensor) -> Any:
        return (scan(frame.theta(z), data),) * 2

    def slope(z: Tensor) -> Any:
        gradient, found = jax.jacfwd(value, has_aux=True)(z)
        return gradient, (found, gradient)

    bend, (found, gradient) = jax.jacfwd(slope, has_aux=True)(z)
    return found, gradient, bend


def _scan_each(loglik: Function, values: Tensor, theta: Any, data: Any) -> Tensor:
    return jax.vmap(lambda value: loglik(theta, (*data, value)))(values)


def _flat(slot: Slot, densities: Function, theta: Any, data: Any) -> Tensor:
    parts = densities(slot.filled(theta, data[-1]), data[:-1])
    return jnp.concatenate([jnp.ravel(part) for part in parts])


def _scan_two(flat: Function, values: Tensor, turns: Tensor, theta: Any, data: Any) -> Tensor:
    """Where observation i has one density before value ``turns[i]`` and another from then on."""
    before, after = (flat(theta, (*data, values[end])) for end in (0, -1))
    changes = jax.ops.segment_sum(after - before, turns, len(values))
    return before.sum() + jnp.cumsum(changes)
