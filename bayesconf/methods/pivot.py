"""A confidence distribution from the user's own statistic."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.calibrated import DRAWS, Calibrated
from bayesconf.methods.resampling import Draws, Law, resample
from bayesconf.results.status import Status

Statistic = Callable[[Any, dict[str, Array]], Any]


class Pivot(Calibrated):
    """The user's statistic, referred to its law.

    Parameters
    ----------
    statistic
        ``statistic(psi, data)``, with ``data`` a dict of the observed arrays, each with a leading
        axis of data sets; it returns one number per data set. It may take psi as one number, or
        as one per data set, which is quicker. It may rise or fall with psi, or ignore it.
    distribution
        Its law at the true psi: a frozen SciPy distribution or anything with a ``cdf``; a function
        of psi that returns one; a CDF itself; or an array of draws from a limit law. A discrete
        law is half-corrected. By default the law is simulated as in `Simulated`.

    Examples
    --------
    >>> def t(psi, data):
    ...     y = data["y"]
    ...     return (psi - y.mean(-1)) / scipy.stats.sem(y, axis=-1)
    >>> Pivot(t, scipy.stats.t(df=4))
    """

    def __init__(
        self,
        statistic: Statistic,
        distribution: Any = None,
        *,
        name: str = "pivot",
        draws: int = DRAWS,
        inner: int = 999,
    ) -> None:
        if not callable(statistic):
            raise InputError(f"statistic must be a function of (psi, data); got {statistic!r}.")
        self.function, self.distribution = statistic, distribution
        self.name, self.draws, self.inner = name, draws, inner
        self.__post_init__()
        self._takes_arrays: bool | None = None
        self._sign = 1.0

    def _call(self, psi: Any, data: dict[str, Array], count: int) -> Array:
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(psi, data), dtype=float)
        if values.size != count or values.squeeze().ndim > 1:
            raise InputError(
                f"The statistic of {self.name!r} must return one number per data set, but gave "
                f"shape {values.shape} for {count}. The first axis of each array runs over data "
                "sets, so reduce along the others, as in y.mean(axis=-1)."
            )
        return values.reshape(count)

    def _evaluate(self, psi: Array, data: dict[str, Array]) -> Array:
        if self._takes_arrays:
            return self._call(psi, data, len(psi))
        values = np.empty(len(psi))
        order = np.argsort(psi, kind="stable")
        for rows in np.split(order, np.flatnonzero(psi[order][1:] != psi[order][:-1]) + 1):
            if len(rows):
                subset = {name: x[rows] for name, x in data.items()}
                values[rows] = self._call(psi[rows[0]], subset, len(rows))
        return values

    def _probed(self, sample: Sample) -> "Pivot":
        """Find how the statistic takes psi, on a batch whose length matches no axis of the data."""
        if self._takes_arrays is not None:
            return self
        count = min({7, 11, 13, 17, 19, 23} - {n for x in sample.data for n in x.shape[1:]})
        data = {name: x[np.zeros(count, dtype=int)] for name, x in sample.observed.items()}
        fits, scale = sample.fits, sample.problem.focus.scale
        psi = scale.from_line(fits.centre[0] + fits.spread[0] * np.linspace(-1, 1, count))
        outcomes: list[Array | Exception] = []
        for style in (False, True):
            try:
                outcomes.append(self.settled(_takes_arrays=style)._evaluate(psi, data))
            except KeyError as error:
                raise InputError(
                    f"The statistic of {self.name!r} asks for {error}, but the observed variables "
                    f"are {list(data)}."
                ) from error
            except (ValueError, TypeError, IndexError) as error:
                outcomes.append(error)
        single, several = outcomes
        if isinstance(single, Exception):
            if isinstance(several, Exception):
                raise single
            return self.settled(_takes_arrays=True)
        same = not isinstance(several, Exception) and np.allclose(single, several, equal_nan=True)
        return self.settled(_takes_arrays=bool(same))

    def statistic(self, draws: Draws, t: Array) -> Array:
        return self._sign * self._evaluate(draws.problem.focus.scale.from_line(t), draws.observed)

    def tie(self, observed: Array) -> Array:
        return np.asarray(1e-11 * np.abs(observed))

    def label(self) -> str:
        return "pivot (simulated)"

    def _oriented(self, sample: Sample) -> "Pivot":
        """Make the statistic large when the data come from a smaller focus than psi."""
        profile, rows = sample.profile, np.zeros(2, dtype=int)
        regular = profile.fit.status[0] == Status.OK
        home = profile.centre if regular else sample.problem.focus.line(0 * profile.fit.z[:1])
        around = home[0] + profile.spread[0] * np.array([-1.0, 1.0])
        z, seeds = profile.at(around, rows).z, sample.seeds[rows]
        below, above = resample(
            sample.problem, z, seeds, 512, lambda d, r: self.statistic(d, np.full(len(r), home[0]))
        )
        rises = np.nanmean(Law(above).score(below)) > np.nanmean(Law(below).score(above))
        return self.settled(_sign=self._sign if rises else -self._sign)

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> Calibrated:
        method = self._probed(pilot)
        if self.distribution is not None:
            return method
        return Calibrated.for_study(method._oriented(pilot), pilot, truth)

    def fit(self, sample: Sample) -> Fitted:
        method = self._probed(sample)
        if self.distribution is not None:
            return method._fit_known(sample)
        fitted = Calibrated.fit(method if self.plan else method._oriented(sample), sample)
        fitted.estimate = None
        return fitted

    def _fit_known(self, sample: Sample) -> Fitted:
        fits, scale = sample.fits, sample.problem.focus.scale
        low, high = scale.reach(fits.centre, fits.spread)

        def raw(t: Array, rows: Array) -> Array:
            psi = scale.from_line(np.where(np.isinf(t), np.clip(t, low[rows], high[rows]), t))
            data = dict(zip(sample.observed, kernels.take(sample.data, rows), strict=True))
            return _normal_score(self.distribution, psi, self._evaluate(psi, data))

        # Each data set's direction is read as near to its estimate as the score moves at all.
        sign = np.zeros(len(sample))
        for step in (0.01, 1.0, 5.0, 30.0):
            if len(rows := np.flatnonzero(sign == 0)):
                centre, move = fits.centre[rows], step * fits.spread[rows]
                with np.errstate(invalid="ignore"):
                    change = raw(centre + move, rows) - raw(centre - move, rows)
                sign[rows] = np.where(np.abs(change) > 1e-6, np.sign(change), 0)
        if not sign.any() and not sample.is_study:
            raise InputError(
                f"Neither the statistic of {self.name!r} nor its distribution changes with psi. "
                "Let one of them depend on psi, or leave the distribution to be simulated."
            )
        sign[sign == 0] = np.sign(sign.sum()) or 1.0
        details = {"derivation": "The user's statistic, referred to the distribution given."}
        return Fitted(
            lambda psi, rows: sign[rows] * raw(scale.to_line(psi), rows),
            method="pivot",
            diagnostics=details,
            mcse=0.5 / np.sqrt(len(self.distribution)) if _is_sample(self.distribution) else 0.0,
        )


def _is_sample(distribution: Any) -> bool:
    return not hasattr(distribution, "cdf") and not callable(distribution)


def _normal_score(distribution: Any, psi: Array, x: Array) -> Array:
    if _is_sample(distribution):
        draws = np.asarray(distribution)
        if draws.dtype.kind not in "fiu" or draws.ndim != 1 or len(draws) < 100:
            raise InputError(
                "distribution must have a cdf method, or be a function or at least 100 draws; "
                f"got {distribution!r}."
            )
        return Law(draws.astype(float)).score(x)
    with np.errstate(all="ignore"):
        law = distribution if hasattr(distribution, "cdf") else distribution(psi)
        if not hasattr(law, "cdf"):
            return np.asarray(ndtri(np.asarray(distribution(x), dtype=float)))
        half = law.pmf(x) / 2 if hasattr(law, "pmf") else 0.0
        survival = getattr(law, "sf", None) or getattr(law, "ccdf", lambda x: 1 - law.cdf(x))
        below, above = law.cdf(x) - half, survival(x) + half
        return np.where(below < above, ndtri(below), -ndtri(above))
