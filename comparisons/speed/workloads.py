"""The workloads, each as a user would declare it and as an expert would write it by hand.

The data are made up. A hand-written density takes unconstrained parameters with the focus first,
and ``m``, a namespace of NumPy, JAX or PyTensor functions, so that every peer shares it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit


@dataclass
class Workload:
    #: ``declare(pm, y)`` adds the model, whose focus is "psi"; and its true values.
    declare: Callable
    truth: dict
    #: ``simulate(rng)``, and the true values as the hand-written densities take them.
    simulate: Callable
    start: np.ndarray
    #: ``loglik(m, x, y)``, and the Jeffreys prior ``log_prior(m, x)`` where it has a formula.
    loglik: Callable
    log_prior: Callable = lambda m, x: 0.0
    #: For R: the family of a generalised linear model, and its design.
    family: str | None = None
    design: np.ndarray | None = None


def gamma(scale):
    def declare(pm, y):
        shape, rate = pm.HalfFlat("shape"), pm.HalfFlat("rate")
        pm.Deterministic("psi", shape / rate)
        pm.Gamma("y", shape, rate, observed=y)

    def loglik(m, x, y):
        shape, log_rate = m.exp(x[1]), x[1] - x[0]
        each = (shape - 1) * m.log(y) - m.exp(log_rate) * y
        return each.sum() + 15 * scale * (shape * log_rate - m.gammaln(shape))

    return Workload(
        declare,
        {"shape": 2.0, "rate": 1.0},
        lambda rng: rng.gamma(2.0, 1.0, 15 * scale),
        np.log([2.0, 2.0]),
        loglik,
        lambda m, x: x[1] + m.log(m.exp(x[1]) * m.trigamma(m.exp(x[1])) - 1) / 2,
    )


BETA = np.array([0.5, 0.3, -0.4, 0.2])


def _design(rows):
    x = np.random.default_rng(0).standard_normal((rows, 4))
    x[:, 1] = 1.0
    return x


def _predictor(pm, x):
    beta = pm.Flat("beta", shape=4)
    pm.Deterministic("psi", beta[0])
    return x @ beta


def logistic(scale):
    x = _design(100 * scale)

    def loglik(m, beta, y):
        eta = m.dot(x, beta)
        return (y * eta - m.softplus(eta)).sum()

    def log_prior(m, beta):
        p = m.sigmoid(m.dot(x, beta))
        return m.half_log_det(m.dot(x.T * (p * (1 - p)), x))

    return Workload(
        lambda pm, y: pm.Bernoulli("y", logit_p=_predictor(pm, x), observed=y),
        {"beta": BETA},
        lambda rng: 1.0 * (rng.random(len(x)) < expit(x @ BETA)),
        BETA,
        loglik,
        log_prior,
        "binomial",
        x,
    )


def poisson(scale):
    x = _design(100 * scale)

    def loglik(m, beta, y):
        eta = m.dot(x, beta)
        return (y * eta - m.exp(eta)).sum()

    return Workload(
        lambda pm, y: pm.Poisson("y", pm.math.exp(_predictor(pm, x)), observed=y),
        {"beta": BETA},
        lambda rng: 1.0 * rng.poisson(np.exp(x @ BETA)),
        BETA,
        loglik,
        lambda m, beta: m.half_log_det(m.dot(x.T * m.exp(m.dot(x, beta)), x)),
        "poisson",
        x,
    )


def weibull(scale):
    """Censored at a fixed time. Its Jeffreys prior has no formula, so the peers are let off it."""
    end, tenth = 1.2, np.log(np.log(10 / 9))

    def declare(pm, y):
        shape, life = pm.HalfFlat("shape"), pm.HalfFlat("life")
        pm.Deterministic("psi", pm.math.log(life) + tenth / shape)
        pm.Censored("y", pm.Weibull.dist(shape, life), None, end, observed=y)

    def loglik(m, x, y):
        w = m.exp(x[1]) * (m.log(y) - x[0]) + tenth
        return ((y < end) * (x[1] + w) - m.exp(w)).sum()

    return Workload(
        declare,
        {"shape": 1.5, "life": 1.0},
        lambda rng: np.minimum(rng.weibull(1.5, 30 * scale), end),
        np.array([tenth / 1.5, np.log(1.5)]),
        loglik,
    )


def mixed(scale):
    """A slope, with a random intercept for each group of five. The peers get the marginal."""
    groups = 12 * scale
    group, x = np.repeat(np.arange(groups), 5), _design(5 * groups)[:, 0]

    def declare(pm, y):
        effects = pm.Normal("u", pm.Flat("mu"), pm.HalfFlat("tau"), shape=groups)
        pm.Normal("y", effects[group] + pm.Flat("psi") * x, pm.HalfFlat("sigma"), observed=y)

    def loglik(m, p, y):
        errors, within = (y - p[0] * x - p[1]).reshape((groups, 5)), m.exp(2 * p[3])
        between, means = within + 5 * m.exp(2 * p[2]), errors.sum(1) / 5
        squares = (errors**2).sum() / within + 5 * (means**2).sum() * (1 / between - 1 / within)
        return -(squares + groups * (m.log(between) + 8 * p[3])) / 2

    def log_prior(m, p):
        within, means = m.exp(2 * p[3]), x.reshape(groups, 5).mean(1)
        between = within + 5 * m.exp(2 * p[2])
        slope = (x.var() - means.var()) / within + means.var() / between
        return m.log(slope) / 2 - 1.5 * m.log(between) + 2 * p[2]

    return Workload(
        declare,
        {"mu": 1.0, "tau": 1.0, "psi": 0.5, "sigma": 1.0},
        lambda rng: 1 + rng.normal(size=groups)[group] + 0.5 * x + rng.normal(size=len(x)),
        np.array([0.5, 1.0, 0.0, 0.0]),
        loglik,
        log_prior,
        design=np.column_stack([x, group]),
    )


def length(scale):
    """By hand the means are a log length and a direction, whose own size is pinned."""
    count = 10 * scale
    mu = np.full(count, 3 / np.sqrt(10))

    def declare(pm, y):
        means = pm.Flat("mu", shape=count)
        pm.Deterministic("psi", pm.math.sqrt((means**2).sum()))
        pm.Normal("y", means, 1, observed=y)

    def loglik(m, x, y):
        square = (x[1:] ** 2).sum()
        errors = y - m.exp(x[0]) * x[1:] / square**0.5
        return -((errors**2).sum() + (square**0.5 - count**0.5) ** 2) / 2

    return Workload(
        declare,
        {"mu": mu},
        lambda rng: mu + rng.standard_normal(count),
        np.append(np.log(np.linalg.norm(mu)), np.ones(count)),
        loglik,
        lambda m, x: count * x[0],
    )


def student(scale):
    """A regression with Student's errors on four degrees of freedom."""
    x = _design(40 * scale)

    def loglik(m, p, y):
        errors = (y - m.dot(x, p[:4])) * m.exp(-p[4])
        return -2.5 * m.log(4 + errors**2).sum() - len(x) * p[4]

    def declare(pm, y):
        pm.StudentT("y", 4, mu=_predictor(pm, x), sigma=pm.HalfFlat("sigma"), observed=y)

    return Workload(
        declare,
        {"beta": BETA, "sigma": 1.0},
        lambda rng: x @ BETA + rng.standard_t(4, len(x)),
        np.append(BETA, 0.0),
        loglik,
        lambda m, p: -4 * p[4],
    )


