"""How units come to be censored, where the declared bounds do not say.

The usual way to write censored data puts the bound out of reach for each unit that failed. That
gives the right likelihood, but it is not the design: those units could have been censored too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import stats

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.problem import list_names

_CHOICES = "'independent', 'type II', 'fixed', or the time at which each unit would be censored"


@dataclass(frozen=True)
class Censoring:
    """Limits that each replicate draws afresh. Which units they caught is part of the data."""

    #: 1 for censoring from above, -1 from below.
    side: int
    #: The placeholder for which units were censored, and its observed value.
    flags: Variable
    observed: Array
    #: The distribution of each unit's limit, or else the number of failures that ends the study.
    times: Array | None = None
    masses: Array | None = None
    failures: int | None = None

    def as_seen(self, rv: Variable, value: Variable) -> Variable:
        return with_limit(rv, self.side, pt.switch(self.flags, value, self.side * np.inf))

    def apply(self, draws: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Censor a block of data sets; also return the flags."""
        x = self.side * draws
        if self.failures is None:
            limits = self.side * rng.choice(np.asarray(self.times), x.shape, p=self.masses)
            flags = x >= limits
        else:
            limits = np.sort(x.reshape(len(x), -1))[:, self.failures - 1]
            limits = limits.reshape(-1, *[1] * (x.ndim - 1))
            flags = x > limits
        return self.side * np.minimum(x, limits), flags.astype(np.int64)

    def nodes(self, count: int) -> tuple[Array, Array]:
        """The Gauss rule of the limits' distribution, in log time if times are positive."""
        assert self.times is not None
        assert self.masses is not None
        if len(self.times) <= count:
            return self.times, self.masses
        is_log = (self.times > 0).all()
        x, basis = np.log(self.times) if is_log else self.times, np.sqrt(self.masses)[:, None]
        for _ in range(count - 1):
            basis = np.linalg.qr(np.column_stack([basis, (x - x.mean()) * basis[:, -1]]))[0]
        nodes, vectors = np.linalg.eigh(basis.T * x @ basis)
        return np.exp(nodes) if is_log else nodes, vectors[0] ** 2

    def note(self, name: str) -> str:
        if self.failures is not None:
            return f"{name!r} has type II censoring: a replicate ends at failure {self.failures}."
        return (
            f"The censoring of {name!r} is taken to be independent of the outcome, with the "
            "distribution that reverse Kaplan-Meier estimates. Pass censoring= for another design."
        )


def with_limit(rv: Variable, side: int, limit: Any) -> Variable:
    """A censored variable with another bound on one side."""
    inner, *ends = distributions.arguments(rv)
    ends[side > 0] = pt.cast(pt.as_tensor_variable(limit), "float64")
    return distributions.mended(pm.Censored.dist(inner, *ends), rv)


def designs(censoring: Any, names: list[str]) -> dict[str, Any]:
    """The user's statement for each censored variable; one that is not a dict is for them all."""
    if not isinstance(censoring, Mapping):
        if censoring is not None and not names:
            raise InputError("censoring= was given, but the model has no observed pm.Censored.")
        return dict.fromkeys(names, censoring)
    if unknown := [name for name in censoring if name not in names]:
        known = f"its censored variables are {list_names(names)}" if names else "it has none"
        raise InputError(f"The model has no censored variable {unknown[0]!r}; {known}.")
    return {name: censoring.get(name) for name in names}


def _limits(rv: Variable, data: Array, placeholders: list[Variable]) -> dict[int, Array]:
    """The value of each bound that is known and can be reached."""
    found: dict[int, Array] = {}
    for side, bound in zip((-1, 1), distributions.arguments(rv)[-2:], strict=True):
        if not sources([bound], placeholders):
            limit = np.broadcast_to(evaluate([bound])[0], data.shape).astype(float)
            found |= {side: limit} if np.isfinite(limit).any() else {}
    return found


def _follows_response(limit: Array, data: Array) -> bool:
    """Whether a bound was put out of reach for exactly the units that were not censored."""
    censored = limit == data
    if censored.all() or not censored.any() or (limit == limit.flat[0]).all():
        return False
    free, values = limit[~censored], data[~censored]
    if (free == free[0]).all():
        # The largest time may serve as the bound that is out of reach, and be censored itself.
        return len(set(limit[censored])) > 2 or not (limit[censored] == free[0]).any()
    varied = len(free) > 2 and np.isfinite(free).all() and np.ptp(values) > 0
    # No real design has limits that track the lifetimes, as those rounded up from them do.
    closeness = 0.98 if len(free) >= 10 else 1 - 1e-10
    return bool(varied and abs(np.corrcoef(free, values)[0, 1]) > closeness)


