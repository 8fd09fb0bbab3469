"""Batches of confidence distributions from one family, held as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import hyp2f1, logsumexp

from bayesconf._types import Array
from bayesconf.fusion.tails import chi2_score, student_score
from bayesconf.results.counts import score_from_tails, tilted_logs, tilted_score
from bayesconf.results.distribution import described
from bayesconf.results.roots import solve_between
from bayesconf.results.scale import Scale


@dataclass(frozen=True, eq=False)
class Law:
    """Distributions for t, the parameter mapped to the real line by ``scale``.

    Every array has one entry per distribution. ``centre`` and ``spread`` say roughly where each
    lies on the line.
    """

    scale: Scale
    centre: Array
    spread: Array

    #: Whether `root` comes from a real likelihood.
    has_likelihood = True

    def score(self, t: Array, rows: Array) -> Array:
        """Phi^-1 of the CDF of distribution ``rows[i]`` at ``t[i]``."""
        raise NotImplementedError

    def root(self, t: Array, rows: Array) -> Array:
        """The signed root of the deviance of the likelihood behind each distribution."""
        return self.score(t, rows)

    def describe(self, row: int) -> dict[str, Any]:
        """The ``method``, ``estimate`` and ``diagnostics`` of one distribution."""
        raise NotImplementedError

    @property
    def is_informative(self) -> Array:
        return np.ones(len(self.centre), dtype=bool)

    @property
    def kind(self) -> Any:
        """Laws of one kind can be stacked."""
        return type(self), self.scale

    def _arrays(self) -> dict[str, Array]:
        values = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}

    def take(self, rows: Any) -> Self:
        chosen: dict[str, Any] = {name: value[rows] for name, value in self._arrays().items()}
        return replace(self, **chosen)

    def stack(self, others: Sequence[Self]) -> Self:
        if not others:
            return self
        joined: dict[str, Any] = {
            name: np.concatenate([value, *(getattr(other, name) for other in others)])
            for name, value in self._arrays().items()
        }
        return replace(self, **joined)


def line_units(scale: Scale) -> float:
    """The length on the line of one customary unit: for a correlation, t is twice Fisher's z."""
    return 2.0 if scale == Scale(-1.0, 1.0) else 1.0


def _fields(method: str, derivation: str, estimate: Any = None, **facts: Any) -> dict[str, Any]:
    return {"method": method, "estimate": estimate, "diagnostics": described(derivation, **facts)}


@dataclass(frozen=True, eq=False)
class Student(Law):
    """(t - centre) / spread has Student's distribution; the normal if ``df`` is infinite."""

    df: Array

    def score(self, t: Array, rows: Array) -> Array:
        return student_score((t - self.centre[rows]) / self.spread[rows], self.df[rows])

    def root(self, t: Array, rows: Array) -> Array:
        # The profile likelihood of the mean of df + 1 normal observations.
        ratio, df = (t - self.centre[rows]) / self.spread[rows], self.df[rows]
        with np.errstate(invalid="ignore", over="ignore"):
            root = np.sign(ratio) * np.sqrt((df + 1) * np.log1p(ratio**2 / df))
        return np.where(np.isinf(df), ratio, root)

    def describe(self, row: int) -> dict[str, Any]:
        df, se = float(self.df[row]), float(self.spread[row]) / line_units(self.scale)
        estimate = float(self.scale.from_line(self.centre[row]))
        if np.isinf(df):
            return _fields("normal", "A normal estimate with its standard error.", estimate, se=se)
        return _fields("student", "An estimate whose t ratio is a pivot.", estimate, se=se, df=df)


@dataclass(frozen=True, eq=False)
class Variance(Law):
    """The estimate, ``exp(centre)``, is the variance times chi-square / df."""

    df: Array

    def score(self, t: Array, rows: Array) -> Array:
        ratio = np.exp(np.minimum(self.centre[rows] - t, 600))
        return -chi2_score(self.df[rows] * ratio, self.df[rows])

    def root(self, t: Array, rows: Array) -> Array:
        gap = np.minimum(self.centre[rows] - t, 600)
        return np.asarray(-np.sign(gap) * np.sqrt(self.df[rows] * (np.expm1(gap) - gap)))

    def describe(self, row: int) -> dict[str, Any]:
        derivation = "The chi-square pivot for the variance of normal observations."
        return _fields("chi-square", derivation, df=float(self.df[row]))


