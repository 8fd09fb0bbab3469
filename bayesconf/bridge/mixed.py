"""K(a, b) for a model with normal random effects in a linear predictor.

With normal errors the data are normal with covariance D + Z Z', and K is exact. Otherwise the
predictor is treated as if it were observed with the precision that the data give it when the
effects are zero, as in Natarajan and Kass's (2000) approximate Jeffreys prior.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.effects import Effects
from bayesconf.bridge.expectation import expectation
from bayesconf.bridge.graphs import evaluate, is_affine, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.blocks import Layout, Root, times
from bayesconf.likelihood.model import Expectation, as_diagonal
from bayesconf.likelihood.sparsity import sparsity

_APPROXIMATION = "Natarajan and Kass's approximation to the information"


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Mixed:
    #: K given that the effects are zero; it takes theta and a shift of the predictors.
    conditional: Function
    #: ``predictors(theta, effects)``, and ``precisions(theta)`` if the errors are normal.
    predictors: Function
    precisions: Function | None
    layout: Layout
    #: The block of each predictor.
    owners: Array
    size: int = field(metadata={"static": True})

    def _expanded(self, theta: Any) -> tuple[Tensor, Tensor]:
        """The predictors without the effects, and Z with one column for each seed."""
        mean, along = jax.linearize(
            lambda point: self.predictors(theta, self.layout.effects(point)), self.layout.origin
        )
        return mean, jax.vmap(along, out_axes=1)(self.layout.seeds)

    def _weights(self, at: Any) -> Tensor:
        zero = jnp.zeros(self.size)

        def slope(shift: Tensor) -> Tensor:
            return jax.grad(lambda x: self.conditional((at, x), (at, shift), (at, zero)))(zero)

        return jax.jvp(slope, (zero,), (zero + 1,))[1]

    def diagonal(self, a: Any, b: Any, at: Any) -> Tensor:
        layout, width, zero = self.layout, self.layout.width, jnp.zeros(self.size)
        (mean_a, z_a), (mean_b, z_b) = self._expanded(a), self._expanded(b)
        weights = self._weights(at) if self.precisions is None else self.precisions(b)
        owners = jnp.minimum(self.owners, len(layout.padding) - 1)

        def by_block(left: Tensor, right: Tensor) -> Tensor:
            if len(layout.padding) == 1:
                return (left.T * weights @ right)[None]
            each = left[:, :, None] * (weights[:, None] * right)[:, None]
            return layout.by_block(each, owners)[:-1]

        own, shared = z_b[:, :width], z_b[:, width:]
        root = Root.of(
            jnp.eye(width) + by_block(own, own),
            by_block(own, shared),
            jnp.eye(layout.border) + shared.T * weights @ shared,
        )
        # The rows of Z, times the root of the effects' covariance given the data.
        if len(layout.padding) == 1:
            own = own @ root.blocks[0].T
            shared = (shared - own @ root.ties[0]) @ root.border.T
        else:
            own = times(root.blocks[owners], own[..., None])[..., 0]
            shared = (shared - (root.ties[owners] * own[..., None]).sum(1)) @ root.border.T
        spanning = jnp.column_stack([mean_a - mean_b, z_a[:, width:]])
        explained = [
            by_block(own, spanning),
            shared.T * weights @ spanning,
            by_block(own, z_a[:, :width]),
            by_block(shared, z_a[:, :width]),
        ]
        total = sum(jnp.square(part).sum() for part in explained) - weights @ (z_a**2).sum(1)
        if self.precisions is not None:
            total += (weights**2 / self.precisions(a)) @ ((own**2).sum(1) + (shared**2).sum(1))
        # Effects that dwarf the errors leave these differences with no digits.
        is_sound = jnp.diagonal(root.blocks, axis1=-2, axis2=-1).min() > 1e-5
        total += 2 * self.conditional((a, zero), (b, zero), (at, zero))
        return total * jnp.where(is_sound, 0.5, jnp.nan)

    def cross(self, a: Any, b: Any) -> Tensor:
        return self.diagonal(a, b, a)


def _linear_part(
    rv: Variable, vector: Variable, fits: Callable[[Variable], bool]
) -> Variable | None:
    """The one variable, linear in the effects, through which they reach a distribution."""
    found, stack = set(), distributions.slots(rv)
    while stack:
        if sources([x := stack.pop()], [vector]):
            if x is vector or (is_affine(x, [vector]) and fits(x)):
                found.add(x)
            else:
                stack += x.owner.inputs
    return found.pop() if len(found) == 1 and vector not in found else None


def mixed_expectation(
    effects: Effects,
    terms: list[Term],
    theta: list[Variable],
    point: Mapping[Variable, Array],
) -> Expectation | None:
    """None if the model is not of this kind."""
    if not effects.are_normal:
        return None
    vector, known = effects.vector, {**point, effects.vector: effects.generic}
    variables = [effects.within(term.rv) for term in terms]
    moved = {t: rv for t, rv in zip(terms, variables, strict=True) if sources([rv], [vector])}
    is_exact = effects.loglik.is_normal and all(
        distributions.family(x) == "Normal" for x in moved.values()
    )
    parts = {}
    for term, rv in moved.items():
        if is_exact:
            parts[term] = distributions.arguments(rv)[0] + np.zeros(term.shape)
            continue
        most = term.data.size
        part = _linear_part(rv, vector, lambda x: evaluate([x], known)[0].size <= most)  # noqa: B023
        if part is None or rv.owner.op.ndim_supp:
            return None
        parts[term] = part
    shapes = [x.shape for x in evaluate(list(parts.values()), known)]
    ends = np.cumsum([0, *map(np.prod, shapes)]).astype(int).tolist()
    shift, zero = pt.tensor(dtype="float64", shape=(ends[-1],)), {vector: pt.zeros(effects.size)}
    given = dict(zip(terms, variables, strict=True))
    for i, (term, part) in enumerate(() if is_exact else parts.items()):
        shifted = part + shift[ends[i] : ends[i + 1]].reshape(shapes[i])
        given[term] = distributions.with_slots(given[term], {part: shifted})
    given = {term: distributions.with_slots(rv, zero) for term, rv in given.items()}
    held = [replace(term, rv=rv, theta=[*theta, shift]) for term, rv in given.items()]
    conditional = expectation(held, {**point, shift: np.zeros(ends[-1])})
    if conditional.diagonal is None:
        return None

    predictors = translate([*theta, vector], pt.concatenate([x.ravel() for x in parts.values()]))
    precisions = None
    if is_exact:
        each = [(distributions.arguments(given[t])[1] + np.zeros(t.shape)) ** -2 for t in parts]
        precisions = translate(theta, pt.concatenate([x.ravel() for x in each]))
    layout, generic = effects.layout, tuple(point[x] for x in theta)
    rows, columns = sparsity(predictors, generic, effects.generic, ends[-1]).nonzero()
    owners, inside = np.zeros(ends[-1], dtype=int), layout.places[columns] < layout.padding.size
    owners[rows[inside]] = layout.places[columns[inside]] // layout.width
    mixed = _Mixed(conditional.diagonal, predictors, precisions, layout, owners, ends[-1])
    tied = layout.width + layout.border
    cost = conditional.diagonal_cost + ends[-1] * tied * (4 + min(layout.width, 8))
    diagonal = Partial(_Mixed.diagonal, mixed)
    if not is_exact:
        return Expectation(None, diagonal, 0, cost, approximation=_APPROXIMATION)
    if conditional.cross is None:
        return Expectation(None, diagonal, 0, cost)
    exact = replace(mixed, conditional=as_diagonal(conditional.cross))
    return Expectation(Partial(_Mixed.cross, exact), diagonal, cost, cost)
