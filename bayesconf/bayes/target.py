"""The unnormalised posterior of each data set in a sample, and its modes."""

from dataclasses import dataclass, replace

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.explosion import CUT_OFF, Explosion, find_explosion
from bayesconf.bayes.proposal import Proposal
from bayesconf.bayes.shrinkage import Shrinkage
from bayesconf.bayes.weights import normalise
from bayesconf.likelihood import kernels
from bayesconf.likelihood.fit import fit, loglik_derivatives
from bayesconf.likelihood.linalg import cholesky, diagonals, solve_cholesky
from bayesconf.likelihood.newton import Constraint, Optimum
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Sample
from bayesconf.priors.base import Density, differences
from bayesconf.priors.poles import Pole, find_pole
from bayesconf.results.status import Status


@dataclass(frozen=True)
class Target:
    """Likelihood times prior, as a density in the problem's working coordinates."""

    sample: Sample
    prior: Density
    pole: Pole | None = None
    explosion: Explosion | None = None

    @classmethod
    def of(cls, sample: Sample, prior: Density) -> "Target":
        plain = cls(sample, prior, None if prior.is_regular else find_pole(prior))
        explosion = find_explosion(
            prior,
            lambda z: plain.loglik(z[None], np.zeros(1, dtype=int))[0],
            lambda z: plain.maximize(np.zeros(len(z), dtype=int), z),
        )
        return replace(plain, explosion=explosion)

    @property
    def warnings(self) -> list[str]:
        return [CUT_OFF] if self.explosion and self.explosion.is_cut_off else []

    @property
    def problem(self) -> Problem:
        return self.prior.problem

    @property
    def size(self) -> int:
        return self.problem.frame.size

    def loglik(self, z: Array, rows: Array) -> Array:
        """For points of shape (rows, points, coordinates)."""
        model, data = self.problem.model, kernels.take(self.sample.data, rows)
        return kernels.values_at_points(model.loglik, self.problem.frame, z, data, cost=model.cost)

    def weigh(self, z: Array, log_ratio: Array) -> Array:
        """Log weights, given log(likelihood / proposal). A row that cannot be weighed is NaN."""
        log_prior = self.prior(z)
        unknown = np.isnan(log_prior) | (log_prior == np.inf)
        log_weights = np.where(unknown, -np.inf, log_prior) + log_ratio
        for row in np.flatnonzero(unknown.any(axis=1)):
            # Give the points where the prior failed a typical value, and see if they matter.
            weights = normalise(log_weights[row])
            typical = weights @ np.where(weights > 0, log_prior[row], 0.0)
            guessed = np.where(unknown[row], typical + log_ratio[row], log_weights[row])
            if normalise(guessed)[unknown[row]].sum() > 1e-3:
                log_weights[row] = np.nan
        return np.asarray(log_weights)

    def maximize(
        self,
        rows: Array,
        start: Array,
        constraint: Constraint | None = None,
        held: Array | None = None,
        *,
        declared_scale: bool = False,
        iterations: int = 300,
    ) -> Optimum:
        """Roughly maximise the density in z, less any pole; or exactly, on the declared scales."""
        problem = self.problem
        blunted = self.prior if self.pole is None else self.pole.blunted(self.prior)
        density = self.prior.declared_scale if declared_scale else blunted
        return fit(
            problem.model,
            problem.frame,
            self.sample.data,
            rows,
            start,
            constraint,
            held,
            penalty=lambda z: differences(density, problem.frame, z),
            rough=not declared_scale,
            iterations=iterations,
        )

    def modes(self, rows: Array) -> tuple[Optimum, int]:
        """Local modes from several starts where the likelihood is rugged, and their number."""
        problem = self.problem
        centre = np.zeros((len(rows), 1, self.size))
        if problem is self.sample.problem:
            fits = self.sample.fits.fit[rows]
            centre = np.where((fits.status == Status.OK)[:, None], fits.z, 0.0)[:, None]
        others = [problem.spares] * problem.is_rugged
        for spares in others + ([self.explosion.starts] if self.explosion else []):
            spares = np.broadcast_to(spares, (len(rows), *spares.shape))
            centre = np.concatenate([centre, spares], axis=1)
        count = centre.shape[1]
        found = self.maximize(np.repeat(rows, count), centre.reshape(-1, self.size))
        lost = np.flatnonzero(found.status[::count] != Status.OK)
        if len(lost) and count == 1:
            spares = np.tile(problem.spares, (len(lost), 1))
            again = self.maximize(np.repeat(rows[lost], len(problem.spares)), spares)
            found.improve(lost, again.best_of(len(problem.spares)))
        return found, count

    def proposal(self, found: Optimum, count: int, rows: Array) -> Proposal | Shrinkage:
        """A first proposal, from the local modes."""
        if self.pole is None:
            return self.laplace(found, count, rows)
        best = found.best_of(count)
        return self.shrinkage(rows, best.z, np.linalg.pinv(np.nan_to_num(best.curvature)))

    def shrinkage(self, rows: Array, z: Array, covariance: Array) -> Shrinkage:
        """Expand the likelihood in the unbounded coordinates; the rest keep the given moments."""
        assert self.pole is not None
        problem, curved = self.problem, self.problem.frame.is_curved
        data = kernels.take(self.sample.data, rows)
        _, gradient, hessian = loglik_derivatives(problem.model, problem.frame, z, data)
        precision = np.where(~curved & ~curved[:, None], np.nan_to_num(-hessian), 0.0)
        if curved.any():
            precision += np.linalg.pinv(np.where(curved & curved[:, None], covariance, 0.0))
        precision[np.isnan(cholesky(precision)[:, -1, -1])] = np.eye(self.size)
        step = solve_cholesky(cholesky(precision), np.nan_to_num(gradient) * ~curved)
        return Shrinkage.of(self.pole, z + step, precision, self.normal(z + step))

    def laplace(self, found: Optimum, count: int, rows: Array) -> Proposal:
        """A proposal with one component at each distinct mode."""
        problem, size = self.problem, self.size
        curvature = found.curvature
        if problem.model.kink:
            data = kernels.take(self.sample.data, np.repeat(rows, count))
            blunt = loglik_derivatives(problem.model, problem.frame, found.z, data, 0.7)[2]
            curvature = np.where(np.isnan(cholesky(-blunt)), curvature, -blunt)
        factors = cholesky(curvature)
        broken = np.isnan(factors[:, -1, -1]) | (found.status != Status.OK)
        factors[broken] = np.eye(size)
        inverse = np.linalg.inv(factors)
        log_mass = (found.value - np.log(diagonals(factors)).sum(-1)).reshape(-1, count)
        means = np.nan_to_num(found.z).reshape(-1, count, size)
        scales = (inverse.mT @ inverse).reshape(-1, count, size, size)
        repeats = (np.abs(means[:, :, None] - means[:, None]).max(-1) < 0.1) & np.tri(
            count, k=-1, dtype=bool
        )
        useless = repeats.any(-1) | broken.reshape(-1, count)
        weights = np.where(useless, 0.0, np.sqrt(normalise(np.where(useless, -np.inf, log_mass))))
        weights[weights.sum(1) == 0, 0] = 1.0
        order = np.argsort(-weights, axis=1)[:, : (weights > 1e-4).sum(1).max()]
        pick = np.arange(len(order))[:, None], order
        return Proposal.of(weights[pick], means[pick], scales[pick], self.normal(means[pick][:, 0]))

    def normal(self, z: Array) -> Array:
        """The gradient of the focus."""
        return np.asarray(self.problem.focus.gradient(z)[1])

    def focus(self, z: Array) -> Array:
        """The focus, mapped to the real line, at points of any shape."""
        return self.problem.focus.line(z.reshape(-1, self.size)).reshape(z.shape[:-1])
