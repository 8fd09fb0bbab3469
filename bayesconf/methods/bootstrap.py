"""The parametric bootstrap."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from bayesconf._types import Array
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.linalg import dot
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method, from_profile
from bayesconf.methods.calibrated import DRAWS
from bayesconf.methods.resampling import Draws, Law, resample
from bayesconf.methods.wald import standard_error
from bayesconf.results.checks import check_count
from bayesconf.results.status import Status, is_answer

#: The scores at which a simulated law is tabulated: close enough to stay within its error.
_KNOTS = np.linspace(-3.5, 3.5, 29)


@dataclass(frozen=True)
class Bootstrap(Method):
    """Efron's BCa, or the studentised estimate, from data simulated at the estimate.

    Both have an error of order 1 / n in each tail. BCa does not depend on the scale of the focus;
    its acceleration is a sixth of the skewness of the efficient score. The studentised form uses
    the declared scale. ``inner`` replaces ``draws`` in a study. The bootstrap is inconsistent
    when the estimate of the focus is on a bound or the support moves with it, and is refused.
    """

    kind: Literal["bca", "studentised"] = "bca"
    draws: int = DRAWS
    inner: int = 999
    name: str = "bootstrap"
    batch = 250

    def __post_init__(self) -> None:
        if self.kind not in ("bca", "studentised", "studentized"):
            raise InputError(f"kind must be 'bca' or 'studentised'; got {self.kind!r}.")
        check_count(self.draws, "draws", 100)
        check_count(self.inner, "inner", 99)

    def fit(self, sample: Sample) -> Fitted:
        profile, problem = sample.profile, sample.problem
        regular = is_answer(profile.fit.status) & np.isfinite(profile.peak) & ~profile.fit.is_walled
        if not sample.is_study and not regular[0]:
            raise NotApplicableError(
                "The estimate of the focus is on a bound, at the edge of the support or infinite, "
                "where the bootstrap is inconsistent. Use method='simulated'."
            )
        rows, count = np.flatnonzero(regular), self.inner if sample.is_study else self.draws
        status = np.where(
            is_answer(profile.fit.status) & ~regular, Status.UNDEFINED, profile.fit.status
        )
        tables: dict[int, tuple[Array, Array]] = {}
        details: dict[str, float] = {}
        se, normal = standard_error(profile), problem.focus.gradient(profile.fit.z)[1]
        if len(rows):
            values = resample(problem, profile.fit.z[rows], sample.seeds[rows], count, self._draw)
        for row, each in zip(rows, values if len(rows) else (), strict=True):
            if self.kind == "bca":
                table = _bca(each, profile.centre[row], normal[row], details)
            else:
                table = _studentised(each, profile.estimate[row], se[row], details)
                table = table and (problem.focus.scale.to_line(table[0]), table[1])
            if table is None or np.isfinite(table[0]).sum() < 2:
                status[row] = Status.INACCURATE
            else:
                tables[int(row)] = table
        scale = problem.focus.scale

        def score(psi: Array, rows: Array) -> Array:
            t, z = scale.to_line(psi), np.full(len(rows), np.nan)
            for row in tables.keys() & set(rows.tolist()):
                z[rows == row] = _interpolate(t[rows == row], *tables[row])
            return z

        def quantile(scores: Array, rows: Array) -> Array:
            ends = [np.interp(z, *tables[row][::-1]) for z, row in zip(scores, rows, strict=True)]
            return np.asarray(scale.from_line(np.reshape(ends, scores.shape)))

        # BCa's bias constant enters twice, and adds its own error to that of the quantile.
        mcse = (1.0 if self.kind != "bca" else 1.5) * 0.5 / np.sqrt(count)
        fields = {"status": status, "nodes": None, "mcse": mcse, "diagnostics": details}
        fitted = from_profile(profile, score, quantile=quantile, **fields)
        fitted.method = "bootstrap (BCa)" if self.kind == "bca" else "bootstrap (studentised)"
        return fitted

    def _draw(self, draws: Draws, owners: Array) -> Array:
        profile = draws.profile
        if self.kind == "bca":
            values = np.column_stack([profile.peak, draws.scores()])
        else:
            se = np.where(np.isinf(profile.peak), 0.0, standard_error(profile))
            values = np.column_stack([profile.estimate, se])
        return np.where(is_answer(profile.fit.status)[:, None], values, np.nan)


def _bca(
    draws: Array, estimate: float, normal: Array, details: dict[str, float]
) -> tuple[Array, Array] | None:
    law = Law(np.clip(draws[:, 0], -1e300, 1e300))
    scores = draws[np.isfinite(draws[:, 1:]).all(axis=1), 1:]
    if not law.is_usable or len(scores) < 2:
        return None
    bias = float(law.score(np.array(estimate), 1e-7))
    efficient = dot(scores, np.linalg.lstsq(scores.T @ scores, normal)[0])
    acceleration = float((efficient**3).mean() / (efficient**2).mean() ** 1.5 / 6)
    details.update(bias=bias, acceleration=acceleration, failed_draws=law.failures)
    knots = _knots(law)
    stretch = 1 + acceleration * (knots - bias)
    t, z = law.quantile(knots)[stretch > 0], ((knots - bias) / stretch - bias)[stretch > 0]
    return np.where(np.abs(t) > 1e200, np.copysign(np.inf, t), t), z


def _studentised(
    draws: Array, estimate: float, se: float, details: dict[str, float]
) -> tuple[Array, Array] | None:
    with np.errstate(divide="ignore", invalid="ignore"):
        law = Law(np.clip((estimate - draws[:, 0]) / draws[:, 1], -1e300, 1e300))
    if not law.is_usable or not se > 0:
        return None
    details.update(se=float(se), failed_draws=law.failures)
    steps = law.quantile(_knots(law))
    return estimate + se * np.where(np.abs(steps) > 1e200, steps * np.inf, steps), _knots(law)


def _knots(law: Law) -> Array:
    return np.asarray(_KNOTS[np.abs(_KNOTS) <= -ndtri(2 / len(law))])


def _interpolate(t: Array, knots: Array, scores: Array) -> Array:
    """Linear in the table, and beyond it too unless the remaining mass lies at that end."""
    finite = np.isfinite(knots)
    x, z = knots[finite], scores[finite]
    found = np.interp(t, x, z)
    for end, inner, side in ((0, min(3, len(x) - 1), -1), (-1, -min(4, len(x)), 1)):
        if finite[end]:
            with np.errstate(divide="ignore", invalid="ignore"):
                line = z[end] + (t - x[end]) * (z[end] - z[inner]) / (x[end] - x[inner])
            found = np.where(side * (t - x[end]) > 0, line, found)
    return np.asarray(found)
