"""The information in zero-inflated, hurdle and zero-truncated data, from their base family's.

An observation says first whether it is zero and then, if not, what it is. The second part has the
base family's information less that of its own first part.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial, register_static
from pytensor.graph.basic import Variable

from bayesconf._types import Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.families import Family, information_form
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.special import exp, log, log1mexp


@register_static
@dataclass(frozen=True)
class _Plan:
    family: Family
    count: int
    #: Whether the base family's own zeros are seen; whether it has any.
    is_inflated: bool
    is_discrete: bool


def _diagonal(plan: _Plan, parts: Function, *points: Any) -> Tensor:
    def split(theta: Any) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
        """The log chances of a value other than zero, in all and in the base family."""
        share, log_zero, *parameters = parts(theta)
        own = log1mexp(log_zero) if plan.is_discrete else 0.0
        return log(share) + (own if plan.is_inflated else 0.0), own, tuple(parameters)

    def first_part(logs: tuple[Tensor, ...]) -> Tensor:
        # A certain outcome has no information.
        odds = jnp.where(logs[2] < 0, exp(logs[2] - log1mexp(logs[2])), 0.0)
        return -0.5 * odds * jnp.square(logs[0] - logs[1])

    whole, own, parameters = zip(*map(split, points), strict=True)
    rest = plan.family.cross(*parameters) - (first_part(own) if plan.is_discrete else 0.0)
    each = first_part(whole) + exp(whole[2] - own[2]) * rest
    return each.mean() * plan.count


def _is_constant(variable: Variable, value: float, term: Term) -> bool:
    return not sources([variable], term.theta) and bool(np.all(evaluate([variable])[0] == value))


def zero_diagonal(term: Term) -> Function | None:
    """``diagonal(a, b, at)``, or None for another kind of distribution."""
    base, share = term.rv, pt.ones(())
    if distributions.family(base) in ("Mixture", "Hurdle"):
        weights, spike, *others = distributions.arguments(base)
        is_spike = len(others) == 1 and distributions.family(spike) == "DiracDelta"
        if not (is_spike and _is_constant(distributions.arguments(spike)[0], 0, term)):
            return None
        base, share = others[0], weights[..., 1]
    is_inflated = distributions.family(base) != "Truncated"
    if not is_inflated:
        lower, upper = distributions.arguments(base)[-2:]
        base = distributions.base(base)
        is_open = _is_constant(upper, np.inf, term) and "int" in base.dtype
        if not (is_open and _is_constant(lower, 1, term)):
            return None
    if base is term.rv or (form := information_form(base)) is None:
        return None
    is_discrete, zero = "int" in base.dtype, pt.zeros((1,) * base.ndim, dtype=base.dtype)
    value = zero.type()
    log_zero = distributions.with_slots(log_density(base, value), {value: zero})
    parts = translate(term.theta, [share, log_zero if is_discrete else pt.zeros(()), *form[1]])
    return Partial(_diagonal, _Plan(form[0], prod(term.elements), is_inflated, is_discrete), parts)
