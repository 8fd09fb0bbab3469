"""K(a, b) for one observed variable, as a function of its distribution's own parameters."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
    #: The positions of the location and the scale, if the family has them.
    location_scale: tuple[int, ...] = ()


def _total(plan: Plan, each: Tensor) -> Tensor:
    """Identically distributed observations are worked out once."""
    return each.sum() * (plan.count / each.size)


def summed(plan: Plan, each: Function, *points: Parameters) -> Tensor:
    return _total(plan, each(*points))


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
    """K for each observation."""
    y, weights = _nodes(plan, guide, logp, a)
    density = jax.vmap(logp, in_axes=(0, None))
    return (weights * (density(y, b) - density(y, stop_gradient(a)))).sum(0)


def _slopes(function: Function, at: Parameters, active: tuple[int, ...]) -> list[Tensor]:
    """The derivatives of an elementwise function in each active parameter."""
    return [along(function, at, k)[1] for k in active]


def _firsts(arrays: Parameters) -> list[Tensor]:
    return [jnp.ravel(x)[0].reshape((1,) * jnp.ndim(x)).astype(float) for x in arrays]


@dataclass(frozen=True)
class _Scores:
    """Nodes along a first axis, with their probabilities, log densities and scores."""

    y: Tensor
    weights: Tensor
    heights: Tensor
    #: One for each active parameter, and the change in that parameter which it is for.
    scores: list[Tensor]
    units: list[Any]

    @classmethod
    def at(cls, plan: Plan, guide: Function, logp: Function, at: Parameters) -> "_Scores":
        """In a location-scale family with one shape, one set of nodes serves every observation."""
        pair = plan.location_scale
        if pair and all(jnp.size(x) == 1 for k, x in enumerate(at) if k not in pair):
            standard = _firsts(at)
            for value, k in enumerate(pair):
                standard[k] = np.full(standard[k].shape, float(value))
            own = cls.at(
                replace(plan, location_scale=()), lambda x: _firsts(guide(x)), logp, tuple(standard)
            )
            location, scale = (at[k] for k in pair)
            units = [scale if k in pair else 1.0 for k in plan.active]
            return replace(own, y=jax.vmap(lambda y: location + scale * y)(own.y), units=units)
        y, weights = _nodes(plan, guide, logp, at)
        density = partial(jax.vmap(logp, in_axes=(0, None)), y)
        scores = [x - (weights * x).sum(0) for x in _slopes(density, at, plan.active)]
        return cls(y, weights, density(at), scores, [1.0] * len(scores))

    def gaps(self, plan: Plan, a: Parameters, b: Parameters) -> list[Tensor]:
        return [(a[k] - b[k]) / unit for k, unit in zip(plan.active, self.units, strict=True)]


def scored_diagonal(
    plan: Plan, guide: Function, logp: Function, a: Parameters, b: Parameters, at: Parameters
) -> Tensor:
    """Each observation's information, for a family that is elementwise in its parameters."""
    own = _Scores.at(plan, guide, logp, at)
    pairs = list(zip(own.scores, own.gaps(plan, a, b), strict=True))
    # Differences that vanish at a = b keep the mixed derivative, and its own derivatives, exact.
    return -0.5 * sum((own.weights * s * t).sum(0) * x * y for s, x in pairs for t, y in pairs)


def scored_cross(
    plan: Plan, guide: Function, logp: Function, a: Parameters, b: Parameters
) -> Tensor:
    """The same for K, kept to first order in a and b, so that no node is differentiated twice."""
    true, other = stop_gradient((a, b))
    own = _Scores.at(plan, guide, logp, true)

    def covariances(b: Parameters) -> Tensor:
        ratios = jax.vmap(lambda y, height: logp(y, b) - height)(own.y, own.heights)
        return jnp.stack([(own.weights * score * ratios).sum(0) for score in own.scores], axis=-1)

    total = covariances(other)
    for k, slope in zip(plan.active, _slopes(covariances, other, plan.active), strict=True):
        total += slope * (b[k] - other[k])[..., None]
    return sum(gap * total[..., i] for i, gap in enumerate(own.gaps(plan, a, true)))
