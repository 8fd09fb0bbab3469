"""The modified signed root r*, in Skovgaard's form."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesconf._types import Array
from bayesconf.errors import NotApplicableError
from bayesconf.likelihood import kernels
from bayesconf.likelihood.batching import is_in_bulk
from bayesconf.likelihood.fit import loglik_derivatives
from bayesconf.likelihood.linalg import bordered, dot
from bayesconf.likelihood.model import Expectation, Model
from bayesconf.likelihood.profile import Profile
from bayesconf.likelihood.sample import Fitted, Sample
from bayesconf.methods.base import Asymptotic, from_profile
from bayesconf.results.roots import solve_outwards
from bayesconf.results.status import Status

#: Within this distance of r = 0 the correction is a ratio of rounding errors.
_WINDOW = 0.04
#: The numbers in one expectation at which a few hundred of them repay a table.
_COSTLY = 5000


@dataclass(frozen=True)
class RStar(Asymptotic):
    """C(psi) = Phi(r + log(u / r) / r), with r the signed root of the profile deviance.

    u is Skovgaard's (1996) statistic, built from the local canonical parameter
    phi(b) = dK(a, b)/da at the estimate a, where K is the expected log-likelihood. For
    continuous data each tail has an error of order n^(-3/2) in a full exponential family and
    n^(-1) otherwise. No continuity correction is applied to discrete data.

    r* needs regular full and constrained maxima, and an analysis without them is refused. A
    study scores such a replicate by r itself, and counts it under ``boundary``.
    """

    name: str = "rstar"

    def _expectation(self, model: Model) -> Expectation:
        return model.expectation

    def fit_profile(self, profile: Profile, sample: Sample) -> Fitted:
        model = profile.problem.model
        if model.kink:
            raise NotApplicableError(
                f"The log density of {model.kink!r} has a corner, and r* needs its second "
                "derivative. Use method='profile' or 'simulated'."
            )
        expectation = self._expectation(model)
        if sample.is_study:
            root = ModifiedRoot(profile, expectation, is_simulated=True)
        else:
            key = profile, float(profile.fit.value[0])
            root = sample.shared(key, lambda: _regular(ModifiedRoot(profile, expectation)))
        status = profile.fit.status.copy()

        def score(psi: Array, rows: Array) -> Array:
            r, correction = root(profile.problem.focus.scale.to_line(psi), rows)
            return r + np.nan_to_num(correction)

        def status_at(psi: Array, rows: Array) -> Array:
            correction = root(profile.problem.focus.scale.to_line(psi), rows)[1]
            return np.where(np.isnan(correction) & (status == Status.OK), Status.BOUNDARY, status)

        return from_profile(profile, score, estimate=None, status_at=status_at)


class ModifiedRoot:
    """The signed root and its correction, for every data set of a profile."""

    def __init__(
        self, profile: Profile, expectation: Expectation, is_simulated: bool = False
    ) -> None:
        """For simulated data, expectations may come from tables."""
        self.profile, self._expectation = profile, expectation
        pays = is_simulated and (is_in_bulk() or expectation.cross_cost > _COSTLY)
        table = profile.problem.tabulated if pays else None
        self._canonical = table or partial(kernels.canonical, expectation, profile.problem.frame)
        self._takes_diagonal = is_simulated and expectation.is_centred and not table
        #: For each data set, two values of r that flank zero and the corrections at them.
        self._flanks = np.full((len(profile.rows), 2, 2), np.nan)
        self._flanked = np.zeros(len(profile.rows), dtype=bool)
        self._last: tuple[Array, Array, tuple[Array, Array]] | None = None
        #: For a side, a value of t beyond which the correction is held, and its value there.
        self.held: dict[int, tuple[float, float]] = {}

    @cached_property
    def _at_estimate(self) -> tuple[Array, Array]:
        """phi at the estimate, and log(|observed information|^(1/2) / |expected information|)."""
        profile, problem = self.profile, self.profile.problem
        z = profile.fit.z
        if self._takes_diagonal:
            phi, information = 0 * z, kernels.information(self._expectation, problem.frame, z)
        else:
            phi, information = self._canonical(z, z)
        return phi, 0.5 * _log_positive(profile.curvature, 1) - _log_positive(information, 1)

    def _correction(self, t: Array, rows: Array) -> tuple[Array, Array]:
        profile, problem = self.profile, self.profile.problem
        t = profile.hold(t, rows)
        found = profile.at(t, rows)
        r = profile.root(t, rows, found)
        phi_hat, log_ratio = self._at_estimate
        phi, jacobian = self._canonical(profile.fit.z[rows], found.z)
        data = kernels.take(profile.data, rows)
        _, gradient, hessian = loglik_derivatives(problem.model, problem.frame, found.z, data)
        _, normal, bend = problem.focus.derivatives(found.z)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            if bend is not None:
                hessian -= (dot(gradient, normal) / dot(normal, normal))[:, None, None] * bend
            # Bordered determinants restrict both matrices to the level set without a basis for it.
            shift = bordered(jacobian, phi - phi_hat[rows], normal)
            tangent = bordered(-hessian, normal, normal)
            log_u = (
                _log_positive(shift, -np.sign(r)) - 0.5 * _log_positive(tangent, -1)
            ) + log_ratio[rows]
            correction = (log_u - np.log(np.abs(r))) / r
        regular = (profile.fit.status[rows] == Status.OK) & (found.status == Status.OK)
        return r, np.where(regular & np.isfinite(correction), correction, np.nan)

    def _flank(self, rows: Array) -> None:
        """Find the correction at the window's edges, or on one side if a bound is nearer."""
        profile = self.profile

        def crossing(rows: Array, target: Array) -> Array:
            spread = profile.spread[rows]
            if not profile.problem.focus.scale.is_linear:
                spread = np.minimum(spread, 1 / _WINDOW)
            reach = profile.reach[0][rows], profile.reach[1][rows]
            return solve_outwards(
                profile.root, rows, target, profile.centre[rows], spread, reach, tolerance=1e-7
            )

        both, target = np.repeat(rows, 2), np.tile([-_WINDOW, _WINDOW], len(rows))
        t = crossing(both, target)
        blocked = ~np.isfinite(t)
        t[blocked] = crossing(both[blocked], -2 * target[blocked])
        t = np.where(np.isfinite(t), t, profile.centre[both])
        self._flanks[rows] = np.stack(self._correction(t, both), axis=-1).reshape(-1, 2, 2)
        self._flanked[rows] = True

    def __call__(self, t: Array, rows: Array) -> tuple[Array, Array]:
        """r, and r* - r; the latter is NaN where r* is undefined."""
        last = self._last
        if last is not None and np.array_equal(last[0], t) and np.array_equal(last[1], rows):
            return last[2]
        r, correction = self._correction(t, rows)
        near = np.flatnonzero((np.abs(r) < _WINDOW) & (self.profile.fit.status[rows] == Status.OK))
        if len(near):
            if len(fresh := np.unique(rows[near][~self._flanked[rows[near]]])):
                self._flank(fresh)
            (r0, c0), (r1, c1) = self._flanks[rows[near]].transpose(1, 2, 0)
            with np.errstate(invalid="ignore", divide="ignore"):
                correction[near] = c0 + (c1 - c0) * (r[near] - r0) / (r1 - r0)
        for side, (edge, value) in self.held.items():
            correction[side * (t - edge) > 0] = value
        self._last = (t.copy(), rows.copy(), (r, correction))
        return r, correction


