"""The plot of a prior along the focus."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesconf._types import Array
from bayesconf.report.style import axes, colours, legend, literal, name_line


def plot_prior(
    x: Array, log_height: Array, name: str, focus: str, ax: Axes | None, **line: Any
) -> Axes:
    """The height is relative, and on a logarithmic axis, since an improper prior has no scale."""
    ax = axes(ax)
    style: dict[str, Any] = {"color": colours([name])[name]} | line
    drawn = ax.plot(x, np.exp(np.clip(log_height, -300, 300)), **style)[0]
    name_line(drawn, line.get("label", name))
    ax.set(xlabel=literal(focus), ylabel="relative prior density", yscale="log")
    heights = np.concatenate([np.asarray(each.get_ydata(), dtype=float) for each in ax.lines])
    heights = heights[heights > 0]
    ax.set_ylim(heights.min(initial=0.7) / 1.2, heights.max(initial=1.4) * 1.2)
    legend(ax)
    return ax
