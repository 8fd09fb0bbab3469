"""Points of a replicate's own, around its estimate, and no more of them than the model needs.

Quasi-Monte Carlo points can be worth several times their number. A pilot measures how many give
the precision of a thousand independent draws, and a replicate with uneven weights gets more.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes import importance
from bayesconf.bayes.stand_in import StandIn
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import NEEDED, WORTH, by_blocks, is_reliable, normalise

#: ``keep(rows, t, weights, z)`` receives the weighted draws of some data sets, and their foci.
Keep = Callable[[Array, Array, Array, Array], None]

#: The points in a block, and the data sets and blocks of a pilot.
_BLOCK, _PILOTS, _PILOT_BLOCKS = 256, 16, 8


class _Clouds:
    """The points of some data sets, drawn as they are needed and shared between priors."""

    def __init__(self, target: Target, rows: Array) -> None:
        self._target, self.rows = target, rows
        self.most = importance.first_count(target.size)
        self._proposal = target.proposal(target.sample.fits.fit[rows], 1, rows)
        if isinstance(self._proposal, importance.Proposal):
            wider = self._proposal.factors * (1 + 0.15 / np.sqrt(target.size))
            self._proposal = replace(self._proposal, factors=wider)
        self._drawn: dict[tuple[int, int], tuple[Array, tuple[Array, ...]]] = {}

    def points(self, places: Array, start: int, stop: int) -> tuple[Array, ...]:
        """z, log(likelihood / proposal) and t, for some of the rows and a run of blocks."""
        known, found = self._drawn.get((start, stop), (places[:0], ()))
        if len(known) == len(places) and (known == places).all():
            return found
        if np.isin(places, known).all():
            return tuple(x[np.searchsorted(known, places)] for x in found)
        target, rows = self._target, self.rows[places]
        part, seeds = slice(start * _BLOCK, stop * _BLOCK), target.sample.seeds[rows]
        points = importance.pooled_points(seeds, 2 * self.most, target.size, part)
        z, log_density = self._proposal[places].draw(points)
        found = z, target.loglik(z, rows) - log_density, target.focus(z)
        self._drawn[start, stop] = places, found
        return found


@dataclass(frozen=True)
class Plan:
    """The blocks of points that a replicate starts with, and the effective size it must reach."""

    blocks: int = 4
    needed: float = NEEDED
    stand_in: StandIn | None = None

    @classmethod
    def of(cls, target: Target, rows: Array) -> "Plan":
        """For the marginal of the focus, from the regular data sets of a pilot."""
        if len(rows) < _PILOTS:
            return cls()
        clouds = _shared(target, rows[:_PILOTS])
        z, log_ratio, t = clouds.points(np.arange(_PILOTS), 0, _PILOT_BLOCKS)
        first = slice(_BLOCK)
        plan = cls(stand_in=StandIn.of(target, z[:, first], log_ratio[:, first]))
        weights = normalise(plan._weigh(target, z, log_ratio))
        if (sound := is_reliable(weights, 2 * NEEDED)).mean() < 0.7:
            return plan
        for blocks in (1, 2):
            sizes, worths = by_blocks(weights[sound], t[sound], _PILOT_BLOCKS // blocks)
            if np.mean(WORTH / worths) < 1:
                return replace(plan, blocks=blocks, needed=0.8 * float(np.median(sizes)))
        return plan

    def _weigh(self, target: Target, z: Array, log_ratio: Array) -> Array:
        if self.stand_in is None:
            return target.weigh(z, log_ratio)
        logs, is_poor = self.stand_in.weigh(z, log_ratio)
        if is_poor.any():
            logs[is_poor] = target.weigh(z[is_poor], log_ratio[is_poor])
        return logs

    def settle(self, target: Target, rows: Array, keep: Keep) -> Array:
        """Hand over the data sets that such points serve well, and return the others."""
        numbers = importance.first_count(target.size) * min(target.size, 16) // 4
        parts = importance.slices(len(rows), numbers)
        left = [self._settle(target, _shared(target, rows[part]), keep) for part in parts]
        return np.concatenate([rows[:0], *left])

    def _settle(self, target: Target, clouds: _Clouds, keep: Keep) -> Array:
        places, stop = np.arange(len(clouds.rows)), 1
        held: list[Array] = []
        while len(places) and stop * _BLOCK <= clouds.most:
            z, log_ratio, t = clouds.points(places, stop // 2, stop)
            fresh = [z, self._weigh(target, z, log_ratio), t]
            held = [np.hstack(pair) for pair in zip(held, fresh, strict=True)] if held else fresh
            if stop >= self.blocks:
                # More points do not make up for weights so uneven that a tail may be missing.
                needed = max(self.needed, NEEDED * stop * _BLOCK / clouds.most)
                good = is_reliable(weights := normalise(held[1]), needed)
                kept = slice(None) if good.all() else good
                keep(clouds.rows[places[kept]], held[2][kept], weights[kept], held[0][kept])
                places, held = places[~good], [x[~good] for x in held]
            stop *= 2
        return np.asarray(clouds.rows[places])


def _shared(target: Target, rows: Array) -> _Clouds:
    if target.pole is not None:
        return _Clouds(target, rows)
    return target.sample.shared(("clouds", rows.tobytes()), lambda: _Clouds(target, rows))
