"""The profile deviance, scaled so that it holds when the model does not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from scipy import sparse, stats
from scipy.special import ndtri_exp

from bayesconf._types import Array, Function, Tensor
from bayesconf.bridge.observations import Observations
from bayesconf.errors import InputError, NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import map_rows
from bayesconf.likelihood.frame import Frame
from bayesconf.likelihood.linalg import cholesky, dot, solve_cholesky
from bayesconf.likelihood.problem import list_names
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Asymptotic, Method, from_profile
from bayesconf.results.status import Status, is_answer

#: With fewer independent units than this, the factor k is too noisy to pass without a warning.
_FEW = 10
#: A factor below this is rounding error: the scores are all zero.
_VANISHING = 1e-7


@dataclass(frozen=True, eq=False)
class Sandwich(Method):
    """C(psi) = Phi(r / sqrt(k)), with k the sandwich variance of the focus over the model's.

    It is a first-order CD for the focus at the parameters that bring the model closest to the
    truth, whether or not the model holds. An estimate of the focus on a bound has no such
    factor: an analysis is refused, and a study leaves the replicate unscaled.

    Parameters
    ----------
    clusters
        A label for each observation, or ``{observed variable: labels}``. Observations with the
        same label may be dependent in any way.
    small_sample
        With G observations or clusters, multiply k by G / (G - 1), and refer the root to
        Student's t on G - 1 degrees of freedom.
    """

    clusters: Any = None
    small_sample: bool = False
    name: str = "sandwich"

    def __post_init__(self) -> None:
        if not isinstance(self.small_sample, bool | np.bool_):
            raise InputError(f"small_sample must be True or False; got {self.small_sample!r}.")

    def fit(self, sample: Sample) -> Fitted:
        observations = smooth_observations(sample, self.name)
        pieces = Partial(_flattened, observations.log_densities)
        return self.scaled(observations, pieces, observations.shapes, sample)

    def scaled(
        self, observations: Observations, pieces: Function, shapes: list[Any], sample: Sample
    ) -> Fitted:
        """The CD from a sample whose ``loglik`` is the sum of ``pieces(theta, data)``."""
        groups = _groups(observations, shapes, self.clusters)
        return _Scaled(self.name, pieces, groups, self.small_sample).fit(sample)


def smooth_observations(sample: Sample, name: str) -> Observations:
    model, who = sample.problem.model, f"The method {name!r}"
    found = Observations(model, who)
    if model.kink:
        raise NotApplicableError(
            f"{who} needs the curvature of the likelihood, but the density of {model.kink!r} "
            "has a corner. Use bayesconf.nonparametric.bootstrap on the estimate."
        )
    return found


@dataclass(frozen=True, eq=False)
class _Scaled(Asymptotic):
    name: str
    pieces: Function
    #: Sums the pieces within each independent unit.
    groups: sparse.csr_array
    small_sample: bool

    def _scores(self, profile: Profile, rows: Array) -> Array:
        """The gradient from each unit, with shape (units, rows, coordinates)."""
        problem = profile.problem
        each = profile.fit.z[rows], kernels.take(profile.data, rows)
        cost = problem.model.cost * problem.frame.size
        slopes = map_rows(_slopes, (self.pieces, problem.frame), each, cost).swapaxes(0, 1)
        return np.asarray(self.groups @ slopes.reshape(len(slopes), -1)).reshape(
            -1, *slopes.shape[1:]
        )

    def fit_profile(self, profile: Profile, sample: Sample) -> Fitted:
        problem, fit, count = profile.problem, profile.fit, self.groups.shape[0]
        regular = np.flatnonzero(is_answer(fit.status) & np.isfinite(profile.peak))
        if not sample.is_study and not len(regular):
            raise NotApplicableError(
                "The estimate of the focus is on a bound or infinite, where it has no sandwich "
                f"variance, which {self.name!r} needs. Use method='simulated'."
            )
        k, normal = np.ones(len(profile.rows)), problem.focus.gradient(fit.z)[1]
        # A nuisance parameter that has run to an edge leaves a direction without curvature.
        ridge = 1e-13 * (fit.status != Status.OK)[:, None, None] * np.eye(problem.frame.size)
        factors = cholesky(profile.curvature + ridge)
        toward = solve_cholesky(factors, normal)
        parts = 1 + len(regular) * self.groups.shape[1] * problem.frame.size // 2**23
        for rows in filter(len, np.array_split(regular, parts)):
            scores = self._scores(profile, rows)
            k[rows] = (dot(scores, toward[rows]) ** 2).sum(0) / dot(toward[rows], normal[rows])
        lost = is_answer(fit.status) & ~(k > _VANISHING)
        if lost.all():
            raise NotApplicableError(
                f"The method {self.name!r} estimates the variance of the focus from the scatter "
                f"between independent observations or clusters. There is none among these "
                f"{count:,}, since each has parameters of its own. Give replicates one by one "
                "rather than as totals, or use finer clusters."
            )
        k = np.where(lost, np.nan, k) * (count / (count - 1) if self.small_sample else 1)

        def score(psi: Array, rows: Array) -> Array:
            root = profile.root(problem.focus.scale.to_line(psi), rows) / np.sqrt(k[rows])
            if not self.small_sample:
                return np.asarray(root)
            return np.asarray(-np.sign(root) * ndtri_exp(stats.t.logsf(np.abs(root), count - 1)))

        warnings = []
        if not sample.is_study and count < _FEW and not self.small_sample:
            warnings.append(
                f"The sandwich variance rests on only {count} independent units, so intervals "
                "tend to be too short. Use small_sample=True."
            )
        if not sample.is_study and fit.status[0] == Status.OK:
            warnings += _unseen(scores[:, 0], factors[0], normal[0])
        words = (
            "The deviance is divided by k, the sandwich variance of the focus over its "
            f"model-based one, from {count:,} independent observations or clusters."
        )
        return from_profile(
            profile,
            score,
            status=np.where(lost, Status.UNDEFINED, fit.status),
            diagnostics={"derivation": words, "k": float(k[0]), "units": count},
            warnings=warnings,
        )


def _unseen(scores: Array, factor: Array, normal: Array) -> list[str]:
    """A warning if part of the focus rests on units that are fitted exactly."""
    whitened = np.linalg.solve(factor, scores.T)
    values, vectors = np.linalg.eigh(whitened @ whitened.T)
    shares = (np.linalg.solve(factor, normal) @ vectors) ** 2
    share = shares[values < _VANISHING].sum() / shares.sum()
    if share < 0.1:
        return []
    return [
        f"A share of {share:.2f} of the model's variance of the focus lies in directions in which "
        "no observation or cluster varies, as when a group has only one. The sandwich misses it."
    ]


def _flattened(function: Function, theta: Any, data: Any) -> Tensor:
    return jnp.concatenate([jnp.ravel(each) for each in function(theta, data)])


def _slopes(pieces: Function, frame: Frame, z: Tensor, data: Any) -> Tensor:
    return jax.jacfwd(lambda z: pieces(frame.theta(z), data))(z)


def _groups(observations: Observations, shapes: list[Any], clusters: Any) -> sparse.csr_array:
    """The matrix that sums pieces of these shapes, laid end to end, within each unit."""
    names = [term.name for term in observations.terms]
    if clusters is None:
        labels = _own_labels(observations)
    else:
        given = clusters if isinstance(clusters, Mapping) else dict.fromkeys(names, clusters)
        if set(given) != set(names):
            raise InputError(
                f"clusters must have labels for exactly the observed variables {list_names(names)}."
            )
        labels = [np.asarray(given[name], dtype=object) for name in names]
    flat = []
    for name, own, shape in zip(names, labels, shapes, strict=True):
        if own.shape != shape[: max(own.ndim, 1)]:
            raise InputError(
                f"clusters has shape {own.shape}, but the observations of {name!r} have shape "
                f"{shape}. Give one label for each, or {{name: labels}} for each observed variable."
            )
        flat.append(np.repeat(own.ravel(), int(np.prod(shape[own.ndim :]))))
    codes, distinct = pd.factorize(np.concatenate(flat))
    if (codes < 0).any():
        raise InputError(f"clusters has a missing label at position {codes.argmin()}. Fill it in.")
    if clusters is not None and len(distinct) < 2:
        raise InputError("clusters has only one label. A sandwich needs at least two clusters.")
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def _own_labels(observations: Observations) -> list[Array]:
    """Each observation is its own unit; variables whose rows have one named dim share theirs."""
    labels, offsets, count = [], {}, 0
    for position, (shape, axes) in enumerate(
        zip(observations.units, observations.model.observed_axes, strict=False)
    ):
        key, size = (axes[0][0], shape) if len(shape) == 1 else position, int(np.prod(shape))
        if key not in offsets:
            offsets[key], count = count, count + size
        labels.append(np.asarray(offsets[key] + np.arange(size)).reshape(shape))
    return labels
