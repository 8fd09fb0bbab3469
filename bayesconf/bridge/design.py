"""Whether a response is hidden among the covariates, where a replicate would hold it fixed.

The likelihood is then right, but simulation and expected information would be wrong.
"""

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import leaves, sources, stored_value
from bayesconf.bridge.lags import STARTS, store_of
from bayesconf.bridge.terms import Term

_LONGEST_LAG, _MOST_ROWS, _MOST_COLUMNS = 24, 200, 64
_FIX = (
    "Let one pm.Data feed both, as in y = pm.Data('series', values) with y[:-1] as the covariate "
    "and observed=y[1:]"
)


def hidden_response(model: pm.Model, terms: list[Term]) -> str | None:
    """Which response is also a covariate, and what to do about it."""
    stores = [store_of(model.rvs_to_values[rv]) for rv in model.observed_RVs]
    for term in terms:
        slots = distributions.slots(term.rv)
        moving = [slot for slot in slots if sources([slot], term.theta)]
        # A censoring bound may follow the response, and a lag's starting values come from it.
        plain = slots[:-2] if distributions.family(term.rv) == "Censored" else slots
        arrays = [x for x in leaves(plain) if isinstance(x, Constant | SharedVariable)]
        contents = [stored_value(x) for x in arrays if x not in stores and x.name != STARTS]
        for other, store in zip(terms, stores, strict=True):
            # Cells of a store can be traced to the response, but what it was computed from cannot.
            origins = [x for x in leaves([store]) if store.owner and np.size(stored_value(x)) > 1]
            copies = (_is_copy(np.asarray(x), other.data, other is not term) for x in contents)
            if sources(moving, origins) or any(copies):
                return _cause(other, term)
    return None


def _cause(response: Term, user: Term) -> str:
    if response is user:
        return (
            f"the data of {response.name!r} also serve as its covariate, which a replicate would "
            f"wrongly hold fixed. {_FIX}"
        )
    return (
        f"the data of {response.name!r} also serve as a covariate of {user.name!r}, which a "
        f"replicate would wrongly hold fixed. Use the variable {response.name!r} itself there, "
        "or let one pm.Data feed both"
    )


def _is_copy(x: Array, y: Array, allows_present: bool) -> bool:
    """Whether some column of x repeats a column of y, earlier or, if allowed, at the same time."""
    pairs = [(x, y), (x.T, y.T)] if x.ndim > 1 and y.ndim > 1 else [(x, y)]
    for covariates, responses in pairs:
        if not covariates.ndim or not responses.ndim or len(covariates) != len(responses):
            continue
        columns, targets = (
            each[:_MOST_ROWS].reshape(min(len(each), _MOST_ROWS), -1).astype(float)
            for each in (covariates, responses)
        )
        for lag in range(not allows_present, min(_LONGEST_LAG, len(targets) - 4) + 1):
            for early in targets[: len(targets) - lag, :_MOST_COLUMNS].T:
                if _repeats(early, columns[lag:]):
                    return True
    return False


def _repeats(values: Array, columns: Array) -> bool:
    # A short run of small counts, or a straight line, can match by chance.
    varied = np.count_nonzero(np.abs(np.diff(values, 2)) > 1e-9 * np.abs(values).max())
    is_fine = (values != np.round(values)).any() or np.ptp(values) > 20
    if varied < (3 if is_fine else 12):
        return False
    with np.errstate(all="ignore"):
        # Panels in long form repeat the response except where a new unit starts.
        matches = values[:, None] == columns
        if is_fine and any(len(set(values[own])) > max(len(values) / 3, 4) for own in matches.T):
            return True
        forms = [values, np.log(values), np.log1p(values), values**2]
        left, right = (x - x.mean(axis=0) for x in (np.column_stack(forms), columns))
        cosines = left.T @ right / np.outer(*(np.linalg.norm(x, axis=0) for x in (left, right)))
    return bool((np.abs(cosines) > 1 - 1e-10).any())
