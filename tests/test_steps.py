import numpy as np
import pytest
from scipy import stats

import bayesconf as bc
from bayesconf.results.steps import StepDistribution, StepPosterior, Steps

LABELS = {"focus": "k", "name": "steps", "method": "steps"}


def test_a_discrete_posterior_matches_scipy():
    law, points = stats.binom(12, 0.3), np.arange(13)
    steps = Steps.from_masses(points[::-1], 7 * law.pmf(points[::-1]))
    found = StepPosterior(steps, mode=lambda: {"k": 3}, joint=None, **LABELS)
    x, q = np.arange(-1, 14, 0.5), np.linspace(0.001, 0.999, 50)
    assert found.cdf(x) == pytest.approx(law.cdf(x))
    assert found.pmf(x) == pytest.approx(law.pmf(x))
    assert found.pvalue(x, "less") == pytest.approx(law.sf(x) + law.pmf(x))
    assert found.ppf(q) == pytest.approx(law.ppf(q))
    assert [found.interval(level) for level in q] == [law.interval(level) for level in q]
    assert found.atoms == pytest.approx(dict(zip(points, law.pmf(points), strict=True)))
    assert (found.mode(), found.support(), found.ppf(0)) == ({"k": 3}, (0, 12), 0)


def test_a_curve_on_a_discrete_support_has_sets_with_gaps():
    steps = Steps.from_curve([1, 2, 3, 4, 5, 6], [0.99, 0.0, 0.6, 0.97, 0.9, 1.0])
    found = StepDistribution(steps, **LABELS)
    assert found.estimate == 2
    assert found.region(0.5) == [(2, 2)]
    assert found.region(0.9) == [(2, 3), (5, 5)]
    assert found.interval(0.98) == (2, 5)
    assert found.curve([3, 3.5, 9]) == pytest.approx([0.6, 1, 1])
    with pytest.raises(bc.UndefinedError, match="need not be connected"):
        found.cdf(3)
    with pytest.raises(bc.UndefinedError, match="not an interval"):
        found.interval(0.95)


@pytest.mark.parametrize("function", [np.log, np.negative])
def test_a_transformed_quantile_curve_is_that_of_the_transformed_sample(function):
    y = np.random.default_rng(0).gamma(2, size=30).round(1) + 0.1
    found = bc.quantile_curve(y, 0.25).transform(function)
    expected = bc.quantile_curve(function(y), 0.25 if function is np.log else 0.75)
    x = function(np.arange(1, 100) / 20)
    assert found.region(0.9) == expected.region(0.9)
    assert found.estimate == expected.estimate
    assert found.cdf(x) == pytest.approx(expected.cdf(x))
    assert found.pvalue(x, "less") == pytest.approx(expected.pvalue(x, "less"))
    with pytest.raises(bc.UndefinedError, match="strictly monotone"):
        found.transform(np.cos)
