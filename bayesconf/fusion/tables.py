"""Exact confidence distributions from counts and 2x2 tables.

No continuity correction is added: a zero cell gives an atom at zero or infinity, and a table
without events a curve that says nothing. By default the observed count is given half its weight
in each tail (mid-p); ``conservative=True`` gives it all, as Clopper and Pearson's and Fisher's
intervals do. Arrays, ``data``, ``name`` and ``focus`` work as in `from_estimate`.
"""

from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesconf._types import Array
from bayesconf.errors import InputError
from bayesconf.fusion.columns import SCALES, Columns
from bayesconf.fusion.laws import Tilted

MAX_TERMS = 50_000_000


def _tilted(
    scale: str,
    rising: list[Array],
    falling: list[Array],
    offset: Array | float,
    is_conservative: bool,
) -> Tilted:
    """The law of cells that move together, with weight exp(offset * move) / prod(cell!).

    One more in the count adds one to each ``rising`` cell and takes one from each ``falling``.
    """
    spread = np.sqrt(sum(1 / (cell + 0.5) for cell in rising + falling))
    centre = np.log(np.add(rising, 0.5)).sum(0) - np.log(np.add(falling, 0.5)).sum(0) - offset
    # Counts further from the observed one than this matter only past a score of 20.
    reach = np.ceil(300 + 45 / spread)
    down = np.minimum(np.min(rising, axis=0), reach)
    up = np.minimum(np.min(falling, axis=0), reach) if falling else reach
    # Widths are rounded up, so that tables made one at a time can be stacked.
    width = 2 ** int(np.ceil(np.log2((down + up).max() + 1)))
    if width * len(down) > MAX_TERMS:
        raise InputError(
            f"Exact sums over these counts need {width * len(down):,} terms, above the limit of "
            f"{MAX_TERMS:,}. With counts this large, from_estimate is as accurate."
        )
    move = np.arange(width) - down[:, None]
    held = np.minimum(move, up[:, None])
    weights = held * np.reshape(offset, (-1, 1))
    for sign, cells in ((1, rising), (-1, falling)):
        for cell in cells:
            weights = weights - gammaln(cell[:, None] + sign * held + 1)
    weights = np.where(move > held, -np.inf, weights - weights.max(axis=1, keepdims=True))
    return Tilted(SCALES[scale], centre, spread, weights, down.astype(int), is_conservative)


def _split(given: Columns, events: str, total: str) -> tuple[Array, Array]:
    count, size = given.whole(events), given.whole(total)
    given.require(events, count <= size, f"must not exceed {total}")
    return count, size - count


def from_count(
    count: Any,
    *,
    trials: Any = None,
    exposure: Any = None,
    conservative: bool = False,
    data: Any = None,
    name: Any = None,
    focus: str | None = None,
) -> Any:
    """The exact CD for a binomial probability, given ``trials``, or else for a Poisson rate.

    The rate is per unit of ``exposure``, which is 1 by default.
    """
    if trials is None:
        given = Columns(data, name, count=count, exposure=1 if exposure is None else exposure)
        offset = np.log(given.positive("exposure"))
        law = _tilted("log", [given.whole("count")], [], offset, conservative)
        return given.sources(law, focus or "rate")
    if exposure is not None:
        raise InputError("Give trials for a binomial count or exposure for a Poisson, not both.")
    given = Columns(data, name, count=count, trials=trials)
    hits, misses = _split(given, "count", "trials")
    return given.sources(_tilted("logit", [hits], [misses], 0.0, conservative), focus or "p")


def from_table(
    events1: Any,
    total1: Any,
    events0: Any,
    total0: Any,
    *,
    conservative: bool = False,
    data: Any = None,
    name: Any = None,
    focus: str = "odds ratio",
) -> Any:
    """The exact CD for the odds ratio of group 1 to group 0, given the margins of the table."""
    given = Columns(data, name, events1=events1, total1=total1, events0=events0, total0=total0)
    (a, b), (c, d) = _split(given, "events1", "total1"), _split(given, "events0", "total0")
    return given.sources(_tilted("log", [a, d], [b, c], 0.0, conservative), focus)


def from_rates(
    events1: Any,
    exposure1: Any,
    events0: Any,
    exposure0: Any,
    *,
    conservative: bool = False,
    data: Any = None,
    name: Any = None,
    focus: str = "rate ratio",
) -> Any:
    """The exact CD for the ratio of two Poisson rates, group 1 to group 0, given the total."""
    given = Columns(
        data, name, events1=events1, exposure1=exposure1, events0=events0, exposure0=exposure0
    )
    offset = np.log(given.positive("exposure1") / given.positive("exposure0"))
    law = _tilted("log", [given.whole("events1")], [given.whole("events0")], offset, conservative)
    return given.sources(law, focus)
