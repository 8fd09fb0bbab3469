"""Reference priors, against closed forms and independent quadrature. The data are made up."""

import jax.numpy as jnp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases import checks, models
from judge import assert_probabilities
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit, logsumexp, polygamma

import bayesconf as bc
from bayesconf.priors import Reference

Y = np.array([1.3, 0.4, 2.9, 1.7, 0.8, 2.2])
X = np.column_stack([np.ones(6), [100, 200, 300, 400, 500, 650], [0, 1, 1, 0, 1, 0]])


def normal():
    pm.Normal("y", pm.Flat("mu"), pm.HalfFlat("sigma"), observed=Y)


def regression():
    pm.Normal("y", X @ pm.Flat("beta", shape=3), pm.HalfFlat("sigma"), observed=Y)


def means(count, sigma=None):
    y = np.sin(np.arange(2.0 * count) ** 2).reshape(2, count) + 1
    pm.Normal("y", pm.Flat("mu", shape=count), sigma or pm.HalfFlat("sigma"), observed=y)


def positive_means():
    pm.Normal("y", pm.HalfFlat("mu", shape=2), 1, observed=Y.reshape(3, 2))


def two_samples():
    pm.Normal("y", pm.Flat("mu", shape=2), pm.HalfFlat("sigma", shape=2), observed=Y.reshape(3, 2))


def gamma():
    pm.Gamma("y", pm.HalfFlat("a"), pm.HalfFlat("b"), observed=Y)


def weibull():
    pm.Weibull("y", pm.HalfFlat("k"), pm.HalfFlat("lam"), observed=Y)


def binormal():
    models.binormal("y", Y, np.sin(Y * 7))


def poissons():
    pm.Poisson("y", pm.HalfFlat("lam", shape=2), observed=[4, 9])


def multinomial():
    pm.Multinomial("y", 20, pm.Dirichlet("p", np.ones(4)), observed=[3, 5, 8, 4])


def wald():
    pm.Wald("y", mu=pm.HalfFlat("mu"), lam=pm.HalfFlat("lam"), observed=Y)


def one_way():
    mu, between, within = pm.Flat("mu"), pm.HalfFlat("tau2"), pm.HalfFlat("sigma2")
    y = np.sin(np.arange(12.0) ** 2).reshape(4, 3) + np.arange(4)[:, None]
    pm.MvNormal("y", mu * np.ones(3), cov=between + within * np.eye(3), observed=y)


def length(m):
    return pt.sqrt((m.mu**2).sum())


def norm(p):
    return np.linalg.norm(p["mu"])


def per_sigma(p):
    return 1 / np.prod(p["sigma"])


def gamma_prior(p):
    return np.sqrt(polygamma(1, p["a"]) - 1 / p["a"]) / p["b"]


def rho_prior(p):
    return 1 / (p["sd1"] * p["sd2"] * (1 - p["rho"] ** 2))


def one_way_prior(p):
    return 1 / (p["sigma2"] * (p["sigma2"] + 3 * p["tau2"]))


def multinomial_prior(p):
    return np.prod(p["p"][:3] * (1 - np.cumsum(p["p"][:3]))) ** -0.5


