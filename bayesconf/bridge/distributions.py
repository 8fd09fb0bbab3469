"""Take a PyMC distribution apart: its family, parameters, components and support."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable

_POSITIVE = (
    *("HalfFlat", "HalfNormal", "HalfCauchy", "HalfStudentT", "Gamma", "InvGamma", "LogNormal"),
    *("Exponential", "WeibullBeta", "Rice", "PolyaGamma", "Poisson", "NegBinomial"),
    "DiscreteWeibull",
)
SERIES = ("AutoRegressive", "RandomWalk", "GARCH11", "EulerMaruyama")
_UNIT = ("Beta", "Kumaraswamy", "LogitNormal", "Bernoulli")


def is_random(variable: Variable) -> bool:
    """Whether a variable is a draw from some distribution."""
    return (
        variable.owner is not None
        and isinstance(variable.owner.op, RandomVariable | SymbolicRandomVariable)
        and isinstance(variable.type, TensorType)
    )


def family(rv: Variable) -> str:
    """The name of the distribution's operation, such as ``"Normal"`` or ``"Censored"``."""
    name: str = type(rv.owner.op).__name__
    return name.removesuffix("RV").lstrip("_")


def is_custom(rv: Variable) -> bool:
    names = {kind.__name__ for kind in type(rv.owner.op).__mro__}
    return bool(names & {"CustomDistRV", "CustomSymbolicDistRV"}) and family(rv) != "LogitNormal"


def has_custom(rv: Variable) -> bool:
    """Whether a distribution, or any component of it, is the user's own."""
    return is_custom(rv) or any(has_custom(part) for part in arguments(rv) if is_random(part))


def arguments(rv: Variable) -> list[Variable]:
    """The parameters as the operation takes them; components are themselves random."""
    node = rv.owner
    if family(rv) == "Truncated":
        return [v for v in node.inputs if isinstance(v.type, TensorType)][1:]
    if isinstance(node.op, RandomVariable) or getattr(node.op, "extended_signature", None):
        return list(node.op.dist_params(node))
    return [v for v in node.inputs if isinstance(v.type, TensorType)]


def slots(rv: Variable) -> list[Variable]:
    """The numerical parameters, with those of any components in place of the components."""
    found = []
    for argument in arguments(rv):
        found += slots(argument) if is_random(argument) else [argument]
    return list(dict.fromkeys(found))


def with_slots(rv: Variable, new: dict[Variable, Variable]) -> Variable:
    """The same distribution with other parameters."""
    return clone_replace([rv], new)[0]


def base(rv: Variable) -> Variable:
    """The distribution that a truncated or censored one was made from."""
    if family(rv) == "Censored":
        return arguments(rv)[0]
    return redrawn(rv.owner.op.base_rv_op, arguments(rv)[:-2])


def redrawn(op: Any, parameters: list[Variable], size: Any = None) -> Variable:
    """A draw from an operation's family, by default with the shape of the given parameters."""
    with warnings.catch_warnings():
        # PyTensor 3 asks for a calling convention that PyTensor 2 lacks.
        warnings.simplefilter("ignore", DeprecationWarning)
        return (op if isinstance(op, RandomVariable) else type(op).rv_op)(*parameters, size=size)


def remade(
    rv: Variable, change: Callable[[Variable], Variable], size: tuple[Any, ...], axes: int
) -> Variable:
    """The same family with another size, and ``change(x)`` in place of each parameter x.

    Each x is given the ``axes`` leading axes that run over the observations. Raises
    `NotImplementedError` for a family that cannot be taken apart in this way.
    """
    op, name, parts = rv.owner.op, family(rv), arguments(rv)
    if is_custom(rv) or name in SERIES:
        raise NotImplementedError(name)
    if name in ("Truncated", "Censored"):
        ends = [change(pt.atleast_Nd(end, n=axes)) for end in parts[-2:]]
        return getattr(pm, name).dist(remade(base(rv), change, size, axes), *ends, size=size)
    if name in ("Mixture", "Hurdle"):
        weights = change(pt.atleast_Nd(parts[0], n=axes + 1))
        extra = (weights.shape[-1],) if len(parts) == 2 else ()
        rest = [remade(part, change, size + extra, axes + len(extra)) for part in parts[1:]]
        return type(op).rv_op(weights, *rest, size=size)
    cores = getattr(op, "ndims_params", None)
    if cores is None or any(map(is_random, parts)):
        raise NotImplementedError(name)
    new = [change(pt.atleast_Nd(x, n=axes + core)) for x, core in zip(parts, cores, strict=True)]
    return redrawn(op, new, size)


def mended(new: Variable, old: Variable) -> Variable:
    """A resized copy of ``old``, with its parameters.

    When PyMC resizes a ``CustomDist(dist=)`` it goes back to the parameters first declared.
    """
    if is_custom(new) and not isinstance(new.owner.op, RandomVariable):
        inputs, own = list(new.owner.inputs), arguments(old)
        inputs[1 : 1 + len(own)] = own
        return new.owner.op.make_node(*inputs).outputs[new.index]
    pairs = zip(arguments(new), arguments(old), strict=True)
    parts = {x: mended(x, y) for x, y in pairs if is_random(y) and has_custom(y)}
    return with_slots(new, parts) if parts else new


def components(rv: Variable) -> list[Variable]:
    """The components of a mixture, zero-inflated or hurdle distribution."""
    return arguments(rv)[1:]


def bounds(rv: Variable) -> tuple[Any, Any] | None:
    """The ends of a scalar distribution's support, or None if it has no known form."""
    name, values = family(rv), arguments(rv)
    if is_custom(rv):
        return None
    if name in _POSITIVE:
        return 0.0, np.inf
    if name in _UNIT:
        return 0.0, 1.0
    if name in ("Uniform", "Triangular", "DiscreteUniform"):
        return values[0], values[-1]
    if name in ("Binomial", "BetaBinomial"):
        return 0.0, values[0]
    if name in ("Pareto", "Wald"):
        return values[-1], np.inf
    if name == "Geometric":
        return 1.0, np.inf
    if name == "VonMises":
        return -np.pi, np.pi
    if name == "TruncatedNormal":
        return values[-2], values[-1]
    if name == "DiracDelta":
        return values[0], values[0]
    if name == "Interpolated":
        return values[0][..., 0], values[0][..., -1]
    if name in ("Truncated", "Censored"):
        inner = bounds(base(rv))
        if inner is None:
            return None
        return pt.maximum(inner[0], values[-2]), pt.minimum(inner[1], values[-1])
    if name in ("Mixture", "Hurdle"):
        return _hull(components(rv))
    return -np.inf, np.inf


def _hull(parts: list[Variable]) -> tuple[Any, Any] | None:
    ends = [end for part in parts if (end := bounds(part)) is not None]
    if len(ends) < len(parts):
        return None
    lower, upper = (pt.as_tensor_variable(end) for end in ends[0])
    if len(parts) == 1:
        # One batched component: its last axis runs over the mixture.
        return (lower.min(-1) if lower.ndim else lower), (upper.max(-1) if upper.ndim else upper)
    for low, high in ends[1:]:
        lower, upper = pt.minimum(lower, low), pt.maximum(upper, high)
    return lower, upper
