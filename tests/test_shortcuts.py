"""The quick paths give the answers of the plain ones. The data are made up."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytest
from engine import loglik
from numpy.testing import assert_allclose
from pytensor.tensor.random import basic
from scipy import stats
from scipy.special import gammaln

import bayesconf as bc
from bayesconf.api.resolve import observed_sample
from bayesconf.bayes import common, proposal, propriety, stand_in, surrogate
from bayesconf.bayes.target import Target
from bayesconf.bridge.draws import QUICKER
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import batching, ends, kernels
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Sample

STUDY = {"replicates": 500, "random_seed": 1, "progressbar": False}


def test_common_points_give_students_t():
    def student(psi, data):
        return (psi - data["y"].mean(axis=-1)) / stats.sem(data["y"], axis=-1)

    with pm.Model():
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=np.arange(12.0))
        exact = bc.methods.Pivot(student, stats.t(11))
        study = bc.coverage("mu", priors=["reference"], methods=[exact], **STUDY)
    gaps = np.subtract(*study.pit.values[0])
    assert np.abs(gaps).max() < 0.025
    assert abs(gaps.mean()) < 0.002
    assert_allclose(*study.measures()["width"].values.ravel(), rtol=0.005)


def test_common_points_serve_a_model_without_sufficient_statistics(monkeypatch):
    with pm.Model() as model:
        law = pm.Weibull.dist(pm.HalfFlat("shape"), pm.HalfFlat("life"))
        pm.Censored("y", law, None, 1.2, observed=np.linspace(0.1, 1.6, 30).clip(max=1.2))
    options = {"model": model, "priors": ["jeffreys"], "methods": (), "widths": False} | STUDY
    shared = bc.coverage("shape", **options).pit.values
    monkeypatch.setattr(common, "_MOST_PARAMETERS", 0)
    gaps = shared - bc.coverage("shape", **options).pit.values
    assert (gaps != 0).mean() > 0.8
    assert np.abs(gaps).max() < 0.03
    assert abs(gaps.mean()) < 0.002


def counts(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=rows)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Flat("a") + pm.Flat("b") * x)
        pm.Poisson("y", mean, observed=rng.poisson(0.1, rows))
    return model


@pytest.mark.parametrize("rows", [300, 500], ids=["prior", "likelihood too"])
def test_a_polynomial_for_what_is_costly_changes_nothing(rows, monkeypatch):
    options = {"model": counts(rows), "prior": "jeffreys", "random_seed": 1}
    quick = bc.posterior("b", **options)

    def exactly(self, z, density):
        return surrogate._Weighed.of(self.target, z, density).weights

    monkeypatch.setattr(surrogate._Surrogate, "weigh", exactly)
    plain, levels = bc.posterior("b", **options), [0.025, 0.5, 0.975]
    assert 0 < np.abs(plain.cdf(quick.ppf(levels)) - levels).max() < quick.mcse + 2e-4


def test_a_polynomial_is_not_extrapolated():
    sample = observed_sample(GraphModel(counts(500), "b"), 1)
    target = Target.of(sample, bc.priors.Jeffreys().density(sample.problem))
    weigher, law = surrogate.Weigher(target), stats.multivariate_t(np.zeros(2), df=8, seed=0)
    z, cost = law.rvs(4096), weigher.cost
    weigher(z, law.logpdf(z))
    assert weigher.cost < cost / 2
    far = z[:200] * np.geomspace(0.1, 50, 200)[:, None]
    exact = target.loglik(far[None], sample.rows)[0] + target.prior(far)
    assert_allclose(weigher(far, law.logpdf(far)) + law.logpdf(far), exact, atol=1e-3)


def test_a_polynomial_bears_a_prior_that_fails_where_there_is_no_mass():
    sample = observed_sample(GraphModel(counts(500), "b"), 1)
    whole = bc.priors.Jeffreys().density(sample.problem)
    partial = replace(whole, at_rows=lambda z: np.where(z[:, 0] > 3.7, np.nan, whole(z)))
    weigher = surrogate.Weigher(Target(sample, partial))
    law = stats.multivariate_t(np.zeros(2), df=8, seed=0)
    for z in law.rvs((2, 4096)):
        assert not np.isnan(weigher(z, law.logpdf(z))).any()


def test_a_censored_normal_has_the_right_slope_at_its_limit():
    y = np.array([-1.3, -0.2, 0.0, 0.0, 0.0])
    with pm.Model() as model:
        pm.Censored("y", pm.Normal.dist(pm.Flat("mu"), 1), None, 0.0, observed=y)
    read = GraphModel(model, "mu")
    frame = Frame.at(read.space, np.zeros(1), np.ones(1))
    slope = kernels.gradients(read.loglik, frame, np.zeros((1, 1)), (y[None],))[1]
    assert_allclose(slope[0, 0], y.sum() + 3 * stats.norm.pdf(0) / 0.5)


@pytest.mark.parametrize("odds", [-800.0, -3.0, 0.0, 40.0])
def test_direct_formulas_keep_their_digits(odds):
    with pm.Model() as model:
        eta = pm.Flat("eta")
        pm.Binomial("k", 1000, logit_p=eta, observed=997)
        pm.Censored("y", pm.Normal.dist(eta, 1), None, 2.0, observed=2.0)
    chances = 997 * stats.logistic.logcdf(odds) + 3 * stats.logistic.logsf(odds)
    expected = np.log(1000 * 999 * 998 / 6) + chances + stats.norm.logsf(2 - odds)
    assert_allclose(loglik(GraphModel(model, None), {"eta": odds}), expected, rtol=1e-11)


@pytest.mark.parametrize("size", [1, 2, 3, 12])
def test_standard_points_follow_students_t(size):
    x, df = proposal.standard_points(1, 2**14, size, 0).values[0], proposal.degrees_of_freedom(size)
    for line in (np.eye(size)[0], np.eye(size)[-1], np.ones(size) / np.sqrt(size)):
        assert stats.kstest(x @ line, stats.t(df).cdf).statistic < 0.008
    assert stats.kstest((x**2).mean(axis=1), stats.f(size, df).cdf).statistic < 0.002


@pytest.mark.parametrize("focus", [lambda m: m["a"] / m["b"], lambda m: m["a"] / m["b"] ** 2])
def test_nuts_is_given_the_prior_that_importance_sampling_uses(focus):
    with pm.Model() as model:
        pm.Gamma("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=np.linspace(0.5, 3, 15))
    problem = Problem.from_data(GraphModel(model, focus, None, None, None))
    z = np.random.default_rng(0).normal(0, 3, (50, 2))
    for prior in (bc.priors.Jeffreys(), bc.priors.Reference()):
        density = prior.density(problem)
        assert_allclose(replace(density, at_rows=None)(z), density(z), atol=1e-8)


@pytest.mark.parametrize("prior", ["jeffreys", "reference"])
def test_few_points_are_worth_a_thousand_draws(prior):
    """The squared length of ten normal means, whose posteriors are mixtures of chi-squares."""
    k = np.arange(400)

    def exact(psi, data):
        mixing = stats.poisson.pmf(k, (data["y"] ** 2).sum(-1)[:, None] / 2)
        degrees = 10 + 2 * k
        if prior == "reference":
            mixing, degrees = mixing * np.exp(gammaln(k + 0.5) - gammaln(k + 5)), 1 + 2 * k
        return (mixing * stats.chi2.cdf(psi[:, None], degrees)).sum(-1) / mixing.sum(-1)

    with pm.Model():
        mu = pm.Flat("mu", shape=10)
        pm.Normal("y", mu, 1, observed=np.ones(10))
        options = {"truth": {"mu": np.full(10, 2.0)}, "widths": False} | STUDY
        known = bc.methods.Pivot(exact, stats.uniform())
        study = bc.coverage((mu**2).sum(), priors=[prior], methods=[known], **options)
    ours, true = study.pit.values[0]
    errors = (ours - true) / np.sqrt(np.maximum(true * (1 - true), 0.01) / 1000)
    assert np.sqrt(np.mean(errors**2)) < 1
    assert abs(errors.mean()) < 0.1


def test_a_stand_in_for_a_costly_prior_changes_nothing(monkeypatch):
    x = np.random.default_rng(0).normal(size=(150, 8))
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(x @ pm.Flat("b", shape=8)), observed=np.ones(150))
    options = {"model": model, "priors": ["jeffreys"], "methods": (), "widths": False} | STUDY
    options |= {"truth": {"b": np.full(8, 0.2)}, "replicates": 100}
    quick = bc.coverage("b[0]", **options).pit.values
    monkeypatch.setattr(stand_in, "_LEAST_COST", np.inf)
    gaps = quick - bc.coverage("b[0]", **options).pit.values
    assert 0 < np.abs(gaps).mean() < 0.001
    assert abs(gaps.mean()) < 0.0005


def test_ends_found_directly_are_those_of_the_search(monkeypatch):
    """A ratio, so that some sets are not intervals."""
    with pm.Model() as model:
        a, b, sigma = pm.Flat("a"), pm.Flat("b"), pm.HalfFlat("sigma")
        pm.Normal("y", a + b * np.arange(-4, 5), sigma, observed=np.arange(9.0) ** 2)
    truth = {"a": 1.0, "b": 0.45, "sigma": 1.0}
    options = {"model": model, "truth": truth, "priors": (), "methods": ["profile"]} | STUDY
    direct = bc.coverage(a / b, **options).data
    monkeypatch.setattr(ends, "_ITERATIONS", 0)
    searched = bc.coverage(a / b, **options).data
    for side in ("lower", "upper"):
        assert (direct[side] != searched[side]).mean() > 0.5
        assert_allclose(np.arctan(direct[side]), np.arctan(searched[side]), atol=2e-4)


SHARES = np.array([[0.2, 0.0, 0.8], [0.5, 0.25, 0.25]])


@pytest.mark.parametrize("size", [None, (500, 2)])
@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        (basic.categorical, [SHARES]),
        (basic.categorical, [SHARES[:1]]),
        (basic.multinomial, [np.array([3, 40]), SHARES]),
        (basic.dirichlet, [SHARES + 0.3]),
        (basic.dirichlet, [SHARES / 100 + 1e-3]),
    ],
)
def test_quicker_samplers_make_pytensors_draws(op, parameters, size):
    ours, theirs = (
        sampler(np.random.default_rng(0), *parameters, size)
        for sampler in (QUICKER[type(op)], op.rng_fn)
    )
    assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-12, strict=True)


def test_poisson_draws_by_inversion_are_scipys_quantiles():
    means = np.array([0.0, 0.01, 0.7, 3.0, 12.0, 30.0])
    counts = QUICKER[basic.PoissonRV](np.random.default_rng(0), means, (20_000, 6))
    assert np.array_equal(
        counts, stats.poisson.ppf(np.random.default_rng(0).random((20_000, 6)), means)
    )


@pytest.mark.parametrize(
    "declare",
    [
        lambda eta, s, y: pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=s**2, observed=y),
        lambda eta, s, y: pm.Gamma("y", s, s / pm.math.exp(eta), observed=y),
        lambda eta, s, y: pm.Normal("y", s * eta, pm.math.exp(eta[::-1]), observed=y),
        lambda eta, s, y: pm.Logistic("y", eta[:, None], s, observed=np.column_stack([y, 2 * y])),
    ],
)
def test_derivatives_through_the_predictors_are_the_plain_ones(declare):
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        eta = rng.normal(size=(9, 3)) @ pm.Flat("b", shape=3)
        declare(eta, pm.HalfFlat("s"), 1 + rng.poisson(2, 9))
    read, z = GraphModel(model, None), 0.3 * rng.normal(size=(2, 4))
    frame = Frame(read.space, np.zeros(4), np.eye(4) + np.diag([0.5, 0.2, 0], 1), np.arange(4))
    data = (np.stack([read.data[0], read.data[0] + 1]),)
    quick = kernels.separable_derivatives(read.separable, frame, z, data, cost=9)
    for found, plain in zip(quick, kernels.derivatives(read.loglik, frame, z, data), strict=True):
        assert_allclose(found, plain, rtol=1e-10, atol=1e-12)


def test_only_an_edge_that_every_likelihood_reaches_goes_unchecked():
    """With the prior 1 / rate, a count of zero has no posterior, though other counts do."""
    with pm.Model():
        pm.Poisson("y", pm.HalfFlat("rate"), observed=3)
        prior = bc.priors.Custom(lambda p: -jnp.log(p["rate"]))
        study = bc.coverage("rate", priors=[prior], methods=(), **STUDY)
    improper = study.data["status"].values.ravel() == bc.Status.IMPROPER
    assert_allclose(improper.mean(), np.exp(-3), atol=0.025)


def test_only_bulk_work_compiles_a_second_batch_size():
    traces = []

    def double(x):
        traces.append(x)
        return 2 * x

    for is_bulk in (False, True):
        for count in (0, 1, 129, 5000):
            x = np.arange(count, dtype=float)
            with batching.in_bulk(is_bulk):
                assert_allclose(batching.map_rows(double, (), (x,), cost=1), 2 * x)
        assert len(traces) == 1 + is_bulk


def test_tails_followed_together_give_the_verdicts_of_each_alone(monkeypatch):
    """With flat priors on both, a normal sample needs three observations."""
    for count in (2, 3):
        with pm.Model() as model:
            pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=np.arange(1.0 * count))
        problem = Problem.from_data(GraphModel(model, "mu"))
        data = (np.random.default_rng(0).normal(size=(6, count)),)
        sample = Sample(problem, data, np.arange(6), is_study=True)
        target = Target.of(sample, bc.priors.Flat().density(problem))
        for together in (1, 64):
            monkeypatch.setattr(propriety, "_TOGETHER", together)
            leaks = propriety.escapes(target, sample.rows, target.modes(sample.rows)[0])
            assert (leaks.any(axis=1) == (count == 2)).all()


def test_few_knots_follow_the_flanks_of_narrow_modes():
    y, grid = np.array([-30, -29.9, 30, 30.2]), np.linspace(-40, 40, 40001)
    with pm.Model():
        pm.Cauchy("y", pm.Flat("mu"), 0.1, observed=y)
        found = bc.posterior("mu", prior="flat", random_seed=2)
    mass = stats.cauchy.pdf(y, grid[:, None], 0.1).prod(axis=1)
    assert_allclose(found.cdf(grid), (mass.cumsum() - mass / 2) / mass.sum(), atol=0.002)
