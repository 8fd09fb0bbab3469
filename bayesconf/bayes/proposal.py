"""Importance-sampling proposals: a mixture of multivariate t distributions for each data set."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import betaincinv, gammaln, logsumexp, ndtr, ndtri, stdtrit
from scipy.stats import qmc

from bayesconf._types import Array
from bayesconf.likelihood.linalg import cholesky, diagonals, dot

#: Quantiles are tabulated in so many cells, between normal scores of this size.
_CELLS, _REACH = 8000, 6.5


@dataclass(frozen=True)
class Points:
    """Scrambled Sobol points carried to a standard multivariate t distribution."""

    #: With shape (sets, points, coordinates).
    values: Array
    #: A further uniform coordinate, which picks the mixture component.
    choice: Array

    def __getitem__(self, sets: Any) -> "Points":
        return Points(self.values[sets], self.choice[sets])


def degrees_of_freedom(size: int) -> float:
    """Tails heavy enough to be safe, at a loss of about 15% against a normal target."""
    return 3.0 + size


def log_student(distance: Array, size: int) -> Array:
    """The standard t density at a squared distance from its centre."""
    df = degrees_of_freedom(size)
    constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
    found = np.add(distance, df)
    np.log(found, out=found)
    found *= -(df + size) / 2
    found += float(constant + (df + size) / 2 * np.log(df))
    return np.asarray(found)


@lru_cache(maxsize=16)
def _quantile_tables(size: int) -> tuple[Array, Array]:
    """By normal score: asinh of the first coordinate, and the log of the others' relative size."""
    df, shares = degrees_of_freedom(size), ndtr(np.linspace(-_REACH, _REACH, _CELLS + 1))
    shapes = max(size - 1, 1) / 2, (df + 1) / 2
    odds = betaincinv(*shapes, shares) / betaincinv(*shapes[::-1], shares[::-1])
    return np.arcsinh(stdtrit(df, shares)), 0.5 * np.log(odds)


def _look_up(table: Array, scores: Array) -> Array:
    place = (scores + _REACH) * (_CELLS / (2 * _REACH))
    cell = place.astype(np.intp)
    return np.asarray(table[cell] + (place - cell) * np.diff(table)[cell])


def standard_points(sets: int, count: int, size: int, seed: int, start: int = 0) -> Points:
    """Independent randomisations of one Sobol set, each by a digital shift, from point ``start``.

    The first coordinate, along which the focus will lie, depends on one Sobol coordinate alone,
    and the length of the rest on one more. A tail probability then cuts the unit cube squarely,
    and the weights vary mainly along two of its axes, where the points are most even.
    """
    rng = np.random.default_rng(seed)
    sobol = qmc.Sobol(size + 2, bits=30, rng=rng).random(count)[start:]
    shifts = rng.integers(2**30, size=(sets, 1, size + 2), dtype=np.int32)
    uniform = (((sobol * 2**30).astype(np.int32) ^ shifts) + 0.5) / 2**30
    first, radius = _quantile_tables(size)
    lead = np.sinh(_look_up(first, ndtri(uniform[..., 0])))
    values = ndtri(uniform[..., 2:])
    length = np.exp(_look_up(radius, values[..., 0])) * np.sqrt(degrees_of_freedom(size) + lead**2)
    rest = values[..., 1:]
    rest *= (length / np.sqrt(dot(rest, rest) + 1e-300))[..., None]
    values[..., 0] = lead
    return Points(values, uniform[..., 1].copy())


def mirror_onto(toward: Array) -> Array:
    """m such that the reflection I - m m' takes the first axis onto the line along ``toward``."""
    toward = np.nan_to_num(toward, posinf=0, neginf=0)
    length = np.linalg.norm(toward, axis=-1, keepdims=True)
    mirror = toward / np.where(length > 0, length, 1)
    mirror[..., 0] += np.where(mirror[..., 0] < 0, -1, 1)
    return np.asarray(mirror * np.sqrt(2 / dot(mirror, mirror))[..., None])


