"""Dependent normal data whose means are linear in the other data.

Autoregressions, random walks and systems of equations all have standardised residuals R y + c,
with R triangular and banded in a suitable order. The moments of y then follow by recursion, and
with them K exactly.
"""

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.sparse.csgraph import connected_components

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.graphs import evaluate, is_affine, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.sparsity import sparsity

_WIDEST = 40
#: How many times the spread of the data makes that of their initial values vague.
_VAGUE = 5
#: The most that an element's variance may exceed that of its own error.
_MOST_GROWTH = 1e12


def _errors(
    rv: Variable, y: Variable, start: Array | None = None
) -> tuple[Variable, Variable] | None:
    """Independent normal errors and their standard deviations, if y is normal given its parameters.

    The initial values of a series are held at ``start``, if that is given.
    """
    name, p = distributions.family(rv), distributions.arguments(rv)
    if distributions.is_custom(rv):
        return None
    if name == "Normal":
        return y - p[0], p[1] * pt.ones(y.shape)
    if name == "MvNormal":
        root = pt.linalg.cholesky(p[1])
        return pt.linalg.solve_triangular(root, y - p[0], lower=True, b_ndim=1), pt.ones(y.shape)
    later: tuple[Variable, Variable] | None
    if name == "AutoRegressive":
        order, first = rv.owner.op.ar_order, int(rv.owner.op.constant_term)
        lags = [p[0][..., first + k, None] * y[..., order - k - 1 : -k - 1] for k in range(order)]
        shocks = y[..., order:] - pt.add(*lags, p[0][..., :1] if first else 0.0)
        initial, later = p[2], (shocks, p[1][..., None] * pt.ones(shocks.shape))
    elif name == "RandomWalk" and rv.owner.op.ndim_supp == 1:
        order, initial, later = 1, p[0], _errors(p[1], pt.diff(y))
    else:
        return None
    head = y[..., :order]
    held = None if start is None else (head - start[..., :order], pt.ones(head.shape))
    if later is None or (early := held or _errors(initial, head)) is None:
        return None
    errors, scales = (pt.concatenate(parts, axis=-1) for parts in zip(early, later, strict=True))
    return errors, scales


def residuals(rv: Variable, y: Variable) -> Variable | None:
    """What makes y independent standard normals, if it is normal given its parameters."""
    found = _errors(rv, y)
    return None if found is None else found[0] / found[1]


