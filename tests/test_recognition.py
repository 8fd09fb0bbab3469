"""What is taken as a random effect, a hidden lag or a censoring design. The data are made up."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel

RNG = np.random.default_rng(11)
GROUP, TIME = np.repeat(np.arange(8), 5), np.tile(np.arange(5), 8)
Y = RNG.normal(size=8)[GROUP] + RNG.normal(size=40)
LEVEL = 10 + signal.lfilter([1], [1, -0.7], RNG.normal(size=40))
COUNTS, PANEL = RNG.poisson(np.exp(LEVEL / 5)), LEVEL.reshape(10, 4)


def standard(name="z", size=8):
    return pm.Normal(name, 0, 10, shape=size)


def positive(name, shape=()):
    return pm.HalfNormal(name, shape=shape)


def nested():
    site = pm.Normal("m") + positive("tau") * standard(size=4)
    return pm.Normal("u", site[np.arange(8) // 2], positive("spread"), shape=8)[GROUP]


def shared():
    tau = positive("tau")
    return (tau * standard())[GROUP] + (tau * standard("w", 5))[TIME]


@pytest.mark.parametrize(
    ("mean", "effects"),
    [
        (lambda: standard()[GROUP] * pt.exp(-positive("k", 8)[GROUP] * TIME), []),
        (lambda: standard()[GROUP] * pt.exp(-positive("k", 8)[GROUP] * 100 * (TIME + 1)), []),
        (lambda: standard()[GROUP] * TIME / (positive("k", 8)[GROUP] + TIME), []),
        (lambda: standard()[GROUP] * pm.Dirichlet("w", np.ones(5))[TIME], []),
        (lambda: positive("tau") * standard(size=40).cumsum(), ["z"]),
        (lambda: positive("tau") * pt.concatenate([[0], standard(size=7)])[GROUP], ["z"]),
        (lambda: standard()[GROUP] * pt.exp(pm.Normal("a") + pm.Normal("b") * GROUP), ["z"]),
        (lambda: pm.Normal("z", shape=8)[GROUP] * standard("loading", 5)[TIME], ["z"]),
        (lambda: standard()[GROUP] * standard("loading", 5)[TIME], []),
        (
            lambda: (
                positive("a", 5)[TIME] * (pm.Normal("z", shape=8)[GROUP] - standard("b", 5)[TIME])
            ),
            ["z"],
        ),
        (nested, ["z", "u"]),
        (shared, ["z", "w"]),
    ],
)
def test_a_vector_is_random_only_if_a_factor_can_rescale_it(mean, effects):
    with pm.Model() as model:
        pm.Normal("y", mean(), positive("sigma"), observed=Y)
    assert [term.name for term in GraphModel(model, None).latent] == effects


@pytest.mark.parametrize("centred", [True, False])
def test_a_total_variance_and_its_share(centred):
    with pm.Model():
        total, share = positive("total"), pm.Beta("share", 1, 1)
        tau = pt.sqrt(total * share)
        u = pm.Normal("u", 0, tau, shape=8) if centred else tau * pm.Normal("u", shape=8)
        pm.Normal("y", pm.Flat("mu") + u[GROUP], pt.sqrt(total * (1 - share)), observed=Y)
        found = bc.confidence("share", method="profile").estimate
    within = Y.reshape(8, 5).var(axis=1, ddof=1).mean()
    between = Y.reshape(8, 5).mean(axis=1).var() - within / 5
    assert_allclose(found, between / (between + within), rtol=1e-5)


def regression(response, covariate):
    pm.Normal("y", pm.Flat("a") + pm.Flat("b") * covariate, positive("sigma"), observed=response)
    return bc.information({"a": 0, "b": 0, "sigma": 1})


def columns():
    table = pm.Data("table", np.column_stack([LEVEL[1:], LEVEL[:-1]]))
    return table[:, 0], table[:, 1]


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (np.diff(LEVEL), LEVEL[:-1]),
        lambda: (np.diff(np.log(LEVEL)), LEVEL[:-1]),
        lambda: (LEVEL[1:] / LEVEL[:-1] - 1, LEVEL[:-1]),
        lambda: (np.log(LEVEL[1:]), LEVEL[:-1]),
        lambda: (COUNTS[1:], np.log(COUNTS[:-1] + 0.5)),
        lambda: (LEVEL[2:], (LEVEL[1:-1] + LEVEL[:-2]) / 2),
        lambda: (LEVEL[:-1], LEVEL[1:]),
        lambda: (PANEL[:, 1:], PANEL[:, :-1]),
        lambda: (PANEL[:, 1:].ravel(), stats.zscore(PANEL[:, :-1].ravel())),
        lambda: (LEVEL[1:], pm.Data("series", LEVEL)[:-1]),
        columns,
    ],
)
def test_a_disguised_lag_is_never_held_fixed(pair):
    with pm.Model(), pytest.raises(bc.NotApplicableError, match="also serve as"):
        regression(*pair())


@pytest.mark.parametrize(
    ("response", "covariate"),
    [
        (LEVEL.cumsum(), np.arange(40.0)),
        (np.sin(np.arange(40)), np.cos(np.arange(40)) * np.arange(40)),
        (2.5**TIME, 2.5**TIME),
        (TIME + np.arange(40) / 9 + Y / 1e4, TIME + np.arange(40) / 9),
        (LEVEL, Y),
    ],
)
def test_trends_cycles_and_placeholders_are_not_lags(response, covariate):
    with pm.Model():
        assert_allclose(regression(response, covariate).loc["b", "b"], covariate @ covariate)


LIVES = np.sort(RNG.exponential(2, 20))


def lifetimes(upper, times, **options):
    with pm.Model():
        pm.Censored("y", pm.Exponential.dist(positive("rate")), None, upper, observed=times)
        return bc.information({"rate": 0.5}, **options).to_numpy()


def test_the_largest_time_can_be_the_bound_that_is_out_of_reach():
    failed = np.arange(20) % 3 != 1
    found = [lifetimes(np.where(failed, far, LIVES), LIVES) for far in (np.inf, LIVES[-1])]
    assert not failed[-1]
    assert_allclose(*found)


def test_type_two_censoring_needs_its_last_failure():
    times = np.minimum(LIVES, LIVES[11])
    with pytest.raises(bc.InputError, match="counts as censored"):
        lifetimes(LIVES[11], times, censoring="type II")
    found = lifetimes(np.where(times < LIVES, times, np.inf), times, censoring="type II")
    assert_allclose(found, 12 / 0.5**2, rtol=1e-3)


def test_units_split_by_their_outcome_are_not_a_design():
    with pm.Model():
        rate = positive("rate")
        pm.Exponential("failed", rate, observed=LIVES[LIVES < 2])
        pm.Censored("rest", pm.Exponential.dist(rate), None, 2.0, observed=np.full(6, 2.0))
        with pytest.raises(bc.NotApplicableError, match="only censored units"):
            bc.information({"rate": 0.5})
