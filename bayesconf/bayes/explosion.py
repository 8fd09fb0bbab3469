"""Look for posterior mass at which a series explodes.

There the information grows so fast that a prior made from it can outweigh the likelihood. An
autoregression's Jeffreys posterior has a second mode near 1 / rho, however long the series.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayesconf._types import Array
from bayesconf.likelihood.newton import Optimum
from bayesconf.priors.base import Density
from bayesconf.results.status import Status

#: Distances along each axis, in standard errors.
_LADDER = np.geomspace(2, 200, 24)
#: A rise in the log prior that is worth following, and one that only overflow can end.
_STEEP, _OVERFLOWING = 5.0, 100.0
#: The tail is like Cauchy's, so this mass in the last tenth of the range puts 0.001 beyond it.
_NEAR_CUT = 1e-4
#: Draws nearer than this, in standard errors, are in the main mode.
_FAR = 6.0
CUT_OFF = (
    "This prior grows without limit where the series is explosive, and cannot be computed there. "
    "The posterior is restricted to the rest. Bound the coefficients to stable values."
)


@dataclass(frozen=True)
class Explosion:
    #: Points in z from which to look for further modes.
    starts: Array
    #: Whether the posterior is restricted to where the prior can be computed.
    is_cut_off: bool


def find_explosion(
    prior: Density, loglik: Callable[[Array], Array], climb: Callable[[Array], Optimum]
) -> Explosion | None:
    """For one data set, with its log-likelihood and a search for its posterior's modes."""
    model, frame = prior.problem.model, prior.problem.frame
    if not model.is_recursive or prior.is_proper:
        return None
    owners = frame.space.owners[frame.axes]
    axes = np.eye(frame.size)[[not model.is_scale(int(owner)) for owner in owners]]
    if not len(axes):
        return None
    centre = np.zeros((1, frame.size))
    ladders = np.concatenate([axes, -axes])[:, None] * _LADDER[:, None]
    rises = prior(ladders) - prior(centre)
    falls = loglik(centre) - loglik(ladders.reshape(-1, frame.size)).reshape(rises.shape)
    # The other parameters would move to shorten the fall.
    with np.errstate(invalid="ignore"):
        promise = np.where(rises > _STEEP, rises / np.maximum(falls, 1), 0.0)
    rows = np.flatnonzero(promise.max(axis=1) > 0.1)
    starts = ladders[rows, promise[rows].argmax(axis=1)]
    found = climb(np.concatenate([centre, _varied(starts)]))
    is_new = (found.status == Status.OK) & (np.abs(found.z - found.z[0]).max(axis=1) > 1)
    # With one lag only overflow stops the prior, which is harmless if the modes come well before.
    is_beyond = is_new.any() and np.nanmax(rises) > _OVERFLOWING
    is_beyond = is_beyond and (prior(found.z[is_new]) - prior(centre)).max() < 2 * _OVERFLOWING
    # A prior that has already faded ends for another reason, such as rounding at a bound.
    is_alive = np.pad(rises[:, :-1], ((0, 0), (1, 0))) > -_STEEP
    is_cut_off = (np.isnan(rises) & is_alive & np.isfinite(falls)).any() and not is_beyond
    # Other data sets may have a second mode where this one has none.
    if is_new.any():
        starts = found.z[is_new][np.unique(found.z[is_new].round(), axis=0, return_index=True)[1]]
    return Explosion(_varied(starts), bool(is_cut_off)) if len(starts) or is_cut_off else None


def reaches_cut(prior: Density, z: Array, weights: Array) -> bool:
    """Whether weighted draws come so near to where the prior ends that mass must lie beyond."""
    if not prior.problem.model.is_recursive or prior.is_proper:
        return False
    far = np.flatnonzero(np.abs(z).max(axis=1) > _FAR)
    masses = np.cumsum(weights[far]) / weights.sum()
    if not len(far) or masses[-1] < _NEAR_CUT:
        return False
    some = far[np.searchsorted(masses, masses[-1] * (np.arange(1024) + 0.5) / 1024)]
    return bool(masses[-1] * np.isnan(prior(1.1 * z[some])).mean() > _NEAR_CUT)


def _varied(starts: Array) -> Array:
    """Nearer and farther too, since a search can stride across the valley to the main mode."""
    return np.concatenate([factor * starts for factor in (0.45, 0.7, 1.0, 1.5)])
