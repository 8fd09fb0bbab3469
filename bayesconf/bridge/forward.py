"""Draw the variables of a PyMC model forwards, from its priors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.bridge.graphs import Draw, sources
from bayesconf.errors import InputError
from bayesconf.likelihood.problem import list_names


class Forward:
    """Joint draws of ``outputs``, with the variables in ``fixed`` held at their values.

    Attributes
    ----------
    drawn
        The names of the free variables that are drawn on the way.
    """

    def __init__(self, model: Any, outputs: Sequence[Any], fixed: Mapping[Any, Array]) -> None:
        if model.potentials:
            raise InputError(
                f"The Potential {model.potentials[0].name!r} cannot be drawn from. Write it as a "
                "distribution, or give the truth as numbers or SciPy distributions."
            )
        self._fixed, self._draw = fixed, Draw(outputs, fixed)
        self.drawn = [rv.name for rv in _drawn_behind(model, outputs, fixed)]

    def __call__(self, rng: np.random.Generator) -> list[Array]:
        try:
            return self._draw(self._fixed, rng)
        except NotImplementedError as error:
            raise InputError(
                f"Not all of {list_names(self.drawn or ['the data'])} can be drawn: a flat prior, "
                "or a CustomDist without a random function, has no draws. Give such a variable a "
                "proper prior, or a value in truth=."
            ) from error
        except ValueError as error:
            raise InputError(
                f"The model cannot be drawn from ({error}). Choose true values, or priors, under "
                "which its distributions are valid."
            ) from error


def _drawn_behind(model: Any, outputs: Sequence[Any], fixed: Mapping[Any, Array]) -> list[Any]:
    found: list[Any] = []
    frontier = list(outputs)
    while frontier:
        reached = sources(frontier, model.free_RVs)
        fresh = [rv for rv in reached if rv not in fixed and rv not in found]
        found += fresh
        frontier = [parent for rv in fresh for parent in rv.owner.inputs]
    return found
