"""A cube-root estimator and its limit law.

Chernoff's estimate of a mode is the centre of the window of width 2 that holds most observations.
Its error shrinks like the cube root of n, and tends to a multiple of the point where a two-sided
Brownian motion less t squared is highest (Kim and Pollard 1990). The 200 values are made up.
"""

import numpy as np
import pymc as pm
from gallery import Entry, coverages
from scipy import stats

import bayesconf as bc

entry, rng, N = Entry(__file__, __doc__), np.random.default_rng(1), 200
# The multiple is (4 v / c^2)^(1/3), with v = 2 f(1) and c = -2 f'(1) for the density f.
SCALE = (2 / stats.norm.pdf(1) / N) ** (1 / 3)


def mode(y):
    y = np.sort(y)
    held = np.searchsorted(y, y + 2) - np.arange(N)
    first = np.flatnonzero(held == held.max())
    return np.mean(y[first] + y[first + held.max() - 1]) / 2


def statistic(psi, data):
    return (psi - np.apply_along_axis(mode, -1, data["y"])) / SCALE


def limit_draws(count, step=0.01):
    t = np.arange(-2.5, 2.5, step)
    paths = rng.normal(scale=np.sqrt(step), size=(count, len(t))).cumsum(axis=1)
    return t[(paths - t**2).argmax(axis=1)] + rng.uniform(-step / 2, step / 2, count)


with pm.Model():
    pm.Normal("y", pm.Flat("mode"), 1, observed=rng.normal(size=N))
    limit = bc.fusion.from_draws(limit_draws(entry.pick(40_000, 2000)))
    chernoff = bc.methods.Pivot(statistic, limit.cdf, name="chernoff")
    options = {"priors": (), "methods": [chernoff, "wald"], **entry.options}
    both = bc.compare("mode", **options)
    study = bc.coverage("mode", truth={"mode": 0.0}, replicates=entry.pick(4000, 40), **options)
widths = study.summary()["width"]
entry.finish(
    f"95% intervals cover: {coverages(study)}. Those from the cube-root estimator are "
    f"{widths[0] / widths[1]:.1f} times as wide as those from the mean.",
    both,
    study,
)
