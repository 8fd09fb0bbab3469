"""A discrete parameter as the focus, against closed-form profiles and marginal likelihoods."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesconf as bc
from bayesconf.data import load
from bayesconf.methods import Simulated

N = 48
T = np.arange(N)
Y = np.random.default_rng(3).normal(size=N) + 1.8 * (T > 19)
COUNTS = np.random.default_rng(1).poisson(np.where(T <= 29, 3.0, 1.0))


def shift(y=Y, first=0):
    t = first + np.arange(len(y))
    with pm.Model() as model:
        tau, mu = pm.DiscreteUniform("tau", t[0], t[-1]), pm.Flat("mu", shape=2)
        pm.Normal("y", pm.math.switch(t <= tau, mu[0], mu[1]), pm.HalfFlat("sigma"), observed=y)
    return model


def rates():
    with pm.Model() as model:
        tau = pm.DiscreteUniform("tau", 0, N - 1)
        pm.Deterministic("year", 1851 + tau)
        early, late = pm.Exponential("early", 1), pm.Exponential("late", 1)
        pm.Poisson("y", pm.math.switch(tau >= T, early, late), observed=COUNTS)
    return model


def squares(y):
    """The residual sum of squares at each change point, along the last axis."""
    left, before = y.cumsum(-1), np.arange(1, y.shape[-1] + 1)
    between = left**2 / before + (left[..., -1:] - left) ** 2 / np.maximum(before[::-1] - 1, 1)
    return (y**2).sum(-1, keepdims=True) - between


def deviances(y):
    logs = y.shape[-1] * np.log(squares(y))
    return logs - logs.min(-1, keepdims=True)


def test_the_curve_matches_an_exhaustive_simulation(tmp_path):
    found = bc.confidence("tau", method=Simulated(1000), model=shift(), random_seed=1)
    observed, noise = deviances(Y), np.random.default_rng(0).normal(size=(20000, N))
    assert found.diagnostics["deviance"] == pytest.approx(observed, abs=1e-6)
    for k in T[:-1]:
        mean = np.where(k >= T, Y[: k + 1].mean(), Y[k + 1 :].mean())
        simulated = deviances(mean + np.sqrt(squares(Y)[k] / N) * noise)[:, k]
        level = (simulated < observed[k] - 1e-9).mean()
        assert abs(found.curve(k) - level) < 4 * np.sqrt(level * (1 - level) / 1000) + 0.003
    assert not found.has_cdf
    assert found.estimate == observed.argmin()
    found.save(tmp_path / "tau.nc")
    assert bc.load(tmp_path / "tau.nc").region(0.99) == found.region(0.99)


def test_posteriors_match_closed_forms():
    both = bc.compare(
        "year",
        priors=["flat", "declared", "jeffreys"],
        methods=["profile"],
        model=rates(),
        random_seed=1,
    )
    sums, sizes = COUNTS.cumsum(), T + 1
    for name, shape, rate in (("declared", 1, 1), ("flat", 1, 0), ("jeffreys", 0.5, 0)):
        with np.errstate(divide="ignore"):
            logs = sum(
                special.gammaln(s + shape) - (s + shape) * np.log(n + rate)
                for s, n in ((sums, sizes), (sums[-1] - sums, N - sizes))
            )
        masses = special.softmax(np.where(np.isinf(logs), -np.inf, logs))
        assert both[name].cdf(1851 + T) == pytest.approx(masses.cumsum(), abs=0.002)
    assert "leaves out 'tau' at 47" in both["flat"].diagnostics["notes"][-1]
    assert "no normal limit" in both.refused["profile"]
    draws, mode = both["declared"].to_datatree(random_seed=1).posterior, both["flat"].mode()
    assert (draws["year"] == 1851 + draws["tau"]).all()
    assert float(draws["early"].mean()) == pytest.approx(COUNTS[:30].mean(), abs=0.25)
    age = both["flat"].transform(lambda year: 2000 - year, "age")
    assert (age.estimate, age.mode()) == (2000 - both["flat"].estimate, mode)
    assert mode["late"] == pytest.approx(COUNTS[int(mode["tau"]) + 1 :].mean(), abs=1e-4)


def test_the_test_of_no_change():
    y = Y - 1.3 * (T > 19)
    found = bc.change_test("tau", model=shift(y), draws=2000, random_seed=1)
    assert found.statistic == pytest.approx(deviances(y)[-1])
    null = deviances(np.random.default_rng(0).normal(size=(40000, N)))[:, -1]
    assert 0.02 < found.pvalue < 0.9
    assert found.pvalue == pytest.approx((null >= found.statistic).mean(), abs=4 * found.mcse)


def test_the_nile_fell_in_1898():
    model = shift(load("nile")["volume"].to_numpy(), 1871)
    found = bc.posterior("tau", model=model, random_seed=1)
    assert (found.estimate, found.interval()) == (1898, (1896, 1899))
    assert bc.change_test("tau", model=model, draws=199, random_seed=1).pvalue == 1 / 200


def test_a_study_bears_out_the_coverage():
    study = bc.coverage(
        "tau",
        model=shift(),
        truth={"tau": 20, "mu": [0, 1.5], "sigma": 1},
        priors=["flat"],
        methods=[Simulated(inner=99)],
        replicates=300,
        widths=False,
        random_seed=1,
    )
    summary = study.summary(0.9)
    assert list(summary["failed"]) == [0, 0]
    assert summary["coverage"][1] == pytest.approx(0.9, abs=0.05)
    for replicate in range(20):
        logs = -(N - 3) / 2 * np.log(squares(study.observed(replicate)["y"])[:-1])
        masses = special.softmax(logs - np.log(T[1:] * (N - T[1:])) / 2)
        expected = min(masses[:21].sum(), 0.5) + 0.5 - min(masses[20:].sum(), 0.5)
        assert study.pit.values[0, 0, replicate] == pytest.approx(expected, abs=0.015)


def test_known_regimes_give_sets_in_pieces():
    y = np.array([0, 0, 0, 0, 2, 2, 2, -0.1, 0, 0, 2, 2, 2, 2])
    with pm.Model():
        mean = pm.math.switch(np.arange(14) <= pm.DiscreteUniform("tau", 0, 12), 0.0, 2.0)
        pm.Normal("y", mean, 1, observed=y)
        both = bc.compare("tau", priors=["jeffreys"], methods=[Simulated(2000)], random_seed=1)
    assert both["simulated"].region(0.9) == [(3, 3), (9, 9)]
    logs = [stats.norm(2.0 * (np.arange(14) > k)).logpdf(y).sum() for k in range(13)]
    assert both["jeffreys"].pmf(range(13)) == pytest.approx(special.softmax(logs), abs=0.002)


def test_refusals():
    with pytest.raises(bc.InputError, match="whole number from 0 to 47"):
        bc.coverage("tau", model=shift(), truth={"tau": 2.5, "mu": [0, 1], "sigma": 1})
    with pytest.raises(bc.InputError, match="not a discrete parameter"), pm.Model():  # noqa: PT012
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y)
        bc.change_test("mu")
    with pm.Model():
        pm.Normal("y", pm.math.switch(pm.Poisson("tau", 9) >= T, 0.0, 1.0), 1, observed=Y)
        with pytest.raises(bc.UnsupportedModelError, match="finite bounds"):
            bc.confidence("tau")
    with pm.Model():
        side = (pm.DiscreteUniform("tau", 0, N - 2) < T) * 1
        pm.Normal("y", pm.Flat("mu", shape=2)[side], pm.HalfFlat("s", shape=2)[side], observed=Y)
        with pytest.raises(bc.NotApplicableError, match=r"at 0, 46 .* Narrow"):
            bc.confidence("tau")
