"""The mean of five heterogeneous trials.

The first five BCG trials are fused under random effects. The study keeps their standard errors and
varies the true spread, tau. DerSimonian and Laird's interval takes its estimate of tau as known.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("bcg")
y, se = table["yi"].to_numpy()[:5], np.sqrt(table["vi"].to_numpy()[:5])
kinds = ("mixture", "hksj", "dl")


def trials(data):
    return bc.from_estimate(data["y"], se, name="trial", focus="log risk ratio")


fused = {kind: bc.fusion.random_effects(trials({"y": y}), method=kind) for kind in kinds}
with pm.Model():
    pm.Normal("y", pm.Flat("mu"), pm.math.sqrt(pm.HalfFlat("tau") ** 2 + se**2), observed=y)
    study = bc.coverage(
        "mu",
        truth=[
            {"mu": -1.0, "tau": tau} for tau in entry.pick([0.05, 0.15, 0.25, 0.35, 0.5], [0.5])
        ],
        priors=(),
        methods=[bc.fusion.RandomEffects(trials, method=kind, name=kind) for kind in kinds],
        replicates=entry.pick(4000, 100),
        **entry.options,
    )
entry.finish(
    f"With a spread of 0.5, 95% intervals for the mean cover: {coverages(study, -1)}.",
    bc.Comparison("mu", fused),
    study,
    table,
)
