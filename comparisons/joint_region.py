"""A Weibull shape and scale together.

Joint confidence regions for both parameters of twelve intervals between failures stand beside each
posterior's contours. The study is at the estimate.
"""

import pymc as pm
from gallery import Entry, coverages

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("aircondit")
options, pair = entry.procedures("auto", "profile"), ("shape", "scale")
options |= entry.pick({"priors": ["jeffreys", "reference"]}, {})
with pm.Model():
    pm.Weibull("hours", pm.HalfFlat("shape"), pm.HalfFlat("scale"), observed=table["y"])
    both = bc.compare(pair, **options)
    study = bc.coverage(pair, replicates=entry.pick(2000, 40), **options)
entry.finish(f"The 95% regions cover: {coverages(study)}.", both, study, data=table)
