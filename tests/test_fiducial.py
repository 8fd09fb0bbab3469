"""The fiducial distribution, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
from cases import models, table
from scipy import stats

import bayesconf as bc

Y = np.array([4.1, 5.6, 3.2, 7.9, 5.0, 6.3])
SHARES = np.array([0.025, 0.2, 0.5, 0.8, 0.975])


def fiducial(focus, model=None):
    return bc.confidence(focus, method="fiducial", model=model, random_seed=1)


def test_a_normal_mean_gives_students_t_and_covers():
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), tau=pm.HalfFlat("tau"), observed=Y)
        found = fiducial("mu")
        study = bc.coverage("mu", priors=(), methods=["fiducial"], replicates=1000, random_seed=1)
    exact = stats.t(5, Y.mean(), stats.sem(Y))
    assert found.cdf(exact.ppf(SHARES)) == pytest.approx(SHARES, abs=0.002)
    assert found.method == "fiducial"
    assert study.summary()["coverage"][0] == pytest.approx(0.95, abs=0.02)


def test_a_large_sample_keeps_the_tilt_of_its_jacobian():
    y = np.random.default_rng(0).exponential(size=3000)
    with pm.Model():
        pm.Exponential("y", 1 / pm.HalfFlat("root") ** 0.01, observed=y)
        found = fiducial("root")
    exact = stats.invgamma(3000, scale=y.sum())
    assert found.cdf(exact.ppf(SHARES) ** 100) == pytest.approx(SHARES, abs=0.002)


def test_the_length_problem_has_steins_bias():
    found, size = fiducial("psi", models.paper_length()), (table("length")["y"] ** 2).sum()
    assert found.cdf(np.sqrt(stats.ncx2.ppf(SHARES, 10, size))) == pytest.approx(SHARES, abs=0.002)
    # Where the exact CD has its median, the fiducial distribution has hardly begun.
    assert stats.ncx2.sf(size, 10, found.ppf(0.025) ** 2) > 0.5


@pytest.mark.parametrize(
    ("family", "law", "y"),
    [(pm.Gamma, lambda a, b: stats.gamma(a, scale=1 / b), Y), (pm.Beta, stats.beta, Y / 10)],
)
def test_jacobians_from_distribution_functions(family, law, y):
    with pm.Model():
        family("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=y)
        found = fiducial("a")
    grid = np.linspace(-4, 5, 300)
    a, b, h = np.exp(grid)[:, None, None], np.exp(grid)[:, None], 1e-5
    with np.errstate(all="ignore"):
        f = law(a, b).pdf(y)
        first = (law(a * (1 + h), b).cdf(y) - law(a * (1 - h), b).cdf(y)) / f
        second = (law(a, b * (1 + h)).cdf(y) - law(a, b * (1 - h)).cdf(y)) / f
        squared = (first**2).sum(-1) * (second**2).sum(-1) - (first * second).sum(-1) ** 2
        mass = np.nan_to_num(f.prod(-1) * np.sqrt(squared), posinf=0).sum(1)
    cdf = (np.cumsum(mass) - mass / 2) / mass.sum()
    assert np.interp(np.log(found.ppf(SHARES)), grid, cdf) == pytest.approx(SHARES, abs=0.002)


def test_a_uniform_bound_and_a_multivariate_mean():
    with pm.Model():
        pm.Uniform("y", 0, pm.HalfFlat("top", initval=10), observed=Y)
        assert fiducial("top").cdf(10) == pytest.approx(1 - 0.79**6, abs=0.002)
    with pm.Model():
        cov = pm.HalfFlat("v") * np.array([[1, 0.5], [0.5, 1]])
        pm.MvNormal("y", pm.Flat("mu") * np.ones(2), cov, observed=Y.reshape(3, 2))
        found = fiducial("mu")
    errors = Y.reshape(3, 2) - Y.mean()
    variance = (errors @ np.linalg.inv([[1, 0.5], [0.5, 1]]) * errors).sum() / 5
    exact = stats.t(5, Y.mean(), np.sqrt(variance / 4))
    assert found.cdf(exact.ppf(SHARES)) == pytest.approx(SHARES, abs=0.002)


def test_a_study_uses_each_replicates_own_jacobian():
    with pm.Model():
        pm.Weibull("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=Y)
        study = bc.coverage("a", priors=(), methods=["fiducial"], replicates=3, random_seed=1)
    truth = study.data["truth"].item()
    again = [study.replay(i)["fiducial"].cdf(truth) for i in range(3)]
    assert study.pit.values.ravel() == pytest.approx(again, abs=0.012)


def test_counts_are_refused():
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=[1, 4])
        both = bc.compare("rate", priors=(), methods=["fiducial"])
    assert "'y' is discrete" in both.refused["fiducial"]
