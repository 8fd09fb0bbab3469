"""The distribution of one new observation, given the parameters and the data so far."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.random.op import RandomVariable

from bayesconf._types import Array, Function
from bayesconf.bridge import distributions
from bayesconf.bridge.families import LOCATIONS
from bayesconf.bridge.generating import has_atoms, log_cdf
from bayesconf.bridge.graphs import evaluate, leaves, sources
from bayesconf.bridge.model import GraphModel
from bayesconf.bridge.observations import shared_law
from bayesconf.bridge.steps import is_sequence, next_step
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.problem import list_names


@dataclass(frozen=True)
class NewObservation:
    """A focus that is the next value of an observed variable.

    Parameters
    ----------
    name
        The observed variable, which may be left out if there is only one. Where its elements
        have different distributions, choose one, as in ``"y[2]"``. For a series it is the
        next step.
    data
        ``{name: values}``: new values of `pm.Data`, as for `pm.set_data`. The model keeps its own.
    """

    name: str | None = None
    data: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Future:
    name: str
    #: ``tails(theta, data, y)``: log P(Y <= y) and log P(Y > y).
    tails: Function
    #: ``location(theta)``: the parameter that places it, if one depends on theta.
    location: Function | None
    lower: float
    upper: float
    is_discrete: bool
    #: Observed values of the same variable, which show its scale.
    examples: Array
    notes: tuple[str, ...]


class _Reader:
    """Evaluates parts of a model's graph at a point where no coefficient is zero."""

    def __init__(self, graph: GraphModel) -> None:
        self.theta, self.values = graph.theta, graph.observed
        u = graph.initial + 0.01 * np.random.default_rng(0).standard_normal(graph.space.size)
        self.data = dict(zip(self.values, graph.data, strict=True))
        self.given = dict(zip(self.theta, graph.space.constrain(u), strict=True)) | self.data

    def __call__(self, output: Variable) -> Array:
        return np.asarray(evaluate([output], self.given)[0])

    def signature(self, rv: Variable, shape: tuple[int, ...], term: Term) -> Array:
        """Along a last axis, numbers that differ between elements whose distributions do."""
        ones = (1,) * rv.ndim
        typical = np.reshape(np.quantile(term.data, 0.5, method="lower"), ones)
        y = pt.tensor(dtype=rv.dtype, shape=ones)
        density = evaluate([log_density(rv, y)], self.given | {y: typical})[0]
        found = [x for x in map(self, distributions.slots(rv)) if x.ndim == len(shape)]
        own = [x for x in found if all(n in (1, m) for n, m in zip(x.shape, shape, strict=True))]
        each = [np.broadcast_to(x, shape) for x in (density, *own)]
        return np.nan_to_num(np.stack(each, axis=-1).astype(float))


