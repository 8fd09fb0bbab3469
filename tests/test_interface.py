"""The public calls as a PyMC user meets them: models, errors, and the way back to ArviZ."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bayesconf as bc
from bayesconf.bayes import integrate
from bayesconf.results.draws import labelled

DOSE = np.array([0.0, 1, 2, 3, 4, 5, 6, 7])
Y = np.array([1.2, 1.7, 3.4, 3.1, 5.3, 5.2, 7.9, 7.1])
QUIET = {"random_seed": 1, "progressbar": False}


def regression():
    with pm.Model(coords={"term": ["base", "dose"], "unit": list("abcdefgh")}) as model:
        dose, y = pm.Data("dose", DOSE, dims="unit"), pm.Data("response", Y, dims="unit")
        beta = pm.Normal("beta", 0, 0.1, dims="term")
        sigma = pm.HalfNormal("sigma", 0.1)
        pm.Normal("y", beta[0] + beta[1] * dose, sigma, observed=y, dims="unit")
    return model


def slope_t(x, y):
    fit = stats.linregress(x, y)
    return stats.t(len(x) - 2, fit.slope, fit.stderr)


def wald_interval(x, y):
    """The maximum-likelihood variance divides by n."""
    fit, n = stats.linregress(x, y), len(x)
    return stats.norm(fit.slope, fit.stderr * np.sqrt((n - 2) / n)).interval(0.95)


@pytest.fixture(scope="module")
def model():
    return regression()


@pytest.fixture(scope="module")
def posterior(model):
    return bc.posterior("beta[dose]", model=model, **QUIET)


def test_the_default_posterior_ignores_declared_priors_and_is_students(posterior):
    shares = np.array([0.005, 0.025, 0.3, 0.5, 0.9, 0.975])
    assert posterior.name == "reference"
    assert_allclose(posterior.cdf(slope_t(DOSE, Y).ppf(shares)), shares, atol=0.002)


def test_an_element_by_label_by_position_and_as_an_expression(model):
    for focus in ("beta[dose]", "beta[1]", "beta[-1]", model["beta"][1]):
        found = bc.confidence(focus, method="wald", model=model)
        assert_allclose(found.interval(), wald_interval(DOSE, Y), rtol=1e-6)


def test_new_data_are_read_and_old_results_keep_theirs():
    model, x, y = regression(), np.arange(5.0), np.array([3.0, 1.1, 0.9, -1.2, -1.4])
    before = bc.confidence("beta[dose]", method="wald", model=model)
    pm.set_data({"dose": x, "response": y}, coords={"unit": list("vwxyz")}, model=model)
    after = bc.confidence("beta[dose]", method="wald", model=model)
    assert_allclose(after.interval(), wald_interval(x, y), rtol=1e-6)
    assert_allclose(before.interval(), wald_interval(DOSE, Y), rtol=1e-6)


def test_several_observed_variables_with_initvals():
    counts, times = np.array([3, 5, 2]), np.array([0.2, 0.7, 0.1, 0.4])
    with pm.Model() as model:
        rate = pm.HalfFlat("rate", initval=500.0)
        pm.Poisson("counts", rate, observed=counts)
        pm.Exponential("times", rate, observed=times)
    found = bc.posterior("rate", prior="flat", model=model, **QUIET)
    exact = stats.gamma(counts.sum() + len(times) + 1, scale=1 / (len(counts) + times.sum()))
    assert_allclose(found.cdf(exact.ppf([0.025, 0.5, 0.975])), [0.025, 0.5, 0.975], atol=0.002)
    assert_allclose(found.mode()["rate"], 14 / 4.4, rtol=1e-6)
    assert model.initial_point()["rate_log__"] == pytest.approx(np.log(500))


def test_initval_leads_to_a_likelihood_that_is_finite_only_far_away():
    with pm.Model():
        shift = pm.Flat("shift", initval=1e9 + 5)
        pm.Poisson("y", shift - 1e9, observed=[14, 18, 16, 16])
        found = bc.confidence("shift", method="profile")
    assert_allclose(np.array(found.interval()) - 1e9, [12.39344, 20.24638], atol=1e-3)


def test_arviz_and_pymc_accept_the_draws(model, posterior):
    tree = posterior.to_datatree(random_seed=1)
    assert list(tree["posterior"]["term"].values) == ["base", "dose"]
    assert_array_equal(tree["observed_data"]["y"], Y)
    table = az.summary(tree, var_names=["beta"], round_to="none")
    assert table.loc["beta[dose]", "mean"] == pytest.approx(slope_t(DOSE, Y).mean(), abs=0.01)
    assert table["ess_bulk"].min() > 2000
    with model:
        new = pm.sample_posterior_predictive(tree, **QUIET)["posterior_predictive"]["y"]
    assert new.dims == ("chain", "draw", "unit")
    fitted = np.polyval(np.polyfit(DOSE, Y, 1), DOSE)
    assert_allclose(new.median(("chain", "draw")), fitted, atol=0.08)
    # Under PyMC 5 that call lists y a second time in the model, where it must count only once.
    again = bc.confidence("beta[dose]", method="wald", model=model)
    assert_allclose(again.interval(), wald_interval(DOSE, Y), rtol=1e-6)
    study = bc.coverage("sigma", model=model, priors=(), methods="wald", replicates=2, **QUIET)
    assert list(study.observed(0)) == ["y"]


def test_labels_may_be_tuples():
    labels = (("a", 1), ("a", 2), ("b", 1))
    found = labelled({"x": np.arange(3)}, {"x": (("cell", labels),)})
    assert tuple(found["cell"].values) == labels


def test_nuts_takes_over_when_importance_sampling_fails(model, monkeypatch):
    monkeypatch.setattr(integrate, "_by_importance", lambda *_: None)
    found = bc.posterior("beta[dose]", prior="flat", model=model, **QUIET)
    # A flat prior on sigma costs one degree of freedom.
    fit, shares = stats.linregress(DOSE, Y), np.array([0.025, 0.2, 0.5, 0.8, 0.975])
    exact = stats.t(5, fit.slope, fit.stderr * np.sqrt(6 / 5))
    assert (found.method, found.diagnostics["rhat"] < 1.01) == ("NUTS", True)
    assert_allclose(found.cdf(exact.ppf(shares)), shares, atol=0.002)


def test_a_result_records_its_model_and_how_to_repeat_it(model, tmp_path):
    first = bc.posterior("sigma", prior="flat", model=model)
    first.save(tmp_path / "first.nc")
    record = bc.load(tmp_path / "first.nc").provenance
    again = bc.compare("sigma", priors="flat", methods=(), model=model, random_seed=record["seed"])
    assert again["flat"].interval() == first.interval()
    assert record["versions"]["pymc"] == pm.__version__
    assert again.provenance == record
    lines = first.diagnostics["model"]
    assert lines[0].startswith("y ~ Normal(")
    assert lines[1:] == ["beta (2 values) in (-inf, inf)", "sigma in (0, inf)"]


def without_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1)
    return model


def outside(family, values):
    with pm.Model() as model:
        family("y", pm.HalfFlat("mu"), observed=values)
    return model


@pytest.mark.parametrize("call", [bc.confidence, bc.posterior, bc.compare, bc.coverage])
@pytest.mark.parametrize(
    ("focus", "build", "words"),
    [
        ("sigam", regression, "Did you mean 'sigma'"),
        ("beta[doze]", regression, "dose"),
        ("beta", regression, r"beta\["),
        ("mu", without_data, "no data"),
        ("mu", lambda: outside(pm.Poisson, [2, -1, 3]), "'y'.*-1"),
        ("mu", lambda: outside(pm.Exponential, [0.5, -2.5]), "'y'.*-2.5"),
    ],
)
def test_a_bad_focus_or_bad_data_get_one_clear_error(call, focus, build, words):
    with pytest.raises(bc.InputError, match=words):
        call(focus, model=build(), **QUIET)


@pytest.mark.parametrize(
    ("truth", "words"),
    [
        ({"beta": [0, 1]}, "sigma"),
        ({"beta": [0, 1, 2], "sigma": 1}, "beta.*shape"),
        ({"beta": [0, 1], "sigma": [1, 2]}, "sigma.*shape"),
        ({"beta": [0, 1], "sigma": -1}, "sigma"),
        ({"beta": [0, 1], "sigma": 1, "sigam": 1}, "sigam"),
        ({"beta": [0, np.nan], "sigma": 1}, "beta"),
    ],
)
def test_a_bad_truth_gets_one_clear_error(model, truth, words):
    with pytest.raises(bc.InputError, match=words):
        bc.coverage("sigma", truth=truth, model=model, **QUIET)
