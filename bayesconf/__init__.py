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
    StorageError,
    UndefinedError,
    UnsupportedModelError,
    WorkerLostError,
)

if TYPE_CHECKING:
    from bayesconf import fusion, methods, nonparametric, priors
    from bayesconf.api.analysis import compare, confidence, posterior
    from bayesconf.api.coverage import coverage
    from bayesconf.api.recipes import change_test, predict
    from bayesconf.api.research import implied_prior, information, prior
    from bayesconf.bridge.future import NewObservation
    from bayesconf.fusion import from_estimate, from_interval, fuse
    from bayesconf.nonparametric import quantile_curve
    from bayesconf.report.document import write_report
    from bayesconf.results.comparison import Comparison
    from bayesconf.results.distribution import Distribution, Posterior
    from bayesconf.results.region import Region
    from bayesconf.results.status import Status
    from bayesconf.results.storage import load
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
    "NewObservation",
    "NotApplicableError",
    "NotIdentifiedError",
    "Posterior",
    "Region",
    "Status",
    "StorageError",
    "Study",
    "UndefinedError",
    "UnsupportedModelError",
    "WorkerLostError",
    "change_test",
    "compare",
    "confidence",
    "coverage",
    "from_estimate",
    "from_interval",
    "fuse",
    "fusion",
    "implied_prior",
    "information",
    "load",
    "methods",
    "nonparametric",
    "posterior",
    "predict",
    "prior",
    "priors",
    "quantile_curve",
    "write_report",
]

_HOMES = {
    **dict.fromkeys(("compare", "confidence", "posterior"), "api.analysis"),
    **dict.fromkeys(("implied_prior", "information", "prior"), "api.research"),
    "coverage": "api.coverage",
    **dict.fromkeys(("change_test", "predict"), "api.recipes"),
    "NewObservation": "bridge.future",
    "Region": "results.region",
    **dict.fromkeys(("Distribution", "Posterior"), "results.distribution"),
    **dict.fromkeys(("from_estimate", "from_interval", "fuse"), "fusion"),
    "quantile_curve": "nonparametric",
    "load": "results.storage",
    "write_report": "report.document",
    "Comparison": "results.comparison",
    "Status": "results.status",
    "Study": "results.study",
}


def __getattr__(name: str) -> Any:
    if name in ("fusion", "methods", "nonparametric", "priors"):
        return import_module(f"bayesconf.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesconf' has no attribute {name!r}")
    return getattr(import_module(f"bayesconf.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
