"""Elementary and special functions for JAX, with derivatives that stay finite and accurate.

Log densities are full of branches, and reverse-mode differentiation multiplies the zero that
comes back through a branch not taken by whatever derivative that branch has, infinite or not.
Here a partial derivative that is not finite counts as zero. That is also the right answer at a
zero dose or exposure, where the infinite factor meets a quantity that does not move.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy import special

from bayesconf._types import Tensor

Elementwise = Callable[..., Tensor]


def with_partials(function: Elementwise, *partials: Elementwise) -> Elementwise:
    """Give a function its partial derivatives, each a function of the result and the inputs."""
    wrapped = jax.custom_jvp(lambda *inputs: function(*inputs))

    def rule(inputs: tuple[Tensor, ...], tangents: tuple[Any, ...]) -> tuple[Tensor, Tensor]:
        result, terms = wrapped(*inputs), []
        for partial, tangent in zip(partials, tangents, strict=True):
            if not isinstance(tangent, SymbolicZero):
                slope = partial(result, *inputs)
                terms.append(jnp.where(jnp.isfinite(slope), slope, 0.0) * tangent)
        total = reduce(jnp.add, terms) if terms else jnp.zeros_like(result)
        return result, jnp.broadcast_to(total, jnp.shape(result))

    wrapped.defjvp(rule, symbolic_zeros=True)
    return lambda *inputs: wrapped(*(jnp.asarray(x, dtype=float) for x in inputs))


def _power(x: Tensor, y: Tensor) -> Tensor:
    """By exp and log, which XLA vectorises, as it does not its own power."""
    sign = jnp.where(
        x >= 0, 1.0, jnp.where(y == jnp.floor(y), 1 - 2 * (y - 2 * jnp.floor(y / 2)), jnp.nan)
    )
    return jnp.where((y == 0) | (x == 1), 1.0, sign * jnp.exp(y * jnp.log(jnp.abs(x))))


multiply: Elementwise = with_partials(jnp.multiply, lambda _, x, y: y, lambda _, x, y: x)
square: Elementwise = with_partials(jnp.square, lambda _, x: 2 * x)
reciprocal: Elementwise = with_partials(jnp.reciprocal, lambda out, x: -square(out))
divide: Elementwise = with_partials(
    jnp.divide, lambda _, x, y: reciprocal(y), lambda out, x, y: -multiply(out, reciprocal(y))
)
exp: Elementwise = with_partials(jnp.exp, lambda out, x: out)
expm1: Elementwise = with_partials(jnp.expm1, lambda _, x: exp(x))
log: Elementwise = with_partials(jnp.log, lambda _, x: reciprocal(x))
log1p: Elementwise = with_partials(jnp.log1p, lambda _, x: reciprocal(1 + x))
sqrt: Elementwise = with_partials(jnp.sqrt, lambda out, x: 0.5 * reciprocal(out))
power: Elementwise = with_partials(
    _power,
    lambda out, x, y: multiply(y, divide(out, x)),
    lambda out, x, y: multiply(out, log(x)),
)
#: For a table of exponents, as in ``rho ** lags``. The usual slope divides by x, which may be zero.
powers: Elementwise = with_partials(
    power, lambda _, x, y: multiply(y, powers(x, y - 1)), lambda out, x, y: multiply(out, log(x))
)
log1mexp: Elementwise = with_partials(
    lambda x: jnp.where(x < -0.693, jnp.log1p(-jnp.exp(x)), jnp.log(-jnp.expm1(x))),
    lambda _, x: -reciprocal(expm1(-x)),
)


def _sigmoid(x: Tensor) -> Tensor:
    small = jnp.exp(-jnp.abs(x))
    return jnp.where(x < 0, small, 1.0) / (1 + small)


def _bell(x: Tensor) -> Tensor:
    small = jnp.exp(-jnp.abs(x))
    return small / jnp.square(1 + small)


sigmoid: Elementwise = with_partials(_sigmoid, lambda _, x: _sigmoid_slope(x))
_sigmoid_slope: Elementwise = with_partials(_bell, lambda out, x: out * (1 - 2 * sigmoid(x)))
softplus: Elementwise = with_partials(
    lambda x: jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x))), lambda _, x: sigmoid(x)
)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 8


def _series(x: Tensor, coefficients: list[float]) -> Tensor:
    """The sum of ``coefficients[k] / x ** (2 k + 2)``."""
    inverse_square = 1 / (x * x)
    return reduce(lambda total, c: (total + c) * inverse_square, reversed(coefficients), 0.0)


def _digamma(x: Tensor) -> Tensor:
    far = x + _SHIFT
    tail = _series(far, [b / (2 * k + 2) for k, b in enumerate(_BERNOULLI)])
    return jnp.log(far) - 0.5 / far - tail - sum(1 / (x + k) for k in range(_SHIFT))


def trigamma(x: Tensor) -> Tensor:
    """By recurrence and the asymptotic series, many times faster than JAX's zeta function."""
    far = x + _SHIFT
    near = sum(1 / jnp.square(x + k) for k in range(_SHIFT))
    return (1 + 0.5 / far + _series(far, list(_BERNOULLI))) / far + near


digamma: Elementwise = with_partials(_digamma, lambda _, x: trigamma(x))
gammaln: Elementwise = with_partials(special.gammaln, lambda _, x: digamma(x))


def _fraction(x: Tensor) -> Tensor:
    """The continued fraction f for which erfcx is 1 / (sqrt(pi) (x + f)), from x = 12 on."""
    return reduce(lambda rest, k: 0.5 * k / (jnp.maximum(x, 11) + rest), range(8, 0, -1), 0.0)


def _erfcx(x: Tensor) -> Tensor:
    far = 1 / (jnp.sqrt(jnp.pi) * (x + _fraction(x)))
    return jnp.where(x < 12, jnp.exp(x * x) * special.erfc(x), far)


def _erfcx_slope(out: Tensor, x: Tensor) -> Tensor:
    """Far out, the usual difference loses its digits."""
    return 2 * jnp.where(x < 12, multiply(x, out) - jnp.pi**-0.5, -multiply(_fraction(x), out))


erfcx: Elementwise = with_partials(_erfcx, _erfcx_slope)
erfc: Elementwise = with_partials(
    special.erfc, lambda _, x: -2 / jnp.sqrt(jnp.pi) * exp(-square(x))
)
# With these slopes, second derivatives are finite at an infinite bound of truncation.
erf: Elementwise = with_partials(jax.lax.erf, lambda _, x: 2 / jnp.sqrt(jnp.pi) * exp(-square(x)))
arctan: Elementwise = with_partials(jnp.arctan, lambda _, x: reciprocal(1 + square(x)))
