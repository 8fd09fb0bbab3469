"""One observed variable: its data, its distribution given the parameters, its log density."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from bayesconf._types import Array, Tensor
from bayesconf.bridge import distributions, walls
from bayesconf.bridge.censoring import Censoring
from bayesconf.bridge.families import LOCATIONS
from bayesconf.bridge.graphs import (
    Evaluator,
    evaluate,
    is_affine,
    op_name,
    sources,
    without_compiling,
)
from bayesconf.bridge.stable import censored_density, stabilised
from bayesconf.errors import InputError, UnsupportedModelError


def _folded(x: Variable) -> Variable:
    """PyMC knows an infinite bound only as a plain constant, and not once it is broadcast."""
    if op_name(x) == "DimShuffle" and isinstance(inner := x.owner.inputs[0], Constant):
        return pt.constant(evaluate([x])[0], dtype=inner.dtype)
    return x


def log_density(rv: Variable, value: Variable) -> Variable:
    if (found := censored_density(rv, value)) is not None:
        return found
    with without_compiling():
        if isinstance(rv.owner.op, RandomVariable) and not distributions.is_custom(rv):
            # A single draw has its formula at hand, with no graph to be rewritten first.
            own = stabilised(rv).owner
            return _logprob(own.op, (value,), *map(_folded, own.inputs))
        return conditional_logp({stabilised(rv): value}, warn_rvs=False)[value]


@dataclass(eq=False)
class Term:
    """An observed variable whose parameters, and other observed variables, are placeholders."""

    name: str
    rv: Variable
    #: The placeholder for this variable's data.
    value: Variable
    data: Array
    #: The placeholders for the parameters, and for any random effects.
    theta: list[Variable]
    #: Censoring that differs between replicates; `rv` is then free of it.
    censoring: Censoring | None = None
    #: For a vector with missing elements: which they are, and the placeholder for them.
    gaps: tuple[Array, Variable] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one draw."""
        return tuple(self.data.shape if self.gaps is None else self.gaps[0].shape)

    @property
    def elements(self) -> tuple[int, ...]:
        """The leading axes of that, which run over the separately distributed parts."""
        return self.shape[: len(self.shape) - self.rv.owner.op.ndim_supp]

    @cached_property
    def whole(self) -> Variable:
        """The data, with any missing elements in their places."""
        if self.gaps is None:
            return self.value
        missing, filling = self.gaps
        places = np.argsort(np.argsort(missing, axis=None, kind="stable"))
        return pt.concatenate([self.value, filling])[places].reshape(missing.shape)

    @cached_property
    def logp(self) -> Variable:
        rv = self.rv if self.censoring is None else self.censoring.as_seen(self.rv, self.value)
        try:
            value = rv.type()
            whole = pt.cast(self.whole, rv.dtype)
            return distributions.with_slots(log_density(rv, value), {value: whole})
        except (NotImplementedError, RuntimeError) as error:
            raise UnsupportedModelError(
                f"PyMC cannot derive the log density of {self.name!r}. Give its CustomDist a logp."
            ) from error

    @property
    def other_data(self) -> Array:
        """Data that differ everywhere, and are valid for almost any distribution."""
        nearer = self.data // 2 if self.data.dtype.kind == "i" else 0.9 * self.data
        return np.where(nearer == self.data, 1, nearer)

    def is_elementwise(self, point: Mapping[Variable, Array]) -> bool:
        """Whether the log density is a list of terms, each for one number of the data."""
        if self.rv.owner.op.ndim_supp:
            return False
        logp = Evaluator([self.logp], point)
        before = logp(point)[0]
        if np.shape(before) != self.data.shape:
            return False
        for moved in np.random.default_rng(0).random((3, *self.data.shape)) < 0.5:
            data = np.where(moved, self.other_data, self.data)
            after = logp({**point, self.value: data})[0]
            if not np.array_equal(before[~moved], after[~moved], equal_nan=True):
                return False
        return True

    @cached_property
    def slacks(self) -> list[Variable]:
        """Walls that move with the parameters."""
        found = walls.slacks(self.logp, [*self.theta, self.value])
        return [slack for slack in found if sources([slack], self.theta)]

    @property
    def has_moving_support(self) -> bool:
        ends = None if self.rv.owner.op.ndim_supp else distributions.bounds(self.rv)
        if ends is not None:
            return bool(sources([pt.as_tensor_variable(end) for end in ends], self.theta))
        return any(sources([slack], [self.value]) for slack in self.slacks)

    @cached_property
    def corners(self) -> list[Variable]:
        """Absolute values of a residual, at whose zeros the log density has a corner."""
        if distributions.family(self.rv) == "AsymmetricLaplace":
            centre = distributions.arguments(self.rv)[2]
            return [abs(self.value - centre)] if sources([centre], self.theta) else []
        if distributions.family(self.rv) != "Laplace" and not distributions.is_custom(self.rv):
            return []
        return [
            variable
            for variable in ancestors([self.logp])
            if op_name(variable) == "Abs"
            and op_name(variable.owner.inputs[0]) in ("Sub", "TrueDiv")
            and _is_residual(variable.owner.inputs[0], self.value, self.theta)
        ]

    @property
    def centres(self) -> list[Variable]:
        """What sets the mean or location, as opposed to the spread or shape."""
        if not distributions.has_custom(self.rv):
            return _locations(self.rv)
        sums = [x for x in ancestors([self.logp]) if op_name(x) in ("Add", "Sub")]
        shifts = [x for x in sums if sources([x], [self.value]) and is_affine(x, [self.value])]
        return shifts if self.data.dtype.kind == "f" else distributions.slots(self.rv)

    def softened(self, softness: Variable) -> Variable:
        """The total log density with its corners rounded and a barrier at each wall."""
        total = self.logp.sum()
        if self.corners and distributions.family(self.rv) == "AsymmetricLaplace":
            rate, skew, centre = distributions.arguments(self.rv)
            residual = (self.value - centre) * rate
            size = pt.sqrt(residual**2 + softness**2)
            loss = (skew + 1 / skew) * size / 2 + (skew - 1 / skew) * residual / 2
            total = (pt.log(rate / (skew + 1 / skew)) - loss).sum()
        elif self.corners:
            # The corner is rounded over a share of the residuals' own typical size.
            rounded = {
                corner: pt.sqrt(inner**2 + softness**2 * _typical_square(inner))
                for corner in self.corners
                for inner in corner.owner.inputs
            }
            total = distributions.with_slots(total, rounded)
        for slack in self.slacks:
            usable = (slack > 0) & (slack < np.inf)
            # Bounded above, so that a wall never pushes a parameter to infinity.
            barrier = pt.switch(usable, -pt.log1p(_unit(slack, self) / slack), 0.0)
            total = total + softness * barrier.sum()
        return total


