"""The asymptotic methods and the posteriors, against values computed in R and SciPy."""

import pytest
from cases import CASES, checks, models
from judge import assert_matches, assert_probabilities
from numpy.testing import assert_allclose

import bayesconf as bc

pytestmark = pytest.mark.filterwarnings("ignore:The support of 'y' depends on the parameters")
MIXED = ("dyestuff_lmm", "cbpp_glmm")


def each(*methods):
    return [
        pytest.param(case, check, id=f"{case}-{check['focus']}-{check['method']}")
        for case in CASES
        if case not in MIXED
        for check in checks(case, *methods)
    ]


@pytest.mark.parametrize(("case", "check"), each("wald", "profile", "rstar"))
def test_asymptotic_methods(case, check):
    found = bc.confidence(check["focus"], method=check["method"], model=getattr(models, case)())
    assert_matches(found, check)
    assert (found.method, found.mcse) == (check["method"], 0)
    assert_allclose(found.diagnostics["loglik"], CASES[case]["loglik"], atol=1e-6)


@pytest.mark.parametrize(("case", "check"), each("flat_posterior", "jeffreys_posterior"))
def test_posteriors(case, check):
    prior, model = check["method"].removesuffix("_posterior"), getattr(models, case)()
    found = bc.posterior(check["focus"], prior=prior, model=model, random_seed=1)
    assert 0 < found.mcse <= 5e-4
    assert_probabilities(found, check)


@pytest.mark.parametrize(("case", "check"), each("jeffreys_mode"))
def test_jeffreys_mode_is_firths_estimate(case, check):
    model = getattr(models, case)()
    mode = bc.posterior(check["focus"], prior="jeffreys", model=model, random_seed=1).mode()
    assert mode == pytest.approx(check["expected"]["all"], abs=check["tolerance"]["value"])
