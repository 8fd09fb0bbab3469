"""Summary tables, formatted once and rendered as text or HTML."""

import html
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesconf.results.comparison import Comparison
from bayesconf.results.study import Study


@dataclass(frozen=True)
class Table:
    """Cells of plain text. Each renderer escapes them for its own format."""

    title: str
    cells: pd.DataFrame
    notes: list[str]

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


def _numbers(values: pd.Series, unit: float) -> list[str]:
    """Format a column so that three digits of ``unit``, a typical width, are visible."""
    finite = values[np.isfinite(values)].abs()
    largest = finite.max() if len(finite) else 1.0
    unit = unit if np.isfinite(unit) and unit > 0 else largest or 1.0
    if unit >= 1e-3 and largest < 1e7:
        form = f".{max(0, 3 - int(np.floor(np.log10(unit))))}f"
    else:
        form = f".{int(np.clip(4 + np.log10(max(largest / unit, 1)), 4, 12))}g"
    return ["" if np.isnan(value) else format(value, form) for value in values]


def _shares(values: pd.Series) -> list[str]:
    return ["" if np.isnan(value) else f"{value:.4f}" for value in values]


def _notes(summary: pd.DataFrame, labels: pd.Series) -> list[str]:
    grouped: dict[str, list[str]] = {}
    for label, note in zip(labels, summary["note"], strict=True):
        if note:
            grouped.setdefault(note, []).append(label)
    return [f"{', '.join(dict.fromkeys(names))}: {note}" for note, names in grouped.items()]


def comparison_table(comparison: Comparison, level: float = 0.95) -> Table:
    summary = comparison.summary(level)
    cells = summary[["procedure", "method"]].copy()
    with np.errstate(invalid="ignore"):
        widths = (summary["upper"] - summary["lower"]).to_numpy()
    unit = widths[widths > 0].min(initial=np.inf)
    for column in ("median", "lower", "upper"):
        cells[column] = _numbers(summary[column], unit)
    cells["mcse"] = _shares(summary["mcse"].where(summary["mcse"] > 0))
    title = f"{comparison.focus}: medians and {percent(level)} intervals"
    return Table(title, cells, _notes(summary, summary["procedure"]))


def study_table(study: Study, level: float = 0.95) -> Table:
    summary = study.summary(level)
    several = summary["scenario"].nunique() > 1
    cells = summary[["scenario"] * several + ["procedure", "method"]].copy()
    if several:
        cells.insert(1, "truth", [f"{value:.6g}" for value in summary["truth"]])
    for column in ("coverage", "mcse", "truth_below", "truth_above"):
        cells[column] = _shares(summary[column])
    if "width" in summary:
        cells["width"] = _numbers(summary["width"], summary["width"].min())
    if summary["boundary"].any():
        cells["boundary"] = summary["boundary"]
    cells["failed"] = summary["failed"]
    if "coverage_min" in summary:
        cells["possible coverage"] = [
            f"{row.coverage_min:.4f} to {row.coverage_max:.4f}" if row.failed else ""
            for row in summary.itertuples()
        ]
    at = "" if several else f" at {summary['truth'].iloc[0]:.6g}"
    title = (
        f"{study.focus}{at}: coverage of {percent(level)} intervals in "
        f"{study.data.sizes['replicate']:,} replicates"
    )
    return Table(title, cells, _notes(summary, summary["procedure"]))
