"""Objective posteriors, confidence distributions and their coverage, from one PyMC model.

Names are imported on first use, so that the command line and saved results need not wait for
PyMC and JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesconf.errors import (
    BayesconfError,
    BayesconfWarning,
    ConvergenceError,
    ImproperPosteriorError,
    InputError,
    NotApplicableError,
    NotIdentifiedError,
    UndefinedError,
    UnsupportedModelError,
)

if TYPE_CHECKING:
    from bayesconf import methods, priors
    from bayesconf.api import compare, confidence, coverage, posterior, prior
    from bayesconf.results.comparison import Comparison
    from bayesconf.results.distribution import Distribution, Posterior
    from bayesconf.results.status import Status
    from bayesconf.results.study import Study

__version__ = "0.1.0"

__all__ = [
    "BayesconfError",
    "BayesconfWarning",
    "Comparison",
    "ConvergenceError",
    "Distribution",
    "ImproperPosteriorError",
    "InputError",
    "NotApplicableError",
    "NotIdentifiedError",
    "Posterior",
    "Status",
    "Study",
    "UndefinedError",
    "UnsupportedModelError",
    "compare",
    "confidence",
    "coverage",
    "methods",
    "posterior",
    "prior",
    "priors",
]

_HOMES = {
    **dict.fromkeys(("compare", "confidence", "coverage", "posterior", "prior"), "api"),
    **dict.fromkeys(("Distribution", "Posterior"), "results.distribution"),
    "Comparison": "results.comparison",
    "Status": "results.status",
    "Study": "results.study",
}


def __getattr__(name: str) -> Any:
    if name in ("methods", "priors"):
        return import_module(f"bayesconf.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesconf' has no attribute {name!r}")
    return getattr(import_module(f"bayesconf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
