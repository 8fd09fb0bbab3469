"""The spread between studies.

The log risk ratios of the BCG trials vary around their mean with a standard deviation, tau. The
Q-profile is an exact CD for it. The study keeps the 13 standard errors and lets tau near zero.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("bcg")
se = np.sqrt(table["vi"].to_numpy())
exact = bc.fusion.RandomEffects(lambda d: bc.from_estimate(d["y"], se), "spread", name="q-profile")
with pm.Model():
    total = pm.math.sqrt(pm.HalfFlat("tau") ** 2 + se**2)
    pm.Normal("y", pm.Flat("mu"), total, observed=table["yi"])
    options = entry.procedures(exact, "profile", quick=exact)
    both = bc.compare("tau", **options)
    study = bc.coverage(
        "tau",
        truth=[{"mu": -0.7, "tau": tau} for tau in entry.pick([0.02, 0.1, 0.25, 0.5], [0.02])],
        replicates=entry.pick(2000, 40),
        widths=False,
        **options,
    )
entry.finish(
    f"The Q-profile gives {interval(both['q-profile'])}. At a true spread of 0.02, 95% intervals "
    f"cover: {coverages(study)}.",
    both,
    study,
    table,
)
