"""A polynomial in place of a costly log prior, where it is close enough across the posterior."""

from dataclasses import replace
from functools import cache
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes import importance
from bayesconf.bayes.target import Target

#: The most that the replacement may change a probability of the focus.
_TOLERANCE = 2e-4
_POINTS, _MOST_TERMS, _REACH = 4096, 340, 15.0


@cache
def _terms(size: int, degree: int) -> tuple[Array, Array]:
    """Monomials of half the degree, and the two of them whose product is each term.

    A monomial lists its factors, among the coordinates and a final one.
    """
    half, factors = (degree + 1) // 2, range(size + 1)
    halves = {x: i for i, x in enumerate(combinations_with_replacement(factors, half))}
    terms = ((*x, size)[: 2 * half] for x in combinations_with_replacement(factors, degree))
    return np.array(list(halves)), np.array([(halves[x[:half]], halves[x[half:]]) for x in terms])


def cheapened(target: Target, cloud: importance.Cloud) -> Target:
    """The target with its prior replaced, if that pays and a held-out half of the points agrees."""
    prior, size = target.prior, target.size
    z, weights = cloud.z[0][:_POINTS], cloud.weights[0][:_POINTS]
    most = min(prior.cost / 3, len(z) / 6, _MOST_TERMS)
    degree = max(k for k in range(7) if k == 0 or comb(size + k, k) <= most)
    if degree < 2 or target.pole:
        return target
    exact, (halves, pairs) = prior(z), _terms(size, degree)
    if not np.isfinite(exact[weights > 1e-9]).all():
        return target
    z, weights, exact = (x[np.isfinite(exact)] for x in (z, weights / weights.sum(), exact))
    centre = weights @ z
    whitening = np.linalg.inv(np.linalg.cholesky((z - centre).T * weights @ (z - centre))).T

    def monomials(z: Array) -> Array:
        x = _REACH / 3 * np.tanh(whitening.T @ (z - centre).T / _REACH)
        return np.asarray(np.vstack([x, np.ones(len(z))])[halves.T].prod(axis=0))

    design, root, half = monomials(z)[pairs.T].prod(axis=0).T, weights**0.4, len(z) // 2
    level = weights @ exact
    exact = exact - level
    coefficients = np.linalg.lstsq(design[:half] * root[:half, None], (exact * root)[:half])[0]
    order = half + np.argsort(target.focus(z[half:]))
    errors, shares = (design @ coefficients - exact)[order], weights[order] / weights[order].sum()
    shifts = shares * (errors - shares @ errors)
    if np.abs(shifts.cumsum()).max() > _TOLERANCE or np.abs(shifts).sum() > 20 * _TOLERANCE:
        return target
    form = np.zeros((len(halves), len(halves)))
    form[*pairs.T] = coefficients

    def distances(z: Array) -> Array:
        return np.asarray(np.square((z - centre) @ whitening).sum(axis=1))

    farthest = np.quantile(distances(z), 0.99)

    def at_rows(z: Array) -> Array:
        """Beyond the points that it was tried on, a polynomial could outgrow the likelihood."""
        each, beyond = monomials(z), distances(z) > farthest
        values = level + np.einsum("ij,ij->j", form @ each, each)
        values[beyond] = prior(z[beyond])
        return np.asarray(values)

    return replace(target, prior=replace(prior, cost=len(pairs), at_rows=at_rows))