CLOSED_FORMS = {
    "normal mean": (normal, lambda m: m.mu, per_sigma),
    "normal spread": (normal, lambda m: m.sigma, per_sigma),
    "standardised mean": (
        normal,
        lambda m: 1e6 * m.mu / m.sigma,
        lambda p: p["sigma"] ** -2 / np.sqrt(2 + (p["mu"] / p["sigma"]) ** 2),
    ),
    "normal quantile": (normal, lambda m: m.mu + 1.645 * m.sigma, per_sigma),
    "coefficient": (regression, lambda m: m.beta[1], per_sigma),
    "Neyman-Scott": (lambda: means(20), lambda m: m.sigma**2, per_sigma),
    "length 2": (lambda: means(2, 1), length, lambda p: norm(p) ** -1),
    "length 10": (lambda: means(10, 1), length, lambda p: norm(p) ** -9),
    "length 50": (lambda: means(50, 1), length, lambda p: norm(p) ** -49),
    "length, unknown spread": (lambda: means(10), length, lambda p: norm(p) ** -9 / p["sigma"]),
    "product": (positive_means, lambda m: m.mu[0] * m.mu[1], norm),
    "Fieller": (lambda: means(2), lambda m: m.mu[0] / m.mu[1], lambda p: per_sigma(p) / norm(p)),
    "Behrens-Fisher": (two_samples, lambda m: m.mu[0] - m.mu[1], per_sigma),
    "gamma shape": (gamma, lambda m: m.a, gamma_prior),
    "gamma mean": (gamma, lambda m: m.a / m.b, gamma_prior),
    "Weibull shape": (weibull, lambda m: m.k, lambda p: 1 / (p["k"] * p["lam"])),
    "Weibull scale": (weibull, lambda m: m.lam, lambda p: 1 / (p["k"] * p["lam"])),
    "correlation": (binormal, lambda m: m.rho, rho_prior),
    "rate ratio": (
        poissons,
        lambda m: m.lam[0] / m.lam[1],
        lambda p: (p["lam"].prod() * p["lam"].sum()) ** -0.5,
    ),
    "multinomial": (multinomial, lambda m: m.p[0], multinomial_prior),
    "inverse Gaussian mean": (wald, lambda m: m.mu, lambda p: p["mu"] ** -1.5 / p["lam"]),
    "inverse Gaussian shape": (wald, lambda m: m.lam, lambda p: p["mu"] ** -1.5 / p["lam"]),
    "variance ratio": (one_way, lambda m: m.tau2 / m.sigma2, one_way_prior),
    "one-way mean": (one_way, lambda m: m.mu, one_way_prior),
    "one-way error": (one_way, lambda m: m.sigma2, one_way_prior),
}


def scattered(model, count=25):
    """Random points over several orders of magnitude of every parameter."""
    rng = np.random.default_rng(0)
    draw = {
        "flat": lambda shape: rng.normal(size=shape) * np.exp(rng.normal()),
        "half_flat": lambda shape: np.exp(1.5 * rng.normal(size=shape)),
        "uniform": lambda shape: np.tanh(rng.normal(size=shape)),
        "dirichlet": lambda shape: rng.dirichlet(np.ones(shape)),
    }
    return [
        {rv.name: draw[rv.owner.op.name](rv.type.shape) for rv in model.free_RVs}
        for _ in range(count)
    ]


def assert_proportional(prior, closed_form, points, tolerance=1e-4):
    gaps = [prior.logpdf(point) - np.log(closed_form(point)) for point in points]
    assert np.ptp(gaps) < tolerance, (np.ptp(gaps), prior.diagnostics)


@pytest.mark.parametrize("name", CLOSED_FORMS)
def test_closed_forms(name):
    declare, focus, closed_form = CLOSED_FORMS[name]
    with pm.Model() as model:
        declare()
        prior = bc.prior("reference", focus=focus(model))
    assert "integrated" not in prior.diagnostics["route"]
    assert_proportional(prior, closed_form, scattered(model))


@pytest.mark.parametrize(
    ("order", "factor"),
    [(["sd2", "rho"], lambda r: np.sqrt(1 + r**2)), (["rho", "sd2"], lambda r: (2 - r**2) ** -0.5)],
)
def test_the_order_matters_and_is_reported(order, factor):
    with pm.Model() as model:
        binormal()
        prior = bc.prior(Reference(order=order), focus="sd1")
    assert [name for name in prior.diagnostics["order"] if "mu" not in name] == ["sd1", *order]
    assert_proportional(prior, lambda p: rho_prior(p) * factor(p["rho"]), scattered(model))


def by_quadrature(information, nuisance):
    """The log reference prior of (psi, lambda), from the 2 x 2 information on a grid of lambda."""

    def log_prior(psi, lam):
        grid = nuisance(psi)
        a, b, c = information(psi, grid)
        with np.errstate(invalid="ignore", divide="ignore"):
            logs, focus = 0.5 * np.log(c) + np.log(np.gradient(grid)), 0.5 * np.log(a - b * b / c)
        known = np.isfinite(logs + focus)
        volume = logsumexp(logs[known])
        own = 0.5 * np.log(information(psi, np.array([lam]))[2][0])
        return own - volume + np.exp(logs[known] - volume) @ focus[known]

    return log_prior


