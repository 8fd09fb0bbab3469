"""The integral of a power of each observation's density."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.lax import stop_gradient
from jax.tree_util import Partial
from pytensor.graph.basic import Variable

from bayesconf._types import Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.observations import Observations, shared_law
from bayesconf.bridge.quadrature import Rule, flatten_guide, guide_for
from bayesconf.bridge.terms import Term, log_density
from bayesconf.errors import NotApplicableError


def log_power_integral(observations: Observations, term: Term) -> tuple[Function, int]:
    """``function(theta, data, a)``: the log of the integral of f^(1 + a), and its cost.

    The result broadcasts to the shape of the variable's log density. For counts it is a sum.
    """
    a = pt.dscalar()
    if not term.censoring and (closed := _closed_form(term.rv, a)) is not None:
        return observations.function(closed, a), term.data.size
    name, guide = distributions.family(term.rv), guide_for(term.rv)
    is_censored = name == "Censored" or term.censoring
    if guide is None or (is_censored and not has_common_limits(observations, term)):
        whose = "its censoring limits differ between units" if guide else f"it is {name}"
        raise NotApplicableError(
            f"{observations.who} needs the integral of a power of the density of {term.name!r}, "
            f"which is not available because {whose}. Use method='sandwich'."
        )
    # Identically distributed observations share their nodes.
    single = shared_law(term.rv, term.data, observations.start)
    rv, shape = (term.rv, term.data.shape) if single is None else (single, (1,) * single.ndim)
    y = pt.tensor(dtype=term.rv.dtype, shape=shape)
    rule, numbers = flatten_guide(guide)
    spread = [pt.cast(pt.as_tensor(x), "float64") + np.zeros(shape) for x in numbers]
    parts = observations.function(spread), observations.function(log_density(rv, y), y)
    return Partial(_by_quadrature, rule, *parts), rule.size * int(np.prod(shape))


def has_common_limits(observations: Observations, term: Term) -> bool:
    """Whether every unit of a censored variable has the same limits, which are then its design."""
    limits = distributions.arguments(term.rv)[-2:]
    return not term.censoring and all(np.prod(observations.shape_of(x)) == 1 for x in limits)


def _closed_form(rv: Variable, a: Variable) -> Variable | None:
    name, p = distributions.family(rv), distributions.arguments(rv)
    match name:
        case "Normal":
            return -a * (pt.log(p[1]) + 0.5 * np.log(2 * np.pi)) - 0.5 * pt.log1p(a)
        case "MvNormal":
            size = p[1].shape[-1]
            each = a * np.log(2 * np.pi) + pt.log1p(a)
            return -a * _half_log_determinant(p[1]) - 0.5 * size * each
        case "MvStudentT":
            size, df = p[2].shape[-1], p[0]
            half, power = size / 2, (1 + a) * (df + size) / 2
            volume = half * pt.log(df * np.pi) + _half_log_determinant(p[2])
            height = pt.gammaln(df / 2 + half) - pt.gammaln(df / 2)
            return (1 + a) * height - a * volume + pt.gammaln(power - half) - pt.gammaln(power)
        case "Dirichlet":
            raised = (1 + a) * (p[0] - 1) + 1
            value = _log_beta(raised) - (1 + a) * _log_beta(p[0])
            return pt.switch((raised > 0).all(-1), value, np.inf)
        case "Bernoulli":
            return pt.log(p[0] ** (1 + a) + (1 - p[0]) ** (1 + a))
        case "Categorical":
            return pt.log((p[0] ** (1 + a)).sum(-1))
    return None


def _half_log_determinant(matrix: Variable) -> Variable:
    return pt.log(pt.diagonal(pt.linalg.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


def _log_beta(x: Variable) -> Variable:
    return pt.gammaln(x).sum(-1) - pt.gammaln(x.sum(-1))


def _by_quadrature(
    rule: Rule, guide: Function, logp: Function, theta: Any, data: Any, a: Tensor
) -> Tensor:
    still = stop_gradient(theta)
    density = jax.vmap(logp, in_axes=(None, None, 0))
    y, dy, _ = rule.placed(guide(still, data), lambda y: density(still, data, y))
    heights = density(theta, data, y)
    # Dividing by the rule's own total keeps the limit as a goes to zero exact.
    total, power = ((jnp.exp(k * heights) * dy).sum(0) for k in (1.0, 1 + a))
    return jnp.where(jnp.abs(total - 1) < 1e-3, jnp.log(power / total), jnp.nan)
