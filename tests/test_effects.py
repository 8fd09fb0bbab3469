"""Random effects, against lme4 and against marginal likelihoods written out. Data are made up."""

import jax
import numpy as np
import pymc as pm
import pytest
from cases import CASES, checks, models
from engine import information, loglik, simulate
from jax.tree_util import Partial
from judge import assert_matches
from numpy.testing import assert_allclose
from scipy import integrate, sparse, stats

import bayesconf as bc
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood.sparsity import sparsity

RNG = np.random.default_rng(0)
GROUP, ITEM = np.repeat(np.arange(8), [3, 4, 5, 4, 2, 4, 5, 3]), np.arange(30) % 3
X = RNG.normal(size=30)
Y = 1 + X / 2 + RNG.normal(size=8)[GROUP] + RNG.normal(size=30)
SAME_GROUP, SAME_ITEM = GROUP[:, None] == GROUP, ITEM[:, None] == ITEM


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("case", ["dyestuff_lmm", "cbpp_glmm"])
def test_reference_cases(case, centred):
    model = getattr(models, case)(centred=centred)
    for check in checks(case, "profile"):
        found = bc.confidence(check["focus"], method="profile", model=model)
        assert_matches(found, check)
    assert_allclose(found.diagnostics["loglik"], CASES[case]["loglik"], atol=1e-6)
    how = "exactly" if case == "dyestuff_lmm" else "Gauss-Hermite"
    assert how in found.diagnostics["notes"][0]


def test_effects_can_be_fixed_but_are_no_focus_otherwise():
    model = models.cbpp_glmm(centred=False)
    with pytest.raises(bc.NotIdentifiedError, match="random effect"):
        bc.confidence("z[0]", model=model)
    assert GraphModel(model, "b4", random=()).space.size == 20


def crossed():
    u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=8)
    w = pm.HalfFlat("omega") * pm.Normal("w", shape=3)
    pm.Normal("y", u[GROUP] + w[ITEM], pm.HalfFlat("sigma"), observed=Y)
    point = {"mu": 0.7, "tau": 1.3, "omega": 0.6, "sigma": 0.9}

    def moments(mu, tau, omega, sigma):
        return mu + 0 * X, tau**2 * SAME_GROUP + omega**2 * SAME_ITEM + sigma**2 * np.eye(30)

    return point, moments


def slopes():
    mu = pm.Flat("mu")
    factor = pm.LKJCholeskyCov("chol", n=2, eta=1, sd_dist=pm.HalfNormal.dist(1))[0]
    u = pm.MvNormal("u", np.zeros(2), chol=factor, shape=(8, 2))
    pm.Normal("y", mu + u[GROUP, 0] + u[GROUP, 1] * X, pm.HalfFlat("sigma"), observed=Y)

    def moments(mu, a, b, c, sigma):
        z = np.column_stack([a + b * X, c * X])
        return mu + 0 * X, z @ z.T * SAME_GROUP + sigma**2 * np.eye(30)

    return {"mu": 0.7, "chol": [1.2, -0.4, 0.5], "sigma": 0.9}, moments


def process():
    kernel = pm.HalfFlat("eta") ** 2 * pm.gp.cov.Matern32(1, pm.HalfFlat("ell"))
    f = pm.gp.Latent(cov_func=kernel).prior("f", X[:, None])
    pm.Normal("y", f, pm.HalfFlat("sigma"), observed=Y)

    def moments(eta, ell, sigma):
        r = np.sqrt(3) * np.abs(X[:, None] - X) / ell
        return 0 * X, eta**2 * (1 + r) * np.exp(-r) + (sigma**2 + 1e-6) * np.eye(30)

    return {"eta": 1.1, "ell": 0.8, "sigma": 0.9}, moments


@pytest.mark.parametrize("declare", [crossed, slopes, process])
def test_linear_mixed_models_are_exact(declare):
    with pm.Model() as model:
        point, moments = declare()
    read, flat = GraphModel(model, None), np.hstack(list(point.values()))
    mean, covariance = moments(*flat)
    assert_allclose(loglik(read, point), stats.multivariate_normal(mean, covariance).logpdf(Y))

    steps = [
        zip(moments(*flat + h), moments(*flat - h), strict=True) for h in 1e-6 * np.eye(len(flat))
    ]
    shifts, bends = map(
        np.array, zip(*[[(a - b) / 2e-6 for a, b in x] for x in steps], strict=True)
    )
    inverse = np.linalg.inv(covariance)
    expected = (
        shifts @ inverse @ shifts.T + np.einsum("aij,bji->ab", inverse @ bends, inverse @ bends) / 2
    )
    assert_allclose(information(read, point), expected, rtol=1e-5, atol=1e-7)

    draws = simulate(read, point, 20_000)[0]
    assert np.abs(np.cov(draws.T) - covariance).max() < 0.05 * covariance.max()


def test_one_way_reference_prior_and_exact_interval():
    """With balanced groups the mean's exact interval is Student's, from the group means."""
    model = models.dyestuff_lmm()
    prior = bc.prior("reference", focus="icc", model=model)
    points = [(20.0, 50.0), (90.0, 10.0), (3.0, 70.0), (400.0, 300.0)]
    gaps = [
        prior.logpdf({"mu": 1500, "sd_group": t, "sigma": s}) - np.log(t / s / (s**2 + 5 * t**2))
        for t, s in points
    ]
    assert np.ptp(gaps) < 1e-4