def binomial_information(design, trials):
    """``design(psi, lam)`` gives the log odds and their derivatives in psi and in lambda."""

    def information(psi, lam):
        eta, by_psi, by_lam = np.broadcast_arrays(*design(psi, lam[:, None]))
        weights = trials * expit(eta) * expit(-eta)
        pairs = (by_psi, by_psi), (by_psi, by_lam), (by_lam, by_lam)
        return [(weights * left * right).sum(1) for left, right in pairs]

    return information


def assert_agrees(prior, expected, points, declared, tolerance):
    """``declared(psi, lam)`` gives the point and the log Jacobian of (psi, lambda) in it."""
    gaps = [prior.logpdf(declared(*x)[0]) - declared(*x)[1] - expected(*x) for x in points]
    assert "integrated" in prior.diagnostics["route"]
    assert np.ptp(gaps) / 2 < tolerance, np.round(gaps - np.mean(gaps), 5)


def two_binomials():
    p = pm.Uniform("p", shape=2)
    pm.Binomial("y", np.array([10, 25]), p, observed=[3, 12])
    return p


def test_log_odds_ratio():
    with pm.Model():
        p = two_binomials()
        prior = bc.prior("reference", focus=pm.math.logit(p[0]) - pm.math.logit(p[1]))
    first = np.array([1.0, 0.0])
    information = binomial_information(lambda psi, lam: (lam + psi * first, first, 1), [10, 25])
    expected = by_quadrature(information, lambda psi: np.linspace(-60, 60, 4001))

    def declared(psi, lam):
        p = expit(lam + psi * first)
        return {"p": p}, -np.log(p * (1 - p)).sum()

    points = zip(np.linspace(-7, 7, 15), np.sin(np.arange(15)), strict=True)
    assert_agrees(prior, expected, points, declared, 1e-3)


def test_risk_difference():
    with pm.Model():
        p = two_binomials()
        prior = bc.prior("reference", focus=p[0] - p[1])

    def design(psi, lam):
        p = lam + psi * np.array([1, 0])
        return logit(p), np.array([1, 0]) / (p * (1 - p)), 1 / (p * (1 - p))

    def nuisance(psi):
        return max(0, -psi) + (1 - abs(psi)) * expit(np.linspace(-30, 30, 6001))

    expected = by_quadrature(binomial_information(design, [10, 25]), nuisance)
    points = [(psi, (1 - psi) / 2) for psi in (-0.9, -0.5, -0.2, 0.25, 0.6, 0.95)]
    assert_agrees(prior, expected, points, lambda s, t: ({"p": [s + t, t]}, 0), 4e-3)


DOSES = np.array([100.0, 200, 300, 400, 500])


def dose_response():
    a, b = pm.Flat("a"), pm.Flat("b")
    pm.Deterministic("ld50", -a / b)
    pm.Binomial("y", 8, logit_p=a + b * DOSES, observed=[1, 2, 4, 5, 7])


def test_logistic_slope_with_raw_doses():
    with pm.Model():
        dose_response()
        prior = bc.prior("reference", focus="b")
    information = binomial_information(lambda psi, lam: (lam + psi * DOSES, DOSES, 1), 8)
    expected = by_quadrature(information, lambda psi: np.linspace(-90, 90, 9001))
    points = [(psi, -280 * psi + 0.3) for psi in np.linspace(-0.03, 0.04, 15)]
    assert_agrees(prior, expected, points, lambda b, a: ({"a": a, "b": b}, 0), 5e-5)


