"""Whether a response is hidden among the covariates, where a replicate would hold it fixed.

The likelihood is then right, but simulation and expected information would be wrong.
"""

import numpy as np
import pymc as pm
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, leaves, op_name, sources, stored_value
from bayesconf.bridge.lags import STARTS, store_of
from bayesconf.bridge.terms import Term

_LONGEST_LAG, _MOST_ROWS, _MOST_COLUMNS = 24, 200, 64
_FIX = (
    "Let one pm.Data feed both, as in y = pm.Data('series', values) with y[:-1] as the covariate "
    "and observed=y[1:]. For changes, observe the level and add the last level to its mean"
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
        contents += _picked(plain)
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


def _picked(slots: list[Variable]) -> list[Array]:
    """The parts that are cut out of stored arrays, such as a column or all but the last row."""
    cuts = [
        x
        for x in ancestors(slots)
        if "Subtensor" in op_name(x)
        and x.owner.inputs[0].owner is None
        and all(isinstance(leaf, Constant | SharedVariable) for leaf in leaves([x]))
    ]
    return evaluate(cuts)


def _is_copy(x: Array, y: Array, allows_present: bool) -> bool:
    """Whether some column of x repeats a column of y, earlier or, if allowed, at the same time."""
    pairs = [(x, y), (x.T, y.T)] if x.ndim > 1 and y.ndim > 1 else [(x, y)]
    pairs += [(x.ravel(), y.ravel())] if y.ndim > 1 and x.shape == y.shape else []
    for covariates, responses in pairs:
        if not covariates.ndim or not responses.ndim or len(covariates) != len(responses):
            continue
        columns, targets = (
            each[:_MOST_ROWS].reshape(min(len(each), _MOST_ROWS), -1).astype(float)
            for each in (covariates, responses)
        )
        columns = columns[:, (columns != columns[:1]).any(axis=0)]
        with np.errstate(all="ignore"):
            for target in targets.T[: _MOST_COLUMNS if columns.size else 0]:
                if allows_present and _repeats(target, columns):
                    return True
                if _looks_back(target, columns, len(responses)):
                    return True
                # The newest row may come first.
                if len(target) > 4 and _repeats(target[1:], columns[:-1]):
                    return True
    return False


def _looks_back(y: Array, columns: Array, count: int) -> bool:
    """Whether a column is a function of earlier responses, of which ``count`` exist in all."""
    rows = np.arange(len(y))
    # Placeholder data may be a covariate itself, and then share its period.
    left, right = y - y.mean(), columns - columns.mean(axis=0)
    columns = columns[:, (left @ right) ** 2 < (1 - 1e-10) * (left @ left) * (right**2).sum(axis=0)]
    # A balanced panel is sorted by time or by unit, so one of its sides divides the count.
    sides = [k for k in range(2, len(y) - 3) if count % k == 0]
    for lag in {*range(1, min(_LONGEST_LAG, len(y) - 4) + 1), *sides}:
        if _repeats(y[:-lag], columns[lag:]):
            return True
    for later in (rows[rows % side > 0] for side in sides):
        if _repeats(y[later - 1], columns[later]):
            return True
    # Changes and growth rates are regressed on the level that they add up to.
    levels = [y.cumsum(), np.log1p(y).cumsum()] if (y != np.round(y)).any() else []
    for series in [y, *levels]:
        if _is_filtered(series, columns) or _shares_ranks(series, columns):
            return True
    return any(_repeats(form[:-1], columns[1:]) for x in levels for form in (x, np.exp(x)))


def _is_filtered(y: Array, columns: Array) -> bool:
    """Whether a column is a weighted sum of earlier responses, such as a moving average."""
    width = min(_LONGEST_LAG, (len(y) - 6) // 3)
    if width < 2 or not np.isfinite(y).all() or len(set(y)) < len(y) / 2:
        return False
    past = np.lib.stride_tricks.sliding_window_view(y[:-1], width)
    past, present = (x - x.mean(axis=0) for x in (past, columns[width:]))
    basis, sizes, _ = np.linalg.svd(past, full_matrices=False)
    # Placeholder data, such as a line or a wave, follow a recursion that the design may share.
    if sizes[-1] <= 1e-6 * sizes[0]:
        return False
    left = np.linalg.norm(present - basis @ (basis.T @ present), axis=0)
    return bool((left < 1e-6 * np.linalg.norm(present, axis=0)).any())


def _shares_ranks(y: Array, columns: Array) -> bool:
    """Whether a column is a monotone function of the last response, and not of the present one."""

    def matches(values: Array) -> Array:
        order = np.argsort(values)
        steps, others = np.sign(np.diff(values[order])), np.diff(columns[1:][order], axis=0)
        return np.abs(steps @ np.sign(others)) == np.maximum(steps.sum(), (others != 0).sum(0))

    turns = np.count_nonzero(np.diff(y[:-1])[1:] * np.diff(y[:-1])[:-1] < 0)
    return bool(turns >= 4 and len(set(y)) >= 10 and (matches(y[:-1]) & ~matches(y[1:])).any())


def _repeats(values: Array, columns: Array) -> bool:
    # A short run of small counts, or a straight line, can match by chance.
    varied = np.count_nonzero(np.abs(np.diff(values, 2)) > 1e-9 * np.abs(values).max())
    is_fine = (values != np.round(values)).any() or np.ptp(values) > 20
    if varied < (3 if is_fine else 12 if len(values) < 30 else 6):
        return False
    # Panels in long form repeat the response except where a new unit starts.
    matches = values[:, None] == columns
    if is_fine and any(len(set(values[own])) > max(len(values) / 3, 4) for own in matches.T):
        return True
    forms = [values, np.log(values), np.log1p(values), values**2]
    left, right = (x - x.mean(axis=0) for x in (np.column_stack(forms), columns))
    cosines = left.T @ right / np.outer(*(np.linalg.norm(x, axis=0) for x in (left, right)))
    return bool((np.abs(cosines) > 1 - 1e-10).any())
