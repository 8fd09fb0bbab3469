"""The hundred-year sea level at Port Pirie.

Annual maxima follow a generalised extreme-value distribution. The focus lies beyond the data, so
its curve is far from symmetric. Bartlett's correction rescales the deviance by its simulated mean.
"""

import numpy as np
import pymc as pm
from gallery import Entry, interval

import bayesconf as bc
from bayesconf.data import load


def logp(y, mu, sigma, xi):
    inside = 1 + xi * (y - mu) / sigma
    reduced = pm.math.log(inside) / xi
    density = -(1 + xi) * reduced - pm.math.exp(-reduced) - pm.math.log(sigma)
    return pm.math.switch(inside > 0, density, -np.inf)


def draw(mu, sigma, xi, rng=None, size=None):
    return mu + sigma * (rng.exponential(size=size) ** -xi - 1) / xi


entry, table = Entry(__file__, __doc__), load("portpirie")
with pm.Model():
    mu, sigma = pm.Flat("mu", initval=3.9), pm.HalfFlat("sigma", initval=0.2)
    xi = pm.Flat("xi", initval=0.1)
    pm.Deterministic("level", mu + sigma * (np.log(100 / 99) ** -xi - 1) / xi)
    pm.CustomDist("y", mu, sigma, xi, logp=logp, random=draw, observed=table["y"].to_numpy())
    methods, priors = ["bartlett", "profile", "wald"], entry.pick(["flat"], [])
    both = bc.compare("level", priors=priors, methods=methods, **entry.options)
entry.finish(
    f"In metres, the profile gives {interval(both['profile'])}, and Bartlett's factor of "
    f"{both['bartlett'].diagnostics['bartlett_factor']:.2f} makes that "
    f"{interval(both['bartlett'])}. Wald's {interval(both['wald'])} misses the long upper tail.",
    both,
    data=table,
)
