"""Confidence distributions from a sample alone.

Only `OnEach`, the method for a coverage study, needs JAX. It is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesconf.nonparametric.empirical import empirical_likelihood
from bayesconf.nonparametric.quantiles import quantile_curve
from bayesconf.nonparametric.resampling import bootstrap

if TYPE_CHECKING:
    from bayesconf.nonparametric.procedure import OnEach

__all__ = ["OnEach", "bootstrap", "empirical_likelihood", "quantile_curve"]


def __getattr__(name: str) -> Any:
    if name != "OnEach":
        raise AttributeError(f"module 'bayesconf.nonparametric' has no attribute {name!r}")
    return import_module("bayesconf.nonparametric.procedure").OnEach