def by_element(x: Tensor, elements: tuple[int, ...]) -> Tensor | None:
    """A parameter of a distribution, reduced to one number for each element that it belongs to.

    None if its shape does not say which those are.
    """
    if x.shape[: len(elements)] == elements:
        x = x.reshape(*elements, -1)
        return x @ np.sqrt(np.arange(2, 2 + x.shape[-1]))
    fits = x.ndim == len(elements) and all(
        k in (1, n) for k, n in zip(x.shape, elements, strict=True)
    )
    return x + np.zeros(elements) if fits else None


def _locations(rv: Variable) -> list[Variable]:
    name = distributions.family(rv)
    if name == "Truncated":
        return _locations(distributions.base(rv))
    found = []
    for position, argument in enumerate(distributions.arguments(rv)):
        if distributions.is_random(argument):
            found += _locations(argument)
        elif position in LOCATIONS.get(name, ()):
            found.append(argument)
    return found


def _typical_square(residual: Variable) -> Variable:
    return pt.mean(residual**2)


def _unit(slack: Variable, term: Term) -> float:
    spread = float(np.std(term.data)) or float(np.abs(term.data).max()) or 1.0
    return spread if sources([slack], [term.value]) else 1.0


def _is_residual(variable: Variable, value: Variable, theta: list[Variable]) -> bool:
    if op_name(variable) == "TrueDiv":
        variable = variable.owner.inputs[0]
    return bool(
        op_name(variable) == "Sub" and sources([variable], [value]) and sources([variable], theta)
    )


def observed_data(model: pm.Model, rv: Variable) -> Array:
    """The current data of an observed variable, checked against its distribution's support."""
    stored = model.rvs_to_values[rv]
    uncast = stored.owner.inputs[0] if op_name(stored) == "Cast" else stored
    data = np.array(evaluate([uncast])[0])
    if not data.size:
        raise InputError(
            f"The observed variable {rv.name!r} has no data. Give it at least one value."
        )
    _require(rv, data, np.isfinite(data), "is not a finite number")
    is_discrete = not rv.dtype.startswith("float")
    if is_discrete:
        _require(rv, data, data == np.round(data), "is not a whole number, as it must be")
    ends = None if rv.owner.op.ndim_supp else distributions.bounds(rv)
    for side, end in zip(("below", "above"), ends or (), strict=False):
        end = pt.as_tensor_variable(end)
        if not set(ancestors([end])) & {*model.free_RVs, *model.observed_RVs}:
            limit = evaluate([end])[0]
            inside = data >= limit if side == "below" else data <= limit
            _require(rv, data, inside, f"lies {side} the support of its distribution")
    return data.astype(np.int64 if is_discrete else float)


def _require(rv: Variable, data: Array, valid: Array, fault: str) -> None:
    if not np.all(valid):
        raise InputError(describe_bad_data(rv.name, data, ~valid, fault))


def describe_bad_data(name: str, data: Array, bad: Array, fault: str) -> str:
    places = np.argwhere(np.atleast_1d(bad))
    first = tuple(int(i) for i in places[0])[: max(data.ndim, 1)]
    value = np.atleast_1d(data)[first]
    more = f", as do {len(places) - 1} more" if len(places) > 1 else ""
    position = first[0] if len(first) == 1 else first
    return (
        f"In the data of {name!r}, the value {value} at position {position} {fault}{more}. "
        "Correct the data, or choose a distribution whose support includes them."
    )
