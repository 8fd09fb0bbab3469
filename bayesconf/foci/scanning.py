"""The profile likelihood over the values of a discrete parameter, for many data sets at once."""

from functools import cached_property
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.bridge.discrete import DiscreteGraph
from bayesconf.bridge.observations import Observations
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError
from bayesconf.foci.held import Held, Slot
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.geometry import survey
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.results.status import Status, is_answer

#: After the knots, this many rounds each fit the two most promising values.
_ROUNDS = 2
#: The mean shortfall in the maximised log-likelihood that screening may have.
_SHORTFALL = 0.01


class Scanner:
    """Fits with the discrete parameter held. Its values are known by their index k.

    Attributes
    ----------
    example
        The data set, a batch of one, on which it was prepared.
    """

    def __init__(self, graph: DiscreteGraph, example: Data) -> None:
        self.graph, self.example, self.values = graph, example, graph.candidates
        self.count, self.name = len(self.values), graph.space.names[graph.position]
        self.held, self.problem = self._survey()
        steps = np.append(2 ** np.arange(int(np.log2(self.count))) - 1, self.count // 2)
        self._knots = np.unique(np.append(steps, self.count - 1 - steps))

    def _survey(self) -> tuple[Held, Problem]:
        """Survey at the middle value, unless the data rule it out or it leaves a parameter idle."""
        found, fault = [], None
        for value in self.values[[self.count // 2, -1, 0]]:
            held = Held(self.graph, int(value))
            model, data = cast(Model, held), (*self.example, value[None])
            try:
                found.append((held, Problem(model, survey(model, data, held.initial))))
            except InputError as error:
                fault = fault or error
                continue
            if found[-1][1].geometry.redundancy is None:
                return found[-1]
        if not found:
            raise cast(InputError, fault)
        return found[0][0], found[0][1].complete

    def paired(self, data: Data, rows: Array, k: Array) -> Data:
        """Data set ``rows[i]`` with the value ``k[i]``, as data of the held model."""
        return (*kernels.take(data, rows), self.values[k])

    def fit(self, data: Data, rows: Array, k: Array, start: Array | None = None) -> Optimum:
        return self.fit_values(data, rows, self.values[k], start)

    def fit_values(self, data: Data, rows: Array, values: Array, start: Array | None) -> Optimum:
        found, size = Optimum.empty(len(rows), self.problem.frame.size), self.problem.frame.size
        pieces = 1 + len(rows) * (self.graph.size + 8 * size**2) // 2**21
        for part in filter(len, np.array_split(np.arange(len(rows)), pieces)):
            begin = None if start is None else self.inside(start[part])
            held = (*kernels.take(data, rows[part]), values[part])
            found[part] = Profile(self.problem, held, begin).fit
        return found

    def inside(self, z: Array) -> Array:
        """Starts, drawn back from any edge, where the surface has no slope."""
        return np.where(np.abs(z) < np.minimum(2 * self.problem.frame.longest_step, 1e6), z, 0.0)

    def every(self, data: Data) -> Optimum:
        """Each data set's fits at all the values, one data set after another."""
        return self.fit(data, *np.divmod(np.arange(len(data[0]) * self.count), self.count))

    def observed(self, data: Data) -> Optimum:
        """The fits of one data set, all of which must succeed."""
        fits, zeros = self.every(data), np.zeros(self.count, dtype=int)
        # Far from where it was surveyed, a curved model may have better maxima.
        leaders = np.argsort(-fits.merit)[:3]
        paired = self.paired(data, zeros, np.arange(self.count))
        fits.improve(leaders, self.problem.maximize_widely(paired, leaders, self.problem.spares))
        best = np.tile(fits.z[fits.merit.argmax()], (self.count, 1))
        fits.improve(np.arange(self.count), self.fit(data, zeros, np.arange(self.count), best))
        if len(poles := np.flatnonzero(fits.status == Status.UNBOUNDED)):
            raise NotApplicableError(
                f"With {self.name!r} at {_listed(self.values[poles])} the likelihood grows without "
                "limit, as when a segment of one observation has its own spread. Narrow the range "
                f"of {self.name!r} so that each side keeps a few observations."
            )
        if len(lost := np.flatnonzero(np.isnan(heights(fits)))):
            raise ConvergenceError(
                f"No start led to a maximum with {self.name!r} at {_listed(self.values[lost])}. "
                "Narrow its range so that each side keeps a few observations, or give initval=."
            )
        return fits

    def is_idle(self, values: Array) -> Array:
        """At which of these values some parameter does not affect the data."""
        frame, found = self.problem.frame, []
        z = 0.1 * np.random.default_rng(0).standard_normal((1, frame.size))
        for value in values:
            data = (*self.example, np.array([value]))
            slopes = kernels.jacobians(self.held.predictors, frame, z, data, cost=self.graph.size)
            lengths = np.linalg.norm(matrix := np.nan_to_num(slopes[1][0]), axis=0)
            rank = np.linalg.matrix_rank(matrix / np.where(lengths > 0, lengths, 1), tol=1e-10)
            found.append(rank < frame.size)
        return np.array(found, dtype=bool)

    def simulate(self, z: Array, value: int, count: int, rng: np.random.Generator) -> Data:
        theta = self.held.slot.filled(self.problem.frame.theta(z, np), np.array(value))
        return self.graph.simulate(theta, count, rng)

    def top(self, data: Data, start: Array) -> Array:
        """Each data set's highest log-likelihood over all the values; NaN if a fit failed."""
        return self._screened(data, start) if self._screens else self._exhaustive(data)

    def _exhaustive(self, data: Data) -> Array:
        return np.asarray(heights(self.every(data)).reshape(-1, self.count).max(axis=1))

    def _screened(self, data: Data, start: Array) -> Array:
        """Fit a few values. Their estimates bound the profile elsewhere, and show where to look."""
        each, (scan, cost) = np.arange(len(start)), self._scan
        bounds, top = np.full((len(each), self.count), -np.inf), np.full(len(each), -np.inf)
        chosen = np.tile(self._knots, (len(each), 1))
        is_fitted = np.zeros(bounds.shape, dtype=bool)
        for stage in range(_ROUNDS + 1):
            rows = np.repeat(each, chosen.shape[1])
            found = self.fit(data, rows, chosen.ravel(), start[rows])
            top = np.maximum(top, heights(found).reshape(chosen.shape).max(axis=1))
            if stage == _ROUNDS:
                break
            z = np.nan_to_num(found.z).reshape(*chosen.shape, -1)
            shared, work = (scan, self.problem.frame), cost * chosen.shape[1]
            bounds = np.fmax(bounds, map_rows(_bounds, shared, (z, data), work))
            is_fitted[each[:, None], chosen] = True
            chosen = np.argpartition(np.where(is_fitted, np.inf, -bounds), 2)[:, :2]
        return top

    @cached_property
    def _screens(self) -> bool:
        """Whether screening saves work, and finds the maxima of trial data sets."""
        if self.count < 1.5 * (len(self._knots) + 2 * _ROUNDS):
            return False
        fits, rng = self.every(self.example), np.random.default_rng(0)
        usable = np.flatnonzero(is_answer(fits.status))
        count = int(np.clip(2**21 // (self.count * self.graph.size), 2, 32))
        # The worst fit makes data with hardly any change, whose maxima are hardest to find.
        for k in usable[np.argsort(fits.value[usable])[[0, -1]]] if len(usable) else ():
            data = self.simulate(fits.z[k], self.values[k], count, rng)
            gaps = self._exhaustive(data) - self._screened(data, np.tile(fits.z[k], (count, 1)))
            if np.nan_to_num(gaps).mean() > _SHORTFALL:
                return False
        return True

    @property
    def microseconds(self) -> float:
        """The rough cost of one `top`: a formula, so that choices are repeatable."""
        problem = self.problem
        fit = (4 + 0.04 * self.graph.cost * problem.frame.size) * (1 + 8 * problem.is_rugged)
        if not self._screens:
            return fit * self.count
        return (len(self._knots) + 2 * _ROUNDS) * (fit + 0.003 * self._scan[1])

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


def heights(fits: Optimum) -> Array:
    """The maxima: minus infinity where the data are impossible, NaN where the search failed."""
    return np.where(is_answer(fits.status) | np.isneginf(fits.value), fits.value, np.nan)


def _listed(values: Array) -> str:
    return ", ".join(map(str, values[:5])) + ", ..." * (len(values) > 5)


def _bounds(scan: Function, frame: Frame, points: Tensor, data: Any) -> Tensor:
    return jnp.nanmax(jax.vmap(lambda z: scan(frame.theta(z), data))(points), axis=0)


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
