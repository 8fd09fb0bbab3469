"""Maximisation by gradients alone, for many fits whose Hessians would cost more than they save."""

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.likelihood import kernels
from bayesconf.likelihood.linalg import dot
from bayesconf.likelihood.problem import Problem

_ITERATIONS = 60


def climb(
    problem: Problem, data: Data, start: Array, target: Array | None = None
) -> tuple[Array, Array]:
    """The maximiser and the maximum for each data set; NaN leaves a row to Newton's method.

    Steps have Barzilai and Borwein's length, which works because the coordinates are whitened.
    With a ``target``, the focus is held there.
    """
    model, frame, focus = problem.model, problem.frame, problem.focus

    def evaluate(z: Array, rows: Array) -> tuple[Array, Array, Array]:
        z = z if target is None else focus.retract(z, target[rows])
        subset = kernels.picked(data, rows)
        value, slope = kernels.gradients(model.loglik, frame, z, subset, cost=model.cost)
        if target is not None:
            normal = focus.gradient(z)[1]
            slope = slope - normal * (dot(slope, normal) / dot(normal, normal))[:, None]
        return z, value, slope

    found, top = np.full(start.shape, np.nan), np.full(len(start), np.nan)
    rows, length = np.arange(len(start)), np.ones(len(start))
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        z, value, slope = evaluate(start, rows)
        floor = value
        for _ in range(_ITERATIONS):
            steepness = dot(slope, slope)
            done = steepness * np.maximum(length, 1) < 1e-8
            found[rows[done]], top[rows[done]] = z[done], value[done]
            live = ~done & np.isfinite(steepness + value)
            if not live.any():
                break
            if not live.all():
                rows, z, value, slope = rows[live], z[live], value[live], slope[live]
                length, floor = length[live], floor[live]
            trial, height, ahead = evaluate(z + length[:, None] * slope, rows)
            move = trial - z
            secant = dot(move, move) / dot(move, slope - ahead)
            # A step may lose a little, so long as it stays above where the last one began.
            good = height >= floor - 1e-11
            length = np.where(good, np.where(secant > 0, secant, 2 * length), 0.2 * length)
            floor = np.where(good, np.minimum(value, height), floor)
            z[good], value[good], slope[good] = trial[good], height[good], ahead[good]
        # A logarithm that has gone far is heading for an edge, where small gradients mislead.
        top[(np.abs(found - start) > frame.longest_step).any(axis=1)] = np.nan
    return found, top
