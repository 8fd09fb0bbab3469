"""Each parameter's support and starting value, read from its declared prior.

PyMC's transforms misreport several supports and can be switched off, so the distribution itself
is asked first. A transform that the user added can only narrow what it says.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.errors import InputError, UnsupportedModelError
from bayesconf.likelihood.space import Parameter
from bayesconf.likelihood.supports import Box, Ordered, Simplex, Support, ZeroSum
from bayesconf.results.scale import Scale

_MATRIX_VALUED = ("LKJCorr", "LKJCholeskyCov", "Wishart", "StickBreakingWeights", "ICAR")


def starting_values(model: pm.Model) -> dict[Variable, Array]:
    """The user's ``initval`` where there is one, else PyMC's default, for every variable."""
    values: dict[Variable, Array] = {}
    for rv in model.observed_RVs:
        values[rv] = np.asarray(evaluate([model.rvs_to_values[rv]])[0])
    for rv in model.free_RVs:
        point = np.asarray(evaluate([support_point(rv)], values)[0])
        given = model.rvs_to_initial_values.get(rv)
        if given is not None and not isinstance(given, str):
            given = evaluate([pt.as_tensor_variable(given)], values)[0]
            point = np.broadcast_to(given, point.shape)
        values[rv] = point.astype(float if rv.dtype.startswith("float") else int)
    return values


def axes_of(model: pm.Model, name: str, shape: tuple[int, ...]) -> tuple[tuple[str, Any], ...]:
    """The name and labels of each axis of a variable, with ArviZ's defaults."""
    dims = model.named_vars_to_dims.get(name) or (None,) * len(shape)
    axes = []
    for position, (dim, size) in enumerate(zip(dims, shape, strict=True)):
        labels = model.coords.get(dim)
        known = labels is not None and len(labels) == size
        axes.append((dim or f"{name}_dim_{position}", tuple(labels if known else range(size))))
    return tuple(axes)


def read_parameter(model: pm.Model, rv: Variable, values: dict[Variable, Array]) -> Parameter:
    shape = values[rv].shape
    return Parameter(rv.name, shape, _support(model, rv, values), axes_of(model, rv.name, shape))


def _refuse(rv: Variable, cause: str, fix: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"The parameter {rv.name!r} {cause}. {fix}")


def _support(model: pm.Model, rv: Variable, values: dict[Variable, Array]) -> Support:
    name, shape = distributions.family(rv), values[rv].shape
    if not rv.dtype.startswith("float"):
        raise _refuse(rv, "is discrete", "Marginalise it out, or fix it at each value in turn.")
    if name.startswith(_MATRIX_VALUED):
        raise _refuse(rv, f"has a {name} prior", "Declare its elements as bounded scalars.")
    transform = model.rvs_to_transforms.get(rv)
    chain = getattr(transform, "transform_list", [transform] if transform else [])
    kinds = [type(link).__name__ for link in chain]
    if name == "Dirichlet" or kinds == ["SimplexTransform"]:
        if len(kinds) > 1:
            raise _refuse(rv, "is a simplex with a further transform", "Remove the transform.")
        return Simplex()
    if name == "ZeroSumNormal":
        return ZeroSum(rv.owner.op.ndim_supp)

    lower, upper = _box(model, rv, chain, values)
    if not (lower < upper).all():
        raise InputError(f"The prior of {rv.name!r} leaves it no values. Check its bounds.")
    scales = tuple(map(Scale, lower.ravel().tolist(), upper.ravel().tolist()))
    if "Ordered" not in kinds:
        return Box(scales)
    ordering = chain[kinds.index("Ordered")]
    if len(set(scales)) > 1 or not getattr(ordering, "ascending", True) or not shape:
        raise _refuse(
            rv,
            "is ordered downwards, or has bounds that differ between its elements",
            "Declare it in increasing order, with common bounds.",
        )
    if getattr(ordering, "positive", False):
        return Ordered(Scale(max(scales[0].lower, 0.0), scales[0].upper))
    return Ordered(scales[0])


def _box(
    model: pm.Model, rv: Variable, chain: list[Any], values: dict[Variable, Array]
) -> tuple[Array, Array]:
    declared = distributions.bounds(rv)
    ends = [] if declared is None else [declared]
    default = None if declared is None else _default_transform(rv.owner.op, rv)
    for link in chain:
        kind = type(link).__name__
        if kind in ("Ordered", "CircularTransform") or link is default:
            continue
        if kind not in ("LogTransform", "LogOddsTransform", "LogExpM1") and "Interval" not in kind:
            raise _refuse(rv, f"has the transform {kind}", "Declare its bounds by its prior.")
        if "Interval" in kind:
            low, high = link.args_fn(*rv.owner.inputs)
            ends.append((-np.inf if low is None else low, np.inf if high is None else high))
        else:
            ends.append((0.0, 1.0 if kind == "LogOddsTransform" else np.inf))
    if not ends:
        _require_unbounded(rv, values)
        ends.append((-np.inf, np.inf))
    flat = [pt.as_tensor_variable(end) for pair in ends for end in pair]
    if parents := sources(flat, model.free_RVs):
        raise _refuse(
            rv,
            f"has a bound that depends on {parents[0].name!r}",
            "Declare a fraction or a gap with fixed bounds, and make this a Deterministic.",
        )
    numbers = [np.broadcast_to(end, values[rv].shape) for end in evaluate(flat, values)]
    return np.max(numbers[::2], axis=0).astype(float), np.min(numbers[1::2], axis=0).astype(float)


def _require_unbounded(rv: Variable, values: dict[Variable, Array]) -> None:
    """A custom prior says nothing of its support, so look for values that it excludes."""
    value = rv.type()
    density = pm.logp(rv, value, warn_rvs=False)
    given = {variable: x for variable, x in values.items() if variable is not rv}
    for offset in (0.0, -1.0, 1.0, -30.0, 30.0):
        try:
            log_density = evaluate([density], given | {value: values[rv] * (1 + offset) + offset})
        except ValueError:
            log_density = [np.array(-np.inf)]
        if not np.isfinite(log_density[0]).all():
            raise _refuse(
                rv,
                "has a custom prior whose support is bounded in some way that cannot be read",
                "State the bounds with transform=pm.distributions.transforms.Interval(...).",
            )
