"""Draw blocks of data sets with PyMC's NumPy samplers."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Variable
from pytensor.tensor.random.type import RandomType

from bayesconf._types import Array, Data
from bayesconf.bridge.graphs import Evaluator, leaves
from bayesconf.bridge.terms import Term
from bayesconf.errors import InputError, NotApplicableError


class Simulator:
    """All observed variables, with a leading axis of data sets. The model's own generators rest."""

    def __init__(self, terms: list[Term], theta: list[Variable]) -> None:
        self._terms, self._theta, self._count = terms, theta, pt.lscalar()
        blocks = [change_dist_size(term.rv, (self._count,), expand=True) for term in terms]
        self._generators = [leaf for leaf in leaves(blocks) if isinstance(leaf.type, RandomType)]
        given = [*theta, self._count, *self._generators]
        self._evaluators = [Evaluator([block], given) for block in blocks]

    def __call__(self, theta: Sequence[Array], count: int, rng: np.random.Generator) -> Data:
        given: dict[Variable, object] = dict(zip(self._theta, theta, strict=True))
        given[self._count] = np.array(count)
        given.update(zip(self._generators, rng.spawn(len(self._generators)), strict=True))
        given.update({term.value: term.data for term in self._terms})
        blocks = []
        for term, evaluator in zip(self._terms, self._evaluators, strict=True):
            try:
                (block,) = evaluator(given)
            except NotImplementedError as error:
                raise NotApplicableError(
                    f"Data cannot be simulated for {term.name!r}. Give its CustomDist a random "
                    "or a dist function."
                ) from error
            except ValueError as error:
                raise InputError(
                    f"Data cannot be simulated for {term.name!r} at these parameter values "
                    f"({error}). Choose values at which its distribution is valid."
                ) from error
            if np.shape(block) != (count, *term.data.shape):
                raise InputError(
                    f"The distribution of {term.name!r} has shape {np.shape(block)[1:]}, but its "
                    f"data have shape {term.data.shape}. Make the two agree."
                )
            blocks.append(np.asarray(block, dtype=term.data.dtype))
        return tuple(blocks)
