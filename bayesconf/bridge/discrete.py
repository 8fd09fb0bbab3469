"""A model with one discrete parameter, such as a change point, on which the focus depends."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.focus import resolve_focus
from bayesconf.bridge.graphs import Evaluator, evaluate, sources
from bayesconf.bridge.model import GraphModel
from bayesconf.bridge.supports import starting_values
from bayesconf.errors import InputError, UnsupportedModelError
from bayesconf.likelihood.space import Parameter
from bayesconf.likelihood.supports import Box
from bayesconf.results.scale import Scale

MAX_VALUES = 5000
#: Values of the parameter times observed values: the size of one scan of the likelihood.
MAX_SCAN = 25_000_000


def discrete_parameter(model: pm.Model, focus: Any) -> Variable | None:
    """The discrete parameter behind the focus, if there is one."""
    discrete = [rv for rv in model.free_RVs if not rv.dtype.startswith("float")]
    if not discrete:
        return None
    values = starting_values(model)
    expression, name = resolve_focus(model, focus, values)
    behind = sources([expression], model.free_RVs)
    found = next((rv for rv in behind if rv in discrete), None)
    if found is not None and (len(behind) > 1 or values[found].shape):
        raise UnsupportedModelError(
            f"The focus {name!r} involves the discrete parameter {found.name!r}, so it must be a "
            "function of that one number alone. Declare it as a scalar, and fix or marginalise "
            "any other discrete parameter."
        )
    return found


class DiscreteGraph(GraphModel):
    """The discrete parameter has a place in theta like any other; its functions want integers.

    Attributes
    ----------
    position
        That place.
    candidates, labels
        The values that its prior allows, in order, and the focus at each.
    """

    def __init__(self, model: pm.Model, rv: Variable, focus: Any, *options: Any) -> None:
        self._discrete = rv
        super().__init__(model, focus, *options)
        self.position = self.space.names.index(rv.name)
        self.candidates = _candidates(model, rv, self.size)
        expression = resolve_focus(model, focus, starting_values(model))[0]
        label = Evaluator([expression], [rv])
        self.labels = np.array([float(label({rv: np.array(k)})[0]) for k in self.candidates])
        if len(np.unique(self.labels[np.isfinite(self.labels)])) < len(self.labels):
            raise InputError(
                f"The focus {self.focus_name!r} must have a different finite value at each value "
                f"of {rv.name!r}. Take {rv.name!r} itself as the focus."
            )

    def _parameter(self, rv: Variable, values: dict[Variable, Array]) -> Parameter:
        if rv is self._discrete:
            return Parameter(rv.name, (), Box((Scale(),)))
        return super()._parameter(rv, values)


def _candidates(model: pm.Model, rv: Variable, size: int) -> Array:
    ends: Any = distributions.bounds(rv) or (-np.inf, np.inf)
    if distributions.family(rv) == "Categorical":
        ends = 0, distributions.arguments(rv)[0].shape[-1] - 1
    ends = [pt.as_tensor_variable(end) for end in ends]
    is_fixed = not sources(ends, model.free_RVs)
    low, high = (float(end) for end in evaluate(ends)) if is_fixed else (-np.inf, np.inf)
    if not np.isfinite(high - low):
        raise UnsupportedModelError(
            f"The discrete parameter {rv.name!r} needs fixed, finite bounds, since every value is "
            "tried. Declare it with pm.DiscreteUniform, pm.Categorical or pm.Truncated."
        )
    count = int(high - low) + 1
    if count > MAX_VALUES or count * size > MAX_SCAN:
        raise UnsupportedModelError(
            f"The discrete parameter {rv.name!r} has {count:,} values, for {size:,} observations. "
            f"The limits are {MAX_VALUES:,} values and {MAX_SCAN:,} for the product of the two. "
            "Narrow its range, or let it move in longer steps."
        )
    values = np.arange(int(low), int(high) + 1)
    if not sources(rv.owner.inputs, model.free_RVs):
        values = values[evaluate([pm.logp(rv, values, warn_rvs=False)])[0] > -np.inf]
    if len(values) < 2:
        raise InputError(f"The prior of {rv.name!r} allows fewer than two values. Widen it.")
    return values
