"""The deviance of a discrete parameter for many data sets, without fitting every value."""

import itertools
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
            origins = self.inside(own.z), self.inside(middle.z)
            top = self._climb(data, np.maximum(top, heights(middle)), origins, goal, caution)
        with np.errstate(invalid="ignore"):
            return np.asarray(2 * (top - base))

    def _climb(
        self, data: Data, top: Array, origins: Any, goal: Array | None, caution: Any
    ) -> Array:
        (value, gain, step), other = (self._forecast(data, z) for z in origins)
        # The shorter step is the better forecast.
        is_nearer = other[1] < gain
        top = np.maximum(top, np.maximum(value, other[0]).max(axis=1))
        value, gain = np.where(is_nearer, other[0], value), np.minimum(gain, other[1])
        hopes, rows = value + gain + np.minimum(caution[0] * gain, caution[1]), np.arange(len(top))
        for attempt in itertools.count():
            # Rows that stay open have flat profiles, so each round takes more of their values.
            best = _leaders(hopes[rows], 1 + attempt // 2)
            owners, best = np.repeat(rows, best.shape[1]), best.ravel()
            hope = hopes[owners, best]
            is_open = hope > top[owners] + 1e-4
            if goal is not None:
                is_open &= (hope >= goal[owners]) & (top[owners] < goal[owners])
            owners, best = owners[is_open], best[is_open]
            if not len(rows := np.unique(owners)):
                break
            first, second = (
                z[owners] + s[owners, :, best]
                for z, s in zip(origins, (step, other[2]), strict=True)
            )
            found = self.fit(
                data, owners, best, np.where(is_nearer[owners, best, None], second, first)
            )
            with np.errstate(invalid="ignore"):
                np.maximum.at(top, owners, heights(found))
            hopes[owners, best] = -np.inf
        return top

    def _forecast(self, data: Data, z: Array) -> tuple[Array, Array, Array]:
        (scan, cost), frame = self._scan, self.problem.frame
        shared = scan, frame, frame.longest_step / 2
        value, gain, step = map_rows(_newton, shared, (z, data), cost * frame.size**2)
        return value, gain, step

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


def _leaders(values: Array, count: int) -> Array:
    """The places of each row's ``count`` largest values."""
    return values.argmax(axis=1)[:, None] if count == 1 else np.argsort(-values)[:, :count]


def _newton(scan: Function, frame: Frame, longest: Tensor, z: Tensor, data: Any) -> Any:
    """The log-likelihood at z, a Newton step's gain, and the step; the values' axis is last."""

    def value(z: Tensor) -> Any:
        return (scan(frame.theta(z), data),) * 2

    def slope(z: Tensor) -> Any:
        gradient, found = jax.jacfwd(value, has_aux=True)(z)
        return gradient, (found, gradient)

    bend, (found, gradient) = jax.jacfwd(slope, has_aux=True)(z)
    gradient, size = jnp.nan_to_num(gradient.T), len(z)
    curvature = jnp.nan_to_num(-bend.T) + 1e-9 * jnp.eye(size)[..., None]
    step = _solve(curvature, gradient)
    # Where the surface is not concave, each coordinate's own step is the safer guide.
    step = jnp.where(jnp.isnan(step.sum(0)), gradient / jnp.abs(jnp.diagonal(curvature).T), step)
    excess = jnp.maximum(jnp.abs(step) / longest[:, None], 1).max(0)
    return jnp.where(jnp.isnan(found), -jnp.inf, found), (step * gradient).sum(0) / 2, step / excess


def _solve(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Gauss-Jordan elimination, with the batch last; NaN unless positive definite."""
    size = len(vectors)

    def eliminate(j: Tensor, both: Tensor) -> Tensor:
        row = both[j] / jnp.where(both[j, j] > 0, both[j, j], jnp.nan)
        return jnp.where(jnp.arange(size)[:, None, None] == j, row, both - both[:, j, None] * row)

    both = jnp.concatenate([matrices, vectors[:, None]], axis=1)
    return jax.lax.fori_loop(0, size, eliminate, both, unroll=size <= 6)[:, -1]


def _scan_each(loglik: Function, values: Tensor, theta: Any, data: Any) -> Tensor:
    return jax.vmap(lambda value: loglik(theta, (*data, value)))(values)


def _flat(slot: Slot, densities: Function, theta: Any, data: Any) -> Tensor:
    parts = densities(slot.filled(theta, data[-1]), data[:-1])
    return jnp.concatenate([jnp.ravel(part) for part in parts])


def _scan_two(flat: Function, values: Tensor, turns: Tensor, theta: Any, data: Any) -> Tensor:
    """Where observation i has one density before value ``turns[i]`` and another from then on."""
    before, after = (flat(theta, (*data, values[end])) for end in (0, -1))
    if len(values) <= 200:
        # Up to here, one matrix product is quicker than a running sum.
        return before.sum() + (after - before) @ (turns[:, None] <= jnp.arange(len(values)))
    return before.sum() + jnp.cumsum(jax.ops.segment_sum(after - before, turns, len(values)))
