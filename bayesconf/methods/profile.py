"""The profile-likelihood confidence distribution."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood import profile as likelihood
from bayesconf.likelihood.ends import ends
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Asymptotic, from_profile


@dataclass(frozen=True)
class Profile(Asymptotic):
    """C(psi) = Phi(r), where r is the signed root of the profile deviance.

    Each tail has an error of order n^(-1/2). The curve does not depend on the parameterisation,
    and shows asymmetry, infinite limits and several modes.
    """

    name: str = "profile"

    def fit_profile(self, profile: likelihood.Profile, sample: Sample) -> Fitted:
        def score(psi: Array, rows: Array) -> Array:
            return profile.root(profile.problem.focus.scale.to_line(psi), rows)

        def shortcut(scores: Array, rows: Array) -> Array:
            t = ends(profile, scores.ravel(), np.repeat(rows, scores.shape[1]))
            return np.reshape(profile.problem.focus.scale.from_line(t), scores.shape)

        return from_profile(profile, score, shortcut=shortcut)
