"""Gather finished blocks into the arrays of a study."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesconf._types import Array
from bayesconf.results.status import Status
from bayesconf.study.scenario import Job, Outline
from bayesconf.study.verdicts import Verdicts

_LAST_DIMS = {"lower": "level", "upper": "level", "null_score": "null"}


class Tally:
    """The verdicts on one scenario's units, as far as they are in."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self.arrays = outline, dict[str, Array]()
        self.is_done = np.zeros(outline.units, dtype=bool)

    def add(self, start: int, found: Verdicts) -> None:
        units = self.outline.units
        stop = max(min(start + len(found["score"]), units), start)
        for name, values in found.items():
            if name not in self.arrays:
                self.arrays[name] = np.empty((units, *values.shape[1:]), values.dtype)
            self.arrays[name][start:stop] = values[: stop - start]
        self.is_done[start:stop] = True

    def missing(self) -> Iterator[tuple[int, int]]:
        """The blocks still to be fitted. A short first one gives an early estimate of the time."""
        units, size = self.outline.units, self.outline.block
        # Merged units are usually few. The edges must not depend on the count, which may grow.
        is_plain = self.outline.owners is None and self.outline.probability is None
        start, stop = 0, max(size // 8, 1) if is_plain else size
        while start < units:
            if not self.is_done[start:stop].all():
                yield start, min(stop, units)
            start, stop = stop, stop + size

    def by_replicate(self, name: str) -> Array:
        """An array with shape (procedures, replicates, ...)."""
        owners = self.outline.owners
        values = self.arrays[name] if owners is None else self.arrays[name][owners]
        values = np.swapaxes(values, 0, 1)
        if owners is not None and name in ("lower", "upper", "loss"):
            # Later copies of early data sets would make the common ones too common.
            for own, limit in zip(values, self.outline.width_limits, strict=True):
                own[limit:] = np.nan
        return values


def _edge(psi: Array | float, outline: Outline) -> Array:
    """-1 on the lower end of the focus's range, 1 on the upper, and otherwise 0."""
    upper, lower = (np.isclose(psi, end, 1e-11, 0) for end in (outline.upper, outline.lower))
    return np.asarray(upper.astype(np.int8) - lower)


def _padded(parts: Sequence[Array], axis: int, fill: Any) -> Array:
    """Stack the scenarios, whose numbers of data sets differ in an exact study."""
    shape = list(parts[0].shape)
    shape[axis] = max(part.shape[axis] for part in parts)
    whole = np.full((len(parts), *shape), fill, dtype=parts[0].dtype)
    for target, part in zip(whole, parts, strict=True):
        target[tuple(map(slice, part.shape))] = part
    return whole


def _factor(values: list[Any]) -> Array:
    mixed = any(isinstance(value, str) for value in values)
    return np.array([str(value) for value in values] if mixed else values)


def factor_names(jobs: Sequence[Job]) -> list[str]:
    return list(dict.fromkeys(name for job in jobs for name in job.setting.labels))


def assemble(jobs: Sequence[Job], tallies: Sequence[Tally]) -> xr.Dataset:
    outlines, questions = [tally.outline for tally in tallies], jobs[0].questions
    dims = ("scenario", "procedure", "replicate")
    variables: dict[str, Any] = {}
    for name in questions.blank(0):
        fill = Status.UNDEFINED if name == "status" else np.nan
        values = _padded([tally.by_replicate(name) for tally in tallies], 1, fill)
        variables[name] = ((*dims, _LAST_DIMS.get(name))[: values.ndim], values)
    count = values.shape[2]
    if any("drawn_truth" in tally.arrays for tally in tallies):
        drawn = [t.arrays.get("drawn_truth", np.full(count, t.outline.psi)) for t in tallies]
        variables["drawn_truth"] = (dims[::2], np.stack(drawn))
    if masses := [o.probability for o in outlines if o.probability is not None]:
        variables["probability"] = (dims[::2], _padded(masses, 0, 0.0))
    coords: dict[str, Any] = {
        "scenario": np.arange(len(jobs)),
        "procedure": [procedure.name for procedure in jobs[0].procedures],
        "replicate": np.arange(count),
        "truth": ("scenario", [outline.psi for outline in outlines]),
    }
    for name in factor_names(jobs):
        coords[name] = ("scenario", _factor([job.setting.labels.get(name, np.nan) for job in jobs]))
    if questions.levels:
        coords["level"] = list(questions.levels)
    if questions.nulls:
        coords["null"] = nulls = np.array(questions.nulls)
        variables["null_edge"] = (("scenario", "null"), [_edge(nulls, o) for o in outlines])
    variables |= {
        "edge": ("scenario", [_edge(outline.psi, outline) for outline in outlines]),
        "method": (dims[:2], [outline.methods for outline in outlines]),
        "note": (dims[:2], [outline.notes for outline in outlines]),
        "width_limit": (dims[:2], [outline.width_limits for outline in outlines]),
    }
    return xr.Dataset(variables, coords)