def proportions(scale):
    """The mean of a beta sample."""

    def declare(pm, y):
        a, b = pm.HalfFlat("a"), pm.HalfFlat("b")
        pm.Deterministic("psi", a / (a + b))
        pm.Beta("y", a, b, observed=y)

    def loglik(m, x, y):
        a, b = m.exp(x[0] + x[1]), m.exp(x[1])
        constant = m.gammaln(a + b) - m.gammaln(a) - m.gammaln(b)
        return (a * m.log(y) + b * m.log(1 - y)).sum() + 20 * scale * constant

    def log_prior(m, x):
        a, b = m.exp(x[0] + x[1]), m.exp(x[1])
        first, second, both = m.trigamma(a), m.trigamma(b), m.trigamma(a + b)
        return x[0] + 2 * x[1] + m.log(first * second - (first + second) * both) / 2

    return Workload(
        declare,
        {"a": 2.0, "b": 5.0},
        lambda rng: rng.beta(2, 5, 20 * scale),
        np.log([0.4, 5.0]),
        loglik,
        log_prior,
    )


def kinetics(scale):
    """A Michaelis-Menten curve with normal errors; the focus is the half-saturating dose."""
    dose = np.tile(np.geomspace(0.1, 8, 12), 2 * scale)

    def declare(pm, y):
        mean = pm.HalfFlat("top") * dose / (pm.Uniform("psi", 0, 20) + dose)
        pm.Normal("y", mean, pm.HalfFlat("sigma"), observed=y)

    def loglik(m, p, y):
        errors = (y - m.exp(p[1]) * dose / (m.exp(p[0]) + dose)) * m.exp(-p[2])
        return -(errors**2).sum() / 2 - len(dose) * p[2]

    def log_prior(m, p):
        first = dose / (m.exp(p[0]) + dose)
        second = first / (m.exp(p[0]) + dose)
        volume = (first**2).sum() * (second**2).sum() - (first * second).sum() ** 2
        return m.log(volume) / 2 + p[0] + 2 * p[1] - 2 * p[2]

    return Workload(
        declare,
        {"psi": 1.0, "top": 10.0, "sigma": 0.7},
        lambda rng: rng.normal(10 * dose / (1 + dose), 0.7),
        np.log([1.0, 10.0, 0.7]),
        loglik,
        log_prior,
    )


def maxima(scale):
    """Gumbel maxima with a trend; the focus is the level that one in fifty exceeds at the end."""
    time, reach = np.linspace(-1, 0, 50 * scale), -np.log(-np.log(0.98))

    def declare(pm, y):
        level, spread = pm.Flat("level"), pm.HalfFlat("spread")
        pm.Deterministic("psi", level + reach * spread)
        pm.Gumbel("y", level + pm.Flat("trend") * time, spread, observed=y)

    def loglik(m, p, y):
        w = (y - p[0] - p[1] * time) * m.exp(-p[2]) + reach
        return -(w + m.exp(-w)).sum() - len(time) * p[2]

    return Workload(
        declare,
        {"level": 4.0, "trend": 0.3, "spread": 0.2},
        lambda rng: rng.gumbel(4 + 0.3 * time, 0.2),
        np.array([4 + 0.2 * reach, 0.3, np.log(0.2)]),
        loglik,
        lambda m, p: -2 * p[2],
    )


TUNED = (gamma, logistic, poisson, weibull, mixed, length, student, proportions)
#: These were first run after most of the tuning.
HELD_OUT = (kinetics, maxima)
WORKLOADS = {f.__name__: f for f in TUNED + HELD_OUT}
