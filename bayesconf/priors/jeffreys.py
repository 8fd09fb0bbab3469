"""The Jeffreys prior."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax.tree_util import Partial

from bayesconf._types import Function, Tensor
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import traced_information
from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior


def log_pivots(matrix: Tensor) -> Tensor:
    """The logs of the Cholesky pivots, which sum to the log determinant.

    They are minus infinity where rounding leaves the matrix singular, and NaN only if it has
    a NaN. Small matrices are eliminated in line, which JAX vectorises across a batch.
    """
    if len(matrix) > 6:
        pivots = jnp.diagonal(jnp.linalg.cholesky(matrix)) ** 2
    else:
        rest, found = matrix, []
        for _ in range(len(matrix)):
            found.append(rest[0, 0])
            rest = rest[1:, 1:] - rest[1:, :1] * (rest[:1, 1:] / rest[0, 0])
        pivots = jnp.stack(found)
    positive = pivots > 1e-14 * jnp.diagonal(matrix)
    logs = jnp.where(positive, jnp.log(jnp.where(positive, pivots, 1.0)), -jnp.inf)
    return jnp.where(jnp.isnan(jnp.diagonal(matrix)), jnp.nan, logs)


def _jeffreys(diagonal: Function, frame: Frame, z: Tensor) -> Tensor:
    return 0.5 * log_pivots(traced_information(diagonal, frame, z)).sum()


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
            details={"derivation": "square root of the determinant of the Fisher information"},
        )