def read_future(model: pm.Model, graph: GraphModel, new: NewObservation) -> Future:
    term, index = _find(graph, new.name)
    read, rv, notes = _Reader(graph), term.rv, []
    is_series = not graph.effects and is_sequence(term)
    if distributions.family(rv) == "Censored":
        rv = distributions.base(rv)
    if rv is not term.rv or term.censoring:
        notes.append(f"The new {term.name!r} is predicted as it would be without censoring.")
    changes = _changes(model, rv, term, new.data)
    notes += [f"New {old.name}: {np.array2string(x, threshold=12)}." for old, x in changes.items()]
    if is_series and index is not None:
        raise InputError(f"Only the next step of {term.name!r} is predicted. Leave out the index.")
    if not is_series and graph.effects:
        raise NotApplicableError(
            f"A new {term.name!r} cannot be predicted, since it involves the random effect "
            f"{graph.effects.names[0]!r}. To predict for a known group, pass random=()."
        )
    _require_predictable(term, rv, read, is_series)
    try:
        moved, shape = next_step(graph, term, changes) if is_series else _at(rv, term, changes)
        signature = read.signature(moved, shape, term)
    except (ValueError, IndexError, AssertionError) as error:
        left = [x.name for x in leaves(distributions.slots(rv)) if _is_data(x) and x not in changes]
        raise InputError(
            f"The distribution of {term.name!r} cannot be evaluated at the new data "
            f"({str(error).splitlines()[0]}). Give every covariate the same number of new rows, "
            "and indices within the model's groups. One that is not pm.Data keeps its old rows"
            + (f", as does {list_names(left)}." if left else ".")
        ) from None
    if is_series:
        place = (-1,) * len(shape)
    else:
        _require_rowwise(rv, term, changes, read)
        place = _place(term, signature, index, changes)
    if (single := _element(moved, shape, place, term, read)) is not None:
        moved, place, shape = single, (0,) * single.ndim, (1,) * single.ndim

    def one(output: Variable) -> Variable:
        return (output + np.zeros(shape))[place]

    y = pt.tensor(dtype=rv.dtype, shape=())
    value = y.dimshuffle(["x"] * moved.ndim)
    below = log_cdf(moved, value, term.name, "Prediction")
    tails = pt.stack([one(below), one(pm.logccdf(moved, value, warn_rvs=False))])
    ends = [pt.as_tensor(end) for end in distributions.bounds(moved) or (-np.inf, np.inf)]
    lower, upper = (
        side * np.inf if sources([end], read.theta) else float(read(one(end)))
        for side, end in zip((-1, 1), ends, strict=True)
    )
    if distributions.family(rv) == "Categorical":
        lower, upper = 0.0, read(distributions.arguments(moved)[0]).shape[-1] - 1.0
    return Future(
        f"new {new.name or term.name}",
        translate([*read.theta, *read.values, y], tails),
        _location(moved, read, place, shape),
        lower,
        upper,
        term.data.dtype.kind == "i",
        term.data.ravel(),
        tuple(notes),
    )


def _first(signature: Array) -> Array:
    return np.asarray(signature.reshape(-1, signature.shape[-1])[0])


def _is_data(leaf: Variable) -> bool:
    return isinstance(leaf, SharedVariable) and bool(leaf.name) and np.ndim(leaf.get_value()) > 0


def _at(rv: Variable, term: Term, changes: dict[Variable, Array]) -> tuple[Variable, Any]:
    """The distribution at new data, with as many rows as those have."""
    moved = clone_replace([rv], {old: pytensor.shared(x) for old, x in changes.items()})[0]
    old = term.data.shape
    rows = [len(x) for data, x in changes.items() if old and data.get_value().shape[:1] == old[:1]]
    shape = (max(rows), *old[1:]) if rows else old
    return change_dist_size(moved, shape), shape


def _find(graph: GraphModel, name: Any) -> tuple[Term, tuple[int, ...] | None]:
    terms, index = {term.name: term for term in graph.terms}, None
    # PyMC renames a variable that has missing values.
    terms |= {x.removesuffix("_observed"): term for x, term in terms.items()}
    if name is None and len(graph.terms) == 1:
        return graph.terms[0], None
    if isinstance(name, str) and name not in terms and name.endswith("]"):
        name, _, text = name[:-1].rpartition("[")
        try:
            index = tuple(int(part) for part in text.split(","))
        except ValueError:
            raise InputError(f"Choose an element of {name!r} by position; got [{text}].") from None
    if not isinstance(name, str) or name not in terms:
        known = list_names([term.name for term in graph.terms])
        raise InputError(f"Name the observed variable to predict, one of {known}; got {name!r}.")
    return terms[name], index


def _element(rv: Variable, shape: Any, place: Any, term: Term, read: _Reader) -> Variable | None:
    """One element as a distribution of its own, where that can be had: it is far cheaper."""
    op = rv.owner.op
    if isinstance(op, RandomVariable) and not any(op.ndims_params):
        given = [(x + np.zeros(shape, x.dtype))[place] for x in distributions.arguments(rv)]
        return distributions.redrawn(op, given)
    return shared_law(rv, term.data, read.given)


def _require_predictable(term: Term, rv: Variable, read: _Reader, is_series: bool) -> None:
    others = [value for value in read.values if value is not term.value]
    if parents := sources(distributions.slots(rv), others):
        raise NotApplicableError(
            f"A new {term.name!r} depends on the observed variable {parents[0].name!r}. To predict "
            f"it at given values, enter {parents[0].name!r} as separate pm.Data."
        )
    if is_series and distributions.family(rv) in distributions.SERIES:
        return
    if rv.owner.op.ndim_supp or (term.data.dtype.kind == "f" and has_atoms(rv)):
        what = "is a vector" if rv.owner.op.ndim_supp else "mixes a density with point masses"
        raise NotApplicableError(
            f"Prediction is for one continuous or discrete number, but {term.name!r} {what}."
        )


