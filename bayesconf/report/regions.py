"""The plot of regions for two foci."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesconf.errors import UndefinedError
from bayesconf.report.style import axes, colours, legend, literal, name_line
from bayesconf.report.tables import percent
from bayesconf.results.checks import check_level
from bayesconf.results.region import Region


def plot_regions(
    regions: Mapping[str, Region],
    *,
    ax: Axes | None = None,
    levels: Sequence[float] | float = (0.5, 0.95),
    **line: Any,
) -> Axes:
    """Outlines at each level: solid for confidence regions, dashed for posteriors.

    Lower levels are drawn thinner, and a dot marks each estimate. ``line`` goes to `Axes.plot`.
    """
    if not regions:
        raise UndefinedError("There is nothing to plot: every procedure was refused.")
    marked = sorted((check_level(x, "A level") for x in np.ravel(levels).tolist()), reverse=True)
    ax, palette = axes(ax), colours(list(regions))
    for name, found in regions.items():
        style: dict[str, Any] = {
            "color": palette[name],
            "linestyle": "--" if found.is_posterior else "-",
        }
        for rank, level in enumerate(marked):
            for piece in found.boundary(level):
                width: dict[str, Any] = {"linewidth": 0.8 if rank else 1.6}
                ax.plot(*piece.T, **(style | width | line))
        ax.plot(*found.estimate, ".", color=(style | line)["color"])
        name_line(ax.plot([], [], **(style | line))[0], line.get("label", name))
    boxes = np.array([[r.extent(x) for x in (0.2, *marked)] for r in regions.values()])
    for axis, limit in enumerate(("xlim", "ylim")):
        ends = boxes[:, :, axis].ravel()
        if not np.isfinite(ends).all():
            # An open region is shown as far as a few widths of the closed ones inside it.
            ends = np.append(ends[np.isfinite(ends)], found.estimate[axis])
            margin = np.ptp(ends) or 1
            ax.set(**{limit: (ends.min() - margin, ends.max() + margin)})
    ax.set(xlabel=literal(found.foci[0]), ylabel=literal(found.foci[1]))
    legend(ax)
    ax.set_title(f"Regions at {', '.join(map(percent, marked[::-1]))}", fontsize="medium")
    return ax
