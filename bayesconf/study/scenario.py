"""One truth of a coverage study: its replicates, and every procedure's verdict on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesconf._types import Array, Data
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.sample import Fitted, Procedure, Sample
from bayesconf.results.roots import solve_outwards
from bayesconf.results.status import Status, is_answer

_PILOT = 128


@dataclass(frozen=True)
class Verdicts:
    """Arrays with shape (procedures, replicates), and (..., levels) for the interval ends."""

    score: Array
    status: Array
    estimate: Array
    lower: Array
    upper: Array


def focus_at(model: Model, theta: Sequence[Array]) -> float:
    """The focus at a point that may lie on a bound."""
    return float(kernels.apply(model.focus, tuple(x[None] for x in theta))[0])


class Scenario:
    """Replicate i is the same whatever the procedures, the batches or the total count.

    Data come in streams of a fixed length, each seeded by (seed, scenario, stream).
    """

    def __init__(
        self,
        model: Model,
        truth: Sequence[Array],
        procedures: Sequence[Procedure],
        levels: Sequence[float],
        seed: int,
        index: int,
    ) -> None:
        self.model, self.truth, self.levels = model, truth, levels
        self._seed, self._index = seed, index
        self.stream_length = int(np.clip(2**20 // model.size, 1, 250))
        self.psi = focus_at(model, truth)
        if np.isnan(self.psi):
            raise InputError(f"The focus {model.focus_name!r} is undefined at this truth.")
        count = int(np.clip(2**24 // (model.size * model.space.size**2), 4, _PILOT))
        data, seeds = self._draw(0, count)
        self.problem = Problem.from_truth(model, truth, data)
        self._look_for_modes(data)
        pilot = Sample(self.problem, data, seeds, is_study=True)
        self.procedures: list[Procedure | NotApplicableError] = []
        self.methods, self.notes = [], []
        for procedure in procedures:
            try:
                settled = procedure.for_study(pilot, truth)
                fitted = settled.fit(pilot.subset(pilot.rows[:8]))
            except NotApplicableError as error:
                self.procedures.append(error)
                self.methods.append("refused")
                self.notes.append(str(error))
            else:
                self.procedures.append(settled)
                self.methods.append(fitted.method or settled.name)
                self.notes.append(" ".join(fitted.warnings))

    @property
    def edge(self) -> int:
        """-1 or 1 if the true focus is on the lower or the upper end of its range, else 0."""
        scale = self.problem.complete.focus.scale
        return int(self.psi >= scale.upper) - int(self.psi <= scale.lower)

    @property
    def batch(self) -> int:
        """How many replicates are fitted together: a whole number of streams."""
        size = self.model.space.size
        wanted = [p.batch for p in self.procedures if isinstance(p, Procedure)]
        most = min([2**22 // (self.model.size + 8 * size**2), *wanted])
        return max(1, most // self.stream_length) * self.stream_length

    def _draw(self, stream: int, count: int) -> tuple[Data, Array]:
        rng = np.random.default_rng([self._seed, self._index, stream])
        data = self.model.simulate(self.truth, count, rng)
        return data, rng.integers(2**63, size=count)

    def replicates(self, start: int, stop: int) -> Sample:
        length = self.stream_length
        streams = [self._draw(1 + s, length) for s in range(start // length, -(-stop // length))]
        wanted = slice(start % length, start % length + stop - start)
        data = tuple(np.concatenate(x)[wanted] for x in zip(*(d for d, _ in streams), strict=True))
        seeds = np.concatenate([seeds for _, seeds in streams])[wanted]
        return Sample(self.problem, data, seeds, is_study=True)

    def _look_for_modes(self, data: Data) -> None:
        """Try every start on the pilot; if one ever beats the first, use them all throughout."""
        problem = self.problem
        rows = np.arange(len(data[0]))
        home = np.broadcast_to(problem.home, (len(rows), problem.frame.size))
        targets: list[Array | None] = [None]
        try:
            line = problem.focus.scale.to_line(np.full(len(rows), self.psi))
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

    def judge(self, sample: Sample) -> Verdicts:
        shape = (len(self.procedures), len(sample))
        found = Verdicts(
            np.full(shape, np.nan),
            np.full(shape, Status.UNDEFINED, dtype=np.int8),
            np.full(shape, np.nan),
            np.full((*shape, len(self.levels)), np.nan),
            np.full((*shape, len(self.levels)), np.nan),
        )
        psi = np.full(len(sample), self.psi)
        fits = []
        for i, procedure in enumerate(self.procedures):
            if isinstance(procedure, NotApplicableError):
                continue
            try:
                fitted = procedure.fit(sample)
            except NotApplicableError:
                continue
            score = np.asarray(fitted.score(psi, sample.rows), dtype=float)
            status = np.asarray(Status.OK if fitted.status is None else fitted.status)
            if fitted.status_at is not None:
                status = fitted.status_at(psi, sample.rows)
            found.status[i] = np.where(
                is_answer(status) & np.isnan(score), Status.NOT_CONVERGED, status
            )
            found.score[i] = np.where(is_answer(found.status[i]), score, np.nan)
            found.estimate[i] = np.nan if fitted.estimate is None else fitted.estimate
            fits.append((i, fitted))
        for i, fitted in fits if self.levels else ():
            rows = np.flatnonzero(is_answer(found.status[i]))
            ends = _interval_ends(fitted, sample, rows, self.levels)
            found.lower[i, rows], found.upper[i, rows] = np.split(ends, 2, axis=1)
        return found


def _interval_ends(fitted: Fitted, sample: Sample, rows: Array, levels: Sequence[float]) -> Array:
    """The lower ends at each level, then the upper ones, of the piece around the estimate."""
    tails = ndtri((1 - np.array(levels)) / 2)
    scores = np.tile(np.concatenate([tails, -tails]), (len(rows), 1))
    if fitted.quantile is not None:
        return fitted.quantile(scores, rows)
    scale = sample.problem.focus.scale
    each = np.repeat(rows, scores.shape[1])
    centre, spread = (guide[each] for guide in fitted.guides(sample))
    reach = scale.reach(centre, spread)
    spread = spread if scale.is_linear else np.minimum(spread, 2.0)
    line = solve_outwards(
        lambda t, rows: fitted.score(scale.from_line(t), rows),
        each,
        scores.ravel(),
        centre,
        spread,
        reach,
        tolerance=1e-5,
    )
    return np.asarray(scale.from_line(line)).reshape(scores.shape)
