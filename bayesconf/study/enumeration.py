"""List the data sets that carry nearly all the probability of a discrete model."""

from collections.abc import Callable, Iterator

import numpy as np

from bayesconf._types import Array, Data
from bayesconf.errors import InputError

#: The most data sets that are fitted in one scenario.
MAX_OUTCOMES = 200_000
#: The search stops once no more than this probability is left out.
LEFT_OUT = 1e-9
#: With more than this left out, the answer would not deserve to be called exact.
MOST_LEFT_OUT = 1e-4
_MAX_NUMBERS = 16_000_000


def flatten(data: Data) -> Array:
    """Each data set as one row."""
    rows = [x.reshape(len(x), -1) for x in data]
    return rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)


def _unflatten(rows: Array, like: Data) -> Data:
    """The inverse of `flatten`, given any batch of the right shapes."""
    edges = np.cumsum([x[0].size for x in like])[:-1]
    parts = zip(np.split(rows, edges, axis=1), like, strict=True)
    return tuple(part.reshape(-1, *x.shape[1:]) for part, x in parts)


def hashed(rows: Array, seed: int = 0) -> Array:
    """63 bits for each row of counts: a random linear form, scrambled as in SplitMix64."""
    keys = np.random.default_rng(seed).integers(2**64, size=rows.shape[1], dtype=np.uint64)
    mixed = np.einsum("ij,j->i", rows.astype(np.int64, copy=False).view(np.uint64), keys)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return np.asarray(mixed >> np.uint64(1), dtype=np.int64)


def _too_many(mass: float) -> InputError:
    return InputError(
        f"The sample space is too large for exact=True: the limit is {MAX_OUTCOMES:,} data sets, "
        f"and those found hold a probability of {mass:.4g}. Write the model for its totals (one "
        "Binomial for many Bernoulli trials), or use exact=False."
    )


def _moves(size: int) -> Iterator[Array]:
    """Steps of one in one count; then steps between two, for counts that keep their total."""
    unit = np.eye(size, dtype=np.int64)
    yield np.concatenate([unit, -unit])
    if size > 1:
        first, second = np.nonzero(1 - unit)
        yield np.concatenate([unit, -unit, unit[first] - unit[second]])


def _spread(
    rows: Array, mass: Array, moves: Array, probability: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Add the neighbours of the likeliest rows, until there are enough, too many or no more."""
    is_open = np.ones(len(rows), dtype=bool)
    while is_open.any() and 1 - mass.sum() > LEFT_OUT and len(rows) < 2 * MAX_OUTCOMES:
        chosen = np.flatnonzero(is_open & (mass >= 1e-3 * mass[is_open].max()))
        chosen = chosen[np.argsort(-mass[chosen])[: max(_MAX_NUMBERS // moves.size, 1)]]
        is_open[chosen] = False
        near = (rows[chosen, None] + moves).reshape(-1, rows.shape[1])
        keys, first = np.unique(hashed(near), return_index=True)
        near = near[first[~np.isin(keys, hashed(rows), assume_unique=True)]]
        more = probability(near)
        rows, mass = np.concatenate([rows, near[more > 0]]), np.append(mass, more[more > 0])
        is_open = np.append(is_open, np.ones(len(rows) - len(is_open), dtype=bool))
    return rows, mass


def enumerate_outcomes(draws: Data, log_probability: Callable[[Data], Array]) -> tuple[Data, Array]:
    """The data sets, most probable first, and their probabilities.

    The search spreads from the simulated ``draws`` to their neighbours, the likeliest first. It
    needs no list of supports, and the total probability shows what it has missed.
    """

    def probability(rows: Array) -> Array:
        return np.nan_to_num(np.exp(log_probability(_unflatten(rows, draws))))

    rows = np.unique(flatten(draws), axis=0)
    mass = probability(rows)
    # The mean of 1/p over draws estimates the number of outcomes; the median is safely below it.
    if np.median(probability(flatten(draws))) * MAX_OUTCOMES < 1 or rows.shape[1] > 200:
        raise _too_many(mass.sum())
    for moves in _moves(rows.shape[1]):
        rows, mass = _spread(rows, mass, moves, probability)
    if mass.sum() > 1 + 1e-6 or (len(rows) < 2 * MAX_OUTCOMES and mass.sum() < 1 - MOST_LEFT_OUT):
        raise InputError(
            f"The probabilities of the data sets add up to {mass.sum():.7g}, not 1, so the "
            "likelihood is approximate or lacks a constant. Use exact=False."
        )
    order = np.lexsort((*rows.T[::-1], -mass))[:MAX_OUTCOMES]
    order = order[: np.searchsorted(np.cumsum(mass[order]), 1 - LEFT_OUT) + 1]
    if mass[order].sum() < 1 - MOST_LEFT_OUT:
        raise _too_many(mass[order].sum())
    return _unflatten(rows[order], draws), mass[order]
