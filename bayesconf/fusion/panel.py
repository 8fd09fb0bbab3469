"""The sources of a fusion, evaluated together for a batch of data sets."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesconf._types import Array, Score
from bayesconf.errors import InputError
from bayesconf.fusion.curves import from_cdf
from bayesconf.fusion.interpolation import Interpolated
from bayesconf.fusion.laws import Law, Student
from bayesconf.fusion.sources import Sources, as_law, distinct
from bayesconf.results.comparison import Comparison
from bayesconf.results.distribution import Distribution
from bayesconf.results.scale import Scale

Part = Distribution | Sources


@dataclass
class Combined:
    """A fusion of each data set of a batch. ``score(t, rows)`` is on the line of ``scale``."""

    score: Score
    scale: Scale
    centre: Array
    spread: Array
    method: str
    derivation: str
    #: The optimiser on the line, where there is one.
    peak: Array | None = None
    #: For the first data set: further nodes that a scan needs, and what to tell the user.
    nodes: Array = field(default_factory=lambda: np.empty(0))
    facts: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Group:
    """Sources of one kind: ``index[b, j]`` is the row of the law for ``columns[j]``."""

    law: Law
    columns: Array
    index: Array


@dataclass(frozen=True)
class Panel:
    """k sources for each of B data sets; an analysis has B = 1.

    Points are on the line of ``scale``, or on each source's own line if that is None. With
    ``uses_likelihood``, the scores are the signed roots of the sources' own likelihoods.
    """

    groups: list[Group]
    names: list[str]
    scale: Scale | None = None
    uses_likelihood: bool = False

    @classmethod
    def of(cls, parts: Sequence[tuple[str, Part]], batch: int | None = None) -> "Panel":
        """``batch`` is the number of data sets in a study, which is then the leading axis."""
        kinds: dict[Hashable, list[tuple[Law, Array, Array]]] = {}
        names: list[str] = []
        for label, part in parts:
            law = part.law if isinstance(part, Sources) else as_law(part)
            index = _index(part.shape if isinstance(part, Sources) else None, batch)
            count = index.shape[1]
            is_named = isinstance(part, Sources) and not label and len(part) == count
            kinds.setdefault(law.kind, []).append((law, len(names) + np.arange(count), index))
            names += part.names if is_named else [label] * count  # type: ignore[union-attr]
        groups = []
        for members in kinds.values():
            laws, columns, indexes = zip(*members, strict=True)
            starts = np.cumsum([0] + [len(law.centre) for law in laws])
            index = np.hstack([each + start for each, start in zip(indexes, starts, strict=False)])
            groups.append(Group(laws[0].stack(laws[1:]), np.concatenate(columns), index))
        return cls(groups, distinct(names))

    @property
    def rows(self) -> Array:
        return np.arange(len(self.groups[0].index))

    def each(self, value: Any) -> Array:
        """Shape (B, k), from ``value(law)``, which has one entry per row of the law or just one."""
        found = np.empty((len(self.rows), len(self.names)))
        for group in self.groups:
            values = np.broadcast_to(value(group.law), group.law.centre.shape)
            found[:, group.columns] = values[group.index]
        return found

    def shared(self) -> "Panel":
        """The panel on the values that every source allows."""
        lower = self.each(lambda law: law.scale.lower)[0]
        upper = self.each(lambda law: law.scale.upper)[0]
        if lower.max() >= upper.min():
            first, second = (
                f"{self.names[j]!r} on ({lower[j]:g}, {upper[j]:g})"
                for j in (upper.argmin(), lower.argmax())
            )
            raise InputError(
                f"The sources have disjoint supports: {first} and {second}. They cannot share a "
                "parameter; check that they are on the same scale."
            )
        return replace(self, scale=Scale(float(lower.max()), float(upper.min())))

    def scores(self, t: Array, rows: Array) -> Array:
        """Shape (n, k), at points t of shape (n, k), or (n,) if the sources share them."""
        t = np.broadcast_to(t if t.ndim == 2 else t[:, None], (len(rows), len(self.names)))
        if self._is_cheap:
            z = np.empty(t.shape)
            for group in self.groups:
                z[:, group.columns] = self._exact(group, t[:, group.columns], group.index[rows])
            return z
        cells = rows[:, None] * len(self.names) + np.arange(len(self.names))
        return self._interpolated(t.ravel(), cells.ravel()).reshape(t.shape)

    def _exact(self, group: Group, t: Array, index: Array) -> Array:
        law = group.law
        if self.scale is not None and self.scale != law.scale:
            t = law.scale.to_line(self.scale.from_line(t))
        score = law.root if self.uses_likelihood else law.score
        return score(t.ravel(), index.ravel()).reshape(t.shape)

    @cached_property
    def _interpolated(self) -> Score:
        """The score of each cell: a source in a data set, numbered along the rows of (B, k)."""
        owners, index = np.empty((2, len(self.rows), len(self.names)), dtype=int)
        for number, group in enumerate(self.groups):
            owners[:, group.columns], index[:, group.columns] = number, group.index

        def exact(t: Array, cells: Array) -> Array:
            z, numbers = np.empty(len(t)), owners.ravel()[cells]
            order = np.argsort(numbers, kind="stable")
            for own in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
                z[own] = self._exact(
                    self.groups[numbers[own[0]]], t[own], index.ravel()[cells[own]]
                )
            return z

        centre, spread = self.guides
        return Interpolated(exact, centre.ravel(), spread.ravel())

    @cached_property
    def _is_cheap(self) -> bool:
        """Whether every source is normal on its own scale."""
        return all(isinstance(g.law, Student) and np.isinf(g.law.df).all() for g in self.groups)

    @cached_property
    def guides(self) -> tuple[Array, Array]:
        """Each source's centre and spread, with shape (B, k)."""

        def moved(law: Law) -> tuple[Array, Array]:
            return move(law.centre, law.spread, law.scale, self.scale or law.scale)

        return self.each(lambda law: moved(law)[0]), self.each(lambda law: moved(law)[1])

    @cached_property
    def pooled(self) -> tuple[Array, Array]:
        """Roughly where a common parameter lies, and how precisely."""
        centre, spread = self.guides
        unit = spread.min(axis=1)
        weights = (unit[:, None] / spread) ** 2 * np.where(self.is_informative, 1, 1e-6)
        total = weights.sum(axis=1)
        return (weights * centre).sum(axis=1) / total, unit / np.sqrt(np.maximum(total, 1))

    @cached_property
    def is_informative(self) -> Array:
        return np.asarray(self.each(lambda law: law.is_informative) > 0)

    @cached_property
    def is_normal(self) -> bool:
        """Whether every score is a straight line, given by `guides`."""
        return self._is_cheap and all(group.law.scale == self.scale for group in self.groups)

    def named(self, which: Array) -> str:
        """A few of the sources picked by a mask, for a message."""
        names = [repr(self.names[j]) for j in np.flatnonzero(which)]
        return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def move(centre: Array, spread: Array, old: Scale, new: Scale) -> tuple[Array, Array]:
    """Carry guides from the line of one scale to that of another."""
    if old == new:
        return centre, spread
    x = old.from_line(centre + spread * np.array([[-1.0], [0.0], [1.0]]))
    low, middle, high = new.to_line(x)
    # A source that is centred beyond a bound matters within about its own width of that bound.
    width = np.log(np.clip((x[2] - x[0]) / 2, 1e-300, 1e300))
    if np.isfinite(new.upper - new.lower):
        width = np.sign(middle) * np.maximum(np.log(new.upper - new.lower) - width, 0)
    elif np.isfinite(new.upper):
        width = -width
    with np.errstate(invalid="ignore"):
        half = np.fmin(middle - low, high - middle)
    is_inside = np.isfinite(middle)
    return np.where(is_inside, middle, width), np.where(np.isfinite(half) & (half > 0), half, 1.0)


