"""The distribution of the next step of a series, given all its earlier ones."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.lags import store_of
from bayesconf.bridge.model import GraphModel
from bayesconf.bridge.quadrature import LOCATION_SCALE
from bayesconf.bridge.terms import Term
from bayesconf.errors import InputError, NotApplicableError


def is_sequence(term: Term) -> bool:
    """Whether a variable is one of PyMC's series, or depends on its own data."""
    if distributions.family(term.rv) in distributions.SERIES:
        return True
    return bool(sources(distributions.slots(term.rv), [term.value]))


def next_step(
    graph: GraphModel, term: Term, changes: dict[Variable, Array]
) -> tuple[Variable, Any]:
    """A distribution whose last element is the next step, and its shape."""
    name, p = distributions.family(term.rv), distributions.arguments(term.rv)
    if term.data.ndim != 1 or term.gaps or term.censoring:
        raise NotApplicableError(
            f"The next step is predicted for one complete series, but {term.name!r} has several "
            "columns, or missing or censored values."
        )
    if name not in distributions.SERIES:
        return _extended(graph, term, changes)
    if changes:
        raise InputError(f"The next step of {term.name!r} takes no new data. Leave out data=.")
    if name == "AutoRegressive":
        order, first = term.rv.owner.op.ar_order, int(term.rv.owner.op.constant_term)
        mean = (p[0][first:] * term.value[-order:][::-1]).sum() + (p[0][0] if first else 0.0)
        return pm.Normal.dist(mean, p[1]), ()
    kind = distributions.family(p[1]) if name == "RandomWalk" else None
    if kind in LOCATION_SCALE:
        given = [x.ravel() for x in distributions.arguments(p[1])]
        if all(len(x) == 1 for x in evaluate(given, graph.point)):
            given[LOCATION_SCALE[kind][0]] += term.value[-1]
            return distributions.redrawn(p[1].owner.op, [x[0] for x in given]), ()
    raise NotApplicableError(
        f"The next step of {term.name!r} cannot be read from this {name}. Write the recursion "
        "with one pm.Data for the series: pm.Normal('y', a + b * y[:-1], s, observed=y[1:])."
    )


def _extended(
    graph: GraphModel, term: Term, changes: dict[Variable, Array]
) -> tuple[Variable, Any]:
    """The declared distribution, with one more row in the series and in each given covariate."""
    model = graph.source
    stored = model.rvs_to_values[model[term.name]]
    store = store_of(stored)
    if not isinstance(store, SharedVariable) or store.ndim != 1:
        raise NotApplicableError(
            f"To predict the next step of {term.name!r}, hold the series in one pm.Data vector."
        )
    content = store.get_value()
    cells, longer = (evaluate([stored], {store: np.arange(len(content) + k)})[0] for k in (0, 1))
    if len(longer) != len(cells) + 1 or longer[-1] != len(content):
        raise NotApplicableError(
            f"The data of {term.name!r} do not run to the end of {store.name!r}, so it has no "
            "next step. Observe a slice with an open end, such as y[1:]."
        )
    if many := [old.name for old, x in changes.items() if x.ndim and len(x) != 1]:
        raise InputError(f"Give {many[0]!r} one new row, for the next step.")
    # The last cell only makes room: the next step does not depend on itself.
    filled = pt.as_tensor(np.append(content, content[-1]))
    filled = pt.set_subtensor(filled[cells.astype(int)], pt.cast(term.value, store.dtype))
    new = {
        old: pytensor.shared(np.concatenate([old.get_value(), x]) if x.ndim else x)
        for old, x in changes.items()
    }
    rv = clone_replace([graph.given_others(model[term.name])], new | {store: filled})[0]
    return change_dist_size(rv, longer.shape), longer.shape
