"""A polynomial in place of a costly log posterior or log prior, where it is close enough.

It is fitted to half of the points weighed so far, and tried on the other half.
"""

from dataclasses import dataclass
from functools import cache
from itertools import chain, combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import normalise

#: The most that the replacement may change a probability of the focus, and any probability.
_TOLERANCE, _LOOSEST = 2e-4, 0.01
#: The most points that are worth keeping for a fit.
_MOST_POINTS = 2**15
_MOST_TERMS, _HIGHEST_DEGREE, _REACH = 500, 10, 9.0
#: The numbers that a likelihood, and a prior, must touch to be worth replacing.
_COSTLY_LIKELIHOOD, _COSTLY_PRIOR = 400, 50
_ROW = np.zeros(1, dtype=int)


class _Weighed(NamedTuple):
    """Points of one data set, with the logs of their proposal, likelihood and weight."""

    z: Array
    proposal: Array
    likelihood: Array
    weights: Array

    @classmethod
    def of(cls, target: Target, z: Array, proposal: Array) -> "_Weighed":
        likelihood = target.loglik(z[None], _ROW)
        return cls(z, proposal, likelihood[0], target.weigh(z[None], likelihood - proposal)[0])


@cache
def _terms(size: int, degree: int) -> tuple[list[tuple[int, int]], Array]:
    """How to build the monomials of half the degree, and the two whose product is each term.

    The first monomial is one. Each of the others is an earlier one times a coordinate.
    """

    def up_to(most: int) -> list[tuple[int, ...]]:
        each = (combinations_with_replacement(range(size), k) for k in range(most + 1))
        return list(chain.from_iterable(each))

    half = (degree + 1) // 2
    places = {factors: i for i, factors in enumerate(up_to(half))}
    steps = [(places[factors[:-1]], factors[-1]) for factors in places if factors]
    return steps, np.array([(places[x[:half]], places[x[half:]]) for x in up_to(degree)])


