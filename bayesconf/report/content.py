"""What a report says, as blocks of plain text that each format escapes for itself."""

import numbers
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesconf.report import findings, tables
from bayesconf.report.forest import MOST_LABELS
from bayesconf.report.tables import Table
from bayesconf.report.view import suits_log
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution, Posterior
from bayesconf.results.region import Regions
from bayesconf.results.study import Study
from bayesconf.results.versions import versions


@dataclass(frozen=True)
class Heading:
    text: str
    depth: int


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""


@dataclass(frozen=True)
class Finding:
    paragraphs: list[Paragraph]


@dataclass(frozen=True)
class Listing:
    lines: list[str]


@dataclass(frozen=True)
class Plot:
    """``draw(ax=...)`` fills the axes of a figure that is ``height`` inches tall."""

    caption: str
    draw: Callable[..., Axes]
    height: float = 3.3


@dataclass(frozen=True)
class Figures:
    plots: list[Plot]


Block = Heading | Paragraph | Finding | Listing | Figures | Table

_TOLD = ("derivation", "reason", "notes", "warnings", "model")


def section(
    title: str | None,
    comparison: Comparison | None,
    studies: Sequence[Study],
    null: float | None,
    level: float,
) -> Iterator[Block]:
    """The part of a report on one focus, with the finding first."""
    if title is not None:
        yield Heading(title, 2)
    depth = 2 if title is None else 3
    said = [] if comparison is None else _said(comparison, level, bool(studies))
    for study in studies:
        lead, *rest = findings.of_study(study, level)
        said.append(Paragraph(" ".join(rest), lead))
    yield Finding(said)
    if isinstance(comparison, Regions):
        yield from _regions(comparison, level)
    elif comparison is not None:
        yield from _answers(comparison, null, level, depth)
    for study in studies:
        yield Heading("Coverage", depth)
        yield from _coverage(study, level)
    if comparison:
        yield from _derivations(comparison, depth)
    yield Heading("Provenance", depth)
    if comparison is not None:
        yield _provenance("Analysis.", {"versions": versions()} | comparison.provenance)
    for study in studies:
        yield _provenance("Study.", study.provenance)


def _said(comparison: Comparison, level: float, has_study: bool) -> list[Paragraph]:
    if isinstance(comparison, Regions):
        return [Paragraph(comparison.finding(level))]
    lead = findings.headline(comparison)
    said = [Paragraph(" ".join(findings.of_comparison(comparison, level)), lead)]
    if not has_study and lead and not lead.endswith(" agree."):
        said.append(Paragraph("A coverage study would show which to trust; none was given."))
    return said


def _regions(found: Regions, level: float) -> Iterator[Block]:
    if found:
        draw = partial(found.plot, levels=(0.5, level))
        yield Figures([Plot("Joint regions. Posteriors are dashed.", draw, 4.2)])
    yield tables.comparison_table(found, level)


def _default_null(found: Sequence[Distribution]) -> float | None:
    """Zero, if it carries an atom, or is inside the support and not utterly rejected."""
    is_inside = all(d.support()[0] < 0 < d.support()[1] for d in found)
    is_inside = is_inside and any(d.pvalue(0.0) > 1e-8 for d in found)
    return 0.0 if is_inside or any(d.atoms.get(0.0, 0) > 1e-3 for d in found) else None


def _method_last(table: Table) -> Table:
    """This keeps the numbers in view on a phone."""
    order = np.argsort(np.equal(table.header, "method"), kind="stable")
    return replace(table, cells=table.cells.iloc[:, order])


def _answers(
    comparison: Comparison, null: float | None, level: float, depth: int
) -> Iterator[Block]:
    found = list(comparison.values())
    if found:
        yield Figures(list(_plots(comparison, found, null, level)))
    yield Heading("Intervals and probabilities", depth)
    yield _method_last(tables.comparison_table(comparison, level))
    if not found:
        return
    yield tables.interval_table(comparison, sorted({0.5, 0.8, 0.9, 0.99, level}))
    if (null := _default_null(found) if null is None else null) is not None:
        yield tables.null_table(comparison, null)
    if len(gaps := comparison.gaps()):
        yield tables.gap_table(gaps)


