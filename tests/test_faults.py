"""Made-up inputs on which other tools go wrong. Intervals are 95%."""

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from cases.awkward import (
    bimodal,
    homogeneous,
    meta,
    ratio,
    separated,
    two_by_two,
    underdispersed,
    uniform,
)
from numpy.testing import assert_allclose
from scipy import special

import bayesconf as bc

approx = pytest.approx


def test_separation():
    with separated():
        profile = bc.confidence("b", method="profile")
        assert profile.estimate == np.inf
        assert profile.interval() == approx((0.58761, np.inf), abs=1e-5)
        with pytest.raises(bc.NotApplicableError, match="infinity"):
            bc.confidence("b", method="rstar")
        with pytest.raises(bc.ImproperPosteriorError, match="'b' goes to inf"):
            bc.posterior("b", prior="flat")
        jeffreys = bc.posterior("b", prior="jeffreys", random_seed=1)
    assert jeffreys.cdf([0.428, 2.037, 7.51]) == approx([0.025, 0.5, 0.975], abs=0.002)


def test_estimate_on_the_boundary():
    with homogeneous():
        profile = bc.confidence("tau", method="profile")
        with pytest.raises(bc.NotApplicableError, match="boundary"):
            bc.confidence("tau", method="rstar")
    assert profile.estimate == 0
    assert profile.interval() == approx((0, 0.20091), abs=1e-5)
    assert profile.atoms == approx({0.0: 0.5})


@pytest.mark.parametrize("start", [-3.0, 3.0])
def test_several_modes(start):
    profile = bc.confidence("mu", method="profile", model=bimodal(start))
    assert profile.estimate == approx(3.32898, abs=1e-5)
    pieces = [(-4.46624, -2.20042), (2.01757, 4.28930)]
    assert np.array(profile.region()) == approx(np.array(pieces), abs=1e-5)
    with pytest.raises(bc.UndefinedError, match="region"):
        profile.interval()


def test_flat_profile_with_an_infinite_limit():
    with underdispersed():
        profile = bc.confidence("alpha", method="profile")
        with pytest.raises(bc.ImproperPosteriorError, match="'alpha' goes to inf"):
            bc.posterior("alpha", prior="flat")
    assert profile.estimate == np.inf
    assert profile.interval() == approx((5.56975, np.inf), abs=1e-4)


def test_badly_scaled_covariate():
    with pm.Model():
        rate = pm.math.exp(pm.Flat("a") + pm.Flat("b") * (1.7e9 + 86400 * np.arange(6)))
        pm.Poisson("y", rate, observed=[4, 7, 6, 11, 13, 19])
        both = bc.compare("b", priors=["jeffreys"], methods=["profile"], random_seed=1)
    assert both["profile"].estimate == approx(3.41078e-6, rel=1e-5)
    assert both["profile"].interval() == approx((1.60136e-6, 5.31926e-6), rel=1e-5)
    assert both["jeffreys"].median() == approx(3.41078e-6, rel=0.03)


def test_not_identifiable():
    with pm.Model():
        total = pm.Deterministic("total", pm.Flat("a") + pm.Flat("b"))
        pm.Normal("y", total, 1, observed=[2.1, 2.9, 3.4, 2.6])
        with pytest.raises(bc.NotIdentifiedError, match="'a' and 'b'"):
            bc.confidence("a")
        for prior in ("flat", "jeffreys"):
            with pytest.raises(bc.NotApplicableError, match="'a' and 'b'"):
                bc.posterior("total", prior=prior)
        for method in ("profile", "rstar"):
            found = bc.confidence("total", method=method)
            assert found.interval() == approx((1.77002, 3.72998), abs=1e-5)


def test_improper_posterior_and_its_heavy_tailed_neighbour():
    with pytest.raises(bc.ImproperPosteriorError, match="'tau' goes to inf"):
        bc.posterior("tau", prior="flat", model=meta([0.2, 0.9], [0.2, 0.3]))
    three = meta([0.2, 0.9, 0.4], [0.2, 0.3, 0.25])
    found = bc.posterior("tau", prior="flat", model=three, random_seed=1)
    assert found.cdf([0.03040, 0.5708, 13.503]) == approx([0.025, 0.5, 0.975], abs=0.002)


def test_zero_cell():
    profile = bc.confidence("odds_ratio", method="profile", model=two_by_two())
    assert profile.estimate == 0
    assert profile.interval() == approx((0, 0.46374), abs=1e-5)


def test_support_that_depends_on_the_parameter():
    with uniform():
        for method in ("wald", "profile", "rstar"):
            with pytest.raises(bc.NotApplicableError, match="support of 'y'"):
                bc.confidence("theta", method=method)
        with pytest.raises(bc.NotApplicableError, match="support of 'y'"):
            bc.posterior("theta", prior="jeffreys")
        prior = bc.priors.Custom(lambda p: -jnp.log(p["theta"]), name="1/theta")
        found = bc.posterior("theta", prior=prior, random_seed=1)
    assert found.cdf([3.61828, 4.13531, 7.52860]) == approx([0.025, 0.5, 0.975], abs=0.002)


