"""Whether the model says how its data arose, or only how likely they are.

The likelihood can be right while a replicate drawn from the model would be wrong. Simulation and
expected information need more, and are refused in these cases.
"""

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, leaves, sources, stored_value
from bayesconf.bridge.terms import Term

_LONGEST_LAG = 24


def obstacle(model: pm.Model, terms: list[Term], potentials: list[Variable]) -> str | None:
    """Why data cannot be drawn from the model, if they cannot."""
    if potentials:
        return (
            f"the Potential {potentials[0].name!r} is part of the likelihood, but does not say "
            "how its data arise. Write it as an observed variable (pm.Censored, pm.CustomDist)"
        )
    for term, rv in zip(terms, model.observed_RVs, strict=True):
        slots = distributions.slots(term.rv)
        if parents := sources(slots, [other.value for other in terms]):
            return f"{term.name!r} depends on the observed variable {parents[0].name!r}"
        if _is_censored_by_response(term):
            return (
                f"the censoring bounds of {term.name!r} were built from its own data, so they are "
                "not the study's design. Give every unit its true censoring time"
            )
        if _doubles_as_covariate(term, slots, leaves([model.rvs_to_values[rv]])):
            return (
                f"the data of {term.name!r} also serve as a covariate, which a replicate would "
                "wrongly hold fixed"
            )
    return None


def _is_censored_by_response(term: Term) -> bool:
    """Whether a bound was put out of reach for exactly the units that were not censored."""
    if distributions.family(term.rv) != "Censored":
        return False
    for bound in distributions.arguments(term.rv)[-2:]:
        if set(ancestors([bound])) & set(term.theta):
            continue
        limit = np.broadcast_to(evaluate([bound])[0], term.data.shape).astype(float)
        censored = limit == term.data
        if censored.all() or np.ptp(np.nan_to_num(np.sign(limit) * np.log1p(abs(limit)))) == 0:
            continue
        free, values = limit[~censored], term.data[~censored]
        one_value = (free == free[0]).all() and not (limit[censored] == free[0]).any()
        follows = len(free) > 2 and np.isfinite(free).all() and _is_affine(free, values)
        if censored.any() and (one_value or follows):
            return True
    return False


def _is_affine(x: Array, y: Array) -> bool:
    return bool(np.ptp(x) > 0 and np.ptp(y) > 0 and abs(np.corrcoef(x, y)[0, 1]) > 1 - 1e-10)


def _doubles_as_covariate(term: Term, slots: list[Variable], stores: list[Variable]) -> bool:
    """Whether the response, or a shifted copy of it, is among the covariates."""
    moving = [slot for slot in slots if sources([slot], term.theta)]
    arrays = [leaf for leaf in leaves(moving) if leaf not in term.theta]
    shared = [store for store in stores if np.size(stored_value(store)) > 1]
    if sources(moving, shared):
        return True
    y = term.data.reshape(len(term.data), -1) if term.data.ndim else term.data.reshape(1, 1)
    for leaf in arrays:
        try:
            x = stored_value(leaf)
        except KeyError:
            continue
        if isinstance(x, np.ndarray) and x.ndim and len(x) == len(y) and y.shape[1] <= 64:
            columns = x.reshape(len(x), -1).T
            if any(_is_lagged(column, response) for column in columns for response in y.T):
                return True
    return False


def _is_lagged(column: Array, response: Array) -> bool:
    for lag in range(1, min(_LONGEST_LAG, len(response) - 4) + 1):
        early, later = response[:-lag][:200].astype(float), column[lag:][:200].astype(float)
        # A short run of small counts, or a straight line, can match by chance.
        varied = np.count_nonzero(np.abs(np.diff(early, 2)) > 1e-9 * np.abs(early).max())
        needed = 3 if (early != np.round(early)).any() or np.ptp(early) > 20 else 12
        if varied >= needed and _is_affine(early, later):
            return True
    return False
