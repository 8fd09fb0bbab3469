"""Robust confidence distributions from the density power divergence (Basu et al. 1998)."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge.observations import Observations
from bayesconf.bridge.powers import log_power_integral
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.geometry import survey
from bayesconf.likelihood.model import unsoftened
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.likelihood.variant import variant
from bayesconf.methods.base import Method
from bayesconf.methods.sandwich import Sandwich, smooth_observations
from bayesconf.results.status import Status, is_answer


@dataclass(frozen=True)
class _Criterion:
    """A problem whose log-likelihood is -n H(theta), up to a constant and a factor."""

    observations: Observations
    pieces: Function
    problem: Problem
    #: What the log-likelihood is multiplied by to give -n H.
    factor: float


@dataclass(frozen=True, eq=False)
class BHHJ(Method):
    """The profile of H = mean(integral of f^(1 + a) - (1 + 1/a) f(y)^a), with a sandwich scale.

    Each observation is weighted by its density to the power a, so outliers lose their influence.
    The CD is first-order, for the focus at the parameters that bring the model closest to the
    truth in this divergence.

    Parameters
    ----------
    a
        From 0, which is the sandwich method, to about 1. For a normal mean, 0.1 costs 1% of the
        efficiency and 0.5 costs 16%.
    clusters, small_sample
        As for `Sandwich`.
    """

    a: float = 0.25
    clusters: Any = None
    small_sample: bool = False
    name: str = "bhhj"
    criterion: Any = field(default=None, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.a, bool) or not isinstance(self.a, numbers.Real) or not 0 <= self.a <= 5:
            raise InputError(f"a must be a number from 0 to 5, such as 0.25; got {self.a!r}.")
        self._sandwich  # noqa: B018 - checks the other arguments

    @property
    def _sandwich(self) -> Sandwich:
        return Sandwich(self.clusters, self.small_sample, self.name)

    def _prepare(self, sample: Sample) -> _Criterion:
        observations, problem = smooth_observations(sample, self.name), sample.problem
        model, a = problem.model, float(self.a)
        if model.moving_support:
            raise NotApplicableError(
                f"The support of {model.moving_support!r} depends on the parameters, so the "
                f"criterion of {self.name!r} is not smooth."
            )
        integrals, costs = zip(
            *(log_power_integral(observations, term) for term in observations.terms), strict=True
        )
        # An empty array carries the shape of each variable's units into the traced function.
        shapes = tuple(np.zeros((*shape, 0)) for shape in observations.units)
        logs = Partial(_logs, observations.log_densities, integrals, shapes, a)
        data, home = kernels.take(sample.data, slice(1)), problem.home[None]
        # In units of a typical density, the criterion has about the curvature of a likelihood.
        typical = np.median(kernels.values(logs, problem.frame, home, data, cost=sum(costs))[0, 0])
        pieces = Partial(_pieces, logs, a, typical)
        total, cost = Partial(_total, pieces), model.cost + sum(costs)
        robust = variant(model, loglik=total, softened=unsoftened(total), cost=cost)
        geometry = survey(robust, data, problem.frame.origin)
        own, factor = Problem(robust, geometry, problem.focus.scale), (1 + a) * np.exp(a * typical)
        return _Criterion(observations, pieces, own, float(factor))

    def for_study(self, pilot: Sample, truth: Sequence[Array]) -> Method:
        if not self.a:
            return self._sandwich
        criterion = self._prepare(pilot)
        problem = criterion.problem
        wide = problem.maximize_widely(pilot.data, pilot.rows, problem.spares)
        if (regular := wide.status == Status.OK).any():
            problem.home = np.median(wide.z[regular], axis=0)
        first = problem.maximize(pilot.data, pilot.rows, np.tile(problem.home, (len(pilot), 1)))
        beaten = regular & is_answer(first.status) & (wide.value > first.value + 1e-4)
        problem.is_rugged = bool(beaten.any())
        return replace(self, criterion=criterion)

    def fit(self, sample: Sample) -> Fitted:
        if not self.a:
            return self._sandwich.fit(sample)
        criterion = self.criterion or self._prepare(sample)
        observations, own = criterion.observations, sample.subset(sample.rows, criterion.problem)
        if not sample.is_study and own.fits.fit.status[0] == Status.UNBOUNDED:
            raise NotApplicableError(
                f"With a={self.a:g} the criterion of {self.name!r} has no optimum: it grows as the "
                "density collapses onto a few observations. Use a smaller a."
            )
        fitted = self._sandwich.scaled(observations, criterion.pieces, observations.units, own)
        theta = own.problem.frame.theta(own.fits.fit.z[0], np)
        words = f"The density power divergence with a={self.a:g} is minimised and profiled. "
        fitted.diagnostics |= {
            "derivation": words + fitted.diagnostics["derivation"],
            "k": fitted.diagnostics["k"] * criterion.factor,
            "a": float(self.a),
            "estimates": own.problem.model.space.as_dict(theta),
        }
        return fitted


def _logs(
    densities: Function, integrals: Any, shapes: Any, a: Tensor, theta: Any, data: Any
) -> Tensor:
    """For each unit: log f(y), and the log of the integral of f^(1 + a), divided by a."""
    parts = []
    for density, integral, shape in zip(densities(theta, data), integrals, shapes, strict=True):
        both = jnp.stack([density, integral(theta, data, a) / a + jnp.zeros_like(density)])
        parts.append(both.reshape(2, int(np.prod(shape.shape[:-1])), -1).sum(-1))
    return jnp.concatenate(parts, axis=1)


def _pieces(logs: Function, a: Tensor, typical: Tensor, theta: Any, data: Any) -> Tensor:
    density, integral = jnp.expm1(a * (logs(theta, data) - typical))
    return density / a - integral / (1 + a)


def _total(pieces: Function, theta: Any, data: Any) -> Tensor:
    return pieces(theta, data).sum()
