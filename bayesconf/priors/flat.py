"""The flat prior."""

from dataclasses import dataclass

from jax.tree_util import Partial

from bayesconf._types import Tensor
from bayesconf.likelihood.problem import Problem
from bayesconf.priors.base import Density, Prior, from_declared_scale


def _constant(theta: tuple[Tensor, ...]) -> float:
    return 0.0


@dataclass(frozen=True)
class Flat(Prior):
    """Constant on the scale on which each parameter was declared, within its support."""

    name: str = "flat"

    def density(self, problem: Problem) -> Density:
        is_proper = problem.model.space.is_bounded
        if not is_proper:
            problem.require_identified("The flat posterior is improper")
        details = {"derivation": "constant on the declared scales"}
        return from_declared_scale(
            problem.complete,
            Partial(_constant),
            is_proper=is_proper,
            is_regular=True,
            details=details,
        )
