"""A proposal for posteriors whose prior has a pole.

A power of a distance is a mixture over tau of normal densities with spread tau. Against a normal
approximation to the likelihood, each tau gives a shrunken normal, and the mixture of these follows
the posterior all the way into the pole.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bayesconf._types import Array
from bayesconf.bayes.proposal import Points, log_student, mirror_onto
from bayesconf.bayes.weights import normalise
from bayesconf.priors.poles import Pole


@dataclass(frozen=True)
class Shrinkage:
    """With z = origin + basis @ x, each component is a t distribution with a diagonal scale."""

    origin: Array
    basis: Array
    #: With shapes (rows, components), and (rows, components, coordinates) for the other two.
    weights: Array
    means: Array
    variances: Array
    #: The reflection that turns the first standard coordinate along the focus.
    mirror: Array

    @classmethod
    def of(cls, pole: Pole, mean: Array, precision: Array, normal: Array) -> "Shrinkage":
        """For likelihoods that are about normal with these means and precisions.

        ``normal`` is the gradient of the focus at each mean.
        """
        rank, spare = pole.rank, pole.rank - pole.order
        whitening = np.linalg.inv(np.linalg.cholesky(precision))
        lengths, rotation = np.linalg.eigh(whitening @ pole.metric @ whitening.mT)
        lengths[:, : lengths.shape[1] - rank] = 0.0
        basis = whitening.mT @ rotation
        estimate = np.linalg.solve(basis, (mean - pole.centre)[..., None])[..., 0]
        # Neighbouring components must overlap, and in many dimensions each is a thin shell.
        spacing = min(1.6 / np.sqrt(rank), 0.9)
        depth = 5 + min(9 / spare, 25)
        widest = 9 * (lengths * (1 + estimate**2)).max(axis=1, keepdims=True)
        squares = widest * np.exp(-2 * np.arange(0, depth, spacing))
        variances = 1 / (1 + lengths[:, None] / squares[..., None])
        logs = 0.5 * (np.log(variances) + variances * estimate[:, None] ** 2).sum(-1)
        logs -= pole.order / 2 * np.log(squares)
        logs[:, 0] -= np.log(-np.expm1(-pole.order * spacing))
        weights = 0.97 * normalise(logs) + 0.03 * normalise(0.3 * logs)
        origin = np.broadcast_to(pole.centre, mean.shape)
        spread = np.sqrt(np.einsum("bk,bki->bi", weights, variances))
        mirror = mirror_onto(spread * np.einsum("bij,bi->bj", basis, normal))
        return cls(origin, basis, weights, variances * estimate[:, None], variances, mirror)

    def __getitem__(self, rows: Any) -> "Shrinkage":
        return Shrinkage(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def components(self) -> int:
        return int(self.weights.shape[1])

    def defended(self) -> "Shrinkage":
        """With some mass in a wider copy of each third component."""
        wide = self.variances[:, ::3] * (1 + 3 / np.sqrt(self.basis.shape[1])) ** 2
        return Shrinkage(
            self.origin,
            self.basis,
            np.concatenate(
                [0.92 * self.weights, 0.08 * normalise(np.log(self.weights[:, ::3] + 1e-300))], 1
            ),
            np.concatenate([self.means, self.means[:, ::3]], axis=1),
            np.concatenate([self.variances, wide], axis=1),
            self.mirror,
        )

    def draw(self, points: Points) -> tuple[Array, Array]:
        """Points with shape (rows, points, coordinates), and their log density."""
        step = max(2**16 // (self.components * points.choice.shape[1]), 1)
        parts = [slice(start, start + step) for start in range(0, len(self.weights), step)]
        z, log_density = zip(*(self[part]._draw(points[part]) for part in parts), strict=True)
        return np.concatenate(z), np.concatenate(log_density)

    def _draw(self, points: Points) -> tuple[Array, Array]:
        size, each = self.basis.shape[1], np.arange(len(self.weights))[:, None]
        edges = np.cumsum(self.weights, axis=1)[:, :-1]
        chosen = (points.choice[:, None] > edges[..., None]).sum(1) + each * self.components
        x = points.values - points.values @ self.mirror[..., None] @ self.mirror[:, None]
        x *= np.sqrt(self.variances).reshape(-1, size).take(chosen, axis=0)
        x += self.means.reshape(-1, size).take(chosen, axis=0)
        scaled = self.means / self.variances
        # This table is the main cost: its points are innermost, and its steps short and in place.
        parts = 1 / self.variances @ np.square(x).mT
        parts -= 2 * scaled @ x.mT
        parts += (scaled * self.means).sum(-1, keepdims=True)
        parts = log_student(parts.astype(np.float32), size)
        with np.errstate(divide="ignore"):
            heights = np.log(self.weights) - 0.5 * np.log(self.variances).sum(-1)
        parts += heights[..., None].astype(np.float32)
        top = parts.max(axis=1)
        parts -= top[:, None]
        total = top + np.log(np.exp(parts, out=parts).sum(axis=1))
        z = self.origin[:, None] + x @ self.basis.mT
        return z, total - np.linalg.slogdet(self.basis)[1][:, None]