def test_unbounded_likelihood():
    def logp(y, shape, scale, threshold):
        x = (y - threshold) / scale
        inside = pm.math.log(shape / scale) + (shape - 1) * pm.math.log(x) - x**shape
        return pm.math.switch(y > threshold, inside, -np.inf)

    with pm.Model():
        parameters = pm.HalfFlat("shape"), pm.HalfFlat("scale"), pm.Flat("threshold")
        pm.CustomDist("y", *parameters, logp=logp, observed=[3.1, 3.4, 4.0, 5.2, 7.9, 12.5])
        for method in ("auto", "profile"):
            with pytest.raises(bc.NotApplicableError, match="no maximum"):
                bc.confidence("shape", method=method)


def test_set_that_is_not_an_interval():
    profile = bc.confidence("ratio", method="profile", model=ratio())
    assert profile.estimate == approx(8)
    pieces = [(-np.inf, -2.47925), (1.36550, np.inf)]
    assert np.array(profile.region()) == approx(np.array(pieces), abs=1e-5)
    assert profile.region(0.99999) == [(-np.inf, np.inf)]
    with pytest.raises(bc.UndefinedError, match="curve"):
        profile.cdf(1)


def test_potential_that_carries_data():
    with pm.Model():
        rate = pm.HalfFlat("rate")
        pm.Exponential("y", rate, observed=[1.2, 0.7, 2.5])
        pm.Potential("survivors", -8 * rate)
        with pytest.raises(bc.InputError, match="survivors"):
            bc.confidence("rate", method="profile")
        roles = {"potentials": {"survivors": "likelihood"}}
        profile = bc.confidence("rate", method="profile", **roles)
        assert profile.estimate == approx(0.241935, abs=1e-6)
        assert profile.interval() == approx((0.060167, 0.627362), abs=1e-6)
        ignored = bc.confidence("rate", method="profile", potentials={"survivors": "prior"})
        assert ignored.estimate == approx(0.681818, abs=1e-6)
        for call in (bc.posterior, bc.coverage):
            with pytest.raises(bc.NotApplicableError, match="survivors"):
                call("rate", **roles)


def test_hidden_transform_and_fresh_data():
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("mean"), observed=pm.Data("counts", [1, 2, 3, 4]))
        assert bc.confidence("mean", method="profile").estimate == approx(2.5)
        pm.set_data({"counts": [14, 18, 16, 16]})
        both = bc.compare("mean", methods=["wald", "profile"], random_seed=1)
    assert both["wald"].diagnostics["se"] == approx(2)
    assert both["profile"].interval() == approx((12.39344, 20.24638), abs=1e-5)
    assert both["jeffreys"].cdf([12.43165, 20.29140]) == approx([0.025, 0.975], abs=0.001)
    assert both["flat"].cdf([12.54141, 20.43164]) == approx([0.025, 0.975], abs=0.001)


@pytest.mark.parametrize("count", [8, 110])
def test_a_tail_that_turns_only_far_out_is_improper(count):
    """As the shape goes to 1 / count, the Weibull likelihood falls only as 1 / scale."""
    with pm.Model():
        y = np.random.default_rng(0).weibull(1.5, count)
        pm.Weibull("y", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=y)
        with pytest.raises(bc.ImproperPosteriorError, match="'scale' goes to inf"):
            bc.posterior("shape", prior="flat")


def test_a_tail_that_falls_as_a_power_of_a_logarithm_is_proper():
    """That of a gamma rate near zero. The shape's posterior has a density in closed form."""
    y = np.array([3.0, 5, 7, 18, 43, 85])
    with pm.Model():
        pm.Gamma("y", pm.HalfFlat("shape"), pm.HalfFlat("rate"), observed=y)
        found = bc.posterior("shape", prior="jeffreys", random_seed=1)
    a = np.linspace(1e-4, 8, 80_000)
    logs = a * np.log(y / y.sum()).sum() + special.gammaln(6 * a) - 6 * special.gammaln(a)
    density = np.exp(logs) * np.sqrt(a * special.polygamma(1, a) - 1)
    assert_allclose(found.cdf(0.7), density[a < 0.7].sum() / density.sum(), atol=0.002)


def test_a_curved_ridge_is_improper_wherever_the_search_for_a_mode_stalls():
    """As both parameters of a saturating curve grow, it tends to a line that fits the data."""
    dose = np.linspace(0.5, 5, 12)
    observed = dose / (1 + dose) + np.sin(5 * dose) / 10
    with pm.Model():
        mean = pm.Flat("top") * dose / (pm.HalfFlat("half") + dose)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=observed)
        study = bc.coverage(
            "half",
            truth={"top": 2, "half": 1, "sigma": 0.5},
            priors=["flat"],
            methods=[],
            replicates=40,
            widths=False,
            random_seed=1,
        )
    assert (study.data["status"] == bc.Status.IMPROPER).all()
