"""A parameter that theory bounds at zero and the data push below it.

The first model is a simultaneous-equations accelerator model in the spirit of the one that Sims
discussed in his Nobel lecture; neither the model nor the data are his own. Consumption is
beta0 + beta1 Y, investment is theta0 + theta1 times the change in consumption, both with normal
errors, and output Y adds government spending to the two. The focus is theta1, from 0 to 1.

The second is the same difficulty at its simplest: one made-up normal observation, -1.28, of a mean
that cannot be negative. Its study follows the coverage as the truth nears the bound.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("us_1929_1940")
output, consumption, investment = (
    table[c].to_numpy() for c in ("output", "consumption", "investment")
)

with pm.Model():
    beta1, theta1 = pm.Uniform("beta1", 0, 1, initval=0.4), pm.Uniform("theta1", 0, 1, initval=0.2)
    consumed = pm.Flat("beta0") + beta1 * output[1:]
    invested = pm.Flat("theta0") + theta1 * np.diff(consumption)
    pm.Normal("consumption", consumed, pm.HalfFlat("sigma_c"), observed=consumption[1:])
    pm.Normal("investment", invested, pm.HalfFlat("sigma_i"), observed=investment[1:])
    pm.Potential("jacobian", (len(table) - 1) * pm.math.log(1 - beta1 * (1 + theta1)))
    economy = bc.compare(
        "theta1",
        priors=entry.pick(["flat"], []),
        methods=["profile"],
        potentials={"jacobian": "likelihood"},
        **entry.options,
    )

with pm.Model():
    pm.Normal("y", pm.HalfFlat("theta"), 1, observed=[-1.28])
    options = entry.procedures("auto", "profile")
    bounded = bc.compare("theta", **options)
    study = bc.coverage(
        "theta",
        truth=[
            {"theta": value} for value in entry.pick([0, 0.02, 0.1, 0.25, 0.5, 1, 2], [0.02, 1])
        ],
        replicates=entry.pick(2000, 40),
        widths=False,
        **options,
    )

posterior = (
    f"; the flat posterior has none, and gives {interval(economy['flat'])}"
    if "flat" in economy
    else ""
)
entry.finish(
    f"The first-order CD puts mass {economy['profile'].atoms[0]:.3f} at theta1 = 0{posterior}. "
    f"For the bounded mean at 0.02, 95% intervals cover: {coverages(study, entry.pick(1, 0))}.",
    {"The accelerator": economy, "The bounded mean": bounded},
    study,
    table,
)
