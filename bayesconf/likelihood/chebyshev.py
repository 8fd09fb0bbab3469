"""Chebyshev series on a cube, with as many terms along each axis as the function needs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebder, chebpts1, chebval, chebvander
from scipy.fft import dctn

from bayesconf._types import Array

_ROUNDING = 1e-9


def approximations(
    function: Callable[[list[Array]], Array | None],
    terms: Sequence[int],
    tolerances: Sequence[float],
) -> Iterator[Array]:
    """A series for each relative tolerance in turn, until the function declines a grid or fails.

    ``function(nodes)`` gives the values on a grid, with a last axis for its components.
    """
    counts, wanted, axes = np.array(terms), list(tolerances), range(len(terms))
    while wanted:
        values = function([chebpts1(count)[::-1] for count in counts])
        if values is None or not np.isfinite(values).all():
            return
        series = dctn(values, axes=axes) / counts.prod()
        for axis in axes:
            series.swapaxes(0, axis)[0] /= 2
        shares = series**2 / (np.sum(series**2, axis=tuple(axes)) + 1e-300)
        # The size of each degree along each axis, and of the last two, since one may vanish.
        sizes = [shares.sum(tuple(k for k in axes if k != axis)).max(-1) ** 0.5 for axis in axes]
        tails = np.array([max(own[-1], own[-2] / 8) for own in sizes])
        while wanted and (tails < wanted[0]).all():
            yield series[tuple(map(slice, _needed(sizes, wanted.pop(0) / 4)))]
        # The decay so far says how many more terms are needed.
        ratios = np.log(max(wanted, default=1.0) / 2) / np.log(np.clip(tails, 1e-30, 0.5))
        more = np.ceil((counts - 1) * np.clip(ratios - 1, 0, 1)).astype(int)
        counts = np.where(more, counts + more, np.minimum(counts, _needed(sizes, _ROUNDING) + 2))


def _needed(sizes: list[Array], least: float) -> Array:
    return np.array([np.flatnonzero(own > least).max(initial=0) + 1 for own in sizes])


def derivative(series: Array, axis: int) -> Array:
    """With the same shape."""
    slope = chebder(series, axis=axis)
    return np.concatenate([slope, 0 * slope], axis).take(range(series.shape[axis]), axis)


def at_centre(series: Array, axis: int) -> Array:
    """The series with one argument held at zero, as a constant along that axis."""
    return np.expand_dims(chebval(0.0, np.moveaxis(series, axis, 0)), axis)


def evaluate(series: Array, places: Sequence[Array]) -> Array:
    """At sets of points that differ only in the first two arguments.

    Those have shape (sets, points) and the others (sets, 1). The result has shape (sets,
    components, points), which keeps every loop long.
    """
    sets, points = places[0].shape
    first, second, *others = (
        chebvander(x, count - 1).mT for x, count in zip(places, series.shape, strict=False)
    )
    joint = np.ones((sets, 1))
    for basis in others:
        joint = (basis * joint[:, None]).mT.reshape(sets, -1)
    flat = series.reshape(*series.shape[:2], joint.shape[1], -1).transpose(2, 1, 3, 0)
    own = (joint @ flat.reshape(len(flat), -1)).reshape(sets, -1, len(series)) @ first
    return np.einsum("sjcp,sjp->scp", own.reshape(sets, second.shape[1], -1, points), second)
