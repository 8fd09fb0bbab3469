"""The calls that look at priors and information, rather than at the focus."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bayesconf.api.resolve import as_prior, observed_sample, read_model
from bayesconf.bridge.model import GraphModel, context_model
from bayesconf.errors import InputError
from bayesconf.foci.base import Special
from bayesconf.likelihood.model import Model
from bayesconf.likelihood.problem import Problem
from bayesconf.priors import Prior
from bayesconf.priors.view import DerivedPrior, FocusPrior, fisher_information, implied
from bayesconf.results.distribution import Distribution


def _problem(model: Any, focus: Any, *options: Any) -> Problem:
    """Unlike an analysis, these calls can do without a focus."""
    read = (
        GraphModel(context_model(model), None, *options)
        if focus is None
        else _ordinary(model, focus, *options)
    )
    return Problem.from_data(read)


def _ordinary(model: Any, focus: Any, *options: Any) -> Model:
    if isinstance(read := read_model(model, focus, *options), Special):
        raise InputError(f"This prior needs one continuous focus, not {read.kind}.")
    return read


def prior(
    name: str | Prior,
    focus: Any = None,
    *,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> DerivedPrior:
    """A prior derived from the model. The other arguments are those of `confidence`."""
    chosen = as_prior(name)
    problem = _problem(model, focus, random, potentials, censoring)
    return DerivedPrior(chosen.name, chosen.density(problem))


def information(
    point: Mapping[str, Any] | None = None,
    *,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
) -> pd.DataFrame:
    """The expected Fisher information of all the data, on the declared scales.

    ``point`` is ``{name: value}``, by default the maximum-likelihood estimate. The last element of
    a simplex or zero-sum vector is left out. The other arguments are those of `confidence`.
    """
    return fisher_information(_problem(model, None, random, potentials, censoring), point)


def implied_prior(
    distribution: Distribution,
    *,
    focus: Any = None,
    model: Any = None,
    random: Sequence[str] | None = None,
    potentials: Mapping[str, str] | None = None,
    censoring: Any = None,
) -> FocusPrior:
    """The prior on the focus that turns its profile likelihood into the given distribution.

    It can depend on the data. A distribution with an atom, or without a CDF, has none, and raises
    `UndefinedError`. ``focus`` is needed only if it was an expression without a name.
    """
    if not isinstance(distribution, Distribution):
        raise InputError(f"Give a distribution, as from confidence(); got {distribution!r}.")
    focus = distribution.focus if focus is None else focus
    read = _ordinary(model, focus, random, potentials, censoring)
    return implied(distribution, observed_sample(read, 0).profile)
