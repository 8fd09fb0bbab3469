"""The outcome of a coverage study."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from bayesconf.results.checks import check_level
from bayesconf.results.status import Status, is_answer


class Study:
    """Every procedure's verdict on the true focus, for every replicate.

    Attributes
    ----------
    data
        An `xarray.Dataset` over ``scenario``, ``procedure`` and ``replicate``. ``score`` is the
        normal quantile of C at the truth, and ``status`` a `Status`. With widths there are also
        the interval ends ``lower`` and ``upper`` at each ``level``.
    """

    def __init__(self, data: xr.Dataset) -> None:
        self.data = data

    @property
    def focus(self) -> str:
        return str(self.data.attrs["focus"])

    @property
    def seed(self) -> int:
        """Passing this as ``random_seed`` repeats the study."""
        return int(self.data.attrs["seed"])

    @property
    def pit(self) -> xr.DataArray:
        """C(true focus), uniform for an exact procedure; NaN where a replicate failed."""
        score = self.data["score"]
        return score.copy(data=ndtr(score.values)).rename("pit")

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """One row per scenario and procedure.

        Shares are of the answered replicates. Where some ``failed``, ``coverage_min`` and
        ``coverage_max`` count them all as misses and all as hits. ``boundary`` counts answers
        whose estimate was on a bound or infinite. ``width`` is the median length of the
        intervals, at the levels for which they were computed.
        """
        level = check_level(ci_prob, "ci_prob")
        rows = [
            self._row(self.data.isel(scenario=s, procedure=p), level)
            for s in range(self.data.sizes["scenario"])
            for p in range(self.data.sizes["procedure"])
        ]
        table = pd.DataFrame(rows)
        if not table["failed"].any():
            table = table.drop(columns=["coverage_min", "coverage_max"])
        return table

    def _row(self, cell: xr.Dataset, level: float) -> dict[str, Any]:
        status, score = cell["status"].values, cell["score"].values
        answered = is_answer(status)
        # An interval that reaches a bound contains it, however much mass lies on the bound.
        bound = -ndtri((1 - level) / 2) + 1e-9
        below = answered & (score < -bound) & (cell["edge"].values <= 0)
        above = answered & (score > bound) & (cell["edge"].values >= 0)
        count, total = int(answered.sum()), len(status)
        hits = count - int(below.sum() + above.sum())
        coverage, low, high = np.array([hits, below.sum(), above.sum()]) / (count or np.nan)
        row = {
            "scenario": int(cell["scenario"]),
            "truth": float(cell["truth"]),
            "procedure": str(cell["procedure"].values),
            "method": str(cell["method"].values),
            "coverage": coverage,
            "truth_below": low,
            "truth_above": high,
            "mcse": np.sqrt(coverage * (1 - coverage) / (count or np.nan)),
            "failed": total - count,
            "coverage_min": hits / total,
            "coverage_max": (hits + total - count) / total,
            "boundary": int((answered & (status != Status.OK)).sum()),
        }
        if "level" in cell.dims:
            row["width"] = _median_width(cell, level)
        return row | {"note": str(cell["note"].values) or _causes(status)}

    def __repr__(self) -> str:
        from bayesconf.report.tables import study_table

        return study_table(self).text()

    def _repr_html_(self) -> str:
        from bayesconf.report.tables import study_table

        return study_table(self).html()


def _median_width(cell: xr.Dataset, level: float) -> float:
    match = np.flatnonzero(np.isclose(cell["level"].values, level))
    if not len(match):
        return np.nan
    lower, upper = (cell[end].isel(level=match[0]).values for end in ("lower", "upper"))
    known = ~np.isnan(lower) & ~np.isnan(upper)
    with np.errstate(invalid="ignore"):
        widths = np.where(lower == upper, 0.0, upper - lower)[known]
    return float(np.quantile(widths, 0.5, method="lower")) if known.any() else np.nan


def _causes(status: Any) -> str:
    causes, counts = np.unique(status[~is_answer(status)], return_counts=True)
    parts = [
        f"{count} {Status(cause).name.lower().replace('_', ' ')}"
        for cause, count in zip(causes, counts, strict=True)
    ]
    return f"Failed: {', '.join(parts)}." if parts else ""
