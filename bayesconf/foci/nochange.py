"""The test that nothing changed."""

from dataclasses import dataclass

import numpy as np

from bayesconf.errors import ConvergenceError, NotApplicableError
from bayesconf.foci import deviances
from bayesconf.foci.base import prepared
from bayesconf.foci.scanning import heights
from bayesconf.foci.screening import Screener
from bayesconf.likelihood import kernels
from bayesconf.likelihood.sample import Sample
from bayesconf.progress import progress


@dataclass(frozen=True)
class ChangeTest:
    """A test of the hypothesis that nothing changed.

    Attributes
    ----------
    statistic
        Twice the gain in log-likelihood from the best change point.
    pvalue, mcse
        The share of ``draws`` data sets without a change, and the observed one, that gain as
        much; and its Monte Carlo error. It is never below ``1 / (draws + 1)``.
    estimate
        The best change point, as a value of the focus.
    failed
        The simulated data sets that could not be fitted.
    """

    statistic: float
    pvalue: float
    mcse: float
    estimate: float
    draws: int
    failed: int


def change_test(sample: Sample, draws: int | None) -> ChangeTest:
    scanner = prepared(sample)
    fits, value = scanner.observed(sample.data), np.array([_absent_value(scanner)])
    null = scanner.fit_values(sample.data, sample.rows, value, None)
    if not np.isfinite(heights(null)[0]):
        raise ConvergenceError("The model without a change could not be fitted. Give initval=.")
    statistic = 2 * np.maximum(fits.value.max() - null.value, 0)
    count = deviances.affordable(scanner, 3, draws)
    is_shown = sample.shows_progress and count * scanner.microseconds > 5e6
    with progress("Simulating", count, is_shown) as bar:
        found = deviances.simulated_deviances(
            scanner, null.z, value, sample.seeds, count, statistic, bar
        )
    pvalue, failed = float(deviances.exceedance(found, statistic)[0]), int(np.isnan(found).sum())
    if np.isnan(pvalue):
        raise ConvergenceError(
            f"{failed:,} of {count:,} simulated data sets could not be fitted at every value of "
            f"{scanner.name!r}. Narrow its range so that each side keeps a few observations."
        )
    mcse, best = np.sqrt(pvalue * (1 - pvalue) / count), scanner.graph.labels[fits.value.argmax()]
    return ChangeTest(float(statistic[0]), pvalue, float(mcse), float(best), count, failed)


def _absent_value(scanner: Screener) -> int:
    """A value so late that the change never comes."""
    beyond = scanner.values[-1] + np.append(0, 2 ** np.arange(31))
    frame, rng = scanner.problem.frame, np.random.default_rng(0)
    z = np.tile(0.3 * rng.standard_normal(frame.size), (len(beyond), 1))
    data = (*kernels.take(scanner.example, np.zeros(len(beyond), dtype=int)), beyond)
    found = kernels.values(scanner.held.loglik, frame, z, data, cost=scanner.graph.cost)
    is_settled = np.isfinite(found) & (found == found[-1])
    value = beyond[is_settled.argmax()]
    if not is_settled[-2] or not (scanner.held.is_idle or scanner.is_idle(value[None])[0]):
        raise NotApplicableError(
            f"No value of {scanner.name!r} stands for no change: moving it past the end of the "
            "data does not leave a simpler model. Write the change as pm.math.switch(t <= "
            f"{scanner.name}, before, after)."
        )
    return int(value)
