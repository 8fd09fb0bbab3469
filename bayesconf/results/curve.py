"""The normal score of one distribution, scanned so that every crossing can be bracketed."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.interpolate import PchipInterpolator
from scipy.special import ndtr

from bayesconf._types import Array
from bayesconf.errors import ConvergenceError
from bayesconf.results.roots import solve_between
from bayesconf.results.scale import Scale

#: A score beyond which the remaining probability is below rounding error.
FAR = 8.3
#: Scores are held within this range, so that they can be interpolated.
_LARGEST = 1e4
#: A curve that turns back by less than this much probability still counts as a CDF.
NEGLIGIBLE = 5e-4
#: The error in the score that a table may have.
TABLE_TOLERANCE = 4e-6


class Curve:
    """z(t) = Phi^-1(C), where t is the focus mapped to the real line by ``scale``.

    Between neighbouring nodes z is monotone. ``function`` may return NaN where it fails.
    """

    def __init__(
        self, function: Callable[[Array], Array], scale: Scale, nodes: Array, scores: Array
    ) -> None:
        self._function, self.scale, self.nodes, self.scores = function, scale, nodes, scores

    @classmethod
    def scan(cls, function: Callable[[Array], Array], scale: Scale, nodes: Array) -> "Curve":
        """Evaluate at the given nodes, and add more where the score moves fast or turns."""
        t = np.unique(nodes[np.isfinite(nodes)])
        z = np.clip(function(t), -_LARGEST, _LARGEST)
        t, z = _known_stretch(t, z, scale)
        for _ in range(25):
            rise = np.diff(z)
            matters = (np.minimum(abs(z[:-1]), abs(z[1:])) < FAR) | (z[:-1] * z[1:] < 0)
            turn = np.concatenate([[False], rise[:-1] * rise[1:] < 0, [False]])
            sharp = np.concatenate([[False], abs(rise[:-1]) + abs(rise[1:]) > 1e-4, [False]])
            turn &= sharp & (abs(z) < 6)
            split = matters & (abs(rise) > 0.75) | turn[:-1] | turn[1:]
            split &= np.diff(t) > 1e-11 * (abs(t[1:]) + abs(t[:-1]))
            if not split.any() or len(t) > 2000:
                break
            middle = (t[:-1] + t[1:])[split] / 2
            t, z = _known_stretch(*_insert(t, z, middle, function(middle)), scale)
        return cls(function, scale, t, z)

    @classmethod
    def from_table(cls, scale: Scale, nodes: Array, scores: Array) -> "Curve":
        """Interpolate monotonically between nodes, and continue in a straight line beyond."""
        inside = PchipInterpolator(nodes, scores)
        slopes = np.maximum(np.diff(scores)[[0, -1]] / np.diff(nodes)[[0, -1]], 0)

        def function(t: Array) -> Array:
            held = np.clip(t, nodes[0], nodes[-1])
            return np.asarray(inside(held) + (t - held) * np.where(t < held, *slopes))

        return cls(function, scale, nodes, scores)

    @cached_property
    def has_limits(self) -> tuple[bool, bool]:
        """Whether the score has levelled off at the first, and at the last, node."""
        z = self.scores
        low, high = (abs(z[a] - z[b]) < 2e-3 and abs(z[a]) < FAR for a, b in ((0, 1), (-1, -2)))
        return bool(low), bool(high)

    @cached_property
    def turns_back_by(self) -> float:
        """The largest fall in C from one point to a later one."""
        p = ndtr(self.scores)
        return float((np.maximum.accumulate(p) - p).max())

    def __call__(self, t: Array) -> Array:
        """The score at any t, infinite ones included."""
        (low, high), z = self.has_limits, np.full(t.shape, np.nan)
        before, after = t < self.nodes[0], t > self.nodes[-1]
        z[t == -np.inf], z[t == np.inf] = -np.inf, np.inf
        z[before & low], z[after & high] = self.scores[0], self.scores[-1]
        wanted = np.isnan(z) & ~np.isnan(t)
        if wanted.any():
            z[wanted] = self._function(t[wanted])
        # Far out a fit may fail; the last known score then understates how far out it is.
        nearest = np.interp(t, self.nodes, self.scores)
        failed = np.isnan(z) & ~np.isnan(t)
        if (failed & (abs(nearest) < 6)).any():
            raise _failure(self.scale, t[failed & (abs(nearest) < 6)][0])
        return np.where(failed, nearest, z)

    @cached_property
    def _centre(self) -> int:
        return int(np.abs(self.scores).argmin())

    def monotone(self, t: Array) -> Array:
        """The score, held at its extreme wherever it turns back towards zero."""
        z, k = self(t), self._centre
        if self.turns_back_by == 0:
            return z
        right = np.maximum.accumulate(self.scores[k:])
        left = np.minimum.accumulate(self.scores[k::-1])
        behind = np.searchsorted(self.nodes, t, side="right") - 1
        outer = np.minimum(z, left[np.clip(k - behind - 1, 0, k)])
        inner = np.maximum(z, right[np.clip(behind - k, 0, len(right) - 1)])
        return np.where(behind < k, outer, inner)

    def _extended(self, target: Array) -> tuple[Array, Array]:
        """The nodes, continued outwards until they span the target scores or level off."""
        t, z = self.nodes, self.scores
        finite = target[np.isfinite(target)]
        for side, end in ((-1, 0), (1, -1)):
            needed = (side * finite).max(initial=-np.inf)
            for _ in range(0 if self.has_limits[end] else 60):
                if side * z[end] >= needed or abs(z[end]) >= FAR:
                    break
                further = np.array([t[end] + 2 * (t[end] - t[end - side])])
                t, z = _insert(t, z, further, self(further))
        return t, z

    def _solve(self, target: Array, low: Array, high: Array) -> Array:
        rows = np.zeros(len(target), dtype=int)
        roots = solve_between(lambda t, _: self(t), rows, target, low, high, tolerance=1e-10)
        if np.isnan(roots).any():
            raise _failure(self.scale, low[np.isnan(roots)][0])
        return roots

    def inverse(self, target: Array) -> Array:
        """Where the monotone score reaches each target, or an infinity if it never does."""
        t, z = self._extended(target)
        k = int(np.abs(z).argmin())
        envelope = np.concatenate(
            [np.minimum.accumulate(z[k::-1])[::-1], np.maximum.accumulate(z[k:])[1:]]
        )
        right = np.searchsorted(envelope, target)
        result = np.where(right == 0, -np.inf, np.inf)
        result[target == envelope[0]] = t[0] if not self.has_limits[0] else -np.inf
        # A limit that is only approached, though rounding reaches it, lies at infinity.
        approached = self.has_limits[1] & (np.abs(target - envelope[-1]) < 1e-12) & (right > 0)
        inside = (right > 0) & (right < len(t)) & ~approached
        result[inside] = self._solve(target[inside], t[right[inside] - 1], t[right[inside]])
        return np.where(np.isnan(target), np.nan, result)

    @cached_property
    def _stretches(self) -> dict[float, list[tuple[float, float]]]:
        """The answers of `within` so far: tables, findings and plots ask for the same few."""
        return {}

    def within(self, *bounds: float) -> list[list[tuple[float, float]]]:
        """For each bound, the stretches of t on which the size of the score is at most that."""
        if new := [bound for bound in dict.fromkeys(bounds) if bound not in self._stretches]:
            targets = np.outer(new, [-1, 1]).ravel()
            t, z = self._extended(targets)
            outside = targets[:, None] * z > targets[:, None] ** 2
            owner, left = np.nonzero(outside[:, :-1] != outside[:, 1:])
            crossings = self._solve(targets[owner], t[left], t[left + 1])
            for place, bound in enumerate(new):
                ends = [-np.inf] * bool(abs(z[0]) <= bound) + sorted(crossings[owner // 2 == place])
                ends += [np.inf] * (len(ends) % 2)
                # An atom heavier than the level leaves only the point that carries it.
                atom = (-np.inf, -np.inf) if z[0] > bound else (np.inf, np.inf)
                self._stretches[bound] = list(zip(ends[::2], ends[1::2], strict=True)) or [atom]
        return [self._stretches[bound] for bound in bounds]

    def slope(self, t: Array) -> Array:
        """dz/dt, by central differences on the scale of the nodes."""
        gaps = np.diff(self.nodes)
        step = 2e-3 * np.interp(t, self.nodes[:-1] + gaps / 2, gaps)
        both = self.monotone(np.concatenate([t - step, t + step]))
        with np.errstate(invalid="ignore"):
            return np.maximum(np.nan_to_num((both[len(t) :] - both[: len(t)]) / (2 * step)), 0)

    @cached_property
    def table(self) -> "Curve":
        """A copy that needs no model, with a score within `TABLE_TOLERANCE` where it matters."""
        t, z = self.nodes, self.scores
        # Errors in the slopes at a gap's ends cancel at its middle, so each is checked at its
        # thirds. A new node changes its neighbours' slopes, so every check is repeated each round.
        thirds, exact = np.empty((len(t) - 1, 2)), np.empty((len(t) - 1, 2))
        is_new = np.ones(len(t) - 1, dtype=bool)
        while is_new.any() and len(t) < 6000:
            gaps = np.diff(t)[:, None]
            thirds[is_new] = (t[:-1, None] + gaps * [1 / 3, 2 / 3])[is_new]
            exact[is_new] = np.clip(self(thirds[is_new].ravel()), -_LARGEST, _LARGEST).reshape(
                -1, 2
            )
            error = np.abs(PchipInterpolator(t, z)(thirds) - exact)
            allowed = TABLE_TOLERANCE * np.where(abs(exact) < 4, 1, 25 * exact**2)
            is_poor = ((error > allowed) & (gaps > 1e-9 * abs(thirds) + 1e-300)).any(axis=1)
            t, z = _insert(t, z, thirds[is_poor].ravel(), exact[is_poor].ravel())
            thirds, exact, is_new = (
                np.repeat(x, 1 + 2 * is_poor, 0) for x in (thirds, exact, is_poor)
            )
        table = Curve.from_table(self.scale, t, z)
        table.has_limits = self.has_limits
        table.table = table
        return table


def spread_nodes(scale: Scale, centre: float, spread: float) -> Array:
    """Nodes a third of a spread apart at the centre, and ever wider apart out to the reach."""
    low, high = scale.reach(centre, spread)
    spread = spread if scale.is_linear else min(spread, 1.0)
    first, last = np.arcsinh((np.array([low, high]) - centre) / spread)
    return np.asarray(centre + spread * np.sinh(np.linspace(first, last, int(3 * (last - first)))))


def _insert(t: Array, z: Array, more: Array, scores: Array) -> tuple[Array, Array]:
    merged, first = np.unique(np.concatenate([t, more]), return_index=True)
    return merged, np.concatenate([z, np.clip(scores, -_LARGEST, _LARGEST)])[first]


def _known_stretch(t: Array, z: Array, scale: Scale) -> tuple[Array, Array]:
    """Drop failed nodes, provided that they lie outside the rest or far out in a tail."""
    known = ~np.isnan(z)
    if known.sum() < 2:
        raise _failure(scale, t[len(t) // 2])
    gaps = ~known & (t > t[known][0]) & (t < t[known][-1])
    gaps &= np.abs(np.interp(t, t[known], z[known])) < 5
    if gaps.any():
        raise _failure(scale, t[gaps][0])
    return t[known], z[known]


def _failure(scale: Scale, t: float) -> ConvergenceError:
    return ConvergenceError(
        f"The distribution could not be computed with the focus at {scale.from_line(t):.6g}: no "
        "fit converged there. The likelihood or the focus may not be smooth at that point."
    )
