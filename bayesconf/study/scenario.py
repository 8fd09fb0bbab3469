"""One scenario of a study, made ready: its problem, its settled procedures and its blocks."""

import threading
import uuid
from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesconf._types import Array, Data
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.foci.base import Special
from bayesconf.likelihood.batching import in_bulk
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.results.status import Status, is_answer
from bayesconf.study.design import Setting
from bayesconf.study.replicates import Replicates
from bayesconf.study.verdicts import Questions, Verdicts, judge, reseeded, score_at, steady

_TRIAL = 8
_MOST_COPIES = 15
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Job:
    """All that a process needs in order to work on one scenario."""

    setting: Setting
    index: int
    procedures: tuple[Procedure, ...]
    questions: Questions
    seed: int
    is_exact: bool
    batch_size: int | None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def replicates(self) -> Replicates:
        model = self.setting.snapshot.open().fitted
        return Replicates(model, self.setting.source(), self.seed, self.index, self.is_exact)


@dataclass(frozen=True)
class Row:
    """How a procedure was settled for a scenario."""

    #: None if it was refused.
    procedure: Procedure | None
    method: str
    note: str
    #: Its scores on a few pilot data sets, by which a checkpoint knows it again.
    trial: list[float]
    #: How many further fits, with other seeds, are averaged for each data set.
    copies: int = 0


@dataclass(frozen=True)
class Outline:
    """What the coordinating process needs to know about a scenario."""

    psi: float
    #: The range of the focus.
    lower: float
    upper: float
    #: Per procedure.
    methods: list[str]
    notes: list[str]
    width_limits: list[int]
    trials: list[list[float]]
    #: How many units there are to fit, and how many of them make a block.
    units: int
    block: int
    #: The unit of each replicate, where equal data sets were merged.
    owners: Array | None
    #: The probability of each unit, in an exact study.
    probability: Array | None


