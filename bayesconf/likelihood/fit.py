"""Maximum likelihood for batches of data sets, including maxima at edges, walls and corners."""

from collections.abc import Callable

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import is_in_bulk
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import diagonals
from bayesconf.likelihood.model import Model, is_unsoftened, unsoftened
from bayesconf.likelihood.newton import Constraint, Optimum, maximize
from bayesconf.likelihood.sufficient import Sufficient, reduced
from bayesconf.likelihood.variant import variant
from bayesconf.results.status import Status, is_answer

_SOFTNESS = (0.2, 0.03, 3e-3, 1e-4, 1e-6, 1e-8)
#: The numbers in one Hessian that repay compiling the model's separable form.
_HEAVY = 2**14


def loglik(model: Model, frame: Frame, z: Array, data: Data) -> Array:
    """The log-likelihood of one data set (a batch of one) at each row of z."""
    return np.asarray(
        kernels.values_at_points(model.loglik, frame, z[None], data, cost=model.cost)[0]
    )


def loglik_derivatives(
    model: Model, frame: Frame, z: Array, data: Data, softness: float = 0.0
) -> kernels.Derivatives:
    """Value, gradient and Hessian for data set i at ``z[i]``."""
    if softness:
        soft = np.full(len(z), softness)
        return kernels.derivatives(model.softened, frame, z, data, soft, cost=model.cost)
    if (is_in_bulk() or model.cost * frame.size > _HEAVY) and model.separable:
        return kernels.separable_derivatives(model.separable, frame, z, data, cost=model.cost)
    function, data, cost = reduced(model.loglik, data, model.cost)
    return kernels.derivatives(function, frame, z, data, cost=cost)


def fit(
    model: Model,
    frame: Frame,
    data: Data,
    owners: Array,
    start: Array,
    constraint: Constraint | None = None,
    target: Array | None = None,
    *,
    penalty: Callable[[Array], kernels.Derivatives] | None = None,
    rough: bool = False,
    iterations: int = 300,
) -> Optimum:
    """Maximise the likelihood of data set ``owners[i]`` from ``start[i]``.

    ``penalty`` is added to the log-likelihood. A ``rough`` fit has a loose tolerance, and leaves
    corners rounded and walls at a distance.
    """
    if isinstance(model.loglik, Sufficient):
        distinct, owners = np.unique(owners, return_inverse=True)
        function, data, cost = reduced(model.loglik, kernels.picked(data, distinct), model.cost)
        model = variant(model, loglik=function, softened=unsoftened(function), cost=cost)

    def total(z: Array, subset: Data, softness: float = 0.0) -> kernels.Derivatives:
        value, gradient, hessian = loglik_derivatives(model, frame, z, subset, softness)
        if penalty is None:
            return value, gradient, hessian
        extra = penalty(z)
        return value + extra[0], gradient + extra[1], hessian + extra[2]

    def run(rows: Array, start: Array, softness: float = 0.0, most: int = iterations) -> Optimum:
        def objective(z: Array, live: Array) -> kernels.Derivatives:
            return total(z, kernels.picked(data, owners[rows[live]]), softness)

        held = None if target is None else target[rows]
        # The last step is taken on trust, so 1e-7 leaves an error of 1e-11 in the maximum.
        tolerance = 1e-4 if rough else 1e-7 if is_in_bulk() and not softness else 1e-9
        return maximize(objective, start, frame.longest_step, constraint, held, tolerance, most)

    rows = np.arange(len(start))
    if model.kink:
        best = Optimum.empty(*start.shape)
    else:
        best = run(rows, start, most=25 if model.moving_support else iterations)
        _flag_poles(best, frame)
        stalled = best.status == Status.NOT_CONVERGED
        rows = np.flatnonzero(stalled & np.isfinite(best.value))
    if len(rows) and not (model.kink or model.moving_support) and is_unsoftened(model.softened):
        # With nothing to soften, all that can help is to go on.
        if iterations > 100:
            further = run(rows, best.z[rows])
            _flag_poles(further, frame)
            best[rows] = further
    elif len(rows) and rough:
        if model.kink or model.moving_support or iterations > 100:
            best[rows] = run(rows, start[rows], _SOFTNESS[0])
    elif len(rows):
        # Follow the maximum of the softened likelihood, which is about linear in the softness.
        path = [run(rows, start[rows], _SOFTNESS[0])]
        for stage, softness in enumerate(_SOFTNESS[1:], start=1):
            guess = path[-1].z
            if stage > 1:
                before, last = _SOFTNESS[stage - 2 : stage]
                guess = guess + (guess - path[-2].z) * 0.98 * (last - softness) / (before - last)
            found = run(rows, guess, softness)
            lost = np.flatnonzero(~np.isfinite(found.value))
            found[lost] = run(rows[lost], path[-1].z[lost], softness)
            path = [path[-1], found]
        found = path[-1]
        subset = kernels.take(data, owners[rows])
        exact, gradient, _ = total(found.z, subset)
        found.value = np.where(np.isfinite(found.value + exact), exact, found.value)
        _flag_poles(found, frame)
        if model.kink:
            found.status[is_answer(found.status) & ~found.escape.any(axis=1)] = Status.OK
        else:
            stiffening = diagonals(found.curvature).max(1) > 10 * diagonals(path[0].curvature).max(
                1
            )
            found.is_walled = is_answer(found.status) & stiffening & np.isfinite(gradient).all(1)
            found.status[found.is_walled] = Status.BOUNDARY
        best.improve(rows, found)
        poles = found.status == Status.UNBOUNDED
        best[rows[poles]] = found[poles]
    _flag_infinite(best, frame)
    return best


