"""Birth weights without a model.

Order statistics give an exact confidence curve for each quantile. For the mean, empirical
likelihood and the bootstrap stand beside Student's interval.
"""

from gallery import Entry, interval

import bayesconf as bc
from bayesconf.data import load

entry, table = Entry(__file__, __doc__), load("birthwt")
y = table["y"]
quantiles = bc.quantile_curve(y, [0.1, 0.3, 0.5, 0.7, 0.9])
mean = {
    "empirical likelihood": bc.nonparametric.empirical_likelihood(y),
    "bootstrap": bc.nonparametric.bootstrap(y, resamples=entry.pick(9999, 499), random_seed=1),
    "student": bc.from_estimate(y.mean(), y.sem(), len(y) - 1),
}
entry.finish(
    f"In grams, the median has the 95% interval {interval(quantiles[0.5])} and the lowest decile "
    f"{interval(quantiles[0.1])}. Empirical likelihood gives the mean "
    f"{interval(mean['empirical likelihood'])}.",
    [quantiles, bc.Comparison("mean", mean)],
    data=table,
)
