"""Priors that outweigh the likelihood where a series explodes. Data are made up."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import signal, special

import bayesconf as bc

N = 100
Y = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=N + 1))


def first_order(series=Y):
    with pm.Model() as model:
        y = pm.Data("series", series)
        pm.Normal("y", pm.Flat("rho") * y[:-1], pm.HalfFlat("sigma"), observed=y[1:])
    return model


def by_quadrature(y, at):
    """The Jeffreys posterior of rho, from the expected sum of squares of the lags."""
    rho, sigma = np.linspace(-17, 17, 8000)[:, None], np.geomspace(0.3, 60, 200)
    n = len(y) - 1
    powers = 2 * np.arange(n) * np.log(np.abs(rho))
    start = special.logsumexp(powers, axis=1, keepdims=True) + np.log(y[0] ** 2)
    shocks = special.logsumexp(powers, b=np.arange(n)[::-1], axis=1, keepdims=True)
    squares = ((y[1:] - rho * y[:-1]) ** 2).sum(1, keepdims=True)
    logs = np.logaddexp(start, shocks + 2 * np.log(sigma)) / 2
    logs -= (n + 1) * np.log(sigma) + squares / sigma**2 / 2
    mass = np.exp(logs - logs.max()).sum(1)
    return np.interp(at, rho[:, 0], (mass.cumsum() - mass / 2) / mass.sum())


def test_the_second_mode_and_the_valley_before_it():
    found = bc.posterior("rho", prior="jeffreys", model=first_order(), random_seed=1)
    at = np.linspace(0.6, 2, 29)
    assert_allclose(found.cdf(at), by_quadrature(Y, at), atol=0.0015)


def test_a_tail_that_overflows_as_it_rises_is_not_called_improper():
    y = signal.lfilter([1], [1, 0.6], np.random.default_rng(1).normal(size=61))
    found = bc.posterior("rho", prior="jeffreys", model=first_order(y), random_seed=1)
    at = np.linspace(-3, 0, 31)
    assert_allclose(found.cdf(at), by_quadrature(y, at), atol=0.002)


def test_white_noise_has_mass_where_the_prior_overflows():
    # By quadrature, 0.009 of this posterior lies beyond that point.
    model = first_order(np.random.default_rng(7).normal(size=81))
    with pytest.warns(bc.BayesconfWarning, match="restricted to the rest"):
        bc.posterior("rho", prior="jeffreys", model=model, random_seed=1)


def test_a_stationary_coefficient_is_not_cut_off():
    with pm.Model():
        y = pm.Data("series", Y[:60])
        mean = pm.Flat("c") + pm.Uniform("rho", -1, 1) * y[:-1]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y[1:])
        assert not bc.posterior("rho", prior="reference", random_seed=1).diagnostics["warnings"]


def test_replicates_have_the_second_mode_too():
    options = {"priors": ["jeffreys"], "methods": (), "widths": False, "progressbar": False}
    truth = {"rho": 0.5, "sigma": 1.0}
    study = bc.coverage(
        "rho", truth=truth, replicates=12, model=first_order(), random_seed=1, **options
    )
    exact = [by_quadrature(np.append(Y[0], study.observed(i)["y"]), 0.5) for i in range(12)]
    assert_allclose(study.pit.values.ravel(), exact, atol=0.02)


def test_several_lags_are_cut_off_where_no_digits_are_left():
    with pm.Model():
        y = pm.Data("series", Y)
        mean = pm.Flat("a") * y[1:-1] + pm.Flat("b") * y[:-2]
        pm.Normal("y", mean, 1, observed=y[2:])
        assert np.isnan(bc.prior("jeffreys").logpdf({"a": 1.2, "b": 0.4}))
        with pytest.warns(bc.BayesconfWarning, match="restricted to the rest"):
            bc.posterior("a", prior="jeffreys", random_seed=1)
