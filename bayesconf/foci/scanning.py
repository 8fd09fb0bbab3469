"""Fits with a discrete parameter held at each of its values."""

from typing import cast

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.bridge.discrete import DiscreteGraph
from bayesconf.errors import ConvergenceError, InputError, NotApplicableError
from bayesconf.foci.held import Held
from bayesconf.likelihood import kernels
from bayesconf.likelihood.geometry import survey
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.results.status import Status, is_answer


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


def heights(fits: Optimum) -> Array:
    """The maxima: minus infinity where the data are impossible, NaN where the search failed."""
    return np.where(is_answer(fits.status) | np.isneginf(fits.value), fits.value, np.nan)


def _listed(values: Array) -> str:
    return ", ".join(map(str, values[:5])) + ", ..." * (len(values) > 5)


def places(labels: Array, psi: Array) -> tuple[Array, Array]:
    """The index of each value of the focus, and whether it is one of the labels at all."""
    k = np.abs(labels - psi[:, None]).argmin(axis=1)
    return k, np.isclose(labels[k], psi, rtol=1e-12, atol=1e-12)
