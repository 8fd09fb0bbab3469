"""A reference prior once derived: traceable for NUTS, and otherwise evaluated in NumPy."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesconf._types import Array, Function, Tensor
from bayesconf.likelihood.focus import Focus
from bayesconf.likelihood.model import Expectation
from bayesconf.likelihood.space import Space
from bayesconf.priors.chart import line_in_u
from bayesconf.priors.reference.core import Terms
from bayesconf.priors.reference.table import Table
from bayesconf.results.scale import Scale


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LogPrior:
    """A reference prior as a traceable function of u."""

    space: Space
    focus: Function
    #: The factors of single coordinates: a slope for each, and tables for those that bend.
    slopes: Array
    tables: dict[int, Table]
    core: Terms | None
    log_g: Table | None
    scale: Scale = field(metadata={"static": True})
    #: The coordinate whose place the focus takes in the factors.
    swapped: int | None = field(metadata={"static": True})
    is_plane: bool = field(metadata={"static": True})

    def _line(self, u: Tensor) -> Tensor:
        return self.scale.to_line(self.focus(self.space.constrain(u, jnp)), jnp)

    def __call__(self, u: Tensor) -> Tensor:
        t, gradient = jax.value_and_grad(self._line)(u)
        return self.given(u, t, gradient, None if self.core is None else self.core(u), jnp)

    def given(self, u: Tensor, t: Tensor, gradient: Tensor, terms: Tensor, xp: Any) -> Tensor:
        """From the focus, its gradient and the core's terms, at one point or at rows of them."""
        v, total = u, 0.0
        if self.swapped is not None:
            v = xp.where(np.arange(len(self.slopes)) == self.swapped, t[..., None], u)
            total = 0.0 if self.is_plane else xp.log(xp.abs(gradient[..., self.swapped]))
        total += xp.where(self.slopes == 0, 0.0, v) @ self.slopes
        total += sum(table(v[..., j], xp) for j, table in self.tables.items())
        if self.log_g is not None:
            total += terms[..., 0] + terms[..., 2] + self.log_g(t, xp)
        return total


@dataclass(frozen=True)
class Derived:
    log_prior: LogPrior
    #: Those of the chart that it was derived in.
    focus: Focus
    expectation: Expectation
    cost: int
    details: dict[str, Any]
    trusted: tuple[float, float] = (-np.inf, np.inf)

    def at_rows(self, u: Array) -> Array:
        core = self.log_prior.core
        terms = None if core is None else core.at_rows(u, self.expectation)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            return np.asarray(self.log_prior.given(u, *line_in_u(self.focus, u), terms, np))
