"""Laws seen as distributions, and any distribution seen as a law."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtr

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.fusion.laws import Law
from bayesconf.results.comparison import Comparison
from bayesconf.results.counts import score_from_tails
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution
from bayesconf.results.scale import Scale
from bayesconf.results.steps import StepDistribution


class LawCurve(Curve):
    """The curve of a law with one row. It is scanned on demand, since a fusion never needs that."""

    turns_back_by = 0.0

    def __init__(self, law: Law) -> None:
        self.law, self.scale = law, law.scale
        self._function = lambda t: law.score(t, np.zeros(len(t), dtype=int))

    @cached_property
    def _scanned(self) -> Curve:
        nodes = spread_nodes(self.scale, self.law.centre[0], self.law.spread[0])
        return Curve.scan(self._function, self.scale, nodes)

    nodes = property(lambda self: self._scanned.nodes)  # type: ignore[assignment]
    scores = property(lambda self: self._scanned.scores)  # type: ignore[assignment]


class Sources(Sequence[Distribution]):
    """The distributions that a ``from_...`` function makes from arrays.

    Index it by position or by name, and join it to other sources with ``+``. In a coverage study
    it has a leading axis of replicates, and can only be fused.
    """

    def __init__(self, law: Law, shape: tuple[int, ...], names: Sequence[str], focus: str) -> None:
        self.law, self.shape, self.names, self.focus = law, shape, list(names), focus

    def __len__(self) -> int:
        return self.shape[-1]

    def __getitem__(self, key: Any) -> Any:
        if len(self.shape) > 1:
            raise InputError(
                f"These sources were made from arrays of shape {self.shape}. Outside a coverage "
                "study, give one value per source."
            )
        if isinstance(key, slice):
            names = self.names[key]
            return Sources(self.law.take(key), (len(names),), names, self.focus)
        if isinstance(key, str) and key not in self.names:
            raise InputError(f"No source is named {key!r}.")
        row = self.names.index(key) if isinstance(key, str) else range(len(self))[key]
        law = self.law.take([row])
        fields = law.describe(0)
        name = self.names[row] or fields["method"]
        return Distribution(LawCurve(law), focus=self.focus, name=name, **fields)

    def __add__(self, other: Any) -> list[Any]:
        return [self, *other] if isinstance(other, list | tuple) else [self, other]

    def __radd__(self, other: Any) -> list[Any]:
        return [*other, self] if isinstance(other, list | tuple) else [other, self]

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Each source's median and interval, as for a comparison."""
        named = dict(zip(distinct(self.names), self, strict=True))
        return Comparison(self.focus, named).summary(ci_prob)

    def __repr__(self) -> str:
        return f"<{' x '.join(map(str, self.shape))} sources for {self.focus!r}>"


def distinct(names: Sequence[str]) -> list[str]:
    """Number the names that are blank or repeated."""
    repeated = pd.Index(names).duplicated(keep=False)
    return [
        f"{name or 'source'} {i + 1}" if again or not name else name
        for i, (name, again) in enumerate(zip(names, repeated, strict=True))
    ]


@dataclass(frozen=True, eq=False)
class CurveLaw(Law):
    """Any one distribution."""

    curve: Curve
    has_cdf: bool
    has_likelihood: bool = False

    def score(self, t: Array, rows: Array) -> Array:
        return self.curve.monotone(t) if self.has_cdf else self.curve(t)

    @property
    def is_informative(self) -> Array:
        return np.array([np.abs(self.curve.scores).max() > 1e-9])

    @property
    def kind(self) -> Any:
        return id(self)


def as_law(source: Distribution) -> Law:
    curve = _through_steps(source) if isinstance(source, StepDistribution) else source._curve
    if isinstance(curve, LawCurve):
        return curve.law
    # The quantiles of the continuous part, on the stretch that rises through the estimate.
    z, middle = curve.scores, int(np.abs(curve.scores).argmin())
    first, last = int(z[: middle + 1].argmin()), middle + int(z[middle:].argmax())
    p = np.maximum.accumulate(ndtr(z[first : last + 1]))
    wanted = p[0] + (p[-1] - p[0]) * ndtr([-1.0, 0.0, 1.0])
    low, centre, high = np.interp(wanted, p, curve.nodes[first : last + 1])
    centre, spread = (centre, (high - low) / 2) if high > low else (0.0, 1.0)
    is_profile = source.method == "profile"
    return CurveLaw(
        curve.scale, np.array([centre]), np.array([spread]), curve, source.has_cdf, is_profile
    )


def _through_steps(source: StepDistribution) -> Curve:
    """A continuous curve through the middle of each step."""
    steps = source.steps
    if not source.has_cdf or len(steps.points) < 2:
        raise InputError(
            f"The source {source.name!r} has no distribution function that spreads over several "
            "values, so it cannot be fused."
        )
    low, high = steps.scores[:-1], steps.scores[1:]
    below, above = (
        np.logaddexp(log_ndtr(low), log_ndtr(high)),
        np.logaddexp(log_ndtr(-low), log_ndtr(-high)),
    )
    scores = score_from_tails(below - np.log(2), above - np.log(2))
    known = np.isfinite(scores)
    return Curve.from_table(Scale(), steps.points[known], scores[known])
