"""Faults that some releases of JAX have, or have under some compiler options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

from bayesconf.likelihood.batching import map_rows

NAMES = {
    jnp: "arctan arcsin arccos arcsinh arctanh tan sin cos sinh cosh tanh exp expm1 log log1p sqrt",
    jax.scipy.special: "erf erfc erfinv gammaln expit i0 ndtri",
}
TWINS = {jnp: np, jax.scipy.special: scipy.special}


def each_function(x):
    return {name: getattr(module, name)(x) for module in NAMES for name in NAMES[module].split()}


@pytest.mark.parametrize("cost", [100, 100_000], ids=["light", "heavy"])
def test_elementary_functions(cost):
    x = np.random.default_rng(0).uniform(0.01, 0.99, (16, 100))
    found = map_rows(each_function, (), (x,), cost)
    for module, names in NAMES.items():
        for name in names.split():
            assert_allclose(found[name], getattr(TWINS[module], name)(x), 1e-11, err_msg=name)


def squared_length(matrix, point):
    return ((matrix @ point) ** 2).sum()


def scaled_lengths(matrix, points, scale):
    return scale * jax.vmap(squared_length, (None, 0))(matrix, points)


def test_long_batched_sums():
    points = np.random.default_rng(0).normal(size=(16_385, 3))
    found = map_rows(scaled_lengths, (np.eye(3), points), (np.ones(1),), 10**6)
    assert_allclose(found[0], (points**2).sum(1))
