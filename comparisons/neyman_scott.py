"""Neyman and Scott's problem: a nuisance mean for every pair.

Ten pairs of made-up measurements share a standard deviation of 1. Its maximum-likelihood estimate
tends to 0.71 however many pairs there are.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages

import bayesconf as bc

entry, means = Entry(__file__, __doc__), np.linspace(-2, 2, 10)
with pm.Model():
    y = np.random.default_rng(1).normal(means, 1, size=(2, 10))
    pm.Normal("y", pm.Flat("mu", shape=10), pm.HalfFlat("sigma"), observed=y)
    options = entry.procedures("auto", "profile")
    both = bc.compare("sigma", **options)
    truth, count = {"mu": means, "sigma": 1.0}, entry.pick(2000, 40)
    study = bc.coverage("sigma", truth=truth, replicates=count, widths=False, **options)
entry.finish(f"95% intervals for sigma cover: {coverages(study)}.", both, study, null=1)
