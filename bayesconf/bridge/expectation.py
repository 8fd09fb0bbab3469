"""Assemble K(a, b) for a model of independent observations, one observed variable at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.lax import stop_gradient
from jax.tree_util import Partial, register_static
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.censored import censored_diagonal
from bayesconf.bridge.censoring import with_limit
from bayesconf.bridge.families import Family, Parameters, closed_form, information_form
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.quadrature import LOCATION_SCALE, Rule, flatten_guide, guide_for
from bayesconf.bridge.searching import searching_guide
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.bridge.zeros import zero_diagonal
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Expectation, as_diagonal

Values = Mapping[Variable, Array]
#: Neither a formula nor quadrature applies.
UNKNOWN = Expectation(None, None, 0, 0)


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


def _closed_form(plan: _Plan, *points: Parameters) -> Tensor:
    assert plan.family is not None
    return _total(plan, plan.family.cross(*points))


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
    plan: _Plan, guide: Function, logp: Function, a: Parameters, b: Parameters, at: Parameters
) -> Tensor:
    """In a location-scale family with one shape, one quadrature serves every observation."""
    location, scale = plan.location_scale
    if any(jnp.size(x) > 1 for i, x in enumerate(a) if i not in plan.location_scale):
        return _by_quadrature(plan, guide, logp, a, b)
    standard = [jnp.asarray(x, dtype=float).ravel()[0] for x in at]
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
    gaps = [(a[i] - b[i]) / (at[scale] if i in plan.location_scale else 1.0) for i in plan.active]
    each = sum(
        information[i, j] * left * right
        for i, left in enumerate(gaps)
        for j, right in enumerate(gaps)
    )
    return _total(plan, -0.5 * each)


def _through(parameters: Function, function: Function, *points: Parameters) -> Tensor:
    return function(*map(parameters, points))


def _sum(parts: tuple[Function, ...], *points: Parameters) -> Tensor:
    return sum(part(*points) for part in parts)


def _over_limits(function: Function, times: Tensor, masses: Tensor, *points: Parameters) -> Tensor:
    return masses @ jax.vmap(lambda time: function(*((x, time) for x in points)))(times)


def _randomly_censored(term: Term, point: Values) -> Expectation:
    """The average of K over the distribution of the censoring time."""
    design, time = term.censoring, pt.dscalar()
    assert design is not None
    if design.times is None:
        return Expectation(None, censored_diagonal(term), 0, 256)
    rv = with_limit(term.rv, design.side, time)
    fixed = replace(term, rv=rv, theta=[*term.theta, time], censoring=None)
    given = _term_expectation(fixed, {**point, time: np.median(design.times)})
    if given.cross is None or given.diagonal is None:
        return UNKNOWN
    few, many = design.nodes(8), design.nodes(int(np.clip(1024 // given.diagonal_cost, 8, 32)))
    return Expectation(
        Partial(_over_limits, given.cross, *few),
        Partial(_over_limits, given.diagonal, *many),
        given.cross_cost * len(few[0]),
        given.diagonal_cost * len(many[0]),
    )


def _single(rv: Variable) -> Variable:
    """One observation, to stand for all those that share its parameters."""
    try:
        return distributions.remade(rv, lambda x: x, (1,) * rv.ndim, rv.ndim)
    except NotImplementedError:
        return rv


def _term_expectation(term: Term, point: Values) -> Expectation:
    rv, name, count = term.rv, distributions.family(term.rv), prod(term.elements)
    if term.censoring is not None:
        return _randomly_censored(term, point)
    if name == "RandomWalk":
        axis = -rv.owner.op.ndim_supp
        parts = zip(distributions.arguments(rv), np.split(term.data, [1], axis=axis), strict=False)
        return expectation([replace(term, rv=part, data=data) for part, data in parts], point)
    if (form := closed_form(rv)) is not None:
        family, values = form
        closed = Partial(_closed_form, _Plan(count, family))
        cross = Partial(_through, translate(term.theta, values), closed)
        return Expectation(cross, as_diagonal(cross), term.data.size, term.data.size)

    sizes = [np.shape(x) for x in evaluate(distributions.slots(rv), point)]
    is_common = all(prod(size) == 1 or not set(size) & set(term.elements) for size in sizes)
    is_standard = name in LOCATION_SCALE and name != "TruncatedNormal"
    if is_standard:
        values = distributions.arguments(rv)
        inputs = [pt.tensor(dtype="float64", shape=value.type.shape) for value in values]
        generic = distributions.redrawn(rv.owner.op, inputs)
    else:
        values = [
            slot for slot in distributions.slots(rv) if slot.ndim or slot.owner or slot in point
        ]
        inputs = [value.type() for value in values]
        generic = distributions.with_slots(rv, dict(zip(values, inputs, strict=True)))
        if is_common and not rv.owner.op.ndim_supp:
            generic = _single(generic)
    guide, is_custom = guide_for(generic), distributions.has_custom(rv)
    if guide is None and not (is_custom and not term.corners and term.is_elementwise(point)):
        return UNKNOWN
    y = pt.tensor(dtype=rv.dtype, shape=(None,) * rv.ndim)
    density = log_density(generic, y)
    logp, at = translate([y, *inputs], density), tuple(evaluate(values, point))
    if guide is None:
        if name == "Censored" or (searched := searching_guide(logp, at, term.data)) is None:
            return UNKNOWN
        rule, guiding, rows = searched
    else:
        rule, numbers = flatten_guide(guide)
        # A node that stands for every observation has the shape of the parameters taken together.
        single = dict(zip(inputs, at, strict=True)) | {y: np.zeros((1,) * rv.ndim, dtype=rv.dtype)}
        shape = np.shape(evaluate([density], single)[0])
        spread = [pt.cast(x, "float64") + np.zeros(shape) for x in map(pt.as_tensor, numbers)]
        guiding = translate(inputs, spread)
        rows = 1 if is_common else count
    active = tuple(i for i, value in enumerate(values) if sources([value], term.theta))
    plan = _Plan(count, None, rule, active, LOCATION_SCALE.get(name, (0, 0)))
    parameters = translate(term.theta, values)
    cross = Partial(_through, parameters, Partial(_by_quadrature, plan, guiding, logp))
    cost = rule.size * rows * (2 if guide is None else 1)
    if guide is None:
        theta = tuple(point[x][None] for x in term.theta)
        if not np.isfinite(kernels.apply(cross, theta, theta, cost=cost)).all():
            return UNKNOWN
    if (form := information_form(rv)) is not None:
        closed = Partial(_closed_form, _Plan(count, form[0]))
        diagonal = Partial(_through, translate(term.theta, form[1]), closed)
        return Expectation(cross, diagonal, cost, 12 * rows)
    if (diagonal := zero_diagonal(term)) is not None:
        return Expectation(cross, diagonal, cost, 12 * rows)
    if name == "Censored" and (diagonal := censored_diagonal(term)) is not None:
        return Expectation(cross, diagonal, cost, 4 * rows)
    if not is_standard:
        return Expectation(cross, as_diagonal(cross), cost, cost)
    diagonal = Partial(_through, parameters, Partial(_standardised, plan, guiding, logp))
    return Expectation(cross, diagonal, cost, rule.size + count)


def expectation(terms: list[Term], point: Values) -> Expectation:
    """``point`` has a generic value for every placeholder."""
    moving = [term for term in terms if sources(term.rv.owner.inputs, term.theta)]
    return added([_term_expectation(term, point) for term in moving])


def added(parts: list[Expectation]) -> Expectation:
    """K for independent parts of the data, taken together."""
    crosses, diagonals = tuple(x.cross for x in parts), tuple(x.diagonal for x in parts)
    return Expectation(
        None if None in crosses else Partial(_sum, crosses),
        None if None in diagonals else Partial(_sum, diagonals),
        sum(part.cross_cost for part in parts),
        sum(part.diagonal_cost for part in parts),
    )
