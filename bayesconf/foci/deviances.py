"""The confidence curve of a discrete parameter (Cunen, Hermansen and Hjort 2018).

cc(k) is the chance that the profile deviance at k is below its observed value, for data simulated
at k and the fit there. The deviance has no chi-square limit, however much data there is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array, Data
from bayesconf.errors import ConvergenceError, NotApplicableError
from bayesconf.foci.base import prepared
from bayesconf.foci.scanning import heights, places
from bayesconf.foci.screening import Screener
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.methods.resampling import MOST_FAILURES
from bayesconf.progress import progress
from bayesconf.results.status import Status, is_answer
from bayesconf.results.steps import StepDistribution, Steps

#: Deviances that differ by less than this are equal but for the fits' tolerance.
TIE = 1e-6
#: Unless told how many draws to make, an analysis aims at this many seconds of one core.
_AIM, _LONGEST = 8, 7200
_FEWEST, _MOST = 1000, 32768
#: A value whose deviance is this far beyond any simulated one is not simulated itself.
_MARGIN = 4.0


def simulated_deviances(
    scanner: Screener,
    z: Array,
    values: Array,
    seeds: Array,
    count: int,
    enough: Array | None = None,
    advance: Callable[[float], Any] = float,
) -> Array:
    """For each row of z and value, the deviance there of ``count`` data sets drawn there.

    With ``enough``, they only show which side of it they lie on.
    """
    most = int(np.clip(2**22 // (scanner.graph.size + scanner.count * z.shape[1] ** 2), 1, 4096))
    found, waiting, pending = [], 0, list[tuple[Array, Data]]()
    for row, seed in enumerate(seeds):
        rng = np.random.default_rng([int(seed), count])
        for start in range(0, count, most):
            length = min(most, count - start)
            pending.append(
                (np.full(length, row), scanner.simulate(z[row], values[row], length, rng))
            )
            waiting += length
            if waiting < most and (row < len(seeds) - 1 or start + length < count):
                continue
            owners = np.concatenate([rows for rows, _ in pending])
            data = tuple(map(np.concatenate, zip(*(data for _, data in pending), strict=True)))
            goal = None if enough is None else enough[owners] - TIE
            found.append(scanner.deviances(data, values[owners], z[owners], goal))
            advance(waiting)
            waiting, pending = 0, []
    return np.concatenate(found).reshape(len(seeds), count)


def exceedance(simulated: Array, observed: Array) -> Array:
    """The Monte Carlo p-value of each row; NaN if too many of its draws failed."""
    known = (~np.isnan(simulated)).sum(axis=1)
    share = ((simulated >= observed[:, None] - TIE).sum(axis=1) + 1) / (known + 1)
    return np.where(known >= (1 - MOST_FAILURES) * simulated.shape[1], share, np.nan)


def affordable(scanner: Screener, runs: int, draws: int | None) -> int:
    """The draws for each of several runs."""
    each = runs * scanner.microseconds / 1e6
    draws = draws or int(np.clip(_AIM / each, _FEWEST, _MOST))
    if draws * each > _LONGEST:
        raise NotApplicableError(
            f"Simulating the deviance of {scanner.name!r} would take about "
            f"{draws * each / 3600:.0f} hours. Narrow its range, or ask for fewer draws=."
        )
    return draws


def _ceiling(scanner: Screener, fits: Optimum, seed: int) -> float:
    """The largest of a thousand deviances, simulated all along the range."""
    usable = np.flatnonzero(is_answer(fits.status))
    ranked = usable[np.argsort(fits.value[usable])]
    k = np.concatenate([x[np.linspace(0, len(x) - 1, 8).astype(int)] for x in (usable, ranked)])
    found = simulated_deviances(scanner, fits.z[k], scanner.values[k], seed ^ np.arange(16), 64)
    return float(np.max(found, initial=0.0, where=~np.isnan(found)))


def _pvalues(deviances: Array, ceiling: float) -> tuple[Array, Array]:
    """The values to simulate, and p-values for the rest, whose tail is taken as chi-square's."""
    near = np.flatnonzero((deviances > TIE) & (deviances < ceiling + _MARGIN))
    return near, np.where(deviances > TIE, np.exp(np.minimum(ceiling - deviances, 0) / 2) / 1024, 1)


