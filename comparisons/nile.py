"""When the Nile's flow fell.

The annual flow is normal, with one mean up to some year and another after it. The focus is that
year. The study keeps the change in 1898, and makes it the observed two standard deviations, or one.
"""

import pymc as pm
from gallery import Entry, coverages, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("nile")
table = table[entry.pick(slice(None), slice(18, 38))]
year = table["year"].to_numpy()
methods = [entry.pick("auto", bc.methods.Simulated(1000, inner=19, name="auto"))]
options = {"priors": entry.pick(["reference"], []), "methods": methods, **entry.options}
with pm.Model():
    last = pm.DiscreteUniform("last year", year[0], year[-1])
    mean = pm.math.switch(year <= last, pm.Flat("before"), pm.Flat("after"))
    pm.Normal("flow", mean, pm.HalfFlat("sigma"), observed=table["volume"])
    both = bc.compare("last year", **options)
    test = bc.change_test("last year", draws=entry.pick(9999, 99), **entry.options)
    study = bc.coverage(
        "last year",
        truth={"last year": 1898, "before": 1100, "sigma": 125},
        design={"after": entry.pick([850, 975], [850])},
        replicates=entry.pick(1000, 20),
        widths=False,
        **options,
    )
entry.finish(
    f"The flow changed (p = {test.pvalue:.2g}, from {test.draws:,} simulations), and the 95% set "
    f"for the last year before the change is {interval(both['auto'])}. Such sets cover as follows: "
    f"{coverages(study)}; with the smallest change studied, {coverages(study, -1)}.",
    both,
    study,
    data=table,
)