@dataclass(frozen=True)
class Proposal:
    """Component k of row b has mean ``means[b, k]`` and scale matrix ``F F'``, F its factor."""

    weights: Array
    means: Array
    factors: Array

    @classmethod
    def of(cls, weights: Array, means: Array, scales: Array, normal: Array) -> "Proposal":
        """Factorise the scales so that the first standard coordinate moves along ``normal``."""
        size = means.shape[-1]
        flat = scales.reshape(-1, size, size)
        lower = cholesky(flat)
        broken = np.isnan(lower[:, -1, -1])
        lower[broken] = np.sqrt(np.abs(np.nan_to_num(diagonals(flat[broken]))) + 1e-12)[
            :, None, :
        ] * np.eye(size)
        lower = lower.reshape(scales.shape)
        mirror = mirror_onto(np.einsum("bkij,bi->bkj", lower, normal))
        factors = lower - (lower @ mirror[..., None]) * mirror[..., None, :]
        return cls(weights / weights.sum(axis=1, keepdims=True), means, factors)

    def __getitem__(self, index: Any) -> "Proposal":
        return Proposal(self.weights[index], self.means[index], self.factors[index])

    @property
    def components(self) -> int:
        return int(self.weights.shape[1])

    def _log_kernel(self, distance: Array, k: int) -> Array:
        with np.errstate(divide="ignore"):
            height = np.log(self.weights[:, k]) - np.linalg.slogdet(self.factors[:, k])[1]
        return np.asarray(height[:, None] + log_student(distance, self.means.shape[-1]))

    def log_parts(self, z: Array) -> Array:
        """The weighted log density of each component, with shape (components, rows, points)."""
        parts = []
        for k in range(self.components):
            standard = (z - self.means[:, k, None]) @ np.linalg.inv(self.factors[:, k]).mT
            parts.append(self._log_kernel(dot(standard, standard), k))
        return np.stack(parts)

    def draw(self, points: Points) -> tuple[Array, Array]:
        """Points with shape (rows, points, coordinates), and their log density."""
        z = self.means[:, :1] + points.values @ self.factors[:, 0].mT
        if self.components == 1:
            return z, self._log_kernel(dot(points.values, points.values), 0)
        edges = np.cumsum(self.weights, axis=1)
        for k in range(1, self.components):
            moved = self.means[:, k, None] + points.values @ self.factors[:, k].mT
            z = np.where((points.choice >= edges[:, k - 1, None])[..., None], moved, z)
        return z, logsumexp(self.log_parts(z), axis=0)

    def joined(self, other: "Proposal", share: float) -> "Proposal":
        """The mixture that gives ``share`` of the mass to another proposal."""
        return Proposal(
            np.concatenate([(1 - share) * self.weights, share * other.weights], axis=1),
            np.concatenate([self.means, other.means], axis=1),
            np.concatenate([self.factors, other.factors], axis=1),
        )

    def defended(self) -> "Proposal":
        """With a tenth of the mass in a much wider copy, so that no tail goes unvisited."""
        mean = np.einsum("bk,bki->bi", self.weights, self.means)
        offsets = self.means - mean[:, None]
        scales = self.factors @ self.factors.mT + offsets[..., None] * offsets[..., None, :]
        size = mean.shape[-1]
        wide = cholesky(np.einsum("bk,bkij->bij", self.weights, scales)) * (1 + 3 / np.sqrt(size))
        return self.joined(Proposal(np.ones((len(mean), 1)), mean[:, None], wide[:, None]), 0.08)


def refit(old: Proposal, z: Array, weights: Array, components: int, normal: Array) -> Proposal:
    """Fit a mixture to weighted points by EM, splitting components until there are enough."""
    proposal = old
    while True:
        if proposal.components < components:
            proposal = _split(proposal, normal)
        for _ in range(1 if proposal.components == 1 else 5):
            proposal = _em_step(proposal, z, weights, normal)
        if proposal.components >= components:
            return proposal


def _em_step(old: Proposal, z: Array, weights: Array, normal: Array) -> Proposal:
    size = z.shape[-1]
    shares = np.ones((1, *weights.shape))
    if old.components > 1:
        parts = old.log_parts(z)
        shares = np.exp(parts - logsumexp(parts, axis=0))
    masses, means, scales = [], [], []
    for k, share in enumerate(shares):
        own = weights * share + 1e-300
        mass = own.sum(axis=1)
        own /= mass[:, None]
        mean = (own[:, None, :] @ z)[:, 0]
        offsets = z - mean[:, None]
        scatter = (offsets * own[..., None]).mT @ offsets
        # Few effective points say little about a covariance, so the old one counts as some too.
        trust = (1 / (1 + (2 + size / 2) * dot(own, own)))[:, None, None]
        previous = old.factors[:, k] @ old.factors[:, k].mT
        masses.append(mass + 0.05 / old.components)
        means.append(mean)
        scales.append(trust * scatter + (1 - trust) * previous)
    return Proposal.of(np.stack(masses, 1), np.stack(means, 1), np.stack(scales, 1), normal)


def _split(old: Proposal, normal: Array) -> Proposal:
    """Halve every component along its longest axis."""
    scales = old.factors @ old.factors.mT
    values, vectors = np.linalg.eigh(scales)
    shift = 0.6 * vectors[..., -1] * np.sqrt(values[..., -1:])
    scales = scales - shift[..., None] * shift[..., None, :]
    means = np.concatenate([old.means - shift, old.means + shift], axis=1)
    return Proposal.of(np.tile(old.weights, 2), means, np.tile(scales, (1, 2, 1, 1)), normal)