def test_effects_that_are_not_normal():
    """Gamma effects on a Poisson mean give the negative binomial."""
    counts = np.array([0, 3, 12, 1, 5, 7, 0, 2])
    with pm.Model() as model:
        shape = pm.HalfFlat("shape")
        pm.Poisson(
            "y", pm.Gamma("rate", shape, shape / pm.HalfFlat("mean"), shape=8), observed=counts
        )
    read, point, law = GraphModel(model, None), {"shape": 2.0, "mean": 4.0}, stats.nbinom(2, 1 / 3)
    assert_allclose(loglik(read, point), law.logpmf(counts).sum(), atol=1e-4)
    assert_allclose(simulate(read, point, 20_000)[0].var(), law.var(), rtol=0.03)


def test_crossed_binary_effects_use_laplace():
    with pm.Model() as model:
        u, w = (
            pm.Normal(name, 0, pm.HalfFlat(f"sd_{name}"), shape=k)
            for name, k in (("u", 8), ("w", 3))
        )
        pm.Bernoulli("y", logit_p=pm.Flat("a") + u[GROUP] + w[ITEM], observed=Y > 1)
    read = GraphModel(model, None)
    assert (read.effects.layout.width, read.effects.layout.border) == (1, 3)
    assert "Laplace's approximation" in read.notes[0]
    z, v = np.column_stack([1.2 * np.eye(8)[GROUP], 0.5 * np.eye(3)[ITEM]]), np.zeros(11)
    for _ in range(20):
        p = stats.logistic.cdf(0.3 + z @ v)
        hessian = np.eye(11) + z.T * (p * (1 - p)) @ z
        v = v + np.linalg.solve(hessian, z.T @ ((Y > 1) - p) - v)
    expected = stats.bernoulli(p).logpmf(Y > 1).sum() - (v @ v + np.linalg.slogdet(hessian)[1]) / 2
    assert_allclose(loglik(read, {"sd_u": 1.2, "sd_w": 0.5, "a": 0.3}), expected)


def test_simulated_jeffreys_prior_of_a_binomial_mixture():
    """Each group is one binomial count, so the information is a short sum of integrals."""
    counts = np.array([1, 9, 4, 6, 2, 10, 7, 3, 5, 8, 0, 6])
    with pm.Model() as model:
        u = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=12)
        pm.Binomial("y", 10, logit_p=u, observed=counts)
    prior = bc.prior("jeffreys", focus="tau", model=model)
    assert "simulated" in prior.diagnostics["derivation"]
    v = np.linspace(-9, 9, 721)

    def chances(mu, tau):
        each = stats.binom(10, stats.logistic.cdf(mu + tau * v)).pmf(np.arange(11)[:, None])
        return integrate.trapezoid(each * stats.norm.pdf(v), v)

    def exact(point):
        slopes = np.array([chances(*point + h) - chances(*point - h) for h in 1e-5 * np.eye(2)])
        return np.linalg.slogdet(slopes / chances(*point) @ slopes.T)[1] / 2

    points = np.array([[0, 1.3], [0.8, 1.3], [-0.9, 2.0], [0.2, 0.6], [0.3, 2.8]])
    gaps = [prior.logpdf({"mu": x[0], "tau": x[1]}) - exact(x) for x in points]
    assert np.ptp(gaps) < 0.06


def test_a_study_redraws_the_effects():
    truth = {"mu": 1500, "sd_group": 60, "sigma": 50}
    study = bc.coverage(
        "mu",
        model=models.dyestuff_lmm(),
        truth=truth,
        priors=(),
        methods=["profile"],
        widths=False,
        random_seed=1,
    )
    # The deviance is 6 log(1 + t^2 / 5), unless the variance is estimated at zero.
    expected = 2 * stats.t(5).cdf(np.sqrt(5 * np.expm1(3.841459 / 6))) - 1
    assert abs(study.summary()["coverage"].iloc[0] - expected) < 0.02


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: pm.Bernoulli("u", pm.Uniform("p"), shape=8), "discrete"),
        (lambda: pm.Laplace("u", 0, pm.HalfFlat("b"), shape=8), "corner"),
        (
            lambda: pm.GaussianRandomWalk(
                "u", 0, pm.HalfFlat("s"), init_dist=pm.Normal.dist(), shape=1200
            ).cumsum()[-8:],
            "tie",
        ),
    ],
)
def test_refusals(declare, cause):
    with pm.Model(), pytest.raises(bc.UnsupportedModelError, match=cause):  # noqa: PT012
        pm.Normal("y", declare()[GROUP], 1, observed=Y)
        bc.information()


def test_sparsity_finds_entries_of_any_size():
    rng = np.random.default_rng(1)
    matrix = sparse.random_array((300, 500), density=0.006, rng=rng).toarray()
    matrix *= 10.0 ** rng.integers(-20, 20, matrix.shape)
    found = sparsity(Partial(lambda a, x: a @ x), matrix, np.zeros(500), 300)
    assert np.array_equal(found.toarray(), matrix != 0)


def test_a_mixed_model_is_not_compiled_twice(caplog):
    bc.confidence("mu", method="rstar", model=models.dyestuff_lmm())
    with jax.log_compiles():
        bc.confidence("mu", method="rstar", model=models.dyestuff_lmm())
    assert "Compiling" not in caplog.text
