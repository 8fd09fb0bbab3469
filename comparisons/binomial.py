"""A binomial probability.

Eight successes in 20 trials, the example of Schweder and Hjort (2016, p. 62). The coverage is
exact, from all 21 outcomes, and has the sawtooth that every interval for a count has.
"""

import numpy as np
import pymc as pm
from gallery import Entry, interval

import bayesconf as bc

entry = Entry(__file__, __doc__)
with pm.Model():
    pm.Binomial("y", 20, pm.Uniform("p", 0, 1), observed=8)
    options = entry.procedures("conditional", "wald", quick="conditional")
    both = bc.compare("p", **options)
    truths = [{"p": p} for p in np.linspace(0.02, 0.5, entry.pick(25, 2))]
    study = bc.coverage("p", truth=truths, exact=True, widths=False, **options)

lowest = study.summary().groupby("procedure", sort=False)["coverage"].min()
entry.finish(
    f"The half-corrected exact CD gives {interval(both['conditional'])}. The lowest coverage of "
    f"95% intervals is: {', '.join(f'{name} {value:.1%}' for name, value in lowest.items())}.",
    both,
    study,
    null=0.5,
)
