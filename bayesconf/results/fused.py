"""A distribution fused from several sources."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bayesconf.results.curve import Curve
from bayesconf.results.distribution import Distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Fused(Distribution):
    """A `Distribution` that remembers its sources."""

    def __init__(
        self, curve: Curve, *, sources: Callable[[], dict[str, Distribution]], **fields: Any
    ) -> None:
        super().__init__(curve, **fields)
        self._sources = sources

    @cached_property
    def sources(self) -> dict[str, Distribution]:
        """The sources by name; empty where the focus is not on their scale."""
        return self._sources()

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw the fused curve over those of the sources, or ``kind="forest"``.

        ``sources={}`` leaves them out. See `bayesconf.report.plots.plot_curves` for the rest.
        """
        return super().plot(ax, **({"sources": self.sources} | options))
