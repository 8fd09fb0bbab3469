"""Brain and body weight, with three dinosaurs.

The binormal model is fitted to the logarithms, and the focus is their correlation. In the study the
model is wrong: 100 pairs come from a Student distribution on 6 degrees of freedom, with the same
correlation of 0.8 for every method to estimate.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages, interval
from scipy import stats

import bayesconf as bc
from bayesconf.data import load


def binormal(xy):
    with pm.Model() as model:
        sd, rho = pm.HalfFlat("sd", shape=2), pm.Uniform("rho", -1, 1)
        cov = sd[:, None] * sd * (rho + (1 - rho) * np.eye(2))
        pm.MvNormal("xy", pm.Flat("mu", shape=2), cov, observed=xy)
    return model


def heavy_tailed(rng):
    return stats.multivariate_t(shape=[[1, 0.8], [0.8, 1]], df=6).rvs(size, random_state=rng)


entry, table = Entry(__file__, __doc__), load("animals")
methods = ["profile", "sandwich", *entry.pick([bc.methods.BHHJ(0.105)], [])]
options, size = {"priors": (), "methods": methods, **entry.options}, entry.pick(100, len(table))
both = bc.compare("rho", model=binormal(np.log(table[["body", "brain"]].to_numpy())), **options)
study = bc.coverage(
    "rho",
    model=binormal(heavy_tailed(1)),
    generator=heavy_tailed,
    true_focus=0.8,
    replicates=entry.pick(4000, 40),
    **options,
)
found = ", ".join(f"{name} {interval(each, 0.9)}" for name, each in both.items())
entry.finish(
    f"The 90% intervals are: {found}. With heavy tails, 95% intervals cover: {coverages(study)}.",
    both,
    study,
    data=table,
)
