"""One cloud of points that serves the posteriors of most replicates of a study.

The log-likelihoods of different data sets, as functions of the parameters, span a space of few
dimensions: exactly so where there are sufficient statistics, and very nearly in any smooth model.
A replicate's is therefore evaluated at a few points, and found at the rest by one matrix product.
Each prior is evaluated once. A replicate that this does not serve well gets points of its own.
"""

import numpy as np
import scipy.linalg
from scipy import sparse

from bayesconf._types import Array, Data
from bayesconf.bayes.proposal import Proposal, standard_points
from bayesconf.bayes.tables import BINS, Table
from bayesconf.bayes.weights import NEEDED, WORTH, by_blocks, effective_size, normalise
from bayesconf.likelihood import kernels
from bayesconf.likelihood.sample import Sample
from bayesconf.priors import Density
from bayesconf.results.status import Status

#: The sizes of the nested clouds, and the points on which the space is found.
_SIZES, _SCOUTS = (2048, 8192, 32768), 512
_MOST_PARAMETERS, _HIGHEST_RANK, _FEWEST_PILOTS = 7, 72, 96
#: The error allowed in a log-likelihood near the middle of the cloud.
_TOLERANCE = 0.005
#: The most mass that a posterior may have in the end bins, or on the outermost points.
_AT_EDGES = 0.004
#: Weights are summed in single precision, which holds the square of a factor this large.
_RANGE = 35.0
_CHUNK = 2**17
#: The numbers that a basis on the largest cloud may touch, unless many replicates need it.
_MOST_WORK = 2**25


