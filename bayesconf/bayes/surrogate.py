"""A polynomial in place of a costly log prior, where it is close enough across the posterior."""

from dataclasses import replace
from functools import cache, reduce
from itertools import combinations_with_replacement
from math import comb
from operator import mul
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Tensor
from bayesconf.bayes import importance
from bayesconf.bayes.target import Target

#: The most that the replacement may change a probability of the focus.
_TOLERANCE = 2e-4
_POINTS, _MOST_TERMS, _REACH = 4096, 340, 15.0


def _monomials(
    centre: Tensor, whitening: Tensor, powers: Tensor, z: Tensor, xp: Any = jnp
) -> Tensor:
    """Each row of ``powers`` lists a monomial's factors, among the coordinates and a final one."""
    x = _REACH / 3 * xp.tanh((z - centre) @ whitening / _REACH)
    x = xp.concatenate([x, xp.ones_like(x[..., :1])], axis=-1)
    return reduce(mul, (x[..., column] for column in powers.T))


@cache
def _powers(size: int, degree: int) -> Array:
    return np.array(list(combinations_with_replacement(range(size + 1), degree)))


def _polynomial(
    centre: Tensor, whitening: Tensor, powers: Tensor, coefficients: Tensor, z: Tensor
) -> Tensor:
    return _monomials(centre, whitening, powers, z) @ coefficients


def cheapened(target: Target, cloud: importance.Cloud) -> Target:
    """The target with its prior replaced, if that pays and a held-out half of the points agrees."""
    prior, size = target.prior, target.size
    z, weights = cloud.z[0][:_POINTS], cloud.weights[0][:_POINTS]
    most = min(prior.cost / 3, len(z) / 6, _MOST_TERMS)
    degree = max(k for k in range(7) if k == 0 or comb(size + k, k) <= most)
    if degree < 2 or target.pole:
        return target
    exact, powers = prior(z), _powers(size, degree)
    if not np.isfinite(exact[weights > 1e-9]).all():
        return target
    z, weights, exact = (x[np.isfinite(exact)] for x in (z, weights / weights.sum(), exact))
    centre = weights @ z
    whitening = np.linalg.inv(np.linalg.cholesky((z - centre).T * weights @ (z - centre))).T
    design, root, half = _monomials(centre, whitening, powers, z, np), weights**0.4, len(z) // 2
    exact = exact - weights @ exact
    coefficients = np.linalg.lstsq(design[:half] * root[:half, None], (exact * root)[:half])[0]
    order = half + np.argsort(target.focus(z[half:]))
    errors, shares = (design @ coefficients - exact)[order], weights[order] / weights[order].sum()
    shifts = shares * (errors - shares @ errors)
    if np.abs(shifts.cumsum()).max() > _TOLERANCE or np.abs(shifts).sum() > 20 * _TOLERANCE:
        return target
    function = Partial(_polynomial, centre, whitening, powers, coefficients)
    return replace(target, prior=replace(prior, function=function, cost=len(powers), at_rows=None))
