"""Graphs whose usual form goes wrong once rewritten or compiled. Data are made up."""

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


SCALES = {
    "ones": lambda sigma, mean: sigma * pt.ones(mean.shape),
    "zeros": lambda sigma, mean: sigma + pt.zeros(mean.shape),
    "zero divided": lambda sigma, mean: sigma + 0 / (1 + mean**2),
    "reshaped": lambda sigma, mean: pt.full_like(mean, sigma).reshape((mean.size // 2, -1)).ravel(),
    "split": lambda sigma, mean: pt.split(sigma + 0 * mean, [1, mean.size - 1], n_splits=2)[0][0],
    "sorted": lambda sigma, mean: pt.sort(pt.stack([2 * sigma, sigma]))[0],
}


@pytest.mark.parametrize("scale", SCALES)
def test_a_scale_that_takes_its_shape_from_the_mean(scale):
    with pm.Model() as model:
        mean = pm.Flat("slope") * pm.Data("time", YEARS - 2000)
        pm.Normal("y", mean, SCALES[scale](pm.HalfFlat("sigma"), mean), observed=Y)
    read, point = GraphModel(model, "slope"), {"slope": 0.0, "sigma": 1.0}
    assert_allclose(loglik(read, point), stats.norm.logpdf(Y).sum())
    assert_allclose(np.diag(information(read, point)), [((YEARS - 2000) ** 2).sum(), 48])


def assert_hessian(model, exact, at):
    """For a model with the unbounded parameters a and b."""
    read, at = GraphModel(model, "a"), np.array(at)
    frame, data = Frame.at(read.space, np.zeros(2), np.ones(2)), (np.tile(Y, (len(at), 1)),)
    hessians = kernels.derivatives(read.loglik, frame, at, data, cost=24**3)[2]
    assert_allclose(hessians, [approx_hess3(x, exact, 1e-4) for x in at], atol=1e-3)


def test_powers_of_a_correlation_of_zero():
    lags = np.abs(np.arange(24)[:, None] - np.arange(24))
    with pm.Model() as model:
        rho, level = pm.Flat("a"), pm.Flat("b")
        pm.MvNormal("y", level * np.ones(24), rho**lags, observed=Y)

    def exact(x):
        return stats.multivariate_normal(cov=x[0] ** lags).logpdf(Y - x[1])

    assert_hessian(model, exact, [[0, 0.1], [1e-17, 0.1], [-0.3, 0.1]])


@pytest.mark.parametrize("upper", [np.inf, np.where(Y > 0, np.inf, 1)])
def test_truncation_at_infinity(upper):
    with pm.Model() as model:
        mean, scale = pm.Flat("a"), pt.exp(pm.Flat("b"))
        pm.TruncatedNormal("y", mean, scale, lower=-2, upper=upper, observed=Y)

    def exact(x):
        law = stats.norm(x[0], np.exp(x[1]))
        return (law.logpdf(Y) - np.log(law.cdf(upper) - law.cdf(-2))).sum()

    assert_hessian(model, exact, [[0.2, 0.1], [-2.5, 0.3]])
