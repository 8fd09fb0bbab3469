"""Summary tables, formatted once as plain text for every renderer."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution, format_region
from bayesconf.results.region import Regions
from bayesconf.results.study import Study


@dataclass(frozen=True)
class Table:
    """Cells of plain text. Each renderer escapes them for its own format."""

    title: str
    cells: pd.DataFrame
    notes: list[str]

    @property
    def header(self) -> list[str]:
        return [str(column) for column in self.cells.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [[str(cell) for cell in row] for row in self.cells.to_numpy()]

    @property
    def is_words(self) -> list[bool]:
        """Which columns hold names, and are aligned to the left."""
        return [name in ("procedure", "method", "posterior", "CD") for name in self.header]

    def text(self) -> str:
        notes = [textwrap.fill(note, 96, subsequent_indent="  ") for note in self.notes]
        return "\n".join([self.title, self.cells.to_string(index=False), *notes])

    def html(self) -> str:
        notes = "".join(f"<p><small>{html.escape(note)}</small></p>" for note in self.notes)
        body = self.cells.to_html(index=False, border=0)
        # These classes keep a notebook from reading dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(self.title)}</b></p>'
            f"{body}{notes}</div>"
        )


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def numbers(values: pd.Series, unit: float) -> list[str]:
    """Format a column so that three digits of ``unit``, a typical width, are visible."""
    finite = values[np.isfinite(values)].abs()
    largest = finite.max() if len(finite) else 1.0
    unit = unit if np.isfinite(unit) and unit > 0 else largest or 1.0
    if unit >= 1e-3 and largest < 1e7:
        form = f".{max(0, 3 - int(np.floor(np.log10(unit))))}f"
    else:
        form = f".{int(np.clip(4 + np.log10(max(largest / unit, 1)), 4, 12))}g"
    return ["" if np.isnan(value) else format(value, form) for value in values]


def shares(values: pd.Series) -> list[str]:
    return ["" if np.isnan(value) else f"{value:.4f}" for value in values]


def _notes(summary: pd.DataFrame, labels: pd.Series) -> list[str]:
    grouped: dict[str, list[str]] = {}
    for label, note in zip(labels, summary["note"], strict=True):
        if note:
            grouped.setdefault(note, []).append(label)
    return [f"{', '.join(dict.fromkeys(names))}: {note}" for note, names in grouped.items()]


def _region_table(regions: Regions, level: float) -> Table:
    summary = regions.summary(level)
    some: Any = next(iter(regions.values()), None)
    cells = {"procedure": summary["procedure"].tolist()}
    for name, axis in zip(some.foci if some else (), ("first", "second"), strict=False):
        low, high = summary[f"{axis}_lower"], summary[f"{axis}_upper"]
        cells[f"{name} from"] = numbers(low, (high - low).min())
        cells[f"{name} to"] = numbers(high, (high - low).min())
    cells["area"] = numbers(summary["area"], summary["area"].min())
    cells["method"] = summary["method"].tolist()
    title = f"{percent(level)} regions for {regions.focus}"
    return Table(title, pd.DataFrame(cells), _notes(summary, summary["procedure"]))


def comparison_table(comparison: Comparison, level: float = 0.95) -> Table:
    if isinstance(comparison, Regions):
        return _region_table(comparison, level)
    summary = comparison.summary(level)
    cells = summary[["procedure", "method"]].copy()
    with np.errstate(invalid="ignore"):
        widths = (summary["upper"] - summary["lower"]).to_numpy()
    unit = widths[widths > 0].min(initial=np.inf)
    for column in ("median", "lower", "upper"):
        cells[column] = numbers(summary[column], unit)
    if (summary["mcse"] > 0).any():
        cells["mcse"] = shares(summary["mcse"].where(summary["mcse"] > 0))
    title = f"{comparison.focus}: medians and {percent(level)} intervals"
    return Table(title, cells, _notes(summary, summary["procedure"]))


def study_table(study: Study, level: float = 0.95) -> Table:
    summary = study.summary(level)
    several = summary["scenario"].nunique() > 1
    cells = pd.DataFrame(index=summary.index)
    if several:
        is_repeated = any(summary[name].equals(summary["truth"]) for name in study.factors)
        labels = [*study.factors, *["truth"] * (not is_repeated)]
        is_ambiguous = summary.duplicated([*labels, "procedure"]).any()
        for column in ["scenario"] * bool(is_ambiguous) + labels:
            cells[column] = [
                f"{v:.6g}" if isinstance(v, float) else str(v) for v in summary[column]
            ]
    cells[["procedure", "method"]] = summary[["procedure", "method"]]
    for column in ("coverage", "mcse", "truth_below", "truth_above"):
        if column != "mcse" or not study.is_exact:
            cells[column] = shares(summary[column])
    if "width" in summary:
        cells["width"] = numbers(summary["width"], summary["width"].min())
    if summary["boundary"].any():
        cells["boundary"] = summary["boundary"]
    cells["failed"] = summary["failed"]
    if "coverage_min" in summary:
        cells["possible coverage"] = [
            f"{row.coverage_min:.4f} to {row.coverage_max:.4f}" if row.failed else ""
            for row in summary.itertuples()
        ]
    truth, notes = summary["truth"].iloc[0], _notes(summary, summary["procedure"])
    at = "" if several or np.isnan(truth) else f" at {truth:.6g}"
    if study.is_exact:
        notes.append(
            f"The enumeration leaves out a probability of {summary['left_out'].max():.2g}."
        )
    title = f"{study.focus}{at}: coverage of {percent(level)} intervals {effort(study)}"
    return Table(title, cells, notes)


def condensed(table: Table, study: Study, level: float, most: int = 40) -> list[Table]:
    """A long `study_table` as its coverages side by side, and each procedure's worst row."""
    cells, names = table.cells, list(study.procedures)
    if len(cells) <= most or len(names) == len(cells):
        return [table]
    labels = cells.iloc[:: len(names), : table.header.index("procedure")].reset_index(drop=True)
    grid = pd.DataFrame(cells["coverage"].to_numpy().reshape(-1, len(names)), columns=names)
    summary = study.summary(level)
    worst = summary["coverage"].fillna(-1).groupby(summary["procedure"], sort=False).idxmin()
    notes = [*table.notes, "The study's summary() has every scenario in full."]
    if failed := int(summary["failed"].sum()):
        notes.append(f"Over all procedures and scenarios, {failed:,} replicates failed.")
    return [
        Table(table.title, pd.concat([labels, grid], axis=1), []),
        Table("Each procedure's lowest coverage", cells.loc[worst], notes),
    ]


