"""The derivatives of K(a, b) as covariances of scores, over data simulated with a fixed seed."""

from collections import OrderedDict

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.errors import InputError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.marginal import Marginal
from bayesconf.likelihood.model import Model

#: The most numbers kept from earlier simulations.
_KEPT = 2**23
_FEWEST = 128


class Sampled:
    """For models in which neither a formula nor quadrature gives K.

    Attributes
    ----------
    draws
        The data sets behind one value of the canonical parameter.
    """

    def __init__(self, model: Model, most: int = 1024) -> None:
        self._model = model
        self.draws = max(int(np.clip(2**21 / model.cost, _FEWEST, most)), 16 * model.space.size)
        self._recent: OrderedDict[bytes, tuple[Data, Array, Array]] = OrderedDict()

    @property
    def rough(self) -> "Sampled":
        """With draws enough for r* to about 0.01, which an average over many data sets allows."""
        return Sampled(self._model, _FEWEST)

    def _scores(self, frame: Frame, z: Array, data: Data) -> tuple[Array, Array]:
        points, model = np.repeat(z[None], len(data[0]), axis=0), self._model
        loglik = model.loglik.coarse if isinstance(model.loglik, Marginal) else model.loglik
        return kernels.gradients(loglik, frame, points, data, cost=model.cost)

    def _simulate(self, frame: Frame, z: Array, count: int, seed: int) -> tuple[Data, Array, Array]:
        data = self._model.simulate(frame.theta(z, np), count, np.random.default_rng([seed, 2]))
        return data, *self._scores(frame, z, data)

    def information(self, frame: Frame, z: Array, count: int | None = None) -> Array:
        """The covariance of the score at each row, from draws that differ between the rows."""
        count = count or self.draws * (32 if len(z) <= 2 else 1)
        found = np.full((len(z), frame.size, frame.size), np.nan)
        for row, point in enumerate(z):
            try:
                scores = self._simulate(frame, point, count, row)[2]
            except InputError:
                continue
            with np.errstate(invalid="ignore", over="ignore"):
                found[row] = scores.T @ scores / count
        return found

    def canonical(self, frame: Frame, a: Array, b: Array) -> tuple[Array, Array]:
        """The covariance under a of the score there with the log-likelihood, and score, at b."""
        phi, slope = np.full(a.shape, np.nan), np.full((*a.shape, frame.size), np.nan)
        for row in np.flatnonzero(np.isfinite(a + b).all(axis=1)):
            key = a[row].tobytes() + frame.origin.tobytes() + frame.basis.tobytes()
            if key not in self._recent:
                try:
                    self._recent[key] = self._simulate(frame, a[row], self.draws, 0)
                except InputError:
                    continue
                if len(self._recent) > 1 + _KEPT // (self.draws * self._model.size):
                    self._recent.popitem(last=False)
            data, own, scores = self._recent[key]
            same = np.array_equal(a[row], b[row])
            values, others = (own, scores) if same else self._scores(frame, b[row], data)
            with np.errstate(invalid="ignore", over="ignore"):
                centred = (scores - scores.mean(axis=0)).T / len(own)
                phi[row], slope[row] = centred @ (values - own), centred @ others
        return phi, slope
