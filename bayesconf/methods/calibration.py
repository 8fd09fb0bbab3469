"""Calibrate one data set's distribution by simulating at a few points of its profile."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.optimize import isotonic_regression
from scipy.special import ndtr, ndtri
from scipy.stats import norm

from bayesconf._types import Array
from bayesconf.errors import ConvergenceError
from bayesconf.methods.path import Path
from bayesconf.methods.resampling import Law

#: The scores out to which the curve is simulated; it is extrapolated beyond.
REACH = 3.2
_SCOUTS, _SPACING, _MOST_NODES = 256, 0.7, 48
#: About how many full simulations one curve takes.
TYPICAL_NODES = 9


@dataclass
class _Node:
    t: float
    s: float
    z: float
    error: float
    #: None if the neighbours' law served.
    law: Law | None


class Calibration:
    """The score as a function of the focus.

    Parameters
    ----------
    simulate
        ``simulate(t, count)``: the law of the statistic at the constrained fit.
    judge
        ``judge(t, law)``: the normal score of the observed statistic.
    """

    def __init__(
        self,
        path: Path,
        simulate: Callable[[float, int], Law],
        judge: Callable[[float, Law], float],
        draws: int,
    ) -> None:
        self._path, self._simulate, self._judge, self._draws = path, simulate, judge, draws
        self._nodes: list[_Node] = []
        self.simulated = self.failures = 0
        self._scouted: list[Law] = []
        s, z = self._scout()
        # One law then serves the whole curve, so it can afford to be sharper.
        if all(law.repeats(self._scouted[0]) for law in self._scouted[:8]):
            self._draws *= 4
        self._place(s, z)
        self._refine()
        self._s, self._z, self._errors = self._table()
        falls = np.maximum.accumulate(self._z - 3 * self._errors) - (self._z + 3 * self._errors)
        #: Whether the score falls anywhere by more than Monte Carlo error allows.
        self.turns_back = bool((falls > 0).any())
        self.mcse = float((self._errors * norm.pdf(self._z)).max())

    def smooth(self) -> None:
        """Make the score increase, and own up to any change beyond the Monte Carlo error."""
        z = isotonic_regression(self._z, weights=self._errors**-2.0).x
        self.mcse = max(self.mcse, float(np.abs(ndtr(z) - ndtr(self._z)).max()) / 3)
        self._z = z

    def __call__(self, t: Array) -> Array:
        path, s, z = self._path, self._s, self._z
        root = path.root(t)
        at = path.measure(t, root)
        held = np.clip(at, s[0], s[-1])
        found = PchipInterpolator(s, z)(held) if len(s) > 1 else np.full(len(t), z[0])
        for end, inner in ((0, min(2, len(s) - 1)), (-1, -min(3, len(s)))):
            is_edge = self._nodes[end].t == path.edges[end] and abs(z[end]) < REACH - 0.3
            if not is_edge and len(s) > 1:
                slope = (z[end] - z[inner]) / (s[end] - s[inner])
                slope = np.copysign(np.clip(abs(slope), 0.2, 3), z[end] * (1 if end else -1))
                with np.errstate(invalid="ignore"):
                    found = found + np.where(held == s[end], slope * (at - held), 0.0)
        return np.where(np.isinf(root), root, found)

    def _law(self, t: float, count: int) -> Law:
        law = self._simulate(t, count)
        self.simulated, self.failures = self.simulated + count, self.failures + law.failures
        if not law.is_usable:
            psi = self._path.profile.problem.focus.scale.from_line(t)
            raise ConvergenceError(
                f"The statistic could not be computed for {law.failures} of {count} data sets "
                f"simulated with the focus at {psi:.6g}. The likelihood may have no maximum for "
                "such data; bound the parameters, or use method='profile'."
            )
        return law

    def _measure(self, t: float) -> float:
        point = np.array([t])
        return float(self._path.measure(point, self._path.root(point))[0])

    def _scout(self) -> tuple[Array, Array]:
        """A rough curve from short simulations, outwards until the confidence is spent."""
        path, seen = self._path, {}

        def visit(s: float) -> tuple[float, float]:
            t = float(path.locate(np.array(s)))
            if t not in seen:
                self._scouted.append(self._law(t, _SCOUTS))
                seen[t] = self._measure(t), self._judge(t, self._scouted[-1])
            return t, seen[t][1]

        for side, end in ((-1, 0), (1, -1)):
            s, (t, z) = path.summit, visit(path.summit)
            for _ in range(60):
                spent = side * z > REACH + 0.4 and not path.turns_back
                if spent or t == path.edges[end] or side * (s - path.s[end]) > 0:
                    break
                s += side * (1.0 if abs(z) < 5 else 2.0 + 0.1 * abs(s - path.summit))
                t, z = visit(s)
        s, z = np.array([seen[t] for t in sorted(seen)]).T
        return s, np.clip(z, -8, 8)

    def _place(self, s: Array, z: Array) -> None:
        """Space nodes evenly in the score, or in s where the score keeps still."""
        fine = np.unique(np.concatenate([s, np.linspace(s[0], s[-1], 400)]))
        z = np.interp(fine, s, z)
        relevant = np.abs(z) <= max(REACH, np.abs(z).min() + 0.5)
        wanted = []
        for run in np.split(np.arange(len(fine)), np.flatnonzero(np.diff(relevant)) + 1):
            if relevant[run[0]]:
                steps = np.maximum(np.abs(np.diff(z[run])), 0.4 * np.diff(fine[run]))
                length = np.concatenate([[0], np.cumsum(steps)])
                marks = np.linspace(0, length[-1], int(np.ceil(length[-1] / _SPACING)) + 1)
                wanted += list(np.interp(marks, length, fine[run]))
        places = np.array(wanted)
        t, rough = self._path.locate(places), np.interp(places, fine, z)
        for end in (0, -1):
            if abs(places[end] - self._measure(self._path.edges[end])) < 1e-3:
                t[end] = self._path.edges[end]
        # The ends of the central stretch come first: if their laws agree, they serve between.
        central = np.flatnonzero(np.abs(rough) <= max(2.2, np.abs(rough).min()))
        first = central[[0, -1, len(central) // 2]]
        for i in dict.fromkeys([*first, *central, *range(len(t))]):
            self._add(float(t[i]), float(rough[i]))

    def _add(self, t: float, rough: float) -> None:
        s = self._measure(t)
        if any(abs(node.s - s) < 1e-5 for node in self._nodes):
            return
        known = [(node.s, node.law) for node in self._nodes if node.law is not None]
        laws = [law for _, law in known]
        count = self._draws // (1 if abs(rough) < 2.2 else 2 if abs(rough) < 2.8 else 4)
        own, blend = None, []
        if laws and (pilot := self._law(t, _SCOUTS)):
            blend = [(1.0, law) for law in laws if len(law) >= count / 2 and law.repeats(pilot)][:1]
        alike = not blend and len(laws) >= 3 and all(laws[0].agrees(law) for law in laws[1:])
        if alike and laws[0].agrees(self._law(t, max(self._draws // 16, _SCOUTS))):
            order = np.argsort([at for at, _ in known])
            shares = [np.interp(s, [known[i][0] for i in order], order == k) for k in order]
            blend = [(share, laws[k]) for share, k in zip(shares, order, strict=True) if share]
        if not blend:
            own = self._law(t, count)
            blend = [(1.0, own)]
        z = float(np.clip(sum(share * self._judge(t, law) for share, law in blend), -8, 8))
        law = min((law for _, law in blend), key=len)
        held = min(abs(z), -ndtri(5 / max(len(law), 50)))
        error = np.sqrt(ndtr(held) * ndtr(-held) / len(law)) / norm.pdf(held) + (abs(z) - held) / 2
        error += law.failures / len(law) / 8 / max(norm.pdf(held), 0.05)
        self._nodes = sorted([*self._nodes, _Node(t, s, z, error, own)], key=lambda node: node.t)

    def _table(self) -> tuple[Array, Array, Array]:
        s, z, errors = np.array([(node.s, node.z, node.error) for node in self._nodes]).T
        return s, z, errors

    def _refine(self) -> None:
        """Halve the gaps across which interpolation could be wrong by more than the error."""
        for _ in range(8):
            s, z, errors = self._table()
            if len(s) < 3 or len(s) > _MOST_NODES:
                return
            middle = (s[:-1] + s[1:]) / 2
            guess, other = PchipInterpolator(s, z)(middle), CubicSpline(s, z)(middle)
            bend = np.abs(guess - (z[:-1] + z[1:]) / 2)
            doubt = np.maximum(0.2 * bend, np.abs(guess - other))
            poor = (doubt * norm.pdf(guess) > 1e-3) & (
                doubt > 0.7 * np.maximum(errors[1:], errors[:-1])
            )
            poor |= (np.abs(np.diff(z)) > 2 * _SPACING) & (np.abs(guess) < REACH + 1)
            if not poor.any():
                return
            for t, rough in zip(self._path.locate(middle[poor]), guess[poor], strict=True):
                self._add(float(t), float(rough))
