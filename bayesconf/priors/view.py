"""A derived prior, as users see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesconf.errors import InputError
from bayesconf.priors.base import Density


class DerivedPrior:
    """A prior for one model.

    Attributes
    ----------
    diagnostics
        How it was derived.
    """

    def __init__(self, name: str, density: Density) -> None:
        self.name, self._density, self.diagnostics = name, density, dict(density.details)

    def logpdf(self, point: Mapping[str, Any]) -> float:
        """The log density at ``{name: value}``, on the declared scales and up to a constant."""
        problem = self._density.problem
        space = problem.model.space
        u = space.unconstrain(space.read(point, "point", problem.model.spare_names))
        if np.isinf(u).any():
            raise InputError(
                f"{space.labels[int(np.isinf(u).argmax())]!r} is on a bound of its support. "
                "Evaluate the prior just inside."
            )
        return float(self._density.declared_scale(problem.frame.coordinates(u)[None])[0])

    def __repr__(self) -> str:
        return f"<{self.name} prior: {self.diagnostics.get('derivation', 'user-defined')}>"
