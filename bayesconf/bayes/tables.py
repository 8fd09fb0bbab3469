"""The distributions of the focus for many data sets, as tables or as weighted draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.likelihood.linalg import dot
from bayesconf.results.scale import Scale

#: The bins of a table: a power of two, for bisection.
BINS = 512


@dataclass(frozen=True)
class Table:
    """Distribution functions of the focus on one grid."""

    edges: Array
    #: The mass up to each edge, not yet normalised, and the column of each data set in it.
    masses: Array
    columns: Array

    def at(self, t: Array, rows: Array) -> Array:
        place, columns = np.interp(t, self.edges, np.arange(len(self.edges))), self.columns[rows]
        left = np.minimum(place.astype(int), len(self.edges) - 2)
        low, high = self.masses[left, columns], self.masses[left + 1, columns]
        return np.asarray((low + (place - left) * (high - low)) / self.masses[-1, columns])

    def inverse(self, shares: Array, rows: Array) -> Array:
        columns = self.columns[rows, None]
        wanted, left = shares * self.masses[-1, columns], np.zeros(shares.shape, dtype=int)
        for step in BINS >> np.arange(1, BINS.bit_length()):
            left += step * (self.masses[left + step, columns] < wanted)
        low, high = self.masses[left, columns], self.masses[left + 1, columns]
        place = left + (wanted - low) / np.maximum(high - low, 1e-38)
        return np.asarray(np.interp(place, np.arange(len(self.edges)), self.edges))


@dataclass(frozen=True)
class _Draws:
    """Weighted draws of the focus, with a row for each data set."""

    t: Array
    weights: Array

    def at(self, t: Array, rows: Array) -> Array:
        return dot(self.weights[rows], self.t[rows] <= t[:, None])

    def inverse(self, shares: Array, rows: Array) -> Array:
        t = self.t[rows]
        order = np.argsort(t, axis=1)
        reached = np.take_along_axis(self.weights[rows], order, axis=1).cumsum(axis=1)
        ranks = (reached[:, None, :-1] < shares[..., None]).sum(axis=2)
        return np.take_along_axis(t, np.take_along_axis(order, ranks, axis=1), axis=1)


class Marginals:
    """The distributions of the focus for the data sets of a sample, gathered in groups."""

    def __init__(self, count: int, scale: Scale) -> None:
        self._scale = scale
        self._groups: list[_Draws | Table] = []
        self._group, self._place = np.full(count, -1), np.zeros(count, dtype=int)

    def add(self, rows: Array, t: Array, weights: Array, z: Array | None = None) -> None:
        self.include(rows, _Draws(t, weights))

    def include(self, rows: Array, group: _Draws | Table) -> None:
        self._group[rows], self._place[rows] = len(self._groups), np.arange(len(rows))
        self._groups.append(group)

    @property
    def missing(self) -> Array:
        return np.flatnonzero(self._group < 0)

    def _each(self, rows: Array) -> Iterator[tuple[Array, _Draws | Table, Array]]:
        for group in np.unique(self._group[rows][self._group[rows] >= 0]):
            members = np.flatnonzero(self._group[rows] == group)
            yield members, self._groups[group], self._place[rows[members]]

    def score(self, psi: Array, rows: Array) -> Array:
        z, line = np.full(len(rows), np.nan), self._scale.to_line(psi)
        for members, group, places in self._each(rows):
            z[members] = ndtri(np.clip(group.at(line[members], places), 0, 1))
        return z

    def quantile(self, score: Array, rows: Array) -> Array:
        """For scores of shape (rows, levels)."""
        line = np.full(score.shape, np.nan)
        for members, group, places in self._each(rows):
            line[members] = group.inverse(ndtr(score[members]), places)
        return np.asarray(self._scale.from_line(line))
