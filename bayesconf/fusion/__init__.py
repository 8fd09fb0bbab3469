"""Confidence distributions without a model, and their fusion.

Only `Fuse` and `RandomEffects`, the methods for a coverage study, need JAX. They are imported on
first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesconf.fusion.curves import from_cdf, from_draws, from_intervals
from bayesconf.fusion.recipes import Conflict, conflict, fuse, random_effects
from bayesconf.fusion.sources import Sources
from bayesconf.fusion.summaries import (
    from_correlation,
    from_estimate,
    from_interval,
    from_pvalue,
    from_variance,
)
from bayesconf.fusion.tables import from_count, from_rates, from_table
from bayesconf.results.fused import Fused

if TYPE_CHECKING:
    from bayesconf.fusion.procedure import Fuse, RandomEffects

__all__ = [
    "Conflict",
    "Fuse",
    "Fused",
    "RandomEffects",
    "Sources",
    "conflict",
    "from_cdf",
    "from_correlation",
    "from_count",
    "from_draws",
    "from_estimate",
    "from_interval",
    "from_intervals",
    "from_pvalue",
    "from_rates",
    "from_table",
    "from_variance",
    "fuse",
    "random_effects",
]


def __getattr__(name: str) -> Any:
    if name not in ("Fuse", "RandomEffects"):
        raise AttributeError(f"module 'bayesconf.fusion' has no attribute {name!r}")
    return getattr(import_module("bayesconf.fusion.procedure"), name)
