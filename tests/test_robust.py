"""The sandwich and BHHJ methods, against statsmodels and direct minimisation in SciPy."""

import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from cases import checks, models
from judge import assert_matches
from scipy import integrate, optimize, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel
from bayesconf.bridge.observations import Observations
from bayesconf.bridge.powers import log_power_integral
from bayesconf.likelihood import kernels
from bayesconf.methods import BHHJ, Sandwich

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(120), RNG.normal(size=120)])
GROUP = np.repeat(np.arange(30), 4)
COUNTS = RNG.poisson(np.exp(X @ [1, 0.4] + 0.6 * RNG.normal(size=30)[GROUP]))


def poisson(y=COUNTS):
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(X @ pm.Flat("b", shape=2)), observed=y)
    return model


def normal(y):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=y)
    return model


@pytest.mark.parametrize(
    ("kind", "method"), [("profile_sandwich", "sandwich"), ("bhhj", BHHJ(0.105))]
)
def test_paper_animals(kind, method):
    (check,) = checks("paper_animals", kind)
    found = bc.confidence("rho", method=method, model=models.paper_animals())
    assert_matches(found, check)
    assert found.diagnostics["k"] == pytest.approx(check["expected"]["k"], abs=1e-4)


@pytest.mark.parametrize("clusters", [None, [f"g{g}" for g in GROUP]])
def test_the_factor_is_statsmodels_ratio_of_variances(clusters):
    glm = sm.GLM(COUNTS, X, sm.families.Poisson())
    options = {"cov_type": "cluster", "cov_kwds": {"groups": GROUP, "use_correction": False}}
    robust = glm.fit(**(options if clusters else {"cov_type": "HC0"}))
    k = (robust.bse[1] / glm.fit().bse[1]) ** 2
    methods = [Sandwich(clusters), Sandwich(clusters, True, name="t"), "profile"]
    both = bc.compare("b[1]", priors=(), methods=methods, model=poisson())
    root, count = both["profile"].score(0.2) / np.sqrt(k), 30 if clusters else 120
    assert both["sandwich"].score(0.2) == pytest.approx(root, rel=1e-5)
    expected = stats.t.cdf(root * np.sqrt(1 - 1 / count), count - 1)
    assert both["t"].cdf(0.2) == pytest.approx(expected, rel=1e-4)


def test_rows_of_a_table_and_of_a_shared_dim_are_the_observations():
    y = np.random.default_rng(1).multivariate_normal([0, 1], [[1, 0.8], [0.8, 1]], 25)
    paired = np.diff(y).std() ** 2 / 2
    with pm.Model(coords={"subject": range(25)}):
        mu = pm.Flat("mu", shape=2)
        for i in range(2):
            pm.Normal(f"y{i}", mu[i], 1, observed=y[:, i], dims="subject")
        apart = bc.confidence(mu[1] - mu[0], method="sandwich")
    with pm.Model():
        mu = pm.Flat("mu", shape=2)
        pm.Normal("y", mu, 1, observed=y)
        table = bc.confidence(mu[1] - mu[0], method="sandwich")
    assert [apart.diagnostics["k"], table.diagnostics["k"]] == pytest.approx([paired] * 2)


def test_censored_data():
    time, is_event = np.exp(X[:, 1]), COUNTS > 1
    with pm.Model():
        law = pm.Exponential.dist(pm.HalfFlat("rate"))
        pm.Censored("y", law, None, np.where(is_event, np.inf, time), observed=time)
        both = bc.compare("rate", priors=(), methods=["sandwich", BHHJ(), "fiducial"])
    scores = is_event - time * is_event.sum() / time.sum()
    assert both["sandwich"].diagnostics["k"] == pytest.approx(scores @ scores / is_event.sum())
    assert list(both.refused) == ["bhhj", "fiducial"]


def test_dependent_data_are_refused():
    with pm.Model():
        pm.AR("y", pm.Flat("rho", shape=1), 1, init_dist=pm.Flat.dist(), observed=X[:, 1])
        both = bc.compare("rho", priors=(), methods=["sandwich", BHHJ(), "fiducial"])
    assert ["'y' is a time series" in reason for reason in both.refused.values()] == [True] * 3


def test_bhhj_of_a_poisson_regression_matches_direct_minimisation():
    y, a, support = np.where(np.arange(120) < 5, 60, COUNTS), 0.5, np.arange(200)[:, None]

    def each(b):
        law = stats.poisson(np.exp(X @ b))
        return (law.pmf(support) ** (1 + a)).sum(0) - (1 + 1 / a) * law.pmf(y) ** a

    best = optimize.minimize(lambda b: each(b).sum(), [1, 0.4], tol=1e-10)
    held = optimize.minimize_scalar(lambda b0: each([b0, 0.2]).sum(), (0.5, 1))
    scores = sm.tools.numdiff.approx_fprime(best.x, each, centered=True)
    inverse = np.linalg.inv(sm.tools.numdiff.approx_hess(best.x, lambda b: each(b).sum()))
    k = (inverse @ scores.T @ scores @ inverse)[1, 1] / inverse[1, 1]
    found = bc.confidence("b[1]", method=BHHJ(a), model=poisson(y))
    assert found.estimate == pytest.approx(best.x[1], abs=1e-5)
    assert found.score(0.2) ** 2 == pytest.approx(2 * (held.fun - best.fun) / k, rel=1e-4)