def _plots(
    comparison: Comparison, found: Sequence[Distribution], null: float | None, level: float
) -> Iterator[Plot]:
    scale = "log" if suits_log(found) else "linear"
    draw = partial(comparison.plot, levels=level, null=null, xscale=scale)
    label = tables.percent(level)
    yield Plot(
        f"Confidence curves. Each meets the dotted line at the ends of its {label} interval. "
        + "Posteriors are dashed." * any(isinstance(each, Posterior) for each in found),
        draw,
    )
    if any(each.has_cdf for each in found):
        has_atoms = any(mass > 1e-3 for each in found for mass in each.atoms.values())
        jump, stem = " An atom is a jump.", " An atom is a stem, labelled with its mass."
        yield Plot("Distribution functions." + jump * has_atoms, partial(draw, kind="cdf"))
        yield Plot("Densities." + stem * has_atoms, partial(draw, kind="pdf"))
    rows = partial(draw, kind="forest", levels=(0.5, level))
    if len(found) > 1:
        yield Plot(f"Medians, with 50% and {label} intervals.", rows, max(3.3, 0.2 * len(found)))
    fused = next((each for each in found if getattr(each, "sources", None)), None)
    if fused is not None:
        draw, count = partial(fused.plot, levels=level, null=null), len(fused.sources)  # type: ignore[attr-defined]
        yield Plot(f"The fused curve ({fused.name}) over those of its {count} sources.", draw)
        height = max(3.3, 0.2 * min(count, MOST_LABELS) + 0.8)
        yield Plot(f"The sources' {label} intervals.", partial(draw, kind="forest"), height)


def _coverage(study: Study, level: float) -> Iterator[Block]:
    if study.data["score"].notnull().any():
        if study.data.sizes["scenario"] > 1:
            draw = partial(study.plot, "coverage", ci_prob=level)
            plots = [
                Plot(f"Coverage of {tables.percent(level)} intervals in each scenario.", draw),
                Plot(
                    "How often the interval lies above the truth.",
                    partial(draw, measure="truth_below"),
                ),
            ]
        else:
            plots = [
                Plot("Coverage against the nominal level.", partial(study.plot, "levels")),
                Plot("The error of each one-sided probability.", partial(study.plot, "uniformity")),
            ]
        yield Figures(plots)
    yield from map(_method_last, tables.condensed(tables.study_table(study, level), study, level))


def _derivations(comparison: Comparison, depth: int) -> Iterator[Block]:
    diagnostics = [found.diagnostics for found in comparison.values()]
    model: list[str] = next((each["model"] for each in diagnostics if each.get("model")), [])
    notes = dict.fromkeys(note for each in diagnostics for note in each.get("notes", ()))
    yield Heading("Model and methods", depth)
    yield Paragraph(comparison.focus, "Focus:")
    if model:
        yield Listing([part for line in model for part in str(line).splitlines()])
    yield from (Paragraph(str(note)) for note in notes)
    for name, found in comparison.items():
        told = found.diagnostics
        prefix = "Prior: " if isinstance(found, Posterior) else ""
        words = [prefix + str(told["derivation"])] if told.get("derivation") else []
        words += [f"Method: {found.method}"] if found.method != name or not words else []
        words += [told["reason"]] if told.get("reason") else []
        words += [f"Warning: {warning}" for warning in told.get("warnings", ())]
        facts = {key: x for key, x in told.items() if key not in _TOLD and _is_plain(x)}
        words += [f"Diagnostics: {_text(facts)}"] if facts else []
        yield Paragraph(" ".join(_sentence(str(each)) for each in words), f"{name}:")


def _sentence(text: str) -> str:
    """A symbol such as r* keeps its case."""
    text = re.sub(r"^[a-z](?=[a-z ])", lambda letter: letter[0].upper(), text)
    return text + "." * (not text.endswith("."))


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | numbers.Number | np.generic | Mapping)


def _text(value: Any, depth: int = 0) -> str:
    """Nested settings on one line; long lists are cut short."""
    if isinstance(value, Mapping) and "class" in value:
        # A procedure. A study wraps each prior in one.
        own = {key: x for key, x in value.items() if key not in ("class", "name")}
        if value["class"] == "Bayes":
            return _text(own["prior"], depth)
        return f"{value.get('name', value['class'])} {_text(own, 1)}".strip()
    if isinstance(value, Mapping):
        parts = [f"{key} {text}" for key, x in value.items() if (text := _text(x, depth + 1))]
        return f"({', '.join(parts)})" if depth and parts else "; ".join(parts)
    if isinstance(value, list | tuple | pd.Series) or np.ndim(value):
        parts = [_text(x, depth + 1) for x in list(value)[:8]] + ["..."] * (len(value) > 8)
        return f"[{', '.join(parts)}]" if parts else ""
    if value is None:
        return ""
    if np.asarray(value).dtype.kind != "f":
        return str(value)
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def _provenance(lead: str, provenance: Mapping[str, Any]) -> Paragraph:
    parts = [f"{key}: {text}" for key, value in provenance.items() if (text := _text(value))]
    return Paragraph(" ".join(map(_sentence, parts)), lead)
