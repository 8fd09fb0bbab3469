"""Data sets simulated at fitted parameters, and the laws of statistics computed from them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array, Data
from bayesconf.likelihood import kernels
from bayesconf.likelihood.ascent import climb
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Sample

#: Above this many parameters, gradient steps beat Newton's.
_MANY_PARAMETERS = 6
#: The largest share of simulated data sets whose fits may fail.
MOST_FAILURES = 0.02
#: The draws in a first stream. Streams then double, so that a short run begins every long one.
_FIRST_STREAM = 256


def _by_gradients(problem: Problem) -> bool:
    model = problem.model
    is_smooth = not (problem.is_rugged or model.kink or model.moving_support)
    return is_smooth and problem.frame.size > _MANY_PARAMETERS


def microseconds(problem: Problem) -> float:
    """The rough cost of one simulated signed root: a formula, so that choices are repeatable."""
    model, size = problem.model, problem.frame.size
    each = 0.5 * (model.cost + size) if _by_gradients(problem) else 0.08 * model.cost * size
    return (8 + each) * (len(problem.spares) if problem.is_rugged else 1)


class Draws:
    """Data sets, each with the parameters that it was drawn at or a start near its fit."""

    def __init__(self, problem: Problem, data: Data, z: Array) -> None:
        self.problem, self.data, self.z = problem, data, z
        self.rows = np.arange(len(z))

    @classmethod
    def of(cls, sample: Sample, rows: Array) -> "Draws":
        """Some of a sample's own data sets, whose fits are reused."""
        z = np.broadcast_to(sample.problem.home, (len(rows), sample.problem.frame.size))
        draws = cls(sample.problem, kernels.take(sample.data, rows), z)
        draws.profile, draws.rows = sample.profile, rows
        return draws

    @property
    def observed(self) -> dict[str, Array]:
        return dict(zip(self.problem.model.observed_names, self.data, strict=False))

    @property
    def _start(self) -> Array:
        """The generating parameters, drawn back from any edge, where the surface has no slope."""
        limit = self.problem.frame.longest_step
        return np.where(np.abs(self.z) > 1.5 * limit, 0.0, self.z)

    @cached_property
    def profile(self) -> Profile:
        return Profile(self.problem, self.data, self._start)

    @property
    def sample(self) -> Sample:
        sample = Sample(self.problem, self.data, self.rows, is_study=True)
        sample.fits = self.profile
        return sample

    def root(self, t: Array) -> Array:
        """The signed root of each data set's deviance at its own t."""
        if "profile" in self.__dict__ or not _by_gradients(self.problem):
            return self.profile.root(t, self.rows)
        z, top = climb(self.problem, self.data, self._start)
        deviance = 2 * (top - climb(self.problem, self.data, z, t)[1])
        with np.errstate(invalid="ignore"):
            root = np.sign(t - self.problem.focus.line(z)) * np.sqrt(deviance)
        if len(rest := np.flatnonzero(np.isnan(root))):
            for part in np.array_split(rest, 1 + len(rest) * z.shape[1] ** 2 // 2**21):
                profile = Profile(self.problem, kernels.take(self.data, part), self._start[part])
                root[part] = profile.root(t[part], profile.rows)
        return root

    def scores(self) -> Array:
        """The gradient of each log-likelihood at the generating parameters."""
        model, frame = self.problem.model, self.problem.frame
        return kernels.gradients(model.loglik, frame, self.z, self.data, cost=model.cost)[1]


def _streams(count: int, most: int) -> Iterator[int]:
    done = 0
    while done < count:
        length = min(max(done, _FIRST_STREAM), most, count - done)
        yield length
        done += length


def resample(
    problem: Problem,
    z: Array,
    seeds: Array,
    count: int,
    statistic: Callable[[Draws, Array], Array],
) -> Array:
    """A statistic of ``count`` data sets drawn at each row of z, with shape (rows, count, ...).

    ``statistic(draws, owners)`` is told the row that each data set belongs to. Equal seeds give
    common random numbers.
    """
    model, size = problem.model, problem.frame.size
    held = model.size + (16 * size if _by_gradients(problem) else 8 * size**2)
    most = int(np.clip(2**21 // held, 1, 16384))
    pending: list[tuple[int, Data]] = []
    found: list[Array] = []

    def flush() -> None:
        data = tuple(map(np.concatenate, zip(*(data for _, data in pending), strict=True)))
        owners = np.concatenate([np.full(len(data[0]), row) for row, data in pending])
        found.append(statistic(Draws(problem, data, z[owners]), owners))
        pending.clear()

    theta, waiting = problem.frame.theta(z, np), 0
    for row, seed in enumerate(seeds):
        rng = np.random.default_rng([int(seed), 1])
        for length in _streams(count, most):
            if waiting + length > most and pending:
                flush()
                waiting = 0
            pending.append((row, model.simulate([x[row] for x in theta], length, rng)))
            waiting += length
    flush()
    values = np.concatenate(found)
    return values.reshape(len(z), count, *values.shape[1:])


def rank_scores(values: Array, observed: Array, tie: Array) -> Array:
    """The normal score of each observed value's mid-rank among its row of simulated values.

    Ties count half, and the observed value is one of them. The share is then uniform on its
    grid whenever the law is the right one. A row with too many failed draws gives NaN.
    """
    with np.errstate(invalid="ignore"):
        gap = np.where(values == observed[:, None], 0.0, values - observed[:, None])
    below, tied = (gap < -tie[:, None]).sum(1), (np.abs(gap) <= tie[:, None]).sum(1)
    known = (~np.isnan(values)).sum(1)
    usable = (known >= (1 - MOST_FAILURES) * values.shape[1]) & ~np.isnan(observed)
    return np.where(usable, ndtri((below + (tied + 1) / 2) / (known + 1)), np.nan)


class Law:
    """The simulated distribution of one statistic."""

    def __init__(self, values: Array) -> None:
        #: In the order drawn, with NaN for a failure.
        self.values = values
        self._sorted = np.sort(values[~np.isnan(values)])
        self.failures = len(values) - len(self._sorted)

    def __len__(self) -> int:
        return len(self._sorted)

    @property
    def is_usable(self) -> bool:
        return self.failures <= MOST_FAILURES * len(self.values)

    def quantile(self, score: Array) -> Array:
        ranks = ndtr(score) * (len(self) + 1) - 1
        return np.asarray(np.interp(ranks, np.arange(len(self)), self._sorted))

    def score(self, x: Array, tie: Array | float = 0.0) -> Array:
        """The normal score of the half-corrected CDF, continued linearly past the last draws."""
        with np.errstate(invalid="ignore"):
            low = np.searchsorted(self._sorted, np.where(np.isinf(x), x, x - tie), side="left")
            high = np.searchsorted(self._sorted, np.where(np.isinf(x), x, x + tie), side="right")
        z = ndtri((low + high + 1) / (2 * len(self) + 2))
        edge = -ndtri(min(5 / len(self), 0.1))
        for side in (-1, 1):
            inner, outer = self.quantile(side * np.array([edge - 1, edge]))
            with np.errstate(invalid="ignore", divide="ignore"):
                line = side * edge + (x - outer) / abs(outer - inner)
            beyond = (side * z > edge) & ~np.isnan(line)
            z = np.where(beyond, side * np.clip(side * line, edge, 1e3), z)
        return np.where(np.isnan(x), np.nan, z)

    def repeats(self, other: "Law") -> bool:
        """Whether common random numbers gave the same values, as they do for an exact pivot."""
        count = min(len(self.values), len(other.values))
        near = np.isclose(self.values[:count], other.values[:count], rtol=1e-3, atol=0)
        return bool(near.mean() > 0.98 and np.ptp(self._sorted) > 0)

    def agrees(self, other: "Law") -> bool:
        """Whether the two samples could have come from one law, by ranks within both."""
        pooled = Law(np.concatenate([self._sorted, other._sorted]))
        first, second = pooled.score(self._sorted), pooled.score(other._sorted)
        spread = np.sqrt(1 / len(first) + 1 / len(second))
        for feature in (np.positive, np.abs, lambda z: z < -1.8, lambda z: z > 1.8):
            a, b = feature(first), feature(second)
            if abs(a.mean() - b.mean()) > 3.3 * spread * np.concatenate([a, b]).std():
                return False
        return True
