"""Derivatives of a sum over observations, taken in the few predictors that each one has.

A regression's log density depends on the parameters through one to three numbers. Differentiating
it in those, and leaving the rest to the chain rule, spares a pass over the data for each parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import jax
import jax.numpy as jnp

from bayesconf._types import Data, Function, Tensor
from bayesconf.likelihood.frame import Frame

Predictors = tuple[Tensor, ...]
_MOST_PAIRED = 12


def along(function: Callable[[Predictors], Any], at: Predictors, k: int) -> tuple[Any, Any]:
    """An elementwise function's value, and its derivative in one of its arguments."""
    return jax.jvp(  # type: ignore[no-any-return]
        lambda x: function((*at[:k], x, *at[k + 1 :])), (at[k],), (jnp.ones_like(at[k]),)
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Separable:
    """The sum of ``density(predictors(theta), theta, data)``, which is elementwise in the first.

    Each predictor is one number, or is linear in the working coordinates.
    """

    predictors: Function
    density: Function

    def derivatives(self, frame: Frame, z: Tensor, data: Data) -> tuple[Tensor, Tensor, Tensor]:
        def predictors(z: Tensor) -> Predictors:
            return self.predictors(frame.theta(z))  # type: ignore[no-any-return]

        def density(x: Predictors) -> Tensor:
            return self.density(x, frame.theta(z), data)

        at, jacobians = predictors(z), jax.jacfwd(predictors)(z)
        gradient, hessian = 0.0, 0.0
        for j, k in combinations_with_replacement(range(len(at)), 2):
            (value, first), (_, second) = along(partial(along, density, k=k), at, j)
            block = _contracted(second, jacobians[j], jacobians[k])
            hessian += block if j == k else block + block.T
            if j == k:
                gradient += _contracted(first, jacobians[k], jnp.ones(1))[:, 0]
            if j == k and at[k].size == 1:
                bend = jax.jacfwd(jax.jacfwd(predictors))(z)[k]
                hessian += first.sum() * bend.reshape(block.shape)
        return value.sum(), gradient, hessian


def _contracted(weights: Tensor, *jacobians: Tensor) -> Tensor:
    """The weighted sum over the observations of the outer product of two gradients."""
    shapes = [x.shape[:-1] if x.size == x.shape[-1] else weights.shape for x in jacobians]
    left, right = (
        jnp.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1])
        for x, shape in zip(jacobians, shapes, strict=True)
    )
    weights = weights.ravel()
    if len(left) == 1 or len(right) == 1:
        sums = [x[0] if len(x) == 1 else weights @ x for x in (left, right)]
        return jnp.outer(*sums) * (weights.sum() if len(left) == len(right) else 1.0)
    if left.shape[1] > _MOST_PAIRED:
        return left.T * weights @ right
    # These products are the same for every data set, so a batch is one matrix product.
    return jnp.tensordot(weights, left[:, :, None] * right[:, None], 1)
