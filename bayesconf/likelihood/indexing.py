"""Picking rows and summing them by group. XLA's scatter is slow, so small ones use a matrix."""

import jax
import jax.numpy as jnp

from bayesconf._types import Tensor

#: The most groups for which a product with a matrix of zeros and ones is the quicker.
_FEW = 32


def _indicators(groups: Tensor, count: int) -> Tensor:
    return (groups[:, None] % count == jnp.arange(count)).astype(float)


@jax.custom_jvp
def take(x: Tensor, rows: Tensor) -> Tensor:
    return jnp.asarray(x)[rows]


@take.defjvp
def _take_jvp(
    inputs: tuple[Tensor, Tensor], tangents: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor]:
    (x, rows), change = inputs, tangents[0]
    moved = change[rows] if len(x) > _FEW else jnp.tensordot(_indicators(rows, len(x)), change, 1)
    return take(x, rows), moved


def sum_by(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Sums over the first axis. A value that is not finite spoils only its own group."""
    if count > _FEW:
        return jax.ops.segment_sum(values, groups, count)
    indicators, is_finite = _indicators(groups, count).T, jnp.isfinite(values)
    spoilt = jnp.tensordot(indicators, jnp.where(is_finite, 0.0, 1.0), 1) > 0
    return jnp.where(
        spoilt, -jnp.inf, jnp.tensordot(indicators, jnp.where(is_finite, values, 0.0), 1)
    )
