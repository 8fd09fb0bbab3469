"""Split a log density into its predictors and an elementwise function of them."""

from collections.abc import Sequence

from pymc.logprob.utils import CheckParameterValue
from pytensor.graph.basic import Variable
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape

from bayesconf.bridge.distributions import with_slots
from bayesconf.bridge.graphs import is_affine, sources
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.separable import Separable
from bayesconf.likelihood.space import Space

_MOST_PREDICTORS = 3


def _predictors(logp: Variable, theta: list[Variable], data: Sequence[Variable]) -> list[Variable]:
    """Going back through elementwise operations, stop at what is linear in theta."""
    found, seen, stack = [], set(), [logp]
    while stack:
        if (x := stack.pop()) in seen or not x.dtype.startswith("float") or not sources([x], theta):
            continue
        seen.add(x)
        op, is_single = x.owner and x.owner.op, all(x.type.broadcastable)
        if isinstance(op, CheckParameterValue | Alloc | SpecifyShape):
            stack.append(x.owner.inputs[0])
        elif (isinstance(op, DimShuffle) and is_single) or (
            isinstance(op, Elemwise)
            and (is_single or sources([x], data) or not is_affine(x, theta))
        ):
            stack += x.owner.inputs
        else:
            found.append(x)
    return found


def separable(
    logp: Variable, theta: list[Variable], data: list[Variable], space: Space
) -> Separable | None:
    """None unless a few predictors, each one number or a linear function, carry all of theta."""
    parts = _predictors(logp, theta, data)
    if not 0 < len(parts) <= min(_MOST_PREDICTORS, space.size - 1) or sources(parts, data):
        return None
    bounded = [x for x, p in zip(theta, space.parameters, strict=True) if p.is_curved.any()]
    arrays = [x for x in parts if not all(x.type.broadcastable)]
    if not arrays or sources(arrays, bounded) or not all(is_affine(x, theta) for x in arrays):
        return None
    slots = {x: x.type() for x in parts}
    # Theta itself may still give shapes, and enter tests.
    density = translate([*slots.values(), *theta, *data], with_slots(logp, slots))
    return Separable(translate(theta, parts), density)
