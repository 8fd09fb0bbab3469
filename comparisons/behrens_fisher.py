"""Behrens and Fisher's problem: two means with unequal variances.

The samples, of five and eight values, are made up. No interval has exact coverage at every ratio
of the standard deviations, so the study varies it.
"""

import pymc as pm
from gallery import Entry, coverages

import bayesconf as bc

entry = Entry(__file__, __doc__)
with pm.Model():
    base, difference = pm.Flat("base"), pm.Flat("difference")
    pm.Normal("a", base + difference, pm.HalfFlat("sd_a"), observed=[6.1, 2.2, 4.9, 8.3, 3.8])
    pm.Normal("b", base, pm.HalfFlat("sd_b"), observed=[2.4, 3.1, 1.7, 2.9, 3.8, 2.2, 1.5, 2.6])
    options = entry.procedures("auto", "profile")
    both = bc.compare("difference", **options)
    study = bc.coverage(
        "difference",
        truth={"base": 0.0, "difference": 1.0, "sd_b": 1.0},
        design={"sd_a": entry.pick([0.25, 1.0, 2.0, 4.0], [4.0])},
        replicates=entry.pick(2000, 40),
        widths=False,
        **options,
    )
entry.finish(
    f"When the smaller sample has 4 times the spread, 95% intervals cover: {coverages(study, -1)}.",
    both,
    study,
)
