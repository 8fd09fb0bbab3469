"""Bayes, fiducial and confidence.

For the mean gain in sleep from one drug, all three give Student's t. For the length of a vector of
ten means, whose observations are made up, the fiducial distribution is the flat posterior.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("sleep")
options = entry.procedures("auto", "fiducial", quick="fiducial")
options |= entry.pick({"priors": ["reference"]}, {})
with pm.Model():
    pm.Normal("y", pm.Flat("gain"), pm.HalfFlat("sigma"), observed=table.iloc[:, -1])
    gain = bc.compare("gain", **options)
with pm.Model():
    mu = pm.Flat("mu", shape=10)
    pm.Deterministic("length", pm.math.sqrt((mu**2).sum()))
    pm.Normal("y", mu, 1, observed=np.linspace(-1.5, 2.5, 10))
    length = bc.compare("length", **options)
    truth, count = {"mu": np.full(10, 3 / np.sqrt(10))}, entry.pick(2000, 40)
    study = bc.coverage("length", truth=truth, replicates=count, widths=False, **options)
entry.finish(
    f"The fiducial interval for the gain is {interval(gain['fiducial'])} hours. For a length of 3, "
    f"95% intervals cover: {coverages(study)}.",
    [gain, length],
    study,
    data=table,
)
