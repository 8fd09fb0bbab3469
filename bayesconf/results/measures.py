"""The performance of one procedure in one scenario, with Monte Carlo errors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.results.status import Status, is_answer

#: Measures that are the mean of one value per replicate.
MEANS = ("coverage", "truth_below", "truth_above", "median_bias", "mean_width", "power", "risk")
#: Quantiles that cannot be found tend to be the far ones. Past this share, the rest would mislead.
MOST_LOST = 0.05


def misses(score: Array, edge: Array | int, level: float) -> tuple[Array, Array]:
    """Whether a value with this score is left out of the set on the low side, or the high side.

    The test is on the confidence curve, so it holds for sets in several pieces. A set that
    reaches a bound contains it, however much mass lies on the bound.
    """
    bound = -ndtri((1 - level) / 2) + 1e-9
    return (score < -bound) & (edge <= 0), (score > bound) & (edge >= 0)


@dataclass(frozen=True)
class Cell:
    """One procedure in one scenario of a study's data."""

    data: xr.Dataset
    scenario: int
    procedure: int

    def __getitem__(self, name: str) -> Array:
        variable = self.data.variables[name]
        place = {"scenario": self.scenario, "procedure": self.procedure, "replicate": self._rows}
        index: Any = tuple(place.get(str(dim), slice(None)) for dim in variable.dims)
        return np.asarray(variable.values[index])

    @property
    def is_exact(self) -> bool:
        return "probability" in self.data.variables

    @cached_property
    def _rows(self) -> slice:
        """Enumerated scenarios are padded to a common length."""
        if not self.is_exact:
            return slice(None)
        return slice(np.count_nonzero(self.data.variables["probability"].values[self.scenario]))

    @cached_property
    def answered(self) -> Array:
        return is_answer(self["status"])

    @cached_property
    def weights(self) -> Array:
        count = len(self.answered)
        return self["probability"] if self.is_exact else np.full(count, 1 / count)

    @property
    def left_out(self) -> float:
        return float(max(1 - self.weights.sum(), 0)) if self.is_exact else 0.0

    def ends(self, level: float) -> tuple[Array, Array]:
        """The interval ends, which are NaN where they were not computed."""
        known = self["level"] if "level" in self.data.variables else np.empty(0)
        match = np.flatnonzero(np.isclose(known, level, rtol=0, atol=1e-9))
        if not len(match):
            return (np.full(len(self.answered), np.nan),) * 2
        return self["lower"][:, match[0]], self["upper"][:, match[0]]

    def values(self, measure: str, level: float, null: int = 0) -> Array:
        """What each replicate contributes to one of `MEANS`; NaN if it has nothing to give."""
        score, edge = self["score"], self["edge"]
        if measure == "mean_width":
            lower, upper = self.ends(level)
            with np.errstate(invalid="ignore"):
                return np.where(lower == upper, 0.0, upper - lower)
        if measure == "risk":
            return self["loss"]
        if measure == "power":
            score = self["null_score"][:, null]
            found = np.logical_or(*misses(score, self["null_edge"][null], level))
        elif measure == "median_bias":
            found = (((score < 0) & (edge <= 0)) * 1.0 - ((score > 0) & (edge >= 0))) / 2
        else:
            below, above = misses(score, edge, level)
            found = {"coverage": ~(below | above), "truth_below": below, "truth_above": above}[
                measure
            ]
        return np.where(np.isnan(score), np.nan, found)

    def mean(self, values: Array) -> tuple[float, float]:
        """The mean over the replicates that have a value, and its Monte Carlo error."""
        known = ~np.isnan(values)
        if not known.any():
            return np.nan, np.nan
        values = values[known]
        with np.errstate(invalid="ignore", over="ignore"):
            if self.is_exact:
                return float(np.average(values, weights=self.weights[known])), 0.0
            return float(values.mean()), float(values.std() / np.sqrt(len(values)))

    def median(self, values: Array) -> tuple[float, float]:
        """The median, with an error from the order statistics that bracket it."""
        known = ~np.isnan(values)
        if not known.any():
            return np.nan, np.nan
        reach = 0.0 if self.is_exact else min(1 / np.sqrt(known.sum()), 0.5)
        low, middle, high = np.quantile(
            values[known],
            [0.5 - reach, 0.5, 0.5 + reach],
            weights=self.weights[known] if self.is_exact else None,
            method="inverted_cdf",
        )
        return float(middle), 0.0 if low == high else float(high - low) / 4

    def lost(self, values: Array) -> float:
        """The share of the answers whose quantiles were sought, but not found."""
        sought = self.answered & (np.arange(len(values)) < self["width_limit"])
        return float(
            self.weights[sought & np.isnan(values)].sum() / (self.weights[sought].sum() or 1)
        )

    def coverage_range(self, level: float) -> tuple[float, float]:
        """The coverage if every unresolved data set is a miss, and if every one is a hit."""
        least = float(self.weights[self.values("coverage", level) == 1].sum())
        return least, min(least + float(self.weights[~self.answered].sum()) + self.left_out, 1.0)

    @cached_property
    def counts(self) -> dict[Status, int]:
        found = np.bincount(self["status"], minlength=len(Status))
        return {status: int(found[status]) for status in Status}

    def ecdf(self, points: Array) -> Array:
        """The share of answered replicates in which C(truth) is at most each point."""
        pit, reached = self._ranked
        return np.asarray(reached[np.searchsorted(pit, points, side="right")])

    @cached_property
    def _ranked(self) -> tuple[Array, Array]:
        pit, weights = ndtr(self["score"][self.answered]), self.weights[self.answered]
        order = np.argsort(pit)
        return pit[order], np.append(0, np.cumsum(weights[order])) / (weights.sum() or np.nan)

    @property
    def distance_from_uniform(self) -> float:
        """The Kolmogorov distance of C(truth) from the uniform distribution."""
        pit, reached = self._ranked
        return float(np.maximum(reached[1:] - pit, pit - reached[:-1]).max(initial=reached[0]))

    def note(self, level: float) -> str:
        """Why a number is missing or needs care."""
        notes = [str(self["note"])]
        if str(self["method"]) == "refused":
            return notes[0]
        if causes := [
            f"{count:,} {status.name.lower().replace('_', ' ')}"
            for status, count in self.counts.items()
            if count and not is_answer(np.array(status))
        ]:
            notes.append(f"Failed: {', '.join(causes)}.")
        return " ".join(filter(None, [*notes, *self._width_notes(level)]))

    def _width_notes(self, level: float) -> list[str]:
        if "level" not in self.data.variables:
            return []
        if not np.isclose(self["level"], level, rtol=0, atol=1e-9).any():
            return []
        notes, limit = [], int(self["width_limit"])
        if limit < len(self.answered):
            which = "most probable data sets" if self.is_exact else "first replicates"
            notes.append(f"Widths are from the {limit:,} {which} only.")
        lower, upper = self.ends(level)
        if lost := self.lost(self.values("mean_width", level)):
            outcome = "so no width is given" if lost > MOST_LOST else "which the width leaves out"
            notes.append(
                f"An end could not be found for {100 * lost:.2g}% of intervals, {outcome}."
            )
        truth = self["drawn_truth" if "drawn_truth" in self.data.variables else "truth"]
        slack = 0.05 * self.values("mean_width", level)
        with np.errstate(invalid="ignore"):
            slack = np.where(np.isfinite(slack), slack, 0.05 * np.abs(truth))
            elsewhere = (truth < lower - slack) | (truth > upper + slack)
        if (elsewhere & (self.values("coverage", level) == 1)).any():
            notes.append(
                "Some sets have several pieces. Coverage counts them all; the width is that of "
                "the piece around the estimate."
            )
        return notes