def _index(shape: tuple[int, ...] | None, batch: int | None) -> Array:
    if shape is None:
        return np.zeros((batch or 1, 1), dtype=int)
    if batch is None and len(shape) > 1:
        raise InputError(f"Sources have shape {shape}. Give one value per source.")
    if batch is not None and (shape[0] != batch or len(shape) > 2):
        raise InputError(
            f"Sources have shape {shape}, but there are {batch} data sets. Keep the data's leading "
            "axis, and give a source that never changes as a single distribution."
        )
    return np.arange(np.prod(shape)).reshape(batch or 1, -1)


def flatten(given: Any) -> list[tuple[str, Part]]:
    """Each source or run of sources, with the label that it was given."""
    parts = list(_walk(given, ""))
    if not any(isinstance(part, Distribution) or len(part) for _, part in parts):
        raise InputError("The list of sources is empty. Give at least one distribution.")
    return parts


def _walk(given: Any, label: str) -> Iterator[tuple[str, Part]]:
    if isinstance(given, Distribution):
        yield label or given.name, given
    elif isinstance(given, Sources):
        yield label, given
    elif hasattr(given, "logcdf"):
        yield label or "prior", from_cdf(given, name=label or "prior")
    elif isinstance(given, Comparison) and len(given) > 1 and "settings" in given.provenance:
        raise InputError(
            f"The answers in the comparison for {given.focus!r} come from the same data, so they "
            f"are not independent sources. Choose one, as in comparison[{list(given)[-1]!r}]."
        )
    elif isinstance(given, Mapping):
        for key, value in given.items():
            yield from _walk(value, str(key))
    elif isinstance(given, Iterable) and not isinstance(given, str | bytes):
        for value in given:
            yield from _walk(value, label)
    else:
        raise InputError(
            f"A source must be a bayesconf or SciPy distribution; got {given!r:.60}. Make one "
            "with from_estimate, from_interval or another function of bayesconf.fusion."
        )
