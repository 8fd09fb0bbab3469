"""Where Jeffreys's posterior is the CD.

For a scale parameter, Jeffreys's prior gives exactly the confidence distribution. Here the times
between failures are taken to be exponential, and the focus is their mean.
"""

import pymc as pm
from gallery import Entry
from scipy import stats

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("aircondit")
exact = bc.methods.Pivot(lambda mean, d: d["hours"].sum(axis=-1) / mean, stats.gamma(len(table)))
with pm.Model():
    pm.Exponential("hours", scale=pm.HalfFlat("mean"), observed=table["y"].to_numpy(float))
    options = {"priors": entry.pick(["flat", "jeffreys"], ["jeffreys"]), "methods": [exact]}
    both = bc.compare("mean", **options, **entry.options)
    study = bc.coverage("mean", replicates=entry.pick(4000, 40), **options, **entry.options)
gap = both.gaps().set_index("posterior").loc["jeffreys"]
entry.finish(
    f"Jeffreys's posterior and the exact CD differ by at most {abs(gap['gap']):.5f}, against a "
    f"Monte Carlo error of {gap['mcse']:.5f}.",
    both,
    study,
    table,
)