class Scenario:
    """The same in every process, because it is settled on a pilot that the seed decides."""

    def __init__(self, job: Job) -> None:
        self._job, self._model = job, job.setting.snapshot.open().fitted
        self._source = job.setting.source()
        self._replicates = Replicates(self._model, self._source, job.seed, job.index, job.is_exact)
        if job.is_exact:
            self._replicates.outcomes  # noqa: B018 - raises before anything is fitted
        pilot = self._replicates.pilot
        if isinstance(self._model, Special):
            truth = self._source.theta or ()
            self._problem = self._model.problem(pilot.data, truth)
        else:
            truth = self._source.theta or _pseudo_truth(self._model, pilot.data)
            self._problem = Problem.from_truth(self._model, truth, pilot.data)
            _look_for_modes(self._problem, pilot.data, pilot.psi)
        sample = Sample(self._problem, pilot.data, pilot.seeds, is_study=True)
        self._rows = [self._settle(p, sample, pilot.psi, truth) for p in job.procedures]

    def _settle(
        self, procedure: Procedure, pilot: Sample, psi: Array, truth: tuple[Array, ...]
    ) -> Row:
        try:
            if isinstance(self._model, Special):
                procedure = self._model.adapt(procedure)
            settled = procedure.for_study(pilot, truth)
            trial, fitted = _first_fit(settled, pilot)
            scores = score_at(fitted, trial, psi[: len(trial)])
        except NotApplicableError as error:
            return Row(None, "refused", str(error), [])
        notes, copies = [*fitted.warnings, self._source.note], 0
        # A data set that stands for many replicates does not average out its own simulation error.
        variety = self._replicates.variety
        if variety < 1 or self._job.is_exact:
            again = judge(settled, reseeded(trial, 1), psi[trial.rows], Questions(), trial.rows < 0)
            if (np.abs(np.clip(again["score"], -9, 9) - np.clip(scores, -9, 9)) > 1e-6).any():
                copies = int(np.clip(4 / variety - 4, 0, _MOST_COPIES))
                notes.append(
                    "Equal data sets share one answer, whose own simulation error is not in mcse."
                )
        method, note = fitted.method or settled.name, " ".join(filter(None, notes))
        return Row(settled, method, note, scores.tolist(), copies)

    def _block(self) -> int:
        if self._job.batch_size is not None:
            return self._job.batch_size
        model, length = self._model, self._replicates.stream_length
        wanted = [row.procedure.batch // (1 + row.copies) for row in self._rows if row.procedure]
        most = max(1, min([2**21 // (model.size + 4 * model.space.size**2), *wanted]))
        return most // length * length or most

    def outline(self, count: int) -> Outline:
        replicates, owners, probability, units = self._replicates, None, None, count
        if replicates.is_exact:
            probability = replicates.outcomes[1]
            units = count = len(probability)
        elif replicates.are_merged:
            owners = replicates.distinct(count)[1]
            units = int(owners.max()) + 1
        scale = self._problem.complete.focus.scale
        limits = [row.procedure.width_limit if row.procedure else None for row in self._rows]
        return Outline(
            psi=self._source.psi,
            lower=scale.lower,
            upper=scale.upper,
            methods=[row.method for row in self._rows],
            notes=[row.note for row in self._rows],
            width_limits=[count if limit is None else min(limit, count) for limit in limits],
            trials=[row.trial for row in self._rows],
            units=units,
            block=self._block(),
            owners=owners,
            probability=probability,
        )

    def fit(self, count: int, start: int, stop: int) -> Verdicts:
        """The verdicts on some units, with shape (units, procedures, ...), and their truths."""
        batch, questions = self._replicates.units(count, start, stop), self._job.questions
        sample = Sample(self._problem, batch.data, batch.seeds, is_study=True)
        each = []
        for row in self._rows:
            if row.procedure is None:
                each.append(questions.blank(len(sample)))
                continue
            limit = row.procedure.width_limit
            with_ends = np.arange(start, stop) < (stop if limit is None else limit)
            each.append(judge(row.procedure, sample, batch.psi, questions, with_ends))
            if row.copies:
                again, psi = reseeded(sample, row.copies), np.repeat(batch.psi, row.copies)
                asked = Questions(nulls=questions.nulls)
                steady(each[-1], judge(row.procedure, again, psi, asked, again.rows < 0))
        found = {name: np.stack([one[name] for one in each], axis=1) for name in each[0]}
        return found | ({"drawn_truth": batch.psi} if np.isnan(self._source.psi) else {})


def _first_fit(procedure: Procedure, pilot: Sample) -> tuple[Sample, Fitted]:
    """Fit a few pilot data sets. The procedure is refused only if it refuses each of them."""
    rows = pilot.rows[:_TRIAL]
    attempts = [rows[: max(procedure.batch, 1)], *rows[:, None]]
    while True:
        trial = pilot.subset(attempts.pop(0))
        try:
            fitted = procedure.fit(trial)
        except NotApplicableError:
            if attempts:
                continue
            raise
        if not isinstance(fitted, Fitted):
            raise InputError(
                f"fit() of the method {procedure.name!r} returned {type(fitted).__name__}. It "
                "must return bayesconf.methods.Fitted(score)."
            )
        return trial, fitted


def _pseudo_truth(model: Model, pilot: Data) -> tuple[Array, ...]:
    """The typical estimate under a generator, which stands in for the truth as a start."""
    problem = Problem.from_truth(model, model.space.constrain(model.initial), pilot)
    fit = Sample(problem, pilot, np.zeros(len(pilot[0]), dtype=int), is_study=True).fits.fit
    usable = fit.status == Status.OK if (fit.status == Status.OK).any() else is_answer(fit.status)
    if not usable.any():
        raise InputError(
            "The model could not be fitted to any trial data set from the generator. Check that "
            "the generator's data lie within the support of the model's distribution."
        )
    return tuple(problem.frame.theta(np.median(fit.z[usable], axis=0), np))


def _look_for_modes(problem: Problem, data: Data, psi: Array) -> None:
    """Try every start on the pilot; if one ever beats the first, use them all throughout."""
    rows = np.arange(len(psi))
    home = np.broadcast_to(problem.home, (len(rows), problem.frame.size))
    targets: list[Array | None] = [None]
    try:
        line = problem.focus.scale.to_line(psi)
        targets += [line] if np.isfinite(line).all() else []
    except NotApplicableError:
        return
    for target in targets:
        if problem.is_rugged:
            break
        first = problem.maximize(data, rows, home, target)
        wide = problem.maximize_widely(data, rows, problem.spares, target)
        both = is_answer(first.status) & is_answer(wide.status)
        problem.is_rugged = bool((both & (wide.value > first.value + 1e-4)).any())


class Workbench:
    """The scenarios that a process has made ready, so that it prepares each only once."""

    def __init__(self, most: int = 8) -> None:
        self._ready: OrderedDict[str, Scenario] = OrderedDict()
        self._most = most
        # PyTensor's settings are global, so the threads of a Dask worker take turns.
        self._lock = threading.Lock()

    def work(self, job: Job, count: int, block: tuple[int, int] | None) -> Outline | Verdicts:
        """Outline the scenario for ``count`` replicates, or fit one block of it."""
        # The matrices are small, and idle BLAS threads would spin on the other cores.
        with self._lock, in_bulk(), _thread_pools().limit(limits=1, user_api="blas"):
            if job.token not in self._ready:
                self._ready[job.token] = Scenario(job)
            self._ready.move_to_end(job.token)
            scenario = self._ready[job.token]
            if len(self._ready) > self._most:
                self._ready.popitem(last=False)
            return scenario.outline(count) if block is None else scenario.fit(count, *block)
