"""Plots of distributions. Each takes and returns Matplotlib axes, and follows the current style."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayesconf._types import Array
from bayesconf.errors import InputError, UndefinedError
from bayesconf.report.forest import MOST_LABELS, draw_forest
from bayesconf.report.style import axes, colours, ink, legend, literal, name_line, reveal
from bayesconf.report.view import grid, is_logarithmic, set_focus_axis, view
from bayesconf.results.checks import check_level, check_number, check_range, choose
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.steps import StepDistribution


def _surprise(p: Any) -> Any:
    return -np.log2(np.maximum(p, 1e-300))


#: For each kind: the label of the axis, the height at x, and the heights that mark a level.
_KINDS: dict[str, tuple[str, Callable[[Distribution, Array], Array], Callable[[float], Any]]] = {
    "curve": ("confidence level", lambda d, x: d.curve(x), lambda level: [level]),
    "cdf": ("cumulative probability", lambda d, x: d.cdf(x), lambda a: [(1 - a) / 2, (1 + a) / 2]),
    "pdf": ("density", lambda d, x: d.pdf(x), lambda level: []),
    "pvalue": ("two-sided p-value", lambda d, x: d.pvalue(x), lambda level: [1 - level]),
    "svalue": ("S-value (bits)", lambda d, x: _surprise(d.pvalue(x)), lambda a: [_surprise(1 - a)]),
}
_GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "zorder": 1}
#: An atom lighter than this is not drawn.
_VISIBLE = 5e-3
#: Marks the densities already on the axes, so that a later call leaves room for them.
_DENSITY = "bayesconf-density"


def plot_curves(
    distributions: Mapping[str, Distribution],
    *,
    ax: Axes | None = None,
    kind: str = "curve",
    levels: Sequence[float] | float = (0.95,),
    null: float | None = None,
    counternull: bool = False,
    region: tuple[float, float] | None = None,
    xlim: tuple[float, float] | None = None,
    xscale: str | None = None,
    yscale: str = "linear",
    xlabel: str | None = None,
    sources: Mapping[str, Distribution] | None = None,
    **line: Any,
) -> Axes:
    """Overlay distributions: solid lines for confidence distributions, dashed for posteriors.

    Parameters
    ----------
    kind
        ``"curve"``, ``"cdf"``, ``"pdf"``, ``"pvalue"``, ``"svalue"`` or ``"forest"``. A curve
        without a CDF is left out of the second and the third.
    levels
        Levels to mark with a horizontal line, whose crossings are the interval ends.
    null, counternull
        A value to mark, and whether to mark the value on the other side with the same p-value.
    region
        ``(low, high)``: a range to shade. The legend gives each distribution's mass in it.
    xlim
        The range of the focus to draw.
    xscale, yscale
        ``"linear"`` or ``"log"``. Ratios drawn with their sources take a log axis by default.
    xlabel
        By default, the name of the focus.
    sources
        Further distributions, drawn in grey behind the others.
    **line
        Passed to `Axes.plot`.
    """
    kind, sources = "pdf" if kind == "density" else kind, sources or {}
    choose("kind", kind, dict.fromkeys([*_KINDS, "forest"]))
    if not distributions:
        raise UndefinedError("There is nothing to plot: every procedure was refused.")
    if counternull and null is None:
        raise InputError("counternull=True needs a value for null.")
    marked = [check_level(level, "A level") for level in np.ravel(levels).tolist()]
    null = None if null is None else check_number(np.asarray(null).tolist(), "null")
    region = None if region is None else check_range(region, "region", may_be_point=True)
    xlim = None if xlim is None else check_range(xlim, "xlim")
    distributions = {str(name): found for name, found in distributions.items()}
    palette = colours(list(distributions))
    if sources and len(distributions) == 1:
        palette = dict.fromkeys(distributions, ink())
    if kind in ("cdf", "pdf"):
        distributions, sources = (_with_cdf(each) for each in (distributions, sources))
        if not distributions:
            raise UndefinedError(f"No curve here has a distribution function for kind={kind!r}.")
    everything = [*distributions.values(), *list(sources.values())[:MOST_LABELS]]
    is_ratio = bool(sources) and all(d.support() == (0, np.inf) for d in everything)
    is_log = is_logarithmic(xscale or ("log" if is_ratio else "linear"), everything)
    marks = [x for x in (null, *(region or ())) if x is not None]
    # Sources are shown out to a lower level than the curves in front of them.
    behind = [d.region(max(marked, default=0.9) if kind == "forest" else 0.8) for d in everything]
    marks += [end for pieces in behind[len(distributions) :] for end in np.ravel(pieces)]
    low, high = xlim or view(list(distributions.values()), is_log, marks)
    if not (np.isfinite(high - low) and (0 if is_log else -np.inf) < low < high):
        raise InputError(f"xlim must be finite and, on a log axis, positive: {xlim}.")

    ax = axes(ax, 1 + 0.22 * len(everything) if kind == "forest" else None)
    set_focus_axis(ax, literal(xlabel or everything[0].focus), low, high, is_log)
    if null is not None:
        ax.axvline(null, **_GUIDE)
    if region is not None:
        ax.axvspan(*np.clip(region, low, high), color="0.5", alpha=0.12, linewidth=0)
    if kind == "forest":
        rows = {name + " " * (name in distributions): d for name, d in sources.items()}
        draw_forest(ax, rows | dict(distributions), palette, marked, (low, high))
        return ax

    label, height, guides = _KINDS[kind]
    for i, source in enumerate(sources.values()):
        x = grid(source, low, high, is_log, 200)
        faint = {"color": "0.6", "linewidth": 0.9, "alpha": min(1, 5 / len(sources) ** 0.5)}
        ax.plot(x, height(source, x), label=None if i else "sources", **faint)
    peaks = [old.get_ydata() for old in ax.get_lines() if old.get_gid() == _DENSITY]
    lines = []
    for name, found in distributions.items():
        # Dashes go on top, so that both lines show where a posterior and a CD coincide.
        dashes = {"linestyle": "--", "zorder": 2.1} if isinstance(found, Posterior) else {}
        style = {"color": palette[name], "linestyle": "-"} | dashes
        x = grid(found, low, high, is_log)
        drawn = _draw(ax, kind, found, x, style | line)
        lines.append(drawn)
        name_line(drawn, line.get("label", name) + _share(found, region))
        if kind == "pdf":
            drawn.set_gid(_DENSITY)
            heights = np.asarray(drawn.get_ydata())
            # Stems have no pole, so the tallest is never cut off.
            is_stems = isinstance(found, StepDistribution)
            peaks.append([heights.max(initial=0)] if is_stems else heights)
        _atoms(ax, kind, found, drawn.get_color(), (low, high))
        if counternull and null is not None and found.has_cdf:
            other = found.ppf(found.sf(null))
            ax.plot(other, height(found, other), "o", color=drawn.get_color(), fillstyle="none")
    reveal(lines[:20])
    for level in marked:
        for y in guides(level):
            ax.axhline(y, linestyle=":", **_GUIDE)
    ax.set(ylabel=label, yscale=yscale)
    if yscale == "linear":
        ax.set_ylim(0, _top(kind, peaks))
    if kind == "pdf" and all(isinstance(d, StepDistribution) for d in everything):
        ax.set_ylabel("probability")
    legend(ax)
    return ax


def _with_cdf(distributions: Mapping[str, Distribution]) -> dict[str, Distribution]:
    return {name: found for name, found in distributions.items() if found.has_cdf}


def _top(kind: str, peaks: Sequence[Any]) -> float:
    """The upper limit of the axis; a pole in a density is cut off."""
    if kind != "pdf":
        return 12.0 if kind == "svalue" else 1.02
    finite = [y[np.isfinite(y)] for y in map(np.asarray, peaks)]
    tops = [min(y.max(), 6 * np.quantile(y, 0.9) or y.max()) for y in finite if len(y)]
    return 1.08 * float(max(tops, default=0.0)) or 1.0


def _draw(ax: Axes, kind: str, found: Distribution, x: Array, style: dict[str, Any]) -> Line2D:
    y = _KINDS[kind][1](found, x)
    if isinstance(found, StepDistribution) and kind == "pdf":
        x = x[np.isin(x, found.steps.points)]
        ax.vlines(x, 0, found.pmf(x), color=style["color"], linewidth=1)
        y, style = found.pmf(x), style | {"linestyle": "none", "marker": "o", "markersize": 3}
    elif isinstance(found, StepDistribution) and found.steps.is_discrete:
        dots = {"marker": "o", "markersize": 3, "linewidth": 0.6}
        style = ({"drawstyle": "steps-post"} if kind == "cdf" else dots) | style
    elif kind == "pdf":
        y = np.where(np.isin(x, found.support()), np.nan, y)
    elif kind == "cdf":
        y = np.where(x == found.support()[1], 1 - found.atoms.get(found.support()[1], 0), y)
    return ax.plot(x, y, **style)[0]


def _share(found: Distribution, region: tuple[float, float] | None) -> str:
    if region is None or not found.has_cdf:
        return ""
    mass = found.cdf(region[1]) - found.cdf(region[0]) + found.atoms.get(region[0], 0.0)
    return f": {mass:.1%} in region"


def _atoms(
    ax: Axes, kind: str, found: Distribution, colour: Any, limits: tuple[float, float]
) -> None:
    """A stem with a dot for each atom on a bound; an arrow for one that is out of view."""
    if isinstance(found, StepDistribution):
        return
    for at, mass in found.atoms.items():
        if mass < _VISIBLE:
            continue
        x, is_lower = float(np.clip(at, *limits)), at == found.support()[0]
        marker = "o" if x == at else "<" if at < x else ">"
        stem: dict[str, Any] = {
            "color": colour,
            "marker": marker,
            "markevery": [1],
            "markersize": 5,
        }
        if kind == "cdf" and x == at:
            ax.plot([x, x], [0, mass] if is_lower else [1 - mass, 1], clip_on=False, **stem)
        elif kind == "curve" and x == at:
            ax.plot([x, x], [abs(1 - 2 * mass), max(1 - 2 * mass, 0)], clip_on=False, **stem)
        elif kind == "pdf":
            # An atom's height is its mass as a share of the axis, since it has no density.
            across = ax.get_xaxis_transform()
            ax.plot([x, x], [0, 0.95 * mass], transform=across, linewidth=2.5, **stem)
            crowd = sum(t.xy[0] == x and abs(t.xy[1] - 0.95 * mass) < 0.06 for t in ax.texts)  # type: ignore[attr-defined]
            ax.annotate(
                f"mass {mass:.2f}" + ("" if x == at else f" at {at:g}"),
                (x, 0.95 * mass),
                xycoords=across,
                xytext=(7 if is_lower else -7, crowd * (10 if mass < 0.5 else -10)),
                textcoords="offset points",
                ha="left" if is_lower else "right",
                color=colour,
                fontsize="small",
            )
