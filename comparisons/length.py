"""The length problem.

Each of m means is observed once with unit variance, and the focus is the length of their vector.
The ten observations are made up. In the study the true length is 3.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc

Y = [1.62, -0.48, 0.91, 2.05, -1.13, 0.27, 1.38, -0.74, 0.56, 1.49]


def build(m):
    with pm.Model() as model:
        mu = pm.Flat("mu", shape=m)
        pm.Deterministic("length", pm.math.sqrt((mu**2).sum()))
        pm.Normal("y", mu, 1, observed=np.resize(Y, m))
    return model


entry = Entry(__file__, __doc__)
options, sizes = entry.procedures("auto", "profile"), entry.pick([2, 5, 10, 20], [10])
options |= entry.pick({}, {"priors": ["flat"]})
both = bc.compare("length", model=build(10), **options)
study = bc.coverage(
    "length",
    model=build,
    design={"m": sizes},
    truth=lambda m: {"mu": np.full(m, 3 / np.sqrt(m))},
    replicates=entry.pick(1000, 40),
    widths=False,
    **options,
)
entry.finish(
    f"With ten means the flat posterior gives {interval(both['flat'])}. With {sizes[-1]} means, "
    f"95% intervals cover as follows: {coverages(study, -1)}.",
    both,
    study,
)