class Common:
    """The cloud, and the log-likelihoods of a basis of data sets on it."""

    def __init__(self, pilot: Sample, z: Array, log_density: Array) -> None:
        self._problem, self._pilot = pilot.problem, pilot
        self.z, self._log_density = z, log_density
        #: For each prior and cloud, what sums a likelihood into bins, and the squared weights.
        self._priors: list[list[tuple[sparse.csr_array, Array]]] = []

    @classmethod
    def of(cls, pilot: Sample) -> "Common | None":
        """None if the pilot's posteriors are too far apart, or their likelihoods too unlike."""
        problem, size = pilot.problem, pilot.problem.frame.size
        model, fits = problem.model, pilot.fits.fit
        regular = np.flatnonzero(fits.status == Status.OK)
        is_smooth = not (model.kink or model.moving_support)
        if size > _MOST_PARAMETERS or len(regular) < _FEWEST_PILOTS or not is_smooth:
            return None
        centre = np.median(fits.z[regular], axis=0)
        spreads = np.linalg.inv(fits.curvature[regular])
        offsets = fits.z[regular] - centre
        spreads += offsets[:, :, None] * offsets[:, None]
        sizes = np.trace(np.linalg.solve(np.median(spreads, axis=0), spreads), axis1=1, axis2=2)
        scale = 1.3 * spreads[sizes <= np.quantile(sizes, 0.97)].mean(axis=0)
        normal = problem.focus.gradient(centre[None])[1]
        proposal = Proposal.of(np.ones((1, 1)), centre[None, None], scale[None, None], normal)
        z, log_density = proposal.draw(standard_points(1, _SIZES[-1], size, int(pilot.seeds[0])))
        common = cls(pilot, z[0], log_density[0])
        return common if common._find_basis(regular) else None

    def _loglik(self, points: Array, data: Data) -> Array:
        model, each = self._problem.model, np.broadcast_to(points, (len(data[0]), *points.shape))
        return kernels.values_at_points(
            model.loglik, self._problem.frame, each, data, cost=model.cost
        )

    def _find_basis(self, regular: Array) -> bool:
        data, tops = kernels.take(self._pilot.data, regular), self._pilot.fits.fit.value[regular]
        values = self._loglik(self.z[:_SCOUTS], data) - tops[:, None]
        efficiency = effective_size(normalise(values - self._log_density[:_SCOUTS])) / _SCOUTS
        usable = np.flatnonzero(np.isfinite(values).all(axis=0))
        if np.median(efficiency) < 0.05 or len(usable) < 0.95 * _SCOUTS:
            return False
        # Where no replicate has any likelihood, an error matters only in proportion.
        scales = 1 / (1 + np.abs(values[:, usable]).mean(axis=0) / 8)
        weighted = (values[:, usable] - values[:, usable].mean(axis=1, keepdims=True)) * scales
        level = scales / np.linalg.norm(scales)
        weighted -= np.outer(weighted @ level, level)
        space, triangle, order = scipy.linalg.qr(weighted.T, mode="economic", pivoting=True)
        rank = int((np.abs(np.diag(triangle)) > _TOLERANCE / 8 * np.sqrt(len(usable))).sum())
        if rank > _HIGHEST_RANK:
            return False
        spanning = np.column_stack([level, space[:, :rank]])
        needed = scipy.linalg.qr(spanning.T, mode="r", pivoting=True)[1][: rank + 1]
        count = 2 ** int(np.ceil(np.log2(1.5 * rank + 4)))
        chosen = np.array([*dict.fromkeys([*needed, *range(count + rank)])][:count])
        is_costly = rank * _SIZES[-1] * self._problem.model.cost > _MOST_WORK
        if is_costly and np.quantile(efficiency, 0.25) * _SIZES[1] > NEEDED:
            # The few replicates that the last points would serve are cheaper on their own.
            self.z, self._log_density = self.z[: _SIZES[1]], self._log_density[: _SIZES[1]]
        basis = self._loglik(self.z, kernels.take(data, order[:rank])) - tops[order[:rank], None]
        self._is_possible = (basis > -1e6).all(axis=0)
        self._basis = np.vstack([np.ones(len(self.z)), np.where(self._is_possible, basis, 0.0)]).T
        chosen = chosen[self._is_possible[usable[chosen]]]
        self._probes, self._scales = usable[chosen], scales[chosen]
        self._fitting = np.linalg.pinv(self._basis[self._probes] * self._scales[:, None])
        self._t = self._problem.focus.line(self.z)
        if not np.isfinite(self._t).all():
            return False
        self._needed = self._measure_need(np.isin(self._pilot.rows, regular[:32]))
        sizes = [k for k in _SIZES if self._needed / np.median(efficiency) < k <= len(self.z)]
        self._orders = [np.argsort(self._t[:size]) for size in sizes]
        # With a last coefficient of one, this gives log(likelihood / proposal).
        ratios = np.column_stack([self._basis, np.median(self._log_density) - self._log_density])
        self._sorted = [ratios[order] for order in self._orders]
        return True

    def _measure_need(self, is_tried: Array) -> float:
        """The effective size at which these points are worth enough, for the pilot's worse half."""
        rows, coefficients = self._coefficients(self._pilot, is_tried)
        logs = coefficients[rows] @ self._basis[: _SIZES[1]].T - self._log_density[: _SIZES[1]]
        weights = normalise(np.where(self._is_possible[: _SIZES[1]], logs, -np.inf))
        weights = weights[np.argsort(effective_size(weights))[: len(rows) // 2]]
        if len(weights) < 8:
            return NEEDED
        sizes, worths = by_blocks(weights, np.broadcast_to(self._t[: _SIZES[1]], weights.shape), 8)
        return float(np.clip(WORTH * np.mean(sizes / worths), NEEDED / 4, NEEDED))

    def enrol(self, density: Density) -> int | None:
        """Add a prior and return its number, unless it fails at too many points or is too steep."""
        log_prior = density(self.z)
        if not (log_prior < np.inf)[self._is_possible].mean() > 0.999:
            return None
        known = self._is_possible & (log_prior < np.inf)
        logs = np.where(known, log_prior, -np.inf)
        logs -= np.median(logs[logs > -np.inf])
        if logs.max() > _RANGE:
            return None
        each, found = np.exp(logs).astype(np.float32), []
        for order in self._orders:
            count, own = len(order), each[order]
            outer = np.argsort(self._log_density[order])[: count // 256]
            bins = np.append(1 + np.arange(count) // (count // BINS), np.zeros_like(outer))
            points = np.append(np.arange(count), outer)
            found.append((sparse.csr_array((own[points], (bins, points))), own**2))
        self._priors.append(found)
        return len(self._priors) - 1

    def _coefficients(self, sample: Sample, is_proper: Array) -> tuple[Array, Array]:
        """The data sets whose log-likelihoods lie in the space, and where in it."""
        fits = sample.fits.fit
        values = (
            self._loglik(self.z[self._probes], sample.data) - fits.value[:, None]
        ) * self._scales
        with np.errstate(invalid="ignore"):
            coefficients = values @ self._fitting.T
            errors = coefficients @ self._basis[self._probes].T * self._scales - values
            close = np.sqrt(np.mean(errors**2, axis=1)) < _TOLERANCE
        return np.flatnonzero(close & is_proper), coefficients

    def tables(self, sample: Sample, is_proper: Array) -> list[list[tuple[Array, Table]]]:
        """For each prior, the data sets with enough effective draws, and their distributions."""
        rows, coefficients = self._coefficients(sample, is_proper)
        found: list[list[tuple[Array, Table]]] = [[] for _ in self._priors]
        waiting = np.ones((len(found), len(rows)), dtype=bool)
        for tier, order in enumerate(self._orders):
            rows, waiting = rows[waiting.any(axis=0)], waiting[:, waiting.any(axis=0)]
            masses, squares = self._sums(tier, coefficients[rows])
            t, width = self._t[order], len(order) // BINS
            edges = np.concatenate(
                [t[:1], (t[width::width] + t[width - 1 : -1 : width]) / 2, t[-1:]]
            )
            for own, square, wanted, tables in zip(masses, squares, waiting, found, strict=True):
                at_edges, own[0] = own[[0, 1, -1]].max(axis=0), 0.0
                with np.errstate(over="ignore", invalid="ignore"):
                    for k in range(1, len(own)):
                        own[k] += own[k - 1]
                    total = own[-1].astype(float)
                    good = wanted & (total > 1e-9) & (total < np.inf)
                    good &= (total**2 > self._needed * square) & (at_edges < _AT_EDGES * total)
                tables.append((rows[good], Table(edges, own, np.flatnonzero(good))))
                wanted &= ~good
        return found

    def _sums(self, tier: int, coefficients: Array) -> tuple[Array, Array]:
        """By prior, the mass on the outermost points and in each bin, and the squared weights."""
        binnings, weights = zip(*(prior[tier] for prior in self._priors), strict=True)
        binning, squared, count = sparse.vstack(binnings), np.array(weights), len(coefficients)
        coefficients = np.column_stack([coefficients, np.ones(count)])
        masses = np.empty((binning.shape[0], count), dtype=np.float32)
        squares = np.empty((len(weights), count))
        step = max(_CHUNK // binning.shape[1], 16)
        for part in (slice(start, start + step) for start in range(0, count, step)):
            heights = (self._sorted[tier] @ coefficients[part].T).astype(np.float32)
            with np.errstate(over="ignore", invalid="ignore"):
                masses[:, part] = binning @ np.exp(heights, out=heights)
                squares[:, part] = squared @ np.square(heights, out=heights)
        return masses.reshape(len(weights), BINS + 1, count), squares
