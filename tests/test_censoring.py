"""Censoring designs: estimated, fixed and of type II."""

import numpy as np
import pymc as pm
import pytest
from cases import models, table
from engine import information, simulate
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import incomplete, kernels

FIT = {"shape": 1.05844584994, "scale": 26296.8451748}
#: Made up: a test of ten units that stopped at the sixth failure.
TIMES, FAILED = np.array([0.2, 0.5, 0.9, 1.4, 1.6, *[2.3] * 5]), np.arange(10) < 6


def exponential(times=TIMES, failed=FAILED):
    with pm.Model() as model:
        law = pm.Exponential.dist(pm.HalfFlat("rate"))
        pm.Censored("y", law, None, np.where(failed, np.inf, times), observed=times)
    return model


def test_bounds_built_from_the_response_are_not_the_design():
    """Taken as the design they give 21.6 failures, and a standard error of 0.21."""
    model = models.genfan_weibull_b10()
    read = GraphModel(model, "b10")
    assert "Kaplan-Meier" in read.notes[0]
    hours, censored = simulate(read, FIT, 4000)
    assert abs((1 - censored).sum(axis=1).mean() - 12) < 0.5
    assert set(hours[censored == 1]) <= set(table("genfan")["hours"])
    expected = information(read, FIT)
    assert 0.42 < np.sqrt(np.linalg.inv(expected)[1, 1]) / FIT["scale"] < 0.52

    def loglik(shape, scale):
        law = stats.weibull_min(shape, scale=scale)
        return np.where(censored, law.logsf(hours), law.logpdf(hours)).sum(axis=1)

    point = np.array(list(FIT.values()))
    scores = np.array([loglik(*point + h) - loglik(*point - h) for h in np.diag(1e-5 * point)])
    assert_allclose(np.cov(scores / (2e-5 * point[:, None])), expected, rtol=0.08)


def test_stated_times():
    read = GraphModel(exponential(), "rate", censoring={"y": 2.3 + FAILED})
    expected = -np.expm1(-0.5 * (2.3 + FAILED)).sum() / 0.5**2
    assert_allclose(information(read, {"rate": 0.5}), [[expected]], rtol=1e-5)
    assert (simulate(read, {"rate": 0.5}, 200)[0].max(axis=0) == 2.3 + FAILED).all()
    with pytest.raises(bc.InputError, match=r"Unit 4 of 'y' failed at 1\.6"):
        GraphModel(exponential(), "rate", censoring=1.5)


def test_type_two_censoring_has_a_chi_square_pivot():
    options = {"model": exponential(), "censoring": "type II", "random_seed": 1}
    both = bc.compare("rate", priors=["jeffreys"], methods=["simulated"], **options)
    exact = stats.gamma(6, scale=1 / TIMES.sum())
    x = exact.ppf([0.025, 0.5, 0.975])
    for name in ("jeffreys", "simulated"):
        assert_allclose(both[name].cdf(x), [0.025, 0.5, 0.975], atol=0.004)
    read = GraphModel(exponential(), "rate", censoring="type II")
    assert_allclose(information(read, {"rate": 0.5}), [[6 / 0.25]], rtol=1e-3)
    assert (simulate(read, {"rate": 0.5}, 50)[1].sum(axis=1) == 4).all()


def test_left_censoring_mirrors_right():
    y, seen = np.log(TIMES) + 0.1 * np.arange(10), np.arange(10) % 3 > 0
    found = []
    for side in (1, -1):
        with pm.Model() as model:
            law = pm.Normal.dist(side * pm.Flat("mu"), pm.HalfFlat("sigma"))
            ends = [None, side * np.where(seen, np.inf, y)][::side]
            pm.Censored("y", law, *ends, observed=side * y)
        found.append(information(GraphModel(model, "mu"), {"mu": 0.5, "sigma": 1.2}))
    assert_allclose(*found, rtol=1e-6)


def test_censored_units_in_a_variable_of_their_own_are_not_simulated():
    with pm.Model():
        rate, ends = pm.HalfFlat("rate"), np.array([1.0, 2.0, 2.5])
        pm.Exponential("failures", rate, observed=TIMES[FAILED])
        pm.Censored("survivors", pm.Exponential.dist(rate), None, ends, observed=ends)
        estimate = bc.confidence("rate", method="profile").estimate
        assert_allclose(estimate, 6 / (TIMES[FAILED].sum() + 5.5))
        with pytest.raises(bc.NotApplicableError, match="'survivors' holds only censored"):
            bc.posterior("rate", prior="jeffreys")


@pytest.mark.parametrize(
    ("censoring", "message"),
    [({"z": 3}, "no censored variable 'z'"), ("type 3", "must be"), ([1, 2], "shape")],
)
def test_bad_designs(censoring, message):
    with pytest.raises(bc.InputError, match=message):
        bc.confidence("rate", model=exponential(), censoring=censoring)


def test_incomplete_functions():
    a, p = (x.ravel() for x in np.meshgrid(np.geomspace(0.2, 1e4, 9), [1e-20, 0.01, 0.5, 0.999]))
    for ours, inverse, more in (
        (incomplete.gamma_shares, special.gammaincinv, ()),
        (incomplete.beta_shares, special.betaincinv, (2.5 + 0 * a,)),
    ):
        shares = kernels.apply(Partial(ours), a, *more, inverse(a, *more, p))
        assert_allclose(shares, [p, 1 - p], rtol=2e-6)


def test_bounds_rounded_up_from_the_response_are_not_a_design():
    times, failed = np.random.default_rng(0).exponential(10, 30), np.arange(30) % 3 > 0
    with pm.Model() as model:
        law = pm.Exponential.dist(pm.HalfFlat("rate"))
        pm.Censored("y", law, None, np.where(failed, np.ceil(times), times), observed=times)
    assert "Kaplan-Meier" in GraphModel(model, "rate").notes[0]
