"""Simulated calibration, pivots, the corrections and the choice that auto makes."""

import numpy as np
import pymc as pm
import pytest
from cases import checks, models, table
from cases.awkward import bimodal, homogeneous, ratio, underdispersed, uniform
from judge import assert_matches, assert_probabilities
from scipy import stats

import bayesconf as bc
from bayesconf.methods import Bootstrap, Median, Pivot, Simulated

approx = pytest.approx
FIVE = np.array([1.2, 0.3, 2.2, 1.9, 0.1])
STUDENT = stats.t(4, FIVE.mean(), stats.sem(FIVE))
SHARES = np.array([0.005, 0.025, 0.05, 0.2, 0.5, 0.8, 0.95, 0.975, 0.995])


def normal_sample():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=FIVE)
    return model


def confidence(focus, model, method="auto"):
    return bc.confidence(focus, model=model, method=method, random_seed=1, progressbar=False)


def assert_calibrated(found, points, shares):
    allowed = np.where(np.abs(shares - 0.5) > 0.44, 0.005, 4 * found.mcse)
    assert (np.abs(found.cdf(points) - shares) <= allowed).all(), found.cdf(points)


def test_length_problem_by_default():
    found = confidence("psi", models.paper_length())
    assert found.method == "simulated"
    assert "not monotone" in found.diagnostics["reason"]
    assert 0 < found.mcse <= 0.003
    (check,) = checks("paper_length", "exact_pivot")
    assert_probabilities(found, check, centre=4 * found.mcse, tails=0.005)
    assert (np.diff(found.cdf(np.linspace(0, 8, 50))) >= 0).all()


def test_bounded_mean_by_default_and_by_simulation():
    (check,) = checks("paper_bounded_mean", "exact_pivot")
    assert_matches(confidence("theta", models.paper_bounded_mean()), check)
    found = confidence("theta", models.paper_bounded_mean(), "simulated")
    assert_probabilities(found, check, centre=4 * found.mcse, tails=0.005)


def test_feldman_cousins():
    """For a value of -1.2816 their 90% limit lies between those tabulated at -1.3 and -1.2."""
    found = confidence("theta", models.paper_bounded_mean(), Simulated(unsigned=True))
    assert not found.has_cdf
    limit, y = found.interval(0.9)[1], np.linspace(-8, 9, 200_001)

    def deviance(y):
        return (y - limit) ** 2 - np.minimum(y, 0) ** 2

    covered = stats.norm.pdf(y - limit)[deviance(y) <= deviance(-1.2816)].sum() * (y[1] - y[0])
    assert covered == approx(0.9, abs=0.005)


@pytest.mark.parametrize("method", ["auto", Median(draws=8192), Bootstrap("studentised")])
def test_normal_mean_gives_students_t(method):
    assert_calibrated(confidence("mu", normal_sample(), method), STUDENT.ppf(SHARES), SHARES)


def test_bartlett_factor():
    found = confidence("mu", normal_sample(), "bartlett")
    exact = stats.t(4).expect(lambda t: 5 * np.log1p(t**2 / 4))
    assert found.diagnostics["bartlett_factor"] == approx(exact, rel=0.04)
    assert found.cdf(STUDENT.ppf(SHARES)) == approx(SHARES, abs=0.007)


def test_bca_is_nearly_exact_for_an_exponential_mean():
    y = np.random.default_rng(1).exponential(size=12)
    with pm.Model() as model:
        pm.Exponential("y", scale=pm.HalfFlat("mean"), observed=y)
    found = confidence("mean", model, "bootstrap")
    assert found.diagnostics["acceleration"] == approx(1 / 3 / np.sqrt(12), abs=0.01)
    assert found.cdf(stats.invgamma(12, scale=y.sum()).ppf(SHARES)) == approx(SHARES, abs=0.012)


def test_discrete_data_are_half_corrected():
    found = confidence("p", models.paper_binomial(), "simulated")
    (check,) = checks("paper_binomial", "exact_half_corrected")
    assert_probabilities(found, check, centre=4 * found.mcse, tails=0.005)


def test_moving_support_is_simulated():
    found = confidence("theta", uniform())
    assert found.method == "simulated"
    assert_calibrated(found, 3.6 / (1 - SHARES) ** 0.2, SHARES)
    assert found.cdf(3.59) == 0
    assert found.atoms == {}
    with pytest.raises(bc.NotApplicableError, match="inconsistent"):
        confidence("theta", uniform(), "bootstrap")


def test_a_curve_far_beyond_the_estimate_keeps_its_atom():
    """With 45 means for 50 values, the confidence lies where the signed root is above 7."""
    group, y = np.arange(50) % 45, np.random.default_rng(0).normal(size=50)
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("m", shape=45)[group], pm.Uniform("s", 0, 1.05), observed=y)
    found, s = confidence("s", model, Simulated(draws=1000)), np.array([0.8, 1.0, 1.05])
    exact = stats.chi2(5).sf(((y[:5] - y[45:]) ** 2).sum() / 2 / s**2)
    assert [*found.cdf(s[:2]), 1 - found.atoms[1.05]] == approx(exact, abs=4 * found.mcse)


