"""A model seen one independent observation at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Function
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.terms import Term, log_density
from bayesconf.bridge.translate import translate
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.model import Model


def shared_law(rv: Variable, example: Array, given: dict[Variable, Any]) -> Variable | None:
    """A scalar variable as one draw, if its elements have the same parameters by construction."""
    ones = (1,) * rv.ndim
    y = pt.tensor(dtype=rv.dtype, shape=ones)
    try:
        single = change_dist_size(rv, ones)
        found = evaluate([log_density(single, y)], given | {y: example.flat[0].reshape(ones)})[0]
    except (ValueError, AssertionError, NotImplementedError):
        return None
    return single if np.size(found) == 1 else None


class Observations:
    """The observed variables of a model whose likelihood is a product over their elements.

    Attributes
    ----------
    shapes
        For each variable, the shape of its log density: one number per scalar or vector drawn.
    units
        The same, but with the rows of a tall table taken as single observations.
    """

    def __init__(self, model: Model, who: str) -> None:
        graph: Any = model
        if cause := model.dependence:
            raise NotApplicableError(f"{who} needs independent observations, but {cause}.")
        if graph.potentials:
            raise NotApplicableError(
                f"{who} needs each observation's own density, but the Potential "
                f"{graph.potentials[0].name!r} is part of the likelihood. Write it as an observed "
                "variable (pm.Censored, pm.CustomDist)."
            )
        self.model, self.who = model, who
        self.terms: list[Term] = list(graph.terms)
        self.theta: list[Variable] = list(graph.theta)
        self.values = list(graph.observed)
        start = [*model.space.constrain(model.initial), *model.data]
        self.start = dict(zip([*self.theta, *self.values], start, strict=True))
        self.shapes = [term.elements for term in self.terms]
        # A wide table is more likely a few groups side by side than a few long observations.
        self.units = [
            shape[:1]
            if shape and shape[0] > max(model.space.size, int(np.prod(shape[1:])))
            else shape
            for shape in self.shapes
        ]

    def shape_of(self, output: Variable) -> Any:
        return np.shape(evaluate([output], self.start)[0])

    def function(self, outputs: Variable | Sequence[Variable], *more: Variable) -> Function:
        """``function(theta, data, *more)``."""
        return translate([*self.theta, *self.values, *more], outputs)

    @property
    def log_densities(self) -> Function:
        """``log_densities(theta, data)``: for each variable, an array with its `shapes`."""
        return self.function([term.logp for term in self.terms])

    def moves(self, *outputs: Variable) -> bool:
        """Whether any of these depends on the parameters."""
        return bool(sources(outputs, self.theta))
