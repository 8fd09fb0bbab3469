"""The conditions outside which a log density is minus infinity, as distances from a wall."""

from collections.abc import Callable

import numpy as np
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge.graphs import evaluate, op_name, sources

_PASSING = ("Add", "Sub", "Sum", "DimShuffle", "Cast", "Identity", "SpecifyShape")
#: A wall at zero never holds these back.
_POSITIVE = ("Exp", "Sqr", "Abs", "Softplus", "Sigmoid")
_GATHERING = ("All", "MakeVector", "DimShuffle", "Cast", "ScalarFromTensor", "TensorFromScalar")


def slacks(log_density: Variable, inputs: list[Variable]) -> list[Variable]:
    """Expressions that must not be negative if the density is to be positive."""
    name = op_name(log_density)
    if not name:
        return []
    operands = log_density.owner.inputs
    if name == "CheckParameterValue":
        walls = [slack for condition in operands[1:] for slack in _holds(condition, True)]
        return walls + slacks(operands[0], inputs)
    if name == "Switch":
        condition, if_true, if_false = operands
        if _is_minus_infinity(if_true, inputs):
            return _holds(condition, False) + slacks(if_false, inputs)
        if _is_minus_infinity(if_false, inputs):
            return _holds(condition, True) + slacks(if_true, inputs)
    if name == "Alloc":
        return slacks(operands[0], inputs)
    if name in _PASSING:
        return [slack for operand in operands for slack in slacks(operand, inputs)]
    return []


def _is_constant(variable: Variable, test: Callable[[Array], Array]) -> bool:
    """Whether a variable has a known value, and that passes a test."""
    try:
        return bool(np.all(test(evaluate([variable])[0])))
    except KeyError:
        return False


def _is_minus_infinity(variable: Variable, inputs: list[Variable]) -> bool:
    return not sources([variable], inputs) and _is_constant(variable, np.isneginf)


def _holds(condition: Variable, truth: bool) -> list[Variable]:
    name = op_name(condition)
    if not name:
        return []
    operands = condition.owner.inputs
    if name == "Invert":
        return _holds(operands[0], not truth)
    if name in (("AND", "Mul", *_GATHERING) if truth else ("OR", "DimShuffle")):
        return [slack for operand in operands for slack in _holds(operand, truth)]
    if name in ("GE", "GT", "LE", "LT"):
        larger, smaller = operands if name.startswith("G") == truth else operands[::-1]
        is_sure = op_name(larger) in _POSITIVE and _is_constant(smaller, lambda x: x <= 0)
        is_sure |= op_name(smaller) == "Sigmoid" and _is_constant(larger, lambda x: x >= 1)
        return [] if is_sure else [larger - smaller]
    return []