def effort(study: Study) -> str:
    return (
        "by enumeration" if study.is_exact else f"in {study.data.sizes['replicate']:,} replicates"
    )


def interval_table(comparison: Comparison, levels: Sequence[float]) -> Table:
    rows = [
        [name, f"{found.estimate:.4g}", *(region_text(found, level) for level in levels)]
        for name, found in comparison.items()
    ]
    cells = pd.DataFrame(rows, columns=["procedure", "estimate", *map(percent, levels)])
    return Table("Equal-tailed intervals at several levels", cells, [])


def region_text(found: Distribution, level: float) -> str:
    """The region, with enough digits to tell its ends apart."""
    pieces = found.region(level)
    ratios = [abs(b) / (b - a) for a, b in pieces if a < b and np.isfinite(b - a)]
    return format_region(pieces, int(np.clip(3 + np.log10(max([10, *ratios])), 4, 15)))


def null_table(comparison: Comparison, null: float) -> Table:
    rows = []
    for name, found in comparison.items():
        tails = [found.pvalue(null, side) if found.has_cdf else np.nan for side in _SIDES]
        rows.append(
            [name, *("" if np.isnan(p) else f"{p:.3g}" for p in (*tails, found.pvalue(null)))]
        )
    columns = ["procedure", f"at most {null:g}", f"at least {null:g}", "two-sided"]
    note = "For a CD these are p-values; for a posterior, probabilities given the data."
    return Table(f"Tail probabilities at {null:g}", pd.DataFrame(rows, columns=columns), [note])


_SIDES: tuple[Literal["greater", "less"], ...] = ("greater", "less")


def gap_table(gaps: pd.DataFrame) -> Table:
    cells = gaps[["posterior", "cd"]].rename(columns={"cd": "CD"})
    cells["gap"] = [f"{value:+.4f}" for value in gaps["gap"]]
    cells["mcse"] = shares(gaps["mcse"])
    cells["at"] = [f"{value:.4g}" for value in gaps["at"]]
    note = "The posterior's CDF less the CD's. A negative gap puts the posterior to the right."
    return Table("The largest gap between each posterior and each CD", cells, [note])