def _log_positive(matrices: Array, sign: Array | int) -> Array:
    """The log of ``sign`` times each determinant; NaN unless that is positive."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found, size = np.linalg.slogdet(matrices)
    return np.where(found == sign, size, np.nan)


def irregularity(root: ModifiedRoot) -> str | None:
    """Why r* cannot be trusted for the traced data set, judging by its own behaviour."""
    profile = root.profile
    if profile.fit.status[0] != Status.OK:
        where = "on a boundary" if profile.fit.status[0] == Status.BOUNDARY else "at infinity"
        return f"the maximum of the likelihood lies {where}"
    assert profile.anchors is not None
    t = profile.anchors[0]
    t = np.unique(np.concatenate([t, t[:-1] + np.diff(t) / 3, t[1:] - np.diff(t) / 3]))
    r, correction = root(t, np.zeros(len(t), dtype=int))
    # Far out, u can pass through zero. The correction stops changing before it does.
    for side in (-1, 1):
        out = np.flatnonzero(side * r > 3)[::side]
        z = side * (r + correction)[out]
        lost = np.flatnonzero(~(np.diff(z) > 0) & (side * np.diff(r[out]) > 1e-6))
        if len(lost) and z[last := max(lost[0] - 1, 0)] > 2.8:
            root.held[side] = t[out[last]], correction[out[last]]
            correction[side * (t - t[out[last]]) > 0] = correction[out[last]]
    relevant = np.abs(r) < 3.3
    if (relevant & np.isnan(correction)).any():
        return "the constrained maximum reaches a boundary or degenerates along the curve"
    z = r + correction
    falls = (
        (np.diff(z) < -1e-3) & (np.diff(r) > -1e-9) & (np.minimum(abs(z[:-1]), abs(z[1:])) < 3.3)
    )
    return "it is not monotone in the focus" if falls.any() else None


def _regular(root: ModifiedRoot) -> ModifiedRoot:
    if cause := irregularity(root):
        raise NotApplicableError(
            f"r* does not apply to these data: {cause}. Use method='simulated' or 'profile'."
        )
    return root
