"""The tables behind r* in studies of regressions, against SciPy and against quadrature."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import chebyshev, kernels
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.methods.rstar import ModifiedRoot

RNG = np.random.default_rng(0)
X = RNG.normal(size=80)
LIVES, LIMITS = np.exp(0.4 * X) * RNG.weibull(1.5, 80), RNG.exponential(4, 80)


def test_a_series_and_its_derivative():
    def function(x, y, w):
        return np.stack([special.j0(4 * x + y) * np.exp(w), special.expit(3 * x) + 0 * y * w], -1)

    def on_grid(nodes):
        return function(*np.meshgrid(*nodes, indexing="ij"))

    _, series = chebyshev.approximations(on_grid, [4, 4, 4], [1e-3, 1e-9])
    rng = np.random.default_rng(0)
    x, y, w = (rng.uniform(-1, 1, (3, count)) for count in (7, 7, 1))
    assert_allclose(chebyshev.evaluate(series, [x, y, w]).mT, function(x, y, w), atol=1e-8)
    slope = chebyshev.evaluate(chebyshev.derivative(series, 1), [x, y, w])[:, 0]
    assert_allclose(slope, -special.j1(4 * x + y) * np.exp(w), atol=1e-6)


def counts(eta):
    """The bounded size makes the predictor curved on every scale."""
    y = np.random.default_rng(1).negative_binomial(2, 2 / (2 + np.exp(1 + 0.4 * X)))
    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=pm.Uniform("s", 0, 50), observed=y)


def lives(eta):
    law = pm.Weibull.dist(pm.HalfFlat("s"), pm.math.exp(eta))
    upper = np.where(LIVES > LIMITS, LIMITS, np.inf)
    pm.Censored("y", law, None, upper, observed=np.minimum(LIVES, LIMITS))


def problem_of(declare):
    with pm.Model() as model:
        declare(pm.Flat("a") + pm.Flat("b") * X)
    return Problem.from_data(GraphModel(model, "b"))


@pytest.mark.parametrize("declare", [counts, lives])
def test_rstar_from_a_table_is_that_by_quadrature(declare):
    problem = problem_of(declare)
    model, frame, home = problem.model, problem.frame, problem.home
    profile = Profile(problem, model.simulate(frame.theta(home, np), 40, np.random.default_rng(0)))
    t = problem.focus.line(home[None]).repeat(40)
    quick, exact = (
        ModifiedRoot(profile, model.expectation, is_simulated)(t, profile.rows)[1]
        for is_simulated in (True, False)
    )
    assert 0 < np.nanmax(np.abs(quick - exact)) < 1e-3 < np.nanmax(np.abs(exact))
    assert_allclose(quick, exact, atol=1e-3)

    a, b = home + np.array([[[0.0, 9, 0], [0, 0, 0]], [[0, 9, 1], [9, 9, 0]]])
    beyond = kernels.canonical(model.expectation, frame, a, b)
    assert all(map(np.array_equal, problem.tabulated(a, b), beyond))


@pytest.mark.parametrize(
    "declare",
    [
        lambda eta: pm.Censored("y", pm.Normal.dist(eta, 1), None, LIMITS, observed=0 * X - LIVES),
        lambda eta: pm.Logistic("y", eta, pm.math.exp(pm.Flat("s") * X), observed=np.log(LIVES)),
    ],
    ids=["limits", "scales"],
)
def test_observations_that_differ_in_two_ways_have_no_table(declare):
    assert problem_of(declare).tabulated is None
