"""Plots of distributions. Each takes and returns Matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from bayesconf._types import Array
from bayesconf.errors import UndefinedError
from bayesconf.results.distribution import Distribution, Posterior

# Okabe and Ito's palette, with two of Paul Tol's hues: all distinct under colour blindness.
_COLOURS = {
    "auto": "#000000",
    "flat": "#E69F00",
    "jeffreys": "#0072B2",
    "reference": "#009E73",
    "declared": "#CC79A7",
    "profile": "#D55E00",
    "rstar": "#332288",
    "wald": "#56B4E9",
}
_SPARE = ("#882255", "#999933", "#44AA99", "#777777", "#AA4499", "#117733")


def colours(names: Sequence[str]) -> dict[str, str]:
    others = [name for name in names if name not in _COLOURS]
    spare = {name: _SPARE[i % len(_SPARE)] for i, name in enumerate(others)}
    return {name: _COLOURS.get(name) or spare[name] for name in names}


def literal(text: str) -> str:
    """Keep Matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def _view(distributions: Sequence[Distribution]) -> tuple[float, float]:
    """A range that shows every curve up to a high level, without being ruled by a long tail."""

    def ends(level: float) -> Array:
        found = np.array([end for d in distributions for piece in d.region(level) for end in piece])
        return np.asarray(found[np.isfinite(found)])

    core = np.concatenate([ends(0.5), ends(0.8), ends(0.9), [d.estimate for d in distributions]])
    core = core[np.isfinite(core)]
    everything = np.concatenate([core, ends(0.995)])
    if not len(everything):
        everything = np.array([0.0])
    low, high = everything.min(), everything.max()
    if len(core) and np.ptp(core) > 0:
        low, high = max(low, core.min() - np.ptp(core)), min(high, core.max() + np.ptp(core))
    open_ended = any(np.isinf(d.region(0.995)).any() for d in distributions)
    margin = (0.5 if open_ended else 0.03) * ((high - low) or abs(high) or 1.0)
    lower = min(d.support()[0] for d in distributions)
    upper = max(d.support()[1] for d in distributions)
    return max(low - margin, lower), min(high + margin, upper)


def plot_curves(
    distributions: Mapping[str, Distribution],
    *,
    ax: Axes | None = None,
    levels: Sequence[float] = (0.95,),
    xlim: tuple[float, float] | None = None,
    **line: Any,
) -> Axes:
    """Overlay confidence curves: solid for confidence distributions, dashed for posteriors.

    Parameters
    ----------
    levels
        Levels to mark with a horizontal line, whose crossings are the interval ends.
    xlim
        The range of the focus to draw.
    **line
        Passed to `Axes.plot`.
    """
    if not distributions:
        raise UndefinedError("There is nothing to plot: every procedure was refused.")
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    low, high = xlim or _view(list(distributions.values()))
    palette, handles = colours(list(distributions)), []
    for name, found in distributions.items():
        tip = found.median() if found.has_cdf else found.estimate
        x = np.unique(np.clip(np.append(np.linspace(low, high, 300), tip), low, high))
        style: dict[str, Any] = {
            "color": palette[name],
            "linestyle": "--" if isinstance(found, Posterior) else "-",
        }
        style = {"label": literal(name)} | style | line
        handles += ax.plot(x, found.curve(x), **style)
    for level in levels:
        ax.axhline(level, color="0.6", linewidth=0.8, linestyle=":", zorder=0)
    focus = next(iter(distributions.values())).focus
    ax.set(xlabel=literal(focus), ylabel="confidence level", ylim=(0, 1.02), xlim=(low, high))
    drawn = [h for h in ax.get_lines() if h in handles or not str(h.get_label()).startswith("_")]
    ax.legend(drawn, [str(h.get_label()) for h in drawn], frameon=False)
    return ax
