"""Draw one variable for a block of data sets, with PyMC's NumPy samplers."""

from collections.abc import Mapping
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor.random.type import RandomType

from bayesconf._types import Array, Function
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import Draw, evaluate, has_loop, leaves, sources, stored_value
from bayesconf.bridge.terms import Term, by_element
from bayesconf.bridge.translate import Interpreter, translate
from bayesconf.errors import InputError, NotApplicableError, UnsupportedModelError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import called, map_rows

Values = Mapping[Variable, Array]


class _Looping:
    """A graph with a loop, drawn in JAX: in Python each step of each data set is a slow call.

    Not all of PyTensor's JAX samplers are right, but such draws are checked against the likelihood.
    """

    def __init__(self, rv: Variable) -> None:
        roots = [leaf for leaf in leaves([rv]) if not isinstance(leaf, Constant)]
        self._generators = [leaf for leaf in roots if isinstance(leaf.type, RandomType)]
        self._inputs = [leaf for leaf in roots if leaf not in self._generators]
        self._function = Partial(Interpreter([*self._inputs, *self._generators], [rv]))

    def __call__(
        self, fixed: Values, blocks: Values, count: int, rng: np.random.Generator
    ) -> Array:
        values = [fixed[x] if x in fixed else stored_value(x) for x in self._inputs]
        rows = [
            blocks[x] if x in blocks else np.broadcast_to(value, (count, *np.shape(value)))
            for x, value in zip(self._inputs, values, strict=True)
        ]
        keys = [rng.integers(2**32, size=(count, 2), dtype=np.uint32) for _ in self._generators]
        states = [{"jax_state": key} for key in keys]
        return np.asarray(kernels.apply(self._function, *rows, *states, cost=1024)[0])


