"""Each parameter's support and starting value, read from its declared prior.

PyMC's transforms misreport several supports and can be switched off, so the distribution itself
is asked first. A transform that the user added can only narrow what it says.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial, reduce
from math import prod
from typing import Any

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.translate import translate
from bayesconf.errors import InputError, UnsupportedModelError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import fingerprint
from bayesconf.likelihood.correlations import Correlations
from bayesconf.likelihood.space import Parameter
from bayesconf.likelihood.supports import Between, Box, Ordered, Simplex, Support, ZeroSum
from bayesconf.results.scale import Scale

_MATRIX_VALUED = ("Wishart", "ICAR")

#: Spaces are compared at each call of a kernel, which is instant for identical scales.
_scale = lru_cache(maxsize=1024)(Scale)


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


def read_parameter(
    model: pm.Model,
    rv: Variable,
    values: dict[Variable, Array],
    earlier: Mapping[Variable, Variable],
) -> Parameter:
    """``earlier`` has a placeholder for each parameter that comes before this one."""
    support, shape = _support(model, rv, values, earlier), values[rv].shape
    return Parameter(rv.name, shape, support, axes_of(model, rv.name, shape))


def _refuse(rv: Variable, cause: str, fix: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"The parameter {rv.name!r} {cause}. {fix}")


def _support(
    model: pm.Model,
    rv: Variable,
    values: dict[Variable, Array],
    earlier: Mapping[Variable, Variable],
) -> Support:
    name, shape = distributions.family(rv), values[rv].shape
    if not rv.dtype.startswith("float"):
        raise _refuse(rv, "is discrete", "Sum it out with pm.Mixture, or take it as the focus.")
    if name.startswith(_MATRIX_VALUED):
        raise _refuse(rv, f"has a {name} prior", "Use pm.LKJCholeskyCov, or bounded scalars.")
    if name.startswith("LKJ"):
        return _correlations(model, rv, values)
    transform = model.rvs_to_transforms.get(rv)
    chain = getattr(transform, "transform_list", [transform] if transform else [])
    kinds = [type(link).__name__ for link in chain]
    if name in ("Dirichlet", "StickBreakingWeights") or kinds == ["SimplexTransform"]:
        if len(kinds) > 1:
            raise _refuse(rv, "is a simplex with a further transform", "Remove the transform.")
        return Simplex()
    if name == "ZeroSumNormal":
        return ZeroSum(rv.owner.op.ndim_supp)

    ends = _ends(rv, chain, values)
    lower, upper = (np.broadcast_to(end, shape).astype(float) for end in evaluate(ends, values))
    if parents := sources(ends, [*model.free_RVs, *model.observed_RVs]):
        is_finite = bool(np.isfinite(lower).all()), bool(np.isfinite(upper).all())
        uneven = (
            np.isfinite(lower).any() != is_finite[0] or np.isfinite(upper).any() != is_finite[1]
        )
        if uneven or "Ordered" in kinds or set(parents) - set(earlier):
            raise _refuse(
                rv,
                f"has a bound that depends on {parents[0].name!r} in a way that cannot be followed",
                "Declare a fraction or a gap with fixed bounds, and make this a Deterministic.",
            )
        moving = [pt.cast(end, "float64") + np.zeros(shape) for end in clone_replace(ends, earlier)]
        function = translate(list(earlier.values()), moving)
        find = partial(_moving_ends, function, values[next(iter(earlier))].ndim)
        return Between(find, fingerprint(function), is_finite)
    if not (lower < upper).all():
        raise InputError(f"The prior of {rv.name!r} leaves it no values. Check its bounds.")
    scales = tuple(map(_scale, lower.ravel().tolist(), upper.ravel().tolist()))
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


def _moving_ends(function: Function, ndim: int, earlier: Sequence[Tensor], xp: Any) -> Any:
    """The bounds for any batch of the earlier parameters, the first of which has ``ndim`` axes."""
    batch = np.shape(earlier[0])[: np.ndim(earlier[0]) - ndim]
    rows = tuple(xp.reshape(x, (prod(batch), *np.shape(x)[len(batch) :])) for x in earlier)
    ends = kernels.apply(function, rows) if xp is np else jax.vmap(function)(rows)
    return tuple(end.reshape(batch + end.shape[1:]) for end in ends)


def _correlations(model: pm.Model, rv: Variable, values: dict[Variable, Array]) -> Support:
    shape, arguments = values[rv].shape, distributions.arguments(rv)
    size = int(np.max(evaluate(arguments[:1])[0]))
    if len(shape) > rv.owner.op.ndim_supp:
        raise _refuse(rv, "is a batch of correlation matrices", "Declare each one separately.")
    if distributions.family(rv) == "LKJCholeskyCov":
        ends = [
            pt.as_tensor_variable(end) for end in distributions.bounds(arguments[2]) or (0, np.inf)
        ]
        lower, upper = evaluate(ends, values)
        if sources(ends, model.free_RVs) or np.ptp(lower) or np.min(upper) < np.max(upper):
            raise _refuse(
                rv, "has standard deviations with differing bounds", "Give them the same."
            )
        return Correlations(
            size, "packed", Scale(max(float(np.max(lower)), 0.0), float(np.min(upper)))
        )
    if len(shape) == 1:
        return Correlations(size, "upper")
    # Releases of PyMC differ in whether this is the matrix or its factor.
    transform = _default_transform(rv.owner.op, rv)
    generic = transform.backward(pt.full(size * (size - 1) // 2, 0.1), *rv.owner.inputs)
    return Correlations(size, "matrix" if np.triu(evaluate([generic])[0], 1).any() else "factor")


def _ends(rv: Variable, chain: list[Any], values: dict[Variable, Array]) -> list[Variable]:
    """The tightest lower and upper bounds that the distribution and its transforms give."""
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
    lower, upper = zip(*ends, strict=True)
    return [
        pt.as_tensor_variable(x) for x in (reduce(pt.maximum, lower), reduce(pt.minimum, upper))
    ]


def _require_unbounded(rv: Variable, values: dict[Variable, Array]) -> None:
    """A custom prior says nothing of its support, so look for values that it excludes."""
    value = rv.type()
    density = pm.logp(rv, value, warn_rvs=False)
    given = {variable: x for variable, x in values.items() if variable is not rv}
    for offset in (0.0, -1.0, 1.0, -30.0, 30.0):
        point = given | {value: values[rv] * (1 + offset) + offset}
        if not np.isfinite(evaluate([density], point)[0]).all():
            raise _refuse(
                rv,
                "has a custom prior whose support is bounded in some way that cannot be read",
                "State the bounds with transform=pm.distributions.transforms.Interval(...).",
            )
