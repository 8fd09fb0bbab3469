"""The joint density of two foci, tabulated from weighted draws."""

import numpy as np
from scipy import ndimage

from bayesconf._types import Array
from bayesconf.bayes.weights import effective_size
from bayesconf.errors import InputError
from bayesconf.results.region import Chart
from bayesconf.results.scale import Scale

#: The cells of a density's table within one bandwidth.
_CELLS = 4


def _quantiles(x: Array, weights: Array, shares: Array | list[float]) -> Array:
    order = np.argsort(x)
    return np.asarray(np.interp(shares, np.cumsum(weights[order]) - weights[order] / 2, x[order]))


def density_table(
    scales: tuple[Scale, Scale], t: Array, weights: Array
) -> tuple[Chart, Array, Array, Array]:
    """The chart and heights of weighted draws (points, 2), and the levels at some heights."""
    keep = np.isfinite(t).all(axis=1) & (weights > 0)
    (first, second), weights = t[keep].T, weights[keep] / weights[keep].sum()
    low, middle, high = _quantiles(first, weights, [0.16, 0.5, 0.84])
    unit, width = (high - low) / 2, 0.8 * float(effective_size(weights)) ** (-1 / 8)
    u = np.arcsinh((first - middle) / unit)

    def trend(y: Array, nodes: Array, is_centre: bool) -> tuple[Array, Array]:
        def terms(u: Array) -> Array:
            held = np.clip(u, -2.5, 2.5)
            return np.stack([np.sinh(u) if is_centre else np.abs(u), held**0, held, held**2], 1)

        root = np.sqrt(weights) / np.cosh(u)
        fit = np.linalg.lstsq(terms(u)[:, not is_centre :] * root[:, None], y * root)[0]
        return terms(u)[:, not is_centre :] @ fit, terms(nodes)[:, not is_centre :] @ fit

    def even(x: Array) -> Array:
        low, high = np.clip([x.min(), x.max()], -7, 7)
        return np.arange(low - 3 * width, high + 3 * width, width / _CELLS)

    nodes = even(u)
    centre, centres = trend(second, nodes, True)
    sizes = np.abs(second - centre)
    if not _quantiles(sizes, weights, [0.5])[0] > 1e-9 * second.std():
        raise InputError("Each focus is a function of the other. Analyse either one alone.")
    log_size, log_sizes = trend(np.log(sizes + 0.01 * np.median(sizes)), nodes, False)
    v = np.arcsinh((second - centre) / (1.8 * np.exp(log_size)))
    chart = Chart(scales, middle, unit, nodes, even(v), centres, 1.8 * np.exp(log_sizes))
    index, shape = chart.index(first, second), (len(chart.u), len(chart.v))
    cells = np.ravel_multi_index(tuple(np.round(index).astype(int)), shape)
    counts = np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
    lines = chart.line(chart.u[:, None], chart.v)
    heights = np.log(np.outer(np.cosh(chart.u) * chart.spreads, np.cosh(chart.v)))
    heights += scales[0].log_slope(lines[0]) + scales[1].log_slope(lines[1])
    drawn, is_empty = np.zeros(len(weights)), np.zeros(shape, dtype=bool)
    # Extrapolating from two bandwidths removes the bias of smoothing.
    for cells, power in ((_CELLS, 2), (_CELLS * np.sqrt(2), -1)):
        smooth = ndimage.gaussian_filter(counts, cells, mode="constant")
        is_empty |= smooth < 1e-6 / len(weights)
        heights -= power * np.log(smooth + 1e-300)
        # A draw's own contribution would make it look more central than a fresh one.
        share = (
            weights
            / (2 * np.pi * cells**2)
            / (ndimage.map_coordinates(smooth, index, order=1) + 1e-300)
        )
        drawn -= power * np.log1p(-np.minimum(share, 0.98))
    heights[is_empty] = heights[~is_empty].max() + 1
    drawn += ndimage.map_coordinates(heights, index, order=1)
    levels = 1 - np.append(np.linspace(1, 0.1, 46), np.geomspace(0.09, 1e-5, 60))
    marks = np.minimum(_quantiles(drawn, weights, levels), heights.max() - 0.5)
    return chart, heights, np.append(marks, heights.max()), np.append(levels, 1.0)
