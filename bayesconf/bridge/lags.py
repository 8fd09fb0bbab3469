"""Responses that also serve as covariates, through a `pm.Data` that feeds both."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import REARRANGING, evaluate, op_name, sources
from bayesconf.bridge.terms import Term

#: The name of the copy of a store that supplies the cells which are not observed.
STARTS = "starting values"
_WITH_TRIALS = ("Binomial", "BetaBinomial", "Multinomial", "DirichletMultinomial")


def store_of(stored: Variable) -> Variable:
    """The array that the data were picked from."""
    while op_name(stored) in (*REARRANGING, "Cast") or (
        "Subtensor" in op_name(stored) and "Inc" not in op_name(stored)
    ):
        stored = stored.owner.inputs[0]
    return stored


def shared_stores(model: pm.Model, users: list[Variable]) -> list[Variable]:
    """The arrays that hold observed data and also reach these variables."""
    stores = [store_of(model.rvs_to_values[rv]) for rv in model.observed_RVs]
    return sources(users, list(dict.fromkeys(stores)))


def with_lags(model: pm.Model, terms: list[Term], point: dict[Variable, Array]) -> list[Term]:
    """The terms, with each use of an observed cell as a covariate made a use of its placeholder.

    ``point`` has a generic value for every placeholder.
    """
    stored = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    fills = {}
    for store in shared_stores(model, [x for t in terms for x in distributions.slots(t.rv)]):
        content = np.asarray(evaluate([store])[0])
        places, parts = np.arange(content.size), [pt.constant(content.ravel(), name=STARTS)]
        count = content.size
        for term, data in zip(terms, stored, strict=True):
            if store_of(data) is store:
                cells = evaluate([data], {store: np.arange(content.size).reshape(content.shape)})[0]
                places[np.ravel(cells).astype(int)] = count + np.arange(term.data.size)
                parts.append(pt.cast(term.value, store.dtype).ravel())
                count += term.data.size
        fills[store] = pt.concatenate(parts)[places].reshape(content.shape)
    return [_rewired(term, terms, fills, point) for term in terms] if fills else terms


def _rewired(
    term: Term, terms: list[Term], fills: dict[Variable, Variable], point: dict[Variable, Array]
) -> Term:
    def feels(slot: Variable, changes: dict[Variable, Array]) -> bool:
        before, after = evaluate([slot], point)[0], evaluate([slot], point | changes)[0]
        return not np.array_equal(before, after, equal_nan=True)

    others = {t.value: t.other_data for t in terms}
    last = term.data.copy()
    last.flat[-1] += 1
    changed, slots = {}, distributions.slots(term.rv)
    for slot in slots:
        if sources([slot], fills) and feels(new := distributions.with_slots(slot, fills), others):
            # A number of trials that was added up from the counts is still the design.
            is_trials = slot is slots[0] and distributions.family(term.rv) in _WITH_TRIALS
            if not (is_trials and feels(new, {term.value: last})):
                changed[slot] = new
    return replace(term, rv=distributions.with_slots(term.rv, changed)) if changed else term
