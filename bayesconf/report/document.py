"""Write comparisons and studies as one report, in HTML, Markdown or LaTeX."""

import base64
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import style
from matplotlib.figure import Figure

from bayesconf.errors import InputError, StorageError
from bayesconf.report import escapes
from bayesconf.report.content import Block, Paragraph, Plot, section
from bayesconf.results.checks import check_level, check_number
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution
from bayesconf.results.files import write_atomically
from bayesconf.results.region import Region, Regions
from bayesconf.results.study import Study

#: For each suffix: its template, and the format of its figures.
FORMATS = {
    ".html": ("html", "svg"),
    ".htm": ("html", "svg"),
    ".md": ("md", "png"),
    ".markdown": ("md", "png"),
    ".tex": ("tex", "pdf"),
}


def write_report(
    path: str | os.PathLike[str],
    comparisons: Any = (),
    coverage: Any = (),
    *,
    null: float | Mapping[str, float] | None = None,
    ci_prob: float = 0.95,
    title: str | None = None,
    notes: str | Sequence[str] | None = None,
) -> None:
    """Write a report, in the format that the suffix names: ``.html``, ``.md`` or ``.tex``.

    HTML is one page that needs no network. The others keep their figures in a folder beside them.

    Parameters
    ----------
    comparisons
        A comparison, distribution or region; a list of them; or a mapping from section titles.
    coverage
        Likewise, studies. Each joins the section with its title or its focus, or gets its own.
    null
        The value at which to give tail probabilities, or one for each title or focus. By default
        it is zero, unless that is impossible or utterly rejected.
    ci_prob
        The level of the main intervals.
    title, notes
        The heading, and paragraphs of plain text to follow it, such as the credit for the data.
    """
    target, level = check_path(path), check_level(ci_prob, "ci_prob")
    sections = _sections(comparisons, coverage)
    notes = [notes] if isinstance(notes, str) else () if notes is None else notes
    blocks: list[Block] = [Paragraph(str(note)) for note in notes]
    nulls = _nulls(null, sections)
    for (heading, comparison, studies), value in zip(sections, nulls, strict=True):
        blocks += section(heading if len(sections) > 1 else None, comparison, studies, value, level)
    foci = ", ".join(dict.fromkeys(heading for heading, _, _ in sections))
    files = _render(target, title or f"Report on {foci}", blocks)
    try:
        for file, content in files.items():
            file.parent.mkdir(exist_ok=True)
            write_atomically(file, content)
    except OSError as error:
        raise StorageError(f"{str(target)!r} cannot be written ({error.strerror}).") from error


def check_path(path: Any, others: Sequence[str] = ()) -> Path:
    """Refuse a path that cannot take a report, or a file with one of the other suffixes."""
    known = [*FORMATS, *others]
    if not isinstance(path, str | os.PathLike) or Path(path).suffix.lower() not in known:
        raise InputError(f"The file's name must end in one of {', '.join(known)}; got {path!s}.")
    target = Path(path).expanduser()
    if target.is_dir() or not target.parent.is_dir():
        problem = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise StorageError(f"{str(target)!r} cannot be written: {problem}.")
    return target


Section = tuple[str, Comparison | None, list[Study]]


def _titled(given: Any, kinds: Any, what: str) -> Iterator[tuple[str, Any]]:
    if isinstance(given, kinds):
        yield given.focus, given
    elif isinstance(given, Mapping):
        for key, value in given.items():
            yield from ((str(key), each) for _, each in _titled(value, kinds, what))
    elif isinstance(given, Iterable) and not isinstance(given, str):
        for value in given:
            yield from _titled(value, kinds, what)
    elif given is not None:
        raise InputError(f"{what}; got {type(given).__name__}.")


def _sections(comparisons: Any, coverage: Any) -> list[Section]:
    sections: list[Section] = []
    wanted = "comparisons must hold comparisons, distributions or regions"
    for title, found in _titled(comparisons, Comparison | Distribution | Region, wanted):
        if not isinstance(found, Comparison):
            kind = Regions if isinstance(found, Region) else Comparison
            found = kind(found.focus, {found.name: found}, found.provenance)
        sections.append((title, found, []))
    for title, study in _titled(coverage, Study, "coverage must hold studies"):
        homes = [s for s in sections if s[0] == title]
        homes = homes or [s for s in sections if s[1] is not None and s[1].focus == title]
        if homes:
            min(homes, key=lambda home: len(home[2]))[2].append(study)
        else:
            sections.append((title, None, [study]))
    if not sections:
        raise InputError("There is nothing to report. Give a comparison or a study.")
    return sections


def _nulls(null: Any, sections: Sequence[Section]) -> list[float | None]:
    names = [(title, title if found is None else found.focus) for title, found, _ in sections]
    if isinstance(null, Mapping):
        for key in set(null).difference(*names):
            raise InputError(f"null names {key!r}, which is neither a focus nor a title here.")
        values = [null.get(title, null.get(focus)) for title, focus in names]
    else:
        values = [null] * len(sections)
    return [None if value is None else check_number(value, "null") for value in values]


def _image(plot: Plot, kind: str) -> bytes:
    # The page is white and has its own sizes, whatever style the session has chosen.
    with style.context(["default", _STYLE]):
        figure, buffer = Figure(figsize=(5.0, plot.height), layout="constrained"), io.BytesIO()
        plot.draw(ax=figure.add_subplot())
        figure.savefig(buffer, format=kind, dpi=160)
    return buffer.getvalue()


_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "pdf.fonttype": 42}


def _render(target: Path, title: str, blocks: Sequence[Block]) -> dict[Path, bytes]:
    """Every file of the report; the main one comes last."""
    template, kind = FORMATS[target.suffix.lower()]
    files: dict[Path, bytes] = {}
    stem = re.sub(r"[^A-Za-z0-9_-]", "-", target.stem)
    stem += "" if stem == target.stem else f"-{zlib.crc32(os.fsencode(target.stem)):08x}"

    def image(plot: Plot) -> str:
        content = _image(plot, kind)
        if template == "html":
            return "data:image/svg+xml;base64," + base64.b64encode(content).decode()
        name = f"{stem}_figures/figure-{len(files) + 1}.{kind}"
        files[target.parent / name] = content
        return name

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bayesconf.report"),
        autoescape=template == "html",
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        variable_start_string="((",
        variable_end_string="))",
    )
    environment.filters |= {"md": escapes.markdown, "tex": escapes.latex, "image": image}
    typed = [(type(block).__name__, block) for block in blocks]
    text = environment.get_template(f"report.{template}.jinja").render(title=title, blocks=typed)
    return files | {target: text.encode("utf-8")}