def confidence_curve(name: str, draws: int | None, sample: Sample) -> StepDistribution:
    scanner, seed = prepared(sample), int(sample.seeds[0])
    fits = sample.shared("fits", lambda: scanner.observed(sample.data))
    deviances = 2 * (fits.value.max() - fits.value)
    affordable(scanner, 2, draws)
    near, pvalues = _pvalues(deviances, _ceiling(scanner, fits, seed))
    counts, failed = np.full(len(pvalues), _FEWEST), 0

    def refine(k: Array, count: int) -> int:
        is_long = sample.shows_progress and len(k) * count * scanner.microseconds > 5e6
        with progress("Simulating", len(k) * count, is_long) as bar:
            found = simulated_deviances(
                scanner, fits.z[k], scanner.values[k], seed ^ k, count, deviances[k], bar
            )
        pvalues[k], counts[k] = exceedance(found, deviances[k]), count
        return int(np.isnan(found).sum())

    if len(near):
        count = affordable(scanner, len(near), draws)
        # A first look settles the values that are outside every usual set.
        failed = refine(near, _FEWEST if draws is None else count)
        open_ = near[pvalues[near] > 0.004]
        if draws is None and len(open_) and (count := affordable(scanner, len(open_), None)) > 1500:
            failed = refine(open_, count)
    if np.isnan(pvalues).any():
        raise ConvergenceError(
            f"Over {MOST_FAILURES:.0%} of the simulated data sets could not be fitted at every "
            f"value of {scanner.name!r}. Narrow its range so that each side keeps a few "
            "observations."
        )
    best, graph = int(fits.value.argmax()), scanner.graph
    theta = scanner.held.slot.filled(
        scanner.problem.frame.theta(fits.z[best], np), scanner.values[best]
    )
    return StepDistribution(
        Steps.from_curve(graph.labels, 1 - pvalues),
        focus=graph.focus_name,
        name=name,
        method="simulated",
        estimate=float(graph.labels[best]),
        mcse=float(np.sqrt(pvalues * (1 - pvalues) / counts).max()),
        diagnostics={
            "derivation": "At each value, the profile deviance is referred to its law under the "
            "fit at that value. Values far beyond every simulated deviance are extrapolated.",
            "draws": int(counts.max()),
            "simulated_values": len(near),
            "failed_draws": int(failed),
            "loglik": float(fits.value[best]),
            "mle": graph.space.as_dict(theta),
            "deviance": deviances[np.argsort(graph.labels)],
            "notes": list(graph.notes),
            "warnings": [],
        },
    )


@dataclass(frozen=True)
class Curves(Procedure):
    """The curve of each replicate. Simulation stops early where the truth is plainly inside."""

    name: str
    inner: int
    ceiling: float = np.inf
    batch = 100
    width_limit = 20

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Curves":
        scanner = prepared(pilot)
        fits = scanner.every(scanner.example)
        return replace(self, ceiling=_ceiling(scanner, fits, int(pilot.seeds[0])))

    def _nested(
        self, scanner: Screener, z: Array, k: Array, seeds: Array, observed: Array
    ) -> Array:
        """Besag and Clifford's sequential p-values, in two stages."""
        first, values = min(self.inner, 40), scanner.values[k]
        simulated = simulated_deviances(scanner, z, values, seeds, first, observed)
        reached = np.cumsum(simulated >= observed[:, None] - TIE, axis=1) >= 12
        pvalues = np.where(
            reached[:, -1], 12 / (reached.argmax(axis=1) + 1), exceedance(simulated, observed)
        )
        if len(rest := np.flatnonzero(~reached[:, -1])) and self.inner > first:
            more = simulated_deviances(
                scanner, z[rest], values[rest], seeds[rest] ^ 1, self.inner - first, observed[rest]
            )
            pvalues[rest] = exceedance(np.hstack([simulated[rest], more]), observed[rest])
        return pvalues

    def fit(self, sample: Sample) -> Fitted:
        scanner = prepared(sample)
        labels = scanner.graph.labels
        fits = sample.shared("every", lambda: scanner.every(sample.data))
        profile = heights(fits).reshape(len(sample), -1)
        deviances = 2 * (profile.max(axis=1, keepdims=True) - profile)
        z, answered = fits.z.reshape(*profile.shape, -1), ~np.isnan(deviances).any(axis=1)
        estimate = np.where(answered, labels[profile.argmax(axis=1)], np.nan)

        def pvalues(rows: Array, k: Array) -> Array:
            near, found = _pvalues(deviances[rows, k], self.ceiling)
            if len(near):
                row, at = rows[near], k[near]
                seeds = sample.seeds[row] ^ (2 * at)
                found[near] = self._nested(scanner, z[row, at], at, seeds, deviances[row, at])
            return np.where(answered[rows], found, np.nan)

        def score(psi: Array, rows: Array) -> Array:
            k, is_possible = places(labels, psi)
            size = -ndtri(np.where(is_possible, pvalues(rows, k), 0) / 2)
            # A rank test has its size when a p-value equal to the allowance rejects.
            return np.asarray(np.sign(psi - estimate[rows]) * size * (1 + 1e-8))

        def hull(scores: Array, rows: Array) -> Array:
            table = pvalues(
                np.repeat(rows, len(labels)), np.tile(np.arange(len(labels)), len(rows))
            )
            inside = table.reshape(len(rows), 1, -1) > 2 * ndtr(-np.abs(scores))[..., None] + 1e-9
            side = np.where(scores < 0, -1.0, 1.0)
            return np.asarray(side * np.where(inside, side[..., None] * labels, -np.inf).max(-1))

        worst = fits.status.reshape(profile.shape).max(axis=1)
        status = np.where(answered, Status.OK, worst)
        return Fitted(score, estimate, status, quantile=hull, method="simulated")