@dataclass(frozen=True)
class _Polynomial:
    """A quadratic form in monomials of coordinates that level off far from the centre."""

    centre: Array
    whitening: Array
    steps: list[tuple[int, int]]
    form: Array

    @classmethod
    def fit(cls, z: Array, values: Array, weights: Array, degree: int) -> "_Polynomial":
        centre, (steps, pairs) = weights @ z, _terms(z.shape[1], degree)
        whitening = np.linalg.inv(np.linalg.cholesky((z - centre).T * weights @ (z - centre)))
        found = cls(centre, whitening, steps, np.zeros((len(steps) + 1,) * 2))
        each, root, level = found._monomials(z), weights**0.4, weights @ values
        design = each[pairs[:, 0]] * (each * root)[pairs[:, 1]]
        gram = design @ design.T
        gram[np.diag_indices_from(gram)] *= 1 + 1e-13
        found.form[*pairs.T] = np.linalg.solve(gram, design @ (root * (values - level)))
        found.form[0, 0] += level
        return found

    def _monomials(self, z: Array) -> Array:
        x = _REACH / 3 * np.tanh(self.whitening @ (z - self.centre).T / _REACH)
        each = np.ones((len(self.form), len(z)))
        for row, (earlier, axis) in zip(each[1:], self.steps, strict=True):
            np.multiply(each[earlier], x[axis], out=row)
        return each

    def __call__(self, z: Array) -> Array:
        parts = map(self._monomials, np.array_split(z, 1 + len(z) // 4096))
        return np.concatenate([np.einsum("ij,ij->j", self.form @ x, x) for x in parts])


@dataclass(frozen=True)
class _Surrogate:
    target: Target
    polynomial: _Polynomial
    #: Whether the polynomial stands for the likelihood as well as the prior. Any pole is kept.
    is_whole: bool
    #: It serves above this log density of the proposal, and below this log weight.
    thinnest: float
    heaviest: float

    @classmethod
    def of(cls, target: Target, known: _Weighed, *, is_whole: bool) -> "_Surrogate | None":
        """None unless it pays, and agrees with the points that it was not fitted to."""
        cost = target.prior.cost + is_whole * target.problem.model.cost
        half, size = len(known.z) // 2, target.size
        most = min(cost / 3, half / 6, _MOST_TERMS)
        degree = max(k for k in range(_HIGHEST_DEGREE + 1) if k == 0 or comb(size + k, k) <= most)
        thinnest, weights = np.quantile(known.proposal, 0.04), normalise(known.weights)
        is_inside = known.proposal > thinnest
        if degree < 2 or not np.isfinite(known.weights[is_inside]).all():
            return None
        exact = known.weights + known.proposal - (0.0 if is_whole else known.likelihood)
        exact -= target.pole.log_density(known.z) if target.pole else 0.0
        fitted = np.flatnonzero(is_inside[:half])
        shares = normalise(known.weights[fitted])
        polynomial = _Polynomial.fit(known.z[fitted], exact[fitted], shares, degree)

        tried = half + np.flatnonzero(is_inside[half:])
        tried = tried[np.argsort(target.focus(known.z[tried]))]
        logs = known.weights[tried] + polynomial(known.z[tried]) - exact[tried]
        heaviest = np.quantile(known.weights, 0.995)
        logs = np.where(logs < heaviest, logs, known.weights[tried])
        shifts = (normalise(logs) - normalise(known.weights[tried])) * weights[is_inside].sum()
        if np.abs(shifts.cumsum()).max() < _TOLERANCE and np.abs(shifts).sum() < 2 * _LOOSEST:
            return cls(target, polynomial, is_whole, thinnest, heaviest)
        return None

    def weigh(self, z: Array, proposal: Array) -> Array:
        """Log weights: exact where points were too thin to try it, and wherever one is large."""
        logs = self.polynomial(z) - proposal
        if self.target.pole:
            logs += self.target.pole.log_density(z)
        if not self.is_whole:
            logs += self.target.loglik(z[None], _ROW)[0]
        rest = ~((proposal > self.thinnest) & (logs < self.heaviest))
        if rest.any():
            logs[rest] = _Weighed.of(self.target, z[rest], proposal[rest]).weights
        # Whether it matters that the prior failed at some points is judged among them all.
        return _Weighed.of(self.target, z, proposal).weights if np.isnan(logs).any() else logs


class Weigher:
    """Log weights for one data set: exact, until those so far bear out a surrogate."""

    def __init__(self, target: Target) -> None:
        model = target.problem.model
        is_smooth = not (model.kink or model.moving_support)
        worthwhile = {
            True: model.cost >= _COSTLY_LIKELIHOOD and is_smooth,
            False: target.prior.cost >= _COSTLY_PRIOR,
        }
        #: The values of `_Surrogate.is_whole` that are still worth trying, best first.
        self._kinds = [kind for kind, pays in worthwhile.items() if pays]
        self._target = target
        self._known: list[_Weighed] = []
        self._surrogate: _Surrogate | None = None

    @property
    def is_learning(self) -> bool:
        return bool(self._kinds)

    @property
    def cost(self) -> int:
        """Roughly how many numbers the next point will touch."""
        model, found = self._target.problem.model, self._surrogate
        if found is None:
            return model.cost + self._target.prior.cost
        return found.polynomial.form.size // 8 + model.cost // (16 if found.is_whole else 1)

    def __call__(self, z: Array, proposal: Array) -> Array:
        if self._surrogate is not None:
            return self._surrogate.weigh(z, proposal)
        weighed = _Weighed.of(self._target, z, proposal)
        if self.is_learning:
            self._known.append(weighed)
            known = _Weighed(
                *(np.concatenate(x)[:_MOST_POINTS] for x in zip(*self._known, strict=True))
            )
            tries = (_Surrogate.of(self._target, known, is_whole=kind) for kind in self._kinds)
            self._surrogate = next(filter(None, tries), None)
            if self._surrogate or len(known.z) == _MOST_POINTS:
                self._kinds, self._known = [], []
        return weighed.weights
