"""Fusions, against closed forms, statsmodels and the reference cases."""

import numpy as np
import pandas as pd
import pytest
from cases import checks, table
from judge import assert_matches
from scipy import optimize, stats
from statsmodels.stats.meta_analysis import combine_effects

import bayesconf as bc
from bayesconf import fusion
from bayesconf.fusion.interpolation import Interpolated
from bayesconf.fusion.panel import Panel, flatten
from bayesconf.fusion.recipes import run_random_effects

conflicting = pytest.mark.filterwarnings("ignore:The sources conflict")


@pytest.fixture(scope="module")
def trials():
    return fusion.from_rates("y1", "m1", "y0", "m0", data=pd.DataFrame(table("lidocaine")))


@pytest.fixture(scope="module")
def bcg():
    return table("bcg")["yi"], np.sqrt(table("bcg")["vi"])


def test_lidocaine(trials):
    singles = checks("paper_lidocaine", "exact_conditional_one_study")
    for trial, check in zip(trials, singles, strict=True):
        assert_matches(trial, check)
    assert_matches(bc.fuse(list(trials)), *checks("paper_lidocaine", "ii_cc_ff"))
    assert_matches(bc.fuse(trials, "conditional"), *checks("paper_lidocaine", "exact_conditional"))
    assert_matches(bc.fuse(trials, conversion="profile"), *checks("paper_lidocaine", "profile"))
    for check in checks("paper_lidocaine", "normal_score_combination"):
        assert_matches(bc.fuse(trials, "normal", weights=check["weights"]["values"]), check)


@pytest.mark.parametrize("method", ["iiccff", "normal"])
@pytest.mark.parametrize("make", [bc.from_estimate, stats.norm])
def test_conflicting_sources_do_not_underflow(method, make):
    with pytest.warns(bc.BayesconfWarning, match=r"conflict \(Q = 5000 on 1 df"):
        fused = bc.fuse([make(0.5, 0.01), make(1.5, 0.01)], method)
    assert fused.estimate == pytest.approx(1)
    assert fused.interval() == pytest.approx((0.986141, 1.013859), abs=1e-6)
    assert fused.logcdf(0) / np.log(10) == pytest.approx(-4345.494, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"conversion": "profile"}, {"method": "conditional"}, {"method": "normal"}]
)
def test_a_table_without_events_changes_nothing(options):
    tables = fusion.from_table([0, 3], [15, 20], [4, 6], [14, 21])
    empty = fusion.from_table(0, 20, 0, 22)
    before, after = bc.fuse(tables, **options), bc.fuse(tables + empty, **options)
    assert after.interval() == pytest.approx(before.interval())
    assert after.diagnostics["df"] == 1
    assert bc.fuse([empty, empty], **options).interval() == (0, np.inf)
    zeros = bc.fuse([tables[0], tables[0]], **options)
    assert zeros.estimate == zeros.interval()[0] == 0
    assert 0 < zeros.interval()[1] < tables[0].interval()[1]


@pytest.mark.parametrize("method", ["iiccff", "normal"])
def test_a_thousand_normal_sources_give_the_inverse_variance_mean(method):
    rng = np.random.default_rng(0)
    se = rng.uniform(0.5, 3, 1000)
    y = rng.normal(2, se)
    fused = bc.fuse([bc.from_estimate(*pair) for pair in zip(y, se, strict=True)], method)
    expected = stats.norm(np.average(y, weights=se**-2), (se**-2).sum() ** -0.5)
    assert fused.interval() == pytest.approx(expected.interval(0.95))


@pytest.mark.parametrize("method", ["fisher", "tippett"])
def test_other_laws_match_scipy(trials, method):
    for x in (0.01, 1.0, 3.0):
        expected = stats.combine_pvalues([trial.cdf(x) for trial in trials], method).pvalue
        assert bc.fuse(trials, method).cdf(x) == pytest.approx(expected)


def test_the_laplace_law_of_two_sources():
    sources = bc.from_estimate([0.0, 1.0], 1.0)
    total = sum(stats.laplace.ppf(source.cdf(2.0)) for source in sources)
    assert bc.fuse(sources, "laplace").sf(2.0) == pytest.approx((2 + total) * np.exp(-total) / 4)


