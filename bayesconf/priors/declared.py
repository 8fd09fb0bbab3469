"""The model's own prior."""

from dataclasses import dataclass

from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior, from_declared_scale


@dataclass(frozen=True)
class Declared(Prior):
    """The priors written in the model, with any Potentials whose role is ``"prior"``."""

    name: str = "declared"

    def density(self, problem: Problem) -> Density:
        model = problem.model
        return from_declared_scale(
            problem.complete,
            model.declared_prior,
            cost=4 * model.space.size,
            is_proper=model.has_proper_prior,
            details={"derivation": "as declared in the model"},
        )
