"""K(a, b) in closed form, for one observation from each common family.

A formula takes the family's parameters under a and under b, in the order of PyMC's operation,
and keeps only the terms that involve both.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.lax import stop_gradient
from jax.scipy.special import i0e, i1e
from pytensor.graph.basic import Variable, equal_computations

from bayesconf._types import Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import behind, op_name
from bayesconf.likelihood.special import digamma, gammaln, log, multiply, sigmoid, softplus

Parameters = tuple[Tensor, ...]
_LEGENDRE = np.polynomial.legendre.leggauss(40)


@dataclass(frozen=True)
class Family:
    cross: Callable[..., Tensor]
    #: The position of a probability that the formula takes as log odds.
    logit: int | None = None


def log_odds(p: Variable) -> Variable:
    """The logit of p, without a round trip if p was made from one."""
    if (odds := behind("Sigmoid", p)) is not None:
        return odds
    if op_name(p) == "DimShuffle":
        return p.owner.op(log_odds(p.owner.inputs[0]))
    if op_name(p) == "TrueDiv" and op_name(p.owner.inputs[1]) == "Add":
        part, terms = p.owner.inputs[0], p.owner.inputs[1].owner.inputs
        others = [term for term in terms if not equal_computations([term], [part])]
        if len(terms) == 2 and len(others) == 1:
            return pt.log(part) - pt.log(others[0])
    return pt.log(p) - pt.log(1 - p)


def _finite(x: Tensor) -> Tensor:
    """Where a log probability is infinite the outcome is certain, and carries no information."""
    return jnp.where(jnp.isfinite(x), x, 0.0)


def _normal(a: Parameters, b: Parameters) -> Tensor:
    return -0.5 * (jnp.square((a[0] - b[0]) / b[1]) + jnp.square(a[1] / b[1]))


def _truncated_normal(a: Parameters, b: Parameters) -> Tensor:
    """Right for the gradient in a, which is a covariance of the two sufficient statistics.

    Formulas for the moments lose every digit near the exponential and uniform limits, so these
    are sums over the stretch where the density matters.
    """
    centre, scale, lower, upper = stop_gradient(a)
    mode = jnp.clip(centre, lower, upper)
    depth = jnp.abs(mode - centre) / scale
    reach = scale * 64 / (jnp.sqrt(depth**2 + 64) + depth)
    low, high = jnp.maximum(lower - mode, -reach), jnp.minimum(upper - mode, reach)
    nodes, weights = (np.reshape(x, (-1,) + (1,) * low.ndim) for x in _LEGENDRE)
    t = (low + high) / 2 + (high - low) / 2 * nodes

    def natural(own: Parameters) -> tuple[Tensor, Tensor]:
        return (own[0] - mode) / jnp.square(own[1]), -0.5 / jnp.square(own[1])

    linear, square = natural((centre, scale))
    weights = weights * jnp.exp(t * (linear + square * t))
    first, second, third, fourth = ((weights * t**k).sum(0) / weights.sum(0) for k in (1, 2, 3, 4))
    (a1, a2), (b1, b2) = natural(a), natural(b)
    mixed = (third - first * second) * (a1 * b2 + a2 * b1)
    return (second - first**2) * a1 * b1 + mixed + (fourth - second**2) * a2 * b2


def _gamma(a: Parameters, b: Parameters) -> Tensor:
    return b[0] * (digamma(a[0]) + jnp.log(a[1])) - a[0] * a[1] / b[1]


def _inverse_gamma(a: Parameters, b: Parameters) -> Tensor:
    return _gamma((a[0], 1 / a[1]), (b[0], 1 / b[1]))


def _beta(a: Parameters, b: Parameters) -> Tensor:
    total = digamma(a[0] + a[1])
    return b[0] * (digamma(a[0]) - total) + b[1] * (digamma(a[1]) - total)


def _weibull(a: Parameters, b: Parameters) -> Tensor:
    log_ratio = b[0] * jnp.log(a[1] / b[1])
    shapes = b[0] / a[0]
    return log_ratio - np.euler_gamma * shapes - jnp.exp(log_ratio + gammaln(1 + shapes))


def _wald(a: Parameters, b: Parameters) -> Tensor:
    return -0.5 * b[1] * (a[0] / jnp.square(b[0]) + 1 / a[0] + 1 / a[1])


def _von_mises(a: Parameters, b: Parameters) -> Tensor:
    return b[1] * i1e(a[1]) / i0e(a[1]) * jnp.cos(a[0] - b[0])


def _poisson(a: Parameters, b: Parameters) -> Tensor:
    return multiply(a[0], _finite(log(b[0])))


def _bernoulli(a: Parameters, b: Parameters) -> Tensor:
    return sigmoid(a[-1]) * _finite(b[-1])


def _categorical(a: Parameters, b: Parameters) -> Tensor:
    return _poisson(a[-1:], b[-1:]).sum(-1)


def _dirichlet(a: Parameters, b: Parameters) -> Tensor:
    return (b[0] * (digamma(a[0]) - digamma(a[0].sum(-1, keepdims=True)))).sum(-1)


def _multivariate_normal(a: Parameters, b: Parameters) -> Tensor:
    precision, gap = jnp.linalg.inv(b[1]), a[0] - b[0]
    distance = (gap * (precision @ gap[..., None])[..., 0]).sum(-1)
    return -0.5 * (distance + (precision * a[1]).sum((-1, -2)))


FAMILIES: dict[str, Family] = {
    "Normal": Family(_normal),
    "LogNormal": Family(_normal),
    "LogitNormal": Family(_normal),
    "HalfNormal": Family(_normal),
    "TruncatedNormal": Family(_truncated_normal),
    "Exponential": Family(lambda a, b: -a[0] / b[0]),
    "Gamma": Family(_gamma),
    "InvGamma": Family(_inverse_gamma),
    "Beta": Family(_beta),
    "WeibullBeta": Family(_weibull),
    "Wald": Family(_wald),
    "Pareto": Family(lambda a, b: -b[0] / a[0]),
    "VonMises": Family(_von_mises),
    "Poisson": Family(_poisson),
    "Bernoulli": Family(_bernoulli, logit=0),
    "Binomial": Family(lambda a, b: a[0] * _bernoulli(a, b), logit=1),
    "Geometric": Family(lambda a, b: -jnp.exp(-a[0]) * softplus(b[0]), logit=0),
    "Categorical": Family(_categorical),
    "Multinomial": Family(lambda a, b: a[0] * _categorical(a, b)),
    "Dirichlet": Family(_dirichlet),
    "MvNormal": Family(_multivariate_normal),
}

_STEPS = np.linspace(-3.2, 3.6, 28)


def negative_binomial_diagonal(a: Parameters, b: Parameters, at: Parameters) -> Tensor:
    """A K that is right for the information alone, from the size and the log odds.

    The size's information is Fisher's series, summed under an integral sign. It has no
    cancellation, so it stays accurate all the way to the Poisson limit.
    """
    size, share = at[0], sigmoid(-at[1])
    steps = jnp.reshape(_STEPS, (-1,) + (1,) * max(jnp.ndim(size), jnp.ndim(share)))
    # Nodes for the weight exp(-s), spread down to s of the order of the size when that is small.
    slowing = 1 + jnp.log1p(1 / size) / 6
    s = jnp.exp(slowing * (steps - jnp.exp(-steps) - 3.6) + 3.6)
    weights = s * jnp.exp(-s) * slowing * (1 + jnp.exp(-steps)) * (_STEPS[1] - _STEPS[0])
    u = -jnp.expm1(-s / size)
    v = share * u
    series = v * v * (1 / 2 + v * (1 / 3 + v * (1 / 4 + v / 5)))
    excess = jnp.where(v < 1e-3, series, -log(sigmoid(at[1]) + share * jnp.exp(-s / size)) - v)
    of_size = (excess * (weights / u)).sum(0) / size
    log_ratio = jnp.log(a[0] / b[0]) - _finite(a[1]) + _finite(b[1])
    return -0.5 * (size * share * jnp.square(log_ratio) + of_size * jnp.square(a[0] - b[0]))


def closed_form(rv: Variable) -> tuple[Family, list[Variable]] | None:
    """The family of a variable with a formula for K, and its parameters as that takes them."""
    family, values = FAMILIES.get(distributions.family(rv)), distributions.arguments(rv)
    if family is not None and family.logit is not None:
        values[family.logit] = log_odds(values[family.logit])
    return None if family is None else (family, values)


def information_form(rv: Variable) -> tuple[Family, list[Variable]] | None:
    """The same for the information alone; the formula takes the parameters at a, b and at."""
    if distributions.family(rv) == "NegBinomial":
        size, p = distributions.arguments(rv)
        return Family(negative_binomial_diagonal), [size, log_odds(p)]
    found = closed_form(rv)
    return found and (_ignoring_at(found[0]), found[1])


@cache
def _ignoring_at(family: Family) -> Family:
    return Family(lambda a, b, at: family.cross(a, b))


#: The parameters of each family that set its mean or location, and not its spread or shape.
LOCATIONS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(
        ("Normal", "LogNormal", "LogitNormal", "MvNormal", "TruncatedNormal", "Logistic"), (0,)
    ),
    **dict.fromkeys(("Cauchy", "Gumbel", "Moyal", "Laplace", "SkewNormal", "ExGaussian"), (0,)),
    **dict.fromkeys(("Poisson", "Bernoulli", "Geometric", "Categorical", "VonMises"), (0,)),
    **dict.fromkeys(("StudentT", "MvStudentT", "Binomial", "Multinomial", "NegBinomial"), (1,)),
    "AsymmetricLaplace": (2,),
    "SkewStudentT": (2,),
    "AutoRegressive": (0,),
    "Exponential": (0,),
    "Gamma": (1,),
    "WeibullBeta": (1,),
    "Wald": (0,),
}


#: The standard law and its mirror image, whether it is that of log y, and its location and scale.
_STANDARD: dict[str, tuple[str, str, bool, Callable[..., tuple[Any, Any]]]] = {
    "Normal": ("norm", "norm", False, lambda centre, scale: (centre, scale)),
    "LogNormal": ("norm", "norm", True, lambda centre, scale: (centre, scale)),
    "Logistic": ("logistic", "logistic", False, lambda centre, scale: (centre, scale)),
    "Gumbel": ("gumbel_r", "gumbel_l", False, lambda centre, scale: (centre, scale)),
    "WeibullBeta": ("gumbel_l", "gumbel_r", True, lambda shape, scale: (pt.log(scale), 1 / shape)),
    "Exponential": ("gumbel_l", "gumbel_r", True, lambda scale: (pt.log(scale), 1.0)),
}


@dataclass(frozen=True)
class Standard:
    """y, or log y, is a centre plus a scale times a draw from one of SciPy's standard laws."""

    law: str
    mirror: str
    is_log: bool
    centre: Variable
    scale: Variable


def standard_form(censored: Variable) -> Standard | None:
    """That of the distribution inside a censored one, if it has such a form."""
    inner = distributions.base(censored)
    if distributions.is_custom(inner) or distributions.family(inner) not in _STANDARD:
        return None
    law, mirror, is_log, standardise = _STANDARD[distributions.family(inner)]
    centre, scale = standardise(*distributions.arguments(inner))
    return Standard(law, mirror, is_log, pt.as_tensor(centre), pt.as_tensor(scale))
