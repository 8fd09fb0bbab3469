"""How a focus other than one continuous parameter takes its place in analyses and studies."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from bayesconf._types import Array, Data, Tensor
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood.fit import escape_path
from bayesconf.likelihood.newton import Optimum
from bayesconf.likelihood.problem import Problem, list_names
from bayesconf.likelihood.sample import Procedure, Sample
from bayesconf.likelihood.variant import Variant
from bayesconf.methods import Method
from bayesconf.priors import Prior
from bayesconf.results.distribution import Posterior
from bayesconf.results.scale import Scale
from bayesconf.results.status import Status


class Special(Variant, ABC):
    """A model whose focus has procedures of its own. Its ``data`` may be replaced in a copy."""

    #: What the focus is, for messages.
    kind: str
    #: Whether its sets have widths, and a null value can be tested.
    is_scalar = True
    #: Whether a study may draw its truths, or take its data from a generator.
    takes_any_source = False

    @abstractmethod
    def prepare(self, data: Data, truth: Sequence[Array] | None) -> Any:
        """What the procedures share: for one observed data set, or a pilot drawn at ``truth``."""

    @abstractmethod
    def analyse(self, procedure: Prior | Method, sample: Sample) -> Any:
        """One procedure's answer for the observed data."""

    @abstractmethod
    def adapt(self, procedure: Procedure) -> Procedure:
        """What stands for a method, or for a prior's `Bayes`, in a study."""

    @property
    def observed(self) -> Data:
        """The model's own data, as a batch of one."""
        return tuple(values[None] for values in self.data)

    def estimate(self) -> dict[str, Any]:
        """The maximum-likelihood estimate of every parameter, where `prepare` gives a `Problem`."""
        problem = self.prepare(self.observed, None)
        sample = Sample(problem, self.observed, np.zeros(1, dtype=int), is_study=False)
        return fitted_values(problem, self.fit(sample))

    def fit(self, sample: Sample) -> Optimum:
        """The full fit behind an analysis, under an ordinary `Problem`."""
        return sample.profile.fit

    def problem(self, pilot: Data | None = None, truth: Sequence[Array] | None = None) -> Problem:
        data = self.observed if pilot is None else pilot
        return cast(Problem, _Shell(self, self.prepare(data, truth)))

    def refusal(self, procedure: Procedure, *usable: str) -> NotApplicableError:
        return NotApplicableError(
            f"The method {procedure.name!r} does not apply to {self.kind}. Those that do are "
            f"{list_names(usable)}."
        )


@dataclass(frozen=True)
class _Shell:
    """As much of a `Problem` as a study asks about. It sees a focus on the whole line."""

    model: Special
    prepared: Any
    scale = Scale()

    @property
    def focus(self) -> "_Shell":
        return self

    complete = focus


def prepared(sample: Sample) -> Any:
    """What `Special.prepare` made for this sample."""
    return cast(_Shell, sample.problem).prepared


def ordinary(sample: Sample) -> Sample:
    """The same data sets under the ordinary `Problem` that was prepared for them."""

    def convert() -> Sample:
        found = sample.subset(sample.rows, prepared(sample))
        found.shows_progress = sample.shows_progress
        return found

    return sample.shared("ordinary", convert)


def first_element(theta: Any) -> Tensor:
    """A focus for an engine that needs one."""
    return theta[0].ravel()[0]


def fitted_values(problem: Problem, fit: Optimum) -> dict[str, Any]:
    """One fit, as the truth of a study."""
    if fit.status[0] == Status.INFINITE:
        raise InputError(
            "The maximum-likelihood estimate is infinite, so it cannot be the truth. Give "
            "truth={name: value}."
        )
    theta = problem.frame.theta(escape_path(fit, (1e4,))[0][0], np)
    return dict(problem.model.space.as_dict(theta))


def parameter_draws(found: Posterior, sample: Sample, count: int) -> tuple[Array, ...]:
    """Equally weighted draws of every parameter, in random order."""
    draws = found.to_datatree(count, 1, int(sample.seeds[0])).posterior
    return tuple(np.asarray(draws[name].values[0]) for name in sample.problem.model.space.names)
