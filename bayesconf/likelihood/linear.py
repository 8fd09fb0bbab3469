"""Linear normal models, with or without grouped random effects, by their sufficient statistics.

With s(theta) a short vector, the data are y = M s + Z(s) v + s[k] w e, where v and e are standard
normal and Z is linear in s. A rotation splits each group's data into the few numbers that its
effects reach and the rest. Groups with one design then add up, and an evaluation costs the same
however many rows there are.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Data, Function, Tensor
from bayesconf.likelihood.blocks import inverse_root, times
from bayesconf.likelihood.indexing import sum_by, take
from bayesconf.likelihood.model import Expectation
from bayesconf.likelihood.sufficient import Sufficient

#: The number of designs is rounded up to one of these, so that new data need no compilation.
_DESIGNS = (1, 8, 32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Groups:
    """What the effects reach. A *class* is all the groups of one design, or else one group."""

    #: Each observation's group, and its row in an orthonormal basis of that group's Z.
    owners: Array
    basis: Array
    #: The fixed design in those bases, with shape (groups, width, columns).
    design: Array
    #: The QR factors of what is left of the fixed design.
    within: Array
    triangle: Array
    #: By class: the number of groups, and Z in the basis, with a last axis over s.
    counts: Array
    loadings: Array
    #: If groups are merged: their classes, and each class's sums of products of `design`.
    classes: Array | None
    products: Array | None

    @classmethod
    def of(cls, owners: Array, z: Array, fixed: Array) -> "Groups | None":
        """For ``z`` of shape (observations, width, s); None if no basis serves every s."""
        owners = np.unique(owners, return_inverse=True)[1]
        used = np.flatnonzero(z.any(axis=(0, 1)))
        own, sizes = z[..., used], np.abs(z[..., used]).max(axis=(0, 1))
        generic = own @ (np.random.default_rng(0).uniform(1, 2, len(used)) / sizes)
        basis, classes = _bases(owners, generic, own)
        first = np.unique(classes, return_index=True)[1]
        loadings, design = (_projected(basis, owners, x) for x in (own, fixed))
        if (np.abs(own - _restored(basis, owners, loadings)) > 1e-11 * sizes).any():
            return None
        within, triangle = np.linalg.qr(fixed - _restored(basis, owners, design))
        whole = np.zeros((*loadings.shape[:-1], z.shape[-1]))
        whole[..., used] = loadings
        count = next((size for size in _DESIGNS if size >= len(first)), len(classes))
        if count * fixed.shape[1] > len(classes):
            ones = np.ones(len(classes))
            return cls(owners, basis, design, within, triangle, ones, whole, None, None)
        members = classes == np.arange(count)[:, None]
        products = np.array([np.einsum("gik,gjl->ijkl", design[x], design[x]) for x in members])
        whole, counts = whole[np.resize(first, count)], members.sum(axis=1, dtype=float)
        return cls(owners, basis, design, within, triangle, counts, whole, classes, products)

    def statistics(self, residuals: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """What neither the effects nor the fixed design explain, and the rest in summary."""
        reached = sum_by(self.basis * residuals[:, None], self.owners, len(self.design))
        residuals -= (self.basis * take(reached, self.owners)).sum(-1)
        along = residuals @ self.within
        residuals -= along @ self.within.T
        if self.classes is None:
            return residuals, (along, reached)
        members = (self.classes == jnp.arange(len(self.counts))[:, None]).astype(float)
        squares = jnp.tensordot(members, reached[:, :, None] * reached[:, None], 1)
        weighted = members[:, :, None, None] * self.design
        return residuals, (along, squares, jnp.einsum("gi,cgjk->cijk", reached, weighted))

    def squares(self, gap: Tensor, statistics: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """The errors' sum of squares within groups, and their sums of products in each class.

        Without statistics, that is for data that lie exactly on a mean.
        """
        along, *reached = statistics or (0.0, 0.0, 0.0)
        within = jnp.square(along + gap @ self.triangle.T).sum()
        if self.products is None:
            errors = reached[0] + jnp.tensordot(gap, self.design, (0, 2))
            return within, errors[:, :, None] * errors[:, None]
        # Only the symmetric part matters.
        slopes = 2 * reached[1] + jnp.tensordot(gap, self.products, (0, 4))
        return within, reached[0] + (slopes * gap).sum(-1)

    def factors(self, s: Tensor) -> Tensor:
        return jnp.tensordot(s, self.loadings, (0, 3))

    def covariances(self, s: Tensor, variance: Tensor) -> Tensor:
        factors = self.factors(s)
        return times(factors, factors.mT) + variance * jnp.eye(factors.shape[-1])


def _bases(owners: Array, generic: Array, z: Array) -> tuple[Array, Array]:
    """Each observation's row in its group's basis, and a label for each group's design."""
    order, sizes = np.lexsort([*generic.T, owners]), np.bincount(owners)
    starts = sizes.cumsum() - sizes
    basis, classes = np.zeros_like(generic), np.zeros(len(sizes), dtype=int)
    for size in np.unique(sizes):
        groups = np.flatnonzero(sizes == size)
        rows = order[starts[groups, None] + np.arange(size)]
        designs = np.ascontiguousarray(z[rows].reshape(len(groups), -1))
        records = designs.view(f"V{designs[0].nbytes}").ravel()
        _, first, labels = np.unique(records, return_index=True, return_inverse=True)
        left, singular, right = np.linalg.svd(generic[rows[first]], full_matrices=False)
        basis[rows] = (left * (singular > 1e-14 * singular[:, :1])[:, None] @ right)[labels]
        classes[groups] = labels + classes.max() + 1
    return basis, classes - 1