def test_a_prior_or_a_posterior_is_a_source():
    draws = fusion.from_draws(stats.norm.ppf(np.linspace(0, 1, 20_002)[1:-1], 0, 2))
    for prior in (stats.norm(0, 2), stats.Normal(mu=0, sigma=2), draws):
        fused = bc.fuse({"earlier": prior, "trial": bc.from_estimate(1, 1)})
        assert fused.interval() == pytest.approx(stats.norm.interval(0.95, 0.8, 0.8**0.5), abs=1e-3)
        assert list(fused.sources) == ["earlier", "trial"]


def test_atoms_at_a_bound_survive():
    bounded = [fusion.from_cdf(stats.norm(y), (0, np.inf)) for y in (-1.28, -0.4)]
    assert bc.fuse(bounded[:1]).atoms == pytest.approx({0: stats.norm.cdf(1.28)})
    assert bc.fuse(bounded).cdf([0, 0.5]) == pytest.approx(
        stats.norm.cdf([0, 0.5], -0.84, 0.5**0.5)
    )


@conflicting
def test_heavy_tailed_sources_in_conflict_give_two_pieces():
    fused = bc.fuse([bc.from_estimate(0, 1, 3), bc.from_estimate(400, 1.1, 3)])
    (a, b), (c, d) = fused.region(0.9)
    assert a < fused.estimate < b < 200 < c < 400 < d or a < 0 < b < 200 < c < fused.estimate < d
    assert not fused.has_cdf


def test_true_profiles():
    animals = table("animals")
    r = np.corrcoef(np.log(animals["body"]), np.log(animals["brain"]))[0, 1]
    fused = bc.fuse([fusion.from_correlation(r, 28)], conversion="profile")
    assert_matches(fused, *checks("paper_animals", "profile"))
    pooled = bc.fuse(fusion.from_variance([2.0, 3.0], [4, 12]), conversion="profile")
    assert pooled.estimate == pytest.approx(2.75)
    with pytest.warns(bc.BayesconfWarning, match="no likelihood behind 'prior'"):
        bc.fuse([stats.norm(), bc.from_estimate(1, 1, 5)], conversion="profile")


def test_conflict_is_cochrans_q(bcg):
    found = fusion.conflict(bc.from_estimate(*bcg))
    expected = combine_effects(bcg[0], bcg[1] ** 2)
    assert (found.statistic, found.df, found.i_squared) == pytest.approx(
        (expected.q, 12, expected.i2)
    )
    assert found.pvalue == pytest.approx(1.99676459085e-26)
    assert (found.scores**2).sum() == pytest.approx(found.statistic)


def test_linear_functions_of_the_sources():
    y, se = np.array([1.0, 4.0, -2.0]), np.array([0.5, 2.0, 1e-3])
    fused = bc.fuse(bc.from_estimate(y, se), focus=lambda *psi: np.mean(psi, axis=0))
    expected = stats.norm(y.mean(), np.linalg.norm(se) / 3)
    assert fused.interval() == pytest.approx(expected.interval(0.95))
    ratio = bc.fuse(bc.from_estimate([2, 5], [0.3, 0.4], scale="log"), focus=lambda a, b: a / b)
    assert ratio.support() == (0, np.inf)
    assert ratio.interval() == pytest.approx(stats.lognorm.interval(0.95, 0.5, scale=0.4))


@pytest.mark.parametrize("a", [4, 25])
def test_a_ratio_gives_fiellers_set(a):
    fused = bc.fuse(bc.from_estimate([a, 0.5], 1), focus=lambda a, b: a / b)
    c = stats.chi2.ppf(0.95, 1)
    left, right = np.sort(np.roots([0.25 - c, -a, a**2 - c]))
    assert np.ravel(fused.region()) == pytest.approx([-np.inf, left, right, np.inf])
    assert fused.estimate == pytest.approx(2 * a)


def test_a_squared_difference_has_an_atom():
    fused = bc.fuse(bc.from_estimate([1, 1.5], [0.6, 0.8]), focus=lambda a, b: (a - b) ** 2)
    assert fused.atoms == pytest.approx({0: stats.norm.cdf(-0.5)}, abs=1e-4)
    assert fused.interval() == pytest.approx((0, stats.norm.ppf(0.975, 0.5) ** 2))


def test_a_risk_difference_with_a_zero_count():
    arms = fusion.from_count([0, 4], trials=[15, 14])
    fused = bc.fuse(arms, focus=lambda a, b: b - a, conversion="profile")
    top = stats.binom.logpmf(4, 14, 4 / 14)
    for gap in (-0.1, 0.05, 0.6):
        p = np.linspace(max(0, -gap), min(1, 1 - gap), 200_001)
        best = np.max(
            stats.binom.logpmf(0, 15, p) + stats.binom.logpmf(4, 14, np.clip(p + gap, 0, 1))
        )
        assert abs(fused.score(gap)) == pytest.approx(np.sqrt(2 * (top - best)), abs=1e-4)


