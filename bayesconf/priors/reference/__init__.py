"""Berger and Bernardo's reference prior for the focus."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Tensor
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.batching import fingerprint
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.space import Space
from bayesconf.priors.base import Density, Prior
from bayesconf.priors.chart import Chart
from bayesconf.priors.jeffreys import Jeffreys
from bayesconf.priors.reference.cascade import derive
from bayesconf.priors.reference.derived import Derived, LogPrior
from bayesconf.priors.reference.factors import Ordering

MAX_PARAMETERS = 200
_REMEMBERED = 32


@dataclass(frozen=True)
class _Refused:
    """A refusal is as slow to reach as a prior, and holds for estimates near the same one."""

    reason: str
    trusted: tuple[float, float]


_derived: OrderedDict[Hashable, Derived | _Refused] = OrderedDict()


def _attempt(chart: Chart, ordering: Ordering, bounds: Array) -> Derived | _Refused:
    try:
        return derive(chart, ordering, bounds)
    except NotApplicableError as error:
        return _Refused(str(error), (chart.plausible[0], chart.plausible[-1]))


@dataclass(frozen=True)
class Reference(Prior):
    """The prior that leaves the data the most to say about the focus, the rest being nuisance.

    It is derived from the Fisher information alone, and is not unique: ``diagnostics`` gives the
    route, order, groups and bounds that were used.

    Parameters
    ----------
    order
        Nuisance parameters or their elements, the most important first. Those left out come
        last. The first entry may be a list, which is then treated as one group. By default the
        order is that of declaration, wherever the information factorises in it.
    bounds
        ``{name: (low, high)}`` for nuisance parameters, on the declared scale. They limit the
        region over which the prior of the focus is averaged, not the support.
    """

    order: Sequence[str | Sequence[str]] | None = None
    bounds: Mapping[str, tuple[float, float]] | None = None
    name: str = "reference"

    def density(self, problem: Problem) -> Density:
        model = problem.model
        if not model.focus_name:
            raise InputError("A reference prior is made for one focus. Give it as focus=.")
        ordering, bounds = self._ordering(problem), self._bounds(problem)
        problem.require_identified(
            "The Fisher information is singular, so no reference prior exists"
        )
        if model.space.size == 1 and not model.expectation.is_exact:
            return Jeffreys().density(problem)
        if model.space.size > MAX_PARAMETERS:
            raise NotApplicableError(
                f"The model has {model.space.size} parameters, and reference priors are derived "
                f"for at most {MAX_PARAMETERS}. Use prior='jeffreys', or bc.priors.Custom."
            )
        key = _key(problem, ordering, bounds)
        found = _derived.get(key)
        t = problem.focus.line(np.zeros((1, problem.frame.size)))[0]
        if found is None or not found.trusted[0] < t < found.trusted[1]:
            found = _derived[key] = _attempt(Chart(problem), ordering, bounds)
            if len(_derived) > _REMEMBERED:
                _derived.popitem(last=False)
        if isinstance(found, _Refused):
            raise NotApplicableError(found.reason)
        together = max(found.details["groups"], key=len)
        merged = [model.space.labels[j] for j in ordering.fixed if not problem.focus.involved[j]]
        merged = [label for label in merged if label in together and len(together) > 1]
        if len(merged) > 1 or (merged and ordering.grouped):
            raise NotApplicableError(
                f"The information of {merged[-1]!r} does not factorise in the order asked for, "
                "so it cannot be taken on its own. Make the first entries one group, by putting "
                "them in a list, or leave out order=."
            )
        details: dict[str, Any] = found.details | {"bounds": dict(self.bounds or {})}
        if model.expectation.approximation:
            details["derivation"] += f", from {model.expectation.approximation}"
        if self.bounds:
            details["derivation"] += f", with bounds {details['bounds']}"
        return Density(
            problem,
            Partial(_in_frame, found.log_prior, problem.frame),
            found.cost,
            details=details,
            trusted=found.trusted,
            at_rows=lambda z: found.at_rows(problem.frame.unconstrained(z)),
        )

    def _ordering(self, problem: Problem) -> Ordering:
        model = problem.model
        if isinstance(self.order, str | Mapping):
            raise InputError(f"order must be a list of names; got {self.order!r}.")
        entries = [
            e for e in self.order or () if e != model.focus_name and list(e) != [model.focus_name]
        ]
        first = entries.pop(0) if entries and not isinstance(entries[0], str) else ()
        if not all(isinstance(entry, str) for entry in entries):
            raise InputError("In order=, only the first nuisance entry can be a group.")
        fixed, grouped = (
            tuple(int(j) for name in names for j in model.space.coordinates(str(name), "order"))
            for names in (entries, first)
        )
        if len({*fixed, *grouped}) < len(fixed) + len(grouped):
            raise InputError(f"order names a parameter twice: {self.order!r}.")
        own = np.flatnonzero(problem.focus.involved)
        return Ordering(tuple(j for j in fixed if [j] != own.tolist()), grouped)

    def _bounds(self, problem: Problem) -> Array:
        space = problem.model.space
        bounds = np.outer([-np.inf, np.inf], np.ones(space.size))
        if not isinstance(self.bounds or {}, Mapping):
            raise InputError(f"bounds must be a dict of name: (low, high); got {self.bounds!r}.")
        for name, ends in (self.bounds or {}).items():
            for j in space.coordinates(name, "bounds"):
                bounds[:, j] = _in_u(space, int(j), ends, problem.geometry.units[j])
        return bounds


def _in_u(space: Space, j: int, ends: Any, unit: float) -> Array:
    scale, label = space.scale_of(j), space.labels[j]
    if scale is None:
        raise InputError(
            f"{label!r} is tied to the other elements of its variable; it takes no bounds."
        )
    try:
        low, high = (float(end) for end in ends)
    except (TypeError, ValueError):
        raise InputError(f"The bounds of {label!r} must be (low, high); got {ends!r}.") from None
    u = scale.to_line(np.array([low, high]))
    if not u[0] < u[1] or np.isinf(u).all():
        raise InputError(
            f"The bounds {ends!r} of {label!r} must be increasing, and narrow its support."
        )
    return np.where(np.isinf(u), u[::-1] + np.sign(u) * 30 * unit, u)


def _key(problem: Problem, ordering: Ordering, bounds: Array) -> Hashable:
    """The design and the focus. A study adds its own anchor, so that no history can affect it."""
    model = problem.model
    own = problem.frame.origin if problem.is_simulated else ()
    functions = fingerprint((model.expectation.diagonal, model.focus, bounds, own))
    return functions, model.space, tuple(model.space.labels), model.focus_name, ordering


def _in_frame(log_prior: LogPrior, frame: Frame, z: Tensor) -> Tensor:
    return log_prior(frame.unconstrained(z))
