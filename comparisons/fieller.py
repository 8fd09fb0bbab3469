"""Fieller's problem: a ratio whose denominator may be zero.

The focus is the ratio of the mean extra sleep under two drugs. The mean under the first drug is
not clearly different from zero, so no bounded interval can keep its promise.
"""

import numpy as np
import pymc as pm
from gallery import Entry, interval
from scipy import stats

import bayesconf as bc
from bayesconf.data import load


def student(ratio, data):
    contrast = data["second"] - np.reshape(ratio, (-1, 1)) * data["first"]
    return contrast.mean(axis=-1) / stats.sem(contrast, axis=-1)


entry, table = Entry(__file__, __doc__), load("sleep")
first, second = table["drug1"].to_numpy(), table["drug2"].to_numpy()
with pm.Model():
    mu1, mu2 = pm.Flat("mu1"), pm.Flat("mu2")
    pm.Deterministic("ratio", mu2 / mu1)
    # The binormal likelihood, as the first drug's margin times the second's regression on it.
    pm.Normal("first", mu1, pm.HalfFlat("sd"), observed=first)
    expected = mu2 + pm.Flat("slope") * (first - mu1)
    pm.Normal("second", expected, pm.HalfFlat("residual"), observed=second)
    pivot = bc.methods.Pivot(student, stats.t(len(table) - 1), name="fieller")
    priors = entry.pick(["flat"], [])
    both = bc.compare("ratio", priors=priors, methods=[pivot, "wald"], **entry.options)
entry.finish(
    f"Fieller's exact 95% set is {interval(both['fieller'])}. Wald's interval, "
    f"{interval(both['wald'])}, is bounded, and holds values that the exact test rejects.",
    both,
    data=table,
    null=1,
)
