"""The information in a censored observation from a location-scale family, or its exponential.

It depends on the parameters only through the standardised limit, so it is tabulated once.
"""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytensor.tensor as pt
from jax.tree_util import Partial
from pytensor.graph.basic import Variable
from scipy import stats
from scipy.integrate import cumulative_simpson

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge import distributions
from bayesconf.bridge.families import standard_form
from bayesconf.bridge.graphs import evaluate, sources
from bayesconf.bridge.terms import Term
from bayesconf.bridge.translate import translate

_POINTS = 8192


@cache
def _table(name: str) -> tuple[Array, Array]:
    """The range of limits, and along it the information as log A, B and log C.

    For changes m and s in the location and scale, it is A (m + B s)^2 + C s^2.
    """
    law = getattr(stats, name)
    x = np.linspace(law.ppf(1e-40), law.isf(1e-16), _POINTS)
    slope = (law.logpdf(x - 1e-5) - law.logpdf(x + 1e-5)) / 2e-5
    seen, hazard = np.stack([slope, x * slope - 1]), np.exp(law.logpdf(x) - law.logsf(x))
    unseen = np.stack([hazard, x * hazard])
    total = cumulative_simpson(law.pdf(x) * seen[:, None] * seen, x=x, initial=0)
    total += law.sf(x) * unseen[:, None] * unseen
    kept = x > law.ppf(1e-25)
    first, mixed, second = total[0, 0, kept], total[0, 1, kept], total[1, 1, kept]
    values = np.column_stack([np.log(first), mixed / first, np.log(second - mixed**2 / first)])
    return x[kept][[0, -1]], values


def _form(table: tuple[Tensor, Tensor], limit: Tensor, shift: Tensor, stretch: Tensor) -> Tensor:
    (low, high), values = table
    place = (jnp.clip(limit, -1e6, high) - low) / (high - low) * (len(values) - 1)
    left = jnp.clip(place.astype(int), 0, len(values) - 2)
    log_a, b, log_c = (
        column[left] + (place - left) * (column[left + 1] - column[left]) for column in values.T
    )
    return jnp.exp(log_a) * jnp.square(shift + b * stretch) + jnp.exp(log_c) * jnp.square(stretch)


def _diagonal(
    parts: Function, tables: dict[int, Any], count: Tensor, a: Any, b: Any, at: Any
) -> Tensor:
    (centre_a, scale_a, *_), (centre_b, scale_b, *_) = parts(a), parts(b)
    _, scale, *limits = parts(at)
    shift, stretch = (centre_a - centre_b) / scale, (scale_a - scale_b) / scale
    each: Tensor = sum(
        _form(tables[side], side * limits[side > 0], side * shift, stretch) for side in tables
    )
    if len(tables) == 2:
        each -= _form(tables[1], jnp.asarray(np.inf), shift, stretch)
    return -0.5 * count * each.mean()


def censored_diagonal(term: Term) -> Function | None:
    """``diagonal(a, b, at)`` for fixed limits or type II censoring; None for another family."""
    if (form := standard_form(term.rv)) is None:
        return None
    law, mirror, centre, scale = form.law, form.mirror, form.centre, form.scale
    ends = distributions.arguments(term.rv)[1:]
    sides = [side for side, end in zip((-1, 1), ends, strict=True) if _can_bind(end, term)]
    lines = [pt.log(pt.maximum(end, 0.0)) if form.is_log else end for end in ends]
    limits = [(line - centre) / scale for line in lines]
    if (design := term.censoring) is not None:
        assert design.failures is not None
        if sides or not all(centre.type.broadcastable + scale.type.broadcastable):
            return None
        # A unit is seen if it comes before the r-th failure among the others.
        shares, left = (np.arange(256) + 0.5) / 256, term.data.size - design.failures
        shares = stats.beta(design.failures, left).ppf(shares) if left else np.ones(1)
        standard = getattr(stats, law if design.side > 0 else mirror).ppf(shares)
        limits, sides = [pt.as_tensor(design.side * standard)] * 2, [design.side]
    tables = {side: _table(law if side > 0 else mirror) for side in sides or [1]}
    parts = translate(term.theta, [centre, scale, *limits])
    return Partial(_diagonal, parts, tables, np.array(float(term.data.size)))


def _can_bind(end: Variable, term: Term) -> bool:
    return bool(sources([end], term.theta) or np.isfinite(evaluate([end])[0]).any())