def held_count(term: Term) -> int:
    """How many initial values a series is conditioned on.

    A flat law for them, or a fixed one far wider than the data, is a formality and not the design.
    """
    name, p = distributions.family(term.rv), distributions.arguments(term.rv)
    if name not in ("AutoRegressive", "RandomWalk"):
        return 0
    initial = p[2 if name == "AutoRegressive" else 0]
    is_vague = distributions.family(initial) == "Flat"
    if name == "AutoRegressive" and distributions.family(initial) == "Normal":
        parts = distributions.arguments(initial)
        is_fixed = not sources(parts, term.theta)
        spread = _VAGUE * term.data.std()
        is_vague = bool(is_fixed and 0 < spread < np.min(evaluate(parts[1:])[0]))
    return int(getattr(term.rv.owner.op, "ar_order", 1) * is_vague)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Series:
    #: ``errors(theta, y)`` and ``scales(theta, y)``, with the data laid end to end. Dividing them
    #: would let rounding tie the slopes to the scales, which an explosive series magnifies.
    errors: Function
    scales: Function
    #: The places of the data in an order of generation, and the inverse of that.
    order: Array
    places: Array
    #: In that order, 0 for an initial value that is held and 1 for the rest.
    is_random: Array
    #: How far back an element can look.
    band: int = field(metadata={"static": True})

    @classmethod
    def of(cls, terms: list[Term], generic: tuple[Array, ...]) -> "Series | None":
        """None unless the terms are jointly of this kind; ``generic`` is a value of theta."""
        y = pt.tensor(dtype="float64", shape=(sum(term.data.size for term in terms),))
        values, parts, random, start = {}, [], [], 0
        for term in terms:
            part = _errors(term.rv, term.value, term.data if held_count(term) else None)
            if part is None or term.gaps or term.censoring:
                return None
            values[term.value] = y[start : start + term.data.size].reshape(term.data.shape)
            places = np.indices(term.data.shape or (1,))[-1]
            parts.append([x.ravel() for x in part])
            random.append(places.ravel() >= held_count(term))
            start += term.data.size
        joined = [
            distributions.with_slots(pt.concatenate(x), values) for x in zip(*parts, strict=True)
        ]
        if not is_affine(joined[0] / joined[1], [y]):
            return None
        errors, scales = (translate([*terms[0].theta, y], x) for x in joined)
        pattern = sparsity(errors, generic, np.zeros(start), start)
        rows, columns = pattern.nonzero()
        sorter = TopologicalSorter(dict.fromkeys(range(start), ()))
        for row, column in zip(rows[rows != columns], columns[rows != columns], strict=True):
            sorter.add(row, column)
        try:
            ranks = np.argsort(list(sorter.static_order()))
        except CycleError:
            return None
        order = np.lexsort((ranks, connected_components(pattern, directed=False)[1]))
        places = np.argsort(order)
        band = max(int((places[rows] - places[columns]).max()), 1)
        is_random = np.concatenate(random)[order].astype(float)
        return cls(errors, scales, order, places, is_random, band) if band <= _WIDEST else None

    @property
    def cost(self) -> int:
        return len(self.order) * (self.band + 2) ** 2

    def _coefficients(self, theta: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Each element's intercept, its slopes on those before it, and its standard deviation."""
        count, width = len(self.order), self.band + 1
        constant, along = jax.linearize(
            lambda y: self.errors(theta, y[self.places])[self.order], jnp.zeros(count)
        )
        steps = np.arange(count)
        combs = (steps % width == np.arange(width)[:, None]).astype(float)
        sums = jax.vmap(along, out_axes=1)(combs)
        band = jnp.take_along_axis(sums, (steps[:, None] - np.arange(width)) % width, axis=1)
        scales = jnp.asarray(self.scales(theta, jnp.zeros(count)))[self.order]
        return -constant / band[:, 0], -band[:, 1:] / band[:, :1], scales / band[:, 0]

    def _moments(self, theta: Any) -> tuple[Tensor, Tensor]:
        """The mean and covariance of the elements that each one looks back on."""

        def step(past: tuple[Tensor, Tensor], row: tuple[Tensor, ...]) -> Any:
            (mean, spread), (intercept, slopes, scale) = past, row
            shared = (spread * slopes).sum(-1)
            top = jnp.append((shared * slopes).sum() + scale**2, shared[:-1])
            rest = jnp.concatenate([shared[:-1, None], spread[:-1, :-1]], axis=1)
            mean = jnp.append(intercept + (slopes * mean).sum(), mean[:-1])
            return (mean, jnp.concatenate([top[None], rest])), past

        intercepts, slopes, scales = self._coefficients(theta)
        empty = jnp.zeros(self.band), jnp.zeros((self.band, self.band))
        moments: tuple[Tensor, Tensor]
        _, moments = jax.lax.scan(step, empty, (intercepts, slopes, scales * self.is_random))
        return moments

    def diagonal(self, a: Any, b: Any, at: Any) -> Tensor:
        means, spreads = self._moments(at)
        (first, slopes, scale), (other, others, unit) = map(self._coefficients, (a, b))
        gaps = slopes - others
        squares = jnp.square(first - other + (gaps * means).sum(-1)) + scale**2
        squares += (gaps[:, None] * spreads * gaps[..., None]).sum((1, 2))
        # With several lags, the terms of an explosive series cancel until no digits are left.
        growth = (spreads[1:, 0, 0] / unit[:-1] ** 2).max() if len(unit) > 1 else 0.0
        is_sound = growth < (_MOST_GROWTH if self.band > 1 else 1e250)
        return jnp.where(is_sound, -0.5, jnp.nan) * (self.is_random * squares / unit**2).sum()

    def cross(self, a: Any, b: Any) -> Tensor:
        return self.diagonal(a, b, a)

    def generate(self, theta: Any, noise: Tensor) -> Tensor:
        """The data that standard normal noise gives."""

        def step(past: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            value = row[0] + (row[1] * past).sum()
            return jnp.append(value, past[:-1]), value

        intercepts, slopes, scales = self._coefficients(theta)
        shocks = intercepts + scales * self.is_random * noise
        return jax.lax.scan(step, jnp.zeros(self.band), (shocks, slopes))[1][self.places]
