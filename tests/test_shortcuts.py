"""The quick paths give the answers of the plain ones. The data are made up."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytest
from engine import loglik
from numpy.testing import assert_allclose
from scipy import stats

import bayesconf as bc
from bayesconf.bayes import common, integrate, proposal
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood.problem import Problem

STUDY = {"replicates": 500, "random_seed": 1, "progressbar": False}


def test_common_points_give_students_t():
    def student(psi, data):
        return (psi - data["y"].mean(axis=-1)) / stats.sem(data["y"], axis=-1)

    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=np.arange(12.0))
        exact = bc.methods.Pivot(student, stats.t(11))
        study = bc.coverage("mu", priors=["reference"], methods=[exact], **STUDY)
    gaps = np.subtract(*study.pit.values[0])
    assert np.abs(gaps).max() < 0.025
    assert abs(gaps.mean()) < 0.002
    assert_allclose(*study.measures()["width"].values.ravel(), rtol=0.005)


def test_common_points_serve_a_model_without_sufficient_statistics(monkeypatch):
    with pm.Model() as model:
        law = pm.Weibull.dist(pm.HalfFlat("shape"), pm.HalfFlat("life"))
        pm.Censored("y", law, None, 1.2, observed=np.linspace(0.1, 1.6, 30).clip(max=1.2))
    options = {"model": model, "priors": ["jeffreys"], "methods": (), "widths": False} | STUDY
    shared = bc.coverage("shape", **options).pit.values
    monkeypatch.setattr(common, "_MOST_PARAMETERS", 0)
    gaps = shared - bc.coverage("shape", **options).pit.values
    assert (gaps != 0).mean() > 0.8
    assert np.abs(gaps).max() < 0.03
    assert abs(gaps.mean()) < 0.002


def test_a_polynomial_for_a_costly_prior_changes_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * x), observed=rng.poisson(1, 300))
    options = {"model": model, "prior": "jeffreys", "random_seed": 1}
    quick = bc.posterior("b", **options)
    monkeypatch.setattr(integrate, "cheapened", lambda target, cloud: target)
    gaps = bc.posterior("b", **options).cdf(quick.ppf([0.025, 0.5, 0.975])) - [0.025, 0.5, 0.975]
    assert 0 < np.abs(gaps).max() < quick.mcse + 2e-4


@pytest.mark.parametrize("odds", [-800.0, -3.0, 0.0, 40.0])
def test_direct_formulas_keep_their_digits(odds):
    with pm.Model() as model:
        eta = pm.Flat("eta")
        pm.Binomial("k", 1000, logit_p=eta, observed=997)
        pm.Censored("y", pm.Normal.dist(eta, 1), None, 2.0, observed=2.0)
    chances = 997 * stats.logistic.logcdf(odds) + 3 * stats.logistic.logsf(odds)
    expected = np.log(1000 * 999 * 998 / 6) + chances + stats.norm.logsf(2 - odds)
    assert_allclose(loglik(GraphModel(model, None), {"eta": odds}), expected, rtol=1e-11)


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_standard_points_follow_students_t(size):
    x, df = proposal.standard_points(1, 2**14, size, 0).values[0], proposal.degrees_of_freedom(size)
    for line in (np.eye(size)[0], np.eye(size)[-1], np.ones(size) / np.sqrt(size)):
        assert stats.kstest(x @ line, stats.t(df).cdf).statistic < 0.008
    assert stats.kstest((x**2).mean(axis=1), stats.f(size, df).cdf).statistic < 0.002


@pytest.mark.parametrize("focus", [lambda m: m["a"] / m["b"], lambda m: m["a"] / m["b"] ** 2])
def test_nuts_is_given_the_prior_that_importance_sampling_uses(focus):
    with pm.Model() as model:
        pm.Gamma("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=np.linspace(0.5, 3, 15))
    problem = Problem.from_data(GraphModel(model, focus, None, None, None))
    z = np.random.default_rng(0).normal(0, 3, (50, 2))
    for prior in (bc.priors.Jeffreys(), bc.priors.Reference()):
        density = prior.density(problem)
        assert_allclose(replace(density, at_rows=None)(z), density(z), atol=1e-8)
