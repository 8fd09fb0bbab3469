import numpy as np
import pytest
import statsmodels.api as sm
from cases import checks, table
from scipy import stats

import bayesconf as bc
from bayesconf.nonparametric import bootstrap, empirical_likelihood

pytestmark = pytest.mark.filterwarnings("ignore:.*returns a plain tuple:FutureWarning")

HOURS = table("aircondit")["y"].astype(float)


def test_birth_weight_quantiles():
    curves = bc.quantile_curve(table("birthwt")["y"], [0.1, 0.5, 0.9])
    for check in checks("birthwt_quantiles", "order_statistics"):
        expected = check["expected"]
        found = curves[expected["p"]]
        assert found.estimate == expected["estimate"]
        assert found.interval(0.9) == tuple(expected["ci90"])
        assert found.interval(0.95) == tuple(expected["ci95"])
        for point in expected["cdf"]:
            assert found.cdf(point["at"]) == pytest.approx(point["value"], abs=1e-9)
    assert list(curves.summary()["upper"]) == [2187, 3090, 3997]


def test_quantile_curves_agree_with_scipys_test_under_ties():
    rng = np.random.default_rng(0)
    for _ in range(30):
        y, p = rng.poisson(4, rng.integers(1, 40)), rng.uniform(0.05, 0.95)
        found, x = bc.quantile_curve(y, p), rng.integers(0, 16) / 2
        for side in ("two-sided", "less", "greater"):
            test = stats.quantile_test(y, q=x, p=p, alternative=side)
            assert found.pvalue(x, side) == pytest.approx(test.pvalue)
        ends = stats.quantile_test(y, p=p).confidence_interval(0.9)
        assert found.interval(0.9) == tuple(np.where(np.isnan(ends), [-np.inf, np.inf], ends))
        assert sum(found.atoms.values()) == pytest.approx(1)


def test_quantile_curves_can_be_fused():
    y = table("birthwt")["y"]
    halves = [bc.quantile_curve(half, 0.5) for half in (y[::2], y[1::2])]
    assert bc.fuse(halves).interval() == pytest.approx((2835, 3090), abs=40)


def test_empirical_likelihood_for_a_mean_matches_statsmodels():
    theirs = sm.emplike.DescStat(HOURS)
    as_equation = empirical_likelihood(HOURS, lambda theta, y: y - theta["m"], start={"m": 0})
    for found in (empirical_likelihood(HOURS), as_equation):
        assert found.interval() == pytest.approx(theirs.ci_mean())
        assert found.pvalue(20) == pytest.approx(theirs.test_mean(20)[1])
        assert found.cdf([2, 500]) == pytest.approx([0, 1])
        assert found.estimate == pytest.approx(HOURS.mean())


def test_empirical_likelihood_with_nuisance_parameters_matches_statsmodels():
    def moments(theta, y):
        return np.column_stack([y - theta["mean"], (y - theta["mean"]) ** 2 - theta["variance"]])

    y = table("birthwt")["y"] / 1000
    found = empirical_likelihood(y, moments, start={"mean": 0, "variance": 1}, focus="variance")
    assert found.interval() == pytest.approx(sm.emplike.DescStat(y).ci_var(), rel=1e-5)

    rng = np.random.default_rng(0)
    x = sm.add_constant(rng.normal(size=(40, 2)))
    y = x @ [1, 0.5, -1] + rng.standard_t(5, 40)
    found = empirical_likelihood(
        y, lambda theta, y: x * (y - x @ theta["b"])[:, None], start={"b": [0, 0, 0]}, focus="b[1]"
    )
    expected = sm.OLS(y, x).fit().el_test(np.array([0.2]), np.array([1]))[1]
    assert found.pvalue(0.2) == pytest.approx(expected, abs=1e-4)


def test_surplus_equations_sharpen_the_estimate():
    y = np.random.default_rng(1).normal(3, [1, 2], size=(60, 2))
    found = empirical_likelihood(y, lambda theta, y: y - theta["m"], start={"m": 0})
    joint = sm.emplike.DescStat(y)
    rise = joint.mv_test_mean(np.full(2, 3.2))[0] - found.diagnostics["overidentification"]
    assert found.score(3.2) ** 2 == pytest.approx(rise)
    assert found.diagnostics["df"] == 1


@pytest.mark.parametrize("method", ["bca", "percentile", "basic"])
def test_bootstrap_matches_scipy_on_the_same_resamples(method):
    found = bootstrap(HOURS, method=method, resamples=4000, random_seed=3)
    theirs = stats.bootstrap((HOURS,), np.mean, n_resamples=4000, method=method, rng=3)
    assert found.cdf(theirs.confidence_interval) == pytest.approx([0.025, 0.975], abs=0.002)


@pytest.mark.parametrize("paired", [False, True])
def test_bootstrap_of_two_samples(paired):
    pair = tuple(np.random.default_rng(0).gamma(2, size=(2, 15)))

    def ratio(a, b):
        return a.mean() / b.mean()

    found = bootstrap(pair, ratio, paired=paired, resamples=2000, random_seed=3)
    theirs = stats.bootstrap(pair, ratio, paired=paired, n_resamples=2000, rng=3)
    assert found.cdf(theirs.confidence_interval) == pytest.approx([0.025, 0.975], abs=0.005)


def test_the_bootstrap_of_a_maximum_is_flagged():
    with pytest.warns(bc.BayesconfWarning, match="not valid"):
        bootstrap([0.8, 2.9, 1.7, 3.6, 2.2], np.max, resamples=200, random_seed=0)


def test_recipes_in_a_coverage_study():
    import pymc as pm

    method = bc.nonparametric.OnEach(lambda data: bc.quantile_curve(data["y"], 0.5))
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), 1, observed=np.log(HOURS))
        study = bc.coverage("mu", priors=(), methods=[method], replicates=500, random_seed=1)
        found = bc.confidence("mu", method=method)
    row = study.summary().iloc[0]
    assert row["coverage"] == pytest.approx(1 - 2 * stats.binom.cdf(2, 12, 0.5), abs=0.025)
    assert 1 < row["width"] < 2
    assert found.interval() == pytest.approx(np.log([7, 130]))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bc.quantile_curve([], 0.5), "0 values"),
        (lambda: bc.quantile_curve([1, np.nan], 0.5), "missing"),
        (lambda: bc.quantile_curve([1, 2], 50), "between 0 and 1"),
        (lambda: bc.quantile_curve(np.ones((3, 2)), 0.5), "one-dimensional"),
        (lambda: empirical_likelihood([2, 2, 2]), "the same"),
        (lambda: empirical_likelihood(HOURS, lambda t, y: y - t["m"]), "start="),
        (lambda: empirical_likelihood(HOURS, lambda t, y: y < t["m"], start={"m": 9}), "smooth"),
        (lambda: empirical_likelihood(HOURS, lambda t, y: y, start={"m": [1, 2]}), "'m\\[0\\]'"),
        (lambda: bootstrap(HOURS, np.sort), "one finite number"),
        (lambda: bootstrap(HOURS, method="t"), "method must be"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(bc.BayesconfError, match=words):
        call()
