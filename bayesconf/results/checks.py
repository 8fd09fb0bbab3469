"""Checks on arguments that several public calls share."""

import numbers
from typing import Any

import numpy as np

from bayesconf.errors import InputError


def check_level(level: Any, name: str = "level") -> float:
    if isinstance(level, bool) or not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, such as 0.95; got {level!r}.")
    return float(level)


def check_count(count: Any, name: str, least: int = 1) -> int:
    is_number = isinstance(count, numbers.Real) and not isinstance(count, bool)
    if not (is_number and float(count).is_integer() and int(count) >= least):
        raise InputError(f"{name} must be a whole number, at least {least}; got {count!r}.")
    return int(count)


def as_seed(random_seed: Any) -> int:
    """One integer from any form of seed that PyMC accepts; None draws fresh entropy."""
    if isinstance(random_seed, numbers.Integral) and 0 <= int(random_seed) < 2**63:
        return int(random_seed)
    try:
        return int(np.random.default_rng(random_seed).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(
            "random_seed must be a non-negative integer, a NumPy Generator or None; "
            f"got {random_seed!r}."
        ) from None
