"""Samplers that are several times quicker than those that PyTensor calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor.random.basic import (
    BernoulliRV,
    CategoricalRV,
    DirichletRV,
    MultinomialRV,
    PoissonRV,
)

from bayesconf._types import Array

#: Above this mean, NumPy's rejection sampler is quicker than inversion.
_LARGEST_MEAN = 30.0


def _bernoulli(rng: np.random.Generator, p: Array, size: Any) -> Array:
    if not np.all((p >= 0) & (p <= 1)):
        raise ValueError("a probability is not between 0 and 1")
    return np.asarray(rng.random(np.shape(p) if size is None else size) < p)


def _categorical(rng: np.random.Generator, p: Array, size: Any) -> Array:
    """Mixtures and zero inflation draw their components with it."""
    below = np.cumsum(p, axis=-1)
    if not (np.all(p >= 0) and np.allclose(below[..., -1], 1)):
        raise ValueError("the probabilities are negative, or do not sum to 1")
    uniform = rng.random(p.shape[:-1] if size is None else size) * below[..., -1]
    if p.size == p.shape[-1]:
        return np.asarray(np.searchsorted(below.ravel()[:-1], uniform, side="right"))
    return np.asarray((uniform[..., None] >= below[..., :-1]).sum(axis=-1))


def _multinomial(rng: np.random.Generator, n: Array, p: Array, size: Any) -> Array:
    return np.asarray(rng.multinomial(np.asarray(n, dtype=int), p, size))


def _dirichlet(rng: np.random.Generator, alpha: Array, size: Any) -> Array:
    """From gamma draws, unless the shapes are so small that those may all underflow."""
    if not np.all(alpha >= 0.1):
        return np.asarray(DirichletRV.rng_fn(rng, alpha, size))
    draws = rng.standard_gamma(alpha, None if size is None else (*size, alpha.shape[-1]))
    return np.asarray(draws / draws.sum(axis=-1, keepdims=True))


def _poisson(rng: np.random.Generator, mean: Array, size: Any) -> Array:
    """By inversion, where many draws share each distribution function."""
    is_shared = size is not None and np.prod(size) >= 32 * max(np.size(mean), 128)
    if not is_shared or not np.all((mean >= 0) & (mean <= _LARGEST_MEAN)):
        return np.asarray(rng.poisson(mean, size))
    uniform, counts = rng.random(size), np.zeros(size, dtype=np.uint8)
    mass = below = np.exp(-mean)
    k = 0
    while np.count_nonzero(beyond := uniform >= below) > uniform.size // 32:
        counts += beyond
        k += 1
        mass = mass * mean / k
        below = below + mass
    # The few draws that are left go on by themselves.
    places = np.unravel_index(np.flatnonzero(beyond), size)
    uniform, mean, mass, below = (
        np.broadcast_to(x, size)[places] for x in (uniform, mean, mass, below)
    )
    more = np.zeros(len(uniform), dtype=np.uint8)
    while (beyond := (uniform >= below) & (mass > 1e-18)).any():
        more += beyond
        k += 1
        mass = mass * mean / k
        below = below + mass
    counts[places] += more
    return counts


QUICKER: dict[type, Callable[..., Array]] = {
    BernoulliRV: _bernoulli,
    CategoricalRV: _categorical,
    DirichletRV: _dirichlet,
    MultinomialRV: _multinomial,
    PoissonRV: _poisson,
}
