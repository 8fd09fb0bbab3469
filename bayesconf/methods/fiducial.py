"""The generalised fiducial distribution (Hannig, Iyer, Lai and Lee 2016)."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.bayes import posterior
from bayesconf.bayes.replicates import Bayes
from bayesconf.bayes.tables import Marginals
from bayesconf.bayes.weights import effective_size, normalise
from bayesconf.bridge.generating import motion
from bayesconf.bridge.observations import Observations
from bayesconf.errors import ImproperPosteriorError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import cholesky
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method
from bayesconf.priors import Density, Prior
from bayesconf.priors.pivots import log_pivots
from bayesconf.results.status import Status

_DERIVATION = (
    "Hannig's generalised fiducial density: the likelihood times sqrt(det(M'M)), where M is the "
    "derivative of the data in the parameters with their distribution functions held fixed."
)
#: The step of central differences, in standard errors.
_STEP = 1e-4
#: The cost of one Jacobian above which a linear stand-in is tried.
_COSTLY = 10_000


@dataclass(frozen=True, eq=False)
class _Jacobian(Prior):
    """The Jacobian for one data set, which acts as a prior does."""

    #: ``function(data, z)``.
    function: Function
    data: Data
    name: str = "fiducial"
    is_linear: bool = False

    def density(self, problem: Problem) -> Density:
        size = problem.frame.size
        cost = size if self.is_linear else (4 * problem.model.cost + size) * size
        return Density(problem, Partial(self.function, self.data), cost, is_regular=True)

    def simplified(self, sample: Sample) -> "_Jacobian":
        """With many observations the log is linear wherever the likelihood has any mass."""
        density, fit = self.density(sample.problem), sample.fits.fit
        if density.cost < _COSTLY or fit.status[0] != Status.OK or sample.problem.is_rugged:
            return self
        size = fit.z.shape[1]
        noise = 1.5 * np.random.default_rng(0).standard_normal((32 + 4 * size, size))
        moves = np.linalg.solve(cholesky(fit.curvature)[0].T, noise.T).T
        logs, design = density(fit.z + moves), np.column_stack([np.ones(len(moves)), moves])
        if not np.isfinite(logs + moves.sum()).all():
            return self
        slope = np.linalg.lstsq(design, logs)[0]
        if (logs - design @ slope).std() > 3e-3:
            return self
        line = Partial(_linear, fit.z[0], slope[1:], 8 * logs.std())
        return replace(self, function=line, data=(), is_linear=True)

    def of_row(self, sample: Sample, row: int) -> "_Jacobian":
        return replace(self, data=tuple(values[row] for values in sample.data))


@dataclass(frozen=True, eq=False)
class Fiducial(Method):
    """The marginal of the focus in the generalised fiducial distribution of all the parameters.

    It is for continuous data, and does not depend on the parameterisation. Like a posterior it is
    integrated over the nuisance parameters, so it need not be calibrated for a nonlinear focus.
    """

    name: str = "fiducial"
    settled: Any = field(default=None, repr=False, kw_only=True)
    batch = 1000

    def _jacobian(self, sample: Sample) -> _Jacobian:
        problem = sample.problem
        moves = motion(Observations(problem.model, "The fiducial distribution"))
        problem.require_identified("The fiducial Jacobian is singular")
        data = tuple(values[0] for values in sample.data)
        exact = Partial(_log_jacobian, Partial(_differentiated), moves, problem.frame)
        try:
            with jax.enable_x64(True):
                jax.eval_shape(exact, data, problem.home)
        except (ValueError, NotImplementedError):
            # JAX cannot differentiate the incomplete beta function in its shapes.
            exact = Partial(_log_jacobian, Partial(_differenced), moves, problem.frame)
        return _Jacobian(exact, data, self.name)

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> "Fiducial":
        bayes = Bayes(self.name, self._jacobian(pilot)).for_study(pilot, truth)
        return replace(self, settled=bayes)

    def fit(self, sample: Sample) -> Fitted:
        if sample.is_study:
            return _fit_replicates(self.settled or self.for_study(sample, ()).settled, sample)
        try:
            found = posterior.analyse(self._jacobian(sample).simplified(sample), sample)
        except ImproperPosteriorError as error:
            cause = str(error).partition("improper: ")[2].partition(". ")[0]
            raise ImproperPosteriorError(
                f"The fiducial density does not integrate: {cause}. Bound the parameters concerned."
            ) from None
        quantiles = found.ppf(np.linspace(0.0005, 0.9995, 41))
        line = sample.problem.focus.scale.to_line(quantiles)
        told = {key: x for key, x in found.diagnostics.items() if key != "warnings"}
        return Fitted(
            lambda psi, rows: np.asarray(found.score(psi)),
            centre=line[[20]],
            spread=(line[[34]] - line[[6]]) / 2,
            mcse=found.mcse,
            diagnostics=told | {"derivation": _DERIVATION, "integrator": found.method},
        )


def _fit_replicates(bayes: Bayes, sample: Sample) -> Fitted:
    """Integrate under one data set's Jacobian, and reweight each replicate to its own."""
    target, jacobian = bayes.target(sample), bayes.prior
    assert isinstance(jacobian, _Jacobian)
    marginals, is_done = Marginals(len(sample), sample.problem.focus.scale), sample.rows < 0

    def keep(rows: Array, t: Array, weights: Array, z: Array) -> None:
        if not len(rows):
            return
        each, cost = (kernels.take(sample.data, rows), z), z.shape[1] * target.prior.cost // 8
        own = map_rows(_at_points, (jacobian.function,), each, cost)
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = np.where(weights > 1e-12, np.log(weights) + own - target.prior(z), -np.inf)
        changed = normalise(logs)
        good = effective_size(changed) > 0.7 * effective_size(weights)
        marginals.add(rows[good], t[good], changed[good])
        is_done[rows[good]] = True

    status = bayes.draw(target, keep)
    for row in np.flatnonzero(~is_done).tolist():

        def keep_alone(rows: Array, t: Array, weights: Array, z: Array, row: int = row) -> None:
            marginals.add(rows + row, t, weights)

        alone = replace(bayes, density=jacobian.of_row(sample, row).density(sample.problem))
        status[row] = alone.draw(alone.target(sample.subset(np.array([row]))), keep_alone)[0]
    status[is_done] = Status.OK
    return Fitted(marginals.score, status=status, quantile=marginals.quantile)


def _linear(centre: Tensor, slope: Tensor, limit: Tensor, data: Any, z: Tensor) -> Tensor:
    return jnp.clip((z - centre) @ slope, -limit, limit)


def _at_points(function: Function, data: Any, z: Tensor) -> Tensor:
    return jax.vmap(function, in_axes=(None, 0))(data, z)


def _differentiated(function: Any, z: Tensor) -> Tensor:
    return jax.jacfwd(function)(z)


def _differenced(function: Any, z: Tensor) -> Tensor:
    steps, at = _STEP * jnp.eye(len(z)), jax.vmap(function)
    return (at(z + steps) - at(z - steps)).T / (2 * _STEP)


def _log_jacobian(slope: Function, moves: Function, frame: Frame, data: Any, z: Tensor) -> Tensor:
    matrix = slope(lambda moved: moves(frame.theta(moved), frame.theta(z), data), z)
    return 0.5 * log_pivots(matrix.T @ matrix)[0].sum()
