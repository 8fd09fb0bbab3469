"""Normal scores of Student's and the chi-square distribution that do not underflow."""

import numpy as np
from scipy.special import betaln, gammainc, gammaincc, gammaln, ndtri_exp, stdtr, xlogy

from bayesconf._types import Array
from bayesconf.results.counts import score_from_tails

#: Below this, a tail gives way to its leading asymptotic term, good there to a part in 1,000.
_TINY = 1e-290


def student_score(t: Array, df: Array) -> Array:
    """Phi^-1 of Student's CDF; ``df`` may be infinite."""
    if np.isinf(df).all():
        return t
    nu, size = np.where(np.isinf(df), 1.0, df), np.minimum(np.abs(t), 1e150)
    with np.errstate(divide="ignore", invalid="ignore"):
        tail = stdtr(nu, -size)
        far = (1 - nu) / 2 * np.log1p(size**2 / nu) - betaln(nu / 2, 0.5) - np.log(size * nu**0.5)
        score = -np.sign(t) * ndtri_exp(np.where(tail > _TINY, np.log(tail), far))
    return np.where(np.isinf(df) | np.isinf(t), t, score)


def chi2_score(x: Array, df: Array) -> Array:
    """Phi^-1 of the chi-square CDF."""
    a, y = df / 2, np.minimum(x, 1e300) / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        lower, upper, kernel = gammainc(a, y), gammaincc(a, y), xlogy(a, y) - y - gammaln(a)
        return score_from_tails(
            np.where(lower > _TINY, np.log(lower), kernel - np.log(a - a * y / (a + 1))),
            np.where(upper > _TINY, np.log(upper), kernel - np.log(y - a + 1)),
        )
