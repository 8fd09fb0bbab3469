"""The likelihood with its random effects integrated out, as a function that JAX can trace."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import logsumexp

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood.batching import called
from bayesconf.likelihood.blocks import Layout, Point, Root, times

#: Gauss-Hermite nodes along each axis, by the number of effects in a block.
NODES, _FEWER_NODES = {1: 21, 2: 9, 3: 5}, {1: 9, 2: 5, 3: 4}
_ITERATIONS = 150
_LOG_ROOT = 0.5 * np.log(2 * np.pi)
#: JAX then traces and differentiates a function once, however often it is used.
_call = jax.jit(called)


@cache
def _rule(nodes: int, width: int) -> tuple[Array, Array]:
    """Standard nodes, and log weights for an integrand that includes the normal density."""
    x, weights = np.polynomial.hermite_e.hermegauss(nodes)
    grid = np.array(list(product(range(nodes), repeat=width)))
    return x[grid], (np.log(weights) + x**2 / 2)[grid].sum(axis=1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Marginal:
    """``marginal(theta, data)``, by adaptive quadrature or by Laplace's approximation."""

    #: ``joint(theta, data, effects)``: the terms of the joint log density.
    joint: Function
    layout: Layout
    #: Along each axis of a block; 1 gives Laplace's approximation.
    nodes: int = field(metadata={"static": True})
    #: Whether the joint density is normal in the effects, which makes that exact.
    is_normal: bool = field(metadata={"static": True})

    @property
    def passes(self) -> int:
        """Roughly how many evaluations of the joint density one of the marginal costs."""
        hessian = 2 * (1 + self.layout.width + self.layout.border)
        return hessian if self.is_normal else 3 * hessian + self.nodes**self.layout.width

    @property
    def coarse(self) -> "Marginal":
        """With the fewer nodes that will do beside the error of a simulation."""
        return replace(self, nodes=min(self.nodes, _FEWER_NODES.get(self.layout.width, 1)))

    def __call__(self, theta: Any, data: Any) -> Tensor:
        layout = self.layout

        def terms(point: Point, theta: Any = theta) -> tuple[Tensor, Tensor]:
            unused = jnp.where(layout.padding, -(point[0] ** 2) / 2 - _LOG_ROOT, 0.0).sum(-1)
            return _call(self.joint, theta, data, layout.effects(point)), unused

        def total(point: Point, theta: Any = theta) -> Tensor:
            return sum(part.sum() for part in terms(point, theta))

        def by_block(point: Point, theta: Any = theta) -> Tensor:
            joint, unused = terms(point, theta)
            return layout.by_block(joint, layout.owners) + jnp.append(unused, 0.0)

        if self.is_normal:
            gradient, curvature = _expand(total, layout.origin, layout)
            root = Root.of(*curvature)
            mode = root.solve(gradient)
        else:
            held = stop_gradient(theta)
            mode, fixed = _mode(lambda x: total(x, held), lambda x: by_block(x, held), layout)

            # Each step with the Hessian held fixed makes one more derivative of the mode exact.
            def follow(point: Point, _: None) -> tuple[Point, None]:
                return jax.tree.map(jnp.add, point, fixed.solve(jax.grad(total)(point))), None

            mode = jax.lax.scan(follow, mode, length=2, unroll=True)[0]
            root = Root.of(*_expand(total, mode, layout)[1])
        volumes, shared = root.log_volumes
        if self.nodes == 1:
            size = layout.padding.size + layout.border
            return total(mode) + volumes.sum() + shared + size * _LOG_ROOT
        nodes, log_weights = _rule(self.nodes, layout.width)

        def at_node(node: Tensor) -> Tensor:
            return by_block((mode[0] + times(root.blocks.mT, node[:, None])[..., 0], mode[1]))

        values = jax.vmap(at_node, out_axes=1)(nodes)
        return (logsumexp(values[:-1] + log_weights, axis=1) + volumes).sum() + values[-1, 0]


def _expand(
    total: Callable[[Point], Tensor], point: Point, layout: Layout
) -> tuple[Point, tuple[Tensor, Tensor, Tensor]]:
    """The gradient, and minus the Hessian within the blocks, with the border, and in the border."""
    gradient, along = jax.linearize(jax.grad(total), point)
    cells, border = jax.vmap(along, out_axes=-1)(layout.seeds)
    width = layout.width
    return gradient, (-cells[..., :width], -cells[..., width:], -border[:, width:])


def _mode(
    total: Callable[[Point], Tensor], by_block: Callable[[Point], Tensor], layout: Layout
) -> tuple[Point, Root]:
    """Newton's method with backtracking: each block on its own, unless a border ties them."""

    def pool(each: Tensor, shared: Tensor) -> Tensor:
        return (each.sum() + shared)[None] if layout.border else each

    def choose(flags: Tensor, new: Any, old: Any) -> Any:
        def pick(x: Tensor, y: Tensor) -> Tensor:
            return jnp.where(flags.reshape(-1, *[1] * (x.ndim - 1)), x, y) if x.size else x

        return jax.tree.map(pick, new, old)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, length, kept = state
        point, value, step, gain, _ = kept
        trial = point[0] + length[:, None] * step[0], point[1] + length[0] * step[1]
        values = by_block(trial)
        height = pool(values[:-1], values[-1])
        gradient, (blocks, ties, border) = _expand(total, trial, layout)
        root = Root.of(blocks, ties, border)
        move = root.solve(gradient)
        # Where the density is not concave, go up its gradient instead.
        own = jnp.diagonal(blocks, axis1=-2, axis2=-1), jnp.diagonal(border)
        plain = jax.tree.map(lambda slope, bend: slope / (1 + jnp.abs(bend)), gradient, own)
        move = choose(jnp.isfinite(pool(move[0].sum(-1), move[1].sum())), move, plain)
        rise = pool((gradient[0] * move[0]).sum(-1), gradient[1] @ move[1])
        good = (height >= value - 1e-13 * (1 + jnp.abs(height))) & jnp.isfinite(rise + height)
        good |= (gain < 1e-6) & jnp.isfinite(rise + height)
        kept = choose(good, (trial, height, move, rise, root), kept)
        return count + 1, jnp.where(good, 1.0, 0.2 * length), kept

    def unfinished(state: tuple[Any, ...]) -> Tensor:
        count, _, (_, value, _, gain, _) = state
        live = (gain > 1e-13) & (jnp.isfinite(value) | (count == 0))
        return (count < _ITERATIONS) & live.any()

    (count, width), size = layout.padding.shape, layout.border
    ones = jnp.ones(1 if size else count)
    root = Root(*map(jnp.zeros, ((count, width, width), (count, width, size), (size, size))))
    start = layout.origin, -jnp.inf * ones, layout.origin, jnp.inf * ones, root
    point, _, _, gain, root = jax.lax.while_loop(unfinished, advance, (0, ones, start))[2]
    return (jnp.where((gain < 1e-6).all(), point[0], jnp.nan), point[1]), root
