"""Colours, labels and axes that all the plots share."""

import zlib
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.lines import Line2D

# From the palettes of Okabe and Ito and of Paul Tol, which allow for colour blindness.
_COLOURS = {
    "flat": "#E69F00",
    "jeffreys": "#0072B2",
    "reference": "#009E73",
    "declared": "#CC79A7",
    "matching": "#997700",
    "wald": "#56B4E9",
    "profile": "#D55E00",
    "rstar": "#332288",
    "bartlett": "#882255",
    "median": "#999933",
    "simulated": "#44AA99",
    "conditional": "#117733",
    "bootstrap": "#AA4499",
    "sandwich": "#661100",
    "fiducial": "#6699CC",
    "pivot": "#EE3377",
    "plugin": "#777777",
    "bhhj": "#CC6677",
}
_SPARE = ("#CC3311", "#33BBEE", "#AA3377", "#555555", "#004488", "#DDAA33")
#: The options of a legend to the right of its axes.
BESIDE: dict[str, Any] = {
    "frameon": False,
    "fontsize": "small",
    "loc": "upper left",
    "bbox_to_anchor": (1, 1),
}


def ink() -> str:
    """The style's colour for text, which the default method takes so that it always stands out."""
    return to_hex(mpl.rcParams["text.color"])


def colours(names: Sequence[str]) -> dict[str, str]:
    """One colour for each procedure. Users' own get theirs by name, unless it is taken."""
    fixed = _COLOURS | {"auto": ink()}
    found = {name: fixed[name.lower()] for name in names if name.lower() in fixed}
    for name in names:
        start = zlib.crc32(name.encode()) % len(_SPARE)
        choices = _SPARE[start:] + _SPARE[:start]
        found.setdefault(name, min(choices, key=list(found.values()).count))
    return found


def reveal(lines: Sequence[Line2D]) -> None:
    """Widen each line that a later one of the same style would hide."""
    points = [line.get_xydata() for line in lines]
    for place, (line, xy) in enumerate(zip(lines, map(np.asarray, points), strict=True)):
        if not len(xy := xy[np.isfinite(xy).all(axis=1)]):
            continue
        covering = sum(
            other.get_linestyle() == line.get_linestyle()
            and np.abs(np.interp(xy[:, 0], *np.transpose(later)) - xy[:, 1]).mean()
            <= 0.004 * np.abs(xy[:, 1]).max()
            for other, later in zip(lines[place + 1 :], points[place + 1 :], strict=True)
            if np.size(later)
        )
        line.set_linewidth(line.get_linewidth() + 1.2 * min(covering, 3))
        line.set_markersize(line.get_markersize() + 2 * min(covering, 3))


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def axes(ax: Axes | None, height: float | None = None) -> Axes:
    """The given axes, or new ones of the current style's size, at least ``height`` inches tall."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # Reports do without it.

    width, usual = mpl.rcParams["figure.figsize"]
    size = width, max(usual, height or 0)
    return plt.subplots(figsize=size, layout="constrained")[1]


def name_line(artist: Artist, name: str) -> None:
    # Matplotlib hides a label that begins with an underscore; a zero-width space prevents that.
    artist.set_label("\u200b" * name.startswith("_") + literal(name))


def legend(ax: Axes) -> None:
    """The named lines: inside the axes if they are few, and otherwise beside them."""
    if len(ax.get_legend_handles_labels()[0]) > 6:
        ax.legend(**BESIDE)
    else:
        ax.legend(fontsize="small", loc="best", framealpha=0.8, edgecolor="none")
