"""Run a coverage study: hand out blocks, and keep each one as it is finished."""

import json
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

import numpy as np
import xarray as xr

from bayesconf.errors import InputError
from bayesconf.progress import Advance, progress
from bayesconf.results.study import Study
from bayesconf.results.versions import versions
from bayesconf.study.checkpoint import Checkpoint
from bayesconf.study.fingerprint import fingerprint, plain
from bayesconf.study.pool import Block, Pool
from bayesconf.study.scenario import Job
from bayesconf.study.tally import Tally, assemble, factor_names

MAX_REPLICATES = 100_000_000
#: The most memory that a study's arrays may take.
MAX_BYTES = 8 * 2**30
#: The level whose coverage ``target_mcse`` is about.
_TARGET_LEVEL = 0.95


def check_size(jobs: Sequence[Job], count: int) -> None:
    if count > MAX_REPLICATES:
        raise InputError(
            f"The study needs {count:,} replicates, above the limit of {MAX_REPLICATES:,}."
        )
    each = sum(values.nbytes for values in jobs[0].questions.blank(1).values())
    size = each * count * len(jobs) * len(jobs[0].procedures)
    if size > MAX_BYTES:
        raise InputError(
            f"The results would take {size / 2**30:,.1f} GB, above the limit of "
            f"{MAX_BYTES // 2**30} GB. Use widths=False, fewer replicates or fewer scenarios."
        )


class Runner:
    """The coordinating side of a study. Which blocks there are never depends on the pool."""

    def __init__(
        self,
        jobs: Sequence[Job],
        pool: Pool,
        checkpoint: Checkpoint | None,
        options: Mapping[str, Any],
        progressbar: bool,
    ) -> None:
        self._jobs, self._pool, self._checkpoint = jobs, pool, checkpoint
        self._options, self._progressbar = options, progressbar
        self._tallies: dict[int, Tally] = {}

    def run(self, count: int, target_mcse: float | None) -> xr.Dataset:
        while True:
            each = 1 if self._jobs[0].is_exact else count
            with progress("Coverage", each * len(self._jobs), self._progressbar) as advance:
                self._round(count, advance, each)
            data = assemble(self._jobs, [self._tallies[i] for i in range(len(self._jobs))])
            needed = count if target_mcse is None else _needed(Study(data), target_mcse)
            if needed <= count:
                data.attrs = self._attributes(count, target_mcse)
                return data
            count = max(needed, count + count // 20)
            check_size(self._jobs, count)

    def _round(self, count: int, advance: Advance, each: int) -> None:
        """Bring every scenario up to ``count`` replicates; ``each`` is its length on the bar."""
        pool = self._pool
        # Every worker prepares the first scenario at once, and so has compiled the model.
        openings = [pool.submit(0, count, None) for _ in range(pool.size())]
        first = next(iter(wait(openings, return_when=FIRST_COMPLETED).done))
        if self._checkpoint is not None and not self._tallies:
            self._checkpoint.claim(fingerprint(self._jobs, first.result(), self._options))
        out: dict[Future[Any], tuple[int, Block | None]] = {first: (0, None)}
        unopened, ready = deque(range(1, len(self._jobs))), deque[tuple[int, Block]]()
        while out:
            for future in wait(out, return_when=FIRST_COMPLETED).done:
                scenario, block = out.pop(future)
                if block is None:
                    tally = self._open(scenario, Tally(future.result()))
                    blocks = list(tally.missing())
                    ready.extend((scenario, missing) for missing in blocks)
                    left = sum(stop - start for start, stop in blocks)
                    advance.skip(each * (1 - left / tally.outline.units))
                    continue
                if self._checkpoint is not None:
                    self._checkpoint.add(scenario, block[0], future.result())
                self._tallies[scenario].add(block[0], future.result())
                advance(each * (block[1] - block[0]) / self._tallies[scenario].outline.units)
            room = pool.depth * pool.size()
            while (ready or unopened) and len(out) < room:
                task = ready.popleft() if ready else (unopened.popleft(), None)
                out[pool.submit(task[0], count, task[1])] = task

    def _open(self, scenario: int, tally: Tally) -> Tally:
        """Start a scenario from the last round, or else from the checkpoint."""
        check_size(self._jobs, tally.outline.units)
        if self._checkpoint is not None:
            for start, found in self._checkpoint.blocks(scenario):
                tally.add(start, found)
        if scenario in self._tallies:
            tally.add(0, self._tallies[scenario].arrays)
        self._tallies[scenario] = tally
        return tally

    def _attributes(self, count: int, target_mcse: float | None) -> dict[str, Any]:
        job = self._jobs[0]
        model = job.setting.snapshot.open().fitted
        settings = {
            "replicates": None if job.is_exact else count,
            "exact": job.is_exact,
            "target_mcse": target_mcse,
            "widths": job.questions.levels,
            "null": job.questions.nulls,
            "loss": getattr(job.questions.loss, "__name__", job.questions.loss),
            "procedures": job.procedures,
            **self._options,
        }
        provenance = {
            "versions": versions(),
            "seed": job.seed,
            "settings": settings,
            "truths": [each.setting.truth for each in self._jobs],
            "notes": model.notes,
        }
        return {
            "focus": model.focus_name,
            "seed": job.seed,
            "factors": json.dumps(factor_names(self._jobs)),
            "provenance": json.dumps(plain(provenance)),
        }


def _needed(study: Study, target: float) -> int:
    """How many replicates bring every error to the target.

    Two hits and two misses are added, so that a short run without a miss does not end the study.
    A procedure that fails nine times in ten is not waited for.
    """
    needed = 0
    for cell in study.cells():
        answered, total = int(cell.answered.sum()), len(cell.answered)
        if 10 * answered >= total:
            share = (np.nansum(cell.values("coverage", _TARGET_LEVEL)) + 2) / (answered + 4)
            needed = max(needed, int(np.ceil(share * (1 - share) / target**2 * total / answered)))
    return needed
