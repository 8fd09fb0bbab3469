"""The data sets of one scenario, and which of them need fitting."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.errors import InputError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Model
from bayesconf.study.enumeration import enumerate_outcomes, flatten, hashed
from bayesconf.study.sources import Source

_PILOT = 128


@dataclass(frozen=True)
class Batch:
    """Data sets, each with its true focus and a seed for whatever a procedure draws."""

    data: Data
    psi: Array
    seeds: Array

    def __getitem__(self, rows: slice | Array) -> "Batch":
        return Batch(kernels.take(self.data, rows), self.psi[rows], self.seeds[rows])


class Replicates:
    """Replicate i is the same whatever the procedures, the blocks, the workers or the count.

    Data come in streams of a fixed length, each seeded by (seed, scenario, stream). What gets
    fitted is a list of *units*: the replicates themselves; or, where they often repeat, the
    distinct ones in order of first appearance; or, in an exact study, the possible data sets.
    """

    def __init__(self, model: Model, source: Source, seed: int, index: int, is_exact: bool) -> None:
        self._model, self._source, self._seed, self._index = model, source, seed, index
        self.is_exact = is_exact
        self.stream_length = int(np.clip(2**20 // model.size, 1, 250))
        self._distinct: tuple[int, Array, Array] | None = None

    def _draw(self, stream: int, count: int) -> Batch:
        rng = np.random.default_rng([self._seed, self._index, stream])
        data, psi = self._source.draw(count, rng)
        if self._model.is_discrete:
            return self._seeded_by_data(data, psi)
        return Batch(data, psi, rng.integers(2**63, size=count))

    def _seeded_by_data(self, data: Data, psi: Array) -> Batch:
        """Equal data sets get equal seeds, so that it does not matter which of them is fitted."""
        return Batch(data, psi, hashed(flatten(data), self._seed))

    @cached_property
    def pilot(self) -> Batch:
        """Data sets for settling procedures, apart from those that judge them."""
        model = self._model
        return self._draw(0, int(np.clip(2**24 // (model.size * model.space.size**2), 4, _PILOT)))

    @cached_property
    def variety(self) -> float:
        """The share of the pilot's data sets that are distinct, if equal ones can be merged."""
        if not self._model.is_discrete or np.isnan(self._source.psi):
            return 1.0
        return len(np.unique(self.pilot.seeds)) / len(self.pilot.psi)

    @property
    def are_merged(self) -> bool:
        return not self.is_exact and self.variety < 1

    @cached_property
    def outcomes(self) -> tuple[Batch, Array]:
        """The possible data sets, and their probabilities."""
        if not self._model.is_discrete:
            raise InputError(
                "exact=True lists the possible data sets, so every observed variable must be "
                "discrete. Use exact=False."
            )
        self._source.log_probability(self.pilot.data)
        draws = self.simulated(np.arange(4 * self.stream_length)).data
        data, mass = enumerate_outcomes(draws, self._source.log_probability)
        return self._seeded_by_data(data, np.full(len(mass), self._source.psi)), mass

    def simulated(self, numbers: Array) -> Batch:
        """The replicates with these numbers, which must increase."""
        streams, places = np.divmod(numbers, self.stream_length)
        wanted, starts = np.unique(streams, return_index=True)
        parts = [
            self._draw(1 + int(stream), self.stream_length)[
                slice(None) if len(rows) == self.stream_length else rows
            ]
            for stream, rows in zip(wanted, np.split(places, starts[1:]), strict=True)
        ]
        return Batch(
            tuple(np.concatenate(x) for x in zip(*(part.data for part in parts), strict=True)),
            np.concatenate([part.psi for part in parts]),
            np.concatenate([part.seeds for part in parts]),
        )

    def distinct(self, count: int) -> tuple[Array, Array]:
        """Among ``count`` replicates, the first with each data set, and the unit of every one.

        A data set is known by its seed, a hash of it, so that none has to be kept.
        """
        if self._distinct is None or self._distinct[0] != count:
            length = self.stream_length
            seeds = [self._draw(1 + stream, length).seeds for stream in range(-(-count // length))]
            hashes = np.concatenate(seeds)[:count]
            _, first, owners = np.unique(hashes, return_index=True, return_inverse=True)
            self._distinct = count, np.sort(first), np.argsort(np.argsort(first))[owners]
        return self._distinct[1:]

    def units(self, count: int, start: int, stop: int) -> Batch:
        """Some of the units behind ``count`` replicates."""
        if self.is_exact:
            return self.outcomes[0][start:stop]
        if self.are_merged:
            return self.simulated(self.distinct(count)[0][start:stop])
        return self.simulated(np.arange(start, stop))

    def one(self, replicate: int) -> Batch:
        """One replicate, by its number in the study's arrays."""
        if not self.is_exact:
            return self.simulated(np.array([replicate]))
        batch, mass = self.outcomes
        if replicate >= len(mass):
            raise InputError(f"replicate is {replicate}, but the last one is {len(mass) - 1}.")
        return batch[replicate : replicate + 1]
