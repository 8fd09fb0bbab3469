"""Determinants of information matrices, and other functions of them that JAX can trace."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.model import Expectation


def of_information(function: Function, expectation: Expectation, frame: Frame, z: Array) -> Array:
    """``function(z, information)`` at each row, so that the information is compiled only once."""
    return np.concatenate(
        [
            kernels.apply(
                function, part, kernels.information(expectation, frame, part), cost=frame.size**2
            )
            for part in np.array_split(z, 1 + z.size * frame.size // 2**20)
        ]
    )


def log_pivots(
    matrix: Tensor, vector: Tensor | None = None, floor: float = 1e-14
) -> tuple[Tensor, Tensor]:
    """The logs of the Cholesky pivots, which sum to the log determinant; and v' inverse v.

    They are minus infinity below ``floor`` times the diagonal, and NaN only if the matrix has
    a NaN. Small matrices are eliminated in line, which JAX vectorises across a batch.
    """
    vector = jnp.zeros(len(matrix)) if vector is None else vector
    if len(matrix) > 10:
        factor = jnp.linalg.cholesky(matrix)
        pivots = jnp.diagonal(factor) ** 2
        form = jnp.square(solve_triangular(factor, vector, lower=True)).sum()
    else:
        rest, found, form = matrix, [], 0.0
        for _ in range(len(matrix)):
            found.append(rest[0, 0])
            ratios = rest[0, 1:] / rest[0, 0]
            form = form + vector[0] ** 2 / rest[0, 0]
            rest, vector = rest[1:, 1:] - rest[1:, :1] * ratios, vector[1:] - vector[0] * ratios
        pivots = jnp.stack(found)
    positive = pivots > floor * jnp.diagonal(matrix)
    logs = jnp.where(positive, jnp.log(jnp.where(positive, pivots, 1.0)), -jnp.inf)
    return jnp.where(jnp.isnan(jnp.diagonal(matrix)), jnp.nan, logs), form
