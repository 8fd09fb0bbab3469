"""Checks on arguments that several public calls share."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bayesconf._types import Array
from bayesconf.errors import InputError

T = TypeVar("T")


def check_level(level: Any, name: str = "level") -> float:
    if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def check_count(count: Any, name: str, least: int = 1) -> int:
    is_number = isinstance(count, Real) and not isinstance(count, bool)
    if not (is_number and float(count).is_integer() and int(count) >= least):
        raise InputError(f"{name} must be a whole number, at least {least}; got {count!r}.")
    return int(count)


def check_function(function: T, name: str) -> T:
    if not callable(function):
        raise InputError(f"{name} must be a function; got {function!r:.60}.")
    return function


def check_number(value: Any, name: str) -> float:
    if not (isinstance(value, Real) and abs(float(value)) < 1e300):
        raise InputError(f"{name} must be a finite number; got {value!r}.")
    return float(value)


def check_range(ends: Any, name: str, *, may_be_point: bool = False) -> tuple[float, float]:
    found = numbers(ends, name)
    if found.shape != (2,) or not (found[0] < found[1] or (may_be_point and np.ptp(found) == 0)):
        raise InputError(f"{name} must be (lower, upper), with lower < upper; got {ends!r}.")
    return float(found[0]), float(found[1])


def as_seed(random_seed: Any) -> int:
    """One integer from any form of seed that PyMC accepts; None draws fresh entropy."""
    if isinstance(random_seed, Integral) and 0 <= int(random_seed) < 2**63:
        return int(random_seed)
    try:
        return int(np.random.default_rng(random_seed).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(
            "random_seed must be a non-negative integer, a NumPy Generator or None; "
            f"got {random_seed!r}."
        ) from None


def choose(what: str, given: Any, known: Mapping[str, T]) -> T:
    """What an option's name stands for."""
    if not isinstance(given, str) or given not in known:
        raise InputError(f"{what} must be one of {', '.join(map(repr, known))}; got {given!r}.")
    return known[given]


def numbers(values: Any, what: str) -> Array:
    """A copy as floats, with NaN wherever NumPy or pandas marks a value as missing."""
    try:
        raw = np.ma.asanyarray(values)
        missing = np.ma.getmaskarray(raw) | pd.isna(raw.data)
        return np.where(missing, np.nan, raw.data).astype(float)
    except (TypeError, ValueError):
        hint = " To name a column, pass data=." if isinstance(values, str) else ""
        raise InputError(f"{what} must hold numbers; got {values!r:.60}.{hint}") from None


def finite_sample(values: Any, what: str, least: int) -> Array:
    """Observations along the first axis, none of them missing."""
    sample = np.atleast_1d(numbers(values, what))
    if bad := int((~np.isfinite(sample)).sum()):
        raise InputError(f"{what} has missing or infinite values ({bad} in all). Remove them.")
    if len(sample) < least:
        raise InputError(f"{what} has {len(sample)} values; at least {least} are needed.")
    return sample


def as_floats(values: Any, name: str) -> Array:
    """The points at which a result is read."""
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a number or an array of numbers; got {values!r}."
        ) from None


def as_probabilities(values: Any) -> Array:
    q = as_floats(values, "q")
    if len(outside := q[(q < 0) | (q > 1)]):
        raise InputError(f"Probabilities must lie between 0 and 1; got {outside[0]}.")
    return q
