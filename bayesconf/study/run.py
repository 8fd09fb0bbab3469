"""Run a coverage study."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import xarray as xr

from bayesconf._types import Array
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.sample import Procedure
from bayesconf.progress import progress
from bayesconf.results.study import Study
from bayesconf.study.scenario import Scenario, Verdicts


def run_study(
    model: Model,
    truths: Sequence[Sequence[Array]],
    procedures: Sequence[Procedure],
    replicates: int,
    levels: Sequence[float],
    seed: int,
    progressbar: bool,
) -> Study:
    scenarios, results = [], []
    with progress("Coverage", replicates * len(truths), progressbar) as advance:
        for index, truth in enumerate(truths):
            scenario = Scenario(model, truth, procedures, levels, seed, index)
            parts = []
            for start in range(0, replicates, scenario.batch):
                stop = min(start + scenario.batch, replicates)
                parts.append(scenario.judge(scenario.replicates(start, stop)))
                advance(stop - start)
            scenarios.append(scenario)
            results.append(parts)

    def gather(name: str) -> Array:
        return np.stack([np.concatenate([getattr(p, name) for p in parts], 1) for parts in results])

    dims = ("scenario", "procedure", "replicate", "level")
    arrays = {field.name: gather(field.name) for field in fields(Verdicts)}
    data = xr.Dataset(
        {name: (dims[: x.ndim], x) for name, x in arrays.items() if x.size},
        coords={
            "scenario": np.arange(len(truths)),
            "procedure": [procedure.name for procedure in procedures],
            "replicate": np.arange(replicates),
            "truth": ("scenario", [scenario.psi for scenario in scenarios]),
        }
        | ({"level": list(levels)} if levels else {}),
        attrs={"focus": model.focus_name, "seed": seed},
    )
    data["edge"] = ("scenario", [scenario.edge for scenario in scenarios])
    data["method"] = (dims[:2], [scenario.methods for scenario in scenarios])
    data["note"] = (dims[:2], [scenario.notes for scenario in scenarios])
    return Study(data)