def _projected(basis: Array, owners: Array, values: Array) -> Array:
    """Each group's rows of ``values``, in its basis."""
    order = np.argsort(owners, kind="stable")
    starts = np.flatnonzero(np.diff(owners[order], prepend=-1))
    return np.add.reduceat(np.einsum("ni,n...->ni...", basis[order], values[order]), starts)


def _restored(basis: Array, owners: Array, values: Array) -> Array:
    return np.asarray(np.einsum("ni,ni...->n...", basis, values[owners]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Linear:
    #: ``coefficients(theta)``, which is s.
    coefficients: Function
    #: 1 / w, and the log of its product over the normal constants.
    weights: Array
    constant: Array
    #: The QR factors of the weighted M.
    fixed: Array
    triangle: Array
    groups: Groups | None
    #: The k for which s[k] scales the errors.
    scale: int = field(metadata={"static": True})

    @classmethod
    def of(
        cls, coefficients: Function, m: Array, z: Array, owners: Array, w: Array, scale: int
    ) -> "Linear | None":
        """``owners`` gives each observation's group. Without effects, ``z`` has no width."""
        used = np.flatnonzero(m.any(axis=0) | (np.arange(m.shape[1]) == 0) & ~m.any())
        fixed, own = np.linalg.qr(m[:, used] / w[:, None])
        triangle, groups = np.zeros((len(own), m.shape[1])), None
        triangle[:, used] = own
        if z.any() and (groups := Groups.of(owners, z / w[:, None, None], fixed)) is None:
            return None
        constant = np.asarray(-np.log(np.sqrt(2 * np.pi) * w).sum())
        return cls(coefficients, 1 / w, constant, fixed, triangle, groups, scale)

    def statistics(self, data: Data) -> tuple[Tensor, ...]:
        """All but the first are of least-squares residuals, so a large mean costs no digits."""
        y = jnp.concatenate([values.ravel() for values in data]) * self.weights
        centre = y @ self.fixed
        residuals, more = y - centre @ self.fixed.T, ()
        if self.groups is not None:
            residuals, more = self.groups.statistics(residuals)  # type: ignore[assignment]
        return centre, jnp.square(residuals).sum(), *more

    @property
    def _unreached(self) -> Tensor:
        """How many dimensions of the data have the errors' variance alone."""
        groups = self.groups
        return len(self.weights) - (0 if groups is None else groups.design[..., 0].size)

    def _evaluate(self, s: Tensor, within: Tensor, products: Tensor | None) -> Tensor:
        scale = s[self.scale]
        total = -0.5 * within / scale**2 - self._unreached * jnp.log(scale)
        if self.groups is not None:
            root = inverse_root(self.groups.covariances(s, scale**2))
            volumes = jnp.log(jnp.diagonal(root, axis1=-2, axis2=-1)).sum(-1)
            total += (self.groups.counts * volumes).sum()
            total -= 0.5 * (times(root, products) * root).sum()
        return total

    def loglik(self, theta: Any, statistics: tuple[Tensor, ...]) -> Tensor:
        s = self.coefficients(theta)
        gap = statistics[0] - s @ self.triangle.T
        within, products = jnp.square(gap).sum(), None
        if self.groups is not None:
            within, products = self.groups.squares(gap, statistics[2:])
        value = self.constant + self._evaluate(s, statistics[1] + within, products)
        return jnp.where(s[self.scale] > 0, value, -jnp.inf)

    def cross(self, a: Any, b: Any) -> Tensor:
        true, s = self.coefficients(a), self.coefficients(b)
        gap, variance = (true - s) @ self.triangle.T, true[self.scale] ** 2
        within, products = jnp.square(gap).sum(), None
        if (groups := self.groups) is not None:
            within, products = groups.squares(gap, ())
            products += groups.counts[:, None, None] * groups.covariances(true, variance)
        return self._evaluate(s, within + self._unreached * variance, products)

    def diagonal(self, a: Any, b: Any, at: Any) -> Tensor:
        """To second order in a - b, which leaves the inverse covariances undifferentiated."""
        first, second, s = map(self.coefficients, (a, b, at))
        gap, scale = (first - second) @ self.triangle.T, s[self.scale]
        change = first[self.scale] - second[self.scale]
        within, total = jnp.square(gap).sum(), 0.0
        if (groups := self.groups) is not None:
            within, products = groups.squares(gap, ())
            root = inverse_root(groups.covariances(s, scale**2))
            precision = times(root.mT, root)
            half = times(groups.factors(first - second), groups.factors(s).mT)
            shift = times(precision, half + half.mT + 2 * scale * change * jnp.eye(half.shape[-1]))
            total = (
                precision * products + groups.counts[:, None, None] * shift * shift.mT / 2
            ).sum()
        return -0.5 * (total + (within + 2 * self._unreached * change**2) / scale**2)

    @property
    def cost(self) -> int:
        groups = self.groups
        if groups is None:
            return self.triangle.size // 8 + len(self.triangle)
        held = groups.design if groups.products is None else groups.products
        return (held.size + groups.loadings.size) // 4 + 8 * groups.loadings[..., 0].size

    def likelihood(self) -> Sufficient:
        return Sufficient(Partial(Linear.statistics, self), Partial(Linear.loglik, self), self.cost)

    def expectation(self) -> Expectation:
        cross, diagonal = Partial(Linear.cross, self), Partial(Linear.diagonal, self)
        return Expectation(cross, diagonal, 2 * self.cost, 2 * self.cost)
