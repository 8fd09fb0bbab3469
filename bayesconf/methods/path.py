"""The constrained fits of one data set, along which its distribution is calibrated."""

from collections.abc import Sequence

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood.kernels import apply, values_at_points
from bayesconf.likelihood.problem import Problem
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Sample
from bayesconf.results.curve import NEGLIGIBLE, Curve

#: How close two distributions must be, in standard errors, for one to stand in for the other.
_INDISTINGUISHABLE = 2e-3


class Path:
    """The traced profile, measured by s: the total change in the signed root from its start.

    A calibration varies smoothly with s whatever the scale of the focus.
    """

    def __init__(self, profile: Profile) -> None:
        assert profile.anchors is not None
        self.profile, t = profile, profile.anchors[0]
        # With many nuisance parameters the calibrated curve can lie far from the estimate.
        reach, strides = np.ravel(profile.reach), 1.5 ** np.arange(1, 9) - 1
        ends = self.root(t[[0, -1]])
        further = [
            np.clip(t[end] + 2 * (t[end] - t[inner]) * strides, *reach)
            for end, inner in ((0, 1), (-1, -2))
            if 8 < abs(ends[end]) < 60 and profile.problem.frame.size > 4
        ]
        if profile.problem.model.moving_support:
            further.append(reach)
        self.curve = Curve.scan(
            self.root, profile.problem.focus.scale, np.concatenate([t, *further])
        )
        usable = np.abs(self.curve.scores) < 200
        self.t, self._roots = self.curve.nodes[usable], self.curve.scores[usable]
        self.s = np.concatenate([[0], np.cumsum(np.abs(np.diff(self._roots)))])
        self.turns_back = self.curve.turns_back_by > NEGLIGIBLE
        #: The values of t beyond which the distribution of the data no longer changes.
        self.edges = self._edge(0), self._edge(-1)

    @classmethod
    def of(cls, sample: Sample) -> "Path":
        return sample.shared("path", lambda: cls(sample.profile))

    def root(self, t: Array) -> Array:
        return self.profile.root(t, np.zeros(len(t), dtype=int))

    def fits(self, t: Array) -> Array:
        return self.profile.at(t, np.zeros(len(t), dtype=int)).z

    def measure(self, t: Array, root: Array) -> Array:
        """s at t, where the signed root is known."""
        left = np.maximum(np.searchsorted(self.t, t, side="right") - 1, 0)
        change = np.abs(root - self._roots[left])
        inside = np.minimum(self.s[left] + change, np.append(self.s[1:], np.inf)[left])
        return np.where(t < self.t[0], -change, inside)

    def locate(self, s: Array) -> Array:
        """About where s is reached, within the edges."""
        return np.clip(np.interp(s, self.s, self.t), *self.edges)

    @property
    def summit(self) -> float:
        """s at the estimate."""
        return float(self.s[np.abs(self._roots).argmin()])

    def _edge(self, end: int) -> float:
        t = self.t if end == 0 else self.t[::-1]
        roots = self._roots if end == 0 else self._roots[::-1]
        if len(t) < 3 or abs(roots[0] - roots[1]) > 1e-2:
            return float(t[0])
        problem, z = self.profile.problem, self.fits(t)
        model, rng = problem.model, np.random.default_rng(0)
        data = model.simulate(problem.frame.theta(z[0], np), 16, rng)
        points = np.broadcast_to(z, (16, *z.shape))
        heights = values_at_points(model.loglik, problem.frame, points, data, cost=model.cost)
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.sqrt(((heights - heights[:, :1]) ** 2).mean(axis=0))
        distance = np.log(np.clip(np.nan_to_num(distance, nan=1e6), 1e-12, 1e6))
        return float(np.interp(np.log(_INDISTINGUISHABLE), np.maximum.accumulate(distance), t))


def typical_paths(pilot: Sample) -> list[Path]:
    """The profiles of a few of the pilot's data sets."""

    def trace() -> list[Path]:
        paths = []
        for row in range(min(len(pilot), 4)):
            try:
                paths.append(Path(pilot.alone(row).profile))
            except NotApplicableError:
                continue
        return paths

    return pilot.shared("paths", trace)


def study_edges(paths: list[Path]) -> tuple[float, float]:
    """The innermost points that stand for each end of the focus's range, where any is near."""
    low = [path.edges[0] for path in paths if path.edges[0] > path.t[0]]
    high = [path.edges[1] for path in paths if path.edges[1] < path.t[-1]]
    return float(np.median(low)) if low else -np.inf, float(np.median(high)) if high else np.inf


def true_line(problem: Problem, truth: Sequence[Array], edges: tuple[float, float]) -> Array:
    """The true focus as one value of t, held within the edges."""
    psi = apply(problem.model.focus, tuple(x[None] for x in truth))
    return np.clip(problem.focus.scale.to_line(psi), *edges)
