"""A model of the continuous parameters, in which the discrete one is the last piece of data."""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial, register_static

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.bridge.discrete import DiscreteGraph
from bayesconf.foci.base import first_element
from bayesconf.likelihood.model import Expectation, Model
from bayesconf.likelihood.sampled import Sampled
from bayesconf.likelihood.space import Parameter, Space
from bayesconf.likelihood.supports import Box
from bayesconf.likelihood.variant import Variant
from bayesconf.results.scale import Scale


@register_static
@dataclass(frozen=True)
class Slot:
    """The place of the discrete parameter in theta, and how many other parameters there are."""

    position: int
    others: int

    def filled(self, theta: Any, value: Any) -> tuple[Any, ...]:
        return (*theta[: self.position], value, *theta[self.position : self.others])


class Held(Variant):
    """The engine needs a parameter, so where all are known an idle one is added.

    Priors and the expected information are those with the discrete parameter at ``value``.
    """

    def __init__(self, graph: DiscreteGraph, value: int) -> None:
        super().__init__(graph)
        self.graph, self.value = graph, value
        others = [p for i, p in enumerate(graph.space.parameters) if i != graph.position]
        self.slot, self.is_idle = Slot(graph.position, len(others)), not others
        self.space = Space(tuple(others) or (Parameter("idle", (), Box((Scale(),))),))
        own = graph.initial[graph.space.owners != graph.position]
        self.initial = own if others else np.zeros(1)
        self.loglik, self.focus = self.of_data(graph.loglik), Partial(first_element)
        self.focus_name = self.space.labels[0]

    def of_data(self, function: Function) -> Function:
        """A log density ``function(theta, data)`` of the graph, as one of this model."""
        return Partial(_of_data, self.slot, function)

    @property
    def softened(self) -> Function:
        return self.of_data(self.graph.softened)

    @property
    def predictors(self) -> Function:
        return Partial(_alone) if self.is_idle else self.of_data(self.graph.predictors)

    @property
    def expectation(self) -> Expectation:
        whole = self.graph.expectation
        cross, diagonal = (
            function and Partial(_at_value, self.slot, function, self.value)
            for function in (whole.cross, whole.diagonal)
        )
        sampled = whole.sampled and Sampled(cast(Model, self))
        return replace(whole, cross=cross, diagonal=diagonal, sampled=sampled)

    def simulate(self, theta: Any, count: int, rng: np.random.Generator) -> Data:
        data = self.graph.simulate(self.slot.filled(theta, np.array(self.value)), count, rng)
        return (*data, np.full(count, self.value))

    def is_scale(self, position: int) -> bool:
        return self.graph.is_scale(position + (position >= self.slot.position))

    def explain_impossible(self, theta: Any) -> str:
        return self.graph.explain_impossible(self.slot.filled(theta, np.array(self.value)))


def _alone(theta: Any, data: Any) -> Tensor:
    return theta[0][None]


def _of_data(slot: Slot, function: Function, theta: Any, data: Any, *more: Any) -> Tensor:
    found = function(slot.filled(theta, data[-1]), data[:-1], *more)
    return found if slot.others else found - theta[0] ** 2 / 2


def _at_value(slot: Slot, function: Function, value: Array, *points: Any) -> Tensor:
    return function(*(slot.filled(theta, value) for theta in points))


def whole(slot: Slot, function: Function, theta: Any, *more: Any) -> Tensor:
    """A function of the graph, for a theta that holds the discrete parameter as a float."""
    rounded = jnp.round(theta[slot.position]).astype(int)
    return function((*theta[: slot.position], rounded, *theta[slot.position + 1 :]), *more)
