"""Six lidocaine trials, fused.

Deaths are Poisson, and lidocaine multiplies each trial's rate by the same ratio. II-CC-FF uses only
the six confidence curves; the optimal CD uses the counts themselves (Hjort and Schweder 2018,
sections 4 and 5).
"""

import numpy as np
from gallery import Entry, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("lidocaine")
trials = bc.fusion.from_rates("y1", "m1", "y0", "m0", data=table, name="trial")
found = {
    "conditional": bc.fuse(trials, "conditional"),
    "iiccff": bc.fuse(trials),
    "normal scores": bc.fuse(trials, "normal", weights=np.sqrt(table["y0"] + table["y1"])),
}
if not entry.is_small:
    import pymc as pm

    with pm.Model():
        rate, ratio = pm.HalfFlat("rate", shape=6), pm.HalfFlat("rate ratio")
        pm.Poisson("control", rate * table["m0"].to_numpy(), observed=table["y0"])
        pm.Poisson("treated", rate * ratio * table["m1"].to_numpy(), observed=table["y1"])
        found |= bc.compare("rate ratio", methods=(), **entry.options)

optimal, fused = found["conditional"], found["iiccff"]
entry.finish(
    f"The optimal CD gives {interval(optimal)} and a one-sided p-value of {optimal.cdf(1):.4f}. "
    f"II-CC-FF comes close from the curves alone: {interval(fused)} and {fused.cdf(1):.4f}.",
    bc.Comparison("rate ratio", found),
    data=table,
    null=1,
)
