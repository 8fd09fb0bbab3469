"""Assemble K(a, b) for a model of independent observations, one observed variable at a time."""

from dataclasses import dataclass
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.lax import stop_gradient
from jax.tree_util import Partial, register_static

from bayesconf._types import Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.families import (
    FAMILIES,
    Family,
    Parameters,
    log_odds,
    negative_binomial_diagonal,
)
from bayesconf.bridge.graphs import sources
from bayesconf.bridge.quadrature import LOCATION_SCALE, Rule, flatten_guide, guide_for
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.model import Expectation


@register_static
@dataclass(frozen=True)
class _Plan:
    """What is fixed about one term's K."""

    #: The number of independent observations.
    count: int
    family: Family | None = None
    rule: Rule | None = None
    #: The parameters that move with theta.
    active: tuple[int, ...] = ()
    location_scale: tuple[int, int] = (0, 0)


def _total(plan: _Plan, each: Tensor) -> Tensor:
    """Identically distributed observations are worked out once."""
    return each.sum() * (plan.count / each.size)


def _closed_form(plan: _Plan, a: Parameters, b: Parameters) -> Tensor:
    assert plan.family is not None
    return _total(plan, plan.family.cross(a, b))


def _by_quadrature(
    plan: _Plan, guide: Function, logp: Function, a: Parameters, b: Parameters
) -> Tensor:
    assert plan.rule is not None
    held = stop_gradient(a)
    y, dy = plan.rule(*jnp.broadcast_arrays(*(jnp.asarray(x, dtype=float) for x in guide(held))))
    density = jax.vmap(logp, in_axes=(0, None))
    reference = density(y, held)
    mass = jnp.exp(reference) * dy
    # Nodes without mass move to the heaviest node, where every derivative is finite.
    usable = jnp.isfinite(mass) & (mass > 1e-25)
    heaviest = jnp.argmax(jnp.where(usable, mass, 0.0), axis=0, keepdims=True)
    y = jnp.where(usable, y, jnp.take_along_axis(y, heaviest, axis=0))
    under_a = density(y, a)
    weights = jnp.where(usable, mass, 0.0) * jnp.exp(under_a - stop_gradient(under_a))
    total = weights.sum(0)
    each = (weights * (density(y, b) - stop_gradient(under_a))).sum(0) / total
    # A rule that misses part of the distribution must not pass for one that does not.
    return _total(plan, each * jnp.where(jnp.abs(stop_gradient(total) - 1) < 1e-3, 1.0, jnp.nan))


def _standardised(
    plan: _Plan, guide: Function, logp: Function, a: Parameters, b: Parameters
) -> Tensor:
    """In a location-scale family with one shape, one quadrature serves every observation."""
    location, scale = plan.location_scale
    if any(jnp.size(x) > 1 for i, x in enumerate(a) if i not in plan.location_scale):
        return _by_quadrature(plan, guide, logp, a, b)
    standard = [jnp.asarray(x, dtype=float).ravel()[0] for x in a]
    standard[location], standard[scale] = jnp.zeros(()), jnp.ones(())

    def parameters(active: Tensor) -> Parameters:
        values = dict(enumerate(standard)) | dict(zip(plan.active, active, strict=True))
        return tuple(x.reshape((1,) * jnp.ndim(a[i])) for i, x in values.items())

    def cross(left: Tensor, right: Tensor) -> Tensor:
        single = _Plan(1, rule=plan.rule)
        return _by_quadrature(single, guide, logp, parameters(left), parameters(right))

    # Differences that vanish at a = b keep the mixed derivative, and its own derivatives, exact.
    point = jnp.stack([standard[i] for i in plan.active])
    information = jax.jacfwd(jax.grad(cross), argnums=1)(point, point)
    gaps = [(a[i] - b[i]) / (b[scale] if i in plan.location_scale else 1.0) for i in plan.active]
    each = sum(
        information[i, j] * left * right
        for i, left in enumerate(gaps)
        for j, right in enumerate(gaps)
    )
    return _total(plan, -0.5 * each)


def _through(parameters: Function, cross: Function, a: Parameters, b: Parameters) -> Tensor:
    return cross(parameters(a), parameters(b))


def _sum(parts: tuple[Function, ...], a: Parameters, b: Parameters) -> Tensor:
    return sum(part(a, b) for part in parts)


def _term_expectation(term: Term) -> Expectation:
    rv, name = term.rv, distributions.family(term.rv)
    count = prod(term.data.shape[: term.data.ndim - rv.owner.op.ndim_supp])
    if name in FAMILIES:
        family, values = FAMILIES[name], distributions.arguments(rv)
        if family.logit is not None:
            values[family.logit] = log_odds(values[family.logit])
        closed = Partial(_closed_form, _Plan(count, family))
        cross = Partial(_through, translate(term.theta, values), closed)
        return Expectation(cross, cross, term.data.size, term.data.size)

    if name in LOCATION_SCALE and name != "TruncatedNormal":
        values = distributions.arguments(rv)
        inputs = [pt.tensor(dtype="float64", shape=value.type.shape) for value in values]
        generic = distributions.redrawn(rv.owner.op, inputs)
    else:
        values = [slot for slot in distributions.slots(rv) if slot.ndim or slot.owner]
        inputs = [value.type() for value in values]
        generic = distributions.with_slots(rv, dict(zip(values, inputs, strict=True)))
    guide = guide_for(generic)
    if guide is None:
        raise NotApplicableError(
            f"The expected information of {term.name!r} ({name}) is not available, and r* and "
            "the Jeffreys prior need it. Use method='profile', or a flat or declared prior."
        )
    rule, numbers = flatten_guide(guide)
    y = pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim)
    density = log_density(generic, y)
    # A node that stands for every observation has the shape of the parameters taken together.
    shape = pt.zeros_like(
        distributions.with_slots(density, {y: pt.zeros((1,) * rv.ndim, dtype=rv.dtype)})
    )
    functions = (
        translate(inputs, [pt.cast(x, "float64") + shape for x in map(pt.as_tensor, numbers)]),
        translate([y, *inputs], density),
    )
    active = tuple(i for i, value in enumerate(values) if sources([value], term.theta))
    plan = _Plan(count, None, rule, active, LOCATION_SCALE.get(name, (0, 0)))
    parameters = translate(term.theta, values)
    cross = Partial(_through, parameters, Partial(_by_quadrature, plan, *functions))
    varied = any(np.any(np.array(value.type.shape) != 1) for value in values)
    cost = rule.size * (count if varied else 1)
    if name == "NegBinomial":
        size, p = distributions.arguments(rv)
        closed = Partial(_closed_form, _Plan(count, Family(negative_binomial_diagonal)))
        diagonal = Partial(_through, translate(term.theta, [size, log_odds(p)]), closed)
        return Expectation(cross, diagonal, cost, cost // 8)
    if name not in LOCATION_SCALE or name == "TruncatedNormal":
        return Expectation(cross, cross, cost, cost)
    diagonal = Partial(_through, parameters, Partial(_standardised, plan, *functions))
    return Expectation(cross, diagonal, cost, rule.size + count)


def expectation(terms: list[Term]) -> Expectation:
    parts = [_term_expectation(term) for term in terms if sources(term.rv.owner.inputs, term.theta)]
    return Expectation(
        Partial(_sum, tuple(part.cross for part in parts)),
        Partial(_sum, tuple(part.diagonal for part in parts)),
        sum(part.cross_cost for part in parts),
        sum(part.diagonal_cost for part in parts),
    )
