"""The call that runs a coverage study."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.api.resolve import (
    DEFAULT_METHODS,
    DEFAULT_PRIORS,
    as_procedures,
    observed_sample,
    read_model,
)
from bayesconf.bayes.replicates import Bayes
from bayesconf.bridge.model import GraphModel
from bayesconf.errors import InputError
from bayesconf.likelihood.fit import escape_path
from bayesconf.methods import Method
from bayesconf.priors import Prior
from bayesconf.results.checks import as_seed, check_count, check_level
from bayesconf.results.status import Status
from bayesconf.results.study import Study
from bayesconf.study.run import run_study

MAX_REPLICATES = 100_000_000


def coverage(
    focus: Any,
    *,
    truth: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    replicates: int = 2000,
    priors: Iterable[str | Prior] = DEFAULT_PRIORS,
    methods: Iterable[str | Method] = DEFAULT_METHODS,
    widths: bool | Sequence[float] = True,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Study:
    """Measure by simulation how often each procedure's intervals cover the true focus.

    Every procedure sees the same data sets. The other arguments are those of `compare`.

    Parameters
    ----------
    truth
        ``{name: value}`` on the declared scales, a list of those, or None for the
        maximum-likelihood estimate.
    replicates
        The number of data sets for each truth.
    widths
        Whether to find each replicate's 90% and 95% intervals, or a list of other levels.
        Coverage at any level can be read afterwards without them.
    """
    chosen_priors, chosen_methods = as_procedures(priors, methods)
    count = check_count(replicates, "replicates")
    if count > MAX_REPLICATES:
        raise InputError(f"replicates is {count:,}, above the limit of {MAX_REPLICATES:,}.")
    given = (0.9, 0.95) if widths is True else () if widths is False else np.ravel(widths)
    levels = sorted({check_level(level, "A level in widths") for level in given})
    seed = as_seed(random_seed)
    read = read_model(model, focus, random, potentials)
    procedures = [*(Bayes(p.name, p) for p in chosen_priors), *chosen_methods]
    return run_study(read, _truths(read, truth), procedures, count, levels, seed, progressbar)


def _truths(model: GraphModel, truth: Any) -> list[tuple[Array, ...]]:
    if truth is None:
        sample = observed_sample(model, 0)
        fit = sample.profile.fit
        if fit.status[0] == Status.INFINITE:
            raise InputError(
                "The maximum-likelihood estimate is infinite, so it cannot be the truth. Give "
                "truth={name: value}."
            )
        return [sample.problem.frame.theta(escape_path(fit, (1e4,))[0][0], np)]
    if not isinstance(truth, list | tuple):
        return [model.space.read(truth, "truth", model.spare_names)]
    if not truth:
        raise InputError("truth is an empty list. Give at least one {name: value}.")
    return [model.space.read(t, f"truth[{i}]", model.spare_names) for i, t in enumerate(truth)]
