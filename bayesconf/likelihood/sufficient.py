"""A likelihood that sees the data only through statistics, which are then computed once."""

from dataclasses import dataclass, field
from typing import Any

import jax

from bayesconf._types import Data, Function, Tensor
from bayesconf.likelihood.batching import called, map_rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Sufficient:
    """``loglik(theta, statistics(data))``, to be called like any other log-likelihood."""

    statistics: Function
    loglik: Function
    #: Roughly how many numbers `loglik` touches.
    cost: int = field(metadata={"static": True})

    def __call__(self, theta: Any, data: Data) -> Tensor:
        return self.loglik(theta, self.statistics(data))


def reduced(loglik: Function, data: Data, cost: int) -> tuple[Function, Data, int]:
    """The cheapest log-likelihood, batch of data and cost that give the same values."""
    if not isinstance(loglik, Sufficient):
        return loglik, data, cost
    return loglik.loglik, map_rows(called, (loglik.statistics,), (data,), cost), loglik.cost
