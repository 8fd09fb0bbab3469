"""K(a, b) for one observed variable, as a function of its distribution's own parameters."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.tree_util import register_static

from bayesconf._types import Function, Tensor
from bayesconf.bridge.families import Family, Parameters
from bayesconf.bridge.quadrature import Rule
from bayesconf.likelihood.separable import along


@register_static
@dataclass(frozen=True)
class Plan:
    """What is fixed about one term's K."""

    #: The number of independent observations.
    count: int
    family: Family | None = None
    rule: Rule | None = None
    #: The parameters that move with theta.
    active: tuple[int, ...] = ()
    location_scale: tuple[int, int] = (0, 0)


def _total(plan: Plan, each: Tensor) -> Tensor:
    """Identically distributed observations are worked out once."""
    return each.sum() * (plan.count / each.size)


def by_formula(plan: Plan, *points: Parameters) -> Tensor:
    assert plan.family is not None
    return _total(plan, plan.family.cross(*points))


def _nodes(plan: Plan, guide: Function, logp: Function, at: Parameters) -> tuple[Tensor, Tensor]:
    """Nodes along a new first axis, and their probabilities; NaN if the rule misses any mass."""
    assert plan.rule is not None
    held = stop_gradient(at)
    density = jax.vmap(logp, in_axes=(0, None))
    y, _, mass = plan.rule.placed(guide(held), lambda y: density(y, held))
    heights = density(y, at)
    weights = mass * jnp.exp(heights - stop_gradient(heights))
    is_whole = jnp.abs(mass.sum(0) - 1) < 1e-3
    return y, weights / jnp.where(is_whole, weights.sum(0), jnp.nan)


def by_quadrature(
    plan: Plan, guide: Function, logp: Function, a: Parameters, b: Parameters
) -> Tensor:
    y, weights = _nodes(plan, guide, logp, a)
    density = jax.vmap(logp, in_axes=(0, None))
    return _total(plan, (weights * (density(y, b) - density(y, stop_gradient(a)))).sum(0))


def _slopes(function: Function, at: Parameters, active: tuple[int, ...]) -> list[Tensor]:
    """The derivatives of an elementwise function in each active parameter."""
    return [along(function, at, k)[1] for k in active]


def _firsts(arrays: Parameters) -> list[Tensor]:
    return [jnp.ravel(x)[0].reshape((1,) * jnp.ndim(x)).astype(float) for x in arrays]


def _standard_scores(
    plan: Plan, guide: Function, logp: Function, at: Parameters
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """At location 0 and scale 1: nodes, probabilities, log densities and scores."""
    standard = _firsts(at)
    for value, k in enumerate(plan.location_scale):
        standard[k] = np.full(standard[k].shape, float(value))
    y, weights = _nodes(plan, lambda x: _firsts(guide(x)), logp, tuple(standard))
    density = partial(jax.vmap(logp, in_axes=(0, None)), y)
    scores = jnp.stack([x.ravel() for x in _slopes(density, tuple(standard), plan.active)], axis=1)
    return y, weights.ravel(), density(tuple(standard)), scores - weights.ravel() @ scores


def _has_one_shape(plan: Plan, at: Parameters) -> bool:
    return all(jnp.size(x) == 1 for k, x in enumerate(at) if k not in plan.location_scale)


def _gaps(plan: Plan, a: Parameters, b: Parameters, at: Parameters) -> list[Tensor]:
    scale = at[plan.location_scale[1]]
    return [(a[k] - b[k]) / (scale if k in plan.location_scale else 1.0) for k in plan.active]


def standard_diagonal(
    plan: Plan, guide: Function, logp: Function, a: Parameters, b: Parameters, at: Parameters
) -> Tensor:
    """In a location-scale family with one shape, one quadrature serves every observation."""
    if not _has_one_shape(plan, a):
        return by_quadrature(plan, guide, logp, a, b)
    _, weights, _, scores = _standard_scores(plan, guide, logp, at)
    information, gaps = scores.T * weights @ scores, list(enumerate(_gaps(plan, a, b, at)))
    # Differences that vanish at a = b keep the mixed derivative, and its own derivatives, exact.
    return _total(plan, -0.5 * sum(information[i, j] * x * y for i, x in gaps for j, y in gaps))


def standard_cross(
    plan: Plan, guide: Function, logp: Function, a: Parameters, b: Parameters
) -> Tensor:
    """The same for K, kept to first order in a and b, so that no node is differentiated twice."""
    if not _has_one_shape(plan, a):
        return by_quadrature(plan, guide, logp, a, b)
    true, other = stop_gradient((a, b))
    y, weights, heights, scores = _standard_scores(plan, guide, logp, true)
    location, scale = (true[k] for k in plan.location_scale)

    def covariances(b: Parameters) -> Tensor:
        ratios = jax.vmap(lambda y, own: logp(location + scale * y, b) - own, out_axes=-1)
        return ratios(y, heights) @ (weights[:, None] * scores)

    total = covariances(other)
    for k, slope in zip(plan.active, _slopes(covariances, other, plan.active), strict=True):
        total += slope * (b[k] - other[k])[..., None]
    gaps = _gaps(plan, a, true, true)
    return _total(plan, sum(gap * total[..., i] for i, gap in enumerate(gaps)))
