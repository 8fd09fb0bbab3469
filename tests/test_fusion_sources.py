"""Distributions without a model, against SciPy and the reference cases."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cases import checks, table
from judge import assert_matches
from scipy import stats
from scipy.special import log_ndtr

import bayesconf as bc
from bayesconf import fusion
from bayesconf.fusion.tails import chi2_score, student_score


def test_fusion_needs_neither_jax_nor_pymc():
    code = (
        "import sys, bayesconf as bc; bc.fuse(bc.from_estimate([1, 2], 1)); bc.nonparametric; "
        "assert not {'jax', 'pymc', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("df", "law"), [(None, stats.norm(3, 2)), (2.5, stats.t(2.5, 3, 2))])
def test_from_estimate_is_scipys_law(df, law):
    found, x, q = bc.from_estimate(3, 2, df), np.linspace(-20, 20, 9), [1e-6, 0.3, 0.999]
    assert found.logcdf(x) == pytest.approx(law.logcdf(x))
    assert found.pdf(x) == pytest.approx(law.pdf(x), rel=1e-4)
    assert found.ppf(q) == pytest.approx(law.ppf(q))
    assert (found.estimate, found.atoms, found.mcse) == (3, {}, 0)


@pytest.mark.parametrize(
    ("scale", "link"),
    [
        ("linear", np.array),
        ("log", np.log),
        ("logit", stats.logistic.ppf),
        ("fisher-z", np.arctanh),
    ],
)
def test_intervals_estimates_and_pvalues_agree_on_every_scale(scale, link):
    found = bc.from_interval(0.2, 0.9, 0.9, scale)
    assert found.interval(0.9) == pytest.approx((0.2, 0.9))
    assert link(found.median()) == pytest.approx((link(0.2) + link(0.9)) / 2)
    se = (link(0.9) - link(0.2)) / 2 / stats.norm.ppf(0.95)
    others = [bc.from_estimate(found.estimate, se, scale=scale)] + [
        fusion.from_pvalue(
            found.pvalue(0.3, side), found.estimate, 0.3, alternative=side, scale=scale
        )
        for side in ("two-sided", "less", "greater")
    ]
    for other in others:
        assert other.interval() == pytest.approx(found.interval())


def test_far_tails_continue_smoothly_where_scipy_underflows():
    t, x = np.array([-60.0, -500.0]), np.array([1500.0, 1e5])
    assert log_ndtr(student_score(t, np.array(1e9))) == pytest.approx(log_ndtr(t), rel=2e-4)
    assert log_ndtr(-chi2_score(x, np.array(2.0))) == pytest.approx(-x / 2)
    assert chi2_score(x, np.array(1.0)) == pytest.approx(np.sqrt(x), rel=1e-3)


def test_correlation_and_variance():
    animals = table("animals")
    r = np.corrcoef(np.log(animals["body"]), np.log(animals["brain"]))[0, 1]
    assert_matches(fusion.from_correlation(r, 28), *checks("paper_animals", "exact_pivot"))
    for r, n in [(0.3, 3), (-0.999, 4), (0.01, 50), (0.004, 10**6)]:
        t = r * np.sqrt((n - 2) / (1 - r**2))
        assert fusion.from_correlation(r, n).cdf(0) == pytest.approx(stats.t.sf(t, n - 2))
    ends = 7 * 2.5 / stats.chi2.ppf([0.975, 0.025], 7)
    assert fusion.from_variance(2.5, 7).interval() == pytest.approx(ends)


def test_counts():
    assert_matches(
        fusion.from_count(8, trials=20), *checks("paper_binomial", "exact_half_corrected")
    )
    for k, n in [(0, 9), (3, 9), (9, 9), (400_000, 10**6)]:
        exact = fusion.from_count(k, trials=n, conservative=True).interval()
        assert exact == pytest.approx(tuple(stats.binomtest(k, n).proportion_ci()))
    garwood = stats.gamma.ppf([0.025, 0.975], [4, 5]) / 2.5
    assert fusion.from_count(4, exposure=2.5, conservative=True).interval() == pytest.approx(
        garwood
    )


def test_zero_cells_need_no_correction():
    found = fusion.from_table(0, 15, 4, 14)
    assert (found.estimate, found.atoms) == (0, pytest.approx({0: 0.5}))
    assert found.interval() == pytest.approx((0, 0.91932), abs=1e-5)
    exact = fusion.from_table(0, 15, 4, 14, conservative=True)
    assert exact.interval() == pytest.approx((0, 1.27131), abs=1e-5)
    assert fusion.from_table(0, 20, 0, 22).interval() == (0, np.inf)
    large = stats.contingency.odds_ratio([[700, 9300], [900, 9100]]).confidence_interval()
    exact = fusion.from_table(700, 10_000, 900, 10_000, conservative=True)
    assert exact.interval() == pytest.approx(tuple(large))


def test_nested_intervals_are_met_and_a_normal_is_recovered():
    found = fusion.from_intervals([1.2, 0.8], [2.0, 4.5], [0.5, 0.95], "log", estimate=1.5)
    assert np.ravel(found.interval([0.5, 0.95])) == pytest.approx([1.2, 0.8, 2.0, 4.5])
    assert found.median() == pytest.approx(1.5)
    normal = fusion.from_intervals(*stats.norm.interval([0.8, 0.9]), [0.8, 0.9])
    assert normal.score([-30, 0.3, 4]) == pytest.approx([-30, 0.3, 4])


def test_draws():
    rng = np.random.default_rng(0)
    draws, x = rng.gamma(3, size=(4, 2500)), np.linspace(0.2, 10, 30)
    found = fusion.from_draws(draws, "log")
    assert found.cdf(x) == pytest.approx(stats.ecdf(draws.ravel()).cdf.evaluate(x), abs=found.mcse)
    assert found.pdf(2.0) == pytest.approx(stats.gamma.pdf(2, 3), rel=0.2)
    tied = fusion.from_draws(np.maximum(rng.normal(size=2000), 0))
    assert tied.atoms[0] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "law",
    [
        stats.norm(1e9, 1e-2),
        stats.norm(0, 1e-12),
        stats.beta(0.5, 3),
        stats.cauchy(4),
        stats.expon(2),
    ],
)
def test_any_cdf(law):
    q = np.array([0.001, 0.4, 0.99])
    for found in (fusion.from_cdf(law), fusion.from_cdf(law.cdf, law.support())):
        assert law.cdf(found.ppf(q)) == pytest.approx(q, abs=1e-5)


def test_columns_of_a_data_frame():
    frame = pd.DataFrame({"b": [1.0, 2.0], "s": [0.5, 1.0], "trial": ["A", "B"]})
    named = bc.from_estimate("b", "s", data=frame, name="trial")
    frame = frame.set_index("trial")
    for sources in (named, bc.from_estimate(frame["b"], frame["s"])):
        assert [source.name for source in sources] == ["A", "B"]
        assert sources["B"].cdf(3) == sources[1:][0].cdf(3) == pytest.approx(stats.norm.cdf(1))
        assert list(sources.summary()["median"]) == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bc.from_estimate(1, 0), "se must be positive"),
        (lambda: bc.from_estimate([1, 2], [1, -1]), "se of the source at position 1"),
        (lambda: bc.from_estimate(None, 1), "estimate is missing"),
        (lambda: bc.from_estimate(pd.array([1, pd.NA]), 1, name=["a", "b"]), "'b' is missing"),
        (lambda: bc.from_estimate(np.ma.array([1, 2], mask=[0, 1]), 1), "missing"),
        (lambda: bc.from_estimate(np.inf, 1), "finite"),
        (lambda: bc.from_estimate(1, 1, 0), "df must be positive"),
        (lambda: bc.from_estimate([], []), "empty"),
        (lambda: bc.from_estimate([1, 2], [1, 2, 3]), "shapes do not match"),
        (lambda: bc.from_estimate("b", 1), "pass data="),
        (lambda: bc.from_estimate("b", 1, data={"a": [1]}), "no column 'b'"),
        (lambda: bc.from_estimate(pd.Series([1, 2]), pd.Series([1, 2], [1, 0])), "indexes"),
        (lambda: bc.from_interval(2, 1), "reversed"),
        (lambda: bc.from_interval(-1, 1, scale="log"), "strictly between 0 and inf"),
        (lambda: bc.from_interval(1, 2, 95), "level must lie strictly between 0 and 1"),
        (lambda: bc.from_interval(1, 2, scale="probit"), "scale must be one of"),
        (lambda: fusion.from_pvalue(0.01, 2, alternative="less"), "contradicts"),
        (lambda: fusion.from_table(5, 4, 1, 4), "must not exceed total1"),
        (lambda: fusion.from_count(1.5), "whole number"),
        (lambda: fusion.from_intervals([0, 1], [3, 2], [0.5, 0.9]), "not nested"),
        (lambda: fusion.from_draws([1.0] * 50), "no uncertainty"),
        (lambda: fusion.from_cdf(stats.norm.sf), "must increase"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(bc.InputError, match=words):
        call()


def test_a_cdf_that_takes_one_number_at_a_time():
    found = fusion.from_cdf(lambda x: 0.0 if x < 0 else 1 - np.exp(-x), (0, np.inf))
    assert found.interval(0.9) == pytest.approx(stats.expon.interval(0.9))
