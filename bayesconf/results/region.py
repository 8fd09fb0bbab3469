"""Confidence and credible regions for a pair of foci."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.interpolate import CubicSpline

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError, UndefinedError
from bayesconf.results.checks import as_floats, check_level
from bayesconf.results.comparison import Comparison
from bayesconf.results.files import Saveable
from bayesconf.results.scale import Scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MESH = 401


@dataclass(frozen=True, eq=False)
class Chart:
    """Coordinates (u, v) in which a curved, skewed region is nearly round.

    With both foci mapped to the line, the first is ``middle + unit * sinh(u)``. Given that, the
    second is ``centre(u) + spread(u) * sinh(v)``. The nodes ``u`` and ``v`` are evenly spaced.
    """

    scales: tuple[Scale, Scale]
    middle: float
    unit: float
    u: Array
    v: Array
    centres: Array
    spreads: Array

    def _across(self, u: Array) -> tuple[Array, Array]:
        both = CubicSpline(np.sinh(self.u), np.stack([self.centres, np.log(self.spreads)]), axis=1)
        centre, log_spread = both(np.sinh(np.clip(u, self.u[0], self.u[-1])))
        return centre, np.exp(log_spread)

    def line(self, u: Array, v: Array) -> tuple[Array, Array]:
        """The foci, mapped to the line, at these coordinates."""
        centre, spread = self._across(u)
        first, second = self.middle + self.unit * np.sinh(u), centre + spread * np.sinh(v)
        return first + 0 * second, second

    def index(self, first: Array, second: Array) -> Array:
        """Fractional positions among the nodes, of foci that are mapped to the line."""
        u = np.arcsinh((first - self.middle) / self.unit)
        centre, spread = self._across(u)
        pairs = (u, self.u), (np.arcsinh((second - centre) / spread), self.v)
        return np.stack([np.interp(x, nodes, np.arange(len(nodes))) for x, nodes in pairs])


@dataclass(eq=False, repr=False)
class Region(Saveable):
    """Nested regions for two foci, one for each level.

    Attributes
    ----------
    foci, name, method, mcse, diagnostics
        As for a `Distribution`; ``mcse`` is the Monte Carlo error of `curve`.
    estimate
        The pair at which the regions start.
    is_posterior
        Whether these are regions of highest posterior density, on the foci's own scales.
    """

    chart: Chart
    #: A table over the chart that grows outwards, and the levels at some of its values.
    heights: Array
    marks: Array
    levels: Array
    foci: tuple[str, str]
    name: str
    method: str
    estimate: tuple[float, float]
    is_posterior: bool = False
    mcse: float = 0.0
    diagnostics: dict[str, Any] = field(default_factory=dict)
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def focus(self) -> str:
        """The name of the pair."""
        return f"({', '.join(self.foci)})"

    def _heights(self, index: Array) -> Array:
        order = 1 if self.is_posterior else 3
        return np.asarray(ndimage.map_coordinates(self.heights, index, order=order, mode="nearest"))

    def curve(self, first: ArrayLike, second: ArrayLike) -> Any:
        """The level at which each pair of values enters the region."""
        x, y = np.broadcast_arrays(as_floats(first, "first"), as_floats(second, "second"))
        one, other = self.chart.scales
        lines = (
            np.nan_to_num(s.to_line(z.ravel()), posinf=1e100, neginf=-1e100)
            for s, z in ((one, x), (other, y))
        )
        levels = np.interp(self._heights(self.chart.index(*lines)), self.marks, self.levels)
        outside = (x < one.lower) | (x > one.upper) | (y < other.lower) | (y > other.upper)
        return np.where(np.isnan(x + y), np.nan, np.where(outside, 1.0, levels.reshape(x.shape)))[
            ()
        ]

    def pvalue(self, first: ArrayLike, second: ArrayLike) -> Any:
        """One minus `curve`: for a confidence region, the p-value of the pair."""
        return 1 - self.curve(first, second)

    def contains(self, first: ArrayLike, second: ArrayLike, level: float = 0.95) -> Any:
        return self.curve(first, second) <= check_level(level)

    @cached_property
    def _mesh(self) -> tuple[Array, Array, Array]:
        chart = self.chart
        u, v = (np.linspace(nodes[0], nodes[-1], _MESH) for nodes in (chart.u, chart.v))
        index = np.meshgrid(
            *(np.linspace(0, n - 1, _MESH) for n in self.heights.shape), indexing="ij"
        )
        lines = chart.line(u[:, None], v)
        x, y = (scale.from_line(t) for scale, t in zip(chart.scales, lines, strict=True))
        return np.clip(x, -1e150, 1e150), np.clip(y, -1e150, 1e150), self._heights(np.array(index))

    def _mark(self, level: float) -> float:
        return float(np.interp(check_level(level), self.levels, self.marks))

    def boundary(self, level: float = 0.95) -> list[Array]:
        """The outline: one array with shape (points, 2) for each piece or hole."""
        from contourpy import contour_generator

        return [np.asarray(x) for x in contour_generator(*self._mesh).lines(self._mark(level))]

    def extent(self, level: float = 0.95) -> Array:
        """``[[low, high], [low, high]]``: the smallest box around the region."""
        points = np.concatenate([np.array([self.estimate]), *self.boundary(level)])
        box = np.stack([points.min(axis=0), points.max(axis=0)], axis=1)
        inside = self._mesh[2] < self._mark(level)
        # A region that is still open where the table ends goes on to the end of the range.
        is_open = np.array([inside[[0, -1]].any(axis=1), inside[:, [0, -1]].any(axis=0)])
        return np.where(is_open, [[s.lower, s.upper] for s in self.chart.scales], box)

    def area(self, level: float = 0.95) -> float:
        from contourpy import contour_generator

        if not np.isfinite(self.extent(level)).all():
            return np.inf
        filled: Any = contour_generator(*self._mesh, fill_type="OuterOffset").filled(
            -np.inf, self._mark(level)
        )
        rings = [
            ring - self.estimate
            for points, offsets in zip(*filled, strict=True)
            for ring in np.split(points, offsets[1:-1])
        ]
        return float(abs(sum(r[:-1, 0] @ r[1:, 1] - r[1:, 0] @ r[:-1, 1] for r in rings)) / 2)

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the outlines; see `bayesconf.report.regions.plot_regions` for the options."""
        from bayesconf.report.regions import plot_regions

        return plot_regions({self.name: self}, ax=ax, **options)

    def __repr__(self) -> str:
        ranges = zip(self.foci, self.extent(), strict=True)
        box = " and ".join(f"{name!r} in [{low:.5g}, {high:.5g}]" for name, (low, high) in ranges)
        return f"<Region by {self.method}: at 95%, within {box}>"


