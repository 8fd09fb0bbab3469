"""What must hold for any data, tried on seeded random samples."""

import math

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesconf as bc

QUIET = {"random_seed": 1, "progressbar": False}
INVARIANT = {"priors": ["jeffreys", "reference"], "methods": ["profile", "rstar"]}
SHARES = np.array([0.01, 0.1, 0.5, 0.9, 0.99])


def sample(seed):
    rng = np.random.default_rng(seed)
    return rng.gamma(rng.uniform(0.7, 5), size=10)


def by_rate(y):
    with pm.Model() as model:
        shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
        pm.Deterministic("mean", shape / rate)
        pm.Gamma("y", shape, rate, observed=y)
    return model


def by_logs(y):
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.math.exp(pm.Flat("log_mean")))
        pm.Gamma("y", mu=mean, sigma=pm.math.exp(pm.Flat("log_sd")), observed=y)
    return model


@pytest.fixture(scope="module", params=[1, 2])
def analysed(request):
    y = sample(request.param)
    return y, bc.compare("mean", model=by_rate(y), **INVARIANT, **QUIET)


def assert_agree(first, second, change=lambda x: x):
    assert list(first) == list(second) == [*INVARIANT["priors"], *INVARIANT["methods"]]
    for name in first:
        allowed = 0.003 if name in INVARIANT["priors"] else 1e-5
        assert_allclose(second[name].cdf(change(first[name].ppf(SHARES))), SHARES, atol=allowed)


def test_units_do_not_matter(analysed):
    y, both = analysed
    unit = 1e7 if y[0] > y[1] else 1e-7
    other = bc.compare("mean", model=by_rate(unit * y), **INVARIANT, **QUIET)
    assert_agree(both, other, lambda x: unit * x)


def test_neither_the_parameters_nor_the_scale_of_the_focus_matter(analysed):
    y, both = analysed
    assert_agree(both, bc.compare("log_mean", model=by_logs(y), **INVARIANT, **QUIET), np.log)


def test_distributions_are_monotone_and_consistent(analysed):
    for found in analysed[1].values():
        x = np.linspace(*found.interval(0.9999), 500)
        cdf = found.cdf(x)
        assert (np.diff(cdf) > 0).all()
        assert_allclose(found.curve(x), np.abs(1 - 2 * cdf), atol=1e-9)
        assert_allclose(found.cdf(found.ppf(SHARES)), SHARES, atol=1e-7)
        assert np.trapezoid(found.pdf(x), x) == pytest.approx(0.9999, abs=2e-3)


def test_a_study_gives_what_single_analyses_give():
    options = {"priors": ["jeffreys"], "methods": ["wald", "profile", "rstar"]}
    truth = {"shape": 2.0, "rate": 0.5}
    study = bc.coverage(
        "mean", model=by_rate(sample(0)), truth=truth, replicates=40, **options, **QUIET
    )
    for replicate in (0, 17, 39):
        y = study.observed(replicate)["y"]
        for name, found in bc.compare("mean", model=by_rate(y), **options, **QUIET).items():
            cell = study.data.sel(procedure=name).isel(scenario=0, replicate=replicate)
            allowed = 0.02 if name == "jeffreys" else 1e-5
            ends = [cell[end].sel(level=0.95) for end in ("lower", "upper")]
            assert_allclose(stats.norm.cdf(cell["score"]), found.cdf(4.0), atol=allowed)
            assert_allclose(found.cdf(ends), [0.025, 0.975], atol=allowed)


def test_inner_simulations_do_not_depend_on_the_batch():
    def pit(batch_size):
        method = bc.methods.Bootstrap(inner=299)
        options = {"priors": (), "methods": [method], "widths": False, "batch_size": batch_size}
        return bc.coverage("mean", model=by_rate(sample(0)), replicates=20, **options, **QUIET).pit

    assert_allclose(pit(5), pit(20), atol=1e-6)


@pytest.mark.parametrize("df", [1, 2.5, 4, 30])
def test_many_points_at_once_agree_with_the_exact_values(df):
    shares = np.random.default_rng(0).uniform(1e-4, 1 - 1e-4, 20_000)
    for found, exact in (
        (bc.from_estimate(3, 2, df), stats.t(df, 3, 2)),
        (bc.fusion.from_variance(2, df), stats.invgamma(df / 2, scale=df)),
    ):
        assert_allclose(found.cdf(exact.ppf(shares)), shares, atol=2e-6, rtol=0)


@pytest.mark.parametrize("function", [lambda x: 1 / x, lambda x: x**-2, math.log, math.sqrt])
def test_quantiles_pass_through_monotone_functions_undefined_at_an_end(function):
    found = bc.fusion.from_variance(2, 7)
    expected = sorted(map(function, found.interval(0.9)))
    assert_allclose(found.transform(function).interval(0.9), expected, rtol=1e-6)
