"""Check by simulation whether r* is standard normal at given parameter values."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr
from scipy.stats import norm

from bayesconf._types import Array
from bayesconf.likelihood import kernels
from bayesconf.likelihood.fit import loglik_derivatives
from bayesconf.likelihood.linalg import dot
from bayesconf.likelihood.model import Expectation, Model
from bayesconf.likelihood.problem import Problem
from bayesconf.methods.resampling import Draws, Law, microseconds, resample
from bayesconf.methods.rstar import RStar

#: Scores at which r* is judged, and the error in probability that it may have at each.
_SCORES = np.array([-1.96, -1.645, -1.0, 0.0, 1.0, 1.645, 1.96])
_ALLOWED = np.array([0.0025, 0.0035, 0.006, 0.006, 0.006, 0.0035, 0.0025])
#: How many times a signed root r* costs, and the seconds of one core that a check may take.
_DEARER, _BUDGET = 3.0, 6.0
_FEWEST, _MOST = 64, 16384


@dataclass(frozen=True)
class Audit:
    passed: bool
    #: The largest estimated error in a probability.
    error: float
    draws: int


class _Rough(RStar):
    """Where K is simulated, the errors of fewer draws cancel between the data sets."""

    def _expectation(self, model: Model) -> Expectation:
        own = model.expectation
        return replace(own, sampled=own.sampled and own.sampled.rough)


def _seconds(problem: Problem) -> float:
    """Roughly what one simulated r* costs."""
    model, expectation = problem.model, problem.model.expectation
    expected = 0.02 * expectation.cross_cost * problem.frame.size
    if expectation.cross is None and expectation.sampled is not None:
        expected = 1000 + 0.035 * expectation.sampled.draws * model.cost
    return (_DEARER * microseconds(problem) + expected) / 1e6


def is_affordable(problem: Problem, points: int) -> bool:
    return points * _FEWEST * _seconds(problem) <= 3 * _BUDGET


def audit(problem: Problem, z: Array, t: Array, seed: int) -> Audit:
    """Simulate at each row of z, adding draws only while the verdict is in doubt.

    The standardised efficient score has known mean and variance and nearly equals r*. With it as
    a control variate, a few hundred draws measure the mean and spread of r* as well as tens of
    thousands would alone.
    """
    information = kernels.information(problem.model.expectation, problem.frame, z)
    normal = problem.focus.gradient(z)[1]
    with np.errstate(invalid="ignore", divide="ignore"):
        toward = (np.linalg.pinv(np.nan_to_num(information), hermitian=True) @ normal[..., None])[
            ..., 0
        ]
        toward = np.nan_to_num(toward / np.sqrt(dot(toward, normal))[:, None], posinf=0, neginf=0)
    psi = problem.focus.scale.from_line(t)
    values = [np.empty((0, 2)) for _ in t]
    errors = np.zeros((len(t), len(_SCORES)))
    live, spent = np.arange(len(t)), 0.0
    # What stays in doubt is given the benefit of it, by this many standard errors.
    allowed, benefit = _ALLOWED, 1.5
    each = _seconds(problem)
    count = 256 if 256 * len(t) * each < _BUDGET / 2 else _FEWEST
    for stage in range(8):

        def statistic(draws: Draws, owners: Array, live: Array = live) -> Array:
            modified = _Rough().fit(draws.sample).score(psi[live[owners]], draws.rows)
            # r* has compiled this kernel already, as it has none for the gradient alone.
            scores = loglik_derivatives(problem.model, problem.frame, draws.z, draws.data)[1]
            return np.column_stack([modified, dot(scores, toward[live[owners]])])

        seeds = np.full(len(live), np.random.default_rng([seed, stage]).integers(2**63))
        spent += count * len(live) * each
        doubt = np.zeros_like(errors)
        for row, more in zip(
            live, resample(problem, z[live], seeds, count, statistic), strict=True
        ):
            values[row] = np.concatenate([values[row], more])
            errors[row], doubt[row] = _errors(values[row])
        if stage == 0 and len(t) > 1:
            laws = [Law(each[:, 0]) for each in values]
            # Simulation is exact and quick for a pivot, so r* must then do better to be kept.
            if all(law.is_usable and law.repeats(laws[0]) for law in laws):
                allowed, benefit = np.minimum(allowed, 0.0015), 0.0
                errors[1:], doubt[1:] = 0.0, 0.0
        count = 3 * len(values[live[0]])
        failed = (errors - 2.5 * doubt > allowed).any()
        live = np.flatnonzero((errors + 1.5 * doubt > allowed).any(axis=1) & doubt.any(axis=1))
        if failed or not len(live) or count > _MOST or spent + count * len(live) * each > _BUDGET:
            break
    passed = not (errors - benefit * doubt > allowed).any()
    return Audit(passed, float(errors.max()), sum(map(len, values)))


def _errors(values: Array) -> tuple[Array, Array]:
    """The size of the error in probability at each score, and its standard error."""
    known = np.isfinite(values).all(axis=1)
    if known.mean() < 0.98:
        return np.ones(len(_SCORES)), np.zeros(len(_SCORES))
    modified, score = values[known].T
    controls = np.column_stack([np.ones(len(score)), score, score**2 - 1])
    # The first two terms of the Edgeworth series of the error.
    terms = norm.pdf(_SCORES) * (modified[:, None] + _SCORES * (modified[:, None] ** 2 - 1) / 2)
    fit = np.linalg.lstsq(controls, terms)[0]
    doubt = (terms - controls @ fit).std(axis=0) / np.sqrt(len(score) - 3) + 1e-9
    # Counts catch a law that is not normal in shape, but for the steps of a discrete one.
    shares = (modified[:, None] < _SCORES).mean(axis=0)
    noise = np.sqrt(ndtr(_SCORES) * ndtr(-_SCORES) / len(score))
    _, repeats = np.unique(np.round(modified, 4), return_counts=True)
    gross = np.abs(shares - ndtr(_SCORES)) - 3.5 * noise - repeats.max() / len(score) / 2
    return np.maximum(np.abs(fit[0]), gross), doubt