def test_bhhj_ignores_outliers_and_units():
    clean = np.random.default_rng(2).normal(10, 1, 40)
    y = np.append(clean, [60, 75, 1e4])
    small, large = (bc.confidence("mu", method=BHHJ(0.5), model=normal(y * c)) for c in (1e-6, 1e6))
    assert np.array(small.interval()) * 1e12 == pytest.approx(large.interval(), rel=1e-6)
    assert large.estimate / 1e6 == pytest.approx(clean.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("make", "law"),
    [
        (lambda s: pm.Gamma("y", 3, s, observed=[1.0]), stats.gamma(3, scale=0.5)),
        (lambda s: pm.StudentT("y", 4, sigma=s, observed=[1.0]), stats.t(4, scale=2)),
        (
            lambda s: pm.MvStudentT("y", 4, mu=[0], scale=s**2 * np.eye(1), observed=[[1.0]]),
            stats.t(4, scale=2),
        ),
        (
            lambda s: pm.Dirichlet("y", s * np.array([1, 2]), observed=[[0.3, 0.7]]),
            stats.beta(2, 4),
        ),
        (lambda s: pm.Bernoulli("y", s / 10, observed=[1]), stats.bernoulli(0.2)),
        (lambda s: pm.NegativeBinomial("y", n=s, p=0.01, observed=[1]), stats.nbinom(2, 0.01)),
    ],
)
def test_integrals_of_a_power(make, law):
    with pm.Model() as model:
        make(pm.HalfFlat("s"))
    observations = Observations(GraphModel(model, "s"), "")
    function = log_power_integral(observations, observations.terms[0])[0]
    data = tuple(x[None] for x in observations.model.data)
    found = np.exp(kernels.apply(function, (np.array([2.0]),), data, np.array([0.3]))).item()
    if hasattr(law, "pmf"):
        expected = (law.pmf(np.arange(5000)) ** 1.3).sum()
    else:
        expected = integrate.quad(lambda y: law.pdf(y) ** 1.3, *law.support())[0]
    assert found == pytest.approx(expected, rel=1e-6)


def test_robust_curves_hold_under_overdispersion_where_the_profile_does_not():
    mean = np.exp(X @ [1.5, 0.3])
    study = bc.coverage(
        "b[1]",
        model=poisson(),
        generator=lambda rng: rng.negative_binomial(3, 3 / (3 + mean)),
        true_focus=0.3,
        priors=(),
        methods=["profile", "sandwich"],
        replicates=1000,
        random_seed=1,
    )
    profile, sandwich = study.summary()["coverage"]
    assert profile < 0.8
    assert sandwich == pytest.approx(0.94, abs=0.025)


def test_bhhj_holds_under_contamination():
    study = bc.coverage(
        "mu",
        model=normal(np.arange(43.0)),
        generator=lambda rng: rng.normal(size=43) + 8 * (rng.random(43) < 0.12),
        true_focus=0.0,
        priors=(),
        methods=["profile", BHHJ(0.5)],
        replicates=500,
        random_seed=1,
    )
    summary = study.summary()
    assert list(summary["failed"]) == [0, 0]
    assert summary["coverage"][0] < 0.5
    assert summary["coverage"][1] == pytest.approx(0.94, abs=0.03)


def test_a_saturated_model_is_refused_and_a_lone_observation_flagged():
    with pm.Model():
        pm.Binomial("y", 20, pm.Uniform("p"), observed=7)
        with pytest.raises(bc.NotApplicableError, match="one by one"):
            bc.confidence("p", method="sandwich")
    with pm.Model():
        mu = pm.Flat("mu", shape=2)
        pm.Normal("y", mu[(np.arange(120) == 0) * 1], 1, observed=X[:, 1])
        with pytest.warns(bc.BayesconfWarning, match="group has only one"):
            bc.confidence(mu[1] - mu[0], method="sandwich")


@pytest.mark.parametrize(
    ("method", "words"),
    [
        (lambda: Sandwich(GROUP[1:]), "shape"),
        (lambda: Sandwich(np.zeros(120)), "only one label"),
        (lambda: Sandwich(np.where(GROUP, GROUP, np.nan)), "missing label"),
        (lambda: Sandwich({"z": GROUP}), "'y'"),
        (lambda: BHHJ(-1), "from 0 to 5"),
        (lambda: BHHJ("0.1"), "from 0 to 5"),
    ],
)
def test_bad_input(method, words):
    with pytest.raises(bc.InputError, match=words):
        bc.confidence("b[1]", method=method(), model=poisson())
