"""Recognise a linear normal model, however it was written, and read its matrices off the graph."""

from collections.abc import Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesconf._types import Array
from bayesconf.bridge import distributions
from bayesconf.bridge.effects import Effects
from bayesconf.bridge.graphs import Evaluator, evaluate, is_affine, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate
from bayesconf.likelihood.batching import to_device
from bayesconf.likelihood.linear import Linear

#: Without effects, fewer rows than this gain nothing from a summary.
_FEWEST_ROWS = 200
_WIDEST, _MOST_NUMBERS = 6, 30_000_000
#: An input this large swamps every other term, so its own coefficient comes out exactly.
_HUGE, _SWAMPED = 2.0**400, 1e-80


def _coefficients(
    outputs: list[Variable], theta: list[Variable], effects: list[Variable]
) -> list[Variable]:
    """The last functions of theta alone that are not linear combinations of earlier ones."""
    found, seen, stack = [], set(), list(outputs)
    while stack:
        if (x := stack.pop()) in seen or not sources([x], theta):
            continue
        seen.add(x)
        moving = [] if x in theta else [y for y in x.owner.inputs if sources([y], theta)]
        if moving and (sources([x], effects) or is_affine(x, moving)):
            stack += moving
        else:
            found.append(x)
    return found


def linear_model(
    terms: list[Term],
    effects: Effects | None,
    theta: list[Variable],
    point: Mapping[Variable, Array],
) -> Linear | None:
    """For independent terms. None if the model is not of this kind, or would gain nothing."""
    rows, width = sum(term.data.size for term in terms), effects.layout.width if effects else 0
    if any(distributions.family(t.rv) != "Normal" or t.censoring or t.gaps for t in terms):
        return None
    if effects is None and rows < _FEWEST_ROWS:
        return None
    if effects and not (effects.are_normal and not effects.layout.border and width <= _WIDEST):
        return None
    vector = [effects.vector] if effects else []
    moments = [x for term in terms for x in distributions.arguments(term.rv)]
    moments = [effects.within(x) for x in moments] if effects else moments
    parts = _coefficients(moments, theta, vector)
    is_linear = all(is_affine(x, parts) and is_affine(x, vector) for x in moments)
    if not is_linear or sources(moments[1::2], vector):
        return None
    shapes = [np.shape(x) for x in evaluate(parts, point)]
    ends = np.cumsum([1, *map(np.prod, shapes)]).astype(int)
    if ends[-1] > max(rows / 4, 32) or rows * ends[-1] * (2 + width) > _MOST_NUMBERS:
        return None
    evaluator = Evaluator(moments, [*parts, *vector])

    def column(k: int, cell: int | None) -> Array:
        """The means and spreads that go with s[k] and one cell of the effects; s[0] is one."""
        s = np.split(_HUGE * (np.arange(ends[-1]) == k), ends)[1:]
        given = {x: part.reshape(shape) for x, part, shape in zip(parts, s, shapes, strict=False)}
        if effects:
            given[effects.vector] = _HUGE * (effects.layout.places % width == cell)
        values = evaluator({**point, **given})
        each = [np.broadcast_to(x, terms[i // 2].shape).ravel() for i, x in enumerate(values)]
        found = np.array([np.concatenate(each[::2]), np.concatenate(each[1::2])], dtype=float)
        found /= _HUGE ** ((k > 0) + (cell is not None))
        return np.where(np.abs(found) < _SWAMPED, 0.0, found)

    cells = [None, *range(width)]
    means, spreads = np.array(
        [[column(k, cell) for cell in cells] for k in range(ends[-1])]
    ).transpose(2, 3, 1, 0)
    scales = np.flatnonzero(spreads[:, 0].any(axis=0))
    if len(scales) != 1 or not np.isfinite(means).all():
        return None
    w = spreads[:, 0, scales[0]]
    if not ((w > 0) & (w < np.inf)).all():
        return None
    s = pt.concatenate([np.ones(1), *(pt.cast(x, "float64").ravel() for x in parts)])
    owners = effects.layout.owners[:rows] if effects else np.zeros(rows, dtype=int)
    found = Linear.of(translate(theta, s), means[:, 0], means[:, 1:], owners, w, int(scales[0]))
    return found and to_device(found)  # type: ignore[no-any-return]
