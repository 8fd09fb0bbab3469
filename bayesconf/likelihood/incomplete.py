"""Incomplete gamma and beta functions that can be differentiated to any order in every argument.

Each integrand is log-concave in the logarithm or logit of its variable. The tail that leads away
from its mode is integrated by a fixed double-exponential rule, which JAX differentiates as it is.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient

from bayesconf._types import Tensor
from bayesconf.likelihood import special

_STEPS = np.linspace(-3.7, 2.7, 76)
_DISTANCES = np.exp(np.sinh(_STEPS) + _STEPS - 0.4 * np.exp(_STEPS) + 0.4)
_WIDTHS = _DISTANCES * (np.cosh(_STEPS) + 1 - 0.4 * np.exp(_STEPS)) * (_STEPS[1] - _STEPS[0])


def _shares(
    height: Tensor, fall: Callable[[Tensor], Tensor], slope: Tensor, bend: Tensor, is_lower: Tensor
) -> tuple[Tensor, Tensor]:
    """The mass below and above a point, from the log density there and its change further on."""
    unit = stop_gradient(1 / (jnp.abs(slope) + jnp.sqrt(bend)))
    distances = jnp.where(is_lower, -unit, unit)[..., None] * _DISTANCES
    tail = special.exp(height) * unit * (special.exp(fall(distances)) * _WIDTHS).sum(-1)
    return jnp.where(is_lower, tail, 1 - tail), jnp.where(is_lower, 1 - tail, tail)


def _with_ends(shares: tuple[Tensor, Tensor], first: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    below, above = shares
    return (
        jnp.where(first, 0.0, jnp.where(last, 1.0, below)),
        jnp.where(first, 1.0, jnp.where(last, 0.0, above)),
    )


def gamma_shares(a: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The regularised lower and upper incomplete gamma functions."""
    a, given = jnp.broadcast_arrays(jnp.asarray(a, float), jnp.asarray(x, float))
    first, last = given <= 0, jnp.isposinf(given)
    x = jnp.where(first | last, 1.0, given)

    def fall(d: Tensor) -> Tensor:
        return a[..., None] * d - x[..., None] * jnp.expm1(jnp.minimum(d, 200))

    height = a * special.log(x) - x - special.gammaln(a)
    return _with_ends(_shares(height, fall, a - x, x, x < a + 0.5), first, last)


def beta_shares(a: Tensor, b: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """The regularised incomplete beta function, and its complement."""
    a, b, given = jnp.broadcast_arrays(*(jnp.asarray(v, float) for v in (a, b, x)))
    first, last = given <= 0, given >= 1
    x = jnp.where(first | last, 0.5, given)
    odds = (special.log(x) - special.log1p(-x))[..., None]

    def fall(d: Tensor) -> Tensor:
        up, down = (special.softplus(s * (odds + d)) - special.softplus(s * odds) for s in (1, -1))
        return -a[..., None] * down - b[..., None] * up

    height = a * special.log(x) + b * special.log1p(-x)
    height += special.gammaln(a + b) - special.gammaln(a) - special.gammaln(b)
    slope, bend = a - (a + b) * x, (a + b) * x * (1 - x)
    return _with_ends(_shares(height, fall, slope, bend, x < (a + 0.5) / (a + b + 1)), first, last)
