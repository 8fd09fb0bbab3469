"""Linear algebra on stacks of small matrices, where one bad matrix must not stop the rest."""

import numpy as np
from scipy.linalg import lapack

from bayesconf._types import Array


def cholesky(matrices: Array) -> Array:
    """Lower Cholesky factors; a matrix that is not positive definite gives all NaN."""
    count, size, _ = matrices.shape
    if size > 12 or count < 4 * size:
        factors = np.empty_like(matrices)
        for row, matrix in enumerate(matrices):
            factor, failure = lapack.dpotrf(matrix, lower=True)
            factors[row] = np.nan if failure or not np.isfinite(factor[-1, -1]) else factor
        return factors
    # With the batch innermost, each step is a few long vector operations.
    source = np.ascontiguousarray(matrices.transpose(1, 2, 0))
    lower = np.zeros_like(source)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for j in range(size):
            column = source[j:, j] - np.einsum("ikb,kb->ib", lower[j:, :j], lower[j, :j])
            lower[j:, j] = column / np.sqrt(column[0])
    lower[:, :, ~np.isfinite(lower[-1, -1])] = np.nan
    return lower.transpose(2, 0, 1)


def solve_cholesky(factors: Array, vectors: Array) -> Array:
    """Solve ``L L' x = vector`` for each row."""
    count, size = vectors.shape
    if size > 12 or count < 4 * size:
        pairs = zip(factors, vectors, strict=True)
        solved = [lapack.dpotrs(factor, vector, lower=True)[0] for factor, vector in pairs]
        return np.array(solved).reshape(count, size)
    lower, x = factors.transpose(1, 2, 0), vectors.T.copy()
    with np.errstate(invalid="ignore", over="ignore"):
        for j in range(size):
            x[j] = (x[j] - np.einsum("kb,kb->b", lower[j, :j], x[:j])) / lower[j, j]
        for j in reversed(range(size)):
            x[j] = (x[j] - np.einsum("kb,kb->b", lower[j + 1 :, j], x[j + 1 :])) / lower[j, j]
    return x.T


def diagonals(matrices: Array) -> Array:
    return np.einsum("...ii->...i", matrices)


def dot(left: Array, right: Array) -> Array:
    """The inner product of each pair of rows."""
    return np.asarray(np.einsum("...i,...i->...", left, right))


def log_determinant(matrices: Array) -> Array:
    """NaN where a matrix is not positive definite."""
    return np.asarray(2 * np.log(diagonals(cholesky(matrices))).sum(-1))


def bordered(matrices: Array, column: Array, row: Array) -> Array:
    """The matrices ``[[matrix, column], [row, 0]]``."""
    count, size = column.shape
    result = np.zeros((count, size + 1, size + 1))
    result[:, :size, :size], result[:, :size, size], result[:, size, :size] = matrices, column, row
    return result
