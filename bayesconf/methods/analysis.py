"""Turn a method's fit to the observed data into a distribution."""

from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError, warn
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method
from bayesconf.results.curve import Curve, spread_nodes
from bayesconf.results.distribution import Distribution
from bayesconf.results.status import Status, is_answer


def analyse(method: Method, sample: Sample) -> Distribution:
    fitted = method.fit(sample)
    model, scale = sample.problem.model, sample.problem.focus.scale
    status = Status(Status.OK if fitted.status is None else fitted.status[0])
    if not is_answer(np.array(status)):
        raise NotApplicableError(
            f"The method {method.name!r} has no answer for these data: {status.name.lower()}."
        )

    def score(t: Array) -> Array:
        return np.asarray(fitted.score(scale.from_line(t), np.zeros(len(t), dtype=int)), float)

    nodes = fitted.nodes
    if nodes is None:
        centre, spread = fitted.guides(sample)
        nodes = spread_nodes(scale, centre[0], spread[0])
    curve = Curve.scan(score, scale, nodes)
    diagnostics = _likelihood_diagnostics(sample, fitted) | {"status": status.name.lower()}
    for message in diagnostics["warnings"]:
        warn(message)
    estimate = np.nan if fitted.estimate is None else float(fitted.estimate[0])
    return Distribution(
        curve,
        focus=model.focus_name,
        name=method.name,
        method=fitted.method or method.name,
        estimate=None if np.isnan(estimate) else estimate,
        mcse=fitted.mcse,
        diagnostics=diagnostics,
        no_cdf=fitted.no_cdf,
    )


def _likelihood_diagnostics(sample: Sample, fitted: Fitted) -> dict[str, Any]:
    problem, warnings = sample.problem, list(fitted.warnings)
    found: dict[str, Any] = {"notes": list(problem.model.notes)}
    if sample.has_profile:
        fit = sample.profile.fit
        found["loglik"] = float(fit.value[0])
        found["mle"] = problem.model.space.as_dict(problem.frame.theta(fit.z[0], np))
        found["modes"] = len(problem.geometry.modes)
        if problem.geometry.has_pole:
            warnings.append(
                "The likelihood is unbounded near some degenerate parameter values. This answer "
                "rests on its highest regular maximum."
            )
    return found | fitted.diagnostics | {"warnings": warnings}
