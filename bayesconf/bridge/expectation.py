"""Assemble K(a, b) for a model of independent observations, one observed variable at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod

import jax
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial, register_static
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.censored import censored_diagonal
from bayesconf.bridge.censoring import with_limit
from bayesconf.bridge.families import Parameters, closed_form, information_form
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.integrals import (
    Plan,
    by_formula,
    by_quadrature,
    scored_cross,
    scored_diagonal,
    summed,
)
from bayesconf.bridge.quadrature import LOCATION_SCALE, flatten_guide, guide_for
from bayesconf.bridge.searching import searching_guide
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.bridge.zeros import zero_diagonal
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Expectation, Regression, as_diagonal

Values = Mapping[Variable, Array]
#: Neither a formula nor quadrature applies.
UNKNOWN = Expectation(None, None, 0, 0)


@register_static
@dataclass(frozen=True)
class Place:
    index: int


def _through(parameters: Function, function: Function, *points: Parameters) -> Tensor:
    return function(*map(parameters, points))


def _sum(parts: tuple[Function, ...], *points: Parameters) -> Tensor:
    return sum(part(*points) for part in parts)


def _over_limits(function: Function, times: Tensor, masses: Tensor, *points: Parameters) -> Tensor:
    return (
        jax.vmap(lambda time: function(*((x, time) for x in points)), out_axes=-1)(times) @ masses
    )


def _at_limit(predictor: Function, time: Tensor, theta: Parameters) -> Tensor:
    return predictor((theta, time))


def _each_over_limits(
    each: Function, times: Tensor, masses: Tensor, predictors: Parameters, *points: Parameters
) -> Tensor:
    return _over_limits(Partial(each, predictors), times, masses, *points)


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
    regression = given.regression and replace(
        given.regression,
        predictor=Partial(_at_limit, given.regression.predictor, few[0][0]),
        each=Partial(_each_over_limits, given.regression.each, *few),
    )
    return Expectation(
        Partial(_over_limits, given.cross, *few),
        Partial(_over_limits, given.diagonal, *many),
        given.cross_cost * len(few[0]),
        given.diagonal_cost * len(many[0]),
        regression=regression,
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
        closed = Partial(by_formula, Plan(count, family))
        cross = Partial(_through, translate(term.theta, values), closed)
        return Expectation(cross, as_diagonal(cross), term.data.size, term.data.size)

    sizes = [np.shape(x) for x in evaluate(distributions.slots(rv), point)]
    is_common = all(prod(size) == 1 or not set(size) & set(term.elements) for size in sizes)
    is_standard = name in LOCATION_SCALE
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
    moving = [x for x in values if x.dtype.startswith("float") and sources([x], term.theta)]
    active = tuple(k for k, x in enumerate(values) if x in moving)
    plan = Plan(count, None, rule, active, LOCATION_SCALE[name] if is_standard else ())
    parameters = translate(term.theta, values)
    is_scored = is_standard or _is_elementwise(rv)
    each = Partial(scored_cross if is_scored else by_quadrature, plan, guiding, logp)
    cross = Partial(_through, parameters, Partial(summed, plan, each))
    cost = rule.size * rows * (2 if guide is None else 1)
    if guide is None:
        theta = tuple(point[x][None] for x in term.theta)
        if not np.isfinite(kernels.apply(cross, theta, theta, cost=cost)).all():
            return UNKNOWN
    regression = None if is_common else _regression(term, values, at, parameters, each)
    diagonal, diagonal_cost = as_diagonal(cross), cost
    if is_scored:
        information = Partial(summed, plan, Partial(scored_diagonal, plan, guiding, logp))
        diagonal = Partial(_through, parameters, information)
    if is_standard:
        cost, diagonal_cost = cost // 4, rule.size + count
    if (quick := _quick_diagonal(term)) is not None:
        diagonal, diagonal_cost = quick, (4 if name == "Censored" else 12) * rows
    return Expectation(cross, diagonal, cost, diagonal_cost, is_centred=True, regression=regression)


def _predictor(parameters: Function, place: Place, theta: Parameters) -> Tensor:
    return parameters(theta)[place.index]


def _with_predictors(
    parameters: Function, place: Place, each: Function, predictors: Parameters, *points: Parameters
) -> Tensor:
    k, pairs = place.index, zip(map(parameters, points), predictors, strict=True)
    return each(*((*own[:k], x.reshape(own[k].shape), *own[k + 1 :]) for own, x in pairs))


def _regression(
    term: Term, values: list[Variable], at: Parameters, parameters: Function, each: Function
) -> Regression | None:
    """The predictor is the parameter, of those with a value for each observation, most moved."""
    rows, moved_by = term.data.size, [sources([x], term.theta) for x in values]
    full = [k for k, x in enumerate(at) if np.size(x) == rows and moved_by[k]]
    axes = set(term.elements) - {1}
    fixed = [x for x, own in zip(at, moved_by, strict=True) if not own and set(x.shape) & axes]
    if not full or any((x != x.flat[0]).any() for x in fixed):
        return None
    k = max(full, key=lambda k: sum(x.ndim + 1 for x in moved_by[k]))
    others = sources(values[:k] + values[k + 1 :], term.theta)
    return Regression(
        rows,
        Partial(_predictor, parameters, Place(k)),
        Partial(_with_predictors, parameters, Place(k), each),
        tuple(map(term.theta.index, others)),
    )


def _is_elementwise(rv: Variable) -> bool:
    """Whether each observation takes one number from each parameter."""
    if distributions.is_custom(rv) or distributions.family(rv) in ("Mixture", "Hurdle"):
        return False
    parts = filter(distributions.is_random, distributions.arguments(rv))
    return all(map(_is_elementwise, parts))


def _quick_diagonal(term: Term) -> Function | None:
    """A formula or a table for the information alone."""
    if (form := information_form(term.rv)) is not None:
        closed = Partial(by_formula, Plan(prod(term.elements), form[0]))
        return Partial(_through, translate(term.theta, form[1]), closed)  # type: ignore[no-any-return]
    if distributions.family(term.rv) == "Censored":
        return censored_diagonal(term)
    return zero_diagonal(term)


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
        is_centred=all(part.is_centred for part in parts),
        regression=parts[0].regression if len(parts) == 1 else None,
    )
