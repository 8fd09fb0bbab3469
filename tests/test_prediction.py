"""Predictive distributions, against the exact ones of normal, exponential and Poisson models."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import bayesconf as bc

X = np.arange(8.0)
Y = np.array([4.1, 5.6, 3.2, 7.9, 5.0, 6.3, 8.8, 7.1])
SHARES = np.array([0.005, 0.025, 0.2, 0.5, 0.8, 0.975, 0.995])


def line(centre=lambda x: 3.5):
    with pm.Model(coords={"row": range(8)}) as model:
        x = pm.Data("x", X, dims="row")
        mean = pm.Flat("a") + pm.Flat("b") * (x - centre(x))
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=Y, dims="row")
    return model


def test_a_regression_gives_the_t_interval_and_keeps_its_data(tmp_path):
    model = line()
    both = bc.predict("y[1]", data={"x": [0, 11]}, priors=["reference"], model=model, random_seed=1)
    theirs = sm.OLS(Y, sm.add_constant(X)).fit().get_prediction([1, 11])
    exact = stats.t(6, theirs.predicted_mean[0], theirs.se_obs[0])
    assert both["auto"].cdf(exact.ppf(SHARES)) == pytest.approx(SHARES, abs=0.001)
    assert both["auto"].interval() == pytest.approx(theirs.conf_int(obs=True)[0], abs=0.06)
    assert both["reference"].cdf(exact.ppf(SHARES)) == pytest.approx(SHARES, abs=0.002)
    assert model["x"].get_value() == pytest.approx(X)
    both.save(tmp_path / "y.nc")
    assert bc.load(tmp_path / "y.nc")["auto"].interval() == pytest.approx(both["auto"].interval())


def test_an_exponential_sample_gives_the_f_distribution():
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate"), observed=Y[:3] * 1e-6)
        both = bc.predict(priors=["jeffreys"], methods=["auto", "plugin", "wald"], random_seed=1)
    mean = Y[:3].mean() * 1e-6
    for name in ("auto", "jeffreys"):
        assert both[name].cdf(mean * stats.f(2, 6).ppf(SHARES)) == pytest.approx(SHARES, abs=0.002)
    assert both["plugin"].median() == pytest.approx(mean * np.log(2), rel=1e-4)
    assert "new observation" in both.refused["wald"]


def test_a_uniform_sample_leaves_its_share_beyond_the_maximum():
    with pm.Model(), pytest.warns(bc.BayesconfWarning, match="on a bound"):  # noqa: PT031
        pm.Uniform("y", 0, pm.HalfFlat("top", initval=10), observed=Y)
        found = bc.confidence(bc.NewObservation(), method=bc.methods.Simulated(2000), random_seed=1)
    assert found.cdf([4.4, 9]) == pytest.approx([4 / 9, 8 / 9], abs=0.01)


def test_counts():
    y, k = np.array([3, 7, 4, 6]), np.arange(16)
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=y)
        both = bc.predict(priors=["jeffreys"], random_seed=1)
        study = bc.coverage(bc.NewObservation(), priors=["jeffreys"], replicates=300, random_seed=1)
    exact = stats.nbinom(20.5, 0.8)
    assert both["jeffreys"].cdf(k) == pytest.approx(exact.cdf(k), abs=0.002)
    assert both["auto"].cdf(k) == pytest.approx(exact.cdf(k), abs=0.025)
    assert both["jeffreys"].interval() == exact.interval(0.95)
    assert (study.summary()["coverage"] > 0.94).all()


def test_predictive_coverage():
    study = bc.coverage(
        bc.NewObservation("y", {"x": [11]}),
        model=line(),
        priors=["reference"],
        methods=["auto", "plugin"],
        replicates=1000,
        random_seed=1,
    )
    # The plug-in interval is the t interval with its quantile replaced by this.
    quantile = 1.96 * np.sqrt(6 / 8 / (1 + 1 / 8 + 7.5**2 / 42))
    expected = [0.95, 0.95, 1 - 2 * stats.t(6).sf(quantile)]
    summary = study.summary()
    assert (abs(summary["coverage"] - expected) < 3 * summary["mcse"]).all()
    assert summary["width"][0] == pytest.approx(summary["width"][1], rel=0.03)


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("y", None, "different distributions"),
        ("y", {"x": [1, 2]}, r"'y\[0\]'"),
        ("y[2]", {"x": [1, 2]}, "no element"),
        ("z", None, "one of 'y'"),
        ("y", {"z": [1]}, "Those are 'x'"),
        ("y", {"x": [np.nan]}, "finite"),
        ("y", {"x": [[1, 2]]}, "shape"),
    ],
)
def test_bad_input(name, data, words):
    with pytest.raises(bc.InputError, match=words):
        bc.predict(name, data=data, model=line())


def test_covariates_that_would_mislead_are_refused():
    with pytest.raises(bc.InputError, match="centring"):
        bc.predict(data={"x": [11]}, model=line(lambda x: x.mean()))
    with pytest.raises(bc.InputError, match="old rows"):
        bc.predict("y[0]", data={"x": [11]}, model=line(lambda x: X**2))


def test_the_next_step_of_an_autoregression():
    y = np.cumsum(np.random.default_rng(0).normal(size=25)) * 0.5 + np.tile([0, 0.4, 1, 0, -1], 5)
    with pm.Model() as lagged:
        series = pm.Data("series", y)
        mean = pm.Flat("a") + pm.Flat("b") * series[:-1]
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=series[1:])
    with pm.Model() as declared:
        rho, sigma = pm.Flat("rho", shape=2), pm.HalfFlat("sigma")
        pm.AR("y", rho, sigma, constant=True, init_dist=pm.Flat.dist(), observed=y)
    fit = sm.OLS(y[1:], sm.add_constant(y[:-1])).fit()
    theirs = fit.get_prediction([1, y[-1]])
    flat = stats.t(21, theirs.predicted_mean[0], theirs.se_obs[0] * np.sqrt(22 / 21))
    for model in (lagged, declared):
        both = bc.predict(priors=["flat"], methods=["plugin"], model=model, random_seed=1)
        assert both["flat"].cdf(flat.ppf(SHARES)) == pytest.approx(SHARES, abs=0.002)
        assert both["plugin"].median() == pytest.approx(flat.median(), abs=1e-5)
    study = bc.coverage(
        bc.NewObservation(),
        model=lagged,
        truth={"a": 0, "b": 0.6, "sigma": 1},
        priors=(),
        methods=["auto", "plugin"],
        replicates=1500,
        widths=False,
        random_seed=1,
    )
    auto, plugin = study.summary(0.8)["coverage"]
    assert auto == pytest.approx(0.8, abs=0.03)
    assert plugin < auto - 0.03
