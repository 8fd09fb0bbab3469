"""The posterior of the observed data."""

from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from bayesconf._types import Array
from bayesconf.bayes import importance, propriety
from bayesconf.bayes.explosion import CUT_OFF, reaches_cut
from bayesconf.bayes.integrate import TARGET_ERROR, Integral, integrate
from bayesconf.bayes.target import Target
from bayesconf.errors import ConvergenceError, ImproperPosteriorError, UndefinedError, warn
from bayesconf.likelihood.fit import escape_path
from bayesconf.likelihood.sample import Sample
from bayesconf.priors import Prior
from bayesconf.results.distribution import Posterior
from bayesconf.results.draws import labelled
from bayesconf.results.status import Status, is_answer


def analyse(prior: Prior, sample: Sample) -> Posterior:
    target = Target.of(sample, prior.density(sample.problem))
    propriety.require_integrable_pole(target, prior.name)
    problem, row = target.problem, np.zeros(1, dtype=int)
    modes, count = target.modes(row)
    best = modes.best_of(count)
    if not np.isfinite(best.value[0]):
        raise ConvergenceError(
            f"The {prior.name!r} prior is zero, or not finite, wherever the likelihood is not."
        )
    if not target.prior.is_proper and (leak := propriety.escapes(target, row, best)[0]).any():
        raise ImproperPosteriorError(
            f"The posterior under the {prior.name!r} prior is improper: its mass escapes as "
            f"{propriety.describe(problem.frame, leak)}. Bound the parameters "
            "concerned, or use a prior that falls off there."
        )
    integral = integrate(target, target.proposal(modes, count, row))
    marginal = integral.marginal
    warnings = target.warnings
    if not warnings and reaches_cut(target.prior, integral.z, integral.weights):
        warnings.append(CUT_OFF)
    if marginal.mcse > TARGET_ERROR:
        warnings.append(
            f"The posterior's probabilities have a Monte Carlo error of {marginal.mcse:.2g}, above "
            f"the usual {TARGET_ERROR}; the sampler reached its limit on work."
        )
    low, high = np.interp(target.prior.trusted, marginal.t, marginal.cdf, left=0, right=1)
    if (outside := low + 1 - high) > 0.005:
        warnings.append(
            f"A share of {outside:.3f} of the posterior lies where the prior of the focus is "
            "extrapolated from its table."
        )
    if (change := target.prior.details.get("box_sensitivity", 0)) > 0.1:
        warnings.append(
            f"The reference prior is not unique here: halving the box of nuisance values changes "
            f"its log density by {change:.2f} across the posterior. State bounds= to settle it."
        )
    for message in warnings:
        warn(message)
    notes = {"notes": list(problem.model.notes), "warnings": warnings}
    return Posterior(
        marginal.curve(problem.focus.scale),
        focus=problem.model.focus_name,
        name=prior.name,
        method=integral.method,
        mcse=marginal.mcse,
        diagnostics=target.prior.details | integral.diagnostics | notes,
        mode=cache(partial(_mode, target, modes.z)),
        joint=partial(_joint, target, integral),
    )


def _mode(target: Target, starts: Array) -> dict[str, Any]:
    rows = np.zeros(len(starts), dtype=int)
    best = target.maximize(rows, starts, declared_scale=True).best_of(len(starts))
    frame = target.problem.frame
    # A density with a pole on a bound, such as Beta(1/2, b), has its mode there.
    theta = frame.theta(escape_path(best, (1e3,))[0][0], np)
    reached = is_answer(best.status)[0] or best.status[0] == Status.UNBOUNDED
    if not reached or not all((np.abs(x) < 1e100).all() for x in theta):
        raise UndefinedError("The joint posterior density has no mode on the declared scales.")
    return frame.space.as_dict(theta)


def _joint(
    target: Target, integral: Integral, chains: int, draws: int, rng: np.random.Generator
) -> tuple[xr.Dataset, xr.Dataset]:
    problem, model = target.problem, target.problem.model
    z = importance.resample(integral.z, integral.weights, chains * draws, rng)
    values = dict(zip(model.space.names, problem.frame.theta(z, np), strict=True))
    values.setdefault(model.focus_name, problem.focus.value(z))
    values = {name: x.reshape(chains, draws, *x.shape[1:]) for name, x in values.items()}
    axes = {parameter.name: parameter.axes for parameter in model.space.parameters}
    observed = dict(zip(model.observed_names, model.data, strict=False))
    observed_axes = dict(zip(model.observed_names, model.observed_axes, strict=True))
    return labelled(values, axes, ("chain", "draw")), labelled(observed, observed_axes)
