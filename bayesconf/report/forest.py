"""The forest plot: one row of nested intervals for each distribution."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from bayesconf.report.style import literal
from bayesconf.report.view import tip
from bayesconf.results.distribution import Distribution

#: With more rows than this, the labels would overlap.
MOST_LABELS = 80


def draw_forest(
    ax: Axes,
    rows: Mapping[str, Distribution],
    palette: Mapping[str, str],
    levels: Sequence[float],
    limits: tuple[float, float],
) -> None:
    """Rows without a colour are sources. An arrowhead marks an interval that leaves the view."""
    for place, (name, found) in enumerate(rows.items()):
        colour = palette.get(name, "0.45")
        for rank, level in enumerate(sorted(levels, reverse=True)):
            for piece in found.region(level):
                ends = np.clip(piece, *limits)
                ax.plot(ends, [place] * 2, color=colour, lw=1.3 + 1.7 * rank, solid_capstyle="butt")
                for end, shown, arrow in zip(piece, ends, "<>", strict=True):
                    if end != shown:
                        ax.plot(shown, place, arrow, color=colour, markersize=5)
        if limits[0] <= (middle := tip(found)) <= limits[1]:
            ax.plot(middle, place, "D" if name in palette else "s", color=colour, markersize=6)
    named = [(i, n) for i, n in enumerate(rows) if n in palette or len(rows) <= MOST_LABELS]
    ax.set_yticks([i for i, _ in named], [literal(name) for _, name in named])
    ax.set_ylim(len(rows) - 0.4, -0.6)
