"""Carry a distribution through a monotone function of its focus."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import UndefinedError
from bayesconf.results.curve import FAR, Curve
from bayesconf.results.roots import solve_between
from bayesconf.results.scale import Scale

NOT_MONOTONE = (
    "The function is not defined and strictly monotone over the range of this "
    "distribution. Confidence carries over only through monotone maps: folding it, as "
    "one would a probability, does not give intervals with the stated coverage. Analyse "
    "the transformed quantity as a focus of its own."
)


def image(function: Callable[[Any], Any], x: float) -> float:
    """``function(x)``, with NumPy's rules for division by zero, and NaN outside its domain."""
    try:
        with np.errstate(all="ignore"):
            return float(function(np.float64(x)))
    except (ArithmeticError, ValueError):
        return np.nan


def transformed(curve: Curve, function: Callable[[Any], Any]) -> Curve:
    """The curve of ``function(psi)``, which must be monotone wherever there is any confidence."""
    old = curve.scale

    def mapped(t: Array) -> Array:
        return np.array([image(function, x) for x in old.from_line(t)])

    wide = curve.inverse(np.array([-FAR, FAR]))
    nodes = np.unique(np.concatenate([curve.nodes, wide[np.isfinite(wide)]]))
    scores = curve(nodes)
    inner = np.flatnonzero(np.abs(scores) <= FAR + 0.01)
    first, last = (inner[0], inner[-1]) if len(inner) > 1 else (0, len(nodes) - 1)
    t = np.interp(np.arange(8 * first, 8 * last + 1) / 8, np.arange(len(nodes)), nodes)
    values = mapped(t)
    with np.errstate(invalid="ignore"):
        steps = np.diff(values)
    sign = 1.0 if values[-1] > values[0] else -1.0
    # Only rounding may flatten the function, and that happens where the score keeps still too.
    flat = (steps == 0) & (np.abs(np.diff(np.interp(t, nodes, scores))) > 1e-3)
    flat &= np.abs(np.interp(t[1:], nodes, scores)) < 6
    if np.isnan(values).any() or (sign * steps < 0).any() or flat.any() or values[0] == values[-1]:
        raise UndefinedError(NOT_MONOTONE)
    ends = mapped(np.array([-np.inf, np.inf]))[:: int(sign)]
    low, high = np.sort(values[[0, -1]])
    new = Scale(ends[0] if ends[0] <= low else -np.inf, ends[1] if ends[1] >= high else np.inf)
    line = sign * new.to_line(values)
    keep = np.isfinite(line) & np.append(True, line[1:] > line[:-1])
    t, line = t[keep], line[keep]

    def score(target: Array) -> Array:
        held = np.clip(sign * target, line[0], line[-1])
        right = np.clip(np.searchsorted(line, held), 1, len(t) - 1)
        gap = line[right] - line[right - 1]
        back = solve_between(
            lambda x, i: (sign * new.to_line(mapped(x)) - held[i]) / gap[i],
            np.arange(len(held)),
            np.zeros(len(held)),
            t[right - 1],
            t[right],
        )
        return np.asarray(sign * curve(back))

    result = Curve.scan(score, new, sign * np.append(line[::4], line[-1]))
    below, above = curve.has_limits[:: int(sign)]
    result.has_limits = below, above
    return result
