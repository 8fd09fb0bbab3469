"""A model seen one independent observation at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from bayesconf._types import Array, Function
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.model import Model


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
        if graph._potentials:
            raise NotApplicableError(
                f"{who} needs each observation's own density, but the Potential "
                f"{graph._potentials[0].name!r} is part of the likelihood. Write it as an observed "
                "variable (pm.Censored, pm.CustomDist)."
            )
        self.model, self.who = model, who
        self.terms: list[Term] = list(graph.terms)
        self.theta: list[Variable] = list(graph.theta)
        self.values = list(graph._values)
        self.shapes = [self.shape_of(term.logp) for term in self.terms]
        for term, shape in zip(self.terms, self.shapes, strict=True):
            if shape != term.data.shape[: term.data.ndim - term.rv.owner.op.ndim_supp]:
                raise NotApplicableError(
                    f"{who} needs each observation's own density, but the logp of {term.name!r} "
                    "does not give one number for each. Leave the sum out of it."
                )
        # A wide table is more likely a few groups side by side than a few long observations.
        self.units = [
            shape[:1] if shape and shape[0] > max(model.space.size, np.prod(shape[1:])) else shape
            for shape in self.shapes
        ]

    def shape_of(self, output: Variable, given: dict[Variable, Array] | None = None) -> Any:
        values = [*self.model.space.constrain(self.model.initial), *self.model.data]
        known = dict(zip([*self.theta, *self.values], values, strict=True))
        return np.shape(evaluate([output], known | (given or {}))[0])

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

    def parent(self, term: Term) -> str | None:
        """Another observed variable on which this one depends."""
        found = sources(distributions.slots(term.rv), self.values)
        return found[0].name if found else None
