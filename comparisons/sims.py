"""A parameter that theory bounds at zero and the data push below it.

The first model is a simultaneous-equations accelerator model in the spirit of the one that Sims
discussed in his Nobel lecture; neither the model nor the data are his own. Consumption is
beta0 + beta1 Y, investment is theta0 + theta1 times the change in consumption, both with normal
errors, and output Y adds government spending to the two. The focus is theta1, from 0 to 1.

The second is the same difficulty at its simplest: one made-up normal observation, -1.28, of a mean
that cannot be negative. Its study follows the coverage as the truth nears the bound.
"""

import pymc as pm
import pytensor.tensor as pt
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("us_1929_1940")
government = table["government"].to_numpy()[1:]

with pm.Model():
    theta1 = pm.Uniform("theta1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 / pm.math.maximum(1 + theta1, 1))
    spreads = pt.stack([pm.HalfFlat("sigma_c"), pm.HalfFlat("sigma_i")])
    # One pm.Data gives both last year's consumption and the responses, so replicates are recursive.
    y = pm.Data("series", table[["consumption", "investment"]].to_numpy())
    known = pt.stack(
        [pm.Flat("beta0") + beta1 * government, pm.Flat("theta0") - theta1 * y[:-1, 0]]
    )
    solve = pt.stacklists([[1, beta1], [theta1, 1 - beta1]]) / (1 - beta1 * (1 + theta1))
    pm.MvNormal("y", (solve @ known).T, cov=solve * spreads**2 @ solve.T, observed=y[1:])
    chosen = {"priors": entry.pick(["flat"], []), "methods": ["profile"]} | entry.options
    economy = bc.compare("theta1", **chosen)
    fit = economy["profile"].diagnostics["mle"]
    recursive = bc.coverage(
        "theta1",
        truth=[fit | {"theta1": value} for value in entry.pick([0.01, 0.1, 0.3], [0.1])],
        replicates=entry.pick(1000, 8),
        widths=False,
        **chosen | {"priors": ()},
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
    f"At theta1 = {entry.pick(0.01, 0.1)}, 95% intervals cover: {coverages(recursive)}. "
    f"For the bounded mean at 0.02, 95% intervals cover: {coverages(study, entry.pick(1, 0))}.",
    {"The accelerator": economy, "The bounded mean": bounded},
    [recursive, study],
    table,
)