def test_ld50_needs_a_bound_on_the_slope():
    with pm.Model():
        dose_response()
        with pytest.raises(bc.NotApplicableError, match="bounds="):
            bc.prior("reference", focus="ld50")
        prior = bc.prior(Reference(bounds={"b": (-0.05, 0.05)}), focus="ld50")
    assert prior.diagnostics["bounds"] == {"b": (-0.05, 0.05)}
    information = binomial_information(lambda psi, lam: (lam * (DOSES - psi), -lam, DOSES - psi), 8)
    expected = by_quadrature(information, lambda psi: (np.arange(-4000, 4000) + 0.5) / 80_000)

    def declared(psi, b):
        return {"a": -psi * b, "b": b}, -np.log(b)

    points = [(psi, 0.01) for psi in np.linspace(50, 560, 14)]
    assert_agrees(prior, expected, points, declared, 2e-3)


def test_saturated_contrast_depends_on_its_own_cells_alone():
    """With five free log odds, the other three keep their own Jeffreys priors."""
    trials = np.array([10, 25, 6, 9, 14])
    design = np.column_stack([np.ones(5), np.eye(5)[:, [0, 2, 3, 4]]])
    with pm.Model():
        logits = design @ pm.Flat("beta", shape=5)
        pm.Binomial("y", trials, logit_p=logits, observed=[3, 12, 2, 5, 4])
        prior = bc.prior("reference", focus="beta[1]")
    first = np.array([1.0, 0.0])
    information = binomial_information(lambda psi, lam: (lam + psi * first, first, 1), trials[:2])
    expected = by_quadrature(information, lambda psi: np.linspace(-60, 60, 4001))
    points = [(psi, 0.3) for psi in np.linspace(-4, 4, 9)]
    assert_agrees(prior, expected, points, lambda s, t: ({"beta": [t, s, 1, 0, -1]}, 0), 4e-3)


def test_poisson_regression_does_not_depend_on_centring():
    x = np.random.default_rng(0).normal(size=(12, 2))
    point, values = np.array([0.5, 0.3, -0.4]), []
    for shift in (0.0, 7.0):
        with pm.Model():
            b = pm.Flat("b", shape=3)
            pm.Poisson("y", pt.exp(b[0] + (x + shift) @ b[1:]), observed=np.arange(12) % 5)
            prior = bc.prior("reference", focus="b[1]")
        points = [k * point - [k * shift * point[1:].sum(), 0, 0] for k in (-3, 0.5, 2, 4)]
        values.append([prior.logpdf({"b": each}) for each in points])
    assert np.ptp(np.subtract(*values)) < 0.01, np.subtract(*values)


@pytest.mark.parametrize(
    ("focus", "cause"),
    [
        (lambda mu: pt.maximum(mu[0], 0), "constant"),
        (lambda mu: pt.maximum(mu[0], mu[1]), "corner"),
        (lambda mu: mu[0] ** 2, "folds"),
    ],
)
def test_rough_foci_are_refused(focus, cause):
    with pm.Model() as model:
        means(2)
        with pytest.raises(bc.NotApplicableError, match=cause):
            bc.prior("reference", focus=focus(model.mu))


def test_independence_jeffreys():
    with pm.Model() as model:
        regression()
        assert_proportional(bc.prior("independence"), per_sigma, scattered(model))
    with pm.Model():
        dose_response()
        with pytest.raises(bc.NotApplicableError, match="groups="):
            bc.prior("independence")


@pytest.mark.parametrize("case", ["paper_length", "aircondit_gamma_shape"])
def test_reference_posteriors(case):
    for check in checks(case, "reference_posterior"):
        found = bc.posterior(check["focus"], model=getattr(models, case)(), random_seed=1)
        assert_probabilities(found, check)


def test_the_pole_with_fifty_means():
    y = np.random.default_rng(0).normal(size=50) + 2 / np.sqrt(50)
    found = bc.posterior("psi", model=models.paper_length(y=y), random_seed=1)
    psi = (np.arange(4000) + 0.5) / 400
    density = stats.ncx2.pdf(y @ y, 50, psi**2)
    assert_allclose(
        found.cdf([0.25, 1, 2, 4]),
        density.cumsum()[[99, 399, 799, 1599]] / density.sum(),
        atol=0.002,
    )


