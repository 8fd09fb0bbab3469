"""A quadratic in place of a costly log prior, tilted to and checked against each replicate."""

from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.target import Target
from bayesconf.bayes.weights import effective_size, normalise
from bayesconf.likelihood.linalg import dot
from bayesconf.priors import Density
from bayesconf.priors.poles import Pole

#: The spread allowed in the error of the log prior. No probability then moves by half of it.
_TOLERANCE = 0.015
#: An error below which the prior is that quadratic, and one point will show if it stays so.
_EXACT = 1e-6
_LEAST_COST, _MOST_CURVED = 100, 30


@dataclass(frozen=True)
class StandIn:
    prior: Density
    #: Any pole is kept as it is, and the quadratic is for the rest.
    pole: Pole | None
    curvature: Array
    slope: Array
    level: float
    #: Whether each replicate corrects the slope for itself, and not only the level.
    is_tilted: bool
    #: How many of a replicate's points are checked against the prior itself.
    checks: int

    @classmethod
    def of(cls, target: Target, z: Array, log_ratio: Array) -> "StandIn | None":
        """From the clouds of a pilot; None unless it pays, and serves most of them."""
        prior, pole, size = target.prior, target.pole, target.size
        if prior.cost < _LEAST_COST:
            return None
        exact, points = prior(z), z.reshape(-1, size)
        if not (is_known := np.isfinite(exact))[normalise(log_ratio) > 1e-10].all():
            return None
        roots = np.sqrt(normalise(np.where(is_known, exact + log_ratio, -np.inf)).ravel())
        values = np.where(is_known, exact - (pole.log_density(z) if pole else 0.0), 0.0).ravel()
        curvature = np.zeros((size, size))
        i, j = np.triu_indices(size if size <= _MOST_CURVED else 0)
        design = np.column_stack([points[:, i] * points[:, j], points, np.ones(len(points))])
        fit = np.linalg.lstsq(design * roots[:, None], values * roots)[0]
        curvature[i, j] = fit[: len(i)]
        error = np.average((design @ fit - values) ** 2, weights=roots**2) ** 0.5
        is_tilted = bool(error > _TOLERANCE / 4)
        checks = 2 * size + 22 if is_tilted else 8 if error > _EXACT else 1
        found = cls(prior, pole, curvature, fit[len(i) : -1], fit[-1], is_tilted, checks)
        return found if found.weigh(z, log_ratio)[1].mean() < 0.5 else None

    def weigh(self, z: Array, log_ratio: Array) -> tuple[Array, Array]:
        """As `Target.weigh`, and for which rows the exact prior at a few points disagrees."""
        free = z.shape[-1] if self.is_tilted else 0
        few, guess = slice(self.checks), z @ self.slope + self.level
        guess += dot(z @ self.curvature, z) if self.curvature.any() else 0.0
        guess += self.pole.log_density(z) if self.pole else 0.0
        if self.checks == 1:
            with np.errstate(invalid="ignore"):
                return log_ratio + guess, ~(
                    np.abs(self.prior(z[:, 0]) - guess[:, 0]) < 100 * _EXACT
                )
        centre, weights = z[:, :1, :free], normalise(0.7 * (log_ratio + guess)[:, few])
        design = np.concatenate([z[:, few, :free] - centre, np.ones_like(z[:, few, :1])], axis=-1)
        with np.errstate(invalid="ignore", divide="ignore"):
            errors = (self.prior(z[:, few]) - guess[:, few])[..., None]
            weighted = design.mT * weights[:, None]
            fit = np.linalg.solve(weighted @ design + 1e-12 * np.eye(free + 1), weighted @ errors)
            spread = np.sqrt(dot(weights, (errors - design @ fit)[..., 0] ** 2))
            spare = 1 - (free + 1) / effective_size(weights)
            tilt = z[..., :free] @ fit[:, :-1] + (fit[:, -1:] - centre @ fit[:, :-1])
            return log_ratio + guess + tilt[..., 0], ~(spread < _TOLERANCE * spare) | (spare < 0.3)
