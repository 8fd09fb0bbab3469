"""The supports of correlation matrices and Cholesky factors, in partial correlations."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bayesconf._types import Array, Tensor
from bayesconf.likelihood.linalg import cholesky
from bayesconf.likelihood.supports import Support
from bayesconf.results.scale import Scale


@dataclass(frozen=True)
class Correlations(Support):
    """A coordinate is the inverse tanh of a partial correlation, or stands for a spread."""

    size: int
    #: How the value is held: the rows of a covariance's Cholesky factor end to end; the factor of
    #: a correlation matrix; that matrix; or its elements above the diagonal.
    form: Literal["packed", "factor", "matrix", "upper"]
    #: For the packed form, the range of each standard deviation.
    spreads: Scale = Scale(0.0)  # noqa: RUF009 - it is immutable

    @property
    def _cells(self) -> tuple[Array, Array]:
        """The row and column, in the lower triangle, of each coordinate."""
        if self.form == "upper":
            columns, rows = np.triu_indices(self.size, 1)
            return rows, columns
        return np.tril_indices(self.size, 0 if self.form == "packed" else -1)

    def is_free(self, shape: tuple[int, ...]) -> Array:
        return np.tri(self.size, k=-1, dtype=bool) if len(shape) == 2 else np.ones(shape, bool)

    def is_curved(self, shape: tuple[int, ...]) -> Array:
        return np.ones(len(self._cells[0]), dtype=bool)

    def constrain(self, u: Tensor, shape: tuple[int, ...], xp: Any) -> tuple[Tensor, Tensor]:
        places, (i, j) = np.zeros((self.size,) * 2, dtype=int), np.indices((self.size,) * 2)
        places[self._cells] = np.arange(u.shape[-1])
        square = xp.where(i > j, u[..., places], 0.0)
        log_sines = np.log(2) - xp.logaddexp(square, -square)
        factor = xp.exp(xp.cumsum(log_sines, axis=-1) - log_sines) * (xp.tanh(square) + (i == j))
        if self.form == "packed":
            own = u[..., np.diag(places)]
            spreads = self.spreads.from_line(own, xp)
            stretch = np.arange(self.size) * xp.log(spreads) + self.spreads.log_slope(own, xp)
            value = (factor * spreads[..., None])[..., *self._cells]
            return value, ((i - j) * log_sines).sum((-1, -2)) + stretch.sum(-1)
        if self.form == "factor":
            return factor, ((i - j + 1) * log_sines).sum((-1, -2))
        matrix = factor @ factor.mT
        value = matrix if self.form == "matrix" else matrix[..., *self._cells]
        return value, ((self.size - j) * log_sines).sum((-1, -2))

    def unconstrain(self, x: Array, shape: tuple[int, ...]) -> Array:
        square, unit = x, np.eye(self.size)
        if len(shape) == 1:
            square = np.zeros((*x.shape[:-1], self.size, self.size))
            square[..., *self._cells] = x
        if self.form in ("matrix", "upper"):
            full = square + square.mT + unit if self.form == "upper" else square
            square = cholesky(full.reshape(-1, self.size, self.size)).reshape(full.shape)
        left = np.sqrt(np.cumsum(square[..., ::-1] ** 2, axis=-1)[..., ::-1])
        with np.errstate(divide="ignore", invalid="ignore"):
            u = np.arctanh(np.where(left > 0, square / left, 0 * square))
        lengths = left[..., 0]
        valid = (np.diagonal(square, axis1=-2, axis2=-1) >= 0) & ~np.triu(square, 1).any(-1)
        if self.form == "packed":
            u = np.where(unit, self.spreads.to_line(lengths)[..., None], u)
            valid &= (lengths >= self.spreads.lower) & (lengths <= self.spreads.upper)
        else:
            valid &= np.isclose(lengths, 1)
        return np.where(valid.all(-1, keepdims=True), u[..., *self._cells], np.nan)