def _changes(model: pm.Model, rv: Variable, term: Term, data: Any) -> dict[Variable, Array]:
    if data is not None and not hasattr(data, "keys"):
        raise InputError(f"data must be a dict of new values for pm.Data; got {data!r}.")
    used = [x for x in leaves(distributions.slots(rv)) if isinstance(x, SharedVariable)]
    known = {name: x for name, x in model.named_vars.items() if x in used}
    changes = {}
    for name in () if data is None else data.keys():
        if name not in known:
            have = f"Those are {list_names(list(known))}" if known else "Declare it with pm.Data"
            raise InputError(f"{name!r} is not pm.Data on which {term.name!r} depends. {have}.")
        old = known[name].get_value(borrow=True)
        try:
            x = np.array(data[name], dtype=float, ndmin=old.ndim)
        except (TypeError, ValueError):
            raise InputError(f"The new {name!r} must be numeric; got {data[name]!r}.") from None
        if x.ndim != old.ndim or x.shape[1:] != old.shape[1:] or not x.size:
            raise InputError(
                f"The new {name!r} has shape {x.shape}, and the model's {old.shape}. Only the "
                "number of rows may differ."
            )
        if not np.isfinite(x).all() or (old.dtype.kind != "f" and (x != x.round()).any()):
            kind = "finite" if old.dtype.kind == "f" else "whole, as the model's values are"
            raise InputError(f"The new {name!r} must be {kind}; got {data[name]!r}.")
        changes[known[name]] = x.astype(old.dtype)
    return changes


def _require_rowwise(rv: Variable, term: Term, changes: dict[Any, Array], read: _Reader) -> None:
    """Refuse covariates that are centred or scaled inside the graph, by their own mean."""
    count = term.data.shape[:1]
    firsts = {x: x.get_value()[:1] for x in changes if count and x.get_value().shape[:1] == count}
    if not firsts:
        return
    try:
        first, whole = (_first(read.signature(*_at(rv, term, x), term)) for x in (firsts, {}))
    except (ValueError, IndexError, AssertionError):
        return
    if first.shape == whole.shape and not np.allclose(first, whole, rtol=1e-9, atol=0):
        raise InputError(
            f"The model combines different rows of {list_names([x.name for x in firsts])}, as "
            "centring does, so new rows would change what its parameters mean. Compute the mean "
            "and the scale in NumPy, outside the graph."
        )


def _place(term: Term, signature: Array, index: Any, changes: dict[Any, Array]) -> tuple[int, ...]:
    """Which element is meant."""
    shape, name, is_varied = signature.shape[:-1], term.name, (signature != _first(signature)).any()
    if index is None and is_varied:
        how = "" if changes else "Give new covariates as data={name: values} for its pm.Data, or "
        raise InputError(
            f"The elements of {name!r}, with shape {shape}, have different distributions. {how}"
            f"{'c' if how else 'C'}hoose one, such as '{name}[{', '.join('0' * len(shape))}]'."
        )
    index = index or (0,) * len(shape)
    if len(index) != len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=True)):
        raise InputError(f"{name!r} has shape {shape}, so it has no element {list(index)}.")
    return tuple(i % n for i, n in zip(index, shape, strict=True))


def _location(rv: Variable, read: _Reader, place: Any, shape: Any) -> Function | None:
    given = distributions.arguments(rv)
    first = [given[i] for i in LOCATIONS.get(distributions.family(rv), ())]
    for slot in [*first, *distributions.slots(rv)]:
        own = read(slot).shape
        if len(own) <= len(shape) and sources([slot], read.theta):
            fixed = {value: pt.as_tensor(data) for value, data in read.data.items()}
            element = (slot + np.zeros(np.broadcast_shapes(own, shape)))[place]
            return translate(read.theta, clone_replace([element], fixed)[0])
    return None