def test_q_profiles(bcg):
    spread = fusion.random_effects(bc.from_estimate(*bcg), "spread")
    assert_matches(spread, *checks("bcg_meta_tau", "q_profile"))
    life = table("life_expectancy_substitute")
    fits = [stats.linregress(life["year"], life[name]) for name in ("norway", "sweden", "denmark")]
    spread = fusion.random_effects([bc.from_estimate(f.slope, f.stderr) for f in fits], "spread")
    assert_matches(spread, *checks("substitute_life_expectancy", "q_profile"))
    assert spread.atoms == pytest.approx({0: 0.0734608585154})
    assert fusion.random_effects(bc.from_estimate([1, 1], 1), "spread").atoms == pytest.approx(
        {0: 1}
    )


def test_the_random_effects_mean_matches_statsmodels(bcg):
    sources = bc.from_estimate(*bcg)
    moments = combine_effects(bcg[0], bcg[1] ** 2, method_re="dl").conf_int(use_t=False)[1]
    assert fusion.random_effects(sources, method="dl").interval() == pytest.approx(moments)
    iterated = combine_effects(bcg[0], bcg[1] ** 2, method_re="pm").conf_int(use_t=True)[3]
    assert fusion.random_effects(sources, method="hksj").interval() == pytest.approx(
        iterated, abs=1e-5
    )


def test_close_agreement_is_flagged():
    sources = bc.from_estimate([1.0, 1.01, 0.99], 1)
    with pytest.warns(bc.BayesconfWarning, match="narrower"):
        fusion.random_effects(sources, method="hksj")
    modified = fusion.random_effects(sources, method="modified-hksj")
    assert modified.interval() == pytest.approx(stats.t.interval(0.95, 2, 1, 3**-0.5))


def test_students_tails_do_not_compound():
    low, high = fusion.random_effects(
        bc.from_estimate([0, 3], [1, 0.5], df=4), method="hksj"
    ).interval()
    assert high - low == pytest.approx(3 * stats.t.ppf(0.975, 1), rel=0.2)


def test_exact_sources_give_students_intervals():
    y = np.array([0.3, 1.9, -0.7, 1.1])
    expected = stats.t(3, y.mean(), y.std(ddof=1) * np.sqrt(1.25))
    new = fusion.random_effects(bc.from_estimate(y, 1e-5), "new")
    assert new.interval() == pytest.approx(expected.interval(0.95), rel=1e-5)
    mean = fusion.random_effects(bc.from_estimate(y, 1e-5))
    assert mean.interval() == pytest.approx(
        tuple(stats.ttest_1samp(y, 0).confidence_interval()), rel=1e-5
    )


def test_the_default_mean_covers_with_few_unequal_sources():
    se, rows = np.array([0.05, 0.5, 0.5]), np.arange(1500)
    y = np.random.default_rng(0).normal(0, np.hypot(0.3, se), (len(rows), 3))
    fused = run_random_effects(Panel.of(flatten(bc.from_estimate(y, se)), len(rows)))
    assert np.mean(abs(fused.score(0.0 * rows, rows)) < 1.96) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize("focus", ["mean", "spread", "new"])
def test_the_general_solver_reproduces_the_normal_formulas(bcg, focus):
    general = fusion.random_effects(bc.from_estimate(*bcg, df=1e12), focus)
    normal = fusion.random_effects(bc.from_estimate(*bcg), focus)
    assert general.interval() == pytest.approx(normal.interval(), abs=1e-5)


def test_random_effects_over_tables_with_zero_cells():
    tables = fusion.from_table([0, 12, 3, 0], [15, 40, 50, 9], [4, 3, 9, 0], [14, 41, 50, 9])

    def squares(x):
        scores = [source.score(np.exp(t)) for source, t in zip(tables[:3], x, strict=True)]
        return np.sum(np.square(scores)) + 3 * x.var() / 0.8**2

    expected = stats.chi2.sf(optimize.minimize(squares, np.zeros(3)).fun, 2)
    assert fusion.random_effects(tables, "spread").cdf(0.8) == pytest.approx(expected)
    for focus in ("mean", "new"):
        low, high = fusion.random_effects(tables, focus).interval()
        assert 0 < low < 1 < high < np.inf