class Sampler:
    """Draws of a term, given ``fixed`` values and a block of values of each of its parents."""

    def __init__(self, term: Term, theta: list[Variable], point: Values) -> None:
        """``point`` has a generic value for every placeholder."""
        self.term, self._theta, self._count = term, theta, pt.lscalar()
        self._slots = distributions.slots(term.rv)
        self.parents = sources(self._slots, [x for x in point if x not in theta])
        self._is_elementwise = distributions.is_custom(term.rv) and term.is_elementwise(point)

    def _in_blocks(self, outputs: list[Variable]) -> Function:
        return translate([*self._theta, *self.parents], outputs)

    def _evaluate(self, function: Function, fixed: Values, blocks: Values) -> list[Array]:
        shared = function, tuple(fixed[x] for x in self._theta)
        own = tuple(blocks[x] for x in self.parents)
        cost = prod(self.term.shape) + sum(x[0].size for x in own)
        return list(map_rows(called, shared, (own,), cost, 4096))

    @cached_property
    def _watched(self) -> Function:
        return self._in_blocks([x for x in self._slots if sources([x], self.parents)])

    def is_settled(self, fixed: Values, blocks: Values) -> Array:
        """For each element, whether its distribution is the same throughout the block."""
        settled = np.ones(self.term.elements, dtype=bool)
        for x in self._evaluate(self._watched, fixed, blocks) if self.parents else ():
            varies = ((x != x[0]) & ~(np.isnan(x) & np.isnan(x[0]))).any(axis=0)
            each = by_element(np.asarray(varies, dtype=float), self.term.elements)
            settled &= ~varies.any() if each is None else each == 0
        return settled.ravel()

    @cached_property
    def _whole(self) -> Draw:
        block = change_dist_size(self.term.rv, (self._count,), expand=True)
        return Draw([distributions.mended(block, self.term.rv)])

    @cached_property
    def _single(self) -> Draw:
        return Draw([self.term.rv])

    @cached_property
    def _flat(self) -> tuple[Draw, dict[Variable, Variable], Variable, Function] | None:
        """The family with axes (data set, element), and what each of its parameters is."""
        axes, parameters, length = len(self.term.elements), {}, pt.lscalar()

        def change(x: Variable) -> Variable:
            common = all(x.type.broadcastable[:axes])
            rest = [x.shape[i] for i in range(axes, x.ndim)]
            flat = x if common else pt.broadcast_to(x, (*self.term.elements, *rest))
            flat = flat.reshape((1 if common else prod(self.term.elements), *rest))
            leading = None if sources([x], self.parents) else 1, 1 if common else None
            slot = pt.tensor(dtype=x.dtype, shape=leading + x.type.shape[axes:])
            parameters[slot] = flat
            return slot

        try:
            rv = distributions.remade(self.term.rv, change, (self._count, length), axes)
        except NotImplementedError:
            return None
        varying = [x for slot, x in parameters.items() if slot.type.shape[0] is None]
        return Draw([rv]), parameters, length, self._in_blocks(varying)

    def _by_elements(
        self, fixed: Values, blocks: Values, count: int, rng: np.random.Generator, wanted: Any
    ) -> Array:
        assert self._flat is not None
        draw, parameters, length, function = self._flat
        varying = iter(self._evaluate(function, fixed, blocks))
        given = {self._count: np.array(count), length: np.array(len(wanted))}
        for slot, x in parameters.items():
            value = next(varying) if slot.type.shape[0] is None else evaluate([x], fixed)[0][None]
            given[slot] = value if slot.type.shape[1] == 1 else value[:, wanted]
        return np.asarray(draw(given, rng)[0])

    @cached_property
    def _looping(self) -> "_Looping | None":
        return _Looping(self.term.rv) if has_loop(self.term.rv.owner.op) else None

    def _separately(
        self, fixed: Values, blocks: Values, count: int, rng: np.random.Generator
    ) -> Array:
        if self._looping is not None:
            try:
                return self._looping(fixed, {x: blocks[x] for x in self.parents}, count, rng)
            except (NotImplementedError, UnsupportedModelError):
                self._looping = None
        return self._one_by_one(fixed, blocks, count, rng)

    def _one_by_one(
        self, fixed: Values, blocks: Values, count: int, rng: np.random.Generator
    ) -> Array:
        each = ({**fixed, **{x: blocks[x][row] for x in self.parents}} for row in range(count))
        return np.stack([self._single(given, rng)[0] for given in each])

    def _together(self, fixed: Values, count: int, rng: np.random.Generator) -> Array:
        given = {**fixed, self._count: np.array(count)}
        if not distributions.is_custom(self.term.rv):
            return np.asarray(self._whole(given, rng)[0])
        # A user's function may have been written for one data set at a time.
        if self._is_elementwise:
            try:
                block = np.asarray(self._whole(given, rng)[0])
                if block.shape == (count, *self.term.shape):
                    return block
            except (ValueError, TypeError, IndexError):
                pass
        return self._separately(fixed, {}, count, rng)

    def __call__(
        self,
        fixed: Values,
        blocks: Values,
        count: int,
        rng: np.random.Generator,
        wanted: Array | None = None,
    ) -> Array:
        """The ``wanted`` elements, by default all, with shape (data sets, elements, ...)."""
        term = self.term
        wanted = np.arange(prod(term.elements)) if wanted is None else wanted
        try:
            if self.parents and self._flat is not None:
                return self._by_elements(fixed, blocks, count, rng, wanted)
            if self.parents:
                block = self._separately(fixed, blocks, count, rng)
            else:
                block = self._together(fixed, count, rng)
        except NotImplementedError as error:
            raise NotApplicableError(
                f"Data cannot be simulated for {term.name!r}. Give its CustomDist a random or a "
                "dist function, and any initial value a proper distribution."
            ) from error
        except ValueError as error:
            raise InputError(
                f"Data cannot be simulated for {term.name!r} at these parameter values "
                f"({error}). Choose values at which its distribution is valid."
            ) from error
        if block.shape != (count, *term.shape):
            raise InputError(
                f"The distribution of {term.name!r} has shape {block.shape[1:]}, but its data "
                f"have shape {term.shape}. Make the two agree."
            )
        block = block.reshape(count, -1, *term.shape[len(term.elements) :])
        return block if len(wanted) == block.shape[1] else block[:, wanted]
