"""Prediction that takes the estimates for the truth."""

from dataclasses import dataclass

from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Method


@dataclass(frozen=True)
class PlugIn(Method):
    """The distribution of a new observation at the maximum-likelihood estimate.

    It ignores the error of that estimate, so its intervals are too short in small samples.
    """

    name: str = "plugin"

    def fit(self, sample: Sample) -> Fitted:
        raise NotApplicableError(
            f"The method {self.name!r} is for predicting a new observation; see bayesconf.predict."
        )
