"""Find where a prior grows without limit inside the parameter space, as |mu|^(1-m) does at zero."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from bayesconf._types import Array, Tensor
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.linalg import dot
from bayesconf.priors.base import Density


@dataclass(frozen=True)
class Pole:
    """Near it the density is q^(-order / 2), with q = (z - centre)' metric (z - centre)."""

    centre: Array
    #: Zero for coordinates with bounds; its largest eigenvalue is one.
    metric: Array
    order: float

    @property
    def rank(self) -> int:
        return int((np.linalg.eigvalsh(self.metric) > 1e-10).sum())

    def log_density(self, z: Array) -> Array:
        offsets = z - self.centre
        return np.asarray(-self.order / 2 * np.log(dot(offsets @ self.metric, offsets)))

    def blunted(self, density: Density) -> Density:
        """The density with the pole flattened out and its tails unchanged."""
        blunting = Partial(_blunting, self.centre, self.metric, self.order)
        return density.plus(blunting, self.metric.size)


def _blunting(centre: Tensor, metric: Tensor, order: Tensor, z: Tensor) -> Tensor:
    q = (z - centre) @ metric @ (z - centre)
    return -order / 2 * jnp.log1p(10 * (1 + order) / q)


def find_pole(density: Density) -> Pole | None:
    """Look at the apex of the focus, and where the focus's or a vector's coordinates are zero."""
    problem, frame = density.problem, density.problem.frame
    space, linear = frame.space, ~frame.space.is_curved
    if not linear.any():
        return None
    origin = np.zeros(frame.size)
    candidates: list[tuple[Array, Array]] = []
    subsets = [space.owners == k for k in range(min(len(space.parameters), 12))] + [linear]
    try:
        subsets.insert(0, problem.focus.involved)
        candidates += filter(None, [problem.focus.apex(origin)])
    except NotApplicableError:
        pass
    for subset in {(each & linear).tobytes(): each & linear for each in subsets}.values():
        if subset.any():
            rows = frame.basis[subset]
            centre = np.linalg.lstsq(rows, -frame.origin[subset])[0]
            candidates.append((centre, rows.T @ rows / np.linalg.norm(rows, 2) ** 2))
    aside = np.where(frame.is_curved, 0.0, np.random.default_rng(0).uniform(0.5, 1, frame.size))
    found = []
    for centre, metric in candidates:
        # Along the pole itself, keep clear of any other.
        radial = np.linalg.pinv(metric, 1e-10, hermitian=True) @ metric @ aside
        distances = (1 + np.abs(centre).max()) * np.array([1e-3, 1e-4, 1e-5])
        with np.errstate(invalid="ignore"):
            orders = np.diff(
                density(centre + aside - radial + np.outer(distances, radial))
            ) / np.log(10)
            if orders[1] > 0.2 and np.ptp(orders) < 0.02 * orders[1]:
                found.append(Pole(centre, metric, float(orders[1])))
    # A subset that only contains the pole has the same order and a higher rank.
    return min(found, key=lambda pole: (-round(pole.order, 1), pole.rank), default=None)
