"""Plots of coverage studies. Each takes and returns Matplotlib axes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy.special import erf
from scipy.stats import binom

from bayesconf._types import Array
from bayesconf.errors import InputError, UndefinedError
from bayesconf.report.style import BESIDE, axes, colours, ink, literal, reveal
from bayesconf.results.checks import check_level, choose
from bayesconf.results.measures import Cell
from bayesconf.results.study import Study

#: Bands and bars reach this many Monte Carlo errors to each side: 95%.
_REACH = 1.96
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": ":", "zorder": 0}
_MARKERS = "os^Dv<>PX*"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_MOST_ZIPPED = 1000


def _chosen(study: Study, procedures: Sequence[str] | str | None) -> list[str]:
    """The procedures to draw: by default, all that answered anywhere."""
    if procedures is None:
        answered = study.data["score"].notnull().any(["scenario", "replicate"]).values
        procedures = [name for name, has in zip(study.procedures, answered, strict=True) if has]
    names = [procedures] if isinstance(procedures, str) else list(procedures)
    if not names:
        raise UndefinedError("There is nothing to plot: no procedure gave an answer.")
    return [study.procedures[study.position(name)] for name in names]


def _cells(study: Study, scenario: int, procedures: Sequence[str] | str | None) -> dict[str, Cell]:
    index = study.check_scenario(scenario)
    return {n: Cell(study.data, index, study.position(n)) for n in _chosen(study, procedures)}


def _describe(row: Any, names: Sequence[str]) -> str:
    values = [np.asarray(row[name]).item() for name in names]
    texts = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]
    return ", ".join(f"{name} = {text}" for name, text in zip(names, texts, strict=True))


def _title(study: Study, ax: Axes, cell: Cell, *first: str) -> None:
    several = study.data.sizes["scenario"] > 1
    parts = [*first, _describe(cell, study.factors or ["truth"])] if several else first
    ax.set_title(literal(", ".join(parts)), fontsize="medium")


def _legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """Labels are passed in, since Matplotlib would hide one that begins with an underscore."""
    handles, labels = [entry[0] for entry in entries], [literal(entry[1]) for entry in entries]
    ax.legend(handles, labels, **BESIDE)


def plot_levels(
    study: Study,
    *,
    ax: Axes | None = None,
    scenario: int = 0,
    procedures: Sequence[str] | None = None,
    difference: bool = False,
) -> Axes:
    """Coverage against the nominal level, with pointwise 95% Monte Carlo bands.

    With ``difference``, the nominal level is subtracted, which shows small errors.
    """
    cells, palette = _cells(study, scenario, procedures), colours(study.procedures)
    ax, levels, entries = axes(ax), np.linspace(0.005, 0.995, 199), []
    for name, cell in cells.items():
        found, error = np.array([cell.mean(cell.values("coverage", x)) for x in levels]).T
        found = found - levels * difference
        entries.append((ax.plot(levels, found, color=palette[name])[0], name))
        low, high = found - _REACH * error, found + _REACH * error
        ax.fill_between(levels, low, high, color=palette[name], alpha=0.15, linewidth=0)
    ax.plot([0, 1], [0, 0 if difference else 1], **_GUIDE)
    label = "coverage less the nominal level" if difference else "coverage"
    ax.set(xlabel="nominal level", ylabel=label, xlim=(0, 1))
    _title(study, ax, cell)
    _legend(ax, entries)
    return ax


def _distinguishing(table: pd.DataFrame, x: str, others: list[str]) -> list[str]:
    """The factors that are needed, beside x, to tell the scenarios apart."""
    kept = list(others)
    for name in reversed(others):
        without = [x, *(other for other in kept if other != name)]
        if len(table.drop_duplicates(without)) == len(table.drop_duplicates([x, *kept])):
            kept.remove(name)
    return kept


def plot_coverage(
    study: Study,
    *,
    ax: Axes | None = None,
    x: str | None = None,
    ci_prob: float = 0.95,
    measure: str = "coverage",
    procedures: Sequence[str] | None = None,
    where: dict[str, Any] | None = None,
) -> Axes:
    """Coverage, or another measure, against the truth or a factor, with 95% Monte Carlo bars.

    Parameters
    ----------
    x
        ``"truth"`` or a factor; by default, the one with the most values. Other factors get a
        line each.
    measure
        A variable of `Study.measures`. Power is against the first null value.
    where
        ``{factor: value}``, to draw only those scenarios.
    """
    names, level = _chosen(study, procedures), check_level(ci_prob, "ci_prob")
    found, factors = study.measures(level), [*study.factors, "truth"]
    if measure not in found or f"{measure}_mcse" not in found:
        known = ", ".join(repr(name) for name in found if f"{name}_mcse" in found)
        raise InputError(f"This study has no measure {measure!r}; it has {known}.")
    table = pd.DataFrame({name: found[name].values for name in factors})
    for name in [x or "truth", *(where or {})]:
        if name not in factors:
            raise InputError(f"{name!r} is not one of {', '.join(map(repr, factors))}.")
    for name, value in (where or {}).items():
        is_number = table[name].dtype.kind == "f" and not isinstance(value, str)
        table = table[
            np.isclose(table[name], value, 1e-9, 0) if is_number else table[name] == value
        ]
    if table.empty:
        raise InputError(f"No scenario has {where!r}.")
    x = x or str(table.nunique().idxmax())
    others = _distinguishing(table, x, [name for name in factors if name != x])
    groups = [rows for _, rows in table.groupby(others, dropna=False)] if others else [table]
    found = found.isel(null=0, missing_dims="ignore")
    ax, palette, entries = axes(ax), colours(study.procedures), []
    for name in names:
        for position, rows in enumerate(groups):
            is_text = rows[x].dtype.kind not in "iuf"
            rows = rows if is_text else rows.sort_values(x)
            own = found.isel(scenario=rows.index.to_numpy(), procedure=study.position(name))
            drawn = ax.errorbar(
                [literal(str(value)) for value in rows[x]] if is_text else rows[x],
                own[measure].values,
                None if study.is_exact else _REACH * own[f"{measure}_mcse"].values,
                color=palette[name],
                linestyle=_DASHES[position % len(_DASHES)],
                linewidth=1.2,
                marker=_MARKERS[position % len(_MARKERS)] if len(rows) <= 30 else None,
                markersize=4,
            )
            label = ", ".join(filter(None, [name, _describe(rows.iloc[0], others)]))
            entries.append((drawn.lines[0], label))
    reveal([line for line, _ in entries[:20]])
    tail = (1 - level) / 2
    nominal = {"coverage": level, "truth_below": tail, "truth_above": tail, "median_bias": 0}
    if measure in nominal:
        ax.axhline(nominal[measure], **_GUIDE)
    label = measure.replace("_", " ")
    label += "" if measure in ("median_bias", "risk") else f" at the {100 * level:.10g}% level"
    ax.set(xlabel=literal(f"true {study.focus}" if x == "truth" else x), ylabel=label)
    _legend(ax, entries)
    return ax


def uniform_band(count: int, points: Array, level: float) -> tuple[Array, Array]:
    """Limits that hold the empirical CDF of uniform draws at all the points, with this chance.

    They are binomial quantiles, whose common tail probability is found by simulation.
    """
    cells = np.diff(points, prepend=0, append=1)
    reached = np.random.default_rng(0).multinomial(count, cells, 2000).cumsum(axis=1)[:, :-1]
    pairs, which = np.unique(reached * len(points) + np.arange(len(points)), return_inverse=True)
    k, law = pairs // len(points), binom(count, points[pairs % len(points)])
    tails = np.minimum(law.cdf(k), law.sf(k - 1))[which].reshape(reached.shape)
    tail = np.quantile(tails.min(axis=1), 1 - level, method="lower")
    return binom.ppf(tail, count, points) / count, binom.isf(tail, count, points) / count


def plot_uniformity(
    study: Study,
    *,
    ax: Axes | None = None,
    scenario: int = 0,
    procedures: Sequence[str] | None = None,
    band: float = 0.95,
) -> Axes:
    """The empirical CDF of C(truth) less the uniform one, inside a simultaneous band.

    A calibrated procedure stays wholly inside with probability ``band``. Where procedures
    answered different numbers of replicates, the band is for the fewest.
    """
    cells, palette = _cells(study, scenario, procedures), colours(study.procedures)
    level, points = check_level(band, "band"), np.linspace(0, 1, 201)[1:-1]
    ax, entries = axes(ax), list[tuple[Any, str]]()
    for name, cell in cells.items():
        entries.append((ax.plot(points, cell.ecdf(points) - points, color=palette[name])[0], name))
    reveal([line for line, _ in entries[:20]])
    counts = [count for cell in cells.values() if (count := int(cell.answered.sum()))]
    if counts and not study.is_exact:
        low, high = uniform_band(min(counts), points, level)
        shade = ax.fill_between(points, low - points, high - points, color="0.88", zorder=-1)
        entries.append((shade, f"{100 * level:.10g}% simultaneous band"))
    ax.axhline(0, **_GUIDE)
    ax.set(xlabel="C(truth)", ylabel="empirical CDF less the uniform CDF", xlim=(0, 1))
    _title(study, ax, cell)
    _legend(ax, entries)
    return ax


def _require_widths(study: Study, ci_prob: float) -> float:
    level = check_level(ci_prob, "ci_prob")
    if "level" not in study.data.dims or not np.isclose(study.data["level"], level).any():
        raise UndefinedError(
            f"This plot needs intervals at level {level}. Run the study with widths=[{level}]."
        )
    return level


def plot_zip(
    study: Study,
    *,
    ax: Axes | None = None,
    scenario: int = 0,
    procedure: str | None = None,
    ci_prob: float = 0.95,
) -> Axes:
    """One procedure's intervals, ranked by how far out the truth is, so that misses are on top.

    The colour should change at the dotted line. Of many intervals, evenly ranked ones are drawn.
    """
    level = _require_widths(study, ci_prob)
    name, cell = next(iter(_cells(study, scenario, procedure).items()))
    is_drawn = "drawn_truth" in study.data
    lower, upper = (end - (cell["drawn_truth"] if is_drawn else 0) for end in cell.ends(level))
    truth, covers = 0.0 if is_drawn else float(cell["truth"]), cell.values("coverage", level) == 1
    rows = np.flatnonzero(~np.isnan(lower) & ~np.isnan(upper))
    if not len(rows):
        raise UndefinedError(f"There is nothing to plot: {name!r} gave no interval.")
    distance = erf(np.abs(cell["score"][rows]) / np.sqrt(2))
    rows = rows[np.lexsort((distance, ~covers[rows]))]
    ranks = (np.arange(_MOST_ZIPPED) + 0.5) / _MOST_ZIPPED
    rows = rows[np.searchsorted(np.cumsum(cell.weights[rows]) / cell.weights[rows].sum(), ranks)]
    ends = np.concatenate([lower[rows], upper[rows], [truth]])
    low, high = np.quantile(ends[np.isfinite(ends)], [0.002, 0.99])
    margin = 0.05 * ((high - low) or 1.0)
    low, high = min(low, truth) - margin, max(high, truth) + margin
    ax, entries = axes(ax), []
    for chosen, colour, label in ((covers, "0.7", "covers"), (~covers, "#D55E00", "misses")):
        drawn = chosen[rows]
        left, right = (np.clip(end[rows][drawn], low, high) for end in (lower, upper))
        ax.hlines(100 * ranks[drawn], left, right, color=colour, linewidth=0.5)
        entries.append((Patch(color=colour), label))
    ax.axvline(truth, color=ink(), linewidth=0.8)
    ax.axhline(100 * level, color=ink(), linewidth=0.8, linestyle=":")
    focus = f"{study.focus} less its true value" if is_drawn else study.focus
    ax.set(xlabel=literal(focus), ylabel="percentile of the confidence curve at the truth")
    ax.set(xlim=(low, high), ylim=(0, 100))
    _title(study, ax, cell, f"{name}: {100 * level:.10g}% intervals")
    _legend(ax, entries)
    return ax


def plot_widths(
    study: Study,
    *,
    ax: Axes | None = None,
    ci_prob: float = 0.95,
    procedures: Sequence[str] | None = None,
) -> Axes:
    """Median width against coverage, with one point per scenario and 95% Monte Carlo bars."""
    level, names = _require_widths(study, ci_prob), _chosen(study, procedures)
    found, palette, entries = study.measures(level), colours(study.procedures), []
    ax = axes(ax)
    for position, name in enumerate(names):
        own = found.sel(procedure=name)
        is_finite = np.isfinite(own["width"].values)
        own = own.isel(scenario=is_finite)
        drawn = ax.errorbar(
            own["coverage"].values,
            own["width"].values,
            _REACH * np.nan_to_num(own["width_mcse"].values, posinf=0.0),
            _REACH * own["coverage_mcse"].values,
            color=palette[name],
            marker=_MARKERS[position % len(_MARKERS)],
            linestyle="",
            elinewidth=0.8,
        )
        absent = "" if is_finite.all() else f" ({(~is_finite).sum()} without a finite width)"
        entries.append((drawn.lines[0], name + absent))
    ax.axvline(level, **_GUIDE)
    ax.set(xlabel=f"coverage at the {100 * level:.10g}% level", ylabel="median width")
    _legend(ax, entries)
    return ax


_KINDS: dict[str, Callable[..., Axes]] = {
    "levels": plot_levels,
    "coverage": plot_coverage,
    "uniformity": plot_uniformity,
    "zip": plot_zip,
    "widths": plot_widths,
}


def plot_study(study: Study, kind: str | None = None, **options: Any) -> Axes:
    """The plot of that kind; by default, the one that shows the whole study."""
    kind = kind or ("coverage" if study.data.sizes["scenario"] > 1 else "levels")
    return choose("kind", kind, _KINDS)(study, **options)