class Regions(Comparison):
    """A mapping from each procedure that gave an answer to its `Region`."""

    @staticmethod
    def _can_hold(outcome: Any) -> bool:
        return isinstance(outcome, Region | NotApplicableError)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """One row per procedure: the box around its region, and the region's area."""
        level, rows = check_level(ci_prob, "ci_prob"), []
        for name in self.procedures:
            if name in self.refused:
                rows.append([name, "refused", *[np.nan] * 6, self.refused[name]])
                continue
            found: Any = self[name]
            numbers = [*found.extent(level).ravel(), found.area(level), found.mcse]
            rows.append([name, found.method, *numbers, " ".join(found.diagnostics["warnings"])])
        box = ["first_lower", "first_upper", "second_lower", "second_upper"]
        return pd.DataFrame(rows, columns=["procedure", "method", *box, "area", "mcse", "note"])

    def gaps(self) -> pd.DataFrame:
        raise UndefinedError("Regions for two foci have no distribution functions to compare.")

    def finding(self, ci_prob: float = 0.95) -> str:
        rows = self.summary(ci_prob).dropna(subset="area")
        areas = ", ".join(f"{row.procedure} {row.area:.4g}" for row in rows.itertuples())
        return f"The areas of the {100 * ci_prob:.10g}% regions are: {areas or 'unknown'}."

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Overlay the outlines; see `bayesconf.report.regions.plot_regions`."""
        from bayesconf.report.regions import plot_regions

        regions: Any = dict(self)
        return plot_regions(regions, ax=ax, **options)
