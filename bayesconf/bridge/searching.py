"""Find where a user's own scalar distribution has its mass, inside the traced function."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge.quadrature import Rule
from bayesconf.likelihood.batching import map_rows

_STEPS = np.linspace(-8.0, 8.0, 33)
_ROUNDS = 9


def _heights(logp: Function, parameters: Any, y: Tensor) -> Tensor:
    values = jax.vmap(logp, in_axes=(0, None))(y, parameters)
    return jnp.where(values < jnp.inf, values, -jnp.inf)


def _zoom(rule: Rule, logp: Function, ends: Tensor, start: Tensor, parameters: Any) -> Any:
    """Recentre and rescale a wide grid on the mass that it finds, in y or in log y."""
    steps = _STEPS.reshape(-1, *[1] * (start.ndim - 1))

    def again(state: Tensor, _: None) -> tuple[Tensor, None]:
        centre, spread = state
        x, widths = centre + spread * np.sinh(steps), spread * np.cosh(steps)
        heights = _heights(logp, parameters, jnp.exp(x) if rule.is_log else x) + x * rule.is_log
        mass = jax.nn.softmax(heights + jnp.log(widths), axis=0)
        moved = centre + spread * jnp.sinh((mass * steps).sum(0))
        size = jnp.exp((mass * jnp.log(jnp.abs(x - moved) + widths / 6)).sum(0))
        return jnp.where(
            jnp.isfinite(size), jnp.stack([moved, size]), jnp.stack([centre, 8 * spread])
        ), None

    centre, spread = jax.lax.scan(again, start, length=_ROUNDS)[0]
    return ends[0] + 0 * centre, ends[1] + 0 * centre, centre, 1.3 * spread


def _bracket(logp: Function, start: Tensor, parameters: Any) -> Any:
    """The range of whole numbers outside which the mass is negligible."""
    steps = np.linspace(0, 1, 48).reshape(-1, *[1] * (start.ndim - 1))

    def again(state: Tensor, _: None) -> tuple[Tensor, None]:
        low, high = jnp.arcsinh(state)
        y = jnp.round(jnp.sinh(low + (high - low) * steps))
        heights = _heights(logp, parameters, y)
        kept = heights >= heights.max(0) - 34
        first, last = jnp.where(kept, y, jnp.inf).min(0), jnp.where(kept, y, -jnp.inf).max(0)
        below = jnp.where(y < first, y, y[0]).max(0)
        return jnp.stack([below, jnp.where(y > last, y, y[-1]).min(0)]), None

    return tuple(jax.lax.scan(again, start, length=3)[0])


def _at(logp: Function, parameters: Any, y: Tensor) -> Tensor:
    return logp(y, parameters)


def searching_guide(logp: Function, at: Any, data: Array) -> tuple[Rule, Function, int] | None:
    """A rule, the function that places it, and how many distinct distributions there are.

    ``logp(y, parameters)`` is tried at the parameters ``at``, to see where it is finite.
    """
    size = float(np.abs(data).max()) or 1.0
    trials = np.array([data.flat[0], -size, -1, 2, 1 + size], dtype=float)
    for shape in ((1,) * data.ndim, data.shape):
        y = trials.reshape(-1, *[1] * data.ndim) + np.zeros(shape)
        try:
            possible = np.isfinite(map_rows(_at, (logp, at), (y,), data.size))
        except (TypeError, ValueError):
            continue
        lower = -np.inf if data.min() < 0 or possible[1:3].any() else 0.0
        upper = np.inf if lower or data.max() > 1 or possible[3:].any() else 1.0
        spread = np.ones(possible.shape[1:])
        if data.dtype.kind == "i":
            start = np.stack([max(lower, -1e9) * spread, min(upper, 1e9) * spread])
            return Rule(0, False, 0), Partial(_bracket, logp, start), spread.size
        is_log = lower == 0 and upper == np.inf
        start = np.stack([0.5 * spread * (upper == 1), spread / 4])
        rule = Rule(1, is_log, 0)
        return rule, Partial(_zoom, rule, logp, np.array([lower, upper]), start), spread.size
    return None