def _flag_poles(best: Optimum, frame: Frame) -> None:
    """Mark failed searches that were climbing a spike, or without end towards a bound."""
    rows = np.flatnonzero(~is_answer(best.status) & np.isfinite(best.value))
    spike = np.abs(diagonals(best.curvature[rows])).max(axis=1) > 1e20
    endless = (np.abs(best.z[rows]) / frame.longest_step).max(axis=1) > 10
    best.status[rows[spike | endless]] = Status.UNBOUNDED


def escape_path(best: Optimum, lengths: tuple[float, ...]) -> list[Array]:
    """Points far along the direction of escape, in which only the running coordinates move."""
    size = np.abs(best.escape)
    direction = np.where(size > 1e-3 * size.max(axis=1, keepdims=True), best.escape, 0.0)
    return [best.z + length * direction for length in lengths]


def _flag_infinite(best: Optimum, frame: Frame) -> None:
    """Tell maxima on a finite bound from those at infinity."""
    rows = np.flatnonzero(best.status == Status.BOUNDARY)
    if not len(rows):
        return
    near, far = (frame.theta(z, np) for z in escape_path(best[rows], (100.0, 200.0)))
    for first, second in zip(near, far, strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            growing = ~(np.abs(second) <= 1.2 * np.abs(first) + 1e-300)
        best.status[rows[growing.reshape(len(rows), -1).any(axis=1)]] = Status.INFINITE


def retreat(model: Model, frame: Frame, best: Optimum, data: Data) -> Array:
    """For one fit at an edge, a point back along its path where the surface still has shape."""
    if not best.escape.any() or not is_answer(best.status)[0]:
        return np.asarray(best.z[0])
    steps = np.concatenate([np.arange(0.0, 40.0), np.geomspace(40, 4000, 24)])
    points = np.concatenate(escape_path(best, tuple(-steps)))
    drop = best.value[0] - loglik(model, frame, points, data)
    beyond = np.flatnonzero(drop > 0.5)
    return np.asarray(points[max(beyond[0] - 1, 0)] if len(beyond) else best.z[0])
