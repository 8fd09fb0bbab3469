"""The few compiled functions that everything else is built from."""

from typing import Any

import jax
import numpy as np

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.likelihood.batching import called, map_rows, power_of_two
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.model import Expectation
from bayesconf.likelihood.separable import Separable
from bayesconf.likelihood.sufficient import reduced

Derivatives = tuple[Array, Array, Array]


def take(data: Data, rows: Array | slice) -> Data:
    """Some data sets of a batch."""
    return tuple(values[rows] for values in data)


class _Picked:
    """Rows of an array, gathered only as each call needs them and so still in the cache."""

    def __init__(self, values: Array, rows: Array) -> None:
        self._values, self._rows = values, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, part: slice) -> Array:
        return np.asarray(self._values.take(self._rows[part], axis=0))


def picked(data: Data, rows: Array) -> Any:
    """`take`, for data that only a kernel will see."""
    return tuple(_Picked(values, rows) for values in data)


def _value(function: Function, frame: Frame, z: Tensor, *arguments: Any) -> Tensor:
    return function(frame.theta(z), *arguments)


def _at_points(function: Function, frame: Frame, points: Tensor, data: Any) -> Tensor:
    return jax.vmap(lambda z: _value(function, frame, z, data))(points)


def _gradient(function: Function, frame: Frame, z: Tensor, *arguments: Any) -> Any:
    return jax.value_and_grad(lambda z: _value(function, frame, z, *arguments))(z)


def _hessian(function: Function, frame: Frame, z: Tensor, *arguments: Any) -> Any:
    def gradient(z: Tensor) -> Any:
        value, slope = _gradient(function, frame, z, *arguments)
        return slope, (value, slope)

    hessian, (value, slope) = jax.jacfwd(gradient, has_aux=True)(z)
    return value, slope, hessian


def _jacobian(function: Function, frame: Frame, z: Tensor, *arguments: Any) -> Any:
    def twice(z: Tensor) -> Any:
        return (_value(function, frame, z, *arguments),) * 2

    slope, value = jax.jacfwd(twice, has_aux=True)(z)
    return value, slope


def _canonical(cross: Function, frame: Frame, a: Tensor, b: Tensor) -> Any:
    def phi(b: Tensor) -> Any:
        return (jax.grad(lambda a: cross(frame.theta(a), frame.theta(b)))(a),) * 2

    slope, value = jax.jacfwd(phi, has_aux=True)(b)
    return value, slope


def traced_information(diagonal: Function, frame: Frame, z: Tensor) -> Tensor:
    """The Fisher information in z at one point, for use inside other JAX functions."""
    at = frame.theta(z)
    return _canonical(lambda a, b: diagonal(a, b, at), frame, z, z)[1]


def values(function: Function, frame: Frame, z: Array, *arguments: Any, cost: int = 1) -> Array:
    """``function(theta, *arguments)`` at each row of z."""
    return np.asarray(map_rows(_value, (function, frame), (z, *arguments), cost + frame.size, 8192))


def apply(function: Function, *arguments: Any, cost: int = 1) -> Array:
    """``function(*arguments)`` for each row of its arguments, with no change of coordinates."""
    return np.asarray(map_rows(called, (function,), arguments, cost, 8192))


def gradients(
    function: Function, frame: Frame, z: Array, *arguments: Any, cost: int = 1
) -> tuple[Array, Array]:
    """The value and the gradient in z at each row."""
    value, slope = map_rows(_gradient, (function, frame), (z, *arguments), cost + frame.size, 4096)
    return value, slope


def jacobians(
    function: Function, frame: Frame, z: Array, *arguments: Any, cost: int, most: int = 4
) -> tuple[Array, Array]:
    """The value and the Jacobian of an array-valued function, at up to ``most`` rows in a call."""
    value, slope = map_rows(_jacobian, (function, frame), (z, *arguments), cost * frame.size, most)
    return value, slope


def values_at_points(
    loglik: Function, frame: Frame, points: Array, data: Data, *, cost: int
) -> Array:
    """The log-likelihood of data set i at each of ``points[i]``; NaN becomes minus infinity."""
    count, length, size = points.shape
    loglik, data, cost = reduced(loglik, data, cost)
    tile = power_of_two(2**18 / (cost + size), 256)
    tile = min(tile, length) if count > 1 and length == power_of_two(length, tile) else tile
    tiles = -(-length // tile)
    if length % tile:
        points = np.pad(points, ((0, 0), (0, tiles * tile - length), (0, 0)), mode="edge")
    points = points.reshape(-1, tile, size)
    rows = points, picked(data, np.repeat(np.arange(count), tiles))
    result = map_rows(_at_points, (loglik, frame), rows, tile * (cost + size) // 2, 2**14 // tile)
    result = result.reshape(count, tiles * tile)[:, :length]
    return np.where(np.isnan(result), -np.inf, result)


def derivatives(
    function: Function, frame: Frame, z: Array, *arguments: Any, cost: int = 1
) -> Derivatives:
    """The value, gradient and Hessian in z of ``function(theta, *arguments)`` at each row."""
    cost = 2 * (cost + frame.size) * frame.size
    value, gradient, hessian = map_rows(_hessian, (function, frame), (z, *arguments), cost)
    return value, gradient, hessian


def _separable(parts: tuple[Separable, ...], frame: Frame, z: Tensor, data: Data) -> Any:
    each = [part.derivatives(frame, z, data) for part in parts]
    return tuple(map(sum, zip(*each, strict=True)))


def separable_derivatives(
    parts: tuple[Separable, ...], frame: Frame, z: Array, data: Data, *, cost: int
) -> Derivatives:
    """`derivatives`, for a log-likelihood that is the sum of these parts."""
    cost = (cost + frame.size) * frame.size
    value, gradient, hessian = map_rows(_separable, (parts, frame), (z, data), cost)
    return value, gradient, hessian


def canonical(expectation: Expectation, frame: Frame, a: Array, b: Array) -> tuple[Array, Array]:
    """The local canonical parameter phi(b) = dK(a, b)/da, and its Jacobian in b."""
    if expectation.cross is None:
        assert expectation.sampled is not None
        return expectation.sampled.canonical(frame, a, b)
    cost = (expectation.cross_cost + frame.size) * frame.size
    phi, slope = map_rows(_canonical, (expectation.cross, frame), (a, b), cost)
    return phi, slope


def information(expectation: Expectation, frame: Frame, z: Array) -> Array:
    """The Fisher information in z at each row."""
    if not expectation.is_exact:
        assert expectation.sampled is not None
        return expectation.sampled.information(frame, z)
    cost = (expectation.diagonal_cost + frame.size) * frame.size
    return np.asarray(map_rows(traced_information, (expectation.diagonal, frame), (z,), cost))
