"""Linear normal models by sufficient statistics, against dense covariances. Data are made up."""

import numpy as np
import pymc as pm
import pytest
from engine import information, loglik
from numpy.testing import assert_allclose
from scipy import stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.sufficient import Sufficient

RNG = np.random.default_rng(0)
N = 240
X, Y = RNG.normal(size=(2, N))
EVEN, UNEVEN = np.arange(N) % 60, RNG.permutation(np.sort(np.arange(N) ** 2 % 97))
DAYS, WEIGHTS = np.arange(N) // 60, RNG.uniform(0.5, 2, N)


def same(labels):
    return labels[:, None] == labels


def weighted(a, b, c, sigma, declare):
    mean, sd = 3 + a + b * X + c * DAYS, sigma * WEIGHTS
    return (mean, sd) if declare else (mean, np.diag(sd**2))


def uneven(a, b, tau, sigma, declare):
    """Some levels have no rows, and the errors have a precision."""
    if declare:
        return pm.Normal("u", a, tau, shape=97)[UNEVEN] + b * X, sigma**-0.5
    return a + b * X, tau**2 * same(UNEVEN) + np.eye(N) / sigma


def balanced_slopes(a, b, tau, sigma, declare):
    if declare:
        z = pm.Normal("z", shape=(60, 2))
        return a + (b + tau * z[EVEN, 1]) * DAYS + b * z[EVEN, 0], sigma
    covariance = (b**2 + tau**2 * np.outer(DAYS, DAYS)) * same(EVEN)
    return a + b * DAYS, covariance + sigma**2 * np.eye(N)


def nested(a, b, tau, sigma, declare):
    if declare:
        outer = pm.Normal("outer", a, b, shape=20)
        return pm.Normal("inner", outer[np.arange(60) // 3], tau, shape=60)[EVEN], sigma
    return a + 0 * X, b**2 * same(EVEN // 3) + tau**2 * same(EVEN) + sigma**2 * np.eye(N)


def known_errors(a, b, c, tau, declare):
    """Only some rows have an effect."""
    if declare:
        return a + b * X + c * DAYS + pm.Normal("u", 0, tau, shape=N) * (X > 0), WEIGHTS
    return a + b * X + c * DAYS, np.diag(tau**2 * (X > 0) + WEIGHTS**2)


def read(form, y=Y):
    with pm.Model() as model:
        theta = [pm.HalfFlat(name) for name in "abcd"]
        pm.Normal("y", *form(*theta, declare=True), observed=y)
    return GraphModel(model, None, random=[rv.name for rv in model.free_RVs[4:]])


@pytest.mark.parametrize("form", [weighted, uneven, balanced_slopes, nested, known_errors])
def test_likelihood_and_its_expectation(form):
    model, true, other = read(form), np.array([0.7, 0.4, 1.3, 0.9]), np.array([0.9, 0.5, 1.0, 1.2])
    assert isinstance(model.loglik, Sufficient)
    expected = stats.multivariate_normal(*form(*true, False)).logpdf(Y)
    assert_allclose(loglik(model, dict(zip("abcd", true, strict=True))), expected, rtol=1e-12)

    def cross(a, b):
        (first, spread), (second, covariance) = form(*np.exp(a), False), form(*np.exp(b), False)
        moments = spread + np.outer(first - second, first - second)
        return -np.trace(np.linalg.solve(covariance, moments)) / 2

    a, b = np.log(true), np.log(other)
    frame = Frame.at(model.space, np.zeros(4), np.ones(4))
    phi = kernels.canonical(model.expectation, frame, a[None], b[None])[0][0]
    slopes = [(cross(a + h, b) - cross(a - h, b)) / 2e-5 for h in 1e-5 * np.eye(4)]
    assert_allclose(phi, slopes, rtol=1e-6, atol=1e-6)
    crossed = kernels.canonical(model.expectation, frame, a[None], a[None])[1]
    assert_allclose(kernels.information(model.expectation, frame, a[None]), crossed, atol=1e-9)


def test_a_huge_mean_costs_no_digits():
    point = {"a": 0.7, "b": 0.4, "c": 1.3, "d": 0.9}
    near, far = read(uneven), read(uneven, Y + 1e8)
    moved = point | {"a": 1e8 + 0.7}
    assert_allclose(loglik(far, moved), loglik(near, point), atol=1e-5)
    assert_allclose(information(far, moved), information(near, point), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "form",
    [
        lambda a, b, c, d, declare: (a * pm.math.exp(b * X) + c, d),
        lambda a, b, c, d, declare: (a + b * X, c + d * WEIGHTS),
    ],
)
def test_other_normal_models_are_left_alone(form):
    assert not isinstance(read(form).loglik, Sufficient)


def test_a_regression_on_timestamps_has_students_interval():
    seconds = 1.7e9 + np.arange(N)
    with pm.Model():
        mean = pm.Flat("a") + pm.Flat("b") * seconds
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=Y)
        found = bc.confidence("b", method="profile").interval(0.95)
    fit = stats.linregress(np.arange(N), Y)
    reach = fit.stderr * np.sqrt((N - 2) * np.expm1(stats.chi2(1).ppf(0.95) / N))
    assert_allclose(found, [fit.slope - reach, fit.slope + reach], rtol=1e-5)


def test_crossed_effects_with_known_errors_that_are_whole_numbers():
    rows, columns, errors = np.arange(N) % 20, np.arange(N) // 20, 10 + np.arange(N) % 7

    def crossed(a, b, c, d, declare):
        u, v = pm.Normal("u", a, c, shape=20), pm.Normal("v", 0, d, shape=12)
        return u[rows] + v[columns] + b * X, errors

    found = information(read(crossed), {"a": 1.0, "b": 1.0, "c": 2.0, "d": 3.0})
    covariance = 4 * same(rows) + 9 * same(columns) + np.diag(errors**2)
    design = np.column_stack([np.ones(N), X])
    assert_allclose(found[:2, :2], design.T @ np.linalg.solve(covariance, design), rtol=1e-8)


def test_a_zero_variance_that_traps_a_search_is_no_mode():
    rng, group, day = np.random.default_rng(1), np.repeat(np.arange(18), 10), np.arange(180) % 10
    levels, slopes = rng.normal(size=(2, 18))[:, group]
    y = 250 + 24 * levels + (10 + 6 * slopes) * day + 25 * rng.normal(size=180)
    with pm.Model():
        factor = pm.LKJCholeskyCov("factor", n=2, eta=1, sd_dist=pm.HalfNormal.dist(1))[0]
        u = pm.MvNormal("u", np.zeros(2), chol=factor, shape=(18, 2))
        mean = pm.Flat("a") + u[group, 0] + (pm.Flat("b") + u[group, 1]) * day
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)
        assert bc.confidence("b", method="wald").diagnostics["modes"] == 1


def test_a_zero_variance_beyond_a_valley_is_a_mode():
    y, errors = np.array([0, 0, 0, 6.0, -6.0]), np.array([0.05, 0.05, 0.05, 1, 1])
    heights = [stats.norm.logpdf(y, 0, np.hypot(errors, tau)).sum() for tau in (0, 0.2, 3.5)]
    assert heights[1] < heights[0] < heights[2]
    with pm.Model():
        effects = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=5)
        pm.Normal("y", effects, errors, observed=y)
        assert bc.confidence("mu", method="wald").diagnostics["modes"] == 2