@pytest.mark.parametrize(
    "row", checks("paper_length_coverage", "exact_coverage")[0]["expected"]["table"]
)
def test_coverage_in_the_length_problem(row):
    count = row["m"]
    runs = 1000 if count <= 10 else 200
    options = {"priors": ["flat", "reference"], "methods": (), "widths": False, "random_seed": 1}
    truth, model = {"mu": np.full(count, 2 / np.sqrt(count))}, models.paper_length(y=np.ones(count))
    summary = bc.coverage("psi", model=model, truth=truth, replicates=runs, **options).summary(0.9)
    for name, found in zip(summary["procedure"], summary["coverage"], strict=True):
        assert abs(found - row[name]) <= 3.5 * np.sqrt(row[name] * (1 - row[name]) / runs) + 1e-3


def test_strata_get_the_orthogonal_prior():
    """Boxes in the control rates would give a median of 1.55, and depend on which arm is which."""
    found = bc.posterior("gamma", model=models.paper_lidocaine(), random_seed=1)
    assert "orthogonal" in found.diagnostics["route"]
    assert_allclose(found.cdf(1.7276), 0.5, atol=0.005)


@pytest.mark.parametrize("prior", ["jeffreys", "reference"])
def test_posteriors_survive_reparameterisation_and_units(prior):
    with pm.Model() as first:
        k, scale = pm.HalfFlat("k"), pm.HalfFlat("scale")
        pm.Deterministic("psi", scale * 0.1 ** (1 / k))
        pm.Weibull("y", k, scale, observed=Y)
    with pm.Model() as second:
        k, psi = 1 / pm.HalfFlat("inverse"), pt.exp(pm.Flat("log_psi"))
        pm.Deterministic("psi", psi / 1e4)
        pm.Weibull("y", k, psi / 0.1 ** (1 / k), observed=1e4 * Y)
    one, other = (bc.posterior("psi", prior=prior, model=m, random_seed=1) for m in (first, second))
    assert_allclose(other.cdf(one.ppf([0.05, 0.5, 0.95])), [0.05, 0.5, 0.95], atol=0.003)


def test_a_users_prior_with_a_pole_is_integrated_or_refused():
    def power(order):
        return bc.priors.Custom(lambda p: -order / 2 * jnp.log(p["mu"] @ p["mu"]), name="pole")

    model, check = models.paper_length(), checks("paper_length", "reference_posterior")[0]
    assert_probabilities(bc.posterior("psi", prior=power(9), model=model, random_seed=1), check)
    with pytest.raises(bc.ImproperPosteriorError, match="pole of order 10"):
        bc.posterior("psi", prior=power(10), model=model)


def test_information_and_matching():
    with pm.Model():
        normal()
        point = {"mu": 1.0, "sigma": 2.0}
        information = bc.information(point)
        assert_allclose(bc.information().loc["mu", "mu"], 6 / Y.var())
        reference, jeffreys = (bc.prior(name, focus="sigma") for name in ("reference", "jeffreys"))
    assert list(information) == ["mu", "sigma"]
    assert_allclose(information, np.diag([6, 12]) / 4, atol=1e-12)
    assert abs(reference.matching_residual(point)) < 1e-6
    assert_allclose(jeffreys.matching_residual(point), -1 / np.sqrt(12), rtol=1e-5)
    assert_allclose(np.diff(jeffreys.along().logpdf([1, 3])), -2 * np.log(3))
    ax = jeffreys.plot(reference.plot())
    assert [line.get_label() for line in ax.lines] == ["reference", "jeffreys"]


def test_the_prior_that_a_distribution_implies():
    with pm.Model():
        pm.Exponential("y", pm.HalfFlat("rate"), observed=Y)
        exact = bc.methods.Pivot(lambda psi, data: psi * data["y"].sum(-1), stats.gamma(6))
        implied = bc.implied_prior(bc.confidence("rate", method=exact))
    assert_allclose(np.diff(implied.logpdf([0.3, 1.2])), -np.log(4), atol=1e-4)
    model = models.paper_bounded_mean()
    with pytest.raises(bc.UndefinedError, match=r"mass 0\.900"):
        bc.implied_prior(bc.confidence("theta", method="profile", model=model), model=model)
