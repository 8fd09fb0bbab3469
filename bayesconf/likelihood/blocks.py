"""Random effects laid out as small independent blocks plus a border that ties them together.

Effects of separate groups have no border. Crossed and deeply nested ones put the factor with few
levels there. Either way the cost is linear in the number of blocks.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesconf._types import Array, Tensor
from bayesconf.likelihood.indexing import sum_by, take

#: The values of the blocks, with shape (blocks, width), and those of the border.
Point = tuple[Tensor, Tensor]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Layout:
    #: For each effect, its place among the blocks' cells followed by the border's.
    places: Array
    #: Which cells of the blocks hold no effect.
    padding: Array
    #: For each term of the joint density, its block; one past the last if it has none.
    owners: Array
    border: int = field(metadata={"static": True})
    is_in_order: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, pattern: sparse.csr_array, variables: Array) -> "Layout":
        """From which terms (rows) involve which effects, and the variable that each is part of."""
        sizes, uses = np.bincount(variables), pattern.sum(axis=0)
        by_size = np.argsort(np.argsort(sizes, kind="stable"))[variables]
        borders = [by_size < count for count in range(len(sizes))]
        borders += [uses > least for least in np.unique(np.quantile(uses, [0.5, 0.8, 0.95, 0.99]))]
        options = []
        for border in borders:
            kept = pattern[:, np.flatnonzero(~border)].astype(float)
            labels = connected_components(kept.T @ kept, directed=False)[1]
            options.append((np.bincount(labels).max() + 1.5 * border.sum(), border, labels, kept))
        _, border, labels, kept = min(options, key=lambda option: option[0])
        counts, order = np.bincount(labels), np.argsort(labels, kind="stable")
        within = np.empty_like(labels)
        within[order] = np.arange(len(labels)) - np.repeat(counts.cumsum() - counts, counts)
        places = np.empty(len(variables), dtype=int)
        places[~border] = labels * counts.max() + within
        places[border] = len(counts) * counts.max() + np.arange(border.sum())
        owners, entries = np.full(pattern.shape[0], len(counts)), kept.tocoo()
        owners[entries.row] = labels[entries.col]
        padding = np.arange(counts.max()) >= counts[:, None]
        is_in_order = not padding.any() and np.array_equal(places, np.arange(len(places)))
        return cls(places, padding, owners, int(border.sum()), is_in_order)

    @property
    def width(self) -> int:
        return int(self.padding.shape[1])

    @property
    def origin(self) -> Point:
        return jnp.zeros(self.padding.shape), jnp.zeros(self.border)

    @property
    def seeds(self) -> Point:
        """Directions that each move one cell of every block, or one effect of the border."""
        unit = np.eye(self.width + self.border)
        cells = np.broadcast_to(unit[:, None, : self.width], (len(unit), *self.padding.shape))
        return jnp.asarray(cells), jnp.asarray(unit[:, self.width :])

    def effects(self, point: Point) -> Tensor:
        cells = jnp.concatenate([point[0].ravel(), point[1]])
        return cells if self.is_in_order else take(cells, self.places)

    def by_block(self, values: Tensor, owners: Tensor) -> Tensor:
        """Sums over the first axis, with a last entry for whatever belongs to no block."""
        return sum_by(values, owners, len(self.padding) + 1)


def times(matrices: Tensor, others: Tensor) -> Tensor:
    """A batched matrix product, spelt out where the matrices are too small for a library call."""
    if matrices.shape[-1] > 4:
        return matrices @ others
    return (matrices[..., None] * others[..., None, :, :]).sum(-2)


def inverse_root(matrices: Tensor) -> Tensor:
    """The inverse of the lower Cholesky factor; NaN unless the matrix is positive definite."""
    size = matrices.shape[-1]
    unit = jnp.broadcast_to(jnp.eye(size), matrices.shape)
    if size > 4:
        return solve_triangular(jnp.linalg.cholesky(matrices), unit, lower=True)
    rest, rows = jnp.concatenate([matrices, unit], axis=-1), []
    for _ in range(size):
        rows.append(rest[..., 0, -size:] * jax.lax.rsqrt(rest[..., 0, :1]))
        rest = rest[..., 1:, 1:] - rest[..., 1:, :1] / rest[..., :1, :1] * rest[..., :1, 1:]
    return jnp.stack(rows, axis=-2) if rows else matrices


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Root:
    """R with R'R the inverse of a precision matrix that has the shape of a layout."""

    blocks: Tensor
    #: Each block's root times its precision with the border.
    ties: Tensor
    border: Tensor

    @classmethod
    def of(cls, blocks: Tensor, ties: Tensor, border: Tensor) -> "Root":
        root = inverse_root(blocks)
        ties = times(root, ties)
        return cls(root, ties, inverse_root(border - jnp.einsum("gqr,gqs->rs", ties, ties)))

    @property
    def log_volumes(self) -> tuple[Tensor, Tensor]:
        """The log determinant of R, for each block and for the border."""
        own = jnp.diagonal(self.blocks, axis1=-2, axis2=-1)
        return jnp.log(own).sum(-1), jnp.log(jnp.diagonal(self.border)).sum()

    def solve(self, vector: Point) -> Point:
        own = times(self.blocks, vector[0][..., None])
        shared = self.border.T @ (self.border @ (vector[1] - (self.ties * own).sum((0, 1))))
        return times(self.blocks.mT, own - (self.ties * shared).sum(-1)[..., None])[..., 0], shared
