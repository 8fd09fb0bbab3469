"""Samplers for counts that are several times quicker than those that PyTensor calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pytensor.tensor.random.basic import BernoulliRV, PoissonRV

from bayesconf._types import Array

#: Above this mean, NumPy's rejection sampler is quicker than inversion.
_LARGEST_MEAN = 30.0


def _bernoulli(rng: np.random.Generator, p: Array, size: Any) -> Array:
    if not np.all((p >= 0) & (p <= 1)):
        raise ValueError("a probability is not between 0 and 1")
    return np.asarray(rng.random(np.shape(p) if size is None else size) < p)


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


QUICKER: dict[type, Callable[..., Array]] = {BernoulliRV: _bernoulli, PoissonRV: _poisson}
