"""A smooth function through noisy values of a log prior, by Gaussian-process regression."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from bayesconf._types import Array, Tensor
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import dot

#: The standard errors beyond which the bumps stop changing.
_REACH = 8.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Smooth:
    """Bumps near the centre, plus a slope on each side for every logarithm or logit."""

    centre: Array
    #: Takes z - centre to standard errors, and to the logarithms and logits that have slopes.
    whitening: Array
    logs: Array
    knots: Array
    length: Array
    heights: Array
    slopes: Array

    def features(self, z: Tensor, xp: Any = jnp) -> tuple[Tensor, Tensor]:
        u = (z - self.centre) @ self.logs.T
        near = _REACH * xp.tanh((z - self.centre) @ self.whitening.T / _REACH)
        return near, xp.concatenate([near / 4, xp.logaddexp(0, u), xp.logaddexp(0, -u)], axis=-1)

    def __call__(self, z: Tensor) -> Tensor:
        near, lines = self.features(z)
        distances = jnp.square(self.knots - near).sum(-1)
        return self.heights @ jnp.exp(-distances / (2 * self.length**2)) + self.slopes @ lines


def smooth(
    noisy: Callable[[Array], Array], frame: Frame, centre: Array, information: Array, sloping: bool
) -> tuple[Smooth, Array, float]:
    """Fit ``noisy(z)`` around a centre; also return the points used and the fit's typical error.

    Without ``sloping`` the function is taken to be bounded.
    """
    size, logs = frame.size, frame.basis[frame.axes][frame.is_curved]
    whitening = np.linalg.cholesky(
        np.nan_to_num(information) + logs.T @ logs + 1e-9 * np.eye(size)
    ).T
    count = 2 ** int(np.clip(np.ceil(np.log2(48 * size)), 6, 9))
    x = ndtri(qmc.Sobol(size, rng=np.random.default_rng(0)).random(count))
    z = centre + np.linalg.solve(whitening, (x * np.resize([1.2, 2, 2, 3.5], count)[:, None]).T).T
    y = noisy(z)
    z, y = z[np.isfinite(y)], y[np.isfinite(y)] - np.nanmedian(y)
    if len(y) < count / 3:
        raise NotApplicableError(
            "The simulated Fisher information is singular, or the model invalid, over most of the "
            "range that the data allow. Bound the parameters, or use a flat or declared prior."
        )
    blank = Smooth(centre, whitening, logs * sloping, *[np.zeros(0)] * 4)
    near, lines = blank.features(z, np)
    distances = np.square(near[:, None] - near).sum(-1)
    best: tuple[Any, ...] = (np.inf,)
    # Simulation is noisier, and the fit matters less, far from the centre.
    noise = np.sqrt(1 + (dot(near, near) / (8 * size)) ** 2)
    for length, height in product(np.sqrt(size) * np.array([1.5, 3, 6]), (0.03, 0.3, 3.0)):
        bumps = height**2 * np.exp(-distances / (2 * length**2))
        covariance = bumps + lines @ lines.T + 100
        values, vectors = np.linalg.eigh(covariance / np.outer(noise, noise))
        along = vectors.T @ (y / noise)
        for level in np.geomspace(1e-4, 1, 13):
            spectrum = np.maximum(values, 0) + level
            misfit = (along**2 / spectrum + np.log(spectrum)).sum()
            if misfit < best[0]:
                error = np.sqrt(level * (values / spectrum).sum() / len(y))
                best = misfit, length, height, vectors @ (along / spectrum) / noise, error
    _, length, height, weights, error = best
    fitted = Smooth(
        centre, whitening, blank.logs, near, np.array(length), height**2 * weights, weights @ lines
    )
    return fitted, z, float(error)
