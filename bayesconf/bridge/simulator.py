"""Draw blocks of data sets: random effects first, then each observation once its past is known."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from math import prod

import numpy as np
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge.samplers import Sampler
from bayesconf.bridge.series import Series
from bayesconf.bridge.terms import Term
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.batching import map_rows

#: The longest recursion, whose cost is the square of its length.
MAX_STEPS = 5000
_VARIANTS = 48


class Simulator:
    """Gives a block of values for the placeholder of every effect and observed variable.

    Parameters
    ----------
    point
        A generic value for every placeholder.
    series
        Terms that are drawn together, by their own recursion.
    """

    def __init__(
        self,
        terms: list[Term],
        theta: list[Variable],
        point: Mapping[Variable, Array],
        series: tuple[list[Term], Series] | None = None,
    ) -> None:
        self._theta, self._point, self._series = theta, point, series
        apart = [] if series is None else [term.value for term in series[0]]
        waiting = [Sampler(term, theta, point) for term in terms if term.value not in apart]
        self._ordered: list[Sampler] = []
        while ready := [s for s in waiting if not set(s.parents) & set(_outputs(waiting))]:
            self._ordered += ready
            waiting = [sampler for sampler in waiting if sampler not in ready]
        self._recursive = waiting

    def _templates(self, count: int) -> dict[Variable, Array]:
        shown = {x for sampler in self._recursive for x in [*sampler.parents, sampler.term.value]}
        return {x: np.repeat(self._point[x][None], count, axis=0) for x in shown}

    @cached_property
    def steps(self) -> list[tuple[Sampler, Array]]:
        """The order of a recursion: an element is ready when no undrawn one can affect it."""
        rng, blocks = np.random.default_rng(0), self._templates(_VARIANTS)
        steps: list[tuple[Sampler, Array]] = []
        undrawn = {s: np.ones(prod(s.term.elements), dtype=bool) for s in self._recursive}
        for sampler in self._recursive:
            term = sampler.term
            if term.gaps or term.censoring:
                raise NotApplicableError(
                    f"Data cannot be simulated: {term.name!r} is recursive and also has missing "
                    "or randomly censored values."
                )
            shuffled = rng.choice(term.data.ravel(), blocks[term.value].shape)
            blocks[term.value] = np.where(
                rng.random(shuffled.shape) < 0.5, shuffled, term.other_data
            )
        while left := [sampler for sampler, flags in undrawn.items() if flags.any()]:
            before = len(steps)
            for sampler in left:
                ready = np.flatnonzero(undrawn[sampler] & sampler.is_settled(self._point, blocks))
                if len(ready):
                    steps.append((sampler, ready))
                    undrawn[sampler][ready] = False
                    cells = _by_elements(sampler.term, blocks[sampler.term.value])
                    cells[:, ready] = _by_elements(sampler.term, sampler.term.data[None])[:, ready]
            name = left[0].term.name
            if len(steps) == before:
                raise NotApplicableError(
                    f"Data cannot be simulated: the distribution of {name!r} depends on its own "
                    "present or future values. Solve simultaneous equations for the responses, and "
                    "compute means or scales of the data outside the model."
                )
            if len(steps) > MAX_STEPS:
                raise NotApplicableError(
                    f"Data cannot be simulated: {name!r} takes more than {MAX_STEPS:,} steps of a "
                    "recursion that is not linear and normal. Use method='profile'."
                )
        return steps

    def __call__(
        self, theta: Sequence[Array], count: int, rng: np.random.Generator
    ) -> dict[Variable, Array]:
        fixed = {**self._point, **dict(zip(self._theta, theta, strict=True))}
        blocks = self._templates(count)
        if self._series is not None:
            terms, series = self._series
            noise = rng.spawn(1)[0].standard_normal((count, len(series.order)))
            joined = map_rows(Series.generate, (series, tuple(theta)), (noise,), noise.shape[1])
            parts = np.split(joined, np.cumsum([term.data.size for term in terms])[:-1], axis=1)
            blocks |= {t.value: x.reshape(-1, *t.shape) for t, x in zip(terms, parts, strict=True)}
        for sampler in self._ordered:
            term = sampler.term
            block = sampler(fixed, blocks, count, rng).reshape(count, *term.shape)
            if term.censoring is not None:
                block, blocks[term.censoring.flags] = term.censoring.apply(block, rng.spawn(1)[0])
            if term.gaps is not None:
                block, blocks[term.gaps[1]] = block[:, ~term.gaps[0]], block[:, term.gaps[0]]
            blocks[term.value] = block.astype(term.data.dtype, copy=False)
        for sampler, ready in self.steps:
            cells = _by_elements(sampler.term, blocks[sampler.term.value])
            cells[:, ready] = sampler(fixed, blocks, count, rng, ready)
        return blocks


def _outputs(samplers: list[Sampler]) -> list[Variable]:
    terms = [sampler.term for sampler in samplers]
    return [term.value for term in terms] + [term.gaps[1] for term in terms if term.gaps]


def _by_elements(term: Term, block: Array) -> Array:
    """A view with one axis over the elements."""
    return block.reshape(len(block), -1, *term.shape[len(term.elements) :])
