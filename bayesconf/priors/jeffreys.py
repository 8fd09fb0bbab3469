"""The Jeffreys prior."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import traced_information
from bayesconf.likelihood.linalg import log_determinant
from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior
from bayesconf.priors.pivots import log_pivots, of_information
from bayesconf.priors.smoothing import Smooth, smooth

MAX_SIMULATED = 30
_DERIVATION = "square root of the determinant of the Fisher information"


def _log_volume(z: Tensor, information: Tensor) -> Tensor:
    return 0.5 * log_pivots(information)[0].sum()


def _jeffreys(diagonal: Function, frame: Frame, z: Tensor) -> Tensor:
    return _log_volume(z, traced_information(diagonal, frame, z))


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
        formula = _by_formula(problem)
        if formula and problem.model.expectation.is_exact:
            return formula
        return _simulated(problem, formula)


def _by_formula(problem: Problem) -> Density | None:
    frame, expectation = problem.frame, replace(problem.model.expectation, approximation=None)
    if expectation.diagonal is None:
        return None
    return Density(
        problem,
        Partial(_jeffreys, expectation.diagonal, frame),
        cost=(expectation.diagonal_cost + frame.size) * frame.size,
        is_regular=True,
        details={"derivation": _DERIVATION},
        at_rows=partial(of_information, Partial(_log_volume), expectation, frame),
    )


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
    derivation = (
        f"{_DERIVATION}, smoothed from {sampled.draws:,} simulated scores at each of "
        f"{len(points)} points"
    )
    details = {"derivation": derivation, "log_prior_error": error}
    if approximate is not None:
        return replace(approximate.plus(function, cost), details=details)
    t = problem.focus.line(points)
    trusted = float(np.nanmin(t)), float(np.nanmax(t))
    return Density(problem, function, cost, is_regular=True, details=details, trusted=trusted)
