"""The time to the next failure.

Twelve intervals between failures are taken as Weibull, and the thirteenth is to be predicted. The
study draws twelve and one more at the estimate.
"""

import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("aircondit")
options = entry.procedures("auto", "plugin", quick="plugin")
with pm.Model():
    pm.Weibull("hours", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=table["y"])
    both = bc.predict(**options)
    study = bc.coverage(bc.NewObservation(), replicates=entry.pick(4000, 40), **options)
found = ", ".join(f"{name} {interval(each)}" for name, each in both.items())
entry.finish(
    f"In hours, the 95% prediction intervals are: {found}. They cover: {coverages(study)}.",
    both,
    study,
    data=table,
)
