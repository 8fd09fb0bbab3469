"""What one procedure says about the true focus, for a batch of data sets."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri

from bayesconf._types import Array
from bayesconf.errors import (
    ConvergenceError,
    ImproperPosteriorError,
    InputError,
    NotApplicableError,
)
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.results.status import Status, is_answer
from bayesconf.study.quantiles import quantiles

#: Arrays by name, whose first axis is the data set.
Verdicts = dict[str, Array]

#: ``loss(psi, truth)``, elementwise.
Loss = Callable[[Array, Array], Array]

#: The risk integrates over normal scores up to this size; the mass beyond is under 1e-6.
_LAST_SCORE = 5.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)


@dataclass(frozen=True)
class Questions:
    """What is asked of each fit, besides C at the truth."""

    levels: tuple[float, ...] = ()
    nulls: tuple[float, ...] = ()
    loss: Loss | None = None

    def blank(self, count: int) -> Verdicts:
        """Verdicts in which every data set has failed."""
        shapes: dict[str, tuple[int, ...]] = {"score": (), "estimate": ()}
        if self.levels:
            shapes |= dict.fromkeys(("lower", "upper"), (len(self.levels),))
        if self.nulls:
            shapes["null_score"] = (len(self.nulls),)
        if self.loss is not None:
            shapes["loss"] = ()
        found = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}
        return found | {"status": np.full(count, Status.UNDEFINED, dtype=np.int8)}


def score_at(fitted: Fitted, sample: Sample, psi: Array) -> Array:
    """The score of data set i at ``psi[i]``. No set holds a value outside the focus's range."""
    scale = sample.problem.focus.scale
    score = np.asarray(fitted.score(np.clip(psi, scale.lower, scale.upper), sample.rows), float)
    if score.shape != psi.shape:
        raise InputError(
            f"A method's score(psi, rows) returned shape {score.shape} for {len(psi)} rows. It "
            "must give one number per row: index each per-data-set array by rows."
        )
    outside = np.where(psi < scale.lower, -np.inf, np.where(psi > scale.upper, np.inf, score))
    return np.where(np.isnan(score), np.nan, outside)


def judge(
    procedure: Procedure, sample: Sample, psi: Array, questions: Questions, with_ends: Array
) -> Verdicts:
    """Fit a procedure and question it. Quantiles are found only where ``with_ends`` holds.

    A data set that makes the procedure raise fails alone, whatever else is in its batch.
    """
    try:
        return _question(procedure.fit(sample), sample, psi, questions, with_ends)
    except NotApplicableError as error:
        if len(sample) > 1:
            halves = [
                judge(procedure, sample.subset(rows), psi[rows], questions, with_ends[rows])
                for rows in np.array_split(sample.rows, 2)
            ]
            return {name: np.concatenate([half[name] for half in halves]) for name in halves[0]}
        found = questions.blank(1)
        if isinstance(error, ImproperPosteriorError):
            found["status"][0] = Status.IMPROPER
        elif isinstance(error, ConvergenceError):
            found["status"][0] = Status.NOT_CONVERGED
        return found


def _question(
    fitted: Fitted, sample: Sample, psi: Array, questions: Questions, with_ends: Array
) -> Verdicts:
    found, score = questions.blank(len(sample)), score_at(fitted, sample, psi)
    status = np.asarray(Status.OK if fitted.status is None else fitted.status)
    if fitted.status_at is not None:
        status = fitted.status_at(psi, sample.rows)
    found["status"][:] = np.where(is_answer(status) & np.isnan(score), Status.NOT_CONVERGED, status)
    answered = is_answer(found["status"])
    found["score"][answered] = score[answered]
    found["estimate"][:] = np.nan if fitted.estimate is None else fitted.estimate
    for column, null in enumerate(questions.nulls):
        at_null = score_at(fitted, sample, np.full(len(sample), null))
        found["null_score"][answered, column] = at_null[answered]
    rows = np.flatnonzero(answered & with_ends)
    if len(rows) and questions.levels:
        tails = ndtri((1 - np.array(questions.levels)) / 2)
        ends = quantiles(fitted, sample, rows, np.tile(np.append(tails, -tails), (len(rows), 1)))
        found["lower"][rows], found["upper"][rows] = np.split(ends, 2, axis=1)
    if len(rows) and questions.loss is not None:
        scores, weights = _loss_nodes(score[rows])
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            losses = questions.loss(quantiles(fitted, sample, rows, scores), psi[rows, None])
            found["loss"][rows] = np.where(weights > 0, losses * weights, 0.0).sum(axis=1)
    return found


def _loss_nodes(score: Array) -> tuple[Array, Array]:
    """A normal quadrature rule for each row, split at the truth, where a loss has its corner."""
    split = np.clip(score, -_LAST_SCORE, _LAST_SCORE)[:, None, None]
    ends = np.array([-_LAST_SCORE, _LAST_SCORE])[:, None]
    scores = (split + ends) / 2 + (split - ends) / 2 * _NODES
    weights = np.abs(split - ends) * _WEIGHTS * np.exp(-(scores**2) / 2)
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    return scores.reshape(len(score), -1), weights.reshape(len(score), -1)


def reseeded(sample: Sample, copies: int) -> Sample:
    """Each data set ``copies`` times in a row, with other seeds."""
    again = sample.subset(np.repeat(sample.rows, copies))
    again.seeds = again.seeds ^ np.tile(np.arange(1, copies + 1), len(sample))
    return again


def steady(found: Verdicts, again: Verdicts) -> None:
    """Average the probabilities in ``found`` with those of its `reseeded` copies."""
    for name in {"score", "null_score"} & set(found):
        own = found[name]
        every = np.concatenate([own[:, None], again[name].reshape(len(own), -1, *own.shape[1:])], 1)
        # Work in the nearer tail, which keeps its digits.
        side = np.where(own > 0, -1.0, 1.0)
        tail = np.nansum(ndtr(every * side[:, None]), 1) / np.maximum((~np.isnan(every)).sum(1), 1)
        found[name] = np.where(np.isnan(own), np.nan, side * ndtri(tail))