def read_censoring(
    name: str,
    rv: Variable,
    data: Array,
    stated: Any,
    placeholders: list[Variable],
    has_twin: bool = False,
) -> tuple[Variable, Censoring | None]:
    """The variable with its true bounds, or without those that a `Censoring` then supplies.

    ``has_twin`` says that another variable observes the same distribution without censoring.
    Raises `NotApplicableError` if the design is needed but cannot be had.
    """
    limits = _limits(rv, data, placeholders)
    built = [side for side, limit in limits.items() if _follows_response(limit, data)]
    kind = stated.lower().replace(" ", "").replace("2", "ii") if isinstance(stated, str) else None
    if kind not in (None, "independent", "typeii", "fixed"):
        raise InputError(f"The censoring of {name!r} must be {_CHOICES}; got {stated!r}.")
    if kind == "fixed":
        return rv, None
    caught = [x for x in limits.values() if (x == data).all()]
    if caught and (has_twin or (stated is None and np.ptp(caught[0]))):
        raise NotApplicableError(
            f"{name!r} holds only censored units. Put all the units in one pm.Censored, with an "
            "infinite bound for those that failed"
        )
    if stated is None and not built:
        return rv, None
    sides = (
        built or [side for side, x in limits.items() if (x == data).any()] or [max(limits or [1])]
    )
    if len(sides) > 1:
        raise NotApplicableError(
            f"both censoring bounds of {name!r} were built from its own data. Give every unit "
            "its true limit on at least one side"
        )
    side = sides[0]
    flags = np.asarray(data == limits.get(side, np.inf))
    if stated is not None and kind is None:
        return with_limit(rv, side, _fixed_times(name, stated, data, flags, side)), None
    fields: dict[str, Any]
    if kind == "typeii":
        if flags.all() or (side * data[flags] < (side * data).max()).any():
            raise InputError(
                f"Under type II censoring every censored unit of {name!r} is censored at the last "
                "failure, but these data are not. Use censoring='independent'."
            )
        if not np.isclose((side * data[~flags]).max(), (side * data).max(), rtol=1e-5):
            raise InputError(
                f"Under type II censoring the last failure ends the study, but no unit of {name!r} "
                "fails then: a value at its bound counts as censored. Give the units that failed "
                "an infinite bound."
            )
        fields = {"failures": int((~flags).sum())}
    else:
        is_discrete = not distributions.base(rv).dtype.startswith("float")
        fields = _reverse_kaplan_meier(side * data.astype(float), flags, side, is_discrete)
    placeholder = pt.TensorType("int64", data.shape)(name=f"{name}_censored")
    design = Censoring(side, placeholder, flags.astype(np.int64), **fields)
    return with_limit(rv, side, side * np.inf), design


def _fixed_times(name: str, stated: Any, data: Array, flags: Array, side: int) -> Array:
    try:
        times = np.broadcast_to(np.asarray(stated, dtype=float), data.shape)
    except (TypeError, ValueError):
        raise InputError(
            f"The censoring of {name!r} must be {_CHOICES}: one number, or an array of shape "
            f"{data.shape}."
        ) from None
    wrong = ~np.where(flags, np.isclose(times, data, rtol=1e-9, atol=0), side * times > side * data)
    if wrong.any():
        at = int(np.flatnonzero(wrong)[0])
        state = "was censored" if flags.flat[at] else "failed"
        raise InputError(
            f"Unit {at} of {name!r} {state} at {data.flat[at]:g}, which does not fit its stated "
            f"censoring time {times.flat[at]:g}. Correct censoring=, or use 'independent'."
        )
    return np.where(flags, data, times)


def _reverse_kaplan_meier(x: Array, flags: Array, side: int, is_discrete: bool) -> dict[str, Array]:
    """Mass that the estimate leaves over goes to the end of follow-up."""
    # At a tie a failure comes first, except that a count which was seen is below its limit.
    failures = x[~flags] if is_discrete else np.nextafter(x[~flags], -np.inf)
    estimate = stats.ecdf(stats.CensoredData(x[flags], right=failures)).cdf
    times = np.append(estimate.quantiles, x.max() + is_discrete)
    masses = np.diff(np.concatenate([[0], estimate.probabilities, [1]]))
    times, groups = np.unique(times[masses > 1e-12], return_inverse=True)
    masses = np.bincount(groups, masses[masses > 1e-12])
    return {"times": side * times, "masses": masses / masses.sum()}
