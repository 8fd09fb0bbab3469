"""Ends of profile intervals, found together with their fits as by Venzon and Moolgavkar (1988)."""

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood import kernels
from bayesconf.likelihood.fit import loglik_derivatives
from bayesconf.likelihood.linalg import cholesky, dot, solve_cholesky
from bayesconf.likelihood.profile import Profile
from bayesconf.results.status import Status

_ITERATIONS = 8
#: The last step is taken on trust, and leaves an error of about its square in the signed root.
_LAST_STEP = 3e-3


def ends(profile: Profile, roots: Array, rows: Array) -> Array:
    """The t at which data set ``rows[i]`` has the signed root ``roots[i]``.

    NaN wherever Newton's method does not go straight there, which leaves it to a careful search.
    """
    problem, found = profile.problem, np.full(len(rows), np.nan)
    model, frame = problem.model, problem.frame
    if problem.is_rugged or model.kink or model.moving_support:
        return found
    live = np.flatnonzero((profile.fit.status[rows] == Status.OK) & (np.abs(roots) > 0.05))
    z = profile.predicted(roots[live] * profile.spread[rows[live]], rows[live])
    for _ in range(_ITERATIONS):
        if not len(live):
            break
        own, wanted = rows[live], np.abs(roots[live])
        unit = np.sign(roots[live]) * profile.spread[own]
        value, gradient, hessian = map(
            np.asfortranarray,
            loglik_derivatives(model, frame, z, kernels.picked(profile.data, own)),
        )
        t, normal, bend = problem.focus.derivatives(z)
        with np.errstate(all="ignore"):
            outward = np.asfortranarray(normal / unit[:, None])
            # Stiffening across the level set changes no step within it.
            curvature = 10 * outward[:, :, None] * outward[:, None] - hessian
            if bend is not None:
                curvature += (dot(gradient, normal) / dot(normal, normal))[:, None, None] * bend
            factors = cholesky(curvature)
            ridge, step = solve_cholesky(factors, outward), solve_cholesky(factors, gradient)
            ridge /= dot(ridge, outward)[:, None]
            step -= dot(step, outward)[:, None] * ridge
            gain, fall = dot(gradient, step), -dot(gradient, ridge)
            root = np.sqrt(2 * (profile.fit.value[own] - value) - gain)
            move = (wanted - root) * root / fall
            step += move[:, None] * ridge
            distance = (t - profile.centre[own]) / unit + move
            is_sound = (fall > 0) & (distance > 0) & (distance < 4 * wanted)
            is_sound &= (np.abs(step) < frame.longest_step).all(axis=1)
        done = is_sound & (gain + (wanted - root) ** 2 + move**2 < _LAST_STEP**2)
        found[live[done]] = (t + move * unit)[done]
        live, z = live[is_sound & ~done], (z + step)[is_sound & ~done]
    return found
