"""Know a study again by how its parts behave.

Neither pickles nor the text of a graph are stable between sessions. Numbers are: the data that
a scenario draws, its likelihood and focus at fixed points, and each procedure's trial scores.
"""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import bayesconf
from bayesconf.likelihood import kernels
from bayesconf.likelihood.sample import Procedure
from bayesconf.priors import Prior
from bayesconf.study.enumeration import flatten
from bayesconf.study.scenario import Job, Outline

#: These pass through optimisers, so they agree less closely between machines than the rest.
TRIALS = "behaviour of a method or prior"


def plain(value: Any) -> Any:
    """A value as JSON can hold it. Functions and other objects keep only their names."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | bool | int):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    if hasattr(value, "keys"):
        return {str(key): plain(value[key]) for key in value.keys()}  # noqa: SIM118 - or a Series
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        public = [f.name for f in dataclasses.fields(value) if not f.name.startswith("_")]
        fields = {name: plain(getattr(value, name)) for name in public}
        return {"class": type(value).__name__} | fields
    return value.name if isinstance(value, Procedure | Prior) else type(value).__name__


def _behaviour(job: Job) -> tuple[Any, Any]:
    """What a scenario draws, and what its model makes of that."""
    model, rng = job.setting.snapshot.open().fitted, np.random.default_rng(0)
    data, psi = job.setting.source().draw(8, rng)
    drawn = [*np.arcsinh(flatten(data)) @ rng.random(model.size), *psi]
    theta = model.space.constrain(rng.standard_normal((8, model.space.size)) / 2)
    loglik = kernels.apply(model.loglik, theta, data, cost=model.size)
    corners = np.concatenate([x.ravel()[:20] for x in theta])
    read = [*loglik, *kernels.apply(model.focus, theta), *corners]
    return drawn, [model.space.names, [x.shape for x in model.data], read]


def fingerprint(jobs: Sequence[Job], first: Outline, options: Mapping[str, Any]) -> dict[str, Any]:
    """Everything that must stay the same, under the words with which a change is reported."""
    job, questions = jobs[0], jobs[0].questions
    drawn, read = zip(*map(_behaviour, jobs), strict=True)
    grid = np.linspace(0.1, 0.9, 5)
    parts = {
        "version of bayesconf": bayesconf.__version__,
        "seed": job.seed,
        "design": [each.setting.labels for each in jobs],
        "truth": [(each.setting.truth, each.setting.true_focus) for each in jobs],
        "focus": job.setting.snapshot.open().fitted.focus_name,
        "model": [options, drawn, read],
        "choice of exact": job.is_exact,
        "choice of widths": questions.levels,
        "null": questions.nulls,
        "loss": questions.loss and questions.loss(grid[:, None], grid),
        "list of procedures": [procedure.name for procedure in job.procedures],
        "method or prior": [job.procedures, first.methods],
        TRIALS: first.trials,
    }
    return dict(plain(parts))


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """The parts in which two fingerprints differ by more than rounding."""
    return [
        part
        for part in new
        if not _agree(old.get(part), new[part], 1e-4 if part == TRIALS else 0.0)
    ]


def _agree(old: Any, new: Any, slack: float) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        return bool(np.isclose(old, new, rtol=1e-9, atol=slack, equal_nan=True))
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_agree(old[k], new[k], slack) for k in old)
    if isinstance(old, list) and isinstance(new, list):
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(_agree(a, b, slack) for a, b in pairs)
    return bool(old == new)
