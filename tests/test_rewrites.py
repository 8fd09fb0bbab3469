"""Graphs whose usual form goes wrong once rewritten or compiled. Data are made up."""

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from engine import information, loglik
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess3

from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame

RNG = np.random.default_rng(0)
YEARS = 2000 + np.sort(RNG.uniform(0, 10, 24))
Y = np.sin(YEARS) + RNG.normal(0, 0.3, 24)
APART = np.abs(YEARS[:, None] - YEARS)


def from_pymc(scale):
    return pm.gp.cov.Matern12(1, scale)(YEARS[:, None])


def by_hand(scale):
    return pt.exp(-pt.abs((YEARS / scale)[:, None] - YEARS / scale))


@pytest.mark.parametrize(("correlation", "jitter"), [(from_pymc, 1e-12), (by_hand, 0)])
def test_derivatives_at_the_distance_of_a_point_from_itself(correlation, jitter):
    with pm.Model() as model:
        covariance = correlation(pm.HalfFlat("scale")) + pm.HalfFlat("noise") * np.eye(24)
        pm.MvNormal("y", np.zeros(24), covariance, observed=Y)

    def exact(logs):
        scale, noise = np.exp(logs)
        near = np.exp(-np.sqrt((APART / scale) ** 2 + jitter))
        return stats.multivariate_normal(cov=near + noise * np.eye(24)).logpdf(Y)

    read, logs = GraphModel(model, "scale"), RNG.normal(size=(6, 2)) / 2
    frame, data = Frame.at(read.space, np.zeros(2), np.ones(2)), (np.tile(Y, (6, 1)),)
    values, _, hessians = kernels.derivatives(read.loglik, frame, logs, data, cost=24**3)
    assert_allclose(values, [exact(x) for x in logs], rtol=1e-11)
    assert_allclose(hessians, [approx_hess3(x, exact, 1e-3) for x in logs], atol=1e-4)


def test_a_scale_that_takes_its_shape_from_the_mean():
    with pm.Model() as model:
        mean = pm.Flat("slope") * (YEARS - 2000)
        pm.Normal("y", mean, pm.HalfFlat("sigma") * pt.ones(mean.shape), observed=Y)
    read, point = GraphModel(model, "slope"), {"slope": 0.0, "sigma": 1.0}
    assert_allclose(loglik(read, point), stats.norm.logpdf(Y).sum())
    assert_allclose(np.diag(information(read, point)), [((YEARS - 2000) ** 2).sum(), 48])


def squared_lengths(matrix, points):
    return jax.vmap(lambda point: ((matrix @ point) ** 2).sum())(points)


def test_long_batched_sums():
    matrix, points = RNG.normal(size=(3, 3)), RNG.normal(size=(1, 16_385, 3))
    found = map_rows(squared_lengths, (matrix,), (points,), cost=10**6)
    assert_allclose(found, ((points @ matrix.T) ** 2).sum(2))
