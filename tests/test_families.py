"""Every family through likelihood, information and simulation, against PyMC's logp and draw."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from cases.models import gev_draw, gev_logp
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import bayesconf as bc
from bayesconf.bridge.graphs import Evaluator
from bayesconf.bridge.model import GraphModel
from bayesconf.likelihood import kernels
from bayesconf.likelihood.frame import Frame

N, DRAWS = 4, 4000
TRUTH = (np.array(0.4), np.array(1.7))


def simplex(a, b):
    return pm.math.softmax(pt.stack([a, pt.log(b), 0.0]))


def covariance(a, b):
    return b * np.eye(2) + 0.5


def gumbel_logp(y, a, b):
    return -(y - a) / b - pt.exp(-(y - a) / b) - pt.log(b)


def poisson_logp(y, mean):
    return y * pt.log(mean) - mean - pt.gammaln(y + 1.0)


def normals(a, b):
    return [pm.Normal.dist(a, 1), pm.Normal.dist(3, b)]


START = {"init_dist": pm.Normal.dist(1, 2)}
#: The distribution's class and arguments, from a real a and a positive b.
FAMILIES = {
    "Normal": lambda a, b: (pm.Normal, a, b),
    "StudentT": lambda a, b: (pm.StudentT, 3 * b, {"mu": a, "sigma": b}),
    "Gamma": lambda a, b: (pm.Gamma, b, pt.exp(a)),
    "Beta": lambda a, b: (pm.Beta, b, pt.exp(a)),
    "LogNormal": lambda a, b: (pm.LogNormal, a, b),
    "Exponential": lambda a, b: (pm.Exponential, b * pt.exp(a * np.arange(N))),
    "Logistic": lambda a, b: (pm.Logistic, a, b),
    "Gumbel": lambda a, b: (pm.Gumbel, a, b),
    "Cauchy": lambda a, b: (pm.Cauchy, a, b),
    "Laplace": lambda a, b: (pm.Laplace, a, b),
    "Weibull": lambda a, b: (pm.Weibull, b, pt.exp(a)),
    "SkewNormal": lambda a, b: (pm.SkewNormal, b, {"mu": a, "sigma": b}),
    "Wald": lambda a, b: (pm.Wald, pt.exp(a), b),
    "VonMises": lambda a, b: (pm.VonMises, a, b),
    "TruncatedNormal": lambda a, b: (pm.TruncatedNormal, a, b, {"lower": -1, "upper": 4}),
    "Bernoulli": lambda a, b: (pm.Bernoulli, {"logit_p": a + b * np.linspace(-1, 1, N)}),
    "Binomial": lambda a, b: (pm.Binomial, 7, {"logit_p": a + b * np.linspace(-1, 1, N)}),
    "Poisson": lambda a, b: (pm.Poisson, b * pt.exp(a * np.arange(N))),
    "NegativeBinomial": lambda a, b: (pm.NegativeBinomial, 4 * pt.exp(a), b),
    "BetaBinomial": lambda a, b: (pm.BetaBinomial, b, pt.exp(a), 9),
    "Categorical": lambda a, b: (pm.Categorical, simplex(a, b)),
    "OrderedLogistic": lambda a, b: (pm.OrderedLogistic.dist, a, pt.stack([0, b])),
    "Multinomial": lambda a, b: (pm.Multinomial, 6, simplex(a, b), {"shape": (N, 3)}),
    "MvNormal": lambda a, b: (pm.MvNormal, a * np.ones(2), covariance(a, b), {"shape": (N, 2)}),
    "MvStudentT": lambda a, b: (
        pm.MvStudentT,
        {"nu": 5, "mu": a * np.ones(2), "scale": covariance(a, b), "shape": (N, 2)},
    ),
    "AR": lambda a, b: (pm.AR, pt.stack([0.3, a]), b, START | {"constant": True}),
    "GaussianRandomWalk": lambda a, b: (pm.GaussianRandomWalk, a, b, START),
    "Mixture": lambda a, b: (pm.Mixture, [0.3, 0.7], normals(a, b)),
    "NormalMixture": lambda a, b: (pm.NormalMixture, [0.3, 0.7], pt.stack([a, 3]), b),
    "ZeroInflatedPoisson": lambda a, b: (pm.ZeroInflatedPoisson, pt.sigmoid(a), 2 * b),
    "HurdlePoisson": lambda a, b: (pm.HurdlePoisson, pt.sigmoid(a), b, {"max_n_steps": 30}),
    "HurdleGamma": lambda a, b: (pm.HurdleGamma, pt.sigmoid(a), b, 1.0),
    "HurdleLogNormal": lambda a, b: (pm.HurdleLogNormal, pt.sigmoid(a), 0.5, b),
    "Censored Normal": lambda a, b: (pm.Censored, pm.Normal.dist(a, b), -1.0, 1.5),
    "Censored Gumbel": lambda a, b: (pm.Censored, pm.Gumbel.dist(a, b), 0.0, None),
    "Censored Weibull": lambda a, b: (pm.Censored, pm.Weibull.dist(b, pt.exp(a)), None, 1.5),
    "Censored Gamma": lambda a, b: (pm.Censored, pm.Gamma.dist(b, pt.exp(a)), None, 1.5),
    "Censored StudentT": lambda a, b: (pm.Censored, pm.StudentT.dist(2 * b, mu=a), None, 1.0),
    "Truncated Exponential": lambda a, b: (
        pm.Truncated,
        pm.Exponential.dist(b * pt.exp(a * np.arange(N))),
        None,
        1.0,
    ),
    "Truncated Gamma": lambda a, b: (pm.Truncated, pm.Gamma.dist(b, pt.exp(a)), 0.3, 3.0),
    "Truncated Poisson": lambda a, b: (
        pm.Truncated,
        pm.Poisson.dist(b * pt.exp(a * np.arange(N))),
        {"lower": 1, "max_n_steps": 30},
    ),
    "CustomDist(dist=)": lambda a, b: (
        pm.CustomDist,
        a,
        b,
        {"dist": lambda a, b, size: pt.exp(pm.Logistic.dist(a, b / 4, size=size))},
    ),
    "CustomDist(dist=) of a positive variable": lambda a, b: (
        pm.CustomDist,
        a,
        b,
        {"dist": lambda a, b, size: a - b * pt.log(pm.Exponential.dist(1, size=size))},
    ),
    "CustomDist(logp=, random=)": lambda a, b: (
        pm.CustomDist,
        a,
        b,
        {"logp": gumbel_logp, "random": lambda a, b, rng, size: rng.gumbel(a, b, size)},
    ),
    "CustomDist for counts": lambda a, b: (
        pm.CustomDist,
        40 * b * pt.exp(a * np.arange(N)),
        {
            "logp": poisson_logp,
            "random": lambda m, rng, size: rng.poisson(m, size),
            "dtype": "int64",
        },
    ),
    "Uniform": lambda a, b: (pm.Uniform, a, a + b),
    "Pareto": lambda a, b: (pm.Pareto, b, pt.exp(a)),
    "GenExtreme": lambda a, b: (pm.CustomDist, a, b, 0.2, {"logp": gev_logp, "random": gev_draw}),
}
MOVING_SUPPORT = ("Uniform", "Pareto", "GenExtreme")


def declared(name, a, b, count=None, **observed):
    kind, *arguments = FAMILIES[name](a, b)
    options = {"shape": (N,)} | (arguments.pop() if isinstance(arguments[-1], dict) else {})
    kind = getattr(kind, "__self__", kind)
    if observed:
        return kind("y", *arguments, **options, **observed)
    return kind.dist(*arguments, **options | {"shape": (count, *options["shape"])})


def features(y):
    """The last observation, and its product with the first."""
    flat = y.reshape(len(y), -1).astype(float)
    return flat[:, -1], flat[:, 0] * flat[:, -1]


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    theirs = pm.draw(
        declared(name, *map(pt.as_tensor, TRUTH), DRAWS), random_seed=1, mode="FAST_COMPILE"
    )
    with pm.Model() as model:
        declared(name, pm.Flat("a"), pm.HalfFlat("b"), observed=theirs[0])
    read = GraphModel(model, "a")
    ours = read.simulate(TRUTH, DRAWS, np.random.default_rng(2))
    for left, right in zip(features(ours[0]), features(theirs), strict=True):
        assert stats.ks_2samp(left, right, method="asymp").pvalue > 1e-4

    a, b = pt.dscalars("a", "b")
    logp = Evaluator([pm.logp(declared(name, a, b, DRAWS), theirs)], [a, b])

    def pymc_loglik(shift):
        point = {a: TRUTH[0] + shift[0], b: TRUTH[1] * np.exp(shift[1])}
        return logp(point)[0].reshape(DRAWS, -1).sum(axis=1)

    frame, z = Frame.at(read.space, read.space.unconstrain(TRUTH), np.ones(2)), np.zeros((4, 2))
    value, slope, hessian = kernels.derivatives(read.loglik, frame, z, (theirs[:4],))
    scores = np.column_stack([pymc_loglik(h) - pymc_loglik(-h) for h in 1e-5 * np.eye(2)]) / 2e-5
    assert_allclose(value, pymc_loglik([0, 0])[:4], rtol=1e-7)
    assert_allclose(slope, scores[:4], rtol=1e-4, atol=1e-5)
    moved = [
        kernels.derivatives(read.loglik, frame, z + h, (theirs[:4],))[1] for h in (1e-5, -1e-5)
    ]
    assert_allclose(hessian.sum(-1), (moved[0] - moved[1]) / 2e-5, rtol=1e-4, atol=1e-5)

    if name in MOVING_SUPPORT:
        with pytest.raises(bc.NotApplicableError, match="support of 'y' depends"):
            read.expectation  # noqa: B018
        return
    assert read.expectation.is_exact == (name != "MvStudentT")
    products = scores[:, :, None] * scores[:, None]
    error = products.std(axis=0) / np.sqrt(DRAWS)
    information = kernels.information(read.expectation, frame, z[:1])[0]
    assert (np.abs(information - products.mean(axis=0)) <= 4.5 * error + 1e-6).all()
    if read.expectation.is_exact:
        phi, crossed = kernels.canonical(read.expectation, frame, z[:1], z[:1])
        assert_allclose(crossed[0], information, rtol=1e-4, atol=1e-5)
        if read.expectation.is_centred:
            assert_allclose(phi, 0, atol=1e-11)
            assert_allclose(crossed[0], information, rtol=0, atol=1e-5 * information.max())


@pytest.mark.parametrize("name", ["t", "skewnorm", "nbinom"])
def test_the_canonical_parameter_is_a_covariance(name):
    """That of the score at a with the log-likelihood at b, here summed over a fine grid."""
    x = np.array([-1.0, 0.5, 2.0])
    declare, law, y = {
        "t": (
            lambda m, s, y: pm.StudentT("y", 5, mu=m, sigma=s, observed=y),
            lambda m, s: stats.t(5, m, s).logpdf,
            np.linspace(-300, 300, 60_001),
        ),
        "skewnorm": (
            lambda m, s, y: pm.SkewNormal("y", alpha=m, mu=0, sigma=s, observed=y),
            lambda m, s: stats.skewnorm(m, 0, s).logpdf,
            np.linspace(-15, 15, 3001),
        ),
        "nbinom": (
            lambda m, s, y: pm.NegativeBinomial("y", mu=pm.math.exp(m), alpha=s, observed=y),
            lambda m, s: stats.nbinom(s, s / (s + np.exp(m))).logpmf,
            np.arange(400),
        ),
    }[name]
    with pm.Model() as model:
        declare(pm.Flat("a") * x, pm.HalfFlat("b"), [1, 0, 2])

    def cross(a, b):
        first, second = (law(u[0] * x, np.exp(u[1]))(y[:, None]) for u in (a, b))
        return (np.exp(first) * second).sum() * (y[1] - y[0])

    read, a, b = GraphModel(model, "a"), np.array([0.4, 0.2]), np.array([0.7, -0.1])
    frame = Frame.at(read.space, np.zeros(2), np.ones(2))
    phi = kernels.canonical(read.expectation, frame, np.stack([a, a]), np.stack([a, b]))[0]
    slopes = [
        cross(a + h, b) - cross(a - h, b) - cross(a + h, a) + cross(a - h, a)
        for h in 1e-4 * np.eye(2)
    ]
    assert_allclose(phi[1] - phi[0], np.array(slopes) / 2e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("centre", "scale", "upper"), [(1, 2, np.inf), (30, 1, np.inf), (-300, 5, np.inf), (4, 900, 2)]
)
def test_a_truncated_normals_information_holds_near_its_limits(centre, scale, upper):
    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Flat("a"), pm.HalfFlat("b"), lower=0, upper=upper, observed=[1])
    read = GraphModel(model, "a")
    frame = Frame.at(read.space, np.array([centre, np.log(scale)]), np.ones(2))
    y = np.linspace(0, min(upper, 4 if centre < 0 else 50), 200_001)
    y = (y[1:] + y[:-1]) / 2
    mass = softmax(stats.norm.logpdf(y, centre, scale))
    scores = [(y - centre) / scale**2, (y - centre) ** 2 / scale**2]
    found = kernels.information(read.expectation, frame, np.zeros((1, 2)))[0]
    exact = np.cov(scores, aweights=mass, bias=True)
    assert_allclose(found, exact, rtol=1e-6, atol=1e-9 * exact.max())
    assert np.linalg.det(found) == pytest.approx(np.linalg.det(exact), rel=1e-4, abs=0)


@pytest.mark.parametrize(
    ("lower", "upper"), [(0, None), (None, 3), (0, 3), ([0, -np.inf, -np.inf], [np.inf, 3, np.inf])]
)
def test_a_truncated_normals_density_is_scipys(lower, upper):
    y = np.array([0.2, 1.0, 2.5])
    with pm.Model() as model:
        pm.TruncatedNormal(
            "y", pm.Flat("a"), pm.HalfFlat("b"), lower=lower, upper=upper, observed=y
        )
    read, z = GraphModel(model, "a"), np.array([[1, 0.5], [0, 0], [-40, 0], [50, 0.2], [1.5, -3]])
    frame, data = Frame.at(read.space, np.zeros(2), np.ones(2)), (np.tile(y, (len(z), 1)),)
    ends = [np.array(side * np.inf if x is None else x) for side, x in ((-1, lower), (1, upper))]

    def exact(z):
        a, b = z[:, :1], np.exp(z[:, 1:])
        return stats.truncnorm.logpdf(y, *((end - a) / b for end in ends), a, b).sum(axis=1)

    value, slope, hessian = kernels.derivatives(read.loglik, frame, z, data)
    assert_allclose(value, exact(z), rtol=1e-10)
    steps = 1e-4 * np.eye(2)
    assert_allclose(slope.T, [(exact(z + h) - exact(z - h)) / 2e-4 for h in steps], rtol=1e-5)
    bends = [(exact(z + 10 * h) - 2 * exact(z) + exact(z - 10 * h)) / 1e-6 for h in steps]
    assert_allclose(hessian.diagonal(0, 1, 2).T, bends, rtol=1e-3, atol=1e-4)


def test_a_truncated_normal_keeps_its_digits_at_the_exponential_limit():
    y = np.array([0.2, 1.0, 2.5])
    with pm.Model() as model:
        pm.TruncatedNormal("y", pm.Flat("a"), pm.HalfFlat("b"), lower=0, observed=y)
    read = GraphModel(model, "a")
    frame = Frame.at(read.space, np.array([-2e14, np.log(1e7)]), np.array([-1e14, 1]))
    value, slope, hessian = kernels.derivatives(read.loglik, frame, np.zeros((1, 2)), (y[None],))
    found = value[0], slope[0, 0], hessian[0, 0, 0]
    assert_allclose(found, [stats.expon.logpdf(y, scale=0.5).sum(), 1.5 - y.sum(), -0.75])
