"""The Jeffreys prior."""

from dataclasses import dataclass

import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import traced_information
from bayesconf.likelihood.linalg import log_determinant
from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior
from bayesconf.priors.pivots import log_pivots
from bayesconf.priors.smoothing import Smooth, smooth

MAX_SIMULATED = 30
_DERIVATION = "square root of the determinant of the Fisher information"


def _jeffreys(diagonal: Function, frame: Frame, z: Tensor) -> Tensor:
    return 0.5 * log_pivots(traced_information(diagonal, frame, z))[0].sum()


@dataclass(frozen=True)
class Jeffreys(Prior):
    """The square root of the determinant of the Fisher information of all the parameters.

    The posterior does not depend on the parameterisation. With many parameters it can be badly
    calibrated for any one of them.
    """

    name: str = "jeffreys"

    def density(self, problem: Problem) -> Density:
        problem.require_identified(
            "The Fisher information is singular, so no Jeffreys prior exists"
        )
        expectation, size = problem.model.expectation, problem.frame.size
        formula = None
        if expectation.diagonal is not None:
            formula = Density(
                problem,
                Partial(_jeffreys, expectation.diagonal, problem.frame),
                cost=(expectation.diagonal_cost + size) * size,
                is_regular=True,
                details={"derivation": _DERIVATION},
            )
        return formula if formula and expectation.is_exact else _simulated(problem, formula)


def _plus(first: Function, second: Function, z: Tensor) -> Tensor:
    return first(z) + second(z)


def _simulated(problem: Problem, approximate: Density | None) -> Density:
    """Smooth the simulated log determinant, or its ratio to an approximation if there is one."""
    frame, sampled = problem.frame, problem.model.expectation.sampled
    assert sampled is not None
    if frame.size > MAX_SIMULATED:
        raise NotApplicableError(
            f"This model's Fisher information must be simulated, which is done for at most "
            f"{MAX_SIMULATED} parameters; it has {frame.size}. Use a flat or declared prior."
        )

    def noisy(z: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            own = log_determinant(sampled.information(frame, z)) / 2
            return np.asarray(own if approximate is None else own - approximate(z))

    centre = problem.home if problem.is_simulated else np.zeros(frame.size)
    information = sampled.information(frame, centre[None], sampled.draws)[0]
    fitted, points, error = smooth(noisy, frame, centre, information, approximate is None)
    function, cost = Partial(Smooth.__call__, fitted), fitted.knots.size // 4
    if approximate is not None:
        function, cost = Partial(_plus, function, approximate.function), cost + approximate.cost
    derivation = (
        f"{_DERIVATION}, smoothed from {sampled.draws:,} simulated scores at each of "
        f"{len(points)} points"
    )
    details = {"derivation": derivation, "log_prior_error": error}
    t = problem.focus.line(points)
    trusted = (-np.inf, np.inf) if approximate else (float(np.nanmin(t)), float(np.nanmax(t)))
    return Density(problem, function, cost, is_regular=True, details=details, trusted=trusted)
