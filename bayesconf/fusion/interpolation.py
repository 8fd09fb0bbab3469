"""Costly scores, replaced by polynomials on the stretches where they are asked for often."""

import numpy as np
from numpy.polynomial import chebyshev

from bayesconf._types import Array, Score

#: Pieces are of equal width in arcsinh((t - centre) / spread), and reach 200 spreads each way.
_PIECES, _WIDTH = 24, 0.5
#: The ends of a piece are nodes, so that neighbours meet.
_NODES = chebyshev.chebpts2(11)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1)).T
_TO_POWERS = np.linalg.inv(np.vander(_NODES)).T
#: A piece is used only if its last two Chebyshev coefficients are this small.
_TOLERANCE = 1e-9


class Interpolated:
    """``score(t, rows)``, for functions that lie at about ``centre`` with about ``spread``.

    A piece is tabulated once it has been asked for as many values as that takes, so the work is
    never much more than doubled. One with a corner, a jump or noise stays with the exact function.
    """

    def __init__(self, score: Score, centre: Array, spread: Array) -> None:
        self._score, self._centre, self._spread = score, centre, spread
        #: For each piece, and for one that stands for everything out of reach.
        self._asked = np.zeros(len(centre) * _PIECES + 1, dtype=int)
        self._asked[-1] = np.iinfo(int).min
        #: Each piece's column of the coefficients; the first column is for those without any.
        self._columns = np.zeros_like(self._asked)
        self._powers = np.zeros((len(_NODES), 1))

    def __call__(self, t: Array, rows: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            x = np.arcsinh((t - self._centre[rows]) / self._spread[rows]) / _WIDTH + _PIECES / 2
        is_near = (x > 0) & (x < _PIECES)
        x[~is_near] = 0
        whole = x.astype(int)
        pieces = np.where(is_near, rows * _PIECES + whole, -1)
        self._count(pieces[self._columns[pieces] == 0])
        columns, x, z = self._columns[pieces], 2 * (x - whole) - 1, np.zeros(len(t))
        for coefficients in self._powers:
            z *= x
            z += coefficients[columns]
        if len(rest := np.flatnonzero(columns == 0)):
            z[rest] = self._score(t[rest], rows[rest])
        return z

    def _count(self, wanted: Array) -> None:
        np.add.at(self._asked, wanted, 1)
        if not len(pieces := np.unique(wanted[self._asked[wanted] >= len(_NODES)])):
            return
        self._asked[pieces] = np.iinfo(int).min
        rows, whole = np.divmod(pieces[:, None], _PIECES)
        x = _WIDTH * (whole - _PIECES / 2 + (_NODES + 1) / 2)
        t = self._centre[rows] + self._spread[rows] * np.sinh(x)
        z = self._score(t.ravel(), np.repeat(rows, len(_NODES))).reshape(t.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            is_smooth = np.abs(z @ _TO_SERIES[:, -2:]).max(axis=1) < _TOLERANCE
        self._columns[pieces[is_smooth]] = self._powers.shape[1] + np.arange(is_smooth.sum())
        self._powers = np.hstack([self._powers, (z[is_smooth] @ _TO_POWERS).T])