@dataclass(frozen=True, eq=False)
class Correlation(Law):
    """Fisher's exact CD, P(R >= r), for the correlation of n binormal pairs.

    With x the value and c the estimate on Fisher's z scale, its density is proportional to
    cosh(x)^(-1/2) cosh(x - c)^(3/2 - n) 2F1(3/2, -1/2; n - 1/2; (1 + tanh x tanh c) / 2).
    """

    n: Array

    def _log_tail(self, x: Array, side: Array, rows: Array) -> Array:
        # A double-exponential rule on the half line, in units of the density's decay length.
        s = np.arange(-3.4, 4.2, 0.12)
        c, n = self.centre[rows, None] / 2, self.n[rows, None]
        length = 1 / (np.sqrt(n - 2) + (n - 2) * np.tanh(np.abs(x[:, None] - c)))
        distance = length * np.exp(s - np.exp(-s))
        y = x[:, None] + side[:, None] * distance
        series = hyp2f1(1.5, -0.5, n - 0.5, (1 + np.tanh(y) * np.tanh(c)) / 2)
        height = (1.5 - n) * _log_cosh(y - c) - _log_cosh(y) / 2
        weights = series * distance * (1 + np.exp(-s))
        return np.asarray(logsumexp(height, axis=1, b=weights))

    @cached_property
    def _log_total(self) -> Array:
        rows, up = np.arange(len(self.n)), np.ones(len(self.n))
        return np.asarray(
            np.logaddexp(*(self._log_tail(self.centre / 2, s, rows) for s in (up, -up)))
        )

    def score(self, t: Array, rows: Array) -> Array:
        side = np.where(t < self.centre[rows], -1.0, 1.0)
        tail = self._log_tail(np.clip(t / 2, -1e3, 1e3), side, rows) - self._log_total[rows]
        return np.asarray(-side * score_from_tails(tail, np.log1p(-np.exp(tail))))

    def root(self, t: Array, rows: Array) -> Array:
        gap = (t - self.centre[rows]) / 2
        return np.asarray(np.sign(gap) * np.sqrt(2 * self.n[rows] * np.maximum(_log_cosh(gap), 0)))

    def describe(self, row: int) -> dict[str, Any]:
        derivation = "The exact distribution of the correlation of binormal pairs."
        return _fields("exact correlation", derivation, n=int(self.n[row]))


def _log_cosh(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, -x) - np.log(2))


@dataclass(frozen=True, eq=False)
class Tilted(Law):
    """A count whose canonical parameter is t; see `bayesconf.results.counts`."""

    log_weights: Array
    observed: Array
    is_conservative: bool

    def score(self, t: Array, rows: Array) -> Array:
        weights, observed = self.log_weights, self.observed
        return tilted_score(weights, observed, t, rows, conservative=self.is_conservative)

    def _loglik(self, t: Array, rows: Array) -> Array:
        return tilted_logs(self.log_weights, self.observed, t, rows)[1]

    @cached_property
    def widths(self) -> Array:
        return np.asarray(np.isfinite(self.log_weights).sum(axis=1))

    @cached_property
    def _peak(self) -> tuple[Array, Array]:
        """Where each likelihood is highest, and its logarithm there."""

        def descent(t: Array, rows: Array) -> Array:
            step = 1e-3 * self.spread[rows]
            return np.asarray(self._loglik(t - step, rows) - self._loglik(t + step, rows)) * 500

        peak = np.where(self.observed == 0, -np.inf, np.inf)
        rows = np.flatnonzero((self.observed > 0) & (self.observed < self.widths - 1))
        centre, reach = self.centre[rows], 5 * self.spread[rows] + 2
        peak[rows] = solve_between(descent, rows, 0 * centre, centre - reach, centre + reach)
        return peak, self._loglik(peak, np.arange(len(peak)))

    def root(self, t: Array, rows: Array) -> Array:
        peak, top = (each[rows] for each in self._peak)
        size = np.sqrt(2 * np.maximum(top - self._loglik(t, rows), 0))
        return np.where(t < peak, -size, size)

    @property
    def is_informative(self) -> Array:
        return np.asarray(self.widths > 1)

    @property
    def kind(self) -> Any:
        return super().kind, self.is_conservative, self.log_weights.shape[1]

    def describe(self, row: int) -> dict[str, Any]:
        share = "in full in each tail" if self.is_conservative else "by half"
        derivation = f"The exact tail of the count, with the observed value counted {share}."
        estimate = None if self.is_informative[row] else np.nan
        return _fields("exact" if self.is_conservative else "mid-p", derivation, estimate)
