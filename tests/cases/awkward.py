"""Models with made-up data on which other tools go wrong."""

import numpy as np
import pymc as pm


def separated():
    with pm.Model() as model:
        x = np.array([1, 2, 3, 4, 6, 7, 8, 9.0])
        pm.Bernoulli("y", logit_p=pm.Flat("a") + pm.Flat("b") * x, observed=1 * (x > 5))
    return model


def meta(y, se):
    with pm.Model() as model:
        spread = pm.math.sqrt(np.square(se) + pm.HalfFlat("tau") ** 2)
        pm.Normal("y", pm.Flat("mu"), spread, observed=np.array(y))
    return model


def homogeneous():
    return meta([0.30, 0.12, 0.25, 0.41, 0.18], [0.15, 0.20, 0.12, 0.25, 0.18])


def bimodal(start=0.0):
    with pm.Model() as model:
        y = [-4.2, -3.9, -3.0, 3.1, 3.6, 3.8]
        pm.Cauchy("y", pm.Flat("mu", initval=start), 1, observed=y)
    return model


def underdispersed():
    with pm.Model() as model:
        y = [3, 4, 4, 5, 3, 6, 4, 5]
        pm.NegativeBinomial("y", mu=pm.HalfFlat("mu"), alpha=pm.HalfFlat("alpha"), observed=y)
    return model


def two_by_two(y=(0, 4), n=(15, 14)):
    with pm.Model() as model:
        treated, control = pm.Uniform("treated"), pm.Uniform("control")
        pm.Deterministic("odds_ratio", treated / (1 - treated) * (1 - control) / control)
        pm.Binomial("y", np.array(n), pm.math.stack([treated, control]), observed=np.array(y))
    return model


def uniform():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfFlat("theta"), observed=[0.8, 2.9, 1.7, 3.6, 2.2])
    return model


def ratio():
    with pm.Model() as model:
        a, b = pm.Flat("a"), pm.Flat("b")
        pm.Deterministic("ratio", a / b)
        pm.Normal("y", pm.math.stack([a, b]), 1, observed=[4, 0.5])
    return model
