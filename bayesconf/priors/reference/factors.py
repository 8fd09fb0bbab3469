"""Take out the coordinates whose information is a function of their own times one of the rest.

Such a coordinate gets the square root of its own function as its prior, whatever the compact sets.
"""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.priors.chart import Chart, corners, is_additive, log_information
from bayesconf.priors.reference.table import Table, spaced, tabulate


@dataclass(frozen=True)
class Ordering:
    """What the user asked of the nuisance coordinates."""

    #: Coordinates that must stay in this order, the most important first.
    fixed: tuple[int, ...] = ()
    #: Coordinates that must stay together, as the first group.
    grouped: tuple[int, ...] = ()

    def may_remove(self, candidates: list[int]) -> list[int]:
        """Which may come last among those left, in order of preference."""
        free = [j for j in candidates if j not in self.fixed and j not in self.grouped]
        return [*free[::-1], *[j for j in self.fixed if j in candidates][-1:]]


class Coordinates:
    """Those of u, with the focus in place of the one that is ``swapped``, if any."""

    def __init__(self, chart: Chart, swapped: int | None) -> None:
        self.chart, self.swapped = chart, swapped
        self.anchor, self.points = self._from_u(chart.anchor[None])[0], self._from_u(chart.points)
        self._shared = self.whitened(np.concatenate([self.anchor[None], self.points]))
        self._mixed: dict[int, Array] = {}

    def _from_u(self, u: Array) -> Array:
        v = u.copy()
        if self.swapped is not None:
            v[:, self.swapped] = self.chart.line(u)[0]
        return v

    def whitened(self, v: Array) -> Array:
        u, k = v.copy(), self.swapped
        if k is not None:
            u[:, k] = self.chart.anchor[k]
            u = self.chart.slide(u, np.eye(len(self.anchor))[k], v[:, k])[0]
        return self.chart.whitened(u, k)

    def factorises(self, j: int, kept: list[int]) -> bool:
        """Whether the information of j, last among those kept, is a product."""
        if j not in self._mixed:
            mixed = corners(self.anchor, self.points, j)[2:]
            self._mixed[j] = self.whitened(mixed.reshape(-1, len(self.anchor)))
        columns = np.concatenate([self._shared, self._mixed[j]])
        values = log_information(columns, np.array(kept))[:, kept.index(j)]
        rest = values[1:].reshape(3, -1)
        return is_additive(np.concatenate([np.full_like(rest[:1], values[0]), rest]))

    def peel(self, candidates: list[int], ordering: Ordering) -> list[int]:
        """Remove coordinates that factorise for as long as any does; the first is the last."""
        kept = list(range(len(self.anchor)))
        removed: list[int] = []
        while True:
            left = [j for j in candidates if j in kept]
            j = next((j for j in ordering.may_remove(left) if self.factorises(j, kept)), None)
            if j is None:
                return removed
            kept.remove(j)
            removed.append(j)

    def factor(self, j: int, kept: list[int]) -> float | Table:
        """Half the log information along j's line through the anchor: a slope, or a table."""
        chart, centre = self.chart, self.anchor[j]

        def half_log(x: Array) -> Array:
            v = np.repeat(self.anchor[None], len(x), axis=0)
            v[:, j] = x
            return 0.5 * log_information(self.whitened(v), np.array(kept))[:, kept.index(j)]

        is_focus = j == self.swapped
        is_log = not chart.focus.scale.is_linear if is_focus else chart.is_curved[j]
        unit = chart.unit if is_focus else chart.steps[j]
        probes = centre + unit * np.array(
            [0, -0.7, 1.1, -3, 4, *([-9, 8] if is_log else [-60, 90])]
        )
        values = half_log(probes)
        slope = (values[2] - values[1]) / (probes[2] - probes[1])
        misfit = np.abs(values - values[0] - slope * (probes - centre))
        if np.isfinite(misfit[:5]).all() and np.nanmax(misfit) < 1e-7:
            return float(slope) if abs(slope * unit) > 1e-9 else 0.0
        grid = spaced(centre, 4.0, 6, 65) if is_log else spaced(centre, unit, 1e5, 129)
        far = 6 if is_log else 300 * unit
        return Table.of(*tabulate(half_log, grid, lambda x: 1e-6 * (1 + ((x - centre) / far) ** 6)))

    def factors(self, removed: list[int]) -> tuple[Array, dict[int, Table]]:
        """The slope of each removed coordinate's log prior, and tables for those that bend."""
        slopes, tables, kept = np.zeros(len(self.anchor)), {}, list(range(len(self.anchor)))
        for j in removed:
            found = self.factor(j, kept)
            if isinstance(found, Table):
                tables[j] = found
            else:
                slopes[j] = found
            kept.remove(j)
        return slopes, tables
