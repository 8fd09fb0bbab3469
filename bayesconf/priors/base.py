"""What every prior provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.kernels import Derivatives, apply
from bayesconf.likelihood.problem import Problem


@dataclass(frozen=True)
class Density:
    """A prior's log density in a problem's working coordinates, up to a constant.

    Minus infinity means no mass, and NaN that the value could not be computed.
    """

    problem: Problem
    #: ``function(z)`` at one point, traceable by JAX.
    function: Function
    #: Roughly how many numbers one evaluation touches.
    cost: int = 1
    is_proper: bool = False
    #: Whether it is known to have no pole inside the parameter space.
    is_regular: bool = False
    #: How the prior was derived.
    details: dict[str, Any] = field(default_factory=dict)
    #: The range of the focus, mapped to the line, beyond which the density is extrapolated.
    trusted: tuple[float, float] = (-np.inf, np.inf)
    #: The same at each row of z, if that can be had without compiling `function` as a whole.
    at_rows: Callable[[Array], Array] | None = None

    def __call__(self, z: Array) -> Array:
        points = z.reshape(-1, z.shape[-1])
        if self.at_rows is not None:
            return self.at_rows(points).reshape(z.shape[:-1])
        return apply(self.function, points, cost=self.cost + z.shape[-1]).reshape(z.shape[:-1])

    def plus(self, function: Function, cost: int) -> "Density":
        """With a further term, which is compiled apart."""
        term = Density(self.problem, function, cost)

        def at_rows(z: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return np.asarray(self(z) + term(z))

        total = Partial(_plus, self.function, function)
        return replace(self, function=total, cost=self.cost + cost, at_rows=at_rows)

    def declared_scale(self, z: Array) -> Array:
        """The log density with respect to the parameters as declared."""
        frame = self.problem.frame
        return np.asarray(self(z) - frame.space.log_jacobian(frame.unconstrained(z)))


def _plus(first: Function, second: Function, z: Tensor) -> Tensor:
    return first(z) + second(z)


def differences(function: Any, frame: Frame, z: Array) -> Derivatives:
    """Derivatives by central differences, which costs less than compiling exact ones.

    Beyond ten dimensions only the diagonal of the Hessian is formed; a prior's curvature is small
    beside the likelihood's, and only guides the steps.
    """
    count, size = z.shape
    pairs = np.array(list(combinations(range(size), 2)) if size <= 10 else [], int).reshape(-1, 2)
    unit, first, second = np.eye(size), pairs[:, 0], pairs[:, 1]
    offsets = np.concatenate([np.zeros((1, size)), unit, -unit, unit[first] + unit[second]])
    step = np.where(frame.is_curved, 1e-3 * frame.longest_step / 3, 1e-3 * (1 + 0.01 * np.abs(z)))
    values = function(z[:, None, :] + offsets * step[:, None, :])
    with np.errstate(invalid="ignore"):
        centre, changes = values[:, 0], values[:, 1:] - values[:, :1]
        up, down, both = np.split(changes, [size, 2 * size], axis=1)
        hessian = np.zeros((count, size, size))
        hessian[:, range(size), range(size)] = (up + down) / step**2
        mixed = (both - up[:, first] - up[:, second]) / (step[:, first] * step[:, second])
        hessian[:, first, second] = hessian[:, second, first] = mixed
        return centre, (up - down) / (2 * step), hessian


def _with_jacobian(logpdf: Function, frame: Frame, z: Tensor) -> Tensor:
    return logpdf(frame.theta(z)) + frame.space.log_jacobian(frame.unconstrained(z), jnp)


def from_declared_scale(problem: Problem, logpdf: Function, **fields: Any) -> Density:
    """The density of a prior whose ``logpdf(theta)`` is on the declared scales."""
    return Density(problem, Partial(_with_jacobian, logpdf, problem.frame), **fields)


class Prior(ABC):
    """A rule that gives a model a prior."""

    #: The key in a comparison or a study.
    name: str

    @abstractmethod
    def density(self, problem: Problem) -> Density:
        """Derive the prior; raise `NotApplicableError` if the model has none of this kind."""
