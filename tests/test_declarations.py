"""Constrained parameters, missing values, zero doses and Bambi. The data are made up."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.formula.api as smf
from engine import information, loglik, simulate
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel, context_model
from bayesconf.likelihood.correlations import Correlations

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
RNG = np.random.default_rng(0)
TABLE = RNG.normal(size=(20, 3)) @ np.array([[1, 0.6, 0.2], [0, 1, -0.5], [0, 0, 2]])


@pytest.mark.parametrize(
    ("form", "shape"), [("packed", (10,)), ("factor", (4, 4)), ("matrix", (4, 4)), ("upper", (6,))]
)
def test_correlation_supports(form, shape):
    support = Correlations(4, form)
    u = np.random.default_rng(0).normal(size=len(support.is_curved(shape)))
    value, log_jacobian = support.constrain(u, shape, np)
    assert_allclose(support.unconstrain(value, shape), u)
    with jax.enable_x64(True):
        slopes = jax.jit(jax.jacfwd(lambda u: support.constrain(u, shape, jnp)[0]))(u)
    assert_allclose(log_jacobian, np.linalg.slogdet(np.array(slopes)[support.is_free(shape)])[1])


def test_lkj_covariance():
    with pm.Model():
        factor = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1))[0]
        pm.MvNormal("y", pm.Flat("mu", shape=3), chol=factor, observed=TABLE)
        found = bc.confidence("chol_corr[0, 1]", method="profile")
    r, rho = np.corrcoef(TABLE.T)[0, 1], 0.2
    deviance = 20 * np.log((1 - rho * r) ** 2 / (1 - rho**2) / (1 - r**2))
    assert_allclose([found.estimate, found.cdf(rho)], [r, stats.norm.cdf(-np.sqrt(deviance))])


def test_lkj_correlation():
    with pm.Model() as model:
        declared = pm.LKJCorr("c", n=2, eta=1)
        rho = declared[0] if declared.ndim == 1 else declared[1, 0]
        pm.MvNormal("y", np.zeros(2), cov=np.eye(2) + rho * (1 - np.eye(2)), observed=TABLE[:, :2])
    found = bc.posterior(rho, prior="declared", model=model, random_seed=1)
    grid = np.linspace(-0.999, 0.999, 1000)
    heights = [
        stats.multivariate_normal(cov=[[1, x], [x, 1]]).pdf(TABLE[:, :2]).prod() for x in grid
    ]
    assert_allclose(found.cdf(grid[700] + 0.001), sum(heights[:701]) / sum(heights), atol=0.002)


def test_a_bound_that_depends_on_another_parameter():
    with pm.Model():
        high = pm.Uniform("high")
        low = pm.Uniform("low", 0, high)
        pm.Binomial("y", 10, pt.stack([low, high]), observed=[5, 4])
        found = bc.posterior("low", prior="flat", random_seed=1)
        assert_allclose(bc.confidence("low", method="profile").estimate, 0.45, atol=1e-4)
        with pytest.raises(bc.InputError, match="outside the support"):
            bc.coverage("low", truth={"high": 0.4, "low": 0.5})
    x = (np.arange(1000) + 0.5) / 1000
    density = stats.beta(6, 6).pdf(x) * stats.beta(5, 7).sf(x)
    assert_allclose(found.cdf(0.4), density[:400].sum() / density.sum(), atol=0.002)


@pytest.mark.parametrize(
    "declare",
    [
        lambda b, x, y: pm.Poisson("y", pt.exp(b * x), observed=y),
        lambda b, x, y: pm.Weibull("y", 2, pt.exp(b * x), observed=y),
        lambda b, x, y: pm.ZeroInflatedPoisson("y", 0.8, pt.exp(b * x), observed=y),
        lambda b, x, y: pm.Censored("y", pm.Normal.dist(b * x, 2), None, 4, observed=y),
    ],
)
def test_missing_responses_are_left_out(declare):
    x, y = np.linspace(0, 1, 6), np.array([1, np.nan, 2, 4, np.nan, 3])
    found = []
    for rows in (slice(None), ~np.isnan(y)):
        with pm.Model() as model:
            declare(pm.Flat("b"), x[rows], y[rows])
        read, point = GraphModel(model, "b"), {"b": 1.2}
        mean = simulate(read, point, 4000)[0].mean(axis=0)
        found.append([loglik(read, point), information(read, point)[0, 0]])
    assert_allclose(*found)
    assert mean.shape == (4,)


def test_missing_elements_of_a_vector_and_of_a_covariate():
    y, covariance = TABLE[:8, :2].copy(), np.array([[1, 0.6], [0.6, 2]])
    y[[1, 5], 0] = np.nan
    whole = ~np.isnan(y[:, 0])
    expected = stats.multivariate_normal([0.3, 0.3], covariance).logpdf(y[whole]).sum()
    expected += stats.norm(0.3, np.sqrt(2)).logpdf(y[~whole, 1]).sum()
    with pm.Model() as joint:
        pm.MvNormal("y", pm.Flat("mu") * np.ones(2), covariance, observed=y)
    with pm.Model() as chained:
        mu = pm.Flat("mu")
        x = pm.Normal("x", mu, 1, observed=y[:, 0])
        pm.Normal("y", mu + 0.6 * (x - mu), np.sqrt(1.64), observed=y[:, 1])
    total = 6 * np.linalg.inv(covariance).sum() + 2 / 2
    for model in (joint, chained):
        read = GraphModel(model, "mu")
        assert_allclose(loglik(read, {"mu": 0.3}), expected)
        assert_allclose(information(read, {"mu": 0.3}), [[total]], rtol=0.04)


def test_zero_dose_and_zero_exposure():
    dose, exposure = np.array([0, 0.5, 1, 2, 4, 8.0]), np.array([1, 0, 2, 2, 1, 1.0])
    counts = np.array([2, 0, 14, 27, 19, 23])

    def mean(half, hill):
        return exposure * (2 + 22 / (1 + 1 / (1e-300 + (dose / half) ** hill)))

    with pm.Model():
        ratio = (dose / pm.HalfFlat("half")) ** pm.HalfFlat("hill")
        pm.Poisson("y", exposure * (2 + 22 * ratio / (1 + ratio)), observed=counts)
        both = bc.compare("half", priors=(), methods=["profile", "rstar"])
    best = optimize.minimize(
        lambda x: -stats.poisson(mean(*x)).logpmf(counts).sum(), [2, 2], method="Nelder-Mead"
    )
    assert_allclose(both["profile"].estimate, best.x[0], rtol=1e-3)
    assert_allclose(both["rstar"].interval(), both["profile"].interval(), rtol=0.1)


def test_bambi():
    import bambi

    frame = pd.DataFrame({"x": 5 + TABLE[:, 0], "y": TABLE[:, 1], "g": list("abcd") * 5})
    fit, model = smf.ols("y ~ x + g", frame).fit(), bambi.Model("y ~ x + g", frame)
    for ours, theirs in (("Intercept", "Intercept"), ("g[c]", "g[T.c]")):
        found = bc.confidence(ours, method="profile", model=model)
        assert_allclose(found.estimate, fit.params[theirs])
    assert model.backend is None
    model.build()
    with pytest.raises(bc.InputError, match="centred predictors"):
        bc.confidence("Intercept", model=model.backend.model)
    # The declared prior is Bambi's, which is stated for the centred intercept.
    slopes = [
        bc.posterior("x", prior="declared", model=each, random_seed=1).ppf([0.1, 0.9])
        for each in (model, model.backend.model)
    ]
    assert_allclose(*slopes, atol=0.004)
    mixed = GraphModel(context_model(bambi.Model("y ~ x + (x|g)", frame)), "1|g_sigma")
    assert mixed.effects.names == ["1|g_offset", "x|g_offset"]
