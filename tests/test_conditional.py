"""Exact conditional distributions, against SciPy, enumeration and the reference cases."""

from itertools import combinations

import numpy as np
import pymc as pm
import pytest
from cases import checks, models
from cases.awkward import bimodal, separated, two_by_two
from judge import assert_matches, assert_probabilities
from scipy import stats

import bayesconf as bc

approx = pytest.approx


@pytest.mark.parametrize("case", ["paper_binomial", "paper_lidocaine"])
def test_default_is_exact(case):
    (check,) = checks(case, "exact_half_corrected", "exact_conditional")
    found = bc.confidence(check["focus"], model=getattr(models, case)())
    assert (found.method, found.mcse) == ("conditional", 0)
    assert "exactly" in found.diagnostics["reason"]
    assert_matches(found, check)


def test_each_lidocaine_study():
    for check in checks("paper_lidocaine", "exact_conditional_one_study"):
        model = models.paper_lidocaine(studies=[check["expected"]["study"] - 1])
        assert_matches(bc.confidence("gamma", model=model), check)


def test_zero_cells():
    with two_by_two():
        middle = bc.confidence("odds_ratio")
        fisher = bc.confidence("odds_ratio", method=bc.methods.Conditional(conservative=True))
    assert middle.estimate == 0
    assert middle.interval() == approx((0, 0.91932), abs=1e-5)
    assert fisher.interval() == approx((0, 1.27131), abs=1e-5)
    assert bc.confidence("odds_ratio", model=two_by_two((0, 0), (20, 22))).interval() == (0, np.inf)


@pytest.mark.parametrize("form", ["log-linear", "multinomial"])
def test_table_with_both_margins_as_nuisance(form):
    table = np.array([7, 2, 3, 9])
    with pm.Model():
        if form == "log-linear":
            b = pm.Flat("b", shape=4)
            design = np.array([[1, 1, 1, 1], [1, 1, 0, 0], [1, 0, 1, 0], [1, 0, 0, 0]])
            pm.Poisson("y", pm.math.exp(design @ b), observed=table)
            focus = pm.math.exp(b[3])
        else:
            p = pm.Dirichlet("p", np.ones(4))
            pm.Multinomial("y", 21, p, observed=table)
            focus = p[0] * p[3] / (p[1] * p[2])
        found = bc.confidence(focus)
    assert found.method == "conditional"
    for odds in (1.0, 10.0, 80.0):
        law = stats.nchypergeom_fisher(21, 9, 10, odds)
        assert found.cdf(odds) == approx(law.sf(7) + law.pmf(7) / 2, abs=1e-8)


def test_logistic_slope_by_enumeration_and_separation():
    found = bc.confidence("b", model=separated())
    sums = np.array([sum(x) for x in combinations([1, 2, 3, 4, 6, 7, 8, 9], 4)])
    weights = np.exp(0.4 * sums)
    assert found.cdf(0.4) == approx(weights[sums == 30].sum() / 2 / weights.sum())
    assert found.estimate == np.inf
    assert found.atoms == approx({np.inf: 0.5})


def test_poisson_trend_is_multinomial_given_the_total():
    y, x = np.array([1, 2, 5]), np.array([0, 0.5, 1.5])
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Flat("a") + pm.Flat("b") * x), observed=y)
        found = bc.confidence("b")
    tables = np.array([(i, j, 8 - i - j) for i in range(9) for j in range(9 - i)])
    chances = stats.multinomial.pmf(tables, 8, np.exp(0.7 * x) / np.exp(0.7 * x).sum())
    assert found.cdf(0.7) == approx(chances @ (np.sign(tables @ x - y @ x) + 1) / 2)


@pytest.mark.parametrize("count", [0, 3, 250_000])
def test_single_poisson_count(count):
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=pm.Data("count", [count]))
        found = bc.confidence("rate")
    rates = count + np.sqrt(count + 1) * np.array([0.1, 1, 3])
    assert found.method == "conditional"
    exact = stats.poisson.sf(count, rates) + stats.poisson.pmf(count, rates) / 2
    assert found.cdf(rates) == approx(exact, abs=1e-7)


def test_saddlepoint_is_labelled_and_other_foci_are_refused():
    with models.aircondit_gamma_shape():
        found = bc.confidence("shape", method="conditional")
        with pytest.raises(bc.NotApplicableError, match="canonical"):
            bc.confidence("mean", method="conditional")
    assert "saddlepoint" in found.method
    (check,) = checks("aircondit_gamma_shape", "exact_conditional")
    assert_probabilities(found, check, centre=0.005, tails=0.002)
    with pytest.raises(bc.NotApplicableError, match="canonical"):
        bc.confidence("mu", method="conditional", model=bimodal())
