"""Dependent data: lags, systems of equations and users' own recursions."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from engine import information, loglik, simulate
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel
from bayesconf.data import load

pytestmark = pytest.mark.filterwarnings("ignore:Scan return signature")
#: Made up.
Y = signal.lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=31))
POINT = {"rho": 0.8, "sigma": 1.5}


def lagged(y=None):
    y = pm.Data("series", Y) if y is None else y
    pm.Normal("y", pm.Flat("rho") * y[:-1], pm.HalfFlat("sigma"), observed=y[1:])


def conditioned():
    rho, sigma = pm.Flat("rho"), pm.HalfFlat("sigma")
    pm.AR("y", pt.stack([rho]), sigma, init_dist=pm.Flat.dist(), observed=Y)


def by_hand(rho, sigma, rng=None, size=None):
    noise = rng.normal(0, sigma, size)
    return signal.lfilter([1], [1, -float(np.squeeze(rho))], noise, zi=np.ravel(rho) * Y[0])[0]


def recursive_logp(y, rho, sigma):
    return pm.logp(pm.Normal.dist(rho * pt.concatenate([Y[:1], y[:-1]]), sigma), y)


def custom(random=by_hand):
    parameters = pm.Flat("rho"), pm.HalfFlat("sigma")
    pm.CustomDist("y", *parameters, logp=recursive_logp, random=random, observed=Y[1:])


def scanned():
    def dist(rho, sigma, size):
        def step(before, rho, sigma):
            now = pm.Normal.dist(rho * before, sigma)
            return now, pm.pytensorf.collect_default_updates([now])

        start, more = pt.as_tensor(Y[0]), [rho, sigma]
        return pytensor.scan(step, outputs_info=[start], non_sequences=more, n_steps=30)[0]

    pm.CustomDist("y", pm.Flat("rho"), pm.HalfFlat("sigma"), dist=dist, observed=Y[1:])


def squares(rho, sigma):
    """The expected squares of an autoregression that starts from the first value."""
    return signal.lfilter([1], [1, -(rho**2)], [Y[0] ** 2, *[sigma**2] * 30])


@pytest.mark.parametrize("declare", [lagged, conditioned, custom, scanned])
def test_autoregression(declare):
    with pm.Model() as model:
        declare()
    read = GraphModel(model, "rho")
    assert read.dependence
    assert_allclose(loglik(read, POINT), stats.norm(0.8 * Y[:-1], 1.5).logpdf(Y[1:]).sum())
    draws = simulate(read, POINT, 4000)[0][:, -30:]
    assert_allclose((draws**2).mean(axis=0), squares(0.8, 1.5)[1:], rtol=0.1)
    assert_allclose((draws[:, -1] * draws[:, -2]).mean(), 0.8 * squares(0.8, 1.5)[-2], rtol=0.1)
    expected = np.diag([squares(0.8, 1.5)[:-1].sum(), 60]) / 1.5**2
    tolerance = 1e-9 if declare in (lagged, conditioned) else 0.05
    assert_allclose(information(read, POINT), expected, rtol=tolerance, atol=tolerance * 30)


def test_jeffreys_prior_of_an_autoregression_far_beyond_the_unit_root():
    with pm.Model():
        lagged()
        prior = bc.prior("jeffreys")
    gaps = [
        prior.logpdf({"rho": rho, "sigma": 2.0}) - np.log(squares(rho, 2.0)[:-1].sum()) / 2
        for rho in (-0.5, 0.3, 1.0, 4.0)
    ]
    assert np.ptp(gaps) < 1e-8


def test_counts_and_states_are_simulated_from_their_past():
    counts = np.array([3, 5, 2, 0, 1, 4, 6, 3])
    with pm.Model() as model:
        n, state = pm.Data("counts", counts), pm.Data("states", counts % 2)
        pm.Poisson("n", pm.HalfFlat("a") + pm.HalfFlat("b") * n[:-1], observed=n[1:])
        pm.Bernoulli("s", pm.Uniform("p", shape=2)[state[:-1]], observed=state[1:])
    n, s = simulate(GraphModel(model, "b"), {"a": 1.0, "b": 0.9, "p": [0.2, 0.7]}, 20_000)
    assert_allclose(n.mean(axis=0), 10 - 7 * 0.9 ** np.arange(1, 8), rtol=0.02)
    assert_allclose(s.mean(axis=0), 0.4 + 0.6 * 0.5 ** np.arange(1, 8), atol=0.015)


def test_one_observed_variable_feeding_another():
    with pm.Model() as model:
        x = pm.Normal("x", pm.Flat("a"), 2, observed=Y[:10])
        pm.Normal("y", pm.Flat("b") * x, 1, observed=Y[10:20])
    read, point = GraphModel(model, "b"), {"a": 1.0, "b": 0.5}
    assert_allclose(information(read, point), np.diag([10 / 4, 10 * 5]), atol=1e-9)
    x, y = simulate(read, point, 2000)
    assert_allclose((y - 0.5 * x).std(), 1, rtol=0.02)


def mediated():
    pm.Normal("m", pm.Flat("a"), 1, observed=Y)
    pm.Normal("y", pm.Flat("rho") * Y, 1, observed=Y[::-1])


def panel():
    y = Y[:30].reshape(5, 6)
    pm.Normal("y", pm.Flat("rho") * y[:, :-1].ravel(), 1, observed=y[:, 1:].ravel())


def differenced():
    y = pm.Data("series", Y)
    pm.Normal("y", pm.Flat("rho") * y[:-1], 1, observed=y[1:] - y[:-1])


def simultaneous():
    y = pm.Data("series", Y)
    pm.Normal("y", pm.Flat("rho") * y.mean(), 1, observed=y)


@pytest.mark.parametrize("declare", [lambda: lagged(Y), mediated, panel, differenced, simultaneous])
def test_a_response_among_the_covariates_is_never_held_fixed(declare):
    with pm.Model() as model:
        declare()
    read = GraphModel(model, "rho")
    with pytest.raises(bc.NotApplicableError, match=r"also serve as|its own present"):
        read.simulate(read.space.constrain(read.initial), 2, np.random.default_rng(0))


@pytest.mark.parametrize(
    "wrong",
    [
        lambda rho, sigma, rng, size: by_hand(rho, sigma**2, rng, size),
        lambda rho, sigma, rng, size: rng.normal(rho * Y[:-1], sigma),
    ],
)
def test_a_simulator_must_agree_with_its_likelihood(wrong):
    with pm.Model() as model:
        custom(wrong)
    with pytest.raises(bc.NotApplicableError, match="'y' does not agree with its likelihood"):
        bc.coverage("rho", truth=POINT, model=model)


def test_a_generator_with_lags_is_recursive():
    with pm.Model() as generator:
        lagged()
    with pm.Model():
        pm.Normal("y", pm.Flat("mean"), pm.HalfFlat("spread"), observed=Y[1:])
        options = {"priors": (), "methods": ["wald"], "widths": False, "replicates": 400}
        study = bc.coverage("mean", generator=generator, truth=POINT, true_focus=0.0, **options)
    assert 0.35 < study.summary()["coverage"].iloc[0] < 0.55


def accelerator():
    """The simultaneous equations, solved for consumption and investment."""
    table = load("us_1929_1940")
    with pm.Model() as model:
        theta1 = pm.Uniform("theta1", 0, 1)
        beta1 = pm.Uniform("beta1", 0, 1 / pt.maximum(1 + theta1, 1))
        beta0, theta0 = pm.Flat("beta0"), pm.Flat("theta0")
        sigmas = pt.stack([pm.HalfFlat("sigma_c"), pm.HalfFlat("sigma_i")])
        y = pm.Data("series", table[["consumption", "investment"]].to_numpy())
        given = pt.stack(
            [beta0 + beta1 * table["government"].to_numpy()[1:], theta0 - theta1 * y[:-1, 0]]
        )
        solve = pt.stacklists([[1, beta1], [theta1, 1 - beta1]]) / (1 - beta1 * (1 + theta1))
        pm.MvNormal("y", (solve @ given).T, cov=solve * sigmas**2 @ solve.T, observed=y[1:])
    return model


def test_simultaneous_equations():
    both = bc.compare(
        "theta1", model=accelerator(), priors=["flat"], methods=["profile"], random_seed=1
    )
    assert_allclose(both["profile"].cdf([0, 0.1, 0.25]), [0.98581, 0.99523, 0.99951], atol=2e-5)
    assert_allclose(both["profile"].diagnostics["continued_estimate"], -1.14305, atol=1e-4)
    assert_allclose(both["flat"].cdf([0.0046, 0.058, 0.211]), [0.05, 0.5, 0.95], atol=0.004)


def test_simultaneous_equations_are_simulated_recursively():
    truth = dict(theta1=0.3, beta1=0.5, beta0=200, theta0=100, sigma_c=20, sigma_i=30)  # noqa: C408
    table = load("us_1929_1940")
    draws = simulate(GraphModel(accelerator(), "theta1"), truth, 4000)[0]
    consumption, investment = draws[..., 0], draws[..., 1]
    change = np.diff(consumption, prepend=table["consumption"].iloc[0])
    output = consumption + investment + table["government"].to_numpy()[1:]
    errors = (consumption - 200 - 0.5 * output) / 20, (investment - 100 - 0.3 * change) / 30
    assert np.abs(np.cov(np.hstack(errors).T) - np.eye(22)).max() < 0.08


def test_a_vague_start_is_conditioned_on_and_rstar_stays_in_one_piece():
    found = []
    for start in (pm.Normal.dist(0, 100), pm.Flat.dist()):
        with pm.Model():
            rho, sigma = pm.Flat("rho", shape=3), pm.HalfFlat("sigma")
            pm.AR("y", rho, sigma, constant=True, init_dist=start, observed=Y)
            found.append(bc.confidence("rho[1]", method="rstar"))
        assert "as observed" in found[-1].diagnostics["notes"][0]
    assert_allclose(found[0].interval(0.99), found[1].interval(0.99), atol=1e-5)