def test_curves_that_turn_back_use_the_unsigned_deviance():
    found = confidence("ratio", ratio())
    assert found.method == "simulated (unsigned)"
    assert found.curve([-2.47925, 1.36550]) == approx(0.95, abs=0.005)
    assert [np.isinf(piece).tolist() for piece in found.region()] == [[True, False], [False, True]]
    modes = confidence("mu", bimodal(), Simulated(draws=4000))
    assert len(modes.region(0.9)) == 2
    assert modes.estimate == approx(3.32898, abs=1e-5)


def test_infinite_estimate_keeps_an_infinite_limit():
    found = confidence("alpha", underdispersed(), Simulated(draws=2000))
    assert found.interval()[1] == np.inf
    assert found.atoms[np.inf] > 0.5


def cochran(variances, name):
    def statistic(tau, data):
        weights = 1 / (variances + tau**2)
        mean = data[name] @ weights / weights.sum()
        return (data[name] - mean[:, None]) ** 2 @ weights

    return Pivot(statistic, stats.chi2(len(variances) - 1))


def test_q_profile():
    found = confidence("tau", models.bcg_meta_tau(), cochran(table("bcg")["vi"], "yi"))
    assert_matches(found, *checks("bcg_meta_tau", "q_profile"))
    variances = np.square([0.15, 0.20, 0.12, 0.25, 0.18])
    found = confidence("tau", homogeneous(), cochran(variances, "y"))
    assert found.atoms == approx({0.0: 0.89549}, abs=1e-5)
    assert found.interval() == approx((0, 0.23417), abs=1e-5)


def test_fieller():
    def statistic(ratio, data):
        contrast = data["extra"][..., 1] - ratio[:, None] * data["extra"][..., 0]
        return contrast.mean(-1) / stats.sem(contrast, axis=-1)

    (check,) = checks("sleep_fieller", "fieller")
    exact = confidence("ratio", models.sleep_fieller(), Pivot(statistic, stats.t(9)))
    assert_matches(exact, check)
    found = confidence("ratio", models.sleep_fieller(), Simulated(draws=8000))
    points = [-5, -2.06219678138, 1, 1.52300494719, 2.28454510854]
    assert found.curve(points) == approx(exact.curve(points), abs=4 * found.mcse)


def test_pivots_with_simulated_and_focus_dependent_laws():
    def squares(psi, data):
        return (data["y"] ** 2).sum(-1)

    (check,) = checks("paper_length", "exact_pivot")
    with models.paper_length() as model:
        exact = confidence("psi", model, Pivot(squares, lambda psi: stats.ncx2(10, psi**2)))
        simulated = confidence("psi", model, Pivot(squares))
        with pytest.raises(bc.InputError, match="one number per data set"):
            confidence("psi", model, Pivot(lambda psi, data: data["y"].sum() - psi))
    assert_matches(exact, check)
    assert_probabilities(simulated, check, centre=4 * simulated.mcse, tails=0.005)


def test_only_monotone_transforms():
    found = confidence("theta", models.paper_bounded_mean(), "profile")
    falling = found.transform(lambda theta: np.exp(-theta))
    assert falling.atoms == approx({1.0: 0.9}, abs=1e-4)
    assert falling.interval() == approx((np.exp(-found.interval()[1]), 1))
    assert falling.sf(np.exp(-0.5)) == approx(found.cdf(0.5))
    with pytest.raises(bc.UndefinedError, match="monotone maps"):
        confidence("mu", normal_sample(), "profile").transform(np.square)


def study(focus, model, truth, methods=("auto",), **options):
    settings = {"priors": (), "widths": False, "random_seed": 1, "progressbar": False} | options
    return bc.coverage(focus, model=model, truth=truth, methods=methods, **settings)


def test_study_of_the_length_problem_simulates_once():
    found = study("psi", models.paper_length(), {"mu": np.full(10, 0.9**0.5)}, ["auto", "profile"])
    summary = found.summary(0.9).set_index("procedure")
    assert summary.loc["auto", "method"] == "simulated"
    assert summary["coverage"].tolist() == approx([0.9, 0.67], abs=0.03)


def test_truth_on_an_atom():
    methods = ["auto", "simulated", Simulated(unsigned=True, name="fc")]
    summary = study("theta", models.paper_bounded_mean(), {"theta": 0.0}, methods).summary()
    assert summary["coverage"].tolist() == approx([0.975, 0.975, 0.95], abs=0.015)
    assert not summary["failed"].any()


def test_nested_study_with_widths():
    truth = {"mu": 0.0, "tau": 0.15}
    found = study("mu", homogeneous(), truth, ["simulated"], replicates=400, widths=[0.95])
    (row,) = found.summary().itertuples()
    assert row.coverage == approx(0.95, abs=0.04)
    assert 0.35 < row.width < 0.75
    assert row.failed == 0


def test_study_widths_match_students_t():
    truth = {"mu": 0.0, "sigma": 1.0}
    methods = ["simulated", Bootstrap("studentised", inner=199), "bartlett"]
    found = study("mu", normal_sample(), truth, methods, replicates=250, widths=[0.95])
    median = 2 * stats.t.ppf(0.975, 4) * np.sqrt(stats.chi2.median(4) / 4 / 5)
    assert found.summary()["width"].tolist() == approx([median] * 3, rel=0.1)