def test_random_effects_find_the_least_q_of_heavy_tailed_sources():
    y, se, tau = np.array([2556, 102, 41]), np.array([48, 457, 67]), 280
    t = np.linspace(0, 2600, 1301)
    squares = stats.norm.isf(stats.t.sf(abs(t - y[:, None]) / se[:, None], 3)) ** 2
    least = (squares[:, None] + ((t - t[:, None]) / tau) ** 2).min(axis=2).sum(axis=0).min()
    spread = fusion.random_effects(bc.from_estimate(y, se, 3), "spread")
    assert spread.cdf(tau) == pytest.approx(stats.chi2.sf(least, 2), rel=1e-3)


def test_random_effects_take_counts_at_their_mid_p():
    plain, safe = (fusion.from_count([3, 5, 4], trials=14, conservative=c) for c in (False, True))
    assert fusion.random_effects(safe).interval() == fusion.random_effects(plain).interval()


def test_interpolation_keeps_smooth_scores_and_corners():
    sizes = []

    def score(t, rows):
        sizes.append(len(t))
        return np.where(rows == 0, np.arcsinh(t) + t, np.abs(t - 0.3))

    quick = Interpolated(score, np.zeros(2), np.ones(2))
    t = np.append(np.random.default_rng(0).normal(0, 3, 20_000), [np.inf, 1e9, np.nan])
    for row, most in ((0, 300), (1, 2000)):
        rows, sizes[:] = np.full(len(t), row), []
        found = quick(t, rows)
        assert sum(sizes) < most
        assert found == pytest.approx(score(t, rows), abs=1e-9, nan_ok=True)


def test_fusions_in_a_coverage_study():
    import pymc as pm

    se = np.array([0.2, 0.3, 0.5, 0.4])

    def sources(data):
        return bc.from_estimate(data["y"], se)

    methods = [
        fusion.Fuse(sources),
        fusion.Fuse(lambda data: bc.from_estimate(data["y"], se, 1e12), name="general"),
        fusion.Fuse(sources, focus=lambda *psi: np.average(psi, 0, se**-2), name="function"),
        fusion.Fuse(sources, "laplace", name="laplace"),
        fusion.RandomEffects(sources, method="hksj"),
        "wald",
    ]
    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), se, observed=[0.1, 0.5, -0.3, 0.2])
        both = bc.compare("mu", priors=(), methods=methods)
        study = bc.coverage(
            "mu", priors=(), methods=methods, replicates=200, widths=False, random_seed=1
        )
    with pytest.raises(bc.InputError, match="not independent"):
        bc.fuse([both, PAIR])
    pit = study.pit.isel(scenario=0)
    for name in ("fused", "general", "function"):
        assert both[name].interval() == pytest.approx(both["wald"].interval())
        assert pit.sel(procedure=name).values == pytest.approx(pit[-1].values, abs=1e-5)
    for name in ("laplace", "random effects"):
        assert stats.kstest(pit.sel(procedure=name).values, "uniform").pvalue > 0.01


PAIR = bc.from_estimate([1, 2], 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bc.fuse([]), "empty"),
        (lambda: bc.fuse([PAIR[0], None]), "must be a bayesconf or SciPy distribution"),
        (lambda: bc.fuse([stats.uniform(0, 1), stats.uniform(2, 1)]), "disjoint supports"),
        (lambda: bc.fuse([fusion.from_cdf(stats.uniform(a).cdf) for a in (0, 2)]), "disjoint"),
        (lambda: bc.fuse(PAIR, "stouffer"), "method must be one of"),
        (lambda: bc.fuse(PAIR, weights=[1, 1]), "method='normal' only"),
        (lambda: bc.fuse(PAIR, "normal", weights=[1]), "for 2 sources"),
        (lambda: bc.fuse(PAIR, "normal", weights=[1, -1]), "non-negative"),
        (lambda: bc.fuse(PAIR, "conditional"), "from_count"),
        (lambda: bc.fuse(PAIR, focus=lambda *psi: np.mean(psi)), "elementwise"),
        (lambda: bc.fuse(PAIR, focus=lambda a: a), "one array per source"),
        (lambda: bc.fuse(PAIR, focus=lambda a, b: np.log(a) + b), "undefined at values"),
        (lambda: fusion.random_effects(PAIR[:1]), "at least two"),
        (lambda: fusion.random_effects(bc.from_estimate([1, 1], 1), method="hksj"), "identical"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(bc.BayesconfError, match=words):
        call()
