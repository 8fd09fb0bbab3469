"""Read and check the numbers that describe sources."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.fusion.laws import Law
from bayesconf.fusion.sources import Sources
from bayesconf.results.checks import check_range, choose, numbers
from bayesconf.results.scale import Scale

SCALES = {
    "linear": Scale(),
    "log": Scale(0.0, np.inf),
    "logit": Scale(0.0, 1.0),
    "fisher-z": Scale(-1.0, 1.0),
}


def as_scale(name: Any) -> Scale:
    """The scale of that name, however "Fisher-z" is spelt."""
    is_fisher = isinstance(name, str) and name.lower().startswith("fisher")
    return choose("scale", "fisher-z" if is_fisher else name, SCALES)


def as_support(support: Any) -> Scale:
    return Scale(*check_range(support, "support"))


class Columns:
    """Arguments broadcast to one flat array each. With ``data``, a string names a column."""

    def __init__(self, data: Any, name: Any, **given: Any) -> None:
        if data is not None:
            is_column = isinstance(name, str) and name in data
            name = list(data[name]) if is_column else name
            given = {key: _column(data, value) for key, value in given.items()}
        indexes = [value.index for value in given.values() if isinstance(value, pd.Series)]
        if any(not index.equals(indexes[0]) for index in indexes):
            raise InputError(f"The Series for {', '.join(given)} have different indexes.")
        arrays = {key: numbers(value, key) for key, value in given.items()}
        try:
            self.shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        except ValueError:
            shapes = ", ".join(f"{key} {a.shape}" for key, a in arrays.items() if a.ndim)
            raise InputError(f"The shapes do not match: {shapes}.") from None
        if 0 in self.shape:
            raise InputError(f"{next(iter(given))} is empty. Give at least one source.")
        self._arrays = {key: np.broadcast_to(a, self.shape).ravel() for key, a in arrays.items()}
        count = self.shape[-1] if self.shape else 1
        if name is None and indexes and not isinstance(indexes[0], pd.RangeIndex):
            name = list(indexes[0])
        is_many = isinstance(name, Iterable) and not isinstance(name, str)
        self.names = list(map(str, name if is_many else ["" if name is None else name] * count))
        if len(self.names) != count:
            raise InputError(f"There are {len(self.names)} names for {count} sources.")
        for key, array in self._arrays.items():
            self.require(key, ~np.isnan(array), "is missing; drop that source or fill it in")

    def __getitem__(self, key: str) -> Array:
        return self._arrays[key]

    def require(self, key: str, holds: Array, complaint: str) -> None:
        if holds.all():
            return
        row = int(holds.argmin())
        position = row % len(self.names)
        label = repr(self.names[position]) if self.names[position] else f"at position {position}"
        which = f" of the source {label}" if self.shape else ""
        raise InputError(f"{key}{which} {complaint}; got {self[key][row]:.10g}.")

    def positive(self, key: str) -> Array:
        self.require(key, (self[key] > 0) & np.isfinite(self[key]), "must be positive and finite")
        return self[key]

    def whole(self, key: str, least: int = 0) -> Array:
        values = self[key]
        holds = np.isfinite(values) & (values == np.round(values)) & (values >= least)
        self.require(key, holds, f"must be a whole number, at least {least}")
        return values

    def on_line(self, key: str, scale: Scale) -> Array:
        t = np.asarray(scale.to_line(self[key]))
        inside = f"must lie strictly between {scale.lower:g} and {scale.upper:g}"
        self.require(key, np.isfinite(t), "must be finite" if scale.is_linear else inside)
        return t

    def sources(self, law: Law, focus: str) -> Any:
        """One distribution if every argument was a scalar, otherwise `Sources`."""
        found = Sources(law, self.shape or (1,), self.names, focus)
        return found if self.shape else found[0]


def _column(data: Any, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value not in data:
        raise InputError(f"data has no column {value!r}; it has {', '.join(map(repr, data))}.")
    return data[value]
