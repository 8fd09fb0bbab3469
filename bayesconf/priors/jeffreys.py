"""The Jeffreys prior."""

from dataclasses import dataclass

from jax.tree_util import Partial

from bayesconf._types import Function, Tensor
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import traced_information
from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior
from bayesconf.priors.pivots import log_pivots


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
        return Density(
            problem,
            Partial(_jeffreys, expectation.diagonal, problem.frame),
            cost=(expectation.diagonal_cost + size) * size,
            is_regular=True,
            details={"derivation": "square root of the determinant of the Fisher information"},
        )
